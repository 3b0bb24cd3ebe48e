"""A sweep's folder: which line may go on with it, and whether its finished jobs still hold."""

import os
from pathlib import Path
from typing import Any

import yaml

from rotelab.errors import require
from rotelab.storage.cache import digest
from rotelab.storage.claims import Claim, claim
from rotelab.storage.folders import (
    CONFIG,
    SUMMARY,
    SWEEP,
    changed_settings,
    flatten,
    is_finished,
    read_config,
    read_unedited,
    text_writer,
)
from rotelab.storage.inputs import changed_inputs

COMPARISON = "comparison"
LINE = "hydra.overrides.task"


def sweep_group(folder: Path) -> str:
    """The W&B group of the sweep in this folder."""
    return f"{folder.name}-{digest(str(folder))[:6]}"


def begin_sweep(folder: Path, record: str) -> None:
    """Checks that a sweep may use this folder, and writes `record`, the text that Hydra is about to save there."""
    line, path = dict(flatten(yaml.safe_load(record)))[LINE], folder / SWEEP
    begun: dict[str, Any] = dict(flatten(read_unedited(path)))
    is_resumed = begun.get("hydra.job.name") == "rotelab" and begun.get(LINE) == line
    # Hydra empties the file before it writes it again, and may have been killed just then.
    is_emptied = SWEEP in Claim(folder).record and path.is_file() and not path.is_symlink() and not path.stat().st_size
    is_replaceable = is_emptied or (is_resumed and SWEEP not in Claim(folder).record)
    jobs = [job for job in sorted(folder.glob("*/")) if is_finished(job) and _is_job_of(folder, job)]

    def check(claimed: Claim) -> None:
        if not is_replaceable:
            claimed.require_free([SWEEP] if SWEEP in claimed.record else [SWEEP, ".submitit"])
        is_job = os.path.lexists(folder / CONFIG) or is_finished(folder)
        is_other = jobs and not (is_resumed or is_emptied)
        require(not is_job and not is_other, f"{folder} already holds results: choose another out=")

    check(Claim(folder))
    for job in jobs:
        changed = changed_inputs(job)
        require(
            not changed,
            f"{job} was finished before, but the files of {', '.join(changed)} have changed since. "
            "Nothing was overwritten: choose another out=, or delete that folder to run its job again",
        )
    with claim(folder, check) as claimed:
        claimed.publish({SWEEP: text_writer(record)}, [SWEEP] if is_replaceable else [])


def was_finished(folder: Path, config: dict[str, Any]) -> bool:
    """Whether a sweep's job is finished. One that had other settings is refused."""
    changed = changed_settings(read_config(folder), config) if is_finished(folder) else []
    require(not changed, f"{folder} already holds results with another {', '.join(changed[:3])}: choose another out=")
    return is_finished(folder)


def is_compared(folder: Path) -> bool:
    """Whether the sweep's comparison is finished. One that is older than a job's results is refused."""
    summary = folder / COMPARISON / SUMMARY
    if not summary.is_file():
        return False
    newest = max(path.stat().st_mtime for path in folder.glob(f"*/{SUMMARY}"))
    require(summary.stat().st_mtime >= newest, f"{summary.parent} is older than a job: delete it to compare again")
    return True


def _is_job_of(folder: Path, job: Path) -> bool:
    """Jobs are numbered, unless `hydra.sweep.subdir` names them. They then still belong to the sweep's group."""
    group = dict(flatten(read_unedited(job / CONFIG))).get("tracker.group")
    return job.name.isdigit() or (job.name != COMPARISON and group == sweep_group(folder.absolute()))
