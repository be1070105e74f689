"""A second look at the rows of a tile's fits: for robust errors, and for residuals that are too
small for the sums to show. What it finds adds up over blocks of rows."""

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.doubledouble import add_product, two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import Pair, if_less, is_less, load_pair, store_pair
from leastwise.kernels.simd import Vector, fma, greater, lesser, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.many.tile import (
    AMPLIFICATION,
    INVERSE,
    WHOLE,
    Problem,
    Tile,
    get,
    of_column,
    put,
)
from leastwise.rows.products import ORIGIN, Rows

# The first rows of `Tile.seen`: how many rows were looked at, and how many had leverage near one.
VISITED, LONE = 0, 1
# Rows of `Tile.row`: a pair for each position, the whitened row, and the roots of 1 / D.
WHITENED, ROOTS = 2, 3
_SPANS = 2  # This row has each lane's start and stop after its positions.
_NO_ROW = 2**62
# Windows overlap. One row for all the lanes is quicker, until there are this many times as many.
_MOST_OVERRUN = 1.5
# 1 - leverage has eight digits if it is this far from zero for each unit of amplification.
_LONE_SLACK, _LEAST_SLACK, _MOST_SLACK = 1e-7, 1e-6, 1e-3


@inline
def seen_at(problem: Problem, t: int) -> int:
    """The row of a target's Σ w·r², which the triangle of its Σ uuᵀ follows."""
    return 2 + t * (1 + problem.terms * (problem.terms + 1) // 2)


@inline
def _shift(problem: Problem, tile: Tile, rows: Rows, a: int, value: Pair, weight: Vector) -> None:
    """Put the value at a position in the tile, less its origin. Where it has no weight it is zero."""
    zero = splat(0.0)
    high, low = two_sum(value[0], -of_column(problem, tile, ORIGIN, a))
    if rows.remainders.shape[0]:
        high, low = two_sum(high, low + value[1])
    pair = if_less(zero, weight, high, zero), if_less(zero, weight, low, zero)
    store_pair(tile.row, 0, a * WIDE, pair)


@inline
def fetch(
    problem: Problem, tile: Tile, rows: Rows, spans: Array, step: int
) -> tuple[Vector, Vector]:
    """Put the next row of each lane in the tile. Returns its weight and count, which are zero and
    one if there is none."""
    size, exact = problem.order.shape[0], not rows.remainders.shape[0]
    for f in range(WIDE):
        i, weight, count = np.uint64(spans[0, f] + step), 0.0, 1.0
        if spans[0, f] + step < spans[1, f]:
            weight = rows.weights[i] if rows.weights.shape[0] else 1.0
        if weight > 0:
            count = rows.counts[i] if rows.counts.shape[0] else 1.0
            for a in range(size):
                column, place = np.uint64(problem.order[a]), np.uint64(a * WIDE + f)
                tile.row[0, place] = rows.values[i, column]
                tile.row[1, place] = 0.0 if exact else rows.remainders[i, column]
        tile.row[0, size * WIDE + f], tile.row[0, (size + 1) * WIDE + f] = weight, count
    weight = greater(get(tile.row, 0, size), splat(0.0))
    for a in range(size):
        _shift(problem, tile, rows, a, load_pair(tile.row, 0, a * WIDE), weight)
    return weight, get(tile.row, 0, size + 1)


@inline
def _fetch_shared(problem: Problem, tile: Tile, rows: Rows, i: int) -> tuple[Vector, Vector]:
    """The same for row i, in all the lanes whose spans hold it."""
    size, zero, row = problem.order.shape[0], splat(0.0), splat(float(i))
    weight = greater(splat(rows.weights[i] if rows.weights.shape[0] else 1.0), zero)
    weight = if_less(row, get(tile.row, _SPANS, size), zero, weight)
    weight = if_less(row, get(tile.row, _SPANS, size + 1), weight, zero)
    for a in range(size):
        column = np.uint64(problem.order[a])
        remainder = rows.remainders[i, column] if rows.remainders.shape[0] else 0.0
        _shift(problem, tile, rows, a, (splat(rows.values[i, column]), splat(remainder)), weight)
    count = splat(rows.counts[i] if rows.counts.shape[0] else 1.0)
    return weight, if_less(zero, weight, count, splat(1.0))


@inline
def _extent(problem: Problem, tile: Tile, spans: Array) -> tuple[int, int, int]:
    """Put the spans in the tile. Returns the longest, and the start and stop of all together."""
    longest, start, stop, at = 0, _NO_ROW, 0, problem.order.shape[0] * WIDE
    for f in range(WIDE):
        tile.row[_SPANS, at + f], tile.row[_SPANS, at + WIDE + f] = spans[0, f], spans[1, f]
        if spans[0, f] < spans[1, f]:
            longest = max(longest, spans[1, f] - spans[0, f])
            start, stop = min(start, spans[0, f]), max(stop, spans[1, f])
    return longest, start, stop


@inline
def prepare_whitening(problem: Problem, tile: Tile) -> None:
    for j in range(problem.terms):
        put(tile.row, ROOTS, j, root(get(tile.facts, INVERSE, j)))


@inline
def residual_of(problem: Problem, tile: Tile, t: int) -> Vector:
    """That of one target, in the row that was fetched."""
    high, low = load_pair(tile.row, 0, (problem.terms + t) * WIDE)
    for j in range(problem.terms):
        x, coef = load_pair(tile.row, 0, j * WIDE), load_pair(tile.planes, 2 * t, j * WIDE)
        high, low = add_product(high, fma(-x[1], coef[0], low), -x[0], coef[0], coef[1])
    return high + low


@inline
def whiten(problem: Problem, tile: Tile) -> Vector:
    """z = D^-½ L⁻¹ x, and ‖z‖²."""
    length = splat(0.0)
    for j in range(problem.terms):
        z = splat(0.0)
        for k in range(j + 1):
            z = fma(get(tile.inverse, j, k), get(tile.row, 0, k), z)
        z = z * get(tile.row, ROOTS, j)
        put(tile.row, WHITENED, j, z)
        length = fma(z, z, length)
    return length


@inline
def _add(tile: Tile, row: int, a: Vector, b: Vector) -> None:
    store(tile.seen, row, 0, fma(a, b, load(tile.seen, row, 0)))


@routine
def forget(tile: Tile) -> None:
    """Say that no row has been looked at."""
    for n in range(tile.seen.shape[0]):
        store(tile.seen, n, 0, splat(0.0))


@routine
def revisit(problem: Problem, tile: Tile, rows: Rows, spans: Array) -> None:
    """Add to `tile.seen` the rows from `spans[0, f]` up to `spans[1, f]`, for the fit in lane f."""
    one, (longest, start, stop) = splat(1.0), _extent(problem, tile, spans)
    is_shared = stop - start < _MOST_OVERRUN * longest
    prepare_whitening(problem, tile)
    slack = splat(_LONE_SLACK) * load(tile.facts, WHOLE, AMPLIFICATION)
    slack = lesser(greater(slack, splat(_LEAST_SLACK)), splat(_MOST_SLACK))
    for step in range(stop - start if is_shared else longest):
        if is_shared:
            weight, count = _fetch_shared(problem, tile, rows, start + step)
        else:
            weight, count = fetch(problem, tile, rows, spans, step)
        _add(tile, VISITED, is_less(splat(0.0), weight), one)
        share = weight / count
        if problem.robust:
            freedom = one - share * whiten(problem, tile)
            _add(tile, LONE, is_less(freedom, slack), one)
            for _ in range(problem.power):
                share = share / freedom
        for t in range(problem.targets):
            at, residual = seen_at(problem, t), residual_of(problem, tile, t)
            square = weight * residual * residual
            _add(tile, at, square, one)
            for j in range(problem.terms if problem.robust else 0):
                pull = square * share * get(tile.row, WHITENED, j)
                for k in range(j + 1):
                    at += 1
                    _add(tile, at, pull, get(tile.row, WHITENED, k))
