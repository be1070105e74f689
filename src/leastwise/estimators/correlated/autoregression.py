"""Noise in which rows of one unit that are d steps of time apart have the correlation ρᵈ.

Given the row before it, a row is independent of all earlier ones. So with a = ρᵈ, the rows
(x - a·earlier x) / √(1 - a²) have independent noise, and a unit's first row stays as it is. At d = 1
that is Prais and Winsten's transformation.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize

from leastwise.estimators.correlated.series import Series
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.grouping import whole_labels
from leastwise.rows.clock import clock_of
from leastwise.support.errors import InputError

_LARGEST_RHO, _STRIDE = 1 - 1e-9, 0.01
_FEWEST_PAIRS = 2


class Timing(NamedTuple):
    """The rows' `order` by unit and time, and in that order the steps since the row before, which
    are zero for the first of a unit."""

    order: Array
    gaps: Array
    step: str  # In words.


def timing_of(series: Series) -> Timing:
    """Without `time`, each row of the source is a step, and one that was left out is a gap."""
    dated = "dates" in series.groupings
    instants = series.groupings.get("dates" if dated else "time")
    steps, step = series.places, "1 row"
    if instants is not None:
        if (clock := clock_of(np.unique(instants, sorted=True), dated)) is None:
            raise InputError(
                "ar=1 counts steps of time, and these times are not evenly spaced. Give `time` as "
                "whole numbers, or use cov_type='hac' without `ar`."
            )
        steps, step = clock.steps(instants).astype(np.int64), str(clock)
    units = whole_labels(series.groupings.get("panel", np.zeros(len(steps), np.int64)))
    order = np.lexsort((steps, units))
    gaps, follows = np.diff(steps[order]), units[order[1:]] == units[order[:-1]]
    if (repeated := follows & (gaps == 0)).any():
        first, second = series.places[order[repeated.argmax() :][:2]]
        fix = "" if "panel" in series.groupings else "Give `panel` (--panel), the column of units. "
        raise InputError(
            f"ar=1 needs one row for each time, but rows {first} and {second} (counting from 0) "
            f"share theirs. {fix}Remove or combine any duplicates."
        )
    gaps = np.append(0, np.where(follows, gaps, 0))
    if np.count_nonzero(gaps == 1) < _FEWEST_PAIRS:
        raise InputError(
            f"ar=1 learns rho from rows that are one step ({step}) apart, and there are hardly any. "
            "Check `time` and `panel`, or give `time` in longer steps."
        )
    return Timing(order, gaps, step)


class Autoregression(NamedTuple):
    """A `Noise`. `links` is each row's a, as a column in the timing's order."""

    order: Array
    links: Floats
    condition: float

    @property
    def log_determinant(self) -> float:
        return float(np.log1p(-(self.links**2)).sum())

    def whiten(self, matrix: Floats) -> Floats:
        rows = matrix[self.order]
        rows[1:] -= self.links[1:] * rows[:-1]
        rows /= np.sqrt((1 - self.links) * (1 + self.links))
        return rows

    def transposed(self, whitened: Floats) -> Floats:
        rows, out = whitened / np.sqrt((1 - self.links) * (1 + self.links)), np.empty_like(whitened)
        rows[:-1] -= self.links[1:] * rows[1:]
        out[self.order] = rows
        return out


def autoregression(timing: Timing, rho: float, amplification: float) -> Autoregression:
    """Rounding in ρ goes with the columns' `amplification`, and counts as the correlation's."""
    links = np.where(timing.gaps == 1, rho, 0.0)
    links[timing.gaps > 1] = rho ** timing.gaps[timing.gaps > 1]
    condition = max(amplification, 4.0) * (1 + abs(rho)) / (1 - abs(rho))
    return Autoregression(timing.order, links[:, None], condition)


class Products(NamedTuple):
    """All that any ρ needs of the columns [z r]. For each length of gap, from 1, `sums` has
    Σ ccᵀ, Σ (cxᵀ + xcᵀ) and Σ xxᵀ, where x is the earlier row and c the change from it."""

    firsts: Floats
    gaps: Array
    pairs: Array
    sums: Floats

    def at(self, rho: float) -> Floats:
        """The Gram matrix of the whitened columns. x - a·earlier = c + (1 - a)·earlier."""
        links = rho**self.gaps
        multiples = (1 - links[:, None]) ** np.arange(3) / ((1 - links) * (1 + links))[:, None]
        return self.firsts + np.tensordot(multiples, self.sums, 2)

    def correction(self, rho: float) -> float:
        """Fit at ρ, and regress the residuals on those one step before. This is that slope less ρ."""
        gram = self.at(rho)
        combination = np.append(-np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1.0)
        _, crossed, squares = self.sums[0] @ combination @ combination
        return 1 - rho + crossed / (2 * squares) if squares > 0 else -rho


def products_of(columns: Floats, timing: Timing) -> Products:
    """From the rows in the source's order."""
    columns, by_gap = columns[timing.order], np.argsort(timing.gaps, kind="stable")
    gaps, counts = np.unique(timing.gaps, return_counts=True, sorted=True)
    firsts, *others = np.split(by_gap, np.cumsum(counts)[:-1])
    sums = np.empty((len(others), 3, columns.shape[1], columns.shape[1]))
    for own, rows in zip(sums, others, strict=True):
        earlier = columns[rows - 1]
        change = columns[rows] - earlier
        crossed = change.T @ earlier
        own[:] = change.T @ change, crossed + crossed.T, earlier.T @ earlier
    return Products(columns[firsts].T @ columns[firsts], gaps[1:], counts[1:], sums)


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
