"""Attention for inference: without its worst rounding errors, and on a CPU by a kernel of our own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

FEWEST_TOKENS = 24  # With fewer, most of a tile of the CPU's kernel would be empty.
MOST_THREADS = 2  # That kernel takes one. PyTorch's own is faster on more.


def centred(key: Tensor) -> Tensor:
    """Takes a sequence's first key from all its keys, which softmax does not notice.

    Pythia's keys share a vector that puts attention scores in the tens of thousands, where float32 has few digits left.
    """
    return key - key[..., :1, :]


class FastAttention(TorchFunctionMode):
    """Runs `scaled_dot_product_attention` on centred keys: by the CPU's kernel if that suits, or else in `dtype`."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is not functional.scaled_dot_product_attention or len(args) != 3:
            return func(*args, **kwargs)
        query, key, value = args
        mask = kwargs.get("attn_mask")
        if _suits_kernel(query, key, value, kwargs):
            return causal_attention(query, key, value, kwargs.get("scale"))
        if self.dtype == torch.float32 or (mask is not None and mask.is_floating_point()):
            return func(query, centred(key), value, **kwargs)
        key = key - key.mean(dim=-2, keepdim=True)  # With so few bits, the first key would be too far from the rest.
        return func(query.to(self.dtype), key.to(self.dtype), value.to(self.dtype), **kwargs).float()


def _suits_kernel(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> bool:
    is_causal = options.get("is_causal") and options.get("attn_mask") is None and not options.get("dropout_p")
    if not (is_causal and query.is_cpu and query.dtype == torch.float32 and torch.get_num_threads() <= MOST_THREADS):
        return False
    if query.ndim != 4 or key.shape != value.shape or (key.shape[0], *key.shape[2:]) != (len(query), *query.shape[2:]):
        return False
    return query.shape[2] >= FEWEST_TOKENS and query.shape[3] % 4 == 0 and query.shape[1] % key.shape[1] == 0


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Returns causal attention over [sequences, heads, tokens, width], on a CPU."""
    from rotelab.scoring.kernels.attention import attend

    count, heads, length, width = query.shape
    outputs = query.new_empty(count, length, heads, width)  # As the next layer reads it.
    arrays = (tensor.contiguous().numpy() for tensor in (query, key, value))
    attend(*arrays, width**-0.5 if scale is None else scale, outputs.numpy())
    return outputs.transpose(1, 2)
