import copy
import pickle

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
COLUMNS = 130
X, Y = exact.ordinary(rows=300, columns=COLUMNS)
X = X + X[:, :1]
TRIANGLE = 4 * COLUMNS**2  # In bytes.


def carried(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    "model",
    [
        ours.LinearRegression(),
        ours.Ridge(),
        ours.RidgeCV(),
        ours.Lasso(0.1),
        ours.BayesianRidge(),
        ours.PCR(3),
        ours.PCR(100),
        ours.PLSRegression(),
    ],
    ids=repr,
)
def test_a_pickle_holds_one_triangle_and_loses_nothing(model):
    fit, again = model.fit(X, Y).result_, carried(model).result_
    assert len(pickle.dumps(model)) < 1.9 * TRIANGLE
    assert_array_equal(again.predict(X), fit.predict(X))
    assert_array_equal(again.update(X[:9], Y[:9]).coef, fit.update(X[:9], Y[:9]).coef)
    assert_allclose(again.se, fit.se, rtol=1e-13)
    assert again.rank == fit.rank
    if hasattr(fit, "singular_values"):
        assert_allclose(again.singular_values, fit.singular_values, rtol=1e-12)
        assert_allclose(again.components, fit.components, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "triangles"),
    [
        (ours.QuantileRegressor(), 1),
        (ours.QuantileRegressor(quantile=0.3, fit_intercept=False), 1),
        (ours.TotalLeastSquares(), 2),
        (ours.TotalLeastSquares(cov_type="classical"), 1),
        (ours.TotalLeastSquares(sigma_x=0.1, sigma_y=1), 1),
    ],
    ids=repr,
)
def test_robust_errors_are_pickled_as_a_triangle(model, triangles):
    rows, y = exact.ordinary(rows=900, columns=COLUMNS)
    fit, again = model.fit(rows, y).result_, carried(model).result_
    assert len(pickle.dumps(model)) < (triangles + 0.5) * TRIANGLE
    assert_allclose(again.interval(rows, "confidence"), fit.interval(rows, "confidence"), rtol=1e-9)
    assert_allclose(again.cov, fit.cov, atol=1e-12 * fit.se.min() ** 2)
    assert str(again) == str(fit)
    assert np.isfinite(fit.se).all()
    assert_allclose(again.se, fit.se, rtol=1e-12)
    assert_allclose(again.test("x0 = x1, x2 = 0").statistic, fit.test("x0 = x1, x2 = 0").statistic)


@pytest.mark.parametrize("collinear", ["min_norm", "drop"])
@pytest.mark.parametrize("wrapper", [ours.LinearRegression, ours.QuantileRegressor])
def test_a_full_set_of_dummies_costs_no_second_triangle(wrapper, collinear):
    rows, y = exact.ordinary(rows=900, columns=COLUMNS)
    rows[:, :4] = np.eye(4)[np.r_[3, np.arange(899) % 3]]  # One level has a single row.
    model = wrapper(collinear=collinear).fit(rows, y)
    fit, again, new = model.result_, carried(model).result_, np.r_[rows[:50], X[:5]]
    assert len(pickle.dumps(model)) < 1.6 * TRIANGLE
    assert np.isfinite(fit.se[5:]).all()
    assert_allclose(again.se, fit.se, rtol=1e-12)
    assert_allclose(again.interval(new, "confidence"), fit.interval(new, "confidence"), rtol=1e-9)


def test_robust_errors_survive_a_processor_that_breaks_ties_between_columns_otherwise(monkeypatch):
    rows, y = exact.ordinary(rows=900, columns=COLUMNS)
    rows[:, -1] = rows[:, 0]
    fit = lw.ols(rows, y, cov_type="hc1")
    stored, kept = pickle.dumps(fit), np.flatnonzero(fit.solution.uncertainty.inverse.reach)
    other = np.arange(COLUMNS - 1) + (kept[0] == 0)
    monkeypatch.setattr("leastwise.linalg.rank._independent", lambda *_: other)
    assert len(stored) < 2.6 * TRIANGLE
    assert_allclose(pickle.loads(stored).se, fit.se, rtol=1e-12)


@pytest.mark.parametrize("cov_type", [None, "classical"])
def test_total_least_squares_has_the_errors_of_tls(cov_type):
    fit = ours.TotalLeastSquares(cov_type=cov_type).fit(X, Y).result_
    assert_array_equal(fit.se, lw.tls(X, Y, cov_type=cov_type).se)


@pytest.mark.parametrize("name", ours.__all__)
def test_every_wrapper_pickles_only_the_triangles_that_it_needs(name):
    few = {"alphas": [0.5, 0.1], "cv": 2} if name in ("LassoCV", "ElasticNetCV") else {}
    rows, y = exact.ordinary(rows=600, columns=COLUMNS)
    model = getattr(ours, name)(**few).fit(rows, y)
    # Its robust errors rest on the rows' fourth moments, and `partial_fit` on their second.
    assert len(pickle.dumps(model)) < (1.9 + (name == "TotalLeastSquares")) * TRIANGLE
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, Y)
        assert len(pickle.dumps(model)) < 1.9 * TRIANGLE
        assert_array_equal(carried(model).coef_, model.coef_)
        assert len(pickle.dumps(model)) < 1.9 * TRIANGLE  # Now that it is solved.


def test_total_least_squares_of_batches_holds_one_triangle():
    model = ours.TotalLeastSquares().partial_fit(X[:200], Y[:200]).partial_fit(X[200:], Y[200:])
    se = model.result_.se
    assert len(pickle.dumps(model)) < 1.5 * TRIANGLE
    assert_allclose(carried(model).result_.se, se, rtol=1e-13)


def test_the_products_of_wide_rows_are_pickled_as_a_triangle():
    model = ours.Ridge().fit(*exact.ordinary(rows=COLUMNS, columns=COLUMNS + 9))
    assert len(pickle.dumps(model)) < 1.5 * TRIANGLE
    assert_array_equal(carried(model).result_.singular_values, model.result_.singular_values)


@pytest.mark.parametrize("last", [X[:, 0], np.ones(300), X[:, 0] + 1e-7 * np.sin(Y)])
@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}, {"bounds": (-1, 1)}])
def test_a_pickle_keeps_the_errors_of_awkward_fits(last, options):
    fit = lw.ols(rows := np.c_[X, last], Y, **options)
    for again in carried(fit), copy.copy(fit):
        assert_allclose(again.se, fit.se, rtol=1e-12)
        assert_allclose(again.interval(rows), fit.interval(rows), rtol=1e-9)


@pytest.mark.parametrize("name", ours.__all__)
def test_a_copy_for_prediction_is_small_and_gives_the_same_bits(name):
    frame = pd.DataFrame(X[:, :40] + 1e9).add_prefix("c")
    model = getattr(ours, name)().fit(frame, Y)
    small = carried(model.for_prediction().for_prediction())
    assert len(pickle.dumps(small)) < 12_000
    assert_array_equal(small.predict(frame), model.predict(frame))
    assert getattr(small, "alpha_", None) == getattr(model, "alpha_", None)
    assert hasattr(model, "result_")
    assert not hasattr(small, "result_")
    with pytest.raises(ValueError, match="feature names"):
        small.predict(frame[frame.columns[::-1]])
    if hasattr(small, "partial_fit"):
        with pytest.raises(lw.InputError, match="for_prediction"):
            small.partial_fit(frame, Y)


def test_a_copy_for_prediction_takes_in_the_batches_and_can_be_fitted_anew():
    small = ours.Ridge().partial_fit(X[:9], Y[:9]).partial_fit(X[9:], Y[9:]).for_prediction()
    assert_allclose(small.predict(X), ours.Ridge().fit(X, Y).predict(X))
    assert small.fit(X, Y).partial_fit(X, Y).result_.nobs == 600
