"""Two ways to the same posterior: with the prior as extra rows, or as ridge in its units."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.bayes.evidence import Evidence, Scales, evidence_in, evidence_of
from leastwise.estimators.bayes.prior import Gaussian
from leastwise.estimators.ridge import ridge_filters
from leastwise.kernels.arrays import EPSILON
from leastwise.linalg.accuracy import Answer, with_intercept
from leastwise.linalg.conditioning import Inverse, level_root, usable_norms
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.spectrum import Spectrum
from leastwise.linalg.uncertainty import LowRankUncertainty
from leastwise.rows.block import Schema
from leastwise.rows.householder import merge_moments
from leastwise.rows.moments import Moments, Tally, column_norms
from leastwise.rows.survey import FRACTION, HIGH, LOW, MEAN, ORIGIN, blank_survey
from leastwise.support.limits import require_room


class Mode(NamedTuple):
    """The most probable plane, with its covariance at σ = 1, and the scales that it is for."""

    factor: Factor
    estimate: Estimate
    evidence: Evidence
    scales: Scales


def find_mode(factor: Factor, gaussian: Gaussian, known_noise: bool) -> Mode:
    """By the prior's rows, unless the data is very wide and the slopes are all independent."""
    informed, _, root, anchor = gaussian
    independent = (root is None or root.ndim == 1) and anchor is None
    if factor.has_low_rank and independent and len(informed) == factor.moments.predictors:
        return _as_ridge(factor, gaussian, known_noise)
    return _with_prior_rows(factor, gaussian, known_noise)


def _with_prior_rows(factor: Factor, gaussian: Gaussian, known_noise: bool) -> Mode:
    """Least squares on the data's moments merged with the prior's."""
    schema, predictors = factor.schema, factor.moments.predictors
    require_room(predictors, predictors)
    evidence = evidence_of(factor.moments, gaussian, schema)
    scales, moments = evidence.scales(gaussian, known_noise), factor.triangular()
    if scales.noise > 0 and scales.prior > 0:
        rows = _prior_rows(gaussian, evidence.ratio(scales), moments, schema)
    else:
        rows = _prior_rows(_as_strong_as(moments, gaussian), 1.0, moments, schema)
    merged = merge_moments(moments, rows)
    exact = schema
    # A prior on every slope settles any direction that is only the columns' rounding.
    if len(gaussian.informed) == predictors:
        exact = schema._replace(epsilon=np.full_like(schema.epsilon, EPSILON**2), inherited=None)
    estimate = Factor(merged, exact).least_squares("min_norm", known_noise=True)
    # The residual is that of the data alone, whose centre the plane may now miss.
    slopes = estimate.answer.plane.slopes
    gap = (moments.origin - merged.origin) + (moments.mean - merged.mean)
    off_centre = math.sqrt(moments.tally.weight) * (gap[-1] - slopes @ gap[:-1])
    answer = estimate.answer._replace(residual=np.hypot(moments.residual(slopes), off_centre))
    return Mode(factor_of(moments, schema), estimate._replace(answer=answer), evidence, scales)


def _as_strong_as(data: Moments, gaussian: Gaussian) -> Gaussian:
    """Where σ/β is undefined the data has no say, and any spread gives the same mode. With this one,
    neither the prior's rows nor the data's are lost in the other's rounding."""
    anchor = gaussian.anchor and gaussian.anchor._replace(sd=data.tally.weight**-0.5)
    return gaussian._replace(root=1 / usable_norms(data)[0][gaussian.informed], anchor=anchor)


def _prior_rows(gaussian: Gaussian, ratio: float, data: Moments, schema: Schema) -> Moments:
    """The moments of the rows σL⁻¹w ≈ σL⁻¹μ. An anchor is one more row, at its point."""
    informed, mean, root, anchor = gaussian
    count, predictors = len(informed), data.predictors
    if root is None or root.ndim == 1:
        precision = np.eye(count) * (ratio / (1.0 if root is None else root))
    else:
        sizes = column_norms(root.T)
        precision = ratio * np.linalg.inv(root / sizes[:, None]) / sizes
    rows = np.zeros((count, predictors + 1))
    rows[:, informed], rows[:, -1] = precision, precision @ mean
    survey, weight = blank_survey(predictors + 1, centred=False).copy(), 0.0
    if anchor is not None:
        weight = (ratio / anchor.sd) ** 2
        base, origin, survey[MEAN] = anchor.parts
        survey[ORIGIN] = (base - schema.base) + origin
        survey[LOW] = survey[HIGH] = survey[ORIGIN] + survey[MEAN]
        survey[FRACTION] = data.survey[FRACTION]
    tally = Tally(count + 1, count + 1, weight, 0.0, 0, 0, 0, {})
    return Moments(tally, survey, rows, np.zeros(1))


def _as_ridge(factor: Factor, gaussian: Gaussian, known_noise: bool) -> Mode:
    """Ridge on y - Xμ in units of the prior's standard deviations, with no p × p matrix."""
    moments, schema = factor.moments, factor.schema
    order = np.argsort(gaussian.informed)
    mean = gaussian.mean[order]
    sd = np.ones(len(order)) if gaussian.root is None else gaussian.root[order]
    shifted = moments
    if mean.any():
        rest = moments.projection[:, 0] - moments.triangle @ mean
        shifted = moments._replace(factor=np.c_[moments.triangle, rest])
    whitened = factor_of(shifted, schema)
    whitened.scales = 1 / sd

    # Which SVD is accurate enough depends on σ/β, which depends on the SVD.
    def fitted(spectrum: Spectrum) -> tuple[Evidence, Scales, float]:
        evidence = evidence_in(spectrum, moments, schema)
        scales = evidence.scales(gaussian, known_noise)
        return evidence, scales, evidence.ratio(scales)

    spectrum = whitened.spectrum(lambda s: fitted(s)[2] ** 2 + s.values.min(initial=np.inf) ** 2)
    evidence, scales, ratio = fitted(spectrum)
    filters = ridge_filters(spectrum.values, np.array([ratio**2]))
    plane, coef = plane_through_means(moments, mean + spectrum.slopes(filters), schema)
    # The covariance is the prior's, of which a share `left` of the sd remains in each direction.
    directions, left = spectrum.directions(), ratio / np.hypot(spectrum.values, ratio)
    reach = np.sqrt(np.maximum(1 - np.square(directions) @ filters[:, 0], 0.0))
    inverse = Inverse(directions * np.sqrt(1 - left), ratio / sd, reach, 1.0)
    uncertainty = LowRankUncertainty(
        moments.origin, moments.mean, level_root(moments, schema), inverse, np.ones(1), math.inf, ""
    )
    rank, residual = len(spectrum.values) + schema.intercept, spectrum.residual(filters)
    error = with_intercept(spectrum.error(filters), coef, moments, schema)
    answer = Answer(plane, coef, residual, error)
    estimate = Estimate(answer, residual, rank, rank, uncertainty=uncertainty)
    return Mode(factor, estimate, evidence, scales)
