"""Wrappers of `lw.ols` and `lw.tls`."""

from typing import Any, ClassVar

from sklearn.base import MultiOutputMixin

import leastwise as lw
from leastwise.estimators.ols import LeastSquares
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.sklearn.base import Updating, fit_options, fit_spec
from leastwise.sklearn.inputs import Rows
from leastwise.support.errors import InputError, require_choice


class LinearRegression(MultiOutputMixin, Updating):
    """Least squares, by `lw.ols`. `n_jobs` is the most threads that a fit may use."""

    _takes_sparse = True
    _only: ClassVar = {"positive": False}

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        collinear: str = "min_norm",
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept, self.collinear = fit_intercept, collinear
        self.copy_X, self.tol, self.n_jobs, self.positive = copy_X, tol, n_jobs, positive

    def _solve(self, rows: Rows) -> lw.Fit:
        require_choice("collinear", self.collinear, COLLINEAR_CHOICES)
        return fit_spec(self, LeastSquares(collinear=self.collinear), rows)

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        return self.result_.rank - self.result_.encoder.schema.intercept


class TotalLeastSquares(Updating):
    """`lw.tls`, with error sizes that are scalars or, for `sigma_x`, one for each column."""

    def __init__(
        self,
        *,
        sigma_x: Any = None,
        sigma_y: Any = None,
        relative: bool = False,
        fit_intercept: bool = True,
    ) -> None:
        self.sigma_x, self.sigma_y, self.relative = sigma_x, sigma_y, relative
        self.fit_intercept = fit_intercept

    def _solve(self, rows: Rows) -> lw.Fit:
        if len(rows.y) < 2:
            raise InputError("A plane cannot be fitted to 1 sample. Give more rows.")
        errors = {"sigma_x": self.sigma_x, "sigma_y": self.sigma_y, "relative": self.relative}
        return lw.tls(rows.X, rows.y, **errors, **fit_options(self, rows))
