"""Partial least squares from a factor, with an estimate of its error.

Write the scaled X as U A Vᵀ, for orthonormal U and V and a small square A. The components of A give
those of X, and with their unit scores T the slopes are V A⁻¹ TTᵀ Uᵀy. A triangle usually
serves as A at once, and so does the `RowSpace` of wide rows that are independent. Otherwise A is
the diagonal of the SVD, which settles rank and mixed units.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import (
    Answer,
    centre_of,
    coefficient_sizes,
    with_intercept,
    worst_share,
)
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, column_noise, random_probe
from leastwise.linalg.factor import Factor
from leastwise.linalg.krylov import Components, Square, partial_components
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.rank import Basis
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
# Components times the entries of their matrix that are worth a hand-over to a thread.
_WORTH_A_THREAD = 5e5
# A part of a loading is only rounding if it is this share of X.
_ONLY_ROUNDING = 4 * ROUNDING
# Held-out scores need no rank if no more than this share of any is the columns' rounding.
_HARMLESS_ROUNDING = 1e-6


class Directions(NamedTuple):
    """A row for each component's w, A⁻¹t and Aᵀt, in terms of the scaled predictors."""

    weights: Floats
    rotations: Floats
    taken: Floats


def _mixed(found: Components, image: Floats) -> Floats:
    """A⁻¹ TTᵀ Uᵀy for each target, as a mixture of the weights."""
    return found.scores.dot(image).T.dot(found.rotations)


class OnTriangle(NamedTuple):
    """A is R / scales, and V does nothing."""

    square: Square
    image: Floats
    leftover: Floats
    rank: int
    basis: Basis
    # Whether it is a QR with weak or null directions, as spectra have. An inverse would amplify
    # rounding along them, though a few components hardly use them.
    is_weak: bool

    def slopes(self, found: Components) -> Floats:
        if self.is_weak:
            return _mixed(found, self.image) / self.square.scales
        root, norms, _, _ = self.basis.inverse
        return root.dot(found.fitted(self.image)).T / norms[: len(root)]

    def directions(self, found: Components) -> Directions:
        rows, scales, _, _ = self.square
        taken = found.scores @ rows[:, : len(rows)] / scales
        return Directions(found.weights, found.rotations, taken)

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnTriangle:
        (rows, scales, diagonal, _), (root, norms, _, reach) = self.square, self.basis.inverse
        if self.is_weak:
            diagonal = noise * norms[: len(root)] / scales
            # X's rounding also meets the residual, in a sum over at least `rank` rows that moves Xᵀy.
            variation = norms[len(root) :]
            shares = self.leftover / np.where(variation > 0, variation, 1.0) / math.sqrt(self.rank)
            moved = root.T @ image_noise * shares
            if self.basis.factors is not None:
                moved = self.basis.factors[1] @ moved
            image = self.image + image_noise + moved
        else:
            scales, image = scales * (1 + reach * noise), self.image + reach * image_noise
        return self._replace(square=Square(rows, scales, diagonal, is_upper=True), image=image)

    @property
    def least_error(self) -> float:
        return ROUNDING * (_MARGIN if self.is_weak else self.basis.inverse.amplification**2)


class OnSpectrum(NamedTuple):
    """A is diag(s)."""

    square: Square
    image: Floats
    leftover: Floats
    rank: int
    spectrum: Spectrum

    @classmethod
    def of(cls, spectrum: Spectrum) -> OnSpectrum:
        square = Square.of(spectrum.values)
        return cls(square, spectrum.image, spectrum.leftover, spectrum.rank, spectrum)

    def slopes(self, found: Components) -> Floats:
        """With the `shares` as filters, rounding is not amplified in directions hardly used."""
        shares = found.shares()[:, None]
        image = found.fitted(self.image) / np.where(shares > 0, shares, 1.0)
        return self.spectrum._replace(image=image).slopes(shares)

    def directions(self, found: Components) -> Directions:
        values, scores = self.spectrum.values, found.scores
        parts = found.weights, scores / values, scores * values
        return Directions(*map(self.spectrum.among_predictors, parts))

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnSpectrum:
        spectrum, reach = self.spectrum, self.spectrum.conditions
        is_squared = spectrum.right is None  # The values came from XXᵀ.
        blur = reach**2 if is_squared else np.minimum(reach, spectrum.rounding / ROUNDING)
        values = spectrum.values * np.exp(blur * noise)
        return self.of(spectrum._replace(values=values, image=self.image + image_noise))

    def assessed(self, factor: Factor, answer: Answer, found: Components) -> Answer:
        filters = np.repeat(found.shares()[:, None], len(answer.coef), axis=1)
        return factor.assessed(answer, self.spectrum, filters, self.spectrum.error(filters))


class OnRows(NamedTuple):
    """A is that of a `RowSpace`, and U does nothing."""

    square: Square
    image: Floats
    leftover: Floats
    rank: int
    space: RowSpace

    def multiples(self, found: Components) -> Floats:
        """Those of the rows that add up to each target's scaled slopes."""
        return self.space.multiples(_mixed(found, self.image))

    def directions(self, found: Components) -> Directions:
        """For one target, all but the last Aᵀt are mixtures of the weights, which spares a product
        with X."""
        count, taken = len(found.norms), found.scores @ self.space.matrix
        mixtures = taken @ found.weights.T
        rest = taken - mixtures @ found.weights
        outside = column_norms(rest.T) > _ONLY_ROUNDING * self.space.size
        both = self.space.among_predictors(np.concatenate([found.weights, rest[outside]]))
        weights, taken = both[:count], mixtures @ both[:count]
        taken[outside] += both[count:]
        return Directions(weights, found.rotations @ found.weights.T @ weights, taken)

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> OnRows:
        space = self.space.rounded_otherwise(noise)
        image = self.image + image_noise
        return OnRows(Square.of(space.matrix), image, self.leftover, self.rank, space)

    @property
    def least_error(self) -> float:
        return _MARGIN * ROUNDING


type Form = OnTriangle | OnSpectrum | OnRows


def balance(variation: Floats, standardize: bool) -> Floats | float:
    """What the targets are multiplied by, as they compete for the components."""
    if standardize:
        return 1 / np.where(variation > 0, variation, 1.0)
    return 1 / (max(variation.tolist()) or 1.0)


def _components(factor: Factor, square: Square, image: Floats, count: int) -> Components:
    """The first `count` components, or as many as explain more than rounding."""
    image = image * balance(factor.variation, factor.standardize)
    return partial_components(square, image, count, until_converged=True)


def _smallest_square(factor: Factor, count: int, share: float, spectrum: Spectrum) -> float:
    """The least that the components divide by: s² over its share in them."""
    if spectrum.right is not None or spectrum.resolves(spectrum.values[-1] ** 2, share):
        return math.inf
    shares = _components(factor, Square.of(spectrum.values), spectrum.image, count).shares()
    return 1 / float((shares / spectrum.values**2).max(initial=np.finfo(float).tiny))


def _triangle(factor: Factor) -> Square | None:
    """R / scales, if there is a triangle and its columns can be rounded relative to the largest."""
    moments, sizes = factor.moments, factor.sizes
    if moments.row_roots is not None or moments.tally.rows <= moments.predictors:
        return None
    if not (any(sizes.tolist()) and are_alike(sizes)):
        return None
    return Square(np.ascontiguousarray(moments.factor), factor.scales, np.zeros(len(sizes)), True)


def _on_triangle(factor: Factor) -> OnTriangle | None:
    if (square := _triangle(factor)) is None:
        return None
    moments, basis = factor.moments, factor.best_basis
    is_weak = basis.inverse.amplification > GRAM_AMPLIFICATION or basis.factors is not None
    if factor.sizes[basis.constant].any() or (is_weak and moments.survey[SQUARED].any()):
        return None
    return OnTriangle(square, moments.projection, moments.leftover, basis.rank, basis, is_weak)


def _on_rows(factor: Factor) -> Iterator[OnRows]:
    moments = factor.moments
    rank = moments.tally.rows - factor.schema.intercept
    for space in factor.row_spaces():
        yield OnRows(Square.of(space.matrix), moments.projection, moments.leftover, rank, space)


def _on_spectrum(factor: Factor, count: int, share: float) -> OnSpectrum:
    return OnSpectrum.of(factor.spectrum(partial(_smallest_square, factor, count, share), share))


def _is_clear_of_rounding(factor: Factor, found: Components) -> bool:
    """Whether the components stay out of any directions that the rank would count as null."""
    norms = np.where(factor.norms > 0, factor.norms, 1.0)
    rounding = column_noise(factor.moments, factor.schema, norms) * factor.sizes
    is_small = (np.abs(found.rotations) @ rounding < _HARMLESS_ROUNDING).all()
    return bool(is_small) or factor.best_basis.factors is None


def for_scoring(factor: Factor, count: int, share: float) -> tuple[Floats, Floats]:
    """A row for each component, with no check of its digits: what gives its unit score from the
    scaled predictors, and y's part along that. `share` is that of `Factor.spectrum`."""
    if square := _triangle(factor):
        image, rank = factor.moments.projection, int(np.count_nonzero(factor.sizes))
        found = _components(factor, square, image, min(count, rank))
        if _is_clear_of_rounding(factor, found):
            return found.rotations, found.scores @ image
    square, image, *_, spectrum = _on_spectrum(factor, count, share)
    found = _components(factor, square, image, count)
    return spectrum.among_predictors(found.scores / spectrum.values), found.scores @ image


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
        # An SVD of a weak triangle would have the same rounding in it, except in null directions.
        if fit.sensitivity <= _PROMISE or (triangle.is_weak and triangle.basis.factors is None):
            return fit
    for rows in _on_rows(factor):
        fit = _fit_on(factor, rows, count)
        # Unless the columns differ much in size, an SVD would do no better than the last of these.
        if fit.sensitivity <= _PROMISE or (rows.space.is_accurate and are_alike(factor.sizes)):
            return fit
    return _fit_on(factor, _on_spectrum(factor, count, DUAL_RESOLUTION), count)


def _fit_on(factor: Factor, form: Form, count: int) -> PartialFit:
    moments, schema, count = factor.moments, factor.schema, min(count, form.rank)
    is_weak = isinstance(form, OnTriangle) and form.is_weak
    # All the components give least squares, whose error the other forms can bound.
    is_probed = count < form.rank or is_weak or isinstance(form, OnRows)
    found, (slopes, *moved) = _solved(factor, form, count, _PROBES if is_probed else 0)
    if not is_probed and len(found.norms) < count:
        found, (slopes, *moved) = _solved(factor, form, count, _PROBES)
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
        if is_weak:
            shift = _intercept_shift(slopes, moved, centre_of(moments, schema))
        error = with_intercept(error, coef, moments, schema, shift, factor.norms)
        answer = Answer(plane, coef, residual, error)
    return PartialFit(form, found, answer, sensitivity)


def _intercept_shift(slopes: Floats, moved: list[Floats], centre: Floats) -> Floats:
    """How far the probes move each intercept. Errors along weak directions nearly cancel in it."""
    shifts = np.abs(np.subtract(moved, slopes) @ centre).max(axis=0)
    return _MARGIN * (shifts + ROUNDING * np.abs(slopes) @ np.abs(centre))


@lru_cache(maxsize=4)
def _probes(size: int, targets: int) -> list[tuple[Floats, Floats]]:
    """Relative changes of the size of rounding, for X and for y."""
    probes = ROUNDING * random_probe(_PROBES * size * (1 + targets))
    return [(own[:, 0], own[:, 1:]) for own in probes.reshape(_PROBES, size, 1 + targets)]


def _solved(factor: Factor, form: Form, count: int, probes: int) -> tuple[Components, list[Floats]]:
    """The components and their slopes, followed by those under some `probes` that imitate rounding.

    The components depend on y, and a trace of it along a strong direction can turn them far more
    than any condition number says, so this is measured.
    """
    variation = factor.variation
    units = balance(variation, factor.standardize)

    def solve(noise: tuple[Floats, Floats] | None) -> tuple[Components, Floats]:
        own = form.rounded_otherwise(noise[0], variation * noise[1]) if noise else form
        found = partial_components(own.square, own.image * units, count)
        return found, own.multiples(found) if isinstance(own, OnRows) else own.slopes(found)

    each = map_in_order if count * form.square.rows.size >= _WORTH_A_THREAD else map
    found, solved = zip(*each(solve, [None, *_probes(*form.image.shape)[:probes]]), strict=True)
    if isinstance(form, OnRows):  # One reading of the rows serves them all.
        slopes = combined_rows(np.concatenate(solved), form.space.rows) / factor.scales
        return found[0], np.split(slopes, len(solved))
    return found[0], list(solved)
