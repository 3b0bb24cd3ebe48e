"""Draws the figures of a comparison."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice, product
from typing import Any

import numpy as np
import pandas as pd

from rotelab.comparison.extractions import ExtractionComparison
from rotelab.comparison.laws import ScalingLaw
from rotelab.comparison.profiles import ProfileComparison
from rotelab.report import style
from rotelab.report.extraction import AXES
from rotelab.report.profile_figures import map_exhibit
from rotelab.report.result import Exhibit
from rotelab.report.units import memorisation_label
from rotelab.stats.maps import Prediction
from rotelab.stats.scaling import Fit

MOST_MAPS = 12
MAPS = f"Up to {MOST_MAPS} settings, on one colour scale. A cell is pale if its 95% interval includes zero."
POINTWISE = "Pointwise 95% intervals: over seeds where a setting has several, and otherwise for sampling alone."


def _label(profiles: ProfileComparison) -> str:
    return memorisation_label(profiles.outcome, profiles.direction)


def _first_maps(maps: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    return {title: cells for title, cells in islice(maps.items(), MOST_MAPS) if len(cells)}


def difference_exhibit(
    maps: Mapping[str, pd.DataFrame], baseline: str, profiles: ProfileComparison, *findings: str
) -> Exhibit:
    """Draws each setting's profile minus the baseline's."""
    caption, label = f"Each setting minus {baseline}. {MAPS}", f"{_label(profiles)} minus the baseline's"
    return map_exhibit("difference-map", "Differences by cell", caption, _first_maps(maps), label, *findings)


def profile_exhibits(profiles: ProfileComparison) -> list[Exhibit]:
    """Draws the settings' profiles side by side, and their curves on top of each other."""
    maps = _first_maps(profiles.maps)
    exhibits = [map_exhibit("profiles", "Profiles", MAPS, maps, _label(profiles))] if maps else []
    for name, curves in profiles.curves.items():
        axis_label = "Steps since training" if name == "persistent" else "Cohort"
        figure = style.Drawing(_paint_effects, curves, _label(profiles), axis_label)
        exhibits.append(Exhibit(name, f"{name.capitalize()} memorisation", POINTWISE, figure))
    return exhibits


def extraction_exhibits(extractions: ExtractionComparison) -> list[Exhibit]:
    """Draws the settings' extractable shares against duplicates and context."""
    exhibits = []
    for law, curves in extractions.curves.items():
        if any(len(curve) for curve in curves.values()):
            figure = style.Drawing(_paint_shares, curves, AXES[law])
            exhibits.append(Exhibit(law, f"Extraction by {law}", POINTWISE, figure))
    return exhibits


def _paint_effects(figure: Any, curves: Mapping[str, pd.DataFrame], label: str, axis_label: str) -> None:
    axes = figure.add_subplot(ylabel=style.literal(label))
    style.zero_line(axes)
    _overlay(axes, curves)
    style.step_axis(axes.xaxis, axis_label)


def _paint_shares(figure: Any, curves: Mapping[str, pd.DataFrame], axis_label: str) -> None:
    axes = figure.add_subplot(xscale="log", xlabel=axis_label, ylabel="Extractable share of the sample")
    _overlay(axes, curves)
    style.percent_ticks(axes.yaxis)
    style.plain_ticks(axes.xaxis)


def _overlay(axes: Any, curves: Mapping[str, pd.DataFrame]) -> None:
    for (dashes, colour), (label, rows) in zip(cycle(product(["-", "--", ":"], style.COLOURS)), curves.items()):
        line = {"label": style.literal(style.wrapped(label, 70)), "linestyle": dashes}
        style.curve(axes, rows.index.to_numpy(float), rows["value"], rows["lower"], rows["upper"], colour, **line)
    axes.legend(fontsize=7)


def law_exhibits(laws: Sequence[ScalingLaw], findings: Mapping[str, list[str]]) -> list[Exhibit]:
    """Draws each law that has a fit, with a line for each quantity and setting. `findings` are by law."""
    fitted: dict[str, list[tuple[ScalingLaw, Fit]]] = {}
    for law in laws:
        if isinstance(law.fit, Fit):
            fitted.setdefault(law.law, []).append((law, law.fit))
    exhibits = []
    for name, lines in fitted.items():
        figure = style.Drawing(_paint_law, lines, AXES.get(name, "Learning rate"))
        caption = "A point for each run, with its 95% interval for sampling, and the fitted lines."
        title = f"The {name.replace('_', ' ')} law"
        exhibits.append(Exhibit(f"law-{name}", title, caption, figure, findings=tuple(findings[name])))
    return exhibits


def _paint_law(figure: Any, lines: Sequence[tuple[ScalingLaw, Fit]], axis_label: str) -> None:
    kinds = {"Extractable share" if law.quantity == "extractable" else "Memorisation" for law, _ in lines}
    axes = figure.add_subplot(xscale="log", xlabel=axis_label, ylabel=" or ".join(sorted(kinds)).capitalize())
    for colour, (law, fit) in zip(cycle(style.COLOURS), lines):
        points, label = law.points, f"{law.quantity} with {law.setting}" if law.setting else law.quantity
        ends = points[["lower", "upper"]].clip(0, 1) if law.quantity == "extractable" else points
        axes.vlines(points["level"], ends["lower"], ends["upper"], colour, linewidth=0.6)
        axes.plot(points["level"], points["value"], "o", color=colour, label=style.literal(style.wrapped(label, 70)))
        axes.plot(points["level"], fit.at(points["level"]), ":", color=colour)
    style.plain_ticks(axes.xaxis)
    axes.legend()


def prediction_exhibit(prediction: Prediction, profiles: ProfileComparison, finding: str) -> Exhibit:
    """Draws the largest model's profile beside the two guesses at it."""
    titles = {"observed": "Largest model", "predicted": "Predicted", "naive": "Next largest"}
    cells = prediction.cells
    maps = {title: cells.assign(effect=cells[name], lower=np.nan, upper=np.nan) for name, title in titles.items()}
    caption = "Each cell is extended in log size from the smaller models, with the largest left out."
    return map_exhibit("prediction", "Predicting the largest", caption, maps, _label(profiles), finding)
