"""Wrappers of `lw.ols` and `lw.tls`."""

from dataclasses import replace
from typing import Any

from sklearn.base import MultiOutputMixin

import leastwise as lw
from leastwise.data.rowoptions import given
from leastwise.estimators.bounds import NON_NEGATIVE
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.calls import fit_with, opened
from leastwise.fitting.options import flag
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.stack import Stack
from leastwise.results.pickling import FEW_PREDICTORS
from leastwise.results.solution import Spec
from leastwise.results.updating import Unsolved
from leastwise.sklearn.base import parameters
from leastwise.sklearn.inputs import Rows
from leastwise.sklearn.updating import Updating
from leastwise.support.errors import InputError, require_choice
lazy from leastwise.estimators.bounded import BoundedSquares
lazy from leastwise.estimators.tls.deming import TotalLeastSquares as Deming
lazy from leastwise.estimators.tls.estimator import error_model


@parameters
class LinearRegression(MultiOutputMixin, Updating[lw.Fit]):
    """Least squares, by `lw.ols`. `n_jobs` is the most threads that a fit may use."""

    _takes_sparse = True

    fit_intercept: bool = True
    collinear: str = "min_norm"
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    def _solve(self, rows: Rows) -> lw.Fit:
        require_choice("collinear", self.collinear, COLLINEAR_CHOICES)
        if flag("positive", self.positive):
            spec = BoundedSquares(collinear=self.collinear, limits=NON_NEGATIVE)
            return self._fit_spec(spec, rows)
        return self._fit_spec(LeastSquares(collinear=self.collinear), rows)

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept. With `positive`, of its free columns."""
        return self.result_.rank - self.result_.encoder.schema.intercept


@parameters
class TotalLeastSquares(Updating[lw.Fit]):
    """`lw.tls`, with error sizes that are scalars or, for `sigma_x`, one for each column.

    With many columns its default errors are York's, as robust ones would double the model's size.
    """

    sigma_x: Any = None
    sigma_y: Any = None
    relative: bool = False
    fit_intercept: bool = True
    cov_type: Any = None

    def _model(self, rows: Rows) -> tuple[Spec[lw.Fit], dict[str, Any]]:
        """The spec, and the options of its call."""
        errors = self.sigma_x, self.sigma_y, None, self.relative, self.cov_type
        spec, _, options = error_model(rows.X, rows.y, given(weights=rows.weights), *errors)
        is_large = self.n_features_in_ > FEW_PREDICTORS
        if is_large and self.cov_type is None and isinstance(spec, Deming):
            spec = replace(spec, cov_type="classical")
        return spec, options | {"intercept": self.fit_intercept}

    def _solve(self, rows: Rows) -> lw.Fit:
        if len(rows.y) < 2:
            raise InputError("A plane cannot be fitted to 1 sample. Give more rows.")
        spec, options = self._model(rows)
        return fit_with(spec, rows.X, rows.y, **options)

    def _begin(self, rows: Rows) -> None:
        """A first batch that is too short to determine a plane waits for more."""
        if len(rows.y) > self.n_features_in_:
            return super()._begin(rows)
        self._check_parameters()
        with self._working():
            spec, options = self._model(rows)
            encoder, _, usage = opened(spec, rows.X, rows.y, **options)
        self._add(Unsolved(encoder, spec, usage, Stack.empty(encoder.schema)), rows)
