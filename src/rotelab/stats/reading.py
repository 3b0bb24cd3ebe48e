"""Reads an estimate's tables so that up means more memorised."""

import pandas as pd

from rotelab.stats.estimate import Estimate

QUANTITIES = {"instantaneous": "instantaneous", "persistent": "simple", "residual": "residual"}  # Their aggregations.


def oriented(table: pd.DataFrame, outcome: str, sign: int) -> pd.DataFrame:
    """Returns one outcome's rows times `sign`, which swaps the bounds and leaves the standard error."""
    rows = table[table["outcome"] == outcome]
    if sign > 0:
        return rows
    return rows.assign(effect=0 - rows["effect"], lower=0 - rows["upper"], upper=0 - rows["lower"])


def cells_of(result: Estimate, outcome: str) -> pd.DataFrame:
    """Returns one outcome's cells."""
    return oriented(result.cells, outcome, result.sign(outcome))


def levels(result: Estimate, outcome: str, aggregation: str) -> pd.DataFrame:
    """Returns an aggregation's row for each cohort, lag or step."""
    rows = oriented(result.aggregates, outcome, result.sign(outcome))
    return rows[(rows["aggregation"] == aggregation) & rows["level"].notna()]


def overall(result: Estimate, outcome: str, aggregation: str) -> pd.Series:
    """Returns an aggregation's mean over its levels."""
    rows = oriented(result.aggregates, outcome, result.sign(outcome))
    return rows[(rows["aggregation"] == aggregation) & rows["level"].isna()].iloc[0]


def significant(table: pd.DataFrame) -> pd.Series:
    """Marks the rows whose band excludes zero."""
    return (table["lower"] > 0) | (table["upper"] < 0)


def treated(cells: pd.DataFrame) -> pd.Series:
    """Marks the cells after training. The others are placebos."""
    return cells["step"] >= cells["cohort"]
