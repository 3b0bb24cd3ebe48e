"""Scores every trained sequence at the only three checkpoints that its test needs: base, first and last."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rotelab.data.cohorts import label_sequences
from rotelab.data.documents import count_tokens
from rotelab.data.sequences import Sequences
from rotelab.errors import require
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.panel import ScoredPanel, lay_out
from rotelab.runs.run import Sample, TrainingRun
from rotelab.runs.scores import score_checkpoints
from rotelab.storage.limits import require_memory
from rotelab.storage.tables import BYTES_PER_SCORE

BYTES_PER_TOKEN = 40  # While sequences are cut and copied.


def require_rankable(run: TrainingRun, chosen: pd.DataFrame, options: ProfileOptions) -> None:
    """Refuses `examples.all` where it could not be done, before anything is scored. `chosen` is the sample."""
    require(run.scores is None, "examples.all needs checkpoints, and this run scored only its sample, as it trained")
    require(
        (chosen["cohort"].isna() & (chosen["sequence"] >= 0)).any(),
        "examples.all needs never-trained sequences, since it scores no cohort before its base",
    )
    require(
        options.estimator.cluster in (None, "auto", "none", "batch"), "examples.all knows no other cluster than batch"
    )
    count = len(run.seen_by(run.steps[-1]))
    size = BYTES_PER_TOKEN * count_tokens(run.sequences) / run.sequences.shape[0]
    size += 3 * BYTES_PER_SCORE + 8 * len(run.steps) * len(options.outcomes)
    require_memory(count * size, f"ranking all {count:,} trained sequences", "raise sampler.rows instead")


def score_all(
    run: TrainingRun, sample: Sample, options: ProfileOptions, chosen: Sequence[int]
) -> tuple[Sample, ScoredPanel]:
    """Returns all trained sequences with the sample's controls, and their sparse panel at the `chosen` steps."""
    steps = np.asarray(run.steps)
    trained = label_sequences(run.known_order(), run.steps, np.unique(run.seen_by(run.steps[-1])))
    trained = trained.assign(**run.sequence_columns(trained["sequence"].to_numpy()))
    sequences = run.sequences.take(trained["sequence"].to_numpy())
    usable = np.flatnonzero(sequences.target_counts > 0)
    controls = np.flatnonzero(sample.table["cohort"].isna())
    table = pd.concat([trained.take(usable), sample.table.take(controls)], ignore_index=True)
    if "validation" in table:
        table["validation"] = table["sequence"] < 0
    everything = Sample(table, Sequences.concatenate([sequences.take(usable), sample.sequences.take(controls)]))

    first, is_control = np.searchsorted(steps, table["cohort"].fillna(0).to_numpy(int)), table["cohort"].isna()
    rows: dict[int | None, np.ndarray] = {
        step: np.flatnonzero(is_control | (first == at) | (first == at + 1) | (step == steps[-1]))
        for at, step in enumerate(run.steps)
        if step in chosen
    }
    checkpoints = [checkpoint for checkpoint in run.checkpoints if checkpoint.step in rows]
    scored = score_checkpoints(
        run.loader,
        checkpoints,
        everything.sequences,
        run.sequences.digest,
        options.scoring,
        lambda at: rows[at.step],
    )
    panel = lay_out(table, sorted(chosen), list(rows.values()), scored.tables)
    return everything, ScoredPanel(panel, computed=scored.computed, seconds=scored.seconds)
