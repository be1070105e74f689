"""A small matrix times a chunk of columns. BLAS would spend half the time repacking the chunk."""

import numpy as np

from leastwise.passes.block import Array, Floats
from leastwise.passes.jit import inline, kernel
from leastwise.passes.panel import SKEW, aligned
from leastwise.passes.simd import LANES, load, splat, store
from leastwise.passes.tiles import TILE, Quad, add_scaled, whole_tiles

_STRIP = TILE * LANES
# Past this many inputs a strip leaves the first-level cache, and repacking pays.
_MOST_INPUTS = 160
_BAND = 128  # Outputs for each call of BLAS.


@inline
def _store_strip(out: Floats, j: int, i: int, strip: Quad) -> None:
    store(out, j, i, strip[0])
    store(out, j, i + LANES, strip[1])
    store(out, j, i + 2 * LANES, strip[2])
    store(out, j, i + 3 * LANES, strip[3])


@kernel
def _multiply(tiles: Floats, depths: Array, columns: Floats, rows: int, out: Floats) -> None:
    zero = splat(0.0)
    for i in range(0, rows, _STRIP):
        for b in range(tiles.shape[0]):
            first = second = third = fourth = (zero, zero, zero, zero)
            for j in range(depths[b]):
                near = load(columns, j, i), load(columns, j, i + LANES)
                strip = near + (load(columns, j, i + 2 * LANES), load(columns, j, i + 3 * LANES))  # noqa: RUF005
                first = add_scaled(first, splat(tiles[b, j, 0]), strip)
                second = add_scaled(second, splat(tiles[b, j, 1]), strip)
                third = add_scaled(third, splat(tiles[b, j, 2]), strip)
                fourth = add_scaled(fourth, splat(tiles[b, j, 3]), strip)
            _store_strip(out, TILE * b, i, first)
            _store_strip(out, TILE * b + 1, i, second)
            _store_strip(out, TILE * b + 2, i, third)
            _store_strip(out, TILE * b + 3, i, fourth)


@kernel
def _pack(matrix: Floats, tiles: Floats, depths: Array) -> None:
    for j in range(matrix.shape[0]):
        for n in range(matrix.shape[1]):
            if matrix[j, n] != 0:
                tiles[n // TILE, j, n % TILE], depths[n // TILE] = matrix[j, n], j + 1


class Multiplier:
    """`matrix`ᵀ @ columns, for many chunks of finite values. The zeros of an upper triangle cost
    nothing. Each result is overwritten by the next, so a thread needs a multiplier of its own."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix, (inputs, self._outputs) = np.ascontiguousarray(matrix), matrix.shape
        self._out, count = np.empty((0, 0)), whole_tiles(self._outputs) // TILE
        self._tiles, self._depths = np.zeros((count, inputs, TILE)), np.zeros(count, np.int64)
        _pack(self._matrix, self._tiles, self._depths)

    def __call__(self, columns: Floats) -> Floats:
        rows = columns.shape[1]
        if self._out.shape[1] < rows or not self._out.size:
            self._out = aligned(whole_tiles(self._outputs), -(-rows // 8) * 8 + SKEW)
        packed = len(columns) <= _MOST_INPUTS and columns.strides[1] == columns.itemsize
        whole, out = packed * (rows - rows % _STRIP), self._out[: self._outputs, :rows]
        if whole:
            _multiply(self._tiles, self._depths, columns, whole, self._out)
        for first in range(0, self._outputs if whole < rows else 0, _BAND):
            band = slice(first, first + _BAND)
            depth = self._depths[first // TILE : (first + _BAND) // TILE].max()
            np.matmul(self._matrix[:depth, band].T, columns[:depth, whole:], out=out[band, whole:])
        return out
