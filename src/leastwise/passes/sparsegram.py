"""The Gram matrix of sparse rows, in double-double.

Zeros cannot be shifted, so centring has to cancel afterwards, and 32 digits leave enough. They
also make its Cholesky factor as good as a QR factor, which would cost as much as dense rows do.
"""

import math

import numpy as np

from leastwise.passes.block import EPSILON, Array, Floats
from leastwise.passes.doubledouble import add, add_product, divide, two_sum
from leastwise.passes.jit import inline, kernel
from leastwise.passes.simd import LANES, fma, load, splat, store
from leastwise.passes.sparse import SparseRows, survey_rows
from leastwise.passes.survey import MEAN, ORIGIN, UNIT, safe_units

# A pivot this small, next to its column's uncentred square, is only rounding.
_NO_PIVOT = 64 * EPSILON**2
# This many rows of the factor are finished together, so that each earlier row is read less often.
_BAND = 16


@kernel
def _accumulate(
    starts: Array,
    columns: Array,
    values: Floats,
    loss: Floats,
    survey: Floats,
    high: Floats,
    low: Floats,
) -> None:
    """The upper triangle of the products of √loss·[1, (X y) - origin]."""
    for i in range(loss.shape[0]):
        if not loss[i] > 0:
            continue
        high[0, 0], low[0, 0] = add(high[0, 0], low[0, 0], loss[i], 0.0 * loss[i])
        for m in range(starts[i], starts[i + 1]):
            a = 1 + columns[m]
            x = (values[m] - survey[ORIGIN, a - 1]) * survey[UNIT, a - 1]
            weighted = loss[i] * x
            lost = fma(loss[i], x, -weighted)
            high[0, a], low[0, a] = add(high[0, a], low[0, a], weighted, lost)
            for n in range(m, starts[i + 1]):
                b = 1 + columns[n]
                other = (values[n] - survey[ORIGIN, b - 1]) * survey[UNIT, b - 1]
                upper, lower = add_product(high[a, b], low[a, b], other, weighted, lost)
                high[a, b], low[a, b] = two_sum(upper, lower)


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


@kernel
def _eliminate(high: Floats, low: Floats, size: int, first: int, lead: int) -> None:
    """Cholesky's method on rows `first` to `lead`. Later rows keep what those leave of them."""
    for band in range(first, size, _BAND):
        end = band + _BAND if band + _BAND < size else size
        for i in range(band, end):
            low[i, size] = high[i, i]  # The spare column remembers the uncentred square.
            high[i, size] = 0.0
        for k in range(first, end if end < lead else lead):
            if k >= band:
                pivot, pivot_low, square = high[k, k], low[k, k], low[k, size]
                root = math.sqrt(pivot) if pivot > _NO_PIVOT * square else 0.0
                root_low = (fma(-root, root, pivot) + pivot_low) / (2 * root) if root else 0.0
                for j in range(high.shape[1]):
                    if root and k <= j < size:
                        upper, lower = divide(high[k, j], low[k, j], root)
                        high[k, j], low[k, j] = two_sum(upper, lower - upper * (root_low / root))
                    else:
                        high[k, j] = low[k, j] = 0.0
            for i in range(band if band > k else k + 1, end):
                if high[k, i] != 0:
                    _subtract_row(high, low, k, i)


def eliminated(
    rows: SparseRows, targets: int, centred: bool, factored: bool
) -> tuple[Floats, Array, Floats]:
    """The survey, the counters, and a matrix over [1 X y] in the survey's UNIT: the centred
    products or, if `factored`, the predictors' rows of their Cholesky factor, then what is left."""
    survey, counters = survey_rows(rows, targets, centred)
    if factored:
        survey[UNIT] = safe_units(survey)
    size = 1 + rows.width
    high, low = np.zeros((2, size, size // LANES * LANES + LANES))
    _accumulate(*rows[:4], survey, high, low)
    if centred and high[0, 0] > 0:
        with np.errstate(invalid="ignore"):
            survey[MEAN] = high[0, 1:size] / high[0, 0] / survey[UNIT]
    _eliminate(high, low, size, int(not centred), size - targets if factored else 1)
    return survey, counters, high[:, :size]
