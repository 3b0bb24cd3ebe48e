"""Measures rows at checkpoints through the cache, so that no forward pass is made twice."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.progress import Advance, progress
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.scoring.outcomes import SCORER_VERSION
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.score_cache import ScoreCache

Batches = Iterator[tuple[Any, np.ndarray]]  # Which of the rows, and their values.


@dataclass(frozen=True)
class Measure:
    key: list[Any]  # All that its values depend on, but for the weights and the row.
    compute: Callable[[Any, Sequences], Batches]  # From a model and rows.


class Measurement:
    """One measure of one set of rows. `chosen` picks the rows for each checkpoint."""

    def __init__(
        self,
        series: CheckpointLoader,
        measure: Measure,
        rows: Sequences,
        chosen: Callable[[Checkpoint], np.ndarray] | None = None,
    ) -> None:
        self.series, self.measure, self.rows = series, measure, rows
        self.keys = rows.keys
        self.chosen = chosen or (lambda _: np.arange(len(rows)))
        self.computed = 0  # Rows that this job did not find in the cache.
        self.seconds = 0.0  # That their forward passes took.

    def missing(self, checkpoint: Checkpoint) -> np.ndarray:
        chosen = self.chosen(checkpoint)
        fingerprint = self.series.fingerprint(checkpoint)
        return chosen[self._ledger(fingerprint).missing(self.keys[chosen])] if fingerprint else chosen

    def values(self, checkpoint: Checkpoint) -> np.ndarray:
        fingerprint = self.series.fingerprint(checkpoint)
        assert fingerprint
        known, values = self._ledger(fingerprint).lookup(self.keys[self.chosen(checkpoint)])
        if not known.all():
            raise OSError(f"results for {checkpoint.name} vanished from the cache during the run")
        return values

    def fill(self, checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any, advance: Advance) -> None:
        missing = self.missing(checkpoint)
        if len(missing):
            with self._ledger(fingerprint).recording() as record:
                batches, since = self.measure.compute(model, self.rows.take(missing)), time.monotonic()
                for which, values in batches:
                    self.seconds += time.monotonic() - since
                    record(self.keys[missing[which]], values)
                    self.computed += len(values)
                    advance(len(values) * self.rows.shape[1])
                    since = time.monotonic()

    def _ledger(self, fingerprint: Fingerprint) -> ScoreCache:
        return ScoreCache(self.series.cache.path("scores", [fingerprint.digest, *self.measure.key]))


def take_measurements(
    series: CheckpointLoader, measurements: Sequence[Measurement], checkpoints: Sequence[Checkpoint], description: str
) -> None:
    """Each checkpoint is loaded once for all of them."""

    def left(checkpoint: Checkpoint) -> int:
        return sum(len(each.missing(checkpoint)) * each.rows.shape[1] for each in measurements)

    def work(checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any) -> None:
        for each in measurements:
            each.fill(checkpoint, fingerprint, model, advance)

    tokens = [left(checkpoint) for checkpoint in checkpoints]
    undone = [c for c, count in zip(checkpoints, tokens, strict=True) if count or not series.fingerprint(c)]
    with progress(description, sum(tokens)) as advance:
        series.visit(undone, lambda checkpoint, _: left(checkpoint) > 0, work)


def scores(scoring: ScoringConfig, precision: str) -> Measure:
    def compute(model: Any, rows: Sequences) -> Batches:
        from rotelab.scoring.backbone import Backbone
        from rotelab.scoring.scores import score_batches

        return score_batches(Backbone(model, precision), rows.array, scoring.batch_size)

    return Measure(["scores", SCORER_VERSION, precision], compute)
