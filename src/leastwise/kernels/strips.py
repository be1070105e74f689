"""The products of many columns, from rows that are packed into strips.

A strip holds LANES neighbouring columns, one row after another. Multiplying a row of three strips
by single values of a fourth keeps twelve sums in registers, and none needs adding across its lanes.
So the multipliers run nearer their peak than they do for a tile.
"""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline
from leastwise.kernels.memory import prefetch
from leastwise.kernels.simd import LANES, Vector, fma, load, splat, store
from leastwise.kernels.tiles import TILE, Fetch

# No sum runs over more rows than this, so rounding is no worse than in a tile.
ROWS = 64
SIDE_BY_SIDE = 3
type Three = tuple[Vector, Vector, Vector]


@inline
def _add_to(sums: Floats, i: int, j: int, values: Vector) -> None:
    store(sums, i, j, load(sums, i, j) + values)


@inline
def _value(strips: Floats, strip: int, place: int) -> Vector:
    return splat(strips[np.uint64(strip), np.uint64(place)])


@inline
def add_multiple(sums: Three, a: Vector, b: Three) -> Three:
    """sums + a·b."""
    return fma(a, b[0], sums[0]), fma(a, b[1], sums[1]), fma(a, b[2], sums[2])


@inline
def add_across(strips: Floats, row: int, first: int, sums: Floats, fetch: Fetch) -> None:
    """Add the products of four columns from `row` with three strips from `first`."""
    own, place, column, zero = row // LANES, row % LANES, first * LANES, splat(0.0)
    for n in range(TILE):  # With many columns, the sums have left the nearer caches.
        start = np.int64(sums.ctypes.data) + (row + n) * sums.strides[0] + 8 * column
        prefetch(start)
        prefetch(start + 8 * (SIDE_BY_SIDE * LANES - 1))
    s0 = s1 = s2 = s3 = (zero, zero, zero)
    address, stride = fetch
    for i in range(0, ROWS * LANES, LANES):
        prefetch(address)
        address += stride
        b = load(strips, first, i), load(strips, first + 1, i), load(strips, first + 2, i)
        s0 = add_multiple(s0, _value(strips, own, i + place), b)
        s1 = add_multiple(s1, _value(strips, own, i + place + 1), b)
        s2 = add_multiple(s2, _value(strips, own, i + place + 2), b)
        s3 = add_multiple(s3, _value(strips, own, i + place + 3), b)
    for n in range(SIDE_BY_SIDE):
        _add_to(sums, row, column + n * LANES, s0[n])
        _add_to(sums, row + 1, column + n * LANES, s1[n])
        _add_to(sums, row + 2, column + n * LANES, s2[n])
        _add_to(sums, row + 3, column + n * LANES, s3[n])


@inline
def _add_in_corner(sums: Three, strips: Floats, first: int, i: int, b: Vector, c: Vector) -> Three:
    upper, lower = _value(strips, first, i), _value(strips, first + 1, i)
    return fma(upper, b, sums[0]), fma(upper, c, sums[1]), fma(lower, c, sums[2])


@inline
def _add_corner_to(sums: Floats, i: int, j: int, values: Three) -> None:
    _add_to(sums, i, j, values[0])
    _add_to(sums, i, j + LANES, values[1])
    _add_to(sums, i + LANES, j + LANES, values[2])


@inline
def add_corner(strips: Floats, first: int, place: int, sums: Floats) -> None:
    """Add the upper products of two strips among themselves, for four columns of each."""
    row, column, zero = first * LANES + place, first * LANES, splat(0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero)
    for i in range(0, ROWS * LANES, LANES):
        b, c = load(strips, first, i), load(strips, first + 1, i)
        s0 = _add_in_corner(s0, strips, first, i + place, b, c)
        s1 = _add_in_corner(s1, strips, first, i + place + 1, b, c)
        s2 = _add_in_corner(s2, strips, first, i + place + 2, b, c)
        s3 = _add_in_corner(s3, strips, first, i + place + 3, b, c)
    _add_corner_to(sums, row, column, s0)
    _add_corner_to(sums, row + 1, column, s1)
    _add_corner_to(sums, row + 2, column, s2)
    _add_corner_to(sums, row + 3, column, s3)
