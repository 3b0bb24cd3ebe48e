"""Gives each of a launcher's jobs on one machine a GPU of its own, by locks that last as long as its process."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass

from filelock import BaseFileLock, Timeout

from rotelab.storage.cache import Cache


@dataclass
class _Process:
    cache: Cache | None = None
    device: int = 0
    lock: BaseFileLock | None = None


_this = _Process()


def share_devices(cache: Cache) -> None:
    """Marks this process as one of several that a launcher has started."""
    _this.cache = cache


def is_launched() -> bool:
    """Says whether other jobs may be using the machine's other GPUs."""
    return _this.cache is not None


def own_device(count: int) -> int:
    """Returns which of the `count` GPUs that it can see this process uses. A lone job takes the first."""
    if _this.cache and count > 1 and _this.lock is None:
        _this.device, _this.lock = least_used(count, _this.cache)
    return _this.device


def least_used(count: int, cache: Cache) -> tuple[int, BaseFileLock]:
    """Takes a GPU that no job has, or else one that only one has, and so on. Returns its number and the held lock."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    sharers = 0
    while True:
        for number, name in enumerate(names):
            with suppress(Timeout):
                lock = cache.lock("downloads", ["device", platform.node(), name.strip(), sharers])
                lock.acquire(timeout=0)
                return number, lock
        sharers += 1
