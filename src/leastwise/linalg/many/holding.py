"""From each least-squares fit in a tile to its optimum under bounds or a lasso's penalty.

Descent finds which slopes are free, and those are then refined on the double-double sums. The result
is proved if every free slope is clear of its stops and no held one is nearly urged to move. Any other
fit is in doubt, and so is one whose columns are nearly dependent or leave almost no residual.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import inline, routine, variable
from leastwise.kernels.pairs import Pair, negated, plus_product
from leastwise.kernels.wide import WIDE
from leastwise.linalg.bounded import descent
from leastwise.linalg.bounded.descent import SIDE, STEP, next_stop
from leastwise.linalg.bounded.penalty import Penalty, write_urges
from leastwise.linalg.bounded.stops import write_start
from leastwise.linalg.many import tile as tiles
from leastwise.linalg.many.tile import WHOLE, Problem, Tile, entry
from leastwise.rows.products import NOBS, ORIGIN, column_at, tally_at

# Up to here, each round of refinement gains eight digits.
_MOST_AMPLIFICATION, _MOST_ROUNDS = 1e4, 3
# These are in units of y's length. A step this short leaves an error far below rounding.
_SETTLED, _CLEAR, _LEAST_RESIDUAL = 1e-14, 1e-9, 1e-6
# Rows of `Holding.slopes`, in the data's units. A pair takes two rows.
_MEAN, _SLOPE, _PULL, _NORM, _COST, _RIDGE, _URGE = 0, 2, 4, 6, 7, 8, 9


class Holding(NamedTuple):
    """A penalty that has been multiplied by its α, and one thread's room to obey it."""

    penalty: Penalty
    has_errors: bool
    centred: Floats  # The pairs of the products of [X y] about their means.
    slopes: Floats
    flags: Array
    gram: Floats
    triangle: Floats
    order: Array
    listed: Array
    table: Floats


def blank_holding(penalty: Penalty, has_errors: bool) -> Holding:
    count = len(penalty.low)
    return Holding(
        penalty,
        has_errors,
        centred=np.empty((count + 1, 2, count + 1)),
        slopes=np.zeros((_URGE + 1, count + 1)),
        flags=np.empty(count, bool),
        gram=np.empty((count, count)),
        triangle=np.empty((count, count)),
        order=np.empty(count, np.int64),
        listed=np.empty(count, np.int64),
        table=np.zeros((descent.TABLE_ROWS, count)),
    )


@inline
def _pair(array: Floats, row: int, j: int) -> Pair:
    return array[row, np.uint64(j)], array[row + 1, np.uint64(j)]


@inline
def _summed(problem: Problem, tile: Tile, f: int, a: int, b: int) -> Pair:
    n = entry(problem, a, b) // WIDE
    return tile.sums[n, f], tile.sums[tile.factor.shape[1] // WIDE + n, f]


@routine
def _pose(problem: Problem, tile: Tile, f: int, holding: Holding) -> None:
    """Write a lane's centred products and its penalty, and the same for unit columns."""
    penalty, own, table, first = holding.penalty, holding.slopes, holding.table, problem.intercept
    count, weight = table.shape[1], tile.sums[0, f]
    for a in range(count + 1):
        own[_NORM, a] = math.sqrt(tile.facts[tiles.NORM, (first + a) * WIDE + f])
        # With an intercept, the first column of L has the means.
        mean = _pair(tile.factor, 0, entry(problem, first + a, 0) + f) if first else (0.0, 0.0)
        own[_MEAN, a], own[_MEAN + 1, a] = mean
        for b in range(a + 1):
            total = _summed(problem, tile, f, first + a, first + b)
            total = plus_product(total, negated(mean), _summed(problem, tile, f, first + b, 0))
            holding.centred[a, 0, b], holding.centred[a, 1, b] = total
            holding.centred[b, 0, a], holding.centred[b, 1, a] = total
    size, multiplier = own[_NORM, count], weight if penalty.averaged else 1.0
    for j in range(count):
        norm = own[_NORM, j]
        scale = norm / math.sqrt(weight) if penalty.standardize else 1.0
        own[_COST, j] = penalty.absolute[j] * multiplier * scale
        own[_RIDGE, j] = penalty.squared[j] * multiplier * scale**2
        for k in range(count):
            holding.gram[j, k] = holding.centred[j, 0, k] / (norm * own[_NORM, k])
        low, high = penalty.low[j] * norm / size, penalty.high[j] * norm / size
        table[descent.LOW, j], table[descent.HIGH, j] = low, high
        table[descent.CROSS, j] = holding.centred[j, 0, count] / (norm * size)
        table[descent.ABSOLUTE, j] = own[_COST, j] / (norm * size)
        table[descent.SQUARED, j] = own[_RIDGE, j] / norm**2
        table[descent.SLOPE, j], table[descent.STATE, j] = min(max(low, 0.0), high), descent.HELD


@routine
def _refine(holding: Holding, free: int) -> bool:
    """Write the pulls, that on y last, and take a step in the `free` slopes. Says if it was short."""
    own, table, count = holding.slopes, holding.table, holding.table.shape[1]
    size, longest = own[_NORM, count], 0.0
    for j in range(count + 1):
        own[_PULL, j], own[_PULL + 1, j] = _pair(holding.centred[count], 0, j)
    for k in range(count):
        products, slope = holding.centred[k], negated(_pair(own, _SLOPE, k))
        for j in range(count + 1 if slope[0] else 0):
            pull = plus_product(_pair(own, _PULL, j), _pair(products, 0, j), slope)
            own[_PULL, np.uint64(j)], own[_PULL + 1, np.uint64(j)] = pull
    for i in range(free):
        j = holding.order[i]
        net = plus_product(_pair(own, _PULL, j), (-own[_COST, j], 0.0), (table[SIDE, j], 0.0))
        net = plus_product(net, (-own[_RIDGE, j], 0.0), _pair(own, _SLOPE, j))
        table[STEP, i] = net[0] / (own[_NORM, j] * size)
    descent.solve_step(holding.triangle, free, table)
    for i in range(free):
        j, step = holding.order[i], table[STEP, i]
        moved = plus_product(_pair(own, _SLOPE, j), (step, 0.0), (size / own[_NORM, j], 0.0))
        own[_SLOPE, j], own[_SLOPE + 1, j] = moved
        longest += abs(step)
    return longest < _SETTLED


@routine
def _is_proved(holding: Holding, free: int) -> bool:
    own, penalty, count = holding.slopes, holding.penalty, holding.table.shape[1]
    low, high, size, is_clear = penalty.low, penalty.high, own[_NORM, count], True
    slopes, urges = own[_SLOPE, :count], own[_URGE]
    write_urges(low, high, own[_COST], own[_RIDGE], own[_PULL], slopes, 1.0, urges, holding.flags)
    for j in holding.order[:free]:
        below = slopes[j] - next_stop(low[j], high[j], holding.table[SIDE, j], False)
        above = next_stop(low[j], high[j], holding.table[SIDE, j], True) - slopes[j]
        is_clear &= min(below, above) * own[_NORM, j] > _CLEAR * size
        urges[j] = -math.inf
    for j in range(count):
        is_clear &= urges[j] < -_CLEAR * own[_NORM, j] * size
    return is_clear


@routine
def _optimise(holding: Holding) -> int:
    """Find the slopes of the problem that has been posed. Returns how many are free, or FAILED."""
    own, table, penalty = holding.slopes, holding.table, holding.penalty
    descent.write_pulls(holding.gram, table)
    free = descent.descend(
        holding.gram, holding.triangle, holding.order, variable(0), table, 1.0, 0.0
    )
    if free == descent.FAILED:
        return free
    slopes, varies = own[_SLOPE, : table.shape[1]], holding.flags
    for j in range(table.shape[1]):
        varies[j], own[_SLOPE + 1, j] = True, 0.0
    scaled, low, high = table[descent.SLOPE], penalty.low, penalty.high
    write_start(
        scaled, own[_NORM], varies, low, high, own[_COST], slopes, own[_URGE], holding.listed
    )
    for _ in range(_MOST_ROUNDS):
        if _refine(holding, free):
            return free if _is_proved(holding, free) else descent.FAILED
    return descent.FAILED


@inline
def _origin(problem: Problem, tile: Tile, f: int, position: int) -> Pair:
    at = column_at(tile.sums, problem.order.shape[0], ORIGIN) + problem.order[position]
    return two_sum(tile.sums[at, f], problem.columns[tiles.BASE, position])


@routine
def _enter(problem: Problem, tile: Tile, f: int, holding: Holding, free: int) -> None:
    """Put the optimum in its lane, in place of least squares. The errors are as in `bounderrors`."""
    own, facts, first, y = holding.slopes, tile.facts, problem.intercept, problem.terms
    count = y - first
    level, rss = _pair(own, _MEAN, count), _pair(own, _PULL, count)
    intercept = _origin(problem, tile, f, y)
    for j in range(count):
        against = negated(_pair(own, _SLOPE, j))
        level = plus_product(level, against, _pair(own, _MEAN, j))
        rss = plus_product(rss, against, _pair(own, _PULL, j))
        intercept = plus_product(intercept, against, _origin(problem, tile, f, first + j))
    intercept = plus_product(intercept, level, (1.0, 0.0))
    freedom = tile.sums[tally_at(tile.sums, NOBS), f] - first - free
    noise = 1.0 if problem.known_noise else rss[0] / freedom
    lost, pushes = rss[0] - facts[tiles.RSS, y * WIDE + f], count - free
    chance = max(pushes - 1, 0)
    widening = chance / max(lost, chance * noise) if chance else 0.0
    for term in range(y):
        place, j = term * WIDE + f, term - first
        pair = level if j < 0 else _pair(own, _SLOPE, j)
        coef = intercept[0] if j < 0 else pair[0]
        has_error = holding.has_errors and (
            j < 0 or holding.table[descent.STATE, j] == descent.FREE
        )
        widened = facts[tiles.VARIANCE, place] + widening * (coef - tile.coef[0, place]) ** 2
        facts[tiles.VARIANCE, place] = widened if has_error else math.nan
        tile.coef[0, place], (tile.planes[0, place], tile.planes[1, place]) = coef, pair
    facts[tiles.RSS, y * WIDE + f], facts[WHOLE, tiles.HELD + f] = rss[0], pushes


@routine
def hold(problem: Problem, tile: Tile, count: int, holding: Holding) -> None:
    """Move the fits in the first `count` lanes of a solved tile to their optima."""
    whole, y = tile.facts[WHOLE], problem.terms * WIDE
    for f in range(count):
        free, rss, bulk = (
            descent.FAILED,
            tile.facts[tiles.RSS, y + f],
            tile.facts[tiles.BULK, y + f],
        )
        is_plain = not whole[tiles.DOUBT + f] and whole[tiles.RANK + f] == problem.terms
        is_plain &= whole[tiles.AMPLIFICATION + f] < _MOST_AMPLIFICATION
        if is_plain and rss > _LEAST_RESIDUAL**2 * bulk:
            _pose(problem, tile, f, holding)
            free = _optimise(holding)
        if free == descent.FAILED:
            whole[tiles.DOUBT + f] = 1.0
        else:
            _enter(problem, tile, f, holding, free)
