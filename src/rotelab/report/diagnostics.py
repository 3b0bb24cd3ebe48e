"""Says whether a profile's assumptions hold."""

from typing import NamedTuple

import pandas as pd

from rotelab.report.result import Exhibit, Result
from rotelab.report.wording import format_count
from rotelab.stats.diagnostics import LEVEL, TREND_CHECKS, Diagnosis
from rotelab.stats.tester import Test


class Check(NamedTuple):
    """A check of the assumptions, in words."""

    title: str
    question: str  # It passes if the answer is yes.
    seen: str  # If it fails.
    advice: str  # What probably happened, and what to do.


ORDER_ADVICE = (
    "Check that the order, the batch size and the checkpoints' steps are those of this run (a transformers Trainer "
    "shuffles its data), or record the order while training."
)
CHECKS = {
    "order": Check(
        "Order",
        "Do sequences pull ahead of held-out ones only after their stated training step?",
        "trained sequences gain on held-out ones before the step at which the order says they were trained on",
        f"The order is probably partly wrong, or else the held-out sequences are unlike the rest. {ORDER_ADVICE}",
    ),
    "leak": Check(
        "Leak",
        "Is the held-out set free of extra copies of trained text?",
        "held-out text overlaps trained text more than trained text overlaps itself",
        "Copies of trained text probably leaked into the held-out set, where they gain from training too. Hold out "
        "sequences at random from the training data itself.",
    ),
    "first_cohort": Check(
        "First cohort",
        "Are the first sequences that were trained on like the rest?",
        "the first sequences that were trained on are unlike the others",
        "Training probably began with different data, as under a curriculum or an incomplete shuffle, so that "
        "cohort's effect may be false. Leave it out of the panel and estimate again.",
    ),
    "pretrend": Check(
        "Pre-trends",
        "Just before they are trained on, do cohorts change as their controls do?",
        "cohorts already move apart from their controls just before training",
        "The order was probably not random, or its steps are stated too late, or the controls are a different kind "
        "of text. Check the order's steps, and use a shuffled run with a random hold-out.",
    ),
    "controls": Check(
        "Controls",
        "Do held-out and not-yet-trained sequences give the same estimate?",
        "held-out and not-yet-trained sequences give different estimates",
        "The held-out set is probably not a random part of the training data. If the order was shuffled, use "
        "estimator.control=not_yet_treated.",
    ),
    "balance": Check(
        "Balance",
        "Do all groups score alike at the first checkpoint?",
        "the groups already differ at the first checkpoint",
        "Sequences were probably not assigned to steps and to the hold-out at random. Do not use diff or efficient, "
        "and use a shuffled run with a random hold-out if you can.",
    ),
    "placebo": Check(
        "Placebo",
        "Do controls show no effect when they are given a made-up training step?",
        "controls that are treated as if they were trained on show an effect",
        "The standard errors are probably too small, as when sequences share documents or have extreme scores. "
        "Name the column that groups them in estimator.cluster, or sample more.",
    ),
}
WRONG_ORDER = (
    "Nothing happens at that step itself, so the order is probably wrong, unless the held-out sequences are unlike "
    f"the rest. {ORDER_ADVICE}"
)

FLAT_PROFILE = (
    "The order is unconfirmed: a wrong one would also give this flat profile, and only held-out sequences could "
    "show it."
)


def describe_verdict(diagnosis: Diagnosis) -> Result:
    """Says whether the profile can be believed, and for each failed check what probably happened and what to do."""
    verdict = [_verdict(diagnosis), *(_failure(name, test, diagnosis) for name, test in diagnosis.failures.items())]
    is_unconfirmed = diagnosis.assumptions == "passed" and not diagnosis.has_jump and not diagnosis.tests["order"]
    return Result(
        findings=list(verdict),
        notes=[FLAT_PROFILE] if is_unconfirmed else [],
        verdict=verdict,
        assumptions=diagnosis.assumptions,
    )


def describe_checks(diagnosis: Diagnosis) -> Result:
    """Gives what each check asks and what it found, as a table and as metrics."""
    caption = (
        "A cohort is compared with its controls: sequences that the model has not been trained on. Each check "
        "measures a gap, which is zero but for noise if the answer is yes, and p is the chance of so large a one. "
        f"A check fails under p = {LEVEL}, so that together they have at most 5% false alarms."
    )
    rows = [
        (*CHECKS[row.test][:2], _outcome(diagnosis.tests[row.test]), row.status) for row in diagnosis.table.itertuples()
    ]
    shown = pd.DataFrame(rows, columns=["check", "what it asks", "result", "verdict"])
    return Result(
        exhibits=[Exhibit("checks", "Checks of the assumptions", caption, table=shown)],
        tables={"diagnostics": diagnosis.table},
        metrics={f"diagnostics/{name}_p": test and test.p for name, test in diagnosis.tests.items()},
    )


def _outcome(test: Test | None) -> str:
    return f"gap {test.size:+.2g}, p = {test.p:.2g}" if test else "these data allow no test"


def _verdict(diagnosis: Diagnosis) -> str:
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
    missing = [name for name, test in diagnosis.tests.items() if not test]
    verdict = f"Assumptions passed: {format_count(len(diagnosis.tests) - len(missing), 'check')} found no fault."
    return f"{verdict} The data allow no check of {_names(missing)}." if missing else verdict


def _names(checks: list[str]) -> str:
    return ", ".join(CHECKS[name].title.lower() for name in checks)


def _failure(name: str, test: Test, diagnosis: Diagnosis) -> str:
    title, _, seen, advice = CHECKS[name]
    if name == "order" and not diagnosis.has_jump:
        advice = WRONG_ORDER
    elif name in TREND_CHECKS and name != "order" and "order" in diagnosis.failures:
        advice = f"A wrong order would explain this too. If the order is right: {advice[0].lower()}{advice[1:]}"
    return f"{title}: {seen} ({_outcome(test)}). {advice}"
