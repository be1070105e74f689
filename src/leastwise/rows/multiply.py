"""A small matrix times a chunk of columns. BLAS would spend half the time repacking the chunk."""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, inline, variable
from leastwise.kernels.simd import LANES, fma, load, splat, store
from leastwise.kernels.tiles import HELD, TILE, Quad, Square, add_scaled, whole_tiles
from leastwise.rows.block import Block
from leastwise.rows.panel import (
    SKEW,
    aligned,
    layout_of,
    load_panel,
    scratch_panel,
    subtract_centre,
)

_STRIP = HELD * LANES
# Past this many inputs a strip leaves the first-level cache, and repacking pays.
_MOST_INPUTS = 160
_BAND = 128  # Outputs for each call of BLAS.


@inline
def _load_strip(columns: Floats, j: int, i: int) -> Quad:
    """HELD vectors of column j. Any places past them are never stored, so they compile to nothing."""
    third = fourth = splat(0.0)
    if HELD == TILE:
        third, fourth = load(columns, j, i + 2 * LANES), load(columns, j, i + 3 * LANES)
    return load(columns, j, i), load(columns, j, i + LANES), third, fourth


@inline
def _store_strip(out: Floats, j: int, i: int, strip: Quad) -> None:
    store(out, j, i, strip[0])
    store(out, j, i + LANES, strip[1])
    if HELD == TILE:
        store(out, j, i + 2 * LANES, strip[2])
        store(out, j, i + 3 * LANES, strip[3])


@inline
def _tile_times_strip(
    tiles: Floats, b: int, depth: int, columns: Floats, top: int, i: int
) -> Square:
    """The four outputs of tile b, for a strip of rows from i of the columns from `top`."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for j in range(depth):
        strip = _load_strip(columns, top + j, i)
        first = add_scaled(first, splat(tiles[b, j, 0]), strip)
        second = add_scaled(second, splat(tiles[b, j, 1]), strip)
        third = add_scaled(third, splat(tiles[b, j, 2]), strip)
        fourth = add_scaled(fourth, splat(tiles[b, j, 3]), strip)
    return first, second, third, fourth


@early_kernel
def _multiply(tiles: Floats, depths: Array, columns: Floats, rows: int, out: Floats) -> None:
    for i in range(0, rows, _STRIP):
        for b in range(tiles.shape[0]):
            first, second, third, fourth = _tile_times_strip(tiles, b, depths[b], columns, 0, i)
            _store_strip(out, TILE * b, i, first)
            _store_strip(out, TILE * b + 1, i, second)
            _store_strip(out, TILE * b + 2, i, third)
            _store_strip(out, TILE * b + 3, i, fourth)


@inline
def _add_squares(sums: Quad, a: Quad) -> Quad:
    return (
        fma(a[0], a[0], sums[0]),
        fma(a[1], a[1], sums[1]),
        fma(a[2], a[2], sums[2]),
        fma(a[3], a[3], sums[3]),
    )


@early_kernel
def _write_lengths(
    table: Array,
    weights: Floats,
    panel: Floats,
    origin: Floats,
    mean: Floats,
    tiles: Floats,
    depths: Array,
    out: Floats,
) -> None:
    step, rows, zero = panel.shape[1] - SKEW, out.shape[0], splat(0.0)
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        load_panel(table, weights, start, count, panel)
        subtract_centre(panel, tiles.shape[1], count, origin, mean)
        for i in range(0, count, _STRIP):
            sums = (zero, zero, zero, zero)
            for b in range(tiles.shape[0]):
                first, second, third, fourth = _tile_times_strip(tiles, b, depths[b], panel, 1, i)
                sums = _add_squares(_add_squares(sums, first), second)
                sums = _add_squares(_add_squares(sums, third), fourth)
            _store_strip(panel, variable(1), i, sums)
        for i in range(count):
            out[start + i] = panel[1, i] if panel[0, i] > 0 else np.nan


@early_kernel
def _pack(matrix: Floats, tiles: Floats, depths: Array) -> None:
    for j in range(matrix.shape[0]):
        for n in range(matrix.shape[1]):
            if matrix[j, n] != 0:
                tiles[n // TILE, j, n % TILE], depths[n // TILE] = matrix[j, n], j + 1


def _packed(matrix: Floats) -> tuple[Floats, Array]:
    """The matrix as tiles of four outputs, and how many inputs each has before only zeros follow."""
    count = whole_tiles(matrix.shape[1]) // TILE
    tiles, depths = np.zeros((count, len(matrix), TILE)), np.zeros(count, np.int64)
    _pack(np.ascontiguousarray(matrix), tiles, depths)
    return tiles, depths


def dense_lengths(block: Block, origin: Floats, mean: Floats, matrix: Floats) -> Floats:
    """‖`matrix`ᵀ(x - origin - mean)‖² for each row, and NaN where it is left out."""
    layout, out = layout_of(block), np.empty(block.rows)
    panel = scratch_panel(layout.width)
    _write_lengths(layout.table, layout.weights, panel, origin, mean, *_packed(matrix), out)
    return out


class Multiplier:
    """`matrix`ᵀ @ columns, for many chunks of finite values. The zeros of an upper triangle cost
    nothing. Each result is overwritten by the next, so a thread needs a multiplier of its own."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix, self._outputs, self._out = matrix, matrix.shape[1], np.empty((0, 0))
        self._tiles, self._depths = _packed(matrix)

    def __call__(self, columns: Floats) -> Floats:
        rows = columns.shape[1]
        if self._out.shape[1] < rows or not self._out.size:
            self._out = aligned(whole_tiles(self._outputs), -(-rows // 8) * 8 + SKEW)
        packed = len(columns) <= _MOST_INPUTS and columns.strides[1] == columns.itemsize
        whole = rows - rows % _STRIP if packed else 0
        out = self._out[: self._outputs, :rows]
        if whole:
            _multiply(self._tiles, self._depths, columns, whole, self._out)
        for first in range(0, self._outputs if whole < rows else 0, _BAND):
            band = slice(first, first + _BAND)
            depth = self._depths[first // TILE : (first + _BAND) // TILE].max()
            np.matmul(self._matrix[:depth, band].T, columns[:depth, whole:], out=out[band, whole:])
        return out
