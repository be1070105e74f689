"""Sums that take a row or a few at a time and keep each stage, as windows need.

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
from leastwise.kernels.pairs import HEADROOM, Pair, plus_small_product
from leastwise.kernels.simd import (
    LANES,
    Vector,
    floor,
    fma,
    greater,
    load,
    root,
    splat,
    store,
    whole_vectors,
)
from leastwise.kernels.wide import WIDE
from leastwise.rows.panel import aligned
from leastwise.rows.products import FRACTION, LEAST, MOST, ORIGIN, Rows, row_starts

MOST_ROWS = 16  # That are added together.
# Rows of `space`: the origin, then for each row its pairs less that, before and after its weight,
# and last the root of each column's Σ w·d² in those rows.
SHIFTED, WEIGHTED, _PARTS = 1, 3, 4
_LENGTHS = 1 + _PARTS * MOST_ROWS
_HEAD = 4 * LANES  # What comes before the pairs of each vector of columns.


@lru_cache(maxsize=16)
def moves_of(size: int, targets: int) -> Array:
    """For each vector that a record takes from a set of sums, its place there and in the stack."""
    (*starts, entries), others, moves, n = row_starts(size, targets).tolist(), size - targets, [], 0
    for b in range(0, size, LANES):
        kinds = LEAST, MOST, FRACTION, ORIGIN
        moves += [(2 * entries + kind * size + b, n + kind * LANES) for kind in kinds]
        n += _HEAD
        for a in range(b, size):
            own = [(starts[a] + b, n)] if b < others or a == others else []
            if others < a < b + LANES:  # A later target's square is out of its place.
                own.append((starts[a] + others, n + a - b))
            moves += [*own, *((entries + to, at + LANES) for to, at in own)]
            n += 2 * LANES
    # A vector may spill into the place of the next, so they are moved in the record's order.
    return np.array(sorted(moves))


def blank_stack(size: int, count: int) -> tuple[Floats, Floats]:
    """A stack with room for `count` sums, and the `space` that adding to them needs."""
    length = (len(moves_of(size, 1)) + 1) * LANES  # The last move may read past the sums.
    return aligned(count, length), aligned(_LENGTHS + 1, whole_vectors(size))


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
def _shift_row(rows: Rows, i: int, space: Floats, at: int) -> None:
    """Write the pairs of row i, `at` rows after SHIFTED and WEIGHTED."""
    weight = splat(rows.weights[i] if rows.weights.shape[0] else 1.0)
    for b in range(0, rows.values.shape[1], LANES):
        high, low = two_sum(load(rows.values, i, b), -load(space, 0, b))
        if rows.remainders.shape[0]:
            high, low = two_sum(high, low + load(rows.remainders, i, b))
        heavy = high * weight
        store(space, at + SHIFTED, b, high)
        store(space, at + SHIFTED + 1, b, low)
        store(space, at + WEIGHTED, b, heavy)
        store(space, at + WEIGHTED + 1, b, fma(low, weight, fma(high, weight, -heavy)))


@inline
def _survey(stack: Floats, to: int, before: int, n: int, x: Vector) -> None:
    _raise(stack, to, before, n + LEAST * LANES, -x)
    _raise(stack, to, before, n + MOST * LANES, x)
    _raise(stack, to, before, n + FRACTION * LANES, x - floor(x))


@inline
def _weighted(space: Floats, at: int, a: int) -> Pair:
    row, column = np.uint64(at + WEIGHTED), np.uint64(a)
    return splat(space[row, column]), splat(space[row + np.uint64(1), column])


@inline
def _store_tidily(stack: Floats, to: int, n: int, high: Vector, low: Vector) -> None:
    rounded = high + low
    store(stack, to, n, rounded)
    store(stack, to, n + LANES, low - (rounded - high))


@inline
def add_row(stack: Floats, to: int, before: int, rows: Rows, i: int, space: Floats) -> None:
    """Make the sums in slot `to` from those in slot `before` and row i."""
    size, n = rows.values.shape[1], 0
    _shift_row(rows, i, space, 0)
    for b in range(0, size, LANES):
        _survey(stack, to, before, n, load(rows.values, i, b))
        x, x_low, n = load(space, SHIFTED, b), load(space, SHIFTED + 1, b), n + _HEAD
        for a in range(b, size):
            heavy, heavy_low = _weighted(space, 0, a)
            high, low = load(stack, before, n), load(stack, before, n + LANES)
            high, low = add_product(high, low, heavy, x, x_low)
            _store_tidily(stack, to, n, high, fma(heavy_low, x, low))
            n += 2 * LANES


@inline
def _add_total(stack: Floats, to: int, before: int, n: int, total: Pair, offset: Vector) -> None:
    high, low = two_sum(load(stack, before, n), total[0] - offset)
    _store_tidily(stack, to, n, high, low + (load(stack, before, n + LANES) + total[1]))


@routine
def add_rows(
    stack: Floats, to: int, before: int, rows: Rows, start: int, stop: int, space: Floats
) -> None:
    """The same for up to MOST_ROWS together, which is several times quicker. Sums are made two at a
    time, so that neither waits for its last step."""
    size, end, zero, n = rows.values.shape[1], _PARTS * (stop - start), splat(0.0), 0
    for i in range(start, stop):
        _shift_row(rows, i, space, _PARTS * (i - start))
    for b in range(0, size, LANES):
        squares = zero
        for at in range(0, end, _PARTS):
            squares = fma(load(space, at + SHIFTED, b), load(space, at + WEIGHTED, b), squares)
        store(space, _LENGTHS, b, root(squares))
    for b in range(0, size, LANES):
        for i in range(start, stop):
            _survey(stack, to, before if i == start else to, n, load(rows.values, i, b))
        lengths, n = splat(HEADROOM) * load(space, _LENGTHS, b), n + _HEAD
        for a in range(b, size, 2):
            c = min(a + 1, size - 1)
            offsets = lengths * splat(space[_LENGTHS, a]), lengths * splat(space[_LENGTHS, c])
            first, second = (offsets[0], zero), (offsets[1], zero)
            for at in range(0, end, _PARTS):
                x = load(space, at + SHIFTED, b), load(space, at + SHIFTED + 1, b)
                first = plus_small_product(first, _weighted(space, at, a), x)
                second = plus_small_product(second, _weighted(space, at, c), x)
            _add_total(stack, to, before, n, first, offsets[0])
            n += 2 * LANES
            if c != a:
                _add_total(stack, to, before, n, second, offsets[1])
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
