"""Describes whether a profile's assumptions hold, and how sensitive it is to them."""

import numpy as np
from matplotlib.figure import Figure

from rotelab.report import style
from rotelab.report.result import Exhibit, Result
from rotelab.stats.diagnostics import LEVEL, TREND_CHECKS, Diagnosis
from rotelab.stats.tester import Test

ORDER_ADVICE = (
    "Check that the order, the batch size and the checkpoints' steps are those of this run (a transformers Trainer "
    "shuffles its data), or record the order while training."
)
# For each check: what was seen, then what probably happened and what to do.
FAILURES = {
    "order": (
        "Order: trained sequences gain on held-out ones before the step at which the order says they were trained on",
        f"The order is probably partly wrong, or else the held-out sequences are unlike the rest. {ORDER_ADVICE}",
    ),
    "leak": (
        "Leak: held-out text overlaps trained text more than trained text overlaps itself",
        "Copies of trained text probably leaked into the held-out set, where they gain from training too. Hold out "
        "sequences at random from the training data itself.",
    ),
    "first_cohort": (
        "First cohort: it is unlike the other sequences",
        "Training probably began with different data, as under a curriculum or an incomplete shuffle, so that "
        "cohort's effect may be false. Leave it out of the panel and estimate again.",
    ),
    "pretrend": (
        "Pre-trends: cohorts already move apart from their controls just before training",
        "The order was probably not random, or its steps are stated too late, or the controls are a different kind "
        "of text. Check the order's steps, and use a shuffled run with a random hold-out.",
    ),
    "controls": (
        "Controls: held-out and not-yet-trained sequences give different estimates",
        "The held-out set is probably not a random part of the training data. If the order was shuffled, use "
        "estimator.control=not_yet_treated.",
    ),
    "balance": (
        "Balance: the groups already differ at the first checkpoint",
        "Sequences were probably not assigned to steps and to the hold-out at random. Do not use diff or efficient, "
        "and use a shuffled run with a random hold-out if you can.",
    ),
    "placebo": (
        "Placebo: controls that are treated as if they were trained on show an effect",
        "The standard errors are probably too small, as when sequences share documents or have extreme scores. "
        "Name the column that groups them in estimator.cluster, or sample more.",
    ),
}
WRONG_ORDER = (
    "Nothing happens at that step itself, so the order is probably wrong, unless the held-out sequences are unlike "
    f"the rest. {ORDER_ADVICE}"
)


def describe_verdict(diagnosis: Diagnosis) -> Result:
    """Says whether the profile can be believed, and for each failed check what probably happened and what to do."""
    failures = [_failure(name, test, diagnosis) for name, test in diagnosis.failures.items()]
    return Result(findings=[_verdict(diagnosis), *failures], assumptions=diagnosis.assumptions)


def describe_checks(diagnosis: Diagnosis) -> Result:
    """Gives every check's p-value, as a table and as metrics."""
    caption = f"A check fails under p = {LEVEL}, so that together they have at most 5% false alarms."
    return Result(
        exhibits=[Exhibit("checks", "Checks of the assumptions", caption, table=diagnosis.table)],
        tables={"diagnostics": diagnosis.table},
        metrics={f"diagnostics/{name}_p": test and test.p for name, test in diagnosis.tests.items()},
    )


def _verdict(diagnosis: Diagnosis) -> str:
    made = [name for name, test in diagnosis.tests.items() if test]
    if diagnosis.failures:
        return (
            f"Assumptions failed ({_names(list(diagnosis.failures))}): the numbers below should not be read as "
            "effects of training."
        )
    if diagnosis.assumptions == "untested":
        return (
            "Assumptions untested: nothing shows that cohorts move with their controls before training. That takes "
            "a cohort with two checkpoints before it is trained on, and scores that vary within each group."
        )
    verdict = f"Assumptions passed: no fault in the checks of {_names(made)}."
    if missing := [name for name in diagnosis.tests if name not in made]:
        verdict += f" The data allow no check of {_names(missing)}."
    if not diagnosis.has_jump and not diagnosis.tests["order"]:
        verdict += " A wrong order would also give this flat profile, and only held-out sequences could show it."
    return verdict


def _names(checks: list[str]) -> str:
    return ", ".join(name.replace("_", " ") for name in checks)


def _failure(name: str, test: Test, diagnosis: Diagnosis) -> str:
    seen, advice = FAILURES[name]
    if name == "order" and not diagnosis.has_jump:
        advice = WRONG_ORDER
    elif name in TREND_CHECKS and name != "order" and "order" in diagnosis.failures:
        advice = f"A wrong order would explain this too. If the order is right: {advice[0].lower()}{advice[1:]}"
    return f"{seen} (by {test.size:+.3g}, p = {test.p:.2g}). {advice}"


def describe_sensitivity(diagnosis: Diagnosis, label: str) -> Result:
    """Says how much drift would erase each headline mean, the most fragile first. `label` names the figure's axis."""
    if not diagnosis.sensitivity:
        return Result()
    breakdowns = {name: sensitivity.breakdown for name, sensitivity in diagnosis.sensitivity.items()}
    seen, parts = diagnosis.seen_drift, []
    for name, drift in sorted(breakdowns.items(), key=lambda item: item[1]):
        if not drift:
            parts.append(f"none for the {name} mean, which is not distinct from zero")
        elif seen:
            times = f"{drift / seen:.2g}" if drift < 10 * seen else f"{drift / seen:,.0f}"
            parts.append(f"{drift:.2g} for the {name} mean ({times} times the most that the leads allow)")
        else:
            parts.append(f"{drift:.2g} for the {name} mean")
    finding = (
        f"Sensitivity: the drift from the controls, per checkpoint, that erases DiD's effect is {'; '.join(parts)}."
    )
    if not any(breakdowns.values()):
        finding = "Sensitivity: none of DiD's mean effects is distinct from zero, even if trends are exactly parallel."
    caption = (
        "DiD's mean effects and their 95% intervals, had the cohorts been drifting from their controls at each rate. "
        "An effect is erased where its interval meets zero."
    )
    return Result(
        findings=[finding],
        exhibits=[Exhibit("sensitivity", "Sensitivity", caption, _figure(diagnosis, label))],
        metrics={f"diagnostics/{name}_breakdown": drift for name, drift in breakdowns.items()},
    )


def _figure(diagnosis: Diagnosis, label: str) -> Figure:
    means = diagnosis.sensitivity.values()
    widest = max((abs(mean.effect) + mean.margin) / mean.horizon for mean in means)
    drift = np.linspace(0, max(widest, 1.2 * (diagnosis.seen_drift or 0)) or 1, 2)
    with style.figure() as figure:
        axes = figure.add_subplot(xlabel="Violation of parallel trends, per checkpoint", ylabel=label)
        style.zero_line(axes)
        for colour, (name, mean) in zip(style.COLOURS, diagnosis.sensitivity.items(), strict=False):
            left = mean.effect - np.sign(mean.effect) * drift * mean.horizon
            style.curve(axes, drift, left, left - mean.margin, left + mean.margin, colour, marker=None, label=name)
        if diagnosis.seen_drift:
            axes.axvspan(0, diagnosis.seen_drift, color=style.GREY, alpha=0.15, lw=0, label="allowed by the leads")
        reach = 1.1 * max(abs(mean.effect) + mean.margin for mean in means) or 1
        axes.set(xlim=drift, ylim=(-reach, reach))
        axes.legend()
    return figure
