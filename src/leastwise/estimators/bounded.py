"""Least squares with bounds on the slopes.

At the optimum some slopes are at a bound, and the others are the plain fit of what those leave.
`bounderrors` says how uncertain that is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from leastwise.estimators.bounderrors import (
    AT_A_BOUND,
    among_free_slopes,
    widened,
    with_collinearity,
    with_errors,
    without_errors,
)
from leastwise.estimators.bounds import UNLIMITED, Limits, names_where
from leastwise.estimators.constraints import ConstrainedSquares
from leastwise.estimators.optima import estimate_of, tie_text, with_span
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.accuracy import centre_of, coefficient_sizes, worst_share
from leastwise.linalg.bounded.equations import is_clearly_held, optimum_obeying
from leastwise.linalg.bounded.optimum import Optimum, find_optimum, form_of
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.conditioning import level_root
from leastwise.linalg.constrained import Constrained
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.implicit import ImplicitFactor
from leastwise.linalg.leastsquares import classical_errors
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import critical_value, two_sided
from leastwise.results.fit import Fit
from leastwise.results.solution import Bulk, Solution
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments
from leastwise.support.errors import InputError, Note, listing
from leastwise.support.threads import serial_blas

_MOST_FACES = 4  # The second is nearly always the last.


class BoundedFit(Fit):
    """A least-squares fit with bounds.

    Several targets each reach bounds of their own, so they cannot share the solution's uncertainty.
    Their errors are found from the moments, target by target, when they are asked for.
    """

    @property
    def _limits(self) -> Limits:
        assert isinstance(self.spec, BoundedSquares | BoundedAndConstrained)
        return self.spec.limits

    @property
    def at_bounds(self) -> Any:
        """The names of the slopes that are at a bound: a list, or one for each target."""
        schema = self.encoder.schema
        names = names_where(self._limits.held(self.solution.coef[:, 1:], schema), schema)
        return names[0] if schema.single else names

    @cached_property
    def _influence(self) -> Uncertainty | None:
        errors, slopes = self.solution.uncertainty, self.solution.plane.slopes[0]
        held = self._limits.held(slopes, self.encoder.schema)
        with serial_blas:
            return errors and among_free_slopes(errors, held)

    @property
    def _errs_by_target(self) -> bool:
        return len(self.targets) > 1 and self.solution.moments is not None

    def _each_errors(self) -> Iterator[tuple[Uncertainty, Array]]:
        """Each target's errors, and which coefficients have none."""
        solution, schema, moments = self.solution, self.encoder.schema, self.solution.moments
        assert moments is not None
        basis, count = Factor(moments, schema).basis(), moments.predictors
        centre = moments.origin, moments.mean, level_root(moments, schema)
        for t, slopes in enumerate(solution.plane.slopes):
            errors = Uncertainty(*centre, basis.inverse, self._unit_noise[[t]], math.nan, "")
            errors, held = with_collinearity(errors, basis), self._limits.held(slopes, schema)
            lacking = without_errors(errors, held, schema)
            lacking[list(solution.aliased)] = True
            factor = moments.factor[:, [*range(count), count + t]]
            yield widened(errors, factor, slopes, held), lacking

    @cached_property
    def se(self) -> Floats:
        """The coefficients' standard errors."""
        if not self._errs_by_target:
            return super().se
        base = self.encoder.schema.base
        with serial_blas:
            columns = [
                np.where(lacking, np.nan, errors.coefficient_errors(base)[:, 0])
                for errors, lacking in self._each_errors()
            ]
        return self._by_term(np.column_stack(columns))

    @cached_property
    def cov(self) -> Floats:
        """The coefficients' covariance, shape (terms, terms)."""
        if not self._errs_by_target:
            return super().cov
        schema, matrices = self.encoder.schema, []
        with serial_blas:
            for errors, lacking in self._each_errors():
                (matrix,) = errors.covariance(*errors.coefficient_roots(schema.base))
                matrix[lacking] = matrix[:, lacking] = np.nan
                matrices.append(matrix if schema.intercept else matrix[:, 1:])
        return self._by_term(np.dstack(matrices))

    @property
    def _df(self) -> float:
        return math.inf if self._errs_by_target and self.spec.known_noise else super()._df

    @property
    def _target_df(self) -> Floats | float:
        return math.inf if self.spec.known_noise else self._divisor

    @property
    def _own_tests(self) -> str:
        return "each target's own degrees of freedom" if self._errs_by_target else ""

    def _term_pvalues(self, by_t: Floats) -> Floats:
        if not self._errs_by_target:
            return by_t
        return two_sided(self._ratios(self.coef, self.se), self._target_df)

    def confint(self, level: float = 0.95) -> Floats:
        """Intervals for the coefficients, shape (terms, 2)."""
        if not self._errs_by_target:
            return super().confint(level)
        half = critical_value(level, self._target_df) * self.se
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    def _errors(self, method: str) -> Uncertainty | None:
        if len(self.targets) > 1 and method != "confint":
            raise InputError(
                f"With `bounds`, {method} is for one target at a time, as each reaches bounds of "
                "its own. Fit that target alone."
            )
        return super()._errors(method)


@dataclass(frozen=True)
class BoundedSquares(LeastSquares):
    """Minimises Σ w·r² within `limits`."""

    limits: Limits = UNLIMITED
    kind, result, title = "bounded", BoundedFit, "Least squares with bounds"
    has_bounds = True

    def solve(self, source: Source) -> Solution:
        if self.collinear == "drop":
            raise InputError(
                "collinear='drop' cannot go with `bounds`: a term that repeats others may still "
                "widen what they can fit. Leave it out."
            )
        robust = self.covariance != "classical"
        factor = summarise(source.keeping() if robust else source)
        if robust and not _has_errors(factor):
            raise InputError(
                "With `bounds`, robust errors are for one target at a time, and not for wide data "
                "or very many sparse columns. Leave out `cov_type` and `cluster`, or fit fewer "
                "targets or columns."
            )
        return self._from_factor(factor)

    def _from_factor(self, factor: Factor) -> Solution:
        return finish(factor, self._estimate(factor))

    def _penalty(self, schema: Schema) -> Penalty:
        return Penalty.within(*self.limits.box(schema))

    def in_bulk(self, schema: Schema) -> Bulk | None:
        if self.covariance != "classical" or self.collinear == "drop":
            return None
        return Bulk(self._from_factor, penalty=self._penalty(schema), notes=(AT_A_BOUND,))

    def check(self, solution: Solution, schema: Schema) -> None:
        self.limits.require_fit(schema)

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        return super().log_likelihood(solution._replace(rank=solution.parameters))

    def _estimate(self, factor: Factor) -> Estimate:
        schema, form = factor.schema, form_of(factor)
        penalty = self._penalty(schema)
        optima = [find_optimum(factor, penalty, t, 0.0, form) for t in range(len(schema.targets))]
        rank = max(len(own.free) for own in optima) + schema.intercept
        estimate = estimate_of(factor, form, optima, self.limits)._replace(rank=rank)
        if estimate.aliased and self.collinear == "raise":
            names = listing(schema.predictors[j - 1] for j in estimate.aliased)
            raise InputError(
                f"Constant or collinear: {names}. Remove some, or leave out `collinear`."
            )
        if any(len(own.tied) for own in optima):
            *notes, tie = estimate.notes
            estimate = estimate._replace(notes=(*notes, tie._replace(warns=True)))
        if len(optima) == 1:
            estimate = estimate._replace(parameters=rank)
        if isinstance(factor, ImplicitFactor):
            return _noted(
                estimate, "There are no standard errors: the sparse columns are too many."
            )
        if len(optima) == 1:
            if factor.moments.tally.rows <= rank + absorbed_by(factor.source).rank:
                estimate.answer.residual[:] = 0.0
            if estimate.aliased:
                estimate = with_span(estimate, factor, form, optima[0])
        if factor.kept is None:
            return _noted(estimate, "There are no standard errors: the terms outnumber the rows.")
        if len(optima) > 1:
            return _noted(estimate, AT_A_BOUND)
        moments, basis = factor.moments, factor.basis()
        used = rank + absorbed_by(factor.source).rank
        errors = classical_errors(
            moments, schema, basis.inverse, estimate.answer, used, self.known_noise
        )
        slopes = estimate.answer.plane.slopes[0]
        held = (slopes == penalty.low) | (slopes == penalty.high)
        return with_errors(self, estimate, errors, factor, basis, held)


@dataclass(frozen=True)
class BoundedAndConstrained(ConstrainedSquares):
    """Minimises Σ w·r² within `limits` and under `constraints`, as for shares that add up to one."""

    limits: Limits = UNLIMITED
    kind, result = "bounded and constrained", BoundedFit
    title, has_bounds = "Constrained least squares with bounds", True

    def check(self, solution: Solution, schema: Schema) -> None:
        self.limits.require_fit(schema)

    def _on_face(
        self, problem: Constrained, equations: Floats, slopes: Floats, held: Array
    ) -> tuple[Estimate, Array]:
        """The fit with the `held` slopes as further equations, and all that it had to hold."""
        moments, source, box = problem.moments, problem.source, self.limits.box(problem.schema)
        while True:
            fixed = np.zeros((np.count_nonzero(held), equations.shape[1]))
            fixed[np.arange(len(fixed)), 1 + np.flatnonzero(held)], fixed[:, -1] = 1, -slopes[held]
            face = Constrained(moments, source, np.vstack([fixed, equations]), self.collinear)
            estimate = face.least_squares(self.known_noise)
            found = estimate.answer.plane.slopes[0]
            slopes = np.clip(found, *box)
            if (slopes == found).all():
                return estimate, held
            held = held | (slopes != found)  # Rounding can leave one just past its bound.

    def _checked(self, problem: Constrained, equations: Floats, optimum: Optimum) -> Estimate:
        """The search saw only the factor. If that leaves a held slope in doubt, the rows decide."""
        moments, schema = problem.moments, problem.schema
        low, high = self.limits.box(schema)
        slopes, places = optimum.answer.plane.slopes[0], np.arange(len(low))
        for _ in range(_MOST_FACES):
            estimate, held = self._on_face(
                problem, equations, slopes, ~np.isin(places, optimum.free)
            )
            answer, slopes = estimate.answer, estimate.answer.plane.slopes[0]
            if is_clearly_held(problem, slopes, held, low):
                return estimate
            optimum = optimum_obeying(problem, low - slopes, high - slopes, answer.plane)
            step = optimum.answer.plane.slopes[0]
            sizes = coefficient_sizes(answer.coef, problem.basis.inverse.norms, moments, schema)
            pivot = problem.point[:-1] if problem.pinned else centre_of(moments, schema)
            error = worst_share(np.r_[step @ pivot, step], sizes[0])
            if error <= answer.error or np.array_equal(optimum.free, places[~held]):
                return estimate
            stops = [step == low - slopes, step == high - slopes]
            slopes = np.select(stops, [low, high], slopes + step)
        return estimate._replace(answer=answer._replace(error=error))

    def _obeying(self, moments: Moments, source: Source, equations: Floats) -> Estimate:
        schema, (low, high) = source.schema, self.limits.box(source.schema)
        if len(schema.targets) > 1 or self.collinear == "drop":
            raise InputError(
                "`bounds` with `constraints` takes one target, and not collinear='drop'. Fit the "
                "targets one at a time, and leave out `collinear`."
            )
        problem = Constrained(moments, source, equations, self.collinear)
        optimum = optimum_obeying(problem, low, high)
        estimate = self._checked(problem, equations, optimum)
        slopes = estimate.answer.plane.slopes[0]
        notes = (self._stated, *estimate.notes, *self.limits.notes(slopes[None], schema))
        if len(tied := optimum.tied):
            text = tie_text(tied.tolist(), schema)
            if self.collinear == "raise":
                raise InputError(f"{text} Remove some, or leave out `collinear`.")
            notes = (*notes, Note(text, warns=True))
        aliased = tuple(sorted({*estimate.aliased, *(1 + tied).tolist()}))
        estimate = estimate._replace(notes=notes, aliased=aliased)
        errors = problem.errors(estimate.answer, cast(int, estimate.rank), self.known_noise)
        factor = Factor(moments._replace(factor=problem.factor), schema, source)
        held = (slopes == low) | (slopes == high)
        return with_errors(self, estimate, errors, factor, problem.basis, held)


def _has_errors(factor: Factor) -> bool:
    return len(factor.schema.targets) == 1 and type(factor) is Factor


def _noted(estimate: Estimate, text: str) -> Estimate:
    return estimate._replace(notes=(*estimate.notes, Note(text)))
