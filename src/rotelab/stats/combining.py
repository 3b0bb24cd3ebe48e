"""Intervals for weighted sums of estimates, which may share sequences and come from several seeds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize

from rotelab.stats.basics import t_margin

COLUMNS = ["value", "below", "above", "hidden"]


class Interval(NamedTuple):
    """An estimate and the ends of its 95% interval."""

    value: float
    lower: float
    upper: float


UNKNOWN = Interval(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Measured:
    """Quantities of one run, with their sampling errors traced to independent clusters.

    `table` has a row for each quantity: its `value`, the margins `below` and `above` it of its own 95% interval, and
    `hidden`, a variance that its clusters are too few to show. `errors` has a row for each cluster and a column for
    each quantity. Runs with the same `sample` mean the same cluster by the same name.
    """

    table: pd.DataFrame
    errors: pd.DataFrame
    sample: Hashable = None
    seed: Hashable = None

    def only(self, quantity: Hashable, name: Hashable) -> Measured:
        """Returns one quantity, under a new name."""
        table, errors = self.table.loc[[quantity]].set_axis([name]), self.errors[[quantity]].set_axis([name], axis=1)
        return replace(self, table=table, errors=errors)

    def between(self) -> Estimates:
        """Returns the run's quantities as settings of their own, so that they can be weighed against each other."""
        errors, count = self.errors.to_numpy(), len(self.table)
        return Estimates(self.table[COLUMNS].to_numpy(float), errors.T @ errors, np.arange(count), np.zeros(count, int))


@dataclass(frozen=True)
class Estimates:
    """One quantity in R runs. Each belongs to a setting, whose value is the mean over its seeds."""

    table: np.ndarray  # R x COLUMNS
    covariance: np.ndarray  # R x R, of the sampling errors
    setting: np.ndarray  # R, numbered from 0
    seed: np.ndarray  # R, numbered from 0

    @property
    def values(self) -> np.ndarray:
        """Each run's value."""
        return self.table[:, 0]

    @property
    def means(self) -> np.ndarray:
        """Each setting's value."""
        return np.bincount(self.setting, self.values) / np.bincount(self.setting)

    @property
    def seeds(self) -> int:
        """The most seeds that a setting has."""
        return int(np.bincount(self.setting).max())

    def weighted_sum(self, weights: ArrayLike) -> Interval:
        """Returns the sum of the settings' values, with a weight for each.

        With several seeds the interval comes from their spread, plus the sampling error that they share and so cannot
        show. It is never narrower than sampling error alone makes it.
        """
        by_run = (np.asarray(weights, float) / np.bincount(self.setting))[self.setting]
        value, margins = by_run @ self.values, self._sampling_margins(by_run)
        if contrasts := seed_contrasts(self.setting, self.seed, by_run):
            spreads = np.array([np.sum((block @ self.values) ** 2) for block, _ in contrasts])
            shown = sum(np.trace(block @ self.covariance @ block.T) for block, _ in contrasts)
            variance = spreads.sum() + max(0, by_run @ self.covariance @ by_run - shown)
            noise = np.sum(spreads**2 / [dof for _, dof in contrasts])
            margins = np.maximum(margins, t_margin(variance, variance**2 / noise if noise else np.inf))
        return Interval(float(value), float(value - margins[0]), float(value + margins[1]))

    def ratio(self) -> Interval:
        """Returns the first of two settings' values over the second's, by Fieller's method.

        It is unknown unless the second is significantly above zero.
        """
        top, bottom = self.weighted_sum([1, 0]), self.weighted_sum([0, 1])
        if not bottom.lower > 0:
            return UNKNOWN
        value = top.value / bottom.value

        def end(side: int) -> float:
            def excess(ratio: float) -> float:
                rest = self.weighted_sum([1, -ratio])
                return rest.upper if side > 0 else -rest.lower

            beyond = [value + side * reach for reach in np.geomspace(1e-9, 1e6, 16)]
            outside = next((ratio for ratio in beyond if excess(ratio) < 0), None)
            if outside is None:
                return np.nan
            return optimize.brentq(excess, value, outside) if excess(value) > 0 else value

        return Interval(value, end(-1), end(1))

    def _sampling_margins(self, by_run: np.ndarray) -> np.ndarray:
        """Joins the runs' own margins through their correlations (Zou and Donner, 2008), so a skewed one stays so."""
        _, below, above, hidden = self.table.T
        scale = np.sqrt(self.covariance.diagonal() + hidden)
        scale = np.where(scale > 0, scale, np.inf)
        correlation = self.covariance / np.outer(scale, scale)
        np.fill_diagonal(correlation, 1)
        sides = by_run * np.where(by_run > 0, [below, above], [above, below])
        return np.sqrt(np.maximum(((sides @ correlation) * sides).sum(axis=1), 0))


def seed_contrasts(setting: np.ndarray, seed: np.ndarray, by_run: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Returns matrices whose squared products with the runs' values add up to a weighted sum's variance over seeds.

    Each comes with its dof. Where all settings have the same seeds, each seed gives a sum of its own. Otherwise each
    setting's seeds vary by themselves, as in Welch's test.
    """
    counts, count = np.bincount(setting), int(seed.max()) + 1
    repeated = counts[setting] > 1
    if not by_run[repeated].any():
        return []
    if (counts == count).all():
        deviations = count * (seed == np.arange(count)[:, None]) - 1
        return [(by_run * deviations / np.sqrt(count * (count - 1)), count - 1)]
    blocks = []
    for index in np.unique(setting[repeated & (by_run != 0)]):
        members, size = setting == index, int(counts[index])
        deviations = size * np.eye(len(setting))[members] - members
        blocks.append((by_run * deviations / np.sqrt(size * (size - 1)), size - 1))
    if not by_run[~repeated].any():
        return blocks
    # A setting with one seed is taken to vary as the others do. That is a guess, so the sum gets one dof.
    borrowing = np.sqrt(np.sum(by_run**2) / np.sum(by_run[repeated] ** 2))
    return [(borrowing * np.concatenate([block for block, _ in blocks]), 1)]


def number_runs(seeds: Sequence[Sequence[Hashable]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of each run's setting and of its seed, given each setting's seeds."""
    numbers: dict[Hashable, int] = {}
    seed = [numbers.setdefault(name, len(numbers)) for names in seeds for name in names]
    return np.repeat(np.arange(len(seeds)), [len(names) for names in seeds]), np.array(seed)


def gather(settings: Sequence[Sequence[Measured]]) -> dict[Hashable, Estimates]:
    """Returns the estimates of each quantity that all runs have. `settings` holds each setting's runs."""
    runs = [run for members in settings for run in members]
    tables = pd.concat([run.table[COLUMNS] for run in runs], axis=1, join="inner")
    quantities = tables.index
    covariance_QRR = np.zeros((len(quantities), len(runs), len(runs)))
    for sample in dict.fromkeys(run.sample for run in runs):
        members = np.flatnonzero([run.sample == sample for run in runs])
        errors = pd.concat([runs[at].errors[quantities] for at in members], axis=1, sort=False).fillna(0).to_numpy()
        errors_QRU = errors.reshape(len(errors), len(members), len(quantities)).T
        covariance_QRR[:, members[:, None], members] = errors_QRU @ errors_QRU.mT
    setting, seed = number_runs([[run.seed for run in members] for members in settings])
    columns = tables.to_numpy(float).reshape(len(quantities), len(runs), len(COLUMNS))
    return {
        quantity: Estimates(columns[at], covariance_QRR[at], setting, seed) for at, quantity in enumerate(quantities)
    }


def mean_over_seeds(runs: Sequence[Measured]) -> pd.DataFrame:
    """Returns the `value`, `lower` and `upper` of each quantity, averaged over one setting's runs."""
    intervals = {quantity: estimates.weighted_sum([1]) for quantity, estimates in gather([runs]).items()}
    return pd.DataFrame(list(intervals.values()), list(intervals), Interval._fields)


def are_paired(first: Sequence[Measured], second: Sequence[Measured]) -> bool:
    """Tells whether each run of one setting has most of its variance in clusters that a run of the other shares."""

    def share(one: Measured, other: Measured) -> bool:
        variance, is_shared = (one.errors**2).sum(axis=1), one.errors.index.isin(other.errors.index)
        return one.sample == other.sample and (is_shared.all() or variance[is_shared].sum() > variance.sum() / 2)

    return all(any(share(run, other) for other in b) for a, b in [(first, second), (second, first)] for run in a)
