"""The types of the options that estimators share, their checks, and what specs hold of them."""

from datetime import timedelta
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from leastwise.covariance.sandwich import CLUSTER_TYPES, COVARIANCE_TYPES, SERIAL_TYPES
from leastwise.data.accepted import Data, PerRow
from leastwise.selection.folds import Folds
from leastwise.support.errors import InputError, require_choice

# A number, or several to choose from.
type Candidates = ArrayLike | None
type WindowSize = int | np.integer | str | timedelta | np.timedelta64
type Missing = Literal["drop", "raise"] | None
type Collinear = Literal["min_norm", "drop", "raise"]
type CovType = (
    Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac", "cr1", "cr2", "cr3", "cluster"]
    | Literal["HC0", "HC1", "HC2", "HC3", "HAC", "CR1", "CR2", "CR3"]
    | None
)


class Common(TypedDict, total=False):
    """The options of every estimator. Take them as `**common: Unpack[Common]`, for `fit_with`."""

    data: Data | None
    by: PerRow
    weights: PerRow
    counts: PerRow
    time: PerRow
    panel: PerRow
    intercept: bool
    missing: Missing


class CommonWithSigma(Common, total=False):
    """The same, for an estimator that can be told the size of the noise."""

    sigma: PerRow


class CommonWithEffects(Common, total=False):
    """The same, for an estimator whose spec `takes_effects`."""

    absorb: PerRow


class CommonWithBoth(CommonWithSigma, CommonWithEffects):
    """The same, with both `sigma` and `absorb`."""


def flag(option: str, value: Any) -> bool:
    """An option that must be True or False."""
    if not isinstance(value, (bool, np.bool_)):
        raise InputError(f"{option}={value!r} must be True or False.")
    return bool(value)


def fraction(option: str, value: Any, up_to_one: bool = False) -> float:
    """An option that must lie between 0 and 1."""
    if not isinstance(value, Real) or not (0 < float(value) < 1 or (up_to_one and value == 1)):
        advice = (
            "Fit each in turn."
            if isinstance(value, list | tuple | np.ndarray)
            else "For 90%, give 0.9."
        )
        raise InputError(f"{option}={value!r} is not one number between 0 and 1. {advice}")
    return float(value)


def covariance_kind(cov_type: str | None, cluster: PerRow, lags: int | None, time: PerRow) -> str:
    """The one kind of covariance that the options ask for."""
    clustered, timed = cluster is not None, time is not None
    kind = cov_type.lower() if isinstance(cov_type, str) else cov_type
    if clustered and kind not in (None, *CLUSTER_TYPES):
        raise InputError(
            f"cov_type={cov_type!r} cannot go with `cluster`. Give 'cr1', 'cr2' or 'cr3', or leave it out."
        )
    if not clustered and kind in CLUSTER_TYPES:
        raise InputError(f"cov_type={cov_type!r} needs `cluster`, a label for each row. Give it.")
    if not clustered and kind is not None:
        require_choice("cov_type", kind, COVARIANCE_TYPES)
    if kind == "hac":
        if lags is not None and (not isinstance(lags, Integral) or lags < 0):
            raise InputError(
                f"lags={lags!r} is not a whole number of zero or more. Give one, or leave it out."
            )
        return next(k for k, has in SERIAL_TYPES.items() if has == (lags is not None, timed))
    if lags is not None:
        raise InputError("`lags` applies only to cov_type='hac'. Add that, or leave out `lags`.")
    return kind or ("cluster" if clustered else "classical")


def _number_list(option: str, value: Any, kinds: str, rule: str) -> tuple[Any, ...]:
    if value is None:
        return ()
    if (
        type(value) in (int, float, np.float64)
        and np.dtype(type(value)).kind in kinds
        and 0 <= value < 2**63
    ):
        return (value,)  # The usual case, in a tenth of the time.
    try:
        array = np.atleast_1d(value)
    except ValueError:
        array = np.empty(0)
    usable = array.dtype.kind in kinds and array.ndim == 1 and array.size
    if not usable or not ((array >= 0) & (array < np.inf)).all():
        raise InputError(
            f"{option}={value!r} cannot be used. Give {rule}, or a list to choose from."
        )
    return tuple(array.tolist())


def alpha_list(alpha: Any) -> tuple[float, ...]:
    """Ridge's candidates."""
    return tuple(map(float, _number_list("alpha", alpha, "fiu", "a finite number, zero or more")))


def component_counts(k: Any) -> tuple[int, ...]:
    """The candidates for k."""
    return _number_list(
        "k", k, "iu", "a whole number of components (pcr takes a share as `variance`)"
    )


def fold_plan(folds: Any, seed: Any) -> tuple[Folds | None, Any]:
    """How rows are put in folds, and their labels if that is how."""
    counted = np.isscalar(folds) and not isinstance(folds, str)
    if seed is not None and not (counted and isinstance(seed, Integral)):
        raise InputError("`seed` is a whole number that applies only when `folds` is a count.")
    if not counted:
        return None if folds is None else Folds(), folds
    if not isinstance(folds, Integral) or not 2 <= int(folds) < 2**31:
        raise InputError(f"folds={folds!r} cannot be used. Give a count of two or more, or labels.")
    return Folds(int(folds), int(seed or 0)), None
