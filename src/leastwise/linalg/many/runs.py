"""Solving a run of neighbouring windows from one factor, so that each costs p² and not p³.

The windows of a run share a core of rows, which is solved in double-double. Each adds a few of the
rows at the core's two edges. If those have whitened rows Z, residuals r and influences U = X·G⁻¹, all
times the roots of their weights, and C·Cᵀ = I + Z·Zᵀ, then with [A s] = C⁻¹·[U r]

    coefficients gain Aᵀs,    variances lose the diagonal of AᵀA,    and Σ w·r² gains sᵀs.

These changes are small, so float64 is usually enough for them, and a bound says where it is not. Half
of a run's windows share half of their edge rows, and so on, so most rows of C and A are found once for
several windows. Rows are only ever added, and so one that is not in a window leaves no trace in it.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.pairs import is_less
from leastwise.kernels.simd import Vector, fma, greater, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.many.factoring import CLEARLY_REAL
from leastwise.linalg.many.outcome import NINE_DIGITS, Outcome, write
from leastwise.linalg.many.revisit import (
    ROOTS,
    WHITENED,
    fetch,
    prepare_whitening,
    residual_of,
    whiten,
)
from leastwise.linalg.many.sweeping import Windows
from leastwise.linalg.many.tile import (
    AMPLIFICATION,
    BULK,
    DOUBT,
    GAP,
    INHERITED,
    LEVER,
    NORM,
    PENALTY,
    RANK,
    RAW,
    ROUNDING,
    RSS,
    STORED,
    VARIANCE,
    WHOLE,
    Problem,
    Tile,
    doubt_unless,
    entry,
    get,
    mean_and_spread,
    of_column,
    put,
)
from leastwise.rows.panel import aligned
from leastwise.rows.products import NOBS, ORIGIN, ROWS, Rows, tally_at

_PROMISED = 1e-12  # The bound lets every rounding pull one way, so errors are several times less.
# Positions in a row of tallies: Σ w and Σ ‖z‖². Then each target has Σ w·r², and Σ w·d and Σ w·d²,
# where d is y less its mean in the core.
_WEIGHT, _LEVERAGE = 0, 1
_MISS, _SHIFT, _SPREAD = range(3)


class Room(NamedTuple):
    """Room for a run in each lane. Its edges are the rows that leave, and then those that enter, so a
    window's are consecutive. The stages go from the core to one window, by halving the run."""

    # A row for each edge.
    whitened: Floats
    influences: Floats  # [U r]
    products: Floats  # The lower triangle of Z·Zᵀ.
    tallies: Floats
    # A row for each edge of the window at hand.
    chosen: Array
    factor: Floats  # C, with the reciprocals of its diagonal.
    solved: Floats  # [A s]
    # A row for each stage.
    variances: Floats
    estimates: Floats  # For each target, the coefficients and then the least value of the loss.
    totals: Floats  # Of the tallies, with the core's own weight and spread.
    # A column for each lane.
    spans: Array
    places: Array


def blank_room(problem: Problem, length: int) -> Room:
    """For runs of `length` windows, which is a power of two."""
    terms, targets = problem.terms, problem.targets
    edges, stages, tallies = 2 * (length - 1), length.bit_length(), 2 + 3 * targets
    return Room(
        whitened=aligned(edges, terms * WIDE),
        influences=aligned(edges, (terms + targets) * WIDE),
        products=aligned(edges, edges * WIDE),
        tallies=aligned(edges, tallies * WIDE),
        chosen=np.zeros(length - 1, np.int64),
        factor=aligned(length - 1, length * WIDE),
        solved=aligned(length - 1, (terms + targets) * WIDE),
        variances=aligned(stages, terms * WIDE),
        estimates=aligned(stages, targets * (terms + 1) * WIDE),
        totals=aligned(stages, tallies * WIDE),
        spans=np.zeros((2, WIDE), np.int64),
        places=np.zeros(WIDE, np.int64),
    )


@inline
def _tally_at(t: int, kind: int) -> int:
    return 2 + 3 * t + kind


@inline
def _dot(array: Floats, first: int, second: int, count: int) -> Vector:
    total = splat(0.0)
    for k in range(count):
        total = fma(get(array, first, k), get(array, second, k), total)
    return total


@routine
def _measure_edge(problem: Problem, tile: Tile, rows: Rows, room: Room, edge: int) -> None:
    """Write the edge whose rows `room.spans` has. Where there is none, it is zero."""
    terms, weight = problem.terms, fetch(problem, tile, rows, room.spans, variable(0))[0]
    scale = root(weight)
    put(room.tallies, edge, _WEIGHT, weight)
    put(room.tallies, edge, _LEVERAGE, weight * whiten(problem, tile))
    for t in range(problem.targets):
        miss, away = scale * residual_of(problem, tile, t), get(tile.row, 0, terms + t)
        if problem.intercept:
            away = away - mean_and_spread(problem, tile, terms + t)[0]
        put(room.influences, edge, terms + t, miss)
        put(room.tallies, edge, _tally_at(t, _MISS), miss * miss)
        put(room.tallies, edge, _tally_at(t, _SHIFT), weight * away)
        put(room.tallies, edge, _tally_at(t, _SPREAD), weight * away * away)
    for j in range(terms):
        z = scale * get(tile.row, WHITENED, j)
        put(room.whitened, edge, j, z)
        put(tile.row, WHITENED, j, z * get(tile.row, ROOTS, j))
    for k in range(terms):
        influence = splat(0.0)
        for j in range(k, terms):
            own = get(tile.facts, LEVER, j) if k < problem.intercept else get(tile.inverse, j, k)
            influence = fma(own, get(tile.row, WHITENED, j), influence)
        put(room.influences, edge, k, influence)


@routine
def _measure_edges(
    problem: Problem, tile: Tile, rows: Rows, windows: Windows, firsts: Array, room: Room
) -> None:
    each = room.chosen.shape[0]
    prepare_whitening(problem, tile)
    for edge in range(2 * each):
        ends = windows.starts if edge < each else windows.stops
        for f in range(firsts.shape[0]):
            n = firsts[f] + edge % each
            room.spans[0, f], room.spans[1, f] = ends[n], ends[n + 1]
        _measure_edge(problem, tile, rows, room, edge)
    for edge in range(2 * each):
        for other in range(max(edge + 1 - each, 0), edge + 1):
            put(room.products, edge, other, _dot(room.whitened, edge, other, problem.terms))


@routine
def _start(problem: Problem, tile: Tile, room: Room) -> None:
    """Make the core the first stage."""
    terms = problem.terms
    put(room.totals, 0, _WEIGHT, load(tile.sums, 0, 0))
    for j in range(terms):
        put(room.variances, 0, j, get(tile.facts, VARIANCE, j))
    for t in range(problem.targets):
        y, at = terms + t, t * (terms + 1)
        put(room.totals, 0, _tally_at(t, _SPREAD), get(tile.facts, NORM, y))
        put(room.estimates, 0, at + terms, load(tile.factor, 0, entry(problem, y, y)))
        for j in range(terms):
            put(room.estimates, 0, at + j, get(tile.coef, t, j))


@routine
def _eliminate(problem: Problem, room: Room, n: int, edge: int) -> None:
    """Make an edge the window's nth, and write that row of C and of [A s]."""
    room.chosen[n], factor, one = edge, room.factor, splat(1.0)
    for m in range(n):
        product = get(room.products, max(edge, room.chosen[m]), min(edge, room.chosen[m]))
        put(factor, n, m, (product - _dot(factor, n, m, m)) * get(factor, m, m))
    inverse = one / root(one + get(room.products, edge, edge) - _dot(factor, n, n, n))
    put(factor, n, n, inverse)
    for j in range(problem.terms + problem.targets):
        left = get(room.influences, edge, j)
        for m in range(n):
            left = fma(-get(factor, n, m), get(room.solved, m, j), left)
        put(room.solved, n, j, left * inverse)


@routine
def _advance(problem: Problem, room: Room, stage: int, first: int, stop: int) -> None:
    """Make a stage from the one before it, and the window's edges from `first` up to `stop`."""
    terms, solved = problem.terms, room.solved
    for j in range(terms):
        variance = get(room.variances, stage - 1, j)
        for n in range(first, stop):
            variance = fma(-get(solved, n, j), get(solved, n, j), variance)
        put(room.variances, stage, j, variance)
    for t in range(problem.targets):
        for j in range(terms + 1):
            at, own, gain = t * (terms + 1) + j, j if j < terms else terms + t, splat(0.0)
            for n in range(first, stop):
                gain = fma(get(solved, n, own), get(solved, n, terms + t), gain)
            put(room.estimates, stage, at, get(room.estimates, stage - 1, at) + gain)
    for k in range(room.totals.shape[1] // WIDE):
        total = get(room.totals, stage - 1, k)
        for n in range(first, stop):
            total = total + get(room.tallies, room.chosen[n], k)
        put(room.totals, stage, k, total)


@routine
def _blur(problem: Problem, tile: Tile) -> Vector:
    """No less than the core's `blurred`, even if its whole numbers were not to count as exact."""
    weight, total = load(tile.sums, 0, 0), splat(0.0)
    for j in range(problem.intercept, problem.terms):
        origin, stored = of_column(problem, tile, ORIGIN, j), problem.columns[STORED, j]
        square = fma(weight * origin, origin, get(tile.facts, RAW, j))
        noise = splat(2 * max(stored, problem.floor) ** 2) * square
        noise = fma(splat(problem.columns[INHERITED, j] ** 2), weight, noise)
        total = fma(noise, get(tile.facts, VARIANCE, j), total)
    return total


@routine
def _enter_target(problem: Problem, tile: Tile, room: Room, t: int, rounding: Vector) -> None:
    """Put one target's fit in the tile. Coefficient j is wrong by no more than its √variance in the
    core times `error`, which is set against the size that `digits` uses."""
    facts, last, y = tile.facts, room.totals.shape[0] - 1, problem.terms + t
    weight, at = get(room.totals, last, _WEIGHT), t * (problem.terms + 1)
    growth = splat(1.0) + get(room.totals, last, _LEVERAGE)
    norm = get(room.totals, last, _tally_at(t, _SPREAD))
    if problem.intercept:
        shift = get(room.totals, last, _tally_at(t, _SHIFT))
        norm = norm - shift * (shift / weight)
    error = load(facts, WHOLE, ROUNDING) * load(facts, WHOLE, AMPLIFICATION)
    error = error * root(get(facts, BULK, y))
    error = fma(rounding, root(get(room.totals, last, _tally_at(t, _MISS))), error)
    excess = error * error * splat(_PROMISED**-2)
    rss = get(room.estimates, last, at + problem.terms)
    sure = is_less(get(facts, RAW, y), splat(NINE_DIGITS) * norm)
    sure = sure * is_less(norm, splat(math.inf))
    for j in range(problem.terms):
        coef, penalty = get(room.estimates, last, at + j), get(facts, PENALTY, j)
        most = growth * (get(facts, NORM, j) + penalty) if j >= problem.intercept else weight
        size = greater(norm, coef * coef * most)
        sure = sure * is_less(get(room.variances, 0, j) * most * excess, size)
        rss = rss - coef * coef * penalty
        put(tile.coef, t, j, coef)
    put(facts, NORM, y, norm)
    put(facts, RSS, y, greater(rss, splat(0.0)))
    doubt_unless(tile, sure)


@routine
def _enter(problem: Problem, tile: Tile, room: Room, blur: Vector, gap: Vector) -> None:
    """Put the last stage in the tile, in place of the core. The edges multiply no sum of squares by
    more than `growth`, and no variance is divided by more."""
    last, one = room.totals.shape[0] - 1, splat(1.0)
    growth = one + get(room.totals, last, _LEVERAGE)
    gain = get(room.totals, last, _WEIGHT) / get(room.totals, 0, _WEIGHT)
    rounding = fma(load(tile.facts, WHOLE, AMPLIFICATION), root(growth), growth)
    rounding = splat(EPSILON / 2) * rounding
    doubt_unless(tile, is_less(rounding * growth, splat(1 / NINE_DIGITS)))
    doubt_unless(tile, is_less(blur * greater(growth, gain), splat(1 / CLEARLY_REAL)))
    # A core may span a constant that the window does not, so that case is left as a close call.
    store(tile.facts, WHOLE, GAP, greater(gap / gain, splat(EPSILON)))
    for j in range(problem.terms):
        put(tile.facts, VARIANCE, j, get(room.variances, last, j))
    for t in range(problem.targets):
        _enter_target(problem, tile, room, t, rounding)


@kernel
def solve_runs(
    problem: Problem,
    tile: Tile,
    rows: Rows,
    windows: Windows,
    firsts: Array,
    room: Room,
    out: Outcome,
) -> None:
    """Write the outcome of the runs that begin at `firsts`, whose cores are solved in the tile.
    Only a window whose verdict is FITTED is done with."""
    length, facts = room.chosen.shape[0] + 1, tile.facts
    doubt_unless(tile, is_less(splat(problem.terms - 0.5), load(facts, WHOLE, RANK)))
    doubt, blur, gap = load(facts, WHOLE, DOUBT), _blur(problem, tile), load(facts, WHOLE, GAP)
    _measure_edges(problem, tile, rows, windows, firsts, room)
    _start(problem, tile, room)
    for step in range(length):
        for stage in range(1, room.totals.shape[0]):
            half = length >> stage
            if step % half == 0:
                # An earlier half keeps rows that leave later, and a later one has those that entered.
                edge = length - 1 + step - half if step & half else step + half - 1
                first = length - 2 * half
                for n in range(half):
                    _eliminate(problem, room, first + n, edge + n)
                _advance(problem, room, stage, first, first + half)
        for f in range(firsts.shape[0]):
            n = firsts[f] + step
            count, room.places[f] = windows.stops[n] - windows.starts[n], windows.places[n]
            nobs = windows.nobs[n] if windows.nobs.shape[0] else count
            tile.sums[tally_at(tile.sums, ROWS), f] = count
            tile.sums[tally_at(tile.sums, NOBS), f] = nobs
        store(facts, WHOLE, DOUBT, doubt)
        _enter(problem, tile, room, blur, gap)
        write(problem, tile, room.places, firsts.shape[0], out)
