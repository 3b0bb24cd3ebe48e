"""Extraction rates, and Carlini et al.'s log-linear laws, with errors clustered by passage."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from rotelab.stats.basics import Line

FEWEST_PASSAGES = 5
FIT_COLUMNS = ["law", "slope", "lower", "upper", "r2", "levels"]


@dataclass(frozen=True)
class LawFit(Line):
    """A line through the levels' shares, with the 95% interval of its slope."""

    lower: float
    upper: float
    levels: int


def with_levels(verdicts: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The verdicts whose levels are known and have a logarithm."""
    return verdicts[(verdicts[list(columns)] > 0).fillna(False).all(axis=1)]


def rate(outcome: pd.Series, passage: pd.Series, draw: pd.Series | None = None) -> dict[str, float]:
    """A share with Wilson's interval, for as many independent sequences as the passages are worth.

    `draw` names the sequences of a uniform sample, which are drawn independently however much they overlap.
    """
    share, groups = outcome.mean(), (outcome - outcome.mean()).groupby(passage.to_numpy())
    count, passages = len(outcome), groups.ngroups
    # With no variation to go by, each passage or draw is taken to succeed or fail whole.
    worth = count**2 / ((passage if draw is None else draw).value_counts() ** 2).sum()
    variance = (groups.sum() ** 2).sum() / count**2 * passages / max(passages - 1, 1)
    if passages >= FEWEST_PASSAGES and variance > 1e-15:
        worth = min(count, share * (1 - share) / variance)
    t = special.stdtrit(passages - 1, 0.975) if passages >= FEWEST_PASSAGES else special.ndtri(0.975)
    pull = t**2 / worth
    centre, spread = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    lower, upper = np.clip(np.array([centre - spread, centre + spread]) / (1 + pull), [0, share], [share, 1])
    return {"sequences": count, "passages": passages, "rate": share, "lower": lower, "upper": upper}


def rates_by(
    verdicts: pd.DataFrame, level: str | pd.Series | None = None, outcome: str = "extractable"
) -> pd.DataFrame:
    """A row a level. `dips` marks one that lies significantly below an earlier level."""
    groups = [(np.nan, verdicts)] if level is None else verdicts.groupby(level)
    uniform = np.all(verdicts.get("uniform", False))
    table = pd.DataFrame(
        {
            "level": at,
            **rate(rows[outcome].astype(float), rows["passage"], rows["sequence"] if uniform else None),
            "degenerate": rows["degenerate"].mean(),
        }
        for at, rows in groups
    )
    return table.assign(dips=table["upper"] < table["lower"].cummax().shift())


def fit_law(verdicts: pd.DataFrame, level: str) -> LawFit | str:
    """The share extractable against log10 of `level`, each level weighing the same, or why there is no fit.

    R² is that of the levels' shares, as in the paper. The interval holds the levels fixed.
    """
    from statsmodels.regression.linear_model import WLS

    outcome, log_level = verdicts["extractable"].astype(float), np.log10(verdicts[level].astype(float))
    shares = outcome.groupby(log_level).mean()
    if len(shares) < 2:
        return "there is only one level"
    if outcome.nunique() < 2:
        return f"{'everything' if outcome.iloc[0] else 'nothing'} is extractable"
    if verdicts["passage"].nunique() < FEWEST_PASSAGES:
        return f"the sequences come from fewer than {FEWEST_PASSAGES} passages"
    design = np.column_stack([np.ones(len(outcome)), log_level])
    weights = 1 / outcome.groupby(log_level).transform("size")
    fit = WLS(outcome.to_numpy(), design, weights.to_numpy()).fit(**_clustered(verdicts))
    # Where the line runs through every verdict, the data say nothing of its error.
    lower, upper = fit.conf_int()[1] if fit.cov_params()[1, 1] > 1e-18 else (np.nan, np.nan)
    r2 = np.corrcoef(shares.index, shares)[0, 1] ** 2 if len(shares) > 2 and shares.std() > 0 else np.nan
    return LawFit(fit.params[1], fit.params[0], r2, lower, upper, len(shares))


def fit_joint(verdicts: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame | str:
    """A logistic model on log10 of each term that varies: the change in log-odds for a tenfold."""
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.tools.sm_exceptions import ModelWarning

    terms = [term for term in terms if verdicts[term].nunique() > 1]
    verdicts = with_levels(verdicts, *terms)
    if not terms or verdicts["extractable"].nunique() < 2 or verdicts["passage"].nunique() < FEWEST_PASSAGES:
        return "too little varies"
    design = np.column_stack([np.ones(len(verdicts)), np.log10(verdicts[terms].to_numpy(float))])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", ModelWarning)
            warnings.simplefilter("error", RuntimeWarning)
            fit = Logit(verdicts["extractable"].to_numpy(float), design).fit(disp=False, **_clustered(verdicts))
            bounds = fit.conf_int()[1:]
    except (ModelWarning, RuntimeWarning, np.linalg.LinAlgError):
        return "a term separates the extractable from the rest completely"
    return pd.DataFrame({"term": terms, "log_odds": fit.params[1:], "lower": bounds[:, 0], "upper": bounds[:, 1]})


def _clustered(verdicts: pd.DataFrame) -> dict[str, object]:
    return {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(verdicts["passage"])[0]}, "use_t": True}
