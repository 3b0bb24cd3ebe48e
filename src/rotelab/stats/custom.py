"""Runs a user's estimator, checks its table, and gives it intervals that hold whatever its covariances are."""

import inspect

import numpy as np
import pandas as pd

from rotelab.errors import InputError, require
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats import bands
from rotelab.stats.aggregates import aggregate
from rotelab.stats.columns import steps_and_cohorts
from rotelab.stats.contrasts import Cells, cells_at
from rotelab.stats.inference import Inference
from rotelab.stats.moments import summarise
from rotelab.stats.panel import Panel

COLUMNS = ["cohort", "step", "effect", "se"]


def infer_custom(table: pd.DataFrame, panel: Panel, outcome: str, settings: EstimatorConfig) -> Inference:
    """Calls the estimator on the rows of `table` that `panel` holds.

    An aggregate's standard error is the weighted sum of its cells', which is the largest that it can be, and the
    bands are Bonferroni's. Degrees of freedom and skewness are taken to be those of DiD in the same cells.
    """
    function = settings.function
    named = {"outcome": outcome} if "outcome" in inspect.signature(function).parameters else {}
    returned = _checked(function(_tidy(table, panel), **named), settings.name)
    cells = _locate(returned, panel, settings.name)
    effect, se = returned["effect"].to_numpy(), returned["se"].to_numpy()
    averages = aggregate(panel, cells, effect)
    every = averages.with_cells
    effect, se = every @ effect, every @ se

    moments = summarise(panel, outcome, calibrated=True)
    below = above = np.full(len(se), np.nan)
    if settings.draws:
        shape = bands.shape_of(cells, averages, moments, every @ cells.contrast(len(panel.steps), cells.at))
        below, above = bands.bonferroni_band(se, averages.families, shape)
    return Inference(cells, averages, effect, se, below, above, np.zeros_like(moments.lone))


def _tidy(table: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Returns a sorted copy with numbers for steps and cohorts, and NaN as the one label of the never-trained."""
    steps, column, cohort = steps_and_cohorts(table)
    table = table.assign(
        step=steps[column].astype(float if (steps % 1).any() else int),
        cohort=np.where(cohort > steps[-1], np.nan, cohort),
    )
    return table[cohort > panel.steps[0]].sort_values(["sequence", "step"], ignore_index=True)


def _checked(returned: object, name: str) -> pd.DataFrame:
    wanted = f"the estimator {name} must return a DataFrame with the columns {', '.join(COLUMNS)}"
    if not isinstance(returned, pd.DataFrame):
        raise InputError(f"{wanted}, not a {type(returned).__name__}")
    table = returned.reset_index(drop=not set(returned.index.names) & (set(COLUMNS) - set(returned.columns)))
    present = [str(column) for column in table.columns]
    require(all(present.count(column) == 1 for column in COLUMNS), f"{wanted}; it has {', '.join(present) or 'none'}")
    try:
        table = table[COLUMNS].astype(float).sort_values(["cohort", "step"], ignore_index=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}, all of them numbers: {error}") from error
    _refuse(table, table.duplicated(["cohort", "step"]), name, "it comes twice")
    _refuse(table, ~np.isfinite(table["effect"]), name, "its effect is not a finite number; leave such a cell out")
    _refuse(table, (table["se"] < 0) | np.isinf(table["se"]), name, "its se must be at least 0, or NaN if unknown")
    return table


def _locate(table: pd.DataFrame, panel: Panel, name: str) -> Cells:
    group = pd.Index(panel.cohorts[np.isfinite(panel.cohorts)]).get_indexer(table["cohort"])
    at = pd.Index(panel.steps).get_indexer(table["step"])
    _refuse(table, group < 0, name, "the panel has no such cohort")
    _refuse(table, at < 0, name, "the panel has no such step")
    require(
        (at == panel.trained_at[group]).any(),
        f"the estimator {name} returned no cell at a cohort's first trained checkpoint",
    )
    return cells_at(panel, group, at)


def _refuse(table: pd.DataFrame, faulty: pd.Series | np.ndarray, name: str, problem: str) -> None:
    if faulty.any():
        cell = table.iloc[faulty.argmax()]
        raise InputError(f"the estimator {name} returned cohort {cell.cohort:.15g} at step {cell.step:.15g}: {problem}")
