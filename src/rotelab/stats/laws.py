"""Extraction rates and Carlini et al.'s log-linear laws, for sequences that succeed or fail by passage."""

import numpy as np
import pandas as pd
from scipy import special

from rotelab.stats.basics import UPPER_QUANTILE, cluster_errors, effective_count
from rotelab.stats.combining import Measured
from rotelab.stats.scaling import Fit, fit_slope

FEWEST_PASSAGES = 5
FEW_HITS = 3
FIT_COLUMNS = ["law", "slope", "lower", "upper", "r2", "levels"]
Z = special.ndtri(UPPER_QUANTILE)


def with_levels(tries: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Returns the rows whose levels are known and have a logarithm."""
    return tries[(tries[list(columns)] > 0).fillna(False).all(axis=1)]


def share_interval(share: float, trials: float) -> tuple[float, float]:
    """Returns Wilson's 95% interval. Beside a very few hits or misses it is too tight, so that end is exact."""

    def lower(rate: float) -> float:
        hits = rate * trials
        if hits <= FEW_HITS:
            exact = special.betaincinv(hits, trials - hits + 1, 1 - UPPER_QUANTILE) if hits > 0 else 0.0
        else:
            exact = rate
        return min(exact, (hits + Z**2 / 2 - Z * np.sqrt(hits * (1 - rate) + Z**2 / 4)) / (trials + Z**2))

    return max(0.0, lower(share)), min(1.0, 1 - lower(1 - share))


def _rate(tries: pd.DataFrame, outcome: str) -> tuple[dict[str, float], pd.Series]:
    """Returns the share with its interval and the independent trials that it is worth, and its errors by passage."""
    values, passage = tries[outcome].to_numpy(float), tries["passage"].to_numpy()
    share, errors = values.mean(), cluster_errors(values, passage)[0].fillna(0)
    if "uniform" in tries and tries["uniform"].all():
        # Its sequences are drawn independently, however much they overlap. Passages count only if they are seen to.
        trials, variance = effective_count(tries["sequence"].to_numpy()), errors @ errors
        if len(errors) >= FEWEST_PASSAGES and variance > 1e-15:
            trials = min(trials, share * (1 - share) / variance)
    else:
        trials = effective_count(passage)
    lower, upper = share_interval(share, trials)
    row = {"sequences": len(values), "passages": len(errors), "rate": share, "lower": lower, "upper": upper}
    return row | {"trials": trials}, errors


def rates_by(tries: pd.DataFrame, level: str | pd.Series | None = None, outcome: str = "extractable") -> pd.DataFrame:
    """Returns the share of `outcome` at each level, with its 95% interval.

    `dips` marks a level that lies significantly below an earlier one.
    """
    groups = [(np.nan, tries)] if level is None else tries.groupby(level)
    table = pd.DataFrame(
        {"level": at, **_rate(rows, outcome)[0], "degenerate": rows["degenerate"].mean()} for at, rows in groups
    )
    return table.drop(columns="trials").assign(dips=table["upper"] < table["lower"].cummax().shift())


def measure_shares(tries: pd.DataFrame, level: str | None = None, outcome: str = "extractable") -> Measured:
    """Returns the share at each level in the form that sums are made of. Without `level`, its name is `outcome`."""
    groups = [(outcome, tries)] if level is None else tries.groupby(level)
    rows, errors = {}, {}
    for at, group in groups:
        rate, errors[at] = _rate(group, outcome)
        share, trials = rate["rate"], rate["trials"]
        # A level's own interval stops at 0 or 1, but many thin levels together err both ways (Agresti and Caffo, 2000).
        smoothed = (share * trials + 1) / (trials + 2)
        least = Z * np.sqrt(smoothed * (1 - smoothed) / trials)
        below, above = max(share - rate["lower"], least), max(rate["upper"] - share, least)
        # Two levels that agree on every passage seen may still disagree on the next.
        rows[at] = {"value": share, "below": below, "above": above, "hidden": 1 / trials**2}
    return Measured(pd.DataFrame.from_dict(rows, orient="index"), pd.DataFrame(errors).fillna(0))


def fit_law(tries: pd.DataFrame, level: str) -> Fit | str:
    """Fits the extractable share against log10 of the column `level`, or says why there is no fit.

    Each level weighs the same, and R² is that of the levels' shares, as in the paper.
    """
    if tries[level].nunique() < 2:
        return "there is only one level"
    if tries["extractable"].nunique() < 2:
        return f"{'everything' if tries['extractable'].iloc[0] else 'nothing'} is extractable"
    if tries["passage"].nunique() < FEWEST_PASSAGES:
        return f"the sequences come from fewer than {FEWEST_PASSAGES} passages"
    shares = measure_shares(tries, level)
    return fit_slope(shares.table.index.to_numpy(float), shares.between())
