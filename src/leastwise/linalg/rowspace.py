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
    """Vᵀ = triangle⁻ᵀ rows. `null` is the unit vector that centring took out of X, or zeros."""

    matrix: Floats  # A
    triangle: Floats
    rows: Floats
    null: Floats
    size: float  # About the largest singular value.
    products: Floats | None  # XXᵀ, if A has the rounding of that and not of X.

    @property
    def is_accurate(self) -> bool:
        """Whether A is as good as a QR would give."""
        return self.products is None

    def multiples(self, coordinates: Floats) -> Floats:
        """Those of the `rows` that add up to Vc, for each row c."""
        return blas.dtrsm(1.0, self.triangle.T, coordinates.T, lower=1, trans_a=1).T

    def among_predictors(self, coordinates: Floats) -> Floats:
        """Vc for each row c."""
        return combined_rows(self.multiples(coordinates), self.rows)

    def rounded_otherwise(self, noise: Floats) -> RowSpace:
        """With `noise`, a share of its size, added to the diagonal of what was rounded."""
        if self.products is None:
            return self._replace(matrix=self.matrix + np.diag(noise * self.size))
        triangle = shifted_factor(self.products, noise * self.size**2)
        assert triangle is not None
        return self._replace(matrix=_without(self.null, triangle.T), triangle=triangle)


def _without(null: Floats, lower: Floats) -> Floats:
    """A, from the L of products in which `null` was filled in. Were it left there, the components
    would amplify its rounding in y until it passed for a direction of X."""
    return blas.dger(-1.0, null @ lower, null, a=lower.T).T


def row_spaces(rows: Floats, products: Floats, null: Floats, rounding: float) -> Iterator[RowSpace]:
    """The quick form and then the accurate one, from the rows' `dual_gram`. There are none unless
    every direction is clearly longer than the columns' `rounding`."""
    size = math.sqrt(spectral_norm(products))
    if shifted_factor(products, -max(_LEAST_SHARE * size**2, rounding**2)) is None:
        return
    first = shifted_factor(products, 0.0)
    assert first is not None
    yield RowSpace(_without(null, first.T), first, rows, null, size, products)
    rows = blas.dtrsm(1.0, first.T, rows.T, side=1, lower=1, trans_a=1).T
    filled = blas.dtrsv(first.T, null * np.sqrt(null @ products @ null), lower=1)
    second = shifted_factor(row_products(rows) + np.outer(filled, filled), 0.0)
    if second is not None:
        yield RowSpace(_without(null, (second @ first).T), second, rows, null, size, None)
