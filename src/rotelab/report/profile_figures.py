"""Draws the figures of a memorisation profile."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import cm, colors
lazy from matplotlib.figure import Figure

from rotelab.errors import require_choice
from rotelab.report import style
from rotelab.report.hover_maps import hover_maps
from rotelab.report.map_colours import SHADES, cell_colours, colour_limit
from rotelab.report.result import Exhibit
from rotelab.report.units import memorisation_label
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import cells_of


def label_of(result: Estimate, outcome: str) -> str:
    """Returns the label of an axis that shows an estimate's effects."""
    return memorisation_label(outcome, result.direction(outcome))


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
    return _heat_maps({"": cells_of(result, outcome)}, label_of(result, outcome)).figure()


def map_exhibit(
    name: str, title: str, caption: str, profiles: dict[str, pd.DataFrame], label: str, *findings: str
) -> Exhibit:
    """Shows profiles side by side under their titles, on one colour scale that `label` names."""
    figure = _heat_maps(profiles, label)
    return Exhibit(name, title, caption, figure, findings=findings, maps=hover_maps(profiles, label))


def _heat_maps(profiles: dict[str, pd.DataFrame], label: str) -> style.Drawing:
    columns = 2 if len(profiles) == 4 else min(len(profiles), 3)
    rows = -(-len(profiles) // columns)
    size = (5.5, 4.2) if len(profiles) == 1 else (2.6 * columns + 0.9, 2.6 * rows)
    return style.Drawing(_paint_on_one_scale, profiles, label, rows, columns, size=size)


def _paint_on_one_scale(figure: Any, profiles: dict[str, pd.DataFrame], label: str, rows: int, columns: int) -> None:
    limit = colour_limit(*profiles.values())
    for at, (title, cells) in enumerate(profiles.items()):
        axes = figure.add_subplot(rows, columns, at + 1, title=style.literal(style.wrapped(title)))
        _heat_map(axes, cells, limit, label_rows=at % columns == 0)
    _colour_bar(figure, limit, style.wrapped(label, 50), ax=figure.axes, shrink=0.9)


def other_outcomes(result: Estimate, outcomes: list[str]) -> style.Drawing:
    """Draws a heat map for each outcome, each on its own scale."""
    profiles = [(label_of(result, outcome), cells_of(result, outcome)) for outcome in outcomes]
    return style.Drawing(_paint_on_own_scales, profiles, size=(3.0 * len(outcomes), 2.9))


def _paint_on_own_scales(figure: Any, profiles: list[tuple[str, pd.DataFrame]]) -> None:
    for at, (label, cells) in enumerate(profiles):
        axes, limit = figure.add_subplot(1, len(profiles), at + 1), colour_limit(cells)
        _heat_map(axes, cells, limit, label_rows=at == 0)
        _colour_bar(figure, limit, label, ax=axes, location="top")


def _colour_bar(figure: Any, limit: float, label: str, **placing: Any) -> None:
    shades = colors.LinearSegmentedColormap.from_list("effects", SHADES)
    figure.colorbar(cm.ScalarMappable(colors.Normalize(-limit, limit), shades), label=style.literal(label), **placing)


def _heat_map(axes: Any, cells: pd.DataFrame, limit: float, *, label_rows: bool) -> None:
    """Draws cells with checkpoints evenly spaced, whatever their steps. Hatching shows where there is no cell."""
    (cohorts, row), (steps, column) = (np.unique(cells[name], return_inverse=True) for name in ("cohort", "step"))
    image = np.zeros((len(cohorts), len(steps), 4))
    image[row, column] = np.pad(cell_colours(cells, limit), ((0, 0), (0, 1)), constant_values=1)
    if len(cells) < len(cohorts) * len(steps):
        axes.patch.set(hatch="////", edgecolor="0.75")
    axes.imshow(image, aspect="auto", interpolation="none")
    edges = np.searchsorted(steps, cohorts) - 0.5
    axes.stairs(edges, np.arange(len(cohorts) + 1) - 0.5, orientation="horizontal", baseline=None, color="k", lw=0.6)
    axes.locator_params(nbins=6, steps=None, integer=True, min_n_ticks=1)
    for axis, values in ((axes.xaxis, steps), (axes.yaxis, cohorts)):
        axis.set_major_formatter(partial(style.step_name, values))
    axes.set(xlabel="Checkpoint (step)", ylabel="Cohort (step first trained on)" if label_rows else "")
    axes.spines[:].set_visible(True)


def by_cohort(figure: Any, rows: pd.DataFrame, label: str, learning_rate: pd.Series | None = None) -> None:
    """Paints an aggregation's effect on each cohort, and the learning rate beside it."""
    axes = _levels(figure, rows, label, "Cohort (step first trained on)")
    if learning_rate is not None:
        rate = axes.twinx()
        rate.plot(learning_rate, color=style.ORANGE, linestyle="--")
        rate.set_ylabel("Learning rate", color=style.ORANGE)
        # The two axes share their zero, so that the curves can be compared by eye.
        low, high = axes.get_ylim()
        top = 1.1 * learning_rate.max()
        rate.set_ylim(top * low / high if high > -low else 0, top)
        rate.spines["right"].set_visible(True)
        axes.yaxis.label.set_color(style.BLUE)


def by_lag(figure: Any, rows: pd.DataFrame, label: str) -> None:
    """Paints the mean effect by time since training, or by time before it."""
    _levels(figure, rows, label, "Steps since the cohort's first trained checkpoint")


def _levels(figure: Any, rows: pd.DataFrame, label: str, axis_label: str) -> Any:
    axes = figure.add_subplot(ylabel=style.literal(label))
    style.zero_line(axes)
    style.curve(axes, rows["level"], rows["effect"], rows["lower"], rows["upper"])
    style.step_axis(axes.xaxis, axis_label)
    return axes
