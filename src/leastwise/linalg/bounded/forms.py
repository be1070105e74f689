"""The centred columns of [X y] at unit length: as their products, or as dense or sparse rows.

Slopes here are those of the unit columns. They are given for some `columns`, with a row for each
of several fits.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.iterative import System
from leastwise.rows.gram import Gram
from leastwise.rows.moments import Moments
from leastwise.rows.survey import HIGH, LOW, MEAN, ORIGIN

# Centring by subtraction leaves a constant column up to this share of its square.
_CANCELLED = 1e-13
# A square that centring leaves less than this share of is summed again.
_SUBTRACTED = 1e-2
# Copying out more than this share of the columns takes longer than multiplying them all.
_WORTH_PICKING = 0.3
_FAR_SMALLER = 100.0  # Than among all the rows, as when a fold leaves out an outlier.
_STRIP = 128  # Rows of products that are multiplied at a time, from the diagonal on.
_TILE = 32  # A square of this side stays in the cache while it is transposed.


@kernel
def _write_norms(
    given: Floats, survey: Floats, weight: float, predictors: int, norms: Floats, inverses: Floats
) -> None:
    for j in range(given.shape[0]):
        level = abs(survey[ORIGIN, j] + survey[MEAN, j])
        rounding = EPSILON * level * math.sqrt(weight) if j < predictors else 0.0
        usable = given[j] > rounding and (survey[LOW, j] < survey[HIGH, j] or level == 0)
        norms[j], inverses[j] = (given[j], 1 / given[j]) if usable else (1.0, 0.0)


@kernel
def _write_unit_products(products: Floats, scales: Floats, gram: Floats) -> None:
    """From the upper half of `Gram.products`, both halves for unit columns."""
    count, width = gram.shape
    for top in range(0, count, _TILE):
        bottom = top + _TILE if top + _TILE < count else count
        for i in range(top, bottom):
            source, own, out = products[1 + i, 1 + i : 1 + width], scales[i:], gram[i, i:]
            for j in range(width - i):
                out[j] = source[j] * own[j] * own[0]
        for j in range(top, count):
            for i in range(top, bottom if bottom < j else j):
                gram[j, i] = gram[i, j]


def _combined(matrix: Floats, rows: Array, multiples: Floats) -> Floats:
    """multiples @ matrix[rows]."""
    if len(rows) < _WORTH_PICKING * len(matrix):
        return multiples @ matrix[rows]
    padded = np.zeros((len(multiples), len(matrix)))
    padded[:, rows] = multiples
    return padded @ matrix


class Form(ABC):
    """`norms` are the columns' own. A predictor that is only rounding has the least of the others',
    so that its slope at a bound cannot swamp their tolerances."""

    sums: Gram | None = None  # The Gram matrix in the data's units, if it is at hand.

    def __init__(self, norms: Floats, survey: Floats, weight: float, targets: int) -> None:
        self.predictors, self.survey, self.weight = len(norms) - targets, survey, weight
        self.norms, self.inverse_norms = np.empty(len(norms)), np.empty(len(norms))
        _write_norms(norms, survey, weight, self.predictors, self.norms, self.inverse_norms)
        self.varies = self.inverse_norms[: self.predictors] > 0
        if np.count_nonzero(self.varies) < self.predictors:
            own = self.norms[: self.predictors]
            own[~self.varies] = own.min()

    @cached_property
    def gram(self) -> Floats:
        """The products of every predictor with every column."""
        if self.sums is None:
            return self.products(np.arange(self.predictors), np.arange(len(self.norms)))
        gram = np.empty((self.predictors, len(self.norms)))
        _write_unit_products(self.sums.products, self.inverse_norms, gram)
        return gram

    @abstractmethod
    def products(self, first: Array, second: Array) -> Floats:
        """A part of the Gram matrix. The `first` columns are predictors."""

    @abstractmethod
    def pulls(self, target: int, columns: Array, slopes: Floats) -> Floats:
        """Xᵀ(y - Xw) for each fit, shape (fits, predictors)."""

    @abstractmethod
    def squares(self, target: int, columns: Array, slopes: Floats) -> Floats:
        """‖y - Xw‖² for each fit."""

    def held_out_squares(self, held: Form, target: int, columns: Array, slopes: Floats) -> Floats:
        """The same on other rows, for planes through this form's means, in the units of its y."""
        both = np.append(columns, self.predictors + target)
        ratios = held.norms[both] / self.norms[both]
        gaps = (held.survey[ORIGIN, both] - self.survey[ORIGIN, both]) + (
            held.survey[MEAN, both] - self.survey[MEAN, both]
        )
        gaps /= self.norms[both]
        # A y that is constant among the held-out rows has no unit of its own.
        unit = ratios[-1] if held.inverse_norms[both[-1]] else 1.0
        within = held.squares(target, columns, slopes * (ratios[:-1] / unit)) * unit**2
        return within + held.weight * (gaps[-1] - slopes @ gaps[:-1]) ** 2


class Products(Form):
    """A Gram matrix, which is all that the folds of tall data need."""

    def __init__(self, gram: Gram, targets: int) -> None:
        norms = np.sqrt(np.maximum(gram.squares, 0.0))
        super().__init__(norms, gram.survey, gram.tally.weight, targets)
        self.sums = gram

    def products(self, first: Array, second: Array) -> Floats:
        return self.gram[first].take(second, axis=1)

    def pulls(self, target: int, columns: Array, slopes: Floats) -> Floats:
        count = self.predictors
        return self.gram[:, count + target] - _combined(self.gram, columns, slopes)[:, :count]

    def squares(self, target: int, columns: Array, slopes: Floats) -> Floats:
        """From the upper half of the sums, in strips. The `columns` are in order."""
        assert self.sums is not None
        both = np.append(columns, self.predictors + target)
        normals = np.column_stack([slopes, -np.ones(len(slopes))]) * self.inverse_norms[both]
        squares = np.full(len(slopes), float(self.inverse_norms[both[-1]] > 0))
        for top in range(0, len(columns), _STRIP):
            strip = self.sums.products[1 + columns[top : top + _STRIP]].take(1 + both[top:], axis=1)
            size = len(strip)
            strip[:, :size] = np.triu(strip[:, :size], 1) + np.diag(strip.diagonal() / 2)
            fits = normals[(used := normals[:, top : top + size].any(axis=1)), top:]
            squares[used] += 2 * np.vecdot(fits[:, :size], fits @ strip.T)
        return np.maximum(squares, 0.0)


class Rows(Form):
    """A form that has rows, and so can find residuals without squaring anything."""

    @abstractmethod
    def images(self, columns: Array, slopes: Floats) -> Floats:
        """Xw for each fit, shape (fits, rows). The columns may include targets."""

    @abstractmethod
    def against(self, vectors: Floats, columns: Array | None = None) -> Floats:
        """Xᵀv for each row v of `vectors`, in some columns or in all the predictors."""

    @abstractmethod
    def dense(self, columns: Array) -> Floats:
        """Some of the columns, shape (rows, columns)."""

    @property
    def rows(self) -> int:
        return len(self.dense(np.empty(0, np.int64)))

    def residuals(self, target: int, columns: Array, slopes: Floats) -> Floats:
        """y - Xw for each fit, but for any part of y that no column can reach."""
        both = np.append(columns, self.predictors + target)
        return self.images(both, np.column_stack([-slopes, np.ones(len(slopes))]))

    def pulls(self, target: int, columns: Array, slopes: Floats) -> Floats:
        return self.against(self.residuals(target, columns, slopes))

    def squares(self, target: int, columns: Array, slopes: Floats) -> Floats:
        residuals = self.residuals(target, columns, slopes)
        return np.vecdot(residuals, residuals)

    def gradient(self, target: int, slopes: Floats) -> tuple[Floats, float]:
        """`pulls` and `squares` of one fit, from all its slopes."""
        used = np.flatnonzero(slopes)
        residuals = self.residuals(target, used, slopes[None, used])
        return self.against(residuals)[0], float(residuals[0] @ residuals[0])

    def curvature(self, step: Floats) -> Floats:
        """XᵀX times a step in all the slopes: how far it lowers their pulls."""
        used = np.flatnonzero(step)
        return self.against(self.images(used, step[None, used]))[0]


class DenseRows(Rows):
    """The factor of some moments: a triangle, or the rows of wide data."""

    def __init__(self, moments: Moments, sums: Gram | None = None) -> None:
        super().__init__(moments.norms, moments.survey, moments.tally.weight, len(moments.leftover))
        self.columns = np.multiply(moments.factor.T, self.inverse_norms[:, None], order="C")
        self.leftover = moments.leftover * self.inverse_norms[self.predictors :]
        self._x, self.sums = self.columns[: self.predictors], sums

    @cached_property
    def gram(self) -> Floats:
        return self._x.dot(self.columns.T) if self.sums is None else super().gram

    def gradient(self, target: int, slopes: Floats) -> tuple[Floats, float]:
        residuals = self.columns[self.predictors + target] - slopes.dot(self._x)
        return self._x.dot(residuals), residuals.dot(residuals) + self.leftover[target] ** 2

    def curvature(self, step: Floats) -> Floats:
        return self._x.dot(step.dot(self._x))

    @cached_property
    def squared_columns(self) -> Floats:
        """The square of every entry."""
        return self.columns**2

    def products(self, first: Array, second: Array) -> Floats:
        own = self.columns[first]
        return own @ (own if second is first else self.columns[second]).T

    def images(self, columns: Array, slopes: Floats) -> Floats:
        return _combined(self.columns, columns, slopes)

    def against(self, vectors: Floats, columns: Array | None = None) -> Floats:
        return vectors @ self.columns[slice(self.predictors) if columns is None else columns].T

    def dense(self, columns: Array) -> Floats:
        return self.columns[columns].T

    def squares(self, target: int, columns: Array, slopes: Floats) -> Floats:
        return super().squares(target, columns, slopes) + self.leftover[target] ** 2


class SharedRows(Rows):
    """A share of each of the rows of wide data, such as a fold. It is read from the `whole` form
    without a copy, and centred on its own means as it is read."""

    def __init__(self, whole: DenseRows, roots: Floats, shares: Floats, centred: bool) -> None:
        """`roots` are the square roots of the whole's weights."""
        self.whole, self.shares, self.roots = whole, np.sqrt(shares), roots * np.sqrt(shares)
        weight = float(self.roots @ self.roots)
        self.means = whole.columns @ (roots * shares) * (centred / weight)
        uncentred = whole.squared_columns @ shares
        squares = uncentred - weight * self.means**2
        rough = np.flatnonzero(squares < _SUBTRACTED * uncentred)
        squares[rough] = np.square(self._centred(rough)).sum(axis=1)
        norms = np.sqrt(np.where(squares > _CANCELLED**2 * uncentred, squares, 0.0))
        survey = whole.survey.copy()
        survey[MEAN] += self.means * whole.norms
        super().__init__(norms * whole.norms, survey, weight, len(norms) - whole.predictors)
        self.scales = whole.norms * self.inverse_norms

    def _centred(self, columns: Array) -> Floats:
        return self.whole.columns[columns] * self.shares - np.outer(self.means[columns], self.roots)

    def products(self, first: Array, second: Array) -> Floats:
        return self.against(self.dense(first).T, second)

    def images(self, columns: Array, slopes: Floats) -> Floats:
        slopes = slopes * self.scales[columns]
        uncentred = self.whole.images(columns, slopes) * self.shares
        return uncentred - np.outer(slopes @ self.means[columns], self.roots)

    def against(self, vectors: Floats, columns: Array | None = None) -> Floats:
        some = np.arange(self.predictors) if columns is None else columns
        # The vectors are centred, so a column need not be, unless its mean dwarfs it.
        pulls = self.whole.against(vectors * self.shares, columns) * self.scales[some]
        if (dwarfed := self.scales[some] > _FAR_SMALLER).any():
            pulls[:, dwarfed] = vectors @ self.dense(some[dwarfed])
        return pulls

    def dense(self, columns: Array) -> Floats:
        return self._centred(columns).T * self.scales[columns]


class SparseRows(Rows):
    """Sparse rows, which are centred only in the arithmetic."""

    def __init__(self, system: System) -> None:
        problem, loss = system.problem, np.concatenate(system.losses)
        survey, weight = problem.survey.copy(), float(loss.sum())
        survey[MEAN] = system.mean
        varies = system.squares > _CANCELLED * weight * system.mean**2
        super().__init__(
            np.sqrt(system.squares * varies), survey, weight, len(problem.schema.targets)
        )
        kept = np.flatnonzero(loss)
        self.roots, self.means = np.sqrt(loss[kept]), system.mean * self.inverse_norms
        rows: Any = sparse.vstack(problem.matrices, "csr")[kept]
        rows.data *= np.repeat(self.roots, np.diff(rows.indptr)) * self.inverse_norms[rows.indices]
        self.columns = rows.T.tocsr()

    def products(self, first: Array, second: Array) -> Floats:
        uncentred = (self.columns[first] @ self.columns[second].T).toarray()
        return uncentred - np.outer(self.weight * self.means[first], self.means[second])

    def images(self, columns: Array, slopes: Floats) -> Floats:
        return slopes @ self.columns[columns] - np.outer(slopes @ self.means[columns], self.roots)

    def against(self, vectors: Floats, columns: Array | None = None) -> Floats:
        pulls = (self.columns @ vectors.T).T - np.outer(vectors @ self.roots, self.means)
        return pulls[:, slice(self.predictors) if columns is None else columns]

    def dense(self, columns: Array) -> Floats:
        return self.columns[columns].toarray().T - np.outer(self.roots, self.means[columns])
