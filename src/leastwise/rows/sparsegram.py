"""The Gram matrix of sparse rows, in double-double.

Zeros cannot be shifted, so centring has to cancel afterwards, and 32 digits leave enough. They
also make its Cholesky factor as good as a QR factor, which would cost as much as dense rows do.

`high` and `low` have a column for each of [1 X y], and a row for each of [1 X]. One more row
holds each target's square, as products of two targets are never needed.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uintp

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import add, add_product, divide, two_sum
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store
from leastwise.rows.block import Block
from leastwise.rows.sparse import sparse_rows, survey_rows
from leastwise.rows.survey import AVERAGE, HIGH, LOW, MEAN, ORIGIN, UNIT, safe_units

# A pivot this small, next to its column's uncentred square, is only rounding.
_NO_PIVOT = 64 * EPSILON**2
# Centring may cancel a column's square to this share. Only very uneven weights take it further,
# and the rows are then read as dense, which lets every value be shifted first.
_LEAST_CENTRED_SHARE = 1e-8
# This many rows of the factor are finished together, so that each earlier row is read less often.
_BAND = 16


class Eliminated(NamedTuple):
    """Rows for [1 X] of a matrix over [1 X y], and what they leave of each target's square."""

    survey: Floats
    counters: Array
    rows: Floats
    squares: Floats


@kernel
def _accumulate(
    starts: Array,
    columns: Array,
    values: Floats,
    loss: Floats,
    survey: Floats,
    high: Floats,
    low: Floats,
    shifted: Floats,
) -> None:
    """The upper triangle of the products of √loss·[1, (X y) - origin]. `shifted` is room for a row."""
    lead, one = uintp(high.shape[0] - 1), uintp(1)
    for i in range(loss.shape[0]):
        if not loss[i] > 0:
            continue
        high[0, 0], low[0, 0] = add(high[0, 0], low[0, 0], loss[i], 0.0 * loss[i])
        first, last = uintp(starts[i]), uintp(starts[i + 1])
        for m in range(first, last):
            j = uintp(columns[m])
            shifted[m - first] = (values[m] - survey[ORIGIN, j]) * survey[UNIT, j]
        for m in range(first, last):
            a, x = one + uintp(columns[m]), shifted[m - first]
            weighted = loss[i] * x
            lost = fma(loss[i], x, -weighted)
            high[0, a], low[0, a] = add(high[0, a], low[0, a], weighted, lost)
            row, end = (a, last) if a < lead else (lead, m + one)
            for n in range(m, end):
                b, other = one + uintp(columns[n]), shifted[n - first]
                upper, lower = add_product(high[row, b], low[row, b], other, weighted, lost)
                high[row, b], low[row, b] = two_sum(upper, lower)


@inline
def _subtract_row(high: Floats, low: Floats, k: int, i: int) -> None:
    """Row i loses row k times its entry in column i."""
    factor, factor_low = splat(-high[k, i]), splat(-low[k, i])
    for j in range(i - i % LANES, high.shape[1], LANES):
        other = load(high, k, j)
        upper, lower = add_product(
            load(high, i, j),
            fma(factor, load(low, k, j), load(low, i, j)),
            other,
            factor,
            factor_low,
        )
        upper, lower = two_sum(upper, lower)
        store(high, i, j, upper)
        store(low, i, j, lower)


@inline
def _finish_row(high: Floats, low: Floats, k: int, square: float) -> None:
    """Divide row k by the root of its pivot, and take its share from the targets' squares."""
    lead, pivot = high.shape[0] - 1, high[k, k]
    root = math.sqrt(pivot) if pivot > _NO_PIVOT * square else 0.0
    root_low = (fma(-root, root, pivot) + low[k, k]) / (2 * root) if root else 0.0
    for j in range(high.shape[1]):
        if root and j >= k:
            upper, lower = divide(high[k, j], low[k, j], root)
            high[k, j], low[k, j] = two_sum(upper, lower - upper * (root_low / root))
        else:
            high[k, j] = low[k, j] = 0.0
        if j >= lead:
            entry = high[k, j]
            upper, lower = add_product(high[lead, j], low[lead, j], -entry, entry, 2 * low[k, j])
            high[lead, j], low[lead, j] = two_sum(upper, lower)


@kernel
def _eliminate(high: Floats, low: Floats, uncentred: Floats, first: int, last: int) -> None:
    """Cholesky's method on rows `first` to `last`. Later rows keep what those leave of them."""
    lead = high.shape[0] - 1
    for band in range(first, lead, _BAND):
        end = band + _BAND if band + _BAND < lead else lead
        for k in range(first, end if end < last else last):
            if k >= band:
                _finish_row(high, low, k, uncentred[k])
            for i in range(band if band > k else k + 1, end):
                if high[k, i] != 0:
                    _subtract_row(high, low, k, i)


def eliminated(block: Block, targets: int, centred: bool, factored: bool) -> Eliminated | None:
    """The centred products or, if `factored`, their Cholesky factor, in the survey's UNIT.
    None if the block is better read as dense."""
    if (rows := sparse_rows(block)) is None:
        return None
    survey, counters = survey_rows(rows, targets, centred)
    if factored:
        survey[UNIT] = safe_units(survey)
    size, lead = 1 + rows.width, 1 + rows.width - targets
    high, low = np.zeros((2, lead + 1, -(-size // LANES) * LANES))

    def diagonal() -> Floats:
        return np.concatenate([high.diagonal()[:lead], high[lead, lead:size]])

    _accumulate(*rows[:4], survey, high, low, np.empty(size))
    uncentred = diagonal()
    if centred and high[0, 0] > 0:
        with np.errstate(invalid="ignore"):
            survey[MEAN] = high[0, 1:size] / high[0, 0] / survey[UNIT]
        _eliminate(high, low, uncentred, 0, 1)
        cancelled = (diagonal() < _LEAST_CENTRED_SHARE * uncentred)[1:]
        if (cancelled & (survey[LOW] < survey[HIGH])).any():
            return None
    elif high[0, 0] > 0:
        with np.errstate(invalid="ignore"):
            survey[AVERAGE] = high[0, 1:size] / high[0, 0] / survey[UNIT]
    if factored:
        _eliminate(high, low, uncentred, 1, lead)
    return Eliminated(survey, counters, high[:lead, :size], high[lead, lead:size])
