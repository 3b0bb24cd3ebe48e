"""Refuses work that cannot fit this machine, before it starts. Each estimate is a lower bound."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil
from rich.filesize import decimal

from rotelab.errors import require

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """Returns the bytes that this process may have: the machine's, or less in a container or a SLURM job."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's cgroup and those above it, in version 1 and version 2."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # A container sees its own cgroup at the root, whatever the path says.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if (limit := _read(CGROUP_ROOT / controllers / folder / name).strip()).isdigit():
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # No such cgroup, or not Linux.
        return ""


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuses `what` if it needs more bytes than this process may have."""
    total = memory_limit()
    require(size <= total, f"{what} needs {decimal(int(size))} of memory, and there is {decimal(total)}: {advice}")


def require_disk(folder: Path, size: float, what: str) -> None:
    """Refuses `what` if it needs more bytes than are free on the disk of `folder`."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    require(
        size <= free,
        f"{what} needs {decimal(int(size))} of disk, and {existing} has {decimal(free)} free: "
        "make room (see `rotelab cache`), or choose another disk",
    )
