"""Errors of a Deming fit that hold under unequal noise: H⁻¹ · Σ uuᵀ/(1 - h)² · H⁻¹.

A row's score is u = w·(r/v)·(1, x̂), and h is the leverage of its adjusted point x̂. So the middle is
HC3's, for least squares on the adjusted points. But part of their spread is noise, and the curvature
H of the sum is less than theirs by that part. The result is close to the jackknife's, in one pass.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import sandwich
from leastwise.kernels.arrays import Floats
from leastwise.results.solution import Solution
from leastwise.rows.block import Block, Source, Weighting
from leastwise.rows.panel import chunks
from leastwise.rows.views import View


class Adjustment(NamedTuple):
    """How rows are moved onto a plane, when they all have the error covariance SᵀS."""

    root: Floats  # S
    normal: Floats  # Scaled so that ‖S normal‖ = 1: it gives each row's miss r/√v.
    deviation: float  # √v

    @property
    def pull(self) -> Floats:
        """x - x̂, for a miss of one."""
        return (self.root.T @ (self.root @ self.normal))[:-1]

    @property
    def remaining(self) -> Floats:
        """A root of the covariance of the errors that are left in x̂."""
        return self.root[:, :-1] - np.outer(self.root @ self.normal, self.pull)


def adjustment_to(slopes: Floats, root: Floats) -> Adjustment:
    """For the plane with these slopes."""
    normal = np.append(-slopes, 1.0)
    deviation = math.hypot(*(root @ normal))
    return Adjustment(root, normal / deviation, deviation)


def _adjusted(block: Block, centre: tuple[Floats, Floats], adjustment: Adjustment) -> Block:
    """The centred x̂, and the miss in place of y."""
    normal, pull = adjustment.normal, adjustment.pull[:, None]
    points, loss = np.empty((len(normal), block.rows)), np.empty(block.rows)
    for rows, weights, columns in chunks(block, centre=centre):
        loss[rows], points[-1, rows] = weights, normal @ columns
        np.subtract(columns[:-1], pull * points[-1, rows], out=points[:-1, rows])
    return Block((points.T,), block.rows, block.start, Weighting(loss, counts=block.counts))


def _misses(block: Block, residual: float) -> Floats:
    return np.asarray(block.pieces[0])[:, -1:] / residual


def with_robust_errors(solution: Solution, source: Source, root: Floats) -> Solution:
    """The fit of this source, with the sandwich in place of York's errors. `root` is S."""
    york, residual = solution.uncertainty, float(solution.residual[0])
    if york is None or not residual:
        return solution
    adjustment = adjustment_to(solution.plane.slopes[0], root)
    zeros, deviation = np.zeros_like(york.origin), adjustment.deviation
    # York's bread has the weights w/v, and the rows have w.
    bread = york._replace(
        origin=zeros,
        mean=zeros,
        level_root=york.level_root / deviation,
        inverse=york.inverse._replace(norms=york.inverse.norms * deviation),
    )
    points = View(
        source, partial(_adjusted, centre=(york.origin, york.mean), adjustment=adjustment)
    )
    influence = partial(_misses, residual=residual)
    found, notes = sandwich(bread, influence, "hc3", 0, points, solution.tally.nobs, solution.rank)
    assert found.middle is not None
    if not found.middle.any():  # The rows are on the plane, and the residual is only rounding.
        return solution
    noise = bread.whiten(0.0, adjustment.remaining.T) * residual
    curvature = np.eye(len(noise)) - noise @ noise.T
    errors = york._replace(
        scale=np.array([residual]),
        label="HC3, at the adjusted points",
        middle=np.ascontiguousarray(found.middle @ np.linalg.inv(curvature)),
        blind=found.blind,
        resolution=found.resolution,
        unsupported=found.unsupported,
    )
    return solution._replace(uncertainty=errors, notes=(*solution.notes, *notes))
