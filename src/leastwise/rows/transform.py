"""A block's centred predictors times a matrix, whether its rows are dense or sparse."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import (
    MOST_INPUTS,
    RUN,
    STRIP,
    Lengths,
    Multiplier,
    centre_run,
    multiply_run,
    packed,
    write_across,
)
from leastwise.rows.panel import SKEW, SPARE, aligned, chunks, load_panel
from leastwise.rows.sparse import SparseRows, as_matrix, sparse_rows
from leastwise.support.threads import serial_blas

_SPARSE_CELLS = 2**17  # Of a chunk's result, which should stay in the cache.
# Rows of a panel that stays in the cache, with few columns and with many.
_PANEL_ROWS, _WIDE_PANEL_ROWS = 8 * STRIP, 2 * STRIP


class Transformed(NamedTuple):
    """Some rows as columns. Those that are left out have weight zero. The arrays are reused."""

    rows: slice
    weights: Floats
    x: Floats
    y: Floats


def centred_sparse(rows: SparseRows, origin: Floats, mean: Floats) -> tuple:
    """[X y] as a SciPy matrix, and the centre that is still to be taken from it. Only columns
    with no zeros can be shifted at once."""
    full = np.bincount(rows.columns, minlength=rows.width) == len(rows.loss)
    shift = np.where(full, origin[: rows.width], 0.0)
    return as_matrix(rows, shift), (origin[: rows.width] - shift) + mean[: rows.width]


def transformed(
    block: Block, origin: Floats, mean: Floats, matrix: Floats, step: int | None = None
) -> Iterator[Transformed]:
    """`matrix`ᵀ(x - origin - mean) and the centred y, in chunks of about `step` rows."""
    count = len(matrix)
    if (sparse := sparse_rows(block)) is None:
        multiply = Multiplier(matrix)
        for rows, weights, columns in chunks(block, step, (origin, mean)):
            yield Transformed(rows, weights, multiply(columns[:count]), columns[count:])
        return
    whole, centre = centred_sparse(sparse, origin, mean)
    x, y = whole[:, :count], whole[:, count:].toarray() - centre[count:]
    with serial_blas:
        level, matrix = centre[:count] @ matrix, np.ascontiguousarray(matrix)
    step = step or max(_SPARSE_CELLS // (len(level) + 1), 64)
    for start in range(0, block.rows, step):
        rows = slice(start, start + step)
        product = x[rows] @ matrix
        product -= level
        yield Transformed(rows, sparse.loss[rows], product.T, y[rows].T)


@kernel
def _write_products(
    table: Array,
    weights: Floats,
    panel: Floats,
    strips: Floats,
    outputs: Floats,
    origin: Floats,
    mean: Floats,
    tiles: Floats,
    depths: Array,
    out: Floats,
) -> int:
    """Returns how many rows are kept."""
    rows, step, kept = out.shape[0], panel.shape[1] - SKEW, 0
    own = outputs[outputs.shape[0] - out.shape[1] :]
    for first in range(0, rows, step):
        length = min(step, rows - first)
        kept += load_panel(table, weights, first, length, panel)[0]
        for start in range(0, length, RUN):
            count = min(RUN, length - start)
            whole = (count - 1) // STRIP + 1
            centre_run(panel, start, whole, tiles.shape[1], origin, mean, strips)
            multiply_run(tiles, depths, strips, whole, outputs)
            write_across(own, panel[0, start:], out[first + start : first + start + count])
    return kept


class Products:
    """`matrix`ᵀ(x - origin - mean) for each row of a block, and NaN where the row is left out.
    The matrix is packed once, for any number of blocks and threads."""

    def __init__(self, origin: Floats, mean: Floats, matrix: Floats) -> None:
        self._centre, self._matrix = (origin.copy(), mean.copy()), matrix
        self._tiles, self._depths = packed(matrix)
        self.work = 4 * len(matrix) + self._tiles.size / 8  # Of a row, in values only read.

    def __call__(self, block: Block, out: Floats | None = None) -> Floats:
        out = np.empty((block.rows, self._matrix.shape[1])) if out is None else out
        fill = self._fill_dense if sparse_rows(block) is None else self._fill_sparse
        if fill(block, out) < block.rows:
            block.audit()
        return out

    def _fill_dense(self, block: Block, out: Floats) -> int:
        layout, (count, inputs, size) = layout_of(block), self._tiles.shape
        length = _PANEL_ROWS if inputs <= MOST_INPUTS else _WIDE_PANEL_ROWS
        scratch = (
            aligned(1 + layout.width + SPARE, length + SKEW),
            aligned(inputs * min(length, RUN) // STRIP, STRIP),
            aligned(count * size, RUN + SKEW),
        )
        product = *self._centre, self._tiles, self._depths
        return _write_products(layout.table, layout.weights, *scratch, *product, out)

    def _fill_sparse(self, block: Block, out: Floats) -> int:
        kept = 0
        for rows, weights, x, _ in transformed(block, *self._centre, self._matrix):
            out[rows] = np.where(weights > 0, x, np.nan).T
            kept += int(np.count_nonzero(weights > 0))
        return kept


def squared_lengths(block: Block, lengths: Lengths) -> Floats:
    """The `lengths` of a block that may be sparse."""
    if sparse_rows(block) is None:
        return lengths(block)
    out, centre = np.empty((len(lengths.offsets), block.rows)), lengths.maps[:2]
    for matrix, offsets, own in zip(lengths.matrices, lengths.offsets, out, strict=True):
        for rows, weights, x, _ in transformed(block, *centre, matrix):
            x += offsets[:, None]
            own[rows] = np.where(weights > 0, np.einsum("ij,ij->j", x, x), np.nan)
    return out
