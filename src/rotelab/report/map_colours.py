"""The colours of a profile's cells, which its figure and the page share."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from rotelab.stats.reading import significant, treated

MUTED = 0.3  # Opacity of a cell whose band includes zero.


def colour_scale(cells: pd.DataFrame) -> ScalarMappable:
    """Returns a scale from blue to red that is white at zero, and spans the effects after training."""
    limit = cells["effect"][treated(cells)].abs().max()
    limit = limit if limit > 0 else 1
    return ScalarMappable(Normalize(-limit, limit), colormaps["RdBu_r"])


def cell_colours(cells: pd.DataFrame, scale: ScalarMappable) -> np.ndarray:
    """Returns each cell's RGBA, muted where its band includes zero."""
    opacity = np.where(significant(cells) | cells["lower"].isna(), 1, MUTED)[:, None]
    return 1 - opacity * (1 - scale.to_rgba(cells["effect"].to_numpy()))
