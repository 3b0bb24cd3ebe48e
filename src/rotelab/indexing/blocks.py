"""Corpora as the blocks that a suffix index is built from."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.data.tokenized import TokenizedCorpus
from rotelab.errors import require
from rotelab.indexing.suffix_index import BLOCK_TOKENS, BOUNDARY, Blocks


def text_blocks(text: TokenizedCorpus) -> Blocks:
    """Gives a tokenised corpus's documents. A separator becomes the boundary, so no passage holds one."""

    def blocks() -> Iterator[np.ndarray]:
        for block, ends, documents in _stretches(text.tokens, text.ends):
            is_separated = text.is_separated[documents]
            block[ends[is_separated] - 1] = BOUNDARY
            yield np.insert(block, ends[~is_separated], BOUNDARY)

    return blocks


def sequence_blocks(source: SequenceSource, ids: np.ndarray | None = None, end_id: int | None = None) -> Blocks:
    """Gives each sequence as a document, since what runs across two was never trained on.

    `ids` chooses among the sequences, and `end_id` ends a document too.
    """

    def blocks() -> Iterator[np.ndarray]:
        for chosen in _groups(source, ids):
            sequences = source.take(chosen)
            lowest = sequences.tokens.min(initial=0)
            require(lowest >= 0, f"token ids cannot be negative, but the sequences hold {lowest}")
            sequences = without_masked(sequences)
            stops = sequences.offsets[1:]
            if leading_empty := np.count_nonzero(stops == 0):
                yield np.full(leading_empty, BOUNDARY)
            for block, ends, _ in _stretches(sequences.tokens, stops):
                block[block == end_id] = BOUNDARY
                yield np.insert(block, ends, BOUNDARY)

    return blocks


def without_masked(sequences: Sequences) -> Sequences:
    """Leaves out masked tokens, which enter no count. A boundary stands for each run of them between two answers."""
    if sequences.mask is None:
        return sequences
    kept = indexed_tokens(sequences)
    tokens = np.where(sequences.masked, BOUNDARY, sequences.tokens.astype(np.int64))[kept]
    return Sequences.from_lengths(tokens, np.bincount(sequences.owners[kept], minlength=len(sequences)))


def indexed_tokens(sequences: Sequences) -> np.ndarray:
    """Returns, for each token, whether it has a place in an index: as itself, or as the boundary between answers."""
    if sequences.mask is None:
        return np.ones(len(sequences.tokens), bool)
    masked, owner = sequences.masked, sequences.owners
    counted = np.concatenate([[0], np.cumsum(~masked)])
    between = (counted[1:] > counted[sequences.offsets[owner]]) & (counted[1:] < counted[sequences.offsets[owner + 1]])
    return ~masked | (between & ~np.roll(masked, 1))


def _groups(source: SequenceSource, ids: np.ndarray | None) -> Iterator[np.ndarray]:
    """The numbers of the sequences, about a block's worth of tokens at a time."""
    count, lengths = source.shape[0] if ids is None else len(ids), getattr(source, "lengths", None)
    if lengths is None:
        starts = np.arange(0, count, BLOCK_TOKENS // source.shape[1] + 1)
    else:
        totals = np.cumsum(lengths if ids is None else lengths[ids], dtype=np.int64)
        starts = np.flatnonzero(np.diff(totals // BLOCK_TOKENS, prepend=-1))
    for start, stop in pairwise([*starts.tolist(), count]):
        yield np.arange(start, stop) if ids is None else ids[start:stop]


def _stretches(tokens: np.ndarray, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
    """Copies of the tokens, a block at a time, each with the places in it where documents stop, and which those are."""
    for start in range(0, len(tokens), BLOCK_TOKENS):
        block = np.array(tokens[start : start + BLOCK_TOKENS], np.int64)
        first, last = np.searchsorted(ends, [start, start + len(block)], side="right")
        yield block, ends[first:last] - start, slice(first, last)
