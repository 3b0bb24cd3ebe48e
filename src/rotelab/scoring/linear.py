"""Linear layers for inference: the fastest exact kernel, and half precision without its worst errors."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

HALF = {"float16": torch.float16, "bfloat16": torch.bfloat16}


def uses_onednn(tensor: Tensor) -> bool:
    """PyTorch's default kernel, MKL, leaves an AMD processor's AVX-512 unused, and rounds equal columns apart."""
    on_x86 = tensor.device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    return on_x86 and torch.backends.mkldnn.is_available()


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def native_precisions(device: torch.device) -> list[str]:
    """Those that this device has hardware for, in the order in which to try them."""
    if device.type == "cuda":
        ampere = torch.cuda.get_device_capability(device)[0] >= 8
        return ["float16", "bfloat16", "tf32"] if ampere else ["float16"]
    if device.type == "cpu" and uses_onednn(torch.empty(0)):
        return ["bfloat16"] if torch.cpu._is_avx512_bf16_supported() else []
    return []


class FastLinear(nn.Module):
    """`inputs @ weight.T + bias`, float32 in and out.

    In half precision, a fixed `centre` is taken from the inputs and its product joins the bias, which
    stays in float32. That is exact in real arithmetic, and spends no bits on what all inputs share.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, precision: str, centre: Tensor | None) -> None:
        super().__init__()
        self.dtype = HALF.get(precision, torch.float32)
        self.centre = centre if precision in HALF else None
        if self.centre is not None:
            shared = torch.cat([(block * self.centre).sum(dim=1) for block in weight.split(4096)])
            bias = shared if bias is None else shared + bias
        self.bias = None if bias is None else bias.detach()
        self.weight = weight.detach().to(self.dtype).contiguous()
        self.onednn = uses_onednn(weight) and (precision not in HALF or precision in native_precisions(weight.device))
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def forward(self, inputs: Tensor) -> Tensor:
        multiply = onednn_linear if self.onednn else functional.linear
        if self.centre is None:
            return multiply(inputs, self.weight, self.bias)
        centred = torch.sub(inputs, self.centre, out=torch.empty_like(inputs, dtype=self.dtype))
        assert self.bias is not None
        return self.bias + multiply(centred, self.weight, None)


class _HalfAttention(TorchFunctionMode):
    """Softmax ignores a vector added to every key, and Pythia's keys share one that grows to a norm of 300."""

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
    """Exactly the precision named, whatever the caller has switched on."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    try:
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            if precision in HALF:
                with _HalfAttention(HALF[precision]):
                    yield
            else:
                yield
    finally:
        matmul.fp32_precision = before
