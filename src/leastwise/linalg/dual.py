"""Wide data through XXᵀ, which is small, where its squared condition allows."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import Floats
from leastwise.linalg.conditioning import (
    ROUNDING,
    column_noise,
    invert_triangle,
    random_probe,
    spectral_norm,
)
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments
from leastwise.rows.wide import combined_rows, row_products

# One step of refinement brings XXᵀ up to QR's accuracy while its condition is below this.
_WORST_CONDITION, _HARMLESS_CONDITION = 1e7, 100.0
_LOST = 1e-9  # A random vector loses more than this in a column that is not determined.


def dual_gram(moments: Moments, centred: bool) -> Floats | None:
    """XXᵀ of the centred rows. Centring leaves √w as a null vector, which is filled in: y has
    no part along it, so solutions are unchanged. None if it is out of range."""
    assert moments.row_roots is not None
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


def shifted_factor(products: Floats, shift: Floats | float) -> Floats | None:
    """The Cholesky triangle of XXᵀ with `shift` added to its diagonal, if it has one."""
    shifted = products.copy()
    shifted.flat[:: len(shifted) + 1] += shift
    lower, failure = lapack.dpotrf(shifted.T, lower=1, overwrite_a=1)
    return None if failure else lower.T


def shows_every_direction(products: Floats) -> bool:
    """Whether all the eigenvalues are clear of the floor, without finding them."""
    return shifted_factor(products, -2 * dual_floor(products)) is not None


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
        slopes = combined_rows(multipliers, self.rows)
        if self.condition > _HARMLESS_CONDITION:
            missed = wanted - slopes @ self.rows.T - self.alpha * multipliers
            step = missed @ self.root @ self.root.T
            slopes, multipliers = slopes + combined_rows(step, self.rows), multipliers + step
        return slopes, multipliers


def dual_solver(rows: Floats, products: Floats | None, alpha: float) -> DualSolver | None:
    """The solver, or None if XXᵀ + αI is too ill-conditioned."""
    if products is None or (triangle := shifted_factor(products, alpha)) is None:
        return None
    if (root := invert_triangle(triangle)) is None:
        return None
    shortest = 1 / spectral_norm(root)
    condition = (spectral_norm(products) + alpha) / shortest**2
    return (
        DualSolver(rows, alpha, root, shortest, condition) if condition < _WORST_CONDITION else None
    )


def rounding_length(
    moments: Moments, schema: Schema, norms: Floats, scales: Floats | float
) -> float:
    """A direction of X / `scales` that is shorter than this may be the rounding of its columns."""
    noise = column_noise(moments, schema, np.where(norms > 0, norms, 1.0))
    return 2 * float((noise * norms[: len(noise)] / scales).max())


def undetermined_places(
    moments: Moments, norms: Floats, solver: DualSolver, schema: Schema
) -> tuple[int, ...] | None:
    """The places in `coef` that the rows leave open. None if they are not clearly independent."""
    constant = norms[: moments.predictors] == 0
    if solver.shortest < rounding_length(moments, schema, norms, 1.0):
        return None
    # A column is determined if the row space holds it: projecting any vector then keeps its entry.
    probe = random_probe(moments.predictors)
    slopes, _ = solver.solve((solver.rows @ probe)[None])
    null, centre = slopes[0] - probe, (schema.base + moments.origin + moments.mean)[: len(probe)]
    centre[constant] = 0.0  # These get no slope, and leave the level to the intercept.
    size = np.linalg.norm(centre) + solver.shortest / np.sqrt(moments.tally.weight)
    lost = np.append(null @ centre / size if schema.intercept else 0.0, null)
    return tuple(np.flatnonzero(np.abs(lost) > _LOST).tolist())
