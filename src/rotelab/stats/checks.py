"""The checks of a profile's assumptions. Each returns None if the panel lacks what it needs."""

from dataclasses import replace

import numpy as np
from scipy import special

from rotelab.stats.tester import Test, Tester, any_of

FEWEST_CLUSTERS = 10  # In a pretended cohort.
ANCHORS = 3  # Early checkpoints from which a gain before training may be measured.
PERMUTATIONS = 3_999
OVERLAP_LEVELS = 20
# How many times the second cohort's final effect the first may have, from random and from trained weights.
SLACK_FROM_SCRATCH, SLACK_FINE_TUNED = 2, 4


def placebo(tester: Tester, seed: int) -> Test | None:
    """Gives controls cohorts at random, and tests their effect. Without held-out sequences, the last cohorts serve."""
    panel = tester.panel
    first = len(panel.sizes) - 1
    if not panel.has_never_treated and panel.scored.all():
        first = len(panel.sizes) * 3 // 4
    columns = np.flatnonzero(panel.scored[first, : panel.trained_at[first]])
    rows = np.arange(panel.rows()[first].start, len(panel.cluster))
    clusters, cluster = np.unique(panel.cluster[rows], return_inverse=True)
    cohorts = min(len(columns) - 1, len(clusters) // (2 * FEWEST_CLUSTERS))
    if cohorts < 1:
        return None
    place = np.random.default_rng(seed).permutation(len(clusters))[cluster]
    group = np.where(place % 2, cohorts, place // 2 % cohorts)
    order, steps = np.argsort(group, kind="stable"), panel.steps[columns]
    pretended = replace(
        panel,
        steps=steps,
        cohorts=np.append(steps[np.linspace(1, len(steps) - 1, cohorts).round().astype(int)], np.inf),
        sizes=np.bincount(group),
        scored=np.ones((cohorts + 1, len(steps)), bool),
        sequences=panel.sequences[rows[order]],
        cluster=cluster[order],
        outcomes={tester.outcome: panel.outcomes[tester.outcome][np.ix_(rows[order], columns)]},
    )
    tester = Tester(pretended, tester.outcome, tester.sign)
    return tester.wald(tester.mean_effects("never_treated")["instantaneous"].contrast)


def controls(tester: Tester) -> Test | None:
    """Tests the mean effect against held-out sequences, minus the same against not-yet-trained ones alone."""
    panel = tester.panel
    if not panel.has_never_treated or not panel.scored.all():
        return None
    trained_at, sizes = panel.trained_at[:-1], panel.sizes[:-1]
    steps = np.arange(trained_at[0], trained_at[-1])
    if not len(steps):
        return None
    seen = sizes * (trained_at <= steps[:, None])
    changes = np.zeros((len(steps), len(panel.steps)))
    np.subtract.at(changes.T, trained_at - 1, seen.T)
    changes[np.arange(len(steps)), steps] += seen.sum(axis=1)
    unseen = sizes - seen
    shares = np.column_stack([unseen / unseen.sum(axis=1, keepdims=True), -np.ones(len(steps))])
    return tester.wald(tester.from_weights(shares.T @ changes / seen.sum()))


def balance(tester: Tester) -> Test | None:
    """At the first step, tests cohorts against each other (Brown and Forsythe) and against held-out sequences."""
    panel, moments = tester.panel, tester.moments
    scored = panel.scored[:, 0] & np.isfinite(panel.cohorts)
    sizes, means = panel.sizes[scored], moments.means[scored, 0]
    squares = np.add.reduceat(moments.pieces[:, 0] ** 2, moments.bounds[:-1])[scored]
    expected = (1 - sizes / sizes.sum()) * squares / sizes
    between = against_held_out = None
    if len(sizes) > 1 and expected.sum() > tester.resolution**2:
        apart = means - np.average(means, weights=sizes)
        # The degrees of freedom are the design's, since estimated shares would move with the statistic.
        share = (1 - sizes / sizes.sum()) / (len(sizes) - 1)
        dof = 1 / (share**2 / moments.dof[scored]).sum()
        p = special.fdtrc(len(sizes) - 1, dof, sizes @ apart**2 / expected.sum())
        between = Test(float(p), tester.sign * float(apart[np.abs(apart).argmax()]))
    if panel.has_never_treated and panel.scored[-1, 0] and len(sizes):
        weights = np.zeros(moments.means.shape)
        weights[scored, 0], weights[-1, 0] = sizes / sizes.sum(), -1
        against_held_out = tester.wald(tester.from_weights(weights))
    return any_of(between, against_held_out)


def order(tester: Tester, *, one_sided: bool) -> Test | None:
    """Tests whether cohorts have gained on held-out sequences before the step at which the order trains on them.

    Under a wrong order such a gain grows with time, so later cohorts count more. It is measured from whichever
    early checkpoint gives the least noise, since an untrained model says nothing about a sequence.
    """
    panel = tester.panel
    if not panel.has_never_treated:
        return None
    groups, base = np.arange(len(panel.sizes) - 1), panel.trained_at[:-1] - 1
    candidates = []
    for earliest in range(min(ANCHORS, base.max())):
        anchor = earliest + (panel.scored[:-1] & panel.scored[-1])[:, earliest:].argmax(axis=1)
        horizon = np.maximum(base - anchor, 0)
        if horizon.any():
            share = panel.sizes[:-1] * horizon / (panel.sizes[:-1] @ horizon)
            weights = np.zeros(panel.scored.shape)
            weights[groups, base] += share
            weights[groups, anchor] -= share
            weights[-1] = -weights.sum(axis=0)
            contrast = tester.from_weights(weights)
            candidates.append((tester.interval(contrast)[1] / (share @ horizon), contrast))
    test = tester.wald(min(candidates, key=lambda candidate: candidate[0])[1]) if candidates else None
    return _above_zero(test) if test and one_sided else test


def first_cohort(tester: Tester, familiarity: np.ndarray | None) -> Test | None:
    """Tests whether the first cohort, which has no leads to show it, is unlike the other sequences.

    It is compared with them in its score at its base, and in `familiarity`, a number that each sequence's text
    alone gives. Its final effect must also lie between zero and a few times the second cohort's.
    """
    panel = tester.panel
    base = panel.trained_at[0] - 1
    others = panel.sizes * panel.scored[:, base] * (np.arange(len(panel.sizes)) > 0)
    weights = np.zeros(panel.scored.shape)
    weights[:, base] = -others / others.sum()
    weights[0, base] = 1
    tests = [tester.wald(tester.from_weights(weights)), _outlying_final_effect(tester)]
    if familiarity is not None:
        fixed = replace(panel, steps=panel.steps[:1], scored=np.ones((len(panel.sizes), 1), bool))
        text = Tester(replace(fixed, outcomes={"text": familiarity[:, None]}), "text", 1)
        tests.append(text.wald(text.from_weights(np.append(1, -panel.sizes[1:] / panel.sizes[1:].sum())[:, None])))
    return any_of(*tests)


def _outlying_final_effect(tester: Tester) -> Test | None:
    """Rejects only if the effect lies beyond both ends of its allowed range (an intersection-union test)."""
    panel = tester.panel
    end = panel.trained_at[-1] - 1
    if panel.trained_at[1] > end:
        return None
    effects = []
    for group in (0, 1):
        weights = np.zeros(panel.scored.shape)
        weights[np.ix_([group, -1], [end, panel.trained_at[group] - 1])] = [[1, -1], [-1, 1]]
        effects.append(tester.from_weights(weights))
    before, after = panel.outcomes[tester.outcome][panel.rows()[-1]][:, [panel.trained_at[0] - 1, end]].T
    is_fine_tuned = np.cov(before, after)[0, 1] > 0.25 * after.var()
    slack = SLACK_FINE_TUNED if is_fine_tuned else SLACK_FROM_SCRATCH
    from_zero, from_second = tester.wald(effects[0]), tester.wald(effects[0] - slack * effects[1])
    if not from_zero or not from_second:
        return None
    return Test(max(from_zero.p, from_second.p) if from_zero.size * from_second.size > 0 else 1.0, from_zero.size)


def leak(trained: np.ndarray, held_out: np.ndarray, seed: int) -> Test | None:
    """Tests whether held-out text overlaps trained text more than trained text overlaps itself.

    Each value is the share of one sequence's n-grams that other trained sequences hold. Overlaps can be rare, so
    this is a permutation test. Two copies of a passage decide each other's value, which at most doubles the variance.
    """
    trained, held_out = trained[~np.isnan(trained)], held_out[~np.isnan(held_out)]
    if not len(trained) or not len(held_out):
        return None
    levels = np.round(np.concatenate([held_out, trained]) * OVERLAP_LEVELS).astype(int)
    values, counts = np.unique(levels, return_counts=True)
    drawn = np.random.default_rng(seed).multivariate_hypergeometric(counts, len(held_out), PERMUTATIONS)
    expected = len(held_out) * levels.mean()
    observed = (levels[: len(held_out)].sum() - expected) / np.sqrt(2)
    as_large = np.count_nonzero(drawn @ values - expected >= observed)
    return Test((1 + as_large) / (1 + PERMUTATIONS), float(held_out.mean() - trained.mean()))


def _above_zero(test: Test) -> Test:
    return Test(test.p / 2 if test.size > 0 else 1 - test.p / 2, test.size)
