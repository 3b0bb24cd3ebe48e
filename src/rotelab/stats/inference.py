"""Effects, standard errors and bands of the built-in estimators."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from rotelab.errors import require
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats import bands
from rotelab.stats.aggregates import Aggregates, aggregate
from rotelab.stats.contrasts import Cells, centring
from rotelab.stats.moments import Moments, covariance, summarise
from rotelab.stats.panel import Panel

R_SMALLEST_SE = 10 * np.sqrt(np.finfo(float).eps)


@dataclass(frozen=True)
class Inference:
    """One outcome's numbers, for each cell and then each aggregate. The band is in multiples of `se`."""

    cells: Cells
    averages: Aggregates
    effect: np.ndarray
    se: np.ndarray
    below: np.ndarray
    above: np.ndarray
    lone: np.ndarray  # By group: it is a single cluster.

    def tables(self, outcome: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Returns the tables of cells and of aggregates."""
        effect, se, count = self.effect, self.se, len(self.cells.at)
        numbers = {"effect": effect, "se": se, "lower": effect - self.below * se, "upper": effect + self.above * se}
        labels = self.cells.labels
        if (labels % 1 == 0).all(axis=None):
            labels = labels.astype(int)

        def table(labels: pd.DataFrame, rows: slice) -> pd.DataFrame:
            columns = {name: values[rows] for name, values in numbers.items()}
            return pd.DataFrame({"outcome": outcome, **labels.to_dict("series"), **columns})

        aggregates = table(self.averages.labels, slice(count, None))
        return table(labels, slice(count)), pd.concat([aggregates, self.averages.coverage], axis=1)


def contrasts_for(
    panel: Panel, cells: Cells, outcome: str, settings: EstimatorConfig
) -> tuple[Moments, sparse.csr_array, Aggregates]:
    """Returns an outcome's moments, a contrast for each cell and then each aggregate, and the aggregates."""
    require(not settings.is_custom, "a custom estimator's errors cannot be traced to sequences")
    calibrated, differenced = settings.inference == "calibrated", settings.method != "diff"
    moments = summarise(panel, outcome, calibrated=calibrated)
    steps, count = len(panel.steps), len(cells.at)

    contrasts = cells.contrast(steps, cells.at)
    if differenced:
        contrasts -= cells.contrast(steps, cells.base)
    averages = aggregate(panel, cells, moments.effects(contrasts))
    every = averages.with_cells
    if settings.method == "efficient":
        contrasts = _efficient(panel, outcome, every @ contrasts, every @ cells.contrast(steps, cells.base))
    elif calibrated:
        contrasts = every @ contrasts
    else:
        contrasts = every @ (contrasts + centring(cells, moments.block_totals, differenced))
        presence = sparse.kron(
            sparse.eye_array(len(panel.sizes), cells.weights.shape[1]), np.eye(1, steps + 1, steps), "csr"
        )
        by_size = sparse.vstack([sparse.csr_array((count, len(panel.sizes))), averages.size_influence], "csr")
        contrasts += by_size @ presence
    return moments, contrasts, averages


def infer(panel: Panel, cells: Cells, outcome: str, settings: EstimatorConfig) -> Inference:
    """Estimates one outcome's cells and aggregates, with their simultaneous bands."""
    calibrated = settings.inference == "calibrated"
    moments, contrasts, averages = contrasts_for(panel, cells, outcome, settings)
    effect = moments.effects(contrasts)
    se = np.sqrt(np.maximum(covariance(moments, contrasts, contrasts), 0))
    # Where nothing varies, rounding must not pass for an effect or for its error.
    resolution = panel.resolution(outcome)
    se[se <= resolution] = 0
    effect[(se == 0) & (np.abs(effect) <= resolution)] = 0
    # A universal base's reference cells are zero by construction, not estimates.
    se[abs(contrasts).sum(axis=1) == 0 if calibrated else se <= R_SMALLEST_SE] = np.nan

    below = above = np.full(len(se), np.nan)
    draws = bands.Draws(moments, settings.draws, settings.seed, gaussian=calibrated)
    if settings.draws and calibrated:
        shape = bands.shape_of(cells, averages, moments, contrasts)
        below, above = bands.calibrated_band(draws.errors(contrasts), se, averages.families, shape)
    elif settings.draws:
        below = above = bands.did_band(draws, contrasts, [family[se[family] > 0] for family in averages.families])
    return Inference(cells, averages, effect, se, below, above, moments.lone)


def _efficient(panel: Panel, outcome: str, did: sparse.csr_array, base: sparse.csr_array) -> sparse.csr_array:
    """Fits each estimand's share of the difference at the base, to sequences, since few clusters would overfit it."""
    moments = summarise(replace(panel, cluster=np.arange(len(panel.cluster))), outcome, calibrated=True)
    variance = covariance(moments, base, base)
    excess = np.divide(covariance(moments, did, base), variance, np.zeros(len(variance)), where=variance > 1e-24)
    return did - sparse.diags_array(excess) @ base
