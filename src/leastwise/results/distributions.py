"""Tail areas and quantiles. Infinite degrees of freedom mean that the noise is known."""

import math
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline
from leastwise.kernels.simd import fma
from leastwise.support.errors import InputError

# A quantile of t is so smooth in 1/df that these polynomials give it to rounding, at any level.
_PIECES, _TERMS = 128, 8


def require_level(level: float) -> None:
    """Refuse a level that no interval can have."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")


def critical_value(level: float, df: Any) -> Any:
    """How many standard errors either side of an estimate cover `level`, for one `df` or an array."""
    require_level(level)
    tail = (1 - level) / 2
    if isinstance(df, np.ndarray):
        return -special.stdtrit(np.where(df > 0, df, np.nan), tail)
    return -float(special.ndtri(tail) if math.isinf(df) else special.stdtrit(df or math.nan, tail))


@lru_cache(maxsize=16)
def critical_table(level: float) -> Floats:
    """For each piece of 1/df from 0 to 1, the polynomial through Chebyshev's points of it."""
    nodes = np.polynomial.chebyshev.chebpts1(_TERMS) / 2
    values = critical_value(level, _PIECES / (nodes[:, None] + np.arange(0.5, _PIECES)))
    return np.linalg.solve(np.vander(nodes), values).T.copy()


@inline
def critical_from(table: Floats, reciprocal: float) -> float:
    """`critical_value` for one over the degrees of freedom, which is from 0 to 1, or NaN."""
    place = _PIECES * reciprocal
    piece = int(place) if place < _PIECES else _PIECES - 1
    offset, value = place - piece - 0.5, 0.0
    for n in range(_TERMS):
        value = fma(value, offset, table[np.uint64(piece), n])
    return value


def two_sided(statistic: Floats, df: Floats | float) -> Floats:
    """The p-value of a t or z statistic."""
    below = -np.abs(statistic)
    if np.all(np.isinf(df)):
        return 2 * special.ndtr(below)
    return 2 * special.stdtr(np.where(np.asarray(df) > 0, df, np.nan), below)


def chi2_tail(statistic: Floats, df: Floats | float) -> Floats:
    """The chance of a larger χ²."""
    return special.chdtrc(np.where(np.asarray(df) > 0, df, np.nan), statistic)
