"""Scores sequences at a run's checkpoints, through the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.measure import Measurement, scores, take_measurements
from rotelab.runs.precision import Choice, choose_precision
from rotelab.scoring.outcomes import OUTCOMES
from rotelab.settings.scoring import ScoringConfig


@dataclass(frozen=True)
class CheckpointScores:
    tables: list[pd.DataFrame]  # One a checkpoint, with a row a chosen sequence and a column an outcome.
    precision: Choice
    computed: int  # Sequences that were not found in the cache.
    seconds: float  # That their forward passes took.


def score_checkpoints(
    loader: CheckpointLoader,
    checkpoints: Sequence[Checkpoint],
    sequences: Sequences,
    corpus: str,
    scoring: ScoringConfig,
    chosen: Callable[[Checkpoint], np.ndarray] | None = None,
) -> CheckpointScores:
    """Scores the sequences, or those `chosen` for each checkpoint. `corpus` is the digest of their source."""
    choice = choose_precision(loader, sequences.array, corpus, scoring)
    measurement = Measurement(loader, scores(scoring, choice.precision), sequences, chosen)
    take_measurements(loader, [measurement], checkpoints, "Scoring")
    values = (measurement.values(checkpoint).reshape(-1, len(OUTCOMES)) for checkpoint in checkpoints)
    return CheckpointScores(
        [pd.DataFrame(each, columns=OUTCOMES) for each in values], choice, measurement.computed, measurement.seconds
    )
