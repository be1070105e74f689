"""What `noise_cov` and `ar` do to a call of `ols`, and what they cannot go with."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
lazy import pandas as pd

from leastwise.data.frames import require_aligned
from leastwise.estimators.correlated.known import KnownCovariance, checked_covariance
from leastwise.estimators.correlated.prais import PraisWinsten
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.calls import fit_with
from leastwise.fitting.options import Data
from leastwise.results.fit import Fit
from leastwise.results.solution import Spec
from leastwise.rows.block import Source
from leastwise.rows.numbering import numbered
from leastwise.support.errors import InputError

_ALL_SAID = "which already says all about the noise"


def _refuse(option: str, others: dict[str, Any], reasons: dict[str, str]) -> None:
    for other, reason in reasons.items():
        if others.get(other) is not None:
            raise InputError(
                f"`{other}` cannot go with `{option}`, {reason}. Leave out one of them."
            )


def refuse_beside_noise_cov(others: dict[str, Any], cov_type: str | None) -> None:
    """This comes first, as the checks of these options would ask for more of them."""
    others = others | {"cov_type": None if str(cov_type).lower() == "classical" else cov_type}
    names = "ar", "sigma", "weights", "counts", "cluster", "cov_type", "lags"
    _refuse("noise_cov", others, dict.fromkeys(names, _ALL_SAID))


def _wrong_size(size: int) -> InputError:
    return InputError(
        f"noise_cov is {size:,} by {size:,}, which is not the number of rows. Give it a row and a "
        "column for each row of the data, those with gaps included."
    )


def _with_known_noise(plain: LeastSquares, X: Data, y: Data | None, given: Any, **rows: Any) -> Fit:
    if hasattr(given, "iloc") and not isinstance(given.index, pd.RangeIndex):
        require_aligned(given, X, y, rows.get("data"))
    matrix, independent = checked_covariance(given)
    sigma = np.sqrt(matrix.diagonal())
    # As one number, a sigma that all rows share is kept by the fit, for plots and new readings.
    rows["sigma"] = float(sigma[0]) if (sigma == sigma[0]).all() else sigma

    def checked(source: Source) -> Source:
        source = source.keeping()
        if source.rows != len(sigma):
            raise _wrong_size(len(sigma))
        return source if independent else numbered(source)

    spec: Spec[Any] = KnownCovariance(plain.collinear, matrix)
    if independent:
        spec = replace(plain, known_noise=True)
    try:
        return fit_with(spec, X, y, view=checked, **rows)
    except InputError as error:
        if str(error).startswith("sigma has "):
            raise _wrong_size(len(sigma)) from None
        raise


def fit_correlated(
    plain: Spec,
    X: Data,
    y: Data | None,
    noise_cov: Any,
    ar: Any,
    cov_type: str | None,
    **rows: Any,
) -> Fit:
    """`plain` is the spec that the other options chose, and `rows` are those of `fit_with`."""
    if type(plain) is not LeastSquares:
        raise InputError(
            "`constraints` and `bounds` cannot go with `noise_cov` or `ar`. Leave out one of them, "
            "or write the constraint into the formula, with offset()."
        )
    if noise_cov is not None:
        return _with_known_noise(plain, X, y, noise_cov, **rows)
    if not isinstance(ar, Integral) or ar != 1:
        raise InputError(
            f"ar={ar!r} is not offered. Give ar=1, or use cov_type='hac' for noise that persists "
            "in any other way."
        )
    reasons = {
        "sigma": "which estimates the size of the noise; give its relative size as `weights`",
        "counts": "which needs one row for each time",
    }
    _refuse("ar", rows, reasons)
    adjusted = cov_type is None and plain.covariance == "classical"
    spec = PraisWinsten(plain.collinear, "adjusted" if adjusted else plain.covariance, plain.lags)
    return fit_with(spec, X, y, **rows)
