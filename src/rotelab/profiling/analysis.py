"""From a panel to every number that its report prints."""

from dataclasses import dataclass, replace
from typing import Any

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
    calibrated: Estimate | None  # With the calibrated band, if `estimate` has R did's.
    diagnosis: Diagnosis
    persistence: Persistence | None
    placebo_cells: int
    failed_placebo_cells: int
    learning_rate: pd.Series | None  # By optimizer step.
    learning_rate_correlation: float | None
    notes: tuple[str, ...]


def analyse_panel(
    panel: pd.DataFrame,
    estimator: EstimatorConfig,
    learning_rate: pd.Series | None = None,
    text: pd.DataFrame | None = None,
) -> PanelAnalysis:
    """Estimates a long panel's profile against each kind of control that it has, and checks the assumptions.

    `text` holds what the sequences' text shows, as `diagnose` takes it.
    """
    main = estimate_with(panel, estimator)
    notes = list(main.notes)

    def variant(name: str, **changes: Any) -> Estimate | None:
        try:
            return estimate_with(panel, replace(estimator, **changes))
        except InputError as error:
            notes.append(f"There is no {name}: {error}.")
            return None

    second = calibrated = None
    for pool in control_pools(panel, main.settings.control)[1:]:
        second = variant(f"second estimate with control={pool.control}", control=pool.control)
    if estimator.inference == "did" and estimator.draws:
        calibrated = variant("calibrated band", inference="calibrated")
    cells = cells_of(main, main.outcomes[0])
    after, placebos = cells[treated(cells)], _banded(cells[~treated(cells)])
    first = after[_lags(main, after) == 0]
    return PanelAnalysis(
        estimate=main,
        second=second,
        calibrated=calibrated,
        diagnosis=diagnose(main, second, text),
        persistence=_persistence(main, after),
        placebo_cells=len(placebos),
        failed_placebo_cells=int(significant(placebos).sum()),
        learning_rate=learning_rate,
        learning_rate_correlation=_correlation(main, first, learning_rate),
        notes=tuple(notes),
    )


def mean_scores(panel: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """Returns the mean outcome at each step, of trained, untrained and validation sequences."""
    seen = (panel["cohort"] <= panel["step"]).to_numpy(bool, na_value=False)
    kind = np.where(seen, np.int8(0), np.int8(1))
    if "validation" in panel:
        kind[panel["validation"].to_numpy()] = 2
    means = panel[outcome].groupby([panel["step"], kind]).mean().unstack()
    return means.rename(columns=dict(enumerate(["trained", "untrained", "validation"])))


def count_signs(result: Estimate) -> tuple[Signs, Signs]:
    """Counts the instantaneous cells and the residual cells of the first outcome that differ from zero."""
    cells = cells_of(result, result.outcomes[0])
    cells = cells[treated(cells)]
    instantaneous, residual = (
        Signs(len(chosen), int((chosen["lower"] > 0).sum()), int((chosen["upper"] < 0).sum()))
        for chosen in (_banded(cells[_lags(result, cells) == 0]), _banded(cells[cells["step"] == cells["step"].max()]))
    )
    return instantaneous, residual


def _banded(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[cells["upper"] > cells["lower"]]


def _lags(result: Estimate, cells: pd.DataFrame) -> np.ndarray:
    """Returns the checkpoints since each cell's cohort was first trained on."""
    return np.searchsorted(result.panel.steps, cells["step"]) - np.searchsorted(result.panel.steps, cells["cohort"])


def _persistence(result: Estimate, after: pd.DataFrame) -> Persistence | None:
    """Follows the cohorts that last about half the run, weighed by their sizes as the headline means are."""
    panel, lag = result.panel, _lags(result, after)
    if not lag.max():
        return None
    # In a sparse panel, only some lags are scored for every cohort that reaches them.
    counts = np.bincount(lag)
    common = np.flatnonzero(counts >= np.maximum.accumulate(counts[::-1])[::-1])
    horizon = common[common <= max(lag.max() // 2, common[common > 0].min())].max()
    by_lag = pd.DataFrame({at: after[lag == at].set_index("cohort")["effect"] for at in (0, horizon)}).dropna()
    if by_lag.empty:
        return None
    first, later = np.average(by_lag, axis=0, weights=panel.sizes[np.searchsorted(panel.cohorts, by_lag.index)])
    return Persistence(len(by_lag), int(horizon), first, later)


def _correlation(result: Estimate, first: pd.DataFrame, learning_rate: pd.Series | None) -> float | None:
    """Correlates each cohort's instantaneous effect with the mean learning rate of the steps that trained on it."""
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
