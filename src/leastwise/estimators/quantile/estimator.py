"""The calls `lad` and `quantile`, and their options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Unpack, overload

import numpy as np

from leastwise.covariance.sandwich import CLUSTER_TYPES
from leastwise.estimators.quantile.spec import COVARIANCES, Quantile, QuantileFit
from leastwise.estimators.quantile.stages import solve_each
from leastwise.fitting.calls import estimator, fit_with, opened
from leastwise.fitting.options import Collinear, Common, Data, PerRow, fraction
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.results.fit import blas_hold
from leastwise.support.errors import InputError, require_choice, warn
lazy from leastwise.results.fits import Fits
lazy from leastwise.results.many.members import at_settings

_LEAST_SHARE = 1e-12

type QuantileCovType = (
    Literal["sandwich", "bootstrap", "cr1", "cr2", "cr3", "CR1", "CR2", "CR3"] | None
)


def _covariance(cov_type: str | None, clustered: bool, seed: int | None) -> str:
    """The one kind of covariance that the options ask for."""
    kind = cov_type.lower() if isinstance(cov_type, str) else cov_type
    if seed is not None and not (
        kind == "bootstrap" and isinstance(seed, Integral) and 0 <= seed < 2**64
    ):
        raise InputError(
            f"seed={seed!r} cannot be used. It is a whole number, zero or more, that applies only "
            "to cov_type='bootstrap'."
        )
    if kind is None:
        return "cluster" if clustered else "sandwich"
    require_choice("cov_type", kind, COVARIANCES)
    if kind == "sandwich" and clustered:
        raise InputError(f"cov_type={cov_type!r} cannot go with `cluster`. Leave out one of them.")
    if kind in CLUSTER_TYPES and not clustered:
        raise InputError(f"cov_type={cov_type!r} needs `cluster`, a label for each row. Give it.")
    return kind


def _spec(
    q: float,
    absolute: bool,
    collinear: str,
    cov_type: str | None,
    seed: int | None,
    rows: Mapping[str, Any],
) -> Quantile:
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    clustered, weighted = rows["cluster"] is not None, rows.get("weights") is not None
    covariance = _covariance(cov_type, clustered, seed)
    return Quantile(q, absolute, collinear, clustered, weighted, covariance, int(seed or 0))


def _share(q: Any) -> float:
    if not _LEAST_SHARE <= fraction("q", q) <= 1 - _LEAST_SHARE:
        raise InputError(
            f"q={q!r} is lost in rounding. Keep it {_LEAST_SHARE:g} or more from 0 and 1."
        )
    return float(q)


def _is_list(q: Any) -> bool:
    return np.iterable(q) and not isinstance(q, str | bytes | Mapping)


def _shares(q: Any) -> list[float]:
    shares = [*map(_share, q if _is_list(q) else [q])]
    if not 0 < len(shares) == len(set(shares)):
        raise InputError(f"q={shares} needs one or more quantiles, each once, such as [0.1, 0.9].")
    return shares


@estimator
def lad(
    X: Data,
    y: Data | None = None,
    *,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> QuantileFit:
    """Least absolute deviations: minimises Σ w·|r|, the maximum-likelihood fit under Laplace noise.

    The optimum is exact, and is checked on every row. The parameters are those of `quantile`.
    """
    rows: dict[str, Any] = {"cluster": cluster, **common}
    return fit_with(_spec(0.5, True, collinear, cov_type, seed, rows), X, y, **rows)


@overload
def quantile(X: Data, y: Data | None = None, *, by: Data, **options: Any) -> Fits: ...  # type: ignore[overload-overlap]
@overload
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: float = ...,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> QuantileFit: ...
@overload
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: Sequence[float] | Floats,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> Fits: ...
@estimator
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: float | Sequence[float] | Floats = 0.5,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> QuantileFit | Fits:
    """Quantile regression: the plane with a share `q` of the rows below it.

    It minimises the pinball loss exactly. Parameters that are not below are those of `ols`.

    Parameters
    ----------
    q
        A number between 0 and 1, or a list of them, which gives `Fits` in that order.
    cov_type
        "sandwich" (the default), which holds under unequal noise, or "bootstrap". With `cluster`:
        "cr3" (the default), "cr1", "cr2" or "bootstrap".
    seed
        Gives the bootstrap other random weights.
    """
    rows: dict[str, Any] = {"cluster": cluster, **common}
    shares = _shares(q)
    spec = _spec(shares[0], False, collinear, cov_type, seed, rows)
    if not _is_list(q):
        return fit_with(spec, X, y, **rows)
    if common.get("by") is not None:
        raise InputError("A list of quantiles cannot go with `by`. Give one q at a time.")
    encoder, source, usage = opened(spec, X, y, **rows)
    with blas_hold(source):
        solutions = solve_each(source, shares, spec)
    for note in dict.fromkeys(note for solution in solutions for note in solution.notes):
        if note.warns:
            warn(note.text)
    fits = (
        QuantileFit(encoder, replace(spec, q=share), solution, usage)
        for share, solution in zip(shares, solutions, strict=True)
    )
    return Fits(*at_settings("q", shares, tuple(fits)))
