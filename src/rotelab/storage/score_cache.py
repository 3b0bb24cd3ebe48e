"""Per-row results in append-only shards, so that a killed job loses only what it had not yet written."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from rotelab.storage.cache import atomic

FLUSH_SECONDS = 2


@dataclass(frozen=True)
class ScoreCache:
    """A shard is named by its own hash. One that does not match is passed over, and its rows redone."""

    folder: Path

    def lookup(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which keys are known, and the values of those."""
        shards = [shard for path in sorted(self.folder.glob("[!.]*.npy")) if (shard := _read(path)) is not None]
        if not shards:
            return np.zeros(len(keys), bool), np.empty(0)
        records = np.concatenate(shards)
        # Sorting whole keys is slow. Their first eight bytes nearly always decide the order.
        order = np.argsort(records["key"].astype("S8").view(">u8"), kind="stable")
        ordered = records["key"][order]
        if (ordered[1:] < ordered[:-1]).any():
            order = np.argsort(records["key"], kind="stable")
            ordered = records["key"][order]
        at = np.minimum(np.searchsorted(ordered, keys), len(order) - 1)
        known = ordered[at] == keys
        return known, records["value"][order[at[known]]]

    def missing(self, keys: np.ndarray) -> np.ndarray:
        """The position of each distinct key that is not known."""
        absent = np.flatnonzero(~self.lookup(keys)[0])
        return absent[np.sort(np.unique(keys[absent], return_index=True)[1])]

    @contextmanager
    def recording(self) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
        """Takes keys and values. Writes them every few seconds, and when the work ends or fails."""
        held: list[tuple[np.ndarray, np.ndarray]] = []
        flushed = time.monotonic()

        def record(keys: np.ndarray, values: np.ndarray) -> None:
            nonlocal held, flushed
            held.append((keys, values))
            if time.monotonic() - flushed > FLUSH_SECONDS:
                self._write(held)
                held, flushed = [], time.monotonic()

        try:
            yield record
        finally:
            if held:
                self._write(held)

    def _write(self, batches: list[tuple[np.ndarray, np.ndarray]]) -> None:
        keys, values = (np.concatenate(part) for part in zip(*batches, strict=True))
        records = np.empty(len(keys), [("key", keys.dtype), ("value", values.dtype, values.shape[1:])])
        records["key"], records["value"] = keys, values
        np.save(content := io.BytesIO(), records)
        with atomic(self.folder / f"{xxhash.xxh3_128_hexdigest(content.getbuffer())}.npy") as draft:
            draft.write_bytes(content.getbuffer())


def _read(path: Path) -> np.ndarray | None:
    content = path.read_bytes()
    return np.load(io.BytesIO(content)) if xxhash.xxh3_128_hexdigest(content) == path.stem else None
