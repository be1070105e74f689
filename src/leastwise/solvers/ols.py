"""Least squares: w = V diag(1/s) Uᵀy over the singular values that are not zero."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.errors import InputError, listing
from leastwise.passes.block import Floats, Schema, Source
from leastwise.passes.moments import Moments
from leastwise.solvers.aliasing import aliasing_note, rounding_notes, settle
from leastwise.solvers.conditioning import Inverse, spectral_norm
from leastwise.solvers.constant import centred_variation_if_wide
from leastwise.solvers.dual import DualSolver, interpolate
from leastwise.solvers.dualcheck import dual_answer
from leastwise.solvers.iterative import needs_iteration
from leastwise.solvers.largesparse import iterative_least_squares
from leastwise.solvers.measure import extend, measure
from leastwise.solvers.rank import Basis, find_basis
from leastwise.solvers.refinement import solve_exactly
from leastwise.solvers.sandwich import robust_to_residuals
from leastwise.solvers.solution import Note, Solution, Spec, accuracy_notes
from leastwise.solvers.span import span_of, span_of_independent_rows
from leastwise.solvers.uncertainty import Uncertainty

# Past this condition number the data hardly determines some combination of the coefficients.
_POORLY_DETERMINED = 1e6
# A column is named if its error is inflated at least this much, relative to the worst.
_NAMED_SHARE = 0.03
# A factor alone gives fewer than four digits of residuals this small next to y.
_ROUNDED_RESIDUAL = 1e-12


@dataclass(frozen=True)
class LeastSquares(Spec):
    """Minimises Σ w·r². With `known_noise`, w = 1/σ² and the noise is not estimated."""

    known_noise: bool = False
    collinear: str = "min_norm"
    covariance: str = "classical"
    lags: int = 0
    has_leverage = takes_sparse = True

    @property
    def title(self) -> str:
        return "Least squares"

    @property
    def multiplies_rows(self) -> bool:
        return self.covariance != "classical"

    def solve(self, source: Source) -> Solution:
        if needs_iteration(source):
            return iterative_least_squares(source, self.collinear, self.covariance)
        source = source if self.covariance == "classical" else source.keeping()
        return self.from_moments(*measure(source), source.schema, source)

    def update(self, earlier: Solution, source: Source) -> Solution:
        if self.covariance != "classical":
            raise InputError(
                "A fit with robust or clustered errors cannot be updated: they need the old rows' "
                "new residuals. Fit all the rows at once, or use classical errors."
            )
        return self.from_moments(extend(earlier.moments, source), None, source.schema, None)

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        n, residual = solution.tally.nobs, solution.residual
        constant = solution.tally.log_weight - n * math.log(2 * math.pi)
        if self.known_noise:
            return (constant - residual**2) / 2, solution.rank
        # With no residual the density has no maximum.
        log_variance = 2 * np.log(np.where(residual > 0, residual, np.nan)) - math.log(n)
        return (constant - n * (log_variance + 1)) / 2, solution.rank + 1

    def from_moments(
        self, moments: Moments, inverse: Inverse | None, schema: Schema, source: Source | None
    ) -> Solution:
        """Solve from the moments, refining on the rows in `source` if it has all of them."""
        tally, wide = moments.tally, moments.row_roots is not None
        if wide and self.collinear != "drop" and (found := interpolate(moments, schema)):
            # A determined term has a standard error if the noise is known or rows are repeated.
            has_noise = self.known_noise or tally.nobs > tally.rows
            if not has_noise or len(found[0]) == moments.predictors + schema.intercept:
                return self._interpolated(moments, schema, source, *found)
        basis = find_basis(moments, inverse, schema, in_order=self.collinear == "drop")
        answer = solve_exactly(
            moments, basis.inverse, basis.for_root(moments), basis.leftover, schema, source
        )
        rank = basis.rank + schema.intercept
        df = tally.nobs - rank
        residual = answer.residual if tally.rows > rank else np.zeros_like(answer.residual)
        uncertainty = Uncertainty(
            origin=moments.origin,
            mean=moments.mean,
            level_root=schema.intercept / math.sqrt(tally.weight),
            inverse=basis.inverse,
            scale=np.ones_like(residual)
            if self.known_noise
            else residual / (math.sqrt(df) or math.nan),
            df=math.inf if self.known_noise else df,
            label="known noise" if self.known_noise else "classical",
        )
        notes = _condition_notes(moments, basis, schema)
        if source is not None:
            notes += rounding_notes(basis, schema)
        elif not self.known_noise:
            notes += _rounded_residual_notes(residual, basis.inverse.norms[-len(residual) :], df)
        if self.covariance != "classical":
            assert source is not None
            robust = self.covariance, self.lags, source, tally.nobs, rank
            uncertainty, more = robust_to_residuals(uncertainty, answer.plane, residual, *robust)
            notes += more
        aliased: tuple[int, ...] = ()
        if basis.rank < len(schema.predictors):
            answer, uncertainty, aliased, note = settle(
                self.collinear, moments, basis, answer, uncertainty, schema, source
            )
            notes.insert(0, note)
        notes += accuracy_notes(answer.error)
        if basis.leftover is moments.leftover:
            moments.leftover[:] = residual  # A Gram matrix loses it when R² is near 1.
        return Solution(
            plane=answer.plane,
            coef=answer.coef,
            tally=tally,
            residual=residual,
            variation=basis.inverse.norms[len(schema.predictors) :],
            rank=rank,
            parameters=rank,
            error=answer.error,
            uncertainty=None if wide and not df and not self.known_noise else uncertainty,
            moments=None if wide else moments,
            notes=tuple(notes),
            aliased=aliased,
            span=span_of(moments, basis, schema),
            centred=centred_variation_if_wide(moments, schema.intercept, rank),
        )

    def _interpolated(
        self,
        moments: Moments,
        schema: Schema,
        source: Source | None,
        undetermined: Floats,
        solver: DualSolver,
    ) -> Solution:
        aliased = tuple(undetermined.tolist())
        rank, variation = moments.tally.rows, moments.variation
        note = aliasing_note(self.collinear, aliased, rank, schema)
        scales, every = np.ones(moments.predictors), np.arange(len(variation))
        answer = dual_answer(solver, moments, schema, scales, source, every)
        exact = moments.leftover
        return Solution(
            plane=answer.plane,
            coef=answer.coef,
            tally=moments.tally,
            residual=exact,
            variation=variation,
            rank=rank,
            parameters=rank,
            error=answer.error,
            uncertainty=None,
            moments=None,
            notes=(note, *accuracy_notes(answer.error)),
            aliased=aliased,
            span=span_of_independent_rows(moments, solver, schema),
            centred=centred_variation_if_wide(moments, schema.intercept, rank),
        )


def _rounded_residual_notes(residual: Floats, variation: Floats, df: int) -> list[Note]:
    text = (
        "The fit is exact to within rounding, and without the earlier rows the size of its tiny "
        "standard errors is uncertain. Fit all the rows at once for their true size."
    )
    return [Note(text)] if df and (residual < _ROUNDED_RESIDUAL * variation).any() else []


def _condition_notes(moments: Moments, basis: Basis, schema: Schema) -> list[Note]:
    root, norms, reach, amplification = basis.inverse
    if amplification * math.sqrt(len(root)) < _POORLY_DETERMINED:
        return []
    condition = spectral_norm(root) * spectral_norm(moments.triangle / norms[: len(root)])
    if condition < _POORLY_DETERMINED:
        return []
    names = listing(
        schema.predictors[j] for j in np.flatnonzero(reach > _NAMED_SHARE * reach.max()).tolist()
    )
    text = (
        f"Nearly dependent (condition number {condition:.0e}): {names}. A tiny change in the data "
        "would change their coefficients a great deal."
    )
    return [Note(text)]
