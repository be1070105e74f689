"""The covariance of a plane, kept as a factor about the centre of the data.

Forming a covariance matrix first would cancel away every digit of a prediction's variance at
x ≈ 1.7e9. Here any linear function of the plane is first *whitened*: turned into coordinates in
which the classical covariance is a multiple of the identity.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, kernel, routine
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, Inverse, intercept_reach
from leastwise.linalg.degrees import SavedDegrees
from leastwise.linalg.rank import Dependence
from leastwise.linalg.staircase import sparing_product
from leastwise.rows.fields import (
    BlasFloats,
    Count,
    Integers,
    Magnitude,
    Number,
    PerColumn,
    PerTarget,
    below,
    shape,
)
from leastwise.rows.moments import column_norms
from leastwise.rows.multiply import Multiplier
from leastwise.support.limits import require_room
from leastwise.support.threads import serial_blas

# A function counts as estimable if it misses a dependence by less than this many roundings.
_DEPENDENCE_SLACK = 8.0
# A function is untouched by a row of leverage one if their cosine is below this.
BLIND_COSINE = 1e-7
_LEVERAGE_SLACK = 100.0  # In roundings of the factor.
_CANCELLED = 1e-14  # A sum this small, next to its parts, is zero.
_CONSTANT_SLACK = 1e-6  # Relative; wide enough for float32.
_FEW_TERMS = 24  # Up to here, plain loops are quicker than calls of BLAS.
_NO_BIAS = np.empty((0, 0))


class Uncertainty(NamedTuple):
    """Var(a·level + x·slopes) = scale² ‖middle z‖², with z = (a·level_root, x D⁻¹ root).

    The level is the plane's height at `origin + mean`. Estimates over their errors follow t(df).
    """

    origin: PerColumn
    mean: PerColumn
    level_root: Magnitude
    inverse: Inverse
    scale: PerTarget
    df: Number
    label: str
    # None stands for the identity.
    middle: Annotated[BlasFloats, shape("targets", "1+directions", "1+directions")] | None = None
    dependence: Dependence | None = None
    # Whitened directions, as rows, whose noise cannot be estimated.
    blind: Annotated[BlasFloats, shape(None, "1+directions")] | None = None
    resolution: Magnitude = 0.0  # ‖middle z‖ / ‖z‖ below this is rounding, and no standard error.
    # Predictors that were seen at one value only.
    constant: Annotated[Integers, shape(None), below("predictors")] | None = None
    # Coefficients whose errors rest on too few rows, or that are at a bound.
    unsupported: Annotated[Integers, shape(None), below("1+predictors")] | None = None
    # For each grouping of clusters, what gives a function degrees of freedom of its own.
    leverages: tuple[SavedDegrees, ...] = ()
    # Under classical noise ‖middle z‖ would average ‖bias z‖ in place of ‖z‖, and is scaled for that.
    bias: Annotated[BlasFloats, shape("1+directions", "1+directions")] | None = None
    # Whether the middle is a sum of `df` independent squares, so that joint tests are Hotelling's.
    wishart: bool = False
    clusters: tuple[Count, ...] = ()  # How many each grouping has. The `label` ends with them.

    @property
    def full_leverage(self) -> float:
        """A leverage above this is one, to within rounding."""
        amplification = max(self.inverse.amplification, 1.0)
        return 1 - _LEVERAGE_SLACK * ROUNDING * amplification * min(
            amplification, GRAM_AMPLIFICATION
        )

    def probes(self) -> tuple[Floats, Floats]:
        """The `rows` and `limits` that find the centred points where the plane's height has no standard
        error, because it is `undefined` or they move a predictor that never varied.

        At such a point, |rows[k]·(1, point)| > limits[k]·(1, ‖z‖) for some k.
        """
        root, norms = self.inverse.root, self.inverse.norms[: len(self.inverse.root)]
        groups = [np.empty((0, 3 + len(root)))]

        def group(count: int) -> tuple[Floats, Floats]:
            groups.append(np.zeros((count, 3 + len(root))))
            return groups[-1][:, 2:], groups[-1][:, :2]

        if self.constant is not None:
            rows, limits = group(len(self.constant))
            rows[np.arange(len(rows)), 1 + self.constant] = 1.0
            limits[:, 0] = _CONSTANT_SLACK * np.abs(self.origin[self.constant])
        if self.dependence is not None:
            basis, dependent, multiples, noise = self.dependence
            rows, limits = group(len(dependent))
            rows[np.arange(len(rows)), 1 + dependent] = 1 / norms[dependent]
            rows[:, 1 + basis] = -multiples.T / norms[basis]
            limits[:, 1] = _DEPENDENCE_SLACK * noise
        if self.blind is not None:
            rows, limits = group(len(self.blind))
            rows[:, 0], limits[:, 1] = self.blind[:, 0] * self.level_root, BLIND_COSINE
            rows[:, 1:] = self.blind[:, 1:] @ root.T / norms
        every = np.concatenate(groups)
        return every[:, 2:], every[:, :2]

    def whiten(self, levels: Floats | float, points: Floats) -> Floats:
        """z, shape (1 + rank, count), for functions `levels`·level + `points`ᵀ·slopes."""
        root, norms = self.inverse.root, self.inverse.norms
        whitened = np.empty((1 + root.shape[1], points.shape[1]))
        whitened[0] = levels * self.level_root
        np.matmul(root.T, points / norms[: len(root), None], out=whitened[1:])
        return whitened

    def whitening(self) -> Floats:
        """The matrix for which z = (level, point) @ matrix."""
        root, norms, _, _ = self.inverse
        matrix = np.zeros((1 + len(root), 1 + root.shape[1]))
        matrix[0, 0] = self.level_root
        np.divide(root, norms[: len(root), None], out=matrix[1:, 1:])
        return matrix

    def whitener(self) -> Callable[[Floats | float, Floats], Floats]:
        """`whiten`, quicker over many chunks on one thread. Each result is overwritten by the next."""
        multiply = Multiplier(self.whitening()[1:])

        def whiten(levels: Floats | float, points: Floats) -> Floats:
            whitened = multiply(points)
            whitened[0] = levels * self.level_root
            return whitened

        return whiten

    def coefficient_functions(self, rows: Floats, base: Floats) -> tuple[Floats, Floats]:
        """`levels` and `points` for combinations (count, 1 + predictors) of the coefficients."""
        centre = (base + self.origin + self.mean)[: len(self.inverse.root)]
        return rows[:, 0], rows[:, 1:].T - np.outer(centre, rows[:, 0])

    def undefined(self, points: Floats, whitened: Floats) -> Array:
        """Which functions have no standard error."""
        length = np.sqrt(np.einsum("ij,ij->j", whitened, whitened))
        undefined = self._blinded(whitened, length)
        if self.dependence is not None:
            basis, dependent, multiples, noise = self.dependence
            unit = points / self.inverse.norms[: len(points), None]
            missed = np.abs(unit[dependent] - multiples.T @ unit[basis])
            undefined |= (missed > _DEPENDENCE_SLACK * np.outer(noise, length)).any(axis=0)
        return undefined

    def held(self, points: Floats, whitened: Floats) -> Array:
        """Which functions constraints have fixed, so that their z is only rounding."""
        _, norms, reach, _ = self.inverse
        parts = reach @ np.abs(points / norms[: len(reach), None])
        return column_norms(whitened) <= _CANCELLED * parts

    def _blinded(self, whitened: Floats, length: Floats) -> Any:
        if self.blind is None:
            return np.zeros(len(length), bool)
        return (np.abs(self.blind @ whitened) > BLIND_COSINE * length).any(axis=0)

    def _unbiasing(self, whitened: Floats) -> Floats:
        """What each function's standard error is multiplied by."""
        if self.bias is None:
            return np.ones(whitened.shape[1])
        expected = column_norms(sparing_product(self.bias, whitened))
        return column_norms(whitened) / np.where(expected > 0, expected, 1.0)

    def degrees(self, whitened: Floats) -> Floats:
        """The degrees of freedom of each whitened function's t."""
        if not self.leverages:
            return np.full(whitened.shape[1], float(self.df))
        each = [own.degrees(whitened.T[:, :, None]) for own in self.leverages]
        return np.where(whitened.any(axis=0), np.min(each, axis=0), self.df)

    def _spread(self, whitened: Floats) -> Floats:
        """‖middle z‖, shape (count, targets) or (count, 1)."""
        length = np.sqrt(np.einsum("ij,ij->j", whitened, whitened))[:, None]
        if self.middle is None:
            return length
        images = sparing_product(self.middle, whitened)
        spread = (
            np.sqrt(np.einsum("tij,tij->jt", images, images)) * self._unbiasing(whitened)[:, None]
        )
        return np.where((spread < self.resolution * length) & (self.scale > 0), np.nan, spread)

    def errors(
        self, levels: Floats | float, points: Floats, whiten: Callable | None = None
    ) -> Floats:
        """Standard errors of linear functions, shape (count, targets)."""
        whitened = (whiten or self.whiten)(levels, points)
        errors = self._spread(whitened) * self.scale
        if self.dependence is not None or self.blind is not None:
            errors[self.undefined(points, whitened)] = np.nan
        return errors

    def coefficient_roots(self, base: Floats) -> tuple[Floats, Floats]:
        """z for the intercept and each slope, as columns still to be divided by the second result."""
        root, norms = self.inverse.root, self.inverse.norms
        whitened = np.zeros((1 + root.shape[1], 1 + len(root)))
        whitened[0, 0], whitened[1:, 1:] = self.level_root, root.T
        whitened[1:, 0] = (
            -((base + self.origin + self.mean) / np.where(norms > 0, norms, 1.0))[: len(root)]
            @ root
        )
        return whitened, np.concatenate([[1.0], norms[: len(root)]])

    def coefficient_errors(self, base: Floats) -> Floats:
        """Standard errors of the intercept and the slopes, shape (1 + predictors, targets)."""
        root, norms, reach, _ = self.inverse
        centre, errors = (base, self.origin, self.mean), np.empty((1 + len(root), len(self.scale)))
        if self.middle is None:
            _write_classical_errors(root, norms, reach, centre, self.level_root, self.scale, errors)
        elif len(root) <= _FEW_TERMS and self.blind is None:
            bias = _NO_BIAS if self.bias is None else np.ascontiguousarray(self.bias)
            sandwich = np.ascontiguousarray(self.middle), bias, self.resolution
            z = np.empty(1 + root.shape[1])
            _write_robust_errors(
                root, norms, centre, self.level_root, sandwich, self.scale, z, errors
            )
        else:
            with serial_blas:
                whitened, norms = self.coefficient_roots(base)
                errors = self._spread(whitened) * (self.scale / norms[:, None])
            if self.blind is not None:
                errors[self._blinded(whitened, np.linalg.norm(whitened, axis=0))] = np.nan
        if self.unsupported is not None:
            errors[self.unsupported] = np.nan
        return errors

    def coefficient_degrees(self, base: Floats) -> Floats:
        """The degrees of freedom of the intercept and of each slope."""
        return self.degrees(self.coefficient_roots(base)[0])

    def covariance(self, whitened: Floats, norms: Floats | float = 1.0) -> Floats:
        """The covariance of whitened functions, shape (targets, count, count)."""
        image = whitened if self.middle is None else self.middle @ whitened
        products = image.swapaxes(-1, -2) @ image
        scales = np.outer(self.scale, self._unbiasing(whitened) / norms)
        symmetric = (products + products.swapaxes(-1, -2)) / 2
        return symmetric * (scales[:, :, None] * scales[:, None, :])


class LowRankUncertainty(Uncertainty):
    """The posterior of wide data: the prior, shrunk along the few directions that the rows span.

    The covariance of the slopes is D⁻¹ (I - root rootᵀ)² D⁻¹, which is never formed.
    """

    def whiten(self, levels: Floats | float, points: Floats) -> Floats:
        root, norms, _, _ = self.inverse
        unit = points / norms[: len(root), None]
        return np.vstack(
            [np.full(points.shape[1], self.level_root) * levels, unit - root @ (root.T @ unit)]
        )

    def whitener(self) -> Callable[[Floats | float, Floats], Floats]:
        return self.whiten

    def coefficient_roots(self, base: Floats) -> tuple[Floats, Floats]:
        count = 1 + len(self.inverse.root)
        require_room(count, count)
        return self.whiten(*self.coefficient_functions(np.eye(count), base)), np.ones(count)

    def coefficient_errors(self, base: Floats) -> Floats:
        _, norms, reach, _ = self.inverse
        with serial_blas:
            first = self.errors(*self.coefficient_functions(np.eye(1, 1 + len(reach)), base))
        return np.vstack([first, np.outer(reach / norms[: len(reach)], self.scale)])


@routine
def _image_length(matrix: Floats, z: Floats) -> float:
    squares = 0.0
    for i in range(matrix.shape[0]):
        image = 0.0
        for m in range(z.shape[0]):
            image += matrix[i, m] * z[m]
        squares += image * image
    return math.sqrt(squares)


@early_kernel
def _write_robust_errors(
    root: Floats,
    norms: Floats,
    centre: tuple[Floats, Floats, Floats],
    level_root: float,
    sandwich: tuple[Floats, Floats, float],
    scale: Floats,
    z: Floats,
    errors: Floats,
) -> None:
    """`Uncertainty._spread` of each of `coefficient_roots`, in the coefficient's own units."""
    (base, origin, mean), (middle, bias, resolution) = centre, sandwich
    for term in range(errors.shape[0]):
        z[0] = level_root if term == 0 else 0.0
        squares = z[0] * z[0]
        for m in range(root.shape[1]):
            z[1 + m] = root[term - 1, m] if term else 0.0
            for j in range(0 if term else root.shape[0]):
                z[1 + m] -= (base[j] + origin[j] + mean[j]) / (norms[j] or 1.0) * root[j, m]
            squares += z[1 + m] * z[1 + m]
        length, unbiasing = math.sqrt(squares), 1.0
        if bias.shape[0]:
            unbiasing = length / (_image_length(bias, z) or 1.0)
        for t in range(scale.shape[0]):
            spread = _image_length(middle[t], z) * unbiasing
            if spread < resolution * length and scale[t] > 0:
                spread = np.nan
            errors[term, t] = spread * (scale[t] / (norms[term - 1] if term else 1.0))


@kernel
def _write_classical_errors(
    root: Floats,
    norms: Floats,
    reach: Floats,
    centre: tuple[Floats, Floats, Floats],
    level_root: float,
    scale: Floats,
    errors: Floats,
) -> None:
    base, origin, mean = centre
    spread = intercept_reach(root, norms, base, origin, mean, level_root)
    for t in range(scale.shape[0]):
        errors[0, t] = scale[t] * spread
        for j in range(root.shape[0]):
            errors[1 + j, t] = scale[t] / norms[j] * reach[j]
