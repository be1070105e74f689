"""A second look at the rows of a tile's fits: for robust errors, and for residuals that are too
small for the sums to show. What it finds adds up over blocks of rows."""

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import if_less, is_less, load_pair, negated, plus_product, store_pair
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
_WHITENED, _ROOTS = 2, 3
# 1 - leverage has eight digits if it is this far from zero for each unit of amplification.
_LONE_SLACK, _LEAST_SLACK, _MOST_SLACK = 1e-7, 1e-6, 1e-3


@inline
def seen_at(problem: Problem, t: int) -> int:
    """The row of a target's Σ w·r², which the triangle of its Σ uuᵀ follows."""
    return 2 + t * (1 + problem.terms * (problem.terms + 1) // 2)


@inline
def _fetch(
    problem: Problem, tile: Tile, rows: Rows, spans: Array, step: int
) -> tuple[Vector, Vector]:
    """Put the next row of each lane in the tile, less its origin. Returns its weight and count,
    which are zero and one if there is none."""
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
    zero = splat(0.0)
    weight = greater(get(tile.row, 0, size), zero)
    for a in range(size):
        high, low = two_sum(get(tile.row, 0, a), -of_column(problem, tile, ORIGIN, a))
        high, low = two_sum(high, low + get(tile.row, 1, a))
        pair = if_less(zero, weight, high, zero), if_less(zero, weight, low, zero)
        store_pair(tile.row, 0, a * WIDE, pair)
    return weight, get(tile.row, 0, size + 1)


@inline
def _residual(problem: Problem, tile: Tile, t: int) -> Vector:
    pair = load_pair(tile.row, 0, (problem.terms + t) * WIDE)
    for j in range(problem.terms):
        x = negated(load_pair(tile.row, 0, j * WIDE))
        pair = plus_product(pair, x, load_pair(tile.planes, 2 * t, j * WIDE))
    return pair[0]


@inline
def _whiten(problem: Problem, tile: Tile) -> Vector:
    """z = D^-½ L⁻¹ x, and ‖z‖²."""
    length = splat(0.0)
    for j in range(problem.terms):
        z = splat(0.0)
        for k in range(j + 1):
            z = fma(get(tile.inverse, j, k), get(tile.row, 0, k), z)
        z = z * get(tile.row, _ROOTS, j)
        put(tile.row, _WHITENED, j, z)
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
    one, longest = splat(1.0), 0
    for f in range(WIDE):
        longest = max(longest, spans[1, f] - spans[0, f])
    for j in range(problem.terms):
        put(tile.row, _ROOTS, j, root(get(tile.facts, INVERSE, j)))
    slack = splat(_LONE_SLACK) * load(tile.facts, WHOLE, AMPLIFICATION)
    slack = lesser(greater(slack, splat(_LEAST_SLACK)), splat(_MOST_SLACK))
    for step in range(longest):
        weight, count = _fetch(problem, tile, rows, spans, step)
        _add(tile, VISITED, is_less(splat(0.0), weight), one)
        share = weight / count
        if problem.robust:
            freedom = one - share * _whiten(problem, tile)
            _add(tile, LONE, is_less(freedom, slack), one)
            for _ in range(problem.power):
                share = share / freedom
        for t in range(problem.targets):
            at, residual = seen_at(problem, t), _residual(problem, tile, t)
            square = weight * residual * residual
            _add(tile, at, square, one)
            for j in range(problem.terms if problem.robust else 0):
                pull = square * share * get(tile.row, _WHITENED, j)
                for k in range(j + 1):
                    at += 1
                    _add(tile, at, pull, get(tile.row, _WHITENED, k))
