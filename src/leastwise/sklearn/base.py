"""What every wrapper does: check its parameters and rows, fit, and predict."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

import leastwise as lw
from leastwise.fitting.calls import fit_with
from leastwise.kernels.arrays import Floats
from leastwise.results.solution import Spec
from leastwise.sklearn.inputs import Rows, checked_predictors, checked_rows, unmasked
from leastwise.support.errors import InputError
from leastwise.support.threads import most_threads

# Advice in the library's errors that a wrapper's user could not follow.
_REWORDED = {
    "pass missing='drop' to leave out": "leave out",
    "pass standardize=True": "put a StandardScaler before the model",
}
# What scikit-learn keeps on a model, about its columns, its routing and its output.
_FOR_PREDICTION = ("feature_names_in_", "_metadata_request", "_sklearn_output_config")


@cache
def _parameter_names(wrapper: type) -> tuple[str, ...]:
    return tuple(inspect.signature(wrapper).parameters)


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def parameters[Wrapper: type](wrapper: Wrapper) -> Wrapper:
    """Write the `__init__` that scikit-learn asks for, which stores each annotated parameter."""
    dataclass(wrapper, kw_only=True, repr=False, eq=False, match_args=False)
    # Dask copies and hashes a dataclass by its fields alone, which would lose the fit.
    delattr(wrapper, "__dataclass_fields__")
    return wrapper


class Regressor[Result: lw.Fit](RegressorMixin, BaseEstimator):
    """scikit-learn's parameters that only steer its solvers are accepted, as an exact fit that
    never writes to X satisfies any value of them."""

    fit_intercept: bool
    result_: Result
    _predictor: lw.Fit | None  # In place of `result_`, in a copy that only predicts.
    n_jobs: int | None = None
    _takes_sparse = False
    _flattens_y = False  # Whether a y of one column gives results with no target axis.
    _only: ClassVar[Mapping[str, Any]] = {}  # Parameters that are supported at one value.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _solve(self, rows: Rows) -> Result:
        raise NotImplementedError

    def _options(self, rows: Rows) -> dict[str, Any]:
        """The options that every estimator's call takes."""
        return {"intercept": self.fit_intercept, "weights": rows.weights}

    def _fit_spec(self, spec: Spec[Result], rows: Rows, **options: Any) -> Result:
        """A fit whose options the estimator's own call does not offer."""
        return fit_with(spec, rows.X, rows.y, **self._options(rows), **options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` multiplies each row's loss."""
        return self._fit(checked_rows(self, X, y, sample_weight, reset=True))

    def _fit(self, rows: Rows) -> Self:
        self._check_parameters()
        with self._working():
            result = self._solve(rows)
        for name in ("_unsolved", "_predictor"):
            self.__dict__.pop(name, None)
        return self._adopt(result)

    def _check_parameters(self) -> None:
        for name, value in self._only.items():
            if getattr(self, name) != value:
                raise InputError(
                    f"{name}={getattr(self, name)!r} is not supported. Give {name}={value!r}, or "
                    f"use scikit-learn's own {type(self).__name__}."
                )
        self._fitted_with = self._parameters()

    def _parameters(self) -> dict[str, Any]:
        """As `get_params`, which takes longer than a small fit."""
        wrapper: type = type(self)
        return {name: getattr(self, name) for name in _parameter_names(wrapper)}

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Keep to `n_jobs`, and give only advice that a wrapper's user can follow."""
        limit = None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        try:
            with most_threads.set(limit):
                yield
        except InputError as error:
            for advice, instead in _REWORDED.items():
                error.args = (str(error).replace(advice, instead),)
            raise

    def _adopt(self, result: Result) -> Self:
        coef = _coefficients(result)
        coef = coef[0] if result.encoder.schema.single else coef
        self.result_, self.coef_ = result, coef[..., 1:].copy()
        self.intercept_ = coef[..., 0].copy()[()]
        self._describe(result)
        return self

    def _describe(self, result: Result) -> None:
        """Set the estimator's own attributes."""

    def for_prediction(self) -> Self:
        """A copy that can only predict, and so is small. It has `coef_`, `intercept_` and the
        attributes that are single numbers, such as `alpha_`, but no `result_`."""
        check_is_fitted(self, "coef_")
        model, parameters = copy(self), self._parameters()
        model.__dict__ = {
            name: value
            for name, value in vars(self).items()
            if name in parameters or name in _FOR_PREDICTION or np.isscalar(value)
        }
        model.coef_, model.intercept_ = self.coef_.copy(), copy(self.intercept_)
        model._predictor = None if (fit := self._fitted()) is None else _only_plane(fit)
        return model

    def _fitted(self) -> lw.Fit | None:
        """The fit that predicts, if there is one."""
        return vars(self).get("result_", vars(self).get("_predictor"))

    def _require_whole(self, use: str) -> None:
        if "_predictor" in vars(self):
            raise InputError(
                f"{use} needs more than the copy from for_prediction() keeps. Use the model that "
                "it was made from."
            )

    def _has_coefficients_of(self, fit: lw.Fit) -> bool:
        """Whether `coef_` and `intercept_` are unedited. Bytes compare fastest."""
        coef = _coefficients(fit)
        return (
            np.asarray(self.coef_).tobytes() == coef[:, 1:].tobytes()
            and np.asarray(self.intercept_).tobytes() == coef[:, 0].tobytes()
        )

    def predict(self, X: Any) -> Floats:
        """The prediction for each row. If `coef_` or `intercept_` was edited, it is theirs."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        fit = self._fitted()
        if fit is not None and self._has_coefficients_of(fit):
            predictions = fit.predict(checked_predictors(self, X, reset=False))
        else:
            X = checked_predictors(self, X, reset=False, as_frame=False)
            predictions = X @ np.transpose(self.coef_) + self.intercept_
            if fit is not None and fit.encoder.schema.single:
                predictions = predictions.ravel()  # PLS has a row of `coef_` even for one target.
        if not math.isfinite(predictions.sum()):
            usable = np.isfinite(predictions.reshape(len(predictions), -1)).all(axis=1)
            if not usable.all():
                raise InputError(
                    f"X has a value that is missing (NaN) or infinite in row {usable.argmin()}. "
                    "Impute it, or leave out the row."
                )
        return predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return super().score(X, unmasked("y", y), unmasked("sample_weight", sample_weight))


def _only_plane(fit: lw.Fit) -> lw.Fit:
    """A fit that predicts as this one does, and is for nothing else."""
    solution = fit.solution._replace(
        rank=math.nan, uncertainty=None, moments=None, notes=(), details={}, span=None, centred=None
    )
    return lw.Fit(fit.encoder, fit.spec, solution, fit.usage)


def _coefficients(result: lw.Fit) -> Floats:
    """A row for each target: its intercept, then its slopes, which are zero for dropped terms."""
    coef = result.solution.coef
    return np.where(np.isnan(coef), 0.0, coef) if result.solution.aliased else coef


def is_result(name: str) -> bool:
    """Whether an attribute is one that a fit finds, as `coef_` is and `n_features_in_` is not."""
    return name.endswith("_") and not name.startswith("_") and not name.endswith("_in_")
