"""Does what needs a W&B server: sends finished folders, fetches a group's results, and saves a workspace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

lazy import wandb

from rotelab.errors import InputError, require
from rotelab.report.tracking import ARTIFACT_KEY
from rotelab.report.wandb_runs import SENT, wandb_environment, wandb_run
from rotelab.settings.tracker import PROJECT, TrackerConfig, require_uploads
from rotelab.storage.finished import FinishedRun, by_name
lazy from rotelab.report.workspace import standard_view

FETCHED = ("settings", "panel", "extraction")


@contextmanager
def _asking(wanted: str) -> Iterator[None]:
    """Sets up the client's environment, and turns its failures into one line."""
    with wandb_environment():
        try:
            yield
        except InputError:
            raise
        except (wandb.Error, ValueError) as error:
            raise InputError(f"W&B could not {wanted}: {' '.join(str(error).split())[:300]}") from error
        finally:
            if not wandb.run:
                wandb.teardown()


def send_folder(folder: Path, tracker: TrackerConfig) -> str:
    """Logs a finished folder as a new run unless it was sent before, and returns a line that says where it is.

    What `tracker` sets wins over the job's own settings, and those over W&B's variables.
    """
    require_uploads()
    mark = folder / SENT
    if mark.exists():
        return f"Note: {folder} was sent before, as {mark.read_text(encoding='utf-8')}."
    run, unset = FinishedRun.open(folder), TrackerConfig()
    stored = {field.name: run.config.get("tracker", {}).get(field.name) for field in fields(TrackerConfig)}
    if stored["project"] == PROJECT:
        stored["project"] = None
    stored["name"] = stored["name"] or run.summary["name"]
    given = {key: value for key, value in vars(tracker).items() if value != getattr(unset, key)}
    chosen: dict[str, Any] = {key: value for key, value in stored.items() if value is not None}
    chosen |= given | {"mode": "online"}
    with wandb_run(replace(unset, **chosen).resolved(), run.config, folder, alone=False, required=True) as tracked:
        if "training" in run.summary["tables"]:
            for step in run.table("training")[["step", "loss", "lr"]].itertuples(index=False):
                tracked.log_update(*step)
        tracked.log_folder(folder)
    require(not tracked.failure, f"W&B failed while {folder} was being sent: {tracked.failure}")
    return f"{folder}: {mark.read_text(encoding='utf-8')}"


def fetch_group(tracker: TrackerConfig, group: str, folder: Path) -> list[Path]:
    """Downloads as much of each run in a group as a comparison needs, and returns their folders, inside `folder`."""
    tracker, folders = tracker.resolved(), []
    with _asking(f"give the group {group}"):
        api = wandb.Api()
        project = f"{tracker.entity or api.default_entity}/{tracker.project}"
        for run in api.runs(project, filters={"group": group}, lazy=False):
            # Named after where the job ran, so that runs are ordered as their own folders would be, not by chance.
            out = "_".join(Path(str(run.config.get("out", ""))).parts[-2:])
            folders.append(folder / re.sub(r"[^\w-]", "_", f"{out}-{run.id}"))
            for name in _artifact_names(run):
                api.artifact(f"{project}/{name}:latest").download(str(folders[-1]))
    require(folders, f"the W&B project {tracker.project} has no runs in the group {group}")
    return by_name(folders)


def _artifact_names(run: Any) -> list[str]:
    """The run's artifacts to fetch. Where its summary names none, those that it lists, and what they were made from."""
    names = [run.summary_metrics.get(ARTIFACT_KEY.format(kind)) for kind in FETCHED]
    if not any(names):
        for artifact in run.logged_artifacts():
            names += [artifact.name.partition(":")[0], artifact.metadata.get("made_from")]
    return [name for name in dict.fromkeys(names) if name and name.rpartition("-")[0] in FETCHED]


def save_workspace(tracker: TrackerConfig) -> str:
    """Saves a view of the standard charts in the project, and returns its address."""
    require_uploads()
    tracker = tracker.resolved()
    with _asking("save the workspace"):
        entity = tracker.entity or wandb.Api().default_entity
        return standard_view(entity, str(tracker.project)).save().url
