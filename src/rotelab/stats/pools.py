"""Which sequences may serve as controls together.

Those marked in a panel's `validation` column come from outside the training order, so nothing makes
them comparable with its untrained sequences. Each kind gives its own estimate, and they are never pooled.
"""

from dataclasses import dataclass

import pandas as pd

from rotelab.errors import require
from rotelab.stats.columns import require_columns, steps_and_cohorts


@dataclass(frozen=True)
class Pool:
    """The trained sequences with one kind of control."""

    table: pd.DataFrame
    control: str
    name: str | None = None


def control_pools(panel: pd.DataFrame, control: str) -> list[Pool]:
    """Returns the pool that `control` asks for, then the other kind if the panel has validation sequences."""
    require_columns(panel, ["sequence", "step", "cohort"])
    if "validation" not in panel:
        return [Pool(panel, control)]
    require(panel["validation"].isin([0, 1]).all(), "the panel's validation column must be true or false")
    validation = panel["validation"].to_numpy(bool)
    if not validation.any():
        return [Pool(panel, control)]
    steps, _, cohort = steps_and_cohorts(panel)
    trained = cohort <= steps[-1]
    require(not (trained & validation).any(), "a sequence marked as validation has a cohort")
    # Sequences that were added to the last cohort as controls would outweigh the other cohorts.
    if "extra_control" in panel:
        trained &= ~panel["extra_control"].to_numpy(bool)
    pools = [
        Pool(panel[trained | validation], "never_treated", "validation sequences"),
        Pool(panel[~validation], "not_yet_treated"),
    ]
    return pools[::-1] if control == "not_yet_treated" else pools
