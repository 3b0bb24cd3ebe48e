"""Draws single cohorts' memorisation through training (Lesci et al.'s memorisation paths)."""

from typing import Any

import numpy as np
import pandas as pd

from rotelab.report import style
from rotelab.report.profile_figures import label_of
from rotelab.report.result import Exhibit
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import cells_of

MOST_PATHS = 3


def cohort_paths(result: Estimate, outcome: str) -> Exhibit:
    """Returns a figure of the effect at each checkpoint, for a few cohorts that are spread evenly over the run."""
    cells = cells_of(result, outcome)
    cohorts = np.unique(cells["cohort"])
    shown = [part[len(part) // 2] for part in np.array_split(cohorts, min(MOST_PATHS, len(cohorts)))]
    drawing = style.Drawing(_paint, cells[cells["cohort"].isin(shown)], label_of(result, outcome))
    caption = "Single cohorts, before and after they are trained on. Any shading is the whole profile's 95% band."
    return Exhibit("paths", "Paths of single cohorts", caption, drawing)


def _paint(figure: Any, cells: pd.DataFrame, label: str) -> None:
    axes = figure.add_subplot(ylabel=style.literal(label))
    style.zero_line(axes)
    for (cohort, path), colour in zip(cells.groupby("cohort"), style.COLOURS, strict=False):
        style.curve(axes, path["step"], path["effect"], path["lower"], path["upper"], colour, label=f"{cohort:,}")
    style.step_axis(axes.xaxis, "Checkpoint (step)")
    axes.legend(title="Cohort")
