"""Noise in which rows of one unit that are d steps of time apart have the correlation ρᵈ.

Given the row before it, a row is independent of all earlier ones. So with a = ρᵈ, the rows
(x - a·earlier x) / √(1 - a²) have independent noise, and a unit's first row stays as it is. At d = 1
that is Prais and Winsten's transformation.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from leastwise.estimators.correlated.series import Series
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.grouping import whole_labels
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.tiles import TILE, add_products, whole_tiles
from leastwise.rows.clock import clock_of, is_dated, time_kind
from leastwise.rows.panel import SKEW, aligned, padded
from leastwise.support.errors import InputError

_LARGEST_RHO, _STRIDE = 1 - 1e-9, 0.01
# Over longer gaps than this, only a ρ too near one for its posterior's grid would show.
_FEWEST_PAIRS, _LONGEST_GAP = 2, 40
_REGULAR_SHARE = 2 / 3  # With fewer, the slope of those pairs often passes one by chance.
_PANEL_ROWS = 256  # Their pairs stay in the cache.


class Timing(NamedTuple):
    """The rows' `order` by unit and time, and in that order the steps since the row before, which
    are zero for the first of a unit."""

    order: Array
    gaps: Array
    step: str  # In words.


@kernel
def _write_gaps(units: Array, steps: Array, order: Array, gaps: Array) -> int:
    """Returns the first place in the `order` whose row does not come after the one before, or zero."""
    for n in range(1, order.shape[0]):
        row, earlier = np.uint64(order[n]), np.uint64(order[n - 1])
        follows = units[row] == units[earlier]
        if units[row] < units[earlier] or (follows and steps[row] <= steps[earlier]):
            return n
        gaps[n] = steps[row] - steps[earlier] if follows else 0
    return 0


def timing_of(series: Series) -> Timing:
    """Without `time`, each row of the source is a step, and one that was left out is a gap."""
    instants, dated = series.groupings.get(time_kind(series.groupings)), is_dated(series.groupings)
    steps, step = series.places, "1 row"
    if instants is not None:
        if (clock := clock_of(np.unique(instants, sorted=True), dated)) is None:
            raise InputError(
                "ar=1 counts steps of time, and these times are not evenly spaced. Give `time` as "
                "whole numbers, or use cov_type='hac' without `ar`."
            )
        steps, step = clock.steps(instants).astype(np.int64), str(clock)
    units = whole_labels(series.groupings.get("panel", np.zeros(len(steps), np.int64)))
    order, gaps = np.arange(len(steps)), np.zeros(len(steps), np.int64)
    if repeated := _write_gaps(units, steps, order, gaps):
        order = np.lexsort((steps, units))
        repeated = _write_gaps(units, steps, order, gaps)
    if repeated:
        first, second = series.places[order[repeated - 1 : repeated + 1]]
        fix = "" if "panel" in series.groupings else "Give `panel` (--panel), the column of units. "
        raise InputError(
            f"ar=1 needs one row for each time, but rows {first} and {second} (counting from 0) "
            f"share theirs. {fix}Remove or combine any duplicates."
        )
    if np.count_nonzero((gaps > 0) & (gaps <= _LONGEST_GAP)) < _FEWEST_PAIRS:
        raise InputError(
            f"ar=1 learns rho from rows that are at most {_LONGEST_GAP} steps ({step}) apart, and "
            "there are hardly any. Check `time` and `panel`, or give `time` in longer steps."
        )
    return Timing(order, gaps, step)


@inline
def _link(rho: float, gap: int) -> tuple[float, float]:
    """a and 1/√(1 - a²), for a row that is `gap` steps after another."""
    link = rho if gap == 1 else math.pow(rho, float(gap)) if gap else 0.0
    return link, 1 / math.sqrt((1 - link) * (1 + link))


@kernel
def _whiten(columns: Floats, order: Array, gaps: Array, rho: float, out: Floats) -> None:
    gap, link, scale = 0, 0.0, 1.0
    for j in range(columns.shape[0]):
        earlier = 0.0
        for n in range(order.shape[0]):
            if gaps[n] != gap:
                gap = gaps[n]
                link, scale = _link(rho, gap)
            value = columns[j, np.uint64(order[n])]
            out[j, n], earlier = (value - link * earlier) * scale, value


@kernel
def _transpose(columns: Floats, order: Array, gaps: Array, rho: float, out: Floats) -> None:
    gap, link, scale = 0, 0.0, 1.0
    for j in range(columns.shape[0]):
        later = 0.0
        for back in range(order.shape[0]):
            n = np.uint64(order.shape[0] - 1 - back)
            if gaps[n] != gap:
                gap = gaps[n]
                link, scale = _link(rho, gap)
            value = columns[j, n] * scale
            out[j, np.uint64(order[n])], later = value - later, link * value


class Autoregression(NamedTuple):
    """A `Noise`, whose whitened rows are in the timing's order."""

    timing: Timing
    rho: float
    condition: float
    log_determinant: float

    def _through(self, transform: Callable[..., None], matrix: Floats) -> Floats:
        columns, out = np.ascontiguousarray(matrix.T), np.empty(matrix.shape[::-1])
        transform(columns, self.timing.order, self.timing.gaps, self.rho, out)
        return out.T

    def whiten(self, matrix: Floats) -> Floats:
        return self._through(_whiten, matrix)

    def transposed(self, whitened: Floats) -> Floats:
        return self._through(_transpose, whitened)


def autoregression(
    timing: Timing, products: Products, rho: float, amplification: float
) -> Autoregression:
    """Rounding in ρ goes with the columns' `amplification`, and counts as the correlation's."""
    condition = max(amplification, 4.0) * (1 + abs(rho)) / (1 - abs(rho))
    return Autoregression(timing, rho, condition, float(products.log_determinant(rho)))


@kernel
def _write_grams(firsts: Floats, gaps: Array, sums: Floats, rhos: Floats, out: Floats) -> None:
    """x - a·earlier = c + (1 - a)·earlier."""
    for n in range(rhos.shape[0]):
        for i in range(firsts.shape[0]):
            for j in range(firsts.shape[1]):
                out[n, i, j] = firsts[i, j]
        for g in range(gaps.shape[0]):
            link = math.pow(rhos[n], float(gaps[g]))
            left, scale = 1 - link, 1 / ((1 - link) * (1 + link))
            for i in range(firsts.shape[0]):
                for j in range(firsts.shape[1]):
                    crossed = sums[g, 1, i, j] + left * sums[g, 2, i, j]
                    out[n, i, j] += scale * (sums[g, 0, i, j] + left * crossed)


class Products(NamedTuple):
    """All that any ρ needs of the columns [z r]. For each length of gap, from 1, `sums` has
    Σ ccᵀ, Σ (cxᵀ + xcᵀ) and Σ xxᵀ, where x is the earlier row and c the change from it."""

    firsts: Floats
    gaps: Array
    pairs: Array
    sums: Floats

    @property
    def is_regular(self) -> bool:
        """Whether so many rows follow another by one step that those alone can tell ρ."""
        return bool(self.pairs[self.gaps == 1].sum() >= _REGULAR_SHARE * self.pairs.sum())

    def at(self, rhos: Floats) -> Floats:
        """For each ρ, the Gram matrix of the whitened columns."""
        grams = np.empty((len(rhos), *self.firsts.shape))
        _write_grams(self.firsts, self.gaps, self.sums, rhos, grams)
        return grams

    def log_determinant(self, rhos: Floats | float) -> Floats:
        """Of the rows' correlation matrix, for each ρ."""
        return np.log1p(-np.power.outer(rhos, 2 * self.gaps)) @ self.pairs

    def correction(self, rho: float) -> float:
        """Fit at ρ, and regress the residuals on those one step before. This is that slope less ρ."""
        gram, combination = self.at(np.array([rho]))[0], np.empty(len(self.firsts))
        combination[:-1], combination[-1] = lapack.dgesv(gram[:-1, :-1], gram[:-1, -1])[2], -1.0
        _, crossed, squares = (self.sums[0] @ combination).dot(combination).tolist()
        return 1 - rho + crossed / (2 * squares) if squares > 0 else -rho


@kernel
def _add_pairs(
    terms: Floats, residuals: Floats, order: Array, places: Array, panel: Floats, gram: Floats
) -> None:
    """For the rows at some places in the `order`, add up the products of their changes and the rows
    before them."""
    width, step = terms.shape[0] + 1, panel.shape[1] - SKEW
    for start in range(0, places.shape[0], step):
        own = places[start : start + step]
        length = padded(own.shape[0])
        for j in range(width):
            column = terms[j] if j < width - 1 else residuals
            for n in range(own.shape[0]):
                place = np.uint64(own[n])
                earlier = panel[width + j, n] = column[np.uint64(order[place - np.uint64(1)])]
                panel[j, n] = column[np.uint64(order[place])] - earlier
            for n in range(own.shape[0], length):
                panel[j, n] = panel[width + j, n] = 0.0
        for a in range(0, gram.shape[0], TILE):
            for b in range(a, gram.shape[0], TILE):
                add_products(panel, a, b, length, gram, a, b)
    for a in range(gram.shape[0]):
        for b in range(a):
            gram[a, b] = gram[b, a]


def products_of(terms: Floats, residuals: Floats, timing: Timing) -> Products:
    """From `terms`, shape (terms, rows), and `residuals`, in the source's order."""
    by_gap, width = timing.gaps.argsort(kind="stable"), len(terms) + 1
    ordered = timing.gaps[by_gap]
    starts = (ordered[1:] != ordered[:-1]).nonzero()[0] + 1
    ends = [*starts.tolist(), len(ordered)]
    sums, size = np.empty((len(starts), 3, width, width)), whole_tiles(2 * width)
    panel = aligned(size, _PANEL_ROWS + SKEW)
    for own, (start, end) in zip(sums, pairwise(ends), strict=True):
        gram = np.zeros((size, size))
        _add_pairs(terms, residuals, timing.order, by_gap[start:end], panel, gram)
        gram = gram[: 2 * width, : 2 * width]
        crossed = gram[:width, width:]
        own[:] = gram[:width, :width], crossed + crossed.T, gram[width:, width:]
    rows = timing.order[by_gap[: ends[0]]]
    first = np.concatenate([terms[:, rows], residuals[None, rows]])
    return Products(first @ first.T, ordered[starts], np.array(ends[1:]) - starts, sums)


def iterated_rho(products: Products) -> float:
    """Where iterating from ρ = 0 comes to rest. It is bracketed by such steps, and then solved for."""
    rho, correction = 0.0, products.correction(0.0)
    while correction:
        if abs(rho) == _LARGEST_RHO:
            raise InputError(
                f"ar=1 finds that rho is {rho:.0f} or beyond, so the noise does not settle. Fit the "
                "changes, as in 'diff(y) ~ diff(x)', or add a trend."
            )
        stride = math.copysign(max(abs(correction), _STRIDE), correction)
        further = min(max(rho + stride, -_LARGEST_RHO), _LARGEST_RHO)
        if (after := products.correction(further)) * correction < 0:
            return optimize.brentq(
                products.correction, rho, further, xtol=EPSILON, rtol=4 * EPSILON
            )
        rho, correction = further, after
    return rho
