"""A toy's training, kept in a folder that `run=` and `rotelab.open_run` read."""

from functools import partial
from pathlib import Path

import numpy as np

from rotelab.data.arrays import save_array
from rotelab.report.result import Result, copy
from rotelab.report.runs import describe_checkpoints, describe_run
from rotelab.runs.measure import take_measurements
from rotelab.runs.run import TrainingRun
from rotelab.runs.toy import train
from rotelab.training import layout
from rotelab.training.spec import Observer

MOST_COPIED = 1 << 28  # Tokens. A larger token file is not written again.


def train_and_keep(run: TrainingRun, on_step: Observer | None = None) -> Result:
    """Trains a toy. The result's files are its checkpoints, sequences and order."""
    spec = run.known_retraining().spec
    run = train(run, on_step)
    take_measurements(run.loader, [], run.checkpoints, "Checking the checkpoints")
    kept = Result(files={layout.CHECKPOINTS: partial(copy, Path(run.checkpoints[0].origin).parent)})
    corpus = run.provenance["corpus"]
    if spec.from_text or corpus["digest"] != corpus["source"] or np.prod(run.sequences.shape) <= MOST_COPIED:
        kept.files[layout.ARRAY] = partial(save_array, run.sequences)
    if run.held_out is not None:
        kept.files[layout.HELD_OUT_NUMBERS] = partial(np.save, arr=run.held_out)
    return describe_run(run) + describe_checkpoints(run.loader.audited()) + kept
