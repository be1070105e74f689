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

from leastwise.estimators.quantile import scanning, sifting
from leastwise.estimators.quantile.corner import Corner, Design, Simplex, corner_through, pull_of
from leastwise.estimators.quantile.direct import Candidate
from leastwise.estimators.quantile.pinball import Optimum, Problem
from leastwise.estimators.quantile.proof import Proven, coefficient_error
from leastwise.estimators.quantile.ranking import typical
from leastwise.estimators.quantile.samples import REACH, gather, joined
from leastwise.estimators.quantile.scanning import ON_PLANE, ROUNDINGS, SQUARES
from leastwise.estimators.quantile.sifting import Gathered, Sampling
from leastwise.estimators.quantile.vertex import optimal_vertex
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.planes import coefficients
from leastwise.rows.block import Block, Pass, by_field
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


def _on_plane(residuals: Floats, y: Floats) -> Array:
    """For standard errors, a row is on the plane if only the last bits of its own y are not."""
    return np.abs(residuals) <= ROUNDINGS * np.abs(y[0])


def _read_check(block: Block, corner: Corner, q: float, sampling: Sampling) -> _Check:
    reach, rows = block.extras[REACH], gather(block)
    kept = rows.loss > 0
    rows = rows.where(kept)
    (terms, y), weights = corner.design.split(rows), rows.loss
    residuals, jitter, below = corner.sides(terms, y, rows.jitter)
    held = np.isin(rows.position, corner.basis.position)
    jitter[held], below[held] = 0.0, False
    sums, codes = np.zeros(scanning.SUMS), np.full(block.rows, -1, np.int16)
    scanning.sum_residuals(residuals, np.zeros(len(weights)), weights, below, q, sums)
    sums[ON_PLANE] = np.count_nonzero(_on_plane(residuals, y))
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        # A heavy row matters as much as a lighter one that is nearer.
        distances = (residuals + _TIE_DISTANCE * jitter) / (reach[kept] * weights)
    codes[kept] = sifting.codes_of(distances, np.abs(residuals) <= sampling.band, below)
    pull, mass = pull_of(terms, weights, below, q), np.abs(terms[0]) @ weights
    return _Check(sums, pull, mass, sifting.sift(block, codes, sampling))


def _first_corner(candidate: Candidate | None, problem: Problem, design: Design) -> Corner | None:
    """The candidate's vertex, or else one through rows that are far from dependent."""
    if candidate and (corner := corner_through(design, candidate.basis())):
        return corner
    sample = problem.first.sample
    if len(sample.loss) < problem.terms:
        return None
    scaled = problem.first.terms * np.sqrt(sample.loss / problem.tally.weight)
    order = linalg.qr(scaled, mode="r", pivoting=True, check_finite=False)[1]
    return corner_through(design, sample.at(order[: problem.terms]))


def _whitened_pull(problem: Problem, corner: Corner, slopes: Floats) -> Floats:
    """Σ w·ρ'(r)·z, from the slopes down the edges, which are its parts along the basis rows."""
    return problem.whitening.apply(corner.basis).terms @ slopes[1]


def _leap(problem: Problem, simplex: Simplex, slopes: Floats) -> None:
    """Save most pivots by solving in float64 for the residuals, in which large terms are gone."""
    sample, (residuals, _, below), q = simplex.sample, simplex.sides, problem.q
    rows, design = problem.whitening.apply(sample), simplex.corner.design
    tilt = _whitened_pull(problem, simplex.corner, slopes)
    tilt -= rows.terms @ (rows.weights * (q - below))
    jitter = _JITTER_OF_RESIDUAL * (typical(residuals) or 1.0) * sample.jitter
    _, vertex = optimal_vertex(rows, residuals + jitter, tilt, q, problem.tolerance)
    if vertex and (corner := corner_through(design, sample.at(vertex.basis))):
        simplex.move_to(corner)


def recovered(candidate: Candidate | None, problem: Problem) -> Proven:
    """The optimum, from a candidate that could not be confirmed or from none."""
    (_, matrix, intercept), q = problem.whitening, problem.q
    design = Design(problem.origin, np.flatnonzero(matrix.any(axis=1)), intercept)
    corner = _first_corner(candidate, problem, design)
    budget, band = problem.first_budget, sifting.NO_BAND
    if problem.direct:  # The sample and the band are all the rows.
        budget, band = problem.source.rows, (math.inf, 1.0)
    merge = by_field(pull=added, gathered=by_field())
    for number in range(_MOST_ROUNDS if corner else 0):
        assert corner is not None
        corner, sampling = corner.undrawn(), problem.sampling(_FIRST_SEED + number, budget, band)
        read = partial(_read_check, corner=corner, q=q, sampling=sampling)
        check = problem.with_reach.run(Pass(read, merge, same_order=True))
        slopes, error = corner.slopes(check.pull, check.mass, q)
        sample = sifting.thinned(check.gathered, budget)
        simplex = Simplex(corner, sample, check.pull, check.mass, q)
        if not (slopes >= -error).all():
            if number < _PATIENCE:
                _leap(problem, simplex, slopes)
            else:
                budget *= 2
            corner = simplex.solve()
        elif problem.band_is_full(check.gathered):
            # The last bit of q or of the weights could level an edge that rises no more than this.
            level_edge = bool((slopes <= error + 2 * EPSILON * q * simplex.lengths()).any())
            answer = _answer(corner, check.sums, problem)
            return Proven(answer, _optimum(problem, corner, check, slopes), level_edge)
        if not problem.direct:
            band = problem.band_for(simplex.sample, simplex.sides.residuals, 1 + number // 2)
    raise ArithmeticError(
        "The quantile fit did not reach a proven optimum. Look for nearly dependent columns, or "
        "for weights or values that differ in size by twenty orders or more."
    )


def _answer(corner: Corner, sums: Floats, problem: Problem) -> Answer:
    origin, predictors, intercept = corner.design
    places = np.r_[0, 1 + predictors] if intercept else 1 + predictors
    terms, moves = np.zeros((2, 1, len(origin))), np.zeros(len(origin))
    terms[:, 0, places] = corner.plane.coef
    moves[places] = corner.plane.misses @ np.abs(corner.inverse[0])
    plane = Plane(origin, terms)
    coef = coefficients(plane, problem.source.schema)
    coef[0][np.abs(coef[0]) <= moves] = 0.0
    error = coefficient_error(coef, moves, origin, problem)
    return Answer(plane, coef, np.sqrt(sums[SQUARES : SQUARES + 1]), error)


def _optimum(problem: Problem, corner: Corner, check: _Check, slopes: Floats) -> Optimum:
    band = joined(check.gathered.band)
    terms, y = corner.design.split(band)
    residuals = corner.residuals(corner.plane, terms, y)
    residuals[_on_plane(residuals, y)] = 0.0
    pull, rows = _whitened_pull(problem, corner, slopes), problem.whitening.apply(band)
    rounding = _TIE_MISSES * corner.plane.misses.max()
    return Optimum(check.sums, pull, rounding, rows, residuals, sifting.is_below(band))
