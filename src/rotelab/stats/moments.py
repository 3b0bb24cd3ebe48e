"""What inference needs from a panel: each group's totals, and its residuals summed by cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from rotelab.errors import InputError
from rotelab.stats.panel import Panel
from rotelab.stats.pooled import pooled_covariance

MOST_VALUES = 1 << 23  # In a temporary array, so that memory grows only with the output.


@dataclass(frozen=True)
class Moments:
    """One outcome's sums.

    Axes: K groups, T steps, P pieces. A piece is the part of one cluster that lies in one group.
    """

    means: np.ndarray  # K x T, minus a common constant a step, which no contrast notices
    totals: np.ndarray  # K (T + 1), laid out as a contrast's columns
    pieces: np.ndarray  # P x (T + 1), sorted by group: sums (of residuals if calibrated), then the number of sequences
    bounds: np.ndarray  # K + 1: where each group's pieces start
    cluster: np.ndarray  # P, numbered from 0
    first_row: np.ndarray  # P: where in the panel each piece's first sequence is
    dof: np.ndarray  # K: degrees of freedom of each group's variance
    lone: np.ndarray  # K: the group is a single cluster, and its pieces are its sequences

    @property
    def clusters(self) -> int:
        """The number of clusters."""
        return int(self.cluster.max()) + 1

    @cached_property
    def block_totals(self) -> np.ndarray:
        """2K x (T + 1): each group's totals, and then each pool's."""
        totals = self.totals.reshape(len(self.means), -1)
        return np.vstack([totals, np.cumsum(totals[::-1], axis=0)[::-1]])

    def effects(self, contrasts: sparse.csr_array) -> np.ndarray:
        """Returns each contrast's value."""
        return contrasts @ self.block_totals.ravel()[: contrasts.shape[1]]

    def groups(self) -> Iterator[tuple[int, slice]]:
        """Yields each group's number and its part of the axis P."""
        return enumerate(slice(start, stop) for start, stop in pairwise(self.bounds))


def summarise(panel: Panel, outcome: str, *, calibrated: bool) -> Moments:
    """Sums an outcome by group and cluster. `calibrated` adds Bell and McCaffrey's (2002) correction."""
    values, group, cluster = panel.outcomes[outcome], panel.group, panel.cluster
    starts = np.cumsum(panel.sizes) - panel.sizes
    means = np.add.reduceat(values, starts) / panel.sizes[:, None]
    residuals = values - means[group]
    means -= means[-1]

    lone = np.minimum.reduceat(cluster, starts) == np.maximum.reduceat(cluster, starts)
    lone &= calibrated
    if calibrated and panel.sizes.min() < 2:
        raise InputError(
            f"{panel.name_of(int(panel.sizes.argmin()))} has one sequence, "
            "so its variance is unknown: sample more, leave it out, or use inference=did, which ignores it"
        )
    cluster = np.where(lone[group], cluster.max() + 1 + np.arange(len(group)), cluster)
    span = cluster.max() + 1
    keys, first_row, piece, counts = np.unique_all(group * span + cluster)
    piece_group, piece_cluster = np.divmod(keys, span)
    sums = _sum_by(piece, residuals)

    dof = np.full(len(panel.sizes), np.inf)
    if calibrated:
        share = counts / panel.sizes[piece_group]
        if lone.any():
            sums *= np.sqrt(1 + lone * panel.sizes * batch_effect_ratio(panel, outcome))[piece_group, None]
        sums /= np.sqrt(1 - share)[:, None]
        odds = share**2 / (1 - share)
        dof = 1 / (np.bincount(piece_group, share**2 - odds**2) + np.bincount(piece_group, odds) ** 2)
    else:  # R centres a control on its pool's mean, which differs from cell to cell.
        sums += counts[:, None] * means[piece_group]
    return Moments(
        means=means,
        totals=np.pad(means * panel.sizes[:, None], ((0, 0), (0, 1))).ravel(),
        pieces=np.column_stack([sums, counts]),
        bounds=np.searchsorted(piece_group, np.arange(len(panel.sizes) + 1)),
        cluster=np.unique(piece_cluster, return_inverse=True)[1],
        first_row=first_row,
        dof=dof,
        lone=lone,
    )


def batch_effect_ratio(panel: Panel, outcome: str) -> float:
    """Returns the variance between clusters over variance within them, for changes from one step to the next.

    It is an analysis of variance over the groups that have several clusters, some with several sequences.
    """
    changes = np.diff(panel.outcomes[outcome])
    between = within = between_dof = within_dof = weight = 0.0
    for rows, scored in zip(panel.rows(), panel.scored, strict=True):
        _, cluster, counts = np.unique(panel.cluster[rows], return_inverse=True, return_counts=True)
        if 1 < len(counts) < len(cluster):
            residuals = (changes[rows] - changes[rows].mean(axis=0))[:, scored[1:] & scored[:-1]]
            explained = (_sum_by(cluster, residuals) ** 2 / counts[:, None]).sum()
            steps = residuals.shape[1]
            between, within = between + explained, within + (residuals**2).sum() - explained
            between_dof += steps * (len(counts) - 1)
            within_dof += steps * (len(cluster) - len(counts))
            weight += steps * (len(cluster) - (counts**2).sum() / len(cluster))
    return max(0.0, (between * within_dof / within - between_dof) / weight) if within > 0 else 0.0


def _sum_by(label: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return sparse.csr_array((np.ones(len(label)), (label, np.arange(len(label))))) @ rows


def slices(count: int, values_each: int) -> Iterator[slice]:
    """Cuts `count` items into runs that hold at most `MOST_VALUES` values, or one item."""
    size = max(1, MOST_VALUES // max(1, values_each))
    return (slice(start, start + size) for start in range(0, count, size))


def covariance(moments: Moments, left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """Returns the cluster-robust covariance of each row of `left` with the same row of `right`."""
    spans_groups = np.bincount(moments.cluster) > 1
    nested = ~spans_groups[moments.cluster]
    width = moments.pieces.shape[1]
    left_columns = left.tocsc()
    right_columns = left_columns if right is left else right.tocsc()
    total = np.zeros(left.shape[0])
    for k, members in moments.groups():
        a, b = (side[:, k * width : (k + 1) * width].tocoo() for side in (left_columns, right_columns))
        rows, local = np.unique(np.concatenate([a.row, b.row]), return_inverse=True)
        a = sparse.csr_array((a.data, (local[: a.nnz], a.col)), shape=(len(rows), width))
        b = sparse.csr_array((b.data, (local[len(local) - b.nnz :], b.col)), shape=(len(rows), width))
        total[rows] += _products(moments.pieces[members][nested[members]], a, b)
    blocks = np.arange(left.shape[1] // width)
    if len(blocks) > len(moments.means):
        total += pooled_covariance([moments.pieces[at][nested[at]] for _, at in moments.groups()], left, right)
    # The few clusters that span groups tie those groups together, so each is taken on its own.
    spanning = np.flatnonzero(spans_groups)
    for part in slices(len(spanning), max(*left.shape, moments.clusters)):
        indicators = np.arange(moments.clusters)[:, None] == spanning[part]
        totals = perturb(moments, indicators.astype(float), blocks).reshape(left.shape[1], -1)
        total += ((left @ totals) * (right @ totals)).sum(axis=1)
    return total


def _products(pieces: np.ndarray, a: sparse.csr_array, b: sparse.csr_array) -> np.ndarray:
    """Returns the diagonal of a P'P b', where P is `pieces`, by the narrower of two routes."""
    count, width = pieces.shape
    inner = pieces.T @ pieces if 4 * count > width else None
    products = np.empty(a.shape[0])
    for part in slices(len(products), width):
        a_part, b_part = (a, b) if part.stop - part.start >= len(products) else (a[part], b[part])
        if inner is None:
            products[part] = ((a_part @ pieces.T) * (b_part @ pieces.T)).sum(axis=1)
        else:
            weights = b_part.tocoo()
            terms = weights.data * (a_part @ inner)[weights.coords]
            products[part] = np.bincount(weights.row, terms, weights.shape[0])
    return products


def perturb(moments: Moments, multipliers_JD: np.ndarray, blocks: np.ndarray | None = None) -> np.ndarray:
    """Returns blocks x (T + 1) x D: each one's total when cluster j counts `multipliers[j, d]` times.

    `blocks` are groups, all by default, or pools, which are numbered on from the last group.
    """
    groups = len(moments.means)
    place = {block: at for at, block in enumerate(range(groups) if blocks is None else blocks.tolist())}
    totals = np.empty((len(place), moments.pieces.shape[1], multipliers_JD.shape[1]), multipliers_JD.dtype)
    first_pooled = min((block - groups for block in place if block >= groups), default=groups)
    pool = np.zeros(totals.shape[1:], totals.dtype)
    for k, members in reversed(list(moments.groups())):
        if k in place or k >= first_pooled:
            total = moments.pieces[members].astype(totals.dtype).T @ multipliers_JD[moments.cluster[members]]
            if k in place:
                totals[place[k]] = total
            if k >= first_pooled:
                pool += total
            if groups + k in place:
                totals[place[groups + k]] = pool
    return totals
