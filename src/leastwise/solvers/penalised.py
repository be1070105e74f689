"""Solving (XᵀWX + α·scales²) w = XᵀWy, by the fastest route that keeps the accuracy promise."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from leastwise.passes.block import Array, Floats, Schema, Source
from leastwise.passes.moments import Moments, column_norms
from leastwise.passes.residuals import Plane
from leastwise.solvers.accuracy import Answer
from leastwise.solvers.conditioning import Inverse, corrected, inverse_from, invert_triangle
from leastwise.solvers.dual import dual_gram, dual_solver
from leastwise.solvers.dualcheck import dual_answer
from leastwise.solvers.measure import keeps_residual
from leastwise.solvers.planes import plane_through_means
from leastwise.solvers.rank import find_basis
from leastwise.solvers.refinement import solve_exactly
from leastwise.solvers.spectrum import Spectrum, column_scales, dual_spectrum, scaled, spectrum_of

# Past these amplifications α is too small to tame directions that are only rounding: in the factor
# alone, and with refinement on the rows.
_UNTAMED, _UNREFINABLE = 1e4, 1e13
# Σ f = p - Σ (1 - f) loses no digits to speak of while it is this share of p.
_SUBTRACTED_SHARE = 0.1
_REFLECTOR_BLOCK = 32
_PROMISE = 1e-12


def ridge_filters(values: Floats, alphas: Floats) -> Floats:
    """f = s² / (s² + α), shape (rank, alphas)."""
    return (values[:, None] / np.hypot(values[:, None], np.sqrt(alphas))) ** 2


def _with_diagonal(moments: Moments, diagonal: Floats) -> tuple[Floats, Floats, Floats]:
    """QR of [diagonal 0; R Z]: the triangle, the projection of Z, and the rest of it.

    With the diagonal on top, neither a huge nor a tiny one costs the other rows their digits.
    """
    count, projection = len(diagonal), moments.projection
    if not count:
        return moments.triangle, projection, projection
    block = min(count, _REFLECTOR_BLOCK)
    triangle, *reflectors, _ = lapack.dtpqrt(count, block, np.diag(diagonal).T, moments.triangle, 1)
    top, rest, _ = lapack.dtpmqrt(
        count, *reflectors, np.zeros_like(projection), projection, trans="T"
    )
    return np.ascontiguousarray(triangle), top, rest


class Penalised:
    """One set of moments, ready to be solved at any α."""

    def __init__(
        self, moments: Moments, inverse: Inverse | None, schema: Schema, standardize: bool
    ) -> None:
        self.moments, self.inverse, self.schema = moments, inverse, schema
        self.scales = column_scales(moments, standardize)
        self.wide = moments.row_roots is not None
        self._rows = scaled(moments, self.scales) if self.wide else moments
        self.products = dual_gram(self._rows, schema.intercept)

    @cached_property
    def spectrum(self) -> Spectrum:
        """The SVD by its surest route."""
        return spectrum_of(self.moments, self.inverse, self.schema, self.scales)

    def spectra(self) -> Iterator[Spectrum]:
        """As `spectrum.spectra`, reusing what is already known."""
        quick = dual_spectrum(self._rows, self.schema.intercept, self.scales, self.products)
        if quick is not None:
            yield quick
        yield self.spectrum

    @cached_property
    def _deficient(self) -> bool:
        return find_basis(self.moments, self.inverse, self.schema, False).rank < len(self.scales)

    def solve(self, alphas: Floats, source: Source | None) -> tuple[Answer, Floats]:
        """The answer at each target's α, and each one's Σ f."""
        predictors, targets = len(self.scales), len(alphas)
        terms, coef = np.empty((2, targets, 1 + predictors)), np.empty((targets, 1 + predictors))
        origin = np.empty(predictors + targets)
        (residual, used) = np.empty((2, targets))
        error = neglected = 0.0
        for alpha in set(alphas.tolist()):
            chosen = np.flatnonzero(alphas == alpha)
            answer, used[chosen] = self._best(alpha, chosen, source)
            origin[self._columns(chosen)], terms[:, chosen] = answer.plane
            coef[chosen] = answer.coef
            residual[chosen] = answer.residual
            error, neglected = max(error, answer.error), max(neglected, answer.neglected)
        return Answer(Plane(origin, terms), coef, residual, error, neglected=neglected), used

    def _best(self, alpha: float, chosen: Array, source: Source | None) -> tuple[Answer, float]:
        """The answer by the quickest route whose check is satisfied."""
        if self.wide:
            found = self._by_dual(alpha, chosen, source)
        else:
            found = self._by_factor(alpha, chosen, source, _UNTAMED)
        if found is not None and (found[0].error <= _PROMISE or not self.wide):
            return found
        options = [self._by_spectrum(alpha, chosen, source), found]
        if options[0] and options[0][0].error > _PROMISE and alpha and source and not self.wide:
            options.append(self._by_factor(alpha, chosen, source, _UNREFINABLE))
        return min(filter(None, options), key=lambda option: option[0].error)

    def _columns(self, chosen: Array) -> Array:
        return np.concatenate([np.arange(len(self.scales)), len(self.scales) + chosen])

    def _only(self, chosen: Array) -> tuple[Moments, Schema]:
        """The problem of some of the targets."""
        if len(chosen) == len(self.moments.leftover):
            return self.moments, self.schema
        moments, columns = self.moments, self._columns(chosen)
        factor = moments.factor[:, columns]
        own = Moments(
            moments.tally,
            moments.survey[:, columns].copy(),
            factor,
            moments.leftover[chosen],
            moments.row_roots,
        )
        return own, self.schema._replace(base=self.schema.base[columns])

    def _by_factor(
        self, alpha: float, chosen: Array, source: Source | None, most: float
    ) -> tuple[Answer, float] | None:
        """Least squares on [R Z; √α·scales 0], refined on the rows. None if the columns are
        collinear and α leaves more amplification than `most`."""
        moments, schema = self._only(chosen)
        predictors, roots = len(self.scales), math.sqrt(alpha) * self.scales
        triangle, projection, rest = _with_diagonal(moments, roots)
        leftover = np.hypot(moments.leftover, column_norms(rest))
        norms = moments.norms
        norms[:predictors] = np.hypot(norms[:predictors], roots)
        if not norms[:predictors].all():
            return None
        if (root := invert_triangle(triangle := triangle / norms[:predictors])) is None:
            return None
        inverse = inverse_from(root, norms)
        if not inverse.amplification < most and self._deficient:
            return None
        projection = corrected(projection, triangle, root)
        # The leftover of a Gram matrix may be too rough to give the residual.
        rough = self.inverse is not None and not keeps_residual(moments)
        penalty = alpha, self.scales
        answer = solve_exactly(
            moments, inverse, projection, leftover, schema, source, penalty, chosen, rough
        )
        if not rough:
            answer = answer._replace(residual=moments.residual(answer.plane.slopes))
        used = predictors - float(np.square(roots / norms[:predictors] * inverse.reach).sum())
        if used > _SUBTRACTED_SHARE * predictors:
            return answer, used
        whitened = (moments.triangle / norms[:predictors]) @ inverse.root
        return answer, float(np.square(whitened).sum())

    def _by_dual(
        self, alpha: float, chosen: Array, source: Source | None
    ) -> tuple[Answer, float] | None:
        """w = Xᵀ(XXᵀ + αI)⁻¹y, whose residuals are α times the multipliers."""
        solver = (
            None
            if self.products is None
            else dual_solver(self._rows.triangle, self.products, alpha)
        )
        if solver is None:
            return None
        answer = dual_answer(solver, *self._only(chosen), self.scales, source, chosen)
        used = len(solver.root) - alpha * float(np.square(solver.root).sum())
        # Less the direction filled in.
        if self.schema.intercept and self.moments.row_roots is not None:
            filled = self.moments.row_roots @ solver.root
            used -= 1 - alpha * float(filled @ filled) / self.moments.tally.weight
        return answer, max(used, 0.0)

    def _by_spectrum(
        self, alpha: float, chosen: Array, source: Source | None
    ) -> tuple[Answer, float]:
        """The filter-factor formula, in which null directions have exactly no part."""
        whole, (moments, schema) = self.spectrum, self._only(chosen)
        spectrum = whole._replace(image=whole.image[:, chosen], leftover=whole.leftover[chosen])
        filters = ridge_filters(spectrum.values, np.array([alpha]))
        plane, coef = plane_through_means(moments, spectrum.slopes(filters), schema)
        answer = Answer(plane, coef, spectrum.residual(filters), spectrum.error(filters))
        problem = spectrum.as_problem(filters, moments, schema, alpha)
        return problem.checked(answer, source, chosen), float(filters.sum())
