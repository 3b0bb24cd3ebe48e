"""Whole profiles side by side: their differences, their correlations, and one predicted from the others."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from rotelab.stats.basics import height_weights, sidak_tail, t_margin
from rotelab.stats.combining import UNKNOWN, Interval, number_runs, seed_contrasts

FEWEST_CELLS = 3


@dataclass(frozen=True)
class Map:
    """A profile's treated cells, with draws of their sampling error.

    A draw gives each cluster a random sign, and the same sign in every run that has the cluster. So the draws of
    runs that share sequences are as alike as their errors are.
    """

    cells: pd.DataFrame  # By cohort and step: effect, dof.
    draws: np.ndarray  # Cells by draws.
    seed: Hashable = None

    def at(self, index: pd.Index) -> Map:
        """Returns the map of some of its cells."""
        rows = self.cells.index.get_indexer(index)
        return self if index.equals(self.cells.index) else Map(self.cells.iloc[rows], self.draws[rows], self.seed)


def _common(maps: Sequence[Map]) -> list[Map]:
    index = pd.concat([profile.cells for profile in maps], axis=1, join="inner").index
    return [profile.at(index) for profile in maps]


def _weighted(maps: Sequence[Map], weights: ArrayLike) -> Map:
    """Returns the weighted sum of maps that have the same cells."""
    pairs = list(zip(np.asarray(weights, float).tolist(), maps, strict=True))
    effect = sum(weight * profile.cells["effect"] for weight, profile in pairs)
    cells = pd.DataFrame({"effect": effect, "dof": np.min([profile.cells["dof"] for profile in maps], axis=0)})
    return Map(cells, np.asarray(sum(weight * profile.draws for weight, profile in pairs)))


def _variance(profile: Map) -> np.ndarray:
    return np.mean(profile.draws**2, axis=1, dtype=float)


def mean_map(runs: Sequence[Map]) -> Map:
    """Returns the mean of one setting's runs, in the cells that all have."""
    return _weighted(_common(runs), np.full(len(runs), 1 / len(runs)))


def banded_sum(settings: Sequence[Sequence[Map]], weights: ArrayLike) -> pd.DataFrame:
    """Returns a weighted sum of the settings' mean maps: cohort, step, effect, and a simultaneous 95% band.

    The band is Student's at Šidák's level. A few seeds say little of one cell's variance, so it is the largest of the
    sampling variance, that times the seeds' excess over all cells, and the cell's own spread between seeds.
    """
    maps = _common([run for runs in settings for run in runs])
    setting, seed = number_runs([[run.seed for run in runs] for runs in settings])
    by_run = (np.asarray(weights, float) / np.bincount(setting))[setting]
    total = _weighted(maps, by_run)
    effect, variance = total.cells["effect"], _variance(total)
    critical = -special.stdtrit(total.cells["dof"].to_numpy(), sidak_tail(max(len(effect), 1)))
    margin = critical * np.sqrt(variance)
    if (contrasts := seed_contrasts(setting, seed, by_run)) and variance.any():
        spread, expected = np.zeros((2, len(effect)))
        for row in np.concatenate([block for block, _ in contrasts]):
            deviation = _weighted(maps, row)
            spread += deviation.cells["effect"].to_numpy() ** 2
            expected += _variance(deviation)
        varies = variance > 0
        excess = max(0, np.mean((spread - expected)[varies] / variance[varies]))
        # Where a seed moves all cells together, the band must be as wide as that of a single mean over seeds.
        together = t_margin(np.maximum(spread, variance * excess), min(dof for _, dof in contrasts))
        margin = np.maximum(critical * np.sqrt(np.maximum(variance * (1 + excess), spread)), together)
    return pd.DataFrame({"effect": effect, "lower": effect - margin, "upper": effect + margin}).reset_index()


def _products(first: Map, second: Map, *, centred: bool) -> np.ndarray:
    """Returns the mean product of two true maps over their cells, and then draws of that estimate.

    The mean product of their errors is taken off, so that shared noise adds nothing.
    """
    (a, a_errors), (b, b_errors) = (
        [values - values.mean(axis=0) if centred else values for values in (m.cells["effect"].to_numpy(), m.draws)]
        for m in (first, second)
    )
    noise = np.einsum("cd,cd->d", a_errors, b_errors, dtype=float)
    errors = a @ b_errors + b @ a_errors + noise - noise.mean()
    return (a @ b - noise.mean() + np.append(0, errors)) / len(a)


def _margin(errors: np.ndarray, maps: Sequence[Map]) -> float:
    """Returns the 95% margin of a statistic's errors, at the dof of the maps' cells."""
    return float(t_margin(np.mean(errors**2), min(profile.cells["dof"].min() for profile in maps)))


def correlate(first: Map, second: Map) -> tuple[Interval, float]:
    """Returns the correlation of two true profiles, and the plain Pearson correlation of their estimates.

    Every shared cell weighs the same. Sampling noise neither inflates nor dilutes the first, which is unknown unless
    both profiles vary more than their noise.
    """
    first, second = pair = _common([first, second])
    effects = [profile.cells["effect"] for profile in pair]
    if len(first.cells) < FEWEST_CELLS or min(np.ptp(effect) for effect in effects) < 1e-12:
        return UNKNOWN, np.nan
    pearson = float(np.corrcoef(effects)[0, 1])
    variances = np.array([_products(profile, profile, centred=True) for profile in pair])
    if variances[:, 0].min() <= 0:
        return UNKNOWN, pearson
    covariance = _products(first, second, centred=True) / np.sqrt(variances[:, 0].prod())
    value = covariance[0]
    # The delta method at each candidate, as in Fieller's: a correlation is kept if the data do not reject it.
    relative, candidates = (variances[:, 1:] / variances[:, :1]).mean(axis=0) - 1, np.linspace(-1, 1, 2001)
    moments = np.cov(covariance[1:], relative, ddof=0)
    variance = moments[0, 0] - 2 * candidates * moments[0, 1] + candidates**2 * moments[1, 1]
    value = float(np.clip(value, -1, 1))
    margins = _margin(np.ones(1), pair) * np.sqrt(np.maximum(variance, 0))
    kept = np.append(candidates[np.abs(candidates - value) <= margins + 1e-3], value)
    return Interval(value, kept.min(), kept.max()), pearson


@dataclass(frozen=True)
class Prediction:
    """The largest model's profile beside two guesses: `predicted` from all the smaller ones, and `naive`."""

    cells: pd.DataFrame  # cohort, step, observed, predicted, naive
    rmse: dict[str, float]  # Of each guess against `observed`, as they stand in `cells`.
    true_rmse: dict[str, Interval]  # The same between true profiles, without their sampling noise.


def predict_largest(by_size: Mapping[float, Map]) -> Prediction | str:
    """Extends each cell's line in log size from the smaller models. The naive guess is the next largest, unchanged."""
    *smaller, largest = sorted(by_size)
    *maps, observed = _common([by_size[size] for size in (*smaller, largest)])
    if observed.cells.empty:
        return "the profiles share no cell"
    guesses = {"predicted": _weighted(maps, height_weights(smaller, largest)), "naive": maps[-1]}
    cells = pd.DataFrame({name: m.cells["effect"] for name, m in {"observed": observed, **guesses}.items()})
    rmse, true_rmse = {}, {}
    for name, guess in guesses.items():
        error = _weighted([guess, observed], [1, -1])
        squared = _products(error, error, centred=False)
        margin = _margin(squared[1:] - squared[0], [error])
        rmse[name] = float(np.sqrt(np.mean(error.cells["effect"] ** 2)))
        value = max(squared[0], 0)
        true_rmse[name] = Interval(*np.sqrt([value, max(value - margin, 0), value + margin]))
    return Prediction(cells.reset_index(), rmse, true_rmse)
