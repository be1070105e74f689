"""Partial least squares from a factor, with an estimate of its error.

Write the scaled X as U A Vᵀ, for orthonormal U and V and a small square A. The components of A give
those of X, and with their unit scores T the slopes are V A⁻¹ TTᵀ Uᵀy. A triangle of independent columns
serves as A at once, and so does the `RowSpace` of wide rows that are independent. Otherwise A is
the diagonal of the SVD, which settles rank and mixed units.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import (
    Answer,
    centre_of,
    coefficient_sizes,
    with_intercept,
    worst_share,
)
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, Inverse, random_probe
from leastwise.linalg.factor import Factor
from leastwise.linalg.krylov import Components, partial_components, times
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.spectrum import DUAL_RESOLUTION, Spectrum, are_alike
from leastwise.rows.moments import column_norms
from leastwise.rows.survey import SQUARED
from leastwise.rows.wide import combined_rows
from leastwise.support.threads import map_in_order
lazy from leastwise.linalg.rowspace import RowSpace

# The rounding is imitated this many times, and the largest effect is taken this many times over.
_PROBES, _MARGIN = 2, 4.0
# A quick form is used if its error is within this.
_PROMISE = 1e-11
# The components of a matrix with this many entries are worth a hand-over to a thread.
_WORTH_A_THREAD = 200**2
# A part of a loading is only rounding if it is this share of X.
_ONLY_ROUNDING = 4 * ROUNDING


class OnTriangle(NamedTuple):
    """A is R / scales, and V does nothing."""

    matrix: Floats
    image: Floats
    leftover: Floats
    rank: int
    inverse: Inverse
    scales: Floats

    def solved(self, scores: Floats) -> Floats:
        """V A⁻¹ t for each row t."""
        root, norms, _, _ = self.inverse
        return scores.dot(root.T) * (self.scales / norms[: len(root)])

    def slopes(self, found: Components) -> Floats:
        return self.solved(found.fitted(self.image).T) / self.scales

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnTriangle:
        reach = self.inverse.amplification
        matrix = self.matrix * (1 + ROUNDING * reach * noise)
        return self._replace(matrix=matrix, image=self.image + reach * image_noise)

    @property
    def least_error(self) -> float:
        return ROUNDING * self.inverse.amplification**2


def _mixtures(matrix: Floats, found: Components) -> Floats:
    """Row a combines the weights into A⁻¹ t for score a, however near A is to singular."""
    triangle = found.scores @ matrix @ found.weights.T
    return blas.dtrsm(1.0, triangle, np.eye(len(triangle))).T


def _coordinates(form: OnWeakTriangle | OnRows, found: Components) -> Floats:
    """A⁻¹ TTᵀ Uᵀy for each target, as a mixture of the weights."""
    return (found.scores @ form.image).T @ _mixtures(form.matrix, found) @ found.weights


class OnWeakTriangle(NamedTuple):
    """The same for a QR with weak directions, as spectra have. Its inverse would amplify rounding
    along them, though a few components hardly use them."""

    matrix: Floats
    image: Floats
    leftover: Floats
    rank: int
    inverse: Inverse
    scales: Floats

    def slopes(self, found: Components) -> Floats:
        return _coordinates(self, found) / self.scales

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnWeakTriangle:
        root, norms, _, _ = self.inverse
        matrix = self.matrix + np.diag(ROUNDING * noise * norms[: len(root)] / self.scales)
        # X's rounding also meets the residual, in a sum over at least `rank` rows that moves Xᵀy.
        variation = norms[len(root) :]
        shares = self.leftover / np.where(variation > 0, variation, 1.0) / math.sqrt(self.rank)
        image = self.image + image_noise + root.T @ image_noise * shares
        return self._replace(matrix=matrix, image=image)

    @property
    def least_error(self) -> float:
        return _MARGIN * ROUNDING


class OnSpectrum(NamedTuple):
    """A is diag(s), which `matrix` holds as a vector."""

    matrix: Floats
    image: Floats
    leftover: Floats
    rank: int
    spectrum: Spectrum

    @classmethod
    def of(cls, spectrum: Spectrum) -> OnSpectrum:
        return cls(spectrum.values, spectrum.image, spectrum.leftover, spectrum.rank, spectrum)

    def solved(self, scores: Floats) -> Floats:
        """V A⁻¹ t for each row t."""
        return self.spectrum.among_predictors(scores / self.matrix)

    def slopes(self, found: Components) -> Floats:
        """With the `shares` as filters, rounding is not amplified in directions hardly used."""
        shares = found.shares()[:, None]
        image = found.fitted(self.image) / np.where(shares > 0, shares, 1.0)
        return self.spectrum._replace(image=image).slopes(shares)

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnSpectrum:
        spectrum, reach = self.spectrum, self.spectrum.conditions
        if spectrum.right is None:  # The values came from XXᵀ.
            blur = ROUNDING * reach**2
        else:
            blur = np.minimum(ROUNDING * reach, spectrum.rounding)
        values = self.matrix * np.exp(blur * noise)
        return self.of(spectrum._replace(values=values, image=self.image + image_noise))

    def assessed(self, factor: Factor, answer: Answer, found: Components) -> Answer:
        filters = np.repeat(found.shares()[:, None], len(answer.coef), axis=1)
        return factor.assessed(answer, self.spectrum, filters, self.spectrum.error(filters))


class OnRows(NamedTuple):
    """A is that of a `RowSpace`, and U does nothing."""

    matrix: Floats
    image: Floats
    leftover: Floats
    rank: int
    space: RowSpace

    def multiples(self, found: Components) -> Floats:
        """Those of the rows that add up to each target's scaled slopes."""
        return self.space.multiples(_coordinates(self, found))

    def directions(self, found: Components, taken: Floats) -> tuple[Floats, Floats]:
        """The weights and the rows of `taken`, among the predictors. For one target, all but the
        last of those rows are mixtures of the weights, which halves the product with X."""
        count, mixtures = len(taken), taken @ found.weights.T
        rest = taken - mixtures @ found.weights
        outside = column_norms(rest.T) > _ONLY_ROUNDING * self.space.size
        both = self.space.among_predictors(np.concatenate([found.weights, rest[outside]]))
        loadings = mixtures @ both[:count]
        loadings[outside] += both[count:]
        return both[:count], loadings

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnRows:
        space = self.space.rounded_otherwise(ROUNDING * noise)
        return self._replace(matrix=space.matrix, image=self.image + image_noise, space=space)

    @property
    def least_error(self) -> float:
        return _MARGIN * ROUNDING


type Form = OnTriangle | OnWeakTriangle | OnSpectrum | OnRows


def balance(variation: Floats, standardize: bool) -> Floats | float:
    """What the targets are multiplied by, as they compete for the components."""
    if standardize:
        return 1 / np.where(variation > 0, variation, 1.0)
    return 1 / (max(variation.tolist()) or 1.0)


def components_of(
    factor: Factor, form: Form, count: int, until_converged: bool = False
) -> Components:
    """The first `count` components, or as many as there are."""
    image = form.image * balance(factor.variation, factor.standardize)
    return partial_components(form.matrix, image, min(count, form.rank), until_converged)


def _smallest_square(factor: Factor, count: int, share: float, spectrum: Spectrum) -> float:
    """The least that the components divide by: s² over its share in them."""
    if spectrum.right is not None or spectrum.resolves(spectrum.values[-1] ** 2, share):
        return math.inf
    shares = components_of(factor, OnSpectrum.of(spectrum), count, until_converged=True).shares()
    return 1 / float((shares / spectrum.values**2).max(initial=np.finfo(float).tiny))


def _on_triangle(factor: Factor) -> OnTriangle | OnWeakTriangle | None:
    moments = factor.moments
    if moments.row_roots is not None or moments.tally.rows <= moments.predictors:
        return None
    basis = factor.best_basis
    if basis.factors is not None or not basis.rank or not are_alike(factor.sizes):
        return None
    is_weak = basis.inverse.amplification > GRAM_AMPLIFICATION
    if is_weak and moments.survey[SQUARED].any():
        return None
    matrix, form = moments.triangle / factor.scales, OnWeakTriangle if is_weak else OnTriangle
    return form(matrix, basis.projection, basis.leftover, basis.rank, basis.inverse, factor.scales)


def _on_rows(factor: Factor) -> Iterator[OnRows]:
    moments = factor.moments
    rank = moments.tally.rows - factor.schema.intercept
    for space in factor.row_spaces():
        yield OnRows(space.matrix, moments.projection, moments.leftover, rank, space)


def _on_spectrum(factor: Factor, count: int, share: float) -> OnSpectrum:
    return OnSpectrum.of(factor.spectrum(partial(_smallest_square, factor, count, share), share))


def for_scoring(factor: Factor, count: int, share: float) -> tuple[Floats, Floats]:
    """A row for each component, with no check of its digits: what gives its unit score from the
    scaled predictors, and y's part along that. `share` is that of `Factor.spectrum`."""
    form = _on_triangle(factor) or _on_spectrum(factor, count, share)
    found = components_of(factor, form, count, until_converged=True)
    if isinstance(form, OnWeakTriangle):
        return _mixtures(form.matrix, found) @ found.weights, found.scores @ form.image
    return form.solved(found.scores), found.scores @ form.image


class Described(NamedTuple):
    """A row for each component, in terms of the scaled predictors."""

    weights: Floats
    rotations: Floats
    loadings: Floats
    taken: Floats  # The norm of what each explains of X.


def described(form: Form, found: Components) -> Described:
    """The components among the predictors."""
    norms, taken = found.norms[:, None], times(found.scores, form.matrix)
    weights, loadings = found.weights, taken
    if isinstance(form, OnRows):
        weights, loadings = form.directions(found, taken)
    elif isinstance(form, OnSpectrum):
        weights, loadings = map(form.spectrum.among_predictors, (weights, loadings))
    if isinstance(form, OnRows | OnWeakTriangle):
        rotations = _mixtures(form.matrix, found) * norms @ weights
    else:
        rotations = form.solved(found.scores * norms)
    return Described(weights, rotations, loadings / norms, column_norms(taken.T))


class PartialFit(NamedTuple):
    """`sensitivity` is the part of the answer's error that comes from the choice of components."""

    form: Form
    found: Components
    answer: Answer
    sensitivity: float


def fit_components(factor: Factor, count: int) -> PartialFit:
    """The fit with `count` components, by the quickest route that is accurate."""
    if triangle := _on_triangle(factor):
        fit = _fit_on(factor, triangle, count)
        # An SVD of a weak triangle would have the same rounding in it.
        if fit.sensitivity <= _PROMISE or isinstance(triangle, OnWeakTriangle):
            return fit
    for rows in _on_rows(factor):
        fit = _fit_on(factor, rows, count)
        # Unless the columns differ much in size, an SVD would do no better than the last of these.
        if fit.sensitivity <= _PROMISE or (rows.space.is_accurate and are_alike(factor.sizes)):
            return fit
    return _fit_on(factor, _on_spectrum(factor, count, DUAL_RESOLUTION), count)


def _fit_on(factor: Factor, form: Form, count: int) -> PartialFit:
    moments, schema, found = factor.moments, factor.schema, components_of(factor, form, count)
    # All the components give least squares, whose error the other forms can bound.
    is_probed = len(found.norms) < form.rank or isinstance(form, OnRows | OnWeakTriangle)
    slopes, *moved = _slopes(factor, form, found, count, _PROBES if is_probed else 0)
    plane, coef = plane_through_means(moments, slopes, schema)
    sensitivity = 0.0
    if moved:
        change = np.abs(np.subtract(moved, slopes)).max(axis=0)
        sizes = coefficient_sizes(coef, factor.norms, moments, schema)[:, 1:]
        sensitivity = worst_share(_MARGIN * change, sizes)
    residual = np.hypot(column_norms(form.image - found.fitted(form.image)), form.leftover)
    if isinstance(form, OnSpectrum):
        answer = form.assessed(factor, Answer(plane, coef, residual, sensitivity), found)
    else:
        error = max(sensitivity, form.least_error)
        shift: Floats | float = math.inf
        if isinstance(form, OnWeakTriangle):
            shift = _intercept_shift(slopes, moved, centre_of(moments, schema))
        error = with_intercept(error, coef, moments, schema, shift, factor.norms)
        answer = Answer(plane, coef, residual, error)
    return PartialFit(form, found, answer, sensitivity)


def _intercept_shift(slopes: Floats, moved: list[Floats], centre: Floats) -> Floats:
    """How far the probes move each intercept. Errors along weak directions nearly cancel in it."""
    shifts = np.abs(np.subtract(moved, slopes) @ centre).max(axis=0)
    return _MARGIN * (shifts + ROUNDING * np.abs(slopes) @ np.abs(centre))


@lru_cache(maxsize=4)
def _probes(size: int, targets: int) -> Floats:
    return random_probe(_PROBES * size * (1 + targets)).reshape(_PROBES, size, 1 + targets)


def _slopes(factor: Factor, form: Form, found: Components, count: int, probes: int) -> list[Floats]:
    """The slopes, and what they become under each of some `probes` that imitate rounding.

    The components depend on y, and a trace of it along a strong direction can turn them far more
    than any condition number says, so this is measured.
    """
    rounding = ROUNDING * factor.variation

    def solve(noise: Floats | None) -> Floats:
        own, components = form, found
        if noise is not None:
            own = form.rounded_otherwise(noise[:, 0], rounding * noise[:, 1:])
            components = components_of(factor, own, count)
        return own.multiples(components) if isinstance(own, OnRows) else own.slopes(components)

    noises = [*_probes(*form.image.shape)[:probes], None]
    each = map_in_order if form.matrix.size >= _WORTH_A_THREAD else map
    solved = list(each(solve, noises))[::-1]
    if isinstance(form, OnRows):  # One reading of the rows serves them all.
        slopes = combined_rows(np.concatenate(solved), form.space.rows) / factor.scales
        return np.split(slopes, len(solved))
    return solved
