"""Finished runs, read back from their folders or held in memory."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from rotelab.errors import InputError, require
from rotelab.storage.folders import is_finished, read_config, read_summary
from rotelab.storage.tables import read_table


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A run's settings, summary and tables. `config` and `summary` are laid out as config.yaml and summary.json are."""

    name: str  # For messages. A folder's is its path.
    config: Mapping[str, Any]
    summary: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict, repr=False)
    folder: Path | None = None  # Holds the tables that are not in memory.

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Reads a finished folder. Its tables are read when they are asked for."""
        summary = read_summary(folder)
        return cls(str(folder), read_config(folder), summary, folder=folder)

    @property
    def command(self) -> str:
        """The command that made the run, such as `profile`."""
        return self.summary["command"]

    def table(self, name: str) -> pd.DataFrame:
        """Returns one of the run's tables, by its file's name without the ending."""
        if name in self.tables:
            return self.tables[name]
        if self.folder is None:
            raise InputError(f"{self.name} has no {name} table")
        return read_table(self.folder / f"{name}.parquet", [])


def find_folders(pattern: str) -> list[Path]:
    """Returns the runs' folders that a path or glob names. A sweep's folder stands for its jobs' folders."""
    named = Path(pattern).expanduser()
    matches = [named] if named.is_dir() else sorted(map(Path, glob.glob(str(named), recursive=True)))  # noqa: PTH207
    folders = [
        folder.resolve()
        for match in matches
        for folder in ([match] if _is_job(match) else filter(_is_job, sorted(match.glob("*/"))))
    ]
    require(folders, f"no run's folder matches {pattern}")
    return by_name(set(folders))


def by_name(folders: Iterable[Path]) -> list[Path]:
    """Sorts folders as people do, with a sweep's job 10 after its job 2."""

    def parts(folder: Path) -> list[tuple[int, str]]:
        return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]*)([^0-9]*)", str(folder))]

    return sorted(folders, key=parts)


def _is_job(folder: Path) -> bool:
    """Says whether a job made this folder. A sweep's job that was refused leaves only its numbered folder."""
    return (folder / "config.yaml").is_file() or (folder.name.isdigit() and (folder.parent / "multirun.yaml").is_file())


def open_runs(folders: Sequence[Path]) -> tuple[list[FinishedRun], list[str]]:
    """Returns the finished runs, and a note for each of the other folders."""
    notes = [f"{folder} did not finish, and is left out." for folder in folders if not is_finished(folder)]
    return [FinishedRun.open(folder) for folder in folders if is_finished(folder)], notes
