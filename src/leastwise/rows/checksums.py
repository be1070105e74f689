"""The checksums of y alone, for a fit whose tally came from rows that had been changed."""

from functools import partial

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.rows.block import Block, Pass
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import Tally
from leastwise.rows.panel import SKEW, load_panel, scratch_panel
from leastwise.rows.sparse import leading
from leastwise.rows.survey import CHECKSUM, COUNTERS, KEPT, ORDER, checksum_targets


@kernel
def _add_checksums(
    table: Array, weights: Floats, panel: Floats, rows: int, first: int, end: int, counters: Array
) -> None:
    step = panel.shape[1] - SKEW
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        kept = load_panel(table, weights, start, count, panel)[0]
        counters[KEPT] += kept
        if kept:
            checksum_targets(panel, count, kept, first, end - first, counters, weights.shape[0] > 0)


def _read_checksums(block: Block, predictors: int, targets: int) -> Tally:
    pieces = block.pieces[len(leading(block.pieces, predictors)) :]
    layout = layout_of(Block(pieces, block.rows, weighting=block.weighting))
    panel, counters = scratch_panel(layout.width, block.rows), np.zeros(COUNTERS, np.int64)
    end = 1 + layout.width
    _add_checksums(layout.table, layout.weights, panel, block.rows, end - targets, end, counters)
    rows, checksum, order = counters[[KEPT, CHECKSUM, ORDER]].tolist()
    return Tally(rows, rows, 0.0, 0.0, checksum % 2**64, 0, 0, {}, order)


def checksums_pass(predictors: int, targets: int) -> Pass[Tally]:
    """A tally with only `rows`, `checksum` and `order`, of blocks whose weights show their gaps."""
    return Pass(partial(_read_checksums, predictors=predictors, targets=targets), Tally.plus)
