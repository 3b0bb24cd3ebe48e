"""Describes how much drift between cohorts and their controls would explain a profile's mean effects away."""

from typing import Any

import numpy as np

from rotelab.report import style
from rotelab.report.result import Exhibit, Result
from rotelab.stats.diagnostics import Diagnosis


def describe_sensitivity(diagnosis: Diagnosis, label: str) -> Result:
    """Says how much drift would erase each headline mean, the most fragile first. `label` names the figure's axis."""
    if not diagnosis.sensitivity:
        return Result()
    breakdowns = {name: sensitivity.breakdown for name, sensitivity in diagnosis.sensitivity.items()}
    finding = _finding(dict(sorted(breakdowns.items(), key=lambda item: item[1])), diagnosis.seen_drift)
    caption = (
        "Difference in differences assumes that a cohort, left untrained, would have changed as its controls did. "
        "These are its mean effects and their 95% intervals, had the two been drifting apart at each rate. "
        "A shuffled order and a random hold-out rule drift out, so this matters only if the run lacks one of those."
    )
    figure = style.Drawing(_paint, diagnosis, label)
    return Result(
        findings=[finding],
        exhibits=[Exhibit("sensitivity", "Could drift explain it?", caption, figure, findings=(finding,))],
        metrics={f"diagnostics/{name}_breakdown": drift for name, drift in breakdowns.items()},
    )


def _finding(breakdowns: dict[str, float], seen_drift: float | None) -> str:
    needed = {name: drift for name, drift in breakdowns.items() if drift}
    if not needed:
        return "Even with no drift between cohorts and their controls, no mean effect differs clearly from zero."
    sentences = []
    if null := [name for name in breakdowns if name not in needed]:
        sentences.append(f"Even with no drift, zero lies in the interval of {_means(null)}.")
    drifts = [f"{drift:.2g} for the {name} mean" for name, drift in needed.items()]
    sentences.append(
        "To explain an effect away, cohorts would have to drift from their controls by this much per checkpoint: "
        f"{', '.join(drifts)}."
    )
    if seen_drift:
        fragile = [name for name, drift in needed.items() if drift < seen_drift]
        outcome = f"could explain {_means(fragile)}" if fragile else "is too little"
        sentences.append(f"The scores before training leave room for up to {seen_drift:.2g}, which {outcome}.")
    return " ".join(sentences)


def _means(names: list[str]) -> str:
    return f"the {names[0]} mean" if len(names) == 1 else f"the {', '.join(names[:-1])} and {names[-1]} means"


def _paint(figure: Any, diagnosis: Diagnosis, label: str) -> None:
    means = diagnosis.sensitivity.values()
    widest = max((abs(mean.effect) + mean.margin) / mean.horizon for mean in means)
    drift = np.linspace(0, max(widest, 1.2 * (diagnosis.seen_drift or 0)) or 1, 2)
    axes = figure.add_subplot(xlabel="Drift from the controls, per checkpoint", ylabel=style.literal(label))
    style.zero_line(axes)
    for colour, (name, mean) in zip(style.COLOURS, diagnosis.sensitivity.items(), strict=False):
        left = mean.effect - np.sign(mean.effect) * drift * mean.horizon
        style.curve(axes, drift, left, left - mean.margin, left + mean.margin, colour, marker=None, label=name)
    if diagnosis.seen_drift:
        axes.axvspan(0, diagnosis.seen_drift, color=style.GREY, alpha=0.15, lw=0, label="not ruled out")
    reach = 1.1 * max(abs(mean.effect) + mean.margin for mean in means) or 1
    axes.set(xlim=drift, ylim=(-reach, reach))
    axes.legend()
