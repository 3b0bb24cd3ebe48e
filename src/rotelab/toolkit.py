"""The building blocks of a study: changed runs, their last checkpoint's scores, samplers, intervals and figures.

With the names in `rotelab` itself, this is all that the studies in `rotelab.studies` use.

Example:
    >>> run = rotelab.make_run("toy-xs")
    >>> sequences = run.sequences.take(run.seen_by(10))
    >>> gain = final_loglik(run, sequences) - final_loglik(without_slots(run, np.arange(len(sequences))), sequences)
    >>> mean_interval(gain)
"""

import numpy as np

from rotelab.data.goldfish import dropped_targets
from rotelab.data.sequences import ArraySource, Sequences, SequenceSource
from rotelab.data.shuffle import shuffled
from rotelab.errors import require
from rotelab.extraction import measures
from rotelab.indexing.passages import is_degenerate, number_passages
from rotelab.indexing.windows import Windows, bucket_of, sample_duplicates, sample_given, sample_positions
from rotelab.progress import progress
from rotelab.report import style
from rotelab.report.key_figures import KeyFigure, with_interval
from rotelab.report.result import Exhibit
from rotelab.report.wording import format_interval
from rotelab.runs.measure import Measurement, take_measurements
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import released_beside
from rotelab.runs.scores import score_checkpoints
from rotelab.runs.toy import deduplicated, train, variant, without_slots
from rotelab.settings.scoring import ScoringConfig
from rotelab.stats.basics import mean_interval, skewed_mean_interval
from rotelab.stats.laws import FIT_COLUMNS, fit_law, rates_by
from rotelab.storage.cache import digest

__all__ = [
    "FIT_COLUMNS",
    "Exhibit",
    "KeyFigure",
    "ScoringConfig",
    "Sequences",
    "Windows",
    "bucket_of",
    "deduplicated",
    "dropped_targets",
    "final_extractable",
    "final_loglik",
    "fit_law",
    "format_interval",
    "is_degenerate",
    "mean_interval",
    "number_passages",
    "overwritten",
    "progress",
    "rates_by",
    "released_beside",
    "require",
    "sample_duplicates",
    "sample_given",
    "sample_positions",
    "shuffled",
    "skewed_mean_interval",
    "style",
    "variant",
    "with_interval",
    "without_slots",
]


def final_loglik(run: TrainingRun, sequences: Sequences, scoring: ScoringConfig | None = None) -> np.ndarray:
    """Returns each sequence's log-likelihood at a run's last checkpoint. The run is trained if need be."""
    run, scoring = train(run), scoring or ScoringConfig()
    last = run.checkpoints[-1:]
    scored = score_checkpoints(run.loader, last, sequences, run.sequences.digest, scoring, None, ["loglik"])
    return scored.tables[0]["loglik"].to_numpy()


def final_extractable(run: TrainingRun, tokens: np.ndarray, suffix: int, batch_size: int | None = None) -> np.ndarray:
    """Returns whether a run's last checkpoint gives back the last `suffix` tokens of each of [sequences, length]."""
    run, spans = train(run), np.tile([tokens.shape[1] - suffix, tokens.shape[1]], (len(tokens), 1))
    asked = Sequences.from_array(measures.with_spans(tokens, spans))
    measurement = Measurement(run.loader, measures.greedy(1, batch_size), asked)
    take_measurements(run.loader, [measurement], run.checkpoints[-1:], "Extracting")
    return measurement.values(run.checkpoints[-1])[:, 0]


def overwritten(sequences: Sequences, carriers: np.ndarray, openings: np.ndarray) -> SequenceSource:
    """Writes an opening over the start of each carrier. The loss sees it, even where a masked prompt stood."""
    places = sequences.offsets[carriers, None] + np.arange(openings.shape[1])
    tokens, targets = sequences.tokens.copy(), sequences.targets.copy()
    tokens[places], targets[places] = openings, True
    if not sequences.is_plain:
        return Sequences(tokens, sequences.offsets, targets)
    array = tokens.reshape(sequences.shape)
    return ArraySource(array, digest(array.tolist()))
