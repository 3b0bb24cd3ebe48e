"""Binary search in one shard's sorted suffixes.

`np.searchsorted` wants a sorter of 8 bytes an entry, and would copy a shard of 4 on every call.
"""

from bisect import bisect_left, bisect_right

import numpy as np

FEW_QUERIES = 48  # Up to this many, a search for each is quicker than one for all.
BLOCK_QUERIES = 1 << 14  # Searched at once, so that the work stays in the processor's cache.


def leading_bytes(queries: np.ndarray) -> np.ndarray:
    """Returns each byte string's first 8 bytes as a number, which orders as they do."""
    return queries.astype("S8").view(">u8").astype(np.uint64)


def equal_ranges(text: np.ndarray, shard: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Returns the start and the stop, shape (2, queries), of the suffixes in `shard` that begin with each query.

    `text` begins where the shard does. The queries are byte strings of one length, and are found fastest in order.
    """
    # Every suffix's first tokens as one byte string, without a copy.
    heads = np.ndarray(len(shard), queries.dtype, text, strides=text.strides)
    if len(queries) <= FEW_QUERIES:
        return np.array(
            [
                [side(shard, query, key=heads.item) for query in queries.tolist()]
                for side in (bisect_left, bisect_right)
            ],
            np.int64,
        )
    leads = np.ndarray(len(shard), ">u8", text, strides=text.strides)
    low = _bisect(heads, leads, shard, queries, np.less)
    high, open_ended = low.copy(), np.arange(len(low))
    for _ in range(2):  # Most queries occur once or never, which needs no second search.
        open_ended = open_ended[high[open_ended] < len(shard)]
        open_ended = open_ended[heads[shard[high[open_ended]]] == queries[open_ended]]
        high[open_ended] += 1
    high[open_ended] = _bisect(heads, leads, shard, queries[open_ended], np.less_equal)
    return np.stack([low, high])


def _bisect(
    heads: np.ndarray, leads: np.ndarray, shard: np.ndarray, queries: np.ndarray, precedes: np.ufunc
) -> np.ndarray:
    """Counts the suffixes that precede each query. Whole strings are compared only where their leading bytes tie."""
    counts = np.zeros(len(queries), np.int64)
    unused_bits = np.uint64(8 * max(0, 8 - queries.itemsize))
    for start in range(0, len(queries), BLOCK_QUERIES):
        block, low = queries[start : start + BLOCK_QUERIES], counts[start : start + BLOCK_QUERIES]
        wanted, left = leading_bytes(block) >> unused_bits, len(shard) + 1
        while step := left // 2:
            suffixes = shard[step - 1 :].take(low).astype(np.intp)
            lead = leads[suffixes] >> unused_bits
            is_before = precedes(lead, wanted)
            if queries.itemsize > 8 and len(tied := np.flatnonzero(lead == wanted)):
                is_before[tied] = precedes(heads[suffixes[tied]], block[tied])
            low += step * is_before
            left -= step
    return counts
