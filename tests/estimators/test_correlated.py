"""Correlated noise against statsmodels, exact arithmetic and the textbook's iteration."""

import pickle
from fractions import Fraction

import dask.dataframe as dd
import flint
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise.estimators.correlated.factoring import factored

FORMULA = "y ~ a + b"
STATISTICS = ("coef", "se", "r2", "rss", "scale", "loglik", "aic", "nobs", "df_resid")


def panel(units=1, times=60, rho=0.6, seed=0):
    random = np.random.default_rng(seed)
    t, unit = np.tile(np.arange(times), units), np.repeat(np.arange(units), times)
    root = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(t[:times], t[:times])))
    a, b, noise = (random.normal(size=(3, units, times)) @ root.T).reshape(3, -1)
    a, b, weights = (
        np.round(a * 1024) / 1024,
        np.round(b * 1024) / 1024,
        random.uniform(1, 4, len(t)),
    )
    return pd.DataFrame({"t": t, "unit": unit, "a": a, "b": b, "w": weights, "y": 1 + a + noise})


def design(data):
    return np.c_[np.ones(len(data)), data.a, data.b]


def correlation(data, rho):
    t, unit = data.t.to_numpy(), data.unit.to_numpy()
    return rho ** np.abs(np.subtract.outer(t, t)) * np.equal.outer(unit, unit)


def covariance(data, rho=0.6):
    return correlation(data, rho) / np.sqrt(np.outer(data.w, data.w))


def assert_same(fit, other, rtol=1e-9):
    for name in STATISTICS:
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=rtol, err_msg=name)


DATA = panel()
KNOWN = covariance(DATA)


@pytest.mark.parametrize("matrix", [KNOWN, np.minimum.outer(*[np.arange(1.0, 61)] * 2)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_known_covariance_equals_statsmodels(matrix, intercept):
    fit = lw.ols(FORMULA, DATA, noise_cov=matrix, intercept=intercept)
    terms = design(DATA)[:, 1 - intercept :]
    peer = sm.GLS(DATA.y.to_numpy(), terms, matrix).fit(cov_type="fixed scale")
    assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-10)
    assert_allclose([fit.r2, fit.chi2], [peer.rsquared, peer.ssr], rtol=1e-10)
    assert_allclose(fit.cov, peer.cov_params(), rtol=1e-9)
    density = -(peer.ssr + np.linalg.slogdet(2 * np.pi * matrix)[1]) / 2
    assert_allclose(fit.loglik, density, rtol=1e-11)
    half = np.diff(fit.interval(DATA, "confidence"))[:, 0] / 2 / 1.959963984540054
    assert_allclose(half**2, np.diag(terms @ peer.cov_params() @ terms.T), rtol=1e-9)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + a", "y ~ 0 + a + C(t > 20)", "y + a ~ b"])
@pytest.mark.parametrize("trace", [0, 1e-30])  # A trace of correlation takes the general route.
def test_a_diagonal_covariance_equals_sigma(formula, trace):
    fit = lw.ols(formula, DATA, noise_cov=np.diag(1 / DATA.w) + trace)
    assert_same(fit, lw.ols(formula, DATA, sigma=1 / np.sqrt(DATA.w)), 1e-12)


@pytest.mark.parametrize("nearness", [1, 2.0**-30])
def test_equals_the_exact_solution_in_any_units(nearness):
    data = DATA[:30].assign(a=DATA.a + 16, b=(DATA.a + nearness * DATA.b) * 2.0**-30)

    def rational(values):
        ratios = (Fraction(value).as_integer_ratio() for value in values.ravel())
        return flint.fmpq_mat(*values.shape, [flint.fmpq(*ratio) for ratio in ratios])

    X, y, matrix = rational(design(data)), rational(data[["y"]].to_numpy()), KNOWN[:30, :30]
    weighted = rational(matrix).solve(X).transpose()
    expected = [float(value) for value in (weighted * X).solve(weighted * y).entries()]
    fit = lw.ols(FORMULA, data, noise_cov=matrix)
    assert np.abs(fit.coef / expected - 1).max() < min(1e-12, 10 ** (1 - fit.digits))


@pytest.mark.parametrize("rows", [300, 515])
def test_a_large_covariance_is_factored_alike_by_any_number_of_threads(rows):
    data = panel(times=rows)
    matrix = covariance(data) + 0.1
    fit = lw.ols(FORMULA, data, noise_cov=matrix)
    peer = sm.GLS(data.y.to_numpy(), design(data), matrix).fit(cov_type="fixed scale")
    assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-10)
    with threadpool_limits(1):
        assert lw.ols(FORMULA, data, noise_cov=matrix).cov.tobytes() == fit.cov.tobytes()
    sigma = np.sqrt(matrix.diagonal())
    condition = np.linalg.cond(matrix / np.outer(sigma, sigma), 1)
    assert condition / 3 < factored(matrix, np.arange(rows)).condition < condition * 1.001
    matrix[5, 290] = matrix[290, 5] = 9
    with pytest.raises(lw.InputError, match="rows up to 290 "):
        lw.ols(FORMULA, data, noise_cov=matrix)


def test_gaps_and_groups_take_their_part_of_the_matrix():
    data = DATA.assign(y=DATA.y.where(DATA.t % 7 > 0), g=DATA.t % 2)
    for fit, rows in [
        (lw.ols(FORMULA, data, noise_cov=KNOWN), data.y.notna()),
        (lw.ols(FORMULA, data, noise_cov=KNOWN, by="g")[1], data.y.notna() & (data.g == 1)),
    ]:
        assert_same(fit, lw.ols(FORMULA, data[rows], noise_cov=KNOWN[np.ix_(rows, rows)]))


def textbook_iteration(data, weighted):
    """Dense generalised least squares, in turn with the regression of residuals on their lag."""
    roots, rho = np.sqrt(data.w.to_numpy()) if weighted else np.ones(len(data)), 0.0
    later, earlier = np.nonzero(
        (np.subtract.outer(data.t.to_numpy(), data.t.to_numpy()) == 1) & (correlation(data, 1) > 0)
    )
    for _ in range(60):
        model = sm.GLS(
            data.y.to_numpy(), design(data), correlation(data, rho) / np.outer(roots, roots)
        )
        noise = model.fit().resid * roots
        rho = noise[later] @ noise[earlier] / (noise[earlier] @ noise[earlier])
    return rho, model


@pytest.mark.parametrize(("units", "rho", "weighted"), [(1, 0.6, False), (8, -0.5, True)])
def test_prais_winsten_with_gaps_in_any_order(units, rho, weighted):
    data = panel(units, 80 // units, rho).sample(frac=0.8, random_state=0)
    options = {"ar": 1, "time": "t", "panel": "unit", "weights": "w" if weighted else None}
    fit = lw.ols(FORMULA, data, cov_type="classical", **options)
    rho, model = textbook_iteration(data, weighted)
    peer = model.fit()
    assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-9)
    found, expected = (
        [fit.rho, fit.r2, fit.scale**2, fit.loglik],
        [rho, peer.rsquared, peer.scale, peer.llf],
    )
    assert_allclose(found, expected, rtol=1e-9)
    assert_allclose(lw.ols(FORMULA, data, **options).coef, fit.coef, rtol=1e-14)
    if units > 1:
        clustered = lw.ols(FORMULA, data, cluster="unit", cov_type="cr1", **options)
        peer = sm.OLS(model.wendog, model.wexog).fit("pinv", "cluster", {"groups": data.unit})
        assert_allclose(clustered.se, peer.bse, rtol=1e-8)


@pytest.mark.parametrize("gaps", [(1, 9), (5, 10)])
def test_irregular_times_learn_rho_from_every_pair(gaps):
    steps = np.random.default_rng(1).integers(*gaps, 40).cumsum()
    data = panel(times=400, rho=0.9).iloc[steps]
    X, y, rhos = design(data), data.y.to_numpy(), np.sin(np.arange(-1.565, 1.57, 0.01))
    models = [sm.GLS(y, X, correlation(data, rho)).fit() for rho in rhos]
    logs = [
        np.linalg.slogdet(own.normalized_cov_params)[1]
        - np.linalg.slogdet(own.model.sigma)[1]
        - own.df_resid * np.log(own.ssr)
        for own in models
    ]
    fit = lw.ols(FORMULA, data, ar=1, time="t")
    assert_allclose(fit.rho, np.average(rhos, weights=np.exp(np.array(logs) / 2)), rtol=1e-3)
    assert_allclose(fit.coef, sm.GLS(y, X, correlation(data, fit.rho)).fit().params, rtol=1e-9)
    assert f"({np.count_nonzero(np.diff(steps) > 1)} gaps)" in fit.notes[-1]


@pytest.mark.parametrize(("gap", "times"), [(2, 30), (2, 800), (14, 30)])
def test_units_that_are_sampled_in_turn_are_fitted_as_if_sampled_together(gap, times):
    data = panel(units=6, times=times, rho=0.7)
    together = lw.ols(FORMULA, data, ar=1, time="t", panel="unit")
    data["t"] = gap * data.t + data.unit % 2  # No interval is odd, so -ρ fits as well as ρ.
    in_turn = lw.ols(FORMULA, data, ar=1, time="t", panel="unit")
    assert in_turn.rho > 0
    assert_allclose(in_turn.rho**gap, together.rho, atol=0.03)
    assert_allclose(in_turn.se, together.se, rtol=0.05)


def test_long_gaps_do_not_draw_rho_away_from_its_likely_values():
    data = panel(times=1200, rho=0.977)
    data = data.iloc[np.random.default_rng(0).integers(25, 36, 33).cumsum()]
    fit = lw.ols(FORMULA, data, ar=1, time="t")
    y, X, rhos = data.y.to_numpy(), design(data), np.arange(0.9, 0.999, 0.003)
    best = max(sm.GLS(y, X, correlation(data, rho)).fit().llf for rho in rhos)
    assert sm.GLS(y, X).fit().llf < best - 2 < best - 0.5 < fit.loglik


def test_rows_dates_and_gaps_are_the_same_steps():
    data = DATA.assign(
        y=DATA.y.where(DATA.t % 9 > 0), month=pd.date_range("2001", periods=60, freq="ME")
    )
    fit = lw.ols(FORMULA, data.dropna(), ar=1, time="t")
    assert_same(lw.ols(FORMULA, data, ar=1), fit)
    assert_same(monthly := lw.ols(FORMULA, data[::-1], ar=1, time="month"), fit)
    assert "1 month" in str(monthly) and "6 gaps" in str(monthly)


def test_adjusted_errors_become_the_textbooks_in_a_long_series():
    x, y = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(2, 20_000)))
    fits = [lw.ols(x, y, ar=1, cov_type=kind) for kind in (None, "classical")]
    assert_allclose(fits[0].se, fits[1].se, rtol=2e-3)


@pytest.mark.parametrize("options", [{"noise_cov": KNOWN}, {"ar": 1, "time": "t", "weights": "w"}])
def test_sources_units_collinearity_and_copies(options, tmp_path):
    fit = lw.ols(FORMULA, DATA, **options)
    DATA.to_parquet(tmp_path / "rows.parquet")
    batches = (DATA[n : n + 7] for n in range(0, 60, 7))
    for rows in (tmp_path / "rows.parquet", batches, dd.from_pandas(DATA, npartitions=3)):
        assert_same(lw.ols(FORMULA, rows, **options), fit)
    moved = lw.ols(FORMULA, DATA.assign(a=DATA.a + 2**31, b=DATA.b * 1e-9), **options)
    assert_allclose(
        [moved.slopes, moved.se[1:]], np.array([fit.slopes, fit.se[1:]]) * [1, 1e9], rtol=1e-10
    )
    with pytest.warns(lw.FitWarning, match="collinear"):
        twice = lw.ols("y ~ a + b + I(a + 0)", DATA, **options)
    assert_allclose([twice.coef[1] * 2, twice.se[2]], [fit.coef[1], fit.se[2]], rtol=1e-9)
    assert np.isnan(twice.se[[1, 3]]).all()
    fit.save(tmp_path / "fit.json")
    assert len(pickle.dumps(fit)) < 10_000
    for copy in (lw.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
    assert "AIC" in str(lw.compare(fit, lw.ols("y ~ a", DATA, **options)))


def test_each_group_has_its_own_rho():
    data = panel(3, 40)
    fits = lw.ols(FORMULA, data, ar=1, time="t", by="unit")
    assert_same(fits[2], own := lw.ols(FORMULA, data[data.unit == 2], ar=1, time="t"))
    assert_allclose(fits[2].rho, own.rho)


def test_an_exact_fit_has_no_rho():
    fit = lw.ols("I(2 * a + 1) ~ a", DATA, ar=1)
    assert_allclose(fit.coef, [1, 2], rtol=1e-15)
    assert np.isnan(fit.rho) and "exact" in fit.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_cov": np.tril(KNOWN)}, "not symmetric"),
        ({"noise_cov": np.ones((60, 60))}, "not positive definite"),
        ({"noise_cov": 2 - np.eye(60)}, "not positive definite"),
        ({"noise_cov": -KNOWN}, r"noise_cov\[0, 0\]"),
        ({"noise_cov": KNOWN * np.nan}, "finite"),
        ({"noise_cov": KNOWN[1:, 1:]}, "59 by 59"),
        ({"noise_cov": np.ones(60)}, "square matrix"),
        ({"noise_cov": "absent.npy"}, "cannot be read"),
        ({"noise_cov": KNOWN, "weights": "w"}, "`weights` cannot go"),
        ({"noise_cov": KNOWN, "cluster": "t"}, "`cluster` cannot go"),
        ({"noise_cov": KNOWN, "ar": 1}, "`ar` cannot go"),
        ({"ar": 2}, "ar=2"),
        ({"ar": 1, "sigma": 2}, "`sigma` cannot go"),
        ({"ar": 1, "constraints": "a = b"}, "cannot go"),
        ({"ar": 1, "time": "unit"}, "one row for each time"),
        ({"ar": 1, "time": "t", "panel": "t"}, "hardly any"),
        ({"ar": 1, "time": "w"}, "evenly spaced|hardly any"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(FORMULA, DATA, **options)


def test_noise_that_explodes_is_refused():
    with pytest.raises(lw.InputError, match="does not settle"):
        lw.ols("I(1.2^t) ~ 0 + a", DATA, ar=1)


def test_intervals_cover_a_trend_in_a_short_series_where_the_textbooks_do_not():
    covered = {None: [], "classical": []}
    for seed in range(100):
        data = panel(times=30, rho=0.8, seed=seed)
        for kind, found in covered.items():
            fit = lw.ols(data.t, data.y - data.a, ar=1, cov_type=kind)
            found.append(fit.confint()[1].prod() < 0)
    assert np.mean(covered[None]) >= 0.92 > np.mean(covered["classical"])


@pytest.mark.parametrize("options", [{"noise_cov": KNOWN}, {"ar": 1}])
def test_nested_fits(options):
    small, large = lw.ols("y ~ a", DATA, **options), lw.ols(FORMULA, DATA, **options)
    assert_allclose(lw.anova(small, large).statistic, large.test("b = 0").statistic)


@pytest.mark.parametrize("rho", [0.0, 0.6])
def test_a_constant_diagonal_serves_new_readings_and_must_match_the_rows(rho, tmp_path):
    data = panel()
    matrix = 4 * correlation(data, rho)
    data.to_csv(tmp_path / "data.csv")
    fit = lw.ols(FORMULA, data, noise_cov=matrix)
    assert_allclose(fit.interval(data), fit.interval(data, sigma=2.0))
    for rows in (
        lambda: data,
        lambda: tmp_path / "data.csv",
        lambda: (data[n : n + 20] for n in range(0, 60, 20)),
        lambda: dd.from_pandas(data, npartitions=3),
    ):
        assert_same(lw.ols(FORMULA, rows(), noise_cov=matrix), fit)
        with pytest.raises(lw.InputError, match="not the number of rows"):
            lw.ols(FORMULA, rows(), noise_cov=matrix[1:, 1:])


def test_a_labelled_covariance_must_be_in_the_order_of_the_rows():
    data = panel().rename(index=str)
    matrix = pd.DataFrame(correlation(data, 0.6), data.index, data.index)
    plain = lw.ols(FORMULA, data, noise_cov=matrix.to_numpy())
    assert_same(lw.ols(FORMULA, data, noise_cov=matrix), plain)
    with pytest.raises(lw.InputError, match="different indexes"):
        lw.ols(FORMULA, data.sort_values("a"), noise_cov=matrix)


@pytest.mark.parametrize("options", [{"ar": 1}, {"noise_cov": np.eye(60) + 1}])
def test_warnings_point_at_the_users_line(options):
    with pytest.warns(lw.FitWarning) as caught:
        lw.ols("y ~ a + I(2 * a)", panel(), **options)
    assert caught[0].filename == __file__
