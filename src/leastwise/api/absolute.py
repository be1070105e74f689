"""The estimators for outliers and for quantiles."""

from typing import Any

from leastwise.api.fitting import estimator, fit_with
from leastwise.api.options import fraction
from leastwise.data.rowoptions import given
from leastwise.errors import InputError, require_choice
from leastwise.results.fit import Fit
from leastwise.solvers.aliasing import COLLINEAR_CHOICES
from leastwise.solvers.quantile import Quantile

_LEAST_SHARE = 1e-12


@estimator
def lad(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    intercept: bool = True,
    missing: str | None = None,
    collinear: str = "min_norm",
) -> Fit:
    """Least absolute deviations: minimises Σ w·|r|, the maximum-likelihood fit under Laplace noise.

    The optimum is exact, and is checked on every row. The parameters are those of `ols`.
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    spec = Quantile(0.5, True, collinear, cluster is not None, weights is not None)
    options = given(weights=weights, counts=counts, cluster=cluster)
    return fit_with(spec, X, y, data, options, intercept, missing)


@estimator
def quantile(
    X: Any,
    y: Any = None,
    *,
    q: float = 0.5,
    data: Any = None,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    intercept: bool = True,
    missing: str | None = None,
    collinear: str = "min_norm",
) -> Fit:
    """Quantile regression: the plane with a share `q` of the rows below it.

    It minimises the pinball loss exactly. The other parameters are those of `ols`.
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    if not _LEAST_SHARE <= fraction("q", q) <= 1 - _LEAST_SHARE:
        raise InputError(
            f"q={q!r} is lost in rounding. Keep it {_LEAST_SHARE:g} or more from 0 and 1."
        )
    spec = Quantile(float(q), False, collinear, cluster is not None, weights is not None)
    options = given(weights=weights, counts=counts, cluster=cluster)
    return fit_with(spec, X, y, data, options, intercept, missing)
