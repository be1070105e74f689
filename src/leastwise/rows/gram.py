"""The fast route to the moments: a Gram matrix of shifted columns. It squares their condition."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, inline, routine, variable
from leastwise.kernels.simd import LANES, fma, load, splat, total
from leastwise.kernels.tiles import TILE, add_own_products, add_while_fetching, whole_tiles
from leastwise.rows.ahead import PANELS_AHEAD, blank_shares, share_out, to_fetch, turns_for_each
from leastwise.rows.block import Block, Pass
from leastwise.rows.coded import Coded, coded_parts
from leastwise.rows.codedgram import with_coded
from leastwise.rows.deflation import Deflation, deflate_panel
from leastwise.rows.layout import Layout, layout_of
from leastwise.rows.moments import WORST_INFLATION, Tally, merge_surveys, tally_block
from leastwise.rows.packed import Totals, add_packed, packing_of
from leastwise.rows.panel import SKEW, scratch_panel
from leastwise.rows.sparse import is_sparse
from leastwise.rows.sparsegram import eliminated
from leastwise.rows.survey import (
    AVERAGE,
    COUNTERS,
    KEPT,
    MEAN,
    ORIGIN,
    SQUARED,
    blank_survey,
    prepare_panel,
)

# This many columns of a panel stay in the second-level cache while the others stream past.
_BAND = 96
# With more pairs of levels than this for each row, sparse rows are quicker than codes.
_PAIRS_PER_ROW = 4


class Gram(NamedTuple):
    """The centred products of [X y]. `products[1 + i, 1 + j]` holds columns i ≤ j.

    It has rows for the predictors alone. Of the targets' own products, only `squares` are needed.
    """

    tally: Tally
    survey: Floats
    products: Floats
    squares: Floats  # Of every column.


@routine
def _add_triangle(panel: Floats, rows: int, shares: Array, later: int, products: Floats) -> None:
    """Add a panel's products, and fetch the panel that starts at row `later`."""
    (height, size), width, turn = products.shape, shares.shape[0], variable(0)
    across, down = size // TILE, height // TILE
    each = turns_for_each(down * (2 * across - down + 1), width)  # Two turns for each tile.
    for band in range(0, size, _BAND):
        end = band + _BAND if band + _BAND < size else size
        for a in range(0, end if end < height else height, TILE):
            for b in range(a if a > band else band, end, TILE):
                fetches = (
                    to_fetch(shares, turn, each, later, rows),
                    to_fetch(shares, turn + 1, each, later, rows),
                )
                if a == b:
                    add_own_products(panel, a, rows, products, fetches)
                else:
                    add_while_fetching(panel, a, b, 1 + width, rows, products, a, b, fetches)
                turn += 2


@inline
def _sum_of_squares(panel: Floats, j: int, rows: int) -> float:
    first = second = third = splat(0.0)  # In rotation, so that none waits for its last step.
    for i in range(0, rows, LANES):
        values = load(panel, j, i)
        first, second, third = second, third, fma(values, values, first)
    return total(first + second + third)


@early_kernel
def _accumulate(
    table: Array,
    weights: Floats,
    panel: Floats,
    targets: int,
    shares: Array,
    deflation: Deflation | None,
    begin: int,
    end: int,
    survey: Floats,
    counters: Array,
    products: Floats,
    squares: Floats,
) -> None:
    step, width, height = panel.shape[1] - SKEW, survey.shape[1], products.shape[0]
    share_out(table, end - begin, step, shares)
    for start in range(begin, end, step):
        count = step if start + step < end else end - start
        length = prepare_panel(table, weights, start, count, panel, targets, survey, counters)
        if length:
            if deflation is not None:  # Without one, this is not even compiled.
                deflate_panel(panel, length, deflation)
            _add_triangle(panel, length, shares, start + PANELS_AHEAD * step, products)
            for j in range(height, 1 + width):
                squares[j] += _sum_of_squares(panel, j, length)


@early_kernel
def _centre_products(
    survey: Floats, products: Floats, squares: Floats, targets: int, centred: bool
) -> bool:
    """Centre the products. Returns whether the origin was near enough to the means."""
    width, height = survey.shape[1], products.shape[0]
    lead = 1 + width - targets
    near = True
    for i in range(1, 1 + width):
        squares[i] = shifted = products[i, i] if i < height else squares[i]
        survey[SQUARED, i - 1] = math.sqrt(shifted)
        if centred and products[0, 0] > 0:
            survey[MEAN, i - 1] = mean = products[0, i] / products[0, 0]
            for j in range(i, 1 + width if i < lead else i):
                products[i, j] -= mean * products[0, j]
            squares[i] -= mean * products[0, i]
            near &= not shifted > WORST_INFLATION * squares[i]
        elif products[0, 0] > 0:
            survey[AVERAGE, i - 1] = products[0, i] / products[0, 0]
    return near


def _add_rows(
    layout: Layout, rows: int, targets: int, totals: Totals, deflation: Deflation | None
) -> None:
    panel, done = scratch_panel(layout.width, rows), 0
    reading = layout.table, layout.weights, panel, targets, blank_shares(layout.width), deflation
    if packing := packing_of(layout, rows, targets):
        done = panel.shape[1] - SKEW  # The first panel chooses the origins.
        _accumulate(*reading, 0, done, *totals)
        if totals.counters[KEPT] == done:
            done = add_packed(packing, layout.weights, rows, targets, totals, deflation)
    _accumulate(*reading, done, rows, *totals)


def _by_codes(parts: Coded, targets: int, centred: bool) -> Gram | None:
    pairs = (parts.categories[-1, 2] - 1) * len(parts.slots)  # One category has none.
    if is_sparse(len(parts.slots), 0) and pairs > _PAIRS_PER_ROW * parts.dense.rows:
        return None
    tally, survey, products, squares = read_gram(parts.dense, targets, centred)
    with np.errstate(over="ignore", invalid="ignore"):
        found = with_coded(parts, tally, survey, products, centred) if tally.rows else None
    if found is None:
        return None
    return Gram(
        tally, *found, np.append(found[1].diagonal()[1:], squares[len(squares) - targets :])
    )


def read_gram(
    block: Block, targets: int, centred: bool, deflation: Deflation | None = None
) -> Gram:
    """The Gram matrix of one block."""
    parts = None if deflation else coded_parts(block)
    if parts and (gram := _by_codes(parts, targets, centred)):
        return gram
    if not deflation and (found := eliminated(block, targets, centred, factored=False)):
        survey, counters, products, squares = found
        squares = np.concatenate([products.diagonal()[1:], squares])
        survey[SQUARED] = np.sqrt(np.abs(squares))
        return Gram(tally_block(block, counters), survey, products.copy(), squares)
    layout = layout_of(block)
    width = layout.width
    shape = whole_tiles(1 + width - targets), whole_tiles(1 + width)
    survey = blank_survey(width, centred).copy()
    if deflation:
        survey[ORIGIN] = deflation.origin
    for last_try in (deflation is not None, True):
        counters = np.zeros(COUNTERS, np.int64)
        products, squares = np.zeros(shape), np.zeros(shape[1])
        totals = Totals(survey, counters, products, squares)
        _add_rows(layout, block.rows, targets, totals, deflation)
        if _centre_products(survey, products, squares, targets, centred) or last_try:
            break
        survey[ORIGIN] += survey[MEAN]
    rows = products[: 1 + width - targets]
    return Gram(tally_block(block, counters), survey, rows, squares[1 : 1 + width])


@early_kernel
def _add_with_row(first: Floats, second: Floats, row: Floats, sums: Floats) -> None:
    """The upper half of `sums`, as first + second + row rowᵀ."""
    for i in range(sums.shape[0] - 1):
        own, other, out = first[1 + i, 1 + i :], second[1 + i, 1 + i :], sums[1 + i, 1 + i :]
        rest = row[i:]
        for j in range(rest.shape[0]):
            out[j] = own[j] + (other[j] + rest[0] * rest[j])


def merge_grams(first: Gram, second: Gram) -> Gram:
    """The Gram matrix of both sets of rows, by Chan's update."""
    survey, row = merge_surveys(
        first.survey, first.tally.weight, second.survey, second.tally.weight
    )
    # Values that overflow here are caught afterwards, and sent by the orthogonal route.
    with np.errstate(over="ignore", invalid="ignore"):
        squares = first.squares + (second.squares + row * row)
    products = np.zeros(first.products.shape)
    _add_with_row(first.products, second.products, row, products)
    return Gram(first.tally.plus(second.tally), survey, products, squares)


def gram_pass(targets: int, centred: bool, deflation: Deflation | None = None) -> Pass[Gram]:
    """The pass that gives the Gram matrix of a source. With a `deflation` it gives that and the
    means of Z, but still the ranges of [X y]."""
    read = partial(read_gram, targets=targets, centred=centred, deflation=deflation)
    return Pass(read, merge_grams)
