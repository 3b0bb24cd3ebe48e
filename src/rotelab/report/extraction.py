"""Describes an extraction in sentences and figures."""

from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from rotelab.extraction.analysis import LAWS, Curve, ExtractionAnalysis, Law
from rotelab.report import style
from rotelab.report.key_figures import KeyFigure, in_points, with_interval
from rotelab.report.result import Exhibit, Result, minor_notes
from rotelab.report.wording import format_count, format_interval, format_range
from rotelab.stats.laws import FEWEST_PASSAGES
from rotelab.stats.scaling import Fit

AXES = {
    "size": "Parameters",
    "duplicates": "Occurrences in the corpus",
    "context": "Tokens of context",
    "step": "Checkpoint (step)",
}
VARIANT_WORDS = {
    "beam": "by beam search",
    "anywhere": "if the prompt and its generation may be anywhere in the corpus",
    "near": "if a few tokens may differ",
    "sampling": "by repeated sampling",
}
CROWDED = 0.25  # A passage with this share of the tries decides the rate.
INTERVAL = ["rate", "lower", "upper"]


def describe_extraction(analysis: ExtractionAnalysis, examples: pd.DataFrame) -> Result:
    """Returns the findings, figures and tables of an extraction. `examples` is a table of texts to show."""
    tables = {"extraction": analysis.table, "rates": analysis.rates, "fits": analysis.fits}
    result = Result(tables=tables, quoting=["report"]) + _overall(analysis) + _sample(analysis)
    result.key_figures += _key_shares(analysis)
    label = "Extractable share of a sample\nthat favours repeated text" if analysis.normalised else "Extractable share"
    for name in LAWS:
        if name in analysis.laws:
            result += _law(name, analysis.laws[name], label, analysis.trained_on)
    if analysis.normalised and "duplicates" not in analysis.laws:
        result += minor_notes("There is no duplicates law: the sequences have no counts, or all the same.")

    for family, fit in analysis.family_fits.items():
        result.findings.append(f"{_slope('size', fit).removesuffix('.')}, in the family {family}.")
    if analysis.variant_curves:
        law, curves = analysis.variant_curves
        figure = style.Drawing(_paint_law, curves, law, label, None, analysis.trained_on)
        result.exhibits.append(Exhibit("variants", "Relaxed criteria", "The same sequences under each.", figure))
    if analysis.along:
        figure = style.Drawing(_paint_law, analysis.along, "step", label, None, analysis.trained_on)
        result.exhibits.append(Exhibit("along", "Along training", "The same sequences at each checkpoint.", figure))
        rates = next(iter(analysis.along.values())).rates
        result.curves.append(rates[["level", "rate"]].set_axis(["checkpoint", "extractable/by_step"], axis=1))
    if not isinstance(analysis.joint, str):
        result.tables["joint"] = analysis.joint
        caption = "The change in the log-odds of extraction per 10x of each, with the others held fixed."
        result.exhibits.append(Exhibit("joint", "All laws together", caption, table=analysis.joint))
    elif len(analysis.laws) > 1:
        result += minor_notes(f"There is no joint logistic model: {analysis.joint}.")
    caption = "Some of the sequences that were tried, with those that come back first."
    result.exhibits.append(Exhibit("examples", "Examples", caption, table=examples, quotes=True))
    return result


def _overall(analysis: ExtractionAnalysis) -> Result:
    result, main = Result(), analysis.overall.index[0]
    for model, row in analysis.overall.iterrows():
        name = f"The model {model}"
        if row["control"]:
            name = "The control" if model == "control" else f"The control, {model},"
        suffixes = "suffixes of trained sequences" if len(analysis.held_out) else "suffixes"
        finding = f"{name} gives back {row['hits']:,} of {row['sequences']:,} {suffixes}, {_share(row)}"
        if model in analysis.held_out.index:
            unseen = analysis.held_out.loc[model]
            finding += f", and {unseen['hits']:,} of {unseen['sequences']:,} of held-out ones, {_share(unseen)}"
            if model == main:
                result.metrics |= {f"held_out/{key}": unseen[key] for key in INTERVAL}
        if model == main:
            finding += (
                f", decoding {format_range(*analysis.suffixes, '.0f')} tokens greedily "
                f"from prompts of {format_range(*analysis.contexts, '.0f')} tokens"
            )
        result.findings.append(f"{finding}.")
        if row["control"] or model == main:
            result.metrics |= {f"{'control' if row['control'] else 'extractable'}/{key}": row[key] for key in INTERVAL}
        if model == main:
            result += _variants(analysis)
    return result


def _key_shares(analysis: ExtractionAnalysis) -> list[KeyFigure]:
    """Returns the main model's rate, and beside it the rate without training, if anything shows that."""
    overall, main = analysis.overall, analysis.overall.index[0]
    hits, sequences = overall.loc[main, ["hits", "sequences"]]
    shares = [
        (
            "Extractable",
            f"the {hits:,} of {sequences:,} suffixes that come back exactly from their prompts",
            overall.loc[main],
        )
    ]
    if main in analysis.held_out.index:
        shares.append(("Held out", "the same for sequences that were not trained on", analysis.held_out.loc[main]))
    elif overall["control"].any():
        shares.append(
            ("Control", "the same for a model that never saw the corpus", overall[overall["control"]].iloc[0])
        )
    return [
        with_interval(label, row["rate"], row["lower"], row["upper"], ".1%", meaning=meaning)
        for label, meaning, row in shares
    ]


def _variants(analysis: ExtractionAnalysis) -> Result:
    result = Result()
    for name, (relaxed, gained) in analysis.variants.items():
        result.findings.append(
            f"The extractable share becomes {_share(relaxed)} {VARIANT_WORDS[name]}. "
            f"The share that comes back only so is {_share(gained)}."
        )
        result.metrics[f"extractable/{name}"] = relaxed["rate"]
    if analysis.beam_is_greedy is not None:
        result.findings.append(f"Beam search gives the greedy output for {_share(analysis.beam_is_greedy)} of prompts.")
        result.metrics["beam_is_greedy"] = analysis.beam_is_greedy["rate"]
    return result


def _sample(analysis: ExtractionAnalysis) -> Result:
    if analysis.normalised:
        finding = (
            "The sample over-represents repeated text on purpose. Its trends are meaningful, but its rates are not "
            "the share of the corpus that is extractable."
        )
    else:
        is_one = analysis.own_lengths or analysis.contexts[0] == analysis.contexts[1]
        rate = "its rate" if is_one else "each prompt length's rate"
        among = "" if analysis.own_lengths else ", among its texts that are long enough for prompt and suffix"
        finding = f"The sample is uniform, so {rate} estimates the extractable share of the corpus{among}."
    provenance = {"sample": "normalised by duplicates" if analysis.normalised else "uniform"}
    findings = [finding]
    if analysis.largest_passage > CROWDED and analysis.table["passage"].duplicated().any():
        findings.append(
            f"One passage makes {analysis.largest_passage:.0%} of the tries. Equal or overlapping suffixes count as "
            f"one trial, so the intervals are wide. Hits come from {format_count(analysis.hit_passages, 'passage')}."
        )
    return Result(findings, verdict=list(findings), provenance=provenance)


def _share(row: pd.Series) -> str:
    return format_interval(row["rate"], row["lower"], row["upper"], ".1%")


def _law(name: str, law: Law, label: str, trained_on: bool) -> Result:
    rates, fit = next(iter(law.curves.values())).rates, law.fit
    result = Result(
        notes=_flags(rates, name), curves=[rates[["level", "rate"]].set_axis([name, f"extractable/by_{name}"], axis=1)]
    )
    result.findings.append(_slope(name, fit))
    if not isinstance(fit, str):
        result.metrics = {f"law/{name}_{key}": getattr(fit, key) for key in ("slope", "lower", "upper", "r2")}
        meaning = f"the change in the extractable share per 10x the {_level(name)}"
        result.key_figures.append(in_points(f"{name.capitalize()} law", fit.slope, fit.lower, fit.upper, meaning))
    caption = (
        f"Bars are 95% intervals, clustered by passage, and faint below {FEWEST_PASSAGES} passages. A dotted "
        "line is the fit. A hollow point is mostly runs and short cycles of tokens, and a triangle lies "
        "significantly below an earlier point."
    )
    figure = style.Drawing(_paint_law, law.curves, name, label, None if isinstance(fit, str) else fit, trained_on)
    result.exhibits.append(Exhibit(name, f"The {name} law", caption, figure, findings=tuple(result.findings)))
    return result


def _slope(law: str, fit: Fit | str) -> str:
    if isinstance(fit, str):
        return f"The {law} law has no fit: {fit}."
    detail = "" if np.isnan(fit.r2) else f"R² {fit.r2:.2f} over {fit.levels} levels"
    points = format_interval(100 * fit.slope, 100 * fit.lower, 100 * fit.upper, "+.1f", unit="points", detail=detail)
    return f"Ten times the {_level(law)} changes the extractable share by {points}."


def _level(law: str) -> str:
    return "parameters" if law == "size" else law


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


def _paint_law(figure: Any, curves: dict[str, Curve], law: str, label: str, fit: Fit | None, trained_on: bool) -> None:
    """Paints the extractable share against a law's level. `fit` is the first curve's, and `label` names the y axis."""
    xlabel = "Occurrences in the training data" if law == "duplicates" and trained_on else AXES[law]
    axes = figure.add_subplot(xlabel=xlabel, ylabel=label, xscale="linear" if law == "step" else "log")
    for at, (name, curve) in enumerate(curves.items()):
        rates, colour = curve.rates, style.GREY if curve.control else style.COLOURS[at % len(style.COLOURS)]
        x, y = rates["level"], rates["rate"]
        legend = PurePath(name).name
        if curve.control and name != "control":
            legend += " (control)"
        opacity = np.where(rates["passages"] < FEWEST_PASSAGES, 0.08, 1)
        axes.vlines(x, rates["lower"], rates["upper"], colour, linewidth=0.6, alpha=opacity)
        axes.plot(x, y, color=colour, label=style.literal(legend), linestyle="--" if curve.control else "-")
        for marker, chosen in (("o", ~rates["dips"]), ("v", rates["dips"])):
            faces = np.where(rates["degenerate"][chosen] > 0.5, "white", colour)
            axes.scatter(x[chosen], y[chosen], 18, faces, marker=marker, edgecolors=colour, zorder=3)
        if curve.control and law == "size" and len(y) == 1:
            axes.axhline(y.iloc[0], color=colour, linestyle="--", linewidth=0.8)
        if fit and at == 0:
            axes.plot(x, fit.at(x), ":", color=colour)
    axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    style.percent_ticks(axes.yaxis)
    style.plain_ticks(axes.xaxis)
    axes.legend(loc="upper left")
