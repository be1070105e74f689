"""Wide data through XXᵀ, which is small, where its squared condition allows."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.passes.block import Array, Floats, Schema
from leastwise.passes.moments import Moments
from leastwise.passes.wide import row_products
from leastwise.solvers.conditioning import (
    ROUNDING,
    column_noise,
    invert_triangle,
    random_probe,
    spectral_norm,
    usable_norms,
)

# One step of refinement brings XXᵀ up to QR's accuracy while its condition is below this.
_WORST_CONDITION, _HARMLESS_CONDITION = 1e7, 100.0


def dual_gram(moments: Moments, centred: bool) -> Floats | None:
    """XXᵀ of the centred rows. Centring leaves √w as a null vector, which is filled in: y has
    no part along it, so solutions are unchanged. None if the data is tall, or out of range."""
    if moments.row_roots is None:
        return None
    products = row_products(moments.triangle)
    if not 1e-100 < products.trace() < 1e100:
        return None
    if centred:
        direction = moments.row_roots / np.linalg.norm(moments.row_roots)
        products += np.outer(direction, direction * products.diagonal().mean())
    return products


def dual_floor(products: Floats) -> float:
    """Eigenvalues of XXᵀ below this may be rounding."""
    return len(products) ** 0.5 * ROUNDING * spectral_norm(products)


def _shifted_factor(products: Floats, shift: float) -> Floats | None:
    """The Cholesky triangle of XXᵀ + shift·I, if it has one."""
    shifted = products.copy()
    shifted.flat[:: len(shifted) + 1] += shift
    lower, failure = lapack.dpotrf(shifted.T, lower=1, overwrite_a=1)
    return None if failure else lower.T


def shows_every_direction(products: Floats) -> bool:
    """Whether all the eigenvalues are clear of the floor, without finding them."""
    return _shifted_factor(products, -2 * dual_floor(products)) is not None


class DualSolver(NamedTuple):
    """(XXᵀ + αI)⁻¹ = root rootᵀ, for the `rows` of X."""

    rows: Floats
    alpha: float
    root: Floats
    shortest: float  # √ of the smallest eigenvalue.
    condition: float

    def solve(self, wanted: Floats) -> tuple[Floats, Floats]:
        """The slopes Xᵀa and the multipliers a = (XXᵀ + αI)⁻¹y, for each row y of `wanted`."""
        multipliers = wanted @ self.root @ self.root.T
        slopes = multipliers @ self.rows
        if self.condition > _HARMLESS_CONDITION:
            missed = wanted - slopes @ self.rows.T - self.alpha * multipliers
            step = missed @ self.root @ self.root.T
            slopes, multipliers = slopes + step @ self.rows, multipliers + step
        return slopes, multipliers


def dual_solver(rows: Floats, products: Floats, alpha: float) -> DualSolver | None:
    """The solver, or None if XXᵀ + αI is too ill-conditioned."""
    triangle = _shifted_factor(products, alpha)
    root = None if triangle is None else invert_triangle(triangle)
    if root is None:
        return None
    shortest = 1 / spectral_norm(root)
    condition = (spectral_norm(products) + alpha) / shortest**2
    return (
        DualSolver(rows, alpha, root, shortest, condition) if condition < _WORST_CONDITION else None
    )


def interpolate(moments: Moments, schema: Schema) -> tuple[Array, DualSolver] | None:
    """For independent rows, the places in `coef` that they leave undetermined, and the solver of
    w = Xᵀ(XXᵀ)⁻¹y. None if the rows are not clearly independent."""
    rows, products = moments.triangle, dual_gram(moments, schema.intercept)
    solver = None if products is None else dual_solver(rows, products, 0.0)
    if solver is None:
        return None
    norms, constant = usable_norms(moments)
    rounding = column_noise(moments, schema, norms) * norms[: moments.predictors]
    rounding[constant] = 0.0
    if solver.shortest < 2 * rounding.max():
        return None
    # A column is determined if the row space holds it: projecting any vector then keeps its entry.
    probe = random_probe(moments.predictors)
    slopes, _ = solver.solve((rows @ probe)[None])
    null, centre = slopes[0] - probe, (schema.base + moments.origin + moments.mean)[: len(probe)]
    centre[constant] = 0.0  # These get no slope, and leave the level to the intercept.
    size = np.linalg.norm(centre) + solver.shortest / np.sqrt(moments.tally.weight)
    lost = np.append(schema.intercept * (null @ centre) / size, null)
    return np.flatnonzero(np.abs(lost) > 1e-9), solver
