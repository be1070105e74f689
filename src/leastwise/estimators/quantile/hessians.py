"""Sums of h·zzᵀ over some rows, and their inverses."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.quantile.columns import PANEL_ROWS, write_products
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel, variable
from leastwise.kernels.tiles import whole_tiles

_SINGULAR = 1e-10


class Inverted(NamedTuple):
    """H⁻¹ = `inverse` / `size`, but in the directions, as columns, in which H is `unknown`."""

    inverse: Floats
    size: float
    unknown: Floats | None


@kernel
def _sum_products(
    columns: Floats, heights: Floats, space: tuple[Floats, Floats, Floats], out: Floats
) -> None:
    roots, panel, square = space
    for i in range(heights.shape[0]):
        roots[0, i] = np.sqrt(heights[i])
    write_products(columns, roots, variable(0), panel, square)
    for a in range(out.shape[0]):
        for b in range(a + 1):
            out[a, b] = out[b, a] = square[a, b]


def hessian_of(columns: Floats, heights: Floats) -> Floats:
    """Σ h·zzᵀ, for `columns` that are padded to whole vectors."""
    (terms, size), tiled = columns.shape, whole_tiles(len(columns))
    space = np.zeros((1, size)), np.zeros((tiled, 4 * PANEL_ROWS)), np.zeros((tiled, tiled))
    _sum_products(columns, heights, space, out := np.empty((terms, terms)))
    return out


@kernel
def _invert(hessian: Floats, inverse: Floats) -> tuple[float, bool]:
    """By Gauss-Jordan elimination. Returns the `size`, and whether H is surely far from singular."""
    terms, size, trace, inverse_trace = hessian.shape[0], 0.0, 0.0, 0.0
    for k in range(terms):
        size, trace = max(size, hessian[k, k]), trace + hessian[k, k]
    for k in range(terms):
        for j in range(terms):
            inverse[k, j] = hessian[k, j] / size
    for k in range(terms):
        if not inverse[k, k] > 0:
            return size, False
        own, scale, inverse[k, k] = inverse[k], 1 / inverse[k, k], 1.0
        for j in range(terms):
            own[j] *= scale
        for a in range(terms):
            if a != k:
                other, multiple, inverse[a, k] = inverse[a], inverse[a, k], 0.0
                for j in range(terms):
                    other[j] -= multiple * own[j]
    for k in range(terms):
        inverse_trace += inverse[k, k]
    # The product of the traces is at least the condition number.
    return size, trace / size * inverse_trace < 1 / _SINGULAR


def inverted(hessian: Floats) -> Inverted | None:
    """The inverse of a sum of squares, or None if it is zero."""
    size, is_regular = _invert(hessian, inverse := np.empty(hessian.shape))
    if is_regular:
        return Inverted(inverse, size, None)
    values, axes, _ = lapack.dsyevd(hessian)
    if not (known := values > _SINGULAR * values[-1]).any():
        return None
    inverse = (axes[:, known] * (values[-1] / values[known])) @ axes[:, known].T
    return Inverted(inverse, values[-1], None if known.all() else axes[:, ~known])
