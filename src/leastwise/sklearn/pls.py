"""The wrapper of `lw.pls`."""

from dataclasses import field
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, MultiOutputMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

import leastwise as lw
from leastwise.estimators.pls import PartialLeastSquares
from leastwise.fitting.options import component_counts, flag
from leastwise.kernels.arrays import Floats
from leastwise.sklearn.base import Regressor, parameters
from leastwise.sklearn.inputs import Rows, checked_predictors
from leastwise.support.errors import InputError


@parameters
class PLSRegression(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, MultiOutputMixin, Regressor[lw.PLSFit]
):
    """Partial least squares, with scikit-learn's attributes. Unlike there, `intercept_` is the
    prediction at X = 0 and not the mean of y. Components that the data cannot supply are zeros."""

    n_components: int = field(default=2, kw_only=False)
    scale: bool = True
    max_iter: int = 500
    tol: float = 1e-6
    copy: bool = True

    def _options(self, rows: Rows) -> dict[str, Any]:
        return {"weights": rows.weights}

    def _solve(self, rows: Rows) -> lw.PLSFit:
        counts, scale = component_counts(self.n_components), flag("scale", self.scale)
        if len(counts) != 1 or not 0 < counts[0] <= self.n_features_in_:
            raise InputError(
                f"n_components={self.n_components!r} cannot be used with n_features="
                f"{self.n_features_in_}. Give a whole number from 1 to that, or use lw.pls to choose one."
            )
        result = self._fit_spec(PartialLeastSquares(counts=counts, standardize=scale), rows)
        self._set_components(result, rows)
        return result

    def _set_components(self, result: lw.PLSFit, rows: Rows) -> None:
        solution, targets = result.solution, len(result.targets)
        origin, mean, scales = result.projection.centring
        centre, weight = result.encoder.schema.base + origin + mean, solution.tally.weight
        self._x_mean, self._y_mean = np.split(centre, [len(scales)])
        self._x_std, self._y_std, self._shrink = scales, np.ones(targets), 1.0
        if self.scale:  # scikit-learn's variances divide by one less than the rows.
            divisor = weight - 1 if weight > 1 else weight
            self._shrink = np.sqrt(divisor / weight)
            self._x_std = scales / self._shrink
            self._y_std = np.where(solution.variation > 0, solution.variation / divisor**0.5, 1.0)
        self.x_weights_ = self._padded(result.x_weights.T)
        self.x_loadings_ = self._padded(result.loadings.T)
        self.x_rotations_ = self._padded(result.rotations.T)
        y_loadings = result.y_loadings.reshape(result.k, targets) / self._y_std / self._shrink
        self.y_weights_ = self.y_loadings_ = self._padded(y_loadings.T)
        self.y_rotations_ = np.linalg.pinv(self.y_loadings_).T
        self.x_scores_ = self._padded(result.scores(rows.X) * self._shrink)
        self.y_scores_ = self._deflated_scores(self._scaled(rows.y))
        self.n_iter_, self._n_features_out = [1] * result.k, self.n_components

    def _describe(self, result: lw.PLSFit) -> None:
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)

    def _padded(self, columns: Floats) -> Floats:
        return np.pad(columns, [(0, 0), (0, self.n_components - columns.shape[1])])

    def _scaled(self, y: Any) -> Floats:
        y = check_array(y, input_name="y", ensure_2d=False, dtype=np.float64)
        return (y.reshape(len(y), -1) - self._y_mean) / self._y_std

    def _deflated_scores(self, y: Floats) -> Floats:
        """What the earlier components leave of y, along each component's y weights."""
        products = self.y_loadings_.T @ self.y_loadings_
        sizes = np.where(products.diagonal() > 0, products.diagonal(), 1.0)
        return y @ (self.y_loadings_ / sizes) - self.x_scores_ @ (np.triu(products, 1) / sizes)

    def transform(self, X: Any, y: Any = None, copy: bool = True) -> Any:
        """The scores of X or, given y, those of both."""
        self._require_whole("transform")
        check_is_fitted(self, "result_")
        scores = self.result_.scores(checked_predictors(self, X, reset=False))
        scores = check_array(self._padded(scores * self._shrink), input_name="X")
        return scores if y is None else (scores, self._scaled(y) @ self.y_rotations_)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and give the scores of X and of y."""
        return self.fit(X, y, **params).transform(X, y)

    def inverse_transform(self, X: Any, y: Any = None) -> Any:
        """The rows that have these scores."""
        self._require_whole("inverse_transform")
        check_is_fitted(self, "result_")
        rows = check_array(X, input_name="X") @ self.x_loadings_.T * self._x_std + self._x_mean
        if y is None:
            return rows
        return rows, check_array(
            y, input_name="y"
        ) @ self.y_loadings_.T * self._y_std + self._y_mean

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # Two components are too few for the checks' data.
        return tags
