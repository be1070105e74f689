"""Least squares: w = V diag(1/s) Uᵀy over the singular values that are not zero."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.factor import Factor
from leastwise.linalg.summary import extended, summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Bulk, Solution, Spec
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import Count, one_of
lazy from leastwise.estimators.bylevel import solve_by_level


@dataclass(frozen=True)
class LeastSquares(Spec[Fit]):
    """Minimises Σ w·r². With `known_noise`, w = 1/σ² and the noise is not estimated."""

    known_noise: bool = False
    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    covariance: str = "classical"
    lags: Count = 0
    kind, result, title = "ols", Fit, "Least squares"
    has_leverage = takes_sparse = takes_effects = has_use_for_time = True

    @property
    def multiplies_rows(self) -> bool:
        return self.covariance != "classical"

    def solve(self, source: Source) -> Solution:
        if robust := self.covariance != "classical":
            source = source.keeping()
        if source.schema.coded and (
            found := solve_by_level(source, self.known_noise, self.covariance)
        ):
            return found
        factor = summarise(source)
        estimate = factor.least_squares(self.collinear, self.known_noise, robust)
        if robust:
            nobs = factor.moments.tally.nobs
            estimate = robust_to_residuals(estimate, source, nobs, self.covariance, self.lags)
        return finish(factor, estimate)

    @property
    def no_update(self) -> str:
        if self.covariance == "classical":
            return ""
        return (
            "A fit with robust or clustered errors cannot be updated: they need the old rows' "
            "new residuals. Fit all the rows at once, or use classical errors."
        )

    def update(self, earlier: Solution, source: Source) -> Solution:
        return self._from_factor(extended(earlier.moments, source))

    def _from_factor(self, factor: Factor) -> Solution:
        return finish(factor, factor.least_squares(self.collinear, self.known_noise))

    def unrestricted(self) -> LeastSquares:
        return LeastSquares(self.known_noise, self.collinear, self.covariance, self.lags)

    def in_bulk(self, schema: Schema) -> Bulk | None:
        if type(self) is not LeastSquares:  # Those that build on it solve other problems.
            return None
        return Bulk(self._from_factor, collinear=self.collinear, covariance=self.covariance)

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        n, residual = solution.tally.nobs, solution.residual
        constant = solution.tally.log_weight - n * math.log(2 * math.pi)
        if self.known_noise:
            return (constant - residual**2) / 2, solution.rank
        # With no residual the density has no maximum.
        log_variance = 2 * np.log(np.where(residual > 0, residual, np.nan)) - math.log(n)
        return (constant - n * (log_variance + 1)) / 2, solution.rank + 1
