"""Whether a candidate that was found in float64 is the optimum of the rows as given.

Its plane is solved again in double-double. It stands if no row's side, no edge's slope and no digit
that is reported could have come from rounding.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.pinball import Optimum, Problem
from leastwise.estimators.quantile.samples import REACH, lengths_of
from leastwise.estimators.quantile.scanning import ABSOLUTE, DOUBT, DOUBTFUL, ON_PLANE, SQUARES
from leastwise.estimators.quantile.search import Candidate
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.accuracy import Answer, coefficient_sizes, worst_share
from leastwise.linalg.conditioning import ROUNDING, usable_norms
from leastwise.linalg.planes import coefficients
from leastwise.rows.block import Block, Pass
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


def confirmed(candidate: Candidate, problem: Problem) -> Proven | None:
    """The candidate as a proven optimum, or None if float64 cannot show that it is one."""
    optimum, tally = candidate.optimum, problem.tally
    sums, level_edge = optimum.sums, candidate.slack <= 4 * problem.tolerance
    if level_edge and not _is_level(candidate, problem):
        return None
    loss_rounding = optimum.rounding * tally.weight * math.sqrt(problem.terms)
    if sums[ON_PLANE] < tally.rows and not loss_rounding <= _LOSS_ROUNDING * sums[ABSOLUTE]:
        return None
    answer = _plane_through(candidate, problem)
    if answer is None:
        return None
    miss, smallest = _doubtful_rows(candidate, answer.plane, problem)
    tie = min(_TIE_OF_Y * smallest, _TIE_OF_RESIDUAL * sums[ABSOLUTE] / tally.weight)
    if optimum.rounding > _RESOLUTION * smallest or miss > max(tie, _EXACT_TIE * smallest):
        return None
    if miss > _EXACT_TIE * smallest:
        # The exact optimum may pass through any of the tied rows.
        moves = miss * np.abs(problem.whitening.planes(candidate.edges)).sum(axis=0)
        error = coefficient_error(answer.coef, moves, problem.whitening.centre, problem)
        answer = answer._replace(error=answer.error + error)
    return Proven(answer, optimum, level_edge)


def _is_level(candidate: Candidate, problem: Problem) -> bool:
    """Whether an edge whose slope is lost in rounding can be no more than negligibly downhill."""
    own_slopes = candidate.basis.loss / lengths_of(candidate.edges.T)
    limit = min(_LEVEL_OF_ALL * problem.tally.weight, _LEVEL_OF_ROW * own_slopes.min())
    return candidate.slack >= -4 * problem.tolerance and problem.tolerance <= limit


def _plane_through(candidate: Candidate, problem: Problem) -> Answer | None:
    """The plane through the basis rows, corrected by their residuals in double-double. None if
    that moves it past rows that were not in doubt."""
    step, basis, edges, _, optimum = candidate
    centre, matrix, intercept = problem.whitening
    origin, schema, terms = problem.origin, problem.source.schema, np.zeros((2, 1, len(centre)))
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
    return np.abs(y[y != 0]).min(initial=np.inf)


def _read_doubtful(block: Block, plane: Plane, doubt: float) -> Floats:
    sizes = np.abs(read_residuals(block, plane)[:, 0])
    doubtful = sizes <= np.float64(doubt) * block.extras[REACH]
    flat = Plane(np.zeros_like(plane.origin), np.zeros_like(plane.terms))
    y = read_residuals(block, flat)[doubtful, 0]
    return np.array([sizes[doubtful].max(initial=0.0), -_smallest(y)])


def _doubtful_rows(candidate: Candidate, plane: Plane, problem: Problem) -> tuple[float, float]:
    """Of the rows whose side float64 left in doubt: the largest true residual, and the smallest y
    that is not zero."""
    sums, _, rounding, band, residuals, _ = candidate.optimum
    if sums[DOUBTFUL] == problem.terms or not rounding:
        return 0.0, _smallest(candidate.basis.columns[-1])
    # A row's rounding has a part from its y, which near the plane is no larger than the rest.
    doubt = 2.01 * DOUBT * rounding
    rows = band.sample.at(np.flatnonzero(np.abs(residuals) <= doubt * band.reach))
    if band.sample.chance[0] == 1 and len(rows.loss) >= sums[DOUBTFUL]:  # The band has them all.
        return np.abs(read_residuals(rows.block(), plane)).max(), _smallest(rows.columns[-1])
    read = partial(_read_doubtful, plane=plane, doubt=doubt)
    miss, negated = problem.with_reach.run(Pass(read, np.maximum))
    return miss, -negated


def coefficient_error(coef: Floats, moves: Floats, centre: Floats, problem: Problem) -> float:
    """The relative error of the worst coefficient, if the plane's height at `centre` and its slopes
    can be off by `moves`."""
    errors, moments, schema = moves.copy(), problem.moments, problem.source.schema
    if schema.intercept:
        errors[0] += moves[1:] @ np.abs(centre + schema.base)[:-1]
    return worst_share(errors, coefficient_sizes(coef, usable_norms(moments)[0], moments, schema))
