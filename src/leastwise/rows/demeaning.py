"""Adding up a block's rows by level, and taking each level's effect from them.

A row of the dummies D has a few entries: entry e lies in column `codes[i, e]`, and is `values[i, e]`
or, where there are no values, one. Tables have a row for each column of D, padded to whole vectors.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add_product, two_sum
from leastwise.kernels.jit import inline, kernel, routine
from leastwise.kernels.memory import FLOAT64, copy_transposed, prefetch
from leastwise.kernels.simd import LANES, Vector, fma, load, splat, store, total
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel

# Where a block has its codes among the groupings, and its values among the extras.
DUMMIES = "dummies"
NO_TABLE = np.empty((0, 0))
NO_WEIGHTS = np.empty(0)
# The first entry has the most levels, so its row of a table is fetched this many rows early.
_AHEAD = 32


class Entries(NamedTuple):
    """A block's rows of D, and their weights. Empty values or weights stand for ones."""

    codes: Array
    values: Floats
    weights: Floats


def weights_of(block: Block) -> Floats:
    """The rows' weights, or nothing if each is one."""
    return NO_WEIGHTS if block.weighting is None else block.weighting.loss


def entries_of(block: Block) -> Entries:
    """The dummies of a block whose levels have been numbered."""
    return Entries(block.groupings[DUMMIES], block.extras.get(DUMMIES, NO_TABLE), weights_of(block))


@kernel
def _find_gaps(table: Array, weights: Floats, panel: Floats, rows: int, loss: Floats) -> bool:
    """Whether a row has a gap. With room for them, write the weights too: NaN in such rows."""
    step = panel.shape[1] - SKEW
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_panel(table, weights, start, count, panel)[1] and not loss.shape[0]:
            return True
        for i in range(count if loss.shape[0] else 0):
            absent = weights.shape[0] > 0 and weights[start + i] == 0
            loss[start + i] = panel[0, i] if absent or panel[0, i] > 0 else np.nan
    return False


def with_gaps_marked(block: Block) -> Block:
    """The block with weight NaN in each row that has a gap, so that weights alone show its rows."""
    layout = layout_of(block)
    reading = layout.table, layout.weights, scratch_panel(layout.width, block.rows), block.rows
    if not _find_gaps(*reading, NO_WEIGHTS):
        return block
    block.audit()
    _find_gaps(*reading, loss := np.empty(block.rows))
    return block.with_loss(loss)


@inline
def _turn_to_rows(panel: Floats, b: int, width: int, count: int, tile: Floats) -> None:
    """Copy a vector's worth of the panel's columns, from column b, into the tile's rows."""
    address, step = panel.ctypes.data + (1 + b) * panel.strides[0], panel.strides[0]
    for j in range(1 + width, 1 + b + LANES):  # The padding.
        for i in range(0, count, LANES):
            store(panel, j, i, splat(0.0))
    for i in range(0, count, LANES):
        copy_transposed(tile, i, 0, np.int64(address + 8 * i), FLOAT64, step, LANES, LANES)


@inline
def _fetch(table: Floats, codes: Array, i: int, e: int, b: int) -> None:
    """Ask for the row of the table that a later row will need, or that the last one does."""
    later = np.uint64(min(i + _AHEAD, codes.shape[0] - 1))
    level = np.int64(codes[later, np.uint64(e)])
    prefetch(np.int64(table.ctypes.data) + level * table.strides[0] + 8 * b)


@inline
def _level(codes: Array, i: int, e: int) -> Any:
    return np.int64(codes[np.uint64(i), np.uint64(e)])


@inline
def _value(values: Floats, i: int, e: int) -> Vector:
    return splat(values[np.uint64(i), np.uint64(e)])


@routine
def _weigh(panel: Floats, width: int, count: int, frame: Floats, squares: Floats) -> None:
    """Turn each column into w·x for x = (column - origin) · unit, and add up w·x²."""
    for j in range(width):
        origin, unit, sums = splat(frame[0, j]), splat(frame[1, j]), splat(0.0)
        for i in range(0, count, LANES):
            x = (load(panel, 1 + j, i) - origin) * unit
            pull = x * load(panel, 0, i)
            sums = fma(pull, x, sums)
            store(panel, 1 + j, i, pull)
        squares[j] += total(sums)


@routine
def _add_tile(
    tile: Floats, start: int, count: int, codes: Array, values: Floats, b: int, sums: Floats
) -> None:
    """Add the tile's rows to their levels'. Each loop is kept bare, as they take most of the time."""
    for e in range(codes.shape[1]):
        if values.shape[0]:
            for i in range(count):
                _fetch(sums, codes, start + i, e, b)
                level, value = _level(codes, start + i, e), _value(values, start + i, e)
                store(sums, level, b, fma(value, load(tile, i, 0), load(sums, level, b)))
        elif e == 0:
            for i in range(count):
                _fetch(sums, codes, start + i, e, b)
                level = _level(codes, start + i, e)
                store(sums, level, b, load(tile, i, 0) + load(sums, level, b))
        else:
            for i in range(count):
                level = _level(codes, start + i, e)
                store(sums, level, b, load(tile, i, 0) + load(sums, level, b))


@kernel
def _add_sums(
    table: Array,
    weights: Floats,
    panel: Floats,
    width: int,
    tile: Floats,
    codes: Array,
    values: Floats,
    frame: Floats,
    sums: Floats,
) -> None:
    step, rows = panel.shape[1] - SKEW, codes.shape[0]
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_panel(table, weights, start, count, panel)[0]:
            _weigh(panel, width, count, frame, sums[sums.shape[0] - 1])
            for b in range(0, width, LANES):
                _turn_to_rows(panel, b, width, count, tile)
                _add_tile(tile, start, count, codes, values, b, sums)


@routine
def _subtract_from_tile(
    tile: Floats,
    start: int,
    count: int,
    codes: Array,
    values: Floats,
    b: int,
    frame: Floats,
    high: Floats,
    low: Floats,
) -> None:
    """Work in double-double, and round once."""
    zero, one, origin = splat(0.0), splat(1.0), splat(0.0) - load(frame, 0, b)
    for i in range(count):
        row = start + i
        _fetch(high, codes, row, 0, b)
        x, lost = two_sum(load(tile, i, 0), origin)
        for e in range(codes.shape[1]):
            level, value = _level(codes, row, e), _value(values, row, e) if values.shape[0] else one
            x, more = add_product(x, zero, zero - value, load(high, level, b), zero)
            lost = lost + more
            if low.shape[0]:
                lost = lost - value * load(low, level, b)
        store(tile, i, 0, x + lost)


@routine
def _subtract_plainly(
    tile: Floats, start: int, count: int, codes: Array, b: int, frame: Floats, high: Floats
) -> None:
    """The same for the usual case, with no values and no low parts."""
    zero, origin = splat(0.0), splat(0.0) - load(frame, 0, b)
    for i in range(count):
        _fetch(high, codes, start + i, 0, b)
        x, lost = two_sum(load(tile, i, 0), origin)
        for e in range(codes.shape[1]):
            x, more = two_sum(x, zero - load(high, _level(codes, start + i, e), b))
            lost = lost + more
        store(tile, i, 0, x + lost)


@routine
def _weigh_tile(
    tile: Floats, panel: Floats, count: int, b: int, frame: Floats, sums: Floats
) -> None:
    """`_weigh` for rows that have lost their origin, and lie in a tile."""
    unit, squares, last = load(frame, 1, b), splat(0.0), sums.shape[0] - 1
    for i in range(count):
        x = load(tile, i, 0) * unit
        pull = x * splat(panel[0, np.uint64(i)])
        squares = squares + pull * x
        store(tile, i, 0, pull)
    store(sums, last, b, load(sums, last, b) + squares)


@kernel
def _subtract(
    table: Array,
    weights: Floats,
    panel: Floats,
    tile: Floats,
    codes: Array,
    values: Floats,
    frame: Floats,
    high: Floats,
    low: Floats,
    out: Floats,
    sums: Floats,
) -> None:
    step, (width, rows) = panel.shape[1] - SKEW, out.shape
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        kept = load_panel(table, weights, start, count, panel)[0]
        for b in range(0, width if kept else 0, LANES):
            _turn_to_rows(panel, b, width, count, tile)
            if values.shape[0] or low.shape[0]:
                _subtract_from_tile(tile, start, count, codes, values, b, frame, high, low)
            else:
                _subtract_plainly(tile, start, count, codes, b, frame, high)
            for i in range(0, count, LANES):
                address = np.int64(tile.ctypes.data) + 8 * LANES * i
                copy_transposed(panel, 1 + b, i, address, FLOAT64, 8 * LANES, LANES, LANES)
            if sums.shape[0]:
                _weigh_tile(tile, panel, count, b, frame, sums)
                _add_tile(tile, start, count, codes, values, b, sums)
        whole = count // LANES * LANES if kept else 0
        for j in range(width):
            for i in range(0, whole, LANES):
                store(out, j, start + i, load(panel, 1 + j, i))
            for i in range(whole, count):
                out[j, start + i] = panel[1 + j, i] if kept else 0.0


def add_level_sums(sums: Floats, block: Block, frame: Floats) -> None:
    """Add DᵀWx to the table, and xᵀWx to its one extra row, for x = (column - origin) · unit.
    The origins and the units are the two rows of `frame`."""
    layout, (codes, values, _) = layout_of(block), entries_of(block)
    panel = scratch_panel(layout.width, block.rows)
    tile = aligned(panel.shape[1], LANES)
    _add_sums(layout.table, layout.weights, panel, layout.width, tile, codes, values, frame, sums)


def demeaned(
    block: Block,
    predictors: int,
    frame: Floats,
    high: Floats,
    low: Floats,
    sums: Floats = NO_TABLE,
    room: Floats | None = None,
) -> Block:
    """The block less its origin and D (high + low), correctly rounded. `low` may be empty.
    The level sums of the result are added to any `sums`, and its values fill any `room`."""
    layout, (codes, values, _) = layout_of(block), entries_of(block)
    panel, shape = scratch_panel(layout.width, block.rows), (layout.width, block.rows)
    tile, out = aligned(panel.shape[1], LANES), np.empty(shape) if room is None else room
    _subtract(layout.table, layout.weights, panel, tile, codes, values, frame, high, low, out, sums)
    pieces = [side.T for side in (out[:predictors], out[predictors:]) if len(side)]
    return replace(block, pieces=pieces, layout=None, sparse=False)
