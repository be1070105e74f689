"""The rows' part in the search for a quantile of y: sums over those outside a bracket, and a sample
of those inside. See `baseline`."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import routine
from leastwise.kernels.simd import LANES, fma, greater, load, splat, total
from leastwise.rows.panel import padded

# Entries of `sums`: the weights of y < low, y ≤ low, y ≥ high and y > high, and Σ w·ρ(y - c).
UNDER, UP_TO_LOW, FROM_HIGH, OVER, EXCESS = range(5)
_DRAWN, _SKIPPED = range(2)


class Bracket(NamedTuple):
    """A row strictly inside is drawn with a chance of `rate` + `weight_rate`·w."""

    low: float
    high: float
    q: float
    rate: float
    weight_rate: float
    seed: int


NO_BRACKET = Bracket(0.0, 0.0, 0.5, 0.0, 0.0, 0)


class Clipped(NamedTuple):
    """Sums over the rows outside, and the y, weight and chance of those drawn from inside."""

    sums: Floats
    inside: list[Floats]
    skipped: int


class Clipping(NamedTuple):
    """Where a kernel writes a block's part."""

    sums: Floats
    inside: Floats
    counters: Array

    def result(self) -> Clipped:
        drawn, skipped = self.counters.tolist()
        return Clipped(self.sums, [self.inside[:drawn].copy()], skipped)


def clipping_for(rows: int) -> Clipping:
    """Room for this many rows."""
    return Clipping(np.zeros(5), np.empty((rows, 3)), np.zeros(2, np.int64))


@intrinsic
def if_less(typing: Any, a: Any, b: Any, value: Any) -> Any:
    """`value` in the lanes where a < b, and zero in the others."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, value = arguments
        return builder.select(builder.fcmp_ordered("<", a, b), value, value.type(None))

    return a(a, a, a), code


@routine
def clip_panel(
    panel: Floats, y: int, rows: int, position: int, bracket: Bracket, out: Clipping
) -> None:
    """Add a loaded panel, whose column `y` is the response."""
    (low, high, q, rate, weight_rate, seed), (sums, inside, counters) = bracket, out
    under = up_to_low = from_high = over = excess = zero = splat(0.0)
    for i in range(0, padded(rows), LANES):
        values, weights = load(panel, y, i), load(panel, 0, i)
        past_low, past_high = values - splat(low), values - splat(high)
        under = under + if_less(past_low, zero, weights)
        up_to_low = up_to_low + (weights - if_less(zero, past_low, weights))
        from_high = from_high + (weights - if_less(past_high, zero, weights))
        over = over + if_less(zero, past_high, weights)
        loss = greater(greater(splat(q) * past_high, splat(q - 1) * past_low), zero)
        excess = fma(weights, loss, excess)
    sums[UNDER] += total(under)
    sums[UP_TO_LOW] += total(up_to_low)
    sums[FROM_HIGH] += total(from_high)
    sums[OVER] += total(over)
    sums[EXCESS] += total(excess)
    for i in range(rows):
        value = panel[y, i]
        # One test that seldom holds is foreseen better than two that hold for half the rows.
        if greater(low - value, value - high) < 0 and panel[0, i] > 0:
            chance = min(rate + weight_rate * panel[0, i], 1.0)
            if chance < 1 and uniform(position + i, seed) >= chance:
                counters[_SKIPPED] += 1
            else:
                n = counters[_DRAWN]
                inside[n, 0], inside[n, 1], inside[n, 2] = value, panel[0, i], chance
                counters[_DRAWN] += 1
