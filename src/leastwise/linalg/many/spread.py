"""HC0 and HC1 errors of a tile's fits from their fourth moments, without a look at the rows.

With r = cᵀd, where c is one for y and less each coefficient for x, Σ w²·r²·xⱼxₖ is Σ cₐ·c_b·Tₐbⱼₖ.
That cancels twice as much as the fit did, so it is used only where a bound shows that it is sound.
"""

import numpy as np

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.pairs import (
    Pair,
    if_less,
    is_less,
    load_pair,
    negated,
    plus_product,
    store_pair,
    times,
)
from leastwise.kernels.simd import Vector, fma, root
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.many.outcome import NINE_DIGITS, is_too_exact, robust_variance
from leastwise.linalg.many.revisit import seen_at
from leastwise.linalg.many.tile import (
    AMPLIFICATION,
    INVERSE,
    RAW,
    ROUNDING,
    VARIANCE,
    WHOLE,
    Problem,
    Tile,
    get,
    put,
)
from leastwise.rows.panel import aligned
from leastwise.rows.quartics import Quartics

# Rows of `work`, each a packed triangle: (XᵀWX)⁻¹, and the pairs of Σ w²·r²·xxᵀ.
_BREAD, _MEAT = 0, 1
# If Σ leverage² is under this, no row has leverage near one, which would need the ordinary solver.
_MOST_LEVERAGE = 0.9
_LEAST_SQUARE = 1e-100  # The low part of a smaller one's square might underflow.


def blank_work(problem: Problem) -> Floats:
    return aligned(3, problem.terms * (problem.terms + 1) // 2 * WIDE)


@inline
def _packed(j: int, k: int) -> int:
    return max(j, k) * (max(j, k) + 1) // 2 + min(j, k)


@inline
def _moment(room: Quartics, a: int, b: int, j: int, k: int) -> Pair:
    n = room.where[np.uint64(a), np.uint64(b), np.uint64(j), np.uint64(k)]
    return load(room.lanes, n, 0), load(room.lanes, room.stack.shape[1] + n, 0)


@routine
def _find_bread(problem: Problem, tile: Tile, work: Floats) -> None:
    for j in range(problem.terms):
        for k in range(j + 1):
            total = splat(0.0)
            for i in range(j, problem.terms):
                own = get(tile.inverse, i, j) * get(tile.facts, INVERSE, i)
                total = fma(own, get(tile.inverse, i, k), total)
            put(work, _BREAD, _packed(j, k), total)


@routine
def _squared_leverage(problem: Problem, tile: Tile, room: Quartics, work: Floats) -> Vector:
    """Σ (w·xᵀ·bread·x)², and as much again as rounding may have taken from it."""
    amplification = load(tile.facts, WHOLE, AMPLIFICATION)
    square = amplification * amplification
    total = splat(problem.terms**2 * EPSILON) * square * square
    for a in range(problem.terms):
        for b in range(a + 1):
            inner = splat(0.0)
            for j in range(problem.terms):
                for k in range(problem.terms):
                    inner = fma(
                        get(work, _BREAD, _packed(j, k)), _moment(room, a, b, j, k)[0], inner
                    )
            total = fma(
                inner * splat(1.0 if a == b else 2.0), get(work, _BREAD, _packed(a, b)), total
            )
    return total


@inline
def _multiplier(problem: Problem, tile: Tile, t: int, a: int) -> tuple[int, Pair]:
    """The position of the ath part of a residual, and what multiplies it. y comes last."""
    if a == problem.terms:
        return a + t, (splat(1.0), splat(0.0))
    return a, negated(load_pair(tile.planes, 2 * t, a * WIDE))


@routine
def _find_meat(problem: Problem, tile: Tile, room: Quartics, t: int, work: Floats) -> Vector:
    """Write Σ w²·r²·xxᵀ, and return a bound on the error that it will have once it is whitened."""
    zero, terms = splat(0.0), problem.terms
    for n in range(0, work.shape[1], WIDE):
        store_pair(work, _MEAT, n, (zero, zero))
    cancelled = kept = zero
    for first in range(terms + 1):
        a, multiple = _multiplier(problem, tile, t, first)
        for second in range(first + 1):
            b, other = _multiplier(problem, tile, t, second)
            factor, n = times(times(multiple, other), (splat(1.0 if a == b else 2.0), zero)), 0
            for j in range(terms):
                for k in range(j + 1):
                    total = load_pair(work, _MEAT, n)
                    store_pair(
                        work, _MEAT, n, plus_product(total, factor, _moment(room, a, b, j, k))
                    )
                    n += WIDE
        for j in range(terms):
            size = multiple[0] * _moment(room, a, a, j, j)[0] * multiple[0]
            cancelled = fma(size, get(work, _BREAD, _packed(j, j)), cancelled)
    for j in range(terms):
        kept = fma(get(work, _MEAT, _packed(j, j)), get(work, _BREAD, _packed(j, j)), kept)
    rounding = load(tile.facts, WHOLE, ROUNDING) * splat(terms + 1.0)
    return splat(float(terms)) * fma(rounding, cancelled, splat(EPSILON) * kept)


@routine
def _whiten(problem: Problem, tile: Tile, t: int, work: Floats) -> None:
    """Write D^-½ L⁻¹·meat·L⁻ᵀ D^-½ where `revisit` would."""
    first = seen_at(problem, t) + 1
    for a in range(problem.terms):
        put(tile.row, 1, a, root(get(tile.facts, INVERSE, a)))
        for k in range(a + 1):
            total = splat(0.0)
            for j in range(a + 1):
                total = fma(get(tile.inverse, a, j), get(work, _MEAT, _packed(j, k)), total)
            put(tile.row, 0, k, total * get(tile.row, 1, a))
        for b in range(a + 1):
            total = splat(0.0)
            for k in range(b + 1):
                total = fma(get(tile.inverse, b, k), get(tile.row, 0, k), total)
            store(tile.seen, first + _packed(a, b), 0, total * get(tile.row, 1, b))


@routine
def from_quartics(problem: Problem, tile: Tile, room: Quartics, work: Floats) -> Vector:
    """Write `tile.seen` in the lanes where that is sound, which are those of one in the result."""
    zero, one = splat(0.0), splat(1.0)
    _find_bread(problem, tile, work)
    sound = is_less(_squared_leverage(problem, tile, room, work), splat(_MOST_LEVERAGE))
    for a in range(problem.terms + problem.targets):
        square = get(tile.facts, RAW, a)
        sound = sound * (one - is_less(zero, square) * is_less(square, splat(_LEAST_SQUARE)))
    for t in range(problem.targets):
        error = splat(NINE_DIGITS) * _find_meat(problem, tile, room, t, work)
        _whiten(problem, tile, t, work)
        sound = sound * (one - is_too_exact(problem, tile, t))
        for term in range(problem.terms):
            least = error * get(tile.facts, VARIANCE, term)
            variance = robust_variance(problem, tile, t, term)
            # Both are zero for a term that is dropped, and NaN after an overflow.
            is_finite = is_less((variance + least) * zero, one)
            sound = sound * is_finite * (one - is_less(variance, least))
    for n in range(tile.seen.shape[0]):
        store(tile.seen, n, 0, if_less(zero, sound, load(tile.seen, n, 0), zero))
    return sound
