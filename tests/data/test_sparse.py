import tracemalloc

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import leastwise as lw
from leastwise.linalg import iterative


def problem(rows=400, columns=30, density=0.15):
    random = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=density, rng=random, format="csr")
    return X, 3 + X @ random.normal(size=columns) + random.normal(size=rows)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("kind", ["plain", "mixed units", "timestamps", "nearly dependent"])
def test_promise_holds(kind, alpha, intercept):
    X, y = problem(150, 8, 0.3)
    X, weights = X.toarray(), np.linspace(0, 2, 150)
    if kind == "mixed units":
        X *= np.geomspace(1e-9, 1e9, 8)
    elif kind == "timestamps":
        X[:, 0] = 1.7e12 + np.arange(150)
    elif kind == "nearly dependent":
        X[:, 0] = X[:, 1] + 1e-9 * X[:, 0]
    options = {"weights": weights, "intercept": intercept}
    fit = (
        lw.ridge(sparse.csr_array(X), y, alpha=alpha, **options)
        if alpha
        else lw.ols(sparse.csr_array(X), y, **options)
    )
    coef, rss, _ = exact.least_squares(X, y, weights, intercept, alpha)
    assert exact.error(fit.coef, coef, X, y) <= 1e-12
    assert_allclose(fit.rss, rss, rtol=1e-8)


@pytest.mark.parametrize("rows", [400, 20_000])
@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "hc1"}, {"cov_type": "hc3"}, {"cov_type": "hac", "lags": 2}]
)
def test_inference_equals_the_dense_fit(options, rows):
    X, y = problem(rows)
    Y = np.c_[y, y**2]
    fit, dense = lw.ols(X.tocsc(), Y, **options), lw.ols(X.toarray(), Y, **options)
    assert_allclose([fit.coef, fit.se], [dense.coef, dense.se], rtol=1e-10)
    # An end near zero is a cancelled difference, so each is measured in its interval's width.
    found, expected = fit.interval(X), dense.interval(X.toarray())
    assert_allclose((found - expected) / np.diff(expected), 0, atol=1e-12)
    assert_allclose(dense.residuals(X, Y), Y - fit.predict(X.toarray()), atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"folds": 4}, {"standardize": True}])
@pytest.mark.parametrize("shape", [(400, 30), (40, 90)])
def test_ridge_chooses_the_dense_alpha(shape, options):
    X, y = problem(*shape)
    fit, dense = lw.ridge(X, y, **options), lw.ridge(X.toarray(), y, **options)
    assert_allclose(fit.predict(X), dense.predict(X), rtol=1e-4)


def test_one_hot_columns_and_an_intercept_get_minimum_norm():
    X, y = problem(60, 2)
    X = sparse.hstack(
        [sparse.csr_array(np.eye(4)[np.arange(60) % 4]), X, sparse.csr_array((60, 1))]
    )
    with pytest.warns(lw.FitWarning, match="collinear"):
        assert_allclose(lw.ols(X, y).coef, exact.minimum_norm(X.toarray(), y), atol=1e-13)


def test_gaps_duplicates_update_and_untouched_input():
    X, y = problem()
    X.data[5] = np.nan
    doubled = sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr))
    with pytest.raises(lw.InputError, match="is missing"):
        lw.ols(X, y)
    fit = lw.ols(doubled, y, missing="drop").update(X, y)
    assert_allclose(fit.coef, lw.ols(X.toarray(), y, missing="drop").coef)
    assert doubled.nnz == 2 * X.nnz and np.isnan(fit.predict(X)).sum() == 1


@pytest.mark.parametrize("estimator", [lw.bayes, lw.pcr, lw.tls, lw.lad])
def test_other_estimators_say_that_they_cannot(estimator):
    with pytest.raises(lw.InputError, match="cannot take sparse"):
        estimator(*problem())


@pytest.fixture
def by_iteration(monkeypatch):
    monkeypatch.setattr(iterative, "MOST_FACTORED", 10)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("alpha", [0, 0.01, 10])
@pytest.mark.parametrize("shape", [(9000, 60), (100, 300)])
@pytest.mark.parametrize("duplicated", [False, True])
def test_iteration_gives_the_digits_that_it_reports(
    by_iteration, shape, alpha, duplicated, tmp_path
):
    X, y = problem(*shape)
    X = sparse.hstack([X * np.geomspace(0.2, 5, shape[1]), X[:, [0] * duplicated]]).tocsr()
    estimator, options = (lw.ridge, {"alpha": alpha}) if alpha else (lw.ols, {})
    options["weights"] = np.linspace(0, 2, len(y))
    fit, dense = estimator(X, y, **options), estimator(X.toarray(), y, **options)
    error = np.abs(fit.slopes - dense.slopes).max() / np.abs(dense.slopes).max()
    assert 8 <= fit.digits <= 1 - np.log10(error)
    assert_allclose([fit.intercept, fit.r2], [dense.intercept, dense.r2], rtol=1e-7)
    fit.save(tmp_path / "model.json")
    assert_array_equal(lw.load(tmp_path / "model.json").predict(X), fit.predict(X))
    assert "iteratively" in str(fit)


def test_iteration_chooses_alpha_by_folds(by_iteration):
    X, y = problem(300, 100)
    fit, dense = lw.ridge(X, y), lw.ridge(X.toarray(), y, folds=5)
    achieved = lw.ridge(X.toarray(), y, alpha=fit.alpha, folds=5).path.scores
    assert_allclose(achieved, dense.path.scores.min(), rtol=5e-3)
    listed = lw.ridge(X, y, alpha=[0.01, 1, 100])
    assert_allclose(
        listed.path.scores,
        lw.ridge(X.toarray(), y, alpha=[0.01, 1, 100], folds=5).path.scores,
        rtol=1e-3,
    )


def test_iteration_that_cannot_converge_raises(by_iteration):
    X, y = exact.conditioned(0, 300, 100, 1e7)
    with pytest.raises(lw.InputError, match="did not converge"):
        lw.ols(sparse.csr_array(X), y)


def test_a_large_matrix_is_never_made_dense():
    X, y = problem(50_000, 50_000, 2e-4)
    tracemalloc.start()
    fit = lw.ridge(X, y, alpha=1)
    residuals, peak = fit.residuals(X, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert_allclose(X.T @ residuals, fit.slopes, atol=1e-7)


def test_a_large_category_equals_demeaning_within_its_levels():
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": random.integers(0, 600, 30_000), "x": 1e9 + random.normal(size=30_000)}
    )
    data["y"] = data.x % 1 + np.sin(data.g) + random.normal(size=30_000)
    data.loc[3, "x"] = np.nan
    fit, complete = (
        lw.ols("y ~ x + C(g)", data, cov_type="hc0"),
        data.dropna().assign(x=lambda d: d.x - 1e9),
    )
    within = complete[["x", "y"]] - complete.groupby("g").transform("mean")
    plain = lw.ols("y ~ 0 + x", within, cov_type="hc0")
    assert_allclose([fit["x"], fit.se[1], fit.rss], [plain["x"], *plain.se, plain.rss], rtol=1e-9)


def levels_and_a_column():
    random, rows = np.random.default_rng(0), np.arange(12_600)
    levels, extra = sparse.csr_array((np.ones(12_600), (rows, rows % 4200))), random.random(12_600)
    y = levels @ random.normal(size=4200) + extra + random.normal(size=12_600)
    return levels, extra[:, None], y


@pytest.mark.filterwarnings("ignore:The columns are collinear")
@pytest.mark.parametrize("unit", [1e-8, 1e5, 1e12])
def test_least_norm_ignores_the_unit_of_an_independent_column(unit):
    levels, extra, y = levels_and_a_column()
    fit = lw.ols(sparse.hstack([levels, unit * extra]), y)
    x, z = extra.reshape(3, -1), y.reshape(3, -1)
    slope = ((x - x.mean(0)) * z).sum() / ((x - x.mean(0)) ** 2).sum()
    effects = (z - slope * x).mean(0)
    assert_allclose(fit.slopes[:-1], effects - effects.mean(), atol=1e-7)
    assert_allclose(fit.slopes[-1] * unit, slope, rtol=1e-7)


def test_one_large_column_does_not_end_the_search_for_alpha():
    levels, extra, y = levels_and_a_column()
    fits = [lw.ridge(sparse.hstack([levels, unit * extra]), y) for unit in (1, 1e5)]
    # Close but not equal, as only the small column feels the penalty.
    assert_allclose(fits[0].alpha, fits[1].alpha, rtol=1e-2)


def test_iterative_fit_of_odd_columns():
    levels, extra, y = levels_and_a_column()
    fit = lw.ridge(sparse.hstack([levels, np.where(extra > 0.5, 0.3, 0.1 + 0.2)]), y, alpha=1e-3)
    assert fit.slopes[-1] == 0
    with pytest.raises(lw.InputError, match="Rescale"):
        lw.ridge(sparse.hstack([levels, 1e200 * extra]), y, alpha=1)
    with pytest.raises(lw.InputError, match="not known"):
        fit.plot(kind="no such plot")


@pytest.mark.parametrize("options", [{"cov_type": "hc1"}, {"cov_type": "hc3"}, {"cluster": "c"}])
def test_robust_errors_of_a_large_category_equal_those_of_its_dummies(options):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.r_[400, np.arange(1999) % 320], "c": np.arange(2000) % 37})
    data = data.assign(x=1e6 + random.normal(size=2000), y=random.normal(size=2000))
    data["w"] = random.uniform(1, 3, 2000)
    dummies = np.c_[data.x, pd.get_dummies(data.g, drop_first=True, dtype=float)]
    own = {"cluster": data.c} if "cluster" in options else options
    fit = lw.ols("y ~ x + C(g)", data, weights="w", **options)
    dense = lw.ols(dummies, data.y, weights=data.w, **own)
    assert_allclose(fit.se, dense.se, rtol=1e-8)
    assert_allclose(
        fit.diagnose(data).leverage, dense.diagnose(dummies, data.y, weights=data.w).leverage
    )


def test_an_iterative_fit_says_that_it_has_no_intervals(by_iteration):
    X, y = problem()
    with pytest.raises(lw.InputError, match="too many sparse columns"):
        lw.ols(X, y).interval(X)


def test_an_empty_column_is_refused_by_iteration_as_it_is_by_a_factor(monkeypatch):
    X, y = problem()
    X = sparse.hstack([X, sparse.csr_array((400, 1))], "csr")
    for most in (100, 10):
        monkeypatch.setattr(iterative, "MOST_FACTORED", most)
        with pytest.raises(lw.InputError, match="onstant or collinear"):
            lw.ols(X, y, collinear="raise")


def test_a_fit_of_a_frame_takes_sparse_rows_by_position():
    X, y = problem(60, 4, 0.5)
    fit = lw.ols(pd.DataFrame(X[:30].toarray(), columns=list("abcd")), y[:30])
    assert_allclose(fit.predict(X), fit.intercept + X @ fit.slopes)
    assert_allclose(fit.update(X[30:], y[30:]).coef, exact.least_squares(X.toarray(), y)[0])


def test_targets_keep_their_names_and_are_matched_by_them(tmp_path):
    X, y = problem(60, 4, 0.5)
    Y = pd.DataFrame({"a": y, "b": y**2})
    lw.ols(X[:30], Y[:30]).save(tmp_path / "first.json")
    fit = lw.load(tmp_path / "first.json").update(X[30:], Y[30:][["b", "a"]])
    assert list(fit.targets) == ["a", "b"]
    assert_allclose(fit.coef, np.linalg.lstsq(np.c_[np.ones(60), X.toarray()], Y)[0])
    with pytest.raises(lw.InputError, match="X is a list_iterator"):
        fit.predict(iter([X]))
