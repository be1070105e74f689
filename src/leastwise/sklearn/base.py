"""What every wrapper does: check its parameters and rows, fit, and predict."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

import leastwise as lw
from leastwise.fitting.calls import fit_with
from leastwise.fitting.options import PerRow
from leastwise.kernels.arrays import Floats
from leastwise.results.solution import Spec
from leastwise.rows.views import open_ended
from leastwise.sklearn.inputs import Rows, checked_predictors, checked_rows, unmasked
from leastwise.support.errors import InputError
from leastwise.support.threads import most_threads

# Advice in the library's errors that a wrapper's user could not follow.
_REWORDED = {
    "pass missing='drop' to leave out": "leave out",
    "pass standardize=True": "put a StandardScaler before the model",
}
_signature: Callable[[type], inspect.Signature] = cache(inspect.signature)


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
        view = open_ended if rows.more_to_come else None
        return fit_with(spec, rows.X, rows.y, view=view, **self._options(rows), **options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` multiplies each row's loss."""
        return self._fit(checked_rows(self, X, y, sample_weight, reset=True))

    def _fit(self, rows: Rows) -> Self:
        for name, value in self._only.items():
            if getattr(self, name) != value:
                raise InputError(
                    f"{name}={getattr(self, name)!r} is not supported. Give {name}={value!r}, or "
                    f"use scikit-learn's own {type(self).__name__}."
                )
        self._fitted_with = self._parameters()
        return self._run(self._solve, rows)

    def _parameters(self) -> dict[str, Any]:
        """As `get_params`, which takes longer than a small fit."""
        return {name: getattr(self, name) for name in _signature(type(self)).parameters}

    def _run(self, solve: Callable[[Rows], Result], rows: Rows) -> Self:
        limit = None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        try:
            with most_threads.set(limit):
                result = solve(rows)
        except InputError as error:
            for advice, instead in _REWORDED.items():
                error.args = (str(error).replace(advice, instead),)
            raise
        coef = _coefficients(result)
        coef = coef[0] if result.encoder.schema.single else coef
        self.result_, self.coef_ = result, coef[..., 1:].copy()
        self.intercept_ = coef[..., 0].copy()[()]
        self._describe(result)
        return self

    def _describe(self, result: Result) -> None:
        """Set the estimator's own attributes."""

    def _is_as_fitted(self) -> bool:
        """Whether `coef_` and `intercept_` are those of `result_`. Bytes compare fastest."""
        if not hasattr(self, "result_"):
            return False
        coef = _coefficients(self.result_)
        return (
            np.asarray(self.coef_).tobytes() == coef[:, 1:].tobytes()
            and np.asarray(self.intercept_).tobytes() == coef[:, 0].tobytes()
        )

    def predict(self, X: Any) -> Floats:
        """The prediction for each row. If `coef_` or `intercept_` was edited, it is theirs."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        if self._is_as_fitted():
            predictions = self.result_.predict(checked_predictors(self, X, reset=False))
        else:
            X = checked_predictors(self, X, reset=False, as_frame=False)
            predictions = X @ np.transpose(self.coef_) + self.intercept_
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


def _coefficients(result: lw.Fit) -> Floats:
    """A row for each target: its intercept, then its slopes, which are zero for dropped terms."""
    coef = result.solution.coef
    return np.where(np.isnan(coef), 0.0, coef) if result.solution.aliased else coef


class Updating[Result: lw.Fit](Regressor[Result]):
    """A wrapper that takes rows in batches, and keeps only their moments."""

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result equals a fit of all the rows so far."""
        if not hasattr(self, "result_"):
            rows = checked_rows(self, X, y, sample_weight, reset=True)
            return self._fit(rows._replace(more_to_come=True))
        self._require_same_parameters()
        return self._run(self._update, checked_rows(self, X, y, sample_weight, reset=False))

    def _require_same_parameters(self) -> None:
        for name, value in self._fitted_with.items():
            if getattr(self, name) is not value and repr(getattr(self, name)) != repr(value):
                raise InputError(
                    f"`{name}` has changed since the earlier rows were fitted. Set it back, or "
                    "start again with fit()."
                )

    def _update(self, rows: Rows) -> Result:
        weights: PerRow = rows.weights
        if weights is None and "weights" in self.result_.usage.options:
            weights = 1.0
        return self.result_.update(rows.X, rows.y, weights=weights)
