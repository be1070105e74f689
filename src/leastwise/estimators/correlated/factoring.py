"""The Cholesky factor of a correlation matrix, C = UᵀU, on every thread.

U is found a band of rows at a time. What the earlier bands leave of C in the band's corner is
factored, and the rest of the band is solved with that, in parts that depend on the size alone.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.support.errors import InputError
from leastwise.support.tasks import run_all

_BAND = 128  # Enough rows for BLAS to multiply at its best, and few for the corner's one thread.
_FEW_ROWS = 400  # Up to here, the parts would not be worth handing over.
_PART_COLUMNS = 1024  # At most, so that a part stays in the cache.
_STRIP = 32  # So many columns are read at once, so that their mirror images stay in the cache.


class Cholesky(NamedTuple):
    """A `Noise` whose L is `lower`, in Fortran's order."""

    lower: Floats
    condition: float

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    def whiten(self, matrix: Floats) -> Floats:
        return lapack.dtrtrs(self.lower, matrix, lower=1)[0]

    def transposed(self, whitened: Floats) -> Floats:
        return lapack.dtrtrs(self.lower, whitened, lower=1, trans=1)[0]


@kernel
def _take_from_correlations(
    covariance: Floats, sigma: Floats, rows: Array, columns: Array, part: Floats, sums: Floats
) -> None:
    """Replace `part` by the correlations of these rows and columns, less itself. Their sizes are
    added to `sums`, by row and then by column."""
    by_column = sums[rows.shape[0] :]
    for first in range(0, columns.shape[0], _STRIP):
        for i in range(np.uint64(rows.shape[0])):
            a, row = np.uint64(rows[i]), 0.0
            for j in range(np.uint64(first), np.uint64(min(first + _STRIP, columns.shape[0]))):
                b = np.uint64(columns[j])
                own = (covariance[a, b] + covariance[b, a]) / (2 * sigma[a] * sigma[b])
                part[i, j] = (1.0 if a == b else own) - part[i, j]
                by_column[j], row = by_column[j] + abs(own), row + abs(own)
            sums[i] += row


def _parts(start: int, stop: int) -> list[slice]:
    """An even number, so that two threads share them equally."""
    count = 2 * -(-(stop - start) // (2 * _PART_COLUMNS))
    edges = [start + (stop - start) * n // count for n in range(count)]
    return [slice(a, b) for a, b in pairwise([*edges, stop]) if a < b]


def _not_positive(where: str = "") -> InputError:
    return InputError(
        f"noise_cov is not positive definite{where}: some combination of the rows would have no "
        "variance, or a negative one. Correct it, or add each row's own noise to its diagonal."
    )


def factored(covariance: Floats, places: Array) -> Cholesky:
    """The factor of the correlation of the rows at `places`."""
    count, sigma = len(places), np.sqrt(covariance.diagonal())
    upper, sums = np.zeros((count, count)), np.zeros(count)  # Of C's sizes, by row.

    def left(band: slice, columns: slice) -> tuple[Floats, Floats]:
        part = upper[: band.start, band].T @ upper[: band.start, columns]
        sizes = np.zeros(sum(part.shape))
        _take_from_correlations(covariance, sigma, places[band], places[columns], part, sizes)
        return part, sizes

    def solve(band: slice, corner: Floats, columns: slice) -> Floats:
        part, sizes = left(band, columns)
        solved = blas.dtrsm(1.0, corner, part.T, side=1, lower=1, trans_a=1, overwrite_b=1)
        upper[band, columns] = solved.T
        sums[columns] += sizes[len(part) :]
        return sizes[: len(part)]

    height = count if count <= _FEW_ROWS else _BAND
    for start in range(0, count, height):
        band = slice(start, min(start + height, count))
        part, sizes = left(band, band)
        corner, failure = lapack.dpotrf(part.T, lower=1, overwrite_a=1)
        if failure:
            row = places[start + failure - 1]
            raise _not_positive(f", as its rows up to {row} (counting from 0) show")
        upper[band, band] = corner.T
        others = run_all(partial(solve, band, corner), _parts(band.stop, count))
        sums[band] += sum(others, sizes[: len(part)])
    reciprocal, _ = lapack.dpocon(upper.T, sums.max(), uplo="L")
    if not reciprocal > EPSILON:
        raise _not_positive()
    return Cholesky(upper.T, 1 / reciprocal)
