"""The `cohorts` sampler: rows for each checkpoint's cohort, and never-trained controls."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rotelab.data.order import Order, cohort_of
from rotelab.data.shuffle import priority, shuffled
from rotelab.errors import require
from rotelab.settings.sampler import CohortsConfig


def sample_cohorts(
    order: Order, steps: Sequence[int], sampler: CohortsConfig, seed: int, held_out: np.ndarray | None = None
) -> pd.DataFrame:
    """Columns: sequence, cohort, batch, exposures.

    Controls come from `held_out` if given, else from rows that training never used, else from rows
    that it used only after the last checkpoint. Rows seen by the first checkpoint have no baseline.
    """
    updates = order.updates
    cohort = cohort_of(updates, steps)
    parts = [_spread(order, updates[cohort == step], sampler.rows, sampler.batches, seed) for step in steps[1:]]
    trained = pd.concat(parts)
    require(len(trained), f"no row was first trained on between steps {steps[0]} and {steps[-1]}")

    pool = order.unseen if held_out is None else held_out
    if not len(pool):
        pool = _spread(order, updates[np.isnan(cohort)], sampler.held_out, None, seed)["sequence"].to_numpy()
    controls = pd.DataFrame({"sequence": shuffled(pool, seed, "held out")[: sampler.held_out], "exposures": 0})
    return label_cohorts(pd.concat([trained, controls]), steps)


def label_cohorts(sample: pd.DataFrame, steps: Sequence[int]) -> pd.DataFrame:
    """Adds `cohort` from `batch`. A row that no checkpoint has seen keeps neither."""
    cohort = cohort_of(sample["batch"].to_numpy(float, na_value=np.inf), steps)
    sample = sample.assign(cohort=cohort, batch=sample["batch"].where(~np.isnan(cohort)))
    sample = sample.astype({"cohort": "Int64", "batch": "Int64"}).sort_values("sequence", ignore_index=True)
    return sample[["sequence", "cohort", *sample.columns.drop(["sequence", "cohort"])]]


def _spread(order: Order, updates: np.ndarray, rows: int, most_batches: int | None, seed: int) -> pd.DataFrame:
    """One row from every batch before a second from any, since rows of a batch share its shock."""
    candidates = order.batches(shuffled(updates, seed, "batches")[: min(rows, most_batches or rows)])
    candidates = candidates.iloc[np.argsort(priority(candidates["sequence"].to_numpy(), seed, "rows"))]
    turn = candidates.groupby("batch").cumcount()
    return candidates.iloc[np.lexsort((priority(candidates["batch"].to_numpy(), seed, "batches"), turn))[:rows]]


def first_scored_step(sample: pd.DataFrame, steps: Sequence[int], leads: int | None) -> np.ndarray:
    """With `leads`, a cohort is scored from that many checkpoints before its base. Controls always are."""
    if leads is None:
        return np.full(len(sample), steps[0])
    base = np.searchsorted(steps, sample["cohort"].fillna(steps[0]).to_numpy(int)) - 1
    return np.asarray(steps)[np.maximum(base - leads, 0)]
