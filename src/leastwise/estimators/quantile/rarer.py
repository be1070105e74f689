"""The sums of w²·zzᵀ over the rows on one side of each of several planes, as far as float64 can tell."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.clipping import if_less
from leastwise.estimators.quantile.columns import clear
from leastwise.estimators.quantile.samples import REACH
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, fma, greater, load, splat, store
from leastwise.kernels.tiles import TILE, add_products
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import STRIP, multiply_packed, packed
from leastwise.rows.panel import SKEW, aligned, load_panel, padded, scratch_panel

# Rows of a panel after its last column. _COUNTED is one for a row on the side that is summed. A
# _MARK is twice the change in that, plus one if the row's side is unclear.
_RESIDUAL, _REACH, _COUNTED, _MARK = range(1, 5)
_BATCH = 128  # Rows are picked from several panels, until so many are worth multiplying.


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
def _pick(panel: Floats, places: Array, origin: Floats, picked: Floats, at: int) -> None:
    """Copy x - origin for the rows at `places`, times the weights that lead `picked`."""
    weights = picked[0, at:]
    for j in range(1, origin.shape[0]):
        given, own, shift = panel[j], picked[j, at:], origin[j - 1]
        for n in range(places.shape[0]):
            own[n] = (given[np.uint64(places[n])] - shift) * weights[n]


@routine
def _add_picked(
    picked: Floats, count: int, matrix: tuple[Floats, Array], whitened: Floats, out: Floats
) -> None:
    """Add the picked rows' products, times their changes, which come last."""
    (tiles, depths), tiled, change = matrix, out.shape[0], picked.shape[0] - 1
    rows = max(padded(count), STRIP)
    for j in range(picked.shape[0]):
        for n in range(count, rows):
            picked[j, n] = 0.0
    multiply_packed(tiles, depths, picked, rows, whitened)
    for j in range(tiled):
        for i in range(0, rows, LANES):
            store(whitened, tiled + j, i, load(whitened, j, i) * load(picked, change, i))
    for a in range(0, tiled, TILE):
        for b in range(0, a + 1, TILE):
            add_products(whitened, a, tiled + b, rows, out, a, b)


@kernel
def _sum_changes(
    reading: tuple, panel: Floats, planes: Planes, terms: tuple, space: tuple, out: tuple
) -> None:
    (table, weights, counts, reach), (origin, matrix) = reading, terms
    (places, picked, whitened), (changes, unclear) = space, out
    step, y, rows, held = panel.shape[1] - SKEW, origin.shape[0], reach.shape[0], variable(0)
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if not load_panel(table, weights, start, count, panel)[0]:
            continue
        clear(panel, y + _COUNTED)
        own_reach, far, marks = reach[start:], panel[y + _REACH], panel[y + _MARK]
        for i in range(count):
            far[i] = own_reach[i]
        for k in range(changes.shape[0]):
            _mark_rows(panel, padded(count), planes, k)
            marked = variable(0)
            for i in range(count):
                places[np.uint64(marked)] = i
                marked += marks[i] != 0
            for n in range(marked):
                i = places[n]
                change = np.floor(marks[i] / 2)
                if marks[i] != 2 * change:
                    unclear[k, start + i] = True
                picked[0, held + n], picked[y, held + n] = panel[0, i], change
                if counts.shape[0]:
                    picked[0, held + n] /= math.sqrt(counts[start + i])
            _pick(panel, places[:marked], origin, picked, held)
            held += marked
            if held >= _BATCH or changes.shape[0] > 1:
                _add_picked(picked, held, matrix, whitened, changes[k])
                held = variable(0)
    _add_picked(picked, held, matrix, whitened, changes[0])


def sums_on_side(block: Block, planes: Planes, terms: Terms) -> tuple[Floats, Array]:
    """For each plane, the sum over every copy of the rows on that side, and which rows are unclear."""
    layout, count, rank = layout_of(block), len(planes.margins), terms.matrix.shape[1]
    panel, matrix = scratch_panel(layout.width), packed(terms.matrix)
    tiled, length = TILE * len(matrix[0]), panel.shape[1] + _BATCH
    counts = np.empty(0) if block.counts is None else block.counts
    space = np.empty(length, np.intp), aligned(layout.width + 1, length), aligned(2 * tiled, length)
    changes, unclear = out = np.zeros((count, tiled, tiled)), np.zeros((count, block.rows), bool)
    reading = layout.table, layout.weights, counts, block.extras[REACH]
    _sum_changes(reading, panel, planes, (terms.origin, matrix), space, out)
    lower = np.tril(changes[:, -rank:, -rank:]).cumsum(axis=0)  # The blank outputs come first.
    return lower + np.tril(lower, -1).mT, unclear
