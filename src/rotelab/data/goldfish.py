"""Which targets the hashed goldfish loss leaves out (Hans et al., 2024)."""

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.data.shuffle import priority


def dropped_targets(sequences: Sequences, k: int, window: int) -> np.ndarray:
    """Returns, for each token, whether it is a target that the goldfish loss drops.

    One in `k` is dropped, by a hash of the `window` tokens that end with it. So a passage loses the same tokens
    wherever it recurs, and a target with fewer tokens before it in its sequence is kept.
    """
    tokens = sequences.tokens.astype(np.uint64)
    place = np.arange(len(tokens)) - np.repeat(sequences.offsets[:-1], sequences.lengths)
    ends = np.flatnonzero(sequences.targets & (place >= window - 1))
    hashes = np.zeros(len(ends), np.uint64)
    for back in range(window if len(ends) else 0):
        hashes = priority(hashes ^ tokens[ends - back], 0, "goldfish")
    dropped = np.zeros(len(tokens), bool)
    dropped[ends] = hashes % np.uint64(k) == 0
    return dropped
