import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import firm_years
from scipy import stats
from scipy.linalg import sqrtm
from scipy.signal import lfilter

import leastwise as lw

PANEL = firm_years()
SERIES = PANEL[PANEL.firm == 1]
BY_YEAR = {"time": "year", "cov_type": "hac"}


def scores_and_bread(data):
    X = sm.add_constant(data[["x", "z"]].to_numpy())
    fit = sm.OLS(data.y.to_numpy(), X).fit()
    return X * fit.resid[:, None], np.linalg.inv(X.T @ X)


def by_cosines(data):
    scores, bread = scores_and_bread(data)
    series = pd.DataFrame(scores).groupby(data.year.to_numpy()).sum().to_numpy()
    count = len(series)
    df = int(0.4 * count ** (2 / 3))
    waves = np.cos(np.pi * np.outer(np.arange(1, df + 1), np.arange(count) + 0.5) / count)
    return bread @ (waves @ series).T @ (waves @ series) @ bread * 2 / df, waves


def mean_by_cosines(X, times, waves):
    """The mean of that covariance under noise of unit variance, from the matrix of residuals."""
    pulls, places = np.linalg.pinv(X), np.unique(times, return_inverse=True)[1]
    images = (waves[:, None, places] * pulls) @ (np.eye(len(X)) - X @ pulls)
    return np.einsum("jan,jbn->ab", images, images) * 2 / len(waves)


def test_driscoll_kraay_equals_fixest_and_sandwich():
    # fixest's DK(3) with no small-sample factors, and sandwich's vcovPL(lag=3, adjust=FALSE).
    fit = lw.ols("y ~ x + z", PANEL.sample(frac=1, random_state=0), panel="firm", lags=3, **BY_YEAR)
    assert_allclose(fit.se, [0.2279269284639, 0.1507214573049, 0.0925238207073], rtol=1e-10)
    assert_allclose(fit.table()["p"], [0.708658167272, 6.55629904531e-8, 0.428039877154], rtol=1e-9)
    assert "Driscoll-Kraay" in repr(fit)


@pytest.mark.parametrize("lags", [0, 1, 3, 20])
def test_rows_are_paired_by_the_time_between_them(lags):
    data = SERIES.drop(index=range(20, 23)).sample(frac=1, random_state=0)
    scores, bread = scores_and_bread(data)
    years = data.year.to_numpy()
    kernel = np.maximum(1 - np.abs(years - years[:, None]) / (lags + 1), 0)
    expected = bread @ scores.T @ kernel @ scores @ bread
    assert_allclose(lw.ols("y ~ x + z", data, lags=lags, **BY_YEAR).cov, expected, rtol=1e-10)


def test_a_dropped_row_is_a_gap():
    holed = SERIES.assign(x=SERIES.x.mask(SERIES.year == 20))
    fits = [lw.ols("y ~ x", data, lags=3, **BY_YEAR) for data in (holed, holed.dropna())]
    assert_allclose(fits[0].se, fits[1].se, rtol=1e-12)


@pytest.mark.parametrize("lags", [None, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_without_time_rows_are_in_order(lags, intercept):
    X, y = PANEL[["x", "z"]].to_numpy(), PANEL[["y", "firm"]].to_numpy()
    options = {"cov_type": "hac", "lags": lags, "intercept": intercept}
    order = np.random.default_rng(0).permutation(len(y))
    timed = lw.ols(X[order], y[order], time=order, **options)
    assert_allclose(timed.confint(), lw.ols(X, y, **options).confint(), rtol=1e-10)


def test_an_ordinary_series_gets_the_published_estimator():
    noise = lfilter([1], [1, -0.3], np.random.default_rng(0).normal(size=(3, 200)))
    data = pd.DataFrame(noise.T, columns=["x", "y", "z"]).assign(year=range(200))
    fit, (cov, waves) = lw.ols("y ~ x + z", data, **BY_YEAR), by_cosines(data)
    df = len(waves)
    assert_allclose(fit.cov, cov, rtol=1e-10)
    assert_allclose(fit.confint()[:, 1] - fit.coef, stats.t.ppf(0.975, df) * fit.se)
    statistic = fit.coef[1:] @ np.linalg.solve(cov[1:, 1:], fit.coef[1:]) * (df - 1) / (2 * df)
    assert_allclose(
        fit.test("x = 0, z = 0"), [statistic, stats.f.sf(statistic, 2, df - 1), 2, df - 1]
    )


@pytest.mark.parametrize("data", [SERIES, PANEL], ids=["series", "panel"])
def test_cosines_follow_t_and_hotelling(data, tmp_path):
    lw.ols("y ~ x + z", data.sample(frac=1, random_state=0), **BY_YEAR).save(tmp_path / "m.json")
    fit, (cov, waves) = lw.load(tmp_path / "m.json"), by_cosines(data)
    X = sm.add_constant(data[["x", "z"]].to_numpy())
    truth, mean = np.linalg.inv(X.T @ X), mean_by_cosines(X, data.year, waves)
    scales = np.sqrt(np.diag(truth) / np.diag(mean))
    assert_allclose(fit.cov, cov * np.outer(scales, scales), rtol=1e-10)
    places, periods = np.unique(data.year, return_inverse=True)[1], len(waves) + 1
    starts = np.rint(np.arange(periods) * waves.shape[1] / periods)
    by_period = lw.ols(
        "y ~ x + z", data, cluster=starts.searchsorted(places, "right"), cov_type="cr2"
    )
    half = stats.t.ppf(0.975, by_period.table().df) * fit.se
    assert_allclose(fit.confint()[:, 1] - fit.coef, half)
    root = np.linalg.inv(np.linalg.cholesky(truth[1:, 1:]))
    gaps = sqrtm(root @ mean[1:, 1:] @ root.T) @ root @ fit.coef[1:]
    df = tuple(by_period.test("x = 0, z = 0"))[3]
    statistic = gaps @ np.linalg.solve(root @ cov[1:, 1:] @ root.T, gaps) * df / (2 * (df + 1))
    assert_allclose(fit.test("x = 0, z = 0"), [statistic, stats.f.sf(statistic, 2, df), 2, df])


@pytest.mark.parametrize(
    "terms",
    [
        lambda t: t,
        lambda t: t >= 0.9,
        lambda t: (t >= 0.4) & (t < 0.42),
        lambda t: np.c_[t, t >= 2 / 3, np.maximum(t - 2 / 3, 0)],
    ],
    ids=["trend", "late step", "brief event", "broken trend"],
)
@pytest.mark.parametrize("count", [100, 700])
def test_intervals_cover_for_terms_that_follow_time(terms, count):
    X = 1.0 * terms(np.arange(count) / count)
    noise = np.random.default_rng(0).normal(size=(count, 600))
    low, high = np.moveaxis(lw.ols(X, noise, cov_type="hac").confint(), -1, 0)
    assert ((low < 0) & (high > 0)).mean(axis=1).min() >= 0.92


@pytest.mark.parametrize("options", [{}, {"time": "year"}, {"time": "year", "lags": 2}])
def test_counts_are_repeated_rows(options):
    data = SERIES.assign(n=SERIES.year % 3, w=1 + SERIES.year % 4)
    options = {"cov_type": "hac", "weights": "w", **options}
    repeated = lw.ols("y ~ x", data.loc[data.index.repeat(data.n)], **options)
    assert_allclose(lw.ols("y ~ x", data, counts="n", **options).confint(), repeated.confint())


@pytest.mark.parametrize("formula", ["y ~ x + year", "y + I(y^2) ~ x + year | I(year % 2)"])
def test_a_row_whose_counts_span_several_bins_is_shared_among_them(formula):
    data = SERIES.assign(n=(SERIES.year % 5) ** 3, x=SERIES.x.mask(SERIES.year == 7))
    repeated = lw.ols(formula, data.loc[data.index.repeat(data.n)], cov_type="hac").table()
    for rows in (data, iter([data[:13], data[13:]])):
        assert_allclose(lw.ols(formula, rows, counts="n", cov_type="hac").table(), repeated, 1e-6)


def test_a_term_that_one_time_decides_has_no_error():
    fit = lw.ols("y ~ x + I(year == 5)", PANEL, **BY_YEAR)
    assert np.isnan(fit.se).tolist() == [False, False, True]
    assert "a single time" in repr(fit)
    fit = lw.ols("y ~ x + I(year == 5)", SERIES, cov_type="hac")
    assert np.isnan(fit.se).tolist() == [False, False, True]


def test_intervals_cover_on_persistent_series():
    shocks = np.random.default_rng(0).normal(size=(2, 1000, 300))
    xs, ys = lfilter([1], [1, -0.7], shocks)[:, :, 100:]
    pvalues = [
        lw.ols(x, y, cov_type="hac").test("x = 0").pvalue for x, y in zip(xs, ys, strict=True)
    ]
    assert np.mean(np.greater(pvalues, 0.05)) >= 0.91


def test_intervals_are_little_wider_on_independent_rows():
    xs, ys = np.random.default_rng(0).normal(size=(2, 200, 200))
    widths = [
        [np.ptp(lw.ols(x, y, cov_type=kind).confint()[1]) for kind in ("hac", "classical")]
        for x, y in zip(xs, ys, strict=True)
    ]
    assert np.divide(*np.mean(widths, axis=0)) < 1.15


def test_serial_checks_follow_time_and_panel():
    data = PANEL.sample(frac=1, random_state=0)
    fit = lw.ols("y ~ x", data, time="year", panel="firm")
    e = pd.Series(fit.residuals(data), pd.MultiIndex.from_frame(data[["firm", "year"]]))
    before = e.reindex(list(zip(data.firm, data.year - 1, strict=True))).to_numpy()
    auxiliary = sm.OLS(e.to_numpy(), np.c_[np.ones(len(e)), data.x, np.nan_to_num(before)]).fit()
    expected = np.nansum((e - before) ** 2) / (e @ e), len(e) * auxiliary.rsquared
    assert_allclose(fit.check(data).statistic[["durbin_watson", "breusch_godfrey"]], expected)
    assert "share a time" in lw.ols("y ~ x", data, time="year").check(data).advice["durbin_watson"]


def test_lags_that_pair_no_rows_are_warned_of():
    with pytest.warns(lw.FitWarning, match="no rows are paired"):
        lw.ols("y ~ x", SERIES, time=SERIES.year * 60 + SERIES.year % 2, cov_type="hac", lags=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panel": "firm"}, "needs `time`"),
        ({"time": "year", "lags": 40}, "fewer lags"),
        ({"time": "year", "lags": -1}, "whole number"),
        ({"time": "x", "lags": 2}, "not evenly spaced"),
        ({"time": "year > 9"}, "at least 4 times"),
        ({"time": ["May"] * len(PANEL)}, "such as 'May'"),
        ({"time": np.r_[np.inf, PANEL.year[1:]]}, "infinite .* row 0"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols("y ~ x", PANEL, cov_type="hac", **options)
