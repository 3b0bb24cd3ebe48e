"""Which optimizer step used which sequence. Steps count from 1, and checkpoint N has seen steps 1 to N."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from rotelab.errors import require
from rotelab.storage.cache import digest
from rotelab.storage.tables import file_format, read_table

Ids = np.ndarray | range  # The Pile has too many to list.


def cohort_of(step: np.ndarray, checkpoints: Sequence[int] | np.ndarray) -> np.ndarray:
    """The first checkpoint that has seen each optimizer step, and NaN where none has."""
    return np.append(np.asarray(checkpoints, float), np.nan)[np.searchsorted(checkpoints, step)]


def pick(ids: Ids, places: np.ndarray) -> np.ndarray:
    """The ids at these places."""
    return ids.start + places if isinstance(ids, range) else ids[places]


class Order(Protocol):
    """A training order."""

    @property
    def steps(self) -> np.ndarray:
        """The optimizer steps that used a new sequence, ascending."""

    @property
    def last_step(self) -> int:
        """The last optimizer step that it covers."""

    @property
    def unseen(self) -> np.ndarray:
        """Sequences that no step used."""

    def first_step(self, sequence: np.ndarray) -> np.ndarray:
        """The step that first used each sequence. It is infinite for one that none used."""

    def batches(self, steps: np.ndarray) -> pd.DataFrame:
        """The sequences that these steps were the first to use: sequence, batch (the step), exposures."""

    def seen_by(self, step: int | None) -> Ids:
        """The sequences that steps 1 to `step` used, once for each exposure. None stands for the last step."""

    def exposures(self, sequence: np.ndarray) -> pd.DataFrame:
        """Every use of these sequences, in order of step: sequence, step."""

    def has_digest(self, wanted: str) -> bool:
        """Whether it is the order with this `LoggedOrder.digest`, or begins with it."""


@dataclass(frozen=True)
class SequentialOrder:
    """The file's own order: `count` sequences, taken `batch_size` at a time."""

    count: int
    batch_size: int

    @property
    def steps(self) -> np.ndarray:
        return np.arange(1, self.last_step + 1)

    @property
    def last_step(self) -> int:
        return -(-self.count // self.batch_size)

    @property
    def unseen(self) -> np.ndarray:
        return np.empty(0, np.int64)

    def first_step(self, sequence: np.ndarray) -> np.ndarray:
        sequence = np.asarray(sequence, np.int64)
        return np.where((sequence >= 0) & (sequence < self.count), sequence // self.batch_size + 1, np.inf)

    def batches(self, steps: np.ndarray) -> pd.DataFrame:
        sequence = ((steps.astype(np.int64)[:, None] - 1) * self.batch_size + np.arange(self.batch_size)).ravel()
        sequence = sequence[sequence < self.count]
        return pd.DataFrame({"sequence": sequence, "batch": sequence // self.batch_size + 1, "exposures": 1})

    def seen_by(self, step: int | None) -> Ids:
        return range(self.count if step is None else min(self.count, step * self.batch_size))

    def exposures(self, sequence: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"sequence": sequence, "step": self.first_step(sequence)})
        return table[np.isfinite(table["step"])].astype(np.int64).sort_values("step", kind="stable")

    def has_digest(self, wanted: str) -> bool:
        return wanted in _digests(self.table())

    def table(self) -> pd.DataFrame:
        """Lists the order."""
        sequence = np.arange(self.count)
        return order_table(sequence // self.batch_size + 1, sequence)


class LoggedOrder:
    """An order table, with the columns step and sequence, over a corpus of `count` sequences."""

    def __init__(self, table: pd.DataFrame, count: int) -> None:
        self.table = table if table["step"].is_monotonic_increasing else table.sort_values("step", kind="stable")
        seen = table.groupby("sequence")["step"].agg(batch="min", exposures="size").reset_index()
        self.first = seen.sort_values("batch", kind="stable")
        self.steps = self.first["batch"].unique()
        self.last_step = int(table["step"].max())
        self.unseen = np.setdiff1d(np.arange(count), seen["sequence"], assume_unique=True)

    @classmethod
    def from_batches(cls, batches: np.ndarray, count: int) -> LoggedOrder:
        """Makes the order of an array of [steps, batch size]."""
        return cls(order_table(np.repeat(np.arange(len(batches)) + 1, batches.shape[1]), batches.ravel()), count)

    @property
    def digest(self) -> str:
        """A hash of which step used which sequence."""
        return next(_digests(self.table))

    def has_digest(self, wanted: str) -> bool:
        return wanted in _digests(self.table)

    def first_step(self, sequence: np.ndarray) -> np.ndarray:
        return self.first.set_index("sequence")["batch"].astype(float).reindex(sequence, fill_value=np.inf).to_numpy()

    def batches(self, steps: np.ndarray) -> pd.DataFrame:
        return self.first[self.first["batch"].isin(steps)]

    def seen_by(self, step: int | None) -> Ids:
        return self.table["sequence"].to_numpy()[self.table["step"].to_numpy() <= (np.inf if step is None else step)]

    def exposures(self, sequence: np.ndarray) -> pd.DataFrame:
        return self.table.loc[self.table["sequence"].isin(sequence), ["sequence", "step"]]


class MergedOrder(LoggedOrder):
    """An order in which a copy stands for its original. `originals` holds that number for each sequence."""

    def __init__(self, table: pd.DataFrame, originals: np.ndarray) -> None:
        super().__init__(table.assign(sequence=originals[table["sequence"]]), len(originals))
        self.originals, self.unseen = originals, self.unseen[originals[self.unseen] == self.unseen]

    def first_step(self, sequence: np.ndarray) -> np.ndarray:
        return super().first_step(self.originals[sequence])

    def exposures(self, sequence: np.ndarray) -> pd.DataFrame:
        asked = pd.DataFrame({"sequence": self.originals[sequence], "asked": sequence}).drop_duplicates()
        return self.table.merge(asked).assign(sequence=lambda uses: uses["asked"])[["sequence", "step"]]


def _digests(table: pd.DataFrame) -> Iterator[str]:
    """The digest of the whole order, and then of the order up to each earlier step."""
    hashes = pd.util.hash_pandas_object(table[["step", "sequence"]].astype(np.int64), index=False).to_numpy()
    ends = np.flatnonzero(np.diff(table["step"], append=-1))
    return (digest(int(total)) for total in hashes.cumsum()[ends[::-1]])


def order_table(step: np.ndarray, sequence: np.ndarray) -> pd.DataFrame:
    """The table of these exposures, which come in order of step: step, slot, sequence."""
    slot = np.arange(len(step)) - np.searchsorted(step, step)
    return pd.DataFrame({"step": step, "slot": slot, "sequence": sequence}, dtype=np.int64)


def unpack_order(table: pd.DataFrame, row: np.ndarray) -> pd.DataFrame:
    """Turns an order of packed rows into one of the sequences in them. `row` holds each sequence's row."""
    held = pd.DataFrame({"row": row, "sequence": np.arange(len(row))})
    joined = table[["step"]].assign(row=table["sequence"]).merge(held, on="row").sort_values("step", kind="stable")
    return order_table(joined["step"].to_numpy(), joined["sequence"].to_numpy())


def read_order(given: Any, count: int) -> pd.DataFrame:
    """Checks an order table: a file, a DataFrame or dict of columns, or the sequences of each step in turn."""
    name = str(given) if isinstance(given, str | Path) else "the order"
    if isinstance(given, str | Path):
        require(file_format(Path(given)) != "npy", f"{given} is an array, but an order is a table of step and sequence")
        table = read_table(Path(given).expanduser(), ["sequence"])
    elif isinstance(given, Mapping) and "step" not in given:
        table = pd.Series(given, name="sequence").explode().dropna().infer_objects().rename_axis("step").reset_index()
    elif hasattr(given, "keys"):
        table = pd.DataFrame(given)
    else:
        batches = [np.asarray(batch) for batch in given]
        require(
            batches and all(batch.ndim == 1 for batch in batches),
            "an order is a table of step and sequence, or a list with the sequence numbers of each step",
        )
        step = np.repeat(np.arange(len(batches)) + 1, list(map(len, batches)))
        table = pd.DataFrame({"step": step, "sequence": np.concatenate([batch for batch in batches if len(batch)])})
    for column in ("step", "sequence"):
        require(column in table, f"{name} has no column {column!r}")
        whole = table[column].dtype.kind in "iuf" and table[column].notna().all() and not (table[column] % 1).any()
        require(whole and len(table), f"{column} in {name} must be a whole number in every row")
    require(
        table["step"].min() >= 1,
        f"step in {name} is the optimizer step, counted from 1, but it has {table['step'].min()}",
    )
    outside = table["sequence"][~table["sequence"].between(0, count - 1)].tolist()
    require(not outside, f"{name} names sequences {outside[:3]}, but the corpus has sequences 0 to {count - 1}")
    return table[["step", "sequence"]].astype(np.int64)
