"""Linear layers for inference: the fastest exact kernel, and half precision without its worst errors."""

import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rotelab.scoring.widening import blocks_of, product_by_blocks, stored

HALF = {"float16": torch.float16, "bfloat16": torch.bfloat16}
# Packing a weight for oneDNN copies it, and gains a few per cent a product, so a short job is faster without.
CALLS_BEFORE_PACKING = 8
PRIVATE_CALLS = ("_linear_pointwise", "_reorder_linear_weight")


def uses_onednn(tensor: Tensor) -> bool:
    """Whether products with this tensor go through oneDNN: on x86, where PyTorch's private calls to it work.

    PyTorch's default kernel, MKL, leaves an AMD processor's AVX-512 unused, and rounds equal columns apart.
    """
    if tensor.device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    return _onednn_works(*(getattr(torch.ops.mkldnn, name, None) for name in PRIVATE_CALLS))


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Returns `inputs @ weight.T + bias`."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 1024)


@cache
def _onednn_works(*calls: object) -> bool:
    """Tries the private calls on a small product, since any release may drop or change them."""
    numbers = torch.arange(24, dtype=torch.float32, device="cpu")
    inputs, weight, bias = numbers.view(2, 3, 4), numbers[:20].view(5, 4), numbers[:5]
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            products = [onednn_linear(inputs, form, bias) for form in (weight, _pack(weight), weight.T.contiguous().T)]
            return all(torch.equal(product, functional.linear(inputs, weight, bias)) for product in products)
    except Exception:  # There is no telling how a private call will fail.
        return False


def native_precisions(device: torch.device) -> list[str]:
    """Returns the faster precisions that a device has hardware for, in the order in which to try them."""
    if device.type == "cuda":
        ampere = torch.cuda.get_device_capability(device)[0] >= 8
        return ["float16", "bfloat16", "tf32"] if ampere else ["float16"]
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return ["bfloat16"] if uses_onednn(torch.empty(0, device=device)) and has_bfloat16() else []


def describe_device(device: torch.device) -> list[str]:
    """Returns what a precision's rounding depends on: the kind of hardware, and PyTorch's version."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    return [device.type, name, *native_precisions(device), str(torch.__version__)]


class FastLinear(nn.Module):
    """Computes `inputs @ weight.T + bias`, float32 in and out.

    In half precision, a fixed `centre` is taken from the inputs and its product joins the bias, which
    stays in float32. That is exact in real arithmetic, and spends no bits on what all inputs share.

    `adjust` changes the weight's rows, in float32. A `lean` layer keeps no copy of its weight, and converts it
    anew in each pass, a block at a time.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        precision: str,
        centre: Tensor | None,
        lean: bool = False,
        adjust: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        weight = stored(weight).detach()
        self.dtype, self.adjust = HALF.get(precision, torch.float32), adjust
        self.centre = centre if precision in HALF else None
        if self.centre is not None:
            blocks = (adjust(block.float()) if adjust else block.float() for block in blocks_of(weight))
            shared = torch.cat([(block * self.centre).sum(dim=1) for block in blocks])
            bias = shared if bias is None else shared + bias
        self.bias = None if bias is None else bias.detach()
        self.onednn = uses_onednn(weight) and (precision not in HALF or precision in native_precisions(weight.device))
        self.packs = self.onednn and not lean
        self.converts = lean and (adjust is not None or weight.dtype != self.dtype or not weight.is_contiguous())
        self.held = weight if lean else self._converted(weight)
        self.calls = 0

    @property
    def weight(self) -> Tensor:
        """The weight as the product uses it. Some models read it, or cast their inputs to its type."""
        return self._converted(self.held) if self.converts else self.held

    def forward(self, inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.packs and self.calls == CALLS_BEFORE_PACKING:
            self.held = _pack(self.held)
        if self.centre is None:
            return self._product(inputs, self.bias)
        centred = torch.sub(inputs, self.centre, out=torch.empty_like(inputs, dtype=self.dtype))
        assert self.bias is not None
        return self.bias + self._product(centred, None)

    def _product(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        multiply = onednn_linear if self.onednn else functional.linear
        if self.converts:
            return product_by_blocks(multiply, inputs, self.held, bias, self._converted)
        return multiply(inputs, self.held, bias)

    def _converted(self, rows: Tensor) -> Tensor:
        return (self.adjust(rows.float()) if self.adjust else rows).to(self.dtype).contiguous()


class _HalfAttention(TorchFunctionMode):
    """Runs attention in half precision on centred keys.

    Softmax ignores a vector added to every key, and Pythia's keys share one that grows to a norm of 300.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is not functional.scaled_dot_product_attention or len(args) != 3:
            return func(*args, **kwargs)
        query, key, value = args
        mask = kwargs.get("attn_mask")
        if mask is not None and mask.is_floating_point():
            return func(*args, **kwargs)
        key = key - key.mean(dim=-2, keepdim=True)
        return func(query.to(self.dtype), key.to(self.dtype), value.to(self.dtype), **kwargs).float()


@contextmanager
def precision_context(precision: str, device: torch.device) -> Iterator[None]:
    """Runs inference in exactly the precision named, whatever the caller has switched on, and keeps the RNG's state."""
    wanted = [
        (torch.backends.cuda.matmul, "tf32" if precision == "tf32" else "ieee"),
        (torch.backends.mkldnn.matmul, "ieee"),  # type: ignore[attr-defined]
    ]
    with ExitStack() as stack:
        for matmul, value in wanted:
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = value
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if precision in HALF:
            stack.enter_context(_HalfAttention(HALF[precision]))
        yield
