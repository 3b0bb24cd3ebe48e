"""What the studies have in common."""

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.report import style
from rotelab.report.result import Exhibit
from rotelab.report.wording import format_interval
from rotelab.runs.run import TrainingRun
from rotelab.runs.scores import score_checkpoints
from rotelab.runs.toy import train
from rotelab.settings.scoring import ScoringConfig


def final_loglik(run: TrainingRun, sequences: Sequences, scoring: ScoringConfig) -> np.ndarray:
    """The log-likelihood of each sequence at a run's last checkpoint. The run is trained if need be."""
    run = train(run)
    scored = score_checkpoints(
        run.loader, run.checkpoints[-1:], sequences, run.sequences.digest, scoring, None, ["loglik"]
    )
    return scored.tables[0]["loglik"].to_numpy()


def in_words(row: pd.Series) -> str:
    """Formats a row of mean, lower and upper."""
    return format_interval(row["mean"], row["lower"], row["upper"])


def curve_exhibit(name: str, title: str, caption: str, rows: pd.DataFrame, x: str, y: str, scale: str) -> Exhibit:
    """Draws a mean with its interval. `rows` is indexed by x, and has mean, lower and upper."""
    with style.figure() as figure:
        axes = figure.add_subplot(xlabel=x, ylabel=y, xscale=scale)
        style.curve(axes, rows.index.to_numpy(float), rows["mean"], rows["lower"], rows["upper"])
        if scale == "log":
            style.plain_ticks(axes.xaxis)
    return Exhibit(name, title, caption, figure)
