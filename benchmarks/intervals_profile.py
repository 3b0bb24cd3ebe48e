"""The intervals of one profile, on panels whose true effect is known."""

from functools import partial

import numpy as np
import pandas as pd
from interval_cases import Case, covers
from simulate import null_panel

import rotelab
from rotelab.data.design import scoring_design
from rotelab.stats.truth import TwinPair, mean_truth

EFFECT = 0.3
LOG_STEPS = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1000, 2000])


def with_effect(panel):
    return panel.assign(loglik=panel["loglik"] + EFFECT * (panel["step"] >= panel["cohort"]))


def log_spaced(panel):
    """Gives a panel of 12 cohorts Pythia's first steps. A cohort has a batch a step, so the first have one."""
    index = (panel["cohort"].fillna(0) // 1000).astype(int)
    batch = LOG_STEPS[index] - panel["sequence"] % np.diff(LOG_STEPS)[index - 1]
    trained = panel["cohort"].notna()
    cohort = pd.Series(LOG_STEPS[index]).where(trained)
    return panel.assign(step=LOG_STEPS[panel["step"] // 1000], cohort=cohort, batch=batch.where(trained))


def thinned(panel):
    """Keeps what the sparse design scores. The panel is in the order of `null_panel`."""
    return panel[scoring_design(panel.drop_duplicates("sequence"), panel["step"].unique(), "sparse").ravel()]


def last_cohort_as_control(panel):
    return panel.fillna({"cohort": panel["cohort"].max()})


def own_did(panel):
    """A user's estimator that gives DiD's cells."""
    return rotelab.estimate(panel, draws=0).cells


def all_hold(table, truth):
    share = covers(table["lower"], table["upper"], truth)
    return None if share is None else share == 1


def profile_trial(rng, noise, shape=(12, 100, 1000), changes=(), prefix="", **options):
    panel = null_panel(rng, *shape, noise)
    for change in changes:
        panel = change(panel)
    result = rotelab.estimate(with_effect(panel), seed=int(rng.integers(1 << 31)), **options)
    cells, aggregates = result.cells, result.aggregates
    truth = EFFECT * ~((aggregates["aggregation"] == "event") & (aggregates["level"] < 0))
    held = {"band over cells": all_hold(cells, EFFECT * (cells["step"] >= cells["cohort"]))}
    levels, means = aggregates.dropna(subset="level"), aggregates[aggregates["level"].isna()].set_index("aggregation")
    bands = [all_hold(rows, truth[rows.index]) for _, rows in levels.groupby("aggregation")]
    held["band over an aggregation's levels"] = np.mean(bands)
    for name, aggregation in {"instantaneous": "instantaneous", "persistent": "simple", "residual": "residual"}.items():
        held[f"{name} mean"] = covers(means["lower"][aggregation], means["upper"][aggregation], EFFECT)
    return {f"{prefix}{kind}": value for kind, value in held.items()}


def truth_trial(rng, repeats, batches, symmetric):
    """A cohort's 40 slots come from `batches` batches, each with its own effect, and gains are skewed."""
    steps, truths = np.arange(7), []
    slots = pd.DataFrame({"sequence": range(240), "reserve": range(240, 480), "cohort": np.repeat(steps[1:], 40)})
    slots["batch"] = slots.index // (40 // batches)
    after = steps >= slots[["cohort"]].to_numpy()
    for _ in range(repeats):
        run, twin = (0.1 * rng.standard_normal((600, 7)) + rng.standard_normal(7) for _ in range(2))
        for scores, trained in ((run, slice(240)), (twin, slice(240, 480))):
            of_batch = 0.05 * rng.standard_normal((6 * batches, 1))[slots["batch"]]
            scores[trained] += after * (EFFECT * rng.gamma(4, 1 / 4, (240, 1)) + of_batch)
        truths.append(TwinPair(slots, np.arange(480, 600), pd.DataFrame(run), pd.DataFrame(twin), symmetric).truth())
    table = mean_truth(truths, "loglik")
    return {"the truth's band": all_hold(table, EFFECT * (table["step"] >= table["cohort"]))}


def profile(name, noise, trials=300, **options):
    return Case(name, partial(profile_trial, noise=noise, **options), trials)


NOT_YET = {"control": "not_yet_treated"}
CUSTOM = {"method": own_did, "prefix": "custom estimator: "}
ADJUSTED = {"method": "adjusted", "prefix": "adjusted: "}
SPARSE = {"shape": (24, 60, 600), "prefix": "sparse: "}
CASES = [
    profile("Gaussian", "gaussian"),
    profile("skewed walk", "skewed-walk"),
    profile("batch effects", "shocked-trained"),
    profile("noisy early cohorts", "from-scratch"),
    profile("log-spaced steps", "from-scratch", changes=[log_spaced]),
    profile("not-yet controls", "from-scratch", shape=(12, 100, 0), **NOT_YET),
    profile("20 a cohort, skewed", "skewed-slope", shape=(12, 20, 60)),
    profile("40 cohorts", "skewed-walk", shape=(40, 50, 500), trials=200),
    profile("diff", "from-scratch", method="diff"),
    profile("efficient", "from-scratch", method="efficient"),
    profile("custom, Gaussian", "gaussian", trials=200, **CUSTOM),
    profile("custom, skewed", "skewed", trials=200, **CUSTOM),
    profile("custom, batch effects", "shocked-trained", trials=200, **CUSTOM),
    profile("adjusted, noisy early cohorts", "from-scratch", **ADJUSTED),
    profile("adjusted, 30 controls", "from-scratch", shape=(12, 30, 30), **ADJUSTED),
    profile("adjusted, not-yet controls", "from-scratch", changes=[last_cohort_as_control], **ADJUSTED),
    profile("sparse, skewed walk", "skewed-walk", changes=[thinned], **SPARSE),
    profile("sparse, not-yet controls", "from-scratch", changes=[last_cohort_as_control, thinned], **SPARSE),
    Case("3 twins", partial(truth_trial, repeats=3, batches=40, symmetric=True)),
    Case("one twin, 5 batches a cohort", partial(truth_trial, repeats=1, batches=5, symmetric=True)),
    Case("one twin, one-sided truth", partial(truth_trial, repeats=1, batches=20, symmetric=False)),
]
