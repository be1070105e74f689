"""Partial least squares from a factor, with an estimate of its error.

Write the scaled X as U A Vᵀ, for orthonormal U and V and a small square A. The components of A give
those of X, and with their unit scores T the slopes are V A⁻¹ TTᵀ Uᵀy. A triangle usually
serves as A at once, and so does the `RowSpace` of wide rows that are independent. Otherwise A is
the diagonal of the SVD, which settles rank and mixed units.

The components depend on y, and a trace of it along a strong direction can turn them far more than
any condition number says. So further runs imitate the rounding of A and Uᵀy, and show its effect.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.accuracy import (
    Answer,
    centre_of,
    coefficient_sizes,
    with_intercept,
    worst_share,
)
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, random_probe
from leastwise.linalg.factor import Factor
from leastwise.linalg.krylov import Components, Square, in_runs, partial_components
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.rank import Basis
from leastwise.linalg.spectrum import DUAL_RESOLUTION, Spectrum, are_alike
from leastwise.linalg.substitution import substituted
from leastwise.rows.moments import column_norms
from leastwise.rows.survey import SQUARED
lazy from leastwise.linalg.rowspace import RowSpace

# The rounding is imitated this many times, and the largest effect is taken this many times over.
_PROBES, _MARGIN = 2, 4.0
# A quick form is used if its error is within this.
_PROMISE = 1e-11
# A part of a loading is only rounding if it is this share of X.
_ONLY_ROUNDING = 4 * ROUNDING
# Held-out scores need no rank if no more than this share of any is the columns' rounding.
_HARMLESS_ROUNDING = 1e-6


class Directions(NamedTuple):
    """A row for each component's w, A⁻¹t and Aᵀt, in terms of the scaled predictors, and ‖Aw‖."""

    weights: Floats
    rotations: Floats
    taken: Floats
    norms: Floats


# Each run's slopes, and what finds the first run's directions when they are wanted. It holds no rows.
type _Outcome = tuple[Floats, partial[Directions]]


def _along_triangle(square: Square, found: Components) -> Directions:
    taken = found.scores @ square.rows[:, : len(square.rows)] / square.scales
    return Directions(found.weights, found.rotations, taken, found.norms)


def _along_rows(both: Floats, mixtures: Floats, outside: Array, norms: Floats) -> Directions:
    weights, taken = both[: len(norms)], mixtures @ both[: len(norms)]
    taken[outside] += both[len(norms) :]
    return Directions(weights, np.linalg.inv(np.triu(mixtures)).T @ weights, taken, norms)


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

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> tuple[Square, Floats]:
        (rows, scales, *_), (root, norms, _, gain) = self.square, self.basis.inverse
        own, variation = norms[: len(rows)], norms[len(rows) :]
        if not self.is_weak:
            square = Square(rows, scales * (1 + gain * noise), 0 * noise, is_upper=True)
            return square, self.image.T + gain * image_noise
        # X's rounding also meets the residual, in a sum over at least `rank` rows that moves Xᵀy.
        shares = self.leftover / np.where(variation > 0, variation, 1.0) / math.sqrt(self.rank)
        moved = image_noise * shares[:, None]
        if self.basis.factors is not None:
            moved = moved @ root @ self.basis.factors[1].T
        else:
            moved = moved @ root if root.size else substituted(rows, moved * own, transposed=True)
        square = Square(rows, scales + 0 * noise, noise * own / scales, is_upper=True)
        return square, self.image.T + image_noise + moved

    def outcome(self, runs: Components, found: Components, square: Square, y: Floats) -> _Outcome:
        later = partial(_along_triangle, self.square, found)
        if self.is_weak:
            return runs.mixed(y) / square.scales[:, None], later
        return substituted(square.rows, runs.fitted(y)), later


class OnSpectrum(NamedTuple):
    """A is diag(s)."""

    image: Floats
    leftover: Floats
    rank: int
    spectrum: Spectrum

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> tuple[Square, Floats]:
        spectrum, reach = self.spectrum, self.spectrum.conditions
        is_squared = spectrum.right is None  # The values came from XXᵀ.
        blur = reach**2 if is_squared else np.minimum(reach, spectrum.rounding / ROUNDING)
        return Square.of(spectrum.values * np.exp(blur * noise)), self.image.T + image_noise

    def outcome(self, runs: Components, found: Components, square: Square, y: Floats) -> _Outcome:
        """With the `shares` as filters, rounding is not amplified in directions hardly used."""
        spectrum, shares = self.spectrum, runs.shares()[:, :, None]
        images = runs.fitted(y).mT / np.where(shares > 0, shares, 1.0)
        each = zip(square.diagonal, images, shares, strict=True)
        slopes = [spectrum._replace(values=s, image=y).slopes(f) for s, y, f in each]
        parts = found.weights, found.scores / spectrum.values, found.scores * spectrum.values
        weights, rotations, taken = map(spectrum.among_predictors, parts)
        return np.array(slopes), partial(Directions, weights, rotations, taken, found.norms)


class OnRows(NamedTuple):
    """A is that of a `RowSpace`, and U does nothing."""

    image: Floats
    leftover: Floats
    rank: int
    space: RowSpace
    scales: Floats

    def rounded_otherwise(self, noise: Floats, image_noise: Floats) -> tuple[Square, Floats]:
        (matrix, _, _, null, size), is_dual = self.space, not self.space.is_accurate
        diagonal = noise * size ** (2 if is_dual else 1)
        square = Square(matrix, np.ones(noise.shape), diagonal, null[None], is_dual=is_dual)
        return square, self.image.T + image_noise

    def outcome(self, runs: Components, found: Components, square: Square, y: Floats) -> _Outcome:
        """One reading of the rows serves for everything. For one target, all but the last Aᵀt are
        mixtures of the weights, and so add nothing to that."""
        space, mixed = self.space, np.concatenate(runs.mixed(y))
        lengths = space.lengths(found.weights)
        weights, taken = found.weights / lengths[:, None], found.scores @ space.matrix
        mixtures = taken @ weights.T
        rest = (taken if space.is_accurate else found.scores) - mixtures @ weights
        outside = space.lengths(rest) > _ONLY_ROUNDING * space.size
        every = space.among_predictors(np.concatenate([mixed, weights, rest[outside]]))
        slopes = (every[: len(mixed)] / self.scales).reshape(*y.shape[:2], -1)
        norms = found.norms / lengths
        return slopes, partial(_along_rows, every[len(mixed) :], mixtures, outside, norms)


type Form = OnTriangle | OnSpectrum | OnRows


def balance(variation: Floats, standardize: bool) -> Floats | float:
    """What the targets are multiplied by, as they compete for the components."""
    if standardize:
        return 1 / np.where(variation > 0, variation, 1.0)
    return 1 / (max(variation.flat) or 1.0)


def _components(factor: Factor, square: Square, image: Floats, count: int) -> Components:
    """The first `count` components, or as many as explain more than rounding."""
    image = image * balance(factor.variation, factor.standardize)
    return partial_components(square, image, count, least=EPSILON)


def _spectrum(factor: Factor, count: int, share: float) -> Spectrum:
    """The quickest that resolves what the components divide by: s² over its share in them."""

    def smallest(own: Spectrum) -> float:
        if own.right is not None or own.resolves(own.values[-1] ** 2, share):
            return math.inf
        shares = _components(factor, Square.of(own.values), own.image, count).shares()
        return 1 / float((shares / own.values**2).max(initial=np.finfo(float).tiny))

    return factor.spectrum(smallest, share)


def _triangle(factor: Factor) -> Square | None:
    """R / scales, if there is a triangle and its columns can be rounded relative to the largest."""
    moments, sizes = factor.moments, factor.sizes
    if moments.row_roots is not None or moments.tally.rows <= moments.predictors:
        return None
    if not are_alike(sizes):
        return None
    scales = factor.scales[None]
    return Square(np.ascontiguousarray(moments.factor), scales, 0 * scales, is_upper=True)


def _on_triangle(factor: Factor) -> OnTriangle | None:
    if (square := _triangle(factor)) is None:
        return None
    moments, basis = factor.moments, factor.best_basis
    is_weak = basis.inverse.amplification > GRAM_AMPLIFICATION or basis.factors is not None
    if any(factor.sizes[basis.constant]) or (is_weak and moments.survey[SQUARED].any()):
        return None
    return OnTriangle(square, moments.projection, moments.leftover, basis.rank, basis, is_weak)


def _on_rows(factor: Factor) -> Iterator[OnRows]:
    moments = factor.moments
    rank = moments.tally.rows - factor.schema.intercept
    for space in factor.row_spaces():
        if space.is_accurate or len(moments.leftover) <= rank:  # The quick one pairs the targets.
            yield OnRows(moments.projection, moments.leftover, rank, space, factor.scales)


def _is_clear_of_rounding(factor: Factor, found: Components) -> bool:
    """Whether the components stay out of any directions that the rank would count as null."""
    is_small = (np.abs(found.rotations) @ factor.rounding < _HARMLESS_ROUNDING).all()
    return bool(is_small) or factor.best_basis.factors is None


def for_scoring(factor: Factor, count: int, share: float) -> tuple[Floats, Floats]:
    """A row for each component, with no check of its digits: what gives its unit score from the
    scaled predictors, and y's part along that. `share` is that of `Factor.spectrum`."""
    if square := _triangle(factor):
        image, rank = factor.moments.projection, int(np.count_nonzero(factor.sizes))
        found = _components(factor, square, image, min(count, rank))
        if _is_clear_of_rounding(factor, found):
            return found.rotations, found.scores @ image
    spectrum = _spectrum(factor, count, share)
    image = spectrum.image
    found = _components(factor, Square.of(spectrum.values), image, count)
    return spectrum.among_predictors(found.scores / spectrum.values), found.scores @ image


class PartialFit(NamedTuple):
    """`sensitivity` is the part of the answer's error that comes from the choice of components."""

    form: Form
    found: Components
    directions: partial[Directions]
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
    whole = _spectrum(factor, count, DUAL_RESOLUTION)
    return _fit_on(factor, OnSpectrum(whole.image, whole.leftover, whole.rank, whole), count)


def _fit_on(factor: Factor, form: Form, count: int) -> PartialFit:
    moments, schema, count = factor.moments, factor.schema, min(count, form.rank)
    is_weak = isinstance(form, OnTriangle) and form.is_weak
    # All the components give least squares, whose error the other forms can bound.
    is_probed = count < form.rank or is_weak or isinstance(form, OnRows)
    found, (each, directions) = _solved(factor, form, count, _PROBES if is_probed else 0)
    if not is_probed and len(found.norms) < count:
        found, (each, directions) = _solved(factor, form, count, _PROBES)
    slopes, sensitivity = each[0], 0.0
    plane, coef = plane_through_means(moments, slopes, schema)
    if len(each) > 1:
        sizes = coefficient_sizes(coef, factor.norms, moments, schema)[:, 1:]
        sensitivity = min(_MARGIN * max(worst_share(own - slopes, sizes) for own in each[1:]), 1.0)
    residual = np.hypot(column_norms(form.image - found.fitted(form.image.T).T), form.leftover)
    if isinstance(form, OnSpectrum):
        filters = np.repeat(found.shares()[:, None], len(coef), axis=1)
        answer = Answer(plane, coef, residual, sensitivity)
        answer = factor.assessed(answer, form.spectrum, filters, form.spectrum.error(filters))
    else:
        is_inverted = isinstance(form, OnTriangle) and not is_weak
        gain = factor.best_basis.inverse.amplification**2 if is_inverted else _MARGIN
        error = max(sensitivity, gain * ROUNDING)
        shift: Floats | float = math.inf
        if not is_inverted:  # Errors along weak directions nearly cancel in the intercept.
            centre = centre_of(moments, schema)
            moved = np.abs((each - slopes) @ centre).max(axis=0)
            shift = _MARGIN * (moved + ROUNDING * np.abs(slopes) @ np.abs(centre))
            if isinstance(form, OnRows) and form.space.is_accurate:
                # The runs share V, so they cannot show how its rounding leaves the rows' span.
                outside = form.space.outside(centre / form.scales) * form.scales
                shift += column_norms(((each[-1] - slopes) * outside).T)
        error = with_intercept(error, coef, moments, schema, shift, factor.norms)
        answer = Answer(plane, coef, residual, error)
    return PartialFit(form, found, directions, answer, sensitivity)


@lru_cache(maxsize=4)
def _noise(size: int, targets: int, more: int) -> tuple[Floats, Floats]:
    """Each run's relative changes in A and in Uᵀy: none at first, and then the size of rounding."""
    noise = np.zeros((1 + more, 1 + targets, size))
    noise[1:] = ROUNDING * random_probe(noise[1:].size).reshape(more, size, 1 + targets).mT
    return noise[:, 0].copy(), noise[:, 1:].copy()


def _solved(factor: Factor, form: Form, count: int, more: int) -> tuple[Components, _Outcome]:
    """The components, and their outcome beside that of some `more` runs."""
    (noise, image_noise), variation = _noise(*form.image.shape, more), factor.variation[:, None]
    square, targets = form.rounded_otherwise(noise, variation * image_noise)
    balanced = np.multiply(targets, balance(variation, factor.standardize), order="C")
    runs = in_runs(square, balanced, count)
    found = runs.of_first_run()
    return found, form.outcome(runs, found, square, targets)
