"""Reads an estimate's tables so that up means more memorised."""

import pandas as pd

from rotelab.stats.estimate import Estimate
from rotelab.stats.panel import ORIENTATION

QUANTITIES = {"instantaneous": "instantaneous", "persistent": "simple", "residual": "residual"}  # Their aggregations.


def oriented(table: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """One outcome's rows. Turning the sign swaps the bounds and leaves the standard error."""
    rows = table[table["outcome"] == outcome]
    if ORIENTATION.get(outcome, 1) > 0:
        return rows
    return rows.assign(effect=-rows["effect"], lower=-rows["upper"], upper=-rows["lower"])


def cells_of(result: Estimate, outcome: str) -> pd.DataFrame:
    """One outcome's cells, with up meaning more memorised."""
    return oriented(result.cells, outcome)


def significant(table: pd.DataFrame) -> pd.Series:
    return (table["lower"] > 0) | (table["upper"] < 0)


def levels(result: Estimate, outcome: str, aggregation: str) -> pd.DataFrame:
    rows = oriented(result.aggregates, outcome)
    return rows[(rows["aggregation"] == aggregation) & rows["level"].notna()]


def overall(result: Estimate, outcome: str, aggregation: str) -> pd.Series:
    rows = oriented(result.aggregates, outcome)
    return rows[(rows["aggregation"] == aggregation) & rows["level"].isna()].iloc[0]


def treated(cells: pd.DataFrame) -> pd.Series:
    return cells["step"] >= cells["cohort"]
