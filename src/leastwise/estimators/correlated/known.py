"""Noise whose whole covariance is known. Its diagonal is `sigma`, and the rest a correlation."""

import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from leastwise.estimators.correlated.generalised import (
    CorrelatedFit,
    finished,
    generalised_fit,
    ordinary_fit,
)
from leastwise.estimators.squares import LeastSquares
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Source
from leastwise.rows.fields import Unsaved, one_of
from leastwise.rows.numbering import PLACE
from leastwise.support.errors import InputError, Note
from leastwise.support.limits import require_memory

_ASYMMETRY = 1e-8  # In a correlation: more than arithmetic leaves, and less than any mistake.
_ASYMMETRY_IN_FLOAT32 = 1e-5


class _Cholesky(NamedTuple):
    lower: Floats
    condition: float

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    def whiten(self, matrix: Floats) -> Floats:
        return linalg.solve_triangular(self.lower, matrix, lower=True, check_finite=False)

    def transposed(self, whitened: Floats) -> Floats:
        return linalg.solve_triangular(self.lower, whitened, "T", lower=True, check_finite=False)


def _factored(correlation: Floats, places: Array) -> _Cholesky:
    own = correlation.take(places, axis=0).take(places, axis=1)
    norm = lapack.dlange("1", own.T)
    lower, failure = lapack.dpotrf(own.T, lower=1, overwrite_a=1, clean=0)
    inverse_condition = 0.0 if failure else lapack.dpocon(lower, norm, uplo="L")[0]
    if not inverse_condition > EPSILON:
        where = (
            f", as its rows up to {places[failure - 1]} (counting from 0) show" if failure else ""
        )
        raise InputError(
            f"noise_cov is not positive definite{where}: some combination of the rows would have no "
            "variance, or a negative one. Correct it, or add each row's own noise to its diagonal."
        )
    return _Cholesky(lower, 1 / inverse_condition)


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


def sigma_and_correlation(given: Any) -> tuple[Floats, Floats]:
    """The option `noise_cov`, checked and parted."""
    matrix = _square_matrix(given)
    variances = matrix.diagonal().astype(np.float64)
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"noise_cov[{i}, {j}] is {matrix[i, j]}. Give finite covariances.")
    if not (usable := (variances > 1e-300) & (variances < 1e300)).all():
        i = usable.argmin()
        raise InputError(
            f"noise_cov is not positive definite: noise_cov[{i}, {i}] is {variances[i]:g}. Give "
            "each row a variance from 1e-300 to 1e300."
        )
    sigma = np.sqrt(variances)
    correlation = matrix / sigma[:, None]
    correlation /= sigma
    allowed = _ASYMMETRY_IN_FLOAT32 if matrix.dtype == np.float32 else _ASYMMETRY
    if (gaps := correlation - correlation.T).max() > allowed:
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"noise_cov is not symmetric: [{i}, {j}] is {matrix[i, j]:.9g} and [{j}, {i}] is "
            f"{matrix[j, i]:.9g}. Give the covariance itself, and not a factor or a triangle of it."
        )
    gaps /= 2
    correlation -= gaps
    return sigma, correlation


@dataclass(frozen=True)
class KnownCovariance(Spec[CorrelatedFit]):
    """Minimises rᵀΣ⁻¹r. The rows come with their `sigma`, and are `numbered`."""

    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    correlation: Unsaved[Floats | None] = field(default=None, compare=False, repr=False)
    kind, result, title, known_noise = "gls", CorrelatedFit, "Generalised least squares", True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.collinear,)

    def fitted(self, opened: Any, solution: Solution, usage: Any) -> CorrelatedFit:
        """Without the matrix."""
        return CorrelatedFit(opened, KnownCovariance(self.collinear), solution, usage)

    def solve(self, source: Source) -> Solution:
        assert self.correlation is not None
        start = ordinary_fit(source, self.collinear, spare=0)
        noise = _factored(self.correlation, start.series.groupings[PLACE])
        note = Note(
            "The noise has the covariance `noise_cov`, and sigma is the root of its diagonal."
        )
        return finished(start, noise, generalised_fit(start, noise), [note], {})

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        independent, parameters = LeastSquares(known_noise=True).log_likelihood(solution)
        return independent - solution.details["log_determinant"] / 2, parameters
