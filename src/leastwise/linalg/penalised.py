"""Three routes to (XᵀWX + α·scales²) w = XᵀWy. Each ends in a check, and a factor chooses among them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.cholesky import keeps_residual
from leastwise.linalg.conditioning import corrected, inverse_from, invert_triangle
from leastwise.linalg.dual import DualSolver
from leastwise.linalg.refinement import solve_exactly
from leastwise.linalg.spectrum import Spectrum
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.residuals import Plane
lazy from leastwise.linalg.dualcheck import dual_answer

# From singular values and candidates to filter factors, shape (rank, candidates).
type Filters = Callable[[Floats, Array], Floats]

# Past these amplifications α is too small to tame directions that are only rounding: in the factor
# alone, and with refinement on the rows.
UNTAMED, UNREFINABLE = 1e4, 1e13
# Σ f = p - Σ (1 - f) loses no digits to speak of while it is this share of p.
_SUBTRACTED_SHARE = 0.1
REFLECTOR_BLOCK = 32  # Columns that LAPACK reflects at once.


class Targets(NamedTuple):
    """The problem of the source's `chosen` targets."""

    moments: Moments
    schema: Schema
    source: Source | None
    chosen: Array

    @classmethod
    def among(
        cls, moments: Moments, schema: Schema, source: Source | None, chosen: Array
    ) -> Targets:
        if len(chosen) < len(moments.leftover):
            columns = np.concatenate([np.arange(moments.predictors), moments.predictors + chosen])
            moments = moments._replace(
                survey=moments.survey[:, columns].copy(),
                factor=moments.factor[:, columns],
                leftover=moments.leftover[chosen],
            )
            schema = schema._replace(base=schema.base[columns])
        return cls(moments, schema, source, chosen)


class Shrunk(NamedTuple):
    """An answer, and the degrees of freedom that its slopes use: Σ f."""

    answer: Answer
    used: float

    def unless(self, other: Shrunk | None) -> Shrunk:
        """This one, unless the other is more accurate."""
        return other if other and other.answer.error < self.answer.error else self


def gathered(parts: list[tuple[Array, Shrunk]]) -> tuple[Answer, Floats]:
    """One answer from those for several sets of targets, and each target's Σ f."""
    if len(parts) == 1:
        ((chosen, (answer, freedom)),) = parts
        return answer, np.full(len(chosen), freedom)
    order = np.argsort(np.concatenate([chosen for chosen, _ in parts]))
    used = np.concatenate([np.full(len(chosen), shrunk.used) for chosen, shrunk in parts])[order]
    answers = [shrunk.answer for _, shrunk in parts]
    count = answers[0].coef.shape[1] - 1
    origins = np.concatenate([answer.plane.origin[count:] for answer in answers])[order]
    terms = np.concatenate([answer.plane.terms for answer in answers], axis=1)[:, order].copy()
    return Answer(
        Plane(np.concatenate([answers[0].plane.origin[:count], origins]), terms),
        np.concatenate([answer.coef for answer in answers])[order],
        np.concatenate([answer.residual for answer in answers])[order],
        max(answer.error for answer in answers),
        neglected=max(answer.neglected for answer in answers),
    ), used


def _with_diagonal(moments: Moments, diagonal: Floats) -> tuple[Floats, Floats, Floats]:
    """QR of [diagonal 0; R Z]: the triangle, the projection of Z, and the rest of it.

    With the diagonal on top, neither a huge nor a tiny one costs the other rows their digits.
    """
    count, projection = len(diagonal), moments.projection
    if not count:
        return moments.triangle, projection, projection
    block = min(count, REFLECTOR_BLOCK)
    triangle, *reflectors, _ = lapack.dtpqrt(count, block, np.diag(diagonal).T, moments.triangle, 1)
    top, rest, _ = lapack.dtpmqrt(
        count, *reflectors, np.zeros_like(projection), projection, trans="T"
    )
    return np.ascontiguousarray(triangle), top, rest


def by_triangle(
    targets: Targets, alpha: float, scales: Floats, squared: bool, allows: Callable[[float], bool]
) -> Shrunk | None:
    """Least squares on [R Z; √α·scales 0], unless its amplification is not one that `allows` does.
    `squared` says that R came from a Gram matrix."""
    moments, schema, source, chosen = targets
    predictors, roots, norms = len(scales), math.sqrt(alpha) * scales, moments.norms
    triangle, projection, rest = _with_diagonal(moments, roots)
    norms[:predictors] = np.hypot(norms[:predictors], roots)
    if not norms[:predictors].all():
        return None
    root = invert_triangle(triangle := triangle / norms[:predictors])
    if root is None or not allows((inverse := inverse_from(root, norms)).amplification):
        return None
    projection = corrected(projection, triangle, root)
    leftover = np.hypot(moments.leftover, column_norms(rest))
    # The leftover of a Gram matrix may be too rough to give the residual.
    rough = squared and not keeps_residual(moments.leftover, norms)
    answer = solve_exactly(
        moments, inverse, projection, leftover, schema, source, (alpha, scales), chosen, rough
    )
    if not rough:
        answer = answer._replace(residual=moments.residual(answer.plane.slopes))
    used = predictors - float(np.square(roots / norms[:predictors] * inverse.reach).sum())
    if used <= _SUBTRACTED_SHARE * predictors:
        used = float(np.square((moments.triangle / norms[:predictors]) @ root).sum())
    return Shrunk(answer, used)


def by_dual(targets: Targets, solver: DualSolver, scales: Floats, norms: Floats) -> Shrunk:
    """w = Xᵀ(XXᵀ + αI)⁻¹y."""
    moments, schema, source, chosen = targets
    used = len(solver.root) - solver.alpha * float(np.square(solver.root).sum())
    if schema.intercept and moments.row_roots is not None:  # Less the direction that was filled in.
        filled = moments.row_roots @ solver.root
        used -= 1 - solver.alpha * float(filled @ filled) / moments.tally.weight
    answer = dual_answer(solver, moments, schema, scales, norms, source, chosen)
    return Shrunk(answer, max(used, 0.0))


def by_spectrum(targets: Targets, alpha: float, whole: Spectrum, filters: Filters) -> Shrunk:
    """The filter-factor formula, in which null directions have exactly no part."""
    moments, schema, source, chosen = targets
    spectrum = whole._replace(image=whole.image[:, chosen], leftover=whole.leftover[chosen])
    factors = filters(spectrum.values, np.array([alpha]))
    problem = spectrum.as_problem(factors, moments, schema, alpha)
    answer = problem.checked(spectrum.answer(factors, moments, schema), source, chosen)
    return Shrunk(answer, float(factors.sum()))
