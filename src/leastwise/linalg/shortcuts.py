"""Quicker routes to the spectrum, through RᵀR for a triangle and XXᵀ for wide rows.

Products square the condition, so each route says when it cannot be used.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, column_noise
from leastwise.linalg.dual import dual_floor
from leastwise.linalg.rank import Basis
from leastwise.linalg.spectrum import DUAL_RESOLUTION, Spectrum, decompose
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.survey import SAFE_SIZE, SQUARED
from leastwise.rows.wide import combined_rows
lazy from leastwise.linalg.rowspace import RowSpace

# A few components are found alone if there are this many columns for each. The spare ones widen
# the gap to those left out, and the error must be inside the promise.
_LEADING_SHARE, _SPARE_COMPONENTS, _LEADING_ERROR = 5, 10, 5e-12
_LEADING_TRIES = 3
# From this many columns RᵀR saves most of an SVD's time. Down to this share of its largest
# eigenvalue it leaves eight digits, which is ample for scores.
_MANY_COLUMNS, _SQUARED_RESOLUTION = 64, 1e-7


def _upper_products(triangle: Floats) -> Floats:
    """The upper half of RᵀR, in a third of a full product's time. LAPACK has this only for a lower
    triangle, which R is with its rows and columns reversed."""
    return lapack.dlauum(triangle[::-1, ::-1], lower=1)[0][::-1, ::-1]


def leading_spectrum(
    moments: Moments, find_basis: Callable[[], Basis], scales: Floats, count: int
) -> Spectrum | None:
    """The first `count` components and a few more, of X with many independent columns.

    RᵀR shows where they lie, and the SVD of R is taken there alone. `rounding` is measured, from
    how far they are from being R's own. None if that would save little or lose digits.
    """
    size, wanted = moments.predictors, count + _SPARE_COMPONENTS
    if moments.row_roots is not None or not count or size < _LEADING_SHARE * wanted:
        return None
    basis = find_basis()
    sizes = basis.inverse.norms[:size] / scales
    if basis.rank < size or not 1 / SAFE_SIZE < sizes.max() < SAFE_SIZE:
        return None
    if basis.inverse.amplification > GRAM_AMPLIFICATION and moments.survey[SQUARED].any():
        return None
    matrix, last = moments.triangle / scales, [size - wanted, size - 1]
    _, span = linalg.eigh(
        _upper_products(matrix), lower=False, subset_by_index=last, check_finite=False
    )
    for _ in range(_LEADING_TRIES):
        left, values, turn = decompose(matrix @ span)
        right, back, used = span @ turn, matrix.T @ left, values[:count]
        missed = column_norms(back[:, :count] - right[:, :count] * used) / used
        lever = max(float(sizes.max() / used[-1]), 1.0)
        gaps = np.maximum(1 - (values[-1] / used) ** 2, EPSILON)
        if (error := lever * float((missed / gaps).max())) < _LEADING_ERROR:
            break
        span = np.linalg.qr(back).Q  # A power step on R itself damps the rounding of RᵀR.
    else:
        return None
    image = left.T @ moments.projection
    leftover = np.hypot(moments.leftover, column_norms(moments.projection - left @ image))
    whole = math.hypot(*sizes)
    return Spectrum(
        values, image, leftover, scales, right, rounding=max(error, ROUNDING), whole=whole
    )


def squared_spectrum(moments: Moments, schema: Schema, scales: Floats) -> Spectrum | None:
    """The spectrum from RᵀR, for scoring candidates. None if that would save little, or if some
    direction is near the rounding of RᵀR or of the columns."""
    if not _MANY_COLUMNS <= moments.predictors < moments.tally.rows:
        return None
    norms = moments.norms
    sizes = norms[: len(scales)] / scales
    if not 1 / SAFE_SIZE < sizes.max() < SAFE_SIZE:
        return None
    if sizes.min() ** 2 < _SQUARED_RESOLUTION * sizes.max() ** 2:
        return None
    matrix = moments.triangle / scales
    squares, vectors = np.linalg.eigh(_upper_products(matrix), "U")
    blur = float((column_noise(moments, schema, norms) * sizes).sum())
    if not squares[0] > max(_SQUARED_RESOLUTION * squares[-1], blur**2):
        return None
    values, right = np.sqrt(squares[::-1]), vectors[:, ::-1].copy()
    image = right.T @ (matrix.T @ moments.projection) / values[:, None]
    rounding, whole = ROUNDING * squares[-1] / squares[0], math.hypot(*sizes)
    return Spectrum(values, image, moments.leftover, scales, right, rounding=rounding, whole=whole)


def dual_eigen(products: Floats, roots: Floats | None) -> tuple[Floats, Floats, Floats]:
    """s and U from `dual_gram`, and the eigenvectors that it cannot tell from null ones. `roots`
    is the direction that it filled in."""
    if roots is not None:  # Below all the others, that eigenvector cannot mix with them.
        direction = roots / np.linalg.norm(roots)
        products = products - np.outer(direction, 2 * (products @ direction))
    squares, vectors = linalg.eigh(products, driver="evd", check_finite=False)
    seen = squares > dual_floor(products)
    kept: Array = np.flatnonzero(seen)[::-1]
    return np.sqrt(squares[kept]), vectors[:, kept], vectors[:, ~seen][:, roots is not None :]


def dual_spectrum(
    rows: Moments, centred: bool, scales: Floats, products: Floats | None
) -> Spectrum | None:
    """The spectrum from the `dual_gram` of the scaled `rows`. None if large columns have drowned
    some direction of the small ones."""
    if products is None:
        return None
    values, left, unseen = dual_eigen(products, rows.row_roots if centred else None)
    rounding, image, leftover = ROUNDING / DUAL_RESOLUTION, left.T @ rows.projection, rows.leftover
    if unseen.size:
        if (column_norms(unseen.T @ rows.triangle) > rounding * column_norms(rows.triangle)).any():
            return None
        leftover = column_norms(rows.projection - left @ image)
    return Spectrum(values, image, leftover, scales, None, left, rows.triangle, rounding)


def row_spectrum(space: RowSpace, rows: Moments, scales: Floats) -> Spectrum:
    """The spectrum of the scaled `rows` from their accurate `space`, if the columns `are_alike`."""
    rank = len(space.matrix) - bool(space.null.any())
    left, values, turn = np.linalg.svd(space.matrix)
    left, values, right = left[:, :rank], values[:rank], space.among_predictors(turn[:rank]).T
    return Spectrum(
        values=values,
        image=left.T @ rows.projection,
        leftover=rows.leftover,
        scales=scales,
        right=right,
        left=left,
        rounding=ROUNDING * values[0] / values[-1],
        loadings=combined_rows(left.T, rows.triangle),
    )
