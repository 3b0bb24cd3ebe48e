"""Assembles the report of a profile: its verdict, key figures, exhibits, tables and curves."""

from dataclasses import replace

import pandas as pd

from rotelab.profiling.analysis import PanelAnalysis, count_signs
from rotelab.report import profile_figures as figures
from rotelab.report import profile_wording as words
from rotelab.report.cohort_paths import cohort_paths
from rotelab.report.diagnostics import describe_checks, describe_verdict
from rotelab.report.result import Exhibit, Result
from rotelab.report.sensitivity import describe_sensitivity
from rotelab.report.style import Drawing
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import QUANTITIES, cells_of, levels, overall


def describe_panel(analysis: PanelAnalysis) -> Result:
    """Turns a panel's analysis into findings, led by its assumptions, and into figures, tables and metrics."""
    result, outcome = analysis.estimate, analysis.estimate.outcomes[0]
    described = describe_verdict(analysis.diagnosis) + _describe_profile(analysis) + describe_checks(analysis.diagnosis)
    if analysis.calibrated:
        described += _describe_calibrated(result, analysis.calibrated)
    if analysis.second:
        described += _describe_second(result, analysis.second)
    described += _describe_curves(analysis) + describe_sensitivity(
        analysis.diagnosis, figures.label_of(result, outcome)
    )
    if others := list(result.outcomes[1:]):
        caption = "Each has its own band. Where its direction is known, red means more memorised."
        described.exhibits.append(
            Exhibit("outcomes", "Other outcomes", caption, figures.other_outcomes(result, others))
        )
    return described


def _describe_profile(analysis: PanelAnalysis) -> Result:
    result, outcome = analysis.estimate, analysis.estimate.outcomes[0]
    metrics: dict[str, float] = {}
    for name, aggregation in QUANTITIES.items():
        row = overall(result, outcome, aggregation)
        metrics |= {f"{name}/{key}": row[key] for key in ("effect", "se", "lower", "upper")}
    notes = [
        f"It is unknown whether a higher or a lower {name} means more memorised, so its effects are given as trained "
        "minus control. Set estimator.direction to say which."
        for name in result.outcomes
        if not result.direction(name)
    ]
    caption = (
        "Each row is a cohort: the sequences that were first trained on between two checkpoints. Each cell is what "
        "training on them did to their own score at one checkpoint, beyond what untrained sequences gained too. "
        "Left of the staircase a cohort has not been trained on yet, so those cells should be near zero."
    )
    if result.cells["lower"].notna().any():
        caption += " A cell is pale if its 95% interval includes zero. The intervals hold for all cells at once."
    if len(cells := cells_of(result, outcome)) < cells["cohort"].nunique() * cells["step"].nunique():
        caption += " Hatched cells have no estimate."
    method, title = words.method(result), f"{words.noun_of(result).capitalize()} profile"
    return Result(
        findings=[*words.headlines(result).values(), *words.patterns(analysis).values(), method],
        notes=[*analysis.notes, *notes],
        key_figures=list(words.mean_effects(result).values()),
        exhibits=[_maps("profile", title, caption, {"": result}, method)],
        tables={"profile": result.cells, "aggregates": result.aggregates},
        metrics=metrics,
        provenance={"estimate": result.record()},
    )


def _describe_curves(analysis: PanelAnalysis) -> Result:
    result, outcome = analysis.estimate, analysis.estimate.outcomes[0]
    noun, label = words.noun_of(result), figures.label_of(result, outcome)
    first, last, events = (levels(result, outcome, name) for name in ("instantaneous", "residual", "event"))
    before, after = events[events["level"] < 0], events[events["level"] >= 0]
    rate = None if analysis.learning_rate is None else analysis.learning_rate.loc[: result.panel.steps[-1]]
    band = lags = ""
    if result.cells["lower"].notna().any():
        band = " The shaded 95% band holds for all the points at once."
        lags = " The shaded 95% band holds at once for all times, before and after training."
    exhibits = [
        Exhibit(
            "instantaneous",
            f"Instantaneous {noun}",
            f"The profile's diagonal: each cohort at the first checkpoint that has seen it.{band}",
            Drawing(figures.by_cohort, first, label, rate),
        ),
        Exhibit(
            "persistence",
            f"Persistent {noun}",
            f"The mean effect by time since training. Only early cohorts are followed for long.{lags}",
            Drawing(figures.by_lag, after, label),
        ),
        Exhibit(
            "residual",
            f"Residual {noun}",
            f"The profile's last column: each cohort at step {result.cells['step'].max():,}.{band}",
            Drawing(figures.by_cohort, last, label),
        ),
        cohort_paths(result, outcome),
    ]
    if len(before):
        caption = f"The same estimate before training, where it should be zero.{lags}"
        exhibits.append(Exhibit("placebos", "Placebos", caption, Drawing(figures.by_lag, before, label)))
    means, patterns = words.headlines(result), words.patterns(analysis)
    means["persistence"] = means.pop("persistent")
    return Result(
        exhibits=[
            replace(exhibit, findings=tuple(said[exhibit.name] for said in (means, patterns) if exhibit.name in said))
            for exhibit in exhibits
        ],
        curves=[
            _curve(first, "cohort", "instantaneous"),
            _curve(last, "cohort", "residual"),
            _curve(after, "lag", "persistent"),
            _curve(before, "lag", "placebo"),
        ],
    )


def _describe_calibrated(main: Estimate, calibrated: Estimate) -> Result:
    instantaneous, residual = map(words.cohort_counts, count_signs(calibrated))
    warning = "The band is that of R's did package, which can cover far less often than 95%."
    finding = (
        f"Under the calibrated band, the instantaneous effect is {instantaneous}, and the residual effect is "
        f"{residual}."
    )
    caption = "The same cells under both bands. R did's is for replication, and the calibrated one is for conclusions."
    estimates = {"R did's band": main, "The calibrated band": calibrated}
    return Result(
        findings=[finding],
        notes=[warning],
        exhibits=[_maps("calibrated", "Two bands", caption, estimates, finding)],
        tables={"calibrated_profile": calibrated.cells, "calibrated_aggregates": calibrated.aggregates},
    )


def _describe_second(main: Estimate, second: Estimate) -> Result:
    caption = (
        "Validation sequences were not drawn at random from the training data, so they are never pooled with "
        "its untrained sequences. Where the two estimates differ, trust the one against not-yet-trained sequences."
    )
    means = words.mean_effects(second)
    finding = (
        f"Against {second.controls} instead, the instantaneous effect is {means['instantaneous'].amount} and "
        f"the residual effect is {means['residual'].amount}."
    )
    estimates = {f"Against {result.controls}": result for result in (main, second)}
    return Result(
        findings=[finding],
        exhibits=[_maps("controls", "Two kinds of control", caption, estimates, finding)],
        tables={"second_profile": second.cells, "second_aggregates": second.aggregates},
    )


def _maps(name: str, title: str, caption: str, estimates: dict[str, Estimate], finding: str) -> Exhibit:
    first = next(iter(estimates.values()))
    outcome = first.outcomes[0]
    profiles = {heading: cells_of(result, outcome) for heading, result in estimates.items()}
    return figures.map_exhibit(name, title, caption, profiles, figures.label_of(first, outcome), finding)


def _curve(rows: pd.DataFrame, axis: str, name: str) -> pd.DataFrame:
    key = f"memorisation/{name}"
    names = {"level": axis, "effect": key, "lower": f"{key}_lower", "upper": f"{key}_upper"}
    return rows[list(names)].rename(columns=names)
