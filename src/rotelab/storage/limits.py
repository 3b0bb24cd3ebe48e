"""Refuses work that cannot fit this machine, before it starts. Each estimate is a lower bound."""

import shutil
from pathlib import Path

import psutil
from rich.filesize import decimal

from rotelab.errors import require


def require_memory(size: float, what: str, advice: str) -> None:
    total = psutil.virtual_memory().total
    require(size <= total, f"{what} needs {decimal(int(size))} of memory, and there is {decimal(total)}: {advice}")


def require_disk(folder: Path, size: float, what: str) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    require(
        size <= free,
        f"{what} needs {decimal(int(size))} of disk, and {existing} has {decimal(free)} free: "
        "make room (see `rotelab cache`), or choose another disk",
    )
