"""What training added to each token of a few examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.outcomes import BUILT_IN, SCORER_VERSION
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.measure import Batches, Measure, Measurement, take_measurements
from rotelab.runs.run import Sample, TrainingRun
lazy from rotelab.scoring.backbone import Backbone
lazy from rotelab.scoring.scores import token_batches


@dataclass(frozen=True)
class ExampleTokens:
    """A sequence, and each token's gain in log-likelihood from its base to its first trained checkpoint."""

    ids: np.ndarray
    targets: np.ndarray
    gains: np.ndarray | None  # In nats, and 0 for other tokens than targets. None: they were not measured.


def token_gains(
    run: TrainingRun, sample: Sample, top: pd.DataFrame, may_load: Sequence[Checkpoint], batch_size: int | None
) -> list[ExampleTokens]:
    """Returns the sequences in `top`, with the gains that the cache or the checkpoints in `may_load` give."""
    sequences = sample.sequences.take(pd.Index(sample.table["sequence"]).get_indexer(top["sequence"]))
    first = np.searchsorted(run.steps, top["cohort"])
    pairs = np.asarray(run.steps)[np.column_stack([first - 1, first])]
    width = max(run.sequences.shape[1], sequences.shape[1])
    measure = _token_logliks(width, batch_size)
    logliks = np.full((len(top), 2, width), np.nan)
    wanted = Measurement(run.loader, measure, sequences, lambda at: np.flatnonzero((pairs == at.step).any(axis=1)))
    needed = [checkpoint for checkpoint in run.checkpoints if len(wanted.chosen(checkpoint))]
    take_measurements(run.loader, [wanted], [at for at in needed if at in may_load], "Scoring the top examples")
    for checkpoint in needed:
        if not len(wanted.missing(checkpoint)):
            logliks[pairs == checkpoint.step] = wanted.values(checkpoint)
    gains, targets = logliks[:, 1] - logliks[:, 0], np.split(sequences.targets, sequences.offsets[1:-1])
    return [
        ExampleTokens(ids, is_target, None if np.isnan(gain[0]) else gain[: len(ids)])
        for ids, is_target, gain in zip(sequences, targets, gains, strict=False)
    ]


def _token_logliks(width: int, batch_size: int | None) -> Measure:
    def compute(model: Any, sequences: Sequences) -> Batches:
        for batch, values in token_batches(Backbone(model), sequences, batch_size, [BUILT_IN["loglik"]]):
            logliks = np.zeros((len(batch), width), np.float32)
            logliks[np.nonzero(sequences.take(batch).padded()[1])] = values[:, 0]
            yield batch, logliks

    return Measure(["token loglik", SCORER_VERSION, width], compute, decodes=False)
