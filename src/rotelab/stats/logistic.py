"""A logistic model of extraction on all the laws' levels together."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from statsmodels.discrete.discrete_model import Logit
lazy from statsmodels.tools.sm_exceptions import ModelWarning

from rotelab.stats.basics import effective_count, t_margin
from rotelab.stats.laws import with_levels

FEWEST_EVENTS = 10  # Passages' worth of hits, and of misses.
SEPARATED = "a term separates the extractable from the rest completely"


def fit_joint(tries: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame | str:
    """Returns the change in log-odds per 10x of each term that varies, or says why there is no fit.

    Errors come from leaving out one passage at a time. The dof are the passages that a term effectively rests on.
    """
    tries = with_levels(tries, *(term for term in terms if tries[term].nunique() > 1))
    terms = [term for term in terms if tries[term].nunique() > 1]
    if not terms:
        return "none of size, duplicates and context varies"
    hit, passage = tries["extractable"].to_numpy(bool), pd.factorize(tries["passage"])[0]
    for kind, rows in {"hits": hit, "misses": ~hit}.items():
        if not rows.any() or effective_count(passage[rows]) < FEWEST_EVENTS:
            return f"the {kind} are worth fewer than {FEWEST_EVENTS} independent passages"
    design = np.column_stack([np.ones(len(tries)), np.log10(tries[terms].to_numpy(float))])
    if np.linalg.matrix_rank(design) <= len(terms):
        return "its terms vary only together"
    model = Logit(hit.astype(float), design)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", ModelWarning)
            warnings.simplefilter("error", RuntimeWarning)
            fit = model.fit(disp=False)
            margin = _margins(design, hit, fit.predict(), passage)
    except ModelWarning, RuntimeWarning, np.linalg.LinAlgError:
        return SEPARATED
    log_odds, margin = fit.params[1:], margin[1:]
    return pd.DataFrame({"term": terms, "log_odds": log_odds, "lower": log_odds - margin, "upper": log_odds + margin})


def _margins(design: np.ndarray, hit: np.ndarray, probability: np.ndarray, passage: np.ndarray) -> np.ndarray:
    """Returns each coefficient's margin from a one-step jackknife. Axes: G passages, K coefficients."""

    def by_passage(rows: np.ndarray) -> np.ndarray:
        return pd.DataFrame(rows.reshape(len(rows), -1)).groupby(passage).sum().to_numpy().reshape(-1, *rows.shape[1:])

    scaled = design * np.sqrt(probability * (1 - probability))[:, None]
    information_GKK, score_GK = (
        by_passage(scaled[:, :, None] * scaled[:, None]),
        by_passage(design * (hit - probability)[:, None]),
    )
    total = information_GKK.sum(axis=0)
    changes_GK = np.linalg.solve(total - information_GKK, score_GK[..., None])[..., 0]
    squares = changes_GK**2
    dof = squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0)
    return t_margin(squares.sum(axis=0), np.maximum(dof, 1))
