"""How an effect falls with the steps since training: the share that is kept, and a plateau where the data show one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from rotelab.stats.basics import t_margin
from rotelab.stats.combining import UNKNOWN, Interval, Measured, gather

FEWEST_LAGS = 4
DOF_PER_LAG = 4  # The curve's covariance is inverted, so it must rest on many more clusters than there are lags.
MISFIT_LEVEL = 0.01


@dataclass(frozen=True)
class Plateau:
    """An exponential fall to a plateau. The half-life, in steps, is of the part above the plateau."""

    half_life: Interval
    plateau: Interval


def share_kept(curves: Sequence[Measured]) -> tuple[float, Interval]:
    """Returns the longest lag that one setting's curves have, and the effect there as a share of that at lag 0."""
    lag = max(set.intersection(*(set(curve.table.index) for curve in curves)))
    if lag == 0:
        return lag, UNKNOWN
    return lag, gather([[curve.only(at, "effect") for curve in curves] for at in (lag, 0)])["effect"].ratio()


def fit_plateau(curve: Measured) -> Plateau | str:
    """Fits an exponential fall to a plateau, or says why the data do not show one.

    The fit is by generalised least squares. It must pass a test of fit, and beat a power law that falls to zero,
    A (1 + lag / T)^-p, by as much as chance allows in 2.5% of runs. Intervals come from the profile of chi-squared.
    """
    lags, dof = curve.table.index.to_numpy(float), curve.table["dof"].min()
    if len(lags) < FEWEST_LAGS:
        return f"no cohorts are followed for {FEWEST_LAGS} checkpoints within half the run"
    if dof < FEWEST_LAGS * DOF_PER_LAG:
        return "too few clusters are followed at the same lags"
    if not curve.between().weighted_sum(np.eye(len(lags))[0] - np.eye(len(lags))[-1]).lower > 0:
        return "the effect does not fall significantly"
    chosen = _spread_out(len(lags), int(min(len(lags), dof / DOF_PER_LAG)))
    lags, errors = lags[chosen], curve.errors.to_numpy()[:, chosen]
    # Weights that are fitted to the same clusters make a fit both noisier and surer of itself (Rao, 1967).
    variances, axes = np.linalg.eigh(errors.T @ errors / (1 - len(lags) / dof) ** 2)
    if variances[0] <= 1e-12 * variances[-1]:
        return "the scores vary too little to weigh one curve against another"
    whiten = axes / np.sqrt(variances)
    values, critical = curve.table["value"].to_numpy()[chosen] @ whiten, t_margin(1, dof - len(lags)) ** 2

    half_lives = np.geomspace(lags[1] / 10, lags[-1] * 10, 2000)
    plateaus, plateau_variances, misfit = _exponentials(values, 2 ** (-lags / half_lives[:, None]) @ whiten, whiten)
    best = misfit.argmin()
    if _power_law_misfit(values, lags, whiten) - misfit[best] < critical:
        return "a power law that falls to zero fits about as well or better"
    if special.chdtrc(len(lags) - 3, misfit[best]) < MISFIT_LEVEL:
        return "an exponential fall to a plateau does not fit"
    within = np.flatnonzero(misfit <= misfit[best] + critical)
    if within[-1] == len(half_lives) - 1:
        return "the effect is still falling at the longest lag"
    reach = np.sqrt((misfit[best] + critical - misfit[within]) * plateau_variances[within])
    shortest = half_lives[within[0] - 1] if within[0] else 0.0
    return Plateau(
        Interval(half_lives[best], shortest, half_lives[within[-1] + 1]),
        Interval(plateaus[best], (plateaus[within] - reach).min(), (plateaus[within] + reach).max()),
    )


def _spread_out(count: int, most: int) -> np.ndarray:
    """Returns `most` of `count` indices, closest together at the start, where the curve changes fastest."""
    skipped = np.geomspace(1, count - most + 1, most).round().astype(int) - 1
    return np.arange(most) + skipped


def _exponentials(values: np.ndarray, falls: np.ndarray, whiten: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the best plateau beneath each of the whitened falls, its variance, and chi-squared."""
    falls = falls / np.linalg.norm(falls, axis=1, keepdims=True)
    rest, level = (vector - (falls @ vector)[:, None] * falls for vector in (values, whiten.sum(axis=0)))
    variances = 1 / (level**2).sum(axis=1)
    plateaus = (rest * level).sum(axis=1) * variances
    return plateaus, variances, ((rest - plateaus[:, None] * level) ** 2).sum(axis=1)


def _power_law_misfit(values: np.ndarray, lags: np.ndarray, whiten: np.ndarray) -> float:
    """Returns the least chi-squared of A (1 + lag / T)^-p, from a grid of T and p that is then refined."""

    def residuals(logs: np.ndarray) -> np.ndarray:
        scale, power = np.exp(logs)[..., None]
        falls = (1 + lags / scale) ** -power @ whiten
        return values - falls * (falls @ values / (falls**2).sum(axis=-1))[..., None]

    low, high = np.log([lags[1] / 1e6, 1e-3]), np.log([lags[-1] * 1e3, 1e3])
    grid = np.array(np.meshgrid(*np.linspace(low, high, 40).T)).reshape(2, -1)
    start = grid[:, (residuals(grid) ** 2).sum(axis=1).argmin()]
    return 2 * optimize.least_squares(residuals, start, bounds=(low - 1, high + 1)).cost
