"""The true profile, from a run and its twin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from rotelab.stats.basics import clustered_variance, sidak_tail

CELL = ["cohort", "step"]


@dataclass(frozen=True)
class TwinPair:
    """The scores of a run and its twin, as sequences by steps.

    `slots` has the columns sequence, reserve (the replacement that takes its place in the twin), cohort and batch.
    """

    slots: pd.DataFrame
    controls: np.ndarray
    run: pd.DataFrame
    twin: pd.DataFrame
    # Replacements are like the sequences that they replace, so the twin is as good a run as the run.
    symmetric: bool
    covariates: pd.DataFrame | None = None  # By sequence, for `adjusted`.
    text: tuple[pd.DataFrame, ...] = ()  # For each panel, what `diagnose` takes as `text`.

    @property
    def effects(self) -> np.ndarray:
        """Slots by steps. Each sequence is compared with itself, and what the models differ by on all cancels."""
        gain = self.run - self.twin
        trained = gain.loc[self.slots["sequence"]].to_numpy()
        if self.symmetric:
            return (trained - gain.loc[self.slots["reserve"]].to_numpy()) / 2
        return trained - gain.loc[self.controls].mean().to_numpy()

    def truth(self) -> pd.DataFrame:
        """Returns cohort, step, effect, se and dof, with errors clustered by batch."""
        effects, tables = self.effects[:, 1:], []
        cohorts, batches = (self.slots[name].to_numpy(int) for name in ("cohort", "batch"))
        shared = 0.0
        if not self.symmetric:
            shared = (self.run - self.twin).loc[self.controls].sem().to_numpy()[1:] ** 2
        for cohort in np.unique(cohorts):
            values, batch = effects[cohorts == cohort], batches[cohorts == cohort]
            columns = {"effect": values.mean(axis=0), "se": np.sqrt(clustered_variance(values, batch) + shared)}
            labels = {"cohort": cohort, "step": self.run.columns[1:]}
            tables.append(pd.DataFrame(labels | columns | {"dof": len(np.unique(batch)) - 1}))
        return pd.concat(tables, ignore_index=True)

    def panels(self, outcome: str, *, minus_truth: bool = False) -> list[pd.DataFrame]:
        """Returns what a user would have sampled from the run, and from the twin if it serves as one."""
        panels = []
        for scores, column in [(self.run, "sequence"), (self.twin, "reserve")][: 1 + self.symmetric]:
            labels = self.slots[["cohort", "batch"]].set_axis(self.slots[column].rename("sequence"))
            trained = scores.loc[labels.index]
            if minus_truth:
                trained = trained - self.effects * (labels[["cohort"]].to_numpy(int) <= scores.columns.to_numpy())
            long = pd.concat([trained, scores.loc[self.controls]]).stack().rename_axis(["sequence", "step"])
            panel = long.rename(outcome).reset_index().join(labels, on="sequence")
            panels.append(panel if self.covariates is None else panel.join(self.covariates, on="sequence"))
        return panels


def mean_truth(truths: Sequence[pd.DataFrame], outcome: str) -> pd.DataFrame:
    """Averages the truths of several repeats into a profile's columns, with Student's quantile at Šidák's level."""
    stacked = pd.concat(truths).assign(variance=lambda table: table["se"] ** 2).groupby(CELL)
    table = pd.DataFrame(
        {"effect": stacked["effect"].mean(), "se": np.sqrt(stacked["variance"].sum()) / stacked.size()}
    )
    margin = -special.stdtrit(stacked["dof"].sum(), sidak_tail(len(table))) * table["se"]
    table = table.assign(lower=table["effect"] - margin, upper=table["effect"] + margin).reset_index()
    table.insert(0, "outcome", outcome)
    return table
