"""Attention for inference: without its worst rounding errors, and on a CPU in blocks of oneDNN's products."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rotelab.scoring.linear import onednn_linear

ROWS = 256  # Queries in a block, times the heads that share their keys.
FEWEST_SCORES = 1 << 16  # In a block. Below that, a call to oneDNN costs more than it saves.
MOST_THREADS = 2  # A block's softmax takes one. PyTorch's own kernel spreads better over more.


def centred(key: Tensor) -> Tensor:
    """Takes a sequence's first key from all its keys, which softmax does not notice.

    Pythia's keys share a vector that puts attention scores in the tens of thousands, where float32 has few digits left.
    """
    return key - key[..., :1, :]


class FastAttention(TorchFunctionMode):
    """Runs `scaled_dot_product_attention` on centred keys: in blocks if `onednn` makes that faster, else in `dtype`."""

    def __init__(self, dtype: torch.dtype, onednn: bool) -> None:
        super().__init__()
        self.dtype, self.onednn = dtype, onednn and torch.get_num_threads() <= MOST_THREADS

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is not functional.scaled_dot_product_attention or len(args) != 3:
            return func(*args, **kwargs)
        query, key, value = args
        mask = kwargs.get("attn_mask")
        if self.onednn and mask is None and _suits_blocks(query, key, kwargs):
            return causal_attention(query, centred(key), value, kwargs.get("scale"))
        if self.dtype == torch.float32 or (mask is not None and mask.is_floating_point()):
            return func(query, centred(key), value, **kwargs)
        key = key - key.mean(dim=-2, keepdim=True)  # With so few bits, the first key would be too far from the rest.
        return func(query.to(self.dtype), key.to(self.dtype), value.to(self.dtype), **kwargs).float()


def _suits_blocks(query: Tensor, key: Tensor, options: dict[str, Any]) -> bool:
    if (
        not options.get("is_causal")
        or options.get("dropout_p")
        or query.ndim != 4
        or query.shape[::2] != key.shape[::2]
    ):
        return False
    return query.shape[1] // key.shape[1] * key.shape[2] ** 2 >= FEWEST_SCORES


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Returns causal attention over [sequences, heads, tokens, width]. Several query heads may share a key head."""
    from rotelab.scoring.kernels import causal_softmax

    (count, heads, length, width), shared = query.shape, key.shape[1]
    group, scale = heads // shared, width**-0.5 if scale is None else scale
    step = -(-ROWS // (64 * group)) * 64  # Queries in a block. oneDNN multiplies 64 keys at a time.
    # The heads that share keys are put side by side, so that a block of them is one product.
    queries = query.new_empty(count, shared, length, group, width)
    torch.mul(query.unflatten(1, (shared, group)).transpose(2, 3), scale, out=queries)
    outputs = query.new_empty(count, length, shared, group, value.shape[-1])
    for sequence, head in product(range(count), range(shared)):
        rows, keys = queries[sequence, head].flatten(end_dim=1), key[sequence, head].contiguous()
        values, parts = value[sequence, head].contiguous(), []
        for start in range(0, length, step):
            stop = start + step
            weights = onednn_linear(rows[start * group : stop * group], keys[:stop], None)
            causal_softmax(weights.numpy(), start, group)
            parts.append(onednn_linear(weights, values[:stop].T, None).view(-1, group, values.shape[1]))
        torch.cat(parts, out=outputs[sequence, :, head])
    return outputs.flatten(2, 3).transpose(1, 2)
