"""A job's folder: whose it is, and the files that it ends with."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from rotelab.errors import InputError, require
from rotelab.storage.cache import atomic, write_json

if TYPE_CHECKING:
    from rotelab.report.result import Result

FORMAT = 1
LIBRARIES = ("rotelab", "torch", "transformers", "lightning", "tokenizers", "datasets", "numpy", "scipy", "pandas")
WRITTEN = ("config.yaml", "report.html", "figures", "checkpoints", "index", "rows.npy", "*.parquet", "multirun.yaml")


def is_finished(folder: Path) -> bool:
    return (folder / "summary.json").is_file()


def holds_results_of(folder: Path, config: dict[str, Any]) -> bool:
    return is_finished(folder) and (folder / "config.yaml").read_text(encoding="utf-8") == OmegaConf.to_yaml(config)


@contextmanager
def claimed(folder: Path, config: dict[str, Any]) -> Iterator[None]:
    """A folder is taken over only from a job of ours that did not finish."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another job is writing to {folder}: choose another out=") from None
    try:
        require(not is_finished(folder), f"{folder} already holds results: choose another out=")
        own = folder / "config.yaml"
        if not own.exists() or not own.read_bytes().startswith(b"command: "):
            taken = ", ".join([path.name for name in WRITTEN for path in folder.glob(name)][:3])
            require(not taken, f"{folder} holds {taken}, which could be overwritten: choose another out=")
        with atomic(own) as draft:
            draft.write_text(OmegaConf.to_yaml(config), encoding="utf-8")
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (folder / ".lock").unlink()


def write_results(results: "Result", folder: Path, name: str, config: dict[str, Any], seconds: float) -> None:
    """summary.json comes last, and marks the folder as finished."""
    import pandas as pd

    from rotelab.report.page import write_report

    versions = {"python": platform.python_version()} | {library: version(library) for library in LIBRARIES}
    results.provenance |= {"seeds": config["seeds"], "versions": versions}
    for table_name, table in results.tables.items():
        with atomic(folder / f"{table_name}.parquet") as draft:
            table.to_parquet(draft, index=False)
    write_report(folder, f"rotelab {name}", results, OmegaConf.to_yaml(config))
    summary = {
        "format": FORMAT,
        "command": config["command"],
        "name": name,
        "seconds": round(seconds, 1),
        "findings": results.findings,
        "notes": results.notes,
        "metrics": json.loads(pd.Series(results.metrics, dtype=object).to_json(double_precision=15)),
        "provenance": results.provenance,
        "tables": list(results.tables),
        "figures": [exhibit.name for exhibit in results.exhibits if exhibit.figure],
        "quoting": results.quoting,
        "curves": [
            json.loads(curve.to_json(orient="split", index=False, double_precision=15)) for curve in results.curves
        ],
    }
    write_json(folder / "summary.json", summary)
