"""Whether a candidate that was found in float64 is the optimum of the rows as given.

Its plane is solved again in double-double. It stands if no row's side, no edge's slope and no digit
that is reported could have come from rounding.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.direct import Candidate
from leastwise.estimators.quantile.pinball import LEVEL, Optimum, Problem
from leastwise.estimators.quantile.samples import REACH, lengths_of
from leastwise.estimators.quantile.scanning import ABSOLUTE, DOUBT, DOUBTFUL, ON_PLANE, SQUARES
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import add, add_product
from leastwise.kernels.jit import kernel, routine
from leastwise.linalg.accuracy import Answer, coefficient_sizes, worst_share
from leastwise.linalg.conditioning import ROUNDING, usable_norms
from leastwise.linalg.planes import coefficients
from leastwise.rows.block import Block, Pass
from leastwise.rows.moments import Tally
from leastwise.rows.residuals import Plane, read_residuals

_MOST_CORRECTIONS = 4
_NO_REMAINDERS = np.empty((0, 0))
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


def _resolves_loss(sums: list[float], rounding: float, tally: Tally, terms: int) -> bool:
    return rounding * tally.weight * math.sqrt(terms) <= _LOSS_ROUNDING * sums[ABSOLUTE]


def stands_plainly(
    sums: list[float], rounding: float, smallest: float, tally: Tally, terms: int
) -> bool:
    """What `confirmed` asks of a refined vertex with no level edge, if no row but its own is in doubt.
    `smallest` is the least size of their y."""
    is_sharp = sums[DOUBTFUL] == terms and rounding <= _RESOLUTION * smallest
    return is_sharp and _resolves_loss(sums, rounding, tally, terms)


def confirmed(candidate: Candidate, problem: Problem) -> Proven | None:
    """The candidate as a proven optimum, or None if float64 cannot show that it is one."""
    optimum, tally = candidate.optimum, problem.tally
    sums, level_edge = optimum.sums.tolist(), candidate.slack <= LEVEL * problem.tolerance
    if level_edge and not _is_level(candidate, problem):
        return None
    if sums[ON_PLANE] < tally.rows and not _resolves_loss(
        sums, optimum.rounding, tally, problem.terms
    ):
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
    own_slopes = candidate.rows.loss[candidate.places] / lengths_of(candidate.edges.T)
    limit = min(_LEVEL_OF_ALL * problem.tally.weight, _LEVEL_OF_ROW * own_slopes.min())
    return candidate.slack >= -LEVEL * problem.tolerance and problem.tolerance <= limit


@routine
def _residual(columns: Floats, remainders: Floats, i: int, origin: Floats, terms: Floats) -> float:
    """Row i's residual from the plane with these double-double `terms`."""
    y = origin.shape[0] - 1
    high, low = -terms[0, 0, 0], -terms[1, 0, 0]
    for j in range(y + 1):
        slope, slope_low = (-terms[0, 0, 1 + j], -terms[1, 0, 1 + j]) if j < y else (1.0, 0.0)
        high, low = add_product(high, low, columns[j, i] - origin[j], slope, slope_low)
        if remainders.shape[0]:
            high, low = add_product(high, low, remainders[j, i], slope, slope_low)
    return high + low


@routine
def _move(terms: Floats, step: Floats, centre: Floats, matrix: Floats, origin: Floats) -> float:
    """Add a `step` in whitened terms to the plane's. Returns its length."""
    first, length = step.shape[0] - matrix.shape[1], 0.0
    level = step[0]
    for j in range(matrix.shape[0]):
        slope = 0.0
        for k in range(matrix.shape[1]):
            slope += matrix[j, k] * step[first + k]
        level -= slope * (centre[j] - origin[j])
        terms[0, 0, 1 + j], terms[1, 0, 1 + j] = add(
            terms[0, 0, 1 + j], terms[1, 0, 1 + j], slope, 0.0
        )
    if first:
        terms[0, 0, 0], terms[1, 0, 0] = add(terms[0, 0, 0], terms[1, 0, 0], level, 0.0)
    for k in range(step.shape[0]):
        length = math.hypot(length, step[k])
    return length


@kernel
def refine(
    vertex: tuple[Floats, Floats, Array, Floats],
    whitening: tuple[Floats, Floats, float],
    step: Floats,
    longest: float,
    origin: Floats,
    terms: Floats,
) -> float:
    """Take the `step` to a vertex, and correct it by its rows' residuals in double-double. Returns the
    relative error, which is infinite if some correction exceeds the `longest`."""
    (columns, remainders, places, edges), (centre, matrix, amplification) = vertex, whitening
    rank, squares = step.shape[0], 0.0
    for k in range(rank):
        edge = 0.0
        for j in range(rank):
            edge += abs(edges[k, j])
        squares += edge * edge
    contraction = ROUNDING * amplification * math.sqrt(squares)
    terms[0, 0, 0] = centre[-1] - origin[-1]
    size = _move(terms, step, centre, matrix, origin)
    for _ in range(_MOST_CORRECTIONS):
        for j in range(rank):
            step[j] = 0.0
        for k in range(rank):
            residual = _residual(columns, remainders, places[k], origin, terms)
            for j in range(rank):
                step[j] += residual * edges[k, j]
        length = _move(terms, step, centre, matrix, origin)
        if not length <= longest:
            break
        error = contraction * amplification * length / (size if size else 1.0)
        if error < EPSILON:
            return error
    return math.inf


@kernel
def clear_zeros(coef: Floats, size: float, centre: Floats, base: Floats, matrix: Floats) -> None:
    """Clear the coefficients that are only the rounding of a point of this `size`."""
    zero, lever = _ZERO * size, 1.0
    for j in range(matrix.shape[0]):
        reach = 0.0
        for k in range(matrix.shape[1]):
            reach += abs(matrix[j, k])
        lever += abs(centre[j] + base[j]) * reach
        if abs(coef[0, 1 + j]) < zero * reach:
            coef[0, 1 + j] = 0.0
    if abs(coef[0, 0]) < zero * lever:
        coef[0, 0] = 0.0


def _plane_through(candidate: Candidate, problem: Problem) -> Answer | None:
    """The plane through the basis rows, to the last digit. None if that moves it past rows that were
    not in doubt."""
    point, rows, places, edges, _, optimum = candidate
    (centre, matrix, _), schema = problem.whitening, problem.source.schema
    plane = Plane(problem.origin, np.zeros((2, 1, len(centre))))
    remainders = _NO_REMAINDERS if rows.remainders is None else rows.remainders
    vertex, longest = (rows.columns, remainders, places, edges), DOUBT / 2 * optimum.rounding
    error = refine(vertex, (centre, matrix, problem.amplification), point.copy(), longest, *plane)
    if error == math.inf:
        return None
    coef = coefficients(plane, schema)
    clear_zeros(coef, math.hypot(*point.tolist()), centre, schema.base, matrix)
    return Answer(plane, coef, np.array([math.sqrt(optimum.sums[SQUARES])]), error)


@kernel
def smallest_of(y: Floats) -> float:
    """The least size of the values that are not zero."""
    least = math.inf
    for i in range(y.shape[0]):
        if 0 < abs(y[i]) < least:
            least = abs(y[i])
    return least


def _read_doubtful(block: Block, plane: Plane, doubt: float) -> Floats:
    sizes = np.abs(read_residuals(block, plane)[:, 0])
    doubtful = sizes <= np.float64(doubt) * block.extras[REACH]
    flat = Plane(np.zeros_like(plane.origin), np.zeros_like(plane.terms))
    y = read_residuals(block, flat)[doubtful, 0]
    return np.array([sizes[doubtful].max(initial=0.0), -smallest_of(y)])


def _doubtful_rows(candidate: Candidate, plane: Plane, problem: Problem) -> tuple[float, float]:
    """Of the rows whose side float64 left in doubt: the largest true residual, and the smallest y
    that is not zero."""
    sums, _, rounding, band, residuals, _ = candidate.optimum
    if sums[DOUBTFUL] == problem.terms or not rounding:
        return 0.0, smallest_of(candidate.rows.columns[-1][candidate.places])
    # A row's rounding has a part from its y, which near the plane is no larger than the rest.
    doubt = 2.01 * DOUBT * rounding
    rows = band.sample.at(np.flatnonzero(np.abs(residuals) <= doubt * band.reach))
    if band.sample.chance[0] == 1 and len(rows.loss) >= sums[DOUBTFUL]:  # The band has them all.
        return np.abs(read_residuals(rows.block(), plane)).max(), smallest_of(rows.columns[-1])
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
