"""Sums that take one row at a time and keep each stage, as windows need.

Each set of sums is a row of a stack, in the order in which it is worked on. For each vector's worth of
columns it has their LEAST, MOST, FRACTION and ORIGIN, and then their high and low parts in each row
of the triangle.
"""

import math
from functools import lru_cache

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add_product, two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.memory import FLOAT64, copy_transposed
from leastwise.kernels.simd import (
    LANES,
    Vector,
    floor,
    fma,
    greater,
    load,
    splat,
    store,
    whole_vectors,
)
from leastwise.kernels.wide import WIDE
from leastwise.rows.panel import aligned
from leastwise.rows.products import FRACTION, LEAST, MOST, ORIGIN, Rows

# Rows of `space`: the origin, and the pairs of one row less that, before and after its weight.
SHIFTED, WEIGHTED, _SPACE = 1, 3, 5
_HEAD = 4 * LANES  # What comes before the pairs of each vector of columns.


@lru_cache(maxsize=16)
def moves_of(size: int) -> Array:
    """For each vector in a set of sums, its place in a record and then its place in the stack."""
    entries, targets = size * (size + 1) // 2, []
    for b in range(0, size, LANES):
        targets += [2 * entries + kind * size + b for kind in (LEAST, MOST, FRACTION, ORIGIN)]
        for a in range(b, size):
            targets += [a * (a + 1) // 2 + b, entries + a * (a + 1) // 2 + b]
    # A vector may spill into the place of the next, so they are moved in the record's order.
    return np.array(sorted((target, n * LANES) for n, target in enumerate(targets)))


def blank_stack(size: int, count: int) -> tuple[Floats, Floats]:
    """A stack with room for `count` sums, and the `space` that adding to them needs."""
    return aligned(count, len(moves_of(size)) * LANES), aligned(_SPACE, whole_vectors(size))


@routine
def transpose(stack: Floats, moves: Array, lanes: Floats) -> None:
    """Write the stack's first sums as records, one in each column of `lanes`, without their tallies.
    The last vector spills into those and beyond."""
    step = stack.strides[0]
    for n in range(moves.shape[0]):
        for f in range(0, WIDE, LANES):
            address = stack.ctypes.data + f * step + 8 * moves[n, 1]
            copy_transposed(lanes, moves[n, 0], f, address, FLOAT64, step, LANES, LANES)


@routine
def clear(stack: Floats, slot: int, size: int) -> None:
    """Make the sums of no rows."""
    start = 0
    for b in range(0, size, LANES):
        length = _HEAD + 2 * LANES * (size - b)
        for n in range(0, length, LANES):
            store(stack, slot, start + n, splat(-math.inf if n < _HEAD else 0.0))
        start += length


@inline
def set_origin(space: Floats, values: Floats, row: int, centred: bool) -> None:
    for j in range(1, values.shape[1]):
        space[0, j] = values[row, j] if centred else 0.0


@inline
def _raise(stack: Floats, to: int, before: int, n: int, values: Vector) -> None:
    store(stack, to, n, greater(load(stack, before, n), values))


@inline
def add_row(stack: Floats, to: int, before: int, rows: Rows, i: int, space: Floats) -> None:
    """Make the sums in slot `to` from those in slot `before` and row i."""
    size, weight = rows.values.shape[1], splat(rows.weights[i] if rows.weights.shape[0] else 1.0)
    for b in range(0, size, LANES):
        high, low = two_sum(load(rows.values, i, b), -load(space, 0, b))
        if rows.remainders.shape[0]:
            high, low = two_sum(high, low + load(rows.remainders, i, b))
        heavy = high * weight
        store(space, SHIFTED, b, high)
        store(space, SHIFTED + 1, b, low)
        store(space, WEIGHTED, b, heavy)
        store(space, WEIGHTED + 1, b, fma(low, weight, fma(high, weight, -heavy)))
    n = 0
    for b in range(0, size, LANES):
        x = load(rows.values, i, b)
        _raise(stack, to, before, n + LEAST * LANES, -x)
        _raise(stack, to, before, n + MOST * LANES, x)
        _raise(stack, to, before, n + FRACTION * LANES, x - floor(x))
        x, x_low, n = load(space, SHIFTED, b), load(space, SHIFTED + 1, b), n + _HEAD
        for a in range(b, size):
            high, low = load(stack, before, n), load(stack, before, n + LANES)
            high, low = add_product(high, low, splat(space[WEIGHTED, np.uint64(a)]), x, x_low)
            low = fma(splat(space[WEIGHTED + 1, np.uint64(a)]), x, low)
            rounded = high + low
            store(stack, to, n, rounded)
            store(stack, to, n + LANES, low - (rounded - high))
            n += 2 * LANES


@inline
def merge_sums(stack: Floats, to: int, first: int, second: int, size: int, space: Floats) -> None:
    """Make the sums in slot `to` from two others about the origin in `space`."""
    n = 0
    for b in range(0, size, LANES):
        for m in range(n, n + ORIGIN * LANES, LANES):
            _raise(stack, to, first, m, load(stack, second, m))
        store(stack, to, n + ORIGIN * LANES, load(space, 0, b))
        n += _HEAD
        for _ in range(b, size):
            high, low = two_sum(load(stack, first, n), load(stack, second, n))
            lows = load(stack, first, n + LANES) + load(stack, second, n + LANES)
            store(stack, to, n, high)
            store(stack, to, n + LANES, low + lows)
            n += 2 * LANES
