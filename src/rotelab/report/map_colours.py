"""Colours a profile's cells, for its figure and the page alike."""

import numpy as np
import pandas as pd

from rotelab.stats.reading import significant, treated

SHADES = ("#0a3566", "#3888bd", "#b0d3e6", "#f7f7f7", "#f8bc9f", "#cc4f42", "#6b0420")  # Evenly spaced, from least.
MUTED = 0.3  # Opacity of a cell whose band includes zero.


def colour_limit(*profiles: pd.DataFrame) -> float:
    """Returns the effect that gets the darkest shade: the largest after training."""
    limit = pd.concat([cells["effect"][treated(cells)] for cells in profiles]).abs().max()
    return limit if limit > 0 else 1.0


def cell_colours(cells: pd.DataFrame, limit: float) -> np.ndarray:
    """Returns each cell's RGB from 0 to 1, muted where its band includes zero."""
    channels = np.array([list(bytes.fromhex(shade[1:])) for shade in SHADES]).T / 255
    effects, places = cells["effect"].fillna(0), np.linspace(-limit, limit, len(SHADES))
    colours = np.column_stack([np.interp(effects, places, channel) for channel in channels])
    opacity = np.where(significant(cells) | cells["lower"].isna(), 1, MUTED)[:, None]
    return 1 - opacity * (1 - colours)
