"""Numbers held as the sum of two float64s, good to about 32 digits. For scalars and vectors."""

from typing import Any

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel, inline
from leastwise.kernels.simd import fma


@inline
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b rounded, and exactly what the rounding lost."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@inline
def add(high: Any, low: Any, other_high: Any, other_low: Any) -> tuple[Any, Any]:
    """The sum of two double-doubles."""
    rounded, lost = two_sum(high, other_high)
    return two_sum(rounded, lost + (low + other_low))


@inline
def add_product(high: Any, low: Any, a: Any, b_high: Any, b_low: Any) -> tuple[Any, Any]:
    """(high + low) + a·(b_high + b_low). The low part is left to grow: `two_sum` tidies it."""
    # This is `two_sum`, with the product's own rounding and its part of the sum's in one step.
    rounded = high + a * b_high
    part = rounded - high
    return rounded, low + ((high - (rounded - part)) + fma(a, b_low, fma(a, b_high, -part)))


@inline
def divide(high: float, low: float, divisor: float) -> tuple[float, float]:
    """(high + low) / divisor."""
    quotient = high / divisor
    return two_sum(quotient, (fma(-quotient, divisor, high) + low) / divisor)


@early_kernel
def _add_into(total: Floats, other: Floats) -> None:
    for n in range(total.shape[1]):
        total[0, n], total[1, n] = add(total[0, n], total[1, n], other[0, n], other[1, n])


def added(first: Floats, second: Floats) -> Floats:
    """The sum of two arrays whose first axis is (high, low)."""
    result = first.copy()
    _add_into(result.reshape(2, -1), np.ascontiguousarray(second).reshape(2, -1))
    return result
