"""What the pools of a contrast add to its variance, and to its shares of that variance.

With not-yet-trained controls, a cell weighs every group from some j on. Written out, such weights would be cubic in
the number of checkpoints. So a contrast has a second half of columns, whose block j stands for all those groups.
Group k's weight is then its own block plus the sum of the pools' blocks up to k. That sum changes only where a pool
starts, so each group needs a look at only the few contrasts that have a block of it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Weights:
    """Some contrasts' weights on one group, as contrasts by steps."""

    direct: sparse.csr_array  # Its own block.
    starting: sparse.csr_array  # The block of the pool that starts with it.
    pooled: np.ndarray  # The sum of the blocks of all pools that hold it.


def sweep(groups: int, width: int, *matrices: sparse.csr_array) -> Iterator[tuple[int, np.ndarray, list[Weights]]]:
    """Yields, from the last group to the first, the rows that have a block of it, and each matrix's weights there."""
    by_column = [matrix.tocsc() for matrix in matrices]
    pools = [matrix[:, groups * width :] for matrix in matrices]
    for k in range(groups - 1, -1, -1):
        blocks = [[matrix[:, j * width : (j + 1) * width].tocsr() for j in (k, groups + k)] for matrix in by_column]
        rows = np.flatnonzero(sum(np.diff(block.indptr) for pair in blocks for block in pair))
        weights = []
        for (direct, starting), pool in zip(blocks, pools, strict=True):
            entries = pool[rows].tocoo()
            places = entries.row.astype(np.int64) * width + entries.col % width
            summed = np.bincount(places, entries.data * (entries.col < (k + 1) * width), len(rows) * width)
            weights.append(Weights(direct[rows], starting[rows], summed.reshape(-1, width)))
        yield k, rows, weights


def pooled_covariance(pieces: list[np.ndarray], left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """Returns the terms of each row's covariance that involve a pool. `pieces` has each group's clusters by steps."""
    width = pieces[0].shape[1]
    total, of_pool = np.zeros(left.shape[0]), np.zeros((width, width))
    for k, rows, weights in sweep(len(pieces), width, *([left] if right is left else [left, right])):
        a, b, of_group = weights[0], weights[-1], pieces[k].T @ pieces[k]
        of_pool += of_group
        through_a, through_b = (side.direct @ of_group + side.starting @ of_pool for side in (a, b))
        twice_counted = a.starting.multiply(b.starting @ of_pool).sum(axis=1)
        total[rows] += np.vecdot(through_a, b.pooled) + np.vecdot(through_b, a.pooled) - twice_counted
    return total


def pooled_sums(
    contrasts: sparse.csr_array, factors: np.ndarray, terms: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Returns what the pools add to each row's sums over groups k of `factors[k] * terms(weights on k)`.

    `factors` is groups by sums, and `terms` turns contrasts by steps into contrasts by sums.
    """
    total, from_here_on = np.zeros((contrasts.shape[0], factors.shape[1])), np.cumsum(factors[::-1], axis=0)[::-1]
    for k, rows, (weights,) in sweep(len(factors), contrasts.shape[1] // (2 * len(factors)), contrasts):
        direct, pooled = weights.direct.toarray(), terms(weights.pooled)
        total[rows] += factors[k] * (terms(direct + weights.pooled) - terms(direct) - pooled)
        total[rows] += from_here_on[k] * (pooled - terms(weights.pooled - weights.starting))
    return total
