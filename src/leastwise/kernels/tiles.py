"""Four columns of a panel against four others, held in registers: the inner loops of the package."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.memory import prefetch
from leastwise.kernels.simd import LANES, Vector, add_totals, fma, load, splat, store

TILE = 4
# A tile's sixteen sums and their operands need 32 registers. With 16, half a tile is held at a time.
HELD = TILE if LANES == 8 else TILE // 2
type Quad = tuple[Vector, Vector, Vector, Vector]
type Square = tuple[Quad, Quad, Quad, Quad]
# An address to prefetch, and how far it moves with each vector of rows.
type Fetch = tuple[int | np.int64, int]


def whole_tiles(columns: int) -> int:
    """`columns` rounded up to whole tiles."""
    return -(-columns // TILE) * TILE


@inline
def load_quad(panel: Floats, j: int, i: int) -> Quad:
    """Rows from i of four columns from j."""
    return load(panel, j, i), load(panel, j + 1, i), load(panel, j + 2, i), load(panel, j + 3, i)


@inline
def add_scaled(sums: Quad, a: Vector, b: Quad) -> Quad:
    """sums + a·b."""
    return (
        fma(a, b[0], sums[0]), fma(a, b[1], sums[1]), fma(a, b[2], sums[2]), fma(a, b[3], sums[3])
    )  # fmt: skip


@inline
def _products(panel: Floats, a: int, b: int, rows: int, fetch: Fetch, more: Fetch) -> Square:
    """Lanes that add up to panel[a + m] · panel[b + n] in place [n][m], for n below HELD."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    address, other = fetch[0], more[0]
    for i in range(0, rows, LANES):
        prefetch(address)
        address, other = address + fetch[1], other + more[1]
        left = load_quad(panel, a, i)
        first = add_scaled(first, load(panel, b, i), left)
        second = add_scaled(second, load(panel, b + 1, i), left)
        if HELD == TILE:
            prefetch(other)
            third = add_scaled(third, load(panel, b + 2, i), left)
            fourth = add_scaled(fourth, load(panel, b + 3, i), left)
    return first, second, third, fourth


@routine
def add_products(
    panel: Floats, a: int, b: int, rows: int, out: Floats, out_row: int, out_column: int
) -> None:
    """out[out_row + m, out_column + n] += panel[a + m] · panel[b + n], for m and n below four."""
    idle = np.int64(panel.ctypes.data), 0
    add_while_fetching(panel, a, b, b + TILE, rows, out, out_row, out_column, (idle, idle))


@inline
def add_while_fetching(
    panel: Floats,
    a: int,
    b: int,
    end: int,
    rows: int,
    out: Floats,
    out_row: int,
    out_column: int,
    fetches: tuple[Fetch, Fetch],
) -> None:
    """`add_products`, with two runs of memory asked for meanwhile. Columns from `end` are zero."""
    first, second, third, fourth = _products(panel, a, b, rows, fetches[0], fetches[1])
    if HELD < TILE and b + HELD < end:
        third, fourth, _, _ = _products(panel, a, b + HELD, rows, fetches[1], fetches[1])
    add_totals(out, out_row, out_column, (first[0], second[0], third[0], fourth[0]))
    add_totals(out, out_row + 1, out_column, (first[1], second[1], third[1], fourth[1]))
    add_totals(out, out_row + 2, out_column, (first[2], second[2], third[2], fourth[2]))
    add_totals(out, out_row + 3, out_column, (first[3], second[3], third[3], fourth[3]))


@inline
def add_own_products(
    panel: Floats, a: int, rows: int, out: Floats, fetches: tuple[Fetch, Fetch]
) -> None:
    """`add_while_fetching` for a tile on the diagonal, whose ten upper sums always fit."""
    zero = s00 = s01 = s02 = s03 = s11 = s12 = s13 = s22 = s23 = s33 = splat(0.0)
    (address, stride), (other, other_stride) = fetches
    for i in range(0, rows, LANES):
        prefetch(address)
        prefetch(other)
        address, other = address + stride, other + other_stride
        x0, x1, x2, x3 = load_quad(panel, a, i)
        s00, s01, s02, s03 = add_scaled((s00, s01, s02, s03), x0, (x0, x1, x2, x3))
        s11, s12, s13 = fma(x1, x1, s11), fma(x1, x2, s12), fma(x1, x3, s13)
        s22, s23, s33 = fma(x2, x2, s22), fma(x2, x3, s23), fma(x3, x3, s33)
    add_totals(out, a, a, (s00, s01, s02, s03))
    add_totals(out, a + 1, a, (zero, s11, s12, s13))
    add_totals(out, a + 2, a, (zero, zero, s22, s23))
    add_totals(out, a + 3, a, (zero, zero, zero, s33))


@inline
def _splat_column(matrix: Floats, n: int) -> Quad:
    return splat(matrix[0, n]), splat(matrix[1, n]), splat(matrix[2, n]), splat(matrix[3, n])


@inline
def _add_combination(panel: Floats, j: int, i: int, multiples: Quad, columns: Quad) -> None:
    sums = fma(multiples[1], columns[1], fma(multiples[0], columns[0], load(panel, j, i)))
    store(panel, j, i, fma(multiples[3], columns[3], fma(multiples[2], columns[2], sums)))


@routine
def add_multiples(panel: Floats, a: int, b: int, rows: int, multiples: Floats) -> None:
    """panel[b + n] += Σ multiples[m, n] · panel[a + m], for m and n below four."""
    for n in range(0, TILE, HELD):
        first, second = _splat_column(multiples, n), _splat_column(multiples, n + 1)
        third = _splat_column(multiples, n + HELD - 2)  # With half a tile, unused but in range.
        fourth = _splat_column(multiples, n + HELD - 1)
        for i in range(0, rows, LANES):
            left = load_quad(panel, a, i)
            _add_combination(panel, b + n, i, first, left)
            _add_combination(panel, b + n + 1, i, second, left)
            if HELD == TILE:
                _add_combination(panel, b + 2, i, third, left)
                _add_combination(panel, b + 3, i, fourth, left)
