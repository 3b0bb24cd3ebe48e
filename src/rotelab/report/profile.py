"""A profile in sentences, figures and curves."""

import numpy as np
import pandas as pd

from rotelab.report import profile_figures as figures
from rotelab.report.result import Exhibit, Result
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import QUANTITIES, levels, oriented, overall, significant, treated

METHODS = {
    "did": "difference in differences",
    "diff": "difference in means",
    "efficient": "Roth and Sant'Anna's efficient method",
}
BAND = "The shaded band is simultaneous at 95% over the points shown."
EVENT_BAND = "The shaded band is simultaneous at 95% over all lags, before and after training."


def profile_results(result: Estimate, learning_rate: pd.Series | None = None) -> Result:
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
        findings=_findings(result, outcome, learning_rate),
        notes=list(result.notes),
        exhibits=exhibits,
        tables={"profile": result.cells, "aggregates": result.aggregates},
        metrics=metrics,
        curves=curves,
        provenance={"estimate": {**vars(result.settings), "outcome": result.outcomes, "controls": result.controls}},
    )


def second_estimate_results(main: Estimate, second: Estimate) -> Result:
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


def _findings(result: Estimate, outcome: str, learning_rate: pd.Series | None) -> list[str]:
    cells = oriented(result.cells, outcome)
    after = cells[treated(cells)]
    first, last = after.groupby("cohort").head(1), after[after["step"] == after["step"].max()]
    banded = bool(result.settings.draws)

    def count(rows: pd.DataFrame) -> str:
        above, below = (rows["lower"] > 0).sum(), (rows["upper"] < 0).sum()
        sentence = f" Under the simultaneous band it is above zero in {above} of {len(rows)} cohorts"
        return (sentence + (f" and below zero in {below}." if below else ".")) * banded

    findings = [
        f"Instantaneous memorisation, the effect of training on a row at the next checkpoint, averages "
        f"{amount(overall(result, outcome, 'instantaneous'), outcome)}.{count(first)}",
        f"Residual memorisation, what is left at step {after['step'].max():,}, averages "
        f"{amount(overall(result, outcome, 'residual'), outcome)}.{count(last)}",
    ]
    # The same cohorts at both times, since late cohorts have no long lags.
    lag = after.groupby("cohort").cumcount()
    horizon = lag.max() // 2 or lag.max()
    lasting = after[lag == horizon]
    began = first[first["cohort"].isin(lasting["cohort"])]
    if horizon:
        findings.append(
            f"In the {len(lasting)} cohorts that were followed for {horizon} more checkpoints, the mean effect "
            f"went from {began['effect'].mean():.3g} to {lasting['effect'].mean():.3g} in that time."
        )
    if learning_rate is not None and len(first) >= 5:
        since = result.panel.steps[np.searchsorted(result.panel.steps, first["cohort"]) - 1]
        rates = pd.Series([learning_rate.loc[a + 1 : b].mean() for a, b in zip(since, first["cohort"], strict=True)])
        if rates.std() > 0 and first["effect"].std() > 0:
            findings.append(
                "Across cohorts, instantaneous memorisation has a correlation of "
                f"{np.corrcoef(rates, first['effect'])[0, 1]:.2f} with the learning rate."
            )
    placebos = cells[~treated(cells)].dropna(subset="se")
    if banded and len(placebos):
        failed = significant(placebos).sum()
        findings.append(
            f"{failed:,} of {len(placebos):,} placebo cells differ from zero. Chance does that in at most one run of "
            "twenty, so suspect that the cohorts and their controls differed before training."
            if failed
            else f"None of the {len(placebos):,} placebo cells, measured before training, differs from zero."
        )
    cluster = result.settings.cluster
    findings.append(
        f"These are estimates by {METHODS[result.settings.method]} against {result.controls}, from "
        f"{result.panel.sizes.sum():,} rows at {len(result.panel.steps)} checkpoints"
        + ("." if cluster == "none" else f", with errors clustered by {cluster}.")
    )
    return findings
