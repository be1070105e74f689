"""Minimising Σ w·ρ(r - θ·z) - θ·tilt over θ, for the pinball loss ρ, on rows in memory.

`columns` holds z as (terms, rows), padded with zeros to whole vectors. `rows` holds what changes
as θ moves. `pull` is the tilt plus Σ w·ρ'(r)·z over the rows that are off the plane, so that the
slope along a direction d is -pull·d.
"""

import math

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import LANES, fma, load, splat, store, total

# Rows of `rows`. SIDE is the sign of the residual, and zero for a row held on the plane.
RESIDUAL, WEIGHT, SIDE, _RATE, _TIME, _GAIN = range(6)
ROW_FIELDS = 6
# Rows of `vectors`.
POINT, PULL, DIRECTION, _EARLIER, _ENTERING = range(5)
VECTOR_FIELDS = 5
OPTIMAL, UNBOUNDED, UNFINISHED = range(3)
# `columns`, `rows`, `order` (room to list rows in) and `vectors`.
type Arrays = tuple[Floats, Floats, Array, Floats]

# A row that moves slower than this along a unit direction is parallel to it.
_PARALLEL = 1e-11
# Most steps are short: only the kinks within this many times the last step are looked at first.
_HORIZON = 6.0


@inline
def _dot(a: Floats, i: int, b: Floats, j: int) -> float:
    lanes = splat(0.0)
    for n in range(0, a.shape[1], LANES):
        lanes = fma(load(a, i, n), load(b, j, n), lanes)
    return total(lanes)


@inline
def _add_row(columns: Floats, i: int, multiple: float, vectors: Floats, field: int) -> None:
    for j in range(columns.shape[0]):
        vectors[field, j] += multiple * columns[j, i]


@routine
def _first_past(rows: Floats, order: Array, count: int, needed: float) -> int:
    """Arrange the kinks so that the one at which their gains reach `needed` has all the earlier
    ones before it, and return its place. This is quickselect."""
    low, high = 0, count - 1
    while low < high:
        pivot, i, j = rows[_TIME, (low + high) // 2], low, high
        while i <= j:
            while rows[_TIME, i] < pivot:
                i += 1
            while rows[_TIME, j] > pivot:
                j -= 1
            if i <= j:
                rows[_TIME, i], rows[_TIME, j] = rows[_TIME, j], rows[_TIME, i]
                rows[_GAIN, i], rows[_GAIN, j] = rows[_GAIN, j], rows[_GAIN, i]
                order[i], order[j] = order[j], order[i]
                i, j = i + 1, j - 1
        last, gained = j if j >= low else low, 0.0
        for n in range(low, last + 1):
            gained += rows[_GAIN, n]
        if gained >= needed:
            high = last
        else:
            low, needed = last + 1, needed - gained
    return low


@routine
def _search(arrays: Arrays, needed: float, guess: float) -> tuple[int, int, float]:
    """Move along the unit DIRECTION until kinks have raised the slope by `needed`.

    Returns the row at the last kink (or -1 if the slope never turns), the number of rows that
    changed sides before it, and the distance.
    """
    columns, rows, order, vectors = arrays
    size = columns.shape[1]
    for i in range(0, size, LANES):
        rate = splat(0.0)
        for j in range(columns.shape[0]):
            rate = fma(splat(vectors[DIRECTION, j]), load(columns, j, i), rate)
        store(rows, _RATE, i, rate)
    horizon = _HORIZON * guess
    while True:
        count, gained = 0, 0.0
        for i in range(size):
            closing, gap = rows[SIDE, i] * rows[_RATE, i], rows[SIDE, i] * rows[RESIDUAL, i]
            order[count] = i
            count += (closing > _PARALLEL) & (gap <= horizon * closing)
        for n in range(count):
            i = order[n]
            time = rows[RESIDUAL, i] / rows[_RATE, i]
            rows[_TIME, n] = time if time > 0 else 0.0
            rows[_GAIN, n] = rows[WEIGHT, i] * abs(rows[_RATE, i])
            gained += rows[_GAIN, n]
        if count and gained >= needed:
            break
        if horizon == math.inf:
            return variable(-1), variable(0), 0.0
        horizon = math.inf
    place = _first_past(rows, order, count, needed)
    distance = rows[_TIME, place]
    for n in range(place):
        i = order[n]
        _add_row(columns, i, -rows[SIDE, i] * rows[WEIGHT, i], vectors, variable(PULL))
        rows[SIDE, i] = -rows[SIDE, i]
    for i in range(0, size, LANES):
        moved = fma(splat(-distance), load(rows, _RATE, i), load(rows, RESIDUAL, i))
        store(rows, RESIDUAL, i, moved)
    for j in range(columns.shape[0]):
        vectors[POINT, j] += distance * vectors[DIRECTION, j]
    return order[place], place, distance


@routine
def _normalise(vectors: Floats) -> float:
    length = math.sqrt(_dot(vectors, variable(DIRECTION), vectors, variable(DIRECTION)))
    for j in range(vectors.shape[1] if length else 0):
        vectors[DIRECTION, j] /= length
    return length


@kernel
def descend(arrays: Arrays, steps: int, few: int) -> None:
    """Exact line searches: along DIRECTION if it is set, then along conjugate gradients, until a
    step takes `few` rows across the plane. In whitened terms these are nearly Newton's steps."""
    pull, direction, earlier = variable(PULL), variable(DIRECTION), variable(_EARLIER)
    vectors = arrays[3]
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
                vectors[_EARLIER, j] = vectors[PULL, j]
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
    slope = q if rows[SIDE, i] > 0 else q - 1
    _add_row(columns, i, times * rows[WEIGHT, i] * slope, vectors, variable(PULL))


@kernel
def pivot(
    arrays: Arrays, basis: Array, edges: Floats, q: float, tolerance: float, most: int
) -> int:
    """The simplex method, with Barrodale and Roberts's long steps and steepest-edge pricing.

    `basis` lists the rows held on the plane, and -1 for a direction that none holds yet. Moving
    along `edges[k]` takes row `basis[k]` alone off the plane, at unit rate. On UNBOUNDED,
    DIRECTION is the ray.
    """
    columns, rows, _, vectors = arrays
    terms, distance, entering = basis.shape[0], math.inf, variable(_ENTERING)
    for _pivot in range(most):
        leaving = free = variable(-1)
        steepest, sign = -tolerance, 0.0
        for k in range(terms):
            pull = _dot(edges, k, vectors, variable(PULL))
            weight = rows[WEIGHT, basis[k]] * (basis[k] >= 0)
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
        for j in range(terms):
            vectors[_ENTERING, j] = columns[j, row]
        scale = 1 / _dot(edges, leaving, vectors, entering)
        for j in range(terms):
            edges[leaving, j] *= scale
        for k in range(terms):
            multiple = splat(-_dot(edges, k, vectors, entering) * (k != leaving))
            for j in range(0, edges.shape[1], LANES):
                store(edges, k, j, fma(multiple, load(edges, leaving, j), load(edges, k, j)))
    return UNFINISHED
