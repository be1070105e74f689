"""Reading a solved tile: each fit's errors, its verdict, and the terms that it cannot determine."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import if_less, is_less
from leastwise.kernels.simd import Vector, fma, greater, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.many.revisit import LONE, VISITED, seen_at
from leastwise.linalg.many.tile import (
    AMPLIFICATION,
    BLUR,
    BULK,
    CONSTANT,
    DOUBT,
    GAP,
    HELD,
    INVERSE,
    KEPT,
    LEVER,
    NORM,
    RANK,
    ROUNDING,
    RSS,
    VARIANCE,
    WHOLE,
    Problem,
    Tile,
    doubt_unless,
    get,
    mean_and_spread,
    of_column,
    put,
    tally,
)
from leastwise.rows.products import LEAST, MOST, NOBS, ROWS, tally_at

# Verdicts. A fit that is TOO_EXACT has its numbers, but a look at its rows would give better errors.
# Only the last two depend on the targets, and a fit of several has the greatest of their verdicts.
FITTED, NO_ROWS, TOO_FEW, COLLINEAR, DROPPED, NO_FREEDOM, TOO_EXACT, IN_DOUBT = range(8)

NINE_DIGITS = 1e9
_NO_RESIDUAL = 1e-27**2  # As a share of what cancels in it, this is the rounding of a pair.
# Robust errors have eight digits if they are this large beside the others, and the rows that gave
# them were whitened with no more than this amplification.
_LEAST_VARIANCE, _MOST_AMPLIFICATION = 1e-7, 1e7
_SPANS_CONSTANT, _LEAVES_CONSTANT = 1e-26, 1e-8  # Between these gaps it is a close call.
_DEPENDENCE_SLACK = 8.0  # As in `Uncertainty.undefined`.


class Outcome(NamedTuple):
    """A row for each fit. Targets come last."""

    coef: Floats
    se: Floats
    r2: Floats
    nobs: Array
    df: Floats
    verdicts: Array


@inline
def is_too_exact(problem: Problem, tile: Tile, t: int) -> Vector:
    """Where a target's residuals are so small that the sums give fewer than nine digits of them."""
    y = problem.terms + t
    unresolved = splat(NINE_DIGITS) * load(tile.facts, WHOLE, ROUNDING) * get(tile.facts, BULK, y)
    free = is_less(load(tile.facts, WHOLE, RANK), tally(tile, ROWS))
    return (
        is_less(get(tile.facts, RSS, y), unresolved) * free * splat(0.0 if problem.alpha else 1.0)
    )


@inline
def _settle_residual(problem: Problem, tile: Tile, t: int) -> Vector:
    """Σ w·r², from the rows where that is better. Returns where it would be, had they been seen."""
    y, zero, exact = problem.terms + t, splat(0.0), is_too_exact(problem, tile, t)
    seen = is_less(zero, load(tile.seen, VISITED, 0))
    rss = if_less(
        zero, exact * seen, load(tile.seen, seen_at(problem, t), 0), get(tile.facts, RSS, y)
    )
    rss = rss * is_less(splat(_NO_RESIDUAL) * get(tile.facts, BULK, y), rss)
    if not problem.alpha:
        rss = rss * is_less(load(tile.facts, WHOLE, RANK), tally(tile, ROWS))
    put(tile.facts, RSS, y, rss)
    return exact * (splat(1.0) - seen)


@routine
def _variation(problem: Problem, tile: Tile, y: int) -> Vector:
    """What R² measures against without an intercept: y about its mean if X spans a constant."""
    gap = load(tile.facts, WHOLE, GAP)
    spans = is_less(gap, splat(_SPANS_CONSTANT))
    doubt_unless(tile, spans + is_less(splat(_LEAVES_CONSTANT), gap))
    varies = is_less(-of_column(problem, tile, LEAST, y), of_column(problem, tile, MOST, y))
    centred = mean_and_spread(problem, tile, y)[1] * varies
    return if_less(splat(0.0), spans, centred, get(tile.facts, NORM, y))


@routine
def robust_variance(problem: Problem, tile: Tile, t: int, term: int) -> Vector:
    """vᵀ Σ uuᵀ v, where v is a coefficient in whitened coordinates."""
    facts, variance, at = tile.facts, splat(0.0), seen_at(problem, t) + 1
    for j in range(problem.terms):
        own = get(facts, LEVER, j) if term < problem.intercept else get(tile.inverse, j, term)
        own = own * root(get(facts, INVERSE, j))
        put(tile.row, 0, j, own)
        across = splat(0.0)
        for k in range(j):
            across = fma(load(tile.seen, at + k, 0), get(tile.row, 0, k), across)
        variance = fma(own, fma(load(tile.seen, at + j, 0), own, across + across), variance)
        at += j + 1
    return variance


@routine
def _robust_errors(problem: Problem, tile: Tile, t: int, freedom: Vector) -> None:
    facts, zero, one, first = tile.facts, splat(0.0), splat(1.0), seen_at(problem, t) + 1
    trace, noisy = zero, is_less(zero, get(facts, RSS, problem.terms + t))
    for j in range(problem.terms):
        trace = trace + load(tile.seen, first + j * (j + 3) // 2, 0)
    sure = is_less(load(tile.seen, LONE, 0), one)
    sure = sure * is_less(load(facts, WHOLE, AMPLIFICATION), splat(_MOST_AMPLIFICATION))
    correction = (tally(tile, NOBS) if problem.corrected else freedom) / freedom
    for term in range(problem.terms):
        variance = robust_variance(problem, tile, t, term)
        least = splat(_LEAST_VARIANCE) * trace * get(facts, VARIANCE, term)
        sure = sure * (one - noisy * is_less(variance, least))
        put(tile.errors, t, term, root(if_less(zero, noisy, variance, zero) * correction))
    doubt_unless(tile, greater(sure, one - is_less(zero, freedom)))


@routine
def _finish(problem: Problem, tile: Tile) -> None:
    """Write the errors, R² in place of each target's norm, and in `row` where a fit is too exact."""
    facts, zero, unknown = tile.facts, splat(0.0), splat(math.nan)
    freedom = tally(tile, NOBS) - load(facts, WHOLE, RANK) + load(facts, WHOLE, HELD)
    freedom, too_exact = if_less(zero, freedom, freedom, unknown), zero
    if not problem.alpha:
        doubt_unless(tile, is_less(load(facts, WHOLE, RANK), tally(tile, ROWS) + splat(1.0)))
    for t in range(problem.targets):
        y = problem.terms + t
        too_exact = greater(too_exact, _settle_residual(problem, tile, t))
        variation = get(facts, NORM, y) if problem.intercept else _variation(problem, tile, y)
        rss = get(facts, RSS, y)
        put(facts, NORM, y, splat(1.0) - rss / if_less(zero, variation, variation, unknown))
        if problem.robust:
            _robust_errors(problem, tile, t, freedom)
            continue
        noise = unknown if problem.alpha else splat(1.0) if problem.known_noise else rss / freedom
        for j in range(problem.terms):
            put(tile.errors, t, j, root(noise * get(facts, VARIANCE, j)))
    store(tile.row, 0, 0, too_exact)


@routine
def _is_aliased(problem: Problem, tile: Tile, f: int, term: int) -> bool:
    """Whether a term is dropped, or takes part in the dependence of one that is. Row j of L⁻¹ is
    the combination of columns that a dropped column j makes null."""
    facts, place = tile.facts, term * WIDE + f
    if not facts[KEPT, place] or problem.drops:
        return not facts[KEPT, place]
    for j in range(term + 1, problem.terms):
        own = j * WIDE + f
        if not facts[KEPT, own] and not facts[CONSTANT, own]:
            part = tile.inverse[j, place]
            if term < problem.intercept:
                part = facts[LEVER, own] / _DEPENDENCE_SLACK
            if part * part > facts[VARIANCE, place] * facts[BLUR, own]:
                return True
    return False


@inline
def _verdict(problem: Problem, tile: Tile, f: int) -> int:
    first = tally_at(tile.sums, 0)
    rows, nobs = tile.sums[first + ROWS, f], tile.sums[first + NOBS, f]
    rank = tile.facts[WHOLE, RANK + f]
    if not rows:
        return NO_ROWS
    if tile.facts[WHOLE, DOUBT + f] or (problem.refuses and rank < problem.terms):
        return IN_DOUBT
    if rank < problem.terms:
        return DROPPED if problem.drops else TOO_FEW if rows <= rank else COLLINEAR
    if tile.row[0, f]:
        return TOO_EXACT
    return FITTED if nobs > rank or problem.known_noise or problem.alpha else NO_FREEDOM


@routine
def _hide(problem: Problem, tile: Tile, f: int, everything: bool, n: int, out: Outcome) -> None:
    """Write NaN for what the fit in a lane does not determine."""
    for j in range(problem.terms):
        if everything or _is_aliased(problem, tile, f, j):
            for t in range(problem.targets):
                out.coef[n, j, t] = out.se[n, j, t] = math.nan
    for t in range(problem.targets if everything else 0):
        out.r2[n, t] = math.nan


@routine
def write(problem: Problem, tile: Tile, places: Array, count: int, out: Outcome) -> None:
    """Finish the fits in the first `count` lanes, and write each in the row at its place."""
    _finish(problem, tile)
    for f in range(count):
        n, verdict = np.uint64(places[f]), _verdict(problem, tile, f)
        nobs = tile.sums[tally_at(tile.sums, NOBS), f]
        rank = tile.facts[WHOLE, RANK + f] - tile.facts[WHOLE, HELD + f]
        out.verdicts[n], out.nobs[n] = verdict, nobs
        out.df[n, 0] = math.inf if problem.known_noise else max(nobs - rank, 0.0)
        for t in range(problem.targets):
            target = np.uint64(t)
            out.r2[n, target] = tile.facts[NORM, np.uint64((problem.terms + t) * WIDE + f)]
            for j in range(problem.terms):
                place, term = np.uint64(j * WIDE + f), np.uint64(j)
                out.coef[n, term, target] = tile.coef[target, place]
                out.se[n, term, target] = tile.errors[target, place]
        if verdict != FITTED:
            _hide(problem, tile, f, verdict in (NO_ROWS, TOO_FEW, IN_DOUBT), places[f], out)
