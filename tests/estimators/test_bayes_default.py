"""`bayes` without a prior: standardised slopes, whose shared scale is integrated over."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import leastwise as lw

SHAPES = {"line": (12, 1), "tall": (25, 4), "square": (9, 8), "few rows": (8, 20), "wide": (12, 40)}


def problem(rows, columns, slope=0.5, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    return X, 3 + X @ np.full(columns, slope) + random.normal(size=rows)


@pytest.fixture(params=[*SHAPES, "low rank"])
def data(request, monkeypatch):
    if request.param == "low rank":
        monkeypatch.setattr("leastwise.linalg.factor._CHEAP_SQUARE", 33)
    return problem(*SHAPES.get(request.param, SHAPES["wide"]))


def by_quadrature(X, y, weights, known, intercept):
    """The posterior's mean and covariance and the evidence, from the rows' own covariance: adaptive
    quadrature over log τ, and a grid over log σ."""
    (n, p), share = X.shape, weights / weights.sum()
    centre = intercept * (share @ X)
    sd = np.sqrt(share @ (X - centre) ** 2)
    Z = (X - centre) / sd
    # Contrasts that a flat intercept cannot touch.
    Q = np.linalg.svd(np.ones((n, 1)))[0][:, 1:] if intercept else np.eye(n)
    A, b, noise = Q.T @ Z, Q.T @ y, Q.T / weights @ Q
    log_sigmas, scale = np.linspace(-32, 25, 1500), 1 / np.sqrt(p * weights.mean())
    variances = np.ones(1) if known else np.exp(2 * log_sigmas)

    def moments(log_tau):
        tau = np.exp(log_tau)
        inverse = np.linalg.inv(noise + tau**2 * A @ A.T)
        misfit, volume = b @ inverse @ b, np.linalg.slogdet(inverse / (2 * np.pi))[1]
        prior = (tau / scale) ** 2 / (1 + (tau / scale) ** 2) ** 1.5
        log_density = (volume - len(b) * np.log(variances) - misfit / variances) / 2
        mass = prior * np.exp(log_density + 2 * n)
        best = 1.0 if known else misfit / len(b)
        evidence = prior * np.exp((volume - len(b) * np.log(best) - misfit / best) / 2 + 2 * n)
        mean = tau**2 * A.T @ inverse @ b
        cov = tau**2 * np.linalg.inv(np.eye(p) + tau**2 * Z.T * weights @ Z)
        square = mass @ variances * cov + mass.sum() * np.outer(mean, mean)
        return np.r_[evidence, mass.sum(), mass @ variances, mass.sum() * mean, square.ravel()]

    # Further out, where the matrices cannot be inverted, the tail falls off as 1/τ or faster.
    sums = integrate.quad_vec(moments, -16, 11, epsabs=0, epsrel=1e-7, points=range(-8, 8))[0]
    evidence, variance, mean, square = np.split(np.delete(sums / sums[1], 1), [1, 2, 2 + p])
    cov = np.zeros((1 + p, 1 + p))
    cov[0, 0] = variance[0] / weights.sum()
    cov[1:, 1:] = square.reshape(p, p) - np.outer(mean, mean)
    back = np.diag(np.r_[1, 1 / sd])
    back[0, 1:] = -centre / sd
    log_evidence = np.log(evidence[0] * sums[1]) - 2 * n - intercept * np.log(n) / 2
    kept = slice(1 - intercept, None)
    return (back @ np.r_[share @ y, mean])[kept], (back @ cov @ back.T)[kept, kept], log_evidence


@pytest.mark.parametrize("noise", ["equal", "weights", "sigma"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_posterior_equals_quadrature(data, noise, intercept):
    X, y = data
    weights = np.ones(len(y)) if noise == "equal" else np.linspace(0.2, 3, len(y))
    options = {"weights": {"weights": weights}, "sigma": {"sigma": weights**-0.5}}.get(noise, {})
    fit = lw.bayes(X, y, intercept=intercept, **options)
    coef, cov, log_evidence = by_quadrature(X, y, weights, noise == "sigma", intercept)
    df = np.inf if noise == "sigma" else len(y) - intercept
    sd = np.sqrt(np.diag(cov))
    # With no row to spare the tail is the prior's, and the reference stops short of 1e-5 of it.
    close = 1e-7 if len(y) > 2 * X.shape[1] else 1e-4
    assert_allclose(fit.coef / sd, coef / sd, atol=close)
    assert_allclose(fit.cov / (1 - 2 / df) / np.outer(sd, sd), cov / np.outer(sd, sd), atol=close)
    assert_allclose(fit.log_evidence, log_evidence, atol=close)
    assert_allclose(fit.se, np.sqrt(np.diag(fit.cov)), rtol=1e-11)
    assert_allclose(np.diff(fit.confint())[:, 0], 2 * stats.t.ppf(0.975, df) * fit.se)


@pytest.mark.parametrize("columns", [1, 30, 400])
def test_a_narrow_peak_equals_the_closed_form(columns):
    """If X has orthogonal columns, and the prior's scale is their standard error, 1 - f is a gamma
    variable cut off at one."""
    random = np.random.default_rng(0)
    X = np.linalg.qr(random.normal(size=(columns, columns))).Q
    y = 1.5 * random.normal(size=columns)
    fit, image = lw.bayes(X, y, sigma=1, intercept=False), X.T @ y
    shape, rate = (columns + 1) / 2, y @ y / 2
    moment = [
        special.gammainc(shape + k, rate) * special.poch(shape, k) / rate**k for k in range(3)
    ]
    mean, square = moment[1] / moment[0], moment[2] / moment[0]
    assert_allclose(fit.coef, (1 - mean) * image, atol=1e-12)
    assert_allclose(fit.se**2, 1 - mean + (square - mean**2) * image**2, rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"sigma": 0.8}])
def test_units_and_offsets_change_nothing(data, options):
    X, y = data
    units = np.geomspace(1e-9, 1e9, X.shape[1])
    fit, moved = lw.bayes(X, y, **options), (X + 50) * units
    other = lw.bayes(moved, y, **options)
    assert_allclose(other.slopes * units, fit.slopes, atol=1e-11)
    assert_allclose(other.se[1:] * units, fit.se[1:], rtol=1e-10)
    assert_allclose(other.interval(moved), fit.interval(X), atol=1e-9)
    assert_allclose([other.log_evidence, other.prior_sd], [fit.log_evidence, fit.prior_sd], 1e-10)


def test_only_ratios_of_weights_matter_and_counts_are_repeats():
    X, y = problem(25, 4)
    counts = np.arange(25) % 3
    for fit, other in [
        (lw.bayes(X, y, weights=counts), lw.bayes(X, y, weights=counts * 1e-12)),
        (lw.bayes(X, y, counts=counts), lw.bayes(X.repeat(counts, 0), y.repeat(counts))),
    ]:
        assert_allclose(fit.confint(), other.confint(), rtol=1e-11)


def test_a_saved_fit_has_the_same_intervals(data, tmp_path):
    X, y = data
    X = np.c_[X, np.zeros(len(y))]
    fit = lw.bayes(X, y)
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    assert loaded.prior is None and str(loaded) == str(fit)
    assert_allclose(loaded.interval(X), fit.interval(X), rtol=1e-14)
    assert np.isnan(loaded.interval(X + 1)).all()


def test_the_posterior_is_the_next_prior(data):
    X, y = data
    first = lw.bayes(X[:7], y[:7], sigma=1)
    later, design = lw.bayes(X[7:], y[7:], prior=first.posterior, sigma=1), np.c_[y**0, X][7:]
    cov = np.linalg.inv(np.linalg.inv(first.cov) + design.T @ design)
    coef = first.coef + cov @ design.T @ (y[7:] - design @ first.coef)
    assert_allclose(later.coef, coef, atol=1e-10)
    assert_allclose(later.cov, cov, atol=1e-10)


def test_a_column_that_never_varied_has_no_error_and_stays_flat(data):
    X, y = data
    plain, fit = lw.bayes(X, y), lw.bayes(np.c_[0 * y, X], y)
    assert fit.aliased == ["x0"] and np.isnan(fit.se[1])
    assert_allclose(np.delete(fit.confint(), 1, axis=0), plain.confint(), atol=1e-10)
    more = np.c_[np.eye(len(y), 1), X]
    later = lw.bayes(more, y, prior=fit.posterior, sigma=1)
    assert_allclose(later.residuals(more, y)[0], 0, atol=1e-10)


@pytest.mark.parametrize("other", [0.3, 0.1 + 0.2])
def test_a_column_that_is_constant_to_rounding_changes_nothing(data, other):
    (X, y), weights = data, np.linspace(0.2, 3, len(data[1]))
    fit = lw.bayes(np.c_[X, np.where(y > y.mean(), other, 0.3)], y, weights=weights)
    assert np.isnan(fit.se[-1])
    assert_allclose(fit.confint()[:-1], lw.bayes(X, y, weights=weights).confint(), atol=1e-10)


def test_a_wide_fit_can_be_updated():
    X, y = problem(50, 40)
    fit = lw.bayes(X[:20], y[:20]).update(X[20:], y[20:])
    assert_allclose(fit.confint(), lw.bayes(X, y).confint(), atol=1e-11)


def test_no_predictors_or_no_noise_give_least_squares():
    X, y = problem(25, 4)
    rows = pd.DataFrame({"y": y})
    assert_allclose(lw.bayes("y ~ 1", rows).confint(), lw.ols("y ~ 1", rows).confint(), rtol=1e-12)
    for slopes in (np.arange(4), np.zeros(4)):
        with pytest.warns(lw.FitWarning, match="no noise"):
            fit = lw.bayes(X, 2 + X @ slopes)
        assert_allclose(fit.confint().T, [np.r_[2, slopes]] * 2, atol=1e-11)


def test_copies_of_one_column_have_no_errors():
    X, y = problem(25, 1)
    with pytest.warns(lw.FitWarning, match="one direction"):
        fit = lw.bayes(np.c_[X, 1000 * X], y)
    assert np.isnan(fit.se).all()
    assert_allclose(fit.slopes[0], 1000 * fit.slopes[1])


def test_the_plotted_prior_is_in_each_columns_units():
    X, y = problem(25, 2)
    fit = lw.bayes(X * [1, 1000], y)
    for ax, sd in zip(fit.plot().axes, X.std(axis=0) * [1, 1000], strict=True):
        x, density = next(n for n in ax.lines if n.get_label() == "Prior").get_data()
        assert_allclose(density, stats.norm.pdf(x, 0, fit.prior_sd / sd))


@pytest.mark.parametrize("slope", [0, 0.1, 0.2, 1])
def test_intervals_cover_in_mixed_units_and_are_no_wider_than_need_be(slope):
    random, units = np.random.default_rng(0), np.geomspace(1e-3, 1e3, 5)
    hits, widths = [], []
    for _ in range(300):
        X = random.normal(size=(50, 5)) * units
        y = X @ (slope / units) + random.normal(size=50)
        with warnings.catch_warnings(action="error"):
            low, high = lw.bayes(X, y).confint()[1:].T
        hits.append((low < slope / units) & (slope / units < high))
        widths.append((high - low) / np.diff(lw.ols(X, y).confint()[1:])[:, 0])
    assert np.mean(hits) > 0.92 and np.mean(widths) < 1.05
