"""Matrix arithmetic for kernels, which cannot call BLAS.

A matrix of `columns` has a row for each term, padded with zeros to whole vectors.
"""

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.simd import LANES, add_totals, fma, load, splat, store, total
from leastwise.kernels.tiles import TILE, add_products, add_scaled, load_quad

RUN = 1024  # Sums are made in runs of this many rows, to keep their rounding small.
PANEL_ROWS = 96  # So many rows stay in the cache, even with hundreds of terms.


@inline
def clear(out: Floats, row: int) -> None:
    """Fill a row with zeros."""
    for i in range(0, out.shape[1], LANES):
        store(out, row, i, splat(0.0))


@routine
def add_combination(
    multiples: Floats, columns: Floats, start: int, stop: int, out: Floats, row: int
) -> None:
    """out[row] += multiples @ columns, from `start` to `stop`. Few multiples use the first columns."""
    tiled = multiples.shape[0] // TILE * TILE
    for j in range(0, tiled, TILE):
        a, b = splat(multiples[j]), splat(multiples[j + 1])
        c, d = splat(multiples[j + 2]), splat(multiples[j + 3])
        for i in range(start, stop, LANES):
            first, second, third, fourth = load_quad(columns, j, i)
            sums = fma(b, second, fma(a, first, load(out, row, i)))
            store(out, row, i, fma(d, fourth, fma(c, third, sums)))
    for j in range(tiled, multiples.shape[0]):
        a = splat(multiples[j])
        for i in range(start, stop, LANES):
            store(out, row, i, fma(a, load(columns, j, i), load(out, row, i)))


@routine
def write_combination(multiples: Floats, columns: Floats, out: Floats, row: int) -> None:
    """out[row] = multiples @ columns."""
    clear(out, row)
    for start in range(0, out.shape[1], RUN):
        stop = start + RUN if start + RUN < out.shape[1] else out.shape[1]
        add_combination(multiples, columns, start, stop, out, row)


@routine
def add_dots(columns: Floats, values: Floats, row: int, out: Floats, out_row: int) -> None:
    """out[out_row] += columns @ values[row]."""
    (terms, size), zero = columns.shape, splat(0.0)
    tiled = terms // TILE * TILE
    for start in range(0, size, RUN):
        stop = start + RUN if start + RUN < size else size
        for j in range(0, tiled, TILE):
            sums = zero, zero, zero, zero
            for i in range(start, stop, LANES):
                sums = add_scaled(sums, load(values, row, i), load_quad(columns, j, i))
            add_totals(out, out_row, j, sums)
        for j in range(tiled, terms):
            lanes = zero
            for i in range(start, stop, LANES):
                lanes = fma(load(values, row, i), load(columns, j, i), lanes)
            out[out_row, j] += total(lanes)


@routine
def write_products(columns: Floats, roots: Floats, row: int, panel: Floats, out: Floats) -> None:
    """The lower triangle of the columns' Gram matrix, with the weights roots[row]². `panel` and `out`
    have a row for each term, up to whole tiles."""
    (terms, size), step = columns.shape, panel.shape[1]
    for a in range(terms):
        for b in range(a + 1):
            out[a, b] = 0.0
    for start in range(0, size, step):
        count = step if start + step < size else size - start
        for j in range(terms):
            for i in range(0, count, LANES):
                store(panel, j, i, load(columns, j, start + i) * load(roots, row, start + i))
        for a in range(0, terms, TILE):
            for b in range(0, a + 1, TILE):
                add_products(panel, a, b, count, out, a, b)
