"""Solving a few small problems at once, one in each lane: G = L D Lᵀ in double-double.

G is a record of sums. Its columns are taken in order, and one that the earlier ones explain to
within their rounding is dropped. Each fit comes with a bound on its error. One whose bound is too
large, or whose rank is a close call, is marked as in doubt, and is left to the ordinary solver.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import add, two_sum
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import (
    if_less,
    is_less,
    load_pair,
    negated,
    plus_product,
    reciprocal,
    store_pair,
    times,
)
from leastwise.kernels.simd import Vector, fma, greater, lesser, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.rows.panel import aligned
from leastwise.rows.products import (
    FRACTION,
    LEAST,
    MOST,
    ORIGIN,
    ROWS,
    column_at,
    record_length,
    tally_at,
)

# Rows of `Problem.columns`.
BASE, STORED, INHERITED = range(3)
# Rows of `Tile.facts`, which has a vector for each position. These sizes are all squared:
# RAW about the origin, NORM about the mean, NOISE of the column's own rounding, BLUR of the rounding
# in what the earlier columns leave of it, and VARIANCE of its coefficient under unit noise.
RAW, NORM, NOISE, BLUR, VARIANCE, PENALTY, INVERSE, KEPT, VARIES, CONSTANT, LEVER = range(11)
# Those of a response: its sum of squared residuals, and the size of the terms that cancel in one.
RSS, BULK = 11, 12
# The last row holds what is known of each whole fit. GAP is the share of a constant that X leaves.
WHOLE = 13
DOUBT, ERROR, RANK, ROUNDING, AMPLIFICATION, GAP = range(0, 6 * WIDE, WIDE)

_PAIR_ROUNDING = 2.0**-104  # Of one operation. That of a sum grows with the root of its length.
_ENOUGH = 1e-13
# Squares within this factor of one leave room for their low parts, and for their ratios.
_SAFE = 1e140
# The ordinary solver drops what is under one rounding, and warns of what is under twenty.
_CLEARLY_NULL, _CLEARLY_REAL = 0.5**2, 20.0**2
_RESOLVED = 16.0  # The bound on the sums' own rounding may be this many blurs. It is seldom neared.
# Past this squared amplification, the ordinary solver may not see that a gap is zero.
_SHOWS_GAP = 1e7
_SPILL = 8  # Rows past a record, which transposition may write to.
_TINY = 1e-300


class Problem(NamedTuple):
    """What is asked of every fit. Positions are those of the terms, then of the targets."""

    intercept: int
    terms: int
    targets: int
    order: Array  # The column of [1 X y] at each position. Without an intercept, 1 comes last.
    where: Array  # Of each pair of positions, along a row of `Tile.factor`.
    columns: Floats
    floor: float  # The least rounding of a unit column.
    alpha: float
    standardize: bool
    known_noise: bool
    drops: bool  # Whether dependent terms are dropped, so that the others keep their values.
    refuses: bool  # Whether they are an error, which the ordinary solver must then word.
    robust: bool
    power: int  # Of 1 - leverage, in robust errors.
    corrected: bool  # Whether those are scaled by n / (n - rank).


class Tile(NamedTuple):
    """Room for a fit in each lane. In `sums` and `seen` a row is a vector; elsewhere, many."""

    sums: Floats
    factor: Floats  # The pairs of G, and then of L and D.
    inverse: Floats  # L⁻¹, in float64.
    facts: Floats
    planes: Floats  # For each target, the pairs of its coefficients about the origin.
    coef: Floats
    errors: Floats
    seen: Floats  # What a second look at the rows found.
    row: Floats


def seen_length(terms: int, targets: int) -> int:
    """Two counts, and for each target a sum of squares and a triangle."""
    return 2 + targets * (1 + terms * (terms + 1) // 2)


def blank_tile(problem: Problem) -> Tile:
    size, terms, targets = len(problem.order), problem.terms, problem.targets
    return Tile(
        sums=aligned(record_length(size) + _SPILL, WIDE)[:-_SPILL],
        factor=aligned(2, size * (size + 1) // 2 * WIDE),
        inverse=aligned(terms, terms * WIDE),
        facts=aligned(WHOLE + 1, max(size, 6) * WIDE),
        planes=aligned(2 * targets, terms * WIDE),
        coef=aligned(targets, terms * WIDE),
        errors=aligned(targets, terms * WIDE),
        seen=aligned(seen_length(terms, targets), WIDE),
        row=aligned(4, (size + 2) * WIDE),
    )


def positions(size: int, intercept: bool) -> tuple[Array, Array]:
    """`Problem.order` and `Problem.where`."""
    order = np.roll(np.arange(size), 0 if intercept else -1)
    later, earlier = np.maximum.outer(order, order), np.minimum.outer(order, order)
    return order, (later * (later + 1) // 2 + earlier) * WIDE


@inline
def get(array: Floats, row: int, position: int) -> Vector:
    return load(array, row, position * WIDE)


@inline
def put(array: Floats, row: int, position: int, value: Vector) -> None:
    store(array, row, position * WIDE, value)


@inline
def entry(problem: Problem, a: int, b: int) -> int:
    return problem.where[np.uint64(a), np.uint64(b)]


@inline
def of_column(problem: Problem, tile: Tile, kind: int, position: int) -> Vector:
    """The LEAST, MOST, FRACTION or ORIGIN of the column at a position."""
    size = problem.order.shape[0]
    return load(tile.sums, column_at(size, kind) + problem.order[np.uint64(position)], 0)


@inline
def doubt_unless(tile: Tile, sure: Vector) -> None:
    """`sure` is one or zero in each lane."""
    store(tile.facts, WHOLE, DOUBT, greater(load(tile.facts, WHOLE, DOUBT), splat(1.0) - sure))


@inline
def _is_safe(square: Vector) -> Vector:
    return is_less(splat(1 / _SAFE), square) * is_less(square, splat(_SAFE))


@routine
def _measure(problem: Problem, tile: Tile, alpha: float) -> None:
    """Each centred column's norm, its rounding as `column_noise` has it, and its penalty."""
    facts, weight, zero, one = tile.facts, load(tile.sums, 0, 0), splat(0.0), splat(1.0)
    for a in range(problem.intercept, problem.terms + problem.targets):
        least, most = of_column(problem, tile, LEAST, a), of_column(problem, tile, MOST, a)
        largest, centre, place = greater(least, most), zero, entry(problem, a, a)
        varies = is_less(zero, largest)
        if problem.intercept:
            varies = is_less(-least, most)
            mean = load(tile.factor, 0, entry(problem, a, 0))
            centre = of_column(problem, tile, ORIGIN, a) + mean
        doubt_unless(tile, greater(one - varies, _is_safe(get(facts, RAW, a))))
        norm = greater(load(tile.factor, 0, place), zero) * varies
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
            high, low = load_pair(tile.factor, 0, place)
            store_pair(tile.factor, 0, place, add(high, low, penalty, zero))


@inline
def _eliminate(problem: Problem, tile: Tile, j: int, kept: Vector) -> Vector:
    """Take column j out of the later ones, in the lanes where it is `kept`. Returns 1 / pivot."""
    factor, zero = tile.factor, splat(0.0)
    high, low = reciprocal(load_pair(factor, 0, entry(problem, j, j)))
    inverse = if_less(zero, kept, high, zero), if_less(zero, kept, low, zero)
    for a in range(problem.order.shape[0] - 1, j, -1):
        multiple = times(load_pair(factor, 0, entry(problem, a, j)), inverse)
        against = negated(multiple)
        for b in range(j + 1, a + 1):
            place, other = entry(problem, a, b), load_pair(factor, 0, entry(problem, b, j))
            store_pair(factor, 0, place, plus_product(load_pair(factor, 0, place), against, other))
        store_pair(factor, 0, entry(problem, a, j), multiple)
        if a < problem.terms:
            put(tile.inverse, a, j, against[0])
            for k in range(j):
                own = fma(against[0], get(tile.inverse, j, k), get(tile.inverse, a, k))
                put(tile.inverse, a, k, own)
    return inverse[0]


@routine
def factorise(problem: Problem, tile: Tile, alpha: float) -> None:
    """L, D and L⁻¹ of the tile's sums with this penalty, and the rank."""
    size, facts, zero, one = problem.order.shape[0], tile.facts, splat(0.0), splat(1.0)
    entries, weight = size * (size + 1) // 2, load(tile.sums, 0, 0)
    for n in range(entries):
        store_pair(
            tile.factor, 0, n * WIDE, (load(tile.sums, n, 0), load(tile.sums, entries + n, 0))
        )
    for a in range(size):
        put(facts, RAW, a, load(tile.factor, 0, entry(problem, a, a)))
    store(facts, WHOLE, DOUBT, one - _is_safe(weight))
    rounding = splat(_PAIR_ROUNDING) * (splat(4.0) + root(load(tile.sums, tally_at(size, ROWS), 0)))
    rank = blurred = amplification = zero
    for j in range(problem.terms):
        if j == problem.intercept:
            _measure(problem, tile, alpha)
        put(tile.inverse, j, j, one)
        blur, bulk, kept = zero, weight, one
        if j >= problem.intercept:
            bulk = zero
            for k in range(j + 1):
                share = get(tile.inverse, j, k) * get(tile.inverse, j, k)
                blur = fma(share, get(facts, NOISE, k), blur)
                bulk = fma(share, get(facts, RAW, k), bulk)
            kept = is_less(splat(_CLEARLY_NULL) * blur, load(tile.factor, 0, entry(problem, j, j)))
            if alpha:
                doubt_unless(tile, kept)
            else:
                kept = kept * (one - get(facts, CONSTANT, j))
                resolved = is_less(rounding * bulk, splat(_RESOLVED) * blur)
                doubt_unless(tile, greater(greater(kept, resolved), one - get(facts, VARIES, j)))
        inverse = _eliminate(problem, tile, j, kept)
        put(facts, INVERSE, j, inverse)
        put(facts, KEPT, j, kept)
        put(facts, BLUR, j, blur)
        rank, blurred = rank + kept, fma(blur, inverse, blurred)
        amplification = fma(bulk, inverse, amplification)
    if problem.terms == problem.intercept:
        _measure(problem, tile, alpha)
    doubt_unless(tile, is_less(blurred, splat(1 / _CLEARLY_REAL)))
    store(facts, WHOLE, RANK, rank)
    store(facts, WHOLE, ROUNDING, rounding)
    store(facts, WHOLE, AMPLIFICATION, root(amplification))
    if not alpha and not problem.intercept:
        gap = load(tile.factor, 0, entry(problem, size - 1, size - 1)) / weight
        gap = if_less(amplification, splat(_SHOWS_GAP), gap, greater(gap, splat(EPSILON)))
        store(facts, WHOLE, GAP, gap)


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
    for j in range(problem.terms - 1, -1, -1):
        pair = load_pair(tile.factor, 0, entry(problem, y, j))
        for k in range(problem.terms - 1, j, -1):
            multiple = negated(load_pair(tile.factor, 0, entry(problem, k, j)))
            pair = plus_product(pair, multiple, load_pair(tile.planes, 2 * t, k * WIDE))
        store_pair(tile.planes, 2 * t, j * WIDE, pair)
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
