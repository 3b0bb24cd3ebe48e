"""Which sequences a run trains on, in what order, and which it holds out.

By default all three are random, and that is what makes an estimate causal. The other choices each
break one of DiD's assumptions on purpose.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.data.shuffle import priority, shuffled
from rotelab.errors import InputError, require
from rotelab.settings.trainer import TrainerConfig
from rotelab.storage.cache import digest

RARE_SHARE = 4  # hold_out=rare keeps the rarest one in this many.


@dataclass(frozen=True)
class CopiedSource:
    """Some ids stand for a copy of another sequence."""

    sequences: SequenceSource
    source: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sequences.shape

    @property
    def digest(self) -> str:
        copies = np.flatnonzero(self.source != np.arange(len(self.source)))
        return digest([self.sequences.digest, copies.tolist(), self.source[copies].tolist()])

    def take(self, ids: np.ndarray) -> Sequences:
        return self.sequences.take(self.source[ids])


@dataclass(frozen=True)
class PlantedSource:
    """Some sequences have a passage written over part of them, each at its own offset, as real duplicates lie."""

    sequences: SequenceSource
    passage: np.ndarray  # For each sequence, the id of the one whose start it carries, or -1.
    seed: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sequences.shape

    @property
    def digest(self) -> str:
        carriers = np.flatnonzero(self.passage >= 0)
        return digest([self.sequences.digest, "planted", carriers.tolist(), self.passage[carriers].tolist(), self.seed])

    def take(self, ids: np.ndarray) -> Sequences:
        tokens, carriers = self.sequences.take(ids).array.copy(), np.flatnonzero(self.passage[ids] >= 0)
        length = planted_length(self.shape[1])
        offsets = priority(ids[carriers], self.seed, "offsets") % np.uint64(self.shape[1] - length + 1)
        columns = offsets.astype(np.int64)[:, None] + np.arange(length)
        tokens[carriers[:, None], columns] = self.sequences.take(self.passage[ids[carriers]]).array[:, :length]
        return Sequences.from_array(tokens)


def planted_length(length: int) -> int:
    """The tokens of a planted passage, in sequences of this length."""
    return length - length // 4


@dataclass(frozen=True)
class DataSplit:
    """What a run trains on, holds out and leaves unused."""

    sequences: SequenceSource
    batches: np.ndarray  # Optimizer steps by slots.
    held_out: np.ndarray | None  # None: every sequence that is not trained on.
    unused: np.ndarray  # Untrained sequences that are like the trained ones, in random order.
    order: str
    planted: np.ndarray  # The passages' tokens.
    carriers: np.ndarray  # The sequences that they are written into.
    is_plain: bool  # All sequences have one length, and no masks.

    def rank(self, ids: np.ndarray) -> np.ndarray:
        """What the order sorts these sequences by."""
        return _rank(self.sequences, ids, self.order)

    def content(self, ids: np.ndarray) -> np.ndarray:
        """Labels these sequences so that copies of each other share a label."""
        return self.sequences.source[ids] if isinstance(self.sequences, CopiedSource) else ids


def split_data(
    sequences: SequenceSource,
    trainer: TrainerConfig,
    seed: int,
    planted: Sequence[int] = (),
    document_ends: np.ndarray | None = None,
    *,
    is_plain: bool = True,
) -> DataSplit:
    """Draws the split and the order. `planted` holds, for each passage to plant, the sequences that carry it."""
    count = sequences.shape[0]
    require(is_plain or not planted, "corpus.planted needs sequences of one length, with no padding or masks")
    require(
        sum(planted) <= trainer.epoch_size,
        f"corpus.planted needs {sum(planted):,} sequences of an epoch's {trainer.epoch_size:,}: raise trainer.steps",
    )
    distinct = trainer.epoch_size
    held_out, eligible = _hold_out(sequences, shuffled(np.arange(count), seed, "order"), trainer, seed, document_ends)
    aside = trainer.held_out if held_out is None else count - len(eligible)
    require(
        count >= distinct + aside,
        f"the corpus is too small: it has {count:,} sequences, and the run needs {distinct + aside:,} "
        f"({distinct:,} to train on and {aside:,} held out). "
        "Lower trainer.steps, trainer.batch_size, trainer.held_out or corpus.length, or add text",
    )
    chosen, source = eligible[:distinct], np.arange(count)
    passages = np.empty((0, planted_length(sequences.shape[1])), np.int64)
    carriers = shuffled(chosen, seed, "hosts")[: sum(planted)]
    if planted:
        passage = np.full(count, -1)
        passage[carriers] = np.repeat(carriers[np.cumsum(planted) - 1], planted)
        passages = sequences.take(carriers[np.cumsum(planted) - 1]).array[:, : passages.shape[1]]
        sequences = PlantedSource(sequences, passage, seed)
    if trainer.twice:
        source[chosen[distinct - distinct // 2 :]] = chosen[: distinct // 2]
    if trainer.leak and held_out is not None:
        leaked = shuffled(held_out, seed, "leak")[: round(trainer.leak * len(held_out))]
        source[leaked] = source[np.resize(shuffled(chosen, seed, "leak"), len(leaked))]
    if trainer.twice or trainer.leak:
        sequences = CopiedSource(sequences, source)

    epochs = []
    for epoch in range(trainer.epochs):
        ids = shuffled(chosen, seed, f"epoch {epoch}") if epoch or trainer.twice else chosen
        epochs.append(ids[np.argsort(_rank(sequences, ids, trainer.order), kind="stable")])
    batches = np.concatenate(epochs).reshape(trainer.steps, trainer.batch_size)
    return DataSplit(sequences, batches, held_out, eligible[distinct:], trainer.order, passages, carriers, is_plain)


def _rank(sequences: SequenceSource, ids: np.ndarray, order: str) -> np.ndarray:
    """What an order sorts by. A BPE numbers its tokens roughly from the common to the rare."""
    if order == "curriculum":
        taken = sequences.take(ids)
        return np.diff(np.append(0, taken.tokens.cumsum(dtype=np.int64))[taken.offsets]) / taken.lengths.clip(min=1)
    return ids if order == "sorted" else np.zeros(len(ids))


def _hold_out(
    sequences: SequenceSource, ids: np.ndarray, trainer: TrainerConfig, seed: int, document_ends: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray]:
    """The pool, unless it is simply what training leaves over, and the ids that may still be trained on."""
    size = trainer.held_out
    if trainer.hold_out == "rare":
        kept, candidates = np.split(ids, [max(0, len(ids) - RARE_SHARE * size)])
        return candidates[np.argsort(-_rank(sequences, candidates, "curriculum"))[:size]], kept
    if trainer.hold_out == "documents":
        if document_ends is None:
            raise InputError("trainer.hold_out=documents needs a text corpus, whose documents are known")
        documents = shuffled(np.arange(len(document_ends)), seed, "documents")
        tokens = np.cumsum(np.diff(document_ends, prepend=0)[documents])
        held = np.zeros(len(documents), bool)
        held[documents[: np.searchsorted(tokens, size * sequences.shape[1]) + 1]] = True
        first, last = (
            np.searchsorted(document_ends, ids * sequences.shape[1] + at, "right") for at in (0, sequences.shape[1] - 1)
        )
        before = np.concatenate([[0], np.cumsum(held)])
        touched = before[last + 1] - before[first]
        return ids[touched == last + 1 - first], ids[touched == 0]
    if trainer.leak:
        kept, pool = np.split(ids, [max(0, len(ids) - size)])
        return pool, kept
    return None, ids
