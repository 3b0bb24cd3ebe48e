"""Simulated panels with no effect, shared by the benchmarks and the tests."""

import numpy as np
import pandas as pd

NOISES = ("gaussian", "walk", "skewed", "skewed-walk", "skewed-slope", "shocked", "shocked-trained", "from-scratch")


def null_panel(rng, cohorts=40, rows=100, held_out=2000, noise="gaussian"):
    """Returns a panel with a cohort of `rows` sequences at each step but the first.

    `shocked` has ten batches a cohort, with a batch effect at each step. `from-scratch` is like a model that starts
    from random weights: the first checkpoint says nothing about a sequence, early steps are noisy, and the column
    `unigram` tells most of how hard a sequence is.
    """
    count, steps = cohorts * rows + held_out, cohorts + 1
    if noise.startswith("skewed") and noise != "skewed-slope":
        errors = rng.exponential(size=(count, steps)) - 1
    else:
        errors = rng.standard_normal((count, steps))
    if noise.endswith("walk"):
        errors = errors.cumsum(axis=1)
    if noise == "skewed-slope":  # Sequences improve at log-normal speeds.
        errors += rng.lognormal(0, 0.7, (count, 1)) * np.log1p(np.arange(steps))
    columns = {}
    if noise.startswith("shocked"):
        batch = np.arange(count) // (rows // 10)
        batched = np.arange(count) < (count if noise == "shocked" else cohorts * rows)
        errors += rng.standard_normal((batch[-1] + 1, steps))[batch] * batched[:, None]
        columns["batch"] = np.repeat(np.where(batched, batch, np.nan), steps)
    ease = rng.standard_normal((count, 1))
    if noise == "from-scratch":
        ease = rng.gamma(4, 0.5, (count, 1)) - 2
        columns["unigram"] = np.repeat(ease[:, 0] + 0.25 * rng.standard_normal(count), steps)
        errors = (0.2 * errors / np.sqrt(np.maximum(np.arange(steps), 1))).cumsum(axis=1)
        errors[:, 0] *= 0.1
        ease = ease * (1 - 0.4 ** np.arange(steps))
    cohort = np.concatenate([np.repeat(np.arange(1, steps), rows), np.full(held_out, np.nan)])
    return pd.DataFrame(
        {
            "sequence": np.repeat(np.arange(count), steps),
            "step": np.tile(np.arange(steps), count) * 1000,
            "cohort": np.repeat(cohort, steps) * 1000,
            "loglik": (errors + ease + np.sqrt(np.arange(steps))).ravel(),
            **columns,
        }
    )


def covers_zero(table):
    """Says whether every interval of a table holds zero."""
    return not ((table["lower"] > 0) | (table["upper"] < 0)).any()
