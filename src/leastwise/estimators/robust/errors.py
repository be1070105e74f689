"""The covariance of a robust plane, from that of least squares with the final weights.

Those weights depend on the residuals, so the loss curves by Σ ψ'·xxᵀ, which is less than their XᵀWX.
With equal noise the two are in proportion, and the covariance is (XᵀWX)⁻¹ times

    K² · cutoff² · [Σψ² / (m - p)] · mean(weight) / mean(ψ')²,    K = 1 + (p/m)·var(ψ')/mean(ψ')²,

over the m rows that have weight. K is Huber's correction for small samples. A sandwich has the
curvature itself as its bread.

Among a handful of clean rows, a few often line up by chance, and the rest are set aside. The errors
are then far too small, so they count every row unless a test shows that those were junk.
"""

import math

import numpy as np
lazy from scipy.special import comb, fdtrc

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.estimators.robust.kernels import SLOPE_SQUARES, SLOPES, SQUARES, WEIGHTS
from leastwise.estimators.robust.sums import Optimum, Sums, sums_pass, working_rows
from leastwise.estimators.robust.weights import Reweighted
from leastwise.linalg.accuracy import coefficient_sizes, worst_share
from leastwise.linalg.coordinates import coordinates_of
from leastwise.linalg.estimate import Estimate
from leastwise.rows.block import Block, Source
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.support.errors import Note

_FLAT = 1e-8  # A curvature below this share of the weights' is none.
# With more degrees of freedom than this, clean rows are seldom set aside.
_FEW_SPARE_ROWS = 15
_BY_CHANCE = 0.01  # The level of the test, which is about what it can cost an interval's coverage.
OF_ALL_ROWS = "classical, from the scatter of all the rows"


def _classical(near: Reweighted, sums: Sums, cutoff: float) -> Estimate:
    estimate, kept = near.estimate, near.factor.moments.tally.nobs
    assert estimate.uncertainty is not None
    df = estimate.uncertainty.df
    slope, slope_square, weight = sums.totals[[SLOPES, SLOPE_SQUARES, WEIGHTS]] / kept
    size = math.nan
    if df and slope > 0:
        correction = 1 + (kept - df) / kept * (slope_square / slope**2 - 1)
        size = correction * cutoff * math.sqrt(sums.totals[SQUARES] / df * weight) / slope
    return estimate._replace(uncertainty=estimate.uncertainty._replace(scale=np.array([size])))


def unless_by_chance(estimate: Estimate, plain: Estimate, nobs: int) -> Estimate:
    """Classical errors with the scale of `plain` least squares, if chance could have set the rows aside.
    That is their F test, times the number of ways to choose them."""
    errors, of_all = estimate.uncertainty, plain.uncertainty
    assert errors is not None and of_all is not None
    aside, ratio = of_all.df - errors.df, (of_all.scale[0] / errors.scale[0]) ** 2
    if of_all.df > _FEW_SPARE_ROWS or not (aside > 0 and ratio > 1):
        return estimate
    statistic = (ratio * of_all.df - errors.df) / aside
    if fdtrc(aside, errors.df, statistic) * comb(nobs, aside) < _BY_CHANCE:
        return estimate
    return estimate._replace(uncertainty=errors._replace(scale=of_all.scale, label=OF_ALL_ROWS))


def _sandwich(source: Source, near: Reweighted, optimum: Optimum, kind: str, lags: int) -> Estimate:
    moments, (plane, cutoff, shape) = near.factor.moments, optimum.weigher
    estimate = robust_to_residuals(near.estimate, near.source, moments.tally.nobs, kind, lags)
    errors = estimate.uncertainty
    assert errors is not None and errors.middle is not None
    axes = coordinates_of(moments, errors.inverse, source.schema)
    task = sums_pass(np.zeros(axes.terms), cutoff, shape == "huber")
    used = np.flatnonzero(np.append(axes.first, errors.inverse.root.any(axis=0)))
    curvature = np.eye(errors.middle.shape[2])
    curvature[np.ix_(used, used)] = (
        working_rows(source, axes, plane).run(task).symmetric()[:-1, :-1]
    )
    values, directions = np.linalg.eigh(curvature)
    flat, notes = values < _FLAT, estimate.notes
    middle = errors.middle @ (directions / np.where(flat, 1.0, values)) @ directions.T
    if flat.any():
        earlier = [] if errors.blind is None else [errors.blind]
        errors = errors._replace(blind=np.vstack([*earlier, directions.T[flat]]))
        notes += (Note("Some terms rest only on rows far from the plane, and have no error."),)
    return estimate._replace(uncertainty=errors._replace(middle=middle), notes=notes)


def _error_of(near: Reweighted, plane: Plane, sums: Sums) -> float:
    """The relative error of the coefficients. At the optimum, least squares with its weights gives
    the same plane again, so the gap between the two is a check against the rows."""
    moments, schema = near.factor.moments, near.factor.schema
    answer, errors = near.estimate.answer, near.estimate.uncertainty
    assert errors is not None
    centre = Block([(moments.origin + moments.mean)[None]], 1)
    level = (read_residuals(centre, plane) - read_residuals(centre, near.plane))[0, 0]
    turn = (plane.terms - near.plane.terms).sum(axis=0)[0, 1:]
    gap = math.hypot(level * math.sqrt(moments.tally.weight), *moments.triangle @ turn)
    gap *= sums.totals[WEIGHTS] / max(sums.totals[SLOPES], _FLAT)  # Reweighting goes only part way.
    bounds = errors._replace(scale=np.array([gap])).coefficient_errors(schema.base).T
    coef = np.nan_to_num(answer.coef)
    return worst_share(bounds, coefficient_sizes(coef, errors.inverse.norms, moments, schema))


def with_errors(
    source: Source, near: Reweighted, optimum: Optimum, kind: str, lags: int
) -> Estimate:
    """The estimate of `near`, with a covariance of this `kind` and with its accuracy."""
    (plane, cutoff, _), _, sums = optimum
    assert sums is not None
    if kind == "classical":
        estimate = _classical(near, sums, cutoff)
    else:
        estimate = _sandwich(source, near, optimum, kind, lags)
    error = max(estimate.answer.error, _error_of(near, plane, sums))
    return estimate._replace(answer=estimate.answer._replace(error=error))
