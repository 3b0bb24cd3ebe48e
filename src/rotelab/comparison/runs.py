"""From finished runs to every number that their comparison states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rotelab.comparison.extractions import ExtractionComparison, compare_extractions
from rotelab.comparison.profiles import ProfileComparison, compare_profiles
from rotelab.comparison.settings import by_setting, distinct_runs, settings_named, varying
from rotelab.errors import require
from rotelab.storage.finished import FinishedRun

COMPARABLE = ("profile", "estimate", "extract")


@dataclass(frozen=True)
class Comparison:
    """What several runs show side by side."""

    runs: dict[str, str]  # Each run's title, by its name.
    assumptions: dict[str, str]  # Of each profile, by its name: passed, failed or untested.
    warnings: dict[str, list[str]]  # Those of each run that has any, by its name.
    varying: list[str]  # The settings that differ.
    seeds: int
    profiles: ProfileComparison | None
    extractions: ExtractionComparison | None
    panels: list[Path]  # The files that were read.
    notes: list[str]


def compare_runs(
    runs: Sequence[FinishedRun], outcome: str = "loglik", seed: int = 0, baseline: str | None = None
) -> Comparison:
    """Compares runs of `profile`, `estimate` and `extract`, working out which settings differ.

    Args:
        runs: Runs of other commands, and repeats, are left out with a note.
        outcome: The column of the panels to compare.
        seed: Seeds the draws behind bands and correlations.
        baseline: What differences are taken from: a run's name or folder, or a setting such as `trainer.loss=standard`
            or just `standard`. None: the first run's setting.

    Returns:
        Data, which `rotelab.report.comparison.describe_comparison` puts into words and figures.
    """
    distinct, notes = distinct_runs([run for run in runs if run.command in COMPARABLE])
    others = [run for run in runs if run.command not in (*COMPARABLE, "compare")]
    notes += [f"{run.name} is a run of {run.command}, and is left out." for run in others]
    count = len(distinct)
    require(count > 1, f"compare needs two different runs of profile, estimate or extract, and found {count}")

    profiles = [run for run in distinct if not run.is_extraction]
    kinds = [by_setting(profiles), by_setting([run for run in distinct if run.is_extraction])]
    named = [[] if baseline is None else settings_named(str(baseline), settings) for settings in kinds]
    labels = "; ".join(label for settings in kinds for label in settings)
    require(baseline is None or any(named), f"baseline={baseline} is none of the runs' folders or settings: {labels}")
    baselines = [next(iter([*chosen, *settings]), "") for chosen, settings in zip(named, kinds, strict=True)]
    return Comparison(
        runs={run.name: run.source.summary.get("name", run.name) for run in distinct},
        assumptions={run.name: run.source.summary.get("assumptions") or "untested" for run in profiles},
        warnings={run.name: warned for run in distinct if (warned := _warnings(run.source.summary))},
        varying=varying(distinct),
        seeds=len({run.seeds for run in distinct}),
        profiles=compare_profiles(kinds[0], baselines[0], outcome, seed) if kinds[0] else None,
        extractions=compare_extractions(kinds[1], baselines[1]) if kinds[1] else None,
        panels=[run.source.folder / "panel.parquet" for run in profiles if run.source.folder],
        notes=notes,
    )


def _warnings(summary: Mapping[str, Any]) -> list[str]:
    return [note for note in summary.get("notes", []) if note not in summary.get("minor_notes", [])]
