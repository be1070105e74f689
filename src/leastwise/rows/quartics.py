"""Σ (w²/count)·dₐ·d_b·d_c·d_d in double-double, for the rows d of a window, less its origin.

A window's Σ w²·r²·xxᵀ is a combination of these for any plane, and unlike it they merge. Each set
of sums is a pair of rows in a stack. They run through the pairs c ≤ d, and for each through the
pairs a ≤ b ≤ c, which are the start of a packed triangle and are padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, add_product
from leastwise.kernels.jit import routine
from leastwise.kernels.memory import FLOAT64, copy_transposed
from leastwise.kernels.pairs import times
from leastwise.kernels.simd import LANES, fma, load, splat, store, whole_vectors
from leastwise.kernels.wide import WIDE
from leastwise.rows.panel import aligned
from leastwise.rows.sliding import SHIFTED, WEIGHTED


class Quartics(NamedTuple):
    """Room for the sums."""

    stack: Floats
    products: Floats  # The pairs of one row's w·dₐ·d_b, as a packed triangle.
    lanes: Floats  # The stack's first sums, one in each lane: all the high parts, then the low.
    where: Array  # The place of the sum of any four positions.


_NOTHING = np.empty((0, 0))
NO_QUARTICS = Quartics(_NOTHING, _NOTHING, _NOTHING, np.empty((0, 0, 0, 0), np.int64))


def blank_quartics(order: Array, count: int) -> Quartics:
    """Room for `count` sets of sums. `order` has the column at each position."""
    size = len(order)
    lengths = [whole_vectors((c + 1) * (c + 2) // 2) for c in np.tril_indices(size)[1].tolist()]
    starts = np.cumsum([0, *lengths])
    a, b, c, d = np.sort(order[np.indices([size] * 4)], axis=0)
    where = starts[d * (d + 1) // 2 + c] + b * (b + 1) // 2 + a
    width = int(starts[-1])
    products = aligned(2, max(lengths))
    return Quartics(aligned(2 * count, width), products, aligned(2 * width, WIDE), where)


@routine
def clear_quartics(room: Quartics, slot: int) -> None:
    for n in range(0, room.stack.shape[1], LANES):
        store(room.stack, 2 * slot, n, splat(0.0))
        store(room.stack, 2 * slot + 1, n, splat(0.0))


@routine
def add_quartics(room: Quartics, to: int, before: int, row: Floats, count: float) -> None:
    """Make the sums at `to` from those `before` and the `row` that `add_row` has just prepared."""
    stack, products, size, pair = room.stack, room.products, room.where.shape[0], 0
    for b in range(size):
        for a in range(b + 1):
            products[0, pair], products[1, pair] = times(
                (row[WEIGHTED, b], row[WEIGHTED + 1, b]), (row[SHIFTED, a], row[SHIFTED + 1, a])
            )
            pair += 1
    share, pair, n = (1 / count, 0.0), 0, 0
    for d in range(size):
        for c in range(d + 1):
            factor, factor_low = times((products[0, pair], products[1, pair]), share)
            for m in range(0, (c + 1) * (c + 2) // 2, LANES):
                x, x_low = load(products, 0, m), load(products, 1, m)
                high, low = load(stack, 2 * before, n), load(stack, 2 * before + 1, n)
                high, low = add_product(high, low, splat(factor), x, x_low)
                low = fma(splat(factor_low), x, low)
                rounded = high + low
                store(stack, 2 * to, n, rounded)
                store(stack, 2 * to + 1, n, low - (rounded - high))
                n += LANES
            pair += 1


@routine
def merge_quartics(room: Quartics, to: int, first: int, second: int) -> None:
    stack = room.stack
    for n in range(0, stack.shape[1], LANES):
        high, low = load(stack, 2 * first, n), load(stack, 2 * first + 1, n)
        high, low = add(high, low, load(stack, 2 * second, n), load(stack, 2 * second + 1, n))
        store(stack, 2 * to, n, high)
        store(stack, 2 * to + 1, n, low)


@routine
def transpose_quartics(room: Quartics) -> None:
    """Fill the `lanes`. A low part lies a whole row after its high part, there as in the stack."""
    length = 2 * room.stack.shape[1]
    for n in range(0, length, LANES):
        for f in range(0, WIDE, LANES):
            address = room.stack.ctypes.data + 8 * (f * length + n)
            copy_transposed(room.lanes, n, f, address, FLOAT64, 8 * length, LANES, LANES)
