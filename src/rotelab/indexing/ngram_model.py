"""How probable each sequence is under counts of other text: a covariate that costs no forward pass."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences, blocks_of
from rotelab.settings.estimator import NGRAM_COVARIATES

PRIOR_COUNT = 5  # What the next shorter n-gram's probability is worth.
MOST_BUCKET_BITS = 24
MIXER = np.uint64(0x9E3779B97F4A7C15)
BLOCK_TOKENS = 1 << 21


def ngram_scores(sequences: Sequences, reference: Sequences, order: int = len(NGRAM_COVARIATES)) -> pd.DataFrame:
    """Returns each sequence's mean log-probability per target token, under unigrams up to `order`-grams.

    Each model is smoothed towards the next shorter one. Counts are kept in hashed buckets, and a collision only
    makes a score a little less telling.
    """
    bits = min(MOST_BUCKET_BITS, (8 * len(reference.tokens)).bit_length() + 1)
    counts = np.zeros((order, 2, 1 << bits), np.int32)
    for block in blocks_of(reference, tokens=BLOCK_TOKENS):
        for tables, buckets in zip(counts, _buckets(block, order, bits), strict=True):
            for table, bucket in zip(tables, buckets, strict=True):
                np.add.at(table, bucket, np.int32(1))
    uniform = 1 / (1 + np.count_nonzero(counts[0, 1]))
    scores = []
    for block in blocks_of(sequences, tokens=BLOCK_TOKENS):
        owner, probability, columns = np.repeat(np.arange(len(block)), block.target_counts), uniform, []
        for (contexts, ngrams), (context, ngram) in zip(counts, _buckets(block, order, bits), strict=True):
            seen = contexts[context]
            probability = (np.minimum(ngrams[ngram], seen) + PRIOR_COUNT * probability) / (seen + PRIOR_COUNT)
            columns.append(np.bincount(owner, np.log(probability), len(block)) / np.maximum(block.target_counts, 1))
        scores.append(np.column_stack(columns))
    return pd.DataFrame(np.concatenate(scores), columns=NGRAM_COVARIATES[:order])


def _buckets(sequences: Sequences, order: int, bits: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, for each order from 1, the bucket of every target's context and of that context with the target."""
    tokens, at = sequences.tokens.astype(np.uint64) + np.uint64(1), np.flatnonzero(sequences.targets)
    start = np.repeat(sequences.offsets[:-1], sequences.target_counts)
    context, shift = np.zeros(len(at), np.uint64), np.uint64(64 - bits)
    for back in range(1, order + 1):
        yield (context >> shift).astype(np.intp), (_mixed(context, tokens[at]) >> shift).astype(np.intp)
        context = _mixed(context, np.where(at - back >= start, tokens[np.maximum(at - back, 0)], np.uint64(0)))


def _mixed(state: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return ((state ^ state >> np.uint64(29)) + tokens) * MIXER
