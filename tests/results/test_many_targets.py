"""The sums of groups and windows keep no products of two targets, and each target's fit is its own."""

import numpy as np
import pytest
import statsmodels.api as sm
from containers import in_pieces
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.results.many.summed import Summed


def problem(rows, columns, targets):
    random = np.random.default_rng(0)
    X = 3 + random.normal(size=(rows, columns))
    return X, X @ random.normal(size=(columns, targets)) + random.normal(size=(rows, targets))


def assert_as_statsmodels(fits, place, X, Y, intercept, cov_type="nonrobust"):
    design = sm.add_constant(X) if intercept else X
    for t in {0, 1, Y.shape[1] // 2, Y.shape[1] - 1}:
        peer = sm.OLS(Y[:, t], design).fit(cov_type=cov_type)
        assert_allclose(fits.coef[place, :, t], peer.params, rtol=1e-9)
        assert_allclose(fits.se[place, :, t], peer.bse, rtol=1e-9)
        assert_allclose(fits.r2[place, t], peer.rsquared, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("rows", "groups", "targets", "options"),
    [(600, 20, 150, {}), (600, 20, 70, {"cov_type": "hc3"}), (40_000, 3, 9, {})],
)
def test_groups_of_many_targets_are_solved_from_sums(rows, groups, targets, options, intercept):
    (X, Y), by = problem(rows, 3, targets), np.arange(rows) % groups
    fits = lw.ols(X, Y, by=by, intercept=intercept, **options)
    assert isinstance(fits.members, Summed)
    assert not fits.members.redone
    assert_as_statsmodels(fits, 2, X[by == 2], Y[by == 2], intercept, *options.values())
    alone = lw.ols(X[by == 2], Y[by == 2], intercept=intercept, **options)
    assert_allclose(fits[2].se, alone.se, rtol=1e-9)
    assert_allclose(fits.predict(X, by=by)[by == 2], alone.predict(X[by == 2]), atol=1e-11)


def test_the_sums_of_several_targets_merge_and_are_saved(tmp_path):
    (X, Y), by = problem(300, 2, 5), np.arange(300) % 3
    data = {f"x{j}": X[:, j] for j in range(2)} | {f"y{t}": Y[:, t] for t in range(5)} | {"g": by}
    chunks = ({name: own[n : n + 50] for name, own in data.items()} for n in range(0, 300, 50))
    with in_pieces():
        lw.ols("y0 + y1 + y2 + y3 + y4 ~ x0 + x1", chunks, by="g").save(tmp_path / "fits.json")
    assert_as_statsmodels(lw.load(tmp_path / "fits.json"), 1, X[by == 1], Y[by == 1], True)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("columns", "targets"), [(1, 2), (2, 8), (3, 5), (4, 3), (13, 7), (2, 19)])
def test_windows_of_several_targets(columns, targets, intercept):
    X, Y = problem(120, columns, targets)
    fits = lw.ols(X, Y, window=50, intercept=intercept)
    for last in (60, 119):
        rows = slice(last - 49, last + 1)
        assert_as_statsmodels(fits, last, X[rows], Y[rows], intercept)
