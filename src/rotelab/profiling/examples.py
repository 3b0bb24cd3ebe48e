"""Which sequences were memorised: each one's own effect, tested against the controls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.stats.changes import last_compared
from rotelab.stats.conformal import judge_sequences
from rotelab.stats.estimate import Estimate
from rotelab.stats.panel import Panel, build_panel
from rotelab.stats.pools import control_pools

LENGTH_COLUMNS = ("tokens", "targets", "n_tokens", "num_tokens", "length")
FIRST_COLUMNS = ["sequence", "cohort", "effect", "final_effect", "p_value", "q_value"]


@dataclass(frozen=True)
class Scores:
    """A panel's scores as they were measured, with the estimate's choice of outcome, controls and clusters."""

    panel: Panel
    control: str
    direction: str | None
    facts: pd.DataFrame  # The long panel's first row for each sequence, in the order of `panel`.
    seed: int

    @classmethod
    def of(cls, table: pd.DataFrame, estimate: Estimate, *, is_estimated: bool = True) -> "Scores":
        """Lays out a long panel: the one that `estimate` was made from, or another of the same run."""
        settings, panel = estimate.settings, estimate.panel
        if settings.covariates or not is_estimated:  # An adjusted estimate keeps residuals, not scores.
            cluster = None if settings.cluster == "none" else settings.cluster
            covariates = settings.covariates if is_estimated else ()
            panel = build_panel(control_pools(table, settings.control)[0].table, estimate.outcomes, cluster, covariates)
        facts = table.drop_duplicates("sequence").set_index("sequence", drop=False).loc[panel.sequences]
        return cls(panel, settings.control, estimate.direction(estimate.outcomes[0]), facts, settings.seed)

    @property
    def outcome(self) -> str:
        """The main outcome."""
        return next(iter(self.panel.outcomes))

    @property
    def lengths(self) -> np.ndarray | None:
        """Each sequence's number of targets, if a column gives it."""
        for name in filter(self.facts.__contains__, LENGTH_COLUMNS):
            lengths = pd.to_numeric(self.facts[name], errors="coerce").to_numpy(float, na_value=np.nan)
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

    @property
    def auc(self) -> float:
        """The probability that a trained sequence's calibrated change beats a control's."""
        return float(1 - self.table["p_value"].mean())


def rank_examples(scores: Scores) -> Examples:
    """Tests each trained sequence at its first checkpoint and at the last."""
    panel = scores.panel
    first, final = (
        judge_sequences(panel, scores.control, scores.direction, scores.lengths, final=final, seed=scores.seed)
        for final in (False, True)
    )
    cohort = panel.cohorts[panel.group]
    table = first.join(final.add_prefix("final_")).assign(sequence=panel.sequences, cohort=cohort)
    table = table.dropna(subset=["effect", "final_effect"], how="all")
    if (table["cohort"] % 1 == 0).all():
        table = table.astype({"cohort": "int64"})
    order = np.lexsort((-(table["z"] if scores.direction else table["z"].abs()), table["p_value"]))
    table = table.iloc[order][[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]].reset_index(drop=True)
    return Examples(table, scores.outcome, scores.direction, panel.steps[last_compared(panel)], int(panel.sizes[-1]))
