"""What a report says of the run itself: where it came from, its checkpoints, and how they were scored."""

import pandas as pd

from rotelab.data.order import LoggedOrder
from rotelab.profiling.panel import ScoredPanel
from rotelab.report.result import Result
from rotelab.report.training import describe_training
from rotelab.runs.audit import Audited
from rotelab.runs.run import TrainingRun


def describe_run(run: TrainingRun) -> Result:
    """The run's notes and provenance, its order, and its training curve if rotelab trained it."""
    result = Result(notes=list(run.notes), metrics=dict(run.metrics), provenance=dict(run.provenance))
    if isinstance(run.order, LoggedOrder):
        result.tables["order"] = run.order.table
    if run.history is None:
        return result
    return describe_training(run.history) + result + Result(tables={"training": run.history})


def describe_checkpoints(audited: Audited) -> Result:
    """Each checkpoint's hash of weights, and the model's size."""
    if not audited:
        return Result()
    last = audited[-1][1]
    table = pd.DataFrame(
        [(checkpoint.step, found.digest) for checkpoint, found in audited], columns=["step", "weights"]
    )
    origins = {checkpoint.name: f"weights {found.digest} from {checkpoint.origin}" for checkpoint, found in audited}
    return Result(
        tables={"checkpoints": table.astype({"step": "Int64"})},
        metrics={"parameters": last.parameters, "non_embedding_parameters": last.non_embedding},
        provenance={"checkpoints": origins},
    )


def describe_scoring(scored: ScoredPanel) -> Result:
    """The panel, the work that it took, and the precision that it has."""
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
            result.notes.append("No faster precision agreed with float32 closely enough, so float32 was used.")
    return result + describe_checkpoints(scored.audited)
