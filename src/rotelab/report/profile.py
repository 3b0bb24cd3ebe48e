"""A profile in sentences, figures and curves."""

import pandas as pd

from rotelab.profiling.analysis import PanelAnalysis, Signs
from rotelab.report import profile_figures as figures
from rotelab.report.diagnostics import describe_diagnosis
from rotelab.report.result import Exhibit, Result
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import QUANTITIES, levels, oriented, overall

METHODS = {
    "did": "difference in differences",
    "diff": "difference in means",
    "efficient": "Roth and Sant'Anna's efficient method",
}
BAND = "The shaded band is simultaneous at 95% over the points shown."
EVENT_BAND = "The shaded band is simultaneous at 95% over all lags, before and after training."


def describe_panel(analysis: PanelAnalysis) -> Result:
    """Turns a panel's analysis into findings, figures, tables and metrics."""
    described = _describe_profile(analysis)
    if analysis.second:
        described += _describe_second(analysis.estimate, analysis.second)
    return described + describe_diagnosis(analysis.diagnosis, analysis.estimate.outcomes[0])


def _describe_profile(analysis: PanelAnalysis) -> Result:
    result, learning_rate = analysis.estimate, analysis.learning_rate
    outcome, *others = result.outcomes
    cells = oriented(result.cells, outcome)
    events = levels(result, outcome, "event")
    exhibits = [
        Exhibit(
            "profile",
            "Memorisation profile",
            "The effect of having trained on a row. Cells whose simultaneous 95% band includes zero are muted. "
            "Cells left of the staircase come before training, and are placebos.",
            figures.plot(result),
        ),
        Exhibit(
            "instantaneous",
            "Instantaneous memorisation",
            f"The effect at the first checkpoint that has seen the cohort. {BAND}",
            figures.by_cohort(result, outcome, "instantaneous", learning_rate),
        ),
        Exhibit(
            "persistence",
            "Persistence",
            f"The mean effect by time since training. Only early cohorts reach the long lags. {EVENT_BAND}",
            figures.by_lag(result, outcome, placebo=False),
        ),
        Exhibit(
            "residual",
            "Residual memorisation",
            f"What is left at step {cells['step'].max():,}. {BAND}",
            figures.by_cohort(result, outcome, "residual"),
        ),
    ]
    if (events["level"] < 0).any():
        caption = f"The same estimate before training, where it should be zero. {EVENT_BAND}"
        exhibits.append(Exhibit("placebos", "Placebos", caption, figures.by_lag(result, outcome, placebo=True)))
    if others:
        caption = "Each is turned so that red means more memorised, and has its own band."
        exhibits.append(Exhibit("outcomes", "Other outcomes", caption, figures.other_outcomes(result, others)))

    metrics: dict[str, float] = {}
    for name, aggregation in QUANTITIES.items():
        row = overall(result, outcome, aggregation)
        metrics |= {f"{name}/effect": row["effect"]} | {f"{name}/{key}": row[key] for key in ("se", "lower", "upper")}
    curves = [
        _curve(levels(result, outcome, "instantaneous"), "cohort", "instantaneous"),
        _curve(levels(result, outcome, "residual"), "cohort", "residual"),
        _curve(events[events["level"] >= 0], "lag", "persistent"),
        _curve(events[events["level"] < 0], "lag", "placebo"),
    ]
    return Result(
        findings=_findings(analysis),
        notes=list(analysis.notes),
        exhibits=exhibits,
        tables={"profile": result.cells, "aggregates": result.aggregates},
        metrics=metrics,
        curves=curves,
        provenance={"estimate": {**vars(result.settings), "outcome": result.outcomes, "controls": result.controls}},
    )


def _describe_second(main: Estimate, second: Estimate) -> Result:
    """The same profile against the other kind of control."""
    outcome = main.outcomes[0]
    profiles = {f"Against {each.controls}": oriented(each.cells, outcome) for each in (main, second)}
    caption = (
        "Validation rows were not drawn at random from the training data, so they are never pooled with "
        "its untrained rows. Where the two estimates differ, trust the one against not-yet-trained rows."
    )
    figure = figures.heat_maps(profiles, figures.memorisation_label(outcome))
    return Result(
        findings=[
            f"Against {second.controls} instead, instantaneous memorisation is "
            f"{amount(overall(second, outcome, 'instantaneous'), outcome)} and residual memorisation is "
            f"{amount(overall(second, outcome, 'residual'), outcome)}."
        ],
        exhibits=[Exhibit("controls", "Two kinds of control", caption, figure)],
        tables={"second_profile": second.cells, "second_aggregates": second.aggregates},
    )


def amount(row: pd.Series, outcome: str) -> str:
    unit = "nats a token" if outcome == "loglik" else f"({figures.UNITS.get(outcome, outcome)})"
    spread = f"95% interval {row['lower']:.3g} to {row['upper']:.3g}"
    return f"{row['effect']:.3g} {unit} ({spread if pd.notna(row['lower']) else f'''standard error {row.se:.2g}'''})"


def _curve(rows: pd.DataFrame, axis: str, name: str) -> pd.DataFrame:
    key = f"memorisation/{name}"
    names = {"level": axis, "effect": key, "lower": f"{key}_lower", "upper": f"{key}_upper"}
    return rows[list(names)].rename(columns=names)


def _findings(analysis: PanelAnalysis) -> list[str]:
    result, outcome = analysis.estimate, analysis.estimate.outcomes[0]

    def count(signs: Signs) -> str:
        if not result.settings.draws:
            return ""
        sentence = f" Under the simultaneous band it is above zero in {signs.above} of {signs.cohorts} cohorts"
        return sentence + (f" and below zero in {signs.below}." if signs.below else ".")

    findings = [
        f"Instantaneous memorisation, the effect of training on a sequence at the next checkpoint, averages "
        f"{amount(overall(result, outcome, 'instantaneous'), outcome)}.{count(analysis.instantaneous)}",
        f"Residual memorisation, what is left at step {result.cells['step'].max():,}, averages "
        f"{amount(overall(result, outcome, 'residual'), outcome)}.{count(analysis.residual)}",
    ]
    if lasting := analysis.persistence:
        findings.append(
            f"In the {lasting.cohorts} cohorts that were followed for {lasting.lag} more checkpoints, the mean effect "
            f"went from {lasting.first:.3g} to {lasting.later:.3g} in that time."
        )
    if analysis.learning_rate_correlation is not None:
        findings.append(
            "Across cohorts, instantaneous memorisation has a correlation of "
            f"{analysis.learning_rate_correlation:.2f} with the learning rate."
        )
    placebos, failed = analysis.placebo_cells, analysis.failed_placebo_cells
    if placebos:
        findings.append(
            f"{failed:,} of {placebos:,} placebo cells differ from zero. Chance does that in at most one run of "
            "twenty, so suspect that the cohorts and their controls differed before training."
            if failed
            else f"None of the {placebos:,} placebo cells, measured before training, differs from zero."
        )
    cluster = result.settings.cluster
    findings.append(
        f"These are estimates by {METHODS[result.settings.method]} against {result.controls}, from "
        f"{result.panel.sizes.sum():,} rows at {len(result.panel.steps)} checkpoints"
        + ("." if cluster == "none" else f", with errors clustered by {cluster}.")
    )
    return findings
