"""The samplers of Carlini et al. (2023): `uniform`, and `duplicates`, which evens out the repeat counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.order import Ids, pick
from rotelab.data.sequences import SequenceSource
from rotelab.data.shuffle import distinct_draws, priority
from rotelab.indexing.ngrams import NgramCounter
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.progress import progress

MOST_TRIES = 100
# The least count in each quarter octave: bucket n holds c where 2^n <= c^4 < 2^(n+1). Some hold none.
_EDGES = np.unique(np.ceil(2 ** (np.arange(4 * 48) / 4)).astype(np.int64))


def bucket_of(counts: np.ndarray) -> np.ndarray:
    """The least count of each count's bucket. A count of 0 stays 0."""
    return np.concatenate([[0], _EDGES])[np.searchsorted(_EDGES, counts, side="right")]


@dataclass(frozen=True)
class Windows:
    """Sequences of one length, each a prompt and its suffix."""

    tokens: np.ndarray
    table: pd.DataFrame  # sequence; perhaps document and offset (of its first occurrence), and duplicates

    @property
    def length(self) -> int:
        """The tokens in each window."""
        return self.tokens.shape[1]

    def last(self, length: int) -> Windows:
        """Keeps each window's last `length` tokens."""
        moved = {"offset": self.table["offset"] + self.length - length} if "offset" in self.table else {}
        return Windows(self.tokens[:, -length:], self.table.assign(**moved))


def first_in_each_bucket(pieces: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> np.ndarray:
    """Returns the first `size` items of each bucket, from pieces of items in random order with their counts."""
    taken, chosen = np.zeros(len(_EDGES) + 1, int), []
    for items, counts in pieces:
        if taken[1] >= size:  # Nearly all occur once, and that bucket fills at once.
            items, counts = items[counts > 1], counts[counts > 1]
        bucket = np.searchsorted(_EDGES, counts, side="right")
        for number in np.flatnonzero(np.bincount(bucket)):
            chosen.append(items[bucket == number][: size - taken[number]])
            taken[number] += len(chosen[-1])
    return np.concatenate(chosen) if chosen else np.empty(0, np.uint64)


def sample_duplicates(index: SuffixIndex, lengths: Sequence[int], size: int, seed: int) -> list[Windows]:
    """Draws distinct windows for each bucket of counts. Drawing positions would favour the more frequent ones."""
    samples = []
    with progress("Sampling by duplicates", len(lengths)) as advance:
        for length in lengths:
            counter = NgramCounter(index, length, seed)
            samples.append(
                windows_at(index, counter.first_positions(first_in_each_bucket(counter.counts(), size)), length)
            )
            advance(1)
    return samples


def sample_positions(index: SuffixIndex, length: int, size: int, seed: int, *, from_start: bool) -> Windows:
    """Draws windows so that every one that lies within a document is equally likely."""
    starts = index.starts
    room = np.maximum(index.ends - starts - length + 1, 0)
    room = np.minimum(room, 1) if from_start else room
    before = np.cumsum(room) - room
    drawn = distinct_draws(int(room.sum()), size, seed, f"windows of {length}")
    document = np.searchsorted(before, drawn, side="right") - 1
    return windows_at(index, starts[document] + drawn - before[document], length)


def sample_sequences(
    source: SequenceSource, pool: Ids, length: int, count: int, seed: int, *, from_start: bool
) -> Windows:
    """Takes one window from each of `count` sequences in `pool`. A window holds no masked token.

    Sequences that have no such window are passed over, until a hundred times as many have been tried.
    """
    parts, tried, taken = [], 0, 0
    while taken < count and tried < min(len(pool), MOST_TRIES * count):
        ids = pick(pool, distinct_draws(len(pool), tried + max(count, tried), seed, "rows")[tried:])
        sequences, tried = source.take(ids), tried + len(ids)
        owner, start = sequences.windows_of(length)
        owner, start = (owner[start == 0], start[start == 0]) if from_start else (owner, start)
        kept, firsts, room = (part[: count - taken] for part in np.unique(owner, return_index=True, return_counts=True))
        offset = start[
            firsts + (priority(ids[kept], seed, f"offsets of {length}") % room.astype(np.uint64)).astype(int)
        ]
        parts.append(
            (ids[kept], offset, sequences.tokens[(sequences.offsets[kept] + offset)[:, None] + np.arange(length)])
        )
        taken += len(kept)
    ids, offset, tokens = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(ids)
    return Windows(
        tokens[order], pd.DataFrame({"sequence": ids[order], "document": ids[order], "offset": offset[order]})
    )


def windows_at(index: SuffixIndex, positions: np.ndarray, length: int) -> Windows:
    """The windows that start at these places of the index, with their counts."""
    positions = np.sort(positions)
    tokens = index.windows(positions, length).astype(np.uint32)
    document, offset = index.place(positions)
    table = {"sequence": positions, "document": document, "offset": offset, "duplicates": index.count_many(tokens)}
    return Windows(tokens, pd.DataFrame(table))


def sample_given(index: SuffixIndex, passages: np.ndarray) -> Windows:
    """Takes those of the passages that the index holds."""
    firsts = [places[0] for places in map(index.positions, passages) if len(places)]
    return windows_at(index, np.unique(firsts).astype(np.int64), passages.shape[1])
