"""scikit-learn estimators. Each is a thin wrapper that keeps the full `Fit` as `result_`."""

from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

import leastwise as lw
from leastwise.api.fitting import fit_with
from leastwise.api.options import alpha_list, fold_plan
from leastwise.data.rowoptions import given
from leastwise.errors import InputError, counted
from leastwise.passes.block import Floats
from leastwise.results.distributions import critical_value
from leastwise.solvers import ridge
from leastwise.solvers.bayes import Bayes
from leastwise.solvers.measure import updatable

__all__ = [
    "PCR",
    "BayesianRidge",
    "LinearRegression",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "TotalLeastSquares",
]

# The fit finds values that are not finite as it reads the rows, so a separate scan is wasted.
_AS_GIVEN: dict[str, Any] = {"ensure_all_finite": False}


def _is_float_matrix(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size > 0


def _numeric_frame(X: Any) -> bool:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return (
        isinstance(frame, nw.DataFrame)
        and all(frame.shape)
        and all(d.is_numeric() or d == nw.Boolean for d in frame.schema.dtypes())
    )


class _Regressor(RegressorMixin, BaseEstimator):
    fit_intercept: bool
    result_: lw.Fit
    _takes_sparse = False
    _flattens_y = False  # Whether a y of one column gives results with no target axis.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _solve(self, X: Any, y: Any, **options: Any) -> lw.Fit:
        raise NotImplementedError

    def _predictors(self, X: Any, reset: bool) -> Any:
        """X checked, and left as a frame where turning it into an array would only copy it."""
        if _is_float_matrix(X) and not hasattr(self, "feature_names_in_"):
            # Nothing needs converting, and checking would take longer than a fit of 10,000 rows.
            self.n_features_in_: int = X.shape[1] if reset else self.n_features_in_
            if X.shape[1] == self.n_features_in_:
                return X
        keep = not isinstance(X, np.ndarray) and _numeric_frame(X)
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=keep,
            accept_sparse=self._takes_sparse and "csr",
            **_AS_GIVEN,
        )

    def _rows(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, several = self._predictors(X, reset), isinstance(self, MultiOutputMixin)
        if isinstance(y, np.ndarray) and y.dtype.kind == "f" and y.shape == (X.shape[0],):
            return X, y
        stand_in = np.broadcast_to(np.int8(0), (X.shape[0], 1))
        y = check_X_y(stand_in, y, multi_output=several, y_numeric=True)[1]
        return X, y[:, 0] if self._flattens_y and y.shape[1:] == (1,) else y

    def _weighting(self, sample_weight: Any) -> dict[str, Any]:
        return given(weights=None if sample_weight is None else np.asarray(sample_weight))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` multiplies each row's loss."""
        X, y = self._rows(X, y, reset=True)
        self._fitted_with = {n: v for n, v in vars(self).items() if "_" not in (n[0], n[-1])}
        return self._keep(
            self._solve(X, y, intercept=self.fit_intercept, **self._weighting(sample_weight))
        )

    def _keep(self, result: lw.Fit) -> Self:
        self.result_, self.coef_ = result, result.slopes.T.copy()
        self.intercept_ = np.array(result.intercept)[()]
        return self

    def predict(self, X: Any) -> Floats:
        """The prediction for each row."""
        check_is_fitted(self)
        predictions = self.result_.predict(self._predictors(X, reset=False))
        if np.isnan(predictions.sum()):
            row = np.isnan(predictions.reshape(len(predictions), -1)).any(axis=1).argmax()
            raise InputError(
                f"X is missing a value (NaN) in row {row}. Impute it, or use result_.predict."
            )
        return predictions


class _Updating(_Regressor):
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result equals a fit of all the rows so far; a chosen α or k stays fixed."""
        if not hasattr(self, "result_"):
            with updatable():
                return self.fit(X, y, sample_weight)
        for name, value in self._fitted_with.items():
            if repr(getattr(self, name)) != repr(value):
                raise InputError(
                    f"`{name}` has changed since the earlier rows were fitted. Set it back, or "
                    "start again with fit()."
                )
        X, y = self._rows(X, y, reset=False)
        unweighted = dict.fromkeys(self.result_.usage.options.keys() & {"weights"}, 1.0)
        return self._keep(self.result_.update(X, y, **unweighted | self._weighting(sample_weight)))


def _fold_labels(cv: Any, X: Any, y: Any) -> Any:
    """A scikit-learn splitter as a label for each row."""
    labels, sizes = np.full(X.shape[0], -1), []
    for fold, (train, test) in enumerate(check_cv(cv).split(X, y)):
        labels[test] = fold
        sizes.append((len(test), len(train) + len(test)))
    if (
        (labels < 0).any()
        or sum(size for size, _ in sizes) != len(labels)
        or {whole for _, whole in sizes} != {len(labels)}
    ):
        raise InputError(
            "`cv` must hold each row out once and train on all the others, as KFold does. For "
            "other schemes use GridSearchCV."
        )
    return labels


class LinearRegression(MultiOutputMixin, _Updating):
    """Least squares, by `lw.ols`."""

    _takes_sparse = True

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _solve(self, X: Any, y: Any, **options: Any) -> lw.Fit:
        return lw.ols(X, y, **options)

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        return self.result_.rank - self.result_.encoder.schema.intercept


class Ridge(MultiOutputMixin, _Updating):
    """Ridge at a given `alpha`, which may be one for each target."""

    _takes_sparse = _flattens_y = True

    def __init__(self, alpha: Any = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept

    def _solve(self, X: Any, y: Any, intercept: bool = True, **options: Any) -> lw.Fit:
        alphas, targets = alpha_list(self.alpha), y.size // len(y)
        if len(alphas) not in (1, targets):
            raise InputError(
                f"alpha has {counted(len(alphas), 'value')} for {counted(targets, 'target')}. "
                f"To choose one, use RidgeCV."
            )
        return fit_with(
            ridge.Ridge(alphas=alphas, per_target=True), X, y, None, options, intercept, None
        )


class RidgeCV(MultiOutputMixin, _Updating):
    """Ridge at the α of least mean squared held-out error.

    With `alphas=None` it is chosen freely, and with `cv=None` by exact leave-one-out.
    """

    _takes_sparse = _flattens_y = True

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.alpha_per_target = alpha_per_target

    def _solve(self, X: Any, y: Any, intercept: bool = True, **options: Any) -> lw.Fit:
        if len(y) < 2:
            raise InputError("alpha cannot be chosen from 1 sample. Give more rows, or use Ridge.")
        plan, labels = fold_plan(None if self.cv is None else _fold_labels(self.cv, X, y), None)
        alphas = alpha_list(self.alphas)
        alphas *= 2 if len(alphas) == 1 else 1  # One value alone would be taken, and not scored.
        spec = ridge.Ridge(alphas=alphas, folds=plan, shared=not self.alpha_per_target)
        result = fit_with(spec, X, y, None, options | given(folds=labels), intercept, None)
        self.alpha_ = (
            np.array(result.alpha)[()]
            if self.alpha_per_target
            else float(np.ravel(result.alpha)[0])
        )
        if result.path is not None:
            scores = result.path.scores
            self.best_score_ = -(
                scores if self.alpha_per_target else scores.reshape(len(scores), -1).mean(axis=1)
            ).min(axis=0)
        return result


class BayesianRidge(_Updating):
    """`lw.bayes` with both scales chosen by the evidence. Weights count as repeats of a row."""

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _solve(self, X: Any, y: Any, intercept: bool = True, **options: Any) -> lw.Fit:
        return fit_with(Bayes(repeats=True), X, y, None, options, intercept, None)

    def _keep(self, result: lw.Fit) -> Self:
        with np.errstate(divide="ignore"):
            self.alpha_, self.lambda_ = 1 / np.square([result.scale, result.prior_sd])
        return super()._keep(result)

    @property
    def sigma_(self) -> Floats:
        """The posterior covariance of the slopes."""
        return self.result_.cov[-len(self.coef_) :, -len(self.coef_) :]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, on request, its standard deviation, the intercept's part included."""
        mean = super().predict(X)
        if not return_std:
            return mean
        errors = self.result_.solution.uncertainty
        assert errors is not None
        low, high = self.result_.interval(self._predictors(X, reset=False), weights=1.0).T
        return mean, (high - low) / (2 * critical_value(0.95, errors.df))


class PCR(MultiOutputMixin, _Updating):
    """Principal components regression. `n_components` is a count, a share of the variance, or None
    to cross-validate: by `cv`, or else in ten seeded folds."""

    def __init__(
        self,
        n_components: Any = None,
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        standardize: bool = False,
    ) -> None:
        self.n_components = n_components
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.standardize = standardize

    def _solve(self, X: Any, y: Any, **options: Any) -> lw.Fit:
        if self.n_components is not None:
            options["k" if isinstance(self.n_components, Integral) else "variance"] = (
                self.n_components
            )
        elif len(y) < 2:
            raise InputError("n_components cannot be chosen from 1 sample. Give it, or more rows.")
        elif self.cv is not None:
            options["folds"] = _fold_labels(self.cv, X, y)
        return lw.pcr(X, y, standardize=self.standardize, **options)

    def _keep(self, result: lw.Fit) -> Self:
        self.n_components_, self.components_ = result.k, result.components
        self.explained_variance_ = result.explained_variance
        self.explained_variance_ratio_ = result.explained_variance_ratio
        return super()._keep(result)

    @property
    def singular_values_(self) -> Floats:
        """The singular values of the components that are used."""
        return self.result_.singular_values[: len(self.components_)]


class TotalLeastSquares(_Updating):
    """`lw.tls`, with error sizes that are scalars or, for `sigma_x`, one for each column."""

    def __init__(
        self,
        *,
        sigma_x: Any = None,
        sigma_y: Any = None,
        relative: bool = False,
        fit_intercept: bool = True,
    ) -> None:
        self.sigma_x = sigma_x
        self.sigma_y = sigma_y
        self.relative = relative
        self.fit_intercept = fit_intercept

    def _solve(self, X: Any, y: Any, **options: Any) -> lw.Fit:
        if len(y) < 2:
            raise InputError("A plane cannot be fitted to 1 sample. Give more rows.")
        return lw.tls(
            X, y, sigma_x=self.sigma_x, sigma_y=self.sigma_y, relative=self.relative, **options
        )


class QuantileRegressor(_Regressor):
    """Quantile regression, by `lw.quantile`. It has no L1 penalty, and so no `alpha`."""

    def __init__(self, *, quantile: float = 0.5, fit_intercept: bool = True) -> None:
        self.quantile, self.fit_intercept = quantile, fit_intercept

    def _solve(self, X: Any, y: Any, **options: Any) -> lw.Fit:
        return lw.quantile(X, y, q=self.quantile, **options)
