"""The decision, detection and quantification limits, by the calibration method of DIN 32645.

With f the curve, se its error, s a reading's noise, and d(x, u) = √(s(x)² + se(u)²):

    decision        f(x) - f(0) = t(1 - α)·d(0, 0)
    detection       f(x) - f(0) = t(1 - α)·d(0, 0) + t(1 - β)·d(x, 0)
    quantification  f'(x)·x / k = t(1 - α/2)·d(x, x)

For a line with even noise these are the standard's formulas.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.data.formula.inverse import undone
from leastwise.kernels.arrays import Floats
from leastwise.results.calibration.branches import root_between
from leastwise.results.calibration.curve import Curve
from leastwise.results.calibration.noise import AnyNoise, Floored, floored
from leastwise.results.curves import own_units
from leastwise.results.layout import number
from leastwise.support.errors import InputError

_SEARCH = np.geomspace(1e-15, 1e3, 600)  # In units of the highest standard.
_ANYWHERE = np.geomspace(1e-100, 1e100, 4000)  # If that is not known.
_SLOPE_STEP = 1e-4  # Relative. A central difference is exact for a parabola.


class _Three(NamedTuple):
    decision: float
    detection: float
    quantification: float


class Limits(_Three):
    """In the units of x: what a blank exceeds with chance α; what is missed with chance β; and what
    is known to one part in k. `note` says why one is NaN, or what had to be assumed."""

    note: str = ""

    def __str__(self) -> str:
        limits = (f"{name} limit {number(value, 4)}" for name, value in self._asdict().items())
        return f"{', '.join(limits).capitalize().replace('nan', 'NaN')}. {self.note}".strip()


def noted(note: str, *values: float) -> Limits:
    """Limits with a note. With no values they are undefined."""
    limits = Limits(*values or [math.nan] * 3)
    limits.note = note
    return limits


def require_chances(alpha: float, beta: float, k: float) -> None:
    """Refuse settings that define no limits."""
    for name, chance in (("alpha", alpha), ("beta", beta)):
        if not isinstance(chance, Real) or not 0 < float(chance) <= 0.5:
            raise InputError(
                f"{name}={chance!r} is not above 0 and at most 0.5. For 5%, give 0.05."
            )
    if not isinstance(k, Real) or not 1 < float(k) < math.inf:
        raise InputError(f"k={k!r} is not above 1. For an uncertainty of a third, give 3.")


def limits_under(curve: Curve, noise: AnyNoise, alpha: float, beta: float, k: float) -> Limits:
    """The limits for a result that has this noise."""
    require_chances(alpha, beta, k)
    zero = np.zeros(1)
    (blank,), ((blank_error,), (df,)) = curve.heights(zero), curve.spread(zero)
    if math.isnan(blank):
        return noted(
            f"The limits are measured from a blank, and the curve has no value at {curve.column} = 0. "
            "Fit a straight line to the lowest standards for them."
        )
    if math.isnan(blank_error + df) or curve.fit.aliased:
        return noted("The standards are too few to show the curve's error, so it has no limits.")
    steps, notes = own_units(curve.fit), []
    if isinstance(noise := floored(curve, noise), Floored):
        notes += ["Below the lowest standard, the noise is taken to be as it is there."]

    def size(x: Floats) -> Floats:
        return noise.at(x, undone(steps, curve.heights(x)))

    if np.isnan(size(zero)[0]):
        return noted("The fit does not say how noisy a blank is. Give its sigma= (--sigma).")
    top = curve.extent[1] if curve.extent and curve.extent[1] > 0 else None
    grid = np.r_[0.0, top * _SEARCH if top else _ANYWHERE]
    way = np.sign(curve.heights(np.array([top / 2 if top else 1.0]))[0] - blank)
    t_alpha, t_beta, t_both = -special.stdtrit(df, [alpha, beta, alpha / 2])
    critical = t_alpha * math.hypot(size(zero)[0], blank_error)

    def rise(x: Floats) -> Floats:
        return way * (curve.heights(x) - blank) - critical

    def precision(x: Floats) -> Floats:
        change = (rise(x * (1 + _SLOPE_STEP)) - rise(x * (1 - _SLOPE_STEP))) / (2 * _SLOPE_STEP)
        return change / k - t_both * np.hypot(size(x), curve.spread(x)[0])

    gaps = rise, lambda x: rise(x) - t_beta * np.hypot(size(x), blank_error), precision
    values = [_first_root(gap, grid) for gap in gaps]
    if any(map(math.isnan, values)):
        notes.append("A limit is NaN where the curve is too uncertain ever to reach it.")
    if top and any(value > top for value in values):
        notes.append("A limit lies above the highest standard, where the curve was not tested.")
    return noted(" ".join(notes), *values)


def _first_root(gap: Callable[[Floats], Floats], grid: Floats) -> float:
    """The least x at which `gap` is no longer negative."""
    with np.errstate(all="ignore"):
        reached = np.flatnonzero(gap(grid) >= 0)[:1]
        if not len(reached) or not reached[0]:
            return 0.0 if len(reached) else math.nan
        return float(root_between(gap, grid[reached - 1], grid[reached])[0])
