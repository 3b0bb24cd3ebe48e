"""Comparisons of results, in memory or in folders."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rotelab.comparison.runs import compare_runs
from rotelab.errors import require
from rotelab.report.comparison import describe_comparison
from rotelab.report.result import Result
from rotelab.settings.seeds import SeedsConfig
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.finished import FinishedRun, find_folders, open_runs
from rotelab.storage.folders import plain


def _usual_outcome(runs: list[FinishedRun]) -> str:
    estimated = [run.summary["provenance"].get("estimate", {}).get("outcome") for run in runs]
    first = next(filter(None, estimated), ["loglik"])
    return "loglik" if "loglik" in first else first[0]


def compare(runs: Any, *, outcome: str | None = None, baseline: str | None = None, seed: int = 0) -> Result:
    """Compares finished runs of `profile`, `estimate` or `extract`, as `rotelab compare` does.

    Args:
        runs: A glob of folders, a list of results and folders, or a dict of results by name.
        outcome: The column of the panels to compare. None: loglik, or else the first that the runs estimated.
        baseline: What differences are taken from: a run's name or folder, or a setting's value. None: the first.
        seed: Seeds the draws behind the bands.

    Returns:
        A result with `.differences`, `.fits`, `.correlations` and `.findings`, as far as the runs allow.

    Example:
        >>> rotelab.compare([rotelab.profile(rotelab.make_run(size)) for size in ("toy-xs", "toy-s", "toy-m")]).fits
    """
    given = [runs] if isinstance(runs, str | Path | Result) else runs
    require(isinstance(given, Iterable), "compare takes a glob of folders, or a list of results and folders")
    if not isinstance(given, Mapping):
        given = {f"run {at}": run for at, run in enumerate(given, 1)}
    finished: list[FinishedRun] = []
    notes: list[str] = []
    for name, run in given.items():
        if isinstance(run, Result):
            summary = {"command": run.config.get("command"), "name": str(name), "assumptions": run.assumptions}
            summary |= {"metrics": run.metrics, "provenance": plain(run.provenance)}
            finished.append(FinishedRun(str(name), run.config, summary, run.tables))
        else:
            require(isinstance(run, str | Path), f"compare takes a Result or a folder, not {type(run).__name__}")
            opened, left_out = open_runs(find_folders(str(run)))
            if isinstance(runs, Mapping) and len(opened) == 1:
                opened = [replace(opened[0], name=str(name))]
            finished, notes = finished + opened, notes + left_out
    outcome = outcome or _usual_outcome(finished)
    common = {"command": "compare", "seed": seed, "seeds": vars(SeedsConfig().plus(seed))}
    config = common | {"tracker": vars(TrackerConfig(mode="none")), "outcome": outcome, "baseline": baseline}
    return Result(notes=notes, config=config) + describe_comparison(compare_runs(finished, outcome, seed, baseline))
