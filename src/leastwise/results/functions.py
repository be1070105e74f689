"""Linear functions of the coefficients: their values, errors, intervals and p-values.

Far from the origin, Intercept + 1.7e9·x is a small difference of huge numbers. So such sums are made
in decimal arithmetic, from all the digits that the plane has, and are rounded last.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Context, Decimal
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import critical_value, two_sided
from leastwise.results.layout import number, probability
from leastwise.results.statistics import ByTarget, Statistics

# Twice the digits of a plane. Nothing is trapped, so what is undefined is NaN, as with floats.
PRECISE = Context(prec=64, traps=[])


class Estimated(NamedTuple):
    """A quantity with its standard error, its interval, and the p-value of its being zero. They
    come from t(`df`), or from the normal distribution where `df` is infinite."""

    value: ByTarget
    se: ByTarget
    low: ByTarget
    high: ByTarget
    pvalue: ByTarget
    df: ByTarget

    def __str__(self) -> str:
        return "; ".join(
            f"{number(value)} (se {number(se, 4)}), from {number(low)} to {number(high)}, "
            f"p = {probability(p)}"
            for value, se, low, high, p, _ in zip(*map(np.atleast_1d, self), strict=True)
        )


def exactly(*parts: Floats) -> Array:
    """The sum of some arrays, as decimals. Call this, and all that uses it, under `PRECISE`."""
    return np.vectorize(Decimal, otypes=[object])(np.array(parts)).sum(axis=0)


def precise_coefficients(fit: Statistics, target: int) -> Array:
    """The intercept and the slopes, as decimals. One that was dropped is zero."""
    plane, base = fit.solution.plane, fit.encoder.schema.base
    coef, origin = exactly(*plane.terms[:, target]), exactly(base, plane.origin)
    predictors = len(coef) - 1
    coef[0] += origin[predictors + target] - origin[:predictors] @ coef[1:]
    return coef


def unknown_coefficients(fit: Statistics) -> Array:
    """Which coefficients were dropped, or are arbitrary whatever they are combined with."""
    solution, errors = fit.solution, fit.solution.uncertainty
    unknown = np.zeros(solution.coef.shape[1], bool)
    unknown[list(solution.aliased)] = True
    if errors is not None and errors.dependence is not None:
        unknown[[0, *(1 + errors.dependence.involved())]] = False
    return unknown


def _at_unit_size(
    errors: Uncertainty, rows: Floats, points: Floats
) -> tuple[Floats, Floats, Floats]:
    """The levels and points, over sizes that keep their squares in range, and those sizes."""
    sizes = np.abs(errors.whiten(rows[:, 0], points)).max(axis=0)
    sizes[~(sizes > 0)] = 1.0
    return rows[:, 0] / sizes, points / sizes, sizes


def undetermined(fit: Statistics, rows: Floats, points: Floats) -> Array:
    """Which functions depend on how collinear terms happen to share their effect."""
    errors, found = fit.solution.uncertainty, rows[:, unknown_coefficients(fit)].any(axis=1)
    if errors is None:
        return found
    levels, points, _ = _at_unit_size(errors, rows, points)
    return found | errors._replace(blind=None).undefined(points, errors.whiten(levels, points))


def standard_errors(fit: Statistics, rows: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The errors, shape (count, targets), and the degrees of freedom of `rows`·coef. `points` are
    the same functions' multiples of the slopes, once they are taken about the centre."""
    errors = fit.solution.uncertainty
    if errors is None:
        return np.full((len(rows), len(fit.targets)), np.nan), np.full(len(rows), np.nan)
    levels, points, sizes = _at_unit_size(errors, rows, points)
    se = errors.errors(levels, points) * sizes[:, None]
    whitened = errors.whiten(levels, points)
    if fit.spec.constraints:
        se[errors.held(points, whitened) & ~errors.undefined(points, whitened)] = 0.0
    if errors.unsupported is not None:
        se[rows[:, errors.unsupported].any(axis=1)] = np.nan
    return se, errors.degrees(whitened)


def estimated(fit: Statistics, value: Floats, se: Floats, df: Floats, level: float) -> Estimated:
    """The intervals and p-values. A Bayesian fit has credible intervals, and no p-values."""
    se = np.where(np.isnan(value), np.nan, se)
    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(all="ignore"):
        half, pvalue = critical_value(level, df) * se, two_sided(fit._ratios(value, se), df)
    if fit.spec.inference != "tests":
        pvalue = pvalue * math.nan
    return Estimated(value, se, value - half, value + half, pvalue, df)


def rounded(values: Iterable[Array | Decimal]) -> Floats:
    """Decimals as floats, with NaN for what is infinite."""
    floats = np.array(values, np.float64)
    return np.where(np.isfinite(floats), floats, np.nan)


def frame_index(fit: Statistics, axes: Mapping[str, Sequence[Any]]) -> pd.Index:
    """Every combination of some labels, led by the target if y has an axis for that."""
    named = list(axes.items()) if fit.coef.ndim == 1 else [("target", fit.targets), *axes.items()]
    names, labels = zip(*named, strict=True)
    index = pd.MultiIndex.from_product(labels, names=names)
    return index if len(names) > 1 else index.get_level_values(0)
