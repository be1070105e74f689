"""The wrapper of `lw.quantile`."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

import leastwise as lw
from leastwise.fitting.options import Collinear
from leastwise.results.pickling import FEW_PREDICTORS, without_moments
from leastwise.sklearn.base import Regressor, parameters
from leastwise.sklearn.inputs import Rows
from leastwise.support.errors import InputError


@parameters
class QuantileRegressor(Regressor[lw.QuantileFit]):
    """Quantile regression, by `lw.quantile`: the mean pinball loss plus `alpha`·‖slopes‖₁.

    `alpha` is zero by default. A penalised fit has no valid errors, and so no `result_`.
    """

    quantile: float = 0.5
    alpha: float = 0.0
    fit_intercept: bool = True
    collinear: Collinear = "min_norm"
    solver: str = "highs"
    solver_options: Any = None

    def _solve(self, rows: Rows) -> lw.QuantileFit:
        options = self._options(rows)
        return lw.quantile(rows.X, rows.y, q=self.quantile, collinear=self.collinear, **options)

    def __getstate__(self) -> dict[str, Any]:
        """It takes no more rows, so a large pickle can do without the moments."""
        state = dict(super().__getstate__())
        if (fit := state.get("result_")) is not None and self.n_features_in_ > FEW_PREDICTORS:
            solution = without_moments(fit.solution._replace(centred=fit._centred))
            state["result_"] = type(fit)(fit.encoder, fit.spec, solution, fit.usage)
        return state

    def _fit(self, rows: Rows) -> Self:
        if not 0 <= self.alpha < np.inf:
            raise InputError(f"alpha={self.alpha!r} cannot be used. Give a number, zero or more.")
        self.n_iter_ = 1
        if not self.alpha:
            return super()._fit(rows)
        # The pinball losses of w and of -w add up to |w|, so the penalty is two rows for each slope.
        X = check_array(rows.X, dtype=np.float64)
        count, columns = X.shape
        weights = rows.all_weights
        origin = np.median(X, axis=0) if self.fit_intercept else np.zeros(columns)
        design = np.vstack([X - origin, np.eye(columns), -np.eye(columns)])
        if self.fit_intercept:
            design = np.column_stack([design, np.arange(len(design)) < count])
        coef = lw.quantile(
            design,
            np.r_[rows.y, np.zeros(2 * columns)],
            q=self.quantile,
            weights=np.r_[weights, np.full(2 * columns, self.alpha * weights.sum())],
            intercept=False,
        ).slopes
        self.coef_ = coef[:columns].copy()
        self.intercept_ = coef[columns:].sum() - origin @ self.coef_
        for name in ("result_", "_predictor"):
            self.__dict__.pop(name, None)
        return self
