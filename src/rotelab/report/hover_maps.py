"""Heat maps as the page shows them, with each cell's values on hover and no script."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rotelab.report.map_colours import SHADES, cell_colours, colour_limit
from rotelab.report.style import step_name
from rotelab.report.wording import format_number

MOST_CELLS = 30_000  # In one exhibit. Pythia's 154 checkpoints fit, and a larger map is shown as its picture.
MOST_TICKS = 6
VALUES = ("effect", "lower", "upper")
COLUMNS = ("cohort", "step", *VALUES)


@dataclass(frozen=True)
class HoverMaps:
    """Profiles by title, on one colour scale, with their values rounded as they are shown."""

    label: str
    profiles: dict[str, pd.DataFrame]


def hover_maps(profiles: Mapping[str, pd.DataFrame], label: str) -> HoverMaps | None:
    """Returns these profiles for the page, or None if they have too many cells."""
    if sum(cells["cohort"].nunique() * cells["step"].nunique() for cells in profiles.values()) > MOST_CELLS:
        return None
    rounded = {
        title: cells[list(COLUMNS)].assign(**{name: cells[name].map(format_number).astype(float) for name in VALUES})
        for title, cells in profiles.items()
    }
    return HoverMaps(label, rounded)


def lay_out(maps: HoverMaps) -> dict[str, Any]:
    """Returns what the template needs: the colour bar, and each map's cells in reading order and its ticks."""
    limit = colour_limit(*maps.profiles.values())
    return {
        "label": maps.label,
        "gradient": ",".join(SHADES),
        "ends": [format_number(effect, ".2g") for effect in (-limit, 0, limit)],
        "grids": {title: _grid(cells, limit) for title, cells in maps.profiles.items()},
    }


def _grid(cells: pd.DataFrame, limit: float) -> dict[str, Any]:
    (cohorts, rows), (steps, columns) = (np.unique(cells[name], return_inverse=True) for name in ("cohort", "step"))
    colours = (255 * cell_colours(cells, limit)).round().astype(np.uint8)
    first_trained = np.append(np.searchsorted(steps, cohorts), 0)  # Each row's column. None follows the last row.
    grid: list[dict[str, Any] | None] = [None] * (len(cohorts) * len(steps))
    for row, column, colour, cell in zip(rows, columns, colours, cells.itertuples(), strict=True):
        edges = {"l": column == first_trained[row], "b": first_trained[row] <= column < first_trained[row + 1]}
        has_interval = not np.isnan(cell.upper - cell.lower)
        grid[row * len(steps) + column] = {
            "style": f"background:#{colour.tobytes().hex()};--x:{(column + 0.5) / len(steps):.2f}",
            "edges": " ".join(side for side, is_edge in edges.items() if is_edge),
            "cohort": f"{cell.cohort:,.15g}",
            "step": f"{cell.step:,.15g}",
            "effect": format_number(cell.effect),
            "band": f"{format_number(cell.lower)} to {format_number(cell.upper)}" if has_interval else "none",
        }
    return {"cells": grid, "columns": len(steps), "cohorts": _ticks(cohorts), "steps": _ticks(steps)}


def _ticks(steps: np.ndarray) -> list[tuple[str, str]]:
    """Returns a few steps, each as its place along the axis and its name."""
    places = range(0, len(steps), -(-len(steps) // MOST_TICKS))
    return [(f"{(at + 0.5) / len(steps):.1%}", step_name(steps, at)) for at in places]
