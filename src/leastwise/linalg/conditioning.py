"""The inverse of a factor in unit-length columns, and what it says about rank and rounding."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import early_kernel, routine
from leastwise.rows.block import Schema
from leastwise.rows.fields import Magnitude, PerColumn, PerPredictor, shape
from leastwise.rows.moments import Moments
from leastwise.rows.survey import FRACTION, HIGH, LOW, MEAN, ORIGIN, SQUARED

# Rounding in a factor, relative to the norms of its columns. Blocked sums keep it from growing
# with the rows; this bounds what is seen against exact solutions (tests/linalg/test_accuracy.py).
ROUNDING = 3 * EPSILON
# A Cholesky factor loses ε·amplification². Up to here that leaves the 11 digits `update` promises.
GRAM_AMPLIFICATION = 150.0
# Below this the Frobenius norm is close enough to the spectral norm to stand in for it.
_CLOSE_ENOUGH = 12.0
POWER_STEPS = 3
SHORTFALL = 1.25  # Of so few power steps.
# Not a seed that people make data with, or a probe would be one of their rows.
_PROBE_SEED = 0x1EA57_5EED


class Inverse(NamedTuple):
    """(XᵀWX)⁻¹ = D⁻¹ root rootᵀ D⁻¹, where D holds the `norms` of the centred columns.

    Columns that take no part have rows of zeros. `norms` goes on to the targets.
    """

    root: Annotated[Floats, shape("predictors", "directions")]
    norms: PerColumn
    reach: PerPredictor  # The norm of each row of `root`.
    amplification: Magnitude  # The spectral norm of `root`.


def units_for(sizes: Floats) -> Floats:
    """Powers of two that bring these sizes near one, as `gradient_pass` needs."""
    return np.ldexp(1.0, -np.frexp(np.maximum(sizes, 1e-300))[1])


def random_probe(size: int) -> Floats:
    """A fixed vector in no special direction."""
    return np.random.default_rng(_PROBE_SEED).standard_normal(size)


def spectral_norm(matrix: Floats) -> float:
    """The largest singular value, to within a small factor, by a few power steps."""
    vector = matrix[np.argmax(np.einsum("ij,ij->i", matrix, matrix))]
    size = 0.0
    for _ in range(POWER_STEPS):
        image = matrix @ (vector / (math.sqrt(vector.dot(vector)) or 1.0))
        size = math.sqrt(image.dot(image))
        vector = image / (size or 1.0) @ matrix  # Or its square would be the norm's fourth power.
    return size


@early_kernel
def _row_norms(root: Floats, reach: Floats) -> float:
    everything = 0.0
    for i in range(root.shape[0]):
        squares = 0.0
        for j in range(root.shape[1]):
            squares += root[i, j] * root[i, j]
        reach[i] = math.sqrt(squares)
        everything += squares
    return math.sqrt(everything)


def inverse_from(root: Floats, norms: Floats) -> Inverse:
    """Measure a root, which must be in C order."""
    reach = np.empty(len(root))
    amplification = _row_norms(root, reach)
    if _CLOSE_ENOUGH < amplification < 1 / EPSILON**2:
        amplification = min(amplification, SHORTFALL * spectral_norm(root))
    return Inverse(root, norms, reach, amplification)


@routine
def intercept_reach(
    root: Floats, norms: Floats, base: Floats, origin: Floats, mean: Floats, level_root: float
) -> float:
    """The intercept's `reach`: its standard error if the noise had unit size."""
    squares = level_root * level_root
    for m in range(root.shape[1]):
        lever = 0.0
        for j in range(root.shape[0]):
            lever += (base[j] + origin[j] + mean[j]) / norms[j] * root[j, m]
        squares += lever * lever
    return math.sqrt(squares)


def invert_triangle(triangle: Floats) -> Floats | None:
    """The inverse of an upper triangle, in C order, or None if a pivot is zero."""
    if not triangle.size:
        return np.zeros(triangle.shape)
    transposed, failure = lapack.dtrtri(triangle.T, lower=1)
    return None if failure else transposed.T


def corrected(projection: Floats, triangle: Floats, root: Floats) -> Floats:
    """What `root` must multiply to solve triangle @ x = projection as well as substitution would.
    Otherwise the inverse's rounding, which goes with its largest row, falls on every unknown."""
    return projection + (projection - triangle @ (root @ projection))


def noise_floor(columns: int) -> float:
    """The rounding that a QR or an SVD adds by itself to each unit column."""
    return 16 * EPSILON * (2 + math.sqrt(columns))


@early_kernel
def _write_noise(
    survey: Floats, weight: float, epsilon: Floats, norms: Floats, floor: float, noise: Floats
) -> None:
    for j in range(noise.shape[0]):
        # Past 2/ε every float is whole, so being whole no longer shows that nothing was rounded.
        exact = 2 / epsilon[j]
        whole = survey[FRACTION, j] == 0 and -exact <= survey[LOW, j] and survey[HIGH, j] <= exact
        offset = abs(survey[ORIGIN, j] + survey[MEAN, j]) / norms[j] * math.sqrt(weight)
        stored = 0.0 if whole else epsilon[j] * math.sqrt(1 + offset * offset)
        noise[j] = stored if stored > floor else floor


def column_noise(moments: Moments, schema: Schema, norms: Floats) -> Floats:
    """The rounding in each predictor as a share of its centred norm: an ulp at its full size."""
    noise = np.empty(len(schema.predictors))
    floor = noise_floor(len(noise))
    _write_noise(moments.survey, moments.tally.weight, schema.epsilon, norms, floor, noise)
    if schema.inherited is not None:
        spread = norms[: len(noise)] / math.sqrt(moments.tally.weight)
        np.maximum(noise, schema.inherited / spread, out=noise)
    return noise


def squared_share(survey: Floats, norms: Floats) -> float:
    """The most of any predictor's norm that went through a Gram matrix."""
    return float((survey[SQUARED, : len(norms)] / norms).max(initial=0.0))


def level_root(moments: Moments, schema: Schema) -> float:
    """The standard error of the plane's height at the means, for noise of unit size."""
    return 1 / math.sqrt(moments.tally.weight) if schema.intercept else 0.0


def usable_norms(moments: Moments) -> tuple[Floats, Array]:
    """The columns' norms, with one for a predictor that is constant, and where those are."""
    norms = moments.norms
    constant = np.flatnonzero(norms[: moments.predictors] == 0)
    norms[constant] = 1.0
    return norms, constant
