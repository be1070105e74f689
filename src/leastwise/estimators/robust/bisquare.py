"""The MM estimate (Yohai 1987), with the constants of R's lmrob.

The S-estimate is the plane with the least scale s, where Σ ρ(r / 1.548s) = (n - p)/2. It survives
junk in up to half the rows, and wastes most of the good ones. From there, and with that scale held,
Σ ρ(r / 4.685s) is brought down to its nearest minimum, which has 95% of the efficiency of least squares.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.robust.kernels import EARLIER_LOSS, LOSS, PULLS
from leastwise.estimators.robust.sample import draw_sample
from leastwise.estimators.robust.search import find_starts
from leastwise.estimators.robust.sums import (
    COLLAPSE,
    STATIONARY,
    Optimum,
    Sums,
    no_convergence,
    sums_pass,
    working_rows,
)
from leastwise.estimators.robust.weights import Reweighted, Weigher, reweighted_fit
from leastwise.kernels.arrays import Floats
from leastwise.linalg.coordinates import Coordinates, coordinates_of
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Source
from leastwise.rows.residuals import Plane

# Cutoffs, in standard deviations of normal noise: where the mean of ρ is ½, and for 95% efficiency.
SCALE_CUTOFF, CUTOFF = 1.54764, 4.685061
_MOST_STEPS, _MOST_ROUNDS = 2000, 20
_LEAST_DAMPING = 1 / 64
_LOSS_ROUNDING = 1e-13
_RIDGE = 1e-13  # Holds still a direction in which no row has weight.
# In cutoffs, and in their logarithm. A longer step might leap to another minimum.
_LONGEST_STEP = 0.5


class _Descent(NamedTuple):
    """Where a descent ended. There are no `sums` if the cutoff collapsed on the way."""

    point: Floats
    cutoff: float
    sums: Sums | None


def _newton_step(sums: Sums, nobs: int) -> Floats | None:
    """In cutoffs, or None if the loss does not curve upwards in every direction."""
    terms = len(sums.gradient)
    curvature = sums.products[:terms, :terms] + _RIDGE * nobs * np.eye(terms)
    _, step, failure = lapack.dposv(curvature, sums.gradient)
    return None if failure else step


def _descend(
    rows: Source, point: Floats, cutoff: float, nobs: int, target: float | None = None
) -> _Descent:
    """Newton's method on Σρ. With a `target`, the cutoff moves too, so as to keep Σρ at that.

    A step that fails is damped towards one of reweighted least squares, which always goes down.
    """
    damping, first = 0.0, cutoff
    sums = rows.run(sums_pass(point, cutoff, huber=False))
    for _ in range(_MOST_STEPS):
        step, loss = _newton_step(sums, nobs), sums.totals[LOSS]
        if step is not None and (damping == 1 or np.linalg.norm(step) <= _LONGEST_STEP):
            # ρ' is 6ψ, so the step should lower the loss by 3·gradient·step.
            excess = 0.0 if target is None else loss - 3 * sums.gradient @ step - target
            growth = excess / max(6 * sums.totals[PULLS], abs(excess) / _LONGEST_STEP, 1e-300)
            new = _Descent(point + cutoff * step, cutoff * math.exp(growth), sums)
            if max(np.linalg.norm(sums.gradient), abs(excess)) <= STATIONARY * nobs and (
                not damping or np.linalg.norm(step) < STATIONARY**2
            ):
                return new
            if new.cutoff < COLLAPSE * first:
                return new._replace(sums=None)
            less = damping / 4 if damping > _LEAST_DAMPING else 0.0
            after = rows.run(sums_pass(new.point, new.cutoff, False, less, earlier=cutoff))
            if damping == 1 or after.totals[EARLIER_LOSS] <= loss + _LOSS_ROUNDING * nobs:
                point, cutoff, sums, damping = new.point, new.cutoff, after, less
                continue
        damping = min(max(4 * damping, _LEAST_DAMPING), 1.0)
        sums = rows.run(sums_pass(point, cutoff, False, damping))
    raise no_convergence()


class _Minimum(NamedTuple):
    """A minimum of the scale, as a point in the coordinates about a plane."""

    rows: Source
    axes: Coordinates
    plane: Plane
    descent: _Descent


def _holds_most_rows(near: Reweighted, nobs: int, target: float) -> bool:
    """Whether over half the rows lie on its plane, and more than any plane could pass through."""
    held, terms = near.factor.moments.tally.nobs, nobs - 2 * target
    return near.is_exact and (held > max(nobs / 2, terms) or nobs - held <= target)


def _least_scale(source: Source, start: Weigher, nobs: int, target: float) -> _Minimum | Weigher:
    """The minimum near a start, or the weigher of an exact fit."""
    for _ in range(_MOST_ROUNDS):
        near = reweighted_fit(source, start)
        if _holds_most_rows(near, nobs, target):
            return near.on_plane()
        moments, size = near.factor.moments, math.sqrt(near.factor.moments.tally.nobs)
        axes = coordinates_of(moments, near.factor.basis().inverse, source.schema, size)
        rows = working_rows(source, axes, near.plane)
        descent = _descend(rows, np.zeros(axes.terms), start.cutoff, nobs, target)
        if descent.sums is not None:
            return _Minimum(rows, axes, near.plane, descent)
        start = Weigher(axes.moved(near.plane, descent.point[None]), descent.cutoff)
    raise no_convergence()


def mm_optimum(source: Source, errors: Uncertainty, nobs: int, rank: int) -> Optimum:
    """The MM estimate. `errors` are those of least squares, for the rows' leverage."""
    target, minima = (nobs - rank) / 2, list[_Minimum]()
    starts = find_starts(draw_sample(source, errors, nobs, rank), source.schema, target / nobs)
    if starts.exact and _holds_most_rows(
        near := reweighted_fit(source, starts.exact), nobs, target
    ):
        return Optimum(near.on_plane(), 0.0, None)
    for start in starts.rivals:
        if isinstance(found := _least_scale(source, start, nobs, target), Weigher):
            return Optimum(found, 0.0, None)
        minima = [min([*minima, found], key=lambda minimum: minimum.descent.cutoff)]
    rows, axes, plane, (point, cutoff, _) = minima[0]
    scale = cutoff / SCALE_CUTOFF
    point, cutoff, sums = _descend(rows, point, CUTOFF * scale, nobs)
    return Optimum(Weigher(axes.moved(plane, point[None]), cutoff), scale, sums)
