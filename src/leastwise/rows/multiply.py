"""A small matrix times a chunk of columns. BLAS would spend half the time repacking the chunk."""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, inline, routine, variable
from leastwise.kernels.simd import LANES, Vector, fma, load, splat, store
from leastwise.kernels.tiles import TILE, whole_tiles
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel

type Strip = tuple[Vector, Vector, Vector]  # Neighbouring rows of one column.

# Four outputs for each of three vectors make twelve sums, which keep the multipliers busy and leave
# just enough of sixteen registers for the operands.
STRIP = 3 * LANES
_RUN = 48  # Rows that share each reading of a tile, and that stay in the second-level cache.
_PANEL_ROWS = 2 * _RUN
# Past this many inputs a strip leaves the first-level cache, and repacking pays.
MOST_INPUTS = 160
_BAND = 128  # Outputs for each call of BLAS.


@inline
def _load_strip(columns: Floats, j: int, i: int) -> Strip:
    return load(columns, j, i), load(columns, j, i + LANES), load(columns, j, i + 2 * LANES)


@inline
def _store_strip(out: Floats, j: int, i: int, strip: Strip) -> None:
    store(out, j, i, strip[0])
    store(out, j, i + LANES, strip[1])
    store(out, j, i + 2 * LANES, strip[2])


@inline
def _add_multiple(sums: Strip, a: Vector, b: Strip) -> Strip:
    return fma(a, b[0], sums[0]), fma(a, b[1], sums[1]), fma(a, b[2], sums[2])


@inline
def _add_squares(sums: Strip, a: Strip) -> Strip:
    return fma(a[0], a[0], sums[0]), fma(a[1], a[1], sums[1]), fma(a[2], a[2], sums[2])


@inline
def _tile_times_strip(
    tiles: Floats, b: int, depth: int, columns: Floats, top: int, i: int
) -> tuple[Strip, Strip, Strip, Strip]:
    """The four outputs of tile b, for a strip of rows from i of the columns from `top`."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero)
    for j in range(depth):
        strip = _load_strip(columns, top + j, i)
        first = _add_multiple(first, splat(tiles[b, j, 0]), strip)
        second = _add_multiple(second, splat(tiles[b, j, 1]), strip)
        third = _add_multiple(third, splat(tiles[b, j, 2]), strip)
        fourth = _add_multiple(fourth, splat(tiles[b, j, 3]), strip)
    return first, second, third, fourth


@early_kernel
def multiply_packed(tiles: Floats, depths: Array, columns: Floats, rows: int, out: Floats) -> None:
    """Write the outputs of a `packed` matrix, the blank ones included, for at least STRIP rows."""
    for start in range(0, rows, STRIP):
        i = start if start + STRIP <= rows else rows - STRIP  # The last strip overlaps.
        for b in range(tiles.shape[0]):
            first, second, third, fourth = _tile_times_strip(tiles, b, depths[b], columns, 0, i)
            _store_strip(out, TILE * b, i, first)
            _store_strip(out, TILE * b + 1, i, second)
            _store_strip(out, TILE * b + 2, i, third)
            _store_strip(out, TILE * b + 3, i, fourth)


@routine
def _sum_squares(
    panel: Floats,
    rows: int,
    origin: Floats,
    mean: Floats,
    tiles: Floats,
    depths: Array,
    strips: Floats,
) -> None:
    """Leave each row's sum of squared outputs in the panel's last column.

    Each run of rows is first centred into `strips`, where it lies in the order that it is read.
    """
    inputs, sums, zero = tiles.shape[1], panel.shape[0] - 1, splat(0.0)
    for start in range(0, rows, _RUN):
        count = _RUN // STRIP if start + _RUN <= rows else (rows - start - 1) // STRIP + 1
        for j in range(inputs):
            far, near = splat(origin[j]), splat(mean[j])
            for n in range(count):
                x = _load_strip(panel, 1 + j, start + n * STRIP)
                centred = x[0] - far - near, x[1] - far - near, x[2] - far - near
                _store_strip(strips, n * inputs + j, variable(0), centred)
        for n in range(count):
            _store_strip(panel, sums, start + n * STRIP, (zero, zero, zero))
        for b in range(tiles.shape[0]):
            for n in range(count):
                outputs = _tile_times_strip(tiles, b, depths[b], strips, n * inputs, 0)
                squares = _load_strip(panel, sums, start + n * STRIP)
                squares = _add_squares(_add_squares(squares, outputs[0]), outputs[1])
                squares = _add_squares(_add_squares(squares, outputs[2]), outputs[3])
                _store_strip(panel, sums, start + n * STRIP, squares)


@early_kernel
def _write_lengths(
    table: Array,
    weights: Floats,
    panel: Floats,
    strips: Floats,
    origin: Floats,
    mean: Floats,
    tiles: Floats,
    depths: Array,
    constant: float,
    out: Floats,
) -> None:
    rows, sums = out.shape[0], panel.shape[0] - 1
    for start in range(0, rows, _PANEL_ROWS):
        count = _PANEL_ROWS if start + _PANEL_ROWS < rows else rows - start
        load_panel(table, weights, start, count, panel)
        _sum_squares(panel, count, origin, mean, tiles, depths, strips)
        for i in range(count):
            out[start + i] = constant + panel[sums, i] if panel[0, i] > 0 else np.nan


@early_kernel
def _pack(matrix: Floats, tiles: Floats, depths: Array) -> None:
    blank = TILE * tiles.shape[0] - matrix.shape[1]
    for j in range(matrix.shape[0]):
        for n in range(matrix.shape[1]):
            if matrix[j, n] != 0:
                b = (blank + n) // TILE
                tiles[b, j, (blank + n) % TILE], depths[b] = matrix[j, n], j + 1


def packed(matrix: Floats) -> tuple[Floats, Array]:
    """The matrix as tiles of four outputs, and how many inputs each has before only zeros follow.

    Blank outputs fill up the first tile, since that of an upper triangle has the fewest inputs.
    """
    count = whole_tiles(matrix.shape[1]) // TILE
    tiles, depths = np.zeros((count, len(matrix), TILE)), np.zeros(count, np.int64)
    _pack(np.ascontiguousarray(matrix), tiles, depths)
    return tiles, depths


class Lengths:
    """`constant` + ‖`matrix`ᵀ(x - origin - mean)‖² for each row of a dense block, and NaN where the
    row is left out. The matrix is packed once, for any number of blocks and threads."""

    def __init__(self, origin: Floats, mean: Floats, matrix: Floats, constant: float = 0.0) -> None:
        self.origin, self.mean, self.matrix, self.constant = origin, mean, matrix, float(constant)
        self.packed = packed(matrix)

    def __call__(self, block: Block) -> Floats:
        layout, out = layout_of(block), np.empty(block.rows)
        # The thread's own panel is recut as a shorter one, which leaves room for the strips.
        space = scratch_panel(layout.width, _PANEL_ROWS + _RUN)
        flat, cut = space.reshape(-1), len(space) * (_PANEL_ROWS + SKEW)
        panel = flat[:cut].reshape(len(space), -1)
        strips = flat[cut : cut + len(self.matrix) * _RUN].reshape(-1, STRIP)
        product = self.origin, self.mean, *self.packed, self.constant
        _write_lengths(layout.table, layout.weights, panel, strips, *product, out)
        return out


def dense_lengths(block: Block, origin: Floats, mean: Floats, matrix: Floats) -> Floats:
    """`Lengths` of one block."""
    return Lengths(origin, mean, matrix)(block)


class Multiplier:
    """`matrix`ᵀ @ columns, for many chunks of finite values. The zeros of an upper triangle cost
    nothing. Each result is overwritten by the next, so a thread needs a multiplier of its own."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix, self._outputs, self._out = matrix, matrix.shape[1], np.empty((0, 0))
        self._tiles, self._depths = packed(matrix)

    def __call__(self, columns: Floats) -> Floats:
        rows, blank = columns.shape[1], -self._outputs % TILE
        if self._out.shape[1] < rows or not self._out.size:
            self._out = aligned(blank + self._outputs, -(-rows // 8) * 8 + SKEW)
        out = self._out[blank:, :rows]
        contiguous = columns.strides[1] == columns.itemsize
        if contiguous and rows >= STRIP and len(columns) <= MOST_INPUTS:
            multiply_packed(self._tiles, self._depths, columns, rows, self._out)
            return out
        depths = np.repeat(self._depths, TILE)[blank:]
        for first in range(0, self._outputs, _BAND):
            band = slice(first, first + _BAND)
            depth = depths[band].max()
            np.matmul(self._matrix[:depth, band].T, columns[:depth], out=out[band])
        return out
