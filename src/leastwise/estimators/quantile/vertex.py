"""The exact optimum of a quantile problem held in memory.

Descent brings the plane close. The simplex method then runs on the nearest rows, with the others
folded in by their side, and takes in more until none of those changes side.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile import simplex
from leastwise.estimators.quantile.columns import add_dots, clear, write_combination
from leastwise.estimators.quantile.samples import Whitened
from leastwise.estimators.quantile.simplex import (
    DIRECTION,
    GAIN,
    POINT,
    PULL,
    RATE,
    RESIDUAL,
    SIDE,
    SPARE,
    TIME,
    WEIGHT,
    Arrays,
)
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import lesser, whole_vectors

DESCENT_STEPS = 25
# The simplex method starts with this many of the nearest rows for each term, and takes all the
# rows if that is a good part of them, or if they are too few to be worth choosing among.
_ROWS_PER_TERM, _LEAST_ROWS, _GOOD_PART, _FEW_ROWS = 8, 200, 0.6, 1000
_PIVOTS_PER_TERM, _MOST_ROUNDS = 60, 60
_ROUNDING = 1e-14  # Of a residual, next to the terms that cancelled in it.
_NOWHERE = np.empty(0)


class Vertex(NamedTuple):
    """A plane through the rows at the places `basis`, for which `edges` inverts their terms."""

    basis: Array
    edges: Floats
    slack: float  # How much steeper than level the gentlest edge rises.
    below: Array
    pull: Floats  # Of the other rows, with the tilt.


@kernel
def slack_of(edges: Floats, pull: Floats, weights: Floats, q: float) -> float:
    """The least slope along any edge of a vertex. It is optimal if this is not negative."""
    least = math.inf
    for k in range(edges.shape[0]):
        along = squares = 0.0
        for j in range(edges.shape[1]):
            along, squares = along + edges[k, j] * pull[j], squares + edges[k, j] * edges[k, j]
        slope = lesser((1 - q) * weights[k] - along, q * weights[k] + along) / math.sqrt(squares)
        least = -math.inf if math.isnan(slope) else lesser(least, slope)
    return least


@kernel
def approach(
    whole: Arrays, count: int, tilt: Floats, q: float, towards: Floats, steps: int
) -> None:
    """Take the sides of `count` rows from their residuals, and then some `steps` of descent."""
    simplex.take_sides(whole, count, tilt, q)
    simplex.descend(whole, towards, steps, tilt.shape[0] // 2)


@kernel
def pivot_among(
    whole: Arrays,
    places: Array,
    reach: Floats,
    part: Arrays,
    basis: Array,
    edges: Floats,
    settings: tuple[float, float],
) -> int:
    """The simplex method on the rows at `places`, with the others folded in by their side. Each row's
    length moves into its weight, so that tolerances mean the same for all of them."""
    (columns, rows, _, vectors), (own_columns, own_rows, _, own_vectors) = whole, part
    for n in range(places.shape[0]):
        i = places[n]
        own_rows[RATE, n], own_rows[SIDE, n] = 1 / reach[i], rows[SIDE, i]
        own_rows[RESIDUAL, n] = rows[RESIDUAL, i] * own_rows[RATE, n]
        own_rows[WEIGHT, n] = rows[WEIGHT, i] * reach[i]
    for j in range(columns.shape[0]):
        own_vectors[PULL, j] = vectors[PULL, j]
        for n in range(places.shape[0]):
            own_columns[j, n] = columns[j, places[n]] * own_rows[RATE, n]
    (q, tolerance), most = settings, _PIVOTS_PER_TERM * (basis.shape[0] + 20)
    return simplex.pivot(part, basis, edges, q, tolerance, most)


@routine
def write_point(
    columns: Floats, values: Floats, basis: Array, edges: Floats, point: Floats
) -> None:
    """Find the `point` that has these values in the basis rows. Each edge moves one of
    them alone, and the second round mends the rounding of the first."""
    terms = basis.shape[0]
    for j in range(terms):
        point[j] = 0.0
    for _ in range(2):
        for k in range(terms):
            miss = values[basis[k]]
            for j in range(terms):
                miss -= point[j] * columns[j, basis[k]]
            for j in range(terms):
                point[j] += miss * edges[k, j]


@kernel
def check(
    whole: Arrays,
    places: Array,
    own_rows: Floats,
    padded_edges: Floats,
    problem: tuple[Floats, Floats, Floats, float],
    found: tuple[Array, Floats, Floats, Array],
) -> tuple[float, int]:
    """Work out afresh, on all the rows, the vertex that those at `places` have reached. Returns its
    slack, and how many rows it has moved across. They are listed in `order`."""
    (columns, rows, order, vectors), (residuals, reach, tilt, q) = whole, problem
    basis, edges, point, below = found
    terms, sides, length, crossed = basis.shape[0], rows[TIME], 0.0, 0
    for k in range(terms):
        order[k], vectors[SPARE, k] = places[basis[k]], tilt[k]
    simplex.invert(whole, basis, padded_edges)
    for k in range(terms):
        rows[RATE, k] = rows[WEIGHT, basis[k]]
        for j in range(terms):
            edges[k, j] = padded_edges[k, j]
    for i in range(below.shape[0]):
        sides[i] = rows[SIDE, i]
    for n in range(places.shape[0]):
        sides[places[n]] = own_rows[SIDE, n]
    clear(rows, variable(GAIN))
    for i in range(below.shape[0]):
        below[i], rows[GAIN, i] = sides[i] < 0, simplex.pull_of(sides[i], rows[WEIGHT, i], q)
    add_dots(columns, rows, variable(GAIN), vectors, variable(SPARE))
    slack = slack_of(edges, vectors[SPARE], rows[RATE], q)
    write_point(columns, residuals, basis, edges, point)
    write_combination(point, columns, rows, variable(RATE))
    for j in range(terms):
        length = math.hypot(length, point[j])
    for i in range(below.shape[0]):
        rounding, order[crossed] = _ROUNDING * (abs(residuals[i]) + length * reach[i]), i
        crossed += (residuals[i] - rows[RATE, i]) * sides[i] < -rounding
    return slack, crossed


def optimal_vertex(
    rows: Whitened,
    residuals: Floats,
    tilt: Floats,
    q: float,
    tolerance: float,
    towards: Floats = _NOWHERE,
    lean: Floats | None = None,
) -> tuple[Floats, Vertex | None]:
    """Minimise Σ w·ρ(r - θ·z) - θ·tilt. Returns the best θ reached, and its vertex if it is optimal.

    An edge whose slope is within `tolerance` of zero is level. `towards` is a direction to try first.
    Of several optima, it gives the farthest along `lean`, a further tilt that is too slight to matter.
    """
    if lean is not None:
        point, vertex = optimal_vertex(rows, residuals, tilt + lean, q, tolerance, towards)
        if vertex and vertex.slack <= 2 * math.hypot(*lean.tolist()):
            pull, weights = vertex.pull - lean, rows.weights[vertex.basis]
            vertex = vertex._replace(slack=slack_of(vertex.edges, pull, weights, q), pull=pull)
        if vertex and vertex.slack >= -2 * tolerance:
            return point, vertex
    (terms, count), reach = rows.terms.shape, rows.reach
    _, fields, order, vectors = whole = simplex.arrays_for(rows.padded)
    fields[RESIDUAL, :count], fields[WEIGHT, :count] = residuals, rows.weights
    approach(whole, count, tilt, q, towards, DESCENT_STEPS)
    wanted, active = max(_ROWS_PER_TERM * terms, _LEAST_ROWS), np.zeros(count, bool)
    basis, padded_edges = np.empty(terms, np.intp), np.empty((terms, whole_vectors(terms)))
    for _ in range(_MOST_ROUNDS):
        if wanted >= _GOOD_PART * count or count <= _FEW_ROWS:
            places = np.arange(count)
        else:
            distance = np.abs(fields[RESIDUAL, :count]) / reach
            active |= distance <= np.partition(distance, wanted)[wanted]
            places = np.flatnonzero(active)
        part = simplex.arrays_for(np.zeros((terms, whole_vectors(len(places)))))
        _, own_fields, _, own_vectors = part
        outcome = pivot_among(whole, places, reach, part, basis, padded_edges, (q, tolerance))
        if outcome == simplex.OPTIMAL:
            edges, point, below = np.empty((terms, terms)), np.zeros(terms), np.empty(count, bool)
            problem, found = (residuals, reach, tilt, q), (basis, edges, point, below)
            slack, crossed = check(whole, places, own_fields, padded_edges, problem, found)
            if not crossed and slack >= -2 * tolerance:
                return point, Vertex(basis, edges, slack, below, vectors[SPARE, :terms])
            if crossed <= 4 * wanted:
                active[order[:crossed]] = True
        elif outcome == simplex.UNBOUNDED and len(places) == count:
            return vectors[POINT, :terms] + own_vectors[POINT, :terms], None
        approach(whole, count, tilt, q, own_vectors[POINT], 1)
        if outcome == simplex.UNBOUNDED:
            approach(whole, count, tilt, q, own_vectors[DIRECTION], 1)
        # Descent passes over rows that barely move, and may leave their sides stale.
        approach(whole, count, tilt, q, _NOWHERE, 0)
        wanted *= 2
    return vectors[POINT, :terms].copy(), None
