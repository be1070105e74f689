"""Whether a candidate that was found in float64 is the optimum of the rows as given.

Its plane is solved again in double-double. It stands if no row's side, no edge's slope and no digit
that is reported could have come from rounding.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.pinball import Candidate, Optimum, Problem
from leastwise.estimators.quantile.samples import CHANCE, LOSS, REACH, Whitening
from leastwise.estimators.quantile.sifting import ABSOLUTE, DOUBT, DOUBTFUL, ON_PLANE, SQUARES
from leastwise.estimators.quantile.vertex import reach_of
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.accuracy import Answer, coefficient_sizes, worst_share
from leastwise.linalg.conditioning import ROUNDING, usable_norms
from leastwise.linalg.planes import choose_origin, coefficients
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.moments import Moments
from leastwise.rows.residuals import Plane, read_residuals

_MOST_CORRECTIONS = 4
# A coefficient this small next to the plane's size is what double-double leaves of zero.
_ZERO = 1e-26
# The bound on the loss's rounding, as a share of it. The error itself is a few hundredths of that.
_LOSS_ROUNDING = 1e-9
# An edge is called level only if the slopes' rounding is this small next to the total weight, and
# next to the slope that the edge's own row makes.
_LEVEL_OF_ALL, _LEVEL_OF_ROW = 1e-12, 1e-5
# The plane's rounding is at most this share of any y that it passes through.
_RESOLUTION = 1e-5
# Decimals that lie on one plane miss it in binary. They count as ties within these shares of the
# smallest y among them and of the mean residual, and in an exact fit within the last.
_TIE_OF_Y, _TIE_OF_RESIDUAL, _EXACT_TIE = 1e-13, 1e-12, 1e-22


class Proven(NamedTuple):
    """An optimum, and whether the loss is level along some edge from it."""

    answer: Answer
    optimum: Optimum
    level_edge: bool


def confirmed(
    candidate: Candidate, problem: Problem, moments: Moments, source: Source
) -> Proven | None:
    """The candidate as a proven optimum, or None if float64 cannot show that it is one."""
    optimum, tally, schema = candidate.optimum, problem.tally, source.schema
    sums, level_edge = optimum.sums, candidate.slack <= 4 * problem.tolerance
    if level_edge and not _is_level(candidate, problem):
        return None
    loss_rounding = optimum.rounding * tally.weight * math.sqrt(problem.terms)
    if sums[ON_PLANE] < tally.rows and not loss_rounding <= _LOSS_ROUNDING * sums[ABSOLUTE]:
        return None
    answer = _plane_through(candidate, problem, moments, schema)
    if answer is None:
        return None
    miss, smallest = _doubtful_rows(candidate, answer.plane, source)
    tie = min(_TIE_OF_Y * smallest, _TIE_OF_RESIDUAL * sums[ABSOLUTE] / tally.weight)
    if optimum.rounding > _RESOLUTION * smallest or miss > max(tie, _EXACT_TIE * smallest):
        return None
    if miss > _EXACT_TIE * smallest:
        # The exact optimum may pass through any of the tied rows.
        moves = miss * np.abs(problem.planes(candidate.edges)).sum(axis=0)
        error = coefficient_error(answer.coef, moves, problem.whitening.centre, moments, schema)
        answer = answer._replace(error=answer.error + error)
    return Proven(answer, optimum, level_edge)


def _is_level(candidate: Candidate, problem: Problem) -> bool:
    """Whether an edge whose slope is lost in rounding can be no more than negligibly downhill."""
    own_slopes = candidate.basis.facts[LOSS] / reach_of(candidate.edges.T, problem.terms)
    limit = min(_LEVEL_OF_ALL * problem.tally.weight, _LEVEL_OF_ROW * own_slopes.min())
    return candidate.slack >= -4 * problem.tolerance and problem.tolerance <= limit


def _plane_through(
    candidate: Candidate, problem: Problem, moments: Moments, schema: Schema
) -> Answer | None:
    """The plane through the basis rows, corrected by their residuals in double-double. None if
    that moves it past rows that were not in doubt."""
    step, basis, edges, _, optimum = candidate
    centre, matrix, intercept = problem.whitening
    origin, terms = np.empty(len(centre)), np.zeros((2, 1, len(centre)))
    choose_origin(moments.survey, origin, np.empty(len(centre)))
    rows, shift = basis.block(), centre - origin
    terms[0, 0, 0], change, size = shift[-1], np.zeros_like(terms), math.hypot(*step)
    contraction = ROUNDING * problem.amplification * math.hypot(*np.abs(edges).sum(axis=1))
    for corrections in range(_MOST_CORRECTIONS + 1):
        slopes = change[0, 0, 1:] = matrix @ step[int(intercept) :]
        change[0, 0, 0] = step[0] - slopes @ shift[:-1] if intercept else 0.0
        terms, length = added(terms, change), math.hypot(*step)
        if corrections and not length <= DOUBT / 2 * optimum.rounding:
            return None
        error = contraction * problem.amplification * length / (size or 1.0)
        if corrections and error < EPSILON:
            break
        step = read_residuals(rows, Plane(origin, terms))[:, 0] @ edges
    else:
        return None
    plane = Plane(origin, terms)
    coef, reach = coefficients(plane, schema), np.abs(matrix).sum(axis=1)
    coef[0, 1:][np.abs(coef[0, 1:]) < _ZERO * size * reach] = 0.0
    if abs(coef[0, 0]) < _ZERO * size * (1 + np.abs(centre + schema.base)[:-1] @ reach):
        coef[0, 0] = 0.0
    return Answer(plane, coef, np.sqrt(optimum.sums[SQUARES : SQUARES + 1]), error)


def _smallest(y: Floats) -> float:
    return min((abs(value) for value in y.tolist() if value), default=math.inf)


def _read_doubtful(block: Block, plane: Plane, whitening: Whitening, doubt: float) -> Floats:
    sizes = np.abs(read_residuals(block, plane)[:, 0])
    doubtful = sizes <= np.float64(doubt) * block.extras[REACH]
    flat = Plane(np.zeros_like(plane.origin), np.zeros_like(plane.terms))
    y = np.abs(read_residuals(block, flat)[doubtful, 0])
    return np.array([sizes[doubtful].max(initial=0.0), -y[y > 0].min(initial=np.inf)])


def _doubtful_rows(candidate: Candidate, plane: Plane, source: Source) -> tuple[float, float]:
    """Of the rows whose side float64 left in doubt: the largest true residual, and the smallest y
    that is not zero."""
    optimum = candidate.optimum
    if optimum.sums[DOUBTFUL] == len(candidate.point) or not optimum.rounding:
        return 0.0, _smallest(candidate.basis.columns[-1])
    # A row's rounding has a part from its y, which near the plane is no larger than the rest.
    doubt, band = 2.01 * DOUBT * optimum.rounding, optimum.band
    reach = reach_of(optimum.band_terms, len(optimum.band_residuals))
    rows = band.at(np.flatnonzero(np.abs(optimum.band_residuals) <= doubt * reach))
    if band.facts[CHANCE, 0] < 1 or rows.columns.shape[1] < optimum.sums[DOUBTFUL]:
        read = partial(_read_doubtful, plane=plane, whitening=optimum.whitening, doubt=doubt)
        miss, negated = source.run(Pass(read, np.maximum))
        return miss, -negated
    residuals, y = read_residuals(rows.block(), plane), np.abs(rows.columns[-1])
    return np.abs(residuals).max(), y.min(initial=np.inf, where=y > 0)


def coefficient_error(
    coef: Floats, moves: Floats, centre: Floats, moments: Moments, schema: Schema
) -> float:
    """The relative error of the worst coefficient, if the plane's height at `centre` and its slopes
    can be off by `moves`."""
    errors = moves.copy()
    if schema.intercept:
        errors[0] += moves[1:] @ np.abs(centre + schema.base)[:-1]
    return worst_share(errors, coefficient_sizes(coef, usable_norms(moments)[0], moments, schema))
