"""The sums of w²·zzᵀ over the rows on one side of each of several planes, as far as float64 can tell."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.clipping import if_less
from leastwise.estimators.quantile.columns import clear, write_product
from leastwise.estimators.quantile.samples import REACH
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, fma, greater, load, splat, store
from leastwise.kernels.tiles import TILE, add_products, whole_tiles
from leastwise.rows.block import Block
from leastwise.rows.panel import SKEW, layout_of, load_panel, padded, scratch_panel

# Rows of a panel after its last column. _COUNTED is one for a row on the side that is summed. A
# _MARK is twice the change in that, plus one if the row's side is unclear.
_RESIDUAL, _REACH, _COUNTED, _MARK = range(1, 5)


class Planes(NamedTuple):
    """`terms[k]` is a level and slopes about the `origin`. Rows are unclear within `margins[k]` of it,
    or if their reach is past the `farthest`. `side` is 1 to sum the rows above, and -1 those below."""

    origin: Floats
    terms: Floats
    margins: Floats
    farthest: float
    side: float


class Terms(NamedTuple):
    """z = `matrix`ᵀ(1, x - origin)."""

    origin: Floats
    matrix: Floats


@routine
def _mark_rows(panel: Floats, rows: int, planes: Planes, k: int) -> None:
    (origin, terms, margins, farthest, side), y = planes, planes.origin.shape[0]
    level, zero, one = splat(origin[y - 1] + terms[k, 0]), splat(0.0), splat(1.0)
    for i in range(0, rows, LANES):
        store(panel, y + _RESIDUAL, i, load(panel, y, i) - level)
    for j in range(1, y):
        slope, shift = splat(-terms[k, j]), splat(origin[j - 1])
        for i in range(0, rows, LANES):
            left = fma(slope, load(panel, j, i) - shift, load(panel, y + _RESIDUAL, i))
            store(panel, y + _RESIDUAL, i, left)
    for i in range(0, rows, LANES):
        beyond = splat(side) * load(panel, y + _RESIDUAL, i)
        present = if_less(zero, load(panel, 0, i), one)
        ordinary = if_less(load(panel, y + _REACH, i), splat(farthest), present)
        is_clear = if_less(splat(margins[k]), greater(beyond, -beyond), ordinary)
        counted = if_less(zero, beyond, is_clear)
        change = counted - load(panel, y + _COUNTED, i)
        store(panel, y + _COUNTED, i, counted)
        store(panel, y + _MARK, i, change + change + (present - is_clear))


@routine
def _add_changes(
    panel: Floats, places: Array, terms: Terms, space: tuple[Floats, Floats], out: Floats
) -> None:
    """Add the products of the rows at `places`, times their changes. The first row of `picked` has the
    weight that each is to have, and the last its change."""
    (picked, whitened), (origin, matrix), count = space, terms, places.shape[0]
    inputs, tiled, rows = matrix.shape[0], out.shape[0], padded(places.shape[0])
    for j in range(1, inputs):
        given, own, shift = panel[j], picked[j], origin[j - 1]
        for n in range(count):
            own[n] = (given[np.uint64(places[n])] - shift) * picked[0, n]
    for n in range(count, rows):
        for j in range(inputs + 1):
            picked[j, n] = 0.0
    write_product(matrix, picked, rows, whitened)
    for j in range(matrix.shape[1]):
        for i in range(0, rows, LANES):
            store(whitened, tiled + j, i, load(whitened, j, i) * load(picked, inputs, i))
    for a in range(0, tiled, TILE):
        for b in range(0, a + 1, TILE):
            add_products(whitened, a, tiled + b, rows, out, a, b)


@kernel
def _sum_changes(
    reading: tuple, panel: Floats, planes: Planes, terms: Terms, space: tuple, out: tuple
) -> None:
    (table, weights, counts, reach), (places, picked, whitened) = reading, space
    changes, unclear = out
    step, y, rows = panel.shape[1] - SKEW, planes.origin.shape[0], reach.shape[0]
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if not load_panel(table, weights, start, count, panel)[0]:
            continue
        clear(panel, y + _COUNTED)
        own_reach, far, marks = reach[start:], panel[y + _REACH], panel[y + _MARK]
        for i in range(count):
            far[i] = own_reach[i]
        for k in range(planes.margins.shape[0]):
            _mark_rows(panel, padded(count), planes, k)
            marked = variable(0)
            for i in range(count):
                places[np.uint64(marked)] = i
                marked += marks[i] != 0
            for n in range(marked):
                i = places[n]
                change = math.floor(marks[i] / 2)
                unclear[k, start + i] = marks[i] != 2 * change
                picked[0, n], picked[y, n] = panel[0, i], change
                if counts.shape[0]:
                    picked[0, n] /= math.sqrt(counts[start + i])
            _add_changes(panel, places[:marked], terms, (picked, whitened), changes[k])


def sums_on_side(block: Block, planes: Planes, terms: Terms) -> tuple[Floats, Array]:
    """For each plane, the sum over every copy of the rows on that side, and which rows are unclear."""
    layout, count, rank = layout_of(block), len(planes.margins), terms.matrix.shape[1]
    panel, tiled = scratch_panel(layout.width), whole_tiles(rank)
    counts, length = np.empty(0) if block.counts is None else block.counts, panel.shape[1]
    picked, whitened = np.empty((layout.width + 1, length)), np.zeros((2 * tiled, length))
    changes, unclear = out = np.zeros((count, tiled, tiled)), np.zeros((count, block.rows), bool)
    reading = layout.table, layout.weights, counts, block.extras[REACH]
    _sum_changes(reading, panel, planes, terms, (np.empty(length, np.intp), picked, whitened), out)
    lower = np.tril(changes[:, :rank, :rank]).cumsum(axis=0)
    return lower + np.tril(lower, -1).mT, unclear
