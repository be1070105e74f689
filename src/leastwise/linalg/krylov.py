"""The components of partial least squares, for a small square X.

Each is t = Xw for the unit vector w along which X covaries most with what is left of y, less its
parts along the earlier ones. That is NIPALS. With one target it is also Lanczos's process, and like
that it keeps its digits only if each new vector is made orthogonal to all the earlier ones.

Several *runs*, on slightly different X and y, can share each reading of the matrix.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import Floats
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
    Those two have a row for each run. Further columns of the rows play no part, and there may be no
    rows at all."""

    rows: Floats
    scales: Floats
    diagonal: Floats
    null: Floats = np.empty((0, 0))  # Any unit row whose rounding must not grow in y.
    is_upper: bool = False  # Whether the rows are zero below the diagonal.
    # Whether this is XXᵀ in place of X. Each w is then given as the multiples of X's rows that add
    # up to it, at any length.
    is_dual: bool = False

    @classmethod
    def of(cls, values: Floats) -> Square:
        """A diagonal matrix, or one for each row of values."""
        # The copy is writable. A loaded model's values are not, which is another type to a kernel.
        diagonal = np.array(values, ndmin=2)
        return cls(np.empty((0, 0)), np.ones(diagonal.shape), diagonal)


class Components(NamedTuple):
    """A row for each: w, and t at unit length. Both sets are orthonormal. There may be an axis for
    the runs before that, in which those that end early have zeros."""

    weights: Floats
    scores: Floats
    rotations: Floats  # X⁻¹t as a mixture of the weights, however near X is to singular.
    norms: Floats  # Of each t.

    def of_first_run(self) -> Components:
        count = np.count_nonzero(self.norms[0])
        return Components(*[part[0, :count] for part in self])

    def fitted(self, targets: Floats) -> Floats:
        """The part of each row of the targets that they explain."""
        return targets @ self.scores.mT @ self.scores

    def mixed(self, targets: Floats) -> Floats:
        """X⁻¹ times that, as a mixture of the weights."""
        return targets @ self.scores.mT @ self.rotations

    def shares(self) -> Floats:
        """How much of each singular direction lies among them. In PCR these are the filters."""
        return np.square(self.scores).sum(axis=-2)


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
def _covary(square: tuple, targets: Floats, out: Floats) -> None:
    """Xᵀy for each run and target. As multiples of the rows, that is y itself."""
    rows, scales, diagonal, _, is_upper, is_dual = square
    (runs, each, size), used = out.shape, 0 if is_dual else rows.shape[0]
    for r in range(runs):
        for t in range(each):
            for n in range(size):
                out[r, t, n] = 0.0
            for i in range(used - used % 4, used):
                _subtract(out[r], t, rows, i, -targets[r, t, i])
    for i in range(0, used - 3, 4):
        four, first = (i, i + 1, i + 2, i + 3), i if is_upper else 0
        for r in range(runs):
            for t in range(each):
                y = targets[r, t, i:]
                subtract_rows(out[r], t, rows, four, first, size, (-y[0], -y[1], -y[2], -y[3]))
    for r in range(runs):
        for t in range(each):
            for n in range(size):
                own = 1.0 if is_dual else diagonal[r, n]
                out[r, t, n] = out[r, t, n] / scales[r, n] + targets[r, t, n] * own


@routine
def _add_component(square: tuple, found: Floats, norms: Floats, a: int) -> None:
    """Complete each run's component `a` from its weights."""
    rows, scales, diagonal, _, is_upper, _ = square
    runs, size = scales.shape
    for r in range(runs):
        for n in range(size):
            weight = found[0, r, a, n]
            found[1, r, a, n], found[2, r, a, n] = weight * diagonal[r, n], weight / scales[r, n]
    for i in range(rows.shape[0]):
        for r in range(runs):
            found[1, r, a, i] += dot(rows, i, found[2, r], a, i if is_upper else 0, size)
    for r in range(runs):
        weights, scores, rotations = found[0, r], found[1, r], found[2, r]
        for n in range(size):
            rotations[a, n] = weights[a, n]
        for b in range(a):
            _subtract(rotations, a, rotations, b, _dot(scores, b, scores, a))
        norms[r, a] = _orthogonalise(scores[a : a + 1], scores, a)
        _divide(rotations[a : a + 1], norms[r, a] or math.inf)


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
) -> int:
    """Go on from component `done`, whose weights are given, or from the start if that is -1. Returns
    the next one, whose weights the caller must find from the `covariances`, or else -1. With one
    target it never must.

    The last of a run's `shares` is how much of its targets remains. Below `least`, the run ends."""
    (runs, count), null, is_dual = norms.shape, square[3], square[5]
    for a in range(done, count):
        if a >= 0:
            _add_component(square, found, norms, a)
        if a + 1 == count:
            break
        for r in range(runs):
            if a >= 0:
                shares[r, -1] *= _deflate(targets[r], found[1, r], a + 1, shares[r])
                if shares[r, -1] < least or not norms[r, a]:
                    _divide(targets[r], math.inf)
            if null.shape[0]:
                _orthogonalise(targets[r], null, null.shape[0])
        _covary(square, targets, covariances)
        left = 0.0
        for r in range(runs):
            left += _orthogonalise(covariances[r], found[0, r], 0 if is_dual else a + 1)
            _subtract(found[0, r], a + 1, covariances[r], variable(0), -1.0)
        if not left:
            break
        if targets.shape[1] > 1:
            return a + 1
    return -1


def _leading_direction(square: Square, run: int, rows: Floats) -> Floats:
    """The first right singular vector, from the smaller of the two matrices of products."""
    if square.is_dual or len(rows) <= rows.shape[1]:
        other = rows @ square.rows + rows * square.diagonal[run] if square.is_dual else rows
        mixture = lapack.dsyevd(rows.dot(other.T))[1][:, -1]
    else:  # As a mixture of the rows, it keeps the digits of their small entries.
        mixture = rows @ lapack.dsyevd(rows.T @ rows)[1][:, -1]
    direction = mixture.dot(rows)
    return direction / (math.sqrt(direction.dot(direction)) or 1.0)


def in_runs(square: Square, targets: Floats, count: int, least: float = 0.0) -> Components:
    """The first `count` components of `targets` (runs, targets, size), which are used up. A run ends
    early if it explains all of y that X can, or all but the share `least`."""
    runs, each, size = targets.shape
    found, norms = np.zeros((3, runs, min(count, size), size)), np.zeros((runs, min(count, size)))
    covariances, shares = np.empty(targets.shape), np.array([[1.0] * (each + 1)] * runs)
    work, done = (tuple(square), found, norms, targets, covariances, shares, least), -1
    while (done := _advance(*work, done)) >= 0:
        found[0, :, done] = [_leading_direction(square, *own) for own in enumerate(covariances)]
    return Components(found[0], found[1], found[2], norms)


def partial_components(square: Square, image: Floats, count: int, least: float = 0.0) -> Components:
    """One run, for the targets in the columns of `image`."""
    return in_runs(square, image.T[None].copy(), count, least).of_first_run()
