"""From a Gram matrix to the moments, where squaring has left enough digits."""

import math

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.linalg.conditioning import (
    GRAM_AMPLIFICATION,
    Inverse,
    inverse_from,
    invert_triangle,
)
from leastwise.rows.gram import Gram
from leastwise.rows.moments import Moments
from leastwise.rows.survey import HIGH, LOW, SQUARED

# Norms within this factor of one leave room for their squares and products.
_SAFE_NORM = 1e100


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


def factor_gram(gram: Gram, targets: int, centred: bool) -> tuple[Moments, Inverse] | None:
    """The Cholesky factor of a Gram matrix, or None if it would lose too many digits."""
    width = gram.survey.shape[1]
    predictors = width - targets
    norms, scaled = np.empty(width), np.zeros((predictors, predictors))
    cross = np.empty((predictors, targets))
    constants = _equilibrate(
        gram.products, gram.squares, gram.survey, centred, norms, scaled, cross
    )
    if constants < 0 or not predictors:
        return None
    lower, failure = lapack.dpotrf(scaled.T, 1, 0, 1)
    root = None if failure else invert_triangle(lower.T)
    if root is None:
        return None
    if constants:
        flat = np.flatnonzero(gram.squares[:predictors] == 0)
        root[flat, flat] = lower[flat, flat] = 0.0
    inverse = inverse_from(root, norms)
    if not inverse.amplification <= GRAM_AMPLIFICATION:
        return None
    factor, leftover = np.empty((predictors, width)), np.empty(targets)
    _assemble(lower.T, root.T.dot(cross), norms, factor, leftover)
    return Moments(gram.tally, gram.survey, factor, leftover), inverse


def keeps_residual(moments: Moments) -> bool:
    """Whether a Gram matrix, which finds the leftover by subtraction, left it 11 digits."""
    return bool((moments.variation <= GRAM_AMPLIFICATION * moments.leftover).all())
