"""What every check is given, and what it gives back."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.prediction import one_copy_weights
from leastwise.results.statistics import Statistics
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Source
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.survey import FRACTION, HIGH, LOW
lazy from leastwise.selection.effects import leverage_reader

_SIGNIFICANT = 0.05
# Fixed effects that leave a row less than this share of its noise fit it exactly.
_NOTHING_LEFT = 1e-8
# A test stays the textbook's unless over so many dummies move it by this many standard deviations.
_FEW_DUMMIES, _SLIGHT_SHIFT = 5, 0.5


class Finding(NamedTuple):
    """`advice` says what to do about a check that fails, or why there is no result."""

    statistic: float
    pvalue: float
    advice: str = ""


def tested(statistic: float, pvalue: float, advice: str) -> Finding:
    """The finding of a test, with its advice if it fails."""
    return Finding(float(statistic), float(pvalue), advice if pvalue < _SIGNIFICANT else "")


def undefined(reason: str) -> Finding:
    """The finding of a check that the data cannot answer."""
    return Finding(math.nan, math.nan, f"Not defined, since {reason}.")


class Residuals(NamedTuple):
    """One target's plane, and the root mean square of its weighted residuals."""

    plane: Plane
    target: int
    size: float
    absorbed: Callable[[Block], Floats] | None = None  # A leverage that `weighted` makes up for.

    def plain(self, block: Block) -> Floats:
        """y - ŷ in units of `size`, and NaN where the row is left out."""
        return read_residuals(block, self.plane)[:, self.target] / self.size

    def weighted(self, block: Block) -> tuple[Floats, Floats]:
        """√weight·(y - ŷ), whose mean square is one, and how often each row was seen. Both are zero
        where it is left out."""
        plain = self.plain(block)
        if self.absorbed is not None:
            left = 1 - self.absorbed(block)
            plain /= np.sqrt(np.where(left > _NOTHING_LEFT, left, np.nan))
        used = ~np.isnan(plain)
        return np.where(used, plain * np.sqrt(one_copy_weights(block)), 0.0), used * block.copies()


class Subject(NamedTuple):
    """One target of a fit, and the rows that were fitted."""

    fit: Statistics
    errors: Uncertainty
    source: Source
    residuals: Residuals

    @property
    def dummies(self) -> int:
        """How many columns a formula has coded or, if more, how many hold only 0 and 1."""
        coded, moments = len(self.fit.encoder.schema.coded), self.fit.solution.moments
        if moments is None:
            return coded
        low, high, fraction = moments.survey[[LOW, HIGH, FRACTION], : moments.predictors]
        return max(coded, int(np.count_nonzero((high - low == 1) & (fraction == 0))))

    def is_misled(self, shift: float) -> bool:
        """Whether a test must allow for dummies, which tie the residuals of each level together and
        so `shift` it by this many standard deviations."""
        return self.dummies > _FEW_DUMMIES and shift > _SLIGHT_SHIFT

    def evened(self) -> Subject:
        """The subject with residuals of one size if the noise is. Fixed effects take more from the
        rows of a small level, and that would look like uneven noise with heavy tails."""
        if (dummies := absorbed_by(self.source).dummies) is None:
            return self
        leverage = leverage_reader(dummies, self.fit.nobs)
        return self._replace(residuals=self.residuals._replace(absorbed=leverage))
