"""The components of partial least squares, for a small square X.

Each is t = Xw for the unit vector w along which X covaries most with what is left of y, less its
parts along the earlier ones. That is NIPALS. With one target it is also Lanczos's process, and like
that it keeps its digits only if each new vector is made orthogonal to all the earlier ones.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.jit import early_kernel, routine, variable
from leastwise.kernels.simd import greater
from leastwise.kernels.vectors import dot, subtract_row, subtract_rows
from leastwise.linalg.conditioning import ROUNDING

# What one component leaves of a target is only rounding if it is this share of what it found.
_EXHAUSTED = 16 * ROUNDING
# Gram-Schmidt leaves rounding of the size of what it removed, so it goes on while it removes most.
_MOST_REMOVED, _MOST_SWEEPS = 0.5, 8


class Square(NamedTuple):
    """X = `rows` / `scales` + diag(`diagonal`), so that a factor and its perturbations need no copy.
    Further columns of the rows play no part, and there may be no rows at all."""

    rows: Floats
    scales: Floats
    diagonal: Floats
    is_upper: bool = False  # Whether the rows are zero below the diagonal.

    @classmethod
    def of(cls, matrix: Floats) -> Square:
        """A whole matrix, or a vector that stands for a diagonal one."""
        if matrix.ndim == 1:
            # The copy is writable. A loaded model's values are not, which is another type to a kernel.
            return cls(np.empty((0, 0)), np.ones(len(matrix)), matrix.copy())
        return cls(np.ascontiguousarray(matrix), np.ones(len(matrix)), np.zeros(len(matrix)))


class Components(NamedTuple):
    """A row for each: w, and t at unit length. Both sets are orthonormal."""

    weights: Floats
    scores: Floats
    rotations: Floats  # X⁻¹t as a mixture of the weights, however near X is to singular.
    norms: Floats  # Of each t.

    def fitted(self, image: Floats) -> Floats:
        """The part of the targets that they explain."""
        return self.scores.T @ (self.scores @ image)

    def shares(self) -> Floats:
        """How much of each singular direction lies among them. In PCR these are the filters."""
        return np.square(self.scores).sum(axis=0)


@routine
def _dot(first: Floats, i: int, second: Floats, j: int) -> float:
    """first[i] · second[j]."""
    return dot(first, i, second, j, variable(0), first.shape[1])


@routine
def _subtract(first: Floats, i: int, second: Floats, j: int, multiple: float) -> None:
    """first[i] -= multiple · second[j]."""
    subtract_row(first, i, second, j, variable(0), first.shape[1], multiple)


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


@routine
def _orthogonalise(vectors: Floats, basis: Floats, count: int) -> float:
    """Replace some rows by what the first `count` of an orthonormal basis leave of them, scaled
    together to unit norm. Returns the norm that they had then."""
    norm, before = 1.0, _largest(vectors)
    for _ in range(_MOST_SWEEPS):
        for b in range(count):
            for i in range(vectors.shape[0]):
                _subtract(vectors, i, basis, b, _dot(basis, b, vectors, i))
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


@routine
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


@routine
def _covary(square: tuple, targets: Floats, weights: Floats, count: int, out: Floats) -> float:
    """Xᵀy for each target, less its parts along `count` weights. Returns the norm that is left."""
    rows, scales, diagonal, is_upper = square
    size, whole = out.shape[1], rows.shape[0] // 4 * 4
    for t in range(targets.shape[0]):
        y = targets[t]
        for n in range(size):
            out[t, n] = 0.0
        for i in range(0, whole, 4):
            parts = -y[i], -y[i + 1], -y[i + 2], -y[i + 3]
            subtract_rows(out, t, rows, (i, i + 1, i + 2, i + 3), i if is_upper else 0, size, parts)
        for i in range(whole, rows.shape[0]):
            _subtract(out, t, rows, i, -y[i])
        for n in range(size):
            out[t, n] = out[t, n] / scales[n] + y[n] * diagonal[n]
    return _orthogonalise(out, weights, count)


@routine
def _add_component(square: tuple, found: Floats, norms: Floats, a: int) -> float:
    """Complete component `a` from its weights. Returns the norm of its scores."""
    rows, scales, diagonal, is_upper = square
    weights, scores, rotations, size = found[0], found[1], found[2], found.shape[2]
    for n in range(size):
        rotations[a, n], scores[a, n] = weights[a, n] / scales[n], weights[a, n] * diagonal[n]
    for i in range(rows.shape[0]):
        scores[a, i] += dot(rows, i, rotations, a, i if is_upper else 0, size)
    for n in range(size):
        rotations[a, n] = weights[a, n]
    for b in range(a):
        _subtract(rotations, a, rotations, b, _dot(scores, b, scores, a))
    norms[a] = _orthogonalise(scores[a : a + 1], scores, a)
    _divide(rotations[a : a + 1], norms[a])
    return norms[a]


@early_kernel
def _advance(
    square: tuple,
    found: Floats,
    norms: Floats,
    targets: Floats,
    covariances: Floats,
    shares: Floats,
    least: float,
    done: int,
) -> tuple[int, bool]:
    """Go on from component `done`, whose weights are given, or from the start if that is -1. Returns
    how many are complete, and whether the caller must find the next weights from the `covariances`.
    With one target it never must.

    The last of the `shares` is how much of the targets remains, which must not be below `least`."""
    weights, count = found[0], norms.shape[0]
    for a in range(done, count):
        if a >= 0:
            if not _add_component(square, found, norms, a):
                return a, False
            shares[-1] *= _deflate(targets, found[1], a + 1, shares)
        out = covariances if targets.shape[0] > 1 else weights[a + 1 : a + 2]
        is_done = a + 1 == count or shares[-1] < least
        if is_done or not _covary(square, targets, weights, a + 1, out):
            return a + 1, False
        if targets.shape[0] > 1:
            return a + 1, True
    return count, False


def _leading_direction(rows: Floats) -> Floats:
    """The first right singular vector, from the smaller of the two matrices of products."""
    if len(rows) <= rows.shape[1]:
        mixture = lapack.dsyevd(rows.dot(rows.T))[1][:, -1]
    else:  # As a mixture of the rows, it keeps the digits of their small entries.
        mixture = rows @ lapack.dsyevd(rows.T @ rows)[1][:, -1]
    direction = mixture.dot(rows)
    return direction / math.sqrt(direction.dot(direction))


def partial_components(
    square: Square, image: Floats, count: int, until_converged: bool = False
) -> Components:
    """The first `count`, for the targets in `image`. There are fewer if those explain all of y that
    X can: exactly, or `until_converged`, to within rounding."""
    count, targets = min(count, len(image)), image.T.copy()
    found, norms = np.empty((3, count, len(image))), np.empty(count)
    scratch = np.empty(targets.shape), np.array([1.0] * (len(targets) + 1))
    work = tuple(square), found, norms, targets, *scratch, EPSILON if until_converged else 0.0
    done, is_paused = _advance(*work, -1)
    while is_paused:
        found[0, done] = _leading_direction(scratch[0])
        done, is_paused = _advance(*work, done)
    return Components(found[0, :done], found[1, :done], found[2, :done], norms[:done])
