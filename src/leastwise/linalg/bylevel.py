"""Least squares with an intercept and a large category, in work that grows only as its levels.

Within the levels the other columns have a small triangle, whose inverse is `root`. A row of level l
then has the whitened terms z = (e_l / √n_l, (x - m_l) root), where n and m are the levels' weights
and means. Each coefficient is a contrast of at most two levels' heights, and a part in the slopes.
The square factor of all the columns is made only if it is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.accuracy import ENOUGH, ENOUGH_RSS, Answer, coefficient_sizes
from leastwise.linalg.conditioning import (
    GRAM_AMPLIFICATION,
    ROUNDING,
    Inverse,
    column_noise,
    inverse_from,
    invert_triangle,
)
from leastwise.linalg.penalised import REFLECTOR_BLOCK
from leastwise.linalg.planes import choose_origin, coefficients
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Schema, Source
from leastwise.rows.levelsums import LevelSums, level_pass
from leastwise.rows.moments import Moments
from leastwise.rows.residuals import Plane, gradient_pass
from leastwise.rows.survey import HIGH, LOW, MEAN, SAFE_SIZE, SQUARED, blank_survey
from leastwise.support.threads import serial_blas

# Past these, a problem is left to the square factor, which has the notes and the means for it.
_MOST_UNEVEN = 1e7  # The total weight over that of a level, or over that of all the others.
_FARTHEST_CENTRE = 1e4  # From the plane's origin, in standard deviations.
_MOST_BLUR = 0.01  # The share of the columns' own directions that is only their rounding.
_LEAST_RESIDUAL = 1e-8  # As a share of the terms that cancel in it.
_CONTRACTION = 1e-6  # Within those, one step leaves less than this share of an error.


@dataclass(frozen=True)
class LevelFactor:
    """The category's columns are at `place`, and the `others` of [X y] have the `sums`."""

    schema: Schema
    place: range
    others: Array
    sums: LevelSums
    outline: Moments  # Of all the columns, but with no rows in its factor.
    norms: Floats
    means: Floats  # Of each level, from those of all the rows.
    triangle: Floats  # [R Z] within the levels.
    root: Floats
    amplification: float  # Of what was rounded in the Gram matrix.

    def contrasts(self, values: Floats, baseline: int = -1) -> Floats:
        """For each coefficient, its level's `values` less the baseline's. Variances are added
        instead, with a `baseline` of one. The intercept has the baseline's, and slopes have zero."""
        found = np.zeros((1 + len(self.schema.predictors), *values.shape[1:]))
        found[0] = values[0]
        found[1 + self.place.start : 1 + self.place.stop] = values[1:] + baseline * values[0]
        return found

    @cached_property
    def levers(self) -> Floats:
        """Each coefficient's whitened part in the slopes."""
        count, outline = len(self.root), self.outline
        places = self.contrasts(self.means[:, :count])
        places[0] += (self.schema.base + outline.origin + outline.mean)[self.others[:count]]
        levers = -places @ self.root
        levers[1 + self.others[:count]] = self.root
        return levers

    @cached_property
    def lengths(self) -> Floats:
        """Each coefficient's ‖z‖, which is its standard error if the noise has unit size."""
        squares = np.einsum("kj,kj->k", self.levers, self.levers)
        return np.sqrt(self.contrasts(1 / self.sums.weights, 1) + squares)

    def _moved(self, plane: Plane, centre: Floats, heights: Floats, steps: Floats) -> Plane:
        """The plane after steps in the levels' `heights` at their means, and in the whitened slopes."""
        slopes, own = self.root @ steps, self.others[: len(self.root)]
        terms = np.zeros(plane.terms.shape)
        terms[0] = self.contrasts(heights - self.means[:, : len(own)] @ slopes).T
        terms[0, :, 0] -= centre[own] @ slopes
        terms[0, :, 1 + own] = slopes
        return Plane(plane.origin, added(plane.terms, terms))

    def _rounding(self, plane: Plane) -> tuple[Floats, Floats]:
        """A bound on each first coefficient's error, and the size of the terms in each residual. A
        level's height is rounded as its largest terms are, and the slopes as the Gram matrix is."""
        survey, roots = self.sums.gram.survey, np.sqrt(self.sums.weights)[:, None]
        slopes = abs(plane.slopes[:, self.others[: len(self.root)]])
        multiples = np.hstack([slopes, np.eye(len(slopes))])
        size = np.hypot.reduce(multiples * survey[SQUARED], axis=1)
        of_heights = np.minimum(multiples @ (survey[HIGH] - survey[LOW]), 2 * size / roots)
        of_slopes = np.outer(np.hypot.reduce(self.levers, 1), 2 * (1 + self.amplification) * size)
        return ROUNDING * (self.contrasts(of_heights, 1) + of_slopes).T, size

    def _refined(self, plane: Plane, centre: Floats, source: Source) -> tuple[Plane, Floats]:
        """The plane after a step along the rows' gradient, and its √Σ w·r²."""
        own, targets = self.others[: len(self.root)], len(plane.slopes)
        pulls = source.run(gradient_pass(plane, np.ones(targets), np.arange(targets)))[0].T
        of_levels = pulls[1 + self.place.start : 1 + self.place.stop]
        of_levels = np.vstack([pulls[0] - of_levels.sum(axis=0), of_levels])
        within = pulls[1 + own] - (self.means[:, : len(own)] + centre[own]).T @ of_levels
        heights, steps = of_levels / self.sums.weights[:, None], self.root.T @ within
        gain = (heights * of_levels).sum(axis=0) + (steps * steps).sum(axis=0)
        return self._moved(plane, centre, heights, steps), np.sqrt(np.maximum(pulls[-1] - gain, 0))

    def answer(self, source: Source) -> Answer | None:
        """The plane, refined on the rows if its bound asks for that. None if one step may not be
        enough, or if the fit is nearly exact."""
        schema, outline, count = self.schema, self.outline, len(self.root)
        origin, centre = np.empty(len(self.norms)), np.empty(len(self.norms))
        choose_origin(outline.survey, origin, centre)
        if (abs(centre) * outline.tally.weight**0.5 > _FARTHEST_CENTRE * self.norms).any():
            return None
        terms = np.zeros((2, len(schema.targets), 1 + outline.predictors))
        terms[0, :, 0] = centre[outline.predictors :]
        first = self.means[:, count:], self.triangle[:, count:]
        plane, residual = self._moved(Plane(origin, terms), centre, *first), outline.leftover
        (bounds, size), coef = self._rounding(plane), coefficients(plane, schema)
        error = float((bounds / coefficient_sizes(coef, self.norms, outline, schema)).max())
        if error > ENOUGH or (2 * ROUNDING * size**2 > ENOUGH_RSS * residual**2).any():
            plane, residual[:] = self._refined(plane, centre, source)
            coef, error = coefficients(plane, schema), error * _CONTRACTION
        is_sure = error <= ENOUGH and (residual > _LEAST_RESIDUAL * size).all()
        return Answer(plane, coef, residual.copy(), error) if is_sure else None

    def _rows(self) -> Floats:
        """A factor of the centred [X y], with a row for each direction of z."""
        levels, place = len(self.means), slice(self.place.start, self.place.stop)
        rows = np.zeros((levels + len(self.root), len(self.norms)))
        rows[:levels, place] = np.eye(levels, levels - 1, -1) - self.outline.mean[place]
        rows[:levels, self.others], rows[levels:, self.others] = self.means, self.triangle
        rows[:levels] *= np.sqrt(self.sums.weights)[:, None]
        return rows

    @cached_property
    def whole(self) -> Moments:
        """The moments with their square triangle."""
        count = self.outline.predictors
        with serial_blas:
            factor = np.triu(lapack.dgeqrt(min(REFLECTOR_BLOCK, count), self._rows())[0][:count])
        return self.outline._replace(
            factor=np.multiply(factor, np.sign(factor.diagonal())[:, None], order="C")
        )

    @cached_property
    def inverse(self) -> Inverse:
        """That of the `whole` triangle."""
        with serial_blas:
            root = invert_triangle(self.whole.triangle / self.norms[: self.whole.predictors])
            assert root is not None
            return inverse_from(root, self.norms)

    def turning(self) -> Floats:
        """The orthogonal matrix that takes z, as a row, to the whitened terms of that `inverse`."""
        count, weights, root = len(self.root), self.sums.weights, self.inverse.root
        root = np.pad(root / self.norms[: len(root), None], ((0, 0), (1, 0)))
        of_levels, of_others = root[self.place.start : self.place.stop], root[self.others[:count]]
        rows = self.means[:, :count] @ of_others - weights[1:] / weights.sum() @ of_levels
        rows[1:] += of_levels
        rows[:, 0] = weights.sum() ** -0.5
        return np.vstack([rows * np.sqrt(weights)[:, None], self.triangle[:, :count] @ of_others])


@dataclass(frozen=True)
class LevelErrors:
    """What a table needs of an `Uncertainty`. Its `outline` lacks the root, and the fields that
    `complete` gives. `leverages` finds each coefficient's own degrees of freedom, if it has them."""

    factor: LevelFactor
    outline: Uncertainty
    spreads: Floats  # Each coefficient's ‖middle z‖, by target.
    complete: Callable[[], dict[str, Any]] = dict
    leverages: Callable[[], Floats] | None = None

    @property
    def df(self) -> float:
        return self.outline.df

    @property
    def label(self) -> str:
        return self.outline.label

    def coefficient_errors(self, base: Floats) -> Floats:
        return self.spreads * self.outline.scale

    def coefficient_degrees(self, base: Floats) -> Floats:
        assert self.leverages is not None
        return self.leverages()

    @cached_property
    def whole(self) -> Uncertainty:
        with serial_blas:
            return self.outline._replace(inverse=self.factor.inverse, **self.complete())


def within_levels(sums: LevelSums) -> tuple[Floats, Floats]:
    """The levels' means, and the predictors' products with every column about those."""
    width = sums.sums.shape[1]
    means = sums.sums / np.where(sums.weights > 0, sums.weights, 1.0)[:, None]
    products = sums.gram.products[1:, 1 : 1 + width]
    return means, np.triu(products - sums.sums[:, : len(products)].T @ means)


def _are_ordinary(sums: LevelSums) -> bool:
    """Whether every column varies, in moderate units, and the levels' weights are not too uneven."""
    (tally, survey, _, squares), weights = sums.gram, sums.weights
    sizes = np.append(survey[SQUARED], tally.weight)
    if not (((sizes > 1 / SAFE_SIZE) & (sizes < SAFE_SIZE)).all() and (squares > 0).all()):
        return False
    return bool(tally.weight < _MOST_UNEVEN * min(weights.min(), tally.weight - weights.max()))


def _with_dummies(sums: LevelSums, place: range, others: Array) -> tuple[Floats, Floats]:
    """The survey and the centred norms of all the columns of [X y]."""
    (tally, own, _, squares), weights = sums.gram, sums.weights[1:]
    width, dummies = len(place) + len(others), slice(place.start, place.stop)
    survey, norms = blank_survey(width, False).copy(), np.empty(width)
    survey[:, others], norms[others] = own, np.sqrt(squares)
    survey[LOW, dummies], survey[HIGH, dummies] = 0.0, 1.0
    survey[MEAN, dummies] = shares = weights / tally.weight
    norms[dummies] = np.sqrt(shares * (tally.weight - weights))
    return survey, norms


def level_factor(source: Source, place: range) -> LevelFactor | None:
    """The factor, unless a level is empty or the problem is otherwise far from ordinary."""
    schema, targets = source.schema, len(source.schema.targets)
    if (sums := source.run(level_pass(place, targets))) is None or not _are_ordinary(sums):
        return None
    others = np.r_[: place.start, place.stop : len(schema.base)]
    (means, products), count = within_levels(sums), len(others) - targets
    triangle, failure = lapack.dpotrf(products[:, :count])
    if failure or (root := invert_triangle(triangle)) is None:
        return None
    projection = root.T @ products[:, count:]
    explained = sums.weights @ means[:, count:] ** 2 + (projection**2).sum(axis=0)
    leftover = np.sqrt(np.maximum(sums.gram.squares[count:] - explained, 0.0))
    survey, norms = _with_dummies(sums, place, others)
    outline = Moments(sums.gram.tally, survey, np.empty((0, len(norms))), leftover)
    amplification = inverse_from(root * survey[SQUARED, others[:count], None], norms).amplification
    noise = (column_noise(outline, schema, norms) * norms[:-targets])[others[:count]]
    if amplification > GRAM_AMPLIFICATION or not noise @ np.hypot.reduce(root, 1) < _MOST_BLUR:
        return None
    triangle = np.hstack([triangle, projection])
    return LevelFactor(
        schema, place, others, sums, outline, norms, means, triangle, root, amplification
    )
