"""Reads a panel from a user's file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from rotelab.data.pile import from_published_statistics
from rotelab.settings.estimator import EstimatorConfig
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
    if last_step is not None and "step" in table:
        table = table[~(pd.to_numeric(table["step"], errors="coerce") > last_step)]
    if "seq_idx" in table and "sequence" not in table:
        note = "Read as Lesci et al.'s statistics: cohorts follow Pythia's order, and loglik is minus sup_seq."
        return PanelFile(from_published_statistics(table), estimator, (note,))
    return PanelFile(table, estimator, ())


def _in_lower_case(estimator: EstimatorConfig) -> EstimatorConfig:
    """Names columns as a file's are read."""
    outcome = estimator.outcome
    if outcome is not None:
        outcome = [str(name).lower() for name in ([outcome] if isinstance(outcome, str) else outcome)]
    return replace(estimator, outcome=outcome, cluster=estimator.cluster and estimator.cluster.lower())
