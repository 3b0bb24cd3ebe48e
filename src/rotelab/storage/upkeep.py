"""Shows what the cache holds, and prunes it."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from rotelab.errors import require_choice
from rotelab.storage.cache import KINDS, Cache


def show_and_prune(folder: str | None, prune: str | list[str] | None, unused_days: float) -> list[str]:
    """Deletes the kinds of entry that `prune` names and that have lain unused. Returns lines that list what is left."""
    asked = [prune] if isinstance(prune, str) else prune or []
    for kind in asked:
        require_choice("prune", kind, ("all", *KINDS))
    cache, since = Cache.at(folder), time.time() - 86_400 * unused_days
    lines = [f"The cache is in {cache.root}."]
    held = freed = 0
    for kind, purpose in KINDS.items():
        sizes = []
        for entry in cache.entries(kind):
            files = _file_statuses(entry)
            size = sum(file.st_size for file in files)
            unused = all(max(file.st_atime, file.st_mtime) <= since for file in files)
            if {kind, "all"} & set(asked) and unused and _delete(entry):
                freed += size
            else:
                sizes.append(size)
        held += sum(sizes)
        if sizes:
            lines.append(f"  {kind:<11}{len(sizes):>7,} {decimal(sum(sizes)):>10}  {purpose}")
    return [*lines, f"It holds {decimal(held)}." + (f" Pruning freed {decimal(freed)}." if asked else "")]


def _file_statuses(entry: Path) -> list[os.stat_result]:
    statuses = []
    for path in (entry, *entry.rglob("*")):
        with suppress(FileNotFoundError):  # A running job merges its shards.
            if path.is_file():
                statuses.append(path.stat())
    return statuses


def _delete(entry: Path) -> bool:
    """Deletes an entry, unless a job is making it."""
    try:
        with FileLock(entry.with_suffix(".lock"), timeout=0):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    except Timeout:
        return False
    return True
