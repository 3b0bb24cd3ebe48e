"""Linear layers for inference: the fastest exact kernel, and half precision without its worst errors."""

import platform
from collections.abc import Callable
from functools import cache
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rotelab.scoring.widening import blocks_of, product_by_blocks, stored
lazy from rotelab.scoring.kernels.numbers import widen_and_add

HALF = {"float16": torch.float16, "bfloat16": torch.bfloat16}
PRIVATE_CALLS = ("_linear_pointwise", "_reorder_linear_weight")


def uses_onednn(tensor: Tensor) -> bool:
    """Says whether products with this tensor can go through oneDNN: on x86, where PyTorch's private calls work."""
    if tensor.device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    return _onednn_works(*(getattr(torch.ops.mkldnn, name, None) for name in PRIVATE_CALLS))


def has_fast_products(weight: Tensor) -> bool:
    """Says whether oneDNN is the faster in float32. PyTorch's default, MKL, leaves AMD's AVX-512 unused."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and uses_onednn(weight)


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
    anew in each pass, a block at a time. With `ties`, equal rows must give equal outputs, which MKL's do not.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        precision: str,
        centre: Tensor | None,
        lean: bool = False,
        adjust: Callable[[Tensor], Tensor] | None = None,
        ties: bool = False,
    ) -> None:
        super().__init__()
        weight = stored(weight).detach()
        self.out_features, self.in_features = weight.shape  # Some adapters read them.
        self.dtype, self.adjust = HALF.get(precision, torch.float32), adjust
        self.centre = centre if precision in HALF else None
        if self.centre is not None:
            blocks = (adjust(block.float()) if adjust else block.float() for block in blocks_of(weight))
            shared = torch.cat([(block * self.centre).sum(dim=1) for block in blocks])
            bias = shared if bias is None else shared + bias
        self.bias = None if bias is None else bias.detach()
        if precision in HALF:
            self.onednn = uses_onednn(weight) and precision in native_precisions(weight.device)
        else:
            self.onednn = uses_onednn(weight) if ties else has_fast_products(weight)
        self.packs = self.onednn and not lean
        self.converts = lean and (adjust is not None or weight.dtype != self.dtype or not weight.is_contiguous())
        is_ready = adjust is None and weight.dtype == self.dtype  # Every kernel reads a transposed one too.
        self.held = weight if lean or (is_ready and weight.T.is_contiguous()) else self._converted(weight)

    @property
    def weight(self) -> Tensor:
        """The weight as the product uses it. Some models read it, or cast their inputs to its type."""
        return self._converted(self.held) if self.converts else self.held

    def packed(self) -> Self:
        """Copies the weight into oneDNN's own layout, which makes each product faster."""
        if self.packs:
            self.held, self.packs = _pack(self.held), False
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return self.product(self.centred(inputs))

    def centred(self, inputs: Tensor) -> Tensor:
        """Returns the inputs as `product` takes them."""
        if self.centre is None:
            return inputs
        return torch.sub(inputs, self.centre, out=torch.empty_like(inputs, dtype=self.dtype))

    def product(self, centred: Tensor) -> Tensor:
        """Returns the layer's outputs."""
        if self.centre is None:
            return self._product(centred, self.bias)
        assert self.bias is not None
        halved = self._product(centred, None)
        if not self.onednn:  # With it, half precision is bfloat16.
            return self.bias + halved
        bits, outputs = halved.view(torch.int16).flatten(end_dim=-2), self.bias.new_empty(halved.shape)
        widen_and_add(bits.numpy(), self.bias.numpy(), outputs.view(bits.shape).numpy())
        return outputs

    def _product(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        multiply = onednn_linear if self.onednn else functional.linear
        if self.converts:
            return product_by_blocks(multiply, inputs, self.held, bias, self._converted)
        return multiply(inputs, self.held, bias)

    def _converted(self, rows: Tensor) -> Tensor:
        return (self.adjust(rows.float()) if self.adjust else rows).to(self.dtype).contiguous()
