"""Which columns depend on which, judged against the rounding of the columns themselves.

Everything is found in unit-length columns, so that units play no part.
"""

from collections.abc import Sequence
from operator import mul
from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.conditioning import (
    GRAM_AMPLIFICATION,
    Inverse,
    column_noise,
    corrected,
    inverse_from,
    invert_triangle,
    noise_floor,
    usable_norms,
)
from leastwise.rows.block import Schema
from leastwise.rows.fields import BlasFloats, Integers, below, shape
from leastwise.rows.moments import Moments, column_norms

_NO_COLUMNS = np.empty(0, np.intp)
# Columns whose sizes differ by less than this can be chosen without regard to their units.
_SIMILAR_SIZES = 30.0
# A large column is preferred if it adds at least this share of what the best one would.
_PIVOT_SHARE = 1e-3
_MANY_COLUMNS = 64  # Past this, an SVD and pivoting column by column are worth avoiding.
_CLEAR_IF_GAUGED = 0.1  # An inverse that has no root only bounds the reach, and that roughly.


class Dependence(NamedTuple):
    """X[:, dependent] = X[:, basis] @ multiples to within `noise`, in centred unit columns."""

    basis: Annotated[Integers, shape("basis"), below("predictors")]
    dependent: Annotated[Integers, shape("dependent"), below("predictors")]
    multiples: Annotated[BlasFloats, shape("basis", "dependent")]
    noise: Annotated[Floats, shape("dependent")]

    def involved(self) -> Array:
        """The columns that take part in some dependence."""
        return np.union1d(self.basis[self.multiples.any(axis=1)], self.dependent)


class Basis(NamedTuple):
    """A least-squares problem reduced to independent columns."""

    inverse: Inverse
    projection: Floats
    leftover: Floats
    rank: int
    constant: Array = _NO_COLUMNS
    dependence: Dependence | None = None
    # If columns were set aside, the QR factors of the independent ones, at unit length.
    factors: tuple[Array, Floats, Floats] | None = None
    # The share of each column's own direction that is only its rounding.
    blur: Sequence[float] = ()

    def for_root(self, moments: Moments) -> Floats:
        """The projection from which the inverse's root gives the most accurate slopes."""
        root, norms, _, amplification = self.inverse
        if self.factors is not None:
            return corrected(self.projection, self.factors[2], root[self.factors[0]])
        if amplification <= GRAM_AMPLIFICATION:
            return self.projection
        return corrected(self.projection, moments.triangle / norms[: len(root)], root)


def find_basis(moments: Moments, inverse: Inverse | None, schema: Schema, in_order: bool) -> Basis:
    """Choose independent columns: the earliest if `in_order`, else the best conditioned."""
    if inverse is None:
        norms, _ = usable_norms(moments)
        square = moments.row_roots is None
        root = invert_triangle(moments.triangle / norms[: moments.predictors]) if square else None
        inverse = None if root is None else inverse_from(root, norms)
    else:
        norms = inverse.norms
    noise = column_noise(moments, schema, norms)
    if inverse is not None and inverse.amplification < 1 / EPSILON:
        reach = inverse.reach.tolist()
        blur = [*map(mul, noise.tolist(), reach, strict=True)]
        # Then no direction can be as short as its rounding.
        if sum(blur) < (1 if inverse.root.size else _CLEAR_IF_GAUGED):
            constant = np.flatnonzero(inverse.reach == 0) if 0.0 in reach else _NO_COLUMNS
            rank = len(reach) - len(constant)
            return Basis(inverse, moments.projection, moments.leftover, rank, constant, blur=blur)
    if inverse is not None and not inverse.root.size:
        return find_basis(moments, None, schema, in_order)
    return reveal(moments, norms, noise, moments.tally.rows - schema.intercept, in_order)


def reveal(moments: Moments, norms: Floats, noise: Floats, most: int, in_order: bool) -> Basis:
    """At most `most` columns that stand apart by more than their `noise`, a share of `norms`."""
    unit = moments.triangle / norms[: moments.predictors]
    varies = unit.any(axis=0) & (noise < 1)
    columns = np.flatnonzero(varies)
    basis = columns[_independent(unit[:, columns], noise[columns], norms[columns], most, in_order)]
    dependent, rank = np.setdiff1d(columns, basis), len(basis)
    orthogonal, triangle = linalg.qr(unit[:, basis], mode="economic", check_finite=False)
    root = np.zeros((moments.predictors, rank))
    root[basis] = invert_triangle(triangle)
    inverse = inverse_from(root, norms)
    projection = orthogonal.T @ moments.projection
    leftover = np.hypot(
        moments.leftover, column_norms(moments.projection - orthogonal @ projection)
    )
    dependence = None
    if len(dependent):
        images = orthogonal.T @ unit[:, dependent]
        # Columns that span all the rows give the others exactly, however those were rounded.
        slack = np.full(len(noise), noise_floor(len(noise))) if rank == most else noise
        found = _multiples(triangle, images, inverse.reach[basis], slack[basis], slack[dependent])
        dependence = Dependence(basis, dependent, *found)
    return Basis(
        inverse=inverse,
        projection=projection,
        leftover=leftover,
        rank=rank,
        constant=np.flatnonzero(~varies),
        dependence=dependence,
        factors=(basis, orthogonal, triangle),
        blur=(np.where(varies, noise, 0.0) * inverse.reach).tolist(),  # A constant's may be inf.
    )


def _independent(unit: Floats, noise: Floats, norms: Floats, most: int, in_order: bool) -> Array:
    """Columns that span all that is more than rounding."""
    if not unit.size or most < 1:
        return _NO_COLUMNS
    matrix = unit / noise
    if not in_order and len(norms) > _MANY_COLUMNS:
        with np.errstate(all="ignore"):
            if (found := _if_clear(matrix, noise * norms, most)) is not None:
                return found
    triangle, order = linalg.qr(matrix, mode="r", pivoting=True, check_finite=False)
    rank = min(most, int((linalg.svdvals(triangle, check_finite=False) > 1).sum()))
    if in_order:
        return _earliest(matrix, rank)
    if rank < len(norms) and norms.max() > _SIMILAR_SIZES * norms.min():
        order = _largest(matrix, noise * norms, rank)
    return np.sort(order[:rank])


def _if_clear(matrix: Floats, sizes: Floats, most: int) -> Array | None:
    """The choice of `_largest` from one pivoted QR, if that shows it and the rank beyond doubt."""
    sizes = sizes / sizes.max()
    triangle, order = linalg.qr(matrix * sizes, mode="r", pivoting=True, check_finite=False)
    triangle /= sizes[order]
    # Row k has what the first k pivots leave of each column's square.
    left = np.square(triangle[::-1]).cumsum(axis=0)[::-1]
    rank = int(np.count_nonzero(left.sum(axis=1) > 1))  # No later singular value is over one.
    least = np.maximum(_PIVOT_SHARE**2 * left[:rank].max(axis=1), 4.0 * rank)
    if rank > most or not (np.isfinite(left[0]).all() and all(left.diagonal()[:rank] >= least)):
        return None
    root = invert_triangle(triangle[:rank, :rank])
    return np.sort(order[:rank]) if root is not None and np.linalg.norm(root) < 1 else None


def split_off(directions: Floats, vector: Floats) -> tuple[Floats, Floats]:
    """A vector's parts along orthonormal rows, and the rest of it."""
    parts = np.zeros(len(directions))
    for _ in range(2):  # Gram-Schmidt, twice, is as orthogonal as Householder.
        more = directions @ vector
        parts, vector = parts + more, vector - more @ directions
    return parts, vector


def _largest(matrix: Floats, sizes: Floats, rank: int) -> Array:
    """Pivot on columns that are large in the data's units, among those that add enough.

    Were a large column expressed by small ones, the rounding of those huge multiples would pass
    for directions of their own, and the shortest solution would use them.
    """
    directions, kept = np.zeros((rank, len(matrix))), np.zeros(rank, np.intp)
    squares, fresh = np.zeros(len(sizes)), np.inf
    for count in range(rank):
        if squares.max() < _PIVOT_SHARE * fresh:  # Subtraction has cost the norms their digits.
            matrix = matrix - directions[:count].T @ (directions[:count] @ matrix)
            squares = column_norms(matrix) ** 2
            fresh = squares.max()
        least = max(_PIVOT_SHARE**2 * squares.max(), min(squares.max(), 4.0 * rank))
        kept[count] = np.argmax(np.sqrt(np.where(squares >= least, squares, 0.0)) * sizes)
        _, rest = split_off(directions[:count], matrix[:, kept[count]])
        directions[count] = rest / np.linalg.norm(rest)
        squares -= (directions[count] @ matrix) ** 2
    return kept


def _earliest(matrix: Floats, rank: int) -> Array:
    """Keep each column that the ones kept before it do not explain."""
    directions, inverse = np.zeros((rank, len(matrix))), np.zeros((rank, rank))
    kept: list[int] = []
    for j, rest in enumerate(matrix.T):
        count = len(kept)
        if count == rank:
            break
        image, rest = split_off(directions[:count], rest)
        combination, length = np.append(-inverse[:count, :count] @ image, 1), np.linalg.norm(rest)
        if length > np.linalg.norm(combination):
            directions[count], inverse[: count + 1, count] = rest / length, combination / length
            kept.append(j)
    return np.array(kept, np.intp)


def _multiples(
    triangle: Floats, images: Floats, reach: Floats, basis_noise: Floats, own_noise: Floats
) -> tuple[Floats, Floats]:
    """Solve triangle @ multiples = images, with exact zeros for what is only rounding.

    In mixed units, a multiple that should be zero and is not would ruin the shortest solution.
    """
    if not triangle.size:
        return images, own_noise
    exact = linalg.solve_triangular(triangle, images, check_finite=False)
    noise = np.hypot(own_noise, column_norms(exact * basis_noise[:, None]))
    multiples = np.where(np.abs(exact) > np.outer(reach, noise), exact, 0.0)
    # Among nearly dependent columns errors cancel, so zeroing some means solving for the rest.
    for j in np.flatnonzero(column_norms(triangle @ (multiples - exact)) > noise):
        used = multiples[:, j] != 0
        multiples[used, j] = np.linalg.lstsq(triangle[:, used], images[:, j], rcond=0)[0]
        if np.linalg.norm(triangle @ multiples[:, j] - images[:, j]) > 2 * noise[j]:
            multiples[:, j] = exact[:, j]
    return multiples, noise
