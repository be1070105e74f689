"""Minimising Σ w·ρ(r - θ·z) - θ·tilt over θ, for the pinball loss ρ, on rows in memory.

`columns` holds z as (terms, rows), padded with zeros to whole vectors. `rows` holds what changes
as θ moves. `pull` is the tilt plus Σ w·ρ'(r)·z over the rows that are off the plane, so that the
slope along a direction d is -pull·d.
"""

import math

import numpy as np

from leastwise.estimators.quantile.columns import add_dots, clear, write_combination
from leastwise.estimators.quantile.ranking import ITEM_FIELDS, KEY, LABEL, MASS, first_past
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, routine, variable
from leastwise.kernels.simd import LANES, fma, greater, load, splat, store, whole_vectors
from leastwise.kernels.vectors import dot

# Rows of `rows`. SIDE is the sign of the residual, and zero for a row held on the plane. RATE and the
# rest hold nothing between calls. The rest are the kinks along a line, as items for `first_past`.
RESIDUAL, WEIGHT, SIDE, RATE, _KINKS = range(5)
TIME, GAIN, _ROW = _KINKS + KEY, _KINKS + MASS, _KINKS + LABEL
ROW_FIELDS = _KINKS + ITEM_FIELDS
# Rows of `vectors`. The same goes for the last two.
POINT, PULL, DIRECTION, SPARE, _ENTERING = range(5)
VECTOR_FIELDS = 5
OPTIMAL, UNBOUNDED, UNFINISHED = range(3)
# `columns`, `rows`, `order` (room to list rows in) and `vectors`.
type Arrays = tuple[Floats, Floats, Array, Floats]

# A row that moves slower than this along a unit direction is parallel to it.
_PARALLEL = 1e-11
# Most steps are short: only the kinks within this many times the last step are looked at first.
_HORIZON = 6.0
# If a step crosses over this share of the rows, it is quicker to read them all in order.
_MANY_CROSSED = 0.05


def arrays_for(columns: Floats) -> Arrays:
    """Zeros to go with some columns."""
    terms, size = columns.shape
    vectors = np.zeros((VECTOR_FIELDS, whole_vectors(terms)))
    return columns, np.zeros((ROW_FIELDS, size)), np.empty(size + 1, np.intp), vectors


@inline
def pull_of(side: float, weight: float, q: float) -> float:
    """w·ρ'(r), or zero for a row on the plane."""
    return weight * (q if side > 0 else q - 1 if side < 0 else 0.0)


@routine
def take_sides(arrays: Arrays, count: int, tilt: Floats, q: float) -> None:
    """Set the sides of the first `count` rows from their residuals, and the pull from the sides."""
    columns, rows, _, vectors = arrays
    clear(rows, variable(GAIN))
    for i in range(count):
        rows[SIDE, i] = -1.0 if rows[RESIDUAL, i] < 0 else 1.0
        rows[GAIN, i] = pull_of(rows[SIDE, i], rows[WEIGHT, i], q)
    for j in range(tilt.shape[0]):
        vectors[PULL, j] = tilt[j]
    add_dots(columns, rows, variable(GAIN), vectors, variable(PULL))


@inline
def _dot(a: Floats, i: int, b: Floats, j: int) -> float:
    return dot(a, i, b, j, variable(0), a.shape[1])


@inline
def _add_row(columns: Floats, i: int, multiple: float, vectors: Floats, field: int) -> None:
    for j in range(columns.shape[0]):
        vectors[field, j] += multiple * columns[j, i]


@routine
def _cross(arrays: Arrays, count: int) -> None:
    """Move the rows of the first kinks to their other sides."""
    columns, rows, _, vectors = arrays
    many = count > _MANY_CROSSED * columns.shape[1]
    if many:
        clear(rows, variable(GAIN))
    for n in range(count):
        i = int(rows[_ROW, n])
        rows[SIDE, i] = -rows[SIDE, i]
        rows[GAIN, i] = rows[SIDE, i] * rows[WEIGHT, i]
        if not many:
            _add_row(columns, i, rows[GAIN, i], vectors, variable(PULL))
    if many:
        add_dots(columns, rows, variable(GAIN), vectors, variable(PULL))


@routine
def _search(arrays: Arrays, needed: float, guess: float) -> tuple[int, int, float]:
    """Move along the unit DIRECTION until kinks have raised the slope by `needed`.

    Returns the row at the last kink (or -1 if the slope never turns), the number of rows that
    changed sides before it, and the distance.
    """
    columns, rows, order, vectors = arrays
    terms, size = columns.shape
    write_combination(vectors[DIRECTION, :terms], columns, rows, variable(RATE))
    horizon = _HORIZON * guess
    while True:
        count, gained = variable(0), 0.0
        for i in range(size):
            closing, gap = rows[SIDE, i] * rows[RATE, i], rows[SIDE, i] * rows[RESIDUAL, i]
            order[np.uint64(count)] = i
            count += (closing > _PARALLEL) & (gap <= horizon * closing)
        for n in range(count):
            at = np.uint64(order[n])
            time = rows[RESIDUAL, at] / rows[RATE, at]
            rows[TIME, n] = time if time > 0 else 0.0
            rows[GAIN, n] = rows[WEIGHT, at] * abs(rows[RATE, at])
            rows[_ROW, n], gained = order[n], gained + rows[GAIN, n]
        if count and gained >= needed:
            break
        if horizon == math.inf:
            return variable(-1), variable(0), 0.0
        horizon = math.inf
    place = first_past(rows[_KINKS:], count, needed)
    distance = rows[TIME, place]
    _cross(arrays, place)
    for i in range(0, size, LANES):
        moved = fma(splat(-distance), load(rows, RATE, i), load(rows, RESIDUAL, i))
        store(rows, RESIDUAL, i, moved)
    for j in range(columns.shape[0]):
        vectors[POINT, j] += distance * vectors[DIRECTION, j]
    return int(rows[_ROW, place]), place, distance


@routine
def _normalise(vectors: Floats) -> float:
    length = math.sqrt(_dot(vectors, variable(DIRECTION), vectors, variable(DIRECTION)))
    for j in range(vectors.shape[1] if length else 0):
        vectors[DIRECTION, j] /= length
    return length


@routine
def descend(arrays: Arrays, towards: Floats, steps: int, few: int) -> None:
    """Exact line searches: along `towards` unless it is zero, then along conjugate gradients, until a
    step takes `few` rows across the plane. In whitened terms these are nearly Newton's steps."""
    pull, direction, earlier = variable(PULL), variable(DIRECTION), variable(SPARE)
    vectors, largest = arrays[3], 0.0
    for j in range(towards.shape[0]):
        largest = greater(abs(towards[j]), largest)
    for j in range(towards.shape[0]):
        vectors[DIRECTION, j] = towards[j] / largest if largest else 0.0
    length, distance, restart = _normalise(vectors), math.inf, True
    for step in range(steps):
        if step or not length:
            squares = _dot(vectors, pull, vectors, pull)
            change = squares - _dot(vectors, pull, vectors, earlier)
            carry = 0.0
            if not (restart or change < 0):
                carry = length * change / _dot(vectors, earlier, vectors, earlier)
            for j in range(vectors.shape[1]):
                vectors[DIRECTION, j] = vectors[PULL, j] + carry * vectors[DIRECTION, j]
                vectors[SPARE, j] = vectors[PULL, j]
            length, restart = _normalise(vectors), False
        descent = _dot(vectors, pull, vectors, direction)
        crossed = 0
        if descent > 0:
            _, crossed, distance = _search(arrays, descent, distance)
        if crossed <= few and not restart:
            return


@inline
def _add_pull(arrays: Arrays, i: int, times: float, q: float) -> None:
    """Add row i's w·ρ'(r)·z to the pull, or with `times` of -1 take it away."""
    columns, rows, _, vectors = arrays
    pull = times * pull_of(rows[SIDE, i], rows[WEIGHT, i], q)
    _add_row(columns, i, pull, vectors, variable(PULL))


@inline
def _set_entering(columns: Floats, i: int, vectors: Floats) -> None:
    for j in range(columns.shape[0]):
        vectors[_ENTERING, j] = columns[j, i]


@routine
def _exchange(edges: Floats, leaving: int, vectors: Floats) -> None:
    """Update the edges for a basis that has the _ENTERING row in the place `leaving`."""
    entering = variable(_ENTERING)
    scale = splat(1 / _dot(edges, leaving, vectors, entering))
    for j in range(0, edges.shape[1], LANES):
        store(edges, leaving, j, scale * load(edges, leaving, j))
    for k in range(edges.shape[0]):
        if k != leaving:
            multiple = splat(-_dot(edges, k, vectors, entering))
            for j in range(0, edges.shape[1], LANES):
                store(edges, k, j, fma(multiple, load(edges, leaving, j), load(edges, k, j)))


@routine
def _empty_basis(basis: Array, edges: Floats) -> None:
    for k in range(basis.shape[0]):
        clear(edges, k)
        basis[k], edges[k, k] = -1, 1.0


@routine
def invert(arrays: Arrays, basis: Array, edges: Floats) -> None:
    """Make the `basis` of the first rows of `order`, and its `edges`, by Gauss-Jordan elimination."""
    columns, _, order, vectors = arrays
    _empty_basis(basis, edges)
    for n in range(basis.shape[0]):
        _set_entering(columns, order[n], vectors)
        best, largest = variable(-1), 0.0
        for k in range(basis.shape[0]):
            if basis[k] < 0:
                size = abs(_dot(edges, k, vectors, variable(_ENTERING)))
                if best < 0 or size > largest:
                    best, largest = k, size
        basis[best] = order[n]
        _exchange(edges, best, vectors)


@routine
def pivot(
    arrays: Arrays, basis: Array, edges: Floats, q: float, tolerance: float, most: int
) -> int:
    """The simplex method, with Barrodale and Roberts's long steps and steepest-edge pricing.

    `basis` gets the rows held on the plane, and -1 for a direction that none holds yet. Moving
    along `edges[k]` takes row `basis[k]` alone off the plane, at unit rate. On UNBOUNDED,
    DIRECTION is the ray.
    """
    columns, rows, _, vectors = arrays
    terms, distance = basis.shape[0], math.inf
    _empty_basis(basis, edges)
    for _pivot in range(most):
        leaving = free = variable(-1)
        steepest, sign = -tolerance, 0.0
        for k in range(terms):
            pull = _dot(edges, k, vectors, variable(PULL))
            weight = rows[WEIGHT, basis[k]] if basis[k] >= 0 else 0.0
            up, down = (1 - q) * weight - pull, q * weight + pull
            if up <= 0 or down <= 0:
                slope = (up if up < down else down) / math.sqrt(_dot(edges, k, edges, k))
                if slope < steepest:
                    leaving, steepest, sign = k, slope, 1.0 if up < down else -1.0
            free = k if basis[k] < 0 else free
        flat = leaving < 0
        if flat and free < 0:
            return OPTIMAL
        if flat:  # The loss is level here, but a vertex is wanted.
            leaving, steepest, sign = free, 0.0, 1.0
        row = variable(-1)
        for _try in range(2 if flat else 1):
            for j in range(terms):
                vectors[DIRECTION, j] = sign * edges[leaving, j]
            _normalise(vectors)
            # Stopping a little short keeps rounding from carrying a step along a level edge.
            row, _crossed, length = _search(arrays, -steepest - tolerance / 2, distance)
            if row >= 0:
                distance = length if length > distance / 2 or distance == math.inf else distance / 2
                break
            sign = -sign
        if row < 0:
            return UNBOUNDED
        old = basis[leaving]
        if old >= 0:
            rows[SIDE, old] = -sign
            _add_pull(arrays, old, 1.0, q)
        _add_pull(arrays, row, -1.0, q)
        rows[SIDE, row] = rows[RESIDUAL, row] = 0.0
        basis[leaving] = row
        _set_entering(columns, row, vectors)
        _exchange(edges, leaving, vectors)
    return UNFINISHED
