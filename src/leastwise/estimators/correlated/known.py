"""Noise whose whole covariance is known. Its diagonal is `sigma`, and the rest a correlation."""

import math
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from leastwise.estimators.correlated.factoring import factored
from leastwise.estimators.correlated.generalised import (
    CorrelatedFit,
    finished,
    generalised_fit,
    ordinary_fit,
)
from leastwise.estimators.squares import LeastSquares
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Source
from leastwise.rows.fields import Unsaved, one_of
from leastwise.rows.numbering import PLACE
from leastwise.support.errors import InputError, Note
from leastwise.support.limits import require_memory
from leastwise.support.threads import serial_blas

_ASYMMETRY = 1e-8  # In a correlation: more than arithmetic leaves, and less than any mistake.
_ASYMMETRY_IN_FLOAT32 = 1e-5
_STRIP = 32  # So many rows are read at once, so that their mirror images share cache lines.


def _read_matrix(path: Path) -> Floats:
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        with warnings.catch_warnings(action="ignore"):  # An empty file is refused for its shape.
            text = path.read_text("utf-8-sig").replace(",", " ")
            return np.loadtxt(text.splitlines(), ndmin=2)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"noise_cov cannot be read from {str(path)!r} ({error}). Give a .npy file, or a text "
            "file of numbers with no header."
        ) from None


def _square_matrix(given: Any) -> Floats:
    if isinstance(given, str | os.PathLike):
        given = _read_matrix(Path(given))
    shape = getattr(given, "shape", ())
    require_memory(4 * 8 * np.prod(shape, dtype=float), "This noise_cov", "Use ar=1, or `cluster`.")
    try:
        matrix = np.ma.filled(given.toarray() if sparse.issparse(given) else given, np.nan)
    except ValueError, TypeError:
        matrix = np.empty(0, object)
    if matrix.dtype.kind not in "fiu" or matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise InputError(
            "noise_cov must be a square matrix of numbers, with a row and a column for each row of "
            "the data. For independent rows, give their standard deviations as `sigma`."
        )
    return matrix


@kernel
def _compare_halves(matrix: Floats, scales: Floats) -> tuple[float, bool]:
    """The largest difference between mirrored correlations, or NaN if one is not finite, and whether
    they are all zero."""
    count, largest, independent = matrix.shape[0], 0.0, True
    for first in range(0, count, _STRIP):
        for j in range(np.uint64(first), np.uint64(count)):
            for i in range(np.uint64(first), np.uint64(min(first + _STRIP, count))):
                gap = abs(matrix[i, j] - matrix[j, i]) * scales[i] * scales[j]
                if not gap <= largest:
                    if not math.isfinite(gap):
                        return math.nan, False
                    largest = gap
                independent &= (i == j) | (matrix[i, j] == -matrix[j, i])
    return largest, independent


def _fault_of(matrix: Floats, usable: Array) -> InputError:
    """Of a matrix that is not finite, has a variance that is not `usable`, or is not symmetric."""
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        return InputError(f"noise_cov[{i}, {j}] is {matrix[i, j]}. Give finite covariances.")
    if not usable.all():
        i = usable.argmin()
        return InputError(
            f"noise_cov is not positive definite: noise_cov[{i}, {i}] is {matrix[i, i]:g}. Give "
            "each row a variance from 1e-300 to 1e300."
        )
    sigma = np.sqrt(matrix.diagonal())
    gaps = (matrix - matrix.T) / sigma[:, None] / sigma
    i, j = np.unravel_index(gaps.argmax(), gaps.shape)
    return InputError(
        f"noise_cov is not symmetric: [{i}, {j}] is {matrix[i, j]:.9g} and [{j}, {i}] is "
        f"{matrix[j, i]:.9g}. Give the covariance itself, and not a factor or a triangle of it."
    )


def checked_covariance(given: Any) -> tuple[Floats, bool]:
    """The option `noise_cov` in C order, and whether it makes the rows independent."""
    matrix = _square_matrix(given)
    allowed = _ASYMMETRY_IN_FLOAT32 if matrix.dtype == np.float32 else _ASYMMETRY
    matrix = np.asarray(matrix, np.float64)
    if not (usable := (matrix.diagonal() > 1e-300) & (matrix.diagonal() < 1e300)).all():
        raise _fault_of(matrix, usable)
    own = np.ascontiguousarray(matrix.T if matrix.flags.f_contiguous else matrix).view()
    own.flags.writeable = False  # As pandas gives it, so that kernels see one type.
    asymmetry, independent = _compare_halves(own, 1 / np.sqrt(own.diagonal()))
    if not asymmetry <= allowed:
        raise _fault_of(matrix, usable)
    return own, independent


@dataclass(frozen=True)
class KnownCovariance(Spec[CorrelatedFit]):
    """Minimises rᵀΣ⁻¹r. The rows come with their `sigma`, and are `numbered`."""

    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    matrix: Unsaved[Floats | None] = field(default=None, compare=False, repr=False)
    kind, result, title, known_noise = "gls", CorrelatedFit, "Generalised least squares", True
    no_update = (
        "A fit with `noise_cov` cannot be updated: new rows would be correlated with the old ones, "
        "which it does not keep. Fit all the rows at once, with their whole covariance."
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.collinear,)

    def fitted(self, opened: Any, solution: Solution, usage: Any) -> CorrelatedFit:
        """Without the matrix."""
        return CorrelatedFit(opened, KnownCovariance(self.collinear), solution, usage)

    def solve(self, source: Source) -> Solution:
        assert self.matrix is not None
        start = ordinary_fit(source, self.collinear, spare=0)
        note = Note(
            "The noise has the covariance `noise_cov`, and sigma is the root of its diagonal."
        )
        with serial_blas:  # Even few rows make a matrix that BLAS would share out.
            noise = factored(self.matrix, start.series.groupings[PLACE].astype(np.intp))
            return finished(start, noise, generalised_fit(start, noise), [note], {})

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        independent, parameters = LeastSquares(known_noise=True).log_likelihood(solution)
        return independent - solution.details["log_determinant"] / 2, parameters
