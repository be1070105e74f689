"""A small matrix times a chunk of columns. BLAS would spend half the time repacking the chunk."""

import numpy as np

from leastwise.passes.block import Floats
from leastwise.passes.jit import inline, kernel
from leastwise.passes.panel import SKEW, aligned
from leastwise.passes.simd import LANES, load, splat, store
from leastwise.passes.tiles import TILE, Quad, add_scaled, whole_tiles

_STRIP = TILE * LANES
# Past this many inputs a strip leaves the first-level cache, and repacking pays.
_MOST_INPUTS = 160


@inline
def _store_strip(out: Floats, j: int, i: int, strip: Quad) -> None:
    store(out, j, i, strip[0])
    store(out, j, i + LANES, strip[1])
    store(out, j, i + 2 * LANES, strip[2])
    store(out, j, i + 3 * LANES, strip[3])


@kernel
def _multiply(tiles: Floats, columns: Floats, rows: int, out: Floats) -> None:
    zero = splat(0.0)
    for i in range(0, rows, _STRIP):
        for b in range(tiles.shape[0]):
            first = second = third = fourth = (zero, zero, zero, zero)
            for j in range(tiles.shape[1]):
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


class Multiplier:
    """`matrix`ᵀ @ columns, for many chunks. Each result is overwritten by the next, so a thread
    needs a multiplier of its own."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix, (inputs, self._outputs) = matrix, matrix.shape
        self._out = np.empty((0, 0))
        if inputs <= _MOST_INPUTS:
            wide = np.zeros((inputs, whole_tiles(self._outputs)))
            wide[:, : self._outputs] = matrix
            self._tiles = wide.reshape(inputs, wide.shape[1] // TILE, TILE).swapaxes(0, 1).copy()

    def __call__(self, columns: Floats) -> Floats:
        inputs, rows = columns.shape
        if inputs > _MOST_INPUTS or rows < 8 * _STRIP or columns.strides[1] != columns.itemsize:
            return self._matrix.T @ columns
        if self._out.shape[1] < rows:
            self._out = aligned(whole_tiles(self._outputs), -(-rows // 8) * 8 + SKEW)
        whole, out = rows - rows % _STRIP, self._out[: self._outputs, :rows]
        _multiply(self._tiles, columns, whole, self._out)
        if whole < rows:
            out[:, whole:] = self._matrix.T @ columns[:, whole:]
        return out
