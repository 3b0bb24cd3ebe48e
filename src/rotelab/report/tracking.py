"""Logs a job to its W&B run, which holds nothing that the job's files lack."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
lazy import wandb

from rotelab.report.drawing import figure_path
from rotelab.report.page_reading import without_passages
from rotelab.storage.cache import file_digest
from rotelab.storage.folders import read_config, read_summary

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
        summary = read_summary(folder)
        paths = {f"figures/{name}": str(figure_path(folder, name)) for name in summary["figures"]}
        with ThreadPoolExecutor(1) as pool:  # W&B decodes each picture, and the rest need not wait for that.
            images = pool.map(wandb.Image, paths.values())
            media = self._log_curves(summary["curves"]) | _tables(folder, summary["tables"])
        self.run.log(dict(zip(paths, images, strict=True)) | media)
        metrics = summary["metrics"]
        self.run.summary.update(metrics | {key: summary[key] for key in ["assumptions"] if key in summary})
        self.run.config.update({key: metrics[key] for key in COLUMNS if key in metrics}, allow_val_change=True)
        self._log_artifacts(folder, summary, inputs)

    def _log_curves(self, curves: list[dict[str, Any]]) -> dict[str, Any]:
        """Logs each curve's points, and returns a chart of each."""
        charts = {}
        for curve in curves:
            axis, *keys = curve["columns"]
            for at, *values in curve["data"]:
                self._log(axis, at, {key: value for key, value in zip(keys, values, strict=True) if value is not None})
            if curve["data"]:
                x, *lines = map(list, zip(*curve["data"], strict=True))
                chart = wandb.plot.line_series(x, lines, keys, title=keys[0], xname=axis)
                charts[f"charts/{keys[0].replace('/', '_')}"] = chart
        return charts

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


def _tables(folder: Path, names: Sequence[str]) -> dict[str, Any]:
    """Returns those of a folder's tables that are small enough to be shown in W&B."""
    tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in SMALL_TABLES if name in names}
    if "examples" in names:
        tables["top_examples"] = pd.read_parquet(folder / "examples.parquet").head(TOP_EXAMPLES)
    return {f"tables/{name}": wandb.Table(dataframe=table) for name, table in tables.items()}


def _report_without_passages(page: Path) -> Any:
    with TemporaryDirectory() as scratch:  # W&B takes its own copy of a file as it is added.
        copy = Path(scratch, page.name)
        copy.write_bytes(without_passages(page.read_bytes().decode()).encode())
        return _artifact("report", [copy], {})


def _artifact(kind: str, paths: list[Path], metadata: dict[str, str]) -> Any:
    artifact = wandb.Artifact(f"{kind}-{file_digest(paths[-1])[:12]}", type=kind, metadata=metadata)
    for path in paths:
        # Whatever an input was called, equal content is then one version of one artifact.
        artifact.add_file(str(path), name=f"{kind}.parquet" if path.suffix in (".parquet", ".pq") else None)
    return artifact
