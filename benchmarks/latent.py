"""Partial least squares against ikpls and scikit-learn."""

from functools import partial

import numpy as np

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case
from benchmarks.older_python import ikpls, ikpls_validated, ikpls_with_scores, older_peer


def scikit_learn(X, y, k):
    from sklearn.cross_decomposition import PLSRegression

    return PLSRegression(k, scale=False).fit(X, y).coef_


def spectra(rows, columns):
    """Mixtures of eight smooth peaks with a trace of noise, so that most directions are weak."""
    random = np.random.default_rng(0)
    amounts, peaks = random.random((rows, 8)), np.linspace(0, 1, columns) - random.random((8, 1))
    X = amounts @ np.exp(-44 * peaks**2) + 1e-3 * random.standard_normal((rows, columns))
    return X, amounts[:, 0] + 0.01 * random.standard_normal(rows)


@case("pls, k = 20, wide 300 x 5000", 1, 300, 5000, 0.95)
@case("pls, k = 20, many columns 2e4 x 1000", 1, 20_000, 1000, 0.95)
@case("pls, k = 20, correlated 2e5 x 100", 4, 200_000, 100, 0.95)
@case("pls, k = 20, independent 2e5 x 100", 4, 200_000, 100, 0.0)
def twenty_components(rows, columns, correlation):
    X, y = problems.noise(rows, columns)
    for j in range(1, columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    algorithm = 2 if rows > columns else 1  # Its faster one for the shape.
    peers = {"ikpls": older_peer(ikpls, X, y, 20, algorithm)}
    if rows < columns:  # On tall data it is ten times slower than ikpls.
        peers["scikit-learn"] = lambda: scikit_learn(X, y, 20)
    check = against(scikit_learn(X, y, 20))
    # On independent columns ikpls goes astray once the fit has converged. It is timed all the same.
    return Race(lambda: lw.pls(X, y, k=20).slopes, peers, check, needed=10, needed_of_peers=-np.inf)


@case("pls, k = 5, 1e4 x 600", 1, 600)
@case("pls, k = 5, 1e4 x 150", 1, 150)
@case("pls, k = 5, 1e4 x 33", 1, 33)
@case("pls, k = 1, 1e4 x 1", 1, 1)
def few_components(columns):
    (X, y), k = problems.noise(10**4, columns), min(columns, 5)
    peers = {f"ikpls, algorithm {n}": older_peer(ikpls, X, y, k, n) for n in (1, 2)}
    return Race(lambda: lw.pls(X, y, k=k).slopes, peers, against(scikit_learn(X, y, k)), needed=10)


@case("PLSRegression with its scores, 1e4 x 150", 1, 150)
@case("PLSRegression with its scores, 1e4 x 33", 1, 33)
@case("PLSRegression with its scores, 1e4 x 7", 1, 7)
def with_scores(columns):
    from leastwise.sklearn import PLSRegression

    X, y = problems.noise(10**4, columns)
    peers = {f"ikpls, algorithm {n}": older_peer(ikpls_with_scores, X, y, 5, n) for n in (1, 2)}
    peers["scikit-learn"] = lambda: scikit_learn(X, y, 5)
    model, check = PLSRegression(5, scale=False), against(scikit_learn(X, y, 5))
    return Race(lambda: model.fit(X, y).coef_, peers, check, needed=10)


@case("pls, k = 8, smooth spectra 1e4 x 600", 1, 600)
@case("pls, k = 8, smooth spectra 1e4 x 100", 1, 100)
def smooth(columns):
    X, y = spectra(10**4, columns)
    peers = {f"ikpls, algorithm {n}": older_peer(ikpls, X, y, 8, n) for n in (1, 2)}
    return Race(lambda: lw.pls(X, y, k=8).slopes, peers, against(scikit_learn(X, y, 8)), needed=9)


@case("pls, 10 folds over 20 k, smooth spectra 1e4 x 600", 1, spectra, 10**4, 600)
@case("pls, 10 folds over 20 k, smooth spectra 2e4 x 200", 1, spectra, 20_000, 200)
@case("pls, 10 folds over 20 k, 1e4 x 33", 1, problems.noise, 10**4, 33)
def validated(make, rows, columns):
    """The peer only scores the candidates, and we also fit the best."""
    (X, y), folds = make(rows, columns), np.arange(rows) % 10
    peer = older_peer(ikpls_validated, X, y, 20, folds)
    ours = partial(lw.pls, X, y, k=range(1, 21), folds=folds)
    wanted = sum(_held_out_squares(X, y, folds == n) for n in range(10)) / rows
    check = against(wanted)
    return Race(lambda: ours().path.scores, {"ikpls": peer}, lambda got: check(got[2]), needed=9)


def _held_out_squares(X, y, held):
    slopes = scikit_learn(X[~held], y[~held], 3)[0]
    return np.square((X[held] - X[~held].mean(axis=0)) @ slopes + y[~held].mean() - y[held]).sum()
