"""Four columns of a panel against four others, held in registers: the inner loops of the package."""

from typing import TypeAlias

from leastwise.passes.block import Floats
from leastwise.passes.jit import inline, routine, variable
from leastwise.passes.simd import LANES, Vector, add_totals, fma, load, splat, store

TILE = 4
Quad: TypeAlias = tuple[Vector, Vector, Vector, Vector]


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
def _splat_row(matrix: Floats, i: int) -> Quad:
    return splat(matrix[i, 0]), splat(matrix[i, 1]), splat(matrix[i, 2]), splat(matrix[i, 3])


@routine
def add_products(
    panel: Floats, a: int, b: int, rows: int, out: Floats, out_row: int, out_column: int
) -> None:
    """out[out_row + m, out_column + n] += panel[a + m] · panel[b + n], for m and n below four."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for i in range(0, rows, LANES):
        left, right = load_quad(panel, a, i), load_quad(panel, b, i)
        first = add_scaled(first, left[0], right)
        second = add_scaled(second, left[1], right)
        third = add_scaled(third, left[2], right)
        fourth = add_scaled(fourth, left[3], right)
    add_totals(out, out_row, out_column, first)
    add_totals(out, out_row + 1, out_column, second)
    add_totals(out, out_row + 2, out_column, third)
    add_totals(out, out_row + 3, out_column, fourth)


@routine
def add_multiples(panel: Floats, a: int, b: int, rows: int, multiples: Floats) -> None:
    """panel[b + n] += Σ multiples[m, n] · panel[a + m], for m and n below four."""
    top = variable(0)
    first, second = _splat_row(multiples, top), _splat_row(multiples, top + 1)
    third, fourth = _splat_row(multiples, top + 2), _splat_row(multiples, top + 3)
    for i in range(0, rows, LANES):
        left = load_quad(panel, a, i)
        right = add_scaled(add_scaled(load_quad(panel, b, i), left[0], first), left[1], second)
        right = add_scaled(add_scaled(right, left[2], third), left[3], fourth)
        store(panel, b, i, right[0])
        store(panel, b + 1, i, right[1])
        store(panel, b + 2, i, right[2])
        store(panel, b + 3, i, right[3])
