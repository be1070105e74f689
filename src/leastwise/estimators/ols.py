"""Least squares: w = V diag(1/s) Uᵀy over the singular values that are not zero."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import (
    Collinear,
    CovType,
    Data,
    Missing,
    PerRow,
    covariance_kind,
)
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.summary import extended, summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Source
from leastwise.rows.fields import Count, one_of
from leastwise.support.errors import InputError, require_choice


@dataclass(frozen=True)
class LeastSquares(Spec[Fit]):
    """Minimises Σ w·r². With `known_noise`, w = 1/σ² and the noise is not estimated."""

    known_noise: bool = False
    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    covariance: str = "classical"
    lags: Count = 0
    kind, result, title = "ols", Fit, "Least squares"
    has_leverage = takes_sparse = has_use_for_time = True

    @property
    def multiplies_rows(self) -> bool:
        return self.covariance != "classical"

    def solve(self, source: Source) -> Solution:
        if robust := self.covariance != "classical":
            source = source.keeping()
        factor = summarise(source)
        estimate = factor.least_squares(self.collinear, self.known_noise, robust)
        if robust:
            estimate = robust_to_residuals(
                estimate, source, factor.moments.tally.nobs, self.covariance, self.lags
            )
        return finish(factor, estimate)

    def update(self, earlier: Solution, source: Source) -> Solution:
        if self.covariance != "classical":
            raise InputError(
                "A fit with robust or clustered errors cannot be updated: they need the old rows' "
                "new residuals. Fit all the rows at once, or use classical errors."
            )
        factor = extended(earlier.moments, source)
        return finish(factor, factor.least_squares(self.collinear, self.known_noise))

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        n, residual = solution.tally.nobs, solution.residual
        constant = solution.tally.log_weight - n * math.log(2 * math.pi)
        if self.known_noise:
            return (constant - residual**2) / 2, solution.rank
        # With no residual the density has no maximum.
        log_variance = 2 * np.log(np.where(residual > 0, residual, np.nan)) - math.log(n)
        return (constant - n * (log_variance + 1)) / 2, solution.rank + 1


@estimator
def ols(
    X: Data,
    y: Data | None = None,
    *,
    data: Data | None = None,
    sigma: PerRow = None,
    weights: PerRow = None,
    counts: PerRow = None,
    cov_type: CovType = None,
    cluster: PerRow = None,
    lags: int | None = None,
    time: PerRow = None,
    panel: PerRow = None,
    intercept: bool = True,
    missing: Missing = None,
    collinear: Collinear = "min_norm",
) -> Fit:
    """Least squares: the maximum-likelihood fit under Gaussian noise.

    Parameters
    ----------
    X, y
        Predictors (rows, columns) and response (rows,) or (rows, targets); or a formula and its
        data, which may also be given as `data`. With a formula, a per-row option may name a column,
        or be a term such as "1/x^2".
    sigma
        The known standard deviation of the noise, a scalar or one for each row. Standard errors
        are then not rescaled, and tests use z and χ².
    weights
        Multipliers of each row's squared residual. The noise scale is estimated.
    counts
        How many times each row was seen.
    cov_type
        "classical" (the default), "hc0" to "hc3", or "hac" for noise that persists in time. With
        `cluster`: "cr3" (the default, an adjusted jackknife), "cr2" (clubSandwich's) or "cr1"
        (fixest's and Stata's).
    cluster
        A label for each row, or a list of several such groupings.
    lags
        With "hac", Newey and West's errors with this many lags, in place of the cosine estimator.
    time, panel
        Each row's number, date or period, and its unit. They are followed by "hac", by `check`, and
        by lag, lead and diff in a formula.
    intercept
        Whether to fit one.
    missing
        "drop" (the default with a formula) or "raise" (the default with arrays).
    collinear
        "min_norm" for the pseudo-inverse, "drop" to remove later columns, or "raise".
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    covariance = covariance_kind(cov_type, cluster is not None, lags, time is not None)
    spec = LeastSquares(sigma is not None, collinear, covariance, int(lags or 0))
    return fit_with(
        spec,
        X,
        y,
        data=data,
        intercept=intercept,
        missing=missing,
        sigma=sigma,
        weights=weights,
        counts=counts,
        cluster=cluster,
        time=time,
        panel=panel,
    )
