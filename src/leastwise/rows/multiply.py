"""A small matrix times a chunk of columns. BLAS would spend half the time repacking the chunk."""

from collections.abc import Iterator

import numpy as np
from numba import uintp

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, inline, routine, variable
from leastwise.kernels.memory import FLOAT64, copy_transposed, prefetch
from leastwise.kernels.simd import LANES, Vector, fma, load, splat, store
from leastwise.kernels.strips import add_multiple
from leastwise.kernels.tiles import TILE, whole_tiles
from leastwise.rows.ahead import blank_shares, share_out, to_fetch
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel

type Strip = tuple[Vector, Vector, Vector]  # Neighbouring rows of one column.
# The origin and the mean; and the tiles, their depths and their offsets, matrix after matrix.
type Maps = tuple[Floats, Floats, Floats, Array, Floats]

# Four outputs for each of three vectors make twelve sums, which keep the multipliers busy and leave
# just enough of sixteen registers for the operands.
STRIP = 3 * LANES
RUN = 48  # Rows that share each reading of a tile, and that stay in the second-level cache.
PANEL_ROWS = 2 * RUN
# Past this many inputs a strip leaves the first-level cache, and repacking pays.
MOST_INPUTS = 160
# Each column of the next panel is fetched in so many turns, of so many cache lines.
_TURNS = PANEL_ROWS // STRIP // TILE
_FETCHES = PANEL_ROWS // 8 // _TURNS
_FEWEST_TO_FETCH = 40  # With fewer inputs, a turn's products are too few to hide it.
_BAND = 128  # Outputs for each call of BLAS, and for a result that stays in the cache.


@inline
def load_strip(columns: Floats, j: int, i: int) -> Strip:
    return load(columns, j, i), load(columns, j, i + LANES), load(columns, j, i + 2 * LANES)


@inline
def store_strip(out: Floats, j: int, i: int, strip: Strip) -> None:
    store(out, j, i, strip[0])
    store(out, j, i + LANES, strip[1])
    store(out, j, i + 2 * LANES, strip[2])


@inline
def add_products(sums: Strip, a: Strip, b: Strip) -> Strip:
    return fma(a[0], b[0], sums[0]), fma(a[1], b[1], sums[1]), fma(a[2], b[2], sums[2])


@inline
def tile_times_strip(
    tiles: Floats, b: int, depth: int, columns: Floats, top: int, i: int
) -> tuple[Strip, Strip, Strip, Strip]:
    """The four outputs of tile b, for a strip of rows from i of the columns from `top`."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero)
    for j in range(depth):
        strip = load_strip(columns, top + j, i)
        first = add_multiple(first, splat(tiles[b, j, 0]), strip)
        second = add_multiple(second, splat(tiles[b, j, 1]), strip)
        third = add_multiple(third, splat(tiles[b, j, 2]), strip)
        fourth = add_multiple(fourth, splat(tiles[b, j, 3]), strip)
    return first, second, third, fourth


@early_kernel
def multiply_packed(tiles: Floats, depths: Array, columns: Floats, rows: int, out: Floats) -> None:
    """Write the outputs of a `packed` matrix, the blank ones included, for at least STRIP rows."""
    for start in range(0, rows, STRIP):
        i = start if start + STRIP <= rows else rows - STRIP  # The last strip overlaps.
        for b in range(tiles.shape[0]):
            first, second, third, fourth = tile_times_strip(tiles, b, depths[b], columns, 0, i)
            store_strip(out, TILE * b, i, first)
            store_strip(out, TILE * b + 1, i, second)
            store_strip(out, TILE * b + 2, i, third)
            store_strip(out, TILE * b + 3, i, fourth)


@routine
def multiply_run(tiles: Floats, depths: Array, strips: Floats, count: int, out: Floats) -> None:
    """`multiply_packed` for `count` strips, each of which has its columns end to end."""
    for b in range(tiles.shape[0]):
        for n in range(count):
            outputs = tile_times_strip(tiles, b, depths[b], strips, n * tiles.shape[1], variable(0))
            store_strip(out, TILE * b, n * STRIP, outputs[0])
            store_strip(out, TILE * b + 1, n * STRIP, outputs[1])
            store_strip(out, TILE * b + 2, n * STRIP, outputs[2])
            store_strip(out, TILE * b + 3, n * STRIP, outputs[3])


@routine
def write_across(columns: Floats, weights: Floats, out: Floats) -> None:
    """out[i, j] = columns[j, i], and NaN in the rows that have no weight."""
    (rows, count), step = out.shape, columns.strides[0]
    whole = rows - rows % LANES if count >= LANES else 0
    for i in range(0, whole, LANES):
        for j in range(0, count, LANES):
            at = j if j + LANES <= count else count - LANES  # The last square overlaps.
            place = np.intp(columns.ctypes.data) + at * step + 8 * i
            copy_transposed(out, i, at, place, FLOAT64, step, LANES, LANES)
    for j in range(count):
        for i in range(whole, rows):
            out[uintp(i), j] = columns[j, uintp(i)]
    for i in range(rows):
        for j in range(0 if weights[i] > 0 else count):
            out[i, j] = np.nan


def panel_and_strips(width: int, inputs: int) -> tuple[Floats, Floats]:
    """The thread's own panel, recut as a shorter one, which leaves room for a run of strips."""
    space = scratch_panel(width, PANEL_ROWS + RUN)
    flat, cut = space.reshape(-1), len(space) * (PANEL_ROWS + SKEW)
    return flat[:cut].reshape(len(space), -1), flat[cut : cut + inputs * RUN].reshape(-1, STRIP)


@routine
def centre_run(
    panel: Floats, start: int, count: int, inputs: int, origin: Floats, mean: Floats, strips: Floats
) -> None:
    """Centre `count` strips of rows into `strips`, where they lie in the order that they are read."""
    for j in range(inputs):
        far, near = splat(origin[j]), splat(mean[j])
        for n in range(count):
            x = load_strip(panel, 1 + j, start + n * STRIP)
            centred = x[0] - far - near, x[1] - far - near, x[2] - far - near
            store_strip(strips, n * inputs + j, variable(0), centred)


@inline
def _add_square(sums: Strip, a: Strip, offset: float) -> Strip:
    by = splat(offset)
    moved = a[0] + by, a[1] + by, a[2] + by
    return add_products(sums, moved, moved)


@routine
def _sum_squares(
    panel: Floats, first: int, rows: int, maps: Maps, strips: Floats, shares: Array, out: Floats
) -> None:
    """Add the squared lengths of a panel that starts at row `first`, in whole strips. Meanwhile,
    fetch the next panel."""
    origin, mean, tiles, depths, offsets = maps
    inputs, each = tiles.shape[1], tiles.shape[0] // out.shape[0]
    later, turn = first + PANEL_ROWS, 0
    for start in range(0, rows, RUN):
        count = RUN // STRIP if start + RUN <= rows else (rows - start - 1) // STRIP + 1
        centre_run(panel, start, count, inputs, origin, mean, strips)
        for k in range(out.shape[0]):
            for b in range(k * each, (k + 1) * each):
                for n in range(count):
                    if inputs >= _FEWEST_TO_FETCH:
                        address, stride = to_fetch(shares, turn, _TURNS, later, _FETCHES * LANES)
                        for line in range(_FETCHES):
                            prefetch(address + line * stride)
                        turn += 1
                    outputs = tile_times_strip(tiles, b, depths[b], strips, n * inputs, 0)
                    at = first + start + n * STRIP
                    squares = load_strip(out, k, at)
                    squares = _add_square(squares, outputs[0], offsets[uintp(b), 0])
                    squares = _add_square(squares, outputs[1], offsets[uintp(b), 1])
                    squares = _add_square(squares, outputs[2], offsets[uintp(b), 2])
                    squares = _add_square(squares, outputs[3], offsets[uintp(b), 3])
                    store_strip(out, k, at, squares)


@early_kernel
def _write_lengths(
    table: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    strips: Floats,
    maps: Maps,
    shares: Array,
    out: Floats,
) -> None:
    share_out(table, rows, variable(PANEL_ROWS), shares)
    for start in range(0, rows, PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < rows else rows - start
        kept = load_panel(table, weights, start, count, panel)[0]
        _sum_squares(panel, start, count, maps, strips, shares, out)
        for i in range(count if kept < count else 0):
            for k in range(0 if panel[0, i] > 0 else out.shape[0]):
                out[k, start + i] = np.nan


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


def packed_each(matrices: Floats) -> tuple[Floats, Array]:
    """Several matrices `packed`, one after another."""
    tiles, depths = zip(*map(packed, matrices), strict=True)
    return np.concatenate(tiles), np.concatenate(depths)


class Lengths:
    """‖offset + matrixᵀ(x - origin - mean)‖², shape (matrices, rows), for a dense block, and NaN
    where a row is left out. The matrices are packed once, for any number of blocks and threads."""

    def __init__(self, origin: Floats, mean: Floats, matrices: Floats, offsets: Floats) -> None:
        self.matrices, self.offsets = matrices, offsets
        tiles, depths = packed_each(matrices)
        filled = np.zeros((len(offsets), TILE * len(tiles) // len(offsets)))
        filled[:, filled.shape[1] - offsets.shape[1] :] = offsets
        self.maps: Maps = origin.copy(), mean.copy(), tiles, depths, filled.reshape(-1, TILE)
        # What a row costs, in values that are only read.
        self.work = 3 * matrices.shape[1] + int(depths.sum()) / 2

    def __call__(self, block: Block) -> Floats:
        layout, out = layout_of(block), np.zeros((len(self.offsets), block.rows + STRIP))
        room = panel_and_strips(layout.width, self.matrices.shape[1])
        reading = layout.table, layout.weights, block.rows
        _write_lengths(*reading, *room, self.maps, blank_shares(layout.width), out)
        return out[:, : block.rows]


def dense_lengths(block: Block, origin: Floats, mean: Floats, matrix: Floats) -> Floats:
    """`Lengths` of one block, for one matrix."""
    return Lengths(origin, mean, matrix[None], np.zeros((1, matrix.shape[1])))(block)[0]


class Multiplier:
    """`matrix`ᵀ @ columns, for many chunks of finite values. The zeros of an upper triangle cost
    nothing. Each result is overwritten by the next, so a thread needs a multiplier of its own."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix, self._blank, self._out = matrix, -matrix.shape[1] % TILE, np.empty((0, 0))
        self._tiles, self._depths = packed(matrix)

    def __call__(self, columns: Floats) -> Floats:
        return self._product(columns, 0, len(self._tiles))

    def in_bands(self, columns: Floats) -> Iterator[Floats]:
        """The result, a few outputs at a time, so that it stays in the cache."""
        step = _BAND // TILE
        for first in range(0, len(self._tiles), step):
            yield self._product(columns, first, first + step)

    def _product(self, columns: Floats, first: int, end: int) -> Floats:
        """The outputs of the tiles from `first` to `end`."""
        tiles, depths, rows = self._tiles[first:end], self._depths[first:end], columns.shape[1]
        height, place = TILE * len(tiles), TILE * first - self._blank
        if self._out.shape[0] < height or self._out.shape[1] < rows:
            self._out = aligned(height, -(-rows // 8) * 8 + SKEW)
        blank = max(-place, 0)
        out = self._out[blank:height, :rows]
        contiguous = columns.strides[1] == columns.itemsize
        if contiguous and rows >= STRIP and len(columns) <= MOST_INPUTS:
            multiply_packed(tiles, depths, columns, rows, self._out)
            return out
        matrix, depths = (
            self._matrix[:, place + blank : place + height],
            depths.repeat(TILE)[blank:],
        )
        for start in range(0, len(out), _BAND):
            band = slice(start, start + _BAND)
            depth = depths[band].max()
            np.matmul(matrix[:depth, band].T, columns[:depth], out=out[band])
        return out
