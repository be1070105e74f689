"""A block's centred predictors times a matrix, whether its rows are dense or sparse."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import MOST_INPUTS, STRIP, Lengths, Multiplier, multiply_packed, packed
from leastwise.rows.panel import SKEW, SPARE, aligned, chunks, load_panel, subtract_centre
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
    origin: Floats,
    mean: Floats,
    tiles: Floats,
    depths: Array,
    outputs: Floats,
    out: Floats,
) -> int:
    """Returns how many rows are kept."""
    (rows, count), inputs, step, kept = out.shape, tiles.shape[1], panel.shape[1] - SKEW, 0
    blank = outputs.shape[0] - count
    for start in range(0, rows, step):
        length = min(step, rows - start)
        kept += load_panel(table, weights, start, length, panel)[0]
        subtract_centre(panel, inputs, length, origin, mean)
        multiply_packed(tiles, depths, panel[1:], max(length, STRIP), outputs)
        for i in range(length):
            row = out[start + i]
            for n in range(count):
                row[n] = outputs[blank + n, i] if panel[0, i] > 0 else np.nan
    return kept


class Products:
    """`matrix`ᵀ(x - origin - mean) for each row of a block, and NaN where the row is left out.
    The matrix is packed once, for any number of blocks and threads."""

    def __init__(self, origin: Floats, mean: Floats, matrix: Floats) -> None:
        self._centre, self._matrix = (origin.copy(), mean.copy()), matrix
        self._tiles, self._depths = packed(matrix)

    def __call__(self, block: Block) -> Floats:
        out = np.empty((block.rows, self._matrix.shape[1]))
        fill = self._fill_dense if sparse_rows(block) is None else self._fill_sparse
        if fill(block, out) < block.rows:
            block.audit()
        return out

    def _fill_dense(self, block: Block, out: Floats) -> int:
        layout, (count, inputs, size) = layout_of(block), self._tiles.shape
        length = SKEW + (_PANEL_ROWS if inputs <= MOST_INPUTS else _WIDE_PANEL_ROWS)
        panel, outputs = aligned(1 + layout.width + SPARE, length), aligned(count * size, length)
        product = *self._centre, self._tiles, self._depths, outputs
        return _write_products(layout.table, layout.weights, panel, *product, out)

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
    out = np.empty(block.rows)
    for rows, weights, x, _ in transformed(block, lengths.origin, lengths.mean, lengths.matrix):
        out[rows] = np.where(weights > 0, lengths.constant + np.einsum("ij,ij->j", x, x), np.nan)
    return out
