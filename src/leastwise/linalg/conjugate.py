"""Conjugate gradients on a sparse `System`, ending in a bound on the error.

A small residual proves nothing alone: the iteration may not yet have met a weak direction. So the
error is bounded through a diagonal M that the matrix is known to exceed. A penalty is one. Without
it, a random vector must first come back from its own image, which takes every direction.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.accuracy import centre_of, coefficient_sizes, worst_share
from leastwise.linalg.conditioning import ROUNDING, random_probe
from leastwise.linalg.iterative import System
from leastwise.support.errors import InputError

# A fit aims for the first of these errors, and is refused unless it reaches the second.
_GOAL, _REQUIRED = 4e-9, 1e-8
# Rounding may also add a null part, which no residual shows. This is the limit with that counted.
_REQUIRED_IN_ALL = 1e-6
# A residual this small is enough to score a candidate α.
_ROUGH = 1e-6
_MOST_STEPS, _MOST_ROUNDS = 5000, 5
# A round ends once it has shrunk the residual by this much, before rounding takes over.
_ROUND = 1e-11
# A random vector that is driven down to this has hidden a direction only once in 10⁵ draws.
_RECOVERED = 1e-5
# A vector is null if unit columns shrink it by this much.
_NULL = 1e-13
# The least Ritz value comes down towards the least eigenvalue, so only this share of it is trusted.
_RITZ_SHARE = 0.5


def _length(residual: Floats, diagonal: Floats) -> float:
    """The norm of a residual, in the units that make this diagonal all ones."""
    return math.sqrt(residual @ (residual / diagonal))


class _Descent(NamedTuple):
    """A round's whole step, with each move's length and its share in the next direction."""

    step: Floats
    lengths: list[float]
    carries: list[float]

    def least_eigenvalue(self) -> float:
        """The smallest Ritz value: conjugate gradients are Lanczos's method in disguise."""
        if not self.lengths:
            return math.inf
        inverse, carry = 1 / np.array(self.lengths), np.array(self.carries[:-1])
        diagonal = inverse + np.r_[0.0, carry * inverse[:-1]]
        least = eigvalsh_tridiagonal(
            diagonal, np.sqrt(carry) * inverse[:-1], select="i", select_range=(0, 0)
        )
        return float(least[0]) - EPSILON * diagonal.max()

    def null_gain(self) -> float:
        """How many times the step holds any part of the residual that is null."""
        gain, direction = 0.0, 1.0
        for length, carry in zip(self.lengths, self.carries, strict=True):
            gain, direction = gain + length * direction, 1 + carry * direction
        return gain


class Conditioning(NamedTuple):
    """The least eigenvalue in unit columns that is not null, and the columns of null vectors."""

    least: float
    dependent: Array


class Solver:
    """Solves a system at one α. Vectors run over [X y], and hold the slopes first."""

    def __init__(self, system: System, alpha: float) -> None:
        self.system, self.alpha = system, alpha
        self.penalty = alpha * system.penalty * system.active
        self.diagonal = np.where(system.active, system.squares + self.penalty, np.inf)

    def _product(self, vector: Floats) -> Floats:
        return self.system.product(vector) + self.penalty * vector

    def _descend(
        self, residual: Floats, diagonal: Floats, enough: Callable[[Floats, Floats], bool]
    ) -> _Descent:
        """One round, which ends early if its step and the residual are `enough`."""
        found, direction = _Descent(np.zeros(len(residual)), [], []), residual / diagonal
        size = first = float(residual @ direction)
        while size > _ROUND**2 * first and len(found.lengths) < _MOST_STEPS:
            if enough(found.step, residual):
                break
            image = self._product(direction)
            if not (curvature := float(direction @ image)) > 0:
                break
            length = size / curvature
            found.step[:] += length * direction
            residual = residual - length * image
            scaled = residual / diagonal
            previous, size = size, float(residual @ scaled)
            direction = scaled + size / previous * direction
            found.lengths.append(length)
            found.carries.append(size / previous)
        return found

    def _start(self, target: int) -> Floats:
        vector = np.zeros(len(self.diagonal))
        vector[self.system.predictors + target] = -1.0
        return vector

    def rough(self, target: int, start: Floats | None) -> Floats:
        """Slopes that are good enough to score, and -1 at the target."""
        vector = self._start(target) if start is None else start
        allowed = _ROUGH**2 * self.system.squares[self.system.predictors + target]

        def enough(step: Floats, residual: Floats) -> bool:
            return float(residual @ (residual / self.diagonal)) <= allowed

        return vector + self._descend(-self._product(vector), self.diagonal, enough).step

    @cached_property
    def conditioning(self) -> Conditioning:
        """Drive a random vector towards zero. What will not go must be null."""
        system, least = self.system, math.inf
        roots = np.sqrt(np.where(system.active, self.diagonal, 0.0))
        vector = random_probe(len(roots)) / np.sqrt(self.diagonal)

        def recovered(step: Floats | float, residual: Floats | None = None) -> bool:
            return bool(np.linalg.norm((vector + step) * roots) < _RECOVERED)

        for _ in range(_MOST_ROUNDS):
            found = self._descend(-self._product(vector), self.diagonal, recovered)
            vector, least = vector + found.step, min(least, _RITZ_SHARE * found.least_eigenvalue())
            if not least > 0 or len(found.lengths) == _MOST_STEPS:
                break
            if recovered(0.0):
                return Conditioning(least, np.zeros(len(roots), bool))
            image = math.sqrt(system.squared_residual(vector) + self.penalty @ vector**2)
            if image <= _NULL * (length := np.linalg.norm(vector * roots)):
                doubt = (image + EPSILON * length) / math.sqrt(least)
                return Conditioning(least, np.abs(vector * roots) > doubt)
        raise self._refusal()

    @cached_property
    def _penalty_tells(self) -> bool:
        """Whether the penalty bounds the error, and is not lost beside the columns."""
        return bool((self.penalty > EPSILON * self.diagonal)[self.system.active].all())

    @property
    def is_collinear(self) -> bool:
        """Whether some direction is null, even with the penalty."""
        return not self._penalty_tells and bool(self.conditioning.dependent.any())

    def accurate(self, target: int) -> tuple[Floats, float]:
        """The slopes, with -1 at the target, and a bound on their relative error."""
        if self._penalty_tells:
            floor = np.where(self.system.active, self.penalty, np.inf)
            return self._bounded(target, floor, np.zeros(len(floor), bool))
        least, dependent = self.conditioning
        return self._bounded(target, least * self.diagonal, dependent)

    def _evened(self, floor: Floats, dependent: Array) -> tuple[Floats, Floats]:
        """The preconditioner, and how far a residual of unit length may move each slope. Scaled
        alike, the `dependent` columns keep every step clear of the null vectors."""
        diagonal, reach = self.diagonal.copy(), floor**-0.5
        if dependent.any():
            units = self.system.penalty[dependent]
            diagonal[dependent] = np.median(diagonal[dependent] / units) * units
            reach[dependent] = np.max(reach[dependent] * np.sqrt(units)) / np.sqrt(units)
        return diagonal, reach

    def _bounded(self, target: int, floor: Floats, dependent: Array) -> tuple[Floats, float]:
        """Solve, knowing that the matrix exceeds diag(`floor`) but for null vectors."""
        diagonal, reach = self._evened(floor, dependent)
        vector = np.stack([self._start(target), np.zeros(len(floor))])  # High and low parts.
        residual, drift = -self._product(vector[0]), np.zeros(len(floor))
        sensitivity = 0.0  # The error that a residual of unit length may stand for.

        def enough(step: Floats, residual: Floats) -> bool:
            nonlocal sensitivity
            length = _length(residual, floor)
            if length * sensitivity > _GOAL:
                return False
            sensitivity = self._error(vector[0] + step, length * reach, target) / (length or 1.0)
            return length * sensitivity <= _GOAL

        def bound(residual: Floats) -> float:
            return self._error(vector[0], _length(residual, floor) * reach, target)

        for _ in range(_MOST_ROUNDS):
            found = self._descend(residual, diagonal, enough)
            if dependent.any():  # Rounding puts a little of each residual among the null vectors.
                rounding = EPSILON * _length(residual, self.diagonal)
                rounding *= math.sqrt(np.max(self.diagonal[dependent] / diagonal[dependent]))
                drift[dependent] += rounding * found.null_gain() / np.sqrt(diagonal[dependent])
            vector = added(vector, np.stack([found.step, np.zeros(len(floor))]))
            residual = -self._product(vector[0])
            error = bound(np.abs(residual) + self.system.product_rounding(vector[0]))
            if error > _REQUIRED:  # Float64 cannot show how near it is.
                residual = self.system.exact_gradient(vector, target) - self.penalty * vector[0]
                error = bound(residual)
            if error <= _REQUIRED:
                drift += (ROUNDING + self.system.scale_rounding) * np.abs(vector[0])
                if (error := error + self._error(vector[0], drift, target)) <= _REQUIRED_IN_ALL:
                    return vector[0], error
                break
            if len(found.lengths) == _MOST_STEPS:
                break
        raise self._refusal()

    def _error(self, vector: Floats, errors: Floats, target: int) -> float:
        """The relative error of the worst coefficient, given each slope's."""
        system, count = self.system, self.system.predictors
        moments, schema = system.moments, system.problem.schema
        centre, columns = centre_of(moments, schema), np.r_[:count, count + target]
        level = (moments.origin + moments.mean)[count + target] - centre @ vector[:count]
        coef = np.concatenate([[level], vector[:count]])[None]
        norms = np.sqrt(system.squares[columns])
        own = moments._replace(survey=np.ascontiguousarray(moments.survey[:, columns]))
        sizes = coefficient_sizes(coef, norms, own, schema)[0]
        np.fmin(sizes[1:], np.abs(vector[:count]).max(), out=sizes[1:])
        errors = errors[:count]
        return worst_share(np.concatenate([[np.linalg.norm(centre * errors)], errors]), sizes)

    def _refusal(self) -> InputError:
        return InputError(
            f"The iterative solve of {self.system.predictors:,} sparse columns did not converge to "
            "8 digits, because they are so nearly dependent, or so unlike in size. "
            f"Use ridge with {'a larger' if self.alpha else 'an'} alpha."
        )
