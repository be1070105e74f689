"""Gram matrices of columns that share a few strong directions, as the channels of spectra do.

Squaring such columns would drown their weak directions. So a few of them serve as pivots, whose
multiples are first taken from all the others. A sample of the rows is enough to find those multiples.
"""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import routine, variable
from leastwise.kernels.simd import LANES, fma, load, splat, store
from leastwise.kernels.strips import ROWS
from leastwise.kernels.tiles import TILE, load_quad
from leastwise.kernels.vectors import subtract_row, subtract_rows
from leastwise.rows.block import Block, Pass
from leastwise.rows.panel import rows_at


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


@routine
def deflate_panel(panel: Floats, rows: int, deflation: Deflation) -> None:
    """Replace a prepared panel's columns by those of Z."""
    (_, order, multiples), top = deflation, variable(0)
    for n, j in enumerate(order):
        for a in range(0, min(n, multiples.shape[0]), TILE):
            pivots = 1 + order[a], 1 + order[a + 1], 1 + order[a + 2], 1 + order[a + 3]
            own = multiples[a:, j]
            subtract_rows(panel, 1 + j, panel, pivots, top, rows, (own[0], own[1], own[2], own[3]))


@routine
def deflate_strips(strips: Floats, pivots: Array, multiples: Floats, room: Floats) -> None:
    """The same for strips, in whose order the columns are counted. The pivots are deflated first."""
    for a, j in enumerate(pivots):
        for i in range(ROWS):
            room[a, i] = strips[j // LANES, i * LANES + j % LANES]
        for b in range(a):
            subtract_row(room, a, room, b, variable(0), variable(ROWS), multiples[b, j])
    for n in range(strips.shape[0]):
        for a in range(0, len(pivots), TILE):
            four, own = load_quad(multiples, a, n * LANES), room[a:]
            for i in range(ROWS):
                rest = load(strips, n, i * LANES)
                for m in range(TILE):
                    rest = fma(splat(own[m, i]), -four[m], rest)
                store(strips, n, i * LANES, rest)
