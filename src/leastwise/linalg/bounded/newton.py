"""Newton's method on the residuals of wide data, for when more slopes are free than there are rows.

With a squared penalty on every slope, residuals r decide the slopes: each is its column's pull xᵀr,
shrunk and clipped. The optimum is where r + X·w(r) = y. That is the gradient of a convex function,
made of quadratic pieces, whose Hessian is only as large as the rows are many.
"""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.bounded.forms import Rows
from leastwise.linalg.bounded.penalty import Rates
from leastwise.linalg.bounded.tracing import Trace

# A lighter squared penalty on a unit column would leave the slopes few digits.
LEAST_RIDGE = 1e-8
_MOST_STEPS, _MOST_HALVINGS = 60, 30


def by_newton(form: Rows, rates: Rates, target: int, alpha: float, start: Floats) -> Trace | None:
    """The optimum at α, unless the penalty is too light or it takes too many steps."""
    low, high = rates.low, rates.high
    kinks, ridge = alpha * rates.absolute, np.where(low < high, alpha * rates.squared, 1.0)
    if ridge.min() < LEAST_RIDGE:
        return None
    y, used = form.dense(np.array([form.predictors + target]))[:, 0], np.flatnonzero(start)

    def slopes_at(pulls: Floats) -> Floats:
        return np.clip((pulls - np.clip(pulls, -kinks, kinks)) / ridge, low, high)

    def pieces(slopes: Floats) -> Floats:
        """Which piece each slope is on: zero if it is at zero, and ±2 at a bound."""
        inside = np.where(kinks > 0, np.sign(slopes), 1.0)
        return np.where(slopes == low, -2.0, np.where(slopes == high, 2.0, inside))

    residuals = form.residuals(target, used, start[None, used])[0]
    pulls = form.against(residuals[None])[0]
    slopes = slopes_at(pulls)
    for _ in range(_MOST_STEPS):
        before, used = pieces(slopes), np.flatnonzero(slopes)
        free = np.flatnonzero(np.abs(before) == 1)
        scaled = form.dense(free) / np.sqrt(ridge[free])
        missed = y - residuals - form.images(used, slopes[None, used])[0]
        step = np.linalg.solve(np.eye(len(y)) + scaled @ scaled.T, missed)
        change = form.against(step[None])[0]
        if (pieces(found := slopes_at(pulls + change)) == before).all():
            used = np.flatnonzero(found)
            return Trace(used, found[None, used])
        share, fall = 1.0, step @ missed
        for _ in range(_MOST_HALVINGS):
            # The function's slope along the step rises from -fall, and must not overshoot far.
            found = slopes_at(pulls + share * change)
            if share * (step @ step) + change @ (found - slopes) - fall <= fall / 2:
                break
            share /= 2
        residuals, pulls, slopes = residuals + share * step, pulls + share * change, found
    return None
