"""Several runs side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import cycle, product

import numpy as np
import pandas as pd

from rotelab.extraction.analysis import LAWS, Curve
from rotelab.report import style
from rotelab.report.extraction import AXES, law_figure
from rotelab.report.profile_figures import heat_maps, memorisation_label
from rotelab.report.result import Exhibit, Result
from rotelab.stats.estimate import Estimate
from rotelab.stats.laws import rates_by, with_levels
from rotelab.stats.reading import levels, oriented
from rotelab.stats.scaling import Fit, Point, fit_scaling

FIT_COLUMNS = ["law", "quantity", "slope", "lower", "upper", "r2", "levels", "seeds", "setting"]
TENFOLDS = {"size": "parameters", "learning_rate": "learning rate", "duplicates": "duplicates", "context": "context"}
MOST_MAPS = 12


def law_results(points: Mapping[tuple[str, str, str], Sequence[Point]]) -> Result:
    results, rows = Result(), []
    fitted: dict[str, dict[str, tuple[Sequence[Point], Fit]]] = {}
    for (law, quantity, setting), own in points.items():
        fit, where = fit_scaling(own), f" with {setting}" * bool(setting)
        if isinstance(fit, str):
            results.notes.append(f"There is no {law.replace('_', ' ')} law{where}: {fit}.")
            continue
        rows.append({"law": law, "quantity": quantity, "setting": setting, **asdict(fit)})
        fitted.setdefault(law, {})[quantity + where] = own, fit
        what = "the extractable share" if quantity == "extractable" else f"{quantity} memorisation"
        errors = f"over {fit.seeds} seeds" if fit.seeds > 1 else "of sampling alone, as there is one seed"
        results.findings.append(
            f"Ten times the {TENFOLDS[law]} changes {what}{where} by {fit.slope:+.3g} "
            f"(95% interval {fit.lower:+.3g} to {fit.upper:+.3g}, {errors}; R² {fit.r2:.2f})."
        )
        key = f"fit/{law}/{quantity}" + f"/{setting}" * bool(setting)
        results.metrics |= {f"{key}/{name}": getattr(fit, name) for name in ("slope", "lower", "upper", "r2")}
    if not points:
        results.notes.append("There is no law to fit: size, learning rate, duplicates and context do not vary.")
    results.notes = list(dict.fromkeys(results.notes))
    results.tables["fits"] = pd.DataFrame(rows, columns=FIT_COLUMNS)
    for law, lines in fitted.items():
        with style.figure() as figure:
            axes = figure.add_subplot(xscale="log", xlabel=AXES.get(law, "Learning rate"), ylabel="Effect, or share")
            for colour, (name, (own, fit)) in zip(cycle(style.COLOURS), lines.items()):
                x = np.array([point.level for point in own])
                margins = [1.96 * np.linalg.norm(point.errors) for point in own]
                axes.errorbar(
                    x, [p.value for p in own], margins, fmt="o", color=colour, label=style.literal(name), lw=0.6
                )
                axes.plot(np.sort(x), fit.intercept + fit.slope * np.log10(np.sort(x)), ":", color=colour)
            style.plain_ticks(axes.xaxis)
            axes.legend()
        caption = "A point a run, with its 95% interval for sampling, and the fitted lines."
        results.exhibits.append(Exhibit(f"law-{law}", f"The {law.replace('_', ' ')} law", caption, figure))
    return results


def profile_overlays(settings: Mapping[str, Sequence[Estimate]]) -> Result:
    outcome = next(iter(settings.values()))[0].outcomes[0]
    label, exhibits = memorisation_label(outcome), []
    for name, aggregation in {"instantaneous": "instantaneous", "persistent": "event", "residual": "residual"}.items():
        with style.figure() as figure:
            axes = figure.add_subplot(ylabel=label)
            style.zero_line(axes)
            for (dashes, colour), (setting, own) in zip(
                cycle(product(["-", "--", ":"], style.COLOURS)), settings.items()
            ):
                rows = _mean(pd.concat([levels(each, outcome, aggregation) for each in own]), ["level"], len(own))
                rows = rows[rows["level"] >= 0]
                line = {"label": style.literal(setting), "linestyle": dashes}
                style.curve(axes, rows["level"], rows["effect"], rows["lower"], rows["upper"], colour, **line)
            style.step_axis(axes.xaxis, "Steps since training" if aggregation == "event" else "Cohort")
            axes.legend(fontsize=7)
        caption = "Means over seeds, with pointwise 95% intervals for sampling."
        exhibits.append(Exhibit(name, f"{name.capitalize()} memorisation", caption, figure))
    maps = {
        setting: _mean(pd.concat([oriented(each.cells, outcome) for each in own]), ["cohort", "step"], len(own))
        for setting, own in list(settings.items())[:MOST_MAPS]
    }
    caption = (
        f"Up to {MOST_MAPS} settings, on one colour scale. Cells whose pointwise interval includes zero are muted."
    )
    return Result(exhibits=[Exhibit("profiles", "Profiles", caption, heat_maps(maps, label)), *exhibits])


def _mean(rows: pd.DataFrame, keys: list[str], runs: int) -> pd.DataFrame:
    means = rows.assign(variance=rows["se"] ** 2).groupby(keys)[["effect", "variance"]].mean().reset_index()
    margin = 1.96 * np.sqrt(means["variance"] / runs)
    return means.assign(lower=means["effect"] - margin, upper=means["effect"] + margin)


def extraction_overlays(tables: Sequence[tuple[str, pd.DataFrame]]) -> Result:
    # Passages are numbered within a run.
    runs = [
        table.assign(model=name, passage=f"{at} " + table["passage"].astype(str))
        for at, (name, table) in enumerate(tables)
    ]
    verdicts, exhibits = pd.concat(runs, ignore_index=True), []
    for law in ("duplicates", "context"):
        known = with_levels(verdicts, LAWS[law])
        if known[LAWS[law]].nunique() > 1:
            curves = {str(name): Curve(rates_by(own, LAWS[law])) for name, own in known.groupby("model", sort=False)}
            figure = law_figure(curves, law, "Extractable share of the sample")
            exhibits.append(Exhibit(law, f"Extraction by {law}", "Seeds are pooled.", figure))
    return Result(exhibits=exhibits)


def correlation_results(pairs: pd.DataFrame) -> Result:
    known = pairs["correlation"].dropna()
    results = Result(tables={"correlations": pairs})
    if len(known) < len(pairs):
        results.notes.append(
            "Some pairs of profiles have no correlation: they share too few cells, or one is all noise."
        )
    if len(known):
        span = " to ".join(dict.fromkeys(f"{end:.2f}" for end in (known.min(), known.max())))
        least = pairs["lower"].min(skipna=False)
        bound = "Some are too noisy for an interval" if np.isnan(least) else f"No 95% interval goes below {least:.2f}"
        caption = "Over treated cells, with 95% intervals. Disjoint halves of the rows keep sampling noise out."
        results.findings.append(f"Free of sampling noise, the profiles have correlations of {span}. {bound}.")
        results.exhibits.append(Exhibit("correlations", "Correlations", caption, table=pairs.head(200)))
    return results


def forgetting_results(fits: Mapping[str, dict[str, float] | str]) -> Result:
    table = pd.DataFrame([{"run": name, **fit} for name, fit in fits.items() if not isinstance(fit, str)])
    notes = [f"There is no half-life for {name}: {fit}." for name, fit in fits.items() if isinstance(fit, str)]
    if not len(table):
        return Result(notes=notes)
    caption = "An exponential fall to a plateau, in the cohorts followed for half the run. Half-lives are in steps."
    finding = (
        f"What is forgotten has a half-life of {table['half_life'].min():.3g} to {table['half_life'].max():.3g} steps, "
        f"and the effect settles at {table['plateau'].min():.2g} to {table['plateau'].max():.2g}."
    )
    return Result([finding], notes, [Exhibit("forgetting", "Forgetting", caption, table=table)], {"forgetting": table})


def prediction_results(cells: pd.DataFrame, rmse: Mapping[str, np.ndarray], outcome: str) -> Result:
    maps = {
        title: cells.assign(effect=cells[name], lower=np.nan, upper=np.nan)
        for name, title in {"observed": "Largest model", "predicted": "Predicted", "naive": "Next largest"}.items()
    }
    caption = "Each cell is extended in log size from the smaller models, with the largest left out."
    words = {name: "{:.3g} (95% interval {:.3g} to {:.3g})".format(*values) for name, values in rmse.items()}
    return Result(
        findings=[
            f"From the smaller models, the largest one's profile is predicted with an RMSE of {words['predicted']}, "
            f"against {words['naive']} for the next largest model's profile as it is."
        ],
        exhibits=[
            Exhibit("prediction", "Predicting the largest", caption, heat_maps(maps, memorisation_label(outcome)))
        ],
        tables={"prediction": cells},
        metrics={f"prediction/{name}_rmse": values[0] for name, values in rmse.items()},
    )
