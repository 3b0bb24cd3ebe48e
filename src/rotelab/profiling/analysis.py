"""From a panel to every number that its report prints."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rotelab.errors import InputError
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.diagnostics import Diagnosis, diagnose
from rotelab.stats.estimate import Estimate, estimate_with
from rotelab.stats.pools import control_pools
from rotelab.stats.reading import cells_of, significant, treated

FEWEST_COHORTS = 5  # For a correlation across cohorts.


@dataclass(frozen=True)
class Signs:
    """How many cohorts' cells lie above and below zero under the simultaneous band."""

    cohorts: int
    above: int
    below: int


@dataclass(frozen=True)
class Persistence:
    """The mean effect of the same cohorts at their first trained checkpoint, and `lag` checkpoints later."""

    cohorts: int
    lag: int
    first: float
    later: float


@dataclass(frozen=True)
class PanelAnalysis:
    """A panel's estimates and diagnostics. The summaries are of its first outcome, with up meaning more memorised."""

    estimate: Estimate
    second: Estimate | None  # Against the other kind of control, if the panel has validation sequences.
    diagnosis: Diagnosis | None
    instantaneous: Signs
    residual: Signs
    persistence: Persistence | None
    placebo_cells: int
    failed_placebo_cells: int
    learning_rate: pd.Series | None  # By optimizer step.
    learning_rate_correlation: float | None
    notes: tuple[str, ...]


def analyse_panel(
    panel: pd.DataFrame, estimator: EstimatorConfig, learning_rate: pd.Series | None = None
) -> PanelAnalysis:
    """Estimates a long panel's profile against each kind of control that it has, and tests the assumptions."""
    main = estimate_with(panel, estimator)
    second, notes = None, list(main.notes)
    for pool in control_pools(panel, main.settings.control)[1:]:
        try:
            second = estimate_with(panel, replace(estimator, control=pool.control))
        except InputError as error:
            notes.append(f"There is no second estimate with control={pool.control}: {error}.")
    cells = cells_of(main, main.outcomes[0])
    after, placebos = cells[treated(cells)], cells[~treated(cells)].dropna(subset="lower")
    first = after.groupby("cohort").head(1)
    return PanelAnalysis(
        estimate=main,
        second=second,
        diagnosis=diagnose(main, second),
        instantaneous=_signs(first),
        residual=_signs(after[after["step"] == after["step"].max()]),
        persistence=_persistence(main, after),
        placebo_cells=len(placebos),
        failed_placebo_cells=int(significant(placebos).sum()),
        learning_rate=learning_rate,
        learning_rate_correlation=_correlation(main, first, learning_rate),
        notes=tuple(notes),
    )


def mean_scores(panel: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """The mean outcome at each step, of trained, untrained and validation sequences."""
    seen = (panel["cohort"] <= panel["step"]).to_numpy(bool, na_value=False)
    kind = np.where(seen, np.int8(0), np.int8(1))
    if "validation" in panel:
        kind[panel["validation"].to_numpy()] = 2
    means = panel[outcome].groupby([panel["step"], kind]).mean().unstack()
    return means.rename(columns=dict(enumerate(["trained", "untrained", "validation"])))


def _signs(cells: pd.DataFrame) -> Signs:
    return Signs(len(cells), int((cells["lower"] > 0).sum()), int((cells["upper"] < 0).sum()))


def _persistence(result: Estimate, after: pd.DataFrame) -> Persistence | None:
    """Follows the cohorts that last half the run, weighed by their sizes as the headline means are."""
    panel = result.panel
    lag = np.searchsorted(panel.steps, after["step"]) - np.searchsorted(panel.steps, after["cohort"])
    if not lag.max():
        return None
    horizon = lag[lag <= max(lag.max() // 2, lag[lag > 0].min())].max()
    by_lag = pd.DataFrame({at: after[lag == at].set_index("cohort")["effect"] for at in (0, horizon)}).dropna()
    first, later = np.average(by_lag, axis=0, weights=panel.sizes[np.searchsorted(panel.cohorts, by_lag.index)])
    return Persistence(len(by_lag), int(horizon), first, later)


def _correlation(result: Estimate, first: pd.DataFrame, learning_rate: pd.Series | None) -> float | None:
    """Of each cohort's instantaneous effect with the mean learning rate of the steps that trained on it."""
    if learning_rate is None or len(first) < FEWEST_COHORTS:
        return None
    since = result.panel.steps[np.searchsorted(result.panel.steps, first["cohort"]) - 1]
    rates = pd.Series([learning_rate.loc[a + 1 : b].mean() for a, b in zip(since, first["cohort"], strict=True)])
    if (
        rates.isna().any()
        or np.allclose(rates, rates[0], atol=0)
        or np.allclose(first["effect"], first["effect"].mean())
    ):
        return None
    return float(np.corrcoef(rates, first["effect"])[0, 1])
