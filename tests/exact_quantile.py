"""Quantile regression by the simplex method in rational arithmetic."""

import random

import numpy as np
from exact import matrix, rational
from flint import fmpq, fmpq_mat

# Ties are broken by a perturbation of y, far too small to change the side of any other row.
_NUDGE = fmpq(1, 2**900)


def independent_columns(rows):
    """The earliest columns of a rational matrix that span all of them."""
    echelon, rank = rows.rref()
    return [next(j for j, v in enumerate(row) if v) for row in echelon.tolist()[:rank]]


def pinball(residuals, weights, q):
    return sum((w * r * (q - int(r < 0)) for r, w in zip(residuals, weights, strict=True)), fmpq(0))


def _column(values):
    return fmpq_mat(len(values), 1, values)


def optimum(design, y, weights, q, first=None):
    """The coefficients and the least loss, as rationals, for a design of full column rank.

    `first` orders the rows by how likely they are to be on the plane. It only saves time.
    """
    order = np.arange(len(y)) if first is None else first
    rows, q = matrix(design[order]), rational(q)
    y, weights = ([rational(v) for v in values[order]] for values in (y, weights))
    draws = random.Random(0)
    nudged = [v + _NUDGE * draws.getrandbits(60) for v in y]
    basis, listed = independent_columns(rows.transpose()), rows.tolist()
    while True:
        inverse = fmpq_mat([listed[i] for i in basis]).inv()
        shares = rows * inverse  # Each row as a combination of those in the basis.
        residuals = (_column(nudged) - shares * _column([nudged[i] for i in basis])).entries()
        signs = [w * (q - int(r < 0)) for r, w in zip(residuals, weights, strict=True)]
        pulls = (_column(signs).transpose() * shares).entries()
        slope, k, sign = min(
            edge
            for k, pull in enumerate(pulls)
            for edge in ((weights[basis[k]] - pull, k, 1), (pull, k, -1))
        )
        if slope >= 0:
            coef = inverse * _column([y[i] for i in basis])
            return coef, pinball((_column(y) - rows * coef).entries(), weights, q)
        rates = [sign * shares[i, k] for i in range(len(y))]
        for _, i in sorted((r / rates[i], i) for i, r in enumerate(residuals) if r * rates[i] > 0):
            slope += weights[i] * abs(rates[i])
            if slope >= 0:
                basis[k] = i
                break


def null_loss(y, weights, q, intercept=True):
    """The least loss of a constant, or the loss of zero."""
    if intercept:
        return optimum(np.ones((len(y), 1)), y, weights, q)[1]
    return pinball(map(rational, y), map(rational, weights), rational(q))
