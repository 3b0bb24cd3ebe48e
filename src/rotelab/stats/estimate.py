"""The memorisation profile of Lesci et al. (2024), from a panel of scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from rotelab.errors import require
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats import bands
from rotelab.stats.aggregates import Aggregates, aggregate
from rotelab.stats.contrasts import Cells, lay_out_cells, pooling_influence
from rotelab.stats.moments import Moments, covariance, summarise
from rotelab.stats.panel import ORIENTATION, Panel, build_panel
from rotelab.stats.pools import control_pools

R_SMALLEST_SE = 10 * np.sqrt(np.finfo(float).eps)


@dataclass(frozen=True)
class Estimate:
    """`effect` is treated minus control, and `lower` to `upper` is a simultaneous 95% band."""

    cells: pd.DataFrame  # outcome, cohort, step, effect, se, lower, upper
    aggregates: pd.DataFrame  # outcome, aggregation, level, effect, se, lower, upper
    settings: EstimatorConfig  # with every "auto" resolved
    controls: str  # what the control rows are, in words
    panel: Panel = field(repr=False)
    layout: Cells = field(repr=False)
    notes: tuple[str, ...]

    @property
    def outcomes(self) -> list[str]:
        return list(self.cells["outcome"].unique())


def estimate(
    panel: pd.DataFrame,
    outcome: str | Sequence[str] | None = "loglik",
    method: str = "did",
    control: str = "auto",
    base_period: str = "varying",
    cluster: str | None = "auto",
    inference: str = "calibrated",
    draws: int = 1000,
    seed: int = 0,
) -> Estimate:
    """Estimate the effect of having trained on a sequence, for each cohort at each step.

    `did` compares a cohort's change since its last untrained checkpoint with the controls' change.
    It assumes parallel trends and no anticipation. `diff` compares levels, and assumes that both
    groups come from one distribution. `efficient` (Roth and Sant'Anna, 2023) takes from that difference
    as much of the one at the base as lowers its variance most, and assumes a random order.

    `panel` has the columns sequence, step, cohort (empty: never
    trained on) and the outcomes. `rotelab.settings.estimator.Estimator` explains the options.
    """
    return estimate_with(panel, EstimatorConfig(outcome, method, control, base_period, cluster, inference, draws, seed))


def estimate_with(panel: pd.DataFrame, settings: EstimatorConfig) -> Estimate:
    """Does what `estimate` does, with its options in one value."""
    method, base_period = settings.method, settings.base_period
    pool = control_pools(panel, "not_yet_treated" if method == "efficient" else settings.control)[0]
    checked, settings = _resolve(pool.table, replace(settings, control=pool.control))
    cells = lay_out_cells(checked, differenced=method != "diff", control=settings.control, base_period=base_period)
    results = [_estimate_outcome(checked, cells, name, settings) for name in checked.outcomes]

    notes = [*checked.notes, *results[0][2]]
    controls = pool.name or settings.control.replace("treated", "trained rows").replace("_", "-")
    if not checked.has_never_treated:
        notes.append(
            f"There are no never-trained rows, so cohort {checked.cohorts[-1]:.15g} serves only as a "
            f"control and the profile ends at step {cells.labels['step'].max():.15g}."
        )
    return Estimate(
        cells=pd.concat([result[0] for result in results], ignore_index=True),
        aggregates=pd.concat([result[1] for result in results], ignore_index=True),
        settings=settings,
        controls=controls,
        panel=checked,
        layout=cells,
        notes=tuple(notes),
    )


def _resolve(table: pd.DataFrame, settings: EstimatorConfig) -> tuple[Panel, EstimatorConfig]:
    outcomes = [settings.outcome] if isinstance(settings.outcome, str) else settings.outcome
    if outcomes is None:
        outcomes = [name for name in ORIENTATION if name in table] or ["loglik"]
    require(len(outcomes), "outcome names no column")
    cluster = settings.cluster
    if cluster == "auto":
        cluster = "batch" if "batch" in table else "none"
    panel = build_panel(table, outcomes, None if cluster == "none" else cluster)
    control = settings.control
    if control == "auto":
        control = "never_treated" if panel.has_never_treated else "not_yet_treated"
    return panel, replace(settings, control=control, cluster=cluster or "none")


def contrasts_for(
    panel: Panel, cells: Cells, outcome: str, settings: EstimatorConfig
) -> tuple[Moments, sparse.csr_array, Aggregates]:
    """The contrasts have a row for each cell, and then one for each aggregate."""
    calibrated, differenced = settings.inference == "calibrated", settings.method != "diff"
    moments = summarise(panel, outcome, calibrated=calibrated)
    steps, count = len(panel.steps), len(cells.at)

    contrasts = cells.contrast(steps, cells.at)
    if differenced:
        contrasts -= cells.contrast(steps, cells.base)
    averages = aggregate(panel, cells, contrasts @ moments.totals)
    every = averages.with_cells
    if settings.method == "efficient":
        contrasts = _efficient(panel, outcome, every @ contrasts, every @ cells.contrast(steps, cells.base))
    elif calibrated:
        contrasts = every @ contrasts
    else:
        contrasts = every @ (contrasts + pooling_influence(panel, cells, moments.means, differenced))
        presence = sparse.kron(sparse.eye_array(len(panel.sizes)), np.eye(1, steps + 1, steps), "csr")
        contrasts += sparse.csr_array(np.pad(averages.size_influence, ((count, 0), (0, 0)))) @ presence

    return moments, contrasts, averages


def _estimate_outcome(
    panel: Panel, cells: Cells, outcome: str, settings: EstimatorConfig
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    calibrated, count = settings.inference == "calibrated", len(cells.at)
    moments, contrasts, averages = contrasts_for(panel, cells, outcome, settings)
    effect = contrasts @ moments.totals
    se = np.sqrt(np.maximum(covariance(moments, contrasts, contrasts), 0))
    # A universal base's reference cells are zero by construction, not estimates.
    se[abs(contrasts).sum(axis=1) == 0 if calibrated else se <= R_SMALLEST_SE] = np.nan

    below = above = np.full(len(se), np.nan)
    if settings.draws:
        levels = averages.labels.dropna().groupby("aggregation").groups.values()
        families = [np.arange(count), *(count + index.to_numpy() for index in levels)]
        errors = bands.multiplier_draws(moments, contrasts, settings.draws, settings.seed, gaussian=calibrated)
        if calibrated:
            every = averages.with_cells
            skewness = every @ bands.pooled_skewness(moments, cells.at, cells.base)
            shares = bands.variance_shares(contrasts, panel.sizes)
            shape = bands.shape_of(moments, shares, (every @ cells.weights).sign(), skewness)
            below, above = bands.calibrated_band(errors, se, families, shape)
        else:
            below = above = bands.did_band(errors, [family[se[family] > 0] for family in families])

    numbers = {"effect": effect, "se": se, "lower": effect - below * se, "upper": effect + above * se}
    profile = _table(outcome, cells.labels, {name: values[:count] for name, values in numbers.items()})
    if (profile[["cohort", "step"]] % 1 == 0).all(axis=None):
        profile = profile.astype({"cohort": int, "step": int})
    notes = []
    if moments.lone.any():
        names = ", ".join(f"{c:.15g}" if np.isfinite(c) else "never-trained" for c in panel.cohorts[moments.lone])
        notes.append(
            f"Cohorts with a single cluster ({names}) cannot show their own variance between clusters, "
            "so they take it from the cohorts that can."
        )
    return profile, _table(outcome, averages.labels, {name: v[count:] for name, v in numbers.items()}), notes


def _efficient(panel: Panel, outcome: str, did: sparse.csr_array, base: sparse.csr_array) -> sparse.csr_array:
    """Each estimand gets its own coefficient. It is fitted to rows, since a few clusters would overfit it."""
    rows = summarise(replace(panel, cluster=np.arange(len(panel.cluster))), outcome, calibrated=True)
    variance = covariance(rows, base, base)
    excess = np.divide(covariance(rows, did, base), variance, np.zeros(len(variance)), where=variance > 1e-24)
    return did - sparse.diags_array(excess) @ base


def _table(outcome: str, labels: pd.DataFrame, numbers: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame({"outcome": outcome, **labels.to_dict("series"), **numbers})
