"""Describes training, and the scores along it."""

from typing import Any

import pandas as pd

from rotelab.profiling.analysis import mean_scores
from rotelab.report import style
from rotelab.report.result import Exhibit, Result


def describe_training(history: pd.DataFrame) -> Result:
    """Draws the loss of each optimizer step in `history`, which has the columns step and loss."""
    smooth = history["loss"].rolling(max(1, len(history) // 30), min_periods=1).mean()
    figure = style.Drawing(_paint_losses, history, smooth)
    finding = (
        f"Over {history['step'].max():,} optimizer steps the training loss went from {history['loss'].iloc[0]:.2f} to "
        f"{smooth.iloc[-1]:.2f} nats per token."
    )
    caption = "The loss of each batch, and its running mean."
    return Result(
        findings=[finding],
        exhibits=[Exhibit("training", "Training", caption, figure, findings=(finding,))],
        metrics={"train/final_loss": smooth.iloc[-1]},
    )


def describe_scores(panel: pd.DataFrame) -> Result:
    """Draws the mean log-likelihood of trained and untrained sequences at each checkpoint, if the panel has it."""
    if "loglik" not in panel:
        return Result()
    means = mean_scores(panel, "loglik")
    figure = style.Drawing(_paint_scores, means)
    caption = "Mean scores of the sample. What all sequences gain is learning, and the estimator takes it out."
    return Result(
        exhibits=[Exhibit("scores", "Scores", caption, figure)],
        curves=[means.add_prefix("loglik/").rename_axis("checkpoint").reset_index()],
    )


def _paint_losses(figure: Any, history: pd.DataFrame, smooth: pd.Series) -> None:
    axes = figure.add_subplot(ylabel="Training loss (nats per token)")
    axes.plot(history["step"], history["loss"], color=style.BLUE, alpha=0.25, linewidth=0.6)
    axes.plot(history["step"], smooth, color=style.BLUE)
    style.step_axis(axes.xaxis, "Optimizer step")


def _paint_scores(figure: Any, means: pd.DataFrame) -> None:
    axes = figure.add_subplot(ylabel="Log-likelihood (nats per token)")
    for name, values in means.items():
        axes.plot(values.dropna(), marker="o" if len(means) <= 40 else None, label=f"{name} sequences")
    style.step_axis(axes.xaxis, "Checkpoint (step)")
    axes.legend()
