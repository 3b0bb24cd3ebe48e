"""W&B as a view of a job's folder: one run a job, and nothing that the files lack."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rotelab.errors import InputError, require
from rotelab.report.page import figure_path
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.cache import file_digest, read_json
from rotelab.storage.folders import flatten

COLUMNS = ("parameters", "non_embedding_parameters", "learning_rate")  # Metrics that are config columns too.
SMALL_TABLES = ("fits", "validation", "forgetting", "correlations", "prediction")
MADE_FROM = {"panel": "checkpoints", "profile": "panel", "aggregates": "panel", "extraction": "checkpoints"}
SENT = "wandb/sent"  # In a folder whose run the server has, and holds its address.


class Tracking:
    """Does nothing without a run, or once W&B has failed."""

    def __init__(self, run: Any = None, passages: bool = False) -> None:
        self.run, self.passages = run, passages
        self.failure: str | None = None
        self._keys: set[str] = set()

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Its server may vanish, and a scheduler's signal kills its helper process. Neither may stop the job."""
        try:
            yield
        except Exception as error:
            self.failure = self.failure or " ".join(str(error).split()) or type(error).__name__

    def log_update(self, update: int, loss: float, lr: float) -> None:
        if self.run and not self.failure:
            with self.surviving():
                self._log("update", update, {"train/loss": loss, "train/lr": lr})

    def log_folder(self, folder: Path, inputs: Sequence[tuple[str, Path]] = ()) -> None:
        if self.run and not self.failure:
            with self.surviving():
                self._log_folder(folder, inputs)

    def _log_folder(self, folder: Path, inputs: Sequence[tuple[str, Path]]) -> None:
        import pandas as pd
        import wandb

        summary = read_json(folder / "summary.json")
        media = {f"figures/{name}": wandb.Image(str(figure_path(folder, name))) for name in summary["figures"]}
        for curve in summary["curves"]:
            axis, *keys = curve["columns"]
            for at, *values in curve["data"]:
                self._log(axis, at, {key: value for key, value in zip(keys, values, strict=True) if value is not None})
            if curve["data"]:
                x, *lines = map(list, zip(*curve["data"], strict=True))
                chart = wandb.plot.line_series(x, lines, keys, title=keys[0], xname=axis)
                media[f"charts/{keys[0].replace('/', '_')}"] = chart
        for name in set(SMALL_TABLES) & set(summary["tables"]):
            media[f"tables/{name}"] = wandb.Table(dataframe=pd.read_parquet(folder / f"{name}.parquet"))
        self.run.log(media)
        metrics = summary["metrics"]
        self.run.summary.update(metrics)
        self.run.config.update({key: metrics[key] for key in COLUMNS if key in metrics}, allow_val_change=True)
        self._log_artifacts(folder, summary, inputs)

    def _log(self, axis: str, at: float, values: Mapping[str, float]) -> None:
        for key in values.keys() - self._keys:
            self._keys.add(key)
            self.run.define_metric(key, step_metric=axis)
        self.run.log({axis: at, **values})

    def _log_artifacts(self, folder: Path, summary: dict[str, Any], inputs: Sequence[tuple[str, Path]]) -> None:
        """Tables go up as files, since a wandb.Table is cut short without a word.

        An artifact is named for its content, so the run that reads one names the same as the run that wrote it.
        """
        names = {}
        if (folder / "checkpoints.parquet").exists() and summary["command"] != "train":
            inputs = [*inputs, ("checkpoints", folder / "checkpoints.parquet")]
        for kind, path in inputs:
            artifact = _artifact(kind, [path], {})
            names[kind] = artifact.name
            # W&B cannot record an input offline, so there the link is only in the outputs' metadata.
            (self.run.log_artifact if self.run.offline else self.run.use_artifact)(artifact)
        files = {name: [f"{name}.parquet"] for name in summary["tables"] if name != "checkpoints" or name not in names}
        files["settings"] = ["config.yaml", "summary.json"]
        files["report"] = ["report.html"]
        private = {*summary["quoting"], *(["settings"] if summary["command"] == "count" else [])}
        for kind in sorted(files, key=lambda kind: kind != "panel"):
            if self.passages or kind not in private:
                source = {"made_from": names[MADE_FROM[kind]]} if MADE_FROM.get(kind) in names else {}
                artifact = _artifact(kind, [folder / name for name in files[kind]], source)
                names[kind] = artifact.name
                self.run.log_artifact(artifact)


def _artifact(kind: str, paths: list[Path], metadata: dict[str, str]) -> Any:
    import wandb

    artifact = wandb.Artifact(f"{kind}-{file_digest(paths[-1])[:12]}", type=kind, metadata=metadata)
    for path in paths:
        artifact.add_file(str(path))
    return artifact


def quieten_wandb() -> None:
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.setdefault("WANDB_FINISH_TIMEOUT", "600")  # By default it waits for a lost server for ever.


@contextmanager
def tracking(
    tracker: TrackerConfig, command: str, config: Mapping[str, Any], folder: Path, *, required: bool = False
) -> Iterator[Tracking]:
    """The run is marked failed if the block raises. Unless the server is `required`, the job goes on without it."""
    if tracker.mode == "none":
        yield Tracking()
        return
    quieten_wandb()
    os.environ["WANDB_DATA_DIR"] = str(folder.resolve() / "wandb" / "data")
    import wandb
    from wandb.sdk.lib.import_hooks import unregister_all_post_import_hooks

    def start(online: bool) -> Any:
        # Its record of the machine would include the command line, which may quote the corpus.
        quiet: dict[str, Any] = {"disable_git": True, "disable_code": True, "x_disable_meta": True}
        return wandb.init(
            mode="online" if online else "offline",
            project=tracker.project,
            entity=tracker.entity,
            name=tracker.name,
            group=tracker.group,
            tags=tracker.tags,
            job_type=command,
            config={key: value for key, value in flatten(config) if tracker.passages or key not in ("text", "ids")},
            dir=folder,
            settings=wandb.Settings(console="off", x_disable_stats=not online, finish_timeout_raises=True, **quiet),
        )

    later = f"The results are kept, and `rotelab sync 'runs={folder}'` sends them"
    try:
        run = start(tracker.mode == "online")
    except wandb.Error as error:
        reason = " ".join(str(error).split())
        if required or tracker.mode == "offline":
            raise InputError(f"W&B could not start: {reason}") from error
        print(f"rotelab: W&B could not start, so this job is offline. {later}. ({reason})", file=sys.stderr)
        wandb.teardown()
        run = start(False)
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
    if tracked.failure:
        require(not required, f"W&B failed while {folder} was being sent: {tracked.failure}")
        print(f"rotelab: W&B failed during this job. {later}. ({tracked.failure})", file=sys.stderr)
    elif address:
        (folder / SENT).write_text(address, encoding="utf-8")
