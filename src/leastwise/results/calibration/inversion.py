"""The x for each reading, with its interval and with what is to be said about it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from leastwise.data.converting import as_array
from leastwise.data.formula.inverse import undo, undone
from leastwise.data.frames import as_column
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.calibration.branches import Branches
from leastwise.results.calibration.curve import Curve
from leastwise.results.calibration.fieller import fieller, line_at
from leastwise.results.calibration.noise import AnyNoise, Noise
from leastwise.results.distributions import require_level
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError, warn

_ROUNDING = 1e-10  # Of the standards' range: a root this near its end is still within it.
_OUTSIDE = "Some readings lie outside the standards, where the curve was not tested."
# Each flag with its warning, the gravest first.
FLAGS = {
    "no reading": "",
    "no curve": "The standards do not determine the curve, so x is NaN.",
    "no root": "Some readings are beyond all that the fitted curve can give, so their x is NaN.",
    "two roots": "The curve turns, and meets some readings more than once, so their x is NaN.",
    "below the standards": _OUTSIDE,
    "above the standards": _OUTSIDE,
    "no weight": "The fit's weights or sigma is not a positive number at some readings, so they "
    "have no interval. Give their weights= or sigma= (--weights, --sigma).",
    "no interval": "The fit has no standard errors, so x has no interval.",
    "unbounded": "The slope is not distinguishable from zero at this level, so x is not bounded.",
}


class _Ends(NamedTuple):
    x: float | Floats
    low: float | Floats
    high: float | Floats


class Inversion(_Ends):
    """The x that would give a reading, and the ends of its interval.

    `flags` has a few words for each reading, such as "above the standards" or "no root", and is
    empty for one that needs none.
    """

    flags: Any = ""


def located(curve: Curve, responses: Floats) -> tuple[Floats, Array]:
    """The x of each value of the response's term, and how many it has."""
    if curve.is_line:
        x = undone(curve.steps, line_at(curve.fit, curve.errors, responses)[0])
        return x, np.isfinite(x).astype(int)
    return Branches(curve).roots(responses)


def read_back(curve: Curve, readings: Floats, noise: AnyNoise, level: float) -> Inversion:
    """A vector of readings as x. Nothing is refused or warned of: the flags tell it all."""
    require_level(level)
    responses = curve.as_response(readings)
    x, roots = located(curve, responses)
    sizes = noise.at(x, readings)
    if curve.is_line:
        found = fieller(curve.fit, curve.errors, responses, sizes, level)
        _, low, high = undo(curve.steps, *found)
        unbounded = np.isinf(found[1])
    else:
        low, high = Branches(curve).ends(x, responses, sizes, level)
        unbounded = np.isinf(low) | np.isinf(high)
    undetermined = np.full(len(x), bool(curve.fit.aliased))
    x, low, high = np.where(undetermined, np.nan, [x, low, high])
    least, most = curve.extent or (-np.inf, np.inf)
    slack, known = _ROUNDING * (most - least), np.isfinite(x)
    asked = ~np.isnan(readings) & ~undetermined
    weightless = np.isnan(sizes) & np.isfinite(curve.errors.scale[0])
    raised = [
        np.isnan(readings),
        undetermined,
        asked & (roots == 0),
        asked & (roots > 1),
        x < least - slack,
        x > most + slack,
        known & weightless,
        known & ~weightless & np.isnan(low),
        known & unbounded,
    ]
    result = Inversion(x, low, high)
    result.flags = joined_flags(dict(zip(FLAGS, raised, strict=True)))
    return result


def joined_flags(raised: dict[str, Array]) -> Array:
    """For each row, the names of the flags that it raised."""
    codes, places = np.unique(
        sum(own.astype(int) << n for n, own in enumerate(raised.values())), return_inverse=True
    )
    texts = ["; ".join(flag for n, flag in enumerate(raised) if code >> n & 1) for code in codes]
    return np.array(texts, object)[places]


def inversion(
    fit: Statistics, y: ArrayLike, options: dict[str, Any], replicates: Any, level: float
) -> Inversion:
    """The x for each reading, in the shape that they were given, with a warning of any flags."""
    curve, given = Curve(fit, "invert"), as_array("y", y)
    column = as_column("y", given.reshape(-1))
    if column.kind == "label":
        raise InputError("y must hold numbers: the readings to turn into x.")
    readings = column.floats()
    _require_defined(curve, readings)
    replicates = np.ravel(replicates) if np.ndim(replicates) > 1 else replicates
    found = read_back(curve, readings, Noise(curve, options, replicates, readings.shape), level)
    raised = {flag for flags in set(found.flags) for flag in flags.split("; ")}
    if text := " ".join(dict.fromkeys(FLAGS[flag] for flag in FLAGS if flag in raised)).strip():
        warn(text)
    result = Inversion(*(np.reshape(values, given.shape)[()] for values in found))
    result.flags = found.flags.reshape(given.shape)[()]
    return result


def _require_defined(curve: Curve, readings: Floats) -> None:
    if np.isinf(readings).any():
        raise InputError("A reading is infinite. Correct it, or mark it as missing (NaN).")
    undefined = readings[np.isfinite(readings) & np.isnan(curve.as_response(readings))]
    if len(undefined) and curve.design is not None:
        name, node = curve.design.formula.responses[0]
        raise InputError(
            f"{name!r} is infinite or undefined for the reading {undefined[0]:g}. Give readings in "
            f"the units of {node.columns()[0]!r}, and leave out this one."
        )
