"""The SVD of the centred X, from its moments: X = U diag(s) Vᵀ.

Least squares, ridge and PCR are all w = V diag(f/s) Uᵀy. They differ only in the filter factors f.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.conditioning import ROUNDING
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.rank import Basis, Dependence
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.survey import SQUARED
lazy from leastwise.linalg.deficient import Deficient
lazy from leastwise.linalg.shortest import Shortener

# A plain SVD errs relative to the largest column. Past this spread of sizes, Jacobi's is used,
# which errs relative to each column.
_PLAIN_SPREAD = 1e3
# XXᵀ gives squared singular values to ε times the largest: 11 digits down to this share of it.
DUAL_RESOLUTION = 1e-4
_LEAST_RATIO = 1e-300  # Of one singular value to another, so that its inverse is in range.


class Reduced(NamedTuple):
    """For collinear X: how its columns depend, and the way to drop null parts."""

    dependence: Dependence
    shorten: Shortener


class Spectrum(NamedTuple):
    """The SVD of X / `scales`, without the directions that are null."""

    values: Floats  # s, descending.
    image: Floats  # Uᵀy, (rank, targets).
    leftover: Floats  # The norm of the rest of y.
    scales: Floats
    right: Floats | None  # V, or None if it would be large: V = rowsᵀ U / s.
    left: Floats | None = None  # U, for wide data.
    rows: Floats | None = None
    rounding: float = ROUNDING  # The relative error of the smallest singular value.
    reduced: Reduced | None = None
    basis: Basis | None = None  # If the SVD was taken of one, with the `turn` from its axes to U's.
    turn: Floats | None = None
    loadings: Floats | None = None  # Uᵀ X / scales, likewise.
    # The norm of X / scales, if the values came from RᵀR, and so are only a few, or rough.
    whole: float | None = None

    @property
    def rank(self) -> int:
        """How many directions of X are not null."""
        return len(self.values) if self.whole is None else len(self.scales)

    @property
    def total(self) -> float:
        """√Σ s² over all of them."""
        return math.hypot(*self.values) if self.whole is None else self.whole

    @property
    def conditions(self) -> Floats:
        """How many times each singular value goes into the largest."""
        return 1 / np.maximum(self.values / self.values[:1], _LEAST_RATIO)

    def directions(self, count: int | None = None) -> Floats:
        """The first columns of V."""
        if self.right is not None:
            return self.right[:, :count]
        assert self.left is not None and self.rows is not None
        return ((self.left[:, :count] / self.values[:count]).T @ self.rows).T

    def among_predictors(self, coordinates: Floats) -> Floats:
        """Rows of coordinates along V, as rows with an entry for each predictor."""
        if self.right is not None:
            return coordinates @ self.right.T
        assert self.left is not None and self.rows is not None
        return (coordinates / self.values) @ self.left.T @ self.rows

    def scores(self, points: Floats) -> Floats:
        """Centred rows of X, in the data's units, as rows of U."""
        if self.right is not None:
            return points @ (self.right / self.scales[:, None] / self.values)
        assert self.left is not None and self.rows is not None
        return (points / self.scales) @ self.rows.T @ (self.left / self.values**2)

    def slopes(self, filters: Floats) -> Floats:
        """w = V diag(f/s) Uᵀy, shape (targets, predictors), for filters (rank, targets)."""
        weights = (filters / self.values[:, None] * self.image).T
        if self.right is not None:
            slopes = weights @ self.right.T
            if self.loadings is not None:  # V's rounding is large next to a large column's slope.
                missed = filters * self.image - self.loadings @ slopes.T
                slopes += (filters / self.values[:, None] * missed).T @ self.right.T
            if self.reduced is not None:
                slopes = self.reduced.shorten(slopes)
            return slopes / self.scales
        assert self.left is not None and self.rows is not None
        return (weights / self.values) @ self.left.T @ self.rows / self.scales

    def answer(self, filters: Floats, moments: Moments, schema: Schema) -> Answer:
        """The plane with those slopes through the means, as yet unchecked."""
        plane, coef = plane_through_means(moments, self.slopes(filters), schema)
        return Answer(plane, coef, self.residual(filters), self.error(filters))

    def residual(self, filters: Floats) -> Floats:
        """√Σ w·r² for each target."""
        return np.hypot(column_norms((1 - filters) * self.image), self.leftover)

    def error(self, filters: Floats) -> float:
        """An estimate of the slopes' relative error: the residual's part squares the condition."""
        if not filters.any():
            return 0.0
        conditions = self.conditions[:, None]
        reach = float((np.sqrt(filters) * conditions).max())
        if self.right is None:
            return ROUNDING * reach**2
        first = min(ROUNDING * reach, self.rounding)
        variation = np.hypot(column_norms(self.image), self.leftover)
        variation[variation == 0] = 1.0
        size = np.maximum(column_norms(filters * (self.image / variation) * conditions), 1.0)
        share = float((self.residual(filters) / variation / size).max())
        return min(4 * first + first**2 / ROUNDING * share, 1.0)

    def intercept_error(self, error: float, centre: Floats, slopes: Floats, count: int) -> Floats:
        """How far slopes with this relative `error` on `count` components can move the intercept.
        Strong components err less than weak ones, and they hold most of a typical centre."""
        values, point = self.values[:count], centre / self.scales
        parts = self.scores(centre) * self.values
        parts[count:] = 0.0
        outside = math.hypot(*(point - self.among_predictors(parts)).tolist())
        inside = math.hypot(*(parts[:count] / values).tolist())
        variation = np.hypot(column_norms(self.image), self.leftover)
        size = np.maximum(column_norms((slopes * self.scales).T), variation / values.max(initial=0))
        turned = error * size * (outside + inside * values[-1:].sum())
        return turned + min(self.rounding, error) * variation * inside

    def as_problem(
        self, filters: Floats, moments: Moments, schema: Schema, alpha: float
    ) -> Deficient:
        """For checking the answer that one column of filters gives, where there is a `basis`."""
        basis, turn = self.basis, self.turn
        assert basis is not None and turn is not None

        def solve(projections: Floats) -> Floats:
            return self._replace(image=turn @ projections).slopes(filters)

        shorten = None if self.reduced is None else self.reduced.shorten
        return Deficient(moments, schema, basis, solve, shorten, self.scales, alpha)

    def resolves(self, square: float, share: float) -> bool:
        """Whether squared singular values of this size are accurate enough to divide by."""
        return self.right is not None or square >= share * self.values[0] ** 2


def are_alike(sizes: Floats) -> bool:
    """Whether columns of these norms can be rounded relative to the largest, which is not zero."""
    own = sizes.tolist()
    return any(own) and max(own) <= _PLAIN_SPREAD * min(filter(None, own))


def decompose(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s and V of a matrix whose columns may be in any units."""
    sizes = column_norms(matrix)
    if not sizes.any():
        return np.zeros((len(matrix), 0)), np.zeros(0), np.zeros((len(sizes), 0))
    if are_alike(sizes):
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        return left, values, right.T
    flip = len(matrix) < len(sizes)
    # With `jobp`, LAPACK would add noise that drowns any entry under about 1e-160 of the largest.
    options = {"joba": 2, "jobu": 0, "jobv": 0, "jobr": 0, "jobt": 0, "jobp": 0}
    values, left, right, work, _, failure = lapack.dgejsv(matrix.T if flip else matrix, **options)
    if failure:
        raise np.linalg.LinAlgError("The Jacobi SVD did not converge.")
    values *= work[0] / work[1]
    return (right, values, left) if flip else (left, values, right)


def column_scales(moments: Moments, standardize: bool) -> Floats:
    """What each predictor is divided by: its standard deviation about the moments' centre, or one."""
    if not standardize:
        return np.ones(moments.predictors)
    scales = column_norms(moments.triangle) / np.sqrt(moments.tally.weight)
    # Scaling up a column that is constant but for its last bit would make a signal of rounding.
    level = np.abs(moments.origin + moments.mean)[: moments.predictors]
    return np.where(scales > EPSILON * level, scales, np.maximum(level, 1.0))


def scaled(moments: Moments, scales: Floats) -> Moments:
    """The moments with the factor's predictors divided by `scales`. Only the factor changes."""
    if (scales == 1).all():
        return moments
    return moments._replace(factor=moments.factor / np.r_[scales, np.ones(len(moments.leftover))])


def spectrum_of(moments: Moments, basis: Basis, scales: Floats) -> Spectrum:
    """The SVD, accurate in any units. The `basis` has decided which directions are null."""
    norms = basis.inverse.norms[: moments.predictors]
    varies = np.ones(len(norms), bool)
    varies[basis.constant] = False
    if basis.factors is None:
        matrix, frame, turn = moments.triangle[varies], None, None
    else:
        (columns, frame, triangle), turn = basis.factors, np.eye(basis.rank)
        if basis.dependence is not None:
            # With the largest columns first, their copies are exactly zero in the small ones'
            # directions, where rounding would pass for a direction of its own.
            order = np.argsort(-(norms / scales)[columns], kind="stable")
            turn, graded = np.linalg.qr(triangle[:, order])
            frame, triangle = frame @ turn, graded[:, np.argsort(order)]
        matrix = np.zeros((basis.rank, len(norms)))
        matrix[:, columns] = triangle
        if basis.dependence is not None:
            matrix[:, basis.dependence.dependent] = triangle @ basis.dependence.multiples
        matrix *= norms
    left, values, partial_right = decompose(matrix[:, varies] / scales[varies])
    right = np.zeros((len(norms), len(values)))
    right[varies] = partial_right
    rows_left = frame @ left if frame is not None and moments.row_roots is not None else None
    amplification = max(basis.inverse.amplification, 1.0)
    rounding = ROUNDING * amplification ** (2 if moments.survey[SQUARED].any() else 1)
    if turn is None:  # The triangle has rows of zeros for the constant columns.
        turn = np.zeros((len(values), len(varies)))
        turn[:, varies] = left.T
    else:
        turn = (turn @ left).T
    reduced = None
    if basis.dependence is not None:
        shorten = Shortener(basis.dependence, norms / scales)
        reduced = Reduced(basis.dependence, shorten)
    return Spectrum(
        values=values,
        image=turn @ basis.projection,
        leftover=basis.leftover,
        scales=scales,
        right=right,
        left=rows_left,
        rows=None,
        rounding=rounding,
        reduced=reduced,
        basis=basis,
        turn=turn,
        loadings=left.T @ matrix / scales,
    )


def components(spectrum: Spectrum, count: int | None) -> Floats:
    """The first rows of Vᵀ, each with its largest entry positive."""
    rows = spectrum.directions(count).T
    if not rows.size:
        return rows
    return rows * np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])[:, None]
