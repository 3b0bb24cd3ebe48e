"""Lines in log10 of a level, such as size or duplicates, with an interval for the slope."""

from dataclasses import dataclass

import numpy as np

from rotelab.stats.basics import Line, fit_line, slope_weights, t_margin
from rotelab.stats.combining import Estimates


@dataclass(frozen=True)
class Fit(Line):
    """A line through the levels' means, with the 95% interval of its slope."""

    lower: float
    upper: float
    levels: int
    seeds: int


def fit_slope(levels: np.ndarray, estimates: Estimates) -> Fit:
    """Fits a line to the settings of `estimates`, one at each of `levels`. Each level weighs the same.

    The interval is for the line through the true means at these levels, whether or not they lie on one.
    """
    line, weights = fit_line(levels, estimates.means), slope_weights(levels)
    slope, lower, upper = estimates.weighted_sum(weights)
    seeds = int(estimates.seed.max()) + 1
    if estimates.seeds == 1 and seeds > 1 and len(levels) > 2:
        # Each level has another seed, so all scatter about the line counts as error.
        scatter, dof = estimates.means - line.at(levels), len(levels) - 2
        margin = float(t_margin(scatter @ scatter / dof * (weights @ weights), dof))
        lower, upper = min(lower, slope - margin), max(upper, slope + margin)
    return Fit(slope, line.intercept, line.r2, lower, upper, len(levels), seeds)
