"""What the studies have in common."""

import numpy as np
import pandas as pd
from scipy import special

from rotelab.cli.job import Job
from rotelab.cli.toy import series_of
from rotelab.data.sequences import Sequences
from rotelab.report import style
from rotelab.report.result import Exhibit
from rotelab.runs.measure import Measure, Measurement, scores, take_measurements
from rotelab.settings.commands import StudyConfig
from rotelab.training.spec import TrainingSpec, train


def at_the_end(spec: TrainingSpec, job: Job, measure: Measure, rows: np.ndarray) -> np.ndarray:
    """A measure of the rows at the last checkpoint of a run, which is trained if need be."""
    series = series_of(train(spec, job.cache), job.cache, spec.trainer.accelerator)
    measurement = Measurement(series, measure, Sequences.from_array(rows))
    take_measurements(series, [measurement], series.checkpoints[-1:], "Scoring")
    return measurement.values(series.checkpoints[-1])


def final_loglik(spec: TrainingSpec, config: StudyConfig, job: Job, rows: np.ndarray) -> np.ndarray:
    return at_the_end(spec, job, scores(config.scoring, "float32"), rows)[:, 0]


def mean_interval(values: pd.Series) -> pd.Series:
    margin = special.stdtrit(len(values) - 1, 0.975) * values.sem()
    return pd.Series({"mean": values.mean(), "lower": values.mean() - margin, "upper": values.mean() + margin})


def in_words(row: pd.Series) -> str:
    return f"{row['mean']:.3g} (95% interval {row['lower']:.3g} to {row['upper']:.3g})"


def curve_exhibit(name: str, title: str, caption: str, rows: pd.DataFrame, x: str, y: str, scale: str) -> Exhibit:
    """`rows` is indexed by x, and has mean, lower and upper."""
    with style.figure() as figure:
        axes = figure.add_subplot(xlabel=x, ylabel=y, xscale=scale)
        style.curve(axes, rows.index.to_numpy(float), rows["mean"], rows["lower"], rows["upper"])
        if scale == "log":
            style.plain_ticks(axes.xaxis)
    return Exhibit(name, title, caption, figure)
