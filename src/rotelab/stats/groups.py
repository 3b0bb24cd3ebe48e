"""The mean effect in each of a user's groups of sequences, and a test of their difference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from rotelab.stats.basics import effective_count, t_margin
from rotelab.stats.changes import Contrast
from rotelab.stats.panel import Panel

FEWEST = 10  # Trained clusters for an interval, and controls of its own that a group needs to be held against them.


@dataclass(frozen=True)
class GroupEffects:
    """A row for each group, and the p-value of the hypothesis that those with an interval have one effect."""

    table: pd.DataFrame
    p_value: float


def group_effects(panel: Panel, compared: Sequence[Contrast], group: np.ndarray, count: int) -> GroupEffects:
    """Averages the first outcome's effect within `count` groups. `group` numbers each sequence's, with -1 for none.

    Groups may improve at their own rates with no training, so each is held against the controls of its own group
    wherever it has enough, and otherwise against all. Differences are from group 0. Errors are clustered.
    """
    values, rows = next(iter(panel.outcomes.values())), []
    # Each cluster's part in each group's error, from trained sequences and from controls.
    errors = np.zeros((2, count, panel.cluster.max() + 1))
    dofs = np.zeros((2, count))
    for number in range(count):
        parts = [(contrast, ours) for contrast in compared if (ours := group[contrast.trained] == number).any()]
        if not parts:
            rows.append({"sequences": 0, "own_controls": False, "effect": np.nan})
            continue
        has_controls = all((group[contrast.controls] == number).sum() >= FEWEST for contrast, _ in parts)
        trained = np.concatenate([contrast.trained[ours] for contrast, ours in parts])
        effects, noise, is_used = [], np.zeros(len(values)), np.zeros(len(values), bool)
        for contrast, ours in parts:
            changes, controls = contrast.changes(values)
            theirs = group[contrast.controls] == number if has_controls else slice(None)
            controls, places = controls[theirs], contrast.controls[theirs]
            effects.append(changes[ours] - controls.mean())
            noise[places] -= (controls - controls.mean()) * ours.sum() / len(trained) / len(controls)
            is_used[places] = True
        effect = np.concatenate(effects)
        deviations = (effect - effect.mean()) / len(effect)
        for side, (places, terms) in enumerate([(trained, deviations), (is_used, noise[is_used])]):
            errors[side, number], dofs[side, number] = _by_cluster(panel.cluster[places], terms, errors.shape[2])
        rows.append({"sequences": len(trained), "own_controls": has_controls, "effect": effect.mean()})

    table = pd.DataFrame(rows)
    is_known = (dofs[0] >= FEWEST - 1.001) & (dofs[1] >= 1) & errors.any(axis=(0, 2))
    variances = (errors**2).sum(axis=2)
    noise_in_variance = np.divide(variances**2, dofs, out=np.full_like(dofs, np.nan), where=is_known).sum(axis=0)
    variance, total = variances.sum(axis=0), errors.sum(axis=0)
    dof = variance**2 / noise_in_variance
    margin = t_margin((total**2).sum(axis=1), dof)
    table = table.assign(lower=table["effect"] - margin, upper=table["effect"] + margin)

    paired_dof = (variance + variance[0]) ** 2 / (noise_in_variance + noise_in_variance[0])
    margin = t_margin(((total - total[0]) ** 2).sum(axis=1), paired_dof)
    difference = (table["effect"] - table["effect"][0]).where(table.index > 0)
    table = table.assign(difference=difference, difference_lower=difference - margin)
    table = table.assign(difference_upper=difference + margin)
    return GroupEffects(table, _wald(table["effect"].to_numpy()[is_known], total[is_known], dof[is_known]))


def _by_cluster(clusters: np.ndarray, terms: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Each cluster's sum of terms with Bell and McCaffrey's correction, and the dof that the clusters are worth."""
    share = np.bincount(clusters, minlength=count) / len(clusters)
    sums = np.bincount(clusters, terms, count) / np.sqrt(np.where(share < 1, 1 - share, 1))
    return sums, effective_count(clusters) - 1


def _wald(effects: np.ndarray, errors: np.ndarray, dof: np.ndarray) -> float:
    """Returns the p-value of Wald's test that all effects are equal, with the dof of the least well known."""
    rank = len(effects) - 1
    if rank < 1:
        return np.nan
    differences, parts = effects[1:] - effects[0], errors[1:] - errors[0]
    statistic = differences @ np.linalg.pinv(parts @ parts.T, hermitian=True) @ differences
    return float(special.fdtrc(rank, dof.min(), statistic / rank))
