"""Checking rows as scikit-learn does, without its copies and scans."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_X_y, validate_data

from leastwise.data.converting import as_array
from leastwise.kernels.arrays import Array, Floats
from leastwise.support.errors import InputError


class Rows(NamedTuple):
    """The rows of a fit. `metadata` is for a splitter or a scorer, as `groups` is."""

    X: Any
    y: Array
    weights: Floats | None
    metadata: dict[str, Any]

    @property
    def all_weights(self) -> Floats:
        """The weights, which are ones if none were given."""
        return np.ones(len(self.y)) if self.weights is None else self.weights


def unmasked(name: str, values: Any) -> Any:
    """Masked values as gaps. scikit-learn's checks would take the numbers under the mask."""
    if isinstance(values, list | tuple | np.ma.MaskedArray):
        return as_array(name, values)
    return values


def _is_float_matrix(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size > 0


def _is_named_numbers(X: Any) -> bool:
    """Whether X is a frame of numbers, whose names scikit-learn checks and terms can take."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return (
        isinstance(frame, nw.DataFrame)
        and all(frame.shape)
        and all(type(name) is str and name != "Intercept" for name in frame.columns)
        and all(d.is_numeric() or d == nw.Boolean for d in frame.schema.dtypes())
    )


def checked_predictors(model: Any, X: Any, reset: bool, as_frame: bool = True) -> Any:
    """X, whose columns count by position. It stays a frame only where its names must be those that
    were fitted, as a `Fit` matches a frame's columns by name."""
    named = "feature_names_in_" in vars(model)
    if _is_float_matrix(X) and not named:
        # Nothing needs converting, and checking would take longer than a fit of 10,000 rows.
        if reset:
            model.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(model, "n_features_in_", None):
            return X
    return validate_data(
        model,
        unmasked("X", X),
        reset=reset,
        skip_check_array=as_frame and (reset or named) and _is_named_numbers(X),
        accept_sparse="csr" if model._takes_sparse else False,
        ensure_all_finite=False,  # The fit finds such values as it reads the rows.
    )


def checked_rows(model: Any, X: Any, y: Any, weights: Any, reset: bool) -> Rows:
    """The rows of a fit. With `reset`, the model takes their columns as its own."""
    X = checked_predictors(model, X, reset)
    y = _checked_response(model, y, X.shape[0])
    if model._flattens_y and y.shape[1:] == (1,):
        y = y[:, 0]
    return Rows(X, y, _checked_weights(weights, len(y)), {})


def _checked_response(model: Any, y: Any, rows: int) -> Array:
    if y is None:
        raise InputError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    if type(y) is np.ndarray and y.dtype.kind == "f" and y.shape == (rows,):
        return y
    stand_in, several = np.broadcast_to(np.int8(0), (rows, 1)), isinstance(model, MultiOutputMixin)
    return check_X_y(stand_in, unmasked("y", y), multi_output=several, y_numeric=True)[1]


def _checked_weights(weights: Any, rows: int) -> Floats | None:
    if weights is None:
        return None
    weights = np.asarray(unmasked("sample_weight", weights), np.float64)
    if weights.shape not in ((), (rows,)):
        raise InputError(
            f"sample_weight has the shape {weights.shape}. Give one for each of the {rows:,} rows."
        )
    return weights if weights.ndim else np.full(rows, weights)
