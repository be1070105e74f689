"""Large integers, such as nanoseconds, turned into floats without losing their last digits."""

from fractions import Fraction

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, divide, two_sum
from leastwise.kernels.jit import kernel

NO_TICKS = np.iinfo(np.int64).min  # A gap, as NumPy writes NaT.


@kernel
def _rebase(
    ticks: Array, upper: float, lower: float, part: float, divisor: float, high: Floats, low: Floats
) -> None:
    for i in range(ticks.shape[0]):
        # Each half of the difference is exact as a float.
        whole, rest = two_sum(((ticks[i] >> 32) - upper) * 2.0**32, (ticks[i] & 0xFFFFFFFF) - lower)
        whole, rest = add(whole, rest, -part, 0.0 * part)
        high[i], low[i] = divide(whole, rest, divisor)
        if ticks[i] == NO_TICKS:
            high[i] = np.nan


def rebase(ticks: Array, divisor: int, base: float) -> tuple[Floats, Floats]:
    """ticks / divisor - base, as its nearest float64 and the remainder."""
    anchor, part = divmod(Fraction(base) * divisor, 1)
    values, remainder = np.empty(len(ticks)), np.empty(len(ticks))
    if ticks.dtype == object:  # Python's integers, which have too many bits for the kernel.
        for i, tick in enumerate(ticks):
            exact = (tick - anchor - part) / divisor
            values[i] = high = float(exact)
            remainder[i] = exact - Fraction(high)
        values[ticks == NO_TICKS] = np.nan
        return values, remainder
    upper, lower = divmod(anchor, 2**32)
    ticks = np.array(ticks, np.int64)
    _rebase(ticks, float(upper), float(lower), float(part), float(divisor), values, remainder)
    return values, remainder
