"""Extraction verdicts as rates, laws, figures and sentences."""

from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rotelab.report import style
from rotelab.report.result import Exhibit, Result
from rotelab.stats.laws import FEWEST_PASSAGES, FIT_COLUMNS, fit_joint, fit_law, rates_by, with_levels

LAWS = {"size": "parameters", "duplicates": "bucket", "context": "context"}
AXES = {
    "size": "Parameters",
    "duplicates": "Occurrences in the training data",
    "context": "Tokens of context",
    "step": "Checkpoint (step)",
}
VARIANTS = {
    "beam": "by beam search",
    "anywhere": "if the prompt and its generation may be anywhere in the corpus",
    "near": "if a few tokens may differ",
    "sampling": "by repeated sampling",
}


def extraction_results(table: pd.DataFrame, normalised: bool, examples: pd.DataFrame) -> Result:
    final = final_verdicts(table)
    main = final[final["model"] == table["model"].iloc[0]]
    trained = final[~final["control"] & (final["model"] != "deduplicated")]
    rates = _rates(table)
    results = Result(tables={"extraction": table, "rates": rates}, quoting=["report"])
    results += _overall(final, normalised)

    fits, label = [], "Extractable share" + "\nof the normalised sample" * normalised
    for law, column in LAWS.items():
        verdicts = with_levels(trained if law == "size" else main, column)
        if verdicts[column].nunique() < 2:
            results.notes.append(f"There is no {law} law: {_WHY_NOT[law]}.")
            continue
        fit = fit_law(verdicts, law, verdicts[column])
        if isinstance(fit, str):
            results.findings.append(f"The {law} law has no fit: {fit}.")
        else:
            fits.append(fit)
            results += _law(law, fit)
        curves = _curves(final, law)
        caption = (
            f"Bars are 95% intervals, clustered by passage, and faint below {FEWEST_PASSAGES} passages. The dotted "
            "line is the fit. A hollow point is mostly degenerate text, and a triangle lies significantly below an "
            "earlier point."
        )
        figure = law_figure(curves, law, None if isinstance(fit, str) else fit, label)
        results.exhibits.append(Exhibit(law, f"The {law} law", caption, figure))
        own = next(iter(curves.values()))[0]
        results.notes += _flags(own, law)
        results.curves.append(own[["level", "rate"]].set_axis([law, f"extractable/by_{law}"], axis=1))
    results.tables["fits"] = pd.DataFrame(fits, columns=FIT_COLUMNS)

    results.exhibits += _variant_exhibits(main, label)
    if table.groupby("model")["step"].nunique().max() > 1:
        curves = _curves(table, "step")
        caption = "The same sequences at each checkpoint."
        results.exhibits.append(Exhibit("along", "Along training", caption, law_figure(curves, "step", None, label)))
        own = next(iter(curves.values()))[0]
        results.curves.append(own[["level", "rate"]].set_axis(["checkpoint", "extractable/by_step"], axis=1))
    joint = fit_joint(trained, list(LAWS.values()))
    if isinstance(joint, str):
        results.notes.append(f"There is no joint logistic model: {joint}.")
    else:
        results.tables["joint"] = joint = joint.replace({"term": {column: law for law, column in LAWS.items()}})
        caption = "The change in the log-odds of extraction for a tenfold of each, with the others held fixed."
        results.exhibits.append(Exhibit("joint", "All laws together", caption, table=joint))
    caption = "Sequences that come back whole, and then some that do not."
    results.exhibits.append(Exhibit("examples", "Examples", caption, table=examples, quotes=True))
    return results


_WHY_NOT = {
    "size": "it needs models of several sizes, in others=",
    "duplicates": "the sequences have no counts, or all the same",
    "context": "only one length of prompt was tried",
}


def final_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    step = table["step"].fillna(0)
    return table[step == step.groupby(table["model"]).transform("max")]


def _variant_exhibits(main: pd.DataFrame, label: str) -> list[Exhibit]:
    columns = {name: f"extractable_{name}" for name in VARIANTS if f"extractable_{name}" in main}
    law = "duplicates" if main["bucket"].nunique() > 1 else "context"
    if not columns or main[LAWS[law]].nunique() < 2:
        return []
    known = with_levels(main, LAWS[law])
    curves = {
        name: (rates_by(known, known[LAWS[law]], column), False)
        for name, column in {"greedy": "extractable", **columns}.items()
    }
    caption = "The same sequences under each definition."
    return [Exhibit("variants", "Looser definitions", caption, law_figure(curves, law, None, label))]


def _rates(table: pd.DataFrame) -> pd.DataFrame:
    parts = []
    for (model, step), verdicts in table.groupby(["model", "step"], dropna=False, sort=False):
        for by, level in {"overall": None, "duplicates": verdicts["bucket"], "context": verdicts["context"]}.items():
            if level is None or level.notna().any():
                parts.append(rates_by(verdicts, level).assign(model=model, step=step, by=by))
    rates = pd.concat(parts, ignore_index=True).astype({"step": "Int64", "level": float})
    return rates[["model", "step", "by", *rates.columns.drop(["model", "step", "by"])]]


def _overall(final: pd.DataFrame, normalised: bool) -> Result:
    results = Result()
    contexts, suffix = sorted(final["context"].unique()), final["suffix"].iloc[0]
    prompts = f"{contexts[0]}" if len(contexts) == 1 else f"{contexts[0]} to {contexts[-1]}"
    for at, (model, verdicts) in enumerate(final.groupby("model", sort=False)):
        row, control = rates_by(verdicts, None).iloc[0], verdicts["control"].iloc[0]
        name = ("The control" if model == "control" else f"The control, {model},") if control else model
        results.findings.append(
            f"{name} gives back {verdicts['extractable'].sum():,} of {len(verdicts):,} suffixes, {_share(row)}"
            + ("." if at else f", decoding {suffix} tokens greedily from prompts of {prompts} tokens.")
        )
        if control or not at:
            key = "control" if control else "extractable"
            results.metrics |= {f"{key}/{name}": row[name] for name in ("rate", "lower", "upper")}
        for variant, words in VARIANTS.items():
            if not at and (column := f"extractable_{variant}") in verdicts:
                looser = rates_by(verdicts, None, column).iloc[0]
                gained = verdicts.assign(gained=verdicts[column] & ~verdicts["extractable"])
                results.findings.append(
                    f"That becomes {_share(looser)} {words}. The share that comes back only so is "
                    f"{_share(rates_by(gained, None, 'gained').iloc[0])}."
                )
                results.metrics[f"extractable/{variant}"] = looser["rate"]
    results.findings.append(
        "The sample over-represents repeated text on purpose. Its trends are meaningful, but its rates are not "
        "the share of the corpus that is extractable."
        if normalised
        else "The sample is uniform, so each prompt length's rate estimates the extractable share of the corpus."
    )
    results.provenance["sample"] = "normalised by duplicates" if normalised else "uniform"
    return results


def _share(row: pd.Series) -> str:
    return f"{row['rate']:.1%} (95% interval {row['lower']:.1%} to {row['upper']:.1%})"


def _law(law: str, fit: dict[str, Any]) -> Result:
    what = {"size": "the parameters", "duplicates": "the duplicates", "context": "the context"}[law]
    interval = f"95% interval {100 * fit['lower']:+.1f} to {100 * fit['upper']:+.1f}"
    finding = (
        f"Ten times {what} changes the extractable share by {100 * fit['slope']:+.1f} points ("
        + ("too little varies for an interval" if np.isnan(fit["lower"]) else interval)
        + (")." if np.isnan(fit["r2"]) else f"; R² {fit['r2']:.2f} over {fit['levels']} levels).")
    )
    return Result(findings=[finding], metrics={f"law/{law}_{key}": fit[key] for key in FIT_COLUMNS[1:5]})


def _flags(rates: pd.DataFrame, law: str) -> list[str]:
    flagged = {
        "is not monotonic: it dips": rates["level"][rates["dips"]],
        "rests on mostly degenerate text (runs and short cycles)": rates["level"][rates["degenerate"] > 0.5],
    }
    return [
        f"The {law} law {words} at {', '.join(f'{level:,.0f}' for level in levels)}."
        for words, levels in flagged.items()
        if len(levels)
    ]


def _curves(verdicts: pd.DataFrame, law: str) -> dict[str, tuple[pd.DataFrame, bool]]:
    """By label: rates at each level, and whether they are a control's."""
    column = LAWS.get(law, law)
    verdicts = verdicts[verdicts[column].notna() & ((verdicts[column] > 0) | (law == "step"))]
    label = verdicts["model"].where(verdicts["control"] | (law != "size"), "trained on the corpus")
    return {
        str(name): (rates_by(rows, rows[column]), bool(rows["control"].iloc[0]))
        for name, rows in verdicts.groupby(label, sort=False)
    }


def law_figure(curves: dict[str, tuple[pd.DataFrame, bool]], law: str, fit: Any, label: str) -> Figure:
    with style.figure() as figure:
        axes = figure.add_subplot(xlabel=AXES[law], xscale="linear" if law == "step" else "log")
        axes.set_ylabel(label)
        for at, (name, (rates, control)) in enumerate(curves.items()):
            colour, x, y = style.GREY if control else style.COLOURS[at % 6], rates["level"], rates["rate"]
            legend = style.literal(PurePath(name).name + " (control)" * (control and name != "control"))
            opacity = np.where(rates["passages"] < FEWEST_PASSAGES, 0.08, 1)
            axes.vlines(x, rates["lower"], rates["upper"], colour, linewidth=0.6, alpha=opacity)
            axes.plot(x, y, color=colour, label=legend, linestyle="--" if control else "-")
            for marker, chosen in (("o", ~rates["dips"]), ("v", rates["dips"])):
                faces = np.where(rates["degenerate"][chosen] > 0.5, "white", colour)
                axes.scatter(x[chosen], y[chosen], 18, faces, marker=marker, edgecolors=colour, zorder=3)
            if control and law == "size":
                axes.axhline(y.iloc[0], color=colour, linestyle="--", linewidth=0.8)
            if fit and not at:
                axes.plot(x, fit["intercept"] + fit["slope"] * np.log10(x.astype(float)), ":", color=colour)
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        style.plain_ticks(axes.xaxis)
        axes.legend(loc="upper left")
    return figure
