"""The pass that closes in on a weighted quantile of y, and finds the loss about it.

For any m between low and high, ρ(y - m) = ρ(y - c) + ρ(c - m), where c is y clipped to that
bracket. So the rows outside it need only be summed.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import greater
from leastwise.rows.block import Block
from leastwise.rows.panel import chunks, layout_of

# Entries of `sums`: the weights of y < low, y ≤ low, y ≥ high and y > high, and Σ w·ρ(y - c).
UNDER, UP_TO_LOW, FROM_HIGH, OVER, EXCESS = range(5)
_RUN = 1024  # Sums are made in runs of this many rows, to keep their rounding small.


class Bracket(NamedTuple):
    """A row strictly inside is drawn with a chance of `rate` + `weight_rate`·w."""

    low: float
    high: float
    q: float
    rate: float
    weight_rate: float
    seed: int


class Clipped(NamedTuple):
    """Sums over the rows outside, and the y, weight and chance of those drawn from inside."""

    sums: Floats
    inside: list[Floats]
    skipped: int

    def plus(self, other: Clipped) -> Clipped:
        """The same for both sets of rows."""
        return Clipped(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[operator]


@kernel
def _clip(
    y: Floats,
    weights: Floats,
    position: int,
    low: float,
    high: float,
    q: float,
    rate: float,
    weight_rate: float,
    seed: int,
    sums: Floats,
    inside: Floats,
) -> tuple[int, int]:
    count = skipped = 0
    for start in range(0, y.shape[0], _RUN):
        under = up_to_low = from_high = over = excess = 0.0
        for i in range(start, min(start + _RUN, y.shape[0])):
            value, weight = y[i], weights[i] if weights.shape[0] else 1.0
            if value != value:
                continue
            under += weight * (value < low)
            up_to_low += weight * (value <= low)
            from_high += weight * (value >= high)
            over += weight * (value > high)
            excess += weight * greater(greater(q * (value - high), (q - 1) * (value - low)), 0.0)
            if (low < value) & (value < high):
                chance = min(rate + weight_rate * weight, 1.0)
                if chance < 1 and uniform(position + i, seed) >= chance:
                    skipped += 1
                else:
                    inside[count, 0], inside[count, 1], inside[count, 2] = value, weight, chance
                    count += 1
        sums[UNDER] += under
        sums[UP_TO_LOW] += up_to_low
        sums[FROM_HIGH] += from_high
        sums[OVER] += over
        sums[EXCESS] += excess
    return count, skipped


def clipped(block: Block, y: Floats, bracket: Bracket) -> Clipped:
    """One block's part, given its y with NaN in the rows that are left out."""
    sums, inside = np.zeros(5), np.empty((len(y), 3))
    count, skipped = _clip(y, layout_of(block).weights, block.start, *bracket, sums, inside)
    return Clipped(sums, [inside[:count].copy()], skipped)


def read_clipped(block: Block, bracket: Bracket) -> Clipped:
    """One block's part, where no other pass has read y."""
    y = np.empty(block.rows)
    for rows, weights, columns in chunks(block):
        y[rows] = np.where(weights > 0, columns[-1], np.nan)
    return clipped(block, y, bracket)
