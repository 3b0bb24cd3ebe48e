"""A run's training, kept in a folder that `run=` and `rotelab.open_run` read."""

from functools import partial
from pathlib import Path

import numpy as np
from pyarrow import parquet

from rotelab.data.arrays import save_array
from rotelab.data.examples import to_table
from rotelab.data.sequences import SequenceSource, blocks_of
from rotelab.report.result import Result, copy
from rotelab.report.runs import describe_trained
from rotelab.runs.measure import take_measurements
from rotelab.runs.run import TrainingRun
from rotelab.runs.toy import train
from rotelab.training import layout
from rotelab.training.spec import Observer

MOST_COPIED = 1 << 28  # Tokens. A larger token file is not written again.


def train_and_keep(run: TrainingRun, on_step: Observer | None = None) -> Result:
    """Trains a toy or a fine-tune. The result's files are its checkpoints, sequences and order."""
    retraining = run.known_retraining()
    run = train(run, on_step)
    take_measurements(run.loader, [], run.checkpoints, "Checking the checkpoints")
    kept = Result(files={layout.CHECKPOINTS: partial(copy, Path(run.checkpoints[0].origin).parent)})
    corpus = run.provenance["corpus"]
    if not retraining.split.is_plain:
        kept.files[layout.SEQUENCES] = partial(_save_table, run.sequences)
    elif (
        retraining.spec.from_text or corpus["digest"] != corpus["source"] or np.prod(run.sequences.shape) <= MOST_COPIED
    ):
        kept.files[layout.ARRAY] = partial(save_array, run.sequences)
    if run.held_out is not None:
        kept.files[layout.HELD_OUT_NUMBERS] = partial(np.save, arr=run.held_out)
    return describe_trained(run) + kept


def _save_table(sequences: SequenceSource, path: Path) -> None:
    with parquet.ParquetWriter(path, to_table(sequences.take(np.arange(1))).schema) as writer:
        for block in blocks_of(sequences):
            writer.write_table(to_table(block))
