"""Least squares among the planes whose coefficients obey some linear equations.

The equations give the slopes as w = w₀ + Nγ, and γ is fitted freely to the factor times N. An
equation that has the intercept makes every plane pass through one point, which adds a row to the
factor. The answer is then refined on the rows, with the equations kept in exact arithmetic.
"""

import math
from functools import cached_property

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.kernels.precise import widened
from leastwise.linalg.accuracy import ENOUGH, Answer, centre_of, coefficient_sizes, worst_share
from leastwise.linalg.aliasing import settle
from leastwise.linalg.conditioning import (
    ROUNDING,
    column_noise,
    inverse_from,
    level_root,
    noise_floor,
    units_for,
    usable_norms,
)
from leastwise.linalg.elimination import doubled, eliminate, exact
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.leastsquares import classical_errors
from leastwise.linalg.planes import centre_from, coefficients, plane_through_means
from leastwise.linalg.rank import Basis, Dependence, reveal
from leastwise.linalg.refinement import EXACT_FIT
from leastwise.linalg.span import span_of
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Source
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.residuals import Plane, gradient_pass
from leastwise.support.errors import InputError, Note, listing

_MOST_PASSES = 12
# The residual sum of squares is settled once a step would lower it by less than this share.
_SETTLED = 1e-9
# Steps that no longer shrink may each be this small a part of the error.
_STALLED = 10.0


class Constrained:
    """The problem of a source's `moments` under `equations`, which are as `eliminate` takes them."""

    def __init__(self, moments: Moments, source: Source, equations: Floats, collinear: str) -> None:
        self.moments, self.source, self.schema = moments, source, source.schema
        self.collinear = collinear
        count = moments.predictors
        self.solved = solved = eliminate(equations, moments.norms[:count])
        self.pinned = 0 in solved.bound
        self.free = solved.free - 1
        # Each coefficient is its entry of `start`, plus its row of `directions` times γ.
        start, directions = np.zeros(1 + count), np.zeros((1 + count, len(self.free)))
        start[solved.bound], directions[solved.bound] = solved.constants, solved.multiples
        directions[solved.free, np.arange(len(self.free))] = 1.0
        self.start, self.directions = start[1:], directions[1:]
        self.point = np.zeros(len(moments.origin))  # Of [X y], if the planes are pinned to one.
        self.point[self.free], self.point[count:] = -directions[0], start[0]
        self.factor = moments.factor
        if self.pinned:
            gap = (self.schema.base + moments.origin - self.point) + moments.mean
            self.factor = np.vstack([math.sqrt(moments.tally.weight) * gap, moments.factor])

    @cached_property
    def basis(self) -> Basis:
        """The directions in which the data can move the slopes, and those in which it cannot."""
        moments, count = self.moments, self.moments.predictors
        centred, _ = usable_norms(moments)
        lengths, spread = column_norms(self.factor[:, :count]), np.abs(self.directions)
        stored = column_noise(moments, self.schema, centred) * moments.norms[:count]
        rounding = np.maximum(stored, noise_floor(count) * lengths) @ spread
        # Columns are measured by what went into them, so one that cancelled shows as short.
        sizes = lengths @ spread
        sizes[sizes == 0] = 1.0
        x, y = self.factor[:, :count], self.factor[:, count:]
        reduced = np.hstack([x @ self.directions, y - (x @ self.start)[:, None]])
        most = moments.tally.rows - (self.schema.intercept and not self.pinned)
        noise = np.maximum(rounding / sizes, noise_floor(count))
        found = reveal(
            moments._replace(factor=reduced), sizes, noise, most, self.collinear == "drop"
        )
        norms = np.concatenate([np.where(lengths > 0, lengths, 1.0), centred[count:]])
        unit = self.directions / sizes * norms[:count, None]
        inverse = inverse_from(unit @ found.inverse.root, norms)
        constant, dependence = self._unseen(found, unit, noise)
        return Basis(inverse, found.projection, found.leftover, found.rank, constant, dependence)

    def _unseen(self, found: Basis, unit: Floats, noise: Floats) -> tuple[Array, Dependence | None]:
        """What `found` says of γ's constant and dependent columns, said of the slopes."""
        places, null, noise = found.constant, unit[:, found.constant], noise[found.constant]
        if found.dependence is not None:
            basis, dependent, multiples, more = found.dependence
            whole = unit[:, dependent] - unit[:, basis] @ multiples
            parts = np.abs(unit[:, dependent]) + np.abs(unit[:, basis]) @ np.abs(multiples)
            whole[np.abs(whole) <= more * parts] = 0.0
            places, noise = np.append(places, dependent), np.append(noise, more)
            null = np.hstack([null, whole])
        columns = self.free[places]
        own = unit[columns, places]
        alone = np.count_nonzero(null, axis=0) == 1
        if alone.all():
            return np.sort(columns), None
        others = np.setdiff1d(np.arange(len(unit)), columns)
        multiples = np.ascontiguousarray(-(null / own)[others][:, ~alone])
        return np.sort(columns[alone]), Dependence(
            others, columns[~alone], multiples, (noise / own)[~alone]
        )

    def _slopes(self, whitened: Floats) -> Floats:
        """The change in the slopes, by target, that moves the fitted values by these amounts."""
        root, norms, _, _ = self.basis.inverse
        return (root @ whitened).T / norms[: len(root)]

    def _obeying(self, plane: Plane) -> Plane:
        """The plane with its bound coefficients set from the free ones."""
        bound, free, multiples, constants = self.solved
        terms, count = plane.terms.copy(), self.moments.predictors
        values = exact(terms).sum(axis=0)
        values[:, bound] = constants + values[:, free] @ multiples.T
        if self.pinned:  # A plane holds its height at the origin, not its intercept.
            origin = exact(plane.origin) + exact(self.schema.base)
            values[:, 0] += values[:, 1:] @ origin[:count] - origin[count:]
        terms[:, :, bound] = doubled(values[:, bound])
        return Plane(plane.origin, terms)

    def _gradient(self, plane: Plane, sums: Floats) -> Floats:
        """The gradient in γ. Its large parts, which the equations resist, cancel exactly."""
        bound, free, multiples, _ = self.solved
        pulls, count = exact(sums[:, :, :-1]).sum(axis=0), self.moments.predictors
        if self.pinned:
            about = -(exact(plane.origin) + exact(self.schema.base))[:count]
        else:
            about = exact(centre_from(plane, self.moments) * self.schema.intercept)
        pulls[:, 1:] -= np.outer(pulls[:, 0], about)
        return (pulls[:, free] + pulls[:, bound] @ multiples).astype(np.float64)

    def _refined(self) -> Answer:
        moments, schema, basis = self.moments, self.schema, self.basis
        root, norms, _, _ = basis.inverse
        slopes = self.start + self._slopes(basis.projection)
        plane = self._obeying(plane_through_means(moments, slopes, schema)[0])
        lengths = column_norms(self.factor[:, : len(root)])  # `norms` has one for a constant.
        size = moments.variation + basis.leftover + np.abs(slopes) @ lengths
        units = units_for(size)
        level = 0.0 if self.pinned else level_root(moments, schema)
        whitener = root[self.free] / norms[self.free, None]
        error = math.inf
        for _ in range(_MOST_PASSES):
            sums = self.source.run(gradient_pass(plane, units, np.arange(len(size))))
            whitened, lift = self._gradient(plane, sums) @ whitener, sums[0, :, 0] * level
            turn, rise = self._slopes(whitened.T / units), lift * level / units
            step = np.column_stack([rise - turn @ centre_from(plane, moments), turn])
            plane = self._obeying(Plane(plane.origin, added(plane.terms, widened(step))))
            coef = coefficients(plane, schema)
            step[:, 0] = rise - turn @ centre_of(moments, schema) if level else 0.0
            if self.pinned:
                step[:, 0] = -turn @ self.point[: len(root)]
            earlier = error
            error = worst_share(step, coefficient_sizes(coef, norms, moments, schema))
            squares, gain = sums[0, :, -1], np.square(whitened).sum(axis=1) + lift**2
            is_exact = np.sqrt(squares) <= EXACT_FIT * size * units
            if error <= ENOUGH and (is_exact | (gain <= _SETTLED * squares)).all():
                break
            if error > ENOUGH and not error < earlier / 2:
                error = min(_STALLED * error, 1.0)
                break
        residual = np.sqrt(np.maximum(squares - gain, EPSILON * squares)) / units
        if self.pinned:
            coef[:, 0] = self._intercepts(plane)
        return Answer(plane, coef, np.where(is_exact, 0.0, residual), error + ROUNDING)

    def step_from(self, plane: Plane) -> Floats:
        """The change in one target's slopes that leads to the best plane, found from the rows."""
        root, norms, _, _ = self.basis.inverse
        size = self.moments.variation + np.abs(plane.slopes) @ self.moments.norms[: len(root)]
        units = units_for(size)
        sums = self.source.run(gradient_pass(plane, units, np.arange(1)))
        whitened = self._gradient(plane, sums) @ (root[self.free] / norms[self.free, None])
        return self._slopes(whitened.T / units)[0]

    def is_involved(self, slope: int) -> bool:
        """Whether an equation has this slope in it."""
        bound, free, multiples, _ = self.solved
        return 1 + slope in bound or any(multiples[:, free == 1 + slope].ravel())

    def _intercepts(self, plane: Plane) -> Array:
        """From their equation, so that one which is fixed has exactly the value given."""
        _, free, multiples, constants = self.solved
        return constants[0] + exact(plane.terms[:, :, free]).sum(axis=0) @ multiples[0]

    def errors(self, answer: Answer, rank: int, known_noise: bool) -> Uncertainty:
        """The classical errors of an answer that has used `rank` degrees of freedom."""
        schema = self.schema
        inverse = self.basis.inverse
        used = rank + absorbed_by(self.source).rank
        errors = classical_errors(self.moments, schema, inverse, answer, used, known_noise)
        if not self.pinned:
            return errors
        pivot = self.point - schema.base
        return errors._replace(origin=pivot, mean=np.zeros_like(pivot), level_root=0.0)

    def least_squares(self, known_noise: bool) -> Estimate:
        """The best plane, with classical errors. Each independent equation frees one degree."""
        moments, schema, basis = self.moments, self.schema, self.basis
        answer = self._refined()
        fitted, rank = answer.plane, basis.rank + (schema.intercept and not self.pinned)
        absorbed = absorbed_by(self.source)
        if unseen := [j for j in absorbed.columns if self.is_involved(j)]:
            raise InputError(
                f"The fixed effects absorb {listing(schema.predictors[j] for j in unseen)}, so "
                "the data has no say in its constraint. Remove the term, or the effect."
            )
        errors = self.errors(answer, rank, known_noise)
        aliased: tuple[int, ...] = ()
        notes: tuple[Note, ...] = ()
        span = None
        if basis.rank < len(self.free):
            refined = answer.error
            answer, errors, aliased, note = settle(
                self.collinear, moments, basis, answer, errors, schema
            )
            answer = answer._replace(error=max(answer.error, refined))
            span = span_of(moments, basis, schema)
            notes = (note,) if {place - 1 for place in aliased} - set(absorbed.columns) else ()
        return Estimate(answer, moments.variation, rank, rank, notes, aliased, errors, span, fitted)
