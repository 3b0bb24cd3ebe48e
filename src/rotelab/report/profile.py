"""Describes a profile in sentences, figures and curves."""

import pandas as pd
from matplotlib.figure import Figure

from rotelab.profiling.analysis import PanelAnalysis, Signs, count_signs
from rotelab.report import profile_figures as figures
from rotelab.report.cohort_paths import cohort_paths
from rotelab.report.diagnostics import describe_checks, describe_sensitivity, describe_verdict
from rotelab.report.result import Exhibit, Result
from rotelab.report.units import unit_of
from rotelab.report.wording import format_interval, format_number
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import QUANTITIES, cells_of, levels, overall

METHODS = {
    "did": "difference in differences",
    "adjusted": "difference in differences with covariates",
    "diff": "difference in means",
    "efficient": "Roth and Sant'Anna's efficient method",
}


def describe_panel(analysis: PanelAnalysis) -> Result:
    """Turns a panel's analysis into findings, led by its assumptions, and into figures, tables and metrics."""
    result, outcome = analysis.estimate, analysis.estimate.outcomes[0]
    described = describe_verdict(analysis.diagnosis) + _describe_profile(analysis)
    if analysis.calibrated:
        described += _describe_calibrated(result, analysis.calibrated)
    if analysis.second:
        described += _describe_second(result, analysis.second)
    described += describe_checks(analysis.diagnosis)
    return described + describe_sensitivity(analysis.diagnosis, figures.label_of(result, outcome))


def _describe_profile(analysis: PanelAnalysis) -> Result:
    result, outcome = analysis.estimate, analysis.estimate.outcomes[0]
    metrics: dict[str, float] = {}
    for name, aggregation in QUANTITIES.items():
        row = overall(result, outcome, aggregation)
        metrics |= {f"{name}/{key}": row[key] for key in ("effect", "se", "lower", "upper")}
    events = levels(result, outcome, "event")
    curves = [
        _curve(levels(result, outcome, "instantaneous"), "cohort", "instantaneous"),
        _curve(levels(result, outcome, "residual"), "cohort", "residual"),
        _curve(events[events["level"] >= 0], "lag", "persistent"),
        _curve(events[events["level"] < 0], "lag", "placebo"),
    ]
    notes = [
        f"It is unknown whether a higher or a lower {name} means more memorised, so its effects are given as trained "
        "minus control. Set estimator.direction to say which."
        for name in result.outcomes
        if not result.direction(name)
    ]
    return Result(
        findings=[*_headlines(result), *_patterns(analysis), _method(result)],
        notes=[*analysis.notes, *notes],
        exhibits=_exhibits(result, analysis.learning_rate),
        tables={"profile": result.cells, "aggregates": result.aggregates},
        metrics=metrics,
        curves=curves,
        provenance={"estimate": result.record()},
    )


def _exhibits(result: Estimate, learning_rate: pd.Series | None) -> list[Exhibit]:
    outcome, *others = result.outcomes
    noun = "memorisation" if result.direction(outcome) else "effect"
    band = lags = muted = ""
    if result.cells["lower"].notna().any():
        band = " The shaded band is simultaneous at 95% over the points shown."
        lags = " The shaded band is simultaneous at 95% over all lags, before and after training."
        muted = " Cells whose simultaneous 95% band includes zero are muted."
    exhibits = [
        Exhibit(
            "profile",
            f"{noun.capitalize()} profile",
            f"The effect of having trained on a sequence.{muted} Hatched cells have no estimate. "
            "Cells left of the staircase come before training, and are placebos.",
            figures.plot(result),
        ),
        Exhibit(
            "instantaneous",
            f"Instantaneous {noun}",
            f"The effect at the first checkpoint that has seen the cohort.{band}",
            figures.by_cohort(result, outcome, "instantaneous", learning_rate),
        ),
        Exhibit(
            "persistence",
            "Persistence",
            f"The mean effect by time since training. Only early cohorts reach the long lags.{lags}",
            figures.by_lag(result, outcome, placebo=False),
        ),
        Exhibit(
            "residual",
            f"Residual {noun}",
            f"What is left at step {result.cells['step'].max():,}.{band}",
            figures.by_cohort(result, outcome, "residual"),
        ),
        cohort_paths(result, outcome),
    ]
    if (levels(result, outcome, "event")["level"] < 0).any():
        caption = f"The same estimate before training, where it should be zero.{lags}"
        exhibits.append(Exhibit("placebos", "Placebos", caption, figures.by_lag(result, outcome, placebo=True)))
    if others:
        caption = "Each has its own band. Where its direction is known, red means more memorised."
        exhibits.append(Exhibit("outcomes", "Other outcomes", caption, figures.other_outcomes(result, others)))
    return exhibits


def _describe_calibrated(main: Estimate, calibrated: Estimate) -> Result:
    instantaneous, residual = count_signs(calibrated)
    finding = (
        "That band is R did's, which can cover far less often than 95%. Under the calibrated band, the instantaneous "
        f"effect is {_count(instantaneous)}, and the residual effect is {_count(residual)}."
    )
    caption = "The same cells under both bands. R did's is for replication, and the calibrated one is for conclusions."
    figure = _side_by_side({"R did's band": main, "The calibrated band": calibrated})
    return Result(
        findings=[finding],
        exhibits=[Exhibit("calibrated", "Two bands", caption, figure)],
        tables={"calibrated_profile": calibrated.cells, "calibrated_aggregates": calibrated.aggregates},
    )


def _describe_second(main: Estimate, second: Estimate) -> Result:
    caption = (
        "Validation sequences were not drawn at random from the training data, so they are never pooled with "
        "its untrained sequences. Where the two estimates differ, trust the one against not-yet-trained sequences."
    )
    figure = _side_by_side({f"Against {result.controls}": result for result in (main, second)})
    return Result(
        findings=[
            f"Against {second.controls} instead, the instantaneous effect is {_amount(second, 'instantaneous')} and "
            f"the residual effect is {_amount(second, 'residual')}."
        ],
        exhibits=[Exhibit("controls", "Two kinds of control", caption, figure)],
        tables={"second_profile": second.cells, "second_aggregates": second.aggregates},
    )


def _side_by_side(estimates: dict[str, Estimate]) -> Figure:
    first = next(iter(estimates.values()))
    profiles = {title: cells_of(result, result.outcomes[0]) for title, result in estimates.items()}
    return figures.heat_maps(profiles, figures.label_of(first, first.outcomes[0]))


def _amount(result: Estimate, aggregation: str) -> str:
    outcome = result.outcomes[0]
    row, unit = overall(result, outcome, aggregation), unit_of(outcome, result.direction(outcome))
    unit = unit if unit.startswith("nats") else f"({unit})"
    if row["se"] > 0 and pd.notna(row["lower"]):
        return format_interval(row["effect"], row["lower"], row["upper"], unit=unit)
    if row["se"] > 0:
        spread = f"standard error {row['se']:.2g}"
    elif pd.isna(row["se"]) and result.settings.is_custom:
        spread = "the estimator gives no standard error"
    else:
        spread = "no interval, as it does not vary between sequences"
    return f"{format_number(row['effect'])} {unit} ({spread})"


def _count(signs: Signs) -> str:
    count = f"above zero in {signs.above} of {signs.cohorts} cohort{'s' if signs.cohorts != 1 else ''}"
    return f"{count} and below zero in {signs.below}" if signs.below else count


def _curve(rows: pd.DataFrame, axis: str, name: str) -> pd.DataFrame:
    key = f"memorisation/{name}"
    names = {"level": axis, "effect": key, "lower": f"{key}_lower", "upper": f"{key}_upper"}
    return rows[list(names)].rename(columns=names)


def _headlines(result: Estimate) -> list[str]:
    names = ["Instantaneous memorisation", "Residual memorisation"]
    if not result.direction(result.outcomes[0]):
        names = ["The instantaneous effect", "The residual effect"]
    sentences = [
        f"{names[0]}, what training on a sequence has done by the next checkpoint, averages "
        f"{_amount(result, 'instantaneous')}.",
        f"{names[1]}, what is left at step {result.cells['step'].max():,}, averages {_amount(result, 'residual')}.",
    ]
    return [
        f"{sentence} Under the simultaneous band it is {_count(signs)}." if signs.cohorts else sentence
        for sentence, signs in zip(sentences, count_signs(result), strict=True)
    ]


def _patterns(analysis: PanelAnalysis) -> list[str]:
    findings = []
    if lasting := analysis.persistence:
        cohorts = f"{lasting.cohorts} cohorts that were" if lasting.cohorts > 1 else "one cohort that was"
        later = f"{lasting.lag} more checkpoints" if lasting.lag > 1 else "one more checkpoint"
        findings.append(
            f"In the {cohorts} followed for {later}, the mean effect went from {format_number(lasting.first)} to "
            f"{format_number(lasting.later)} in that time."
        )
    if analysis.learning_rate_correlation is not None:
        findings.append(
            "Across cohorts, the instantaneous effect has a correlation of "
            f"{analysis.learning_rate_correlation:.2f} with the learning rate."
        )
    placebos, failed = analysis.placebo_cells, analysis.failed_placebo_cells
    if placebos:
        findings.append(f"Placebo cells, measured before training, that differ from zero: {failed:,} of {placebos:,}.")
    return findings


def _method(result: Estimate) -> str:
    settings = result.settings
    sample = f"{result.panel.sizes.sum():,} sequences at {len(result.panel.steps)} checkpoints"
    if settings.is_custom:
        return (
            f"These are estimates by the custom estimator {settings.name}, from {sample}. Its covariances are "
            "unknown, so intervals allow for the worst case, and are right if its standard errors are."
        )
    clustered = "" if settings.cluster == "none" else f", with errors clustered by {settings.cluster}"
    return f"These are estimates by {METHODS[settings.method]} against {result.controls}, from {sample}{clustered}."
