"""Which windows are pieces of one passage, the most repeated passages, and text that is mere filler."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from rotelab.data.sequences import Sequences
from rotelab.indexing.ngrams import NgramCounter, WindowHasher
from rotelab.indexing.suffix_index import BOUNDARY, SuffixIndex
from rotelab.indexing.windows import Windows

SHARED_NGRAM = 32  # Tokens in common that make two windows one passage, wherever each was found.
MOST_NGRAMS = 1 << 23  # Past this many, a fixed share of n-grams stands for all.
CANDIDATES = 1 << 17
LONGEST_PASSAGE = 1 << 14


def number_passages(samples: Sequence[Windows]) -> list[np.ndarray]:
    """Numbers each window's passage. Windows that overlap succeed or fail together, so they are one cluster."""
    table = pd.concat([sample.table.assign(length=sample.length) for sample in samples], ignore_index=True)
    # Two cuts of one sequence are one passage too.
    firsts = table.reset_index().groupby("sequence")["index"].transform("first")
    links = [_sharing_ngrams(samples), np.stack([table.index, firsts])]
    if "offset" in table:
        ordered = table.sort_values(["document", "offset"])
        reach = (ordered["offset"] + ordered["length"]).groupby(ordered["document"]).cummax()
        overlaps = (ordered["offset"] < reach.groupby(ordered["document"]).shift()).to_numpy()[1:]
        links.append(np.stack([ordered.index[1:][overlaps], ordered.index[:-1][overlaps]]))
    pairs = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(table),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return np.split(labels, np.cumsum([len(sample.tokens) for sample in samples])[:-1])


def _sharing_ngrams(samples: Sequence[Windows]) -> np.ndarray:
    size = min(SHARED_NGRAM, max(sample.length for sample in samples))
    share = min(1, MOST_NGRAMS / sum(sample.tokens.size for sample in samples))
    hasher = WindowHasher(size, 0, 1024 * max(sample.length for sample in samples))
    hashes, owners, first = [], [], 0
    for sample in samples:
        for start in range(0, len(sample.tokens) if sample.length >= size else 0, 1024):
            block = sample.tokens[start : start + 1024]
            hashed = hasher(block.ravel().astype(np.uint64) + np.uint64(1))
            kept = np.flatnonzero(hashed <= share * 2.0**64)
            kept = kept[kept % sample.length <= sample.length - size]
            hashes.append(hashed[kept])
            owners.append(first + start + kept // sample.length)
        first += len(sample.tokens)
    hashed = np.concatenate(hashes)
    order = np.argsort(hashed)
    owner, same = np.concatenate(owners)[order], hashed[order][1:] == hashed[order][:-1]
    return np.stack([owner[1:][same], owner[:-1][same]])


def is_degenerate(suffixes: np.ndarray) -> np.ndarray:
    """Marks repeats of one token and short cycles, which a model continues without having memorised anything."""
    pairs = np.sort(suffixes[:, 1:].astype(np.uint64) << np.uint64(32) | suffixes[:, :-1].astype(np.uint64), axis=1)
    return 1 + (pairs[:, 1:] != pairs[:, :-1]).sum(axis=1) <= 0.3 * pairs.shape[1]


def most_repeated(index: SuffixIndex, length: int, most: int) -> pd.DataFrame:
    """Lists the most repeated passages: count, tokens, document, offset, ids. Each grows while its copies agree."""
    counter = NgramCounter(index, length)
    hashes, counts = np.empty(0, np.uint64), np.empty(0, np.int64)
    for more, their_counts in counter.counts():
        hashes, counts = np.append(hashes, more[their_counts > 1]), np.append(counts, their_counts[their_counts > 1])
        best = np.argsort(-counts, kind="stable")[:CANDIDATES]
        hashes, counts = hashes[best], counts[best]
    positions = counter.first_positions(hashes)
    positions = positions[np.lexsort((positions, -counts))]

    passages: list[tuple[int, int, int, int, list[int]]] = []
    while len(positions) and len(passages) < most:
        places = index.positions(index.windows(positions[:1], length)[0])
        before, after = _agreeing(index, places - 1, -1), _agreeing(index, places + length, 1)
        starts, size = places - before, before + length + after
        document, offset = index.place(starts[:1])
        passages.append(
            (len(places), size, int(document[0]), int(offset[0]), index.windows(starts[:1], size)[0].tolist())
        )
        # Any window that overlaps this passage would only list it again.
        nearest = np.searchsorted(starts, positions + length) - 1
        positions = positions[(nearest < 0) | (starts[nearest] + size <= positions)]
    return pd.DataFrame(passages, columns=["count", "tokens", "document", "offset", "ids"])


def _agreeing(index: SuffixIndex, places: np.ndarray, direction: int) -> int:
    for done in range(LONGEST_PASSAGE):
        at = places + direction * done
        symbols = index.text[at]
        if at[0] < 0 or symbols[0] == BOUNDARY + 1 or (symbols != symbols[0]).any():
            return done
    return LONGEST_PASSAGE


def repeats_earlier(index: SuffixIndex, rows: np.ndarray) -> np.ndarray:
    """Marks the indexed sequences that hold an n-gram of an earlier one (Lee et al., 2022)."""
    size = min(SHARED_NGRAM, rows.shape[1] // 2)
    ngrams = np.lib.stride_tricks.sliding_window_view(rows, size, axis=1)
    row, offset = np.nonzero(index.count_many(ngrams.reshape(-1, size)).reshape(len(rows), -1) > 1)
    _, first, which = np.unique(Sequences.from_array(ngrams[row, offset]).keys, return_index=True, return_inverse=True)
    return np.isin(np.arange(len(rows)), row[row[first][which] < row])
