"""Faster matrix products for training on a CPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rotelab.scoring.linear import has_fast_products, onednn_linear


def use_fast_products(model: nn.Module) -> None:
    """Routes a model's plain linear layers through oneDNN, where that is faster."""
    for layer in model.modules():
        if type(layer) is nn.Linear and "forward" not in vars(layer) and has_fast_products(layer.weight):
            layer.forward = partial(_apply, layer)  # type: ignore[method-assign]


def _apply(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _Linear.apply(inputs, layer.weight, layer.bias)


class _Linear(torch.autograd.Function):
    """A linear layer whose three products all use oneDNN, which has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        x, g, by_weight = inputs.flatten(end_dim=-2).T, gradient.flatten(end_dim=-2).T, None
        if ctx.needs_input_grad[1]:
            # The left factor is copied to transpose it, so it should be the smaller.
            by_weight = onednn_linear(x, g, None).T if len(x) < len(g) else onednn_linear(g, x, None)
        return (
            onednn_linear(gradient, weight.T, None),
            by_weight,
            g.sum(dim=1) if ctx.needs_input_grad[2] else None,
        )
