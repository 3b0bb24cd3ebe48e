"""Says whether a profile can be believed, from checks that need no twin, and how much drift would erase it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from rotelab.stats import checks
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import QUANTITIES
from rotelab.stats.tester import LEADS, Test, Tester

CHECKS = ("order", "leak", "first_cohort", "pretrend", "controls", "balance", "placebo")  # The most telling first.
TREND_CHECKS = ("order", "pretrend", "controls")  # Without one of these, parallel trends is untested.
# A check fails under this p-value. The seven add up to 3.5%, as heavy tails make p-values a little too small.
LEVEL = 0.005


@dataclass(frozen=True)
class Sensitivity:
    """A mean effect. A drift from the controls, of so much a checkpoint, biases it by `horizon` times that."""

    effect: float
    margin: float  # Half its 95% interval.
    horizon: float

    @property
    def breakdown(self) -> float:
        """The smallest drift with which the effect's interval would include zero."""
        return max(0.0, abs(self.effect) - self.margin) / self.horizon


@dataclass(frozen=True)
class Diagnosis:
    """The checks of a profile's first outcome, and its sensitivity."""

    tests: dict[str, Test | None]  # None: the panel lacks what it needs.
    sensitivity: dict[str, Sensitivity]
    seen_drift: float | None = None  # The largest drift that the leads leave plausible.
    has_jump: bool = False  # Cohorts move more at their stated step than at the one before.

    @property
    def failures(self) -> dict[str, Test]:
        """The checks that fail."""
        return {name: test for name, test in self.tests.items() if test and test.p < LEVEL}

    @property
    def assumptions(self) -> str:
        """Whether the assumptions are passed, failed or untested."""
        if self.failures:
            return "failed"
        return "passed" if any(self.tests[name] for name in TREND_CHECKS) else "untested"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each check: its p-value, the size of what it found, and its status."""
        return pd.DataFrame(
            [
                (name, test.p, test.size, "failed" if name in self.failures else "passed")
                if test
                else (name, np.nan, np.nan, "untested")
                for name, test in self.tests.items()
            ],
            columns=["test", "p_value", "size", "status"],
        )


def diagnose(result: Estimate, other: Estimate | None = None, text: pd.DataFrame | None = None) -> Diagnosis:
    """Checks the assumptions of `result`'s first outcome.

    `other` is the estimate against the other kind of control, if there is one. `text`, indexed by sequence, has the
    columns `overlap` (for the leak check) and `familiarity` (for the first cohort's).
    """
    panel, outcome, seed = result.panel, result.outcomes[0], result.settings.seed
    tests: dict[str, Test | None] = dict.fromkeys(CHECKS)
    # Validation sequences are the held-out ones whose likeness to the rest is most in doubt.
    doubted = other.panel if other and other.settings.control == "never_treated" else panel
    familiarity = None
    if text is not None:
        familiarity = text["familiarity"].loc[panel.sequences].to_numpy()
        overlap = text["overlap"].loc[doubted.sequences].to_numpy()
        held_out = np.isinf(doubted.cohorts)[doubted.group]
        tests["leak"] = checks.leak(overlap[~held_out], overlap[held_out], seed)
    cohorts = np.flatnonzero(panel.trained_at < panel.trained_at[-1])
    bases = panel.trained_at[cohorts] - 1
    has_bases = len(cohorts) and panel.scored[cohorts, bases].all() and panel.scored[-1, bases].all()
    if min(panel.sizes.min(), doubted.sizes.min()) < 2 or not has_bases:
        return Diagnosis(tests, {})

    tester = Tester(panel, outcome, result.sign(outcome))
    against_doubted = tester if doubted is panel else Tester(doubted, outcome, tester.sign)
    means = tester.mean_effects(result.settings.control)
    leads = [means[lag].contrast for lag in range(-LEADS, 0) if lag in means]
    tests |= {
        "order": checks.order(against_doubted, one_sided=result.direction(outcome) is not None),
        "first_cohort": checks.first_cohort(tester, familiarity),
        "pretrend": tester.wald(sparse.vstack(leads, format="csr")) if leads else None,
        "controls": checks.controls(against_doubted),
        "balance": checks.balance(tester),
        "placebo": checks.placebo(tester, seed),
    }
    jump, margin = tester.interval(means["instantaneous"].contrast - (leads[-1] if leads else 0))
    return Diagnosis(
        tests=tests,
        sensitivity={
            name: Sensitivity(*tester.interval(means[name].contrast), means[name].horizon) for name in QUANTITIES
        },
        seen_drift=max((abs(effect) + margin for effect, margin in map(tester.interval, leads)), default=None),
        has_jump=abs(jump) > margin,
    )
