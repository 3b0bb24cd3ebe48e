"""Scores estimators against the truth that runs and their twins give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.bands import ALPHA
from rotelab.stats.diagnostics import diagnose
from rotelab.stats.estimate import estimate_with
from rotelab.stats.reading import significant, treated
from rotelab.stats.truth import CELL, ESTIMATORS, TwinPair, mean_and_se, mean_truth, paired_errors, score_estimators


@dataclass(frozen=True)
class Validation:
    """The truth, and how far each estimator is from it. Pairs of numbers are a mean and its standard error."""

    outcome: str
    repeats: int
    truth: pd.DataFrame  # In a profile's columns, over all repeats.
    instantaneous: tuple[float, float]
    placebo: tuple[float, float]
    errors: pd.DataFrame  # Each estimator's cells beside the truth, in each panel.
    mean_cells: pd.DataFrame  # estimator, cohort, step, and the means of effect and truth.
    scores: pd.DataFrame  # A row an estimator.
    checks: pd.DataFrame  # A row a panel: each diagnostic's p-value, and the placebo cells outside the band.
    alarms: pd.Series  # The number of panels that fail each check.


def score_against_truth(pairs: Mapping[int, TwinPair], estimator: EstimatorConfig, outcome: str) -> Validation:
    """Holds every estimator, and the diagnostics, to the truth of `pairs`, which are keyed by repeat."""
    estimator = replace(estimator, outcome=outcome)
    truths = [pair.truth().assign(repeat=repeat) for repeat, pair in pairs.items()]
    errors = pd.concat(
        paired_errors(pair, outcome, vars(estimator)).assign(repeat=repeat) for repeat, pair in pairs.items()
    )
    checks = pd.DataFrame(
        {"repeat": repeat} | _check(panel, estimator)
        for repeat, pair in pairs.items()
        for panel in pair.panels(outcome)
    )
    alarms = (checks.drop(columns=["repeat", "placebo_cells"]).astype(float) < ALPHA).sum()
    alarms["placebo_cells"] = (checks["placebo_cells"] > 0).sum()
    cells = pd.concat(truths)
    return Validation(
        outcome=outcome,
        repeats=len(pairs),
        truth=mean_truth(truths, outcome),
        instantaneous=mean_and_se(cells[cells["step"] == cells["cohort"]].groupby("repeat")["effect"].mean()),
        placebo=mean_and_se(cells[~treated(cells)].groupby("repeat")["effect"].mean()),
        errors=errors,
        mean_cells=errors.groupby(["estimator", *CELL], sort=False)[["effect", "truth"]].mean().reset_index(),
        scores=score_estimators(errors),
        checks=checks,
        alarms=alarms,
    )


def _check(panel: pd.DataFrame, estimator: EstimatorConfig) -> dict[str, float | None]:
    result = estimate_with(panel, replace(estimator, **ESTIMATORS["did"]))  # type: ignore[arg-type]
    tests = diagnosis.tests if (diagnosis := diagnose(result)) else {}
    failed = significant(result.cells[~treated(result.cells)]).sum()
    return {"placebo_cells": failed} | {name: test and test.p for name, test in tests.items()}
