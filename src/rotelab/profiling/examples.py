"""Which sequences were memorised: each one's own effect, tested against the controls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rotelab.runs.run import Sample
from rotelab.stats.changes import last_compared
from rotelab.stats.conformal import judge_sequences
from rotelab.stats.estimate import Estimate
from rotelab.stats.panel import Panel, build_panel
from rotelab.stats.pools import control_pools

LENGTH_COLUMNS = ("tokens", "targets", "n_tokens", "num_tokens", "length")
FIRST_COLUMNS = ["sequence", "cohort", "effect", "final_effect", "p_value", "q_value"]


@dataclass(frozen=True)
class Scores:
    """A panel's scores as they were measured, with an estimate's choice of outcome, controls and clusters."""

    panel: Panel
    table: pd.DataFrame  # The long panel, with only that kind of control.
    estimate: Estimate

    @classmethod
    def of(cls, table: pd.DataFrame, estimate: Estimate, *, is_estimated: bool = True) -> Scores:
        """Lays out a long panel: the one that `estimate` was made from, or another of the same run."""
        scores = cls(estimate.panel, control_pools(table, estimate.settings.control)[0].table, estimate)
        if is_estimated and not estimate.settings.covariates:  # An adjusted estimate keeps residuals, not scores.
            return scores
        return replace(
            scores, panel=scores.wide(estimate.outcomes, estimate.settings.covariates if is_estimated else ())
        )

    def wide(self, outcomes: Sequence[str], covariates: Sequence[str] = ()) -> Panel:
        """Lays out these columns, with the sequences in the order of `panel`."""
        cluster = self.estimate.settings.cluster
        return build_panel(self.table, outcomes, None if cluster == "none" else cluster, covariates)

    @property
    def control(self) -> str:
        """The kind of control: never_treated or not_yet_treated."""
        return self.estimate.settings.control

    @property
    def direction(self) -> str | None:
        """Which way the main outcome moves with memorisation, if that is known."""
        return self.estimate.direction(self.outcome)

    @property
    def outcome(self) -> str:
        """The main outcome."""
        return next(iter(self.panel.outcomes))

    @cached_property
    def lengths(self) -> np.ndarray | None:
        """Each sequence's number of targets, if a column gives it."""
        for name in filter(self.table.__contains__, LENGTH_COLUMNS):
            column = self.table.drop_duplicates("sequence").set_index("sequence")[name].loc[self.panel.sequences]
            lengths = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
            if name not in self.panel.outcomes and (np.isfinite(lengths) & (lengths > 0)).all():
                return lengths
        return None


@dataclass(frozen=True)
class Examples:
    """Every tested sequence, the most surely memorised first. Effects are treated minus control."""

    table: pd.DataFrame
    outcome: str
    direction: str | None
    final_step: float
    controls: int
    has_random_controls: bool  # Validation sequences come from outside the order, and so are not.
    auc: float  # The probability that a trained sequence's calibrated change beats a control's.


def with_lengths(panel: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    """Adds each sequence's number of targets to a panel as `tokens`, if they differ."""
    counts = pd.Series(sample.sequences.target_counts, sample.table["sequence"])
    return panel if counts.nunique() == 1 or "tokens" in panel else panel.assign(tokens=panel["sequence"].map(counts))


def rank_examples(scores: Scores) -> Examples:
    """Tests each trained sequence at its first checkpoint and at the last."""
    panel, seed = scores.panel, scores.estimate.settings.seed
    first, final = (
        judge_sequences(panel, scores.control, scores.direction, scores.lengths, final=final, seed=seed)
        for final in (False, True)
    )
    cohort = panel.cohorts[panel.group]
    table = first.join(final.add_prefix("final_")).assign(sequence=panel.sequences, cohort=cohort)
    table = table.drop(columns=["wins", "final_wins"]).dropna(subset=["effect", "final_effect"], how="all")
    if (table["cohort"] % 1 == 0).all():
        table = table.astype({"cohort": "int64"})
    order = np.lexsort((-(table["z"] if scores.direction else table["z"].abs()), table["p_value"]))
    table = table.iloc[order][[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]].reset_index(drop=True)
    is_random = not np.any(scores.table.get("validation", False))
    final_step, auc = panel.steps[last_compared(panel)], float(first["wins"].mean())
    return Examples(table, scores.outcome, scores.direction, final_step, int(panel.sizes[-1]), is_random, auc)
