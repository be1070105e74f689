"""What is asked of each slope: its bounds, and what its size costs."""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.bounded.forms import Form

_LARGEST_RATE = 1e290  # Finite, so that a slope of zero still costs nothing.


class Rates(NamedTuple):
    """A penalty for unit columns and a unit y, whose loss is Σ r²/2. It is multiplied by α."""

    low: Floats
    high: Floats
    absolute: Floats
    squared: Floats

    @property
    def rest(self) -> Floats:
        """Where the slopes are until something pulls them: as near to zero as they may be."""
        return np.clip(0.0, self.low, self.high)

    def sides(self, slopes: Floats, directions: Floats) -> Floats:
        """The sign that each slope has as it moves off in a direction, where its sign matters."""
        return np.where(self.absolute > 0, np.sign(np.where(slopes == 0, directions, slopes)), 0.0)

    def urges(self, pulls: Floats, slopes: Floats, alpha: Floats | float) -> tuple[Floats, Array]:
        """How much harder each slope is pulled than it resists, and whether that is upwards.
        At the optimum no urge is positive."""
        net, cost = pulls - alpha * (self.squared * slopes), alpha * self.absolute
        up = np.where(slopes < self.high, net - np.where(slopes < 0, -cost, cost), -np.inf)
        down = np.where(slopes > self.low, -net - np.where(slopes > 0, -cost, cost), -np.inf)
        return np.maximum(up, down), up > down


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

    def rates(self, form: Form, target: int) -> Rates:
        """The same for one target of a form. A column that does not vary stays at rest."""
        norms, size = form.norms[: form.predictors], form.norms[form.predictors + target]
        rest = np.clip(0.0, self.low, self.high)
        low, high = np.where(form.varies, [self.low, self.high], rest)
        weight = form.weight if self.averaged else 1.0
        with np.errstate(over="ignore"):
            scales = form.weight**-0.5 if self.standardize else 1 / norms
            absolute = self.absolute * weight * scales / size
            squared = (np.sqrt(self.squared * weight) * scales) ** 2
            bounds = low * norms / size, high * norms / size
        return Rates(*bounds, *np.minimum([absolute, squared], _LARGEST_RATE))
