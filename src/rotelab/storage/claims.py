"""Writes into a folder that users write to as well, replacing only what rotelab can show that it wrote.

Files are made in a hidden subfolder, their signatures are recorded there, and only then are they renamed into place.
So whenever a job is killed, everything that it has placed is on record, and a file that was edited since is not.
"""

import math
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from rotelab.errors import InputError, require
from rotelab.storage.cache import digest, file_digest, read_json, write_json

STATE = ".rotelab-job"
STATE_ENTRIES = ("lock", "written.json", "work", ".draft-*")
LARGEST_HASHED = 1 << 24

Writer = Callable[[Path], object]  # Writes a file or a folder at the path that it is given.


@dataclass(frozen=True)
class Claim:
    """A folder, and the record of what rotelab has placed in it."""

    folder: Path

    @property
    def scratch(self) -> Path:
        """A folder on the same disk, which is deleted when the claim ends."""
        return self.folder / STATE / "work" / "scratch"

    @property
    def record(self) -> dict[str, list[str]]:
        """The signatures that each entry may have, if it is rotelab's."""
        path = self.folder / STATE / "written.json"
        return read_json(path) if path.exists() else {}

    def wrote(self, name: str) -> bool:
        """Whether rotelab placed this entry, and nobody has changed it since."""
        signatures, path = self.record.get(name), self.folder / name
        return signatures is not None and os.path.lexists(path) and _signature(path) in signatures

    def require_free(self, patterns: Collection[str]) -> None:
        """Refuses the folder if an entry that is not rotelab's matches one of the patterns."""
        self._refuse([name for name in _matching(self.folder, patterns) if not self.wrote(name)])

    def publish(self, writers: Mapping[str, Writer], replaceable: Collection[str] = ()) -> None:
        """Has every writer make its entry, and then places them in order. If one is in the way, none is placed.

        `replaceable` names entries that the caller knows to be rotelab's, though they are not on record.
        """
        drafts = self.folder / STATE / "work" / "drafts"
        drafts.mkdir(exist_ok=True)
        for name, write in writers.items():
            require_plain_name(name)
            write(drafts / name)
        present = [name for name in writers if os.path.lexists(self.folder / name)]
        foreign = [name for name in present if name not in replaceable and not self.wrote(name)]
        self._refuse([name for name in foreign if not _same_content(self.folder / name, drafts / name)])

        placed, record = [name for name in writers if name not in foreign], self.record
        for name in placed:  # What is being replaced stays on record, as a kill may leave either.
            versions = [drafts / name, self.folder / name] if name in present else [drafts / name]
            record[name] = [_signature(path) for path in versions]
        write_json(self.folder / STATE / "written.json", record)
        for name in placed:
            if (self.folder / name).is_dir():  # In one step, as a half-deleted folder would not match its record.
                (self.folder / name).rename(drafts / f".replaced-{name}")
            (drafts / name).replace(self.folder / name)
        shutil.rmtree(drafts)

    def _refuse(self, names: Sequence[str]) -> None:
        require(
            not names,
            f"{self.folder} holds {', '.join(names[:3])}, which could be overwritten, and rotelab cannot show that "
            "it wrote that: move it away, or choose another folder",
        )


@contextmanager
def claim(folder: Path, check: Callable[[Claim], None], finished_by: str | None = None) -> Iterator[Claim]:
    """Holds a folder for one job. `check` may refuse it, and the folder is then left as it was.

    The record is deleted once the folder holds the file `finished_by`.
    """
    state, claimed = folder / STATE, Claim(folder)
    if os.path.lexists(state):
        is_ours = state.is_dir() and _matching(state, STATE_ENTRIES) == _matching(state, ["*"])
        require(is_ours and not state.is_symlink(), f"{state} is not rotelab's: move it away, or choose another folder")
    check(claimed)
    state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(state / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another job is writing to {folder}: wait for it, or choose another folder") from None
    try:
        check(claimed)  # Another job may have finished meanwhile.
        shutil.rmtree(state / "work", ignore_errors=True)
        claimed.scratch.mkdir(parents=True)
        yield claimed
    finally:
        finished = finished_by and (folder / finished_by).exists()
        shutil.rmtree(state if finished else state / "work", ignore_errors=True)
        lock.release()


def require_plain_name(name: str) -> None:
    """Refuses a name that is hidden, or that would lead out of its folder."""
    require(name and name == Path(name).name and not name.startswith("."), f"{name!r} cannot be the name of a file")


def _matching(folder: Path, patterns: Collection[str]) -> list[str]:
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def _signature(path: Path, largest_hashed: float = LARGEST_HASHED) -> str:
    """Changes with the content of a file or folder, and survives a rename. A link is never followed."""
    if path.is_symlink() or not (path.is_dir() or path.is_file()):
        return "neither a file nor a folder"
    if path.is_dir():
        return digest({entry.name: _signature(entry, largest_hashed) for entry in path.iterdir()})
    status = path.stat()
    if status.st_size > largest_hashed:
        return digest([status.st_size, status.st_mtime_ns, status.st_ino])
    return file_digest(path)


def _same_content(first: Path, second: Path) -> bool:
    return _signature(first, math.inf) == _signature(second, math.inf)
