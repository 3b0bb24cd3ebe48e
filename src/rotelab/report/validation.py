"""Describes estimators beside the retrained truth."""

import re
from typing import Any

import numpy as np
import pandas as pd

from rotelab.profiling.validation import Validation
from rotelab.report.diagnostics import CHECKS
from rotelab.report.key_figures import KeyFigure
from rotelab.report.profile_figures import map_exhibit
from rotelab.report.result import Exhibit, Result
from rotelab.report.units import memorisation_label
from rotelab.report.wording import format_count, format_number
from rotelab.stats.directions import sign_of
from rotelab.stats.reading import oriented

METRICS = ("bias", "bias_se", "relative_bias", "rmse", "coverage", "band_coverage", "headline_coverage")


def describe_validation(validation: Validation) -> Result:
    """Turns each estimator's errors into findings, maps, tables and metrics."""
    scores, alarms, panels = validation.scores, validation.alarms, len(validation.checks)
    (effect, _), (placebo, placebo_se) = validation.instantaneous, validation.placebo
    runs = f"{validation.repeats} runs and their twins" if validation.repeats > 1 else "one run and its twin"
    truth = f"Over {runs}, the true instantaneous effect on {validation.outcome} averages "
    truth += f"{_with_error(*validation.instantaneous, '.3g')}."
    if not np.isnan(placebo):
        truth += f" The truth's own placebo cells average {_with_error(*validation.placebo, '+.2g')}."
    verdict = f"The assumptions fail in {alarms['assumptions']} of {format_count(panels, 'panel')}, from {runs}."
    sentences = {score.estimator: _sentence(score) for score in scores.itertuples()}
    caption = (
        "The truth comes from a twin: the same run, trained again without the sampled sequences. Errors are over the "
        "cells after training, in all runs. Coverage is how often a 95% interval holds the truth."
    )
    exhibits = [
        _maps(str(name), mean, validation, sentences[name])
        for name, mean in validation.mean_cells.groupby("estimator", sort=False)
    ]
    exhibits[1:1] = [
        Exhibit("estimators", "All estimators", caption, table=scores, findings=(truth,)),
        _alarms(alarms, panels),
    ]
    metrics = {"truth/instantaneous": effect, "truth/placebo": placebo, "truth/placebo_se": placebo_se}
    for row in scores.to_dict("records"):
        metrics |= {f"{row['estimator']}/{key}": row[key] for key in METRICS}
    tables = {
        "truth": validation.truth,
        "validation": scores,
        "errors": validation.errors,
        "headlines": validation.headlines,
        "diagnostics": validation.checks,
    }
    metrics |= (alarms / panels).add_prefix("alarms/").to_dict()
    return Result(
        findings=[truth, *sentences.values(), verdict],
        verdict=[verdict],
        key_figures=_key_figures(validation),
        exhibits=exhibits,
        tables=tables,
        metrics=metrics,
    )


def _key_figures(validation: Validation) -> list[KeyFigure]:
    """Returns the truth, and how the first estimator does against it."""
    score, (effect, se) = validation.scores.iloc[0], validation.instantaneous
    name, mean_truth = score["estimator"], format_number(score["mean_truth"], ".2g")
    figures = [
        KeyFigure(
            "True instantaneous effect", format_number(effect), f"on {validation.outcome}", _error(se), "by retraining"
        ),
        KeyFigure(
            f"Bias of {name}",
            format_number(score["bias"], "+.2g"),
            spread=_error(score["bias_se"]),
            meaning=f"where the true effect averages {mean_truth}",
        ),
        KeyFigure(f"RMSE of {name}", format_number(score["rmse"], ".2g"), meaning="its typical error in one cell"),
    ]
    if not np.isnan(score["band_coverage"]):
        meaning = "how often its 95% band holds the truth in all cells at once"
        panels = f"of {format_count(len(validation.checks), 'panel')}"
        figures.append(KeyFigure(f"Coverage of {name}", f"{score['band_coverage']:.0%}", panels, meaning=meaning))
    return figures


def _alarms(alarms: pd.Series, panels: int) -> Exhibit:
    rows = [(*CHECKS[name][:2], f"{alarms[name]} of {panels}") for name in CHECKS if name in alarms]
    question = "Do the intervals of all cells from before training include zero?"
    rows.append(("Placebo cells", question, f"{alarms['placebo_cells']} of {panels}"))
    caption = (
        "Panels in which each check says no, at the 5% level. Where the assumptions hold, that is about one in twenty."
    )
    table = pd.DataFrame(rows, columns=["check", "what it asks", "alarms"])
    return Exhibit("checks", "Checks of the assumptions", caption, table=table)


def _sentence(score: Any) -> str:
    sentence = (
        f"{score.estimator} has a bias of {_with_error(score.bias, score.bias_se, '+.2g')} in cells whose true effect "
        f"averages {format_number(score.mean_truth, '.2g')}, and an RMSE of {format_number(score.rmse, '.2g')}."
    )
    if np.isnan(score.coverage):
        return sentence
    return (
        f"{sentence} Its 95% band holds the truth in {score.coverage:.1%} of these cells, and in all of them at once "
        f"in {score.band_coverage:.0%} of panels. {score.headline_coverage:.0%} of its headline intervals hold it."
    )


def _maps(name: str, mean: pd.DataFrame, validation: Validation, finding: str) -> Exhibit:
    outcome, direction = validation.outcome, validation.direction
    mean = mean.assign(outcome=outcome, lower=np.nan, upper=np.nan)
    maps = {
        "Truth": mean.assign(effect=mean["truth"]),
        name: mean,
        f"{name} minus the truth": mean.assign(effect=mean["effect"] - mean["truth"]),
    }
    turned = {title: oriented(table, outcome, sign_of(direction)) for title, table in maps.items()}
    label, key = memorisation_label(outcome, direction), re.sub(r"\W", "-", f"truth-{name}")
    return map_exhibit(key, f"{name} against the truth", "Means over the runs.", turned, label, finding)


def _error(se: float) -> str:
    return "" if np.isnan(se) else f"standard error {format_number(se, '.2g')}"


def _with_error(value: float, se: float, spec: str) -> str:
    number = format_number(value, spec)
    return number if np.isnan(se) else f"{number} ({_error(se)})"
