"""The safe route to the moments: each panel is reflected into a running QR factor.

It takes twice the arithmetic of a Gram matrix, and is stable for any condition, rank and units.
"""

import math
from functools import partial

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, inline, routine, variable
from leastwise.kernels.simd import LANES, add_totals, fma, load, splat, store, total
from leastwise.kernels.tiles import (
    TILE,
    add_multiples,
    add_products,
    add_scaled,
    load_quad,
    whole_tiles,
)
from leastwise.rows.block import Block, Pass
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import WORST_INFLATION, Moments, merge_surveys, tally_block
from leastwise.rows.panel import SKEW, scratch_panel
from leastwise.rows.sparsegram import eliminated
from leastwise.rows.survey import (
    AVERAGE,
    COUNTERS,
    MEAN,
    ORIGIN,
    UNIT,
    blank_survey,
    prepare_panel,
    safe_units,
)

# Below this a sum of squares may have lost digits to underflow. It is negligible in any safe unit.
_NEGLIGIBLE = 1e-290
# A row of `group` describes one reflection: its column's products with the tile's four, then these.
_OVER_NORM, _OVER_SUM = TILE, TILE + 1
_MOST_TRIES = 3


@inline
def _reflect(factor: Floats, j: int, column: int, product: float, group: Floats) -> float:
    """Apply reflection j to one entry of the factor. Returns the multiple of panel[j] to add.

    In this form the entry changes by a small term, with one rounding, and diagonals stay positive.
    """
    m, old = j % TILE, factor[j, column]
    new = old + (product - group[m, m] * group[m, _OVER_SUM] * old) * group[m, _OVER_NORM]
    factor[j, column] = new
    return -(old + new) * group[m, _OVER_SUM]


@routine
def _reflect_within_tile(
    panel: Floats, rows: int, factor: Floats, a: int, first: int, lead: int, group: Floats
) -> None:
    """Find the reflections of the four columns from `a`, applying each to the later ones."""
    for m in range(TILE):
        j = a + m
        for n in range(group.shape[1]):
            group[m, n] = 0.0
        if not first <= j < lead:
            continue
        zero = splat(0.0)
        sums = (zero, zero, zero, zero)
        for i in range(0, rows, LANES):
            sums = add_scaled(sums, load(panel, j, i), load_quad(panel, a, i))
        add_totals(group, m, 0, sums)
        if group[m, m] < _NEGLIGIBLE:
            continue
        norm = math.sqrt(factor[j, j] * factor[j, j] + group[m, m])
        group[m, _OVER_NORM], group[m, _OVER_SUM] = 1 / norm, 1 / (factor[j, j] + norm)
        factor[j, j] += group[m, m] * group[m, _OVER_SUM]
        for n in range(m + 1, TILE):
            multiple = splat(_reflect(factor, j, a + n, group[m, n], group))
            for i in range(0, rows, LANES):
                store(panel, a + n, i, fma(multiple, load(panel, j, i), load(panel, a + n, i)))


@routine
def _update_averages(panel: Floats, rows: int, weight: float, survey: Floats) -> float:
    """Add a prepared panel to the AVERAGE of earlier rows of this `weight`. Returns the new weight."""
    both = weight
    for j in range(1 + survey.shape[1] if rows else 0):
        sums = splat(0.0)
        for i in range(0, rows, LANES):
            sums = fma(load(panel, 0, i), load(panel, j, i), sums)
        if j == 0:
            both += total(sums)
        else:
            earlier = survey[AVERAGE, j - 1] * (weight / both) if weight else 0.0
            survey[AVERAGE, j - 1] = earlier + total(sums) / both / survey[UNIT, j - 1]
    return both


@early_kernel
def _accumulate(
    table: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    centred: bool,
    survey: Floats,
    counters: Array,
    factor: Floats,
    squares: Floats,
    group: Floats,
    tile: Floats,
) -> None:
    """Reflect [1 X y] into `factor`, adding what is left of each target to `squares`."""
    step, targets = panel.shape[1] - SKEW, squares.shape[0]
    corner, weight = variable(0), 0.0
    first, lead = 0 if centred else 1, 1 + survey.shape[1] - targets
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        length = prepare_panel(table, weights, start, count, panel, targets, survey, counters)
        if not centred:
            weight = _update_averages(panel, length, weight, survey)
        for a in range(0, lead if length else 0, TILE):
            _reflect_within_tile(panel, length, factor, a, first, lead, group)
            for b in range(a + TILE, factor.shape[1], TILE):
                for m in range(TILE):
                    for n in range(TILE):
                        tile[m, n] = 0.0
                add_products(panel, a, b, length, tile, corner, corner)
                for m in range(TILE):
                    for n in range(TILE):
                        product = tile[m, n]
                        for earlier in range(m):
                            product += group[m, earlier] * tile[earlier, n]
                        tile[m, n] = _reflect(factor, a + m, b + n, product, group)
                add_multiples(panel, a, b, length, tile)
        for t in range(targets):
            sums = splat(0.0)
            for i in range(0, length, LANES):
                sums = fma(load(panel, lead + t, i), load(panel, lead + t, i), sums)
            squares[t] += total(sums)


def read_moments(block: Block, targets: int, centred: bool) -> Moments:
    """The moments of one block."""
    if found := eliminated(block, targets, centred, factored=True):
        survey, counters, full, squares = found
        units = survey[UNIT]
        leftover = np.sqrt(np.maximum(squares, 0.0)) / units[len(full) - 1 :]
        return Moments(tally_block(block, counters), survey, full[1:, 1:] / units, leftover)
    layout = layout_of(block)
    width, lead = layout.width, 1 + layout.width - targets
    survey = blank_survey(width, centred).copy()
    panel = scratch_panel(width, block.rows)
    reading = layout.table, layout.weights, block.rows, panel, centred, survey
    work = np.empty((TILE, TILE + 2)), np.empty((TILE, TILE))
    for tries_left in reversed(range(_MOST_TRIES)):
        counters, squares = np.zeros(COUNTERS, np.int64), np.zeros(targets)
        full = np.zeros((whole_tiles(lead), whole_tiles(1 + width)))
        _accumulate(*reading, counters, full, squares, *work)
        top, factor, units = full[0, 1 : 1 + width], full[1:lead, 1 : 1 + width], survey[UNIT]
        if not np.array_equal(units, safe := safe_units(survey)):
            survey[UNIT] = safe
            continue
        if full[0, 0] > 0:
            survey[MEAN] = top / full[0, 0] / units
        spread = np.einsum("ij,ij->j", factor, factor)
        spread[lead - 1 :] += squares
        if not tries_left or (top * top <= WORST_INFLATION * spread).all():
            break
        survey[ORIGIN] += survey[MEAN]
    leftover = np.sqrt(squares) / units[lead - 1 :]
    return Moments(tally_block(block, counters), survey, factor / units, leftover)


def triangulate(rows: Floats, leftover: Floats) -> tuple[Floats, Floats]:
    """The triangular factor of stacked factors [R Z], and each target's new leftover."""
    reduced = read_moments(Block((rows,), len(rows)), len(leftover), centred=False)
    return reduced.factor, np.hypot(leftover, reduced.leftover)


def merge_moments(first: Moments, second: Moments) -> Moments:
    """The moments of both sets of rows."""
    survey, row = merge_surveys(
        first.survey, first.tally.weight, second.survey, second.tally.weight
    )
    stacked = np.vstack([first.factor, second.factor, row])
    factor, leftover = triangulate(stacked, np.hypot(first.leftover, second.leftover))
    return Moments(first.tally.plus(second.tally), survey, factor, leftover)


def moments_pass(targets: int, centred: bool) -> Pass[Moments]:
    """The pass that gives the moments of a source in one reading."""
    return Pass(partial(read_moments, targets=targets, centred=centred), merge_moments)
