"""Finished runs, read back from their folders."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from rotelab.errors import InputError, require
from rotelab.storage.cache import read_json
from rotelab.storage.folders import FORMAT, flatten, is_finished
from rotelab.storage.tables import read_table

# Settings that do not bear on a result, or that only say where its inputs were.
IMMATERIAL = ("out", "cache", "tracker", "then_compare", "trainer.accelerator", "scoring.batch_size", "corpus.path")
SEEDS = ("seed", "seeds", "estimator.seed")


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    config: dict[str, Any]
    summary: dict[str, Any]

    @property
    def command(self) -> str:
        return self.summary["command"]

    @property
    def settings(self) -> dict[str, str]:
        """All that makes it another experiment, and not another draw of the same one."""
        left_out = tuple(f"{key}." for key in (*IMMATERIAL, *SEEDS))
        settings = {key: str(value) for key, value in flatten(self.config) if not f"{key}.".startswith(left_out)}
        corpus = self.summary["provenance"].get("corpus", {})
        return settings | {"corpus.content": str(corpus.get("source") or corpus.get("path"))}

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(self.config["seeds"][name] for name in ("weights", "order", "sample"))

    def table(self, name: str) -> pd.DataFrame:
        return read_table(self.folder / f"{name}.parquet", [])


def find_folders(pattern: str) -> list[Path]:
    """A sweep's folder stands for its jobs' folders."""
    named = Path(pattern).expanduser()
    matches = [named] if named.is_dir() else sorted(map(Path, glob.glob(str(named), recursive=True)))  # noqa: PTH207
    found = [
        config.parent.resolve()
        for match in matches
        for config in list(match.glob("config.yaml")) or sorted(match.glob("*/config.yaml"))
    ]
    require(found, f"no run's folder matches {pattern}")
    return list(dict.fromkeys(found))


def open_runs(folders: Sequence[Path]) -> tuple[list[FinishedRun], list[str]]:
    """The finished ones, and a note for each of the others."""
    runs, notes = [], []
    for folder in folders:
        if not is_finished(folder):
            notes.append(f"{folder} did not finish, and is left out.")
            continue
        summary = read_json(folder / "summary.json")
        require(isinstance(summary, dict) and "format" in summary, f"{folder} does not hold rotelab's results")
        require(summary["format"] <= FORMAT, f"{folder} was written by a later rotelab: upgrade")
        try:
            runs.append(FinishedRun(folder, yaml.safe_load((folder / "config.yaml").read_bytes()), summary))
        except yaml.YAMLError as error:
            raise InputError(f"{folder / 'config.yaml'} is damaged") from error
    return runs, notes


def varying(runs: Sequence[FinishedRun]) -> list[str]:
    """The settings that differ. A model's name stands for its shape."""
    table = pd.DataFrame([run.settings for run in runs]).fillna("")
    keys = [key for key in table if table[key].nunique() > 1]
    if "model.name" in keys and len(table.drop_duplicates("model.name")) == len(
        table.filter(like="model.").drop_duplicates()
    ):
        keys = [key for key in keys if key == "model.name" or not key.startswith("model.")]
    return keys


def label(run: FinishedRun, keys: Sequence[str]) -> str:
    settings = run.settings
    return ", ".join(settings.get(key, "") if key == "model.name" else f"{key}={settings.get(key)}" for key in keys)
