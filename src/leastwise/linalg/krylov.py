"""The components of partial least squares, for a small square X. A vector stands for a diagonal one.

Each is t = Xw for the unit vector w along which X covaries most with what is left of y, less its
parts along the earlier ones. That is NIPALS. With one target it is also Lanczos's process, and like
that it keeps its digits only if each new vector is made orthogonal to all the earlier ones.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.conditioning import ROUNDING
from leastwise.rows.moments import column_norms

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
    return rows * matrix if matrix.ndim == 1 else rows @ matrix


def _outside(basis: Floats, vectors: Floats) -> tuple[Floats, float]:
    """What orthonormal rows leave of some columns, at unit norm, and the norm that it had."""
    norm, before = 1.0, np.abs(vectors).max()
    for _ in range(_MOST_SWEEPS):
        vectors = vectors - basis.T @ (basis @ vectors)
        after = np.abs(vectors).max()
        if not after > 0:
            return vectors, 0.0
        vectors /= after
        norm *= after
        if after > _MOST_REMOVED * before:
            break
        before = 1.0
    length = math.sqrt(np.vdot(vectors, vectors))
    return vectors / length, norm * length


def _dominant(covariances: Floats) -> Floats:
    """The first left singular vector."""
    if covariances.shape[1] == 1:
        return covariances[:, 0]
    _, mixtures = np.linalg.eigh(covariances.T @ covariances)
    direction = covariances @ mixtures[:, -1]
    return direction / np.linalg.norm(direction)


def partial_components(
    matrix: Floats, image: Floats, count: int, until_converged: bool = False
) -> Components:
    """The first `count`, for the targets in `image`. There are fewer if those explain all of y that
    X can: exactly, or `until_converged`, to within rounding."""
    count = min(count, len(matrix))
    shape = count, len(matrix)
    found = Components(np.zeros(shape), np.zeros(shape), np.zeros(count))
    left, remaining = image, 1.0
    for a in range(count):
        weights, scores, _ = found.first(a)
        covariances, size = _outside(weights, times(left.T, matrix).T)
        if not size or (until_converged and remaining < EPSILON):
            return found.first(a)
        found.weights[a] = _dominant(covariances)
        found.scores[a], found.norms[a] = _outside(scores, times(found.weights[a], matrix.T))
        if not found.norms[a]:
            return found.first(a)
        # What is left shrinks geometrically. At unit size it still shows the next direction.
        before = column_norms(left)
        left, size = _outside(found.scores[: a + 1], left)
        shrinkage = column_norms(left) * size / np.where(before > 0, before, 1.0)
        left[:, shrinkage <= _EXHAUSTED] = 0.0
        remaining *= shrinkage.max()
    return found
