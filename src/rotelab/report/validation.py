"""Describes estimators beside the retrained truth."""

import re
from typing import Any

import numpy as np
import pandas as pd

from rotelab.profiling.validation import Validation
from rotelab.report.profile_figures import heat_maps
from rotelab.report.result import Exhibit, Result
from rotelab.report.units import memorisation_label
from rotelab.report.wording import format_number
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
    counts = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in alarms.drop("assumptions").items())
    findings = [
        truth,
        *map(_sentence, scores.itertuples()),
        f"The assumptions fail in {alarms['assumptions']} of {panels} panels. Alarms of each check at 5%: {counts}.",
    ]

    exhibits = [Exhibit("estimators", "Estimators", "Paired errors over the treated cells of all runs.", table=scores)]
    for name, mean in validation.mean_cells.groupby("estimator", sort=False):
        exhibits.append(_maps(str(name), mean, validation))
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
    return Result(findings=findings, exhibits=exhibits, tables=tables, metrics=metrics)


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


def _maps(name: str, mean: pd.DataFrame, validation: Validation) -> Exhibit:
    outcome, direction = validation.outcome, validation.direction
    mean = mean.assign(outcome=outcome, lower=np.nan, upper=np.nan)
    maps = {
        "Truth": mean.assign(effect=mean["truth"]),
        name: mean,
        f"{name} minus the truth": mean.assign(effect=mean["effect"] - mean["truth"]),
    }
    turned = {title: oriented(table, outcome, sign_of(direction)) for title, table in maps.items()}
    figure = heat_maps(turned, memorisation_label(outcome, direction))
    return Exhibit(re.sub(r"\W", "-", f"truth-{name}"), f"{name} against the truth", "Means over the runs.", figure)


def _with_error(value: float, se: float, spec: str) -> str:
    number = format_number(value, spec)
    return number if np.isnan(se) else f"{number} (standard error {format_number(se, '.2g')})"
