"""Tail areas and quantiles. Infinite degrees of freedom mean that the noise is known."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from leastwise.kernels.arrays import Floats
from leastwise.support.errors import InputError


def critical_value(level: float, df: Any) -> Any:
    """How many standard errors either side of an estimate cover `level`, for one `df` or an array."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")
    tail = (1 - level) / 2
    if isinstance(df, np.ndarray):
        return -special.stdtrit(np.where(df > 0, df, np.nan), tail)
    return -float(special.ndtri(tail) if math.isinf(df) else special.stdtrit(df or math.nan, tail))


def two_sided(statistic: Floats, df: Floats | float) -> Floats:
    """The p-value of a t or z statistic."""
    below = -np.abs(statistic)
    if np.all(np.isinf(df)):
        return 2 * special.ndtr(below)
    return 2 * special.stdtr(np.where(np.asarray(df) > 0, df, np.nan), below)


def chi2_tail(statistic: Floats, df: Floats | float) -> Floats:
    """The chance of a larger χ²."""
    return special.chdtrc(np.where(np.asarray(df) > 0, df, np.nan), statistic)
