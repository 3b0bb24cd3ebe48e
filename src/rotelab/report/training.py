"""What a report says of training, and of scores along it."""

import numpy as np
import pandas as pd

from rotelab.report import style
from rotelab.report.result import Exhibit, Result


def training_results(history: pd.DataFrame) -> Result:
    smooth = history["loss"].rolling(max(1, len(history) // 30), min_periods=1).mean()
    with style.figure() as figure:
        axes = figure.add_subplot(ylabel="Training loss (nats a token)")
        axes.plot(history["step"], history["loss"], color=style.BLUE, alpha=0.25, linewidth=0.6)
        axes.plot(history["step"], smooth, color=style.BLUE)
        style.step_axis(axes.xaxis, "Update")
    return Result(
        findings=[
            f"Over {len(history):,} updates the training loss went from {history['loss'].iloc[0]:.2f} "
            f"to {smooth.iloc[-1]:.2f} nats a token."
        ],
        exhibits=[Exhibit("training", "Training", "The loss of each batch, and its running mean.", figure)],
        metrics={"train/final_loss": smooth.iloc[-1]},
    )


def score_results(panel: pd.DataFrame) -> Result:
    """Mean log-likelihood at each checkpoint, of rows that it has seen and rows that it has not."""
    seen = (panel["cohort"] <= panel["step"]).to_numpy(bool, na_value=False)
    kind = np.where(seen, np.int8(0), np.int8(1))
    if "validation" in panel:
        kind[panel["validation"].to_numpy()] = 2
    means = panel["loglik"].groupby([panel["step"], kind]).mean().unstack()
    means = means.rename(columns=dict(enumerate(["trained", "untrained", "validation"])))
    with style.figure() as figure:
        axes = figure.add_subplot(ylabel="Log-likelihood (nats a token)")
        for name, values in means.items():
            axes.plot(values.dropna(), marker="o" if len(means) <= 40 else None, label=f"{name} rows")
        style.step_axis(axes.xaxis, "Checkpoint (step)")
        axes.legend()
    caption = "Mean scores of the sampled rows. What all rows gain is learning, and the estimator takes it out."
    return Result(
        exhibits=[Exhibit("scores", "Scores", caption, figure)],
        curves=[means.add_prefix("loglik/").rename_axis("checkpoint").reset_index()],
    )
