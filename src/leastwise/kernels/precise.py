"""Small linear algebra in double-double. An array's first axis is (high, low)."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.doubledouble import add_product, divide, two_sum
from leastwise.kernels.jit import inline, kernel

# What is left of a sum is only its rounding, if it is this small next to what cancelled.
CANCELLED = 1e-28


@inline
def _plus_product(
    high: float, low: float, a: float, a_low: float, b: float, b_low: float
) -> tuple[float, float]:
    rough, rest = add_product(high, low + a_low * b, a, b, b_low)
    rough, rest = two_sum(rough, rest)
    return (rough, rest) if abs(rough) > CANCELLED * abs(high) else (0.0, 0.0)


@kernel
def _add_rows(multiples: Floats, rows: Floats, high: Floats, low: Floats) -> None:
    for j in range(rows.shape[0]):
        multiple, multiple_low = multiples[0, j], multiples[1, j]
        for i in range(rows.shape[1] if multiple else 0):
            rough, rest = add_product(high[i], low[i], rows[j, i], multiple, multiple_low)
            high[i], low[i] = two_sum(rough, rest)


def widened(values: Floats) -> Floats:
    """Float64 values as double-doubles."""
    return np.array([values, np.zeros_like(values)])


def product(vector: Floats, matrix: Floats) -> Floats:
    """`vector` @ `matrix`."""
    result = widened(vector[0] @ matrix[1])
    _add_rows(np.ascontiguousarray(vector), np.ascontiguousarray(matrix[0]), result[0], result[1])
    return result


def applied(matrix: Floats, vector: Floats) -> Floats:
    """`matrix` @ `vector`."""
    return product(vector, matrix.transpose(0, 2, 1))


@kernel
def exchange(inverse: Floats, column: Floats, k: int) -> None:
    """Update a matrix's `inverse` for a new k-th column, given as `inverse` @ that column.

    Entries that cancel become exact zeros, so that unrelated rows stay unrelated at any size.
    """
    size, pivot = inverse.shape[1], column[0, k]
    for j in range(size):
        high, low = divide(inverse[0, k, j], inverse[1, k, j], pivot)
        inverse[0, k, j], inverse[1, k, j] = two_sum(high, low - high * (column[1, k] / pivot))
    for n in range(size):
        multiple, multiple_low = -column[0, n], -column[1, n]
        for j in range(size if n != k and multiple else 0):
            inverse[0, n, j], inverse[1, n, j] = _plus_product(
                inverse[0, n, j],
                inverse[1, n, j],
                multiple,
                multiple_low,
                inverse[0, k, j],
                inverse[1, k, j],
            )
