"""Wide data through XXᵀ, which is small, where its squared condition allows."""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from leastwise.passes.block import Array, Floats, Schema
from leastwise.passes.moments import Moments
from leastwise.passes.wide import row_products
from leastwise.solvers.conditioning import (
    ROUNDING,
    column_noise,
    invert_triangle,
    spectral_norm,
    usable_norms,
)

# One step of refinement brings XXᵀ up to QR's accuracy while its condition is below this.
_WORST_CONDITION = 1e7
# Below this many multiplications the general route, which finds every dependence, is quick.
_WORTHWHILE = 1e7


def dual_gram(moments: Moments, centred: bool) -> Floats:
    """XXᵀ of the centred rows. Centring leaves √w as a null vector, which is filled in: y has
    no part along it, so solutions are unchanged."""
    products = row_products(moments.triangle)
    if centred and moments.row_roots is not None:
        direction = moments.row_roots / np.linalg.norm(moments.row_roots)
        with np.errstate(invalid="ignore"):
            products += np.outer(direction, direction * products.diagonal().mean())
    return products


def interpolate(moments: Moments, schema: Schema) -> tuple[Floats, Array, float] | None:
    """w = Xᵀ(XXᵀ)⁻¹y for independent rows: the slopes, the columns that they leave undetermined
    and the error. None if the rows are not clearly independent."""
    rows = moments.triangle
    if moments.row_roots is None or len(rows) * rows.size < _WORTHWHILE:
        return None
    products = dual_gram(moments, schema.intercept)
    if not 1e-100 < products.trace() < 1e100:
        return None
    triangle, failure = lapack.dpotrf(products)
    root = None if failure else invert_triangle(triangle)
    if root is None:
        return None
    norms, constant = usable_norms(moments)
    rounding = column_noise(moments, schema, norms) * norms[: moments.predictors]
    rounding[constant] = 0.0
    shortest = 1 / spectral_norm(root)
    condition = spectral_norm(products) / shortest**2
    if condition > _WORST_CONDITION or shortest < 2 * rounding.max():
        return None
    # A column is determined if the row space holds it: projecting any vector then keeps its entry.
    probe = np.random.default_rng(0).standard_normal(moments.predictors)
    wanted = np.column_stack([moments.projection, rows @ probe]).T
    slopes = linalg.cho_solve((triangle, False), wanted.T).T @ rows
    slopes += linalg.cho_solve((triangle, False), wanted.T - rows @ slopes.T).T @ rows
    undetermined = np.flatnonzero(np.abs(slopes[-1] - probe) > 1e-9)
    return slopes[:-1], undetermined, ROUNDING * np.sqrt(condition * moments.predictors)
