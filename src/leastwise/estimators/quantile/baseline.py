"""The least pinball loss of a constant, which R² compares a quantile fit with.

The best constant is a weighted quantile of y. A sample gives a bracket that should hold it, and the
next pass over the rows tells whether it does and samples the rows inside, until it has them all.
For any m in the bracket, ρ(y - m) = ρ(y - c) + ρ(c - m), where c is y clipped to the bracket. So the
rows outside it need only be summed.
"""

import math
from functools import partial

import numpy as np

from leastwise.estimators.quantile.clipping import (
    EXCESS,
    FROM_HIGH,
    OVER,
    UNDER,
    UP_TO_LOW,
    Bracket,
    Clipped,
)
from leastwise.estimators.quantile.ranking import least_loss, pinball_loss
from leastwise.estimators.quantile.samples import Sample
from leastwise.estimators.quantile.scanning import read_clipped
from leastwise.kernels.arrays import Floats
from leastwise.linalg.constant import variation_about_mean
from leastwise.rows.block import Pass, Schema, Source, by_field
from leastwise.rows.moments import Moments
from leastwise.rows.survey import HIGH, LOW

# A bracket reaches this many standard errors each way, and is sampled with about this many rows.
_ERRORS, _SAMPLE_ROWS = 3.5, 2**17
_FIRST_SEED = 1001  # Past those of the search's samples.


class Baseline:
    """The search for that loss. `bracket` is what to ask of the next pass, until `loss` is known."""

    def __init__(self, moments: Moments, schema: Schema, q: float, first: Sample) -> None:
        """Start from a `first` sample, or finish at once if that is all the rows."""
        self.tally, self.q, self.loss = moments.tally, q, math.nan
        self.least, self.most = moments.survey[LOW : HIGH + 1, -1].tolist()
        if not schema.intercept and variation_about_mean(moments) is None:
            # With no constant, the rival is y = 0.
            self.least = self.most = -float(schema.base[-1])
        self.bracket: Bracket | None = None
        self._seed = _FIRST_SEED
        y, weights, fixed = first.columns[-1], first.loss, self.least == self.most
        if fixed and len(y) < self.tally.rows:
            self._ask(self.least, self.most, 1, 1)
        elif fixed:
            self.loss = pinball_loss(y, self.least, weights, q)
        elif len(y) < self.tally.rows:
            self._narrow(y, weights, first.chance, q)
        else:
            self.loss = least_loss(y, weights, self.tally.weight, q)

    def _ask(self, low: float, high: float, rows: float, weight: float) -> None:
        self._seed += 1
        rates = _SAMPLE_ROWS / rows, _SAMPLE_ROWS / weight
        self.bracket = Bracket(low, high, self.q, *rates, self._seed)

    def take(self, found: Clipped) -> None:
        """Go on from what a pass found about `bracket`."""
        assert self.bracket is not None
        (low, high, q, *_), sums, whole = self.bracket, found.sums, self.tally.weight
        y, weights, chances = np.concatenate(found.inside).T
        if sums[UNDER] > q * whole and low > self.least:
            self.most = low
            self._ask(self.least, low, self.tally.rows, sums[UNDER])
        elif sums[OVER] > (1 - q) * whole and high < self.most:
            self.least = high
            self._ask(high, self.most, self.tally.rows, sums[OVER])
        elif found.skipped:
            self.least, self.most = low, high
            wanting = max(q * whole - sums[UP_TO_LOW], 0.0)
            spare = max((1 - q) * whole - sums[FROM_HIGH], 0.0)
            if len(y) and wanting + spare:
                self._narrow(y, weights, chances, wanting / (wanting + spare))
            else:
                self._ask(low, high, found.skipped, whole)
        else:
            y = np.concatenate([y, [low, high]])
            weights = np.concatenate([weights, sums[[UP_TO_LOW, FROM_HIGH]]])
            self.loss = float(sums[EXCESS]) + least_loss(y, weights, whole, q)
            self.bracket = None

    def _narrow(self, y: Floats, weights: Floats, chances: Floats, share: float) -> None:
        """Bracket the y that has this share of the sampled rows' weight below it."""
        order, weights = np.argsort(y), weights / chances
        reached = np.cumsum(weights[order])
        shares = weights / reached[-1]
        error = math.sqrt(share * (1 - share) * (shares * (1 - chances)) @ shares)
        ends = (share + _ERRORS * error * np.array([-1, 1])) * reached[-1]
        first, last = np.searchsorted(reached, ends) + np.array([-1, 1])
        low = float(y[order[first]]) if first >= 0 else self.least
        high = float(y[order[last]]) if last < len(y) else self.most
        inside = order[max(first, 0) : last + 1]
        self._ask(low, high, float((1 / chances[inside]).sum()), float(weights[inside].sum()))

    def finished(self, source: Source) -> float:
        """The loss, by passes of its own if the fit's were not enough. The rows carry their reach."""
        while self.bracket is not None:
            self.take(source.run(Pass(partial(read_clipped, bracket=self.bracket), by_field())))
        return self.loss
