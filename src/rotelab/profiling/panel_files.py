"""Reads a panel from a user's file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from rotelab.data.pile import from_published_statistics
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.directions import direction_of
from rotelab.storage.tables import read_table


@dataclass(frozen=True)
class PanelFile:
    """A long panel as it was understood, and the estimator's settings in terms of its columns."""

    table: pd.DataFrame
    estimator: EstimatorConfig
    notes: tuple[str, ...]


def read_panel(
    path: Path,
    estimator: EstimatorConfig,
    columns: Mapping[str, str | None] | None = None,
    last_step: int | None = None,
) -> PanelFile:
    """Reads a panel, or Lesci et al.'s published statistics, up to `last_step`.

    `columns` maps our column names to the file's. Estimate with the returned settings, not with the given ones.
    """
    renames = {ours: theirs for ours, theirs in (columns or {}).items() if theirs}
    estimator = _in_lower_case(estimator)
    table = read_table(path, ["sequence", "seq_idx"], renames, labels=["sequence", "batch", str(estimator.cluster)])
    estimator = _with_directions(estimator, renames)
    if last_step is not None and "step" in table:
        table = table[~(pd.to_numeric(table["step"], errors="coerce") > last_step)]
    if "seq_idx" in table and "sequence" not in table:
        note = "Read as Lesci et al.'s statistics: cohorts follow Pythia's order, and loglik is minus sup_seq."
        return PanelFile(from_published_statistics(table), estimator, (note,))
    return PanelFile(table, estimator, ())


def _in_lower_case(estimator: EstimatorConfig) -> EstimatorConfig:
    """Names columns as a file's are read."""
    outcome, direction, covariates = estimator.outcome, estimator.direction, estimator.covariates
    if outcome is not None:
        outcome = [str(name).lower() for name in ([outcome] if isinstance(outcome, str) else outcome)]
    if isinstance(direction, dict):
        direction = {str(name).lower(): way for name, way in direction.items()}
    return replace(
        estimator,
        outcome=outcome,
        cluster=estimator.cluster and estimator.cluster.lower(),
        direction=direction,
        covariates=covariates and [str(name).lower() for name in covariates],
    )


def _with_directions(estimator: EstimatorConfig, renames: dict[str, str]) -> EstimatorConfig:
    """Lets a renamed outcome keep the direction of its name in the file, such as loss."""
    if isinstance(estimator.direction, str):
        return estimator
    stated = dict(estimator.direction or {})
    for ours, theirs in renames.items():
        direction = stated.pop(theirs.lower(), None) or direction_of(theirs)
        if direction_of(ours) and direction not in (None, direction_of(ours)):
            stated.setdefault(ours, direction)
    return replace(estimator, direction=stated or None)
