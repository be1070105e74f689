"""Preparing a panel for products: shifted near its means, weighted, and surveyed on the way."""

import math
from functools import lru_cache

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.memory import bits_of
from leastwise.kernels.simd import (
    LANES,
    floor,
    fma,
    greater,
    lane,
    lesser,
    load,
    root,
    splat,
    store,
    total,
)
from leastwise.kernels.tiles import TILE
from leastwise.rows.panel import load_panel, padded

# Rows of a survey, which has one entry for each column of [X y]. FRACTION stays zero for whole
# numbers. An ORIGIN of NaN is yet to be chosen, and MEAN is measured from it. Shifted values are
# multiplied by UNIT. SQUARED is the norm of what went through a Gram matrix, and so was rounded
# as a square. Columns that are not centred have their mean in AVERAGE, and zero in MEAN.
LOW, HIGH, FRACTION, ORIGIN, UNIT, MEAN, SQUARED, AVERAGE = range(8)
# Entries of a kernel's counters. CHECKSUM adds up the bits of y, so that it ignores the order of rows.
# ORDER is a polynomial in ORDER_BASE, with a coefficient for each row's y and weight.
KEPT, BROKEN, CHECKSUM, ORDER = range(4)
COUNTERS = 4
# Modulo this prime, with a base that generates it, another order goes unnoticed once in two million.
# It is small enough for a panel's products with 32-bit coefficients to be summed in 64 bits.
ORDER_PRIME, ORDER_BASE = 2**21 - 9, 1_296_103
# The base's powers, from one that no panel's length reaches down to zero.
_POWERS = np.array([pow(ORDER_BASE, n, ORDER_PRIME) for n in range(1024, -1, -1)], np.uint32)
_BITS_OF_ONE = int(np.float64(1).view(np.int64))
# Columns within this factor of one can be squared, weighted and summed without leaving the range.
SAFE_SIZE = 1e50


@lru_cache(maxsize=16)
def blank_survey(width: int, centred: bool) -> Floats:
    """The survey of no rows. Copy it before use."""
    column = [np.inf, -np.inf, 0.0, np.nan if centred else 0.0, 1.0, 0.0, 0.0, 0.0]
    return np.repeat(np.array(column)[:, None], width, axis=1)


def safe_units(survey: Floats) -> Floats:
    """Powers of two that bring each column into the range where squares are safe."""
    size = np.maximum(survey[HIGH], -survey[LOW])
    safe = (size < SAFE_SIZE) & (size > 1 / SAFE_SIZE)
    return np.where(safe, 1.0, np.ldexp(1.0, -np.frexp(size)[1].clip(-1000, 1000)))


@routine
def _typical_value(panel: Floats, j: int, rows: int) -> float:
    """The value nearest the column's mean. Shifting by it keeps integers whole, constants zero."""
    weights = moments = splat(0.0)
    for i in range(0, rows, LANES):
        weights = weights + load(panel, 0, i)
        moments = fma(load(panel, 0, i), load(panel, j, i), moments)
    mean, gaps = total(moments) / total(weights), splat(math.inf)
    for i in range(0, rows, LANES):
        gap = load(panel, j, i) - splat(mean)
        gaps = lesser(greater(gap, -gap), gaps)
    least = lane(gaps, 0)
    for n in range(1, LANES):
        least = lesser(least, lane(gaps, n))
    for i in range(rows):
        if abs(panel[j, i] - mean) == least:
            return panel[j, i]
    return panel[j, 0]  # The mean overflowed.


@inline
def fingerprint(value: float) -> int:
    """A value's part in a checksum. Zero has none."""
    bits = bits_of(value + 0.0)
    return bits ^ (bits >> 32)


@inline
def row_fingerprint(value: float, weight: float) -> int:
    """A row's coefficient in ORDER. At weight one it shares all its work with `fingerprint`."""
    bits = bits_of(value + 0.0) ^ ((bits_of(weight) ^ _BITS_OF_ONE) << 1)
    return (bits ^ (bits >> 32)) & 0xFFFFFFFF


@inline
def _kept_run(panel: Floats, start: int, rows: int) -> int:
    """How many rows from `start` are kept, up to the first that is not."""
    end = start
    while end + LANES <= rows:
        weights, all_kept = load(panel, 0, end), True
        for n in range(LANES):
            all_kept &= lane(weights, n) > 0
        if not all_kept:
            break
        end += LANES
    while end < rows and panel[0, end] > 0:
        end += 1
    return end - start


@routine
def checksum_targets(
    panel: Floats,
    rows: int,
    kept: int,
    first: int,
    targets: int,
    counters: Array,
    weighted: bool = True,
) -> None:
    """Add the rows that are kept to CHECKSUM and, by their last target, to ORDER."""
    checksum, order, last = 0, 0, first + targets - 1
    for j in range(first, last):
        for i in range(rows):
            checksum += fingerprint(panel[j, i]) * (panel[0, i] > 0)
    start, place = 0, len(_POWERS) - kept
    while start < rows:  # A run of kept rows at a time, so that the loop is vectorised.
        count = rows if kept == rows else _kept_run(panel, start, rows)
        values, weights, powers = panel[last, start:], panel[0, start:], _POWERS[place:]
        for i in range(count):
            checksum += fingerprint(values[i])
            order += row_fingerprint(values[i], weights[i] if weighted else 1.0) * powers[i]
        start, place = start + count + 1, place + count
    counters[CHECKSUM] += checksum
    earlier = counters[ORDER] * _POWERS[len(_POWERS) - 1 - kept]
    counters[ORDER] = (earlier + order % ORDER_PRIME) % ORDER_PRIME


@routine
def prepare_panel(
    table: Array,
    weights: Floats,
    start: int,
    rows: int,
    panel: Floats,
    targets: int,
    survey: Floats,
    counters: Array,
) -> int:
    """Load √w·[1, (X y) - origin], with zeros up to whole tiles. Returns its padded length."""
    kept, broken = load_panel(table, weights, start, rows, panel)
    counters[KEPT] += kept
    counters[BROKEN] += broken
    if kept == 0:
        return 0
    width, length = survey.shape[1], padded(rows)
    weighted = weights.shape[0] > 0
    is_plain = not weighted and kept == length
    checksum_targets(panel, rows, kept, 1 + width - targets, targets, counters, weighted)
    for j in range(width):
        if math.isnan(survey[ORIGIN, j]):
            survey[ORIGIN, j] = _typical_value(panel, 1 + j, rows)
    if weighted:
        for i in range(0, length, LANES):
            store(panel, 0, i, root(load(panel, 0, i)))
    for j in range(width):
        origin, unit = splat(survey[ORIGIN, j]), splat(survey[UNIT, j])
        low, high = splat(survey[LOW, j]), splat(survey[HIGH, j])
        fraction = splat(survey[FRACTION, j])
        if is_plain and survey[UNIT, j] == 1 and survey[FRACTION, j] > 0:  # Half the work.
            for i in range(0, length, LANES):
                values = load(panel, 1 + j, i)
                low, high = lesser(low, values), greater(high, values)
                store(panel, 1 + j, i, values - origin)
        else:
            for i in range(0, length, LANES):
                values = load(panel, 1 + j, i)
                low, high = lesser(low, values), greater(high, values)
                fraction = greater(fraction, values - floor(values))
                store(panel, 1 + j, i, (values - origin) * unit * load(panel, 0, i))
        least, most, part = lane(low, 0), lane(high, 0), lane(fraction, 0)
        for n in range(1, LANES):
            least, most = lesser(least, lane(low, n)), greater(most, lane(high, n))
            part = greater(part, lane(fraction, n))
        survey[LOW, j], survey[HIGH, j], survey[FRACTION, j] = least, most, part
    for j in range(1 + width, (width + TILE) // TILE * TILE):
        for i in range(0, length, LANES):
            store(panel, j, i, splat(0.0))
    return length
