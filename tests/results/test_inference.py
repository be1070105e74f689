import exact
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import leastwise as lw

REAL = {
    "CPS1988": (
        "AER",
        "np.log(wage) ~ education*ethnicity + experience + I(experience**2)",
        "region",
    ),
    "diamonds": ("ggplot2", "np.log(price) ~ np.log(carat) + cut + color + depth", "clarity"),
    "flights": ("nycflights13", "arr_delay ~ dep_delay + distance + origin", "dest"),
}


@pytest.mark.parametrize("kind", ["classical", "hc0", "hc1", "hc2", "hc3", "hac", "cluster"])
@pytest.mark.parametrize("name", REAL)
def test_agrees_with_statsmodels_on_real_data(dataset, name, kind):
    package, formula, group = REAL[name]
    data = dataset(package, name)
    complete = data.dropna(subset=["arr_delay"]) if name == "flights" else data
    ours, theirs = {
        "classical": ({}, {}),
        "hac": ({"cov_type": "hac", "lags": 7}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 7}}),
        "cluster": (
            {"cluster": group, "cov_type": "cr1"},
            {"cov_type": "cluster", "cov_kwds": {"groups": complete[group].factorize()[0]}},
        ),
    }.get(kind, ({"cov_type": kind}, {"cov_type": kind.upper()}))
    fit, peer = lw.ols(formula, data, **ours), smf.ols(formula, complete).fit(use_t=True, **theirs)
    names = [name.replace(" ", "") for name in peer.params.index]
    order = [names.index(name.replace(" ", "")) for name in fit.names]
    table = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()][order]
    assert_allclose(fit.table(), table, rtol=1e-6, atol=1e-290)
    assert_allclose(
        fit.cov, peer.cov_params().to_numpy()[np.ix_(order, order)], rtol=1e-6, atol=1e-14
    )
    assert_allclose(
        [fit.nobs, fit.r2, fit.loglik, fit.aic], [peer.nobs, peer.rsquared, peer.llf, peer.aic + 2]
    )


@pytest.fixture
def weighted():
    X, y = exact.ordinary()
    weights = np.random.default_rng(1).uniform(0.2, 5, len(y))
    return X, y, weights, sm.WLS(y, sm.add_constant(X), weights)


def test_weighted_statistics_and_intervals(weighted):
    X, y, weights, model = weighted
    fit, peer = lw.ols(X, y, weights=weights), model.fit()
    assert_allclose(
        [*fit.se, fit.r2, fit.loglik, fit.scale**2],
        [*peer.bse, peer.rsquared, peer.llf, peer.scale],
    )
    band = peer.get_prediction(model.exog, weights=weights)
    assert_allclose(fit.interval(X, weights=weights, level=0.9), band.conf_int(obs=True, alpha=0.1))
    assert_allclose(fit.interval(X, kind="confidence"), band.conf_int())
    assert_allclose(lw.ols(X, y, weights=weights, cov_type="hc3").se, model.fit(cov_type="HC3").bse)
    with pytest.raises(lw.InputError, match="weights="):
        fit.interval(X)


def test_known_noise_is_not_rescaled(weighted):
    X, y, weights, model = weighted
    sigma = weights**-0.5
    fit, peer = lw.ols(X, y, sigma=sigma), model.fit(cov_type="fixed scale", use_t=False)
    assert_allclose(fit.table()[["se", "z", "p"]], np.c_[peer.bse, peer.tvalues, peer.pvalues])
    assert_allclose([fit.chi2, fit.chi2_p], [peer.ssr, stats.chi2.sf(peer.ssr, 195)])
    assert_allclose(fit.loglik, stats.norm.logpdf(peer.resid, scale=sigma).sum())
    assert_allclose(fit.test("x0 = x1").statistic, peer.wald_test("x1 = x2", scalar=True).statistic)
    assert_allclose(lw.ols(X, y, sigma=2).se, 2 * lw.ols(X, y).se / lw.ols(X, y).scale)


def test_wald_tests(dataset):
    data, formula = dataset("AER", "CPS1988"), "wage ~ region + education + I(experience**2)"
    fit, peer = (
        lw.ols(formula, data, cov_type="hc1"),
        smf.ols(formula, data).fit(cov_type="HC1", use_t=True),
    )
    for ours, theirs in [
        ("region", np.eye(6)[1:4]),
        (
            "region[T.south] = region[T.west] = region[T.northeast]",
            [[0, 0, 1, -1, 0, 0], [0, 1, 0, -1, 0, 0]],
        ),
        (
            "2*education - I(experience^2)/2 == 100, Intercept = -1e2",
            ([[0, 0, 0, 0, 2, -0.5], np.eye(6)[0]], [100, -100]),
        ),
        ("education, 2 * education = 0", np.eye(6)[4]),
    ]:
        test, expected = fit.test(ours), peer.f_test(theirs)
        assert_allclose(
            [test.statistic, test.pvalue], [expected.fvalue, expected.pvalue], rtol=1e-7
        )
    for bad, message in [
        ("educaton = 0", "'education'"),
        ("education*education", "linear"),
        ("education=1, education=2", "contradicts"),
    ]:
        with pytest.raises(lw.InputError, match=message):
            fit.test(bad)


def test_four_clusters_use_t_with_three_degrees():
    X, y = exact.ordinary()
    fit = lw.ols(X, y, cluster=np.array(list("abcd"))[np.arange(200) % 4], cov_type="cr1")
    assert_allclose(fit.table()["p"], 2 * stats.t.sf(np.abs(fit.coef / fit.se), 3))
    assert "few clusters" in fit.notes[0] and np.isnan(fit.test("x0, x1, x2, x3").pvalue)


def test_leverage_one_leaves_only_its_own_term_undefined():
    X, y = exact.ordinary()
    design = np.c_[X, np.arange(200) == 0]
    fit = lw.ols(design, y, cov_type="hc3")
    assert_allclose(fit.se[:5], lw.ols(X[1:], y[1:], cov_type="hc3").se)
    assert np.isnan(fit.se[5])
    leverage, studentized, _ = fit.diagnose(design, y)
    assert leverage[0] == 1 and np.isnan(studentized[0]) and np.isfinite(studentized[1:]).all()


def test_robust_errors_keep_their_digits_when_ill_conditioned():
    X, y = exact.conditioned(0, 60, 4, 1e6)
    rows, target = exact.matrix(exact.with_ones(X + 100)), exact.matrix(y[:, None])
    solver = (rows.transpose() * rows).solve(rows.transpose())
    residuals = exact.floats(target - rows * (solver * target))
    expected = np.linalg.norm(exact.floats(solver) * residuals.T, axis=1)
    assert_allclose(lw.ols(X + 100, y, cov_type="hc0").se, expected, rtol=1e-8)


def test_diagnostics():
    X, y = exact.ordinary()
    peer = sm.OLS(y, sm.add_constant(X)).fit().get_influence()
    expected = peer.hat_matrix_diag, peer.resid_studentized_external, peer.cooks_distance[0]
    assert_allclose(lw.ols(X, y).diagnose(X, y), expected)
    with pytest.raises(lw.InputError, match="200 rows"):
        lw.ols(X, y).diagnose(X[:9], y[:9])


def test_intervals_ignore_a_large_offset():
    x = np.arange(100.0)
    y = np.sin(x) + x / 10
    assert_allclose(lw.ols(x + 1.7e9, y).interval(x + 1.7e9), lw.ols(x, y).interval(x), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"cov_type": "hc1"}, {"sigma": 0.5}])
def test_invert_gives_the_x_whose_prediction_interval_just_holds_the_reading(options):
    x = np.linspace(1, 10, 12)
    fit = lw.ols(x, 1 + 2 * x + np.sin(7 * x), **options)
    result = fit.invert(17.0)
    assert_allclose(fit.predict(result.x), 17)
    for end, side in ((result.low, 1), (result.high, 0)):
        assert_allclose(end, optimize.brentq(lambda v, s=side: fit.interval([v])[0, s] - 17, 0, 20))
    assert_allclose(np.array(fit.invert([3.0, 17.0]))[:, 1], result)


def test_invert_says_when_x_is_unbounded_or_the_noise_unknown():
    x = np.arange(10.0)
    with pytest.warns(lw.FitWarning, match="not bounded"):
        assert lw.ols(x, np.sin(5 * x)).invert(0.0)[1:] == (-np.inf, np.inf)
    fit = lw.ols("y ~ x", {"x": x, "y": 2 * x, "sd": 1 + x}, sigma="sd")
    assert fit.invert(4, sigma=0.1).x == pytest.approx(2)
    with pytest.raises(lw.InputError, match="sigma="):
        fit.invert(4)


@pytest.mark.parametrize(
    "options",
    [{}, {"cov_type": "hc3"}, {"cov_type": "hac", "lags": 2}, {"cluster": np.arange(200) % 40}],
)
def test_several_targets_equal_one_at_a_time(options):
    X, y = exact.ordinary()
    Y = np.c_[y, np.cos(y), y**2, 1e9 * y, np.sin(y), -y]
    fit = lw.ols(X, Y, **options)
    for t in range(6):
        one = lw.ols(X, Y[:, t], **options)
        for read in (
            lambda f: f.coef,
            lambda f: f.se,
            lambda f: f.confint(),
            lambda f: f.interval(X),
            lambda f: f.predict(X),
        ):
            assert_allclose(read(fit)[:, t], read(one), rtol=1e-10)
        assert_allclose(fit.cov[..., t], one.cov, rtol=1e-9)
        assert_allclose([fit.r2[t], fit.test("x1").pvalue[t]], [one.r2, one.test("x1").pvalue])
    columns = 7 if "cluster" in options else 6  # Each term has its own degrees of freedom.
    assert fit.table().shape == (30, columns) and str(fit).count("Least squares") == 6


def test_compare_ranks_only_the_same_response_and_rows():
    X, y = exact.ordinary()
    data = pd.DataFrame(X, columns=list("abcd")).assign(y=y + 20)
    small, large = lw.ols("y ~ a", data), lw.ols("y ~ .", data[::-1])
    comparison = lw.compare(small, full=large)
    assert comparison.ranking == ("full", "(1)") and comparison.best is large
    assert_allclose(comparison.table()["delta_aic"], [small.aic - large.aic, 0])
    for other in (lw.ols("log(y) ~ a", data), lw.ols("y ~ a", data[1:])):
        assert "Not ranked" in str(lw.compare(small, other))
    assert not lw.compare(lw.ols("y ~ a", data[:-1]), lw.ols("y ~ a", data[1:])).ranking


@pytest.mark.parametrize("ratio", [1, 1e6, 1e8])
def test_quiet_group_keeps_its_robust_error_beside_loud_ones(ratio):
    y, group = exact.ordinary(rows=40)[1], np.array(list("abcd") * 10)
    fit = lw.ols("y ~ g", {"y": y * np.where(group == "a", 1, ratio), "g": group}, cov_type="hc0")
    assert_allclose(fit.se[0], y[::4].std() / np.sqrt(10), rtol=1e-8)


def test_robust_errors_that_are_only_rounding_are_undefined():
    data = {"y": exact.ordinary(rows=41)[1], "g": [*"abcd" * 10, "e"]}
    fit = lw.ols("y ~ g", data, cluster="g")
    assert (
        np.isnan(fit.se).all()
        and np.isnan(fit.test("g").pvalue)
        and "no standard error" in fit.notes[-1]
    )
    assert np.isnan(lw.ols("y ~ 0 + g", data, cov_type="hc1").se).tolist() == [False] * 4 + [True]


def test_far_outlier_is_not_taken_for_leverage_one():
    X, y = exact.ordinary(rows=40, columns=1)
    X[0] = 999_999
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3")
    assert_allclose(lw.ols(X, y, cov_type="hc3").se, peer.bse, rtol=1e-3)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)"])
def test_invert_undoes_a_learnt_scale(term):
    data = {"x": np.arange(9.0), "y": 3 * np.arange(9) + np.sin(np.arange(9))}
    assert_allclose(lw.ols(f"y ~ {term}", data).invert(7), lw.ols("y ~ x", data).invert(7))


def test_adjusted_r2_and_compared_coefficients():
    X, y = exact.ordinary()
    fit = lw.ols(X, y)
    assert_allclose(fit.adjusted_r2, sm.OLS(y, sm.add_constant(X)).fit().rsquared_adj)
    assert_allclose(lw.compare(a=fit, b=lw.lad(X, y)).coefficients().loc["a", "se"], fit.se)
