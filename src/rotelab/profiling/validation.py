"""Scores estimators against the truth that runs and their twins give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.adjustment import controls_needed
from rotelab.stats.aggregates import aggregate
from rotelab.stats.basics import ALPHA, t_margin
from rotelab.stats.diagnostics import CHECKS, diagnose
from rotelab.stats.directions import direction_of
from rotelab.stats.estimate import Estimate, estimate_with
from rotelab.stats.reading import QUANTITIES, significant, treated
from rotelab.stats.truth import CELL, TwinPair, mean_truth


@dataclass(frozen=True)
class Validation:
    """The truth, and how far each estimator is from it. Effects are treated minus control.

    A pair of numbers is a mean over repeats and its standard error.
    """

    outcome: str
    direction: str | None
    repeats: int
    truth: pd.DataFrame  # In a profile's columns, over all repeats.
    instantaneous: tuple[float, float]
    placebo: tuple[float, float]
    errors: pd.DataFrame  # Each estimator's cells and bands beside the truth, in each panel.
    headlines: pd.DataFrame  # Likewise for its three headline means.
    mean_cells: pd.DataFrame  # estimator, cohort, step, and the means of effect and truth.
    scores: pd.DataFrame  # A row an estimator.
    checks: pd.DataFrame  # A row a panel: placebo cells outside the band, each check's p-value, and `assumptions`.
    alarms: pd.Series  # The number of panels that fail each check at 5%, and their assumptions.


def score_against_truth(pairs: Mapping[int, TwinPair], estimator: EstimatorConfig, outcome: str) -> Validation:
    """Holds our estimators, `estimator` if it is custom, and the checks to the truth of `pairs`, keyed by repeat."""
    estimator = replace(estimator, outcome=outcome)
    truths, errors, headlines, checks = [], [], [], []
    for repeat, pair in pairs.items():
        truths.append(truth := pair.truth().assign(repeat=repeat))
        panels = zip_longest(pair.panels(outcome), pair.panels(outcome, minus_truth=True), pair.text)
        for number, (panel, nulled, text) in enumerate(panels):
            for name, settings in _estimators(estimator, pair).items():
                result, labels = estimate_with(panel, settings), {"estimator": name, "repeat": repeat, "panel": number}
                # The error's own standard error, which allows for the truth's noise and for what the two share.
                paired = estimate_with(nulled, replace(settings, draws=0)).cells.set_index(CELL)["se"]
                cells = result.cells.drop(columns="outcome").join(paired.rename("paired_se"), on=CELL)
                cells = cells.join(truth.set_index(CELL)["effect"].rename("truth"), on=CELL)
                errors.append(cells.dropna(subset="truth").assign(**labels))
                headlines.append(_headlines(result, cells["truth"].fillna(0).to_numpy()).assign(**labels))
                if name == "did":
                    checks.append({"repeat": repeat} | _check(result, text))

    true_cells, error_table, headline_table = pd.concat(truths), pd.concat(errors), pd.concat(headlines)
    check_table = pd.DataFrame(checks).astype(dict.fromkeys(CHECKS, float))
    alarms = (check_table[list(CHECKS)].dropna(axis=1, how="all") < ALPHA).sum()
    alarms["placebo_cells"] = (check_table["placebo_cells"] > 0).sum()
    alarms["assumptions"] = (check_table["assumptions"] == "failed").sum()
    return Validation(
        outcome=outcome,
        direction=direction_of(outcome, estimator.direction),
        repeats=len(pairs),
        truth=mean_truth(truths, outcome),
        instantaneous=_over_repeats(true_cells[true_cells["step"] == true_cells["cohort"]], "effect"),
        placebo=_over_repeats(true_cells[~treated(true_cells)], "effect"),
        errors=error_table,
        headlines=headline_table,
        mean_cells=error_table.groupby(["estimator", *CELL], sort=False)[["effect", "truth"]].mean().reset_index(),
        scores=_score(error_table, headline_table),
        checks=check_table,
        alarms=alarms,
    )


def _estimators(given: EstimatorConfig, pair: TwinPair) -> dict[str, EstimatorConfig]:
    estimators = {
        "did": given.with_method("did", control="never_treated"),
        "did-not-yet": given.with_method("did", control="not_yet_treated"),
        "diff": given.with_method("diff", control="never_treated"),
        "efficient": given.with_method("efficient", control="auto"),
    }
    can_adjust = pair.covariates is not None and len(pair.controls) >= controls_needed(pair.covariates.shape[1])
    if can_adjust or given.method == "adjusted":
        estimators["adjusted"] = given.with_method("adjusted", control="never_treated")
    if given.is_custom:
        estimators[f"custom-{given.name}" if given.name in estimators else given.name] = given
    return estimators


def _headlines(result: Estimate, true_cells: np.ndarray) -> pd.DataFrame:
    """Returns the three headline means, each beside the same average of the true cells."""
    table = result.aggregates.assign(truth=aggregate(result.panel, result.layout, true_cells).weights @ true_cells)
    table = table[table["level"].isna()].set_index("aggregation").loc[list(QUANTITIES.values())]
    return table.assign(quantity=list(QUANTITIES))[["quantity", "effect", "se", "lower", "upper", "truth"]]


def _check(result: Estimate, text: pd.DataFrame | None) -> dict[str, Any]:
    diagnosis = diagnose(result, text=text)
    failed = significant(result.cells[~treated(result.cells)]).sum()
    p_values = {name: test and test.p for name, test in diagnosis.tests.items()}
    return {"placebo_cells": failed, **p_values, "assumptions": diagnosis.assumptions}


def _over_repeats(table: pd.DataFrame, column: str) -> tuple[float, float]:
    """Returns a mean and its standard error. Repeats are independent, which the cells within one are not."""
    means = table.groupby("repeat")[column].mean()
    return float(means.mean()), float(means.sem())


def _covers(table: pd.DataFrame) -> pd.Series:
    """Marks each interval that holds the truth, with NaN where there is no interval."""
    return table["truth"].between(table["lower"], table["upper"]).astype(float).where(table["lower"].notna())


def _score(errors: pd.DataFrame, headlines: pd.DataFrame) -> pd.DataFrame:
    """Returns a row an estimator, over the treated cells of all panels."""
    rows = []
    for name, cells in errors[treated(errors)].groupby("estimator", sort=False):
        cells = cells.assign(error=cells["effect"] - cells["truth"]).reset_index(drop=True)
        error, first = cells["error"], cells["step"] == cells["cohort"]
        bias, bias_se = _over_repeats(cells, "error")
        # What the truth's noise adds to each squared error is taken off again.
        squared = error**2 + (cells["se"] ** 2 - cells["paired_se"] ** 2).fillna(0)
        within = (error.abs() <= t_margin(cells["paired_se"] ** 2, np.inf)).astype(float)
        rows.append(
            {
                "estimator": name,
                "bias": bias,
                "bias_se": bias_se,
                "rmse": np.sqrt(max(squared.mean(), 0)),
                "coverage": _covers(cells).mean(),
                "raw_rmse": np.sqrt((error**2).mean()),
                # The first cohort's base is the untrained model, which says nothing about a sequence.
                "later_rmse": np.sqrt(max(squared[cells["cohort"] > cells["cohort"].min()].mean(), 0)),
                "instantaneous_bias": error[first].mean(),
                "mean_truth": cells["truth"].mean(),
                "relative_bias": bias / (cells["truth"].mean() or np.nan),
                "band_coverage": _covers(cells).groupby([cells["repeat"], cells["panel"]]).min().mean(),
                "headline_coverage": _covers(headlines[headlines["estimator"] == name]).mean(),
                "paired_coverage": within.where(cells["paired_se"].notna()).mean(),
            }
        )
    return pd.DataFrame(rows)
