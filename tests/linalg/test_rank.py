from functools import partial

import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


def deficient(*arguments, **options):
    with pytest.warns(lw.FitWarning, match="collinear") as caught:
        fit = lw.ols(*arguments, **options)
    assert len(caught) == 1 and caught[0].filename == __file__
    return fit


@pytest.mark.parametrize(
    "units", [[1, 1, 1, 1, 1], [2**-30, 2**30, 1, 2**20, 2**30], [2**30, 1, 2**-30, 1, 1]]
)
@pytest.mark.parametrize("cov_type", [None, "hc3"])
def test_duplicate_gets_minimum_norm_and_others_keep_their_errors(units, cov_type):
    X, y = exact.ordinary(rows=40)
    doubled = np.c_[X, X[:, 0]] * units
    fit, reduced = (
        deficient(doubled, y, cov_type=cov_type),
        lw.ols(doubled[:, :4], y, cov_type=cov_type),
    )
    assert exact.error(fit.coef, exact.minimum_norm(doubled, y), doubled, y) < 1e-13
    assert fit.aliased == ["x0", "x4"] and fit.rank == 5 and fit.df_resid == 35
    assert np.isnan(fit.se[[1, 5]]).all() and np.isnan(fit.cov[1]).all()
    assert_allclose(fit.se[[0, 2, 3, 4]], reduced.se[[0, 2, 3, 4]], rtol=1e-10)
    assert_allclose(fit.interval(doubled), reduced.interval(doubled[:, :4]), rtol=1e-9)


@pytest.mark.parametrize("unit", [1, 2.0**30, 2.0**-30])
@pytest.mark.parametrize("trace", [0, 1e-9])
def test_many_dummies_and_copies_in_mixed_units(trace, unit):
    X, y = exact.ordinary(rows=100, columns=3)
    row, copy = np.arange(100), X[:, 0] + trace * X[:, 2]
    X = np.c_[np.eye(60)[row % 60], np.eye(7)[row % 7], X[:, :2], unit * copy]
    with pytest.warns(lw.FitWarning):
        fit = lw.ols(X, y)
    assert fit.rank == 68 + (trace > 0)
    assert exact.error(fit.coef, exact.minimum_norm(X, y), X, y) < max(
        10 ** (1 - fit.digits), 1e-12
    )
    assert fit.digits > (5 if trace else 11)


def test_all_dummies_and_an_intercept():
    X, y = exact.ordinary(rows=30, columns=1)
    design = np.c_[np.eye(3)[np.arange(30) % 3], X]
    fit = deficient(design, y)
    assert_allclose(fit.coef, exact.minimum_norm(design, y), rtol=1e-12)
    assert fit.aliased == ["Intercept", "x0", "x1", "x2"]
    reduced = lw.ols(design[:, 1:], y)
    assert_allclose(fit.test("x1 = x0").statistic, reduced.test("x0").statistic)
    assert np.isnan(fit.test("x1").pvalue) and np.isnan(fit.interval([[0, 0, 0, 1.0]])).all()


@pytest.mark.parametrize("rows", [30, 100_000])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e9), ("f4", 0), ("f4", 300)])
@pytest.mark.parametrize("unit", [1, 1e-12, 1e20])
def test_rounded_sum_is_a_dependence(rows, dtype, offset, unit):
    X, y = exact.ordinary(rows=rows, columns=3)
    X = ((X + offset) * unit).astype(dtype)
    fit = deficient(np.c_[X, X[:, 0] + X[:, 1]], y)
    assert fit.aliased == ["x0", "x1", "x3"]
    assert_allclose(fit.r2, lw.ols(X, y).r2, rtol=1e-4)


@pytest.mark.parametrize("wobble", [0, 1])
@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 200)])
def test_constant_column_gets_no_slope(wobble, weights):
    X, y = exact.ordinary()
    constant = 0.1 + wobble * np.spacing(0.1) * (np.arange(200) % 2)
    fit, plain = deficient(np.c_[X, constant], y, weights=weights), lw.ols(X, y, weights=weights)
    assert fit["x4"] == 0 and fit.aliased == ["x4"] and np.isnan(fit.test("x4").pvalue)
    assert_allclose([fit.coef[:5], fit.se[:5]], [plain.coef, plain.se], rtol=1e-12)


@pytest.mark.parametrize("shape", [(1, 3), (5, 9), (12, 60)])
@pytest.mark.parametrize("large", [1, 1e9])
def test_more_columns_than_rows(shape, large):
    X, y = exact.ordinary(7, *shape)
    X[:, 1] *= large
    fit, coef = deficient(X, y), exact.minimum_norm(X, y) if len(y) > 1 else np.r_[y, 0, 0, 0]
    assert_allclose(
        fit.coef * np.r_[1, 1, large, [1] * (shape[1] - 2)],
        coef * np.r_[1, 1, large, [1] * (shape[1] - 2)],
        atol=1e-11,
    )
    assert fit.df_resid == 0 and fit.rss == 0 and np.isnan(fit.se).all() and np.isnan(fit.scale)


@pytest.mark.parametrize("repeated", [0, 5])
@pytest.mark.parametrize("intercept", [True, False])
def test_large_wide_problem_matches_the_pseudo_inverse(repeated, intercept):
    X, y = exact.ordinary(8, 100, 3000)
    X[:repeated] = X[50 : 50 + repeated]
    weights = np.r_[np.linspace(0.5, 2, 99), 0]
    fit = deficient(X, y, weights=weights, intercept=intercept)
    rows = np.c_[X, y] - intercept * np.average(np.c_[X, y], 0, weights)
    rows *= np.sqrt(weights)[:, None]
    assert_allclose(fit.slopes, np.linalg.pinv(rows[:, :-1], 1e-10) @ rows[:, -1], atol=1e-11)
    assert fit.rank == 99 - repeated
    with pytest.raises(lw.InputError, match="more columns than rows"):
        fit.update(X, y, weights=weights)


def test_drop_removes_later_columns():
    X, y = exact.ordinary()
    design = np.c_[X[:, :2], X[:, 0] - 1e6 * X[:, 1], X[:, 2:], X[:, 2]]
    fit, plain = lw.ols(design, y, collinear="drop"), lw.ols(X, y)
    assert fit.aliased == ["x2", "x5"] and np.isnan(fit.coef[[3, 6]]).all()
    kept = [0, 1, 2, 4, 5]
    assert_allclose([fit.coef[kept], fit.se[kept]], [plain.coef, plain.se], rtol=1e-11)
    assert_allclose(fit.interval(design), plain.interval(X))


def test_raise_names_the_columns():
    X, y = exact.ordinary()
    with pytest.raises(lw.InputError, match="'x2', 'x4'"):
        lw.ols(np.c_[X, 3 * X[:, 2]], y, collinear="raise")


def test_dependence_among_nearly_dependent_columns():
    X, y = exact.conditioned(9, 60, 5, 1e7)
    fit = deficient(np.c_[X, 1024 * X[:, 1]], y)
    assert fit.aliased == ["x1", "x5"]
    assert_allclose(fit.rss, lw.ols(X, y).rss)


def test_update_can_restore_full_rank():
    X, y = exact.ordinary()
    assert_allclose(deficient(X[:2], y[:2]).update(X[2:], y[2:]).se, lw.ols(X, y).se)


@pytest.mark.parametrize("power", [5, 15, 30])
def test_large_columns_that_depend_on_each_other_and_on_small_ones(power):
    X, y = exact.ordinary(rows=40, columns=2)
    u, v = np.round(10 * X.T)
    design = np.c_[u, v, u + v, 3 * (u + v)] * 2.0 ** (power * np.array([-1, -1, 1, 1]))
    assert exact.error(deficient(design, y).coef, exact.minimum_norm(design, y), design, y) < 1e-12


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1000), ("f4", 0)])
@pytest.mark.parametrize(
    "terms",
    [
        "center(a) + center(b) + center(s)",
        "scale(a) + b + I(s - 2000)",
        "a + b + s + I(a^2) + I(b^2) + I(s^3)",
    ],
)
def test_rounded_sum_is_a_dependence_through_any_term(terms, dtype, offset):
    X, y = exact.ordinary(rows=40, columns=2)
    a, b = (X.T + offset).astype(dtype)
    assert len(deficient(f"y ~ {terms}", {"a": a, "b": b, "s": a + b, "y": y}).aliased) >= 3


def test_powers_of_a_narrow_float32_column_are_independent():
    x = np.linspace(1000, 1001, 50, dtype=np.float32)
    assert lw.ols("y ~ x + I(x^2)", {"x": x, "y": np.sin(3 * x)}).rank == 3


def test_no_interval_where_a_constant_column_moves():
    X, y = exact.ordinary(columns=1)
    intervals = deficient(np.c_[X, np.ones(200)], y).interval([[0, 1], [0, 500]])
    assert np.isnan(intervals).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("estimator", [lw.ols, lw.lad])
def test_a_column_that_varies_only_in_its_last_bits_warns(estimator):
    x, y = np.random.default_rng(1).normal(size=(2, 200))
    with pytest.warns(lw.FitWarning, match="last few bits"):
        estimator((x + 0.1) - x, y)


@pytest.mark.parametrize("columns", [5, 25])
def test_minimum_norm_of_several_dependences_in_wild_units(columns):
    for seed in range(30):
        random = np.random.default_rng(seed)
        whole = random.integers(-99, 99, (20, columns))
        X = whole * 2.0 ** random.integers(-40, 40, columns)
        X, y = np.c_[X, 4 * X[:, 0], X[:, 1] / 8], whole.sum(axis=1) + random.normal(size=20)
        with pytest.warns(lw.FitWarning):
            assert exact.error(lw.ols(X, y).coef, exact.minimum_norm(X, y), X, y) < 1e-12


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("seed", [0, 1, 42])
def test_wide_noise_leaves_every_slope_undetermined_whatever_its_seed(seed):
    X = np.random.default_rng(seed).standard_normal((150, 500))
    assert len(lw.ols(X, np.arange(150), intercept=False).aliased) == 500


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_a_determined_slope_of_wide_data_has_its_error_from_known_noise():
    X, y = exact.ordinary(3, 150, 500)
    X[0] = 0.0
    X[0, 0] = 4.0  # This row alone gives the first slope.
    fit = lw.ols(X, y, sigma=2.0, intercept=False)
    assert_allclose([fit.coef[0], fit.se[0]], [y[0] / 4, 2 / 4], rtol=1e-9)
    assert np.isnan(fit.se[1:]).all()


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_centred_wide_data_determines_the_intercept():
    X, y = exact.ordinary(4, 150, 500)
    assert "Intercept" in lw.ols(X, y).aliased
    fit = lw.ols(X - X.mean(axis=0), y, sigma=3.0)
    assert "Intercept" not in fit.aliased
    assert_allclose([fit.coef[0], fit.se[0]], [y.mean(), 3 / np.sqrt(150)], rtol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.bayes, lw.pls, lw.pcr, lw.tls, lw.lasso])
def test_a_column_whose_norm_overflows_is_refused_by_name(call):
    """Rasters mark their gaps with the least float."""
    random = np.random.default_rng(0)
    data = {name: random.normal(size=200) for name in "abcy"}
    marked = np.where(np.arange(200) % 20 == 7, np.finfo(float).min, data["b"])
    for name in "by" if call in (lw.bayes, lw.pls, lw.pcr) else "b":
        with pytest.raises(lw.InputError, match=f"values of '{name}' are too near the limits"):
            call("y ~ a + b + c", data | {name: marked})


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize(
    "call", [lw.ols, partial(lw.ols, ar=1), lw.robust, lw.lad, lw.pls, lw.bayes]
)
def test_a_slope_that_float64_cannot_hold_is_refused_by_name(call, unit):
    a, b, y = np.random.default_rng(0).normal(size=(3, 200))
    with pytest.raises(lw.InputError, match="'b' and the response differ so much"):
        call("y ~ a + b", {"a": a, "b": b * unit, "y": y / unit})
