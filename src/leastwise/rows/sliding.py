"""Sums that take one row at a time and keep each stage, as windows need. They lie in a stack.

Each has a pair of rows for every row of the triangle, then its LEAST, MOST, FRACTION and ORIGIN.
"""

import math

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.doubledouble import add_product, two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.memory import KINDS, copy_transposed
from leastwise.kernels.simd import LANES, floor, fma, greater, load, splat, store, whole_vectors
from leastwise.rows.panel import aligned
from leastwise.rows.products import FRACTION, LEAST, MOST, ORIGIN, Rows

_FLOAT64 = KINDS[np.dtype(np.float64)]
# Rows of `space`: the origin, and the pairs of one row less that, before and after its weight.
SHIFTED, WEIGHTED, _SPACE = 1, 3, 5


@inline
def height_of(size: int) -> int:
    """The rows that each set of sums takes."""
    return 2 * size + 4


def blank_stack(size: int, count: int) -> tuple[Floats, Floats]:
    """A stack with room for `count` sums, and the `space` that adding to them needs."""
    width = whole_vectors(size)
    return aligned(count * (2 * size + 4), width), aligned(_SPACE, width)


@routine
def transpose(stack: Floats, size: int, lanes: Floats) -> None:
    """Write the stack's first sums as records, one in each column of `lanes`, without their tallies.
    Each row of the sums spills into the place of the next, and the last into the tallies and beyond."""
    step, n = 8 * stack.shape[1] * height_of(size), 0
    for row in range(height_of(size)):
        source, count = row, size
        if row < 2 * size:  # All the high parts come first.
            part, a = (0, row) if row < size else (1, row - size)
            source, count = 2 * a + part, a + 1
        for b in range(0, count, LANES):
            for f in range(0, lanes.shape[1], LANES):
                address = stack.ctypes.data + f * step + 8 * (source * stack.shape[1] + b)
                copy_transposed(lanes, n + b, f, address, _FLOAT64, step, LANES, LANES)
        n += count


@routine
def clear(stack: Floats, at: int, size: int) -> None:
    """Make the sums of no rows."""
    for b in range(0, size, LANES):
        for a in range(height_of(size)):
            store(stack, at + a, b, splat(0.0 if a < 2 * size else -math.inf))


@inline
def set_origin(space: Floats, values: Floats, row: int, centred: bool) -> None:
    for j in range(1, values.shape[1]):
        space[0, j] = values[row, j] if centred else 0.0


@inline
def add_row(stack: Floats, to: int, before: int, rows: Rows, i: int, space: Floats) -> None:
    """Make the sums at `to` from those `before` and row i."""
    size, weight = rows.values.shape[1], splat(rows.weights[i] if rows.weights.shape[0] else 1.0)
    for b in range(0, size, LANES):
        x = load(rows.values, i, b)
        high, low = two_sum(x, -load(space, 0, b))
        if rows.remainders.shape[0]:
            high, low = two_sum(high, low + load(rows.remainders, i, b))
        heavy = high * weight
        store(space, SHIFTED, b, high)
        store(space, SHIFTED + 1, b, low)
        store(space, WEIGHTED, b, heavy)
        store(space, WEIGHTED + 1, b, fma(low, weight, fma(high, weight, -heavy)))
        new, old = to + 2 * size, before + 2 * size
        store(stack, new + LEAST, b, greater(load(stack, old + LEAST, b), -x))
        store(stack, new + MOST, b, greater(load(stack, old + MOST, b), x))
        store(stack, new + FRACTION, b, greater(load(stack, old + FRACTION, b), x - floor(x)))
    for b in range(0, size, LANES):
        x, x_low = load(space, SHIFTED, b), load(space, SHIFTED + 1, b)
        for a in range(b, size):
            high, low = load(stack, before + 2 * a, b), load(stack, before + 2 * a + 1, b)
            high, low = add_product(high, low, splat(space[WEIGHTED, np.uint64(a)]), x, x_low)
            low = fma(splat(space[WEIGHTED + 1, np.uint64(a)]), x, low)
            rounded = high + low
            store(stack, to + 2 * a, b, rounded)
            store(stack, to + 2 * a + 1, b, low - (rounded - high))


@inline
def merge_sums(stack: Floats, to: int, first: int, second: int, size: int, space: Floats) -> None:
    """Make the sums at `to` from two others about the origin in `space`."""
    for b in range(0, size, LANES):
        for a in range(2 * b, 2 * size, 2):
            high, low = two_sum(load(stack, first + a, b), load(stack, second + a, b))
            lows = load(stack, first + a + 1, b) + load(stack, second + a + 1, b)
            store(stack, to + a, b, high)
            store(stack, to + a + 1, b, low + lows)
        for a in range(2 * size, 2 * size + ORIGIN):
            store(stack, to + a, b, greater(load(stack, first + a, b), load(stack, second + a, b)))
        store(stack, to + 2 * size + ORIGIN, b, load(space, 0, b))
