"""Partial least squares from a factor, with an estimate of its error.

Write the scaled X as U A Vᵀ, for orthonormal U and V and a small square A. The components of A give
those of X, and with their unit scores T the slopes are V A⁻¹ TTᵀ Uᵀy. A well-conditioned triangle
serves as A at once. Otherwise A is the diagonal of the SVD, which settles rank and mixed units.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer, coefficient_sizes, with_intercept, worst_share
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, Inverse, random_probe
from leastwise.linalg.factor import Factor
from leastwise.linalg.krylov import Components, partial_components
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.spectrum import DUAL_RESOLUTION, Spectrum
from leastwise.rows.moments import column_norms

# The rounding is imitated this many times, and the largest effect is taken this many times over.
_PROBES, _MARGIN = 2, 4.0
# The triangle is used if that keeps the promise, and if the columns' sizes are within this factor.
_PROMISE, _SIMILAR_SIZES = 1e-11, 1e3


class OnTriangle(NamedTuple):
    """A is R / scales, and V does nothing."""

    matrix: Floats
    image: Floats
    leftover: Floats
    rank: int
    inverse: Inverse
    scales: Floats

    def among_predictors(self, coordinates: Floats) -> Floats:
        """Vc for each row c."""
        return coordinates

    def solved(self, scores: Floats) -> Floats:
        """V A⁻¹ t for each row t."""
        root, norms, _, _ = self.inverse
        return scores @ root.T * (self.scales / norms[: len(root)])

    def slopes(self, found: Components) -> Floats:
        return self.solved(found.fitted(self.image).T) / self.scales

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnTriangle:
        reach = self.inverse.amplification
        matrix = self.matrix * (1 + ROUNDING * reach * noise)
        return self._replace(matrix=matrix, image=self.image + reach * image_noise)

    def assessed(self, factor: Factor, answer: Answer, found: Components) -> Answer:
        error = max(answer.error, ROUNDING * self.inverse.amplification**2)
        error = with_intercept(error, answer.coef, factor.moments, factor.schema)
        return answer._replace(error=error)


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

    def among_predictors(self, coordinates: Floats) -> Floats:
        return self.spectrum.among_predictors(coordinates)

    def solved(self, scores: Floats) -> Floats:
        """V A⁻¹ t for each row t."""
        return self.among_predictors(scores / self.matrix)

    def slopes(self, found: Components) -> Floats:
        """With the `shares` as filters, rounding is not amplified in directions hardly used."""
        shares = found.shares()[:, None]
        image = found.fitted(self.image) / np.where(shares > 0, shares, 1.0)
        return self.spectrum._replace(image=image).slopes(shares)

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnSpectrum:
        spectrum, reach = self.spectrum, self.matrix[:1] / self.matrix
        if spectrum.right is None:  # The values came from XXᵀ.
            blur = ROUNDING * reach**2
        else:
            blur = np.minimum(ROUNDING * reach, spectrum.rounding)
        values = self.matrix * np.exp(blur * noise)
        return self.of(spectrum._replace(values=values, image=self.image + image_noise))

    def assessed(self, factor: Factor, answer: Answer, found: Components) -> Answer:
        filters = np.repeat(found.shares()[:, None], len(answer.coef), axis=1)
        return factor.assessed(answer, self.spectrum, filters, self.spectrum.error(filters))


type Form = OnTriangle | OnSpectrum


def balance(variation: Floats, standardize: bool) -> Floats:
    """What the targets are multiplied by, as they compete for the components."""
    sizes = variation if standardize else np.full_like(variation, variation.max())
    return 1 / np.where(sizes > 0, sizes, 1.0)


def components_of(
    factor: Factor, form: Form, count: int, until_converged: bool = False
) -> Components:
    """The first `count` components, or as many as there are."""
    image = form.image * balance(factor.moments.variation, factor.standardize)
    return partial_components(form.matrix, image, min(count, form.rank), until_converged)


def _smallest_square(factor: Factor, count: int, share: float, spectrum: Spectrum) -> float:
    """The least that the components divide by: s² over its share in them."""
    if spectrum.right is not None or spectrum.resolves(spectrum.values[-1] ** 2, share):
        return math.inf
    shares = components_of(factor, OnSpectrum.of(spectrum), count, until_converged=True).shares()
    return 1 / float((shares / spectrum.values**2).max(initial=np.finfo(float).tiny))


def _on_triangle(factor: Factor) -> OnTriangle | None:
    moments = factor.moments
    if moments.row_roots is not None or moments.tally.rows <= moments.predictors:
        return None
    basis, matrix = factor.basis(), moments.triangle / factor.scales
    sizes = column_norms(matrix)
    usable = (
        basis.factors is None
        and basis.rank
        and basis.inverse.amplification <= GRAM_AMPLIFICATION
        and sizes.max() <= _SIMILAR_SIZES * sizes[sizes > 0].min()
    )
    if not usable:
        return None
    return OnTriangle(
        matrix, basis.projection, basis.leftover, basis.rank, basis.inverse, factor.scales
    )


def forms_of(factor: Factor, count: int, share: float = DUAL_RESOLUTION) -> Iterator[Form]:
    """The quickest first. `share` is that of `Factor.spectrum`."""
    if triangle := _on_triangle(factor):
        yield triangle
    yield OnSpectrum.of(factor.spectrum(partial(_smallest_square, factor, count, share), share))


class PartialFit(NamedTuple):
    """`sensitivity` is the part of the answer's error that comes from the choice of components."""

    form: Form
    found: Components
    answer: Answer
    sensitivity: float


def fit_components(factor: Factor, count: int) -> PartialFit:
    """The fit with `count` components, by the quickest route that is accurate."""
    for form in forms_of(factor, count):
        fit = _fit_on(factor, form, count)
        if fit.sensitivity <= _PROMISE:
            break
    return fit


def _fit_on(factor: Factor, form: Form, count: int) -> PartialFit:
    moments, schema, found = factor.moments, factor.schema, components_of(factor, form, count)
    plane, coef = plane_through_means(moments, form.slopes(found), schema)
    # The components depend on y, and a trace of it along a strong direction can turn them far more
    # than any condition number says. So the effect of rounding is measured.
    size, targets = form.image.shape
    probes = random_probe(_PROBES * size * (1 + targets)).reshape(_PROBES, size, 1 + targets)
    change = np.zeros_like(plane.slopes)
    for noise in probes:
        moved = form.rounded_otherwise(noise[:, 0], ROUNDING * moments.variation * noise[:, 1:])
        slopes = moved.slopes(components_of(factor, moved, count))
        change = np.maximum(change, np.abs(slopes - plane.slopes))
    sizes = coefficient_sizes(coef, moments.norms, moments, schema)[:, 1:]
    sensitivity = worst_share(_MARGIN * change, sizes)
    residual = np.hypot(column_norms(form.image - found.fitted(form.image)), form.leftover)
    answer = form.assessed(factor, Answer(plane, coef, residual, sensitivity), found)
    return PartialFit(form, found, answer, sensitivity)
