"""W&B as a view of a job's folder: one run a job, and nothing that the files lack."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rotelab.environment import kept_environment
from rotelab.errors import InputError
from rotelab.report.drawing import figure_path
from rotelab.report.page_reading import without_passages
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.cache import file_digest
from rotelab.storage.folders import flatten, read_config, read_summary
from rotelab.terminal import say

COLUMNS = ("parameters", "non_embedding_parameters", "learning_rate")  # Metrics that are config columns too.
SMALL_TABLES = (
    *("diagnostics", "membership", "groups", "validation"),
    *("differences", "fits", "forgetting", "correlations", "prediction"),
)
TOP_EXAMPLES = 100  # Of the table `examples`, which has the most memorised first, and no text.
MADE_FROM = {"panel": "checkpoints", "profile": "panel", "aggregates": "panel", "extraction": "checkpoints"}
PRIVATE_KEYS = ("text", "ids")  # Settings that quote the corpus.
TRAINING_TABLES = {"order", "training", "checkpoints"}
ARTIFACT_KEY = "artifacts/{}"  # In a run's summary: the name of its artifact of that kind.
SENT = "wandb/sent"  # In a folder whose run the server has, and holds its address.


class Tracking:
    """Logs to a job's W&B run. It does nothing without a run, or once W&B has failed."""

    def __init__(self, run: Any = None, passages: bool = False) -> None:
        self.run, self.passages = run, passages
        self.failure: str | None = None
        self._keys: set[str] = set()

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Notes a failure and lets the job go on: the server may vanish, or a signal kill W&B's helper process."""
        try:
            yield
        except Exception as error:
            self.failure = self.failure or " ".join(str(error).split()) or type(error).__name__

    def log_update(self, step: int, loss: float, lr: float) -> None:
        """Logs the loss and learning rate of one optimizer step."""
        if self.run and not self.failure:
            with self.surviving():
                self._log("update", step, {"train/loss": loss, "train/lr": lr})

    def log_folder(self, folder: Path, inputs: Sequence[tuple[str, Path]] = ()) -> None:
        """Logs a finished folder's figures, curves, metrics and files, and the `inputs` that its job read."""
        if self.run and not self.failure:
            with self.surviving():
                self._log_folder(folder, inputs)

    def _log_folder(self, folder: Path, inputs: Sequence[tuple[str, Path]]) -> None:
        import pandas as pd
        import wandb

        summary = read_summary(folder)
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
        if "examples" in summary["tables"]:
            top = pd.read_parquet(folder / "examples.parquet").head(TOP_EXAMPLES)
            media["tables/top_examples"] = wandb.Table(dataframe=top)
        self.run.log(media)
        metrics = summary["metrics"]
        self.run.summary.update(metrics | {key: summary[key] for key in ["assumptions"] if key in summary})
        self.run.config.update({key: metrics[key] for key in COLUMNS if key in metrics}, allow_val_change=True)
        self._log_artifacts(folder, summary, inputs)

    def _log(self, axis: str, at: float, values: Mapping[str, float]) -> None:
        for key in values.keys() - self._keys:
            self._keys.add(key)
            self.run.define_metric(key, step_metric=axis)
        self.run.log({axis: at, **values})

    def _log_artifacts(self, folder: Path, summary: dict[str, Any], inputs: Sequence[tuple[str, Path]]) -> None:
        """Logs tables as files, since a wandb.Table is cut short without a word.

        An artifact is named for its content, so the run that reads one names the same as the run that wrote it.
        """
        names = {}
        tables = set(summary["tables"])
        # A summary that lists no files is of the job that wrote the checkpoints if it has only their tables.
        wrote_checkpoints = "checkpoints" in summary.get("files", ()) or tables <= TRAINING_TABLES
        if "checkpoints" in tables and not wrote_checkpoints:
            inputs = [*inputs, ("checkpoints", folder / "checkpoints.parquet")]
        for kind, path in inputs:
            artifact = _artifact(kind, [path], {})
            names[kind] = artifact.name
            # W&B cannot record an input offline, so there the link is only in the outputs' metadata.
            (self.run.log_artifact if self.run.offline else self.run.use_artifact)(artifact)
        files = {name: [f"{name}.parquet"] for name in summary["tables"] if name != "checkpoints" or name not in names}
        files["settings"] = ["config.yaml", "summary.json"]
        files["report"] = ["report.html"]
        private = set(summary["quoting"])
        if any(map(read_config(folder).get, PRIVATE_KEYS)):
            private |= {"settings", "report"}
        for kind in sorted(files, key=lambda kind: kind != "panel"):
            if self.passages or kind not in private:
                source = {"made_from": names[MADE_FROM[kind]]} if MADE_FROM.get(kind) in names else {}
                if kind == "report" and not self.passages:
                    artifact = _report_without_passages(folder / "report.html")
                else:
                    artifact = _artifact(kind, [folder / name for name in files[kind]], source)
                names[kind] = artifact.name
                self.run.log_artifact(artifact)
                # The server lists an artifact only under the first run that logged it.
                self.run.summary[ARTIFACT_KEY.format(kind)] = names[kind]


def _report_without_passages(page: Path) -> Any:
    with TemporaryDirectory() as scratch:  # W&B takes its own copy of a file as it is added.
        copy = Path(scratch, page.name)
        copy.write_bytes(without_passages(page.read_bytes().decode()).encode())
        return _artifact("report", [copy], {})


def _artifact(kind: str, paths: list[Path], metadata: dict[str, str]) -> Any:
    import wandb

    artifact = wandb.Artifact(f"{kind}-{file_digest(paths[-1])[:12]}", type=kind, metadata=metadata)
    for path in paths:
        # Whatever an input was called, equal content is then one version of one artifact.
        artifact.add_file(str(path), name=f"{kind}.parquet" if path.suffix in (".parquet", ".pq") else None)
    return artifact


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
        import wandb
        from wandb.sdk.lib.import_hooks import unregister_all_post_import_hooks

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
    import wandb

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
