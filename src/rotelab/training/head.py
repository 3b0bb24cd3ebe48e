"""The cross-entropy of a model's head, with its gradients, in blocks of logits that are small enough for the cache.

Axes: P positions, D width, V vocabulary.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rotelab.scoring.linear import has_fast_products, onednn_linear

CPU_BLOCK = 256, 1024  # Positions, and tokens of the vocabulary.
DEVICE_BLOCK = 1024, 32_768
LOWEST_EXPONENT = -60.0  # Far below what float32 can add to 1. Lower ones would give slow, subnormal numbers.


def head_cross_entropy(
    hidden_PD: Tensor, targets_P: Tensor, head: nn.Linear, scale: float, cap: float | None
) -> Tensor:
    """Returns the mean cross-entropy of the logits `head(hidden) * scale`, under a soft `cap` if there is one."""
    with torch.autocast(hidden_PD.device.type, enabled=False):  # Pythia's logits are near 1,000.
        hidden_PD, bias_V = hidden_PD.float() * scale, None if head.bias is None else head.bias * scale
        true_P = (hidden_PD * functional.embedding(targets_P, head.weight)).sum(dim=1)
        if bias_V is not None:
            true_P = true_P + functional.embedding(targets_P, bias_V[:, None])[:, 0]
        if cap is not None:
            true_P = cap * torch.tanh(true_P / cap)
        return _MeanLogSumExp.apply(hidden_PD, head.weight, bias_V, cap) - true_P.mean()


class _MeanLogSumExp(torch.autograd.Function):
    """The mean over positions of the logits' log-sum-exp. It finds its gradients at once, so no logit is kept."""

    @staticmethod
    def forward(ctx: Any, hidden_PD: Tensor, weight_VD: Tensor, bias_V: Tensor | None, cap: float | None) -> Tensor:
        positions, tokens = CPU_BLOCK if hidden_PD.device.type == "cpu" else DEVICE_BLOCK
        multiply = onednn_linear if has_fast_products(weight_VD) else functional.linear
        blocks = [slice(start, start + tokens) for start in range(0, len(weight_VD), tokens)]
        by_hidden = torch.zeros_like(hidden_PD)
        by_weight = torch.zeros_like(weight_VD) if ctx.needs_input_grad[1] else None
        by_bias = torch.zeros_like(bias_V) if bias_V is not None and ctx.needs_input_grad[2] else None
        totals = []
        for states, by_states in zip(hidden_PD.split(positions), by_hidden.split(positions), strict=True):
            # Each block's exponentials are taken from its own highest logit, and rescaled once all are known.
            parts = [
                _exponentials(multiply(states, weight_VD[block], None if bias_V is None else bias_V[block]), cap)
                for block in blocks
            ]
            highest, sums = (torch.stack([part[at] for part in parts]) for at in (1, 2))
            top = highest.amax(dim=0)
            factors = (highest - top).clamp_(min=LOWEST_EXPONENT).exp_()
            total = (factors * sums).sum(dim=0)
            totals.append(top + total.log())
            for block, (powers, _, _), factor in zip(blocks, parts, factors / total, strict=True):
                by_states.addcmul_(multiply(powers, weight_VD[block].T, None), factor)
                if by_weight is not None:
                    by_weight[block] += multiply((states * factor).T, powers.T, None).T
                if by_bias is not None:
                    by_bias[block] += factor[:, 0] @ powers
        ctx.gradients, ctx.count = (by_hidden, by_weight, by_bias), len(hidden_PD)
        return torch.cat(totals).mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if part is None else part.mul_(gradient / ctx.count) for part in gradients), None


def _exponentials(logits: Tensor, cap: float | None) -> tuple[Tensor, Tensor, Tensor]:
    """Returns exp(logits - highest) times the cap's slope, each position's highest logit, and the sum of its exp."""
    slope = None
    if cap is not None:
        slope = 1 - logits.div_(cap).tanh_().square()
        logits.mul_(cap)
    highest = logits.amax(dim=1, keepdim=True)
    sums = logits.sub_(highest).clamp_(min=LOWEST_EXPONENT).exp_().sum(dim=1, keepdim=True)
    return logits if slope is None else logits.mul_(slope), highest, sums
