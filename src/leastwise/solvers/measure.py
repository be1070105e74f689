"""From a source to its moments, by the fastest route that is accurate enough."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy.linalg import lapack

from leastwise.errors import InputError, counted
from leastwise.limits import require_room
from leastwise.passes.block import Floats, Source
from leastwise.passes.gram import Gram, gram_pass
from leastwise.passes.householder import merge_moments, moments_pass
from leastwise.passes.jit import kernel
from leastwise.passes.moments import Moments, Tally
from leastwise.passes.survey import HIGH, LOW, SQUARED
from leastwise.passes.wide import wide_moments
from leastwise.solvers.conditioning import (
    GRAM_AMPLIFICATION,
    Inverse,
    inverse_from,
    invert_triangle,
)

# Norms and total weights within this factor of one leave room for their squares and products.
_SAFE_NORM, _SAFE_WEIGHT = 1e100, 1e150
# Up to this many columns a triangle is small whatever the rows, and a fit can be updated.
_NEVER_WIDE = 32
_more_to_come = ContextVar("more_to_come", default=False)


@kernel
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


@kernel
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


def require_rows(tally: Tally) -> None:
    """Refuse data that has nothing left to fit."""
    if not tally.rows:
        gaps = ", ".join(f"{name!r} in {count:,}" for name, count in tally.gaps.items())
        causes = [f"{counted(tally.incomplete, 'row')} with missing values ({gaps})"] * bool(gaps)
        causes += [f"{counted(tally.weightless, 'row')} of weight zero"] * bool(tally.weightless)
        raise InputError(
            f"No rows are left to fit: the data has {' and '.join(causes) or 'none'}. "
            "Leave out the columns that are empty, or give some rows a positive weight."
        )
    if not 1 / _SAFE_WEIGHT < tally.weight < _SAFE_WEIGHT:
        raise InputError(
            f"The rows' weights (or 1/sigma²) add up to {tally.weight:.3g}, which is too near the "
            "limits of float64. Use units that bring them between 1e-150 and 1e150."
        )


@contextmanager
def updatable() -> Iterator[None]:
    """Within this, a fit keeps a triangle however few its rows, because more are to come."""
    token = _more_to_come.set(True)
    try:
        yield
    finally:
        _more_to_come.reset(token)


def is_wide(source: Source) -> bool:
    """Whether the rows themselves are a smaller factor than a triangle would be."""
    predictors = len(source.schema.predictors)
    wide = predictors > _NEVER_WIDE and not source.schema.sparse and source.rows < predictors
    if wide and _more_to_come.get():
        require_room(predictors, predictors)
        return False
    return wide


def keeps_residual(moments: Moments) -> bool:
    """Whether a Gram matrix, which finds the leftover by subtraction, left it 11 digits."""
    return bool((moments.variation <= GRAM_AMPLIFICATION * moments.leftover).all())


def measure(source: Source, with_residual: bool = False) -> tuple[Moments, Inverse | None]:
    """The moments of a source, and their inverse if it was found on the way.

    Ask for them `with_residual` if the leftover will not be refined afterwards.
    """
    targets, centred = len(source.schema.targets), source.schema.intercept
    if is_wide(source):
        moments = wide_moments(source)
    else:
        gram = source.run(gram_pass(targets, centred))
        require_rows(gram.tally)
        found = factor_gram(gram, targets, centred)
        if found and (not with_residual or keeps_residual(found[0])):
            return found
        moments = source.run(moments_pass(targets, centred))
    require_rows(moments.tally)
    return moments, None


def extend(moments: Moments | None, source: Source) -> Moments:
    """The moments of earlier rows together with those of a source."""
    if moments is None:
        raise InputError(
            "This fit cannot be updated: it had more columns than rows, or too many sparse ones. "
            "Fit all the rows at once."
        )
    added = source.run(moments_pass(len(source.schema.targets), source.schema.intercept))
    merged = merge_moments(moments, added)
    require_rows(merged.tally)
    return merged
