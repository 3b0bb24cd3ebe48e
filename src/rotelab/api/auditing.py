"""The audit of a series of checkpoints, with no corpus and no scoring."""

from pathlib import Path
from typing import Any

from rotelab.errors import InputError, require
from rotelab.progress import progress
from rotelab.report.result import Result
from rotelab.report.runs import describe_checkpoints
from rotelab.runs.audit import unchanged_tensors, weight_faults
from rotelab.runs.loader import UnusableCheckpoint
from rotelab.runs.recorded import is_recorded
from rotelab.runs.saved import saved_model
from rotelab.runs.steps import how_to_skip
from rotelab.storage.cache import Cache
from rotelab.training.layout import CHECKPOINTS


def audit_checkpoints(path: str, cache: Cache, **chosen: Any) -> Result:
    """Loads each checkpoint once, on the CPU, and refuses the series with every fault that it has.

    `path` is a Hub id, a folder of checkpoints, or a run's folder. `chosen` holds arguments of `saved_model`.
    """
    require(path, "audit needs model.path=, model=pythia or run=")
    if is_recorded(folder := Path(path).expanduser()):
        path = str(folder / CHECKPOINTS)
    run = saved_model(path, cache, **chosen)
    series, faults = [], []
    with progress("Auditing", len(run.checkpoints)) as advance:
        for checkpoint in run.checkpoints:
            try:
                series.append((checkpoint, run.loader.identify(checkpoint)))
            except UnusableCheckpoint as error:
                faults.append((error.fault, [checkpoint.step]))
            advance(1)
    if faults := [*faults, *weight_faults(series)]:
        steps = sorted({step for _, steps in faults for step in steps if step is not None})
        advice = [how_to_skip(steps)] if 0 < len(steps) < len(run.checkpoints) else []
        raise InputError(". ".join([*(message for message, _ in faults), *advice]))
    first, last = run.checkpoints[0].name, run.checkpoints[-1].name
    finding = f"All {len(series)} checkpoints of {run.name} pass the audit, from {first} to {last}."
    if len(series) == 1:
        finding = f"The one checkpoint of {run.name} passes the audit."
    notes = [*run.notes, *unchanged_tensors(series)]
    passed = Result(findings=[finding], notes=notes, metrics={"checkpoints": len(series)}, provenance=run.provenance)
    return passed + describe_checkpoints(series)
