"""Keeps attention's gradients accurate in a pretrained model."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode


class CentredKeys(TorchFunctionMode):
    """Takes a sequence's first key from all its keys, which softmax does not notice.

    Pythia's keys share a vector that puts attention scores in the tens of thousands. PyTorch's fused kernel recomputes
    the softmax for its backward pass, and in float32 the gradient's error is then as large as the gradient.
    """

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is functional.scaled_dot_product_attention and len(args) > 1:
            query, key, *rest = args
            args = query, key - key[..., :1, :], *rest
        return func(*args, **kwargs or {})
