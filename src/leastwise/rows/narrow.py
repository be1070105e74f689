"""Residuals of one target from a few columns of floats, summed in registers where the rows lie.

The operations are those of `read_residuals`, in the same order, and so the bits are too.
"""

from numba import uintp

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add_product
from leastwise.kernels.jit import inline, kernel, variable
from leastwise.kernels.memory import FLOAT32, FLOAT64
from leastwise.kernels.scattered import strided_doubles, strided_singles
from leastwise.kernels.simd import LANES, Vector, fma, lane, splat, store, total
from leastwise.rows.layout import ADDRESS, COLUMN_STEP, COUNT, KIND, ROW_STEP, SIZE

# Sums from an anchor are quicker with more columns than these: in general, and if each is contiguous.
MOST_COLUMNS, _MOST_CONTIGUOUS = 12, 4


@inline
def _two_vectors(table: Array, i: int, apart: int, terms: Floats) -> tuple[Vector, Vector]:
    """The residuals of two vectors of rows, which start at row i and are `apart` by one or none."""
    first = second = splat(terms[1, 0]), splat(terms[2, 0])
    j = 1
    for n in range(table.shape[0]):
        address, step = table[n, ADDRESS] + i * table[n, ROW_STEP], apart * table[n, ROW_STEP]
        for _ in range(table[n, COUNT]):
            if table[n, KIND] == FLOAT64:
                a, b = strided_doubles(address, step), strided_doubles(address + LANES * step, step)
            else:
                a, b = strided_singles(address, step), strided_singles(address + LANES * step, step)
            at = uintp(j)
            shift, high, low = splat(terms[0, at]), splat(terms[1, at]), splat(terms[2, at])
            first = add_product(first[0], first[1], a - shift, high, low)
            second = add_product(second[0], second[1], b - shift, high, low)
            address, j = address + table[n, COLUMN_STEP], j + 1
    return first[0] + first[1], second[0] + second[1]


@kernel
def write_narrow(table: Array, terms: Floats, top: float, responses: bool, out: Floats) -> bool:
    """Write out[0] as residuals or, without `responses`, as `top` less those. `terms` has the origin
    and both parts of the multiple, for the constant and then for each column.

    Returns whether the columns suit it, and every result is finite.
    """
    suited = terms.shape[1] <= _MOST_CONTIGUOUS + 2
    for n in range(table.shape[0]):
        if table[n, KIND] != FLOAT64 and table[n, KIND] != FLOAT32:
            return False
        suited |= table[n, ROW_STEP] != table[n, SIZE]
    if not suited:
        return False
    rows, poison, zero = out.shape[1], splat(0.0), splat(0.0)
    whole = rows - rows % (2 * LANES)
    sign, start = (splat(1.0), zero) if responses else (splat(-1.0), splat(top))
    for i in range(0, whole, 2 * LANES):
        a, b = _two_vectors(table, i, variable(1), terms)
        store(out, 0, i, fma(a, sign, start))
        store(out, 0, i + LANES, fma(b, sign, start))
        poison = fma(a + b, zero, poison)
    for i in range(whole, rows):
        a = _two_vectors(table, i, variable(0), terms)[0]
        out[0, i], poison = lane(fma(a, sign, start), 0), fma(a, zero, poison)
    return total(poison) == 0
