"""Total least squares with the same errors in every row, read off the moments.

With T the triangle of the centred [X y] and SᵀS the covariance of a row's errors, the plane's
normal n minimises ‖T n‖ / ‖S n‖. So u = T n is the first right singular vector of S T⁻¹. In this
form an exact column is a row of zeros in S, which projects it out, and units cancel. With
T = [R z; 0 ℓ], the slopes are R⁻¹ (z - ℓ·u_x / u_y): least squares, and a correction.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.tls.errormodel import (
    NOT_UNIQUE,
    VERTICAL,
    ErrorModel,
    Optimum,
    independent_inverse,
    rounding_of,
)
from leastwise.estimators.tls.sandwich import Adjustment, adjustment_to, with_robust_errors
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.simd import greater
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
# Up to this many columns, all the eigenvectors are found as soon as two would be.
_FEW_COLUMNS = 16
_UPDATED = Note(
    "After an update the standard errors are York's, which assume equal noise, as robust ones need "
    "the earlier rows. Fit all the rows at once if the noise may be unequal."
)


class Direction(NamedTuple):
    """The best plane, even if it is vertical."""

    normal: Floats
    image: Floats  # u. Its last entry is ±1 for least squares, and zero for a vertical plane.
    gap: float  # One less the ratio of the best sum of squares to the next stationary one.


@early_kernel
def _write_scaled_inverse(
    root: Floats, norms: Floats, factor: Floats, leftover: float, out: Floats
) -> None:
    """ℓ T⁻¹, which an exact fit leaves finite."""
    count = root.shape[0]
    out[count, count] = 1.0
    for i in range(count):
        for j in range(i, count):
            entry = root[i, j] / norms[i]
            out[i, j] = entry * leftover
            out[i, count] -= entry * factor[j, count]


@early_kernel
def _write_unit_product(root: Floats, triangle: Floats, out: Floats) -> bool:
    """S times an upper triangle, over the largest entry. Returns whether there is one."""
    size, largest = root.shape[0], 0.0
    for i in range(size):
        for k in range(i, size):
            for j in range(k, size if root[i, k] else k):  # S is nearly all zeros.
                out[i, j] += root[i, k] * triangle[k, j]
        for j in range(i, size):
            largest = greater(abs(out[i, j]), largest)
    for i in range(size):
        for j in range(i, size):
            out[i, j] /= largest
    return largest > 0


def _largest_eigenpairs(square: Floats) -> tuple[Floats, Floats]:
    """At least two, in ascending order."""
    size = len(square)
    if size > _FEW_COLUMNS:
        values, vectors, found, _, failure = lapack.dsyevr(square, range="I", il=size - 1, iu=size)
        if found == 2 and not failure:  # Ties can defeat it.
            return values[:2], vectors
    return lapack.dsyevd(square)[:2]


def best_direction(moments: Moments, inverse: Inverse, root: Floats) -> Direction:
    """The normal that minimises ‖T n‖ / ‖root n‖, where `root` is an upper triangle."""
    undo, factor = np.zeros(root.shape), np.ascontiguousarray(moments.factor)
    _write_scaled_inverse(inverse.root, inverse.norms, factor, moments.leftover[0], undo)
    matrix = np.zeros(root.shape)
    if not _write_unit_product(root, undo, matrix):
        raise InputError(
            "sigma_y is zero, but y does not depend on the predictors that have errors, so the "
            "distances are undefined. Give a positive sigma_y."
        )
    # Squaring costs the largest singular value and its vector nothing.
    values, vectors = _largest_eigenpairs(matrix.T.dot(matrix))
    return Direction(undo.dot(vectors[:, -1]), vectors[:, -1], 1 - values[-2] / values[-1])


@early_kernel
def _project_out(triangle: Floats, image: Floats, spill: Floats) -> None:
    """Turn R into the triangle of (I - uuᵀ) [R; 0], which is that of the adjusted points.

    Rotations take u to the last axis and keep R triangular. What they `spill` there is left out.
    """
    gathered = image[image.shape[0] - 1]
    for i in range(triangle.shape[0] - 1, -1, -1):
        length = math.sqrt(gathered * gathered + image[i] * image[i])
        cosine, sine, gathered = gathered / length, image[i] / length, length
        for j in range(i, triangle.shape[0]):
            entry = triangle[i, j]
            triangle[i, j] = cosine * entry - sine * spill[j]
            spill[j] = sine * entry + cosine * spill[j]


@dataclass(frozen=True)
class TotalLeastSquares(ErrorModel):
    """Orthogonal or Deming regression: every size is a number."""

    cov_type: Literal["classical", "hc3"] = "classical"
    kind, title = "tls", "Total least squares"

    @property
    def multiplies_rows(self) -> bool:
        return False

    def solve(self, source: Source) -> Solution:
        schema, root = source.schema, self._error_root(source.schema)
        factor, robust = summarise(source, with_residual=True), self.cov_type == "hc3"
        solution, adjustment = self._read_off(factor, root, robust)
        if factor.inverse is not None and solution.error > _PROMISED_ERROR:
            moments = source.run(moments_pass(1, schema.intercept))
            solution, adjustment = self._read_off(Factor(moments, schema), root, robust)
        return with_robust_errors(solution, source, adjustment) if robust else solution

    def update(self, earlier: Solution, source: Source) -> Solution:
        root = self._error_root(source.schema)
        solution, _ = self._read_off(extended(earlier.moments, source), root, robust=False)
        if self.cov_type == "classical":
            return solution
        return solution._replace(notes=(*solution.notes, _UPDATED))

    def root_finder(self, solution: Solution, schema: Schema) -> partial[Floats | None]:
        assert solution.moments is not None and solution.uncertainty is not None
        robust = solution.uncertainty.middle is not None
        return partial(self._york_root, solution.moments, schema, robust)

    def _york_root(self, moments: Moments, schema: Schema, robust: bool) -> Floats | None:
        try:
            found, _ = self._read_off(Factor(moments, schema), self._error_root(schema), robust)
        except InputError:  # The fit was a close call.
            return None
        return found.uncertainty and found.uncertainty.inverse.root

    def check(self, solution: Solution, schema: Schema) -> None:
        per_row = any(isinstance(size, str) for size in (*self.sizes(schema), self.rho))
        require(not per_row, "has error sizes that are not numbers")

    def _error_root(self, schema: Schema) -> Floats:
        """S."""
        sizes, rho = self.sizes(schema), float(self.rho)
        root = np.zeros((len(sizes), len(sizes)))
        for j, size in enumerate(sizes):
            root[j, j] = size
        if rho:
            root[:, 1] = root[1, 1] * np.array([rho, math.sqrt((1 - rho) * (1 + rho))])
        return root

    def _read_off(self, factor: Factor, root: Floats, robust: bool) -> tuple[Solution, Adjustment]:
        moments, (inverse, blur) = factor.moments, independent_inverse(factor)
        normal, image, gap = best_direction(moments, inverse, root)
        upright = abs(float(image[-1]))
        if not gap > blur:
            raise InputError(NOT_UNIQUE)
        if upright * gap <= blur * math.sqrt(max(1 - upright**2, 0.0)):
            raise InputError(VERTICAL)
        adjustment = adjustment_to(normal, root)
        deviation, weight = adjustment.deviation, moments.tally.weight
        if deviation * deviation == math.inf:
            raise InputError(
                "In these units the slopes carry the errors in X beyond the range of float64. "
                "Rescale the columns, or give `sigma_x` and `sigma_y` in their units."
            )
        misses = moments.factor.dot(adjustment.normal).tolist()
        residual = math.hypot(*misses, moments.leftover[0] / deviation)
        size = math.hypot(*(inverse.norms * adjustment.normal).tolist())
        # A Gram matrix is rounded as if the residual were as large as its terms.
        exposed = residual + size if any(moments.survey[SQUARED].tolist()) else residual
        adjusted = np.divide(moments.triangle, deviation, order="C")
        _project_out(adjusted, image, np.zeros(len(adjusted)))
        optimum = Optimum(
            slopes=normal[:-1] / -normal[-1],
            residual=residual,
            observed=moments,
            factor=adjusted,
            mean=None,
            weight=weight / deviation**2,
            noise=None if robust else adjustment.remaining * (moments.tally.nobs**0.5 / deviation),
            rounding=rounding_of(size, exposed, inverse.amplification, gap),
        )
        return self.solution(factor, inverse.norms, optimum), adjustment
