"""The optimum of a quantile problem where float64 is not enough.

Each pass tests the optimality conditions on every row in double-double (see `corner`), and draws a
sample that is dense near the plane. If they fail, the sample's optimum is tried next. Samples grow,
so that at worst one of them is all the rows.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leastwise.estimators.quantile.corner import Corner, Design, Simplex, corner_through, pull_of
from leastwise.estimators.quantile.pinball import Candidate, Optimum, Problem, typical
from leastwise.estimators.quantile.proof import Proven, coefficient_error
from leastwise.estimators.quantile.samples import (
    JITTER,
    LOSS,
    PACE,
    POSITION,
    REACH,
    Whitening,
    gather,
    joined,
)
from leastwise.estimators.quantile.sifting import (
    BELOW,
    ON_PLANE,
    ROUNDINGS,
    SQUARES,
    SUMS,
    Gathered,
    Sampling,
    codes_of,
    sift,
    sum_residuals,
    thinned,
)
from leastwise.estimators.quantile.vertex import optimal_vertex
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.planes import choose_origin, coefficients
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.moments import Moments
from leastwise.rows.residuals import Plane

# For this many rounds, samples keep their size and are first solved in float64.
_PATIENCE, _MOST_ROUNDS = 3, 40
_FIRST_SEED = 100  # Past those of the search in float64.
_JITTER_OF_RESIDUAL = 1e-9
# Ties are sampled by their jitter, in strata far below those of the other rows.
_TIE_DISTANCE = 1e-200
# A tied row misses the plane by at most about this many times what the basis rows do.
_TIE_MISSES = 1e3


class _Check(NamedTuple):
    """Over all the rows: `pull` is Σ w·ρ'(r)·x in double-double, and `mass` is Σ w·|x|."""

    sums: Floats
    pull: Floats
    mass: Floats
    gathered: Gathered

    def plus(self, other: _Check) -> _Check:
        return _Check(
            self.sums + other.sums,
            added(self.pull, other.pull),
            self.mass + other.mass,
            self.gathered.plus(other.gathered),
        )


def _on_plane(residuals: Floats, y: Floats) -> Array:
    """For standard errors, a row is on the plane if only the last bits of its own y are not."""
    return np.abs(residuals) <= ROUNDINGS * np.abs(y[0])


def _read_check(
    block: Block, corner: Corner, whitening: Whitening, q: float, sampling: Sampling
) -> _Check:
    reach, rows = block.extras[REACH], gather(block)
    kept = rows.facts[LOSS] > 0
    rows = rows if kept.all() else rows.where(kept)
    (terms, y), weights = corner.design.split(rows), rows.facts[LOSS]
    residuals, jitter, below = corner.sides(terms, y, rows.facts[JITTER])
    held = np.isin(rows.facts[POSITION], corner.basis.facts[POSITION])
    jitter[held], below[held] = 0.0, False
    sums, codes = np.zeros(SUMS), np.full(block.rows, -1, np.int16)
    sum_residuals(residuals, np.zeros(len(weights)), weights, below, q, sums)
    sums[ON_PLANE] = np.count_nonzero(_on_plane(residuals, y))
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        # A heavy row matters as much as a lighter one that is nearer.
        distances = (residuals + _TIE_DISTANCE * jitter) / (reach[kept] * weights)
    codes[kept] = codes_of(distances, np.abs(residuals) <= sampling.band, below)
    pull, mass = pull_of(terms, weights, below, q), np.abs(terms[0]) @ weights
    return _Check(sums, pull, mass, sift(block, codes, sampling))


def _first_corner(candidate: Candidate | None, problem: Problem, design: Design) -> Corner | None:
    """The candidate's vertex, or else one through rows that are far from dependent."""
    if candidate and (corner := corner_through(design, candidate.basis)):
        return corner
    sample = problem.first_sample
    terms, y = problem.whiten(sample)
    if len(y) < problem.terms:
        return None
    scaled = terms[:, : len(y)] * np.sqrt(sample.facts[LOSS] / problem.tally.weight)
    order = linalg.qr(scaled, mode="r", pivoting=True, check_finite=False)[1]
    return corner_through(design, sample.at(order[: problem.terms]))


def _whitened_pull(problem: Problem, corner: Corner, slopes: Floats) -> Floats:
    """Σ w·ρ'(r)·z, from the slopes down the edges, which are its parts along the basis rows."""
    return problem.whiten(corner.basis)[0][:, : problem.terms] @ slopes[1]


def _leap(problem: Problem, simplex: Simplex, slopes: Floats) -> None:
    """Save most pivots by solving in float64 for the residuals, in which large terms are gone."""
    sample, weights, (residuals, _, below) = simplex.sample, simplex.weights, simplex.sides
    terms, q = problem.whiten(sample)[0], problem.q
    tilt = _whitened_pull(problem, simplex.corner, slopes)
    tilt -= terms[:, : len(weights)] @ (weights * (q - below))
    jitter = _JITTER_OF_RESIDUAL * (typical(residuals) or 1.0) * sample.facts[JITTER]
    basis = optimal_vertex(
        terms, residuals + jitter, weights, tilt, q, problem.tolerance, None
    ).basis
    if basis is not None and (corner := corner_through(simplex.corner.design, sample.at(basis))):
        simplex.move_to(corner)


def recovered(
    candidate: Candidate | None, problem: Problem, moments: Moments, source: Source
) -> Proven:
    """The optimum, from a candidate that could not be confirmed or from none."""
    (_, matrix, intercept), q = problem.whitening, problem.q
    origin = np.empty(len(moments.origin))
    choose_origin(moments.survey, origin, np.empty(len(origin)))
    design = Design(origin, np.flatnonzero(matrix.any(axis=1)), intercept)
    corner = _first_corner(candidate, problem, design)
    budget = float(source.rows) if problem.direct else problem.first_budget
    band = (math.inf, 1.0) if problem.direct else (-1.0, 0.0)
    for number in range(_MOST_ROUNDS if corner else 0):
        assert corner is not None
        corner = corner.undrawn()
        problem.require_room(budget)
        sampling = Sampling(_FIRST_SEED + number, budget, 1 / source.rows, *band)
        read = partial(
            _read_check, corner=corner, whitening=problem.whitening, q=q, sampling=sampling
        )
        check = source.run(Pass(read, _Check.plus, same_order=True))
        slopes, error = corner.slopes(check.pull, check.mass, q)
        simplex = Simplex(corner, thinned(check.gathered, budget)[0], check.pull, check.mass, q)
        if not (slopes >= -error).all():
            if number < _PATIENCE:
                _leap(problem, simplex, slopes)
            else:
                budget *= 2
            corner = simplex.solve()
        elif problem.band_is_full(check.gathered):
            # The last bit of q or of the weights could level an edge that rises no more than this.
            level_edge = bool((slopes <= error + 2 * EPSILON * q * simplex.lengths()).any())
            answer = _answer(corner, check.sums, moments, source.schema)
            return Proven(answer, _optimum(problem, corner, check, slopes), level_edge)
        if not problem.direct:
            band = problem.band_for(simplex.sample, simplex.sides.residuals, 1 + number // 2)
    raise ArithmeticError(
        "The quantile fit did not reach a proven optimum. Look for nearly dependent columns, or "
        "for weights or values that differ in size by twenty orders or more."
    )


def _answer(corner: Corner, sums: Floats, moments: Moments, schema: Schema) -> Answer:
    origin, predictors, intercept = corner.design
    places = np.r_[0, 1 + predictors] if intercept else 1 + predictors
    terms, moves = np.zeros((2, 1, len(origin))), np.zeros(len(origin))
    terms[:, 0, places] = corner.plane.coef
    moves[places] = corner.plane.misses @ np.abs(corner.inverse[0])
    plane = Plane(origin, terms)
    coef = coefficients(plane, schema)
    coef[0][np.abs(coef[0]) <= moves] = 0.0
    error = coefficient_error(coef, moves, origin, moments, schema)
    return Answer(plane, coef, np.sqrt(sums[SQUARES : SQUARES + 1]), error)


def _optimum(problem: Problem, corner: Corner, check: _Check, slopes: Floats) -> Optimum:
    band = joined(check.gathered.band)
    terms, y = corner.design.split(band)
    residuals = corner.residuals(corner.plane, terms, y)
    residuals[_on_plane(residuals, y)] = 0.0
    return Optimum(
        whitening=problem.whitening,
        sums=check.sums,
        band=band,
        band_terms=problem.whiten(band)[0][:, : len(residuals)],
        band_residuals=residuals,
        rounding=_TIE_MISSES * corner.plane.misses.max(),
        band_below=band.facts[PACE] >= BELOW,
        pull=_whitened_pull(problem, corner, slopes),
    )
