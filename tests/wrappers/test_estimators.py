import dask
import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import leastwise as lw
from leastwise import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
ESTIMATORS = [getattr(ours, name)() for name in ours.__all__]
X, Y = exact.ordinary()
WEIGHTS = np.linspace(0.5, 2, 200)


def expected_failures(estimator):
    if not isinstance(estimator, ours.TotalLeastSquares):
        return {}
    reason = (
        "With 30 columns and 15 rows, many planes pass through every row: no solution is unique."
    )
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "options", "targets", "attributes"),
    [
        ("LinearRegression", {}, Y[:, None], ["rank_"]),
        ("LinearRegression", {"fit_intercept": False}, Y, []),
        ("Ridge", {"alpha": np.array([1, 300])}, np.c_[Y, Y**2], []),
        ("RidgeCV", {"alphas": np.geomspace(0.01, 1e4, 20)}, np.c_[Y, np.sin(9 * Y)], ["alpha_"]),
        (
            "RidgeCV",
            {"alphas": [0.1, 10, 1e4], "alpha_per_target": True},
            np.c_[Y, np.sin(9 * Y)],
            ["alpha_"],
        ),
    ],
)
def test_same_meaning_as_scikit_learn(name, options, targets, attributes):
    fit, peer = (
        getattr(module, name)(**options).fit(X, targets, WEIGHTS) for module in (ours, linear_model)
    )
    for attribute in ["coef_", "intercept_", *attributes]:
        assert_allclose(getattr(fit, attribute), getattr(peer, attribute), rtol=1e-8)
    assert fit.predict(X).shape == peer.predict(X).shape


def test_quantile_and_bayes_agree_with_scikit_learn():
    peer = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(X, Y, WEIGHTS)
    assert_allclose(ours.QuantileRegressor(quantile=0.8).fit(X, Y, WEIGHTS).coef_, peer.coef_)
    fit, peer = ours.BayesianRidge().fit(X, Y), linear_model.BayesianRidge().fit(X, Y)
    assert_allclose([fit.alpha_, fit.lambda_], [peer.alpha_, peer.lambda_], rtol=0.01)
    assert_allclose(
        fit.predict(X, return_std=True), peer.predict(X, return_std=True), rtol=0.02, atol=1e-3
    )


@pytest.mark.parametrize(
    "estimator",
    [
        ours.LinearRegression(),
        ours.Ridge(),
        ours.BayesianRidge(),
        ours.PCR(5),
        ours.TotalLeastSquares(),
    ],
)
def test_partial_fit_is_exact_from_a_wide_first_batch(estimator):
    X, y = exact.ordinary(rows=300, columns=40)
    first = 100 if isinstance(estimator, ours.TotalLeastSquares) else 3
    weights = np.r_[np.linspace(0.5, 2, first), np.ones(300 - first)]
    batched = (
        clone(estimator)
        .partial_fit(X[:first], y[:first], weights[:first])
        .partial_fit(X[first:], y[first:])
    )
    assert_allclose(batched.coef_, clone(estimator).fit(X, y, weights).coef_, rtol=1e-8)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_name_the_terms(frame):
    data = frame(dict(zip("abcd", X.T, strict=True)))
    fit = ours.LinearRegression().fit(data, Y)
    assert fit.result_.names[1:] == list(fit.feature_names_in_) == list("abcd")
    assert_allclose(fit.predict(data), lw.ols(X, Y).predict(X))


def test_pipeline_in_a_parallel_grid_search():
    def search(ridge):
        pipeline = make_pipeline(StandardScaler(), ridge)
        return GridSearchCV(pipeline, {"ridge__alpha": [0.1, 1000]}, n_jobs=2).fit(X, Y)

    assert_allclose(search(ours.Ridge()).best_score_, search(linear_model.Ridge()).best_score_)


def test_partial_fit_refuses_a_changed_parameter():
    model = ours.Ridge(1).partial_fit(X[:100], Y[:100])
    with pytest.raises(lw.InputError, match="`alpha` has changed"):
        model.set_params(alpha=1000).partial_fit(X[100:], Y[100:])


def test_one_alpha_is_scored_as_in_scikit_learn():
    mine, theirs = (module.RidgeCV([1.0]).fit(X, Y) for module in (ours, linear_model))
    assert_allclose(mine.best_score_, theirs.best_score_)
    assert ours.Ridge().fit(X, Y[:, None]).predict(X).shape == Y.shape


def test_the_posterior_covariance_is_that_of_its_scales():
    model, centred = ours.BayesianRidge().fit(X, Y), X - X.mean(axis=0)
    precision = model.alpha_ * centred.T @ centred + model.lambda_ * np.eye(X.shape[1])
    assert_allclose(model.sigma_, np.linalg.inv(precision))


@pytest.mark.parametrize("alpha", [1e-3, 0.1, 10])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 4), (15, 40)])
def test_a_penalised_quantile_is_the_linear_programs(alpha, intercept, shape):
    X, y = exact.ordinary(*shape)
    options = {"quantile": 0.8, "alpha": alpha, "fit_intercept": intercept}
    weights = WEIGHTS[: len(y)]
    peer = linear_model.QuantileRegressor(**options).fit(X, y, weights)
    model = ours.QuantileRegressor().fit(X, y).set_params(**options).fit(X, y, weights)
    assert_allclose(model.coef_, peer.coef_, atol=1e-9)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-8)


def test_dask_carries_a_fitted_model_and_tells_two_apart():
    first, second = ours.Ridge().fit(X, Y), ours.Ridge().fit(X, -Y)
    assert dask.base.tokenize(first) != dask.base.tokenize(second)
    assert_allclose(dask.compute(first, dask.delayed(0))[0].predict(X), first.predict(X))


def test_one_target_may_ask_for_an_alpha_per_target_with_a_scorer():
    options = {"alphas": [0.1, 10, 1e4], "scoring": "neg_mean_absolute_error"}
    fit = ours.RidgeCV(alpha_per_target=True, **options).fit(X, Y)
    assert_allclose(fit.coef_, linear_model.RidgeCV(**options).fit(X, Y).coef_)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_no_fitted_attribute_of_a_namesake_is_missing(estimator):
    namesake = getattr(linear_model, type(estimator).__name__, None)
    names = [name for name in vars(namesake().fit(X, Y)) if name[-1] == "_"] if namesake else []
    fitted = clone(estimator).fit(X, Y)
    assert [name for name in [*names, "coef_"] if not hasattr(fitted, name)] == []


@pytest.mark.parametrize("intercept", [True, False])
def test_singular_values_and_offsets_are_those_of_scikit_learn(intercept):
    for name, attribute in (("LinearRegression", "singular_"), ("BayesianRidge", "X_offset_")):
        expected = getattr(linear_model, name)(fit_intercept=intercept).fit(X, Y, WEIGHTS)
        model = getattr(ours, name)(fit_intercept=intercept)
        for rows in (slice(50), slice(50, None)):
            model.partial_fit(X[rows], Y[rows], WEIGHTS[rows])
        assert_allclose(getattr(model, attribute), getattr(expected, attribute), rtol=1e-12)
