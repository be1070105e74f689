"""The estimators as users call them: check the options, open a source, solve, wrap."""

from numbers import Integral
from typing import Any

import numpy as np

from leastwise.data.opening import open_for_fit
from leastwise.data.rowoptions import given, recalled
from leastwise.data.table import MISSING_CHOICES
from leastwise.errors import InputError, require_choice
from leastwise.results.fit import Fit, blas_hold, warn_of
from leastwise.results.statistics import Usage
from leastwise.solvers.ols import COLLINEAR_CHOICES, LeastSquares
from leastwise.solvers.sandwich import COVARIANCE_TYPES
from leastwise.solvers.solution import Spec


def _fit(
    spec: Spec,
    X: Any,
    y: Any,
    data: Any,
    options: dict[str, Any],
    intercept: bool,
    missing: str | None,
) -> Fit:
    if not isinstance(intercept, bool | np.bool_):
        raise InputError(f"intercept={intercept!r} must be True or False.")
    by_formula = isinstance(X, str)
    if data is not None and (y is not None or not by_formula):
        raise InputError("Give a formula and its `data`, or X and y, and not a mixture.")
    if missing is None:
        missing = "drop" if by_formula else "raise"
    else:
        require_choice("missing", missing, MISSING_CHOICES)
    encoder, source = open_for_fit(X, data if y is None else y, options, bool(intercept), missing)
    with blas_hold(source):
        solution = spec.solve(source)
    warn_of(solution, stacklevel=3)
    return Fit(encoder, spec, solution, Usage(missing, recalled(options, {}) if options else {}))


def _covariance(cov_type: str | None, clustered: bool, lags: int | None) -> str:
    """The one kind of covariance that the options ask for."""
    kind = cov_type.lower() if isinstance(cov_type, str) else cov_type
    if clustered and kind not in (None, "cluster"):
        raise InputError(
            f"`cluster` gives CR1 errors, so cov_type={cov_type!r} cannot apply. Drop one."
        )
    if not clustered and kind is not None:
        require_choice("cov_type", kind, COVARIANCE_TYPES)
    if kind == "hac":
        if not isinstance(lags, Integral) or lags < 0:
            raise InputError(
                f"cov_type='hac' needs `lags`, a whole number of zero or more, and got {lags!r}. "
                "A common choice is the fourth root of the number of rows."
            )
    elif lags is not None:
        raise InputError("`lags` applies only to cov_type='hac'. Add that, or leave out `lags`.")
    return "cluster" if clustered else kind or "classical"


def ols(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    sigma: Any = None,
    weights: Any = None,
    counts: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    intercept: bool = True,
    missing: str | None = None,
    collinear: str = "min_norm",
) -> Fit:
    """Least squares: the maximum-likelihood fit under Gaussian noise.

    Parameters
    ----------
    X, y
        Predictors (rows, columns) and response (rows,) or (rows, targets); or a formula and its
        data, which may also be given as `data`. With a formula, a per-row option may name a column.
    sigma
        The known standard deviation of the noise, a scalar or one for each row. Standard errors
        are then not rescaled, and tests use z and χ².
    weights
        Multipliers of each row's squared residual. The noise scale is estimated.
    counts
        How many times each row was seen.
    cov_type
        "classical" (the default), "hc0" to "hc3", or "hac" with `lags`.
    cluster
        A label for each row: gives CR1 errors, with t(clusters - 1).
    intercept
        Whether to fit one.
    missing
        "drop" (the default with a formula) or "raise" (the default with arrays).
    collinear
        "min_norm" for the pseudo-inverse, "drop" to remove later columns, or "raise".
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    covariance = _covariance(cov_type, cluster is not None, lags)
    spec = LeastSquares(sigma is not None, collinear, covariance, int(lags or 0))
    options = given(sigma=sigma, weights=weights, counts=counts, cluster=cluster)
    return _fit(spec, X, y, data, options, intercept, missing)
