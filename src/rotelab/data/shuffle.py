"""Random orders in which an item's place depends only on the seed and its own id.

So a bigger sample contains the smaller, and no version of NumPy can change either.
"""

import numpy as np
import pandas as pd
import xxhash


def priority(ids: np.ndarray, seed: int, stream: str) -> np.ndarray:
    """Returns each id's SplitMix64 hash. `stream` keeps the uses of one seed apart."""
    state = np.asarray(ids).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(xxhash.xxh3_64_intdigest(f"{stream}:{seed}".encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))


def shuffled(ids: np.ndarray, seed: int, stream: str) -> np.ndarray:
    """Returns the ids in a random order that the seed and `stream` fix."""
    return ids[np.argsort(priority(ids, seed, stream))]


def distinct_draws(population: int, count: int, seed: int, stream: str) -> np.ndarray:
    """Draws `count` distinct numbers below `population`, or all of them. A bigger draw begins with the smaller."""
    count = tries = min(count, population)
    while True:
        drawn = pd.unique(priority(np.arange(tries := 2 * tries), seed, stream) % np.uint64(population))
        if len(drawn) >= count:
            return drawn[:count].astype(np.int64)


def drawn_from(ids: np.ndarray | range, count: int, seed: int, stream: str) -> np.ndarray:
    """Draws `count` of the ids, or all of them. A range is never listed, since it may hold a billion."""
    if isinstance(ids, range):
        return ids.start + distinct_draws(len(ids), count, seed, stream)
    return shuffled(ids, seed, stream)[:count]
