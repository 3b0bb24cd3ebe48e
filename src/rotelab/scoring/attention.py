"""Attention for inference: without its worst rounding errors, and on a CPU by a kernel of our own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

lazy from rotelab.scoring.kernels.attention import attend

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
        if _is_self_attention(query, key, value, kwargs) and suits_kernel(query, *query.shape[2:]):
            width, scale = query.shape[3], kwargs.get("scale")
            inputs = [part.transpose(1, 2) for part in args]
            return causal_attention(inputs, width, width**-0.5 if scale is None else scale).transpose(1, 2)
        if self.dtype == torch.float32 or (mask is not None and mask.is_floating_point()):
            return func(query, centred(key), value, **kwargs)
        key = key - key.mean(dim=-2, keepdim=True)  # With so few bits, the first key would be too far from the rest.
        return func(query.to(self.dtype), key.to(self.dtype), value.to(self.dtype), **kwargs).float()


def suits_kernel(inputs: Tensor, length: int, width: int) -> bool:
    """Says whether the CPU's kernel is the faster, for causal attention with heads of this width."""
    is_plain = inputs.is_cpu and inputs.dtype == torch.float32 and width % 4 == 0
    return is_plain and length >= FEWEST_TOKENS and torch.get_num_threads() <= MOST_THREADS


def causal_attention(
    inputs: Sequence[Tensor], width: int, scale: float, starts: tuple = (0, 0, 0), turns: Sequence[Tensor] = ()
) -> Tensor:
    """Returns [sequences, tokens, heads, width], from what `kernels.attention.attend` takes. `turns` is cos and sin."""
    arrays = tuple(np.ascontiguousarray(tensor.numpy()) for tensor in inputs)
    cos, sin = [np.ascontiguousarray(turn.numpy()) for turn in turns] or np.empty((2, arrays[0].shape[1], 0), "f4")
    outputs = torch.empty(*arrays[0].shape[:3], width, dtype=torch.float32, device="cpu")
    attend(arrays, starts, cos, sin, float(scale), outputs.numpy())
    return outputs


def _is_self_attention(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> bool:
    """Whether it is causal and no more, over [sequences, heads, tokens, width], with no keys from earlier passes."""
    if not options.get("is_causal") or options.get("attn_mask") is not None or options.get("dropout_p"):
        return False
    is_alike = query.ndim == 4 and key.shape == value.shape == (len(query), key.shape[1], *query.shape[2:])
    return is_alike and query.shape[1] % key.shape[1] == 0
