"""Fits with fixed effects equal the regression on their dummies, and fixest's figures."""

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import dummies, dummy_regression, movers, panel, without_singletons

import leastwise as lw
from leastwise.linalg.effects import dummies as routes
from leastwise.linalg.effects import schur

DATA = panel()
EFFECTS = [
    "firm",
    "name + year",
    "firm + year + worker",
    "firm + state:year",
    "worker[t] + year",
    "firm[t] + year + worker",
    "firm + worker[t, w]",
    "worker + state:year + year",
]


@pytest.fixture(params=["factored", "iterated", "preconditioned"])
def route(request, monkeypatch):
    if request.param != "factored":
        monkeypatch.setattr(routes, "MOST_FACTORED", 0)
    if request.param == "preconditioned":
        monkeypatch.setattr(schur, "_DIAGONAL_STEPS", 0)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", EFFECTS)
def test_equals_the_dummy_regression(effects, weights, route):
    fit, kept = (
        lw.ols(f"y ~ x + z | {effects}", DATA, weights=weights),
        without_singletons(DATA, effects),
    )
    slopes, fitted, rank = dummy_regression(kept, ["x", "z"], effects, weights)
    assert (fit.names, fit.nobs, fit.rank) == (["x", "z"], len(kept), rank)
    assert_allclose(fit.coef, slopes, rtol=1e-11)
    assert_allclose(fit.predict(kept), fitted, atol=1e-9)
    assert_allclose(fit.residuals(kept), kept.y - fitted, atol=1e-9)


# The errors of x and z from fixest 0.14's feols, with its default corrections.
@pytest.mark.parametrize(
    ("effects", "options", "errors"),
    [
        ("firm + year", {}, [0.0994486664322, 0.09329682909185]),
        ("firm + year", {"cov_type": "hc1"}, [0.1034220692755, 0.08957969150759]),
        ("firm", {"cluster": "firm"}, [0.1059800626822, 0.09297648967406]),
        ("firm + year", {"cluster": "name"}, [0.09979898871603, 0.07713831112385]),
        ("firm + year", {"cluster": "state"}, [0.0906798836375, 0.06064529295917]),
        ("firm + year", {"cluster": "worker"}, [0.09171896091219, 0.09726271756917]),
        ("firm + year", {"cluster": ["firm", "year"]}, [0.1246519781216, 0.07239133710178]),
        (
            "firm + year + worker",
            {"cluster": ["state", "worker"]},
            [0.07536470627754, 0.04895413898474],
        ),
        ("firm + state^year", {"cluster": "state"}, [0.1003591961293, 0.04837781666349]),
        ("state[t] + year", {"cluster": "state"}, [0.09255418526217, 0.0751265170481]),
        ("worker[t] + year", {"cluster": "state"}, [0.08998461982096, 0.08652852897521]),
        ("firm + year", {"cluster": "firm", "weights": "w"}, [0.1025268723093, 0.08080088725055]),
    ],
)
def test_errors_are_fixests(effects, options, errors):
    options = options | {"cov_type": "cr1"} if "cluster" in options else options
    assert_allclose(lw.ols(f"y ~ x + z | {effects}", DATA, **options).se, errors, rtol=1e-10)


def test_statistics_are_fixests():
    fit = lw.ols("y ~ x + z | firm + year", DATA)
    expected = [0.7848783426315, 0.6755376590214, 0.7099895745374]
    assert_allclose([fit.r2, fit.r2_within, fit.adjusted_r2], expected, rtol=1e-11)


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": "w"},
        {"cov_type": "hc0", "weights": "w"},
        {"cov_type": "hc1", "counts": "n"},
        {"cov_type": "hac", "lags": 3},
        {"cov_type": "hac"},
        {"cov_type": "hac", "lags": 2, "time": "year"},
    ],
)
def test_everything_equals_the_fit_with_categories_for_several_targets(options):
    fit = lw.ols("y + t ~ x + z + C(state) | worker + year", DATA, **options)
    full = lw.ols("y + t ~ x + z + C(state) + C(worker) + C(year)", DATA, **options)
    own = slice(1, 1 + len(fit.names))
    assert_allclose([fit.coef, fit.se], [full.coef[own], full.se[own]], rtol=1e-9)
    for name in ("nobs", "df_resid", "df_model", "r2", "scale", "loglik", "aic"):
        assert_allclose(getattr(fit, name), getattr(full, name), rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("options", [{}, {"cluster": "state", "cov_type": "cr1"}])
def test_counts_repeat_rows_so_that_none_of_those_is_a_singleton(options):
    data = DATA.assign(n=DATA.n - (DATA.year == 0))
    fit = lw.ols("y + t ~ x | firm + year", data, counts="n", **options)
    repeated = lw.ols("y + t ~ x | firm + year", data.loc[data.index.repeat(data.n)], **options)
    assert (fit.nobs, fit.df_resid) == (repeated.nobs, repeated.df_resid)
    assert_allclose([fit.coef, fit.se], [repeated.coef, repeated.se], rtol=1e-11)


def test_singletons_are_dropped_again_and_again():
    links = np.arange(1, 10)  # Each level of this chain has two rows, but for the last.
    chain = DATA[:9].assign(
        firm=1000 + (links + 1) // 2, year=np.where(links > 1, 9 + links // 2, 0)
    )
    data = pd.concat([without_singletons(DATA, "firm + year"), chain], ignore_index=True)
    data.loc[0, "x"] = np.nan
    fit = lw.ols("y ~ x | firm + year", data)
    dropped = len(data) - 1 - len(without_singletons(data[1:], "firm + year"))
    assert dropped >= 9 and fit.nobs == len(data) - 1 - dropped
    assert f"{dropped} singletons dropped" in str(fit) and "weight zero" not in str(fit)
    assert "1 row dropped for missing values (x: 1)" in str(fit)
    assert np.isnan(fit.predict(chain)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_regressor_that_the_effects_explain_to_rounding_is_named(offset, dtype, route):
    column = (offset + np.sin(DATA.firm) / 3 + np.cos(DATA.year) / 7).astype(dtype)
    data = DATA.assign(c=column, zero=0.0)
    fit, plain = (lw.ols(f"y ~ {t} | firm + year", data) for t in ("c + x + state + zero", "x"))
    assert fit.aliased == ["c", "state", "zero"] and "'c', 'state', 'zero'" in str(fit)
    assert np.isnan([fit["c"], fit["state"], fit.se[0]]).all() and fit.rank == plain.rank
    assert_allclose([fit["x"], fit.se[1]], [plain["x"], plain.se[0]], rtol=1e-11)
    assert_allclose(fit.predict(data), plain.predict(data), atol=1e-9)
    assert np.isnan(fit.predict(data.assign(state=data.state + 1))).all()


def test_regressors_that_differ_by_an_effect_are_collinear(route):
    data = DATA.assign(twin=DATA.x + 1e3 * np.sin(DATA.firm) + DATA.year / 3)
    fit = lw.ols("y ~ x + twin + z | firm + year", data, collinear="drop")
    plain = lw.ols("y ~ x + z | firm + year", data)
    assert fit.aliased == ["twin"]
    assert_allclose(fit.coef[[0, 2]], plain.coef, rtol=1e-9)
    assert_allclose(fit.predict(data), plain.predict(data), atol=1e-8)
    assert np.isnan(fit.predict(data.assign(twin=data.twin + 0.1))).all()


@pytest.mark.parametrize(("between", "apart"), [(0, 1), (1e6, 1), (1e10, 1), (1, 1e-7)])
def test_digits_are_honest_against_exact_arithmetic(between, apart, route):
    data = without_singletons(panel(rows=90), "firm + year")
    data = data.assign(x=data.x + between * (np.sin(data.year) + np.cos(data.firm)))
    data = data.assign(z=data.z if apart == 1 else data.x + apart * data.z, y=data.y + data.x)
    fit = lw.ols("y ~ x + z | firm + year", data, weights="w")
    design = np.c_[data[["x", "z"]], dummies(data, "firm + year")[:, :-1]]
    slopes = exact.least_squares(design, data.y.to_numpy(), data.w.to_numpy(), intercept=False)[0][
        :2
    ]
    error = np.abs(fit.coef / slopes - 1).max()
    assert error < (1e-13 if apart == 1 else 1e-8) and error < 10 ** (1 - fit.digits)


@pytest.mark.parametrize("effects", ["worker + firm", "worker + firm + year"])
def test_workers_who_seldom_move_in_any_units(effects, route):
    data = movers(120, 25, share=0.06)
    slopes, fitted, rank = dummy_regression(data, ["x"], effects)
    for unit in (1e-200, 1e-9, 1, 1e9, 1e200):
        fit = lw.ols(f"y ~ x | {effects}", data.assign(x=data.x * unit, y=data.y * unit))
        assert fit.rank == rank and fit.digits > 13
        assert_allclose(fit.coef, slopes, rtol=1e-11)
        assert_allclose(fit.predict(data.assign(x=data.x * unit)) / unit, fitted, atol=1e-9)


def test_a_long_chain_of_firms_leaves_residuals_that_sum_to_zero_in_each():
    data = movers(20_000, 3000, share=0.1)
    residuals = pd.Series(lw.ols("y ~ x | worker + firm", data).residuals(data))
    assert max(residuals.groupby(data[k]).sum().abs().max() for k in ("worker", "firm")) < 1e-8
    assert abs(residuals @ data.x) < 1e-5


def test_a_solve_that_fails_raises(monkeypatch):
    monkeypatch.setattr(routes, "MOST_FACTORED", 0)
    monkeypatch.setattr(schur, "_MOST_STEPS", 1)
    with pytest.raises(lw.InputError, match="could not be solved"):
        lw.ols("y ~ x | worker + firm + year", movers(300, 40))


def test_a_large_rank_that_is_not_proved_is_never_too_low_and_is_said(monkeypatch):
    data = DATA.assign(age=DATA.year - DATA.state)
    rank = dummy_regression(data, ["x"], "state + year + age")[2]
    assert lw.ols("y ~ x | state + year + age", data).rank == rank
    monkeypatch.setattr(routes, "MOST_FACTORED", 0)
    fit = lw.ols("y ~ x | state + year + age", data)
    assert fit.rank == rank + 1 and "slightly too large" in str(fit)


def test_slopes_in_timestamps_and_in_dates():
    data = DATA.assign(
        stamp=1.7e9 + DATA.year, day=pd.Timestamp("2020") + pd.to_timedelta(DATA.year, "D")
    )
    fits = [lw.ols(f"y ~ x | worker[{t}] + state", data) for t in ("year", "stamp", "day")]
    for fit in fits[1:]:
        assert_allclose([fit.coef, fit.se], [fits[0].coef, fits[0].se], rtol=1e-11)
        assert_allclose(fit.predict(data), fits[0].predict(data), atol=1e-9)


def test_ridge_leaves_the_effects_unpenalised_and_leaves_rows_out_exactly():
    data, alphas = DATA[:80], [0.5, 30.0]
    design = np.c_[data[["x", "z"]], dummies(data, "state + year")[:, :-1]]

    def solve(rows, alpha):
        penalty = np.diag(np.r_[alpha, alpha, np.zeros(design.shape[1] - 2)])
        return np.linalg.solve(
            design[rows].T @ design[rows] + penalty, design[rows].T @ data.y[rows]
        )

    fit = lw.ridge("y ~ x + z | state + year", data, alpha=30.0)
    assert_allclose(fit.predict(data), design @ solve(data.index >= 0, 30.0), atol=1e-11)
    misses = [
        [data.y[i] - design[i] @ solve(data.index != i, a) for i in data.index] for a in alphas
    ]
    with pytest.warns(lw.FitWarning, match="smallest"):
        path = lw.ridge("y ~ x + z | state + year", data, alpha=alphas).path
    assert_allclose(path.scores, np.square(misses).mean(axis=1), rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"sigma": "w"}])
def test_bayes_gives_the_effects_flat_priors(options):
    prior = lw.Prior({"x": 0.5, "z": 0}, sd={"x": 0.1, "z": 2})
    fit = lw.bayes("y ~ x + z | worker + year", DATA, prior=prior, **options)
    full = lw.bayes("y ~ x + z + C(worker) + C(year)", DATA, prior=prior, **options)
    assert_allclose([fit.coef, fit.se], [full.coef[1:3], full.se[1:3]], rtol=1e-7)
    assert_allclose([fit.df_resid, fit.scale], [full.df_resid, full.scale], rtol=1e-7)


def test_default_bayes_is_near_least_squares_where_the_signal_is_strong():
    fit, plain = (call("y ~ x + z + state | firm + year", DATA) for call in (lw.bayes, lw.ols))
    assert fit.nobs == plain.nobs and np.isnan(fit["state"])
    assert_allclose([fit.coef[:2], fit.se[:2]], [plain.coef[:2], plain.se[:2]], rtol=0.02)


@pytest.mark.parametrize("options", [{}, {"prior": lw.Prior(sd=1)}, {"sigma": "w"}])
def test_bayes_is_saved_with_its_effects(options, tmp_path):
    fit = lw.bayes("y ~ x + state | firm + year", DATA, **options)
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    assert str(loaded) == str(fit) and "Constant" not in str(fit)
    assert_allclose(loaded.predict(DATA), fit.predict(DATA), rtol=0)


def test_a_difference_of_larger_numbers_that_the_effects_explain_is_absorbed():
    markup = np.log(1e6 * DATA.w * (1 + DATA.firm / 400)) - np.log(1e6 * DATA.w)
    assert lw.ols("y ~ x + markup | firm", DATA.assign(markup=markup)).aliased == ["markup"]


def test_a_regressor_that_may_be_earlier_rounding_is_pointed_out():
    age = (DATA.year / 7 + DATA.firm / 3).astype(np.float32).astype(float)
    assert "a millionth of 'age'" in str(
        lw.ols("y ~ age | firm + year", DATA.assign(age=age)).notes
    )


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_slopes_whose_squares_are_out_of_range_are_refused(unit):
    with pytest.raises(lw.InputError, match="limits of float64"):
        lw.ols("y ~ x | worker[t]", DATA.assign(t=DATA.t * unit))


@pytest.mark.parametrize("others", ["", " + year"])
def test_a_cubic_trend_in_raw_years_is_that_in_centred_years(others, route):
    raw, centred = (
        DATA.assign(**{f"t{n}": (DATA.year + start) ** n for n in (1, 2, 3)})
        for start in (2010, -2)
    )
    fit, expected = (lw.ols(f"y ~ x | worker[t1, t2, t3]{others}", own) for own in (raw, centred))
    assert abs(fit["x"] / expected["x"] - 1) < min(1e-10, 10 ** (1 - fit.digits))
    assert fit.rank == expected.rank or route != "factored"
    assert_allclose(fit.predict(raw), expected.predict(centred), atol=1e-7)


@pytest.mark.parametrize("gap", [0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
def test_effects_that_nearly_repeat_each_other_are_solved_or_refused(gap):
    random = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(120), 6)
    x, y, apart = random.normal(size=(3, 120))
    data = pd.DataFrame({"firm": firm, "year": year, "s": year + gap * apart, "x": x + apart})
    data["y"] = y + data.x + apart
    if 0 < gap < 1e-4:
        with pytest.raises(lw.InputError, match="nearly repeat each other"):
            lw.ols("y ~ x | firm[s] + year", data)
        return
    dummies = lw.ols("y ~ x + C(firm) + C(firm):s + C(year)", data, collinear="drop")
    fit = lw.ols("y ~ x | firm[s] + year", data)
    assert_allclose([fit["x"], fit.df_resid], [dummies["x"], dummies.df_resid], rtol=1e-10)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}, {"cluster": np.arange(60) % 7}])
def test_effects_with_more_levels_than_rows_leave_no_degrees_of_freedom(options, monkeypatch):
    monkeypatch.setattr(routes, "MOST_FACTORED", 0)
    random = np.random.default_rng(0)
    pairs = [random.permutation(60) // 2 for _ in range(3)]
    fit = lw.ols(*random.normal(size=(2, 60)), absorb=pairs, **options)
    assert fit.df_resid == 0 and np.isnan(fit.se).all()
