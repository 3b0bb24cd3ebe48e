"""Reduces logits to each position's statistics, a block of the vocabulary at a time."""

import math
from functools import partial
from typing import Any

import numpy as np

from rotelab.scoring.kernels.numbers import exp, f32, gap_to, i32, inlined, kernel

# A position's statistics: its top logit; the sum of exp(logit - top); the mean of (logit - top) under the softmax, and
# its variance; the number of logits above the target's; and whether one at a lower id equals it, if none is above.
TOP, TOTAL, MEAN, VARIANCE, ABOVE, TIED = range(STATISTICS := 6)
SPAN = 2048  # Logits that are summed in float32. Longer sums would lose digits.


@kernel
def fold_logits(
    logits_PV: np.ndarray, first: int, targets_P: np.ndarray, true_P: np.ndarray, into_PS: np.ndarray, spread: bool
) -> None:
    """Adds a block of the vocabulary, from id `first` on, to each position's statistics. `spread` adds the variance."""
    for position in range(len(logits_PV)):
        for start in range(0, logits_PV.shape[1], SPAN):
            place = targets_P[position] - first - start
            _fold(logits_PV[position, start : start + SPAN], place, true_P[position], into_PS[position], spread)


@partial(inlined, reorder=True)
def _fold(logits: np.ndarray, place: int, true: Any, row: np.ndarray, spread: bool) -> None:
    if 0 <= place < len(logits):
        logits[place] = true  # So that a target never beats itself, however the two were rounded.
    top = _highest(logits)
    total, weighted, squares, above = f32(0), f32(0), f32(0), f32(0)
    for at in range(len(logits)):
        gap = gap_to(logits[at], top)
        weight = exp(gap)
        total += weight
        weighted += weight * gap
        above += f32(logits[at] > true)
    mean = weighted / total
    for at in range(len(logits) if spread else 0):
        gap = gap_to(logits[at], top)
        squares += exp(gap) * (gap - mean) * (gap - mean)
    row[ABOVE] += above
    for at in range(min(place, len(logits)) if top == true and not row[ABOVE] else 0):
        row[TIED] += logits[at] == true
    _merge(row, top, total, mean, squares / total)


@inlined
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


@inlined
def _flip(bits: Any) -> Any:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return i32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inlined
def _highest(values: np.ndarray) -> Any:
    """LLVM vectorises a maximum of integers, but not one of floats."""
    top = i32(-(2**31))
    for at in range(len(values)):
        top = max(top, _flip(f32(values[at]).view(i32)))
    return i32(_flip(top)).view(f32)
