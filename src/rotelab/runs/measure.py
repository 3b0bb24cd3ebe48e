"""Measures sequences at checkpoints through the cache, so that no forward pass is made twice."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.outcomes import SCORER_VERSION, OutcomeLike
from rotelab.progress import Advance, progress
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.workers import fill_on_workers
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.score_cache import ScoreCache
lazy from rotelab.scoring.backbone import Backbone
lazy from rotelab.scoring.scores import score_batches

Batches = Iterator[tuple[Any, np.ndarray]]  # Which of the sequences, and their values.
Chosen = Callable[[Checkpoint], np.ndarray]  # The numbers of the sequences to measure at a checkpoint.


@dataclass(frozen=True)
class Measure:
    """Something that a model gives for each sequence."""

    key: list[Any]  # All that its values depend on, but for the weights and the sequence.
    compute: Callable[[Any, Sequences], Batches]  # From a model and sequences.
    decodes: bool = True  # Whether each token is predicted as decoding would, from an input that ends before it.


class Pending(Protocol):
    """Work that `take_measurements` can do."""

    def tokens_left(self, checkpoint: Checkpoint) -> int:
        """Returns the size of what is not yet cached for a checkpoint, which is 0 only if all is."""

    def fill(self, checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any, advance: Advance) -> None:
        """Computes and caches what is left for a checkpoint."""


class Measurement:
    """One measure of one set of sequences. `chosen` picks those for each checkpoint. Copies are measured once."""

    def __init__(
        self, loader: CheckpointLoader, measure: Measure, sequences: Sequences, chosen: Chosen | None = None
    ) -> None:
        self.loader, self.measure, self.sequences = loader, measure, sequences
        self.chosen = chosen or (lambda _: np.arange(len(sequences)))
        self.computed = 0  # Sequences that this job did not find in the cache.
        self.seconds = 0.0  # That their forward passes took.
        self._caches: dict[str, ScoreCache] = {}

    def missing(self, checkpoint: Checkpoint) -> np.ndarray:
        """Returns the numbers of the chosen sequences whose values are not cached."""
        chosen, fingerprint = self.chosen(checkpoint), self.loader.fingerprint(checkpoint)
        missing = chosen[self.cache(fingerprint).missing(self.sequences.keys[chosen])] if fingerprint else chosen
        return self.loader.own_share(missing)

    def tokens_left(self, checkpoint: Checkpoint) -> int:
        """Returns the size of the missing sequences."""
        return self.size(self.missing(checkpoint))

    def size(self, ids: np.ndarray) -> int:
        """Returns the tokens in these sequences, an empty one counting as one."""
        return int(np.maximum(self.sequences.lengths[ids], 1).sum())

    def values(self, checkpoint: Checkpoint) -> np.ndarray:
        """Returns the chosen sequences' values, once `take_measurements` has cached them."""
        fingerprint = self.loader.fingerprint(checkpoint)
        assert fingerprint
        known, values = self.cache(fingerprint).lookup(self.sequences.keys[self.chosen(checkpoint)])
        if not known.all():
            raise OSError(f"results for {checkpoint.name} vanished from the cache during the run")
        return values

    def fill(self, checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any, advance: Advance) -> None:
        """Computes and caches the missing values."""
        if len(missing := self.missing(checkpoint)):
            with self.cache(fingerprint).recording() as record:
                for ids, values in self.run(self.measure, model, missing, advance):
                    record(self.sequences.keys[ids], values)

    def run(self, measure: Measure, model: Any, ids: np.ndarray, advance: Advance) -> Batches:
        """Yields a measure of these sequences batch by batch, and counts the work."""
        batches, since = measure.compute(model, self.sequences.take(ids)), time.monotonic()
        for batch, values in batches:
            self.seconds += time.monotonic() - since
            self.computed += len(values)
            yield ids[batch], values
            advance(self.size(ids[batch]))
            since = time.monotonic()

    def cache(self, fingerprint: Fingerprint) -> ScoreCache:
        """Returns where the values for these weights are kept."""
        if fingerprint.digest not in self._caches:
            key = [fingerprint.digest, *self.measure.key]
            # Decoding across a change of rotary frequencies takes a pass for each, and is filed apart from one pass.
            crossed = [switch for switch in fingerprint.rope_switches if switch < self.sequences.shape[1] - 1]
            if self.measure.decodes and crossed:
                key.append({"rope_switches": fingerprint.rope_switches})
            self._caches[fingerprint.digest] = ScoreCache(self.loader.cache.path("scores", key))
        return self._caches[fingerprint.digest]


def take_measurements(
    loader: CheckpointLoader, measurements: Sequence[Pending], checkpoints: Sequence[Checkpoint], description: str
) -> None:
    """Caches whatever the measurements lack at these checkpoints. Each checkpoint is loaded once for all of them."""

    def tokens_left(checkpoint: Checkpoint) -> int:
        return sum(measurement.tokens_left(checkpoint) for measurement in measurements)

    def is_wanted(checkpoint: Checkpoint, _: Fingerprint) -> bool:
        return tokens_left(checkpoint) > 0

    def work(checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any) -> None:
        for measurement in measurements:
            measurement.fill(checkpoint, fingerprint, model, advance)

    left = [(checkpoint, tokens_left(checkpoint)) for checkpoint in checkpoints]
    undone = [checkpoint for checkpoint, tokens in left if tokens or not loader.fingerprint(checkpoint)]
    with progress(description, sum(tokens for _, tokens in left)) as advance:
        if loader.has_workers(undone):
            fill_on_workers(loader, measurements, undone, is_wanted, advance)
        else:
            loader.visit(undone, is_wanted, work)


def scores(
    scoring: ScoringConfig, precision: str, outcomes: Iterable[OutcomeLike] | None = None, key: Sequence[str] = ()
) -> Measure:
    """Returns the measure of the four default outcomes, or of other `outcomes`, which are cached under `key`."""

    def compute(model: Any, sequences: Sequences) -> Batches:
        return score_batches(Backbone(model, precision), sequences, scoring.batch_size, outcomes)

    return Measure(["scores", SCORER_VERSION, precision, *key], compute, decodes=False)
