"""The coefficients of the fit in each lane of a tile, with a bound on their error.

A fit whose bound is too large is marked as in doubt, and is left to the ordinary solver.
"""

from leastwise.kernels.doubledouble import add, two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import is_less, load_pair, negated, plus_product, store_pair
from leastwise.kernels.simd import Vector, fma, greater, lesser, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.many.factoring import factorise
from leastwise.linalg.many.tile import (
    AMPLIFICATION,
    BASE,
    BULK,
    ERROR,
    INVERSE,
    LEVER,
    NORM,
    PENALTY,
    RAW,
    ROUNDING,
    RSS,
    VARIANCE,
    WHOLE,
    Problem,
    Tile,
    doubt_unless,
    entry,
    get,
    of_column,
    put,
)
from leastwise.rows.products import ORIGIN

_ENOUGH = 1e-13
_TINY = 1e-300


@inline
def _full_origin(problem: Problem, tile: Tile, position: int) -> tuple[Vector, Vector]:
    return two_sum(
        of_column(problem, tile, ORIGIN, position), splat(problem.columns[BASE, position])
    )


@routine
def _find_variances(problem: Problem, tile: Tile) -> None:
    """The diagonal of L⁻ᵀD⁻¹L⁻¹. LEVER is L⁻¹ times the row at which the intercept is read."""
    facts, variance = tile.facts, splat(0.0)
    for j in range(problem.terms if problem.intercept else 0):
        lever = get(tile.inverse, j, 0)
        for k in range(1, j + 1):
            origin = of_column(problem, tile, ORIGIN, k) + splat(problem.columns[BASE, k])
            lever = lever - get(tile.inverse, j, k) * origin
        put(facts, LEVER, j, lever)
        variance = fma(lever * lever, get(facts, INVERSE, j), variance)
    put(facts, VARIANCE, 0, variance)
    for k in range(problem.intercept, problem.terms):
        variance = splat(0.0)
        for j in range(k, problem.terms):
            own = get(tile.inverse, j, k)
            variance = fma(own * own, get(facts, INVERSE, j), variance)
        put(facts, VARIANCE, k, variance)


@routine
def _substitute(problem: Problem, tile: Tile, t: int) -> None:
    """One target's coefficients and residual. Rounding in G moves coefficient j by no more than
    rounding · amplification · bulk · √variance, which is set against the size that `digits` uses."""
    facts, y, zero = tile.facts, problem.terms + t, splat(0.0)
    bulk, rss = get(facts, RAW, y), load(tile.factor, 0, entry(problem, y, y))
    intercept = _full_origin(problem, tile, y)
    for j in range(problem.terms):
        store_pair(tile.planes, 2 * t, j * WIDE, load_pair(tile.factor, 0, entry(problem, y, j)))
    for j in range(problem.terms - 1, -1, -1):
        pair = load_pair(tile.planes, 2 * t, j * WIDE)
        for k in range(j):
            multiple = load_pair(tile.factor, 0, entry(problem, j, k))
            left = plus_product(load_pair(tile.planes, 2 * t, k * WIDE), multiple, negated(pair))
            store_pair(tile.planes, 2 * t, k * WIDE, left)
        slope = pair[0] + pair[1]
        put(tile.coef, t, j, slope)
        bulk = fma(slope * slope, get(facts, RAW, j), bulk)
        rss = rss - slope * slope * get(facts, PENALTY, j)
        if j >= problem.intercept:
            intercept = plus_product(intercept, negated(_full_origin(problem, tile, j)), pair)
        else:
            put(tile.coef, t, 0, add(intercept[0], intercept[1], pair[0], pair[1])[0])
    put(facts, RSS, y, greater(rss, zero))
    put(facts, BULK, y, bulk)
    worst = zero
    for j in range(problem.terms):
        norm = get(facts, NORM, j) + get(facts, PENALTY, j)
        natural = get(facts, NORM, y) / (norm if j >= problem.intercept else load(tile.sums, 0, 0))
        size = greater(natural, get(tile.coef, t, j) * get(tile.coef, t, j))
        worst = greater(worst, get(facts, VARIANCE, j) * (bulk / (size + splat(_TINY))))
    error = load(facts, WHOLE, ROUNDING) * load(facts, WHOLE, AMPLIFICATION) * root(worst)
    doubt_unless(tile, is_less(error + bulk * zero, splat(_ENOUGH)))
    store(facts, WHOLE, ERROR, lesser(greater(load(facts, WHOLE, ERROR), error), splat(1.0)))


@routine
def solve(problem: Problem, tile: Tile) -> None:
    """Solve the sums that the tile holds."""
    if problem.alpha and not problem.intercept:
        factorise(problem, tile, 0.0)  # R² depends on whether X spans a constant.
    factorise(problem, tile, problem.alpha)
    _find_variances(problem, tile)
    store(tile.facts, WHOLE, ERROR, splat(0.0))
    for t in range(problem.targets):
        _substitute(problem, tile, t)
