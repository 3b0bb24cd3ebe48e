"""Starts and ends a W&B run, and leaves the environment as it was."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy import wandb
lazy from wandb.sdk.lib.import_hooks import unregister_all_post_import_hooks

from rotelab.environment import kept_environment
from rotelab.errors import InputError
from rotelab.report.tracking import PRIVATE_KEYS, Tracking
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.folders import flatten
from rotelab.terminal import say

SENT = "wandb/sent"  # In a folder whose run the server has, and holds its address.


@contextmanager
def wandb_environment() -> Iterator[None]:
    """Makes W&B quiet until the block ends, and then restores the environment."""
    with kept_environment():
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        os.environ.setdefault("WANDB_SILENT", "true")
        os.environ.setdefault("WANDB_FINISH_TIMEOUT", "600")  # By default it waits for a lost server for ever.
        yield


@contextmanager
def wandb_run(
    tracker: TrackerConfig, config: Mapping[str, Any], folder: Path, *, alone: bool, required: bool = False
) -> Iterator[Tracking]:
    """Opens a job's W&B run, which is marked failed if the block raises.

    Args:
        tracker: Settings that have been through `TrackerConfig.resolved`.
        config: The job's settings.
        folder: The job's folder, where W&B keeps its files.
        alone: Whether this is the command's only job, which may take the run id that the environment gives.
        required: Fail if the server does not answer at the start. Otherwise the run is offline, and says so.
    """
    if tracker.mode == "none":
        yield Tracking()
        return
    with wandb_environment():
        os.environ["WANDB_DATA_DIR"] = str(folder.resolve() / "wandb" / "data")
        if not alone:
            os.environ.pop("WANDB_RUN_ID", None)
            os.environ.pop("WANDB_RESUME", None)
        try:
            run = _start(tracker, config, folder, online=tracker.mode == "online")
        except wandb.Error as error:
            reason = " ".join(str(error).split())
            wandb.teardown()
            if required or tracker.mode == "offline":
                raise InputError(f"W&B could not start: {reason}") from error
            say_failure("W&B could not start, so this job is offline", folder, reason)
            run = _start(tracker, config, folder, online=False)
        # With these, importing torch would write to W&B's helper process, and fail if that had been killed.
        unregister_all_post_import_hooks()
        address = None if run.offline else run.url
        tracked, exit_code = Tracking(run, tracker.passages), 1
        try:
            yield tracked
            exit_code = 0
        finally:
            with tracked.surviving():
                run.finish(exit_code)
            with tracked.surviving():
                wandb.teardown()
    if address and not tracked.failure:
        with suppress(FileExistsError), (folder / SENT).open("x", encoding="utf-8") as mark:
            mark.write(address)


def say_failure(what: str, folder: Path, reason: str) -> None:
    """Says what went wrong with W&B, and how to send the folder later."""
    later = f"The results are kept, and `rotelab sync 'runs={folder}'` sends them"
    say(f"rotelab: {what}. {later}. ({reason})", file=sys.stderr)


def _start(tracker: TrackerConfig, config: Mapping[str, Any], folder: Path, *, online: bool) -> Any:
    # In a wandb/ that is there already, W&B would replace its links to the latest run, and delete this file.
    existing = folder / "wandb"
    home = existing / "rotelab" if os.path.lexists(existing / "wandb-resume.json") else folder
    # Its record of the machine would include the command line, which may quote the corpus.
    quiet: dict[str, Any] = {"disable_git": True, "disable_code": True, "x_disable_meta": True, "console": "off"}
    return wandb.init(
        mode="online" if online else "offline",
        project=tracker.project,
        entity=tracker.entity,
        name=tracker.name,
        group=tracker.group,
        tags=tracker.tags,
        job_type=os.environ.get("WANDB_JOB_TYPE") or config.get("command"),
        config={key: value for key, value in flatten(config) if tracker.passages or key not in PRIVATE_KEYS},
        dir=home,
        settings=wandb.Settings(
            symlink=not existing.exists(), x_disable_stats=not online, finish_timeout_raises=True, **quiet
        ),
    )
