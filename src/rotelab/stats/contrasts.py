"""Every cell of a profile, as a linear contrast of group totals.

A contrast is a row of a sparse matrix. Its column k (T + 1) + t is the weight that one sequence of
group k has at step t, and column k (T + 1) + T weighs the sequence's mere presence, which matters
only when group sizes are taken as random. Effects, variances and bootstrap draws are then products
with that matrix, and an aggregate is one more row. Pooled controls add K more blocks of columns: see `pooled`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from rotelab.errors import InputError, require
from rotelab.stats.panel import Panel
from rotelab.storage.limits import require_memory

BYTES_PER_CELL = 600
MAX_WEIGHTS = 50_000_000  # Where each pooled group is written out.


@dataclass(frozen=True)
class Cells:
    """Which cells a profile has, and whom each compares.

    Axes: C cells, K groups. `group`, `at` and `base` index the panel's groups and steps.
    """

    group: np.ndarray  # C
    at: np.ndarray  # C
    base: np.ndarray  # C; equal to `at` in a difference, and in the reference cell of a universal base
    first_control: np.ndarray  # C: its controls are the groups from this one on
    # C x K, or C x 2K with pools. The first C entries are 1/n for each cohort, and the rest -1/n for its controls.
    weights: sparse.coo_array
    labels: pd.DataFrame  # C rows: cohort, step

    def contrast(self, steps: int, column: np.ndarray | int, scale: np.ndarray | float = 1) -> sparse.csr_array:
        """Returns treated minus control at one column per cell."""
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
    count = len(treated) * trained_at[last]
    require_memory(count * BYTES_PER_CELL, f"a profile of {count:,} cells", "keep fewer checkpoints")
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
    is_pooled = panel.scored.all() and (first_control < last).any()
    return _cells(panel, group, at, base, first_control, is_pooled=bool(is_pooled))


def without_pools(panel: Panel, cells: Cells) -> Cells:
    """Returns the same cells, with a weight written out for each group of controls."""
    return _cells(panel, cells.group, cells.at, cells.base, cells.first_control)


def cells_at(panel: Panel, group: np.ndarray, at: np.ndarray) -> Cells:
    """Returns the given cells, each with DiD's varying base and the last group as its control."""
    base = np.maximum(np.minimum(at, panel.trained_at[group]) - 1, 0)
    return _cells(panel, group, at, base, np.full(len(group), len(panel.sizes) - 1))


def _cells(
    panel: Panel,
    group: np.ndarray,
    at: np.ndarray,
    base: np.ndarray,
    first_control: np.ndarray,
    *,
    is_pooled: bool = False,
) -> Cells:
    sizes, every = panel.sizes, np.arange(len(group))
    if is_pooled:
        # A placebo's cohort is untrained too, and is taken out of its pool again.
        inside = np.flatnonzero(group >= first_control)
        cell, block = np.append(every, inside), np.append(len(sizes) + first_control, group[inside])
        sign = np.append(np.ones(len(every)), -np.ones(len(inside)))
        sizes = np.append(sizes, np.cumsum(sizes[::-1])[::-1])
    else:
        counts = len(sizes) - first_control
        require(
            counts.sum() <= MAX_WEIGHTS,
            f"{len(group):,} cells and their control groups are past the limit of {MAX_WEIGHTS:,} weights: keep fewer "
            "checkpoints, or use never-treated controls",
        )
        cell = np.repeat(every, counts)
        block = len(sizes) - (np.cumsum(counts)[cell] - np.arange(len(cell)))
        usable = (block != group[cell]) & panel.scored[block, at[cell]] & panel.scored[block, base[cell]]
        cell, block, sign = cell[usable], block[usable], np.ones(usable.sum())
    values = np.append(1 / sizes[group], -sign / np.bincount(cell, sign * sizes[block])[cell])
    weights = sparse.coo_array((values, (np.append(every, cell), np.append(group, block))), (len(group), len(sizes)))
    labels = pd.DataFrame({"cohort": panel.cohorts[group], "step": panel.steps[at]})
    return Cells(group, at, base, first_control, weights, labels)


def _require_scored(panel: Panel, group: np.ndarray, at: np.ndarray, member: np.ndarray, needed: np.ndarray) -> None:
    """Refuses the first cell whose `member` group was not scored at its `needed` step."""
    for cell in np.flatnonzero(~panel.scored[member, needed])[:1]:
        raise InputError(
            f"the effect on {panel.name_of(group[cell])} at step {panel.steps[at[cell]]:.15g} needs "
            f"{panel.name_of(member[cell])} at step {panel.steps[needed[cell]]:.15g}, which the panel lacks"
        )


def centring(cells: Cells, totals: np.ndarray, differenced: bool) -> sparse.csr_array:
    """Returns R did's weights on presence, which centre a cohort on its mean and its controls on their pool's.

    `totals` has a row for each block of a contrast's columns.
    """
    cell, block = cells.weights.coords
    parts = cells.weights.data * (totals[block, cells.at[cell]] - differenced * totals[block, cells.base[cell]])
    count, steps = len(cells.at), totals.shape[1] - 1
    controls = -np.bincount(cell[count:], parts[count:], count)
    return cells.contrast(steps, steps, -np.append(parts[:count], controls[cell[count:]]))
