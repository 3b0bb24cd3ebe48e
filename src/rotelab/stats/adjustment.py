"""Takes out of each score what the sequence's covariates predict, for `estimator=adjusted`."""

from dataclasses import replace

import numpy as np

from rotelab.errors import require
from rotelab.stats.panel import Panel

FOLDS = 10
CONTROLS_PER_COEFFICIENT = 5


def controls_needed(covariates: int) -> int:
    """Returns the fewest controls with which a fit removes more noise than it adds."""
    return CONTROLS_PER_COEFFICIENT * (covariates + 1)


def require_controls(controls: int, covariates: int) -> None:
    """Refuses a fit on too few controls."""
    require(
        controls >= controls_needed(covariates),
        f"adjusted needs {controls_needed(covariates)} controls to fit its covariates on, and there are {controls}: "
        "sample more, or use did",
    )


def adjust(panel: Panel) -> Panel:
    """Returns the panel with each outcome minus its regression on the covariates, fitted at each step.

    The slopes come from the last group, which is untrained wherever the profile has a cell, so they hold no effect.
    Each group's clusters are dealt into folds, and a fold takes the slopes that the other folds' controls give. No
    sequence then enters its own prediction, which would bias the controls' mean and shrink their variance.
    """
    require_controls(panel.sizes[-1], panel.covariates.shape[1])
    spread = panel.covariates.std(axis=0)
    covariates = (panel.covariates - panel.covariates.mean(axis=0)) / np.where(spread > 0, spread, 1)
    fold = np.concatenate([_folds(panel.cluster[rows]) for rows in panel.rows()])
    is_control, scored = panel.group == len(panel.sizes) - 1, panel.scored[panel.group]
    outcomes = {name: values.copy() for name, values in panel.outcomes.items()}
    for number in range(FOLDS):
        fitted, predicted = is_control & (fold != number), fold == number
        solver = np.linalg.pinv(covariates[fitted] - covariates[fitted].mean(axis=0), rtol=1e-8)
        for name, values in panel.outcomes.items():
            outcomes[name][predicted] -= covariates[predicted] @ (solver @ values[fitted]) * scored[predicted]
    return replace(panel, outcomes=outcomes)


def _folds(cluster: np.ndarray) -> np.ndarray:
    """Deals a group's clusters in turn, or its sequences if it has too few clusters."""
    number = np.unique(cluster, return_inverse=True)[1]
    return (number if number.max() + 1 >= FOLDS else np.arange(len(number))) % FOLDS
