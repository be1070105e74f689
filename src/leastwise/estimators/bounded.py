"""Least squares with bounds on the slopes.

At the optimum some slopes are at a bound, and the others are the plain fit of what those leave.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.estimators.bounds import UNLIMITED, Limits
from leastwise.estimators.constraints import ConstrainedSquares
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.aliasing import moves_intercept
from leastwise.linalg.bounded.equations import optimum_obeying
from leastwise.linalg.bounded.forms import Rows
from leastwise.linalg.bounded.optimum import Optimum, find_optimum, form_of, joined
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.conditioning import Inverse, inverse_from
from leastwise.linalg.constrained import Constrained
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.implicit import ImplicitFactor
from leastwise.linalg.leastsquares import classical_errors
from leastwise.linalg.rank import Basis
from leastwise.linalg.span import span_of
from leastwise.linalg.summary import extended, summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import critical_value, two_sided
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments
from leastwise.support.errors import InputError, Note, listing
from leastwise.support.threads import serial_blas
lazy from leastwise.selection.paths import Chosen

_AS_KNOWN = "A slope at its bound has no standard error, and the other errors take it as known."


def _tie_text(tied: Iterable[int], schema: Schema) -> str:
    names = listing(schema.predictors[j] for j in tied)
    return f"Collinear and tied, so that other slopes fit equally well: {names}."


def estimate_of(factor: Factor, form: Rows, optima: Sequence[Optimum], limits: Limits) -> Estimate:
    """The targets' optima as one estimate, which names the slopes that are tied or at a bound."""
    schema, (answer, used) = factor.schema, joined(optima)
    absorbed, slopes = list(absorbed_by(factor.source).columns), answer.plane.slopes.copy()
    slopes[:, absorbed] = np.nan  # What fixed effects absorbed has a note of its own.
    aliased = tuple(1 + j for j in np.flatnonzero(~form.varies).tolist() if j not in absorbed)
    names = listing(schema.predictors[j - 1] for j in aliased)
    notes = [Note(f"Constant, so left as near to zero as may be: {names}.")] if aliased else []
    notes += limits.notes(slopes, schema)
    if tied := sorted({j for own in optima for j in own.tied.tolist()}):
        which = "the shortest" if all(own.shortest for own in optima) else "one"
        notes.append(Note(f"{_tie_text(tied, schema)} This is {which} of those fits."))
    aliased = tuple(sorted({*aliased, *(1 + j for j in tied)}))
    variation = np.where(form.inverse_norms > 0, form.norms, 0.0)[form.predictors :]
    parameters = used + schema.intercept
    return Estimate(answer, variation, math.nan, parameters, tuple(notes), aliased)


def penalised_solution(chosen: Chosen, limits: Limits, details: dict[str, Any]) -> Solution:
    """The solution of a penalised fit, whose rank is that of X."""
    factor = chosen.factor
    estimate = estimate_of(factor, chosen.form, chosen.optima, limits)
    rank, notes = partial(factor.outline().rank), (*chosen.notes, *estimate.notes)
    details = details | {"alpha": factor.schema.by_target(chosen.alphas)}
    return finish(factor, estimate._replace(rank=rank, notes=notes), details)


def _free_inverse(form: Rows, optimum: Optimum) -> Inverse:
    """The inverse of the free columns' system, with zeros for the slopes that are held."""
    root = np.zeros((form.predictors, len(optimum.free)))
    root[optimum.free] = optimum.root
    return inverse_from(root, form.norms)


def _with_ties(errors: Uncertainty, form: Rows, optimum: Optimum) -> Uncertainty:
    constant = np.flatnonzero(~form.varies)
    return errors._replace(
        dependence=optimum.dependence, constant=constant if len(constant) else None
    )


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
        names = self._limits.reached(self.solution.coef[:, 1:], self.encoder.schema)
        return names[0] if self.encoder.schema.single else names

    @property
    def _errs_by_target(self) -> bool:
        return len(self.targets) > 1 and self.solution.moments is not None

    def _roots(self) -> Iterator[Floats]:
        """For each target, Z with a column for each term such that its covariance is ZᵀZ."""
        moments, schema = self.solution.moments, self.encoder.schema
        assert moments is not None
        factor, (low, high) = Factor(moments, schema), self._limits.box(schema)
        form = form_of(factor)
        for t, slopes in enumerate(self.solution.coef[:, 1:]):
            optimum = find_optimum(factor, Penalty.within(low, high), t, 0.0, form)
            inverse = _free_inverse(form, optimum)
            errors = classical_errors(moments, schema, inverse, optimum.answer, 0, known_noise=True)
            errors = _with_ties(errors, form, optimum)
            whitened, norms = errors.coefficient_roots(schema.base)
            root = whitened * (self._unit_noise[t] / norms)
            held = (inverse.reach == 0) | (slopes == low) | (slopes == high)
            root[:, 1 + np.append(np.flatnonzero(held), optimum.tied)] = np.nan
            if self.solution.aliased and moves_intercept(optimum.dependence, errors, schema):
                root[:, 0] = np.nan
            yield root

    @cached_property
    def se(self) -> Floats:
        """The coefficients' standard errors."""
        if not self._errs_by_target:
            return super().se
        with serial_blas:
            return self._by_term(np.array([np.hypot.reduce(root) for root in self._roots()]).T)

    @cached_property
    def cov(self) -> Floats:
        """The coefficients' covariance, shape (terms, terms)."""
        if not self._errs_by_target:
            return super().cov
        first = 0 if self.encoder.schema.intercept else 1
        with serial_blas:
            return self._by_term(np.dstack([root.T @ root[:, first:] for root in self._roots()]))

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
    """Minimises Σ w·r² within `limits`. Errors take the slopes that are at a bound as known."""

    limits: Limits = UNLIMITED
    kind, result, title = "bounded", BoundedFit, "Least squares with bounds"

    @property
    def multiplies_rows(self) -> bool:
        return True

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
                "With `bounds`, robust errors are for one target at a time, and need a factor of "
                "the columns. Leave out `cov_type` and `cluster`, or fit fewer targets or columns."
            )
        return finish(factor, self._estimate(factor))

    def update(self, earlier: Solution, source: Source) -> Solution:
        if self.covariance != "classical":
            return super().update(earlier, source)
        factor = extended(earlier.moments, source)
        return finish(factor, self._estimate(factor))

    def check(self, solution: Solution, schema: Schema) -> None:
        self.limits.require_fit(schema)

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        return super().log_likelihood(solution._replace(rank=solution.parameters))

    def _estimate(self, factor: Factor) -> Estimate:
        schema, form = factor.schema, form_of(factor)
        penalty = Penalty.within(*self.limits.box(schema))
        optima = [find_optimum(factor, penalty, t, 0.0, form) for t in range(len(schema.targets))]
        rank = max(len(own.free) for own in optima) + schema.intercept
        estimate = estimate_of(factor, form, optima, self.limits)._replace(rank=rank)
        if estimate.aliased and self.collinear == "raise":
            names = listing(schema.predictors[j - 1] for j in estimate.aliased)
            raise InputError(
                f"Constant or collinear: {names}. Remove some, or leave out `collinear`."
            )
        notes = estimate.notes
        if any(len(own.tied) for own in optima):
            notes = (*notes[:-1], notes[-1]._replace(warns=True))
        estimate = estimate._replace(notes=notes)
        if _has_errors(factor):
            return self._with_errors(factor, form, optima[0], estimate, rank)
        text = _AS_KNOWN
        if isinstance(factor, ImplicitFactor):
            text = "There are no standard errors: there are too many sparse columns."
        elif factor.kept is None:
            text = "There are no standard errors for several targets of wide data. Fit each alone."
        return estimate._replace(notes=(*notes, Note(text)))

    def _with_errors(
        self, factor: Factor, form: Rows, optimum: Optimum, estimate: Estimate, rank: int
    ) -> Estimate:
        """The errors of the plain fit to the free columns."""
        moments, schema, answer = factor.moments, factor.schema, estimate.answer
        inverse, constant = _free_inverse(form, optimum), np.flatnonzero(~form.varies)
        used = rank + absorbed_by(factor.source).rank
        if moments.tally.rows <= used:
            answer.residual[:] = 0.0
        errors = classical_errors(moments, schema, inverse, answer, used, self.known_noise)
        errors = _with_ties(errors, form, optimum)
        aliased, span = estimate.aliased, None
        if aliased:
            if schema.intercept and moves_intercept(optimum.dependence, errors, schema):
                aliased = (0, *aliased)
            projection = np.zeros((len(optimum.free), 1))
            basis = Basis(inverse, projection, answer.residual, 0, constant, optimum.dependence)
            span = span_of(moments, basis, schema)
        estimate = estimate._replace(
            parameters=rank, aliased=aliased, uncertainty=errors, span=span, fitted=answer.plane
        )
        if self.covariance != "classical":
            assert factor.source is not None
            estimate = robust_to_residuals(
                estimate, factor.source, moments.tally.nobs, self.covariance, self.lags
            )
        return _without_errors_for(estimate, np.flatnonzero(form.varies & (inverse.reach == 0)))


@dataclass(frozen=True)
class BoundedAndConstrained(ConstrainedSquares):
    """Minimises Σ w·r² within `limits` and under `constraints`, as for shares that add up to one."""

    limits: Limits = UNLIMITED
    kind, result = "bounded and constrained", BoundedFit
    title = "Constrained least squares with bounds"

    def check(self, solution: Solution, schema: Schema) -> None:
        self.limits.require_fit(schema)

    def _obeying(self, moments: Moments, source: Source, equations: Floats) -> Estimate:
        """The slopes that the search leaves at a bound become further equations."""
        schema, (low, high) = source.schema, self.limits.box(source.schema)
        if len(schema.targets) > 1 or self.collinear == "drop":
            raise InputError(
                "`bounds` with `constraints` takes one target, and not collinear='drop'. Fit the "
                "targets one at a time, and leave out `collinear`."
            )
        problem = Constrained(moments, source, equations, self.collinear)
        optimum = optimum_obeying(problem, low, high)
        slopes = optimum.answer.plane.slopes[0]
        held = ~np.isin(np.arange(len(slopes)), optimum.free)
        while True:
            fixed = np.zeros((np.count_nonzero(held), equations.shape[1]))
            fixed[np.arange(len(fixed)), 1 + np.flatnonzero(held)], fixed[:, -1] = 1, -slopes[held]
            estimate = super()._obeying(moments, source, np.vstack([fixed, equations]))
            found = estimate.answer.plane.slopes[0]
            slopes = np.clip(found, low, high)
            outside = slopes != found  # Rounding can leave one just past its bound.
            if not outside.any():
                break
            held |= outside
        notes = (*estimate.notes, *self.limits.notes(slopes[None], schema))
        if len(tied := optimum.tied):
            text = _tie_text(tied.tolist(), schema)
            if self.collinear == "raise":
                raise InputError(f"{text} Remove some, or leave out `collinear`.")
            notes = (*notes, Note(text, warns=True))
        aliased = tuple(sorted({*estimate.aliased, *(1 + tied).tolist()}))
        estimate = estimate._replace(notes=notes, aliased=aliased)
        return _without_errors_for(
            estimate, np.flatnonzero(held | (slopes == low) | (slopes == high))
        )


def _has_errors(factor: Factor) -> bool:
    return len(factor.schema.targets) == 1 and not isinstance(factor, ImplicitFactor)


def _without_errors_for(estimate: Estimate, held: Array) -> Estimate:
    """The estimate with NaN for the errors of the slopes that are `held`."""
    assert estimate.uncertainty is not None
    held = np.setdiff1d(1 + held, estimate.aliased)
    if not len(held):
        return estimate
    errors = estimate.uncertainty._replace(unsupported=held.astype(np.int64))
    return estimate._replace(uncertainty=errors, notes=(*estimate.notes, Note(_AS_KNOWN)))
