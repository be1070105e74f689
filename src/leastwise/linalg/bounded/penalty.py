"""What is asked of each slope: its bounds, and what its size costs."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import greater, lesser
from leastwise.linalg.bounded.forms import Form
from leastwise.support.errors import InputError

_LARGEST_RATE = 1e290  # Finite, so that a slope of zero still costs nothing.
_FARTHEST = 1e140  # The slope of a unit column that can still be squared, with room to spare.


class Rates(NamedTuple):
    """A penalty for unit columns and a unit y, whose loss is Σ r²/2. It is multiplied by α."""

    low: Floats
    high: Floats
    absolute: Floats
    squared: Floats

    @property
    def rest(self) -> Floats:
        """Where the slopes are until something pulls them: as near to zero as they may be."""
        return np.minimum(np.maximum(self.low, 0.0), self.high)

    def sides(self, slopes: Floats, directions: Floats) -> Floats:
        """The sign that each slope has as it moves off in a direction, where its sign matters."""
        return np.where(self.absolute > 0, np.sign(np.where(slopes == 0, directions, slopes)), 0.0)

    def urges(self, pulls: Floats, slopes: Floats, alpha: float) -> tuple[Floats, Array]:
        """How much harder each slope is pulled than it resists, and whether that is upwards.
        At the optimum no urge is positive."""
        urges, rising = np.empty(len(slopes)), np.empty(len(slopes), bool)
        write_urges(*self, pulls, slopes, alpha, urges, rising)
        return urges, rising


class Penalty(NamedTuple):
    """α·Σ (absolute·|s·w| + squared·(s·w)²/2) for low ≤ w ≤ high, where s is a column's standard
    deviation if `standardize`, and else one. It is added to half the mean squared residual if
    `averaged`, and else to half the sum."""

    low: Floats
    high: Floats
    absolute: Floats
    squared: Floats
    standardize: bool = False
    averaged: bool = False

    @classmethod
    def within(cls, low: Floats, high: Floats) -> Penalty:
        """Bounds alone."""
        return cls(low, high, np.zeros(len(low)), np.zeros(len(low)))

    def times(self, alpha: float) -> Penalty:
        """The same costs at α = 1."""
        return self._replace(absolute=alpha * self.absolute, squared=alpha * self.squared)

    def rates(self, form: Form, target: int) -> Rates:
        """The same for one target of a form. A column that does not vary stays at rest."""
        rates = np.empty((4, form.predictors))
        columns = form.norms, form.varies, form.weight
        if _write_rates(*self, *columns, form.norms[form.predictors + target], rates) > _FARTHEST:
            raise InputError(
                "`bounds` keep the fit so far from the response that float64 cannot hold its "
                "squared residuals. Check that the bounds are in the data's units."
            )
        return Rates(rates[0], rates[1], rates[2], rates[3])


@kernel
def _write_rates(
    low: Floats,
    high: Floats,
    absolute: Floats,
    squared: Floats,
    standardize: bool,
    averaged: bool,
    norms: Floats,
    varies: Array,
    weight: float,
    size: float,
    rates: Floats,
) -> float:
    """Returns the largest size that any slope must have."""
    multiplier, farthest = weight if averaged else 1.0, 0.0
    for j in range(rates.shape[1]):
        rest = lesser(greater(low[j], 0.0), high[j])
        scale = 1 / math.sqrt(weight) if standardize else 1 / norms[j]
        rates[0, j] = (low[j] if varies[j] else rest) * norms[j] / size
        rates[1, j] = (high[j] if varies[j] else rest) * norms[j] / size
        rates[2, j] = lesser(absolute[j] * multiplier * scale / size, _LARGEST_RATE)
        rates[3, j] = lesser((math.sqrt(squared[j] * multiplier) * scale) ** 2, _LARGEST_RATE)
        farthest = greater(farthest, greater(rates[0, j], -rates[1, j]))
    return farthest


@kernel
def write_urges(
    low: Floats,
    high: Floats,
    absolute: Floats,
    squared: Floats,
    pulls: Floats,
    slopes: Floats,
    alpha: float,
    urges: Floats,
    rising: Array,
) -> None:
    """`Rates.urges`, in any units."""
    for j in range(slopes.shape[0]):
        slope = slopes[j]
        net, cost = pulls[j] - alpha * (squared[j] * slope), alpha * absolute[j]
        up = net - (-cost if slope < 0 else cost) if slope < high[j] else -np.inf
        down = -net - (-cost if slope > 0 else cost) if slope > low[j] else -np.inf
        urges[j], rising[j] = greater(up, down), up > down
