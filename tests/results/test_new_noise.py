"""Prediction intervals allow for noise that the fitted rows shared."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, stats

import leastwise as lw

GROUPS = np.arange(100) // 20


def in_clusters(random, columns=1):
    """Nine tenths of the noise is shared, and its variance is one."""
    shared, own = random.normal(size=5)[GROUPS], random.normal(size=100)
    return random.normal(size=(100, columns)), 0.9**0.5 * shared + 0.1**0.5 * own


def persistent(random):
    shocks = random.normal(size=(2, 200)) * np.sqrt(1 - 0.9**2)
    return signal.lfilter([1], [1, -0.9], shocks)[:, 100:]


def half_widths(ends):
    return (ends[..., 1] - ends[..., 0]) / 2


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (in_clusters, {"cluster": GROUPS}),
        (in_clusters, {"cluster": GROUPS, "intercept": False}),
        (persistent, {"cov_type": "hac"}),
    ],
)
def test_a_new_row_is_covered(draw, options):
    random = np.random.default_rng(0)
    ends = [
        lw.ols(*draw(random), **options).interval(random.normal(size=(9, 1))) for _ in range(150)
    ]
    assert 0.92 < np.diff(stats.norm.cdf(ends)).mean() < 0.98


def test_a_new_row_is_covered_after_a_short_persistent_series():
    shocks = np.random.default_rng(0).normal(size=(20, 250, 201)) * np.sqrt(1 - 0.9**2)
    series = signal.lfilter([1], [1, -0.9], shocks, axis=1)[:, 200:]
    new = stats.norm.ppf(np.arange(0.05, 1, 0.1))
    ends = [lw.ols(own[:, 0], own[:, 1:], cov_type="hac").interval(new) for own in series]
    assert 0.925 < np.diff(stats.norm.cdf(ends)).mean() < 0.95


def test_a_mean_has_the_variance_components_of_a_one_way_analysis():
    y = in_clusters(np.random.default_rng(1))[1]
    means = y.reshape(5, 20).mean(axis=1)
    between, within = means.var(ddof=1), np.square(y - means[GROUPS]).mean()
    of_few, of_many = stats.t.ppf(0.975, [4, 99])
    half = np.sqrt(of_few**2 * between * (1 + 1 / 5) + of_many**2 * within)
    fit = lw.ols("y ~ 1", {"y": y}, cluster=GROUPS)
    assert_allclose(fit.interval({"y": y[:1]})[0], y.mean() + np.array([-half, half]), 1e-10)


@pytest.mark.parametrize("options", [{"cluster": GROUPS}, {"cov_type": "hac"}])
def test_the_form_of_the_model_does_not_change_the_interval(options):
    X, y = in_clusters(np.random.default_rng(2), 3)
    expected = lw.ols(X, y, **options).interval(X)
    mixed = X @ [[1.0, 2, 0], [0, 1e3, 1], [5, 0, 1]] + 40
    assert_allclose(lw.ols(mixed, y * 1e150, **options).interval(mixed), expected * 1e150, 1e-9)
    ones = np.c_[X + 3, np.ones(100)]
    assert_allclose(lw.ols(ones, y, intercept=False, **options).interval(ones), expected, 1e-9)
    assert_allclose(lw.ols(X, y, weights=4.0, **options).interval(X), expected, 1e-9)
    assert_allclose(lw.ols(X, np.c_[X[:, 0] ** 2, y], **options).interval(X)[:, 1], expected, 1e-9)


def test_rows_take_the_fewest_degrees_of_freedom_only_where_that_hardly_widens_them():
    random = np.random.default_rng(3)
    X, groups = random.lognormal(size=(400, 3)), np.arange(400) % 12
    fit = lw.ols(X, random.normal(size=400), cluster=groups)
    new = X * np.geomspace(0.1, 100, 400)[:, None]
    exact = np.hypot(half_widths(fit.interval(new, "confidence")), 2 * stats.norm.ppf(0.975))
    excess = half_widths(fit.interval(new, sigma=2.0)) / exact - 1
    assert excess.min() > -1e-12 and 1e-4 < excess.max() < 0.007
    assert np.abs(excess[-50:]).max() < 1e-12
    assert_allclose(fit.interval(new[::7]), fit.interval(new)[::7], 1e-13)


def test_noise_that_fades_slowly_is_seen_fewer_times_than_there_are_rows():
    X, y = in_clusters(np.random.default_rng(5))
    fit = lw.ols(X, y, ar=1, panel=GROUPS, time=np.arange(100) % 20)
    df = 5 - 1 + 95 * (1 - fit.rho**2) / (1 + fit.rho**2)
    of_mean = half_widths(fit.interval(X, "confidence"))
    expected = np.hypot(of_mean, stats.t.ppf(0.975, df) * fit.scale)
    assert_allclose(half_widths(fit.interval(X)), expected, 1e-10)


def test_cr1_keeps_the_textbook_interval():
    X, y = in_clusters(np.random.default_rng(4))
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": GROUPS})
    expected = stats.t.ppf(0.975, 4) * peer.get_prediction().se_obs
    fit = lw.ols(X, y, cluster=GROUPS, cov_type="cr1")
    assert_allclose(half_widths(fit.interval(X)), expected, 1e-10)


def test_far_rows_of_a_frame_have_the_intervals_that_they_have_alone():
    random = np.random.default_rng(6)
    data = pd.DataFrame({"x": random.normal(size=900), "y": random.normal(size=900)})
    data["kind"], data["g"] = random.choice(list("abc"), 900), np.arange(900) % 7
    fit = lw.ols("y ~ x + kind", data, cluster="g", weights=random.uniform(1, 2, 900))
    new = data[:40].assign(x=np.r_[np.geomspace(0.01, 300, 39), np.nan], w=np.arange(1.0, 41))
    alone = [fit.interval(new[i : i + 1], weights="w")[0] for i in range(40)]
    assert_allclose(fit.interval(new, weights="w"), alone, 1e-13)


@pytest.mark.parametrize("options", [{"cluster": np.arange(2000) // 10}, {"ar": 1}])
def test_replicates_do_not_average_away_the_noise_that_they_share(options):
    random = np.random.default_rng(7)
    x, shocks = random.uniform(0, 1, 2000), random.normal(size=2000)
    noise = 0.8**0.5 * random.normal(size=200).repeat(10) + 0.2**0.5 * shocks
    if "ar" in options:
        noise = signal.lfilter([0.6], [1, -0.8], shocks)
    fit = lw.ols(x, 100 * x + noise, **options)
    one, five = (np.diff(fit.invert(50.0, replicates=count)[1:])[0] for count in (1, 5))
    assert_allclose(five / one, noise.reshape(-1, 5).mean(axis=1).std() / noise.std(), rtol=0.02)
