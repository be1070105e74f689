"""The objective of scikit-learn's HuberRegressor, in which weights repeat rows:

    Σ weight·(σ + σ·H(r/σ)) + α‖w‖²,    H(u) = u² within ±ε, and 2ε|u| - ε² beyond.

It is 2ε times the F of `huber`, with the cutoff εσ, the target Σweight/ε² and the penalty α/ε.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from leastwise.estimators.robust.huber import Problem, huber_optimum
from leastwise.estimators.robust.sums import COLLAPSE, STATIONARY, Optimum
from leastwise.estimators.robust.weights import Weigher
from leastwise.fitting.finish import finish
from leastwise.linalg.accuracy import Answer, with_intercept
from leastwise.linalg.conditioning import level_root
from leastwise.linalg.coordinates import Coordinates, coordinates_of
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.planes import coefficients, plane_through_means
from leastwise.linalg.summary import summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Magnitude, Positive
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.support.limits import require_room


def _coordinates(factor: Factor, ridge: float) -> Coordinates:
    """Those in which Σ w·zzᵀ and the curvature of ridge·‖slopes‖²/2 add up to Σw·I."""
    moments, size = factor.moments, math.sqrt(factor.moments.tally.weight)
    if not ridge:
        return coordinates_of(moments, factor.basis().inverse, factor.schema, size)
    require_room(moments.predictors, moments.predictors)
    unit = np.eye(moments.predictors)
    triangle = np.linalg.qr(np.vstack([moments.triangle, math.sqrt(ridge) * unit]), mode="r")
    matrix = np.ascontiguousarray(linalg.solve_triangular(triangle, size * unit))
    return Coordinates(moments, level_root(moments, factor.schema) * size, matrix)


class PenalisedHuberFit(Fit):
    """A fit of scikit-learn's HuberRegressor."""

    cutoff: Magnitude  # Rows with a larger residual are outliers.


@dataclass(frozen=True)
class PenalisedHuber(Spec[PenalisedHuberFit]):
    epsilon: Positive = 1.35
    alpha: Magnitude = 0.0
    kind, result, title = "penalised_huber", PenalisedHuberFit, "Penalised Huber regression"
    inference, instead = "none", "Use lw.robust, which has no penalty."

    def solve(self, source: Source) -> Solution:
        source = source.keeping()
        factor, schema = summarise(source, with_residual=True), source.schema
        moments, mass = factor.moments, factor.moments.tally.weight
        flat, _ = plane_through_means(moments, np.zeros((1, moments.predictors)), schema)
        cutoff, penalty = float(moments.variation[0]) / math.sqrt(mass), self.alpha / self.epsilon
        optimum = Optimum(Weigher(flat, 0.0), 0.0, None)
        if cutoff:
            axes = _coordinates(factor, penalty * cutoff)
            problem = Problem(source, axes, mass, mass / self.epsilon**2, penalty, repeats=True)
            optimum = huber_optimum(problem, *self._start(axes, schema, cutoff))
        return self._solution(factor, optimum)

    def _start(self, axes: Coordinates, schema: Schema, spread: float) -> tuple[Plane, float]:
        """The plane of ridge and a cutoff for its residuals, which halve the steps from a flat one."""
        moments, mass = axes.moments, axes.moments.tally.weight
        slopes = moments.projection.T @ (moments.triangle @ axes.matrix) @ axes.matrix.T / mass
        cutoff = self.epsilon * float(moments.residual(slopes)[0]) / math.sqrt(mass)
        return plane_through_means(moments, slopes, schema)[0], max(cutoff, COLLAPSE * spread)

    def _solution(self, factor: Factor, optimum: Optimum) -> Solution:
        moments, schema, (plane, cutoff, _) = factor.moments, factor.schema, optimum.weigher
        coef, basis = coefficients(plane, schema), factor.basis()
        at_centre = read_residuals(Block([(moments.origin + moments.mean)[None]], 1), plane)[0]
        residual = np.hypot(moments.residual(plane.slopes), at_centre * moments.tally.weight**0.5)
        error = with_intercept(STATIONARY * basis.inverse.amplification, coef, moments, schema)
        rank, scale = basis.rank + schema.intercept, np.array([optimum.scale / self.epsilon])
        estimate = Estimate(Answer(plane, coef, residual, error), moments.variation, rank, rank)
        return finish(factor, estimate, {"cutoff": cutoff}, scale=scale, explained=True)
