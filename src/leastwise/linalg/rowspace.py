"""Wide rows as X = A Vᵀ, for a small square A and an orthonormal V that is never formed.

With XXᵀ = LLᵀ, the rows of L⁻¹X are orthonormal, to within the rounding of XXᵀ times its condition.
Doing the same to those rows makes them orthonormal to the last digits, as a QR of Xᵀ would.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from leastwise.kernels.arrays import Floats
from leastwise.linalg.conditioning import spectral_norm
from leastwise.linalg.dual import shifted_factor
from leastwise.rows.wide import combined_rows, row_products

# A direction of XXᵀ that is this share of the largest stands well clear of the rounding.
_LEAST_SHARE = 1e-13


class RowSpace(NamedTuple):
    """Vᵀ = triangle⁻ᵀ rows. The quick form has no triangle and XXᵀ in place of A, and its coordinates
    are multiples of the rows. `null` is the unit vector that centring took out of X, or zeros."""

    matrix: Floats  # A
    triangle: Floats | None
    rows: Floats
    null: Floats
    size: float  # About the largest singular value.

    @property
    def is_accurate(self) -> bool:
        """Whether A is as good as a QR would give."""
        return self.triangle is not None

    def among_predictors(self, coordinates: Floats) -> Floats:
        """Vc for each row c."""
        if self.triangle is not None:
            coordinates = blas.dtrsm(1.0, self.triangle.T, coordinates.T, lower=1, trans_a=1).T
        return combined_rows(coordinates, self.rows)

    def outside(self, point: Floats) -> Floats:
        """(I - VVᵀ) point, for the accurate form."""
        assert self.triangle is not None
        along = blas.dtrsv(self.triangle.T, self.rows @ point, lower=1)
        return point - self.among_predictors(along[None])[0]

    def lengths(self, coordinates: Floats) -> Floats:
        """‖Vc‖ for each row c."""
        other = coordinates if self.is_accurate else coordinates @ self.matrix
        return np.sqrt(np.abs(np.vecdot(coordinates, other)))


def row_spaces(rows: Floats, products: Floats, null: Floats, rounding: float) -> Iterator[RowSpace]:
    """The quick form and then the accurate one, from the rows' `dual_gram`. There are none unless
    every direction is clearly longer than the columns' `rounding`."""
    size = math.sqrt(spectral_norm(products))
    if shifted_factor(products, -max(_LEAST_SHARE * size**2, rounding**2)) is None:
        return
    yield RowSpace(products, None, rows, null, size)
    first = shifted_factor(products, 0.0)
    assert first is not None
    rows = blas.dtrsm(1.0, first.T, rows.T, side=1, lower=1, trans_a=1).T
    filled = blas.dtrsv(first.T, null * np.sqrt(null @ products @ null), lower=1)
    second = shifted_factor(row_products(rows) + np.outer(filled, filled), 0.0)
    if second is not None:
        lower = (second @ first).T  # Of products in which `null` was filled in.
        yield RowSpace(lower - np.outer(null, null @ lower), second, rows, null, size)
