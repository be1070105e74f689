"""G = L D Lᵀ in double-double, for the sums G in each lane of a tile.

The columns are taken in order, and one that the earlier ones explain to within their rounding is
dropped. A fit whose rank is a close call is marked as in doubt.
"""

from leastwise.kernels.arrays import EPSILON
from leastwise.kernels.doubledouble import add, two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import (
    HEADROOM,
    Pair,
    if_less,
    is_less,
    load_pair,
    negated,
    plus_small_product,
    reciprocal,
    store_pair,
    times,
)
from leastwise.kernels.simd import Vector, fma, greater, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.many.tile import (
    AMPLIFICATION,
    BLUR,
    CONSTANT,
    DOUBT,
    GAP,
    INHERITED,
    INVERSE,
    KEPT,
    NOISE,
    NORM,
    PENALTY,
    RANK,
    RAW,
    ROUNDING,
    STORED,
    VARIES,
    WHOLE,
    Problem,
    Tile,
    doubt_unless,
    entry,
    get,
    mean_and_spread,
    of_column,
    put,
    summed,
    tally,
)
from leastwise.rows.products import FRACTION, LEAST, MOST, ORIGIN, ROWS

_PAIR_ROUNDING = 2.0**-104  # Of one operation. That of a sum grows with the root of its length.
# Squares within this factor of one leave room for their low parts, and for their ratios.
_SAFE = 1e140
# The ordinary solver drops what is under one rounding, and warns of what is under twenty.
_CLEARLY_NULL, CLEARLY_REAL = 0.5**2, 20.0**2
_RESOLVED = 16.0  # The bound on the sums' own rounding may be this many blurs. It is seldom neared.
# Past this squared amplification, the ordinary solver may not see that a gap is zero.
_SHOWS_GAP = 1e7
# Rows of `Tile.row`: the pairs of one row of -L·D, the length of each column, and the low part of 1 / D.
_SCALED, _LENGTHS, _INVERSE_LOW = 0, 2, 3


@inline
def _is_safe(square: Vector) -> Vector:
    return is_less(splat(1 / _SAFE), square) * is_less(square, splat(_SAFE))


@routine
def _measure(problem: Problem, tile: Tile, alpha: float) -> None:
    """Each centred column's norm, its rounding as `column_noise` has it, and its penalty."""
    facts, weight, zero, one = tile.facts, load(tile.sums, 0, 0), splat(0.0), splat(1.0)
    for a in range(problem.intercept, problem.terms + problem.targets):
        least, most = of_column(problem, tile, LEAST, a), of_column(problem, tile, MOST, a)
        largest, centre, norm = greater(least, most), zero, get(facts, RAW, a)
        varies = is_less(zero, largest)
        if problem.intercept:
            varies = is_less(-least, most)
            mean, norm = mean_and_spread(problem, tile, a)
            centre = of_column(problem, tile, ORIGIN, a) + mean
        doubt_unless(tile, greater(one - varies, _is_safe(get(facts, RAW, a))))
        norm = greater(norm, zero) * varies
        put(facts, NORM, a, norm)
        put(facts, VARIES, a, varies)
        if a >= problem.terms:
            continue
        stored, inherited = problem.columns[STORED, a], problem.columns[INHERITED, a]
        fraction = of_column(problem, tile, FRACTION, a)
        rounded = greater(is_less(zero, fraction), is_less(splat(2 / stored), largest))
        noise = rounded * splat(stored**2) * fma(weight * centre, centre, norm)
        noise = greater(
            greater(noise, splat(problem.floor**2) * norm), splat(inherited**2) * weight
        )
        put(facts, NOISE, a, noise * varies)
        put(facts, CONSTANT, a, one - is_less(noise, norm))
        if alpha:
            penalty, level = splat(alpha), centre * centre
            if problem.standardize:  # As `column_scales` does.
                spread = norm / weight
                penalty = penalty * if_less(
                    splat(EPSILON**2) * level, spread, spread, greater(level, one)
                )
            doubt_unless(tile, _is_safe(penalty))
            put(facts, PENALTY, a, penalty)
            put(facts, RAW, a, get(facts, RAW, a) + penalty)


@inline
def _remainder(problem: Problem, tile: Tile, a: int, b: int, count: int, start: Pair) -> Pair:
    """What the first `count` columns leave of G[a, b], given the start of row a of -L·D."""
    offset = splat(HEADROOM) * get(tile.row, _LENGTHS, a) * get(tile.row, _LENGTHS, b)
    high = offset + start[0]
    left = high, start[1] + (start[0] - (high - offset))
    for k in range(count):
        multiple = load_pair(tile.factor, 0, entry(problem, b, k))
        left = plus_small_product(left, multiple, load_pair(tile.row, _SCALED, k * WIDE))
    return two_sum(left[0] - offset, left[1])


@inline
def _find_row(problem: Problem, tile: Tile, a: int, alpha: float) -> Pair:
    """Write row a of L, and return D[a], which is what the terms before it leave of its square."""
    count = min(a, problem.terms)
    for b in range(count):
        left = _remainder(problem, tile, a, b, b, summed(problem, tile, a, b))
        inverse = get(tile.facts, INVERSE, b), get(tile.row, _INVERSE_LOW, b)
        store_pair(tile.row, _SCALED, b * WIDE, negated(left))
        store_pair(tile.factor, 0, entry(problem, a, b), times(left, inverse))
    high, low = summed(problem, tile, a, a)
    if alpha:
        high, low = add(high, low, get(tile.facts, PENALTY, a), splat(0.0))
    return _remainder(problem, tile, a, a, count, (high, low))


@inline
def _invert_row(problem: Problem, tile: Tile, j: int) -> None:
    """Write row j of L⁻¹."""
    for k in range(j):
        against = -load(tile.factor, 0, entry(problem, j, k))
        for c in range(k):
            put(tile.inverse, j, c, fma(against, get(tile.inverse, k, c), get(tile.inverse, j, c)))
        put(tile.inverse, j, k, against)
    put(tile.inverse, j, j, splat(1.0))


@routine
def factorise(problem: Problem, tile: Tile, alpha: float) -> None:
    """L, D and L⁻¹ of the tile's sums with this penalty, and the rank."""
    size, facts, zero, one = problem.order.shape[0], tile.facts, splat(0.0), splat(1.0)
    weight = load(tile.sums, 0, 0)
    for a in range(size):
        put(facts, RAW, a, summed(problem, tile, a, a)[0])
    store(facts, WHOLE, DOUBT, one - _is_safe(weight))
    _measure(problem, tile, alpha)
    for a in range(size):
        put(tile.row, _LENGTHS, a, root(get(facts, RAW, a)))
    rounding = splat(_PAIR_ROUNDING) * (splat(4.0) + root(tally(tile, ROWS)))
    rank = blurred = amplification = zero
    for j in range(size):
        pivot = _find_row(problem, tile, j, alpha)
        store_pair(tile.factor, 0, entry(problem, j, j), pivot)
        if j >= problem.terms:
            continue
        _invert_row(problem, tile, j)
        blur, bulk, kept = zero, weight, one
        if j >= problem.intercept:
            bulk = zero
            for k in range(j + 1):
                share = get(tile.inverse, j, k) * get(tile.inverse, j, k)
                blur = fma(share, get(facts, NOISE, k), blur)
                bulk = fma(share, get(facts, RAW, k), bulk)
            kept = is_less(splat(_CLEARLY_NULL) * blur, pivot[0])
            if alpha:
                doubt_unless(tile, kept)
            else:
                kept = kept * (one - get(facts, CONSTANT, j))
                resolved = is_less(rounding * bulk, splat(_RESOLVED) * blur)
                doubt_unless(tile, greater(greater(kept, resolved), one - get(facts, VARIES, j)))
        high, low = reciprocal(pivot)
        inverse = if_less(zero, kept, high, zero)  # So a dropped column of L is zero.
        put(tile.row, _INVERSE_LOW, j, if_less(zero, kept, low, zero))
        put(facts, INVERSE, j, inverse)
        put(facts, KEPT, j, kept)
        put(facts, BLUR, j, blur)
        rank, blurred = rank + kept, fma(blur, inverse, blurred)
        amplification = fma(bulk, inverse, amplification)
    doubt_unless(tile, is_less(blurred, splat(1 / CLEARLY_REAL)))
    store(facts, WHOLE, RANK, rank)
    store(facts, WHOLE, ROUNDING, rounding)
    store(facts, WHOLE, AMPLIFICATION, root(amplification))
    if not alpha and not problem.intercept:
        gap = load(tile.factor, 0, entry(problem, size - 1, size - 1)) / weight
        gap = if_less(amplification, splat(_SHOWS_GAP), gap, greater(gap, splat(EPSILON)))
        store(facts, WHOLE, GAP, gap)
