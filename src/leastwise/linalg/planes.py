"""Planes held about an origin near the data, and their intercepts."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.doubledouble import add, add_product, added, two_sum
from leastwise.kernels.jit import early_kernel, routine
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments
from leastwise.rows.residuals import Plane
from leastwise.rows.survey import HIGH, LOW, MEAN, ORIGIN


@routine
def read_intercept(origin: Floats, base: Floats, terms: Floats, t: int) -> float:
    """Where target t's plane meets x = 0. Large offsets cancel, so this is double-double."""
    predictors = terms.shape[2] - 1
    high, low = two_sum(origin[predictors + t], base[predictors + t])
    high, low = add(high, low, terms[0, t, 0], terms[1, t, 0])
    for j in range(predictors):
        high, low = add_product(high, low, -origin[j], terms[0, t, 1 + j], terms[1, t, 1 + j])
        high, low = add_product(high, low, -base[j], terms[0, t, 1 + j], terms[1, t, 1 + j])
    return high + low


@early_kernel
def choose_origin(survey: Floats, origin: Floats, centre: Floats) -> None:
    """An origin whose subtraction from every row is exact (Sterbenz), and the means from there."""
    for j in range(origin.shape[0]):
        near = survey[ORIGIN, j] + survey[MEAN, j]
        low, high = survey[LOW, j] / near, survey[HIGH, j] / near
        origin[j] = near if 0.5 < low < 2 and 0.5 < high < 2 else 0.0
        centre[j] = (survey[ORIGIN, j] - origin[j]) + survey[MEAN, j]


@early_kernel
def _write_intercepts(origin: Floats, base: Floats, terms: Floats, coef: Floats) -> None:
    for t in range(terms.shape[1]):
        coef[t, 0] = read_intercept(origin, base, terms, t)


def coefficients(plane: Plane, schema: Schema) -> Floats:
    """A plane's intercepts and slopes, as `Answer.coef`."""
    coef = plane.terms[0].copy()
    if schema.intercept:
        _write_intercepts(plane.origin, schema.base, plane.terms, coef)
    return coef


def centre_from(plane: Plane, moments: Moments) -> Floats:
    """The predictors' means, measured from the plane's origin."""
    count = moments.predictors
    return (moments.origin[:count] - plane.origin[:count]) + moments.mean[:count]


def stepped(plane: Plane, moments: Moments, levels: Floats, slopes: Floats) -> Plane:
    """The plane after steps in its height at the means, and in its slopes."""
    steps = np.zeros(plane.terms.shape)
    steps[0, :, 0], steps[0, :, 1:] = levels - slopes.dot(centre_from(plane, moments)), slopes
    return Plane(plane.origin, added(plane.terms, steps))


def plane_through_means(moments: Moments, slopes: Floats, schema: Schema) -> tuple[Plane, Floats]:
    """The plane with these slopes (targets, predictors) through the means, and its `coef`."""
    predictors = slopes.shape[1]
    origin, centre = np.empty(moments.survey.shape[1]), np.empty(moments.survey.shape[1])
    choose_origin(moments.survey, origin, centre)
    terms = np.zeros((2, len(slopes), 1 + predictors))
    terms[0, :, 0] = centre[predictors:] - slopes.dot(centre[:predictors])
    terms[0, :, 1:] = slopes
    plane = Plane(origin, terms)
    return plane, coefficients(plane, schema)


def turned_about_means(
    plane: Plane, moments: Moments, slopes: Floats, schema: Schema
) -> tuple[Plane, Floats]:
    """The plane with other slopes and the same height at the mean of X, and its `coef`."""
    centre = centre_from(plane, moments)
    terms = np.zeros_like(plane.terms)
    terms[0] = np.column_stack([plane.terms[0, :, 0] + (plane.slopes - slopes) @ centre, slopes])
    turned = Plane(plane.origin, terms)
    return turned, coefficients(turned, schema)
