"""Corpora as the blocks that a suffix index is built from."""

from collections.abc import Iterator

import numpy as np

from rotelab.data.sequences import SequenceSource
from rotelab.data.tokenized import TokenizedCorpus
from rotelab.errors import require
from rotelab.indexing.suffix_index import BLOCK_TOKENS, BOUNDARY, Blocks


def store_blocks(store: TokenizedCorpus) -> Blocks:
    """A document's end token becomes its boundary, so no passage holds one."""
    separated = store.tokenizer.end_id is not None

    def blocks() -> Iterator[np.ndarray]:
        for start in range(0, len(store.tokens), BLOCK_TOKENS):
            block = store.tokens[start : start + BLOCK_TOKENS].astype(np.int64)
            first, last = np.searchsorted(store.ends, [start, start + len(block)], side="right")
            ends = store.ends[first:last] - start
            if separated:
                block[ends - 1] = BOUNDARY
            yield block if separated else np.insert(block, ends, BOUNDARY)

    return blocks


def row_blocks(rows: SequenceSource, ids: np.ndarray | None = None, end_id: int | None = None) -> Blocks:
    """Each row is a document, since what runs across two was never trained on. `end_id` ends one too."""

    def blocks() -> Iterator[np.ndarray]:
        count, size = rows.shape[0] if ids is None else len(ids), BLOCK_TOKENS // rows.shape[1] + 1
        for start in range(0, count, size):
            chosen = np.arange(start, min(start + size, count))
            tokens = rows.take(chosen if ids is None else ids[chosen]).array.astype(np.int64)
            require(tokens.min() >= 0, f"token ids cannot be negative, but the rows hold {tokens.min()}")
            tokens[tokens == end_id] = BOUNDARY
            yield np.pad(tokens, ((0, 0), (0, 1)), constant_values=BOUNDARY).ravel()

    return blocks
