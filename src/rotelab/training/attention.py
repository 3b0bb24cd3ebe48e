"""Keeps attention's gradients accurate in a pretrained model."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rotelab.scoring.attention import centred


class CentredKeys(TorchFunctionMode):
    """Runs attention on centred keys.

    PyTorch's fused kernel recomputes the softmax for its backward pass, and with Pythia's own keys the gradient's error
    in float32 is then as large as the gradient.
    """

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is functional.scaled_dot_product_attention and len(args) > 1:
            query, key, *rest = args
            args = query, centred(key), *rest
        return func(*args, **kwargs or {})
