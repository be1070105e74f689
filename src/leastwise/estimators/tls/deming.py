"""Total least squares with the same errors in every row, read off the moments.

With T the triangle of the centred [X y] and SᵀS the covariance of a row's errors, the plane's
normal n minimises ‖T n‖ / ‖S n‖. So u = T n is the first right singular vector of S T⁻¹. In this
form an exact column is a row of zeros in S, which projects it out, and units cancel. With
T = [R z; 0 ℓ], the slopes are R⁻¹ (z - ℓ·u_x / u_y): least squares, and a correction.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from leastwise.estimators.tls.errormodel import (
    NOT_UNIQUE,
    VERTICAL,
    ErrorModel,
    Optimum,
    independent_inverse,
    rounding_of,
)
from leastwise.estimators.tls.sandwich import adjustment_to, with_robust_errors
from leastwise.kernels.arrays import Floats
from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.factor import Factor
from leastwise.linalg.summary import extended, summarise
from leastwise.results.solution import Solution
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import require
from leastwise.rows.householder import moments_pass
from leastwise.rows.moments import Moments
from leastwise.rows.survey import SQUARED
from leastwise.support.errors import InputError, Note

# The promise. If a Gram matrix may have missed it, the rows are read again by QR.
_PROMISED_ERROR = 1e-11
_UPDATED = Note(
    "After an update the standard errors are York's, which assume equal noise, as robust ones need "
    "the earlier rows. Fit all the rows at once if the noise may be unequal."
)


class Direction(NamedTuple):
    """The best plane, even if it is vertical."""

    normal: Floats
    upright: float  # |u_y|: one for least squares, zero for a vertical plane.
    gap: float  # One less the ratio of the best sum of squares to the next stationary one.


def best_direction(moments: Moments, inverse: Inverse, root: Floats) -> Direction:
    """The normal that minimises ‖T n‖ / ‖root n‖."""
    count = moments.predictors
    undo = np.eye(count + 1)  # ℓ T⁻¹, which an exact fit leaves finite.
    undo[:-1, :-1] = inverse.root / inverse.norms[:-1, None]
    undo[:-1, -1] = -undo[:-1, :-1] @ moments.projection[:, 0]
    undo[:-1, :-1] *= moments.leftover[0]
    matrix = root @ undo
    if not (largest := np.abs(matrix).max()):
        raise InputError(
            "sigma_y is zero, but y does not depend on the predictors that have errors, so the "
            "distances are undefined. Give a positive sigma_y."
        )
    matrix /= largest
    # Squaring costs the largest singular value and its vector nothing.
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    return Direction(undo @ vectors[:, -1], abs(vectors[-1, -1]), 1 - values[-2] / values[-1])


@dataclass(frozen=True)
class TotalLeastSquares(ErrorModel):
    """Orthogonal or Deming regression: every size is a number."""

    cov_type: Literal["classical", "hc3"] = "classical"
    kind, title = "tls", "Total least squares"

    def solve(self, source: Source) -> Solution:
        schema, root = source.schema, self._error_root(source.schema)
        factor, robust = summarise(source, with_residual=True), self.cov_type == "hc3"
        solution = self._read_off(factor, root, robust)
        if factor.inverse is not None and solution.error > _PROMISED_ERROR:
            moments = source.run(moments_pass(1, schema.intercept))
            solution = self._read_off(Factor(moments, schema), root, robust)
        return with_robust_errors(solution, source, root) if robust else solution

    def update(self, earlier: Solution, source: Source) -> Solution:
        root = self._error_root(source.schema)
        solution = self._read_off(extended(earlier.moments, source), root, robust=False)
        if self.cov_type == "classical":
            return solution
        return solution._replace(notes=(*solution.notes, _UPDATED))

    def check(self, solution: Solution, schema: Schema) -> None:
        per_row = any(isinstance(size, str) for size in (*self.sizes(schema), self.rho))
        require(not per_row, "has error sizes that are not numbers")

    def _error_root(self, schema: Schema) -> Floats:
        """S."""
        root, rho = np.diag(np.array(self.sizes(schema), np.float64)), float(self.rho)
        if rho:
            root[:, 1] = root[1, 1] * np.array([rho, math.sqrt((1 - rho) * (1 + rho))])
        return root

    def _read_off(self, factor: Factor, root: Floats, robust: bool) -> Solution:
        moments, (inverse, blur) = factor.moments, independent_inverse(factor)
        normal, upright, gap = best_direction(moments, inverse, root)
        if gap <= blur:
            raise InputError(NOT_UNIQUE)
        if upright * gap <= blur * math.sqrt(max(1 - upright**2, 0.0)):
            raise InputError(VERTICAL)
        slopes = -normal[:-1] / normal[-1]
        adjustment = adjustment_to(slopes, root)
        normal, pull, deviation = adjustment.normal, adjustment.pull, adjustment.deviation
        misses = np.append(moments.factor @ normal, moments.leftover * normal[-1])
        adjusted = np.vstack([moments.triangle, np.zeros(len(slopes))]) - np.outer(misses, pull)
        residual, size = math.hypot(*misses), math.hypot(*(moments.norms * normal))
        # A Gram matrix is rounded as if the residual were as large as its terms.
        exposed = residual + size if moments.survey[SQUARED].any() else residual
        weight = moments.tally.weight
        optimum = Optimum(
            slopes=slopes,
            residual=residual,
            observed=moments,
            factor=np.asarray(np.linalg.qr(adjusted / deviation, mode="r")),
            mean=moments.mean,
            weight=weight / deviation**2,
            noise=np.sqrt(weight * np.maximum(np.diag(root)[:-1] ** 2 - pull**2, 0.0)) / deviation,
            rounding=rounding_of(size, exposed, inverse.amplification, gap),
        )
        return self.solution(factor, optimum, robust)
