"""From a Gram matrix to the moments, where squaring has left enough digits."""

import math

import numpy as np
from scipy.linalg import blas, lapack

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.linalg.conditioning import (
    GRAM_AMPLIFICATION,
    ROUNDING,
    Inverse,
    inverse_from,
    invert_triangle,
)
from leastwise.rows.gram import Gram
from leastwise.rows.moments import Moments
from leastwise.rows.survey import HIGH, LOW, SQUARED
lazy from leastwise.linalg.substitution import gauged

# Norms within this factor of one leave room for their squares and products.
_SAFE_NORM = 1e100
# Up to this many entries in the factor, plain loops are done before LAPACK has begun.
_FEW_ENTRIES = 200
_WORTH_GAUGING = 64  # With fewer columns, the inverse itself is as quick.


@early_kernel
def _equilibrate(
    products: Floats,
    squares: Floats,
    survey: Floats,
    centred: bool,
    norms: Floats,
    scaled: Floats,
    cross: Floats,
) -> int:
    """Scale a Gram matrix to a unit diagonal. Returns the number of constant predictors, or -1
    if some square was out of range."""
    predictors, constants = scaled.shape[0], 0
    for j in range(norms.shape[0]):
        norms[j] = math.sqrt(squares[j])
        if survey[LOW, j] == survey[HIGH, j] and (centred or survey[LOW, j] == 0):
            norms[j] = j < predictors
            constants += j < predictors
        elif not (1 / _SAFE_NORM < norms[j] < _SAFE_NORM and survey[SQUARED, j] < _SAFE_NORM):
            return -1
    for i in range(predictors):
        scaled[i, i] = 1.0
        for j in range(i + 1, predictors):
            scaled[i, j] = products[1 + i, 1 + j] / (norms[i] * norms[j])
        for t in range(cross.shape[1]):
            cross[i, t] = products[1 + i, 1 + predictors + t] / norms[i]
    return constants


@early_kernel
def _factor_in_loops(square: Floats, root: Floats, cross: Floats) -> bool:
    """As `_factor`, but with the projection in place of `cross`. Returns whether it succeeded."""
    size = square.shape[0]
    for j in range(size):
        for i in range(j + 1):
            rest = square[i, j]
            for k in range(i):
                rest -= square[k, i] * square[k, j]
            if i == j and not rest > 0:
                return False
            square[i, j] = math.sqrt(rest) if i == j else rest / square[i, i]
        root[j, j] = 1 / square[j, j]
        for i in range(j):
            rest = 0.0
            for k in range(i, j):
                rest -= root[i, k] * square[k, j]
            root[i, j] = rest / square[j, j]
    for t in range(cross.shape[1]):
        for j in range(size - 1, -1, -1):
            image = 0.0
            for i in range(j + 1):
                image += root[i, j] * cross[i, t]
            cross[j, t] = image
    return True


def _factor(square: Floats, cross: Floats, inverted: bool) -> tuple[Floats, Floats] | None:
    """Replace the upper triangle of RᵀR by R. Gives R⁻¹ and R⁻ᵀ `cross`, or None if there is no R."""
    if square.size + cross.size <= _FEW_ENTRIES:
        inverse = np.zeros(square.shape)
        return (inverse, cross) if _factor_in_loops(square, inverse, cross) else None
    _, failure = lapack.dpotrf(square.T, lower=1, clean=0, overwrite_a=1)
    if not (failure or inverted or len(square) < _WORTH_GAUGING):
        return np.empty((len(square), 0)), blas.dtrsm(1.0, square.T, cross, lower=1).copy()
    root = None if failure else invert_triangle(square)
    return None if root is None else (root, root.T @ cross)


@early_kernel
def _assemble(
    triangle: Floats, projection: Floats, norms: Floats, factor: Floats, leftover: Floats
) -> None:
    predictors = triangle.shape[0]
    for i in range(predictors):
        for j in range(predictors):
            factor[i, j] = triangle[i, j] * norms[j]
    for t in range(leftover.shape[0]):
        rest = norms[predictors + t] * norms[predictors + t]
        for i in range(predictors):
            factor[i, predictors + t] = projection[i, t]
            rest -= projection[i, t] * projection[i, t]
        leftover[t] = math.sqrt(rest) if rest > 0 else 0.0


def factor_gram(
    gram: Gram, targets: int, centred: bool, inverted: bool = True
) -> tuple[Moments, Inverse] | None:
    """The Cholesky factor of a Gram matrix, or None if it would lose too many digits. Unless it must
    be `inverted`, its inverse may be only gauged."""
    width = gram.survey.shape[1]
    predictors = width - targets
    norms, scaled = np.empty(width), np.zeros((predictors, predictors))
    cross = np.empty((predictors, targets))
    constants = _equilibrate(
        gram.products, gram.squares, gram.survey, centred, norms, scaled, cross
    )
    if constants < 0 or not predictors or not (found := _factor(scaled, cross, inverted)):
        return None
    root, projection = found
    if constants:
        flat = np.flatnonzero(gram.squares[:predictors] == 0)
        root[flat] = scaled[flat, flat] = 0.0
    factor, leftover = np.empty((predictors, width)), np.empty(targets)
    _assemble(scaled, projection, norms, factor, leftover)
    inverse = inverse_from(root, norms) if root.size else gauged(factor, norms)
    if not inverse.amplification <= GRAM_AMPLIFICATION:
        return None
    return Moments(gram.tally, gram.survey, factor, leftover), inverse


def any_root(gram: Gram) -> Moments | None:
    """Moments with the Gram matrix's products, however weak its directions. Rounding could leave
    it indefinite, so its diagonal is raised by as much. None if that was not enough."""
    count, width = len(gram.products) - 1, len(gram.squares)
    rounding = ROUNDING * math.sqrt(count) * gram.survey[SQUARED] ** 2
    square, flat = gram.products[1:, 1 : 1 + count].copy(), np.flatnonzero(rounding[:count] == 0)
    square.flat[:: count + 1] += rounding[:count]
    square[flat, flat] = 1.0
    lower, failure = lapack.dpotrf(square.T, lower=1, overwrite_a=1)
    if failure:
        return None
    projection = blas.dtrsm(1.0, lower, gram.products[1:, 1 + count : 1 + width], lower=1)
    lower[flat, flat] = 0.0
    rest = gram.squares[count:] - np.square(projection).sum(axis=0)
    return Moments(gram.tally, gram.survey, np.hstack([lower.T, projection]), np.sqrt(rest.clip(0)))


def keeps_residual(leftover: Floats, norms: Floats) -> bool:
    """Whether a Gram matrix, which finds the leftover by subtraction, left it 11 digits. `norms`
    are those of [X y]."""
    pairs = zip(norms[len(norms) - len(leftover) :].tolist(), leftover.tolist(), strict=True)
    return all(variation <= GRAM_AMPLIFICATION * rest for variation, rest in pairs)
