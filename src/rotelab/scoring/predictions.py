"""Reduces a tile of logits to what outcomes are made of."""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)


class Predictions:
    """A model's predictions at P positions: one value a position in `loglik`, `correct`, `rank` and `entropy`.

    It overwrites the logits and `scratch`. Each pass over them is one of PyTorch's vectorised ones, which exp,
    argmax and sums of bools are not.
    """

    def __init__(self, logits_PV: Tensor, targets_P: Tensor, scratch: Tensor) -> None:
        self.targets = targets_P
        scratch, true_P1 = scratch.resize_(logits_PV.shape), targets_P[:, None]
        best = logits_PV.amax(dim=1, keepdim=True)
        true_logit = logits_PV.gather(1, true_P1)
        on_top = (true_logit == best)[:, 0]
        # Nothing beats a token that is on top, so there the same pass counts its equals instead.
        bar = torch.where(on_top[:, None], true_logit.nextafter(best.new_tensor(-math.inf)), true_logit)
        above = torch.gt(logits_PV, bar, out=scratch).sum(dim=1)
        self.rank = above * ~on_top
        self.correct = on_top.clone()
        tied = (on_top & (above > 1)).nonzero()[:, 0]
        self.correct[tied] = logits_PV[tied].argmax(dim=1) == targets_P[tied]

        self._bits = torch.add(best * -LOG2_E, logits_PV, alpha=LOG2_E, out=logits_PV)
        weights = torch.exp2(self._bits, out=scratch)
        total = weights.sum(dim=1)
        self._log_total = total.log()
        self.loglik = self._bits.gather(1, true_P1)[:, 0] / LOG2_E - self._log_total
        self.entropy = self._log_total - weights.mul_(self._bits).sum(dim=1) / total / LOG2_E

    def log_probs(self) -> Tensor:
        """Returns a new tensor of [positions, vocabulary] with the natural log of every token's probability."""
        return torch.add(-self._log_total[:, None], self._bits, alpha=1 / LOG2_E)
