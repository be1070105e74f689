"""Newton's method on the residuals of wide data, for when more slopes are free than there are rows.

With a squared penalty on every slope, residuals r decide the slopes: each is its column's pull xᵀr,
shrunk and clipped. The optimum is where r + X·w(r) = y. That is the gradient of a convex function,
made of quadratic pieces, whose Hessian is only as large as the rows are many.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.bounded.forms import Rows
from leastwise.linalg.bounded.penalty import Rates
from leastwise.linalg.bounded.tracing import Trace

# A lighter squared penalty on a unit column would leave the slopes few digits.
LEAST_RIDGE = 1e-8
_MOST_STEPS, _MOST_HALVINGS = 60, 30
# The Hessian is summed afresh once this many times its size has been subtracted from it.
_MOST_SUBTRACTED = 100.0


class _Shrinkage(NamedTuple):
    """How pulls become slopes at one α."""

    kinks: Floats
    ridge: Floats
    low: Floats
    high: Floats

    def slopes(self, pulls: Floats) -> Floats:
        shrunk = (pulls - np.clip(pulls, -self.kinks, self.kinks)) / self.ridge
        return np.clip(shrunk, self.low, self.high)

    def pieces(self, slopes: Floats) -> Floats:
        """Which piece each slope is on: 0 if it is held at zero, ±1 if free, and ±2 at a bound."""
        inside = np.where(self.kinks > 0, np.sign(slopes), 1.0)
        return np.where(slopes == self.low, -2.0, np.where(slopes == self.high, 2.0, inside))

    def on_pieces_of(self, slopes: Floats, pulls: Floats) -> Floats:
        """The slopes that these pulls would give, if each had to stay on the piece that it is on."""
        pieces = self.pieces(slopes)
        return np.where(np.abs(pieces) == 1, (pulls - pieces * self.kinks) / self.ridge, slopes)


class Newton:
    """One target's problem. From step to step, and from α to α, few slopes change their piece, so
    the Hessian's sum over the free columns is kept and only corrected."""

    def __init__(self, form: Rows, rates: Rates, target: int) -> None:
        self.form, self.rates, self.target = form, rates, target
        self._free = np.zeros(form.predictors, bool)
        self._products, self._subtracted = np.zeros((form.rows, form.rows)), 0.0

    def _products_of(self, chosen: Array) -> Floats:
        columns = np.flatnonzero(chosen)
        scaled = self.form.dense(columns) / np.sqrt(self.rates.squared[columns])
        return scaled @ scaled.T

    def _step(self, free: Array, alpha: float, missed: Floats) -> Floats:
        """The change in the residuals that makes up what is `missed`, if these slopes stay free."""
        if (leaving := self._free & ~free).any():
            self._products -= (left := self._products_of(leaving))
            self._subtracted += left.trace()
        if (joining := free & ~self._free).any():
            self._products += self._products_of(joining)
        if self._subtracted > _MOST_SUBTRACTED * self._products.trace():
            self._products, self._subtracted = self._products_of(free), 0.0
        self._free, hessian = free, self._products / alpha
        hessian.flat[:: len(hessian) + 1] += 1.0
        # NumPy's factorisation lets the other folds' threads run meanwhile.
        triangle = np.linalg.cholesky(hessian).T
        return linalg.cho_solve((triangle, False), missed, check_finite=False)

    def _image(self, slopes: Floats) -> Floats:
        used = np.flatnonzero(slopes)
        return self.form.images(used, slopes[None, used])[0]

    def optimum(self, alpha: float, start: Floats) -> Trace | None:
        """The optimum at α, unless the penalty is too light or it takes too many steps."""
        form, (low, high, absolute, squared) = self.form, self.rates
        ridge = np.where(low < high, alpha * squared, 1.0)
        if ridge.min() < LEAST_RIDGE:
            return None
        shrinkage = _Shrinkage(alpha * absolute, ridge, low, high)
        y = form.dense(np.array([form.predictors + self.target]))[:, 0]
        # The first step, from no residuals, goes to the minimum on the pieces of the start.
        pulls = np.zeros(form.predictors)
        slopes, pieces = shrinkage.on_pieces_of(start, pulls), shrinkage.pieces(start)
        missed = y - self._image(slopes)
        for count in range(_MOST_STEPS):
            free = np.abs(pieces) == 1
            step = self._step(free, alpha, missed)
            change = form.against(step[None])[0]
            share, fall = 1.0, step @ missed
            found = shrinkage.slopes(pulls + change)
            if (shrinkage.pieces(found) == pieces).all():
                used = np.flatnonzero(found)
                return Trace(used, found[None, used])
            for _ in range(_MOST_HALVINGS if count else 0):
                # The function's slope along the step rises from -fall, and must not overshoot far.
                if share * (step @ step) + change @ (found - slopes) - fall <= fall / 2:
                    break
                share /= 2
                found = shrinkage.slopes(pulls + share * change)
            # The step did what it should, but for the slopes that changed their piece.
            expected, after = slopes + free * (share * change / ridge), shrinkage.pieces(found)
            missed = (1 - share) * missed - self._image((found - expected) * (after != pieces))
            pulls, slopes, pieces = pulls + share * change, found, after
        return None
