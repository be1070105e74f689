"""York regression: minimises S = Σ w·r²/v, where each row has errors of its own.

S can have several minima. For a line, one pass finds it in every direction of a grid, and Newton's
method follows each dip to its bottom. With more predictors it starts from the fit with typical errors,
and then from any rivals that `basins` finds. The unknowns are a level and a normal, so x and y are
treated alike.
"""

import math
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leastwise.covariance.scoring import roots_of
from leastwise.estimators.tls import adjustment
from leastwise.estimators.tls.adjustment import Adjusted, Errors, Extent
from leastwise.estimators.tls.basins import PLAIN, obscurity, rivals
from leastwise.estimators.tls.deming import best_direction
from leastwise.estimators.tls.descent import Cloud
from leastwise.estimators.tls.errormodel import (
    NOT_UNIQUE,
    VERTICAL,
    ErrorModel,
    Optimum,
    independent_inverse,
    rounding_of,
)
from leastwise.kernels.arrays import Floats
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING
from leastwise.linalg.summary import summarise
from leastwise.results.solution import Solution
from leastwise.rows.block import Pass, Source, by_field
from leastwise.support.errors import InputError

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
# The rows that rivals are sought on: enough to show the shape of S, and few enough to stay in cache.
_SAMPLE_ROWS, _ROWS_PER_TERM = 512, 16


class _Minimum(NamedTuple):
    value: float
    plane: Floats
    curvature: float
    size: float  # Of the terms that cancel in r, in the units of √S.
    converged: bool = True


@dataclass(frozen=True)
class York(ErrorModel):
    """Some size is the name of a per-row option."""

    kind, title = "york", "York regression"
    no_update = (
        "A fit with errors for each row cannot be updated: the old rows' weights change with the "
        "slopes. Fit all the rows at once."
    )

    def solve(self, source: Source) -> Solution:
        schema = source.schema
        sizes = self.sizes(schema)
        source = source.keeping()
        factor = summarise(source)
        moments = factor.moments
        inverse, blur = independent_inverse(factor)
        spreads = moments.norms / math.sqrt(moments.tally.weight)
        spreads[spreads == 0] = spreads.max()
        errors = Errors(sizes, self.rho, moments.origin, moments.mean, spreads)
        read = partial(adjustment.read_extent, errors=errors)
        extent = source.run(Pass(read, adjustment.merge_extents))
        if schema.intercept:  # Measured from elsewhere, one very precise row would swamp the sums.
            errors = errors._replace(mean=errors.mean + extent.precision[1:] / extent.precision[0])
        # Products of nearly dependent columns would lose Newton's step, so those are whitened.
        if inverse.amplification > GRAM_AMPLIFICATION:
            whitening = inverse.root / spreads[:-1, None]
            errors = errors._replace(axes=linalg.block_diag(1.0, whitening, 1 / spreads[-1]))
        if moments.predictors == 1:
            starts = _dips(source, errors, _grid(extent.highest, source.rows))
            best = _lowest([_descend(source, errors, start) for start in starts], spreads)
            adjusted = _adjusted(source, errors, best)
        else:
            typical = best_direction(moments, inverse, np.diag(np.sqrt(extent.variances)))
            first = _descend(source, errors, np.r_[0.0, typical.normal])
            best, adjusted = _search(source, errors, first, extent, moments.tally.rows)
        if abs(best.plane[-1]) * spreads[-1] * best.curvature <= min(blur, _TIE):
            raise InputError(VERTICAL)
        optimum = _optimum(adjusted, errors, best, inverse.amplification)
        return self.solution(factor, inverse.norms, optimum)._replace(moments=None)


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
    return np.concatenate([-slopes[::-1], slopes])


def _dips(source: Source, errors: Errors, slopes: Floats) -> list[Floats]:
    """The lines that are no worse than their neighbours. The steepest two are neighbours too."""
    normals = np.column_stack([-slopes, np.ones(len(slopes))]) / np.hypot(slopes, 1.0)[:, None]
    normals /= errors.spreads
    read = partial(adjustment.read_scan, errors=errors, normals=normals)
    weight, first, second = source.run(Pass(read, add))
    levels = -first / weight if source.schema.intercept else np.zeros(len(slopes))
    values = second + levels * first
    dips = np.flatnonzero((values <= np.roll(values, 1)) & (values <= np.roll(values, -1)))
    planes = np.column_stack([levels, normals])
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


def _search(
    source: Source, errors: Errors, first: _Minimum, extent: Extent, rows: int
) -> tuple[_Minimum, Adjusted]:
    """The lowest of `first` and its rivals."""
    spreads, intercept = errors.spreads, source.schema.intercept
    adjusted = _adjusted(source, errors, first) if first.converged else None
    if adjusted and obscurity(adjusted, first.plane[1:]) < PLAIN:
        return _lowest([first], spreads), adjusted
    wanted = max(_SAMPLE_ROWS, _ROWS_PER_TERM * len(spreads))
    sampled, rate = rows > wanted, wanted / extent.influence / 2
    base = wanted / rows / 2 if sampled else 1.0
    read = partial(adjustment.read_sample, errors=errors, base=base, rate=rate)
    drawn = np.vstack(source.run(Pass(read, add)))
    points, variances = np.hsplit(drawn[:, 1:], 2)
    ones = np.ones((len(drawn), int(intercept)))
    cloud = Cloud(np.hstack([ones, points]), np.hstack([0 * ones, variances]), drawn[:, 0].copy())
    units, free = np.r_[1.0, spreads], slice(1 - intercept, None)
    minima = [first]
    for rival in rivals(cloud, (first.plane * units)[free], intercept, sampled):
        start = np.zeros(len(units))
        start[free] = rival
        minima.append(_descend(source, errors, start / units))
    best = _lowest(minima, spreads)
    return best, adjusted if adjusted and best is first else _adjusted(source, errors, best)


def _descend(source: Source, errors: Errors, plane: Floats) -> _Minimum:
    """Newton's method, with the normal's largest entry held fixed, and bad steps halved."""
    ceiling, step = math.inf, np.zeros(len(plane))
    frame, entries = errors.axes, np.arange(1 - source.schema.intercept, len(plane))
    for _ in range(_MOST_PASSES):
        trial = plane + step
        largest = np.abs(trial[1:] * errors.spreads)
        trial /= largest.max()
        if frame is not None:
            largest = np.abs(linalg.solve_triangular(frame, trial, check_finite=False)[1:])
        read = partial(adjustment.read_derivatives, errors=errors, plane=trial)
        value, gradient, hessian, information = source.run(Pass(read, by_field()))
        if not value <= ceiling:
            step /= 2
            continue
        plane, step = trial, np.zeros(len(plane))
        free = entries[entries != 1 + largest.argmax()]
        square = free[:, None], free
        try:
            curvatures, axes = linalg.eigh(hessian[square], information[square])
        except ValueError:  # LinAlgError is one too.
            break
        # Dividing by the curvature's size goes downhill from a ridge as well.
        pull, bend = axes.T @ gradient[free], np.maximum(np.abs(curvatures), _TIE)
        step[free] = -axes @ (pull / bend)
        if frame is not None:
            back = np.linalg.inv(frame)
            step, information = frame @ step, back.T @ information @ back
        size = math.sqrt(plane**2 @ np.diag(information) + value)
        flattest, rounding = min(float(bend.min()), 1.0), ROUNDING * len(plane) * size
        if pull @ (pull / bend) <= _LAST_GAIN * value * flattest**2 + rounding**2 / flattest:
            return _Minimum(value, plane + step, min(float(curvatures[0]), 1.0), size)
        ceiling = (math.sqrt(value) + rounding) ** 2 * (1 + _TIE)
    return _Minimum(ceiling, plane, 0.0, 0.0, converged=False)


def _lowest(minima: list[_Minimum], spreads: Floats) -> _Minimum:
    """The best minimum, if it stands alone."""
    best = min(minima, key=lambda minimum: minimum.value)
    if not best.converged:
        raise InputError(
            "The fit did not converge. The predictors may be nearly collinear, or their errors as "
            "large as their spread. Remove some predictors, or check the sizes of the errors."
        )
    for other in minima:
        ours, theirs = best.plane[1:] * spreads, other.plane[1:] * spreads
        apart = min(np.abs(ours - theirs).max(), np.abs(ours + theirs).max()) > _SAME_PLANE
        if best.curvature <= _TIE or (apart and other.value <= best.value * (1 + _TIE)):
            raise InputError(NOT_UNIQUE)
    return best


def _adjusted(source: Source, errors: Errors, minimum: _Minimum) -> Adjusted:
    plane, centred = minimum.plane, source.schema.intercept
    read = partial(adjustment.read_adjusted, errors=errors, plane=plane, centred=centred)
    return source.run(Pass(read, adjustment.merge_adjusted))


def _root_of(products: Floats) -> Floats:
    """F with FᵀF equal to the products, in any units."""
    sizes = np.sqrt(np.maximum(np.diag(products), 0.0))
    units = np.where(sizes > 0, sizes, 1.0)
    return roots_of((products / units / units[:, None])[None])[0] * sizes


def _optimum(adjusted: Adjusted, errors: Errors, best: _Minimum, amplification: float) -> Optimum:
    points, residual = adjusted.moments, math.sqrt(adjusted.value)
    plane, unit = best.plane / best.plane[-1], abs(best.plane[-1])
    centre = (points.origin + points.mean)[:-1]
    return Optimum(
        slopes=-plane[1:-1],
        residual=residual,
        observed=adjusted.observed,
        factor=points.triangle * unit,
        mean=errors.mean + np.append(centre, -plane[0] - plane[1:-1] @ centre),
        weight=points.tally.weight * unit**2,
        noise=_root_of(adjusted.noise) * unit,
        rounding=rounding_of(best.size, residual, amplification, best.curvature),
    )
