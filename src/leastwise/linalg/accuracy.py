"""The measure of error that `digits` reports, the same on every route.

A slope's error is taken relative to its own size or to sd(y)/sd(x), whichever is larger, and the
intercept's relative to its own size or to sd(y).
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel, routine
from leastwise.kernels.simd import greater, lesser
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments, Tally
from leastwise.rows.residuals import Plane
from leastwise.rows.survey import HIGH, LOW

# An error that is inside the promise of 12 digits, so that no further pass is made for it.
ENOUGH = 4e-13
ENOUGH_RSS = 2e-9  # Likewise for the sum of squares, and the eight digits of standard errors.
# Weights are uneven if their mean is this many times their geometric mean.
_UNEVEN = 2.0


class Answer(NamedTuple):
    """A solved plane. `coef` is (targets, 1 + predictors), led by the intercept or by zero."""

    plane: Plane
    coef: Floats
    residual: Floats  # √Σ w·r² for each target.
    error: float
    bound: Floats | None = None  # On the error in the fitted values, where that was followed.
    neglected: float = 0.0  # The further error, had ridge fitted directions that are only rounding.


def is_uneven(tally: Tally) -> bool:
    """Whether some rows weigh far more than others."""
    return math.log(tally.weight / tally.nobs / _UNEVEN) > tally.log_weight / tally.nobs


def goes_by_range(tally: Tally, intercept: bool) -> bool:
    """Whether ranges must stand in for the spreads, which the norms would not show."""
    return not intercept or is_uneven(tally)


@routine
def slope_size(
    slope: float, j: int, y: int, norms: Floats, survey: Floats, by_range: bool
) -> float:
    """What the error of a slope is measured against, times its column's norm."""
    natural = norms[y]
    if by_range:
        ratio = (survey[HIGH, y] - survey[LOW, y]) / (survey[HIGH, j] - survey[LOW, j])
        if ratio > 0:
            natural = lesser(ratio * norms[j], natural)
    return greater(abs(slope) * norms[j], natural)


@early_kernel
def _write_sizes(
    coef: Floats, norms: Floats, survey: Floats, by_range: bool, root_weight: float, sizes: Floats
) -> None:
    predictors = coef.shape[1] - 1
    for t in range(coef.shape[0]):
        y = predictors + t
        sizes[t, 0] = greater(abs(coef[t, 0]), norms[y] / root_weight)
        for j in range(predictors):
            sizes[t, 1 + j] = slope_size(coef[t, 1 + j], j, y, norms, survey, by_range) / norms[j]


def coefficient_sizes(coef: Floats, norms: Floats, moments: Moments, schema: Schema) -> Floats:
    """What each coefficient's error is measured against. `norms` are those of [X y]."""
    sizes, tally = np.empty_like(coef), moments.tally
    by_range = goes_by_range(tally, schema.intercept)
    _write_sizes(coef, norms, moments.survey, by_range, math.sqrt(tally.weight), sizes)
    return sizes


@early_kernel
def _worst_share(errors: Floats, sizes: Floats) -> float:
    worst = 0.0
    for i in range(errors.shape[0]):
        if errors[i] != 0:
            if not abs(errors[i]) < sizes[i]:
                return 1.0
            worst = greater(worst, abs(errors[i]) / sizes[i])
    return worst


def worst_share(errors: Floats, sizes: Floats) -> float:
    """The largest relative error, or one if no digit can be vouched for."""
    if errors.shape != sizes.shape:
        errors, sizes = np.broadcast_arrays(errors, sizes)
    return float(_worst_share(errors.flatten(), sizes.flatten()))


def centre_of(moments: Moments, schema: Schema) -> Floats:
    """The predictors' means as the user would give them: how far each slope moves the intercept."""
    if not schema.intercept:
        return np.zeros(moments.predictors)
    return (schema.base + moments.origin + moments.mean)[: moments.predictors]


@early_kernel
def _worst_with_intercept(
    error: float, coef: Floats, norms: Floats, centre: Floats, most: Floats, sizes: Floats
) -> float:
    """Each slope errs by `error` of its size, or of sd(y)/sd(x). A slope of zero is exact."""
    predictors, worst = centre.shape[0], 0.0
    for t in range(coef.shape[0] if error else 0):
        squares = 0.0  # Of the moves of the intercept, as shares of its size.
        for j in range(predictors):
            if coef[t, 1 + j] != 0:
                own = error * greater(norms[predictors + t] / norms[j], abs(coef[t, 1 + j]))
                share, move = own / sizes[t, 1 + j], own * centre[j] / sizes[t, 0]
                if not share < 1:
                    return 1.0
                worst = greater(share, worst)
                squares += move * move if centre[j] else 0.0
        level = math.sqrt(squares)
        if most[t] / sizes[t, 0] < level or math.isnan(level):
            level = most[t] / sizes[t, 0] if most[t] else 0.0
        if not level < 1:
            return 1.0
        worst = greater(level, worst)
    return worst


def with_intercept(
    error: float,
    coef: Floats,
    moments: Moments,
    schema: Schema,
    most: Floats | float = np.inf,
    norms: Floats | None = None,
) -> float:
    """The error of all the coefficients, given that of the slopes, whose errors each move the
    intercept by their column's mean. They are known to move it by no more than `most`. Give the
    moments' `norms` if they are at hand."""
    norms, limits = moments.norms if norms is None else norms, np.empty(len(coef))
    limits[:] = most
    sizes, centre = coefficient_sizes(coef, norms, moments, schema), centre_of(moments, schema)
    return max(error, _worst_with_intercept(float(error), coef, norms, centre, limits, sizes))
