"""The log of what each optimizer step consumed: a file for each rank, written a step at a time.

A record is a header and then either the sequences' numbers, or their lengths and their tokens, a masked token as its
bitwise complement. A record that a kill cut short is ignored, and so is a step that some rank did not finish.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.data.order import order_table
from rotelab.data.sequences import Sequences

HEADER = struct.Struct("<qqqqdd")  # Step, ranks, sequences, tokens (-1 for numbers), learning rate, loss.
NUMBERED = -1


@dataclass(frozen=True)
class Record:
    """What one rank consumed in one optimizer step."""

    step: int
    ranks: int
    lr: float
    loss: float
    consumed: Sequences | np.ndarray  # The sequences themselves, or their numbers in a corpus.


@dataclass(frozen=True)
class LoggedSteps:
    """All that the finished steps consumed."""

    order: pd.DataFrame  # step, slot, sequence
    history: pd.DataFrame  # step, loss, lr
    sequences: Sequences | None  # Each distinct one, in order of first use. None: the log holds numbers.


def append_record(folder: Path, rank: int, record: Record) -> None:
    """Adds a record to a rank's file."""
    consumed = record.consumed
    if isinstance(consumed, Sequences):
        tokens = consumed.tokens.astype("<i4")
        parts = [
            consumed.lengths.astype("<i8"),
            tokens if consumed.mask is None else np.where(consumed.mask, tokens, ~tokens),
        ]
    else:
        parts = [consumed.astype("<i8")]
    size = len(parts[1]) if len(parts) > 1 else NUMBERED
    header = HEADER.pack(record.step, record.ranks, len(consumed), size, record.lr, record.loss)
    with (folder / f"rank{rank}.bin").open("ab") as file:
        file.write(b"".join([header, *(part.tobytes() for part in parts)]))


def cut_log(folder: Path, step: int) -> None:
    """Drops the records after `step`, from which training is about to go on."""
    for path in folder.glob("rank*.bin"):
        os.truncate(path, max((end for record, end in _records(path) if record.step <= step), default=0))


def read_log(folder: Path) -> LoggedSteps:
    """Reads the steps from 1 on that every rank finished."""
    paths = sorted(folder.glob("rank*.bin"), key=lambda path: int(path.stem.removeprefix("rank")))
    every = sorted((record for path in paths for record, _ in _records(path)), key=lambda record: record.step)
    records: list[Record] = []
    for expected, (step, group) in enumerate(groupby(every, lambda record: record.step), 1):
        ranks = list(group)
        if step != expected or len(ranks) != ranks[0].ranks:
            break
        records += ranks
    history = pd.DataFrame([(r.step, r.loss, r.lr) for r in records], columns=["step", "loss", "lr"])
    step = np.repeat(history["step"].to_numpy(np.int64), [len(record.consumed) for record in records])
    parts = [record.consumed for record in records if isinstance(record.consumed, Sequences)]
    if parts:
        numbers, sequences = number_distinct(Sequences.concatenate(parts))
    else:
        numbers, sequences = np.concatenate([step[:0], *(np.asarray(record.consumed) for record in records)]), None
    return LoggedSteps(order_table(step, numbers), history.drop_duplicates("step", ignore_index=True), sequences)


def number_distinct(sequences: Sequences) -> tuple[np.ndarray, Sequences]:
    """Numbers the distinct sequences in order of first appearance. Returns each one's number, and the distinct ones."""
    _, firsts, which = np.unique(sequences.keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[which], sequences.take(np.sort(firsts))


def _records(path: Path) -> Iterator[tuple[Record, int]]:
    """Each whole record, and the byte at which it ends."""
    content, at = path.read_bytes(), 0
    while at + HEADER.size <= len(content):
        step, ranks, count, size, lr, loss = HEADER.unpack_from(content, at)
        start = at + HEADER.size
        at = start + 8 * count + 4 * max(size, 0)
        if at > len(content) or step < 1 or count < 0:
            return
        consumed: Sequences | np.ndarray = np.frombuffer(content, "<i8", count, start)
        if size != NUMBERED:
            tokens = np.frombuffer(content, "<i4", size, start + 8 * count)
            mask = tokens >= 0
            consumed = Sequences.from_lengths(np.where(mask, tokens, ~tokens), consumed, None if mask.all() else mask)
        yield Record(step, ranks, lr, loss, consumed), at
