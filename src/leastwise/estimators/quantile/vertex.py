"""The exact optimum of a quantile problem held in memory.

Descent brings the plane close. The simplex method then runs on the nearest rows, with the others
folded in by their side, and takes in more until none of those changes side.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.quantile.simplex import (
    DIRECTION,
    OPTIMAL,
    POINT,
    PULL,
    RESIDUAL,
    ROW_FIELDS,
    SIDE,
    UNBOUNDED,
    VECTOR_FIELDS,
    WEIGHT,
    descend,
    pivot,
)
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.simd import whole_vectors

_DESCENT_STEPS = 25
# The simplex method starts with this many of the nearest rows for each term, and takes all the
# rows if that is a good part of them.
_ROWS_PER_TERM, _LEAST_ROWS, _GOOD_PART = 16, 200, 0.2
_PIVOTS_PER_TERM, _MOST_ROUNDS = 60, 60


class Vertex(NamedTuple):
    """A plane through the rows `basis`, for which `edges` inverts their terms. If none was found,
    `basis` is None and `point` is the best that was reached."""

    point: Floats
    basis: Array | None = None
    edges: Floats | None = None
    slack: float = 0.0  # How much steeper than level the gentlest edge rises.
    side: Floats | None = None


def reach_of(columns: Floats, count: int) -> Floats:
    """‖z‖ of the first rows, and never zero."""
    return np.sqrt(np.einsum("ij,ij->j", columns, columns)[:count] + 1e-60)


def slack_of(edges: Floats, pull: Floats, weights: Floats, q: float) -> float:
    """The least slope along any edge of a vertex. It is optimal if this is not negative."""
    pulls = edges @ pull
    slopes = np.minimum((1 - q) * weights - pulls, q * weights + pulls)
    return float((slopes / np.sqrt(np.einsum("ij,ij->i", edges, edges))).min(initial=np.inf))


class _State:
    """Some rows, and the kernels' working arrays for them."""

    def __init__(self, columns: Floats, residuals: Floats, weights: Floats, side: Floats) -> None:
        terms, size = columns.shape
        self.columns, self.terms = columns, terms
        self.rows, self.order = np.zeros((ROW_FIELDS, size)), np.empty(size + 1, np.intp)
        count = len(residuals)
        self.rows[RESIDUAL, :count] = residuals
        self.rows[WEIGHT, :count] = weights
        self.rows[SIDE, :count] = side
        self.vectors = np.zeros((VECTOR_FIELDS, whole_vectors(terms)))
        self.point, self.pull, self.direction = (
            self.vectors[n, :terms] for n in (POINT, PULL, DIRECTION)
        )
        self.arrays = columns, self.rows, self.order, self.vectors

    def refresh_pull(self, tilt: Floats, q: float) -> None:
        side = self.rows[SIDE]
        self.pull[:] = tilt + self.columns @ (
            self.rows[WEIGHT] * (side / 2 + (q - 0.5) * np.abs(side))
        )

    def subset(self, places: Array, reach: Floats) -> _State:
        """The same problem with the other rows folded in by their side. Each row's length moves
        into its weight, so that tolerances mean the same for all of them."""
        columns = np.zeros((self.terms, whole_vectors(len(places))))
        np.divide(self.columns[:, places], reach, out=columns[:, : len(places)])
        residuals, weights, side = self.rows[: SIDE + 1, places]
        part = _State(columns, residuals / reach, weights * reach, side)
        part.pull[:] = self.pull
        return part


def optimal_vertex(
    columns: Floats,
    residuals: Floats,
    weights: Floats,
    tilt: Floats,
    q: float,
    tolerance: float,
    first: Floats | None,
    reach: Floats | None = None,
) -> Vertex:
    """Minimise Σ w·ρ(r - θ·z) - θ·tilt. `columns` is z, padded; `first` is a direction to try.

    An edge whose slope is within `tolerance` of zero is level. `reach` is ‖z‖, if known.
    """
    terms, count = len(columns), len(residuals)
    state = _State(columns, residuals, weights, np.where(residuals < 0, -1.0, 1.0))
    state.refresh_pull(tilt, q)
    if first is not None:
        state.direction[:] = first / (np.abs(first).max() or 1.0)
    descend(*state.arrays, _DESCENT_STEPS, terms // 2)
    wanted = max(_ROWS_PER_TERM * terms, _LEAST_ROWS)
    active = np.zeros(count, bool)
    reach = reach_of(columns, count) if reach is None else reach
    for attempt in range(_MOST_ROUNDS):
        if attempt:  # Descent passes over rows that barely move, and may leave their sides stale.
            state.rows[SIDE, :count] = np.where(state.rows[RESIDUAL, :count] < 0, -1.0, 1.0)
            state.refresh_pull(tilt, q)
        if wanted >= _GOOD_PART * count:
            active[:] = True
        else:
            distance = np.abs(state.rows[RESIDUAL, :count]) / reach
            active |= distance <= np.partition(distance, wanted)[wanted]
        places = np.flatnonzero(active)
        part, basis = state.subset(places, reach[places]), np.full(terms, -1)
        edges = np.eye(terms, whole_vectors(terms))
        outcome = pivot(*part.arrays, basis, edges, q, tolerance, _PIVOTS_PER_TERM * (terms + 20))
        if outcome == OPTIMAL:
            side = state.rows[SIDE, :count].copy()
            side[places] = part.rows[SIDE, : len(places)]
            vertex, changed = _checked(
                columns, residuals, weights, tilt, q, places[basis], side, reach
            )
            if not changed.any() and vertex.slack >= -2 * tolerance:
                return vertex
            if changed.sum() <= 4 * wanted:
                active |= changed
        elif outcome == UNBOUNDED and len(places) == count:
            return Vertex(state.point + part.point)
        for direction in (part.point, part.direction)[: 1 + (outcome == UNBOUNDED)]:
            state.direction[:] = direction / (np.abs(direction).max() or 1.0)
            descend(*state.arrays, 1, 0)
        wanted *= 2
    return Vertex(state.point.copy())


def _checked(
    columns: Floats,
    residuals: Floats,
    weights: Floats,
    tilt: Floats,
    q: float,
    basis: Array,
    side: Floats,
    reach: Floats,
) -> tuple[Vertex, Array]:
    """A vertex computed afresh, free of the pivots' rounding, and the rows that are not on the
    side that they were taken to be."""
    own = columns[:, : len(side)]
    factors, order, _ = lapack.dgetrf(own[:, basis])
    edges = lapack.dgetri(factors, order)[0]
    point = lapack.dgetrs(factors, order, residuals[basis], trans=1)[0]
    fitted = point @ own
    rounding = 1e-14 * (np.abs(residuals) + math.hypot(*point) * reach)
    pull = tilt + own @ (weights * (side / 2 + (q - 0.5) * np.abs(side)))
    slack = slack_of(edges, pull, weights[basis], q)
    return Vertex(point, basis, edges, slack, side), (residuals - fitted) * side < -rounding
