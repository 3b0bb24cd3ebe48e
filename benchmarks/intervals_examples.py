"""Cases for the intervals of membership and of groups, and for the list of memorised examples.

For the list, the share that is not false stands in for coverage, and its promise is 90%.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from interval_cases import Case, covers

from rotelab.profiling.membership import measure_membership
from rotelab.stats.changes import contrasts
from rotelab.stats.conformal import judge_sequences
from rotelab.stats.groups import group_effects
from rotelab.stats.panel import Panel


@dataclass(frozen=True)
class World:
    """A run in which nothing is memorised until an effect is added. A sequence's noise has a variance of about 1."""

    rows: int = 100
    controls: int = 1000
    cohorts: int = 3
    batch_size: int = 10
    batch_effect: float = 0  # Its standard deviation. Only trained sequences have one.
    ragged: bool = False  # Noise falls with the root of a length that spans 100x.
    skewed: bool = False
    control: str = "never_treated"

    def draw(self, rng):
        """Returns the panel, each sequence's length and noise, and whether each of its scores follows training."""
        sizes = np.array([self.rows] * self.cohorts + [self.controls] * bool(self.controls))
        count, trained, steps = sizes.sum(), self.rows * self.cohorts, np.arange(self.cohorts + 1.0)
        lengths = np.exp(rng.uniform(np.log(5), np.log(500), count)) if self.ragged else np.full(count, 25.0)
        shape, scale = (count, len(steps)), 5 / np.sqrt(lengths)
        noise = (rng.lognormal(0, 0.8, shape) - 1.377) / 1.304 if self.skewed else rng.standard_normal(shape)
        places = np.arange(count)
        cluster = np.unique(np.where(places < trained, places // self.batch_size, places), return_inverse=True)[1]
        shared = self.batch_effect * rng.standard_normal(shape)[cluster] * (places < trained)[:, None]
        scores = rng.standard_normal((count, 1)) + steps + noise * scale[:, None] + shared
        cohorts = np.append(steps[1:], np.inf)[: len(sizes)]
        scored = np.ones((len(sizes), len(steps)), bool)
        panel = Panel(steps, cohorts, sizes, scored, places, cluster, {"loglik": scores}, np.empty((count, 0)))
        return panel, lengths, scale, cohorts[panel.group, None] <= steps


def listing(world, rng, knows_lengths=True):
    """Returns the tests of a run with one sequence in ten memorised, and which those are."""
    panel, lengths, scale, is_after = world.draw(rng)
    is_memorised = rng.random(len(lengths)) < 0.1
    size = 6 * np.hypot(scale, world.batch_effect)
    panel.outcomes["loglik"] += is_after * (is_memorised * size)[:, None]
    tests = judge_sequences(panel, world.control, "higher", lengths if knows_lengths else None, final=False)
    return tests.assign(memorised=is_memorised, length=lengths).dropna()


def list_trial(world, rng, knows_lengths=True):
    tests = listing(world, rng, knows_lengths)
    listed = tests[tests["q_value"] <= 0.1]
    return {
        "example with no effect has p > 0.05": (tests["p_value"][~tests["memorised"]] > 0.05).mean(),
        "true share of the examples at q ≤ 0.1": listed["memorised"].mean() if len(listed) else 1,
    }


def membership_case(name, world, effect):
    truths = {}

    def measure(world, rng):
        panel, _, _, is_after = world.draw(rng)
        panel.outcomes["loglik"] += effect * is_after
        return panel, measure_membership(panel, world.control)

    def trial(rng):
        if not truths:  # From a sample so large that its own error is negligible, and by other code.
            huge = World(**vars(world) | {"rows": 200_000, "controls": 200_000, "cohorts": 1, "batch_size": 1})
            members, others = np.split(huge.draw(np.random.default_rng(0))[0].outcomes["loglik"][:, 1], 2)
            others = (
                others if world.controls else huge.draw(np.random.default_rng(1))[0].outcomes["loglik"][:200_000, 1]
            )
            truths["auc"] = np.searchsorted(np.sort(others), members + effect).mean() / len(others)
            truths["before"] = np.searchsorted(np.sort(others), members).mean() / len(others)
            truths["tpr"] = (members + effect > np.quantile(others, 0.99)).mean()
        measured = measure(world, rng)[1]
        by_step, by_lag = (table[table["score"] == "loss"] for table in (measured.by_step, measured.by_lag))
        after, before = pd.concat([by_step[by_step["exposed"]], by_lag[by_lag["lag"] >= 0]]), by_lag[by_lag["lag"] < 0]
        return {
            "membership AUC": covers(after["lower"], after["upper"], truths["auc"]),
            "AUC before exposure": covers(before["lower"], before["upper"], truths["before"]),
            "true-positive rate": covers(after["tpr_lower"], after["tpr_upper"], truths["tpr"]),
        }

    return Case(name, trial, 300)


def groups_trial(world, shares, rng, by_batch=False):
    """Groups have trends of their own and the same mean effect, which is skewed wherever the noise is."""
    panel, lengths, _, is_after = world.draw(rng)
    group = rng.choice(len(shares), len(lengths), p=shares)
    group = group[panel.cluster] if by_batch else group
    effect = rng.exponential(2, len(lengths)) if world.skewed else np.full(len(lengths), 2.0)
    panel.outcomes["loglik"] += is_after * effect[:, None] + group[:, None] * panel.steps
    measured = group_effects(panel, list(contrasts(panel, world.control, final=False)), group, len(shares))
    table = measured.table
    return {
        "a group's effect": covers(table["lower"], table["upper"], 2),
        "difference between groups": covers(table["difference_lower"], table["difference_upper"], 0),
        "equal groups pass their test": None if np.isnan(measured.p_value) else measured.p_value > 0.05,
    }


HARD = World(ragged=True, skewed=True, batch_effect=0.7)
NOT_YET = World(controls=0, cohorts=4, rows=200, batch_effect=0.7, control="not_yet_treated")
LISTS = {
    "plain": World(),
    "unequal lengths": World(ragged=True),
    "skew": World(skewed=True),
    "batch effects": World(batch_effect=1),
    "slight batch effects": World(batch_effect=0.3),
    "lengths, skew and batches": HARD,
    "not-yet-trained controls": NOT_YET,
    "100 controls": World(controls=100, ragged=True),
}
CASES = [
    *(Case(name, partial(list_trial, world), 600) for name, world in LISTS.items()),
    Case("unknown lengths", partial(list_trial, HARD, knows_lengths=False), 600),
    membership_case("weak score", World(), 0.3),
    membership_case("AUC near 1", World(rows=30, controls=200), 5),
    membership_case("lengths, skew and batches", HARD, 2),
    membership_case("4 batches a cohort", World(rows=40, batch_effect=1), 2),
    membership_case("60 controls", World(controls=60), 2),
    membership_case("not-yet-trained controls", NOT_YET, 2),
    Case("two groups", partial(groups_trial, World(), [0.5, 0.5]), 500),
    Case("a rare, skewed group", partial(groups_trial, HARD, [0.6, 0.33, 0.07]), 500),
    Case("ten groups", partial(groups_trial, World(rows=200, skewed=True), [0.1] * 10), 500),
    Case("a group a batch", partial(groups_trial, World(batch_effect=1), [0.5, 0.5], by_batch=True), 500),
    Case("not-yet-trained controls", partial(groups_trial, NOT_YET, [0.7, 0.3]), 500),
]
