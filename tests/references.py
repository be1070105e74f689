"""The exact answers to a `Problem`, in rational arithmetic or to hundreds of digits."""

from typing import NamedTuple

import mpmath
import numpy as np
from flint import fmpq, fmpq_mat


class Exact(NamedTuple):
    coef: np.ndarray
    rank: int


def _rationals(values):
    return [fmpq(*value.as_integer_ratio()) for value in np.ravel(values).tolist()]


def _matrix(values):
    return fmpq_mat(*values.shape, _rationals(values))


def _diagonal(values):
    matrix = fmpq_mat(len(values), len(values))
    for i, value in enumerate(values):
        matrix[i, i] = value
    return matrix


class _Centred:
    """The rows that count, centred: X, y, XᵀW, XᵀWX and the means."""

    def __init__(self, problem):
        kept = problem.loss > 0
        loss = [fmpq(1)] * int(kept.sum())
        for given in (problem.weights, problem.counts):
            if given is not None:
                loss = [a * b for a, b in zip(loss, _rationals(given[kept]), strict=True)]
        self.intercept, self.weight = problem.intercept, sum(loss)
        shares = fmpq_mat([loss]) * (int(problem.intercept) / self.weight)
        X, y = _matrix(problem.X[kept]), _matrix(problem.y[kept, None])
        self.x_mean, self.y_mean, ones = shares * X, shares * y, fmpq_mat([[1]] * len(loss))
        self.X, self.y = X - ones * self.x_mean, y - ones * self.y_mean
        self.weighted = self.X.transpose() * _diagonal(loss)
        self.gram = self.weighted * self.X

    def answer(self, slopes):
        level = (self.y_mean - self.x_mean * slopes).entries() if self.intercept else []
        coef = [int(value.p) / int(value.q) for value in level + slopes.entries()]
        return Exact(np.array(coef), self.X.rank() + self.intercept)

    def row_space(self):
        echelon, rank = self.X.rref()
        return fmpq_mat(rank, self.X.ncols(), echelon.entries()[: rank * self.X.ncols()])


def penalised(problem, alpha, standardize=False):
    """Ridge, or at α = 0 the least-squares solution of least norm."""
    data = _Centred(problem)
    count = data.gram.nrows()
    variances = [data.gram[j, j] / data.weight if standardize else fmpq(1) for j in range(count)]
    variances = [variance or fmpq(1) for variance in variances]
    # The solution lies in the row space, once each column is divided by its variance.
    space = data.row_space() * _diagonal([1 / variance for variance in variances])
    if not space.nrows():
        return data.answer(fmpq_mat(count, 1))
    normal = data.gram + _diagonal(variances) * _rationals(float(alpha))[0]
    reduced = (space * normal * space.transpose()).solve(space * (data.weighted * data.y))
    return data.answer(space.transpose() * reduced)


def principal(problem, k):
    """Regression on the first k principal components."""
    data = _Centred(problem)
    space = data.row_space()
    if k >= space.nrows():
        return penalised(problem, 0)
    with mpmath.workdps(150):

        def real(matrix):
            return mpmath.matrix(
                [[mpmath.mpf(int(v.p)) / int(v.q) for v in r] for r in matrix.tolist()]
            )

        # An orthonormal basis of the row space keeps the eigenproblem small.
        whiten = mpmath.cholesky(real(space * space.transpose())) ** -1
        gram = whiten * real(space * data.gram * space.transpose()) * whiten.T
        values, vectors = mpmath.eigsy(gram)
        image = vectors.T * (whiten * real(space * (data.weighted * data.y)))
        for i in range(len(values)):
            image[i] = image[i] / values[i] if i >= len(values) - k else 0
        weights = [[fmpq(*v.as_integer_ratio())] for v in whiten.T * (vectors * image)]
    return data.answer(space.transpose() * fmpq_mat(weights))


def _spreads(values, weights, centred):
    """The weighted standard deviation of each column or, if not `centred`, its root mean square."""
    if centred:
        values = values - values[weights.argmax()]
        values = values - np.average(values, axis=0, weights=weights)
    return np.sqrt(np.average(values**2, axis=0, weights=weights))


def error(coef, exact, problem):
    """The error of the worst coefficient as docs/accuracy.md measures it, with or without the
    weights in the standard deviations, whichever is stricter."""
    kept = problem.loss > 0
    columns, sizes = np.c_[problem.X, problem.y][kept], []
    for weights in (problem.loss[kept], np.ones(kept.sum())):
        *x, y = _spreads(columns, weights, problem.intercept)
        spreads = np.r_[1.0, x][-len(exact) :]
        sizes.append(np.divide(y, spreads, out=np.zeros(len(exact)), where=spreads > 0))
    missed = np.abs(coef - exact)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(
            missed == 0, 0, missed / np.maximum(np.abs(exact), np.minimum(*sizes))
        ).max()


def condition(problem, rank):
    """Of the weighted, centred design in unit columns, leaving out its exact null directions.
    Rounding at a column's uncentred size counts against it, as it does in deciding the rank."""
    kept = problem.loss > 0
    X, loss = problem.X[kept], problem.loss[kept]
    if problem.intercept:
        X = X - X[loss.argmax()]
        X = X - np.average(X, axis=0, weights=loss)
    X = X * np.sqrt(loss)[:, None]
    norms = np.linalg.norm(X, axis=0)
    if not (rank := rank - problem.intercept):
        return 1.0
    values = np.linalg.svd(X[:, norms > 0] / norms[norms > 0], compute_uv=False)
    return values[0] / max(values[rank - 1], 1e-300)


def rounding(problem):
    """How many times its spread a column is from zero, where that leaves it rounded."""
    X = problem.X[problem.loss > 0]
    spreads = _spreads(X, problem.loss[problem.loss > 0], problem.intercept)
    rounded = (spreads > 0) & (np.round(X) != X).any(axis=0)
    return np.max(np.abs(X[:, rounded]).max(axis=0) / spreads[rounded], initial=1.0)
