"""The lasso and the elastic net: against scikit-learn, exact rationals and their own conditions."""

import pickle
import warnings

import exact
import numpy as np
import pandas as pd
import pytest
from flint import fmpq
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optimality import worst_urge
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

import leastwise as lw
from leastwise.linalg.bounded import faces, routes
from leastwise.support.threads import most_threads

TIGHT = {"tol": 1e-14, "max_iter": 10**6}


def problem(rows, columns, seed=0, correlation=0.5, density=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) * np.sqrt(1 - correlation)
    X += random.normal(size=(rows, 1)) * np.sqrt(correlation)
    X *= random.random(X.shape) < density
    slopes = np.array([3.0, -2.0, 1.0])
    return X, 1 + X[:, :3] @ slopes + random.normal(size=rows)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("shape", [(120, 15), (30, 200)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_given_alpha_equals_scikit_learns(shape, l1_ratio, intercept):
    (X, y), weights = problem(*shape), np.linspace(0.2, 3, shape[0])
    peer = linear_model.ElasticNet(0.15, l1_ratio=l1_ratio, fit_intercept=intercept, **TIGHT)
    peer.fit(X, y, weights)
    fit = lw.lasso(X, y, alpha=0.15, l1_ratio=l1_ratio, weights=weights, intercept=intercept)
    assert_allclose(fit.slopes, peer.coef_, atol=1e-9)
    assert_allclose(fit.intercept, peer.intercept_, atol=1e-9)
    assert fit.selected == [f"x{j}" for j in np.flatnonzero(peer.coef_)]
    assert_allclose(fit.rss, weights @ (y - fit.predict(X)) ** 2, rtol=1e-12)


@pytest.mark.parametrize(("condition", "alpha"), [(10, 2.0**-4), (1e4, 2.0**-24), (1e8, 2.0**-50)])
def test_digits_are_honest_against_rationals(condition, alpha):
    X, y = exact.conditioned(1, 64, 6, condition, noise=1e-3)
    fit = lw.lasso(X := X + 5, y, alpha=alpha)
    free = np.flatnonzero(fit.slopes)
    design, target = exact.matrix(exact.with_ones(X[:, free])), exact.matrix(y[:, None])
    kinks = exact.matrix(np.r_[0, np.sign(fit.slopes[free])][:, None] * 64 * alpha)
    coef = (design.transpose() * design).solve(design.transpose() * target - kinks)
    pulls = (exact.matrix(X).transpose() * (target - design * coef)).entries()
    assert max(map(abs, pulls)) <= fmpq(64) * exact.rational(alpha)
    right = np.zeros(7)
    right[np.r_[0, 1 + free]] = exact.floats(coef)[:, 0]
    assert_array_equal(np.sign(right), np.sign(fit.coef))
    assert exact.error(fit.coef, right, X, y) <= 10 * 10**-fit.digits <= 1e-11


@given(
    st.integers(0, 999),
    st.sampled_from([(8, 40), (40, 8), (60, 150), (300, 40)]),
    st.sampled_from([0, 0.9, 0.9999]),
    st.sampled_from([1.0, 1.0, 0.5]),
    st.floats(-6, 0),
    st.sampled_from([(-np.inf, np.inf), (0, np.inf), (-0.5, 1), (0.01, 2)]),
)
def test_every_fit_is_optimal(seed, shape, correlation, l1_ratio, exponent, bounds):
    X, y = problem(*shape, seed, correlation)
    fit = lw.lasso(X, y, alpha=10**exponent, l1_ratio=l1_ratio, bounds=bounds)
    assert worst_urge(X, y, fit, fit.alpha, l1_ratio, bounds) < 1e-12


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-2, 2.5), (0.01, np.inf)])
@pytest.mark.parametrize(("correlation", "l1_ratio"), [(0, 1.0), (0, 0.5), (0.9, 1.0)])
@pytest.mark.parametrize("alpha", [1e-3, 0.5])
def test_many_tall_columns_are_optimal_however_many_are_held(alpha, correlation, l1_ratio, bounds):
    X, y = problem(700, 150, correlation=correlation)
    X[:, 5], y = 1.0, y + X[:, 10:] @ np.resize([1.0, -1.0], 140)
    fit = lw.lasso(X, y, alpha=alpha, l1_ratio=l1_ratio, bounds=bounds)
    assert worst_urge(X, y, fit, alpha, l1_ratio, bounds) < 1e-13
    assert fit.digits > 12
    if l1_ratio == 1:
        free = (fit.slopes != 0) & (bounds[0] < fit.slopes) & (fit.slopes < bounds[1])
        assert fit.df_model == free.sum()


@pytest.mark.parametrize(
    ("shape", "l1_ratio", "form"),
    [
        ((150, 12), 1.0, np.asarray),
        ((150, 12), 0.5, sparse.csr_array),
        ((400, 140), 1.0, np.asarray),
        ((40, 300), 1.0, np.asarray),
        ((60, 600), 0.8, sparse.csr_array),
    ],
)
def test_cross_validation_equals_scikit_learns(shape, l1_ratio, form):
    X, y = problem(*shape, correlation=0.2, density=0.4)
    labels, alphas = np.arange(len(y)) % 5, np.geomspace(1.5, 0.02, 12)
    with warnings.catch_warnings(action="ignore", category=lw.FitWarning):
        fit = lw.lasso(form(X), y, alpha=alphas, l1_ratio=l1_ratio, folds=labels, rule="min")
    options = {"alphas": alphas, "l1_ratio": l1_ratio, **TIGHT}
    peer = linear_model.ElasticNetCV(cv=PredefinedSplit(labels), **options).fit(X, y)
    assert_allclose(fit.path.fold_scores, peer.mse_path_.T, rtol=1e-7)
    assert_allclose(fit.path.scores, peer.mse_path_.mean(axis=1), rtol=1e-7)
    assert fit.alpha == peer.alpha_
    assert_allclose(fit.slopes, peer.coef_, atol=1e-8)
    slopes = linear_model.enet_path(X - X.mean(axis=0), y - y.mean(), **options)[1].T
    assert_allclose(fit.path.slopes, slopes, atol=1e-8)
    assert_allclose(fit.path.intercepts, y.mean() - slopes @ X.mean(axis=0), atol=1e-8)


def test_a_long_tall_path_equals_scikit_learns_at_every_alpha():
    """Slopes are freed dozens at a time here, and the folds are read side by side."""
    X, y = problem(1500, 203, correlation=0.1)
    alphas, labels = np.geomspace(1, 1e-3, 17), np.arange(len(y)) % 3
    path = lw.lasso(X, y, alpha=alphas, folds=labels).path
    peer = linear_model.LassoCV(alphas=alphas, cv=PredefinedSplit(labels), **TIGHT).fit(X, y)
    assert_allclose(path.fold_scores, peer.mse_path_.T, rtol=1e-10)
    slopes = linear_model.lasso_path(X - X.mean(axis=0), y - y.mean(), alphas=alphas, **TIGHT)[1]
    assert_allclose(path.slopes, slopes.T, atol=1e-10)


def test_standardised_folds_use_their_own_scales():
    X, y = problem(60, 5)
    X, labels = X * [1, 100, 0.01, 1, 5], np.arange(60) % 3
    fit = lw.lasso(X, y, alpha=[9, 0.05, 1e-4], folds=labels, standardize=True, rule="1se")
    for fold, held in enumerate(labels == np.arange(3)[:, None]):
        scaled = X / X[~held].std(axis=0)
        peer = linear_model.Lasso(0.05, **TIGHT).fit(scaled[~held], y[~held])
        error = np.mean((y - peer.predict(scaled))[held] ** 2)
        assert_allclose(fit.path.fold_scores[fold, 1], error, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1e9, 1e-130])
@pytest.mark.parametrize("shape", [(100, 8), (30, 80)])
def test_the_units_of_y_and_offsets_do_not_matter(shape, unit):
    X, y = problem(*shape)
    X = np.round(X * 2**16) / 2**16
    fit, moved = lw.lasso(X, y), lw.lasso(X + 2**31, y * unit)
    assert_allclose(moved.alpha / unit, fit.alpha, rtol=1e-10)
    assert_allclose(moved.slopes / unit, fit.slopes, rtol=1e-9)


def test_the_path_reaches_a_column_in_tiny_units():
    X, y = problem(300, 3, correlation=0)
    fit = lw.lasso(X * [1e4, 1e-5, 1], y)
    assert_allclose(fit.slopes * [1e4, 1e-5, 1], [3, -2, 1], atol=0.2)


def test_the_path_goes_on_while_a_clean_signal_improves():
    X, y = problem(100, 6)
    fit = lw.lasso(X, X[:, 0] + 1e-5 * y)
    assert fit.alpha < 1e-5 * fit.path.candidates[0]


@pytest.mark.parametrize("options", [{}, {"bounds": (None, 0)}, {"unpenalized": "x0"}])
def test_the_path_starts_where_the_first_term_enters(options):
    X, y = problem(80, 6, correlation=0)
    first, always = lw.lasso(X, y, **options).path.candidates[0], "unpenalized" in options
    assert lw.lasso(X, y, alpha=first, **options).nonzero_slopes == always
    assert lw.lasso(X, y, alpha=first * (1 - 1e-9), **options).nonzero_slopes == always + 1


def test_a_constant_y_or_column_gets_no_slope():
    X, y = problem(50, 4)
    fit = lw.lasso(X, np.full(50, 0.1))
    assert fit.coef.tolist() == [0.1, 0, 0, 0, 0]
    X[:, 1] = 0.1
    fit = lw.lasso(X, y, alpha=0.01, standardize=True)
    assert (fit["x1"], fit.aliased) == (0, ["x1"])


def test_duplicates_share_a_slope_and_are_named():
    X, y = problem(80, 4)
    alone, fit = lw.lasso(X, y, alpha=0.1), lw.lasso(np.c_[X, -X[:, 0]], y, alpha=0.1)
    assert_allclose(fit.slopes, [alone["x0"] / 2, *alone.slopes[1:], -alone["x0"] / 2], rtol=1e-12)
    assert fit.aliased == ["x0", "x4"]
    assert "tied" in str(fit)
    assert fit.df_model == alone.df_model == len(alone.selected)
    assert lw.lasso(np.c_[X, 2 * X[:, 0]], y, alpha=0.1)["x0"] == 0  # The larger copy is cheaper.


@pytest.mark.parametrize("shape", [(80, 5), (20, 60)])
def test_no_l1_is_ridge_and_no_alpha_is_least_squares(shape):
    X, y = problem(*shape)
    fit, ridge = lw.lasso(X, y, alpha=0.3, l1_ratio=0), lw.ridge(X, y, alpha=0.3 * len(y))
    assert_allclose([*fit.coef, fit.df_model], [*ridge.coef, ridge.df_model], rtol=1e-10)
    with warnings.catch_warnings(action="ignore", category=lw.FitWarning):
        assert_allclose(lw.lasso(X, y, alpha=0).coef, lw.ols(X, y).coef, atol=1e-11)
    chosen = lw.lasso(X, y, l1_ratio=0)
    assert_allclose(chosen.coef, lw.ridge(X, y, alpha=chosen.alpha * len(y)).coef, rtol=1e-9)


def test_unpenalised_terms_are_as_if_projected_out():
    X, y = problem(90, 5)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, g=list("abc") * 30)
    fit = lw.lasso("y ~ .", data, alpha=0.4, unpenalized=["g", "x4"])
    free = np.c_[pd.get_dummies(data.g), X[:, 4]].astype(float)
    left = np.c_[X[:, :4], y] - free @ np.linalg.lstsq(free, np.c_[X[:, :4], y])[0]
    peer = linear_model.Lasso(0.4, **TIGHT).fit(left[:, :4], left[:, 4])
    assert_allclose([fit[f"x{j}"] for j in range(4)], peer.coef_, atol=1e-10)


def panel(firms, years, columns):
    X, y = problem(firms * years, columns, correlation=0)
    firm = np.arange(len(y)) // years
    return X + np.cos(firm)[:, None], y + 5 * np.cos(firm), firm


@pytest.mark.parametrize("columns", [6, 70])
def test_fixed_effects_are_unpenalised_dummies(columns):
    X, y, firm = panel(12, 5, columns)
    fit, dummies = lw.lasso(X, y, absorb=firm), np.c_[X, np.eye(12)[firm]]
    free = {"unpenalized": range(columns, columns + 12), "intercept": False}
    slow = lw.lasso(dummies, y, alpha=fit.alpha, **free)
    assert_allclose(fit.slopes, slow.slopes[:columns], atol=1e-11)
    assert_allclose([fit.df_resid, fit.rss], [slow.df_resid, slow.rss], rtol=1e-11)


def test_a_row_is_not_validated_on_its_own_mirror_image():
    X, _, firm = panel(60, 2, 50)
    fit = lw.lasso(X, np.random.default_rng(1).normal(size=120), absorb=firm)
    assert fit.path.scores[-1] > 2 * fit.path.scores[0]  # y is noise, and fitting it must not pay.
    assert "in one fold" in str(fit)


def test_by_group_and_with_an_offset():
    X, y, firm = panel(3, 40, 4)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, firm=firm)
    fits = lw.lasso("y ~ x0 + x1 + x2 + offset(x3)", data, by="firm")
    own = lw.lasso(X[firm == 1, :3], (y - X[:, 3])[firm == 1])
    assert_allclose([*fits.coef[1], fits[1].alpha], [*own.coef, own.alpha], rtol=1e-10)


def test_each_target_has_its_own_alpha():
    X, y = problem(100, 6)
    Y, alphas = np.c_[y, np.sin(50 * y)], np.geomspace(10, 1e-4, 20)
    fit = lw.lasso(X, Y, alpha=alphas)
    for t in range(2):
        own = lw.lasso(X, Y[:, t], alpha=alphas)
        assert (fit.alpha[t], fit.selected[t]) == (own.alpha, own.selected)
        assert_allclose(fit.coef[:, t], own.coef, rtol=1e-12)
        assert_allclose(fit.path.slopes[..., t], own.path.slopes, atol=1e-12)


def test_one_standard_error_picks_the_largest_alpha_within_it():
    fit = lw.lasso(*problem(100, 20), rule="1se")
    alphas, scores, se = fit.path[:3]
    assert fit.alpha == alphas[scores <= scores.min() + se[scores.argmin()]].max()
    assert fit.alpha > alphas[scores.argmin()]


def test_counts_are_repeated_rows_in_the_folds_too():
    (X, y), counts = problem(60, 5), np.arange(60) % 3 + 1
    labels, rows = np.arange(60) % 4, np.repeat(np.arange(60), counts)
    fit = lw.lasso(X, y, counts=counts, folds=labels)
    assert_allclose(fit.path.scores, lw.lasso(X[rows], y[rows], folds=labels[rows]).path.scores)


@pytest.mark.parametrize("seed", range(6))
def test_very_many_free_sparse_slopes_are_iterated_to_the_same_optimum(seed, monkeypatch, tmp_path):
    """Some columns are copies, one lies far from zero, and the free ones may outnumber the rows."""
    random, rows = np.random.default_rng(seed), [150, 900][seed % 2]
    X = sparse.random_array((rows, 600), density=0.02, format="csr", rng=random)
    X = sparse.hstack(
        [X * np.exp(random.normal(size=600)), X[:, :20], X[:, :20], 50 + random.random((rows, 1))]
    ).tocsr()
    y = X @ np.r_[random.normal(size=640), 0.1] + random.normal(size=rows)
    options = {"alpha": 1e-3, "l1_ratio": 0.5, "weights": 0.5 + random.random(rows)}
    options |= [{}, {"standardize": True}, {"bounds": (-0.5, None), "intercept": False}][seed // 2]
    factored = lw.lasso(X, y, **options)
    monkeypatch.setattr("leastwise.linalg.bounded.faces.MOST_FACTORED", 10)
    fit = lw.lasso(X, y, **options)
    assert fit.selected == factored.selected and fit.digits > 12
    assert_allclose(fit.coef, factored.coef, rtol=0, atol=1e-13 * np.abs(fit.coef).max())
    assert np.isnan(fit.df_model) and "no degrees of freedom" in str(fit)
    fit.save(tmp_path / "fit.json")
    assert str(lw.load(tmp_path / "fit.json")) == str(fit)


def test_many_sparse_columns_stay_sparse_and_the_path_ends_past_its_best():
    random = np.random.default_rng(0)
    X = sparse.random_array((600, 5000), density=0.03, format="csr", rng=random)
    y = X[:, :10] @ np.full(10, 8.0) + random.normal(size=600)
    fit = lw.lasso(X, y, folds=3)
    assert set(fit.selected) >= {f"x{j}" for j in range(10)}
    assert len(fit.path.candidates) < 100
    assert worst_urge(X, y, fit, fit.alpha) < 1e-13


@pytest.mark.parametrize(
    ("form", "l1_ratio", "bounds"),
    [
        (np.asarray, 0.0, None),
        (np.asarray, 0.0, (0, 0.02)),
        (np.asarray, 0.02, (-0.01, None)),
        (sparse.csr_array, 0.3, (-0.02, None)),
        (sparse.csr_array, 1.0, None),
    ],
)
@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_shortcuts_for_many_free_slopes_change_nothing(form, l1_ratio, bounds, monkeypatch):
    X, y = problem(40, 520, correlation=0.1, density=0.5)
    options = {"alpha": np.geomspace(5, 0.1, 8), "folds": 3, "l1_ratio": l1_ratio, "bounds": bounds}
    fits = []
    for many in 5, 10**6:
        monkeypatch.setattr(routes, "MANY_FREE", many)
        monkeypatch.setattr(faces, "MANY_FREE", many)
        fits.append(lw.lasso(form(X), y, **options))
    quick, plain = fits
    assert_allclose(quick.path.scores, plain.path.scores, rtol=1e-7)
    assert_allclose(quick.path.slopes, plain.path.slopes, atol=1e-6)
    assert_allclose([*quick.coef, quick.df_model], [*plain.coef, plain.df_model], rtol=1e-10)
    assert min(quick.digits, plain.digits) > 12


def test_threads_do_not_change_a_bit():
    X, y = problem(60, 400)
    with most_threads.set(1):
        alone = lw.lasso(X, y)
    fit = lw.lasso(X, y)
    assert_array_equal([*fit.coef, *fit.path.scores], [*alone.coef, *alone.path.scores])


@pytest.mark.parametrize("targets", [(), (2,)])
def test_saving_pickling_plotting_and_comparing(targets, tmp_path):
    X, y = problem(70, 5)
    y = np.c_[y, y**2] if targets else y
    fit = lw.lasso(X, y, l1_ratio=0.9, bounds={"x0": (0, 2)}, unpenalized=[4])
    fit.save(tmp_path / "model.json")
    for copy in lw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert (str(copy), copy.selected, copy.rank) == (str(fit), fit.selected, 6)
        assert_array_equal(copy.path.slopes, fit.path.slopes)
    curves = fit.plot(kind="path").axes[1].lines
    assert_allclose(
        curves[0].get_ydata()[::-1], fit.path.scores.reshape(-1, *targets or (1,))[:, 0]
    )
    if not targets:
        assert "x4" in str(lw.compare(fit, lw.ols(X, y)))


def test_the_edge_of_a_list_warns():
    with pytest.warns(lw.FitWarning, match="smallest of those given"):
        lw.lasso(*problem(80, 4), alpha=[1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 1.5}, "from 0 to 1"),
        ({"alpha": -1}, "zero or more"),
        ({"alpha": 1, "rule": "1se"}, "only when alpha is chosen"),
        ({"alpha": 1, "seed": 1}, "only when `folds`"),
        ({"unpenalized": "x9"}, "not a term"),
        ({"unpenalized": [3]}, "position 3"),
        ({"unpenalized": [True, False, True]}, "names, or by their positions"),
        ({"cluster": 1}, "no option"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.lasso(*problem(30, 3), **options)


def test_a_column_that_varies_only_in_its_last_bit_costs_a_validated_fit_no_digits():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 140))
    y = X.sum(axis=1) + random.normal(size=1500)
    X[:, 1] = 0.1 + (X[:, 1] > 0) * 1.4e-17
    fit = lw.lasso(X, y, alpha=[0, 1e-7, 10], folds=3)
    others = lw.lasso(np.delete(X, 1, axis=1), y, alpha=fit.alpha)
    assert_allclose(fit.slopes, np.insert(others.slopes, 1, 0), rtol=1e-12)
    assert fit.digits > 13
