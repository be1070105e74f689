"""Linear equations among coefficients, solved for some of them in exact arithmetic."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.support.errors import InputError

# An entry this small, next to what cancelled in it, is the rounding of decimals such as 0.1.
_CANCELLED = 1e-14


class Elimination(NamedTuple):
    """coef[bound] = `constants` + `multiples` @ coef[free], as fractions.

    Places count the intercept as zero. It is among the `bound`, and first, if any equation has it.
    """

    bound: Array
    free: Array
    multiples: Array
    constants: Array


def exact(values: Floats) -> Array:
    """Floats as fractions."""
    found, filled = np.zeros(values.shape, object), values != 0
    found[filled] = [*map(Fraction, values[filled].tolist())]
    return found


def doubled(values: Array) -> Floats:
    """Fractions as double-doubles."""
    high = values.astype(np.float64)
    return np.array([high, (values - exact(high)).astype(np.float64)])


def eliminate(equations: Floats, norms: Floats) -> Elimination:
    """Gauss and Jordan's method on rows [a, c], each of which says that a·coef + c = 0.

    Each is solved for the slope that moves the fit the least, by its column's `norms`, so that
    units play no part. One that the others imply is dropped.
    """
    rows, sizes = exact(equations), np.abs(equations)
    left, pivots = list(range(len(rows))), dict[int, int]()
    with_intercept = np.flatnonzero(equations[:, 0])
    if len(with_intercept):
        left.insert(0, left.pop(with_intercept[0]))
    for n in left:
        weights = np.abs(rows[n].astype(np.float64))
        rounding = weights <= _CANCELLED * sizes[n]
        rows[n, rounding], weights[rounding] = 0, 0.0
        if not weights[:-1].any():
            if weights[-1]:
                raise InputError(f"Constraint {n + 1} conflicts with the others. Remove one.")
            continue
        pivot = 0 if weights[0] else 1 + _least_felt(weights[1:-1], norms)
        used = np.flatnonzero(weights)
        sizes[n] /= weights[pivot]
        rows[n, used] /= rows[n, pivot]
        for other in np.flatnonzero(rows[:, pivot]):
            if other != n:
                sizes[other] += abs(float(rows[other, pivot])) * sizes[n]
                rows[other, used] -= rows[other, pivot] * rows[n, used]
        pivots[n] = pivot
    bound = np.array(list(pivots.values()), np.intp)
    free = np.setdiff1d(np.arange(1, 1 + len(norms)), bound)
    solved = rows[list(pivots)]
    solved[np.abs(solved.astype(np.float64)) <= _CANCELLED * sizes[list(pivots)]] = 0
    return Elimination(bound, free, -solved[:, free], -solved[:, -1])


def _least_felt(weights: Floats, norms: Floats) -> int:
    with np.errstate(divide="ignore", invalid="ignore"):
        return int(np.argmax(np.where(weights > 0, np.log(weights) - np.log(norms), -np.inf)))
