"""The figures of a memorisation profile."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rotelab.errors import require_choice
from rotelab.report import style
from rotelab.report.hover_maps import hover_maps
from rotelab.report.map_colours import cell_colours, colour_scale
from rotelab.report.result import Exhibit
from rotelab.report.units import memorisation_label
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import cells_of, levels


def label_of(result: Estimate, outcome: str) -> str:
    """Returns the label of an axis that shows an estimate's effects."""
    return style.literal(memorisation_label(outcome, result.direction(outcome)))


def plot(result: Estimate, outcome: str | None = None) -> Figure:
    """Draws the profile as a heat map. Red is more memorised, and cells whose band includes zero are muted.

    Args:
        result: What `rotelab.estimate` returned.
        outcome: One of its outcomes. None: the first. If its direction is unknown, red is a rise in it.

    Returns:
        A matplotlib figure.

    Example:
        >>> rotelab.plot(rotelab.estimate(panel)).savefig("profile.pdf")
    """
    outcome = outcome or result.outcomes[0]
    require_choice("outcome", outcome, result.outcomes)
    return _heat_maps({"": cells_of(result, outcome)}, memorisation_label(outcome, result.direction(outcome)))


def map_exhibit(
    name: str, title: str, caption: str, profiles: dict[str, pd.DataFrame], label: str, *findings: str
) -> Exhibit:
    """Shows profiles side by side under their titles, on one colour scale that `label` names."""
    figure = _heat_maps(profiles, label)
    return Exhibit(name, title, caption, figure, findings=findings, maps=hover_maps(profiles, label))


def _heat_maps(profiles: dict[str, pd.DataFrame], label: str) -> Figure:
    columns = 2 if len(profiles) == 4 else min(len(profiles), 3)
    rows = -(-len(profiles) // columns)
    size = (5.5, 4.2) if len(profiles) == 1 else (2.6 * columns + 0.9, 2.6 * rows)
    with style.figure(*size) as figure:
        colours = colour_scale(pd.concat(profiles.values()))
        for at, (title, cells) in enumerate(profiles.items()):
            axes = figure.add_subplot(rows, columns, at + 1, title=style.literal(style.wrapped(title)))
            _heat_map(axes, cells, colours, label_rows=at % columns == 0)
        figure.colorbar(colours, ax=figure.axes, label=style.literal(style.wrapped(label, 50)), shrink=0.9)
    return figure


def other_outcomes(result: Estimate, outcomes: list[str]) -> Figure:
    """Draws a heat map for each outcome, each on its own scale."""
    with style.figure(3.0 * len(outcomes), 2.9) as figure:
        for at, outcome in enumerate(outcomes):
            cells = cells_of(result, outcome)
            axes, colours = figure.add_subplot(1, len(outcomes), at + 1), colour_scale(cells)
            _heat_map(axes, cells, colours, label_rows=at == 0)
            figure.colorbar(colours, ax=axes, label=label_of(result, outcome), location="top")
    return figure


def _heat_map(axes: Any, cells: pd.DataFrame, colours: ScalarMappable, *, label_rows: bool) -> None:
    """Draws cells with checkpoints evenly spaced, whatever their steps. Hatching shows where there is no cell."""
    (cohorts, row), (steps, column) = (np.unique(cells[name], return_inverse=True) for name in ("cohort", "step"))
    image = np.zeros((len(cohorts), len(steps), 4))
    image[row, column] = cell_colours(cells, colours)
    if len(cells) < len(cohorts) * len(steps):
        axes.patch.set(hatch="////", edgecolor="0.75")
    axes.imshow(image, aspect="auto", interpolation="none")
    edges = np.searchsorted(steps, cohorts) - 0.5
    axes.stairs(edges, np.arange(len(cohorts) + 1) - 0.5, orientation="horizontal", baseline=None, color="k", lw=0.6)
    for axis, values in ((axes.xaxis, steps), (axes.yaxis, cohorts)):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axis.set_major_formatter(FuncFormatter(partial(style.step_name, values)))
    axes.set(xlabel="Checkpoint (step)", ylabel="Cohort (step first trained on)" if label_rows else "")
    axes.spines[:].set_visible(True)


def by_cohort(result: Estimate, outcome: str, aggregation: str, learning_rate: pd.Series | None = None) -> Figure:
    """Draws an aggregation's effect on each cohort, and the learning rate beside it."""
    with style.figure() as figure:
        axes = figure.add_subplot(ylabel=label_of(result, outcome))
        _levels(axes, levels(result, outcome, aggregation))
        style.step_axis(axes.xaxis, "Cohort (step first trained on)")
        if learning_rate is not None:
            rate = axes.twinx()
            rate.plot(learning_rate.loc[: result.panel.steps[-1]], color=style.ORANGE, linestyle="--")
            rate.set_ylabel("Learning rate", color=style.ORANGE)
            # The two axes share their zero, so that the curves can be compared by eye.
            low, high = axes.get_ylim()
            top = 1.1 * learning_rate.max()
            rate.set_ylim(top * low / high if high > -low else 0, top)
            rate.spines["right"].set_visible(True)
            axes.yaxis.label.set_color(style.BLUE)
    return figure


def by_lag(result: Estimate, outcome: str, *, placebo: bool) -> Figure:
    """Draws the mean effect by time since training, or by time before it."""
    events = levels(result, outcome, "event")
    with style.figure() as figure:
        axes = figure.add_subplot(ylabel=label_of(result, outcome))
        _levels(axes, events[(events["level"] < 0) == placebo])
        style.step_axis(axes.xaxis, "Steps since the cohort's first trained checkpoint")
    return figure


def _levels(axes: Any, rows: pd.DataFrame) -> None:
    style.zero_line(axes)
    style.curve(axes, rows["level"], rows["effect"], rows["lower"], rows["upper"])
