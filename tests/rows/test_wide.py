"""Wide rows: their copy, their survey, and products with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression

import leastwise as lw
from leastwise.data.opening import open_for_fit
from leastwise.rows.survey import AVERAGE, FRACTION, HIGH, LOW
from leastwise.rows.wide import wide_moments


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("columns", [36, 39, 2101])
def test_wide_rows_are_centred_and_surveyed(columns, intercept):
    random = np.random.default_rng(0)
    whole, weights = random.normal(size=(27, columns)) + 5, random.uniform(1, 2, 27)
    whole[:, 1], weights[11] = np.arange(27), 0
    options = {"weights": weights}
    _, source = open_for_fit(whole[:, :-1], whole[:, -1], options, intercept, "raise", None)
    moments, norms = wide_moments(source)

    whole, weights = whole[weights > 0], weights[weights > 0]
    mean = np.average(whole, axis=0, weights=weights)
    rows = (whole - intercept * mean) * np.sqrt(weights)[:, None]
    assert_allclose(moments.factor, rows, atol=1e-13)
    assert_allclose(norms, np.linalg.norm(rows, axis=0), rtol=1e-13)
    assert_allclose(moments.origin + moments.mean + moments.survey[AVERAGE], mean, rtol=1e-13)
    ends = [whole.min(axis=0), whole.max(axis=0), (whole - np.floor(whole)).max(axis=0)]
    assert_array_equal(moments.survey[[LOW, HIGH, FRACTION]], ends)


@pytest.mark.parametrize(("rows", "columns"), [(203, 230), (250, 9)])
def test_scores_of_many_panels_equal_those_of_scikit_learn(rows, columns):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(rows, columns)) + 9, random.normal(size=rows)
    fit, peer = lw.pls(X, y, k=5), PLSRegression(5, scale=False).fit(X, y)
    assert_allclose(fit.slopes, peer.coef_[0], atol=1e-12)
    assert_allclose(fit.loadings.T, peer.x_loadings_, atol=1e-12)
    expected = peer.x_scores_
    X[100, 3] = expected[100] = np.nan
    assert_allclose(fit.scores(X), expected, atol=1e-11)
    X[100, 3] = np.inf
    with pytest.raises(lw.InputError, match="infinite"):
        fit.scores(X)
