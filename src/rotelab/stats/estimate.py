"""The memorisation profile of Lesci et al. (2024), from a panel of scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import pandas as pd

from rotelab.errors import require
from rotelab.outcomes import BUILT_IN
from rotelab.settings.estimator import NGRAM_COVARIATES, EstimatorConfig
from rotelab.stats.adjustment import adjust
from rotelab.stats.blas import one_blas_thread
from rotelab.stats.contrasts import Cells, lay_out_cells
from rotelab.stats.custom import infer_custom
from rotelab.stats.directions import direction_of, sign_of
from rotelab.stats.inference import Inference, infer
from rotelab.stats.panel import Panel, build_panel
from rotelab.stats.pools import Pool, control_pools


@dataclass(frozen=True)
class Estimate:
    """A profile and its averages. `effect` is treated minus control, within a simultaneous 95% band."""

    cells: pd.DataFrame  # outcome, cohort, step, effect, se, lower, upper
    aggregates: pd.DataFrame  # outcome, aggregation, level, effect, se, lower, upper
    settings: EstimatorConfig  # with every "auto" resolved
    controls: str  # what the control sequences are, in words
    panel: Panel = field(repr=False)
    layout: Cells = field(repr=False)
    notes: tuple[str, ...]

    @property
    def outcomes(self) -> list[str]:
        """The outcomes, with the main one first."""
        return list(self.panel.outcomes)

    def direction(self, outcome: str) -> str | None:
        """Returns "higher" or "lower", whichever means more memorised, or None if that is unknown."""
        return direction_of(outcome, self.settings.direction)

    def sign(self, outcome: str) -> int:
        """Returns the factor that turns an effect so that up means more memorised."""
        return sign_of(self.direction(outcome))

    def record(self) -> dict[str, Any]:
        """Returns the settings as plain data. All but `controls` are arguments of `estimate`.

        A custom estimator is recorded as "custom", so that a stored record can never run code.
        """
        settings = {option.name: getattr(self.settings, option.name) for option in fields(EstimatorConfig)}
        method = "custom" if self.settings.is_custom else self.settings.method
        return settings | {"method": method, "controls": self.controls}


def estimate(
    panel: pd.DataFrame,
    outcome: str | Sequence[str] | None = "loglik",
    method: str | Callable[..., pd.DataFrame] = "did",
    control: str = "auto",
    base_period: str = "varying",
    cluster: str | None = "auto",
    inference: str = "calibrated",
    draws: int = 1000,
    seed: int = 0,
    direction: str | Mapping[str, str] | None = None,
    covariates: Sequence[str] | None = None,
) -> Estimate:
    """Estimates the effect of having trained on a sequence, for each cohort at each step.

    Args:
        panel: A long table with the columns sequence, step, cohort (empty: never trained on) and the outcomes.
        outcome: A column or several. None: each built-in outcome that the panel has.
        method: `did` compares a cohort's change since its last untrained checkpoint with the controls' change, and
            assumes parallel trends and no anticipation. `adjusted` does so after taking out what `covariates`
            predict. `diff` compares levels, and assumes one distribution for both groups. `efficient` (Roth and
            Sant'Anna, 2023) takes from that difference as much of the one at the base as lowers its variance most,
            and assumes a random order. A function gets the long panel and returns cohort, step, effect and se.
        control: never_treated, not_yet_treated, or auto for the first if the panel has never-trained sequences.
        base_period: What a placebo is measured from: the step before it (varying) or the cohort's base (universal).
        cluster: The column whose sequences share a batch effect, or None. auto: batch, if the panel has it.
        inference: calibrated, or did for the conventions of R's did package.
        draws: Bootstrap draws for the simultaneous band. 0: no band.
        seed: Seeds the draws.
        direction: higher or lower, whichever means more memorised, or a mapping of them by outcome. Usual names,
            such as loss, need none. It turns figures and sentences, and never the tables.
        covariates: For `adjusted`, columns that are fixed for a sequence and that training cannot have changed.

    Returns:
        The tables `cells` and `aggregates`, whose `effect` is treated minus control, and `notes`.

    Example:
        >>> rotelab.estimate(pd.read_csv("scores.csv"), outcome="loss").cells
    """
    if isinstance(panel, pd.DataFrame) and (
        indexed := [name for name in panel.index.names if name not in (None, *panel)]
    ):
        panel = panel.reset_index(indexed)
    return estimate_with(
        panel,
        EstimatorConfig(outcome, method, control, base_period, cluster, inference, draws, seed, direction, covariates),
    )


@one_blas_thread()
def estimate_with(panel: pd.DataFrame, settings: EstimatorConfig) -> Estimate:
    """Does what `estimate` does, with its options in one value."""
    pool = control_pools(panel, "not_yet_treated" if settings.method == "efficient" else settings.control)[0]
    checked, settings = _resolve(pool, settings)
    results = _infer_outcomes(pool.table, checked, settings)
    cells, aggregates = zip(*map(Inference.tables, results, checked.outcomes, strict=True), strict=True)
    return Estimate(
        cells=pd.concat(cells, ignore_index=True),
        aggregates=pd.concat(aggregates, ignore_index=True),
        settings=settings,
        controls=pool.name or _name_controls(checked, settings),
        panel=checked,
        layout=results[0].cells,
        notes=_notes(checked, results[0], settings),
    )


def require_estimable(layout: pd.DataFrame, settings: EstimatorConfig) -> None:
    """Refuses a panel that could not be estimated. `layout` needs only two sequences a group, and no real scores."""
    method = "did" if settings.is_custom or settings.method == "adjusted" else settings.method
    estimate_with(layout, settings.with_method(method, draws=0))


def _resolve(pool: Pool, settings: EstimatorConfig) -> tuple[Panel, EstimatorConfig]:
    """Builds the panel, and fills in each setting that depends on it."""
    table = pool.table
    outcomes = _outcomes(table, settings)
    cluster = settings.cluster or "none"
    if cluster == "auto":
        cluster = "batch" if "batch" in table else "none"
    covariates = None
    if settings.method == "adjusted":
        covariates = settings.covariates or [name for name in NGRAM_COVARIATES if name in table]
        require(
            covariates,
            "adjusted needs covariates: name the panel's columns in `covariates`, or make the panel with "
            "`rotelab profile estimator=adjusted`",
        )
    panel = build_panel(table, outcomes, None if cluster == "none" else cluster, covariates or ())
    control = pool.control
    if control == "auto":
        control = "never_treated" if panel.has_never_treated else "not_yet_treated"
    direction = (
        dict.fromkeys(outcomes, settings.direction) if isinstance(settings.direction, str) else settings.direction
    )
    resolved = replace(
        settings, outcome=outcomes, control=control, cluster=cluster, covariates=covariates, direction=direction
    )
    return adjust(panel) if covariates else panel, resolved


def _outcomes(table: pd.DataFrame, settings: EstimatorConfig) -> list[str]:
    if settings.outcome is None:
        outcomes = [name for name in BUILT_IN if name in table]
        outcomes = outcomes or [name for name in table if direction_of(str(name))] or ["loglik"]
        # A user's function may know only one column, and one direction cannot suit all outcomes.
        outcomes = outcomes[:1] if settings.is_custom or isinstance(settings.direction, str) else outcomes
    else:
        outcomes = [settings.outcome] if isinstance(settings.outcome, str) else list(dict.fromkeys(settings.outcome))
    require(outcomes, "outcome names no column")
    for name in settings.direction if isinstance(settings.direction, dict) else ():
        require(name in table, f"direction names {name!r}, which is not a column of the panel")
    return outcomes


def _infer_outcomes(table: pd.DataFrame, panel: Panel, settings: EstimatorConfig) -> list[Inference]:
    if settings.is_custom:
        # A function sees one outcome at a time, so that it cannot report one under another's name.
        outcomes = {*BUILT_IN, *panel.outcomes}
        return [
            infer_custom(table.drop(columns=list(outcomes - {name}), errors="ignore"), panel, name, settings)
            for name in panel.outcomes
        ]
    differenced = settings.method != "diff"
    cells = lay_out_cells(panel, differenced=differenced, control=settings.control, base_period=settings.base_period)
    return [infer(panel, cells, name, settings) for name in panel.outcomes]


def _name_controls(panel: Panel, settings: EstimatorConfig) -> str:
    if settings.control == "not_yet_treated":
        return "not-yet-trained sequences"
    return "never-trained sequences" if panel.has_never_treated else "the last cohort"


def _notes(panel: Panel, result: Inference, settings: EstimatorConfig) -> tuple[str, ...]:
    notes = list(panel.notes)
    if result.lone.any():
        names = ", ".join(panel.name_of(group).removeprefix("cohort ") for group in result.lone.nonzero()[0].tolist())
        notes.append(
            f"Cohorts with a single cluster ({names}) cannot show their own variance between clusters, "
            "so they take it from the cohorts that can."
        )
    if not panel.has_never_treated and not settings.is_custom:
        notes.append(
            f"There are no never-trained sequences, so cohort {panel.cohorts[-1]:.15g} serves only as a "
            f"control and the profile ends at step {result.cells.labels['step'].max():.15g}."
        )
    if not result.averages.coverage.empty:
        covered, possible = result.averages.coverage[result.averages.labels["aggregation"] == "simple"].iloc[0]
        notes.append(
            f"{covered:,} of the {possible:,} cells after training were estimated. An aggregate averages only those, "
            "and its columns cells and possible_cells count them. The persistent mean is not that of a full profile."
        )
    return tuple(notes)
