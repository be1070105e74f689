"""Products and differences of parts of rows: the inner loops of the lasso and of PLS."""

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.simd import LANES, fma, load, splat, store, total

type _Four[T] = tuple[T, T, T, T]


@inline
def subtract_row(
    out: Floats, into: int, matrix: Floats, row: int, first: int, end: int, multiple: float
) -> None:
    """out[into, first:end] -= multiple · matrix[row, first:end]."""
    whole, factor = first + (end - first) // LANES * LANES, splat(-multiple)
    for j in range(first, whole, LANES):
        store(out, into, j, fma(factor, load(matrix, row, j), load(out, into, j)))
    for j in range(whole, end):
        out[into, j] = fma(-multiple, matrix[row, j], out[into, j])


@inline
def subtract_rows(
    out: Floats,
    into: int,
    matrix: Floats,
    rows: _Four[int],
    first: int,
    end: int,
    multiples: _Four[float],
) -> None:
    """`subtract_row` for four rows, which then share each load and store of the result."""
    whole = first + (end - first) // LANES * LANES
    a, b = splat(-multiples[0]), splat(-multiples[1])
    c, d = splat(-multiples[2]), splat(-multiples[3])
    for j in range(first, whole, LANES):
        rest = fma(a, load(matrix, rows[0], j), load(out, into, j))
        rest = fma(c, load(matrix, rows[2], j), fma(b, load(matrix, rows[1], j), rest))
        store(out, into, j, fma(d, load(matrix, rows[3], j), rest))
    for j in range(whole, end):
        for n in range(4):
            out[into, j] = fma(-multiples[n], matrix[rows[n], j], out[into, j])


@routine
def dot(matrix: Floats, row: int, other: Floats, other_row: int, first: int, end: int) -> float:
    """matrix[row, first:end] · other[other_row, first:end]."""
    whole = end - (end - first) // (2 * LANES) * 2 * LANES
    even = odd = splat(0.0)
    for j in range(whole, end, 2 * LANES):
        even = fma(load(matrix, row, j), load(other, other_row, j), even)
        odd = fma(load(matrix, row, j + LANES), load(other, other_row, j + LANES), odd)
    result = total(even + odd)
    for j in range(first, whole):
        result += matrix[row, j] * other[other_row, j]
    return result
