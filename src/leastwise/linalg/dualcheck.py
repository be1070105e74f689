"""The answer that XXᵀ gives for wide data: bounded, and refined on the rows if the bound asks.

With R the weighted, centred and scaled rows, the scaled slopes are u = Rᵀb and the weighted
residuals are α·b. A check finds how far the rows as given are from each of these two equations.
"""

from functools import partial

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.accuracy import ENOUGH, Answer, centre_of, coefficient_sizes, worst_share
from leastwise.linalg.conditioning import ROUNDING
from leastwise.linalg.dual import DualSolver
from leastwise.linalg.planes import centre_from, coefficients, plane_through_means, stepped
from leastwise.rows.block import Pass, Schema, Source
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.residuals import Plane, combination_pass, read_residuals

# A step leaves about ε·condition of the error, so few are ever needed.
_MOST_STEPS = 3


def _bounds(solver: DualSolver, norms: Floats, centre: Floats, slip: Floats, b: Floats) -> Floats:
    """Bounds on the errors of the intercept and u. `slip` is the error in each target's equations,
    and `b` the length of what went through the rows in float64. Columns are scaled."""
    reach = np.minimum(norms / solver.shortest, 1.0) / solver.shortest
    slopes = np.outer(slip, reach) + np.outer(ROUNDING * b, norms)
    level = np.linalg.norm(centre) / solver.shortest * slip
    return np.column_stack([level + ROUNDING * b * np.linalg.norm(centre * norms), slopes])


def _end_to_end(first: Floats, second: Floats) -> Floats:
    return np.concatenate([first, second])


def _step(
    solver: DualSolver,
    plane: Plane,
    multipliers: Floats,
    moments: Moments,
    scales: Floats,
    source: Source,
    chosen: Array,
) -> tuple[Plane, Floats]:
    """The plane that a check against the rows leads to, and the step in its multipliers."""
    count, roots = moments.predictors, moments.row_roots
    assert roots is not None
    every = Plane(
        np.zeros(len(source.schema.base)), np.zeros((2, len(source.schema.targets), 1 + count))
    )
    every.origin[np.r_[:count, count + chosen]], every.terms[:, chosen] = plane
    residuals = source.run(Pass(partial(read_residuals, plane=every), _end_to_end))[:, chosen]
    kept = ~np.isnan(residuals[:, 0])
    by_row = np.zeros_like(residuals)
    by_row[kept], residuals = (multipliers * roots).T, residuals[kept].T
    high, low = source.run(combination_pass(plane.origin[:count], by_row))[:, :, :-1]
    centre = centre_from(plane, moments)
    wanted = plane.terms[:, :, 1:] * scales * scales
    gap = (high[:, 1:] - wanted[0]) + (low[:, 1:] - wanted[1] - np.outer(high[:, 0], centre))
    level = np.zeros(len(chosen))
    if source.schema.intercept:
        level = residuals @ roots**2 / moments.tally.weight
    missed = (residuals - level[:, None]) * roots - solver.alpha * multipliers
    step, more = solver.solve(missed - gap / scales @ solver.rows.T)
    return stepped(plane, moments, level, (step + gap / scales) / scales), more


def dual_answer(
    solver: DualSolver,
    moments: Moments,
    schema: Schema,
    scales: Floats,
    norms: Floats,
    source: Source | None,
    chosen: Array,
) -> Answer:
    """w = Xᵀ(XXᵀ + αI)⁻¹y. `chosen` lists the source's targets that the moments hold, and `norms`
    begins with those of the predictors."""
    slopes, multipliers = solver.solve(moments.projection.T)
    plane, coef = plane_through_means(moments, slopes / scales, schema)
    norms = np.concatenate([norms[: len(scales)], moments.variation])
    centre = centre_of(moments, schema) / scales
    scaled, largest = norms[: len(scales)] / scales, solver.condition * solver.shortest**2
    length = column_norms(multipliers.T)
    residual = solver.alpha * length

    def error(slip: Floats, length: Floats) -> float:
        bounds = _bounds(solver, scaled, centre, slip, length) / np.concatenate([[1.0], scales])
        sizes = coefficient_sizes(coef, norms, moments, schema)
        return max(worst_share(bounds, sizes), ROUNDING)

    with np.errstate(all="ignore"):
        found = error(ROUNDING * (moments.variation + largest * length), length)
        for _ in range(_MOST_STEPS):
            if source is None or found <= ENOUGH:
                break
            plane, more = _step(solver, plane, multipliers, moments, scales, source, chosen)
            coef = coefficients(plane, schema)
            multipliers = multipliers + more
            # The step holds the rounding of the multipliers, and of any scales.
            moved = column_norms(more.T) + EPSILON * length
            slip = EPSILON * residual + ROUNDING * largest * moved
            earlier, found = found, error(slip, moved + (length if (scales != 1).any() else 0.0))
            if not found < earlier / 2:
                break
    return Answer(plane, coef, residual, found)
