"""Slow, obvious references in rational arithmetic, and problems to try them on."""

from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat


def rational(value):
    value = value.item() if isinstance(value, np.generic) else value
    return fmpq(*Fraction(value).as_integer_ratio())


def matrix(values):
    return fmpq_mat([[rational(v) for v in row] for row in np.array(values, object, ndmin=2)])


def floats(exact):
    return np.array([[float(Fraction(int(v.p), int(v.q))) for v in row] for row in exact.tolist()])


def with_ones(X, intercept=True):
    X = np.asarray(X).reshape(len(X), -1).astype(object)
    return np.column_stack([np.ones(len(X), int), X]) if intercept else X


def least_squares(X, y, weights=None, intercept=True, alpha=0):
    """The exact coefficients, residual sum of squares and diagonal of the inverse."""
    design, target = with_ones(X, intercept), matrix(np.asarray(y).astype(object)[:, None])
    weights = np.ones(len(y), int) if weights is None else weights
    rows = matrix(design)
    scaled = [[v * rational(w) for v in row] for row, w in zip(rows.tolist(), weights, strict=True)]
    weighted = fmpq_mat(scaled).transpose()
    gram = weighted * rows
    for j in range(intercept, gram.nrows()):
        gram[j, j] += rational(alpha)
    inverse = gram.inv()
    coef = inverse * (weighted * target)
    residuals = (target - rows * coef).entries()
    rss = sum((r * r * rational(w) for r, w in zip(residuals, weights, strict=True)), fmpq(0))
    diagonal = fmpq_mat([[inverse[j, j] for j in range(inverse.nrows())]])
    return floats(coef)[:, 0], floats(fmpq_mat([[rss]]))[0, 0], floats(diagonal)[0]


def minimum_norm(X, y):
    """The exact pseudo-inverse solution, with the intercept outside the norm."""
    n = len(y)
    centring = fmpq_mat(n, n, [int(i == j) - fmpq(1, n) for i in range(n) for j in range(n)])
    rows, target = matrix(X), matrix(np.asarray(y)[:, None])
    centred = centring * rows
    echelon, rank = centred.rref()
    space = fmpq_mat(echelon.tolist()[:rank]).transpose()
    reduced = centred * space
    slopes = space * (reduced.transpose() * reduced).solve(reduced.transpose() * target)
    intercept = fmpq_mat([[fmpq(1, n)] * n]) * (target - rows * slopes)
    return np.r_[floats(intercept)[0], floats(slopes)[:, 0]]


def error(coef, exact, X, y):
    """The error of the worst coefficient, as the accuracy promise measures it."""
    X, y = np.asarray(X).reshape(len(X), -1), np.asarray(y)
    spreads = np.std((X - X[0]).astype(float), axis=0)
    natural = np.std((y - y[0]).astype(float)) / np.r_[1.0, spreads][-len(exact) :]
    return np.max(np.abs(coef - exact) / np.maximum(np.abs(exact), natural))


def conditioned(seed, rows, columns, condition, noise=1.0):
    """X with about this condition number, and y whose residual is orthogonal to it: the hard case."""
    random = np.random.default_rng(seed)
    left = np.linalg.qr(np.c_[np.ones(rows), random.normal(size=(rows, columns + 1))])[0]
    right = np.linalg.qr(random.normal(size=(columns, columns)))[0]
    X = left[:, 1:-1] * np.geomspace(1, 1 / condition, columns) @ right * np.sqrt(rows)
    return X, X @ random.normal(size=columns) + noise * np.sqrt(rows) * left[:, -1]


def ordinary(seed=0, rows=200, columns=4):
    """Correlated predictors with offsets, and a noisy response."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)) + np.arange(columns)
    return X, 1 + X @ random.normal(size=columns) + random.normal(size=rows)
