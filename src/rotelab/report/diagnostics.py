"""The diagnostics, each as a sentence and a value, and the sensitivity figure."""

import numpy as np
from matplotlib.figure import Figure

from rotelab.report import style
from rotelab.report.profile_figures import memorisation_label
from rotelab.report.result import Exhibit, Result
from rotelab.stats.bands import ALPHA
from rotelab.stats.diagnostics import Diagnosis

# What to say if a test passes, if it fails, and if it cannot be made.
SENTENCES = {
    "pretrend": (
        "Pre-trends: just before training, cohorts move with their controls",
        "Pre-trends: just before training, cohorts already move apart from their controls, which biases DiD",
        "Pre-trends: there are too few checkpoints before training to test them",
    ),
    "placebo": (
        "Placebo: held-out rows, treated as if they were trained on, show no effect",
        "Placebo: held-out rows, treated as if they were trained on, show an effect, so errors may be too small",
        "Placebo: there are too few held-out rows to treat some as if they were trained on",
    ),
    "controls": (
        "Controls: held-out and not-yet-trained rows give the same estimate",
        "Controls: held-out and not-yet-trained rows give different estimates, so at least one kind is unsound",
        "Controls: the panel does not have both held-out and not-yet-trained rows to compare",
    ),
    "balance": (
        "Balance: all groups score alike at the first checkpoint",
        "Balance: the groups differ at the first checkpoint, so they were not assigned at random",
        "Balance: it cannot be tested at the first checkpoint",
    ),
}


def describe_diagnosis(diagnosis: Diagnosis | None, outcome: str) -> Result:
    """Turns each test into a sentence, a metric and a row of the table `diagnostics`."""
    if diagnosis is None:
        return Result(notes=["There are no diagnostics: a cohort has one sequence, or lacks its base."])
    results = Result(tables={"diagnostics": diagnosis.table})
    for name, test in diagnosis.tests.items():
        passed, failed, absent = SENTENCES[name]
        results.metrics[f"diagnostics/{name}_p"] = test and test.p
        if test is None:
            results.findings.append(f"{absent}.")
        elif test.p < ALPHA:
            results.findings.append(f"{failed} (by {test.size:+.3g}, p = {test.p:.2g}).")
        else:
            results.findings.append(f"{passed} (p = {test.p:.2g}).")
    breakdown, seen = diagnosis.sensitivity["instantaneous"].breakdown, diagnosis.seen_drift
    results.findings.append(
        f"Sensitivity: to erase DiD's instantaneous effect, cohorts would have to drift from their controls by "
        f"{breakdown:.3g} a checkpoint"
        + (f", {breakdown / seen:.1f} times the most that the leads allow." if seen else ".")
        if breakdown
        else "Sensitivity: DiD's instantaneous effect is not distinct from zero even if trends are exactly parallel."
    )
    results.metrics |= {f"diagnostics/{name}_breakdown": each.breakdown for name, each in diagnosis.sensitivity.items()}
    caption = (
        "DiD's mean effects and their 95% intervals, had the cohorts been drifting from their controls at each rate. "
        "An effect is erased where its interval meets zero."
    )
    results.exhibits.append(Exhibit("sensitivity", "Sensitivity", caption, _figure(diagnosis, outcome)))
    return results


def _figure(diagnosis: Diagnosis, outcome: str) -> Figure:
    widest = max((abs(each.effect) + each.margin) / each.horizon for each in diagnosis.sensitivity.values())
    drift = np.linspace(0, max(widest, 1.2 * (diagnosis.seen_drift or 0)) or 1, 2)
    with style.figure() as figure:
        axes = figure.add_subplot(
            xlabel="Violation of parallel trends, a checkpoint", ylabel=memorisation_label(outcome)
        )
        style.zero_line(axes)
        for colour, (name, each) in zip(style.COLOURS, diagnosis.sensitivity.items(), strict=False):
            left = each.effect - np.sign(each.effect) * drift * each.horizon
            style.curve(axes, drift, left, left - each.margin, left + each.margin, colour, marker=None, label=name)
        if diagnosis.seen_drift:
            axes.axvspan(0, diagnosis.seen_drift, color=style.GREY, alpha=0.15, lw=0, label="allowed by the leads")
        reach = 1.1 * max(abs(each.effect) + each.margin for each in diagnosis.sensitivity.values()) or 1
        axes.set(xlim=drift, ylim=(-reach, reach))
        axes.legend()
    return figure
