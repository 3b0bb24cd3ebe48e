"""Random orders in which an item's place depends only on the seed and its own id.

So a bigger sample contains the smaller, and no version of NumPy can change either.
"""

import numpy as np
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
