"""The components of partial least squares, for a small square X. A vector stands for a diagonal one.

Each is t = Xw for the unit vector w along which X covaries most with what is left of y, less its
parts along the earlier ones. That is NIPALS. With one target it is also Lanczos's process, and like
that it keeps its digits only if each new vector is made orthogonal to all the earlier ones.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.jit import early_kernel, kernel, routine, variable
from leastwise.kernels.simd import greater
from leastwise.kernels.vectors import dot
from leastwise.linalg.conditioning import ROUNDING

# What one component leaves of a target is only rounding if it is this share of what it found.
_EXHAUSTED = 16 * ROUNDING
# Gram-Schmidt leaves rounding of the size of what it removed, so it goes on while it removes most.
_MOST_REMOVED, _MOST_SWEEPS = 0.5, 8


class Components(NamedTuple):
    """A row for each: w, and t at unit length. Both sets are orthonormal."""

    weights: Floats
    scores: Floats
    norms: Floats  # Of each t.

    def first(self, count: int) -> Components:
        return Components(self.weights[:count], self.scores[:count], self.norms[:count])

    def fitted(self, image: Floats) -> Floats:
        """The part of the targets that they explain."""
        return self.scores.T @ (self.scores @ image)

    def shares(self) -> Floats:
        """How much of each singular direction lies among them. In PCR these are the filters."""
        return np.square(self.scores).sum(axis=0)


def times(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix, where a vector stands for a diagonal matrix."""
    return rows * matrix if matrix.ndim == 1 else rows.dot(matrix)


@routine
def _dot(first: Floats, i: int, second: Floats, j: int) -> float:
    """first[i] · second[j]."""
    return dot(first, i, second, j, variable(0), first.shape[1])


@routine
def _largest(vectors: Floats) -> float:
    largest = 0.0
    for i in range(vectors.shape[0]):
        for n in range(vectors.shape[1]):
            largest = greater(abs(vectors[i, n]), largest)
    return largest


@routine
def _divide(vectors: Floats, divisor: float) -> None:
    for i in range(vectors.shape[0]):
        for n in range(vectors.shape[1]):
            vectors[i, n] /= divisor


@kernel
def _orthogonalise(vectors: Floats, basis: Floats, count: int) -> float:
    """Replace some rows by what the first `count` of an orthonormal basis leave of them, scaled
    together to unit norm. Returns the norm that they had then."""
    norm, before = 1.0, _largest(vectors)
    for _ in range(_MOST_SWEEPS):
        for b in range(count):
            for i in range(vectors.shape[0]):
                part = _dot(basis, b, vectors, i)
                for n in range(vectors.shape[1]):
                    vectors[i, n] -= part * basis[b, n]
        after = _largest(vectors)
        if not after > 0:
            return 0.0
        _divide(vectors, after)
        norm *= after
        if after > _MOST_REMOVED * before:
            break
        before = 1.0
    squares = 0.0
    for i in range(vectors.shape[0]):
        squares += _dot(vectors, i, vectors, i)
    _divide(vectors, math.sqrt(squares))
    return norm * math.sqrt(squares)


@kernel
def _deflate(targets: Floats, scores: Floats, count: int, before: Floats) -> float:
    """Take `count` scores out of the targets. Returns the largest share of any that is left.

    What is left shrinks geometrically. Kept at unit size, it still shows the next direction.
    """
    for t in range(targets.shape[0]):
        before[t] = math.sqrt(_dot(targets, t, targets, t))
    size, most = _orthogonalise(targets, scores, count), 0.0
    for t in range(targets.shape[0]):
        share = math.sqrt(_dot(targets, t, targets, t)) * size / (before[t] or 1.0)
        most = greater(share, most)
        if share <= _EXHAUSTED:
            for n in range(targets.shape[1]):
                targets[t, n] = 0.0
    return most


@early_kernel
def _for_one_target(
    matrix: Floats,
    least: float,
    weights: Floats,
    scores: Floats,
    norms: Floats,
    target: Floats,
    scratch: Floats,
) -> int:
    """As `_for_several`, where w is simply Xᵀy. A matrix of one row stands for a diagonal one."""
    (count, size), remaining, diagonal = weights.shape, 1.0, matrix.shape[0] == 1
    for a in range(count):
        for i in range(size):
            part = target[0, i]
            if diagonal:
                weights[a, i] = part * matrix[0, i]
            for n in range(0 if diagonal else size):
                weights[a, n] += part * matrix[i, n]
        if remaining < least or not _orthogonalise(weights[a : a + 1], weights, a):
            return a
        for i in range(size):
            scores[a, i] = matrix[0, i] * weights[a, i] if diagonal else _dot(matrix, i, weights, a)
        norms[a] = _orthogonalise(scores[a : a + 1], scores, a)
        if not norms[a]:
            return a
        remaining *= _deflate(target, scores, a + 1, scratch)
    return count


def _leading_direction(rows: Floats) -> Floats:
    """The first right singular vector, from the smaller of the two matrices of products."""
    if len(rows) <= rows.shape[1]:
        mixture = np.linalg.eigh(rows @ rows.T).eigenvectors[:, -1]
    else:  # As a mixture of the rows, it keeps the digits of their small entries.
        mixture = rows @ np.linalg.eigh(rows.T @ rows).eigenvectors[:, -1]
    direction = mixture @ rows
    return direction / np.linalg.norm(direction)


def _for_several(matrix: Floats, least: float, found: Components, targets: Floats) -> int:
    """Fill in components until a share of the targets below `least` remains. Returns how many."""
    (weights, scores, norms), scratch, remaining = found, np.empty(len(targets)), 1.0
    for a in range(len(weights)):
        covariances = times(targets, matrix)
        if remaining < least or not _orthogonalise(covariances, weights, a):
            return a
        weights[a] = _leading_direction(covariances)
        scores[a] = times(weights[a], matrix.T)
        norms[a] = _orthogonalise(scores[a : a + 1], scores, a)
        if not norms[a]:
            return a
        remaining *= _deflate(targets, scores, a + 1, scratch)
    return len(weights)


def partial_components(
    matrix: Floats, image: Floats, count: int, until_converged: bool = False
) -> Components:
    """The first `count`, for the targets in `image`. There are fewer if those explain all of y that
    X can: exactly, or `until_converged`, to within rounding."""
    count = min(count, len(matrix))
    shape, targets, least = (
        (count, len(matrix)),
        image.T.copy(),
        EPSILON if until_converged else 0.0,
    )
    found = Components(np.zeros(shape), np.zeros(shape), np.zeros(count))
    if len(targets) > 1:
        return found.first(_for_several(matrix, least, found, targets))
    # A loaded model's values may be read-only, which would be another type to the kernel.
    square = np.ascontiguousarray(matrix) if matrix.ndim == 2 else matrix[None].copy()
    return found.first(_for_one_target(square, least, *found, targets, np.empty(1)))
