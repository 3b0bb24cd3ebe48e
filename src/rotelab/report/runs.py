"""Describes the run itself: where it came from, its checkpoints, and how they were scored."""

import pandas as pd

from rotelab.data.order import LoggedOrder
from rotelab.profiling.panel import ScoredPanel
from rotelab.report.key_figures import KeyFigure
from rotelab.report.result import Result, minor_notes
from rotelab.report.training import describe_training
from rotelab.runs.audit import Audited
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import OTHER_COPIES


def describe_run(run: TrainingRun) -> Result:
    """Returns the run's notes and provenance, its order, and its training curve if rotelab trained it."""
    result = Result(notes=list(run.notes), metrics=dict(run.metrics), provenance=dict(run.provenance))
    result.minor_notes = [note for note in run.notes if note == OTHER_COPIES]  # It is true of nearly every corpus.
    if isinstance(run.order, LoggedOrder):
        result.tables["order"] = run.order.table
    if run.history is None:
        return result
    return describe_training(run.history) + result + Result(tables={"training": run.history})


def describe_trained(run: TrainingRun) -> Result:
    """Returns the report of training alone: the run and its checkpoints, led by its loss and size."""
    result = describe_run(run) + describe_checkpoints(run.loader.audited())
    loss, parameters = result.metrics["train/final_loss"], result.metrics["parameters"]
    result.key_figures += [
        KeyFigure("Training loss", f"{loss:.2f}", "nats per token", meaning="a running mean at the last step"),
        KeyFigure("Optimizer steps", f"{run.last_step:,}"),
        KeyFigure("Parameters", f"{parameters:,}"),
    ]
    return result


def describe_checkpoints(audited: Audited) -> Result:
    """Returns each checkpoint's hash of weights, and the model's size."""
    if not audited:
        return Result()
    last = audited[-1][1]
    table = pd.DataFrame(
        [(checkpoint.step, fingerprint.digest) for checkpoint, fingerprint in audited], columns=["step", "weights"]
    )
    origins = {
        checkpoint.name: f"weights {fingerprint.digest} from {checkpoint.origin}" for checkpoint, fingerprint in audited
    }
    return Result(
        tables={"checkpoints": table.astype({"step": "Int64"})},
        metrics={"parameters": last.parameters, "non_embedding_parameters": last.non_embedding},
        provenance={"checkpoints": origins},
    )


def describe_scoring(scored: ScoredPanel) -> Result:
    """Returns the panel, the work that it took, and the precision that it has."""
    panel, choice = scored.panel, scored.precision
    result = Result(
        notes=list(scored.audit_notes),
        tables={"panel": panel},
        metrics={
            "sequences": panel["sequence"].nunique(),
            "checkpoints": panel["step"].nunique(),
            "work/rows_scored": scored.computed,
            "work/forward_seconds": scored.seconds,
        },
    )
    if choice:
        result.provenance["precision"] = {"used": choice.precision, "probed_errors": choice.errors}
        if choice.errors and choice.precision == "float32":
            result += minor_notes("No faster precision agreed with float32 closely enough, so float32 was used.")
    return result + describe_checkpoints(scored.audited)
