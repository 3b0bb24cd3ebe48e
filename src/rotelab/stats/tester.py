"""Tests a few contrasts of a panel at a time, so that each test keeps its size however many cohorts there are."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from rotelab.stats.bands import dof_of
from rotelab.stats.basics import t_margin
from rotelab.stats.contrasts import lay_out_cells
from rotelab.stats.moments import covariance, summarise
from rotelab.stats.panel import Panel

LEADS = 3


@dataclass(frozen=True)
class Test:
    """A test's p-value, and the size of what it found, with up meaning more memorised."""

    p: float
    size: float


@dataclass(frozen=True)
class MeanEffect:
    """The mean of some of DiD's cells, and the mean number of checkpoints between their steps and their bases."""

    contrast: sparse.csr_array
    horizon: float


def any_of(*tests: Test | None) -> Test | None:
    """Returns the test that any of these fails, with Šidák's correction."""
    made = [test for test in tests if test]
    worst = min(made, key=lambda test: test.p, default=None)
    return worst and Test(float(-special.expm1(len(made) * special.log1p(-worst.p))), worst.size)


class Tester:
    """Estimates and tests contrasts of one outcome, times `sign`, with errors clustered as the profile's are."""

    def __init__(self, panel: Panel, outcome: str, sign: int) -> None:
        self.panel, self.outcome, self.sign = panel, outcome, sign
        self.moments = summarise(panel, outcome, calibrated=True)
        self.resolution = panel.resolution(outcome)

    def from_weights(self, weights_KT: np.ndarray) -> sparse.csr_array:
        """Returns the contrast that weighs each group's mean at each step."""
        return sparse.csr_array(np.pad(weights_KT / self.panel.sizes[:, None], ((0, 0), (0, 1))).reshape(1, -1))

    def mean_effects(self, control: str) -> dict[int | str, MeanEffect]:
        """Returns DiD's three headline means by name, and its last leads by their lag, such as -1."""
        panel = self.panel
        cells = lay_out_cells(panel, differenced=True, control=control, base_period="varying")
        contrasts = cells.contrast(len(panel.steps), cells.at) - cells.contrast(len(panel.steps), cells.base)
        lag = cells.at - panel.trained_at[cells.group]
        chosen: dict[int | str, np.ndarray] = {lead: lag == lead for lead in range(-LEADS, 0)}
        chosen |= {"instantaneous": lag == 0, "persistent": lag >= 0, "residual": cells.at == cells.at.max()}
        means = {}
        for key, members in chosen.items():
            if (weights := panel.sizes[cells.group] * members).any():
                weights = weights / weights.sum()
                direct, *pools = (weights @ contrasts).reshape(-1, len(panel.sizes), len(panel.steps) + 1)
                by_group = direct + pools[0].cumsum(axis=0) if pools else direct
                means[key] = MeanEffect(sparse.csr_array(by_group.reshape(1, -1)), weights @ (cells.at - cells.base))
        return means

    def solve(self, contrasts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the effects, their covariance matrix, and its degrees of freedom."""
        count = contrasts.shape[0]
        left, right = np.divmod(np.arange(count**2), count)
        matrix = covariance(self.moments, contrasts[left], contrasts[right]).reshape(count, count)
        dof = dof_of(self.moments, contrasts).min()
        return self.sign * self.moments.effects(contrasts), matrix, dof

    def interval(self, contrast: sparse.csr_array) -> tuple[float, float]:
        """Returns an effect and half its 95% interval. What is only rounding error becomes zero."""
        effect, matrix, dof = self.solve(contrast)
        if matrix[0, 0] <= self.resolution**2:
            return float(effect[0]) if abs(effect[0]) > self.resolution else 0.0, 0.0
        return float(effect[0]), float(t_margin(matrix[0, 0], dof))

    def wald(self, contrasts: sparse.csr_array) -> Test | None:
        """Makes Hotelling's test that all are zero, or returns None if they do not vary."""
        effects, matrix, dof = self.solve(contrasts)
        count, left = len(effects), dof - len(effects) + 1
        if left <= 0 or np.linalg.eigvalsh(matrix).min() <= self.resolution**2:
            return None
        statistic = effects @ np.linalg.solve(matrix, effects) * left / (count * dof)
        return Test(float(special.fdtrc(count, left, statistic)), float(effects[np.abs(effects).argmax()]))
