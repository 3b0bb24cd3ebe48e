"""How kernels are compiled, and the arithmetic that they share."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.polynomial import Chebyshev, Polynomial

f32, i32 = np.float32, np.int32
LN_2, LOG2_E = f32(math.log(2)), f32(math.log2(math.e))
LOWEST_GAP = f32(-60)  # Nats. Any lower weight is as good as 0, and its products could be subnormal, which is slow.
ROUNDER = f32(1.5 * 2**23 + 127)  # Added to a float, it leaves the nearest integer in the low bits, as an exponent.
# (exp(x) - 1) / x through Chebyshev's nodes, for x within half of log 2. It gives exp to within 3e-7.
_FIT = Chebyshev.interpolate(
    np.vectorize(lambda x: math.expm1(x) / x if x else 1.0), 4, (-math.log(2) / 2, math.log(2) / 2)
)
C1, C2, C3, C4, C5 = map(f32, _FIT.convert(kind=Polynomial).coef)


class _OptionalCache(FunctionCache):
    """Numba's cache, in which a damaged file or a full disk costs only a compilation. They fail in many ways."""

    def load_overload(self, *given: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*given)
        return None

    def save_overload(self, *given: Any) -> None:
        with suppress(Exception):
            super().save_overload(*given)


def inlined(function: Callable, reorder: bool = False) -> Any:
    """Compiles a function for a kernel to call. NaN and infinity keep their meaning, and `reorder` frees only sums.

    It becomes part of its caller. Otherwise the process that compiled it would run other code than one that read the
    cache, and get other last bits.
    """
    liberties = {"contract", "nsz", "reassoc"} if reorder else {"contract", "nsz"}
    return numba.njit(function, nogil=True, fastmath=liberties, error_model="numpy", forceinline=True)


def kernel(function: Callable, reorder: bool = False) -> Any:
    """Compiles a function for Python to call, and keeps it on disk."""
    compiled = inlined(function, reorder)
    with suppress(RuntimeError):  # With no folder that it can write to, each process compiles anew.
        compiled._cache = _OptionalCache(function)
    return compiled


@inlined
def exp(gap: Any) -> Any:
    """Returns exp of a number from `LOWEST_GAP` to 0."""
    rounded = f32(gap * LOG2_E + ROUNDER)
    x, power = gap - (rounded - ROUNDER) * LN_2, i32(rounded.view(i32) << 23).view(f32)
    return power * (f32(1) + x * (C1 + x * (C2 + x * (C3 + x * (C4 + x * C5)))))


@inlined
def gap_to(value: Any, top: Any) -> Any:
    """Returns `value - top`, or `LOWEST_GAP` if that is higher."""
    gap = value - top
    return LOWEST_GAP if gap < LOWEST_GAP else gap  # NaN stays NaN.


@kernel
def widen_and_add(bits_PD: np.ndarray, bias_D: np.ndarray, into_PD: np.ndarray) -> None:
    """Adds a float32 bias to bfloat16 numbers, which are given as their bits."""
    for position in range(len(bits_PD)):
        bits, into = bits_PD[position], into_PD[position]
        for at in range(len(bits)):
            into[at] = i32(bits[at] << 16).view(f32) + bias_D[at]


@partial(kernel, reorder=True)
def normalise(inputs_PD: np.ndarray, weight_D: Any, bias_D: Any, eps: float, centre: bool, into_PD: np.ndarray) -> None:
    """Applies LayerNorm, or without `centre` RMSNorm."""
    width = inputs_PD.shape[1]
    for position in range(len(inputs_PD)):
        inputs, into, mean, squares = inputs_PD[position], into_PD[position], f32(0), f32(0)
        for at in range(width if centre else 0):
            mean += inputs[at]
        mean /= f32(width)
        for at in range(width):
            squares += (inputs[at] - mean) * (inputs[at] - mean)
        factor = f32(1) / np.sqrt(squares / f32(width) + f32(eps))
        for at in range(width):
            into[at] = (inputs[at] - mean) * factor * weight_D[at] + bias_D[at]
