"""York regression: minimises S = Σ w·r²/v, where each row has errors of its own.

S can have several minima. For a line, one pass finds it in every direction of a grid, and Newton's
method follows each dip to its bottom. With more predictors it starts from least squares and from
the fit with typical errors. The unknowns are a level and a normal, so x and y are treated alike.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leastwise.errors import InputError
from leastwise.passes.adjustment import (
    Errors,
    adjusted_pass,
    derivatives_pass,
    extent_pass,
    scan_pass,
)
from leastwise.passes.block import Floats, Source
from leastwise.passes.moments import Moments
from leastwise.passes.survey import MEAN
from leastwise.solvers.conditioning import ROUNDING
from leastwise.solvers.errormodel import (
    NOT_UNIQUE,
    VERTICAL,
    ErrorModel,
    Optimum,
    independent_inverse,
    rounding_of,
)
from leastwise.solvers.measure import measure
from leastwise.solvers.solution import Solution
from leastwise.solvers.tls import best_direction

# With fixed weights S has one minimum, so a grid need only follow the weights. A row's weight
# turns over within about one unit of log|slope| around σy/σx, or √(1 - ρ²) units if correlated.
_LOG_STEP, _LOG_MARGIN = 0.4, 1.5
# Directions spread evenly as the data sees them, and the cap on those that follow the weights.
_EVEN_DIRECTIONS, _MOST_DIRECTIONS = 16, 4096
# Under this many rows, a grid up to `_FINEST` times finer costs less than a pass's overhead.
_CHEAP_ROWS, _FINEST = 16_384, 16
# Past this many, dips are the rounding of a flat S.
_MOST_DIPS = 8
# Newton's method needs under ten passes from a dip; the rest is for halved steps from afar.
_MOST_PASSES = 200
# A step that gains this share of S is of relative size 1e-7, and leaves its square as the error.
_LAST_GAIN = 1e-14
# Sums of squares within this share of each other are equal, and curvature below it is none.
_TIE = 1e-11
# Normals that differ by less than this are one minimum, reached twice.
_SAME_PLANE = 1e-5


class _Minimum(NamedTuple):
    value: float
    plane: Floats
    curvature: float
    size: float  # Of the terms that cancel in r, in the units of √S.


@dataclass(frozen=True)
class York(ErrorModel):
    """Some size is the name of a per-row option."""

    @property
    def title(self) -> str:
        return "York regression"

    def update(self, earlier: Solution, source: Source) -> Solution:
        raise InputError(
            "A fit with errors for each row cannot be updated: the old rows' weights change with "
            "the slopes. Fit all the rows at once."
        )

    def solve(self, source: Source) -> Solution:
        schema = source.schema
        sizes = self.sizes(schema)
        source = source.keeping()
        moments, inverse = measure(source)
        inverse, blur = independent_inverse(moments, inverse, schema)
        spreads = moments.norms / math.sqrt(moments.tally.weight)
        spreads[spreads == 0] = spreads.max()
        errors = Errors(sizes, self.rho, moments.origin, moments.mean)
        extent = source.run(extent_pass(errors, spreads))
        if schema.intercept:  # Measured from elsewhere, one very precise row would swamp the sums.
            errors = errors._replace(mean=errors.mean + extent.precision[1:] / extent.precision[0])
        if moments.predictors == 1:
            starts = _dips(source, errors, _grid(extent.highest, source.rows), spreads)
        else:
            roots = np.diag(np.sqrt(extent.variances)), np.diag(np.eye(len(sizes))[-1])
            starts = [np.r_[0.0, best_direction(moments, inverse, root).normal] for root in roots]
        best = _lowest([_descend(source, errors, start, spreads) for start in starts], spreads)
        if abs(best.plane[-1]) * spreads[-1] * best.curvature <= min(blur, _TIE):
            raise InputError(VERTICAL)
        optimum = _optimum(source, errors, best, inverse.amplification)
        solution = self.solution(_moved(moments, optimum.mean), schema, optimum)
        return solution._replace(moments=None)


def _grid(highest: Floats, rows: int) -> Floats:
    """The slopes to try, in order, for columns of unit spread."""
    fineness = min(max(_CHEAP_ROWS // rows, 1), _FINEST)
    count = _EVEN_DIRECTIONS * fineness // 2
    slopes = np.tan((np.arange(count) + 0.5) * (math.pi / 2 / count))
    if highest[0] > 0:
        low = -math.log(highest[1]) / 2 - _LOG_MARGIN
        high = math.log(highest[0]) / 2 + _LOG_MARGIN
        step = _LOG_STEP * math.sqrt(max(1 - highest[2], ROUNDING)) / fineness
        count = min(math.ceil((high - low) / step), _MOST_DIRECTIONS // 2)
        slopes = np.union1d(slopes, np.exp(np.linspace(low, high, count)))
    return np.r_[-slopes[::-1], slopes]


def _dips(source: Source, errors: Errors, slopes: Floats, spreads: Floats) -> list[Floats]:
    """The lines that are no worse than their neighbours. The steepest two are neighbours too."""
    normals = np.column_stack([-slopes, np.ones(len(slopes))]) / np.hypot(slopes, 1.0)[:, None]
    weight, first, second = source.run(scan_pass(errors, normals / spreads))
    levels = -first / weight * source.schema.intercept
    values = second + levels * first
    dips = np.flatnonzero((values <= np.roll(values, 1)) & (values <= np.roll(values, -1)))
    planes = np.column_stack([levels, normals / spreads])
    lowest, angles = dips[np.argsort(values[dips])][:_MOST_DIPS], np.arctan(slopes)
    return [_bottom(angles, values, planes, k) for k in lowest.tolist()]


def _bottom(angles: Floats, values: Floats, planes: Floats, k: int) -> Floats:
    """The lowest line of a parabola through dip k and its neighbours, which saves a Newton step."""
    if not 0 < k < len(angles) - 1:
        return planes[k]
    left, right = np.diff(angles[k - 1 : k + 2])
    fall, rise = (values[k - 1] - values[k]) * right, (values[k + 1] - values[k]) * left
    if not (left and right and 0 < fall + rise < math.inf):
        return planes[k]
    shift = (fall * right - rise * left) / (fall + rise) / 2
    side, share = (k + 1, shift / right) if shift > 0 else (k - 1, -shift / left)
    return planes[k] + share * (planes[side] - planes[k])


def _descend(source: Source, errors: Errors, plane: Floats, spreads: Floats) -> _Minimum:
    """Newton's method, with the normal's largest entry held fixed, and bad steps halved."""
    ceiling, step = math.inf, np.zeros(len(plane))
    for _ in range(_MOST_PASSES):
        trial = plane + step
        largest = np.abs(trial[1:] * spreads)
        trial /= largest.max()
        value, gradient, hessian, information = source.run(derivatives_pass(errors, trial))
        if not value <= ceiling:
            step /= 2
            continue
        plane, step = trial, np.zeros(len(plane))
        free = np.delete(np.arange(len(plane)), 1 + largest.argmax())[1 - source.schema.intercept :]
        square = np.ix_(free, free)
        try:
            curvatures, axes = linalg.eigh(hessian[square], information[square])
        except ValueError:  # LinAlgError is one too.
            break
        # Dividing by the curvature's size goes downhill from a ridge as well.
        pull, bend = axes.T @ gradient[free], np.maximum(np.abs(curvatures), _TIE)
        step[free] = -axes @ (pull / bend)
        size = math.sqrt(plane**2 @ np.diag(information) + value)
        flattest, rounding = min(float(bend.min()), 1.0), ROUNDING * len(plane) * size
        if pull @ (pull / bend) <= _LAST_GAIN * value * flattest**2 + rounding**2 / flattest:
            return _Minimum(value, plane + step, min(float(curvatures[0]), 1.0), size)
        ceiling = (math.sqrt(value) + rounding) ** 2 * (1 + _TIE)
    raise InputError(
        "The fit did not converge. The predictors may be nearly collinear, or their errors as "
        "large as their spread. Remove some predictors, or check the sizes of the errors."
    )


def _lowest(minima: list[_Minimum], spreads: Floats) -> _Minimum:
    """The best minimum, if it stands alone."""
    best = min(minima, key=lambda minimum: minimum.value)
    for other in minima:
        ours, theirs = best.plane[1:] * spreads, other.plane[1:] * spreads
        apart = min(np.abs(ours - theirs).max(), np.abs(ours + theirs).max()) > _SAME_PLANE
        if best.curvature <= _TIE or (apart and other.value <= best.value * (1 + _TIE)):
            raise InputError(NOT_UNIQUE)
    return best


def _optimum(source: Source, errors: Errors, best: _Minimum, amplification: float) -> Optimum:
    centred, unit = source.schema.intercept, abs(best.plane[-1])
    adjusted, noise, (weight, first, second), value = source.run(
        adjusted_pass(errors, best.plane, centred)
    )
    plane = best.plane / best.plane[-1]
    centre = (adjusted.origin + adjusted.mean)[:-1]
    variation = math.nan
    if math.isfinite(weight):
        variation = math.sqrt(max(second - centred * first * (first / weight), 0.0))
    return Optimum(
        slopes=-plane[1:-1],
        residual=math.sqrt(value),
        variation=variation,
        factor=adjusted.triangle * unit,
        mean=errors.mean + np.r_[centre, -plane[0] - plane[1:-1] @ centre],
        weight=adjusted.tally.weight * unit**2,
        noise=np.sqrt(np.maximum(noise, 0.0)) * unit,
        rounding=rounding_of(best.size, math.sqrt(value), amplification, best.curvature),
    )


def _moved(moments: Moments, mean: Floats) -> Moments:
    survey = moments.survey.copy()
    survey[MEAN] = mean
    return moments._replace(survey=survey)
