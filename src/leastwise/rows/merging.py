"""Merging the groups' records of sums, each of which is about an origin of its own."""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, two_sum
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.pairs import plus_product
from leastwise.rows.products import (
    LEAST,
    ORIGIN,
    ROWS,
    Sums,
    blank_sums,
    column_at,
    row_at,
    tally_at,
)


@routine
def _add_record(into: Floats, other: Floats, size: int, targets: int) -> None:
    """With δ between the origins, Σ w·(d + δ)(d + δ)ᵀ = Σ w·ddᵀ + δ·Σ w·dᵀ + Σ w·(d + δ)·δᵀ."""
    entries, origin = column_at(into, size, 0) // 2, column_at(into, size, ORIGIN)
    for a in range(size):
        others = min(a, size - targets)
        first = row_at(a, others)
        shift = two_sum(other[origin + a], -into[origin + a])
        moved = plus_product(
            (other[first], other[entries + first]), shift, (other[0], other[entries])
        )
        for n in range(first, first + others + 1):
            b = n - first if n < first + others else a
            mean = row_at(b, min(b, others))
            pair = plus_product(
                (other[n], other[entries + n]), shift, (other[mean], other[entries + mean])
            )
            high, low = plus_product(pair, two_sum(other[origin + b], -into[origin + b]), moved)
            into[n], into[entries + n] = add(into[n], into[entries + n], high, low)
    for n in range(column_at(into, size, LEAST), origin):
        into[n] = max(into[n], other[n])


@kernel
def _merge_into(out: Sums, places: Array, sums: Sums, size: int, targets: int) -> None:
    for n in range(places.shape[0]):
        into, other = out.records[places[n]], sums.records[n]
        tallies = tally_at(into, 0)
        if into[tallies + ROWS] == 0:
            for j in range(tallies):
                into[j] = other[j]
        elif other[tallies + ROWS] > 0:
            _add_record(into, other, size, targets)
        for j in range(tallies, into.shape[0]):
            into[j] += other[j]
        out.checksums[places[n]] += sums.checksums[n]


def merged_sums(
    size: int, targets: int, first: Sums, second: Sums, places: Array, count: int
) -> Sums:
    """The sums of `count` groups, among which those of `first` and then `second` have `places`."""
    out, split = blank_sums(count, size, targets), len(first.records)
    for own, sums in ((places[:split], first), (places[split:], second)):
        writable = Sums(*(np.require(part, None, ["C", "W"]) for part in sums))
        _merge_into(out, own, writable, size, targets)
    return out
