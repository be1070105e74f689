"""The least of Anderson and Rubin's statistic over what a hypothesis leaves free.

    f(x) = (Mx)ᵀ V(Ax)⁻¹ (Mx),   V(a) = Σ aᵢaⱼV[i, j]

Only the direction of x matters. Were V(a) a multiple of one matrix, as it is with classical errors, the
least would be the least eigenvalue of a pencil. Otherwise f can have several minima, so Newton's method
starts from that eigenvector and from the best of many other directions.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, whole_vectors
from leastwise.kernels.vectors import subtract_row, subtract_rows
from leastwise.linalg.conditioning import random_probe
from leastwise.linalg.substitution import substitute

# Added to variances, as a share of their mean, so that rounding cannot make one singular.
_RIDGE = 1e-13
# So many directions are tried for each pair of unknowns, and so many of the best are followed for
# each unknown after the first.
_TRIED, _MOST_TRIED, _STARTS = 32, 200, 6
_MOST_STEPS, _SETTLED = 40, 1e-9
_LONGEST_STEP = 0.5
_SAME_PATH = 0.98  # A start is given up once it has this cosine with a better one.


@routine
def _factor(upper: Floats) -> None:
    """Cholesky's triangle in place, in whole vectors. It has NaN if there is none."""
    size, width = upper.shape
    for i in range(size):
        first = i - i % LANES
        for k in range(0, i - 3, 4):
            own = upper[k, i], upper[k + 1, i], upper[k + 2, i], upper[k + 3, i]
            subtract_rows(upper, i, upper, (k, k + 1, k + 2, k + 3), first, width, own)
        for k in range(i - i % 4, i):
            subtract_row(upper, i, upper, k, first, width, upper[k, i])
        scale = 1 / math.sqrt(upper[i, i])
        for j in range(first, width):
            upper[i, np.uint64(j)] *= scale


@kernel
def _solve_each(pairs: Floats, noise: Floats, upper: Floats, flat: Floats, sides: Floats) -> None:
    """Solve for each V = `pairs`[n] @ `noise` in turn, which is made in `flat`, a view of `upper`."""
    top = variable(0)
    for n, own in enumerate(sides):
        for j in range(flat.shape[1]):
            flat[0, j] = 0.0
        for p in range(noise.shape[0]):
            subtract_row(flat, top, noise, p, top, flat.shape[1], -pairs[n, p])
        _factor(upper)
        for transposed in (True, False):
            substitute(upper, own, transposed)


class _Problems(NamedTuple):
    """M and A have shapes (problems, 1, rows, unknowns), and x (problems, starts, unknowns)."""

    moments: Floats
    of_a: Floats
    noise: Floats
    by_pair: Floats  # What aᵢaⱼ multiplies for each i ≤ j, with its rows in whole vectors.

    def solved(self, a: Floats, sides: Floats) -> Floats:
        """V(a)⁻¹ times each row of the `sides`."""
        (i, j), (count, size, width) = np.triu_indices(a.shape[-1]), self.by_pair.shape
        pairs, upper, found = a[..., i] * a[..., j], np.empty((size, width)), sides.copy()
        each = pairs.reshape(-1, count).copy(), self.by_pair.reshape(count, -1)
        _solve_each(*each, upper, upper.reshape(1, -1), found.reshape(-1, *sides.shape[2:]))
        # Several groupings of clusters are mended one response at a time, which can leave V(a) < 0.
        if (failed := np.isnan(found[..., 0, 0])).any():
            values, axes = np.linalg.eigh(np.tensordot(pairs[failed], self.by_pair[..., :size], 1))
            found[failed] = sides[failed] @ axes / np.abs(values)[:, None] @ axes.mT
        return found

    def at(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """f, a and λ = V⁻¹Mx."""
        a, moments = np.matvec(self.of_a, x), np.matvec(self.moments, x)
        pulls = self.solved(a, moments[..., None, :])[..., 0, :]
        return np.vecdot(pulls, moments), a, pulls

    def step(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """f, Newton's step across a unit x, and what that should gain. It always leads downhill."""
        value, a, pulls = self.at(x)
        pulled = np.tensordot(pulls, self.noise, (-1, -1))  # V[i, j]λ
        spread = self.of_a.mT @ np.matvec(pulled, pulls[..., None, :]) @ self.of_a
        moved = np.vecmat(a[..., None, :], pulled).mT @ self.of_a
        moved = self.moments - 2 * moved
        slope = np.vecmat(pulls, self.moments) - np.matvec(spread, x)
        along = x[..., None] * x[..., None, :]
        across = np.eye(x.shape[-1]) - along
        curvature = across @ (self.solved(a, moved.mT) @ moved - spread) @ across
        sizes, axes = np.linalg.eigh(curvature + along)
        slope = np.vecmat(slope, axes)
        lengths = slope / np.maximum(np.abs(sizes), np.abs(slope) / _LONGEST_STEP + _RIDGE)
        return value, -np.matvec(axes, lengths), np.vecdot(slope, lengths)


def least_statistic(moments: Floats, of_a: Floats, noise: Floats, is_classical: bool) -> Floats:
    """The least f of each problem. `moments` and `of_a` are M and A, with a first axis of problems."""
    count, _, size, _ = noise.shape
    average = np.einsum("ijkk->ij", noise) / size
    noise = noise + _RIDGE * np.trace(average) * np.eye(count)[:, :, None, None] * np.eye(size)
    i, j = np.triu_indices(count)
    by_pair = np.zeros((len(i), size, whole_vectors(size)))
    by_pair[..., :size] = noise[i, j] * np.where(i < j, 2, 1)[:, None, None]
    axes = _pencil(moments.mT @ moments, of_a.mT @ average @ of_a)
    problems = _Problems((moments @ axes)[:, None], (of_a @ axes)[:, None], noise, by_pair)
    first = np.eye(1, unknowns := axes.shape[1])
    if is_classical or unknowns == 1:
        return problems.at(first)[0][:, 0]
    directions = min(_TRIED * math.comb(unknowns, 2), _MOST_TRIED)
    tried = _unit(random_probe(directions * unknowns).reshape(-1, unknowns))
    best = problems.at(tried)[0].argsort()[:, : _STARTS * (unknowns - 1)]
    x = np.insert(tried[best], 0, first, axis=1)
    least, step, gain = problems.step(x)
    for _ in range(_MOST_STEPS):
        behind = (np.abs(x @ x.mT) > _SAME_PATH) & (least[..., None] > least[:, None])
        gain[behind.any(axis=2)] = 0.0
        owners, _ = moving = np.nonzero(gain > _SETTLED * (1 + least))
        if not len(owners):
            break
        own = problems._replace(moments=problems.moments[owners], of_a=problems.of_a[owners])
        trial = _unit(x[moving] + step[moving])
        value, further, promised = (found[:, 0] for found in own.step(trial[:, None]))
        better = value < least[moving]
        least[moving], gain[moving] = np.where(
            better, (value, promised), (least[moving], gain[moving] / 4)
        )
        x[moving], step[moving] = np.where(
            better[:, None], (trial, further), (x[moving], step[moving] / 4)
        )
    return least.min(axis=1)


def _unit(x: Floats) -> Floats:
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def _pencil(top: Floats, bottom: Floats) -> Floats:
    """The eigenvectors, from the least xᵀ`top`x / xᵀ`bottom`x. Either matrix may be singular."""
    values, axes = np.linalg.eigh(top + bottom)
    sizes = np.abs(values)  # As in `_Problems.solved`.
    whitener = axes / np.sqrt(np.maximum(sizes, _RIDGE * sizes.max(axis=1)[:, None]))[:, None]
    return whitener @ np.linalg.eigh(whitener.mT @ top @ whitener)[1]
