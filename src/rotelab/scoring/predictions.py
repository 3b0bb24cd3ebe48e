"""Reduces the logits of some positions to what outcomes are made of."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rotelab.errors import NonFinite
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import tile_positions
lazy from rotelab.scoring.kernels.logits import STATISTICS, fold_logits

LEAST_SD = 1e-6  # Nats. The floor on the standard deviation in a z-score.


class Predictions:
    """A model's predictions at P positions: one value a position in `loglik`, `correct`, `rank` and `entropy`.

    `statistics` are as `kernels.logits` lists them. `z_scores` needs their variance, and `log_probs` the logits.
    """

    def __init__(self, targets_P: Tensor, true_P: Tensor, statistics: Iterable[Any], logits_PV: Any = None) -> None:
        self.targets, self._logits = targets_P, logits_PV
        self._top, total, self._mean, self._variance, self.rank, tied = statistics
        self._gap, self._log_total = true_P - self._top, total.log()
        self.loglik, self.entropy = self._gap - self._log_total, self._log_total - self._mean
        self.correct = self.rank + tied == 0

    @classmethod
    def from_logits(cls, logits_PV: Tensor, targets_P: Tensor, variance: bool = False) -> Predictions:
        """Reduces whole logits, on any device. A GPU's host is never made to wait for a value."""
        true_P = logits_PV.gather(1, targets_P[:, None])[:, 0]
        if logits_PV.is_cpu:
            return cls(targets_P, true_P, fold_blocks([logits_PV], targets_P, true_P, variance), logits_PV)
        return cls(targets_P, true_P, reduce_whole(logits_PV, targets_P, true_P, variance), logits_PV)

    def z_scores(self) -> Tensor:
        """Returns each log-likelihood minus its mean under the model's own distribution, in standard deviations."""
        return (self._gap - self._mean) / self._variance.sqrt().clamp(min=LEAST_SD)

    def log_probs(self) -> Tensor:
        """Returns a new tensor of [positions, vocabulary] with the natural log of every token's probability."""
        return (self._logits - self._top[:, None].float()).sub_(self._log_total[:, None].float())


def predict(
    backbone: Backbone, hidden_PD: Tensor, targets_P: Tensor, variance: bool = False, whole: bool = False
) -> Predictions:
    """Returns the predictions from a tile of states. Unless the `whole` logits are asked for, a CPU holds a block."""
    head = backbone.head
    if head is None or len(head.layers) == 1:
        return Predictions.from_logits(backbone.logits(hidden_PD), targets_P, variance)
    true_P, blocks = head.target_logits(hidden_PD, targets_P), head.blocks(hidden_PD)
    kept = list(blocks) if whole else []
    statistics = fold_blocks(kept or blocks, targets_P, true_P, variance)
    return Predictions(targets_P, true_P, statistics, torch.cat(kept, dim=1) if whole else None)


def is_top(backbone: Backbone, hidden_PD: Tensor, targets_P: Tensor) -> Tensor:
    """Says of each target whether greedy decoding would choose it. A tie goes to the lowest id."""
    tile, marks, finite = tile_positions(backbone), [], []
    for states, targets in zip(hidden_PD.split(tile), targets_P.split(tile), strict=True):
        if states.is_cpu:  # There, the whole reduction is faster than PyTorch's argmax.
            predictions = predict(backbone, states, targets)
            values, correct = predictions.entropy, predictions.correct
        else:
            values, tokens = backbone.logits(states).max(dim=1)
            correct = tokens == targets
        marks.append(correct)
        finite.append(values.isfinite())
    if not torch.cat(finite).all():
        raise NonFinite("the model gives non-finite logits")
    return torch.cat(marks)


def fold_blocks(blocks: Iterable[Tensor], targets_P: Tensor, true_P: Tensor, variance: bool) -> Tensor:
    """Returns the statistics of logits that come a block of the vocabulary at a time, on a CPU."""
    statistics, first = true_P.new_zeros(len(targets_P), STATISTICS, dtype=torch.float64), 0
    arrays = targets_P.contiguous().numpy(), true_P.contiguous().numpy(), statistics.numpy()
    for logits in blocks:
        fold_logits(logits.contiguous().numpy(), first, *arrays, variance)
        first += logits.shape[1]
    return statistics.T


def reduce_whole(logits_PV: Tensor, targets_P: Tensor, true_P: Tensor, variance: bool) -> list[Any]:
    """Returns the same statistics by PyTorch's own operations, as a GPU needs."""
    top, tokens = logits_PV.max(dim=1)
    above = (logits_PV > true_P[:, None]).sum(dim=1, dtype=torch.int32)
    gaps = logits_PV - top[:, None]
    weights = gaps.exp()
    total = weights.sum(dim=1)
    mean, spread = (weights * gaps).sum(dim=1) / total, None
    if variance:
        gaps -= mean[:, None]
        spread = weights.mul_(gaps).mul_(gaps).sum(dim=1) / total
    return [top, total, mean, spread, above, tokens != targets_P]
