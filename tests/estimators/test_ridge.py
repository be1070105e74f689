import warnings

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw

at_edge = pytest.mark.filterwarnings("ignore:The best alpha")


@pytest.mark.parametrize("alpha", [1e-18, 1e-9, 1e-2, 1e3, 1e20])
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("condition", "rows"), [(1, 80), (1e5, 80), (1e10, 80), (1e4, 12_000)])
def test_promise_at_a_given_alpha(condition, rows, mixed, alpha):
    X, y = exact.conditioned(0, rows, 5, condition)
    X = (X + np.arange(5) * 100) * np.geomspace(1e-9, 1e9, 5) if mixed else X
    weights = np.random.default_rng(0).uniform(0.5, 2, rows)
    fit = lw.ridge(X, y, alpha=alpha, weights=weights)
    coef, rss, _ = exact.least_squares(X, y, weights, alpha=alpha)
    error = exact.error(fit.coef, coef, X, y)
    assert error <= 1e-12 and fit.digits <= 1 - np.log10(max(error, 1e-17))
    assert_allclose(fit.rss, rss, rtol=1e-6 if condition > 1e6 else 1e-9)


def test_tiny_residual_of_a_large_problem_is_right():
    X, y = exact.conditioned(0, 30_000, 3, 2, noise=1e-9)
    assert_allclose(
        lw.ridge(X, y, alpha=1e-6).rss, exact.least_squares(X, y, alpha=1e-6)[1], rtol=1e-7
    )


@pytest.mark.parametrize("shape", [(100, 6), (10, 20), (20, 60), (100, 2000)])
def test_coefficients_are_the_filter_factor_formula(shape):
    X, y = exact.ordinary(1, *shape)
    left, values, right = np.linalg.svd((X - X[0]) - (X - X[0]).mean(axis=0), full_matrices=False)
    filters, fit = values**2 / (values**2 + 30), lw.ridge(X, y, alpha=30)
    assert_allclose(
        fit.slopes, right.T @ (values / (values**2 + 30) * (left.T @ (y - y.mean()))), atol=1e-12
    )
    assert_allclose([fit.singular_values, fit.filter_factors], [values, filters], atol=1e-10)
    assert_allclose([fit.df_model, fit.rss], [filters.sum(), np.sum(fit.residuals(X, y) ** 2)])
    assert fit.rank == min(shape[0], shape[1] + 1) and "alpha 30" in str(fit)


def test_wide_data_with_one_large_column():
    X, y = exact.ordinary(2, 12, 50)
    X[:, 7] *= 1e9
    assert (
        exact.error(lw.ridge(X, y, alpha=2.0).coef, exact.least_squares(X, y, alpha=2)[0], X, y)
        < 1e-12
    )
    X, y = exact.ordinary(2, 100, 2000)
    rest = np.linalg.qr(np.c_[np.ones(100), X[:, 0]], "complete")[0][:, 2:].T
    unpenalised = Ridge(2.0, fit_intercept=False).fit(rest @ X[:, 1:], rest @ y).coef_
    assert_allclose(
        lw.ridge(X * np.r_[1e9, np.ones(1999)], y, alpha=2.0).slopes[1:], unpenalised, atol=1e-11
    )


@pytest.mark.parametrize("alpha", [0, 1e-30, 1e-12])
@pytest.mark.parametrize("shape", [(50, 4), (8, 40)])
def test_vanishing_alpha_and_all_components_give_the_pseudo_inverse(alpha, shape):
    X, y = exact.ordinary(3, *shape)
    X = np.c_[X, X[:, 0] + X[:, 1], np.ones(len(y))]
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (y - y.mean())
    assert_allclose(lw.ridge(X, y, alpha=alpha).slopes, expected, atol=1e-11)
    assert_allclose(lw.pcr(X, y, k=X.shape[1]).slopes, expected, atol=1e-11)


def test_standardize_matches_a_scaler_and_returns_the_datas_units():
    X, y = exact.ordinary()
    X = np.c_[X * [1e-6, 1, 1e6, 3], np.full(200, 0.1)]
    peer = make_pipeline(StandardScaler(), Ridge(50)).fit(X, y)
    fit = lw.ridge(X, y, alpha=50, standardize=True)
    assert_allclose(fit.intercept + X @ fit.slopes, peer.predict(X))
    assert_allclose(
        lw.ridge(X[:50], y[:50], alpha=50, standardize=True).update(X[50:], y[50:]).coef, fit.coef
    )


def refit_score(estimator, X, y, folds, weights, **options):
    squares = np.empty(len(y))
    for fold in np.unique(folds):
        out = folds == fold
        with warnings.catch_warnings(action="ignore"):
            fit = estimator(X[~out], y[~out], weights=weights[~out], **options)
        squares[out] = fit.residuals(X[out], y[out]) ** 2
    return np.average(squares, weights=weights)


@at_edge
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "kind", ["tall", "mixed", "leverage one", "wild value", "few rows", "wide", "very wide"]
)
def test_leave_one_out_equals_refits(kind, intercept):
    X, y = exact.ordinary(
        4, *{"few rows": (8, 12), "wide": (15, 50), "very wide": (40, 7000)}.get(kind, (30, 4))
    )
    X = X * [1e-8, 1, 1e8, 1] if kind == "mixed" else X
    X = np.c_[X, np.arange(30) == 3] if kind == "leverage one" else X
    X[0, 1] = 1e8 if kind == "wild value" else X[0, 1]
    weights, alphas = np.linspace(0.5, 2, len(y)), [0, 1e-14, 0.1, 100]
    fit = lw.ridge(X, y, alpha=alphas, weights=weights, intercept=intercept)
    turned = np.linalg.qr(X.T).R.T if kind == "very wide" else X  # The same fits, but far quicker.
    expected = [
        refit_score(lw.ridge, turned, y, np.arange(len(y)), weights, alpha=a, intercept=intercept)
        for a in alphas
    ]
    assert_allclose(fit.path.scores, expected, rtol=1e-8)
    assert_allclose(
        fit.coef, lw.ridge(X, y, alpha=fit.alpha, weights=weights, intercept=intercept).coef
    )


@pytest.mark.parametrize("shape", [(60, 8), (30, 80)])
def test_counts_are_left_out_one_copy_at_a_time(shape):
    X, y = exact.ordinary(5, *shape)
    counts = np.arange(len(y)) % 3
    fit, repeated = lw.ridge(X, y, counts=counts), lw.ridge(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(fit.alpha, repeated.alpha, rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("shape", [(40, 10), (20_000, 3)])
def test_default_alpha_is_the_optimum_in_any_units(unit, shape):
    X, y = exact.ordinary(6, *shape)
    best = optimize.minimize_scalar(lambda t: -RidgeCV([np.exp(t)]).fit(X, y).best_score_, (-2, 1))
    fit = lw.ridge(X * unit, y)
    assert_allclose(fit.alpha / unit**2, np.exp(best.x), rtol=2e-2 if len(y) > 1000 else 1e-3)
    assert_allclose(fit.path.scores.min(), best.fun, rtol=1e-8)


def test_edge_of_a_users_list_warns():
    with pytest.warns(lw.FitWarning, match="smallest of those given"):
        assert lw.ridge(*exact.ordinary(), alpha=[1e4, 1e5]).alpha == 1e4


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(3000, 5), (24, 9), (24, 60), (60, 5000)])
def test_folds_by_label_equal_refits_with_no_leakage(shape, standardize):
    X, y = exact.ordinary(7, *shape)
    labels, weights = np.array(list("abc"))[np.arange(len(y)) % 3], np.linspace(0.5, 2, len(y))
    X[labels == "a"] *= 3
    for estimator, option, candidates in ((lw.ridge, "alpha", [0.1, 30]), (lw.pcr, "k", [1, 2, 5])):
        fit = estimator(
            X, y, folds=labels, weights=weights, standardize=standardize, **{option: candidates}
        )
        expected = [
            refit_score(estimator, X, y, labels, weights, standardize=standardize, **{option: c})
            for c in candidates
        ]
        assert_allclose(fit.path.scores, expected, rtol=1e-9)


def test_counted_folds_are_seeded_and_account_for_gaps():
    X, y = exact.ordinary()
    data = pd.DataFrame(X, columns=list("abcd")).assign(y=np.where(np.arange(200) < 7, np.nan, y))
    first, again, other = (lw.ridge("y ~ .", data, folds=5, seed=seed) for seed in (1, 1, 2))
    assert first.alpha == again.alpha != other.alpha
    assert first.nobs == 193 and "(y: 7)" in first.notes[0]


@pytest.mark.parametrize("shape", [(80, 5), (30, 70)])
@pytest.mark.parametrize("estimator", [lw.ridge, lw.pcr])
def test_each_target_gets_its_own_choice(estimator, shape):
    X, y = exact.ordinary(8, *shape)
    Y = np.c_[y, 1e6 * (X[:, 0] + 3 * np.sin(99 * y)), y + 5 * np.cos(77 * y)]
    fit = estimator(X, Y)
    for t in range(3):
        one = estimator(X, Y[:, t])
        assert_allclose(fit.predict(X)[:, t], one.predict(X), rtol=1e-3)
        assert_allclose(fit.df_model[t], one.df_model, rtol=1e-3, atol=1e-3)
    assert fit.path.scores.shape == (len(fit.path.candidates), 3) and str(fit)


@pytest.mark.parametrize("estimator", [lw.ridge, lw.pcr])
def test_biased_estimators_offer_no_inference(estimator):
    X, y = exact.ordinary()
    fit = estimator(X, y)
    assert np.isnan(fit.se).all() and np.isnan(fit.loglik) and list(fit.table()) == ["coef"]
    for call in (fit.confint, lambda: fit.test("x0"), lambda: fit.interval(X)):
        with pytest.raises(lw.InputError, match="bayes"):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": -1},
        {"alpha": []},
        {"alpha": "big"},
        {"folds": 1},
        {"folds": np.ones(200)},
        {"seed": 1},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(lw.InputError):
        lw.ridge(*exact.ordinary(), **options)


@pytest.mark.parametrize("size", [1e5, 1e12])
def test_duplicated_large_column(size):
    X, y = exact.ordinary(rows=60)
    X[:, 0] = X[:, 1] = X[:, 0] * size
    assert (
        exact.error(lw.ridge(X, y, alpha=1).coef, exact.least_squares(X, y, alpha=1)[0], X, y)
        < 1e-12
    )
    assert exact.error(lw.pcr(X, y, k=3).coef, exact.minimum_norm(X, y), X, y) < 1e-12


@pytest.mark.parametrize("estimator", [lw.ridge, lw.pcr])
def test_constant_columns_are_named_and_get_no_slope(estimator):
    y = exact.ordinary()[1]
    fit = estimator(np.full((200, 2), 0.1), y)
    assert fit.aliased == ["x0", "x1"]
    assert_allclose(fit.coef, [y.mean(), 0, 0])


@pytest.mark.parametrize("unit", [1e-170, 1e-160, 1e160])
def test_standardizing_removes_the_most_extreme_units(unit):
    X, y = exact.ordinary(rows=30, columns=2)
    scaled, plain = (lw.ridge(X * k, y, alpha=10, standardize=True) for k in (unit, 1))
    assert_allclose(scaled.slopes * unit, plain.slopes, rtol=1e-12)
    assert_allclose(lw.ridge(X * 1e5, y, alpha=1e300, standardize=True).intercept, y.mean())


@pytest.mark.parametrize("seed", range(90, 100))
def test_a_huge_column_given_twice_leaves_the_small_ones_alone(seed):
    random = np.random.default_rng(seed)
    Z = random.normal(size=(20, 4))
    y, X = Z.sum(axis=1) + random.normal(size=20), Z * random.permutation([1e19, 1e3, 0.1, 1e8])
    X = np.c_[X, X[:, np.abs(X[0]).argmax()]]
    assert (
        exact.error(lw.ridge(X, y, alpha=1).coef, exact.least_squares(X, y, alpha=1)[0], X, y)
        < 1e-11
    )


@at_edge
@pytest.mark.parametrize("shape", [(9, 60), (30, 300)])
def test_a_huge_column_of_wide_data_hides_no_direction(shape):
    X, y = exact.ordinary(2, *shape)
    X[:, 0] *= 1e9
    rows, alphas = shape[0], [1e-3, 1e3]
    assert lw.ridge(X, y, alpha=1e18).rank == lw.pcr(X, y, k=1).rank == rows
    held_out = [
        [
            y[i] - lw.ridge(np.delete(X, i, 0), np.delete(y, i), alpha=a).predict(X[[i]])[0]
            for a in alphas
        ]
        for i in range(rows)
    ]
    found = lw.ridge(X, y, alpha=alphas).path.scores
    assert_allclose(found, np.mean(np.square(held_out), axis=0), rtol=1e-6)
