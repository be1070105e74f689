"""The wrapper of `lw.pls`."""

from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, MultiOutputMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

import leastwise as lw
from leastwise.estimators.pls import PartialLeastSquares
from leastwise.fitting.options import component_counts, flag
from leastwise.kernels.arrays import Floats
from leastwise.rows.moments import column_norms
from leastwise.sklearn.base import Regressor, parameters
from leastwise.sklearn.inputs import Rows, checked_predictors
from leastwise.support.errors import InputError


class _Units(NamedTuple):
    """How scikit-learn centres and scales. Its variances divide by one less than the rows, so its
    scores are `shrink` times ours."""

    x_mean: Floats
    y_mean: Floats
    x_std: Floats
    y_std: Floats
    shrink: float


def _units_of(result: lw.PLSFit) -> _Units:
    origin, mean, scales = result.projection.centring
    centre, variation = result.encoder.schema.base + origin + mean, result.solution.variation
    x_mean, y_mean = centre[: len(scales)], centre[len(scales) :]
    if not result.spec.standardize:
        return _Units(x_mean, y_mean, scales, np.ones(len(y_mean)), 1.0)
    weight = result.solution.tally.weight
    divisor = weight - 1 if weight > 1 else weight
    shrink = (divisor / weight) ** 0.5
    y_std = np.where(variation > 0, variation / divisor**0.5, 1.0)
    return _Units(x_mean, y_mean, scales / shrink, y_std, shrink)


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
        self.n_iter_, self._n_features_out = [1] * result.k, counts[0]
        # The rows are not kept, so their scores cannot wait as the other attributes do.
        self.x_scores_, self._y = self._scores(result, rows.X), rows.y.copy()
        return result

    def _describe(self, result: lw.PLSFit) -> None:
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)

    @property
    def _units(self) -> _Units:
        return _units_of(self.result_)

    @property
    def x_weights_(self) -> Floats:
        """NIPALS's weights, shape (features, components)."""
        return self._padded(self.result_.x_weights.T)

    @property
    def x_loadings_(self) -> Floats:
        """X's slopes on the scores."""
        return self._padded(self.result_.loadings.T)

    @property
    def x_rotations_(self) -> Floats:
        """What gives the scores from the centred and scaled X."""
        return self._padded(self.result_.rotations.T)

    @property
    def y_loadings_(self) -> Floats:
        """The scaled y's slopes on the scores, shape (targets, components)."""
        loadings = self.result_.y_loadings.reshape(self.result_.k, len(self.result_.targets))
        return self._padded((loadings / self._units.y_std / self._units.shrink).T)

    y_weights_ = y_loadings_

    @property
    def y_rotations_(self) -> Floats:
        """What gives y's scores in `transform`."""
        return np.linalg.pinv(self.y_loadings_).T

    @property
    def y_scores_(self) -> Floats:
        """What the earlier components leave of the fitted y, along each component's y weights."""
        loadings = self.y_loadings_
        sizes = column_norms(loadings)
        sizes[sizes == 0] = 1.0
        rotations = loadings / sizes / sizes
        earlier = np.triu(loadings.T @ rotations, 1)
        return self._scaled(self._y) @ rotations - self.x_scores_ @ earlier

    def _padded(self, columns: Floats) -> Floats:
        missing = self._n_features_out - columns.shape[1]
        return np.pad(columns, [(0, 0), (0, missing)]) if missing else columns.copy(order="K")

    def _scores(self, result: lw.PLSFit, X: Any) -> Floats:
        scores = result.scores(X)
        if result.spec.standardize:
            scores *= _units_of(result).shrink
        return scores if result.k == self._n_features_out else self._padded(scores)

    def _scaled(self, y: Any) -> Floats:
        y = check_array(y, input_name="y", ensure_2d=False, dtype=np.float64)
        return (y.reshape(len(y), -1) - self._units.y_mean) / self._units.y_std

    def transform(self, X: Any, y: Any = None, copy: bool = True) -> Any:
        """The scores of X or, given y, those of both."""
        self._require_whole("transform")
        check_is_fitted(self, "result_")
        scores = self._scores(self.result_, checked_predictors(self, X, reset=False))
        scores = check_array(scores, input_name="X")
        return scores if y is None else (scores, self._scaled(y) @ self.y_rotations_)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and give the scores of X and of y."""
        self.fit(X, y, **params)
        return self.x_scores_.copy(), self._scaled(self._y) @ self.y_rotations_

    def inverse_transform(self, X: Any, y: Any = None) -> Any:
        """The rows that have these scores."""
        self._require_whole("inverse_transform")
        check_is_fitted(self, "result_")
        x_mean, y_mean, x_std, y_std, _ = self._units
        rows = check_array(X, input_name="X") @ self.x_loadings_.T * x_std + x_mean
        if y is None:
            return rows
        return rows, check_array(y, input_name="y") @ self.y_loadings_.T * y_std + y_mean

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # Two components are too few for the checks' data.
        return tags
