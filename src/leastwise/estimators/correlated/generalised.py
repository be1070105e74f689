"""Generalised least squares: minimise rᵀC⁻¹r for a correlation matrix C = LLᵀ.

That is least squares on L⁻¹X and L⁻¹y. The rank is settled on the rows as given, since L⁻¹ would
magnify their rounding, and the plane is refined on them too.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.correlated.series import Series, series_of
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.accuracy import Answer, coefficient_sizes, worst_share
from leastwise.linalg.aliasing import settle
from leastwise.linalg.conditioning import inverse_from
from leastwise.linalg.constant import variation_about_mean
from leastwise.linalg.coordinates import Coordinates, coordinates_of
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.leastsquares import on_columns
from leastwise.linalg.planes import centre_from, coefficients
from leastwise.linalg.rank import Basis
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution
from leastwise.rows.block import Block, Source
from leastwise.rows.fields import Finite
from leastwise.rows.householder import read_moments
from leastwise.rows.moments import column_norms
from leastwise.rows.residuals import Plane
from leastwise.support.errors import InputError, Note, counted

_MOST_STEPS = 8
_NEARLY_SINGULAR = 1e8  # A correlation matrix with this condition number costs half the digits.


class CorrelatedFit(Fit):
    """A fit of least squares under correlated noise."""

    log_determinant: Finite  # Of the rows' correlation matrix.


class Noise(Protocol):
    """A correlation between rows. Whitened rows may be in an order of its own."""

    @property
    def condition(self) -> float:
        """How far rounding in the correlation is magnified."""

    @property
    def log_determinant(self) -> float: ...

    def whiten(self, matrix: Floats) -> Floats:
        """L⁻¹ @ matrix."""

    def transposed(self, whitened: Floats) -> Floats:
        """L⁻ᵀ @ whitened."""


class Ordinary(NamedTuple):
    """The fit that ignores the correlation. In its `axes`, the rows' `terms` are orthonormal."""

    factor: Factor
    basis: Basis
    estimate: Estimate
    collinear: str
    series: Series
    axes: Coordinates
    terms: Floats
    residuals: Floats

    @property
    def plane(self) -> Plane:
        return self.estimate.plane


def ordinary_fit(source: Source, collinear: str, spare: int) -> Ordinary:
    """The start of every generalised fit, which needs `spare` rows more than terms."""
    source = source.keeping()
    factor = summarise(source)
    basis, rows = factor.basis(collinear == "drop"), factor.moments.tally.rows
    axes = coordinates_of(factor.moments, basis.inverse, source.schema)
    if not 0 < axes.terms <= rows - spare:
        raise InputError(
            f"Correlated noise needs a term, and {counted(spare, 'row')} more than terms. This "
            f"has {counted(rows, 'row')} for {counted(axes.terms, 'term')}. Use fewer terms."
        )
    estimate = on_columns(factor.moments, basis, source.schema, source, collinear, False)
    series = series_of(source, rows)
    terms, residuals = series.terms(axes), series.residuals(estimate.plane)
    return Ordinary(factor, basis, estimate, collinear, series, axes, terms, residuals)


class Generalised(NamedTuple):
    """The whitened `terms` are Q @ `triangle`, and `errors` has the coordinates of that Q."""

    answer: Answer
    errors: Uncertainty
    terms: Floats
    triangle: Floats
    residuals: Floats  # Whitened.

    def orthonormal(self) -> Floats:
        """Q."""
        return lapack.dtrtrs(self.triangle, self.terms.T, trans=1)[0].T


def _refined(
    start: Ordinary, noise: Noise, triangle: Floats, step: Floats
) -> tuple[Plane, Floats, Floats, Floats]:
    """From a first `step` along Q: the plane, its whitened residuals, their norms, and the length
    of the last step, which is always found on the rows."""
    axes, earlier = start.axes, np.full(1, np.inf)
    origin, centre = start.plane.origin[: len(axes.matrix)], centre_from(start.plane, axes.moments)
    plane = axes.moved(start.plane, lapack.dtrtrs(triangle, step)[0].T)
    residuals = noise.whiten(start.series.residuals(plane))
    norms = column_norms(residuals)
    for _ in range(_MOST_STEPS):
        # Residuals of about unit length keep their products with x in range.
        unit = np.ldexp(1.0, np.frexp(norms)[1])
        sums = start.series.combination(origin, noise.transposed(residuals / unit))
        slopes = (sums[:, 1:] - sums[:, :1] * centre) @ axes.matrix
        gradient = np.concatenate([sums[:, : axes.first] * axes.level, slopes], axis=1)
        step = lapack.dtrtrs(triangle, gradient.T, trans=1)[0] * unit
        plane = axes.moved(plane, lapack.dtrtrs(triangle, step)[0].T)
        length = column_norms(step)
        if (lost_in_rounding := length <= 4 * EPSILON * norms).all():
            break
        residuals = noise.whiten(start.series.residuals(plane))
        norms = column_norms(residuals)
        if (lost_in_rounding | (length > earlier / 4)).all():
            break
        earlier = length
    return plane, residuals, norms, length


def _unit_errors(start: Ordinary, triangle: Floats) -> Uncertainty:
    """The errors for noise of size one, about the means that the correlation gives."""
    axes, first, inverse = start.axes, start.axes.first, start.basis.inverse
    origin, mean = start.plane.origin, np.zeros(len(start.plane.origin))
    if first:  # The triangle's top row has the means of z, and x less its mean is z (R·matrix)ᵀR.
        shift, factor = triangle[0, 1:] * (axes.level / triangle[0, 0]), axes.moments.triangle
        shift = factor @ axes.matrix @ shift @ factor
        mean[: len(axes.matrix)] = centre_from(start.plane, axes.moments) + shift
    root = axes.matrix * inverse.norms[: len(axes.matrix), None]
    if root.size:
        root = lapack.dtrtrs(triangle[first:, first:], root.T, trans=1)[0].T
    inverse = inverse_from(np.ascontiguousarray(root), inverse.norms)
    level, ones = axes.level / triangle[0, 0], np.ones(len(start.plane.slopes))
    return Uncertainty(origin, mean, float(level), inverse, ones, math.inf, "known covariance")


def generalised_fit(start: Ordinary, noise: Noise) -> Generalised:
    """The plane, with the errors that it has if the noise is of size one."""
    moments, schema = start.factor.moments, start.factor.schema
    terms, missed = noise.whiten(start.terms), noise.whiten(start.residuals)
    whitened = read_moments(Block((terms, missed), len(terms)), missed.shape[1], centred=False)
    triangle = whitened.triangle
    plane, residuals, norms, length = _refined(start, noise, triangle, whitened.projection)
    errors, coef = _unit_errors(start, triangle), coefficients(plane, schema)
    residual = np.where(start.estimate.answer.residual > 0, norms, 0.0)
    bounds = errors._replace(scale=length + EPSILON * noise.condition * residual)
    sizes = coefficient_sizes(coef, errors.inverse.norms, moments, schema)
    error = worst_share(bounds.coefficient_errors(schema.base).T, sizes)
    return Generalised(Answer(plane, coef, residual, error), errors, terms, triangle, residuals)


def _variations(start: Ordinary, noise: Noise, found: Generalised) -> tuple[Floats, Floats | None]:
    """The whitened size of y: about the best constant if there is an intercept. If the columns only
    span one, that comes second."""
    moments = start.factor.moments
    terms = np.zeros(start.plane.terms.shape)
    terms[0, :, 0] = moments.mean[moments.predictors :]
    y = noise.whiten(start.series.residuals(Plane(moments.origin, terms)))

    def about(constant: Floats) -> Floats:
        return column_norms(y - constant * (constant.T @ y))

    if start.axes.first:
        return about(found.terms[:, :1] / found.triangle[0, 0]), None
    if variation_about_mean(moments) is None:
        return column_norms(y), None
    constant = noise.whiten(start.series.weighted(np.ones((len(y), 1))))
    return column_norms(y), about(constant / column_norms(constant))


def finished(
    start: Ordinary, noise: Noise, found: Generalised, notes: list[Note], details: dict[str, float]
) -> Solution:
    """The solution, with collinear terms settled as they were in `start`."""
    factor, answer, errors = start.factor, found.answer, found.errors
    moments, schema = factor.moments, factor.schema
    if start.basis.rank < moments.predictors:
        answer, errors, _, _ = settle(start.collinear, moments, start.basis, answer, errors, schema)
        answer = answer._replace(residual=found.answer.residual)
    if blurred := noise.condition > _NEARLY_SINGULAR and answer.error > 1 / _NEARLY_SINGULAR:
        text = "The noise's covariance or the columns are nearly singular, which costs digits."
        notes = [*notes, Note(text, warns=answer.error > _NEARLY_SINGULAR**-0.75)]
    variation, centred = _variations(start, noise, found)
    estimate = start.estimate._replace(
        answer=answer,
        variation=variation,
        uncertainty=errors,
        notes=(*start.estimate.notes, *notes),
    )
    details = details | {"log_determinant": noise.log_determinant}
    solution = finish(factor, estimate, details, explained=blurred)
    return solution._replace(centred=centred)
