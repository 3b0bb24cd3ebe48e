"""What a comparison takes from one profile: its means and its cells, with their errors traced to clusters."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from rotelab.stats import bands
from rotelab.stats.basics import t_margin
from rotelab.stats.combining import Measured
from rotelab.stats.contrasts import without_pools
from rotelab.stats.estimate import Estimate
from rotelab.stats.inference import contrasts_for
from rotelab.stats.maps import Map
from rotelab.stats.moments import Moments, perturb, slices
from rotelab.stats.reading import QUANTITIES

DRAWS = 1024
CURVES = {"instantaneous": "instantaneous", "persistent": "event", "residual": "residual"}  # Their aggregations.


@dataclass(frozen=True)
class Traced:
    """A profile's first outcome, with up meaning more memorised. A cluster is named by its first sequence."""

    overall: Measured  # Instantaneous, persistent and residual memorisation.
    curves: dict[str, Measured]  # The same by cohort, or for persistent by lag.
    forgetting: Measured  # By lag in steps, with the same cohorts at every lag.
    map: Map


def trace(result: Estimate, sample: Hashable = None, seed: Hashable = None, bootstrap: int = 0) -> Traced:
    """Traces an estimate's errors to its clusters.

    Runs with the same `sample` mean the same sequence by the same id. `seed` names the run among its setting's, and
    `bootstrap` seeds the map's draws.
    """
    panel, outcome = result.panel, result.outcomes[0]
    cells = without_pools(panel, result.layout)
    moments, contrasts, averages = contrasts_for(panel, cells, outcome, result.settings)
    contrasts, count = result.sign(outcome) * contrasts, len(cells.at)
    first_piece = np.unique(moments.cluster, return_index=True)[1]
    clusters = pd.Index(panel.sequences[moments.first_row[first_piece]]).astype(str)

    lags, by_lag = _same_cohorts_by_lag(result)
    means = sparse.vstack([contrasts[count:], by_lag @ contrasts[:count]], format="csr")
    table, errors = _cluster_errors(moments, means)

    def measured(rows: np.ndarray, labels: ArrayLike) -> Measured:
        return Measured(
            table.iloc[rows].set_axis(labels), pd.DataFrame(errors[:, rows], clusters, labels), sample, seed
        )

    aggregation, level = averages.labels["aggregation"].to_numpy(), averages.labels["level"].to_numpy()
    overall = np.concatenate([np.flatnonzero((aggregation == name) & np.isnan(level)) for name in QUANTITIES.values()])
    shown = np.where(aggregation == "event", level >= 0, ~np.isnan(level))
    curves = {name: np.flatnonzero((aggregation == kind) & shown) for name, kind in CURVES.items()}

    treated = np.flatnonzero(cells.labels["step"] >= cells.labels["cohort"])
    rows, signs = contrasts[treated], _signs(clusters, sample, bootstrap)
    draws = [
        rows.astype(np.float32) @ perturb(moments, signs[:, part].astype(np.float32)).reshape(rows.shape[1], -1)
        for part in slices(DRAWS, rows.shape[1])
    ]
    effects = {"effect": rows @ moments.totals, "dof": bands.dof_of(moments, rows)}
    return Traced(
        overall=measured(overall, list(QUANTITIES)),
        curves={name: measured(rows, level[rows]) for name, rows in curves.items()},
        forgetting=measured(len(level) + np.arange(len(lags)), lags),
        map=Map(pd.DataFrame(effects, pd.MultiIndex.from_frame(cells.labels.iloc[treated])), np.hstack(draws), seed),
    )


def _cluster_errors(moments: Moments, contrasts: sparse.csr_array) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns each contrast's value, margins and dof, and its errors as clusters by contrasts."""
    columns, width = contrasts.tocsc(), moments.pieces.shape[1]
    by_group = [moments.pieces[at] @ columns[:, k * width : (k + 1) * width].T for k, at in moments.groups()]
    errors = pd.DataFrame(np.concatenate(by_group)).groupby(moments.cluster).sum().to_numpy()
    variance = (errors**2).sum(axis=0)
    # One noisy cohort can hold most of the variance, and the dof are then its own.
    shares = np.array([(pieces**2).sum(axis=0) for pieces in by_group]) / np.where(variance > 0, variance, 1)
    by_design = bands.dof_of(moments, contrasts)
    dof = 1 / np.maximum(1 / by_design, (1 / moments.dof) @ shares**2)
    margin = t_margin(variance, dof)
    table = {"value": contrasts @ moments.totals, "below": margin, "above": margin, "hidden": 0.0, "dof": dof}
    return pd.DataFrame(table), errors


def _signs(clusters: pd.Index, sample: Hashable, seed: int) -> np.ndarray:
    """Returns random signs, clusters by draws, that depend on nothing but the cluster's name, the sample and seed."""
    keys = pd.util.hash_array((f"{seed} {sample} " + clusters).to_numpy(object))
    salts = np.random.default_rng(seed).integers(0, 2**64, DRAWS // 64, np.uint64)
    bits = np.unpackbits(pd.util.hash_array((keys[:, None] ^ salts).ravel()).view(np.uint8))
    return bits.reshape(len(clusters), DRAWS).astype(np.int8) * 2 - 1


def _same_cohorts_by_lag(result: Estimate) -> tuple[np.ndarray, sparse.csr_array]:
    """Returns lags in steps up to half the run, and the weights of cells that give the mean effect at each.

    They average the largest set of cohorts that were scored at exactly these lags. Where checkpoints are unevenly
    spaced, a mean by the number of checkpoints would mix lags of very different lengths.
    """
    panel, cells = result.panel, result.layout
    lag = np.round(panel.steps[cells.at] - panel.steps[panel.trained_at[cells.group]], 9)
    after = pd.Series(lag, name="lag")[lag >= 0]
    by_cohort = after.groupby(cells.group[lag >= 0])
    horizon = after[after >= after.max() / 2].min()
    alike: dict[tuple[float, ...], list[pd.Series]] = {}
    for _, lags in by_cohort:
        if lags.max() >= horizon:
            followed = lags[lags <= horizon].sort_values()
            alike.setdefault(tuple(followed), []).append(followed)

    def sizes(cohorts: list[pd.Series]) -> np.ndarray:
        return panel.sizes[cells.group[[followed.index[0] for followed in cohorts]]]

    grid, cohorts = max(alike.items(), key=lambda item: (sizes(item[1]).sum(), len(item[0])))
    weights = np.repeat(sizes(cohorts) / sizes(cohorts).sum(), len(grid))
    where = np.tile(np.arange(len(grid)), len(cohorts)), np.concatenate([followed.index for followed in cohorts])
    return np.array(grid), sparse.csr_array((weights, where), shape=(len(grid), len(lag)))
