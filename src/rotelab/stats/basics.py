"""Small statistics that several estimators share: a mean's variance and interval, and a line in log10."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

ALPHA = 0.05
UPPER_QUANTILE = 1 - ALPHA / 2  # Of every two-sided 95% interval.


def cluster_errors(values: ArrayLike, clusters: ArrayLike) -> pd.DataFrame:
    """Returns each cluster's part in the sampling error of the mean of each column of `values`.

    The result has a row for each cluster, and its squares add up to the cluster-robust variance. They carry Bell and
    McCaffrey's (2002) correction, which is G / (G - 1) for G equal clusters. A single cluster gives NaN.
    """
    table = pd.DataFrame(np.asarray(values, float))
    groups = ((table - table.mean()) / len(table)).groupby(np.asarray(clusters))
    rest = 1 - groups.size() / len(table)
    return groups.sum().div(np.sqrt(rest.where(rest > 0)), axis=0)


def clustered_variance(values: ArrayLike, clusters: ArrayLike) -> np.ndarray:
    """Returns the cluster-robust variance of the mean over the first axis: one number, or one for each column."""
    return (cluster_errors(values, clusters).to_numpy() ** 2).sum(axis=0).reshape(np.shape(values)[1:])


def t_margin(variance: ArrayLike, dof: ArrayLike) -> np.ndarray:
    """Returns half the width of Student's 95% interval."""
    return special.stdtrit(dof, UPPER_QUANTILE) * np.sqrt(variance)


def sidak_tail(tests: ArrayLike) -> np.ndarray:
    """Returns the tail at which so many independent two-sided intervals all hold with a probability of 95%."""
    return -np.expm1(np.log1p(-ALPHA) / tests) / 2


def effective_count(clusters: np.ndarray) -> float:
    """Returns Kish's count: the independent trials that items are worth if each cluster succeeds or fails whole.

    An estimated variance would give more, and is lowest just when a large cluster happens to miss.
    """
    return float(len(clusters) ** 2 / np.sum(np.bincount(pd.factorize(clusters)[0]) ** 2))


def mean_interval(values: ArrayLike) -> pd.Series:
    """Returns the `mean` of independent values, with the `lower` and `upper` end of its 95% t interval.

    The ends are NaN for a single value.
    """
    sample = pd.Series(np.asarray(values, float))
    mean, margin = sample.mean(), t_margin(sample.sem() ** 2, len(sample) - 1)
    return pd.Series({"mean": mean, "lower": mean - margin, "upper": mean + margin})


def skewed_mean_interval(values: ArrayLike, bounds: tuple[float, float] | None = None) -> pd.Series:
    """Returns what `mean_interval` does, for values that a t interval would be too sure of.

    The end on the side of the long tail moves out by a Cornish-Fisher term. Values with `bounds` can all lie at one
    end by chance, so each end is found instead as if one more value had been seen at its bound.
    """
    sample = pd.Series(np.asarray(values, float))
    interval = mean_interval(sample)
    if bounds:
        for end, bound in zip(("lower", "upper"), bounds, strict=True):
            interval[end] = np.clip(mean_interval([*sample, bound])[end], *bounds)
    elif len(sample) > 2:
        skewness, t = sample.skew() / np.sqrt(len(sample)), t_margin(1, len(sample) - 1)
        interval["upper" if skewness > 0 else "lower"] += sample.sem() * skewness * (2 * t**2 + 1) / 6
    return interval


@dataclass(frozen=True)
class Line:
    """A least-squares line in log10 of a level."""

    slope: float  # Per 10x.
    intercept: float
    r2: float  # NaN for two points, or a constant.

    def at(self, levels: ArrayLike) -> np.ndarray:
        """Returns the line's height at each level."""
        return self.intercept + self.slope * np.log10(np.asarray(levels, float))


def slope_weights(levels: ArrayLike) -> np.ndarray:
    """Returns the weights whose product with the values at `levels` is their least-squares slope per 10x."""
    x = np.log10(np.asarray(levels, float))
    return (x - x.mean()) / (x.var() * len(x))


def height_weights(levels: ArrayLike, at: float) -> np.ndarray:
    """Returns the weights whose product with the values at `levels` is their line's height at the level `at`."""
    x = np.log10(np.asarray(levels, float))
    return 1 / len(x) + slope_weights(levels) * (np.log10(at) - x.mean())


def fit_line(levels: ArrayLike, values: ArrayLike) -> Line:
    """Fits `values` against log10 of `levels`, of which at least two differ."""
    x, y = np.log10(np.asarray(levels, float)), np.asarray(values, float)
    r2 = np.corrcoef(x, y)[0, 1] ** 2 if len(y) > 2 and np.ptp(y) > 0 else np.nan
    return Line(float(slope_weights(levels) @ y), float(height_weights(levels, 1) @ y), float(r2))
