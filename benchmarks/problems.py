"""Seeded data for the benchmarks, and references that owe nothing to leastwise."""

import numpy as np
from scipy import linalg


def noise(rows, columns, targets=None):
    """Independent Gaussian predictors, and a response with unit noise."""
    random = np.random.default_rng(0)
    X, more = random.standard_normal((rows, columns)), () if targets is None else (targets,)
    return X, 1 + X @ random.standard_normal((columns, *more)) + random.standard_normal(
        (rows, *more)
    )


def ridge_reference(X, y, alpha=0.0):
    """Slopes by the centred normal equations, refined once. For well-conditioned X."""
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    if len(X) < X.shape[1]:
        return X.T @ linalg.solve(X @ X.T + alpha * np.eye(len(X)), y)
    factor = linalg.cho_factor(X.T @ X + alpha * np.eye(X.shape[1]))
    slopes = linalg.cho_solve(factor, X.T @ y)
    return slopes + linalg.cho_solve(factor, X.T @ (y - X @ slopes) - alpha * slopes)


def exactly_solvable(rows, columns, condition):
    """X of about this condition number, y, and the exact slopes.

    Each row occurs twice with opposite residuals, and all values lie on a grid where X @ slopes
    is exact, so the answer is known without solving anything.
    """
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.standard_normal((columns, columns)))[0]
    half = random.standard_normal((rows // 2, columns)) * np.geomspace(1, 1 / condition, columns)
    half = np.round(half @ rotation * 2.0**40) / 2.0**40
    slopes = random.integers(1, 4, columns).astype(float)
    residuals = np.round(random.standard_normal(rows // 2) * 1024) / 1024
    order = random.permutation(rows)
    y = np.r_[half @ slopes + residuals, half @ slopes - residuals]
    return np.vstack([half, half])[order], y[order], slopes
