"""How well a score tells members from non-members: the AUC, and the true-positive rate at 1% false positives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from rotelab.stats.basics import UPPER_QUANTILE, effective_count

FALSE_POSITIVES = 0.01


class NonMembers:
    """The non-members' scores at one checkpoint, sorted once for every set of members. `rows` numbers them."""

    def __init__(self, rows: np.ndarray, scores: np.ndarray) -> None:
        order, count = np.argsort(scores), len(scores)
        self.rows, self.scores = rows[order], scores[order]
        # The number of non-members above their true 99th percentile is binomial, which bounds the threshold.
        below = special.bdtr(np.arange(count + 1), count, FALSE_POSITIVES)
        fewest, most = np.searchsorted(below, [1 - UPPER_QUANTILE, UPPER_QUANTILE])
        descending = np.concatenate([[np.inf], self.scores[::-1], [-np.inf]])
        self.thresholds = descending[[fewest, int(count * FALSE_POSITIVES) + 1, most + 1]]  # Highest, used, lowest.


@dataclass(frozen=True)
class Matchup:
    """Members, by their numbers and their scores, and the non-members at the same checkpoint."""

    rows: np.ndarray
    scores: np.ndarray
    non_members: NonMembers


def separation(matchups: Sequence[Matchup], cluster: np.ndarray) -> dict[str, float]:
    """Returns `auc` and `tpr` with their 95% intervals, averaged over all members.

    A member is compared only with the non-members of its own matchup, so a model's general progress between
    checkpoints cannot pass for membership. Ties count half in the AUC. The threshold lets through at most 1% of
    non-members, with no interpolation. The variance is DeLong's, summed within `cluster`, which labels every
    sequence from 0.
    """
    members = cluster[np.concatenate([matchup.rows for matchup in matchups])]
    wins, hits = [], []
    losses, is_non_member = np.zeros(len(cluster)), np.zeros(len(cluster), bool)
    for matchup in matchups:
        others = matchup.non_members
        wins.append(share_below(matchup.scores, others.scores))
        hits.append(matchup.scores[:, None] > others.thresholds)
        lost = 1 - share_below(others.scores, np.sort(matchup.scores))
        losses[others.rows] += (lost - lost.mean()) * len(matchup.rows) / len(members) / len(lost)
        is_non_member[others.rows] = True
    win, hit = np.concatenate(wins), np.concatenate(hits)
    auc, (fewest, tpr, most) = float(win.mean()), hit.mean(axis=0)

    member_clusters, other_clusters = effective_count(members), effective_count(cluster[is_non_member])
    table = dict.fromkeys(("auc", "lower", "upper", "tpr", "tpr_lower", "tpr_upper"), np.nan) | {"auc": auc, "tpr": tpr}
    table |= {"members": len(members), "non_members": int(is_non_member.sum())}
    if min(member_clusters, other_clusters) < 2:
        return table

    def errors(values: np.ndarray) -> np.ndarray:
        """Each cluster's part in the error of a mean over members."""
        parts = np.bincount(members, values - values.mean(), cluster.max() + 1) / len(members)
        return parts * np.sqrt(member_clusters / (member_clusters - 1))

    ours, theirs = errors(win), np.bincount(cluster, losses) * np.sqrt(other_clusters / (other_clusters - 1))
    variances, dofs = np.array([ours @ ours, theirs @ theirs]), np.array([member_clusters, other_clusters]) - 1
    dof = variances.sum() ** 2 / (variances**2 / dofs).sum() if variances.any() else dofs.min()
    table["lower"], table["upper"] = _wilson(auc, ((ours + theirs) ** 2).sum(), dofs.min() + 1, dof)
    # The threshold's error and the members' own are independent, so their margins add in squares.
    low, high = _wilson(tpr, (errors(hit[:, 1].astype(float)) ** 2).sum(), member_clusters, dofs[0], len(members))
    table["tpr_lower"] = max(0, tpr - np.hypot(tpr - low, tpr - fewest))
    table["tpr_upper"] = min(1, tpr + np.hypot(high - tpr, most - tpr))
    return table


def share_below(scores: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Returns the share of the sorted values that lie below each score, ties counting half."""
    return (np.searchsorted(ascending, scores) + np.searchsorted(ascending, scores, "right")) / (2 * len(ascending))


def _wilson(share: float, variance: float, fewest: float, dof: float, most: float = np.inf) -> tuple[float, float]:
    """Returns Wilson's interval for as many trials as would give this variance, or for `fewest` if it is 0."""
    trials = min(share * (1 - share) / variance, most) if variance > 1e-20 else fewest
    ratio = special.stdtrit(dof, UPPER_QUANTILE) ** 2 / trials
    centre, margin = share + ratio / 2, np.sqrt(ratio * share * (1 - share) + ratio**2 / 4)
    return float(max(0, centre - margin) / (1 + ratio)), float(min(1, (centre + margin) / (1 + ratio)))
