"""A checked panel: an array of sequences by checkpoints for each outcome, grouped by cohort."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.errors import InputError, require
from rotelab.stats.columns import numbers, per_sequence, require_columns, steps_and_cohorts


@dataclass(frozen=True)
class Panel:
    """Scores in wide form. Sequences are sorted by group and then by id, so the input's order changes nothing.

    Axes: N sequences, T steps, K groups, V covariates. A group is a cohort, or the never-trained sequences
    (cohort inf).
    """

    steps: np.ndarray  # T, ascending
    cohorts: np.ndarray  # K, ascending
    sizes: np.ndarray  # K
    scored: np.ndarray  # K x T: whether the group was scored at the step
    sequences: np.ndarray  # N, their ids
    cluster: np.ndarray  # N, numbered from 0
    outcomes: dict[str, np.ndarray]  # each N x T, and 0 where it was not scored
    covariates: np.ndarray  # N x V
    notes: tuple[str, ...] = ()

    @property
    def group(self) -> np.ndarray:
        """N: each sequence's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def trained_at(self) -> np.ndarray:
        """K: the index of the first step that has seen each group, or T if none has."""
        return np.searchsorted(self.steps, self.cohorts)

    @property
    def has_never_treated(self) -> bool:
        """Whether the last group is the never-trained sequences."""
        return bool(np.isinf(self.cohorts[-1]))

    def rows(self) -> list[slice]:
        """Returns each group's part of the axis N."""
        return [slice(stop - size, stop) for size, stop in zip(self.sizes, np.cumsum(self.sizes), strict=True)]

    def name_of(self, group: int) -> str:
        """Returns a group's name in messages."""
        return "the never-trained group" if np.isinf(self.cohorts[group]) else f"cohort {self.cohorts[group]:.15g}"

    def resolution(self, outcome: str) -> float:
        """Returns the standard error that rounding alone could give."""
        values = self.outcomes[outcome]
        return float(3e-8 * values.std(axis=0).max() + 1e-12 * np.abs(values).max())


def build_panel(
    table: pd.DataFrame, outcomes: Sequence[str], cluster: str | None, covariates: Sequence[str] = ()
) -> Panel:
    """Checks a long table and reshapes it. Every fault is refused by sequence and step."""
    require_columns(table, ["sequence", "step", "cohort", *outcomes, *([cluster] if cluster else []), *covariates])
    row, ids = pd.factorize(table["sequence"], sort=True)
    if row.min() < 0:
        raise InputError(f"a row of step {table['step'].iloc[row.argmin()]} has no sequence")
    steps, column, labels = steps_and_cohorts(table)

    cohort = per_sequence(table, "cohort", labels, row)
    cohorts, group = np.unique(cohort, return_inverse=True)
    scored = np.zeros((len(cohorts), len(steps)), bool)
    scored[group[row], column] = True
    _require_complete(row, column, ids, steps, scored, group)

    early = cohort <= steps[0]
    notes = []
    if early.any():
        notes.append(
            f"{early.sum():,} sequences were already trained on at the first checkpoint, "
            f"step {steps[0]:.15g}. They have no baseline and are left out."
        )
    # A cohort beyond the last checkpoint is untrained throughout the panel.
    cohort = np.where(cohort > steps[-1], np.inf, cohort)
    order = np.argsort(cohort, kind="stable")[early.sum() :]
    cohorts, starts, sizes = np.unique(cohort[order], return_index=True, return_counts=True)
    require(np.isfinite(cohorts).any(), "no sequence in the panel is first trained on between two of its steps")
    require(len(cohorts) > 1, "the panel has no controls: it needs never-trained sequences or a second cohort")

    wide = {}
    for name in outcomes:
        values = np.zeros((len(ids), len(steps)))
        values[row, column] = numbers(table, name)
        wide[name] = values[order]
    clusters = _clusters(table, cluster, row)[order] if cluster else np.arange(len(order))
    fixed = [per_sequence(table, name, numbers(table, name), row)[order] for name in covariates]
    return Panel(
        steps=steps,
        cohorts=cohorts,
        sizes=sizes,
        scored=np.logical_and.reduceat(scored[group[order]], starts),
        sequences=ids.to_numpy()[order],
        cluster=np.unique(clusters, return_inverse=True)[1],
        outcomes=wide,
        covariates=np.reshape(fixed, (len(fixed), len(order))).T,
        notes=tuple(notes),
    )


def _clusters(table: pd.DataFrame, name: str, row: np.ndarray) -> np.ndarray:
    """Numbers each sequence's cluster. A sequence with no label is its own."""
    codes = per_sequence(table, name, pd.factorize(table[name], sort=True)[0], row)
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def _require_complete(
    row: np.ndarray, column: np.ndarray, ids: pd.Index, steps: np.ndarray, scored: np.ndarray, group: np.ndarray
) -> None:
    """Refuses a sequence unless it has, once each, the steps at which its cohort was scored."""
    suspects = np.flatnonzero(np.bincount(row) != scored.sum(axis=1)[group])
    if not len(suspects):
        suspects = np.flatnonzero(np.bincount(row * len(steps) + column) > 1) // len(steps)
    if not len(suspects):
        return
    suspect = suspects[0]
    seen = np.bincount(column[row == suspect], minlength=len(steps))
    if seen.max() > 1:
        raise InputError(f"sequence {ids[suspect]} is repeated at step {steps[seen.argmax()]:.15g}")
    hole = (scored[group[suspect]] & (seen == 0)).argmax()
    raise InputError(f"the panel has a hole: sequence {ids[suspect]} has no row at step {steps[hole]:.15g}")
