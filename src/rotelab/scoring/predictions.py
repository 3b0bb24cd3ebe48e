"""Reduces a tile of logits to what outcomes are made of."""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)
LOGITS_PER_THREAD = 1 << 17  # Reduced at a time on a CPU, so that the passes over them stay in a core's own cache.


class Predictions:
    """A model's predictions at P positions: one value a position in `loglik`, `correct`, `rank` and `entropy`.

    `scratch` is working memory, which is kept from tile to tile. Each pass over the logits is one of PyTorch's
    vectorised ones, which exp, argmax and sums of bools are not.
    """

    def __init__(self, logits_PV: Tensor, targets_P: Tensor, scratch: Tensor) -> None:
        self.targets, self._logits = targets_P, logits_PV
        self._best = logits_PV.amax(dim=1, keepdim=True)
        true_logit = logits_PV.gather(1, targets_P[:, None])
        on_top = true_logit == self._best
        # Nothing beats a token that is on top, so there the same pass counts its equals instead.
        bar = torch.where(on_top, true_logit.nextafter(true_logit.new_tensor(-math.inf)), true_logit)
        shift = self._best * -LOG2_E
        above, total, weighted_bits = _sums(logits_PV, bar, shift, scratch)

        self.correct = on_top[:, 0]
        self.rank = above * ~self.correct
        tied = (self.correct & (above > 1)).nonzero()[:, 0]
        self.correct[tied] = logits_PV[tied].argmax(dim=1) == targets_P[tied]
        self._log_total = total.log()
        self.loglik = torch.add(shift, true_logit, alpha=LOG2_E)[:, 0] / LOG2_E - self._log_total
        self.entropy = self._log_total - weighted_bits / total / LOG2_E

    def log_probs(self) -> Tensor:
        """Returns a new tensor of [positions, vocabulary] with the natural log of every token's probability."""
        return (self._logits - self._best).sub_(self._log_total[:, None])


def _sums(logits_PV: Tensor, bar_P1: Tensor, shift_P1: Tensor, scratch: Tensor) -> Tensor:
    """Over the vocabulary: the logits above the bar, 2^b and b·2^b, where b is a shifted logit in bits."""
    positions, vocabulary = logits_PV.shape
    size = positions if not logits_PV.is_cpu else torch.get_num_threads() * max(1, LOGITS_PER_THREAD // vocabulary)
    size = min(size, positions)
    sums = logits_PV.new_empty(3, positions)
    bits, weights = scratch.resize_(2, size, vocabulary)
    parts = (tensor.split(size) for tensor in (logits_PV, bar_P1, shift_P1, *sums))
    for logits, bar, shift, above, total, weighted_bits in zip(*parts, strict=True):
        if len(logits) < size:
            bits, weights = bits[: len(logits)], weights[: len(logits)]
        torch.sum(torch.gt(logits, bar, out=bits), dim=1, out=above)
        torch.add(shift, logits, alpha=LOG2_E, out=bits)
        torch.sum(torch.exp2(bits, out=weights), dim=1, out=total)
        torch.sum(weights.mul_(bits), dim=1, out=weighted_bits)
    return sums
