"""The loops that a CPU runs between two matrix products, compiled by Numba.

PyTorch would make a pass through memory for each operation in them. These stay in a core's cache and release the GIL.
They are written as LLVM vectorises them: it does so for a maximum of integers but not of floats, and not for `exp`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

# A position's statistics: its top logit; the sum of exp(logit - top); the mean of (logit - top) under the softmax, and
# its variance; the number of logits above the target's; and whether one at a lower id equals it, if none is above.
TOP, TOTAL, MEAN, VARIANCE, ABOVE, TIED = range(STATISTICS := 6)
SPAN = 2048  # Logits that are summed in float32. Longer sums would lose digits.

f32, i32 = np.float32, np.int32
LN_2, LOG2_E = f32(math.log(2)), f32(math.log2(math.e))
LOWEST_GAP = f32(-60)  # Nats. Any lower weight is as good as 0, and its products could be subnormal, which is slow.
ROUNDER = f32(1.5 * 2**23 + 127)  # Added to a float, it leaves the nearest integer in the low bits, as an exponent.
# (exp(x) - 1) / x through Chebyshev's nodes, for x within half of log 2. It gives exp to within 3e-7.
_FIT = Chebyshev.interpolate(
    np.vectorize(lambda x: math.expm1(x) / x if x else 1.0), 4, (-math.log(2) / 2, math.log(2) / 2)
)
C1, C2, C3, C4, C5 = map(f32, _FIT.convert(kind=Polynomial).coef)


def _compiled(function: Callable, fastmath: Any = frozenset({"reassoc", "contract", "nsz"})) -> Any:
    """Sums may be reordered, but NaN and infinity keep their meaning."""
    kernel = numba.njit(function, nogil=True, fastmath=set(fastmath), error_model="numpy")
    with suppress(RuntimeError):  # With no folder that it can write to, each process compiles anew.
        kernel.enable_caching()
    return kernel


def _in_order(function: Callable) -> Any:
    return _compiled(function, {"contract"})


@_in_order
def _exp(gap: Any) -> Any:
    """exp of a number from `LOWEST_GAP` to 0."""
    rounded = f32(gap * LOG2_E + ROUNDER)
    x, power = gap - (rounded - ROUNDER) * LN_2, i32(rounded.view(i32) << 23).view(f32)
    return power * (f32(1) + x * (C1 + x * (C2 + x * (C3 + x * (C4 + x * C5)))))


@_in_order
def _gap(value: Any, top: Any) -> Any:
    gap = value - top
    return LOWEST_GAP if gap < LOWEST_GAP else gap  # NaN stays NaN.


@_compiled
def _flip(bits: Any) -> Any:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return i32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@_compiled
def _highest(values: np.ndarray) -> Any:
    top = i32(-(2**31))
    for at in range(len(values)):
        top = max(top, _flip(f32(values[at]).view(i32)))
    return i32(_flip(top)).view(f32)


@_compiled
def fold_logits(
    logits_PV: np.ndarray, first: int, targets_P: np.ndarray, true_P: np.ndarray, into_PS: np.ndarray, spread: bool
) -> None:
    """Adds a block of the vocabulary, from id `first` on, to each position's statistics. `spread` adds the variance."""
    for position in range(len(logits_PV)):
        for start in range(0, logits_PV.shape[1], SPAN):
            place = targets_P[position] - first - start
            _fold(logits_PV[position, start : start + SPAN], place, true_P[position], into_PS[position], spread)


@_compiled
def _fold(logits: np.ndarray, place: int, true: Any, row: np.ndarray, spread: bool) -> None:
    if 0 <= place < len(logits):
        logits[place] = true  # So that a target never beats itself, however the two were rounded.
    top = _highest(logits)
    total, weighted, squares, above = f32(0), f32(0), f32(0), f32(0)
    for at in range(len(logits)):
        gap = _gap(logits[at], top)
        weight = _exp(gap)
        total += weight
        weighted += weight * gap
        above += f32(logits[at] > true)
    mean = weighted / total
    for at in range(len(logits) if spread else 0):
        gap = _gap(logits[at], top)
        squares += _exp(gap) * (gap - mean) * (gap - mean)
    row[ABOVE] += above
    for at in range(min(place, len(logits)) if top == true and not row[ABOVE] else 0):
        row[TIED] += logits[at] == true
    _merge(row, top, total, mean, squares / total)


@_in_order
def _merge(row: np.ndarray, top: Any, total: Any, mean: Any, variance: Any) -> None:
    """Joins a block's moments to a position's, in float64. The variance is a mixture's, so that nothing cancels."""
    top, before = np.float64(top), row[TOP] if row[TOTAL] else np.float64(top)
    highest = max(top, before)
    old, new = row[TOTAL] * math.exp(before - highest), total * math.exp(top - highest)
    old_mean, new_mean = row[MEAN] + (before - highest), mean + (top - highest)
    row[TOP], row[TOTAL] = highest, old + new
    old, new = old / row[TOTAL], new / row[TOTAL]
    row[MEAN] = old * old_mean + new * new_mean
    row[VARIANCE] = old * row[VARIANCE] + new * variance + old * new * (old_mean - new_mean) ** 2


@_compiled
def causal_softmax(scores_QK: np.ndarray, first: int, group: int) -> None:
    """Turns attention scores into weights in place. Each `group` of rows is one query, from position `first` on."""
    for row in range(len(scores_QK)):
        scores, seen = scores_QK[row], first + row // group + 1
        scores[seen:] = -np.inf  # A loop over whole vectors is faster than one that stops at the query.
        top, total = _highest(scores), f32(0)
        for at in range(len(scores)):
            scores[at] = _exp(_gap(scores[at], top))
            total += scores[at]
        share = f32(1) / total
        for at in range(len(scores)):
            scores[at] *= share if at < seen else f32(0)


@_compiled
def widen_and_add(bits_PD: np.ndarray, bias_D: np.ndarray, into_PD: np.ndarray) -> None:
    """Adds a float32 bias to bfloat16 numbers, which are given as their bits."""
    for position in range(len(bits_PD)):
        bits, into = bits_PD[position], into_PD[position]
        for at in range(len(bits)):
            into[at] = i32(bits[at] << 16).view(f32) + bias_D[at]
