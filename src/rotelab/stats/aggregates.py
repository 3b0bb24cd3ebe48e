"""Averages of a profile's cells. The first four are those of R did's `aggte`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from rotelab.stats.contrasts import Cells, cells_at
from rotelab.stats.panel import Panel


@dataclass(frozen=True)
class Aggregates:
    """Each aggregate as weights on the cells. Axes: A aggregates, C cells, K groups."""

    labels: pd.DataFrame  # A rows: aggregation, level (NaN: overall)
    weights: sparse.csr_array  # A x C
    size_influence: sparse.csr_array  # A x K: how each moves when a group gains one sequence
    coverage: pd.DataFrame  # A rows: cells, possible_cells. It has no columns if every treated cell is there.

    @property
    def families(self) -> list[np.ndarray]:
        """What shares a simultaneous band, as rows of `with_cells`: the cells, and each aggregation's levels."""
        count, levels = self.weights.shape[1], self.labels.dropna().groupby("aggregation").groups.values()
        return [np.arange(count), *(count + index.to_numpy() for index in levels)]

    @property
    def with_cells(self) -> sparse.csr_array:
        """(C + A) x C: each cell by itself, and then the aggregates."""
        return sparse.vstack([sparse.eye_array(self.weights.shape[1]), self.weights], format="csr")


@dataclass(frozen=True)
class _Items:
    """Cells, or averages of them, on their way to being averaged."""

    level: np.ndarray
    group: np.ndarray  # meaningful while each item belongs to one cohort
    weights: sparse.csr_array
    size_influence: sparse.csr_array


def aggregate(panel: Panel, cells: Cells, effects: np.ndarray) -> Aggregates:
    """Lays out the averages of `cells`. `effects` enters only the influence of the cohort sizes, not the weights."""
    averages = _average(panel, cells, effects)
    groups, steps = np.unique(cells.group), np.arange(cells.at.max() + 1)
    possible = steps >= panel.trained_at[groups, None]
    if possible.sum() == np.sum(cells.at >= panel.trained_at[cells.group]):
        return averages
    row, at = np.nonzero(possible | (steps >= cells.at.min()))
    full = _average(panel, cells_at(panel, groups[row], at), np.zeros(len(at)))
    counts = averages.labels.merge(full.labels.assign(possible_cells=np.diff(full.weights.indptr)), how="left")
    return replace(
        averages, coverage=counts.assign(cells=np.diff(averages.weights.indptr))[["cells", "possible_cells"]]
    )


def _average(panel: Panel, cells: Cells, effects: np.ndarray) -> Aggregates:
    cohort, step = cells.labels["cohort"].to_numpy(), cells.labels["step"].to_numpy()
    treated = step >= cohort
    first_treated = cells.at == np.searchsorted(panel.steps, cohort)
    no_influence = sparse.csr_array((len(cohort), len(panel.sizes)))
    every = _Items(cohort, cells.group, sparse.eye_array(len(cohort), format="csr"), no_influence)

    def average(items: _Items, chosen: np.ndarray, by: np.ndarray | None, *, by_size: bool) -> _Items:
        index = np.flatnonzero(chosen)
        key = np.full(len(index), np.nan) if by is None else by[index]
        level, first, into = np.unique(key, return_index=True, return_inverse=True)
        group = items.group[index]
        size = panel.sizes[group] if by_size else np.ones(len(index))
        total = np.bincount(into, size)[into]
        mean = sparse.csr_array((size / total, (into, index)), shape=(len(level), len(chosen)))
        influence = mean @ items.size_influence
        if by_size:
            values = items.weights @ effects
            pull = (values[index] - (mean @ values)[into]) / total
            influence += sparse.csr_array((pull, (into, group)), shape=influence.shape)
        return _Items(level, group[first], mean @ items.weights, influence)

    def overall(levels: _Items, *, by_size: bool, since: float = -np.inf) -> list[_Items]:
        return [levels, average(levels, levels.level >= since, None, by_size=by_size)]

    def per_cohort(chosen: np.ndarray) -> list[_Items]:
        return overall(average(every, chosen, cohort, by_size=False), by_size=True)

    lag = step - cohort
    if (lag % 1).any():  # Or 0.3 - 0.2 and 0.2 - 0.1 would be two lags.
        lag = lag.round(12 - int(np.log10(np.abs(step).max())))
    events = average(every, np.ones_like(treated), lag, by_size=True)
    parts = {
        "event": overall(events, by_size=False, since=0),
        "cohort": per_cohort(treated),
        "calendar": overall(average(every, treated, step, by_size=True), by_size=False),
        "simple": [average(every, treated, None, by_size=True)],
        "instantaneous": per_cohort(first_treated),
        "residual": per_cohort(treated & (cells.at == cells.at[treated].max())),
    }
    named = [(name, items) for name, group in parts.items() for items in group]
    return Aggregates(
        labels=pd.DataFrame(
            {
                "aggregation": [name for name, items in named for _ in items.level],
                "level": np.concatenate([items.level for _, items in named]),
            }
        ),
        weights=sparse.vstack([items.weights for _, items in named], format="csr"),
        size_influence=sparse.vstack([items.size_influence for _, items in named], format="csr"),
        coverage=pd.DataFrame(),
    )
