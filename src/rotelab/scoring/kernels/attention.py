"""Causal attention with a running softmax (Dao et al., 2022), for a tile of queries at a time.

A tile's queries lie side by side along the last axis of its flat arrays, so every inner loop runs over them.
"""

from typing import Any

import numpy as np

from rotelab.scoring.kernels.numbers import exp, f32, gap_to, inlined, kernel

TILE = 64  # Queries at a time, and keys.
at = np.uint64  # An index that cannot be negative needs no check, which would keep a loop from being vectorised.


@kernel
def attend(inputs: tuple, starts: tuple, cos: np.ndarray, sin: np.ndarray, scale: float, into: np.ndarray) -> None:
    """Attends on centred keys, `into` [sequences, tokens, heads, width]. Several query heads may share a key head.

    `inputs` are the queries, keys and values, with the same axes, and `starts` where each begins on the last, since
    all three may be one array. `cos` and `sin` are [tokens, the axes that rotary embedding turns].
    """
    (query, key, value), (count, length, heads, width) = inputs, into.shape
    group, padded = heads // key.shape[2], -(-length // 4) * 4
    keys, values = _zeros(padded * width).reshape(padded, width), _zeros(padded * width).reshape(padded, width)
    queries, outputs, weights, sums = _zeros(width * TILE), _zeros(width * TILE), _zeros(TILE * TILE), _zeros(3 * TILE)
    vector = _zeros(width)
    for sequence in range(count):
        for head in range(heads):
            for token in range(0 if head % group else length):
                _turn(key[sequence, token, head // group], starts[1], cos[token], sin[token], keys[token])
                if not token:
                    vector[:] = keys[0]
                given = value[sequence, token, head // group]
                for axis in range(width):
                    keys[token, axis] -= vector[axis]
                for axis in range(width):
                    values[token, axis] = given[at(starts[2] + axis)]
            for first in range(length - TILE, -TILE, -TILE):  # From the end, so that a part tile has the fewest keys.
                for token in range(max(0, first), first + TILE):
                    _turn(query[sequence, token, head], starts[0], cos[token], sin[token], vector)
                    for axis in range(width):
                        queries[at(axis * TILE + token - first)] = vector[axis] * f32(scale)
                _attend_tile(queries, first, keys, values, weights, sums, outputs)
                for token in range(max(0, first), first + TILE):
                    for axis in range(width):
                        into[sequence, at(token), head, axis] = outputs[at(axis * TILE + token - first)]


@inlined
def _turn(given: np.ndarray, start: int, cos: np.ndarray, sin: np.ndarray, into: np.ndarray) -> None:
    """Copies a query or a key, with its first axes turned in pairs, one from each half of them."""
    for axis in range(len(into)):
        into[axis] = given[at(start + axis)]
    half = len(cos) // 2
    for axis in range(half):
        x, y = given[at(start + axis)], given[at(start + half + axis)]
        into[axis] = x * cos[axis] - y * sin[axis]
        into[at(half + axis)] = y * cos[at(half + axis)] + x * sin[at(half + axis)]


@inlined
def _attend_tile(queries: Any, first: int, keys: Any, values: Any, weights: Any, sums: Any, outputs: Any) -> None:
    """Fills `outputs` for the queries from position `first` on. `weights` and `sums` are working memory."""
    top, total, factor = sums[:TILE], sums[TILE : 2 * TILE], sums[2 * TILE :]
    top[:], total[:], outputs[:] = -np.inf, 0, 0
    for start in range(0, first + TILE, TILE):
        stop = min(start + TILE, -(-(first + TILE) // 4) * 4)
        weights[:] = 0
        _add_product(keys[start:stop], queries, weights)
        for lane in range(TILE):
            factor[lane] = top[lane]
        for token in range(stop - start):
            earliest = np.int32(start + token - first)  # The first lane that sees this key.
            for lane in range(TILE):
                score = weights[at(token * TILE + lane)]
                top[lane] = score if (np.int32(lane) >= earliest) & (score > top[lane]) else top[lane]
        for lane in range(TILE):
            factor[lane] = exp(gap_to(factor[lane], top[lane]))
            total[lane] *= factor[lane]
        for token in range(stop - start):
            earliest = np.int32(start + token - first)
            for lane in range(TILE):
                weight = exp(gap_to(weights[at(token * TILE + lane)], top[lane]))
                weights[at(token * TILE + lane)] = weight = weight if np.int32(lane) >= earliest else f32(0)
                total[lane] += weight
        _scale(outputs, factor)
        _add_product(values[start:stop].T, weights, outputs)
    for lane in range(TILE):
        factor[lane] = f32(1) / total[lane]
    _scale(outputs, factor)


@inlined
def _add_product(left: np.ndarray, right: np.ndarray, into: np.ndarray) -> None:
    """Adds `left @ right` to `into`. Four rows by four terms at a time fit the registers."""
    for row in range(0, left.shape[0], 4):
        for term in range(0, left.shape[1], 4):
            a, b = _four(left, row, term), _four(left, row + 1, term)
            c, d = _four(left, row + 2, term), _four(left, row + 3, term)
            for lane in range(TILE):
                i, o = term * TILE + lane, row * TILE + lane
                terms = right[at(i)], right[at(i + TILE)], right[at(i + 2 * TILE)], right[at(i + 3 * TILE)]
                into[at(o)] = _dot(into[at(o)], a, terms)
                into[at(o + TILE)] = _dot(into[at(o + TILE)], b, terms)
                into[at(o + 2 * TILE)] = _dot(into[at(o + 2 * TILE)], c, terms)
                into[at(o + 3 * TILE)] = _dot(into[at(o + 3 * TILE)], d, terms)


@inlined
def _four(matrix: np.ndarray, row: int, column: int) -> tuple:
    numbers = matrix[at(row)]
    return numbers[at(column)], numbers[at(column + 1)], numbers[at(column + 2)], numbers[at(column + 3)]


@inlined
def _dot(start: Any, left: tuple, right: tuple) -> Any:
    return start + left[0] * right[0] + left[1] * right[1] + left[2] * right[2] + left[3] * right[3]


@inlined
def _scale(tile: np.ndarray, factor: np.ndarray) -> None:
    for row in range(len(tile) // TILE):
        for lane in range(TILE):
            tile[at(row * TILE + lane)] *= factor[lane]


@inlined
def _zeros(size: int) -> np.ndarray:
    """They start at a line of the cache, which no vector then straddles."""
    spare = np.zeros(size + 16, f32)
    skipped = -np.int64(spare.ctypes.data // 4) % 16
    return spare[skipped : skipped + size]
