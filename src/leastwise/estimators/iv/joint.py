"""All the columns side by side, and the regressions among them that two-stage least squares needs.

Throughout the package W is the exogenous terms, D the endogenous ones and Z the instruments.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.kernels.arrays import Floats
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.summary import summarise
from leastwise.rows.block import Block, Source
from leastwise.rows.moments import Moments
from leastwise.rows.picking import Reshaped, pick_pieces, pick_schema, with_computed
from leastwise.rows.residuals import Plane, read_residuals


class Roles(NamedTuple):
    """The places of each kind of column in the joint [X y]."""

    exogenous: list[int]
    endogenous: list[int]
    instruments: list[int]
    targets: list[int]

    @property
    def regressors(self) -> list[int]:
        """[W D], the predictors of the fit."""
        return self.exogenous + self.endogenous

    @property
    def explaining(self) -> list[int]:
        """[W Z], the predictors of a first stage."""
        return self.exogenous + self.instruments


class Regression(NamedTuple):
    """A least-squares fit, with errors of the kind that the user asked for."""

    factor: Factor
    estimate: Estimate


class Joint(NamedTuple):
    """The rows, their moments, and the covariance that every regression on them is to have."""

    source: Source
    moments: Moments
    roles: Roles
    covariance: str
    lags: int

    def robust(self, estimate: Estimate, source: Source) -> Estimate:
        """An estimate on the rows of `source`, with that covariance."""
        nobs = self.moments.tally.nobs
        return robust_to_residuals(estimate, source, nobs, self.covariance, self.lags)

    def regression(self, view: Source, classical: bool = False) -> Regression:
        """Least squares on a view of the rows."""
        factor = summarise(view)
        if factor.inverse is not None and not factor.inverse.reach.all():
            # That inverse keeps an empty direction for a constant column, and ours are counted.
            factor = Factor(factor.moments, factor.schema, view)
        estimate = factor.least_squares("drop", known_noise=False)
        return Regression(factor, estimate if classical else self.robust(estimate, view))

    def computed(
        self, predictors: Sequence[int], sums: Floats, origin: Floats, added: int = 0
    ) -> Source:
        """The rows of a regression of some `sums` of the columns on some `predictors`, of which the
        first `added` sums are further ones. Sums are as `Plane.terms`, over all of [X y] - origin."""
        count = sums.shape[1]
        plane = Plane(np.pad(origin, (0, count)), -sums)
        names = [f"sum {n}" for n in range(count)]
        schema = pick_schema(self.source.schema, predictors, [])
        change: Callable = partial(_with_sums, predictors=predictors, plane=plane, added=added)
        return Reshaped(self.source, change, with_computed(schema, names[:added], names[added:]))

    def columns_as_sums(self, columns: Sequence[int]) -> Floats:
        """The `sums` that are just these columns."""
        sums = np.zeros((2, len(columns), 1 + len(self.moments.origin)))
        sums[0, range(len(columns)), np.add(columns, 1)] = 1.0
        return sums

    def residuals_as_sums(self, plane: Plane) -> Floats:
        """The `sums` that are the residuals from a plane over the joint X, from its own origin."""
        sums = self.columns_as_sums(self.roles.targets)
        sums[:, :, : plane.terms.shape[2]] = -plane.terms
        return sums


def _with_sums(block: Block, predictors: Sequence[int], plane: Plane, added: int) -> Block:
    values = read_residuals(block, plane)
    sides = [side for side in (values[:, :added], values[:, added:]) if side.shape[1]]
    return block.with_pieces([*pick_pieces(block.pieces, predictors), *sides])
