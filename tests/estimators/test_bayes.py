import warnings

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import leastwise as lw

X, Y = exact.ordinary(rows=40, columns=3)
DESIGN = np.c_[np.ones(40), X]
SIGMA = np.linspace(0.5, 2, 40)
NAMES = ["Intercept", "x0", "x1", "x2"]
MEAN = np.array([2.0, 0.5, -1, 0])
COV = np.array([[4, 0.5, 0, 0.2], [0.5, 1, 0.3, 0], [0, 0.3, 2, -0.4], [0.2, 0, -0.4, 0.5]])
FULL = lw.Prior(dict(zip(NAMES, MEAN, strict=True)), cov=COV)


@pytest.mark.parametrize("shape", [(40, 3), (10, 50), (60, 4000)])
def test_ridge_is_map_with_a_round_prior(shape):
    X, y = exact.ordinary(0, *shape)
    fit, ridge = lw.bayes(X, y, prior=lw.Prior(sd=0.1), sigma=2), lw.ridge(X, y, alpha=400)
    assert_allclose(fit.coef, ridge.coef, atol=1e-11)
    assert_allclose([fit.df_model, fit.rss], [ridge.df_model, ridge.rss / 4])


@pytest.mark.parametrize("options", [{"sigma": SIGMA}, {"weights": SIGMA}])
def test_flat_prior_is_weighted_least_squares(options):
    fit, plain = lw.bayes(X, Y, prior=lw.Prior(sd=np.inf), **options), lw.ols(X, Y, **options)
    assert_allclose(fit.confint(), plain.confint(), rtol=1e-11)
    assert_allclose(fit.interval(X, **options), plain.interval(X, **options), rtol=1e-11)


def test_map_maximises_the_log_posterior_and_the_evidence_is_the_marginal():
    fit = lw.bayes(X, Y, prior=FULL, sigma=SIGMA)

    def surprise(w):
        return -stats.norm.logpdf(Y, DESIGN @ w, SIGMA).sum() - stats.multivariate_normal.logpdf(
            w, MEAN, COV
        )

    assert_allclose(fit.coef, optimize.minimize(surprise, MEAN, tol=1e-10).x, rtol=1e-5)
    cov = np.linalg.inv(np.linalg.inv(COV) + DESIGN.T / SIGMA**2 @ DESIGN)
    assert_allclose(fit.cov, cov, rtol=1e-11)
    assert_allclose(fit.chi2, np.sum((fit.residuals(X, Y) / SIGMA) ** 2))
    marginal = stats.multivariate_normal(DESIGN @ MEAN, DESIGN @ COV @ DESIGN.T + np.diag(SIGMA**2))
    assert_allclose(fit.log_evidence, marginal.logpdf(Y), rtol=1e-11)
    half = stats.norm.ppf(0.975) * np.sqrt(np.diag(DESIGN @ cov @ DESIGN.T) + 0.3**2)
    assert_allclose(fit.interval(X, sigma=0.3), fit.predict(X)[:, None] + np.c_[-half, half])


def test_unnamed_terms_are_flat_with_density_one():
    fit = lw.bayes(X, Y, prior=lw.Prior({"x1": 3}, sd={"x1": 0.1}), sigma=1)
    vague = lw.Prior({"x1": 3}, sd=dict.fromkeys(NAMES, 1e6) | {"x1": 0.1})
    limit = lw.bayes(X, Y, prior=vague, sigma=1)
    assert_allclose([fit.coef, fit.se], [limit.coef, limit.se], rtol=1e-9)
    assert_allclose(fit.log_evidence, limit.log_evidence + 3 * np.log(1e6 * np.sqrt(2 * np.pi)))


@pytest.mark.parametrize("given", [{}, {"sigma": 0.7}, {"prior": lw.Prior(sd=0.3)}])
@pytest.mark.parametrize("shape", [(40, 3), (30, 45)])
def test_missing_scales_maximise_the_evidence(given, shape):
    X, y = exact.ordinary(1, *shape)
    y = y + 6 * np.sin(50 * y) * (shape[1] > 3)
    fit = lw.bayes(X, y, **{"prior": lw.Prior()} | given)

    def surprise(logs):
        options = {"sigma": np.exp(logs[0]), "prior": lw.Prior(sd=np.exp(logs[1]))} | given
        return -lw.bayes(X, y, **options).log_evidence

    best = optimize.minimize(surprise, [0.0, 0.0], method="Nelder-Mead", tol=1e-8)
    assert_allclose(fit.log_evidence, -best.fun, rtol=1e-10)
    if not given:
        assert_allclose([fit.scale, fit.prior_sd], np.exp(best.x), rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e6, 1e12])
@pytest.mark.parametrize("prior", [None, lw.Prior()])
def test_units_of_y_change_nothing(unit, prior):
    fit, scaled = lw.bayes(X, Y, prior=prior), lw.bayes(X, Y * unit, prior=prior)
    assert_allclose([scaled.coef / unit, scaled.se / unit], [fit.coef, fit.se], rtol=1e-11)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": 0.5},
        {"prior": lw.Prior()},
        {"prior": lw.Prior(), "sigma": 0.5},
        {"prior": FULL},
        {"prior": FULL, "sigma": 0.5},
        {"prior": lw.Prior(sd=np.inf)},
    ],
)
def test_updates_from_the_first_row_equal_one_fit(options):
    with warnings.catch_warnings(action="ignore", category=lw.FitWarning):
        fit = lw.bayes(X[:1], Y[:1], **options)
        for row in range(1, 40):
            assert str(fit)
            fit = fit.update(X[row : row + 1], Y[row : row + 1])
    whole = lw.bayes(X, Y, **options)
    assert_allclose(
        [*fit.coef, *fit.se, fit.log_evidence],
        [*whole.coef, *whole.se, whole.log_evidence],
        rtol=1e-11,
    )


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_posterior_is_the_next_prior(offset):
    data = pd.DataFrame(X + offset, columns=list("abc")).assign(y=Y)
    prior = lw.Prior(0.5, sd=2)
    first = lw.bayes("y ~ a + b + c", data[:15], prior=prior, sigma=0.5)
    second = lw.bayes("y ~ c + a + b", data[15:], prior=first.posterior, sigma=0.5)
    whole = lw.bayes("y ~ c + a + b", data, prior=prior, sigma=0.5)
    assert_allclose([second.coef, second.se], [whole.coef, whole.se], rtol=1e-11)
    assert_allclose(second.interval(data), whole.interval(data), rtol=1e-10)
    assert_allclose(first.log_evidence + second.log_evidence, whole.log_evidence, rtol=1e-11)


def test_very_wide_posterior_matches_the_dense_formula():
    X, y = exact.ordinary(2, 90, 1500)
    sd = np.linspace(0.5, 2, 1500)
    fit, centred = lw.bayes(X, y, prior=lw.Prior(0.1, sd=sd), sigma=3), X - X.mean(axis=0)
    cov = np.linalg.inv(np.diag(sd**-2) + centred.T @ centred / 9)
    assert_allclose(fit.slopes, cov @ (0.1 / sd**2 + centred.T @ (y - y.mean()) / 9), atol=1e-9)
    assert_allclose(fit.se[1:], np.sqrt(np.diag(cov)))
    assert_allclose(np.sqrt(np.diag(fit.cov)), fit.se)
    half = stats.norm.ppf(0.975) * np.sqrt(np.diag(centred @ cov @ centred.T) + 9 / 90)
    assert_allclose(np.diff(fit.interval(X, kind="confidence"))[:, 0], 2 * half)


@pytest.mark.parametrize("known", [True, False])
def test_intervals_cover_95_percent(known):
    random, hits = np.random.default_rng(0), []
    for _ in range(1000):
        truth = random.multivariate_normal(MEAN, COV)
        y = DESIGN[:13] @ truth + random.normal(0, 2, 13)
        fit = lw.bayes(X[:12], y[:12], prior=FULL, sigma=2 if known else None)
        low, high = np.vstack([fit.confint(), fit.interval(X[12:13])]).T
        hits.append((low < np.r_[truth, y[12]]) & (np.r_[truth, y[12]] < high))
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.025)


def test_a_prior_on_a_term_covers_all_its_columns():
    data = pd.DataFrame({"g": list("abcd") * 10, "y": Y})
    assert_allclose(lw.bayes("y ~ g", data, prior=lw.Prior({"g": 7}, sd=1e-8), sigma=1).slopes, 7)


def test_no_signal_is_said():
    with pytest.warns(lw.FitWarning, match="no slopes at all"):
        lw.bayes(*exact.conditioned(0, 50, 3, 1, noise=1e3), prior=lw.Prior())


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"cov": [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]}, r"\[0, 1\] differs"),
        ({"cov": np.ones((3, 3))}, "positive definite"),
        ({"cov": np.eye(4)}, "4 × 4"),
        ({"sd": [1, 1, 1, 1]}, "4 values for 3 slopes"),
        ({"sd": -1}, "positive"),
        ({"sd": 1, "cov": 1}, "not both"),
        ({"sd": {"X1": 1}}, "Did you mean 'x1'"),
        ({"mean": {"x0": 1}, "sd": {"x1": 1}}, "no `sd`"),
    ],
)
def test_bad_prior_names_its_fault(prior, message):
    with pytest.raises(lw.InputError, match=message):
        lw.bayes(X, Y, prior=lw.Prior(**prior))


def test_array_of_spreads_covers_every_slope_beside_a_named_mean():
    fit = lw.bayes(X, Y, prior=lw.Prior({"x0": 1}, sd=[1, 1e-3, 1e-3]), sigma=1)
    assert_allclose(
        fit.coef, lw.bayes(X, Y, prior=lw.Prior([1, 0, 0], sd=[1, 1e-3, 1e-3]), sigma=1).coef
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("prior", [None, lw.Prior()])
def test_wide_fit_with_no_noise_left_still_has_intervals(seed, counted, prior):
    X, y = exact.ordinary(seed, 30, 100)
    doubled = np.r_[X, X], np.r_[y, y]
    with pytest.warns(lw.FitWarning, match="no noise"):
        fit = (
            lw.bayes(X, y, counts=np.full(30, 2), prior=prior)
            if counted
            else lw.bayes(*doubled, prior=prior)
        )
    assert np.isfinite(fit.confint()).all() and not fit.aliased


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 2)", "x + g"])
def test_a_posterior_keeps_the_meaning_of_its_terms(term, tmp_path):
    x, groups = np.arange(40.0), np.array(list("bc" * 10 + "ac" * 10))
    y = 2 * x + 5 * (groups == "a") + np.sin(x)
    data, prior = {"x": x, "g": groups, "y": y}, lw.Prior(0, sd=1e6)
    first, second = ({n: v[rows] for n, v in data.items()} for rows in (slice(20), slice(20, 40)))
    lw.bayes(f"y ~ {term}", first, prior=prior, sigma=1).save(tmp_path / "first.json")
    later = lw.bayes(
        f"y ~ {term}", second, prior=lw.load(tmp_path / "first.json").posterior, sigma=1
    )
    assert_allclose(later.predict(data), lw.ols(f"y ~ {term}", data).predict(data), atol=1e-6)


def test_a_new_level_that_would_recode_the_prior_is_refused():
    first = lw.bayes("y ~ C(g, Sum)", {"g": list("bbcc"), "y": [1, 2, 5, 7]}, sigma=1)
    with pytest.raises(lw.InputError, match="new level 'a'"):
        lw.bayes("y ~ C(g, Sum)", {"g": list("aacc"), "y": [1, 2, 5, 7]}, prior=first.posterior)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e12, 1e20])
def test_a_partial_prior_stands_in_any_units_where_the_rows_have_no_say(unit):
    X, y = np.array([[0.3, 1, 2], [1.7, -1, 0.5], [-2.1, 0.4, 1]]), np.array([1.5, -2, 0.7])
    prior = lw.Prior({"x0": unit, "x1": -2 * unit}, sd={"x0": unit / 2, "x1": unit / 1e9})
    level, slope = np.linalg.solve(np.c_[np.ones(2), X[:2, 2]], y[:2] - X[:2, :2] @ [1, -2])
    fit = lw.bayes(X[:2], unit * y[:2], prior=prior)
    assert_allclose(fit.coef / unit, [level, 1, -2, slope], rtol=1e-13)
    assert not fit.aliased and fit.digits > 12
