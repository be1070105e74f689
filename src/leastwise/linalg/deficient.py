"""Checking an answer to a problem whose columns depend on one another.

With u = scales·w, such an answer must meet two conditions. The gradient must vanish on the
independent columns. And u must have no null part: scales·u = XᵀWX z for some z. A pass over the
rows measures both in double-double, and the factor turns what it finds into steps. Without rows,
the error is estimated by sending disturbances the size of the factor's rounding through the solver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.accuracy import (
    ENOUGH,
    Answer,
    centre_of,
    coefficient_sizes,
    is_uneven,
    worst_share,
)
from leastwise.linalg.conditioning import ROUNDING, level_root, random_probe, squared_share
from leastwise.linalg.planes import centre_from, coefficients, stepped
from leastwise.linalg.rank import Basis, Dependence
from leastwise.linalg.shortest import Shortener
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.residuals import Plane, gradient_pass

# With this many random disturbances, the chance that all are under a tenth of the usual size is
# about one in 20,000.
_DISTURBANCES = 4
# It takes some passes to tell an exact dependence from a rounded one.
_LEAST_PASSES, _MOST_PASSES = 4, 16
# Steps shrink only up to this amplification, and z stays in range only for norms this near one.
_MOST_AMPLIFICATION, _LARGEST_NORM = 1e13, 1e50
# Up to this amplification, a multiple too small to tell from zero is hardly ever anything else.
_PLAIN_ZEROS = 1e3
# A measured null part is believed if it is this many times its uncertainty.
_CLEAR = 4.0
# Once steps have stopped shrinking, the error may be this many times the last of them.
_STALLED = 10.0
# A change this small is far below float64's rounding, and far above that of double-double.
_NO_CHANGE = EPSILON**1.5


class _Findings(NamedTuple):
    """What one pass says. Steps are for the slopes of w, of z and of the null vector, stacked."""

    steps: Floats
    unresolved: Floats  # The null part that could be there, unseen, for each dependent column.
    neglected: Floats  # What ridge would have made of directions that were taken to be null.


@dataclass(frozen=True)
class Deficient:
    """A problem reduced to a basis. `solve` maps projections of y (rank, count) to slopes."""

    moments: Moments
    schema: Schema
    basis: Basis
    solve: Callable[[Floats], Floats]
    shorten: Shortener | None
    scales: Floats
    alpha: float = 0.0

    def estimated(self, answer: Answer) -> Answer:
        """The answer with the error that the factor alone can vouch for."""
        plain = self.basis.inverse.amplification < _PLAIN_ZEROS
        trust_zeros = plain and not is_uneven(self.moments.tally)
        return answer._replace(error=self._estimate(answer, trust_zeros))

    def checked(self, answer: Answer, source: Source | None, chosen: Array) -> Answer:
        """The answer, refined on the rows if it needs that and there are any. `chosen` lists the
        source's targets that it is for."""
        norms, amplification = self._all_norms, self.basis.inverse.amplification
        in_range = (np.abs(np.log(norms[norms > 0])) < math.log(_LARGEST_NORM)).all()
        if source is None or not in_range or not amplification < _MOST_AMPLIFICATION:
            return self.estimated(answer)
        # Only the rows can show what ridge has lost with the null directions.
        if not self.alpha and (error := self._estimate(answer, trust_zeros=False)) <= ENOUGH:
            return answer._replace(error=error)
        return self._refined(answer, source, chosen)

    @cached_property
    def _all_norms(self) -> Floats:
        return np.concatenate([self._norms, self.moments.variation])

    @cached_property
    def _norms(self) -> Floats:
        return self.basis.inverse.norms[: self.moments.predictors]

    @cached_property
    def _dependence(self) -> Dependence:
        none = np.empty(0, np.intp)
        return self.basis.dependence or Dependence(none, none, np.empty((0, 0)), np.empty(0))

    @cached_property
    def _rounding(self) -> Floats:
        """The rounding of each dependence, as a length among unit columns."""
        return ROUNDING * (1 + column_norms(self._dependence.multiples))

    def _whiten(self, gradients: Floats) -> Floats:
        """The projections (rank, count) that would cause these gradients on the basis."""
        return self.basis.inverse.root.T @ (gradients / self._norms).T

    def _basic(self, projections: Floats) -> Floats:
        return (self.basis.inverse.root @ projections).T / self._norms

    def _excess(self, gradients: Floats) -> Floats:
        """How far each dependent column's entry is from following the basis's, in unit columns."""
        basis, dependent, multiples, _ = self._dependence
        unit = gradients / self._norms
        return unit[:, dependent] - unit[:, basis] @ multiples

    @cached_property
    def _typical_size(self) -> float:
        """A power of two among the dependent columns' scaled norms. An excess goes as their inverse
        square, so it stays in range only if it is multiplied by this."""
        exponents = np.frexp(self._norms / self.scales)[1][self._dependence.dependent]
        return math.ldexp(0.5, int(exponents.sum()) // max(len(exponents), 1))

    def _null_part(self, excess: Floats) -> Floats:
        """The part of w that is null, given the `_excess` of scales²·w."""
        if self.shorten is None:
            return np.zeros((len(excess), len(self._norms)))
        scaled = excess * (self._norms / self.scales)[self._dependence.dependent]
        return self.shorten.null_part(scaled, len(self._norms)) / self.scales

    def _likely_excess(self, slopes: Floats, trust_zeros: bool) -> Floats:
        """The excess that rounding in the multiples may leave. A multiple that was set to zero is
        most likely zero exactly, but only the rows can show that."""
        basis, _, multiples, noise = self._dependence
        wanted = slopes * self.scales * (self.scales / self._norms)
        length = column_norms(self.basis.inverse.root.T @ wanted.T)[:, None]
        if not trust_zeros:
            zeroed = (multiples == 0).any(axis=0)
            return length * np.where(zeroed, noise, self._rounding)
        reached = np.abs(wanted * self.basis.inverse.reach)[:, basis]
        return self._rounding * np.fmin(length, reached @ (multiples != 0))

    def _relative(self, changes: Floats, sizes: Floats, levels: Floats | float = 0.0) -> float:
        """The worst relative change in a coefficient, as the slopes turn about the means."""
        intercepts = levels - changes @ centre_of(self.moments, self.schema)
        return worst_share(np.column_stack([intercepts, changes]), sizes)

    def _disturbed(self, sizes: Floats, fitted: Floats, gradient: Floats, excess: Floats) -> float:
        """The effect of random errors of these sizes in the fitted values, the gradient and the
        excess, each with a row for each target. The gradient is that of unit columns, and the
        excess is multiplied by `_typical_size`."""
        shapes = [len(self._norms), self.basis.inverse.root.shape[1], excess.shape[1], 1]
        probes = random_probe(_DISTURBANCES * sum(shapes)).reshape(_DISTURBANCES, 1, -1)
        of_gradient, of_fit, of_excess, of_level = np.split(probes, np.cumsum(shapes)[:-1], axis=2)

        def stacked(noise: Floats, size: Floats) -> Floats:
            return np.concatenate(noise * size)

        whitened = stacked(of_gradient, gradient) @ self.basis.inverse.root
        changes = self.solve((whitened + stacked(of_fit, fitted[:, None])).T)
        changes = changes + self._null_part(stacked(of_excess, excess)) / self._typical_size
        levels = stacked(of_level, fitted[:, None])[:, 0] * level_root(self.moments, self.schema)
        return self._relative(changes, np.tile(sizes, (_DISTURBANCES, 1)), levels)

    @np.errstate(all="ignore")
    def _estimate(self, answer: Answer, trust_zeros: bool) -> float:
        slopes, count, norms = answer.plane.slopes, len(self._norms), self._all_norms
        terms = np.abs(slopes) * self._norms
        size = norms[count:] + column_norms(terms.T)
        fitted = ROUNDING * size + terms[:, self._dependence.dependent] @ self._rounding
        if answer.bound is None:
            squared = squared_share(self.moments.survey, self._norms)
            gradient = ROUNDING * (answer.residual + squared**2 * size)[:, None]
        else:
            fitted, gradient = fitted + answer.bound, np.zeros_like(slopes)
        sizes = coefficient_sizes(answer.coef, norms, self.moments, self.schema)
        excess = self._likely_excess(slopes * self._typical_size, trust_zeros)
        return max(self._disturbed(sizes, fitted, gradient, excess), ROUNDING)

    def _first_planes(self, plane: Plane, centre: Floats) -> Plane:
        """The answer's planes, and then those of each target's z and of a null vector."""
        targets = len(plane.slopes)
        terms = np.zeros((2, 2 * targets + 1, 1 + len(self._norms)))
        terms[:, :targets] = plane.terms
        z = self._basic(self._whiten(plane.slopes * self.scales**2))
        terms[0, targets:, 1:] = np.vstack([z, self._null_vector()])
        terms[0, targets:, 0] = -terms[0, targets:, 1:] @ centre
        return Plane(np.concatenate([plane.origin, np.zeros(targets + 1)]), terms)

    @np.errstate(all="ignore")
    def _refined(self, answer: Answer, source: Source, chosen: Array) -> Answer:
        targets, weight = len(chosen), self.moments.tally.weight
        centre = centre_from(answer.plane, self.moments)
        planes = self._first_planes(answer.plane, centre)
        # The added planes have a y of zeros, which is what a pass reads past the last target.
        chosen = np.concatenate([chosen, np.full(targets + 1, len(source.schema.targets))])
        best, earlier = answer._replace(error=math.inf), math.inf
        for passes in range(1, _MOST_PASSES + 1):
            sums = source.run(gradient_pass(planes, np.ones(len(chosen)), chosen))
            levels = sums[0, :, 0] / weight if self.schema.intercept else np.zeros(len(chosen))
            gradients = sums[:, :, 1:-1].copy()
            gradients[1] -= np.outer(sums[0, :, 0], centre)
            squares = np.maximum(sums[0, :, -1] - levels * levels * weight, 0.0)
            found = self._findings(planes.terms[:, :, 1:], gradients, squares)
            plane = Plane(answer.plane.origin, planes.terms[:, :targets].copy())
            current = self._judged(answer, plane, found, levels[:targets])
            if current.error <= ENOUGH:
                return current
            if current.error < best.error / 2:
                best = current
            if passes >= _LEAST_PASSES and not current.error < earlier / 2:
                break
            planes, earlier = stepped(planes, self.moments, levels, found.steps), current.error
        return best._replace(error=min(_STALLED * best.error, 1.0))

    def _judged(self, first: Answer, plane: Plane, found: _Findings, levels: Floats) -> Answer:
        """The answer of a plane, whose error is the step that it needs and what no pass can see."""
        coef = coefficients(plane, self.schema)
        sizes = coefficient_sizes(coef, self._all_norms, self.moments, self.schema)
        fitted = self.moments.variation + column_norms((plane.slopes * self._norms).T)
        gradient = ROUNDING * self.alpha * self.scales**2 * np.abs(plane.slopes) / self._norms
        gradient += EPSILON**2 * first.residual[:, None]
        error = self._relative(found.steps[: len(coef)], sizes, levels)
        unresolved = found.unresolved * self._typical_size
        error += self._disturbed(sizes, EPSILON**2 * fitted, gradient, unresolved)
        # An exact fit's zeros stay zeros.
        coef = np.where(np.abs(coef - first.coef) <= _NO_CHANGE * sizes, first.coef, coef)
        neglected = self._relative(found.neglected, sizes)
        return Answer(plane, coef, first.residual, error + ROUNDING, neglected=neglected)

    def _null_vector(self) -> Floats:
        """Slopes whose fitted values are zero if every dependence is exact."""
        basis, dependent, multiples, _ = self._dependence
        probe, unit = random_probe(len(dependent)), np.zeros(len(self._norms))
        unit[dependent] = probe + np.sign(probe)
        unit[basis] = -multiples @ unit[dependent]
        return unit / self._norms

    def _slack(self, null_image: Floats, squares: float) -> Floats:
        """How far each dependence may be from holding in the rows. The null vector's fitted values
        have these `squares`, and the basis explains `null_image` of them."""
        blur = ROUNDING * max(self.basis.inverse.amplification, 1.0)
        rest = max(squares - float(np.square(null_image).sum()), 0.0) + blur * squares
        return math.sqrt(rest) + EPSILON * self._rounding

    def _findings(self, slopes: Floats, gradients: Floats, squares: Floats) -> _Findings:
        """Slopes and gradients have high and low parts, and then a row for each plane."""
        targets, noise = len(squares) // 2, self._dependence.noise
        wanted = slopes[:, :targets] * self.scales**2
        gradient = (gradients[:, :targets] - self.alpha * wanted).sum(axis=0)
        gap = (wanted + gradients[:, targets:-1]).sum(axis=0)  # scales²·w - XᵀWX z
        null_image = self._whiten(gradients[:, -1:].sum(axis=0))
        doubt = np.outer(column_norms(self._whiten(gap)), noise)
        # Unless the dependences hold exactly in the rows, z says little about them.
        doubt += np.outer(np.sqrt(squares[targets:-1]), self._slack(null_image, squares[-1]))
        if (self.scales != 1).any():  # The scales are themselves rounded.
            unit = np.abs(wanted[0] / self._norms)[:, self._dependence.basis]
            doubt += ROUNDING * unit @ np.abs(self._dependence.multiples)
        excess = self._excess(gap)
        clear = np.abs(excess) > _CLEAR * doubt
        likely = self._likely_excess(slopes[0, :targets], trust_zeros=True)
        unresolved = np.where(clear, doubt, np.minimum(np.abs(excess) + doubt, likely))
        step = -self._null_part(np.where(clear, excess, 0.0))
        gradient -= self.alpha * self.scales**2 * step
        step += self.solve(self._whiten(gradient))
        z_step = self._basic(self._whiten(gap + self.scales**2 * step))
        steps = np.vstack([step, z_step, self._basic(null_image)])
        return _Findings(steps, unresolved, self._neglected(gradient, np.sqrt(squares[:targets])))

    def _neglected(self, gradient: Floats, residual: Floats) -> Floats:
        """At ridge's solution the gradient vanishes on every column, and not on the basis alone."""
        if not self.alpha:
            return np.zeros_like(gradient)
        doubt = np.outer(column_norms(self._whiten(gradient)), self._dependence.noise)
        doubt += np.outer(EPSILON * residual, self._rounding)
        excess = self._excess(gradient)
        changes = self._null_part(np.where(np.abs(excess) > _CLEAR * doubt, excess, 0) / self.alpha)
        constant = self.basis.constant
        changes[:, constant] = (gradient / self.alpha / self.scales**2)[:, constant]
        return changes
