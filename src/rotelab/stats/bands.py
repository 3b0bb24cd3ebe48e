"""Simultaneous 95% bands, as multiples of the standard error below and above each effect."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from rotelab.stats.aggregates import Aggregates
from rotelab.stats.basics import ALPHA, sidak_tail
from rotelab.stats.contrasts import Cells
from rotelab.stats.moments import Moments, perturb, slices
from rotelab.stats.pooled import pooled_sums

BLOCK = 250  # Draws whose multipliers are made at once. It decides which numbers a seed gives.


@dataclass(frozen=True)
class Draws:
    """A multiplier bootstrap with one multiplier per cluster. Every call makes the same multipliers."""

    moments: Moments
    count: int
    seed: int
    gaussian: bool

    def errors(self, contrasts: sparse.csr_array) -> Iterator[np.ndarray]:
        """Yields the contrasts' bootstrap errors, contrasts by draws, a few draws at a time."""
        rng, width = np.random.default_rng(self.seed), self.moments.pieces.shape[1]
        blocks = np.flatnonzero(np.bincount(contrasts.indices // width))
        contrasts = contrasts[:, (blocks[:, None] * width + np.arange(width)).ravel()].astype(np.float32)
        for start in range(0, self.count, BLOCK):
            shape = (self.moments.clusters, min(BLOCK, self.count - start))
            if self.gaussian:
                multipliers = rng.standard_normal(shape, np.float32)
            else:
                multipliers = (rng.integers(0, 2, shape, np.int8) * 2 - 1).astype(np.float32)
            for part in slices(shape[1], max(contrasts.shape) // 2):
                totals = perturb(self.moments, multipliers[:, part], blocks)
                yield contrasts @ totals.reshape(-1, totals.shape[2])


def did_band(draws: Draws, contrasts: sparse.csr_array, families: list[np.ndarray]) -> np.ndarray:
    """Returns R did's band: the 95% quantile of a family's largest error, each over its interquartile range."""
    family_of = np.full(contrasts.shape[0], -1)
    for number, family in enumerate(families):
        family_of[family] = number
    largest, live = np.zeros((len(families), draws.count)), np.zeros(len(families), int)
    ranks = np.ceil(np.array([0.25, 0.75]) * draws.count).astype(int) - 1
    # Quartiles need all of a contrast's draws at once, so the contrasts take turns.
    for part in slices(len(family_of), draws.count // 2):
        errors = np.concatenate(list(draws.errors(contrasts[part])), axis=1)
        scale = np.diff(np.sort(errors)[:, ranks])[:, 0] / np.float32(2 * special.ndtri(0.75))
        for number in range(len(families)):
            chosen = (family_of[part] == number) & (scale > 0)
            live[number] += chosen.sum()
            maxima = (np.abs(errors[chosen]) / scale[chosen, None]).max(axis=0, initial=0)
            largest[number] = np.maximum(largest[number], maxima)
    critical = np.full(len(family_of), special.ndtri(1 - ALPHA / 2))
    for number in np.flatnonzero(live > 1).tolist():
        critical[families[number]] = np.quantile(largest[number], 1 - ALPHA, method="inverted_cdf")
    return critical


@dataclass(frozen=True)
class Shape:
    """How far each estimate's t statistic is from normal."""

    dof: np.ndarray
    skewness: np.ndarray

    def quantiles(self, tail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns Student's quantile below and above, with a Cornish-Fisher term on the side of the long tail."""
        t, z = -special.stdtrit(self.dof, tail), -special.ndtri(tail)
        skew_correction = self.skewness * (2 * z * t + 1) / 6
        return t + np.maximum(-skew_correction, 0), t + np.maximum(skew_correction, 0)


def dof_of(moments: Moments, contrasts: sparse.csr_array) -> np.ndarray:
    """Returns Satterthwaite's degrees of freedom of each contrast."""
    return _from_shares(moments, contrasts)[0]


def shape_of(cells: Cells, averages: Aggregates, moments: Moments, contrasts: sparse.csr_array) -> Shape:
    """Returns the degrees of freedom and the skewness of each cell and then each aggregate."""
    every, steps = averages.with_cells, moments.means.shape[1]
    dof, imbalance = _from_shares(moments, contrasts + every @ cells.contrast(steps, steps))
    return Shape(dof, imbalance * (every @ pooled_skewness(moments, cells.at, cells.base)))


def _from_shares(moments: Moments, contrasts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Returns each contrast's degrees of freedom, and how much of one cluster's skewness it has.

    Both come from the share of its variance that each group would have if all sequences were alike. Estimated shares
    would give the most degrees of freedom to just those cells whose variance is underestimated. The sign of a
    group's weight on presence says whether it is treated or a control.
    """
    sizes, width = np.add.reduceat(moments.pieces[:, -1], moments.bounds[:-1]), moments.pieces.shape[1]
    factors = np.column_stack([sizes, sizes**2 / moments.dof, sizes**1.5 / np.sqrt(moments.dof + 1)])

    def terms(squares: np.ndarray, side: np.ndarray) -> np.ndarray:
        return np.column_stack([squares, squares**2, squares**1.5 * np.sign(side)])

    entries = contrasts[:, : len(sizes) * width].tocoo()
    keys, which = np.unique(entries.row.astype(np.int64) * len(sizes) + entries.col // width, return_inverse=True)
    is_presence, (row, group) = entries.col % width == width - 1, np.divmod(keys, len(sizes))
    direct = terms(np.bincount(which, entries.data**2 * ~is_presence), np.bincount(which, entries.data * is_presence))
    sums = np.column_stack([np.bincount(row, column, contrasts.shape[0]) for column in (direct * factors[group]).T])
    if contrasts.shape[1] > len(sizes) * width:
        sums += pooled_sums(contrasts, factors, lambda w: terms(np.vecdot(w[:, :-1], w[:, :-1]), w[:, -1]))
    total = np.where(sums[:, 0] > 0, sums[:, 0], 1)
    return 1 / np.maximum(sums[:, 1] / total**2, 1 / (moments.clusters - 1)), sums[:, 2] / total**1.5


def pooled_skewness(moments: Moments, at: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Returns the skewness of a cluster's change between two steps, or of its level where the two are the same.

    It is pooled over groups, since one cohort's own estimate is lowest just when it is needed most.
    """
    pieces = moments.pieces[:, :-1].copy()
    for _, members in moments.groups():
        pieces[members] /= np.sqrt(np.mean(pieces[members] ** 2)) or 1
    # A column of zeros turns a level into a change from nothing. Unscored steps are zeros too.
    scored = np.column_stack([pieces != 0, np.ones(len(pieces))])
    pieces = np.column_stack([pieces, np.zeros(len(pieces))])
    base = np.where(base == at, -1, base)
    squares = pieces**2
    second = squares.T @ scored - pieces.T @ pieces
    third = (squares * pieces).T @ scored - 3 * squares.T @ pieces
    second, third = (second + second.T)[at, base], (third - third.T)[at, base]
    count = (scored.T @ scored)[at, base]
    return np.divide(third * np.sqrt(count), np.abs(second) ** 1.5, np.zeros(len(at)), where=second > 1e-9)


def calibrated_band(
    errors: Iterator[np.ndarray], se: np.ndarray, families: list[np.ndarray], shape: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a band that allows for the noise in each standard error, and for skewed outcomes.

    The draws say how many independent tests a family is worth if its standard errors were known.
    Noisy standard errors make the tests less alike, by up to (t / z)² (the roughest case, a random
    walk), but never worth more than their number. Each estimate then gets its quantiles at
    Šidák's level.
    """
    inverse_se = np.divide(1, se, np.zeros(len(se)), where=se > 0).astype(np.float32)[:, None]
    largest: list[list[np.ndarray]] = [[] for _ in families]
    for block in errors:
        block = np.abs(block, out=block)
        block *= inverse_se
        for maxima, family in zip(largest, families, strict=True):
            maxima.append(block[family].max(axis=0))

    tests = np.ones(len(se))
    for maxima, family in zip(largest, families, strict=True):
        live = np.count_nonzero(se[family] > 0)
        if live > 1:
            z = np.quantile(np.concatenate(maxima).astype(float), 1 - ALPHA, method="weibull")
            tail = special.ndtr(-z)
            t = -special.stdtrit(shape.dof[family], tail)
            tests[family] = np.clip(np.log1p(-ALPHA) / np.log1p(-2 * tail) * (t / z) ** 2, 1, live)
    return shape.quantiles(sidak_tail(tests))


def bonferroni_band(se: np.ndarray, families: list[np.ndarray], shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Returns a band that holds however a family's estimates are correlated."""
    tests = np.ones(len(se))
    for family in families:
        tests[family] = np.maximum(1, np.count_nonzero(se[family] > 0))
    return shape.quantiles(ALPHA / 2 / tests)
