"""Products of double-double wide vectors, and a choice in each lane, for work on several fits at once."""

from typing import Any

from numba.extending import intrinsic

from leastwise.kernels.arrays import Floats
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import inline
from leastwise.kernels.simd import Vector, fma
from leastwise.kernels.wide import load, splat, store

type Pair = tuple[Any, Any]  # The high and the low part.

HEADROOM = 2.5  # Any factor over two would do.


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, which NaN is not, and `otherwise` in the rest."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return a(a, a, a, a), code


@inline
def is_less(a: Vector, b: Vector) -> Vector:
    """One where a < b, and zero elsewhere."""
    return if_less(a, b, splat(1.0), splat(0.0))


@inline
def load_pair(array: Floats, row: int, column: int) -> Pair:
    """The pair whose low part lies in the row after its high part."""
    return load(array, row, column), load(array, row + 1, column)


@inline
def store_pair(array: Floats, row: int, column: int, pair: Pair) -> None:
    store(array, row, column, pair[0])
    store(array, row + 1, column, pair[1])


@inline
def times(a: Pair, b: Pair) -> Pair:
    """a·b."""
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high)))


@inline
def plus_product(total: Pair, a: Pair, b: Pair) -> Pair:
    """total + a·b."""
    product, product_low = times(a, b)
    high, low = two_sum(total[0], product)
    low = low + (total[1] + product_low)
    # If the high parts cancelled, this may leave the low part a rounding out: ε² of the terms.
    rounded = high + low
    return rounded, low - (rounded - high)


@inline
def plus_small_product(total: Pair, a: Pair, b: Pair) -> Pair:
    """total + a·b in half the work, if a·b is smaller than the total both before and after.

    The high part then changes by an exact difference. An inner product gets that by starting from
    an offset of `HEADROOM` times its two vectors' lengths, which no partial sum can exceed.
    """
    high = fma(a[0], b[0], total[0])
    return high, total[1] + fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], total[0] - high)))


@inline
def negated(a: Pair) -> Pair:
    return -a[0], -a[1]


@inline
def reciprocal(a: Pair) -> Pair:
    """1 / a, of vectors."""
    one = splat(1.0)
    guess = one / a[0]
    return guess, guess * (fma(-guess, a[0], one) - guess * a[1])
