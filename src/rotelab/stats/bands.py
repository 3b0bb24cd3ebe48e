"""Simultaneous 95% bands, as multiples of the standard error below and above each effect."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from rotelab.stats.aggregates import Aggregates
from rotelab.stats.contrasts import Cells
from rotelab.stats.moments import Moments, perturb, slices
from rotelab.stats.panel import Panel

ALPHA = 0.05
BLOCK = 250  # Draws whose multipliers are made at once. It decides which numbers a seed gives.


@dataclass(frozen=True)
class Draws:
    """A multiplier bootstrap with one multiplier a cluster. Every call makes the same multipliers."""

    moments: Moments
    count: int
    seed: int
    gaussian: bool

    def errors(self, contrasts: sparse.csr_array) -> Iterator[np.ndarray]:
        """Yields the contrasts' bootstrap errors, contrasts by draws, a few draws at a time."""
        rng, width = np.random.default_rng(self.seed), self.moments.pieces.shape[1]
        groups = np.flatnonzero(np.bincount(contrasts.indices // width))
        contrasts = contrasts[:, (groups[:, None] * width + np.arange(width)).ravel()]
        # Pooled controls are a run of groups with one weight. Against running totals, a run is one entry.
        size = contrasts.shape[1]
        runs = (contrasts @ (sparse.eye_array(size) - sparse.eye_array(size, k=min(width, size)))).astype(np.float32)
        for start in range(0, self.count, BLOCK):
            shape = (self.moments.clusters, min(BLOCK, self.count - start))
            if self.gaussian:
                multipliers = rng.standard_normal(shape, np.float32)
            else:
                multipliers = (rng.integers(0, 2, shape, np.int8) * 2 - 1).astype(np.float32)
            for part in slices(shape[1], max(runs.shape) // 2):
                totals = perturb(self.moments, multipliers[:, part], groups)
                for k in range(len(totals) - 2, -1, -1):
                    totals[k] += totals[k + 1]
                yield runs @ totals.reshape(size, totals.shape[2])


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


def variance_shares(contrasts: sparse.csr_array, sizes: np.ndarray) -> sparse.csr_array:
    """Returns the share of each contrast's variance that each group would have if all sequences were alike.

    Estimated shares would give the most degrees of freedom to just those cells whose variance is underestimated.
    """
    by_group = sparse.kron(sparse.diags_array(sizes.astype(float)), np.ones((contrasts.shape[1] // len(sizes), 1)))
    shares = contrasts.power(2) @ by_group.tocsr()
    total = shares.sum(axis=1)
    return sparse.diags_array(1 / np.where(total > 0, total, 1)) @ shares


def dof_of(moments: Moments, shares: sparse.csr_array) -> np.ndarray:
    """Returns Satterthwaite's degrees of freedom."""
    return 1 / np.maximum(shares.power(2) @ (1 / moments.dof), 1 / (moments.clusters - 1))


def shape_of(panel: Panel, cells: Cells, averages: Aggregates, moments: Moments, contrasts: sparse.csr_array) -> Shape:
    """Returns the degrees of freedom and the skewness of each cell and then each aggregate."""
    every, shares = averages.with_cells, variance_shares(contrasts, panel.sizes)
    side = (every @ cells.weights).sign()  # +1 for a treated group, and -1 for a control.
    skewness = every @ pooled_skewness(moments, cells.at, cells.base)
    return Shape(dof_of(moments, shares), skewness * ((shares.power(1.5) * side) @ (moments.dof + 1) ** -0.5))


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
    return shape.quantiles(-np.expm1(np.log1p(-ALPHA) / tests) / 2)


def bonferroni_band(se: np.ndarray, families: list[np.ndarray], shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Returns a band that holds however a family's estimates are correlated."""
    tests = np.ones(len(se))
    for family in families:
        tests[family] = np.maximum(1, np.count_nonzero(se[family] > 0))
    return shape.quantiles(ALPHA / 2 / tests)
