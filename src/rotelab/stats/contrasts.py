"""Every cell of a profile, as a linear contrast of group totals.

A contrast is a row of a sparse matrix. Its column k (T + 1) + t is the weight that one sequence of
group k has at step t, and column k (T + 1) + T weighs the sequence's mere presence, which matters
only when group sizes are taken as random. Effects, variances and bootstrap draws are then products
with that matrix, and an aggregate is one more row.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from rotelab.errors import InputError, require
from rotelab.stats.panel import Panel

MAX_WEIGHTS = 50_000_000


@dataclass(frozen=True)
class Cells:
    """Which cells a profile has, and whom each compares.

    Axes: C cells, K groups. `group`, `at` and `base` index the panel's groups and steps.
    """

    group: np.ndarray  # C
    at: np.ndarray  # C
    base: np.ndarray  # C; equal to `at` in a difference, and in the reference cell of a universal base
    weights: sparse.coo_array  # C x K: 1/n for the cohort, -1/n for each of its pooled controls
    labels: pd.DataFrame  # C rows: cohort, step

    def contrast(self, steps: int, column: np.ndarray | int, scale: np.ndarray | float = 1) -> sparse.csr_array:
        """Returns treated minus control at one column a cell."""
        cell, group = self.weights.coords
        columns = group.astype(np.int64) * (steps + 1) + np.broadcast_to(column, self.at.shape)[cell]
        shape = (self.weights.shape[0], self.weights.shape[1] * (steps + 1))
        return sparse.csr_array((self.weights.data * scale, (cell, columns)), shape=shape)


def lay_out_cells(panel: Panel, *, differenced: bool, control: str, base_period: str) -> Cells:
    """Chooses each cell's base and controls, as Callaway and Sant'Anna (2021) do.

    Without never-trained sequences the last cohort serves only as a control, up to its own base. In a panel with
    gaps, a cell exists where its cohort was scored, and pools the controls that were.
    """
    last = len(panel.cohorts) - 1
    trained_at = panel.trained_at
    require(trained_at[0] < trained_at[last], "the panel has no controls: all cohorts begin at one step")
    treated = np.flatnonzero(trained_at < trained_at[last])
    pooled = last - treated + 1 if control == "not_yet_treated" else 2
    require(
        np.sum(pooled * np.ones_like(treated)) * trained_at[last] <= MAX_WEIGHTS,
        f"{len(treated):,} cohorts by {trained_at[last]:,} steps is past the limit of {MAX_WEIGHTS:,} "
        "cell-by-group weights: keep fewer checkpoints, or use never-treated controls",
    )
    group, at = (axis.ravel() for axis in np.meshgrid(treated, np.arange(trained_at[last]), indexing="ij"))

    own_base = trained_at[group] - 1
    placebo = at <= own_base
    base = at if not differenced else np.where(placebo & (base_period == "varying"), at - 1, own_base)
    # Every cohort needs its instantaneous and its residual cell.
    required = ~placebo & ((at == trained_at[group]) | (at == trained_at[last] - 1))
    keep = required | ((base >= 0) & panel.scored[group, at] & panel.scored[group, base])
    group, at, base = group[keep], at[keep], base[keep]
    for member in (group, np.full(len(group), last)):
        _require_scored(panel, group, at, member, base)
        _require_scored(panel, group, at, member, at)

    first_control = np.full(len(group), last)
    if control == "not_yet_treated":
        first_control = np.searchsorted(trained_at, np.maximum(at, base), side="right")
    return _cells(panel, group, at, base, first_control)


def cells_at(panel: Panel, group: np.ndarray, at: np.ndarray) -> Cells:
    """Returns the given cells, each with DiD's varying base and the last group as its control."""
    base = np.maximum(np.minimum(at, panel.trained_at[group]) - 1, 0)
    return _cells(panel, group, at, base, np.full(len(group), len(panel.sizes) - 1))


def _cells(panel: Panel, group: np.ndarray, at: np.ndarray, base: np.ndarray, first_control: np.ndarray) -> Cells:
    sizes = panel.sizes
    counts = len(sizes) - first_control
    cell = np.repeat(np.arange(len(group)), counts)
    member = len(sizes) - (np.cumsum(counts)[cell] - np.arange(len(cell)))
    usable = (member != group[cell]) & panel.scored[member, at[cell]] & panel.scored[member, base[cell]]
    cell, member = cell[usable], member[usable]
    pool = np.bincount(cell, sizes[member])
    values = np.concatenate([1 / sizes[group], -1 / pool[cell]])
    coords = np.concatenate([np.arange(len(group)), cell]), np.concatenate([group, member])
    weights = sparse.coo_array((values, coords), shape=(len(group), len(sizes)))
    return Cells(group, at, base, weights, pd.DataFrame({"cohort": panel.cohorts[group], "step": panel.steps[at]}))


def _require_scored(panel: Panel, group: np.ndarray, at: np.ndarray, member: np.ndarray, needed: np.ndarray) -> None:
    """Refuses the first cell whose `member` group was not scored at its `needed` step."""
    for cell in np.flatnonzero(~panel.scored[member, needed])[:1]:
        raise InputError(
            f"the effect on {panel.name_of(group[cell])} at step {panel.steps[at[cell]]:.15g} needs "
            f"{panel.name_of(member[cell])} at step {panel.steps[needed[cell]]:.15g}, which the panel lacks"
        )


def pooling_influence(panel: Panel, cells: Cells, means_KT: np.ndarray, differenced: bool) -> sparse.csr_array:
    """Returns R did's extra term for pooled controls: how far each control group lies from the pool's mean."""
    cell, member = cells.weights.coords
    change = means_KT[member, cells.at[cell]] - differenced * means_KT[member, cells.base[cell]]
    is_control = member != cells.group[cell]
    pool = np.bincount(cell, -cells.weights.data * panel.sizes[member] * change * is_control)
    steps = len(panel.steps)
    return cells.contrast(steps, steps, (change - pool[cell]) * is_control)
