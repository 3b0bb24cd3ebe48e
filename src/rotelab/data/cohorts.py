"""The `cohorts` sampler: sequences for each checkpoint's cohort, and never-trained controls."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rotelab.data.order import Ids, Order, cohort_of
from rotelab.data.shuffle import drawn_from, priority, shuffled
from rotelab.errors import require
from rotelab.settings.sampler import CohortsConfig


def sample_cohorts(
    order: Order, steps: Sequence[int], sampler: CohortsConfig, seed: int, held_out: Ids | None = None
) -> pd.DataFrame:
    """Draws the sample. Columns: sequence, cohort, batch, exposures.

    Controls come from `held_out` if given, else from sequences that training never used, else from those
    that it used only after the last checkpoint, else from the last cohort, which is then sampled to their number.
    Sequences seen by the first checkpoint have no baseline.
    """
    optimizer_steps = order.steps
    cohort = cohort_of(optimizer_steps, steps)
    parts = [_spread(order, optimizer_steps[cohort == step], sampler.rows, sampler.batches, seed) for step in steps[1:]]
    trained = pd.concat(parts)
    require(len(trained), f"no sequence was first trained on between steps {steps[0]} and {steps[-1]}")

    pool = order.unseen if held_out is None else held_out
    if not len(pool):
        pool = _spread(order, optimizer_steps[np.isnan(cohort)], sampler.held_out, None, seed)["sequence"].to_numpy()
    if not len(pool) and sampler.held_out > sampler.rows:
        last = _spread(order, optimizer_steps[cohort == np.nanmax(cohort)], sampler.held_out, sampler.batches, seed)
        trained = pd.concat([trained, last]).drop_duplicates("sequence")
    controls = pd.DataFrame({"sequence": drawn_from(pool, sampler.held_out, seed, "held out"), "exposures": 0})
    return label_cohorts(pd.concat([trained, controls]), steps)


def label_sequences(order: Order, steps: Sequence[int], ids: np.ndarray) -> pd.DataFrame:
    """Gives these sequences their cohorts. Those that the first checkpoint had seen have no base, and are left out."""
    first = order.first_step(ids)
    exposures = order.exposures(ids)["sequence"].value_counts().reindex(ids, fill_value=0).to_numpy()
    table = pd.DataFrame(
        {"sequence": ids, "batch": np.where(np.isfinite(first), first, np.nan), "exposures": exposures}
    )
    return label_cohorts(table[cohort_of(first, steps) != steps[0]], steps)


def label_cohorts(sample: pd.DataFrame, steps: Sequence[int]) -> pd.DataFrame:
    """Adds `cohort` from `batch`. A sequence that no checkpoint has seen keeps neither."""
    cohort = cohort_of(sample["batch"].to_numpy(float, na_value=np.inf), steps)
    sample = sample.assign(cohort=cohort, batch=sample["batch"].where(~np.isnan(cohort)))
    sample = sample.astype({"cohort": "Int64", "batch": "Int64"}).sort_values("sequence", ignore_index=True)
    return sample[["sequence", "cohort", *sample.columns.drop(["sequence", "cohort"])]]


def _spread(order: Order, steps: np.ndarray, rows: int, most_batches: int | None, seed: int) -> pd.DataFrame:
    """Takes one sequence from every batch before a second from any, since those of a batch share its effect."""
    candidates = order.batches(shuffled(steps, seed, "batches")[: min(rows, most_batches or rows)])
    candidates = candidates.iloc[np.argsort(priority(candidates["sequence"].to_numpy(), seed, "rows"))]
    turn = candidates.groupby("batch").cumcount()
    return candidates.iloc[np.lexsort((priority(candidates["batch"].to_numpy(), seed, "batches"), turn))[:rows]]
