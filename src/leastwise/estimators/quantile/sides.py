"""J = Σ (w·ρ'(r))²·zzᵀ for independent rows, at several quantiles in one pass.

Where the quantile is truly linear, ρ'(r)² averages q(1 - q), and J = q(1 - q)·A for A = Σ w²·zzᵀ. A
row's own side adds (1 - 2q)(b - q), where b is one below the plane and zero above, and with that J
holds where the quantile is curved. B = Σ w²·b·zzᵀ changes from one quantile to the next only by the
rows between their planes. It is summed in terms in which A is the identity.
"""

import math
from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import sandwich
from leastwise.estimators.quantile.clipping import if_less
from leastwise.estimators.quantile.columns import clear
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.samples import REACH
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, fma, greater, load, splat, store
from leastwise.kernels.tiles import TILE, add_products
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import STRIP, multiply_packed, packed
from leastwise.rows.panel import SKEW, aligned, chunks, load_panel, padded, scratch_panel
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.survey import HIGH, LOW

# With this many rows for each term on the rarer side of the plane, their pattern is half believed.
_SIGNS_PER_TERM = 5
# Errors would jump as the plane crosses a row of high leverage. So past the first of these its side
# is believed less, and only half if it is past by the second.
_ORDINARY, _SWAYING = 0.005, 0.05
# Rows of a panel after its last column. _COUNTED is one for a row on the side that is summed. A
# _MARK is twice the change in that, plus one if the row's side is unclear.
_RESIDUAL, _REACH, _COUNTED, _MARK = range(1, 5)
_BATCH = 128  # Rows are picked from several panels, until so many are worth multiplying.


class Fitted(NamedTuple):
    """The plane of a quantile. Residuals within `rounding` are on it."""

    q: float
    plane: Plane
    rounding: float


def constant_influence(size: float, block: Block) -> Floats:
    """For a sandwich that depends on the design alone."""
    return np.full((block.rows, 1), size)


def _margin(fit: Fitted, survey: Floats) -> float:
    """A residual in float64 that is larger than this is surely off the plane, on the side it shows."""
    origin, terms = np.abs(fit.plane.origin), np.abs(fit.plane.terms[0, 0])
    spans = np.maximum(survey[HIGH], -survey[LOW]) + origin
    cancelled = origin[-1] + terms[0] + terms[1:] @ spans[:-1]
    return 2 * fit.rounding + 4 * EPSILON * (len(terms) + 4) * cancelled


class _Planes(NamedTuple):
    """`terms[k]` is a level and slopes about the `origin`. Rows are unclear within `margins[k]` of it,
    or if their reach is past the `farthest`. `side` is 1 to sum the rows above, and -1 those below."""

    origin: Floats
    terms: Floats
    margins: Floats
    farthest: float
    side: float


class _Terms(NamedTuple):
    """z = `matrix`ᵀ(1, x - origin)."""

    origin: Floats
    matrix: Floats


@routine
def _mark_rows(panel: Floats, rows: int, planes: _Planes, k: int) -> None:
    (origin, terms, margins, farthest, side), y = planes, planes.origin.shape[0]
    level, zero, one = splat(origin[y - 1] + terms[k, 0]), splat(0.0), splat(1.0)
    for i in range(0, rows, LANES):
        store(panel, y + _RESIDUAL, i, load(panel, y, i) - level)
    for j in range(1, y):
        slope, shift = splat(-terms[k, j]), splat(origin[j - 1])
        for i in range(0, rows, LANES):
            left = fma(slope, load(panel, j, i) - shift, load(panel, y + _RESIDUAL, i))
            store(panel, y + _RESIDUAL, i, left)
    for i in range(0, rows, LANES):
        beyond = splat(side) * load(panel, y + _RESIDUAL, i)
        present = if_less(zero, load(panel, 0, i), one)
        ordinary = if_less(load(panel, y + _REACH, i), splat(farthest), present)
        is_clear = if_less(splat(margins[k]), greater(beyond, -beyond), ordinary)
        counted = if_less(zero, beyond, is_clear)
        change = counted - load(panel, y + _COUNTED, i)
        store(panel, y + _COUNTED, i, counted)
        store(panel, y + _MARK, i, change + change + (present - is_clear))


@routine
def _pick(panel: Floats, places: Array, origin: Floats, picked: Floats, at: int) -> None:
    """Copy x - origin for the rows at `places`, times the weights that lead `picked`."""
    weights = picked[0, at:]
    for j in range(1, origin.shape[0]):
        given, own, shift = panel[j], picked[j, at:], origin[j - 1]
        for n in range(places.shape[0]):
            own[n] = (given[np.uint64(places[n])] - shift) * weights[n]


@routine
def _add_picked(
    picked: Floats, count: int, matrix: tuple[Floats, Array], whitened: Floats, out: Floats
) -> None:
    """Add the picked rows' products, times their changes, which come last."""
    (tiles, depths), tiled, change = matrix, out.shape[0], picked.shape[0] - 1
    rows = max(padded(count), STRIP)
    for j in range(picked.shape[0]):
        for n in range(count, rows):
            picked[j, n] = 0.0
    multiply_packed(tiles, depths, picked, rows, whitened)
    for j in range(tiled):
        for i in range(0, rows, LANES):
            store(whitened, tiled + j, i, load(whitened, j, i) * load(picked, change, i))
    for a in range(0, tiled, TILE):
        for b in range(0, a + 1, TILE):
            add_products(whitened, a, tiled + b, rows, out, a, b)


@kernel
def _sum_changes(
    reading: tuple, panel: Floats, planes: _Planes, terms: tuple, space: tuple, out: tuple
) -> None:
    (table, weights, counts, reach), (origin, matrix) = reading, terms
    (places, picked, whitened), (changes, unclear) = space, out
    step, y, rows, held = panel.shape[1] - SKEW, origin.shape[0], reach.shape[0], variable(0)
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if not load_panel(table, weights, start, count, panel)[0]:
            continue
        clear(panel, y + _COUNTED)
        own_reach, far, marks = reach[start:], panel[y + _REACH], panel[y + _MARK]
        for i in range(count):
            far[i] = own_reach[i]
        for k in range(changes.shape[0]):
            _mark_rows(panel, padded(count), planes, k)
            marked = variable(0)
            for i in range(count):
                places[np.uint64(marked)] = i
                marked += marks[i] != 0
            for n in range(marked):
                i = places[n]
                change = np.floor(marks[i] / 2)
                if marks[i] != 2 * change:
                    unclear[k, start + i] = True
                picked[0, held + n], picked[y, held + n] = panel[0, i], change
                if counts.shape[0]:
                    picked[0, held + n] /= math.sqrt(counts[start + i])
            _pick(panel, places[:marked], origin, picked, held)
            held += marked
            if held >= _BATCH or changes.shape[0] > 1:
                _add_picked(picked, held, matrix, whitened, changes[k])
                held = variable(0)
    _add_picked(picked, held, matrix, whitened, changes[0])


def _sums_on_side(block: Block, planes: _Planes, terms: _Terms) -> tuple[Floats, Array]:
    """For each plane, Σ w²·zzᵀ over every copy of the rows on that side, and which rows are unclear."""
    layout, count, rank = layout_of(block), len(planes.margins), terms.matrix.shape[1]
    panel, matrix = scratch_panel(layout.width), packed(terms.matrix)
    tiled, length = TILE * len(matrix[0]), panel.shape[1] + _BATCH
    counts = np.empty(0) if block.counts is None else block.counts
    space = np.empty(length, np.intp), aligned(layout.width + 1, length), aligned(2 * tiled, length)
    changes, unclear = out = np.zeros((count, tiled, tiled)), np.zeros((count, block.rows), bool)
    reading = layout.table, layout.weights, counts, block.extras[REACH]
    _sum_changes(reading, panel, planes, (terms.origin, matrix), space, out)
    lower = np.tril(changes[:, -rank:, -rank:]).cumsum(axis=0)  # The blank outputs come first.
    return lower + np.tril(lower, -1).mT, unclear


def _products(rows: Block, terms: _Terms, shares: Floats) -> Floats:
    """Σ share·w²·zzᵀ over every copy of some rows."""
    (origin, matrix), roots = terms, np.sqrt(shares / rows.copies())
    sums = np.zeros((matrix.shape[1], matrix.shape[1]))
    for part, weights, columns in chunks(rows, centre=(origin, np.zeros_like(origin))):
        scaled = (matrix[1:].T @ columns[:-1] + matrix[0, :, None]) * (weights * roots[part])
        sums += scaled @ scaled.T
    return sums


def _shares_below(rows: Block, fit: Fitted, n: int) -> Floats:
    """Each row's b, from its exact residual. It is q for a row whose side says nothing."""
    residuals = read_residuals(rows, fit.plane)[:, 0]
    leverages = np.square(rows.extras[REACH], dtype=np.float64) / n
    belief = 1 / (1 + np.square(np.maximum(leverages - _ORDINARY, 0.0) / _SWAYING))
    belief[np.abs(residuals) <= fit.rounding] = 0.0
    return np.where(residuals < 0, 1 - (1 - fit.q) * (1 - belief), fit.q * (1 - belief))


def _read_rarer(
    block: Block, fits: Sequence[Fitted], planes: _Planes, n: int, terms: _Terms
) -> Floats:
    """For each plane, B if the first has most rows above it, and otherwise A - B."""
    sums, unclear = _sums_on_side(block, planes, terms)
    for own, fit, places in zip(sums, fits, map(np.flatnonzero, unclear), strict=True):
        if len(places):
            below = _shares_below(rows := block.take(places), fit, n)
            own += _products(rows, terms, below if planes.side < 0 else 1 - below)
    return sums


def _design_root(problem: Problem, bread: Uncertainty, weighted: bool) -> Floats:
    """R with RᵀR = A, for the terms that the fit has."""
    if not weighted:
        return np.eye(problem.terms)
    size, n = 1 / math.sqrt(problem.tally.weight), problem.tally.nobs
    influence = partial(constant_influence, size)
    middle = sandwich(bread, influence, "hc0", 0, problem.source, n, problem.terms)[0].middle
    assert middle is not None
    return np.linalg.qr(middle[0, :, -problem.terms :], mode="r") / size


def score_roots(
    problem: Problem, bread: Uncertainty, fits: Sequence[Fitted], weighted: bool
) -> dict[float, Floats]:
    """For each q, F with FᵀF = J / q(1 - q), in `bread`'s whitened terms."""
    rank, n, design = problem.terms, problem.tally.nobs, _design_root(problem, bread, weighted)
    roots = dict.fromkeys((fit.q for fit in fits), design)
    # At the median every sign has the same size, whatever the model.
    if fits := sorted((fit for fit in fits if fit.q != 0.5), key=lambda fit: fit.q):
        units = np.eye(1 + len(bread.inverse.root))
        matrix = np.linalg.solve(design.T, bread.whiten(units[0], units[1:])[-rank:])
        matrix[:, 0] -= matrix[:, 1:] @ problem.moments.mean[:-1]
        terms = _Terms(problem.moments.origin, matrix.T)
        identity = np.eye(rank)
        planes = _Planes(
            origin=fits[0].plane.origin,
            terms=np.array([fit.plane.terms[0, 0] for fit in fits]),
            margins=np.array([_margin(fit, problem.moments.survey) for fit in fits]),
            farthest=0.99 * math.sqrt(_ORDINARY * n),
            side=-1.0 if fits[0].q < 0.5 else 1.0,
        )
        read = partial(_read_rarer, fits=fits, planes=planes, n=n, terms=terms)
        for (q, _, _), rarer in zip(fits, problem.with_reach.run(Pass(read, add)), strict=True):
            minority = problem.at(q).minority
            trust = minority / (minority + _SIGNS_PER_TERM * rank)
            surplus = rarer - q * identity if fits[0].q < 0.5 else (1 - q) * identity - rarer
            excess = surplus * ((1 - 2 * q) / (q * (1 - q)))
            values, axes = np.linalg.eigh(identity + trust * excess)
            roots[q] = (axes * np.sqrt(np.maximum(values, 0.0))).T @ design
    # The bread's first term is always the level, even without an intercept.
    if problem.whitening.intercept:
        return roots
    return {q: np.pad(root, (1, 0)) for q, root in roots.items()}
