"""Weighted quantiles of some values, found without sorting them."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import greater

# Rows of `items`. The LABEL only goes where its item goes.
KEY, MASS, LABEL = range(3)
ITEM_FIELDS = 3


@routine
def first_past(items: Floats, count: int, needed: float) -> int:
    """Arrange the items so that the one at which their masses reach `needed`, or else the last, has all
    those of lower key before it. Returns its place. This is quickselect."""
    low, high = 0, count - 1
    while low < high:
        pivot, i, j = items[KEY, (low + high) // 2], low, high
        while i <= j:
            while items[KEY, np.uint64(i)] < pivot:
                i += 1
            while items[KEY, np.uint64(j)] > pivot:
                j -= 1
            if i <= j:
                a, b = np.uint64(i), np.uint64(j)
                for field in range(ITEM_FIELDS):
                    items[field, a], items[field, b] = items[field, b], items[field, a]
                i, j = i + 1, j - 1
        last, mass = j if j >= low else low, 0.0
        for n in range(np.uint64(low), np.uint64(last + 1)):
            mass += items[MASS, n]
        if mass >= needed:
            high = last
        else:
            low, needed = last + 1, needed - mass
    return low


@routine
def typical_gap(values: Floats, step: int, level: float, items: Floats) -> float:
    """The median distance from a `level` of every `step`-th value, leaving out those that are on it."""
    count = variable(0)
    for i in range(0, values.shape[0], step):
        items[KEY, count], items[MASS, count] = abs(values[i] - level), 1.0
        count += values[i] != level
    return items[KEY, first_past(items, count, count // 2 + 1.0)] if count else 0.0


@kernel
def find_middle_and_spread(
    values: Floats, step: int, centred: bool, items: Floats
) -> tuple[float, float]:
    """`middle_and_spread`, with room for the `items`."""
    middle, count = 0.0, variable(0)
    if centred:
        for i in range(0, values.shape[0], step):
            items[KEY, count], items[MASS, count] = values[i], 1.0
            count += 1
        middle = items[KEY, first_past(items, count, count // 2 + 1.0)]
    return middle, typical_gap(values, step, middle, items)


def middle_and_spread(values: Floats, step: int, centred: bool) -> tuple[float, float]:
    """The median of every `step`-th value, or zero unless `centred`, and their `typical_gap` from it."""
    items = np.empty((ITEM_FIELDS, len(values) // step + 1))
    return find_middle_and_spread(values, step, centred, items)


def typical(values: Floats) -> float:
    """The median size of the values that are not zero."""
    return middle_and_spread(values, 1, centred=False)[1]


@kernel
def _key_at(keys: Floats, sign: float, masses: Floats, needed: float, items: Floats) -> float:
    for i in range(keys.shape[0]):
        items[KEY, i], items[MASS, i] = sign * keys[i], masses[i]
    return sign * items[KEY, first_past(items, keys.shape[0], needed)]


def size_holding(wanted: float, sizes: Floats, copies: Floats) -> float:
    """The least size within which the `wanted` number of copies of rows lie, or else the largest."""
    return _key_at(sizes, 1.0, copies, float(wanted), np.empty((ITEM_FIELDS, len(sizes))))


@kernel
def pinball_loss(y: Floats, level: float, weights: Floats, q: float) -> float:
    """Σ w·ρ(y - level)."""
    loss = lost = 0.0
    for i in range(y.shape[0]):
        gap = y[i] - level
        loss, rounding = two_sum(loss, weights[i] * greater(q * gap, (q - 1) * gap))
        lost += rounding
    return loss + lost if loss < np.inf else loss


def least_loss(y: Floats, weights: Floats, whole: float, q: float) -> float:
    """The minimum over m of Σ w·ρ(y - m), for weights whose sum is `whole`."""
    # The rarer side is summed, so that an extreme q is not lost in the total's rounding.
    sign, share = (1.0, q) if q <= 0.5 else (-1.0, 1 - q)
    best = _key_at(y, sign, weights, share * whole, np.empty((ITEM_FIELDS, len(y))))
    return pinball_loss(y, best, weights, q)
