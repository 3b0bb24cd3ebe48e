"""Lets a large model keep its weights in half precision, and still compute in float32 throughout.

Widening is exact, so the scores are those of a float32 copy, which would take twice the memory.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map

from rotelab.storage.limits import memory_limit

LARGE_PARAMETERS = 2 * 10**8
ROOMY_BYTES = 16  # For each parameter: twice what a float32 copy and its kernel's packed copy take.
CPU_BLOCK, GPU_BLOCK = 1 << 22, 1 << 26  # Values that are converted at a time. A CPU's fit its cache.
NARROW = (torch.float16, torch.bfloat16)
_DESCRIBING = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "device", "is_cpu", "is_cuda", "is_meta")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__, Tensor.__hash__),
}


def is_large(parameters: int) -> bool:
    """Says whether a model's weights are to be held only once, as they are stored."""
    return parameters >= LARGE_PARAMETERS or ROOMY_BYTES * parameters > memory_limit()


class Widening(Tensor):
    """A half-precision weight that passes for float32. Each operation widens only what it needs, for as long."""

    @classmethod
    def __torch_function__(cls, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func == Tensor.dtype.__get__:  # type: ignore[attr-defined]
            return torch.float32
        if func in (Tensor.detach, Tensor.requires_grad_):
            return args[0]
        if func in _DESCRIBING:
            return func(*map(stored, args), **kwargs)
        if func in (functional.embedding, Tensor.__getitem__):
            return func(*map(stored, args), **kwargs).float()
        if func is functional.linear and len(args) == 3 and isinstance(args[1], cls):
            return product_by_blocks(func, _widened(args[0]), stored(args[1]), _widened(args[2]), Tensor.float)
        return func(*tree_map(_widened, args), **tree_map(_widened, kwargs))


def widening(weight: Tensor) -> Tensor:
    """Returns a weight as float32: a half-precision matrix as a `Widening` that shares its memory."""
    return weight.as_subclass(Widening) if weight.dtype in NARROW and weight.ndim > 1 else weight.float()


def stored(value: Any) -> Any:
    """Returns the tensor that a `Widening` holds, and anything else as it is."""
    return value.as_subclass(Tensor) if isinstance(value, Widening) else value


def blocks_of(weight: Tensor) -> tuple[Tensor, ...]:
    """Splits a matrix into about equal blocks of rows, each small enough to convert."""
    return weight.tensor_split(max(1, -(-weight.numel() // (CPU_BLOCK if weight.is_cpu else GPU_BLOCK))))


def product_by_blocks(
    multiply: Callable, inputs: Tensor, weight: Tensor, bias: Tensor | None, convert: Callable[[Tensor], Tensor]
) -> Tensor:
    """Returns `inputs @ convert(weight).T + bias`, with only one block of the weight converted at a time."""
    if len(blocks := blocks_of(weight)) == 1:
        return multiply(inputs, convert(weight), bias)
    outputs, start = inputs.new_empty(*inputs.shape[:-1], len(weight)), 0
    for block in blocks:
        rows = slice(start, start := start + len(block))
        outputs[..., rows] = multiply(inputs, convert(block), None if bias is None else bias[rows])
    return outputs


def _widened(value: Any) -> Any:
    return stored(value).float() if isinstance(value, Widening) else value
