"""Units, offsets, row order, chunking and the way rows are weighted never change a fit."""

import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw

problems = st.builds(exact.ordinary, st.integers(0, 999), st.integers(30, 1500), st.integers(1, 12))
COVARIANCES = [
    {},
    {"cov_type": "hc1"},
    {"cov_type": "hc3"},
    {"cov_type": "hac", "lags": 3},
    {"cluster": 1},
]


def assert_same(fit, other):
    for name in ("coef", "se", "nobs", "df_resid", "rss", "r2", "loglik"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-9, err_msg=name)


@given(problems, st.data())
def test_units_and_offsets(problem, data):
    X, y = np.round(problem[0] * 1024), problem[1]
    draw = st.lists(st.integers(-40, 40), min_size=X.shape[1], max_size=X.shape[1])
    units, offsets = 2.0 ** np.array(data.draw(draw)), 2.0 ** np.abs(data.draw(draw))
    fit, moved = lw.ols(X, y), lw.ols((X + offsets) * units, y)
    assert_allclose(
        [moved.slopes * units, moved.se[1:] * units], [fit.slopes, fit.se[1:]], rtol=1e-11
    )
    assert_allclose(moved.predict((X + offsets) * units), fit.predict(X), atol=1e-11)


@given(problems, st.randoms())
def test_row_order(problem, random):
    X, y = problem
    order = np.random.default_rng(random.getrandbits(32)).permutation(len(y))
    assert_same(lw.ols(X[order], y[order]), lw.ols(X, y))


@given(problems, st.lists(st.floats(0.5, 1), max_size=4))
def test_chunking(problem, cuts):
    X, y = problem
    first, *others = np.split(np.arange(len(y)), sorted(int(cut * len(y)) for cut in cuts))
    fit = lw.ols(X[first], y[first])
    for rows in others:
        fit = fit.update(X[rows], y[rows])
    assert_same(fit, lw.ols(X, y))


@pytest.mark.parametrize("options", COVARIANCES)
@pytest.mark.parametrize("rows", [60, 200_000])
def test_counts_repeat_rows_and_zero_weights_remove_them(options, rows):
    X, y = exact.ordinary(rows=rows)
    random = np.random.default_rng(0)
    counts, weights = random.integers(0, 4, rows), random.integers(0, 5, rows) / 3
    X[weights == 0, 0] = 1e300
    y[counts == 0] = np.nan

    def fit(index, **more):
        groups = {"cluster": index % 11} if "cluster" in options else options
        return lw.ols(X[index], y[index], weights=weights[index], **groups, **more)

    assert_same(
        fit(np.arange(rows), counts=counts), fit(np.repeat(np.arange(rows), counts * (weights > 0)))
    )
