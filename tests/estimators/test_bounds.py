"""Bounds on the slopes of least squares and ridge."""

import itertools
import subprocess
import sys

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optimality import worst_urge
from scipy import optimize, sparse

import leastwise as lw

POSITIVE = (0, None)


def frame(rows=120):
    """Of the slopes of a, b and c, that of b would be negative."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(rows, 3)) + 2, columns=list("abc"))
    firm = np.arange(rows) % 12
    y = 1 + data.a - data.b + 2 * data.c + np.sin(firm) + random.normal(size=rows)
    return data.assign(y=y, firm=firm, w=random.uniform(0.5, 2, rows))


@given(st.integers(0, 999), st.integers(20, 300), st.integers(1, 15), st.booleans())
def test_boxes_equal_scipys(seed, rows, columns, intercept):
    X, y = exact.ordinary(seed, rows, columns)
    low = np.resize([0, -np.inf, 0.25, -1], columns)
    high = np.resize([np.inf, 0.5, 0.5, np.inf, 1], columns)
    ones = np.ones((rows, int(intercept)))
    ends = np.r_[[-np.inf] * intercept, low], np.r_[[np.inf] * intercept, high]
    peer = optimize.lsq_linear(np.c_[ones, X], y, ends, "bvls", tol=1e-15, max_iter=1000)
    fit = lw.ols(X, y, bounds=(low, high), intercept=intercept)
    assert_allclose(fit.coef, peer.x, atol=1e-9)
    assert fit.at_bounds == [f"x{j}" for j in np.flatnonzero(peer.active_mask[intercept:])]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("condition", [1e3, 1e7, 1e10])
def test_nearly_dependent_columns_in_any_units_against_every_face(condition, seed):
    X, y = exact.conditioned(seed, 30, 5, condition, noise=1 / condition)
    X = X * [1e-9, 1, 1e9, 1, 1e3]
    best, right = np.inf, np.zeros(6)
    for free in map(np.flatnonzero, itertools.product([0, 1], repeat=5)):
        coef, rss, _ = exact.least_squares(X[:, free] if len(free) else X[:, :1], y)
        if len(free) and (coef[1:] > 0).all() and rss < best:
            best, right = rss, np.zeros(6)
            right[np.r_[0, 1 + free]] = coef
    fit = lw.ols(X, y, bounds=POSITIVE)
    assert_array_equal(fit.coef == 0, right == 0)
    assert exact.error(fit.coef, right, X, y) <= 10 * 10**-fit.digits <= 1e-11
    assert_allclose(fit.rss, best, rtol=1e-8)


def test_a_cubic_in_the_year_with_slack_bounds_is_the_plain_fit():
    year = np.arange(1950.0, 2021)
    X, y = np.c_[year, year**2, year**3], np.sin(year / 30)
    fit, plain = lw.ols(X, y, bounds=(-1e9, 1e9)), lw.ols(X, y)
    assert_allclose(fit.coef, plain.coef, rtol=1e-12)
    assert_allclose([*fit.se, fit.aic], [*plain.se, plain.aic], rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"sigma": "w"}, {"cov_type": "hc3", "weights": "w"}])
def test_the_free_terms_have_errors_from_all_the_columns(options):
    data = frame()
    fit = lw.ols("y ~ a + b + c", data, bounds={"b": (0.5, None), "a": (0, 9)}, **options)
    plain = lw.ols("y ~ a + c", data.assign(y=data.y - 0.5 * data.b), **options)
    assert_allclose(fit.coef[[0, 1, 3]], plain.coef, rtol=1e-9)
    assert_allclose([fit.df_resid, fit.aic], [plain.df_resid, plain.aic], rtol=1e-12)
    roots = 1 / data.w if "sigma" in options else data.w ** (0.5 * ("weights" in options))
    X = np.c_[np.ones(len(data)), data[list("abc")]] * roots.to_numpy()[:, None]
    images, noise = np.linalg.pinv(X), 1.0 if "sigma" in options else plain.scale
    if "cov_type" in options:
        noise = (fit.residuals(data) * roots / (1 - np.diag(X @ images))).to_numpy()
    cov = (images * noise) @ (images * noise).T
    assert_allclose(fit.se[[0, 1, 3]], np.sqrt(cov.diagonal())[[0, 1, 3]], rtol=1e-9)
    assert fit["b"] == 0.5
    assert np.isnan([fit.se[2], fit.test("b = 0").pvalue, fit.estimate("a + b").se]).all()
    statistic = (fit["a"] - fit["c"]) ** 2 / (cov[1, 1] + cov[3, 3] - 2 * cov[1, 3])
    assert_allclose(fit.test("a = c").statistic, statistic, rtol=1e-8)
    assert "At a bound: 'b'" in str(fit)


@pytest.mark.parametrize("options", [{"sigma": "w"}, {"cluster": "firm"}, {"cov_type": "hc1"}])
def test_errors_do_not_jump_as_a_slope_reaches_its_bound(options):
    plain = lw.ols("y ~ a + b + c", frame(), **options)
    fit = lw.ols("y ~ a + b + c", frame(), bounds={"b": (plain["b"] + 1e-11, None)}, **options)
    assert fit.at_bounds == ["b"]
    assert_allclose(fit.se[[0, 1, 3]], plain.se[[0, 1, 3]], rtol=1e-9)


@pytest.mark.parametrize("options", [{"sigma": 1.0}, {"cov_type": "hc0"}])
@pytest.mark.parametrize("inside", [0.01, 3.0])
def test_errors_add_the_shift_from_several_bounds_up_to_its_size_by_chance(inside, options):
    data = frame()
    plain = lw.ols("y ~ a + b + c", data, **options)
    bounds = {name: (plain[name] + inside, None) for name in "ab"}
    fit = lw.ols("y ~ a + b + c", data, bounds=bounds, **options)
    X, shift = np.c_[np.ones(len(data)), data[list("abc")]], fit.coef - plain.coef
    noise = np.ones(len(X)) if "sigma" in options else np.asarray(fit.residuals(data))
    moved = X @ shift
    share = min(1, np.square(moved * noise).sum() / (moved @ moved) ** 2)
    cov = (np.linalg.pinv(X) * noise**2) @ np.linalg.pinv(X).T + share * np.outer(shift, shift)
    assert (share == 1) == (inside < 1)
    assert_allclose(fit.cov[::3, ::3], cov[::3, ::3], rtol=1e-9)


def test_a_term_that_only_bounds_tell_from_others_has_no_error():
    data = frame().eval("d = a + b")
    fit = lw.ols("y ~ a + b + c + d", data, bounds={"b": POSITIVE, "d": POSITIVE})
    assert (fit.at_bounds, fit.aliased) == (["b", "d"], [])
    assert_array_equal(np.isnan(fit.se), [False, True, True, False, True])
    assert "only the bounds tell apart" in str(fit)


def test_an_exact_mixture_has_exact_zeros():
    X = np.random.default_rng(0).random((40, 12))
    shares = np.resize([0.1, 0, 0, 0.7], 12)
    fit = lw.ols(X, X @ shares, bounds=POSITIVE, intercept=False)
    assert_array_equal(fit.coef == 0, shares == 0)


def test_collinear_columns_are_named_or_refused():
    data = frame().eval("d = a")
    with pytest.warns(lw.FitWarning, match="Collinear and tied.*'a', 'd'"):
        fit = lw.ols("y ~ a + b + c + d", data, bounds=POSITIVE)
    plain = lw.ols("y ~ a + c", data)
    se = lw.ols("y ~ a + b + c", data, sigma=plain.scale).se[3]
    assert_allclose([fit["a"], fit["d"], fit.se[3]], [plain["a"] / 2] * 2 + [se])
    assert np.isnan([*fit.se[[1, 4]], *fit.predict(data.assign(d=0.0))]).all()
    assert fit.df_resid == plain.df_resid
    for collinear in "raise", "drop":
        with pytest.raises(lw.InputError, match="collinear"):
            lw.ols("y ~ a + d", data, bounds=POSITIVE, collinear=collinear)


def test_a_copy_takes_up_what_a_bound_withholds():
    data = frame().eval("d = c")
    with pytest.warns(lw.FitWarning, match="tied"):
        fit = lw.ols("y ~ a + c + d", data, bounds={"c": (0, 0.1)})
    assert_allclose(fit["c"] + fit["d"], lw.ols("y ~ a + c", data)["c"], rtol=1e-12)


@pytest.mark.parametrize("shape", [(30, 50), (2000, 4200)])
def test_wide_and_sparse_columns(shape):
    random = np.random.default_rng(0)
    X = sparse.random_array(shape, density=0.002 + 10 / shape[0], format="csr", rng=random)
    y = X[:, :5] @ np.ones(5) - X.sum(axis=1) + 0.1 * random.normal(size=shape[0])
    y[: shape[0] // 3] = 3.0
    fit = lw.ols(X, y, bounds=POSITIVE, intercept=False)
    assert fit.slopes.any()
    assert worst_urge(X, y, fit, bounds=(0, np.inf)) < 1e-13


def test_several_targets_updates_and_other_sources(tmp_path):
    data = frame()
    X, Y = data[list("abc")].to_numpy(), np.c_[data.y, -data.y]
    fit = lw.ols(X, Y, bounds=POSITIVE)
    assert fit.at_bounds == [["x1"], ["x0", "x2"]]
    for t in range(2):
        own = lw.ols(X[:50], Y[:50, t], bounds=POSITIVE).update(X[50:], Y[50:, t])
        assert_allclose([*own.coef, own.aic], [*fit.coef[:, t], fit.aic[t]], rtol=1e-11)
    data.to_csv(tmp_path / "data.csv")
    for rows in tmp_path / "data.csv", dd.from_pandas(data, npartitions=3):
        assert_allclose(lw.ols("y ~ a + b + c", rows, bounds=POSITIVE).coef, fit.coef[:, 0])


def test_with_effects_and_by_group():
    data = frame()
    fit = lw.ols("y ~ a + b + c + I(2 * firm) | firm", data, bounds=POSITIVE)
    plain = lw.ols("y ~ a + c | firm", data)
    se = lw.ols("y ~ a + b + c | firm", data, sigma=plain.scale).se[::2]
    assert_allclose([fit.coef[:3:2], fit.se[:3:2]], [plain.coef, se], rtol=1e-9)
    assert fit.df_resid == plain.df_resid
    assert_allclose(fit.predict(data), plain.predict(data), rtol=1e-10)
    assert fit.at_bounds == ["b"]
    fits = lw.ols("y ~ a + b + c", data, bounds=POSITIVE, by="firm")
    own = lw.ols("y ~ a + b + c", data[data.firm == 3], bounds=POSITIVE)
    assert_allclose([fits.coef[3], fits.se[3]], [own.coef, own.se], rtol=1e-10)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(80, 6), (20, 50)])
def test_ridge_is_bounded_least_squares_on_more_rows(shape, standardize):
    X, y = exact.ordinary(0, *shape)
    fit = lw.ridge(X, y, bounds=POSITIVE, standardize=standardize)
    scales = X.std(axis=0) if standardize else np.ones(shape[1])
    rows = np.vstack([X - X.mean(axis=0), np.diag(np.sqrt(fit.alpha) * scales)])
    assert_allclose(fit.slopes, optimize.nnls(rows, np.r_[y - y.mean(), 0 * scales])[0], atol=1e-10)
    assert fit.alpha == fit.path.candidates[fit.path.scores.argmin()]


def test_ridge_with_slack_bounds_scores_as_ridge_does():
    X, y = exact.ordinary(rows=40, columns=20)
    options = {"alpha": [1e4, 10, 0.3, 1e-4], "folds": 4}
    fit, plain = lw.ridge(X, y, bounds=(-99, 99), **options), lw.ridge(X, y, **options)
    assert_allclose(fit.path.scores, plain.path.scores, rtol=1e-9)
    assert_allclose([*fit.coef, fit.df_model], [*plain.coef, plain.df_model], rtol=1e-10)


def test_saved_fits_open_in_a_new_process(tmp_path):
    fits = [call("y ~ a + b + c", frame(), bounds={"b": POSITIVE}) for call in (lw.ols, lw.ridge)]
    for n, fit in enumerate(fits):
        fit.save(tmp_path / f"{n}.json")
    code = "import leastwise as lw; print(lw.load('0.json'), lw.load('1.json'))"
    command = [sys.executable, "-X", "utf8", "-c", code]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert shown.stdout == f"{fits[0]} {fits[1]}\n", shown.stderr


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (0, "not a low and a high end"),
        ([(0, 1), (0, 1)], "not a low and a high end"),
        ((1, 0), "low end first"),
        ((np.inf, None), "low end first"),
        ((np.nan, None), "not a number"),
        (("0", None), "not a number"),
        (([0, 0, 0], None), "3 values for 2 slopes"),
        ({"Intercept": POSITIVE}, "always free"),
        ({"z": POSITIVE}, "not a term"),
        ({"a": ([0, 1], None)}, "one number"),
    ],
)
def test_bad_bounds_are_refused(bounds, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols("y ~ a + b", frame(), bounds=bounds)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("a + b + c", {}),
        ("a + b + c", {"sigma": 0.5}),
        ("a + b + c | firm", {}),
        ("a + b + c - 1", {}),
        ("a + b + c + I(2 * a) + I(0 * a + 1)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:Collinear and tied")
def test_each_of_several_targets_has_the_errors_of_its_own_fit(terms, options, tmp_path):
    data = frame().assign(z=lambda data: -data.y)
    lw.ols(f"y + z ~ {terms}", data, bounds=POSITIVE, **options).save(tmp_path / "both.json")
    both = lw.load(tmp_path / "both.json")
    for t, target in enumerate("yz"):
        own = lw.ols(f"{target} ~ {terms}", data, bounds=POSITIVE, **options)
        pd.testing.assert_frame_equal(both.table().loc[target], own.table(), rtol=1e-9)
        assert_allclose(both.cov[:, :, t], own.cov, rtol=1e-9)
    with pytest.raises(lw.InputError, match="one target at a time"):
        both.test("a = c")


def test_several_targets_keep_their_own_degrees_of_freedom_by_group():
    data = frame().assign(z=lambda data: -data.y)
    fits = lw.ols("y + z ~ a + b + c", data, bounds=POSITIVE, by="firm")
    own = lw.ols("y + z ~ a + b + c", data[data.firm == 3], bounds=POSITIVE)
    assert_allclose(fits.confint()[3], own.confint(), rtol=1e-9)


@pytest.mark.parametrize("constant", ["y", "b"])
def test_shares_of_a_constant_response_or_column(constant):
    data = frame().assign(**{constant: 3.0})
    fit = lw.ols("y ~ a + b + c", data, bounds=(0, 0.4), constraints="a + b + c = 1")
    X, y = (data[names].to_numpy() - data[names].to_numpy().mean(0) for names in ([*"abc"], "y"))
    pulls, slopes = X.T @ (y - X @ fit.slopes), fit.slopes
    assert slopes.sum() == pytest.approx(1, abs=1e-14) and 0 <= slopes.min() <= slopes.max() <= 0.4
    # No share can move to a slope that is pulled harder.
    assert pulls[slopes < 0.4].max() <= pulls[slopes > 0].min() + 1e-10


def test_a_series_of_bounds_goes_by_its_names():
    data, low = frame(), pd.Series({"b": 0.0, "a": -5.0})
    fit = lw.ols("y ~ a + b", data, bounds=(low, None))
    assert fit["b"] == 0 and fit.at_bounds == ["b"]
    with pytest.raises(lw.InputError, match="Name both"):
        lw.ols("y ~ a + b", data, bounds=(low, 1))


@pytest.mark.parametrize("decades", [3, 6])
@pytest.mark.parametrize("seed", range(8))
def test_shares_of_columns_in_very_different_units(seed, decades):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30, 10)) + random.normal(size=(30, 1))
    X *= 10 ** random.uniform(-decades, decades, 10)
    y = 1000 * X @ random.dirichlet(np.ones(10))
    total = " + ".join(f"x{j}" for j in range(10)) + " = 1"
    shares = lw.ols(X, y, bounds=(0, 0.3), constraints=total, intercept=False).coef
    pulls = X.T @ (y - X @ shares)
    assert shares.sum() == pytest.approx(1, abs=1e-14) and 0 <= shares.min() <= shares.max() <= 0.3
    assert (
        pulls[shares < 0.3].max() <= pulls[shares > 0].min() + 1e-9 * abs(pulls[shares > 0]).min()
    )
    with pytest.raises(lw.InputError, match="within the bounds"):
        lw.ols(X, y, bounds=(0, 0.099), constraints=total)


@pytest.mark.parametrize("options", [{"bounds": POSITIVE}, {"alpha": 1e-19}])
def test_an_update_of_nearly_dependent_columns_holds_the_slopes_that_one_fit_does(options):
    estimator = lw.lasso if "alpha" in options else lw.ols
    for seed in range(8):
        X, _ = exact.conditioned(seed, 30, 5, 1e8)
        y = X @ [0.5, 0, 0.3, 0, 0.2] + np.random.default_rng(seed).normal(size=30) * X.std() / 1e8
        updated = estimator(X[:20], y[:20], **options).update(X[20:], y[20:])
        assert_allclose(updated.slopes, estimator(X, y, **options).slopes, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_shares_of_noiseless_data_have_their_digits(seed):
    """The rounding of y decides which shares are zero, and the factor's own is larger."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(20, 4)) + 1e8 * random.normal(size=4)
    y = X @ [0.7, 0.3, 0, 0]
    A, b, faces = exact.matrix(X), exact.matrix(y[:, None]), []
    for free in ([1], [1, 2], [1, 3], [1, 2, 3]):  # The first share is one less the others.
        N, first = exact.matrix(np.eye(4)[:, free] - np.eye(4, 1)), exact.matrix(np.eye(4, 1))
        B = A * N
        shares = first + N * (B.transpose() * B).solve(B.transpose() * (b - A * first))
        if min(shares.entries()) >= 0:
            faces.append((sum(r * r for r in (b - A * shares).entries()), exact.floats(shares)))
    _, best = min(faces, key=lambda face: face[0])
    fit = lw.ols(X, y, bounds=POSITIVE, constraints="x0 + x1 + x2 + x3 = 1", intercept=False)
    assert_allclose(fit.coef, best.ravel(), rtol=0, atol=1e-15)
    assert fit.digits > 14
