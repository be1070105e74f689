"""What every check is given, and what it gives back."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.prediction import one_copy_weights
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.views import View

_SIGNIFICANT = 0.05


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

    def plain(self, block: Block) -> Floats:
        """y - ŷ in units of `size`, and NaN where the row is left out."""
        return read_residuals(block, self.plane)[:, self.target] / self.size

    def weighted(self, block: Block) -> tuple[Floats, Floats]:
        """√weight·(y - ŷ), whose mean square is one, and how often each row was seen. Both are zero
        where it is left out."""
        plain = self.plain(block)
        used = ~np.isnan(plain)
        return np.where(used, plain * np.sqrt(one_copy_weights(block)), 0.0), used * block.copies()


class Subject(NamedTuple):
    """One target of a fit, and the rows that were fitted."""

    fit: Statistics
    errors: Uncertainty
    source: Source
    residuals: Residuals


@dataclass(frozen=True)
class Auxiliary(View):
    """The rows of another regression: the same predictors and some `added`, and one new response."""

    added: tuple[str, ...] = ()
    centred: bool = False  # Whether it has an intercept even if the fit had none.

    @property
    def schema(self) -> Schema:
        old, new = self.source.schema, len(self.added) + 1

        def extended(values: Floats, value: float) -> Floats:
            return np.append(values[: len(old.predictors)], np.full(new, value))

        return old._replace(
            predictors=[*old.predictors, *self.added],
            targets=["residual"],
            single=True,
            intercept=old.intercept or self.centred,
            base=extended(old.base, 0.0),
            epsilon=extended(old.epsilon, EPSILON),
            inherited=None
            if old.inherited is None
            else np.append(old.inherited, np.zeros(new - 1)),
        )

    def keeping(self) -> Source:
        return replace(self, source=self.source.keeping())
