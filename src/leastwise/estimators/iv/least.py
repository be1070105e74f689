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
from leastwise.linalg.conditioning import random_probe

# Added to variances, as a share of their mean, so that rounding cannot make one singular.
_RIDGE = 1e-13
# So many directions are tried for each pair of unknowns, and the best few of them all are followed.
_TRIED, _MOST_TRIED, _STARTS = 32, 200, 4
_MOST_STEPS, _SETTLED = 40, 1e-9
_LONGEST_STEP = 0.5


class _Problems(NamedTuple):
    """M and A have shapes (problems, 1, rows, unknowns), and x (problems, starts, unknowns)."""

    moments: Floats
    of_a: Floats
    noise: Floats

    def at(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """f, V and λ = V⁻¹Mx."""
        a, moments = np.matvec(self.of_a, x), np.matvec(self.moments, x)
        variance = _positive(np.tensordot(a[..., None] * a[..., None, :], self.noise))
        pulls = np.linalg.solve(variance, moments[..., None])[..., 0]
        return np.vecdot(pulls, moments), variance, pulls

    def step(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """f, Newton's step across a unit x, and what that should gain. It always leads downhill."""
        value, variance, pulls = self.at(x)
        pulled = np.tensordot(pulls, self.noise, (-1, -1))  # V[i, j]λ
        spread = self.of_a.mT @ np.matvec(pulled, pulls[..., None, :]) @ self.of_a
        moved = np.vecmat(np.matvec(self.of_a, x)[..., None, :], pulled).mT @ self.of_a
        moved = self.moments - 2 * moved
        slope = np.vecmat(pulls, self.moments) - np.matvec(spread, x)
        along = x[..., None] * x[..., None, :]
        across = np.eye(x.shape[-1]) - along
        curvature = across @ (moved.mT @ np.linalg.solve(variance, moved) - spread) @ across
        sizes, axes = np.linalg.eigh(curvature + along)
        slope = np.vecmat(slope, axes)
        lengths = slope / np.maximum(np.abs(sizes), np.abs(slope) / _LONGEST_STEP + _RIDGE)
        return value, -np.matvec(axes, lengths), np.vecdot(slope, lengths)


def least_statistic(moments: Floats, of_a: Floats, noise: Floats, is_classical: bool) -> Floats:
    """The least f of each problem. `moments` and `of_a` are M and A, with a first axis of problems."""
    count, _, size, _ = noise.shape
    average = np.einsum("ijkk->ij", noise) / size
    ridge = _RIDGE * np.trace(average) * np.eye(count)[:, :, None, None] * np.eye(size)
    axes = _pencil(moments.mT @ moments, of_a.mT @ average @ of_a)
    problems = _Problems((moments @ axes)[:, None], (of_a @ axes)[:, None], noise + ridge)
    first = np.eye(1, unknowns := axes.shape[1])
    if is_classical or unknowns == 1:
        return problems.at(first)[0][:, 0]
    directions = min(_TRIED * math.comb(unknowns, 2), _MOST_TRIED)
    tried = _unit(random_probe(directions * unknowns).reshape(-1, unknowns))
    best = problems.at(tried)[0].argsort()[:, :_STARTS]
    x = np.insert(tried[best], 0, first, axis=1)
    least, step, gain = problems.step(x)
    for _ in range(_MOST_STEPS):
        if not (gain > _SETTLED * (1 + least)).any():
            break
        value, further, promised = problems.step(trial := _unit(x + step))
        better = value < least
        least, gain = np.where(better, (value, promised), (least, gain / 4))
        x, step = np.where(better[..., None], (trial, further), (x, step / 4))
    return least.min(axis=1)


def _unit(x: Floats) -> Floats:
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def _positive(variances: Floats) -> Floats:
    """Several groupings of clusters are mended one response at a time, which can leave V(a) < 0."""
    try:
        np.linalg.cholesky(variances)
    except np.linalg.LinAlgError:
        values, axes = np.linalg.eigh(variances)
        return (axes * np.abs(values)[..., None, :]) @ axes.mT
    return variances


def _pencil(top: Floats, bottom: Floats) -> Floats:
    """The eigenvectors, from the least xᵀ`top`x / xᵀ`bottom`x. Either matrix may be singular."""
    values, axes = np.linalg.eigh(top + bottom)
    sizes = np.abs(values)  # As in `_positive`.
    whitener = axes / np.sqrt(np.maximum(sizes, _RIDGE * sizes.max(axis=1)[:, None]))[:, None]
    return whitener @ np.linalg.eigh(whitener.mT @ top @ whitener)[1]
