"""Wrappers of `lw.ols` and `lw.tls`."""

from typing import Any

from scipy import linalg
from sklearn.base import MultiOutputMixin

import leastwise as lw
from leastwise.data.rowoptions import given
from leastwise.estimators.bounds import NON_NEGATIVE
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.calls import opened
from leastwise.fitting.options import flag
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.stack import Stack
from leastwise.results.updating import Unsolved
from leastwise.sklearn.base import parameters
from leastwise.sklearn.inputs import Rows
from leastwise.sklearn.updating import Updating
from leastwise.support.errors import InputError, require_choice
lazy from leastwise.estimators.bounded import BoundedSquares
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

    @property
    def singular_(self) -> Floats:
        """The singular values of X, weighted, and centred if there is an intercept."""
        if (moments := self.result_.solution.moments) is None:
            raise AttributeError(
                "A fit of wide data, or of very many sparse columns, keeps too little to give "
                "singular_. For wide data, use lw.ridge(X, y, alpha=0).singular_values."
            )
        return linalg.svdvals(moments.triangle)[: moments.tally.rows]


@parameters
class TotalLeastSquares(Updating[lw.Fit]):
    """`lw.tls`, with error sizes that are scalars or, for `sigma_x`, one for each column."""

    sigma_x: Any = None
    sigma_y: Any = None
    relative: bool = False
    fit_intercept: bool = True
    cov_type: Any = None

    def _solve(self, rows: Rows) -> lw.Fit:
        if len(rows.y) < 2:
            raise InputError("A plane cannot be fitted to 1 sample. Give more rows.")
        errors = {"sigma_x": self.sigma_x, "sigma_y": self.sigma_y, "relative": self.relative}
        return lw.tls(rows.X, rows.y, **errors, cov_type=self.cov_type, **self._options(rows))

    def _begin(self, rows: Rows) -> None:
        """A first batch that is too short to determine a plane waits for more."""
        if len(rows.y) > self.n_features_in_:
            return super()._begin(rows)
        self._check_parameters()
        with self._working():
            errors = self.sigma_x, self.sigma_y, None, self.relative, self.cov_type
            spec, *_ = error_model(rows.X, None, given(weights=rows.weights), *errors)
            encoder, _, usage = opened(spec, rows.X, rows.y, **self._options(rows))
        self._add(Unsolved(encoder, spec, usage, Stack.empty(encoder.schema)), rows)
