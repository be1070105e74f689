"""Huber's fit against scikit-learn's, and the MM fit against R's lmrob. A tenth of the rows are junk."""

import numpy as np
import pandas as pd
from sklearn import linear_model

import leastwise as lw
from benchmarks.harness import Race, against, case
from benchmarks.rscript import r_peer
from leastwise.sklearn import HuberRegressor

_ROWS, _COLUMNS, _JUNK = 200_000, 10, 0.1
_SETTLED = 150  # Steps of plain reweighting that leave the references only their rounding.


def _problem(correlation):
    random = np.random.default_rng(0)
    shared = np.sqrt(correlation) * random.normal(size=(_ROWS, 1))
    X = shared + np.sqrt(1 - correlation) * random.normal(size=(_ROWS, _COLUMNS))
    y = 1 + X @ random.normal(size=_COLUMNS) + random.normal(size=_ROWS)
    return X, y + (random.random(_ROWS) < _JUNK) * random.normal(10, 10, _ROWS)


def _weighted(design, y, weights, penalty=0.0):
    gram = (design.T * weights) @ design + np.diag([0, *[penalty] * _COLUMNS])
    return np.linalg.solve(gram, design.T @ (weights * y))


def _huber_reference(X, y, epsilon, mean_square, alpha=0.0):
    """Reweighting, with the scale at which the clipped residuals have this mean square."""
    design, scale = np.c_[np.ones(_ROWS), X], 1.0
    coef = _weighted(design, y, np.ones(_ROWS))
    for _ in range(_SETTLED):
        sizes = np.abs(y - design @ coef)
        scale = np.sqrt(np.mean(np.minimum(sizes, epsilon * scale) ** 2) / mean_square)
        coef = _weighted(design, y, np.minimum(epsilon * scale / sizes, 1), alpha * scale)
    return coef


def _coefficients(model):
    return np.r_[model.intercept_, model.coef_]


def wrapper(correlation):
    X, y = _problem(correlation)
    return Race(
        lambda: _coefficients(HuberRegressor().fit(X, y)),
        {"scikit-learn": lambda: _coefficients(linear_model.HuberRegressor().fit(X, y))},
        against(_huber_reference(X, y, 1.35, 1.0, 1e-4)),
        needed=11,
        needed_of_peers=3,
    )


def huber(correlation, by_formula=False):
    """scikit-learn's scale is a little smaller than ours, so its answer is right to fewer digits."""
    X, y = _problem(correlation)
    rows = ("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y)) if by_formula else (X, y)
    mean_square = 0.7101645482690486 * (1 - (_COLUMNS + 1) / _ROWS)
    return Race(
        lambda: lw.robust(*rows, loss="huber").coef,
        {"scikit-learn": lambda: _coefficients(linear_model.HuberRegressor().fit(X, y))},
        against(_huber_reference(X, y, 1.345, mean_square)),
        needed=11,
        needed_of_peers=1,
    )


def mm(correlation):
    """The reference holds our scale, which lmrob's digits then check."""
    X, y = _problem(correlation)
    design, fit = np.c_[np.ones(_ROWS), X], lw.robust(X, y)
    coef = fit.coef.round(2)
    for _ in range(_SETTLED // 3):
        coef = _weighted(design, y, np.maximum(1 - ((y - design @ coef) / fit.cutoff) ** 2, 0) ** 2)
    peers = {"lmrob": r_peer("robustbase", "coef(robustbase::lmrob(y ~ X))", X, y)}
    return Race(lambda: lw.robust(X, y).coef, peers, against(coef), 11, needed_of_peers=4)


for columns, correlation in (("independent", 0.0), ("correlated", 0.95)):
    case(f"Huber, 2e5 x 10, {columns}", 10, correlation)(huber)
    case(f"HuberRegressor, 2e5 x 10, {columns}", 10, correlation)(wrapper)
    case(f"MM, 2e5 x 10, {columns}", 10, correlation)(mm)
case("Huber, 2e5 x 10, by formula", 10, 0.0, True)(huber)
