"""The exact optimum of a quantile problem held in memory.

Descent brings the plane close. The simplex method then runs on the nearest rows, with the others
folded in by their side, and takes in more until none of those changes side.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.quantile import simplex
from leastwise.estimators.quantile.samples import Whitened
from leastwise.estimators.quantile.simplex import DIRECTION, POINT, PULL, RESIDUAL, SIDE, WEIGHT
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.simd import whole_vectors

_DESCENT_STEPS = 25
# The simplex method starts with this many of the nearest rows for each term, and takes all the
# rows if that is a good part of them.
_ROWS_PER_TERM, _LEAST_ROWS, _GOOD_PART = 16, 200, 0.2
_PIVOTS_PER_TERM, _MOST_ROUNDS = 60, 60


class Vertex(NamedTuple):
    """A plane through the rows at the places `basis`, for which `edges` inverts their terms."""

    basis: Array
    edges: Floats
    slack: float  # How much steeper than level the gentlest edge rises.
    below: Array


def slack_of(edges: Floats, pull: Floats, weights: Floats, q: float) -> float:
    """The least slope along any edge of a vertex. It is optimal if this is not negative."""
    pulls = edges @ pull
    slopes = np.minimum((1 - q) * weights - pulls, q * weights + pulls)
    return float((slopes / np.sqrt(np.einsum("ij,ij->i", edges, edges))).min(initial=np.inf))


def _pull(columns: Floats, weights: Floats, side: Floats, q: float) -> Floats:
    """Σ w·ρ'(r)·z over the rows that are off the plane."""
    return columns @ (weights * (side / 2 + (q - 0.5) * np.abs(side)))


class _State:
    """Some rows, and the kernels' working arrays for them."""

    def __init__(self, columns: Floats, residuals: Floats, weights: Floats) -> None:
        terms, size = columns.shape
        self.columns, self.terms = columns, terms
        self.rows, self.order = np.zeros((simplex.ROW_FIELDS, size)), np.empty(size + 1, np.intp)
        self.rows[RESIDUAL, : len(residuals)] = residuals
        self.rows[WEIGHT, : len(residuals)] = weights
        self.vectors = np.zeros((simplex.VECTOR_FIELDS, whole_vectors(terms)))
        self.point, self.pull, self.direction = (
            self.vectors[n, :terms] for n in (POINT, PULL, DIRECTION)
        )
        self.arrays = columns, self.rows, self.order, self.vectors

    def take_sides(self, count: int, tilt: Floats, q: float) -> None:
        """Set the sides of the first rows from their residuals, and the pull from the sides."""
        self.rows[SIDE, :count] = np.where(self.rows[RESIDUAL, :count] < 0, -1.0, 1.0)
        self.pull[:] = tilt + _pull(self.columns, self.rows[WEIGHT], self.rows[SIDE], q)

    def descend(self, direction: Floats | None, steps: int, few: int) -> None:
        if direction is not None:
            self.direction[:] = direction / (np.abs(direction).max() or 1.0)
        simplex.descend(self.arrays, steps, few)

    def subset(self, places: Array, reach: Floats) -> _State:
        """The same problem with the other rows folded in by their side. Each row's length moves
        into its weight, so that tolerances mean the same for all of them."""
        columns = np.zeros((self.terms, whole_vectors(len(places))))
        np.divide(self.columns[:, places], reach, out=columns[:, : len(places)])
        residuals, weights, side = self.rows[: SIDE + 1, places]
        part = _State(columns, residuals / reach, weights * reach)
        part.rows[SIDE, : len(places)], part.pull[:] = side, self.pull
        return part


def optimal_vertex(
    rows: Whitened,
    residuals: Floats,
    tilt: Floats,
    q: float,
    tolerance: float,
    towards: Floats | None = None,
) -> tuple[Floats, Vertex | None]:
    """Minimise Σ w·ρ(r - θ·z) - θ·tilt. Returns the best θ reached, and its vertex if it is optimal.

    An edge whose slope is within `tolerance` of zero is level. `towards` is a direction to try first.
    """
    (terms, count), reach = rows.terms.shape, rows.reach
    state = _State(rows.padded, residuals, rows.weights)
    state.take_sides(count, tilt, q)
    state.descend(towards, _DESCENT_STEPS, terms // 2)
    wanted, most_pivots = max(_ROWS_PER_TERM * terms, _LEAST_ROWS), _PIVOTS_PER_TERM * (terms + 20)
    active = np.zeros(count, bool)
    for _ in range(_MOST_ROUNDS):
        if wanted >= _GOOD_PART * count:
            active[:] = True
        else:
            distance = np.abs(state.rows[RESIDUAL, :count]) / reach
            active |= distance <= np.partition(distance, wanted)[wanted]
        places = np.flatnonzero(active)
        part, basis = state.subset(places, reach[places]), np.full(terms, -1)
        edges = np.eye(terms, whole_vectors(terms))
        outcome = simplex.pivot(part.arrays, basis, edges, q, tolerance, most_pivots)
        if outcome == simplex.OPTIMAL:
            basis, side = places[basis], state.rows[SIDE, :count].copy()
            side[places] = part.rows[SIDE, : len(places)]
            point, edges = _through(rows.terms[:, basis], residuals[basis])
            pull = tilt + _pull(rows.terms, rows.weights, side, q)
            slack = slack_of(edges, pull, rows.weights[basis], q)
            rounding = 1e-14 * (np.abs(residuals) + math.hypot(*point) * reach)
            changed = (residuals - point @ rows.terms) * side < -rounding
            if not changed.any() and slack >= -2 * tolerance:
                return point, Vertex(basis, edges, slack, side < 0)
            if changed.sum() <= 4 * wanted:
                active |= changed
        elif outcome == simplex.UNBOUNDED and len(places) == count:
            return state.point + part.point, None
        state.descend(part.point, 1, 0)
        if outcome == simplex.UNBOUNDED:
            state.descend(part.direction, 1, 0)
        # Descent passes over rows that barely move, and may leave their sides stale.
        state.take_sides(count, tilt, q)
        wanted *= 2
    return state.point.copy(), None


def _through(terms: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The point through some rows, and its edges, computed afresh without the pivots' rounding."""
    factors, order, _ = lapack.dgetrf(terms)
    return lapack.dgetrs(factors, order, values, trans=1)[0], lapack.dgetri(factors, order)[0]
