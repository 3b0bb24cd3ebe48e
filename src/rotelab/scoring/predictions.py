"""Reduces a tile of logits to what outcomes are made of."""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)
LOGITS_PER_THREAD = 1 << 17  # Reduced at a time on a CPU, so that the passes over them stay in a core's own cache.
LEAST_SD = 1e-6  # Nats. The floor on the standard deviation in a z-score.


class Predictions:
    """A model's predictions at P positions: one value a position in `loglik`, `correct`, `rank` and `entropy`.

    `scratch` is working memory, which is kept from tile to tile. Each pass over the logits is one of PyTorch's
    vectorised ones, which exp, argmax and sums of bools are not. `variance` adds the sum that `z_scores` needs.
    """

    def __init__(self, logits_PV: Tensor, targets_P: Tensor, scratch: Tensor, variance: bool = False) -> None:
        self.targets, self._logits = targets_P, logits_PV
        self._best = logits_PV.amax(dim=1, keepdim=True)
        true_logit = logits_PV.gather(1, targets_P[:, None])
        on_top = true_logit == self._best
        # Nothing beats a token that is on top, so there the same pass counts its equals instead.
        bar = torch.where(on_top, true_logit.nextafter(torch.full_like(true_logit, -math.inf)), true_logit)
        shift = self._best * -LOG2_E
        above, total, weighted_bits, *squares = _sums(logits_PV, bar, shift, scratch, variance)

        self.correct = on_top[:, 0]
        self.rank = above * ~self.correct
        if logits_PV.is_cpu:
            tied = (self.correct & (above > 1)).nonzero()[:, 0]
            self.correct[tied] = logits_PV[tied].argmax(dim=1) == targets_P[tied]
        else:  # Looking for ties would make the host wait for the device in every tile.
            self.correct = logits_PV.argmax(dim=1) == targets_P
        self._log_total = total.log()
        self.loglik = torch.add(shift, true_logit, alpha=LOG2_E)[:, 0] / LOG2_E - self._log_total
        self.entropy = self._log_total - weighted_bits / total / LOG2_E
        self._total, self._bit_sums, self._gap = total, (weighted_bits, *squares), (true_logit - self._best)[:, 0]

    def z_scores(self) -> Tensor:
        """Returns each log-likelihood minus its mean under the model's own distribution, in standard deviations."""
        first, second = (bits / self._total for bits in self._bit_sums)
        mean, variance = first / LOG2_E, (second - first**2) / LOG2_E**2
        # Moments about the top logit lose few digits. Where they could, as when the model is sure, centre first.
        delicate = (variance < (mean**2 / 100).clamp(min=1e-3)).nonzero()[:, 0]
        gaps = self._logits[delicate] - self._best[delicate]
        probabilities = gaps.exp()
        probabilities /= probabilities.sum(dim=1, keepdim=True)  # softmax's own sum is less exact.
        mean[delicate] = (probabilities * gaps).sum(dim=1)
        gaps -= mean[delicate, None]
        variance[delicate] = probabilities.mul_(gaps).mul_(gaps).sum(dim=1)
        return (self._gap - mean) / variance.sqrt().clamp(min=LEAST_SD)

    def log_probs(self) -> Tensor:
        """Returns a new tensor of [positions, vocabulary] with the natural log of every token's probability."""
        return (self._logits - self._best).sub_(self._log_total[:, None])


def _sums(logits_PV: Tensor, bar_P1: Tensor, shift_P1: Tensor, scratch: Tensor, squares: bool) -> Tensor:
    """Over the vocabulary: the logits above the bar, 2^b, b·2^b and perhaps b²·2^b, for b a shifted logit in bits."""
    positions, vocabulary = logits_PV.shape
    size = positions if not logits_PV.is_cpu else torch.get_num_threads() * max(1, LOGITS_PER_THREAD // vocabulary)
    size = min(size, positions)
    sums = logits_PV.new_empty(4 if squares else 3, positions)
    bits, weights = scratch.resize_(2, size, vocabulary)
    parts = (tensor.split(size) for tensor in (logits_PV, bar_P1, shift_P1, *sums))
    for logits, bar, shift, above, total, *moments in zip(*parts, strict=True):
        if len(logits) < size:
            bits, weights = bits[: len(logits)], weights[: len(logits)]
        torch.sum(torch.gt(logits, bar, out=bits), dim=1, out=above)
        torch.add(shift, logits, alpha=LOG2_E, out=bits)
        torch.sum(torch.exp2(bits, out=weights), dim=1, out=total)
        for moment in moments:
            torch.sum(weights.mul_(bits), dim=1, out=moment)
    return sums
