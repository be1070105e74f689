"""The fast route to the moments: a Gram matrix of shifted columns. It squares their condition."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.passes.block import Array, Block, Floats, Pass
from leastwise.passes.jit import kernel
from leastwise.passes.moments import WORST_INFLATION, Tally, merge_surveys, tally_block
from leastwise.passes.panel import SKEW, layout_of, scratch_panel
from leastwise.passes.sparse import sparse_rows
from leastwise.passes.sparsegram import eliminated
from leastwise.passes.survey import MEAN, ORIGIN, SQUARED, blank_survey, prepare_panel
from leastwise.passes.tiles import TILE, add_products, whole_tiles

# This many columns of a panel stay in the second-level cache while the others stream past.
_BAND = 96


class Gram(NamedTuple):
    """The centred products of [X y]. `products[1 + i, 1 + j]` holds columns i ≤ j.

    Products of two different targets are not computed.
    """

    tally: Tally
    survey: Floats
    products: Floats

    def square(self, count: int) -> Floats:
        """The symmetric matrix of the first `count` columns."""
        upper = np.triu(self.products[1 : 1 + count, 1 : 1 + count])
        return upper + np.triu(upper, 1).T


@kernel
def _accumulate(
    table: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    targets: int,
    centred: bool,
    survey: Floats,
    counters: Array,
    products: Floats,
) -> bool:
    """Sum and centre the products. Returns whether the origin was near enough to the means."""
    step, width, size = panel.shape[1] - SKEW, survey.shape[1], products.shape[0]
    lead = 1 + width - targets
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        length = prepare_panel(table, weights, start, count, panel, targets, survey, counters)
        for band in range(0, size if length else 0, _BAND):
            end = band + _BAND if band + _BAND < size else size
            for a in range(0, end, TILE):
                for b in range(a if a > band else band, end if a < lead else a + 1, TILE):
                    add_products(panel, a, b, length, products, a, b)
    near = True
    for i in range(1, 1 + width):
        shifted = products[i, i]
        survey[SQUARED, i - 1] = math.sqrt(shifted)
        if centred and products[0, 0] > 0:
            survey[MEAN, i - 1] = mean = products[0, i] / products[0, 0]
            for j in range(i, 1 + width if i < lead else i + 1):
                products[i, j] -= mean * products[0, j]
            near &= not shifted > WORST_INFLATION * products[i, i]
    return near


def read_gram(block: Block, targets: int, centred: bool) -> Gram:
    """The Gram matrix of one block."""
    if (rows := sparse_rows(block)) is not None:
        survey, counters, products = eliminated(rows, targets, centred, factored=False)
        survey[SQUARED] = np.sqrt(np.abs(products.diagonal()[1:]))
        return Gram(tally_block(block, counters), survey, products.copy())
    layout = layout_of(block)
    size, panel = whole_tiles(1 + layout.width), scratch_panel(layout.width)
    survey = blank_survey(layout.width, centred).copy()
    for last_try in (False, True):
        counters, products = np.zeros(3, np.int64), np.zeros((size, size))
        reading = layout.table, layout.weights, block.rows, panel, targets, centred
        if _accumulate(*reading, survey, counters, products) or last_try:
            break
        survey[ORIGIN] += survey[MEAN]
    return Gram(tally_block(block, counters), survey, products)


@kernel
def _add_with_row(products: Floats, other: Floats, row: Floats) -> None:
    for i in range(row.shape[0]):
        for j in range(i, row.shape[0]):
            products[1 + i, 1 + j] += other[1 + i, 1 + j] + row[i] * row[j]


def merge_grams(first: Gram, second: Gram) -> Gram:
    """The Gram matrix of both sets of rows, by Chan's update."""
    # Values that overflow here are caught afterwards, and sent by the orthogonal route.
    with np.errstate(over="ignore", invalid="ignore"):
        survey, row = merge_surveys(
            first.survey, first.tally.weight, second.survey, second.tally.weight
        )
    products = first.products.copy()
    _add_with_row(products, second.products, row)
    return Gram(first.tally.plus(second.tally), survey, products)


def gram_pass(targets: int, centred: bool) -> Pass[Gram]:
    """The pass that gives the Gram matrix of a source."""
    return Pass(partial(read_gram, targets=targets, centred=centred), merge_grams)
