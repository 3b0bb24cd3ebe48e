"""Scores a sample at a run's checkpoints, and lays the scores out as a panel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.errors import require
from rotelab.profiling.options import ProfileOptions
from rotelab.runs.audit import Audited, audit_scores
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.precision import Choice
from rotelab.runs.run import Sample, TrainingRun
from rotelab.runs.scores import score_checkpoints


@dataclass(frozen=True)
class ScoredPanel:
    """A panel, and what it took to score it."""

    panel: pd.DataFrame  # sequence, step, cohort, batch, the outcomes, and the sample's other columns
    audited: Audited = ()
    audit_notes: Sequence[str] = ()
    precision: Choice | None = None
    computed: int = 0  # Scores that were not found in the cache.
    seconds: float = 0.0  # That their forward passes took.


def score_panel(
    run: TrainingRun, sample: Sample, options: ProfileOptions, steps: Sequence[int] | None = None
) -> ScoredPanel:
    """Scores the sample at each of the run's steps, or only at `steps`. The run must have been trained."""
    steps = run.steps if steps is None else steps
    is_scored: dict[int | None, np.ndarray] = dict(
        zip(run.steps, options.scored_at(sample.table, run.steps).T, strict=True)
    )

    def chosen(checkpoint: Checkpoint) -> np.ndarray:
        return np.flatnonzero(is_scored[checkpoint.step])

    rows = [np.flatnonzero(is_scored[step]) for step in steps]
    if run.scores is not None:
        return ScoredPanel(lay_out(sample.table, steps, rows, _recorded(run.scores, sample, steps, rows, options)))
    checkpoints = [checkpoint for checkpoint in run.checkpoints if checkpoint.step in steps]
    # The audit needs the log-likelihood, whatever was asked for.
    outcomes = [*options.scoring.outcomes, "loglik"]
    scored = score_checkpoints(
        run.loader, checkpoints, sample.sequences, run.sequences.digest, options.scoring, chosen, outcomes
    )
    means: dict[int | None, float] = {
        step: table["loglik"].mean() for step, table in zip(steps, scored.tables, strict=True)
    }
    audited = run.loader.audited()
    panel = lay_out(sample.table, steps, rows, [table[options.outcomes] for table in scored.tables])
    return ScoredPanel(panel, audited, audit_scores(audited, means), scored.precision, scored.computed, scored.seconds)


def lay_out(
    sample: pd.DataFrame, steps: Sequence[int], chosen: list[np.ndarray], scores: list[pd.DataFrame]
) -> pd.DataFrame:
    """A row for each chosen sequence at each step. `chosen` and `scores` have an entry for each step."""
    panel = sample.take(np.concatenate(chosen)).reset_index(drop=True)
    panel.insert(1, "step", np.repeat(steps, [len(rows) for rows in chosen]))
    for at, name in enumerate(scores[0].columns):
        require(name not in panel, f"an outcome cannot be named {name}, which is another column of the panel")
        panel.insert(4 + at, name, np.concatenate([table[name].to_numpy(float) for table in scores]))
    return panel


def _recorded(
    scores: pd.DataFrame, sample: Sample, steps: Sequence[int], rows: list[np.ndarray], options: ProfileOptions
) -> list[pd.DataFrame]:
    absent = [name for name in options.outcomes if name not in scores]
    require(not absent, f"this run was scored as it trained, and {', '.join(absent)} was not among its outcomes")
    require(options.scoring.precision == "float32", "this run was scored as it trained, in float32")
    by_step, ids = scores.set_index("sequence").groupby("step"), sample.table["sequence"].to_numpy()
    return [by_step.get_group(step).loc[ids[at], options.outcomes] for step, at in zip(steps, rows, strict=True)]
