"""How precise a bigger sample would be, from a pilot's variances."""

import numpy as np
from scipy import special

from rotelab.stats.basics import ALPHA
from rotelab.stats.estimate import Estimate
from rotelab.stats.moments import batch_effect_ratio

MOST_SEQUENCES = 10**6


class Pilot:
    """Predicts the precision of DiD's instantaneous effect in the median cohort."""

    def __init__(self, result: Estimate) -> None:
        panel, outcome = result.panel, result.outcomes[0]
        self.pooled = result.settings.control == "not_yet_treated"
        self.has_held_out = panel.has_never_treated
        self.cohorts = len(panel.sizes) - self.has_held_out
        self.cells = int((result.cells["outcome"] == outcome).sum())
        self.batch_effect = batch_effect_ratio(panel, outcome)
        rows, treated, control, batches = panel.rows(), [], [], []
        for k in range(len(panel.sizes) - 1):
            change = np.diff(panel.outcomes[outcome][:, panel.trained_at[k] - 1 : panel.trained_at[k] + 1])[:, 0]
            treated.append(change[rows[k]].var(ddof=1))
            usable = panel.scored[:, panel.trained_at[k] - 1] & panel.scored[:, panel.trained_at[k]]
            usable[: k + 1 if self.pooled else -1] = False
            control.append(change[usable[panel.group]].var(ddof=1))
            # The sampler takes a second sequence from a batch only once it has run out of batches.
            clusters = len(np.unique(panel.cluster[rows[k]]))
            batches.append(clusters if clusters < panel.sizes[k] else np.inf)
        self.treated, self.control, self.batches = np.array(treated), np.array(control), np.array(batches)

    def group_sizes(self, rows: int, held_out: int) -> np.ndarray:
        """Returns each group's size in a sample. Without never-trained sequences, the last cohort has the controls."""
        return np.append(np.full(len(self.treated), rows), held_out if self.has_held_out else max(rows, held_out))

    def standard_error(self, rows: int, held_out: int) -> float:
        """Returns the standard error with `rows` sequences per cohort and `held_out` controls."""
        sizes = self.group_sizes(rows, held_out)
        controls = np.cumsum(sizes[:0:-1])[::-1] if self.pooled else sizes[-1]
        treated = (
            self.treated * (1 / rows + self.batch_effect / np.minimum(rows, self.batches)) / (1 + self.batch_effect)
        )
        return float(np.median(np.sqrt(treated + self.control / np.maximum(controls, 1e-9))))

    def sample_for(self, effect: float, power: float) -> tuple[int, int] | None:
        """Returns sequences per cohort and held out, in the ratio that costs least, or None if no size will do."""
        ratio = np.sqrt(self.cohorts * np.median(self.control) / np.median(self.treated)) * self.has_held_out
        for rows in np.unique(np.geomspace(5, MOST_SEQUENCES, 600).round().astype(int)):
            dof = min(rows, np.median(self.batches)) - 1
            needed = -special.stdtrit(max(dof, 1), ALPHA / 2 / self.cells) + special.ndtri(power)
            if needed * self.standard_error(rows, held_out := round(ratio * rows)) <= effect:
                return int(rows), int(held_out)
        return None
