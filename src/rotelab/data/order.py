"""Which update first used which row. Updates count from 1, and checkpoint N has seen updates 1 to N."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from rotelab.errors import require
from rotelab.storage.cache import digest
from rotelab.storage.tables import read_table


def cohort_of(update: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """The first checkpoint that has seen each update, and NaN where none has."""
    return np.append(np.asarray(steps, float), np.nan)[np.searchsorted(steps, update)]


class Order(Protocol):
    @property
    def updates(self) -> np.ndarray:
        """Those that used a new row, ascending."""

    @property
    def unseen(self) -> np.ndarray:
        """Rows that no update used."""

    def update_of(self, sequence: np.ndarray) -> np.ndarray:
        """Infinite for a row that no update used."""

    def batches(self, updates: np.ndarray) -> pd.DataFrame:
        """The rows that these updates were the first to use: sequence, batch (the update), exposures."""


@dataclass(frozen=True)
class SequentialOrder:
    """The file's own order, which is too long to list for the Pile."""

    rows: int
    batch_size: int

    @property
    def updates(self) -> np.ndarray:
        return np.arange(1, -(-self.rows // self.batch_size) + 1)

    @property
    def unseen(self) -> np.ndarray:
        return np.empty(0, np.int64)

    def update_of(self, sequence: np.ndarray) -> np.ndarray:
        return np.asarray(sequence, np.int64) // self.batch_size + 1

    def batches(self, updates: np.ndarray) -> pd.DataFrame:
        sequence = ((updates.astype(np.int64)[:, None] - 1) * self.batch_size + np.arange(self.batch_size)).ravel()
        sequence = sequence[sequence < self.rows]
        return pd.DataFrame({"sequence": sequence, "batch": self.update_of(sequence), "exposures": 1})


class LoggedOrder:
    """An order table, with the columns step and sequence."""

    def __init__(self, table: pd.DataFrame, rows: int) -> None:
        self.table = table
        seen = table.groupby("sequence")["step"].agg(batch="min", exposures="size").reset_index()
        self.first = seen.sort_values("batch", kind="stable")
        self.updates = self.first["batch"].unique()
        self.unseen = np.setdiff1d(np.arange(rows), seen["sequence"], assume_unique=True)

    @property
    def digest(self) -> str:
        pairs = self.table[["step", "sequence"]].astype(np.int64)
        return digest(int(pd.util.hash_pandas_object(pairs, index=False).sum()))

    def update_of(self, sequence: np.ndarray) -> np.ndarray:
        return self.first.set_index("sequence")["batch"].astype(float).reindex(sequence, fill_value=np.inf).to_numpy()

    def batches(self, updates: np.ndarray) -> pd.DataFrame:
        return self.first[self.first["batch"].isin(updates)]


def read_order(path: Path, rows: int) -> LoggedOrder:
    table = read_table(path, ["sequence"])
    for name in ("step", "sequence"):
        require(name in table, f"the order table {path} has no column {name!r}")
        whole = table[name].dtype.kind in "iu" and table[name].notna().all()
        require(whole and len(table), f"{name} in {path} must be a whole number in every row")
    require(
        table["step"].min() >= 1,
        f"step in {path} is the update, counted from 1, but it has {table['step'].min()}",
    )
    outside = table["sequence"][~table["sequence"].between(0, rows - 1)].tolist()
    require(not outside, f"{path} names sequences {outside[:3]}, but the corpus has rows 0 to {rows - 1}")
    return LoggedOrder(table, rows)


def order_table(batches: np.ndarray) -> pd.DataFrame:
    update, slot = np.indices(batches.shape).reshape(2, -1)
    return pd.DataFrame({"step": update + 1, "slot": slot, "sequence": batches.ravel()})
