"""(I - M)^-power s for a batch of clusters, from each one's leverage M and score s.

The jackknife needs only an inverse. M's eigenvalues cost ten times as much, so they are found at once
only for CR2, and for a cluster that may decide some direction alone. Degrees of freedom find the rest.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.scoring import identity
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.simd import LANES, fma, load, splat, store, whole_vectors
from leastwise.linalg.degrees import Leverages, excess_of
from leastwise.linalg.uncertainty import BLIND_COSINE
from leastwise.support.tasks import run_all

# Where M's Frobenius norm is below this, so is every eigenvalue, and inverting loses two digits at most.
_INVERTIBLE = 0.99
_ROUNDING = 1e-13  # As a share of the largest leverage.
_HARMLESS_SHARE = 0.01  # Of a variance, which may be left out of it.
_PART_CELLS = 2**16  # Of the matrices that one thread takes at a time.


class Batch(NamedTuple):
    """The clusters at some `places`, with their M. Or, `by_rows`, with rows Z for which M = ZᵀZ."""

    places: Array
    matrices: Floats
    by_rows: bool = False

    def only(self, chosen: Array | slice) -> Batch:
        """Some of the clusters."""
        return Batch(self.places[chosen], self.matrices[chosen], self.by_rows)

    def squares(self) -> Floats:
        """M."""
        return self.matrices.mT @ self.matrices if self.by_rows else self.matrices

    def products(self) -> Floats:
        """M, or the smaller ZZᵀ, which has the same eigenvalues."""
        return self.matrices @ self.matrices.mT if self.by_rows else self.matrices


class Spectra(NamedTuple):
    """The eigenvalues of a batch's M, in rising order, and their axes."""

    places: Array
    values: Floats
    axes: Floats


class Solved(NamedTuple):
    """Some clusters with their stretched scores, what they add to the jackknife's bias, and the
    directions that one of them decides, as rows."""

    clusters: Batch | Spectra
    scores: Floats
    excess: Floats
    blind: Floats


@routine
def _invert_complement(matrix: Floats, work: Floats) -> bool:
    """Write (I - K)⁻¹ - I to `work`, by Gauss and Jordan, unless K may have an eigenvalue near one.
    I - K is then positive, so no rows are exchanged. `work` is as wide as K in whole vectors."""
    size, squares = matrix.shape[0], 0.0
    for i in range(size):
        own = 0.0
        for j in range(size):
            work[i, j] = -matrix[i, j]
            own += matrix[i, j] * matrix[i, j]
        work[i, i] += 1.0
        squares += own
    if not squares < _INVERTIBLE**2:
        return False
    for k in range(size):
        pivot = work[k, k]
        work[k, k] = 1 + pivot  # Column k then turns into the inverse's along with the rest.
        for j in range(0, size, LANES):
            store(work, k, j, load(work, k, j) * splat(1 / pivot))
        for i in range(size):
            factor = splat(-work[i, k])
            for j in range(0, size if i != k else 0, LANES):
                store(work, i, j, fma(factor, load(work, k, j), load(work, i, j)))
        work[k, k] = 1 / pivot
    for i in range(size):
        work[i, i] -= 1.0
    return True


@kernel
def _write_gains(products: Floats, work: Floats, done: Array, gains: Floats) -> None:
    """E = (I - ZZᵀ)⁻¹ - I for the clusters that can be `done`, and zero for the others."""
    for g in range(products.shape[0]):
        done[g] = _invert_complement(products[g], work)
        for i in range(products.shape[1]):
            for j in range(products.shape[1]):
                gains[g, i, j] = work[i, j] if done[g] else 0.0


@kernel
def _stretch(
    matrices: Floats, sums: Floats, shares: Floats, work: Floats, done: Array, scores: Floats, excess: Floats
) -> bool:  # fmt: skip
    """Stretch the `scores`, and add to the `excess`, for the clusters that can be `done`. Returns
    whether all can. Without `shares`, each stands for one."""
    size, all_done = matrices.shape[1], True
    for g in range(matrices.shape[0]):
        done[g] = _invert_complement(matrices[g], work)
        all_done &= done[g]
        share = shares[g] if shares.shape[0] else 1.0
        for i in range(size if done[g] else 0):
            for j in range(size):
                excess[i, j] += share * (work[i, j] - matrices[g, i, j])
            for t in range(sums.shape[0]):
                score = sums[t, g, i]
                for j in range(size):
                    score += work[i, j] * sums[t, g, j]
                scores[t, g, i] = score
    return all_done


def inverted(matrices: Floats, sums: Floats, power: float, full: float) -> tuple | None:
    """The jackknife's scores and bias, if the clusters make one part and all can be inverted. For
    so few, to make batches of them would take longer than the work."""
    if power != 1 or full < _INVERTIBLE or matrices.size > _PART_CELLS:
        return None
    count, terms, _ = matrices.shape
    work, done = np.zeros((terms, whole_vectors(terms))), np.empty(count, bool)
    found = np.empty(sums.shape), identity(terms).copy()
    return found if _stretch(matrices, sums, np.empty(0), work, done, *found) else None


def _by_inverse(batch: Batch, sums: Floats, shares: Floats) -> tuple[Array, Floats, Floats]:
    """Which clusters could be inverted, their scores, and their excess."""
    (count, size, terms), matrices = batch.matrices.shape, batch.matrices
    work, done = np.zeros((size, whole_vectors(size))), np.empty(count, bool)
    if not batch.by_rows:
        scores, excess = np.empty(sums.shape), np.zeros((terms, terms))
        _stretch(matrices, sums, shares, work, done, scores, excess)
        return done, scores, excess
    # The inverse of I - M is I + M + ZᵀEZ.
    _write_gains(batch.products(), work, done, gains := np.empty((count, size, size)))
    heights = np.matvec(matrices, sums)
    scores = sums + np.vecmat(heights + np.matvec(gains, heights), matrices)
    gains *= shares[:, None, None]
    return done, scores, matrices.reshape(-1, terms).T @ (gains @ matrices).reshape(-1, terms)


def spectra_of(batch: Batch | Spectra) -> Spectra:
    """Eigenvalues that are only rounding become zero."""
    if isinstance(batch, Spectra):
        return batch
    values, axes = np.linalg.eigh(batch.products())
    values[values < _ROUNDING * values[:, -1:]] = 0.0
    if batch.by_rows:
        axes = batch.matrices.mT @ (axes / np.sqrt(np.where(values > 0, values, np.inf))[:, None])
    return Spectra(batch.places, np.maximum(values, 0.0), axes)


def _blind_rows(values: Floats, axes: Floats) -> Floats:
    """Axes that a cluster decides, shortened where it only nearly does. Beside one wild value, every
    term has a small cosine with its axis, and that adds only cos² / (1 - leverage) to its variance."""
    harmless = np.sqrt(_HARMLESS_SHARE * (1 - values).clip(0.0))
    return axes * (BLIND_COSINE / np.maximum(harmless, BLIND_COSINE))[:, None]


def _by_spectra(batch: Batch, sums: Floats, shares: Floats, power: float, full: float) -> Solved:
    places, values, axes = spectra = spectra_of(batch)
    alone = values > full
    blind = _blind_rows(values[alone], axes.mT[alone])
    values[alone] = 0.0  # The score there is zero.
    sums = sums.take(places, axis=1)
    scores = sums + np.matvec(axes, np.vecmat(sums, axes) * ((1 - values) ** -power - 1))
    return Solved(spectra, scores, excess_of(values, axes, shares[places], power), blind)


def _solve(batch: Batch, sums: Floats, shares: Floats, power: float, full: float) -> list[Solved]:
    if power != 1 or full < _INVERTIBLE:
        return [_by_spectra(batch, sums, shares, power, full)]
    places = batch.places
    done, scores, excess = _by_inverse(batch, sums.take(places, axis=1), shares.take(places))
    if (count := np.count_nonzero(done)) == len(done):
        return [Solved(batch, scores, excess, excess[:0])]
    found = [Solved(batch.only(done), scores[:, done], excess, excess[:0])] if count else []
    return [*found, _by_spectra(batch.only(~done), sums, shares, power, full)]


def _parts(batch: Batch) -> list[Batch]:
    if batch.matrices.size <= _PART_CELLS:
        return [batch]
    step = max(_PART_CELLS // batch.matrices[0].size, 1)
    return [batch.only(slice(n, n + step)) for n in range(0, len(batch.places), step)]


def solved(
    batches: Sequence[Batch], sums: Floats, shares: Floats, power: float, full: float
) -> list[Solved]:
    """The clusters, in parts. Their places index `sums` and `shares`, which is how many clusters each
    stands for. A direction whose leverage is over `full` is decided by that cluster alone."""
    parts = [part for batch in batches for part in _parts(batch)]
    solve = partial(_solve, sums=sums, shares=shares, power=power, full=full)
    return [own for found in run_all(solve, parts) for own in found]


def leverages_of(
    parts: Sequence[Batch | Spectra], shares: Floats, power: float, full: float, clusters: int
) -> Leverages:
    """What gives the degrees of freedom, from clusters as `solved` takes or leaves them. Some
    may have further directions after the terms."""
    found = run_all(spectra_of, parts)
    count = max(own.values.shape[1] for own in found)
    values = np.zeros((len(shares), count))
    axes = np.zeros((len(shares), max(own.axes.shape[1] for own in found), count))
    for own in found:
        terms, last = slice(own.axes.shape[1]), slice(count - own.values.shape[1], None)
        values[own.places, last], axes[own.places, terms, last] = own.values, own.axes
    values[values > full] = 0.0
    # A cluster has no more axes with leverage than it has rows, and only those need be kept.
    largest = values.max(axis=0)
    if not (used := largest >= _ROUNDING * largest.max()).all():
        values, axes = values.compress(used, -1), axes.compress(used, -1)
    return Leverages(values, axes, shares, power, clusters)
