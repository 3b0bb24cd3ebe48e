"""Keeps per-sequence results in shards, so that a killed job loses only what it had not yet written."""

import io
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

from rotelab.storage.cache import atomic

FLUSH_SECONDS = 2
MOST_SMALL_SHARDS = 16
LARGE_SHARD_BYTES = 1 << 25  # A shard this large is never merged again.
_SHARD = re.compile(r"[0-9a-f]{32}\.npy")


@dataclass(frozen=True)
class ScoreCache:
    """A folder of values by key, which any number of jobs may read and add to at once.

    A shard is named by its own hash. One that does not match is passed over, and its values are computed again.
    Small shards are merged as they pile up. The merged one is in place before they go, so a reader needs no lock.
    """

    folder: Path
    _verified: set[tuple[str, int, int, int]] = field(default_factory=set, compare=False, repr=False)

    def lookup(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns which keys are known, and the values of those."""
        self._compact()
        shards: dict[str, np.ndarray | None] = {}
        # A shard that vanished was merged into one that a later listing shows.
        while unread := [name for name in self._names() if name not in shards]:
            for name in unread:
                with suppress(FileNotFoundError):
                    shards[name] = self._read(name)
        whole = [shard for _, shard in sorted(shards.items()) if shard is not None]
        if not whole:
            return np.zeros(len(keys), bool), np.empty(0)
        records = np.concatenate(whole)
        order = _key_order(records["key"])
        ordered = records["key"][order]
        at = np.minimum(np.searchsorted(ordered, keys), len(order) - 1)
        known = ordered[at] == keys
        return known, records["value"][order[at[known]]]

    def missing(self, keys: np.ndarray) -> np.ndarray:
        """Returns the position of each distinct key that is not known."""
        absent = np.flatnonzero(~self.lookup(keys)[0])
        return absent[np.sort(np.unique(keys[absent], return_index=True)[1])]

    @contextmanager
    def recording(self) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
        """Yields a function that takes keys and values. They are written every few seconds, and when the work ends."""
        held: list[np.ndarray] = []
        flushed = time.monotonic()

        def record(keys: np.ndarray, values: np.ndarray) -> None:
            nonlocal held, flushed
            if len(keys):
                held.append(np.empty(len(keys), [("key", keys.dtype), ("value", values.dtype, values.shape[1:])]))
                held[-1]["key"], held[-1]["value"] = keys, values
            if held and time.monotonic() - flushed > FLUSH_SECONDS:
                self._write(np.concatenate(held))
                held, flushed = [], time.monotonic()
                self._compact()

        try:
            yield record
        finally:
            if held:
                self._write(np.concatenate(held))

    def _names(self) -> list[str]:
        """The listing's own types are used, so that a shard that has just been merged away is still named."""
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            return sorted(entry.name for entry in entries if _SHARD.fullmatch(entry.name) and entry.is_file())
        return []

    def _read(self, name: str) -> np.ndarray | None:
        """A shard's records, or None if it is damaged. It is hashed again only once it has changed."""
        with (self.folder / name).open("rb") as file:
            status = os.fstat(file.fileno())
            stamp = name, status.st_size, status.st_ctime_ns, status.st_ino
            if stamp not in self._verified:
                if f"{xxhash.xxh3_128_hexdigest(file.read())}.npy" != name:
                    return None
                self._verified.add(stamp)
                file.seek(0)
            return np.load(file)

    def _write(self, records: np.ndarray, durably: bool = False) -> str:
        np.save(content := io.BytesIO(), records)
        name = f"{xxhash.xxh3_128_hexdigest(content.getbuffer())}.npy"
        with atomic(self.folder / name) as draft, draft.open("wb") as file:
            file.write(content.getbuffer())
            if durably:
                file.flush()
                os.fsync(file.fileno())
        return name

    def _compact(self) -> None:
        """Merges small shards. It is left for later if another job is at it, or the disk is full or read-only."""
        if len(self._names()) <= MOST_SMALL_SHARDS:
            return
        with suppress(OSError), FileLock(self.folder / ".merging.lock", timeout=0):
            sizes = {name: (self.folder / name).stat().st_size for name in self._names()}
            small = [name for name, size in sizes.items() if size < LARGE_SHARD_BYTES]
            if len(small) > MOST_SMALL_SHARDS:
                groups = np.cumsum([sizes[name] for name in small]) // (2 * LARGE_SHARD_BYTES)
                for group in np.unique(groups):
                    self._merge([small[at] for at in np.flatnonzero(groups == group)])

    def _merge(self, names: list[str]) -> None:
        shards = [shard for name in names if (shard := self._read(name)) is not None]
        merged = None
        if shards:
            records = np.concatenate(shards)
            merged = self._write(records[_key_order(records["key"])], durably=True)
        for name in names:
            if name != merged:
                (self.folder / name).unlink(missing_ok=True)


def _key_order(keys: np.ndarray) -> np.ndarray:
    """Returns the order of the keys. Their first eight bytes nearly always decide it, and sort much faster."""
    order = np.argsort(keys.astype("S8").view(">u8"), kind="stable")
    ordered = keys[order]
    return np.argsort(keys, kind="stable") if (ordered[1:] < ordered[:-1]).any() else order
