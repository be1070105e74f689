import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular
from sklearn.cross_decomposition import PLSRegression

import leastwise as lw
from leastwise.linalg import summary
from leastwise.rows import gram, packed
from leastwise.selection import folds

ROWS, COLUMNS = 700, 45


def spectra(noise, seed=0):
    random = np.random.default_rng(seed)
    amounts, peaks = random.random((ROWS, 5)), np.linspace(0, 1, COLUMNS) - random.random((5, 1))
    X = amounts @ np.exp(-20 * peaks**2) + noise * random.normal(size=(ROWS, COLUMNS))
    return X, amounts[:, :2] + 0.01 * random.normal(size=(ROWS, 2))


@pytest.fixture
def without_qr(monkeypatch):
    monkeypatch.setattr(summary, "triangles_pass", None)
    monkeypatch.setattr(folds, "triangles_pass", None)


def assert_as_good_as_qr(moments, X, y, weights, intercept=True):
    """The rows times the factor's inverse are orthonormal to ε·κ. A plain Gram matrix gives ε·κ²."""
    rows = np.c_[X, y].astype(np.longdouble)
    mean = weights @ rows / weights.sum() * intercept
    rows = ((rows - mean) * np.sqrt(weights)[:, None]).astype(float)
    assert_allclose(moments.origin + moments.mean, mean.astype(float), rtol=1e-14)
    X, y = rows[:, :COLUMNS], rows[:, COLUMNS:]
    limit = 10 * np.finfo(float).eps * np.linalg.cond(X / np.linalg.norm(X, axis=0))
    unit = solve_triangular(moments.triangle, X.T, trans="T")
    assert_allclose(unit @ unit.T, np.eye(COLUMNS), atol=limit, rtol=0)
    assert_allclose(unit @ y, moments.projection, atol=limit * np.linalg.norm(y), rtol=0)
    leftover = np.linalg.norm(y - unit.T @ moments.projection, axis=0)
    assert_allclose(moments.leftover, leftover, rtol=limit)


def only_deflated(targets, centred, deflation):
    assert deflation
    return gram.gram_pass(targets, centred, deflation)


@pytest.mark.parametrize("in_strips", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_spectra_get_the_factor_of_a_qr_without_one(seed, in_strips, without_qr, monkeypatch):
    random = np.random.default_rng(seed)
    X, y = spectra(10 ** -random.uniform(3, 8), seed)
    weights, intercept = random.integers(0, 4, ROWS) if seed % 2 else np.ones(ROWS), seed % 3 > 0
    if seed % 4 > 1:  # A glance at the rows then spares the plain pass too.
        monkeypatch.setattr(summary, "_WORTH_A_GLANCE", 0)
        monkeypatch.setattr(summary, "gram_pass", only_deflated)
    if in_strips:
        for name in ("_LEAST_COLUMNS", "_LEAST_ROWS", "_LEAST_VALUES"):
            monkeypatch.setattr(packed, name, 1)
        X[:, -1] *= 9  # So that one pivot lies past the body.
        X, weights = np.asarray(X, order="CF"[seed // 6]), weights + seed % 2 * 0.5
    X += 100 * intercept
    fit = lw.pls(X, y, k=4, weights=weights, intercept=intercept)
    assert_as_good_as_qr(fit.solution.moments, X, y, weights, intercept)


@pytest.mark.parametrize("kind", ["an odd row", "mixed units", "huge units", "no noise in y"])
def test_what_the_sample_cannot_show_costs_no_digits(kind):
    X, y = spectra(1e-6)
    if kind == "an odd row":
        X[1] += np.sin(np.arange(COLUMNS))
    elif kind == "no noise in y":
        y = X[:, [3, 30]] + 1e-6 * y
    else:
        X *= np.geomspace(1e-5, 1e5 if kind == "mixed units" else 1e100, COLUMNS)
    assert_as_good_as_qr(lw.pls(X, y, k=1).solution.moments, X, y, np.ones(ROWS))


def test_gaps_constants_and_more_rows(without_qr):
    X, y = spectra(1e-4)
    X[:, 7], X[::40, 3] = 0.1, np.nan
    frame, kept = pd.DataFrame(X).add_prefix("x").assign(y=y[:, 0]), np.arange(ROWS) % 40 > 0
    fit = lw.pls("y ~ .", frame[:600], k=4).update(frame[600:])
    wanted = PLSRegression(4, scale=False).fit(X[kept], y[kept, 0]).coef_[0]
    assert (fit.nobs, fit.aliased, fit.rank) == (kept.sum(), ["x7"], COLUMNS)
    assert_allclose(fit.slopes, wanted, atol=1e-12)
    assert fit.digits > 11


@pytest.mark.parametrize("noise", [1e-5, 0.1])
@pytest.mark.parametrize("count", [3, 20])
def test_folds_need_no_qr_even_with_fewer_rows_than_columns(count, noise, without_qr):
    X, y = spectra(noise)
    labels, y, squares = np.arange(ROWS) % count, y[:, 0], 0.0
    for held in (labels == n for n in range(count)):
        other = PLSRegression(7, scale=False).fit(X[~held], y[~held])
        squares += np.square(other.predict(X[held]) - y[held]).sum()
    assert_allclose(lw.pls(X, y, k=7, folds=labels).rmsecv, np.sqrt(squares / ROWS), rtol=1e-9)
