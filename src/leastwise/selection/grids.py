"""The values of α at which a path of penalties is traced, if none are given."""

import math

import numpy as np

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.bounded.forms import Form
from leastwise.linalg.bounded.penalty import Rates
from leastwise.linalg.bounded.tracing import Tracer
from leastwise.support.errors import InputError

POINTS = 100
_LEAST_PER_DECADE, _RIDGE_PER_DECADE = 20, 5
# How far down the path goes, as in glmnet: with fewer rows than columns, its end would interpolate.
_TALL_DEPTH, _WIDE_DEPTH = 1e-4, 1e-2
# On a unit column, a squared penalty this large leaves no slope, and one this small is light.
_HEAVY_RIDGE, _LIGHT_RIDGE = 1e3, 0.1
_PULL_ROUNDING = 32 * EPSILON


def _first_urges(form: Form, rates: Rates, target: int) -> Floats:
    """How hard each column is pulled while only the unpenalised slopes are fitted."""
    costly, rest = rates.absolute > 0, rates.rest
    pinned = rates._replace(
        low=np.where(costly, rest, rates.low), high=np.where(costly, rest, rates.high)
    )
    trace = Tracer(form, pinned, target).follow(np.zeros(1))
    urges, _ = rates.urges(form.pulls(target, *trace)[0], rest, 0.0)
    return np.where(costly, np.maximum(urges, 0.0), 0.0)


def _ends(form: Form, rates: Rates, target: int, depth: float) -> tuple[float, float] | None:
    """The α at which the first term enters, and one that is light on every column, whatever its
    units. None if no α would change anything."""
    movable = rates.low < rates.high
    absolute, squared = rates.absolute[movable], rates.squared[movable]
    with np.errstate(divide="ignore", over="ignore"):
        light = _LIGHT_RIDGE / squared.max(initial=0.0)
        if not absolute.any():
            least = squared[squared > 0].min(initial=np.inf)
            return (_HEAVY_RIDGE / least, light * depth) if squared.any() else None
        urges = _first_urges(form, rates, target)
        if not (entering := urges > _PULL_ROUNDING).any():
            return None
        costs = rates.absolute + rates.squared * np.abs(rates.rest)
        first = ((urges[entering] + _PULL_ROUNDING) / costs[entering]).max()
        return first, min(depth * min(first, urges.max() / absolute.max()), light)


def default_grid(form: Form, rates: list[Rates], rows: int) -> Floats:
    """Falling values of α, evenly spaced in their logarithm, that serve every target's rates."""
    depth = _TALL_DEPTH if rows > form.predictors else _WIDE_DEPTH
    ends = [found for t, own in enumerate(rates) if (found := _ends(form, own, t, depth))]
    first, last = (np.max(ends), np.min(ends)) if ends else (1.0, depth)
    if not 1e-280 < last < first < 1e280:
        raise InputError(
            "In these units the best alpha may lie beyond the range of float64. Rescale X and y."
        )
    decades = math.log10(first) - math.log10(last)
    if any(own.absolute.any() for own in rates):
        return np.geomspace(first, last, max(POINTS, math.ceil(decades * _LEAST_PER_DECADE)))
    return np.geomspace(first, last, math.ceil(decades * _RIDGE_PER_DECADE))
