"""Gram matrices of columns that share a few strong directions, as the channels of spectra do.

Squaring such columns would drown their weak directions. So a few of them serve as pivots, whose
multiples are first taken from all the others. A sample of the rows is enough to find those multiples.
"""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, variable
from leastwise.kernels.tiles import TILE, whole_tiles
from leastwise.kernels.vectors import dot, subtract_rows
from leastwise.rows.ahead import PANELS_AHEAD, blank_shares, share_out
from leastwise.rows.block import Block, Pass
from leastwise.rows.gram import Gram, add_triangle, centre_products, merge_grams
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import tally_block
from leastwise.rows.panel import SKEW, rows_at, scratch_panel
from leastwise.rows.survey import COUNTERS, ORIGIN, blank_survey, prepare_panel


class Deflation(NamedTuple):
    """[X y] - origin = Z + Z[:, pivots] @ multiples, where the pivots lead the columns' `order`.

    They come in fours, and each has multiples only of those before it."""

    origin: Floats
    order: Array
    multiples: Floats


def _read_sample(block: Block, step: int) -> list[Floats]:
    weights, columns, _ = rows_at(block, np.arange(-block.start % step, block.rows, step))
    return [np.concatenate([weights[None], columns]).T[weights > 0]]


def sample_pass(step: int) -> Pass[list[Floats]]:
    """The pass that gives one row in every `step`, led by its weight, in some runs."""
    return Pass(partial(_read_sample, step=step), add)


@kernel
def _accumulate(
    table: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    targets: int,
    order: Array,
    multiples: Floats,
    shares: Array,
    survey: Floats,
    counters: Array,
    products: Floats,
    squares: Floats,
) -> None:
    step, width, top = panel.shape[1] - SKEW, survey.shape[1], variable(0)
    share_out(table, rows, step, shares)
    for start in range(0, rows, step):
        count = min(step, rows - start)
        length = prepare_panel(table, weights, start, count, panel, targets, survey, counters)
        if not length:
            continue
        for n in range(width):
            j = order[n]
            for a in range(0, min(n, multiples.shape[0]), TILE):
                pivots = 1 + order[a], 1 + order[a + 1], 1 + order[a + 2], 1 + order[a + 3]
                own = multiples[a:, j]
                four = own[0], own[1], own[2], own[3]
                subtract_rows(panel, 1 + j, panel, pivots, top, length, four)
        add_triangle(panel, length, shares, start + PANELS_AHEAD * step, products)
        for j in range(products.shape[0], 1 + width):
            squares[j] += dot(panel, j, panel, j, top, length)


def _read_deflated(block: Block, targets: int, centred: bool, deflation: Deflation) -> Gram:
    layout, (origin, order, multiples) = layout_of(block), deflation
    width, lead = layout.width, 1 + layout.width - targets
    survey, counters = blank_survey(width, centred).copy(), np.zeros(COUNTERS, np.int64)
    survey[ORIGIN] = origin
    products = np.zeros((whole_tiles(lead), whole_tiles(1 + width)))
    squares, shares = np.zeros(products.shape[1]), blank_shares(width)
    reading = layout.table, layout.weights, block.rows, scratch_panel(width, block.rows), targets
    _accumulate(*reading, order, multiples, shares, survey, counters, products, squares)
    centre_products(survey, products, squares, targets, centred)
    return Gram(tally_block(block, counters), survey, products[:lead], squares[1 : 1 + width])


def deflated_pass(targets: int, centred: bool, deflation: Deflation) -> Pass[Gram]:
    """The pass that gives the Gram matrix and the means of Z, with the ranges of [X y]."""
    read = partial(_read_deflated, targets=targets, centred=centred, deflation=deflation)
    return Pass(read, merge_grams)
