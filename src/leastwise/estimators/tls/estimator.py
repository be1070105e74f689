"""Total least squares, for noise in X as well as y: minimise Σ w·r²/v over planes.

A row misses the plane by r, and v is the variance that the row's errors give r. If every row has the
same errors, `deming` reads the minimum off the moments. If each has its own, `york` finds it by
Newton's method, with the passes of `adjustment` and the starts of `basins`. Either way `errormodel`
gives the statistics. This file sorts the sigmas into numbers and per-row options.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from leastwise.data.converting import as_array
from leastwise.data.formula.syntax import BASES
from leastwise.data.frames import as_frame, is_dask
from leastwise.data.opening import read_formula
from leastwise.data.rowoptions import checked_number, given
from leastwise.data.series import is_series
from leastwise.estimators.tls.adjustment import Size
from leastwise.estimators.tls.deming import TotalLeastSquares
from leastwise.estimators.tls.errormodel import ErrorModel
from leastwise.estimators.tls.york import York
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.options import Data, Missing, PerRow, flag
from leastwise.results.fit import Fit
from leastwise.support.errors import InputError, require_choice


@estimator
def tls(
    X: Data,
    y: Data | None = None,
    *,
    data: Data | None = None,
    by: PerRow = None,
    sigma_x: Data | None = None,
    sigma_y: PerRow = None,
    rho: PerRow = None,
    relative: bool = False,
    cov_type: Literal["classical", "hc3", "HC3"] | None = None,
    weights: PerRow = None,
    counts: PerRow = None,
    time: PerRow = None,
    panel: PerRow = None,
    intercept: bool = True,
    missing: Missing = None,
) -> Fit:
    """Total least squares: minimises the squared distances to the plane, in units of the errors.

    With no sigmas this is orthogonal regression, with one for each column it is Deming's, and
    with one for each row York's. No starting values are needed. With per-row errors the minimum
    is global for one predictor; for more, it is the lowest that a wide search finds.

    Parameters
    ----------
    sigma_x
        The standard deviation of the errors in X: a scalar; one for each predictor; a matrix
        (rows, predictors); with one predictor, one for each row or a column's name; or a dict of
        scalars, vectors or names by term, where terms not named are exact. Zero means exact.
    sigma_y
        The same for y: a scalar, one for each row, or a column's name. Give both sigmas, or
        neither for equal errors in the data's units.
    rho
        The correlation of the errors in x and y, for a line: a scalar or one for each row.
    relative
        Whether only the ratios of the sigmas are known. Their common factor is then estimated as
        `scale`, and tests use t.
    cov_type
        "hc3" for errors that hold under unequal noise, the default for orthogonal fits and for
        Deming's with `relative`. "classical" for those of York et al. (2004) and ODRPACK. Other
        fits have those by default, as has any fit after `update`, but widened if the errors in X
        are so large that they would be too small.
    weights
        Multipliers of each row's squared distance. They cannot go with absolute sigmas.

    The other parameters are those of `ols`.

    Notes
    -----
    `rss` is the minimised sum, which is `chi2` for absolute sigmas, and `r2` is the squared
    correlation of y with X. `predict` gives the plane at the true x, and `residuals` are
    vertical.
    """
    options = given(weights=weights, counts=counts, time=time, panel=panel)
    errors = sigma_x, sigma_y, rho, relative, cov_type
    spec, rows, options = error_model(X, data if y is None else y, options, *errors)
    data, y = (rows, None) if y is None else (data, rows)
    return fit_with(spec, X, y, data=data, by=by, intercept=intercept, missing=missing, **options)


def error_model(
    X: Data,
    rows: Any,
    options: dict[str, Any],
    sigma_x: Data | None,
    sigma_y: PerRow,
    rho: PerRow = None,
    relative: bool = False,
    cov_type: Literal["classical", "hc3", "HC3"] | None = None,
) -> tuple[ErrorModel, Any, dict[str, Any]]:
    """The spec, the `rows` (which are the data or y) and the per-row `options`, with any errors
    that are given by row."""
    relative, assumed = flag("relative", relative), sigma_x is None
    if assumed != (sigma_y is None):
        raise InputError(
            "Give both `sigma_x` and `sigma_y`, or neither for equal errors. Zero marks an exact one."
        )
    if assumed and (relative or rho is not None):
        raise InputError(
            f"`{'relative' if relative else 'rho'}` describes `sigma_x` and `sigma_y`, which were "
            "not given. Give them, or leave it out."
        )
    known = not (assumed or relative)
    if known and "weights" in options:
        raise InputError(
            "`weights` cannot go with absolute `sigma_x` and `sigma_y`. Pass relative=True, or "
            "use `counts` for repeated rows."
        )
    if cov_type is not None:
        cov_type = "hc3" if cov_type == "HC3" else cov_type  # As `ols` takes it too.
        require_choice("cov_type", cov_type, ("classical", "hc3"))
    kind = cov_type or ("classical" if known else "hc3")
    spec: ErrorModel = TotalLeastSquares(assumed=True, cov_type=kind)
    if not assumed:
        by_row: dict[str, Any] = {}
        size_y = _size("sigma_y", sigma_y, by_row)
        correlation = 0.0 if rho is None else _size("rho", rho, by_row)
        along_rows, rows = _runs_along_rows(sigma_x, X, rows, options | by_row)
        sizes, terms = _predictor_sizes(sigma_x, along_rows, by_row)
        if cov_type == "hc3" and (known or by_row):
            raise InputError(
                "cov_type='hc3' is for errors whose ratio alone is known, and is the same in every "
                "row. Leave it out, or give one sigma for each column and relative=True."
            )
        errors = known, sizes, terms, size_y, correlation
        spec = York(*errors) if by_row else TotalLeastSquares(*errors, cov_type=kind)
        options = options | by_row
    return replace(spec, widens=cov_type != "classical"), rows, options


def _size(option: str, value: Any, by_row: dict[str, Any]) -> Size:
    """A number, or the name under which the rows' own values are put in `by_row`."""
    if isinstance(value, str) or is_series(value) or is_dask(value) or as_array(option, value).ndim:
        by_row[option] = value
        return option
    return checked_number(option, value)


def _runs_along_rows(sigma_x: Any, X: Any, rows: Any, options: dict[str, Any]) -> tuple[bool, Any]:
    """Whether `sigma_x` is a vector in memory with one size for each row, not for each predictor.

    `rows` is the data or y. It is returned too, since a stream has to be opened to tell.
    """
    if is_dask(sigma_x) or isinstance(sigma_x, str | Mapping):
        return False, rows
    if not is_series(sigma_x) and as_array("sigma_x", sigma_x).ndim != 1:
        return False, rows
    if is_dask(X):  # Its length may not be known yet.
        return len(sigma_x) > 1 and X.shape[1:] in ((), (1,)), rows
    if getattr(X, "shape", ())[1:] == (len(sigma_x),):  # X may have as many rows as columns.
        return False, rows
    if (frame := as_frame(rows)) is not None:
        return len(sigma_x) == frame.rows, rows
    if not isinstance(X, str):
        return hasattr(rows, "__len__") and len(sigma_x) == len(rows), rows
    # Files and iterators cannot be counted yet, but only a line can have one size for each row.
    formula, rows = read_formula(X, rows, options)
    line = len(formula.factors) == 1 and formula.factors[0].node.operation not in ("C", *BASES)
    return line and len(sigma_x) > 1, rows


def _predictor_sizes(
    sigma_x: Any, along_rows: bool, by_row: dict[str, Any]
) -> tuple[Size | tuple[Size, ...], tuple[str, ...] | None]:
    """`sigma_x` as a spec holds it, and the terms that it names."""
    if hasattr(sigma_x, "iloc") and sigma_x.ndim == 1 and not along_rows:
        labelled = all(isinstance(label, str) for label in sigma_x.index)
        sigma_x = sigma_x.to_dict() if labelled else sigma_x
    if isinstance(sigma_x, Mapping):
        sizes = tuple(_size(f"sigma_x[{term}]", value, by_row) for term, value in sigma_x.items())
        return sizes, tuple(map(str, sigma_x))
    if isinstance(sigma_x, str):
        return _size("sigma_x", sigma_x, by_row), None
    if as_frame(sigma_x) is not None:
        raise InputError(
            "sigma_x is a frame, whose columns may not be in the predictors' order. Give a dict of "
            "columns by term, or .to_numpy() to pair them by position."
        )
    if is_dask(sigma_x):  # It runs along the rows, and is not to be computed here.
        if sigma_x.ndim == 1:
            return _size("sigma_x", sigma_x, by_row), None
        array = sigma_x
    else:
        array = np.asarray(sigma_x) if is_series(sigma_x) else as_array("sigma_x", sigma_x)
    if array.ndim > 2:
        raise InputError(f"sigma_x has shape {array.shape}. Give at most (rows, predictors).")
    if not array.ndim or along_rows:
        return _size("sigma_x", sigma_x, by_row), None
    return tuple(_size(f"sigma_x[{j}]", part, by_row) for j, part in enumerate(array.T)), None
