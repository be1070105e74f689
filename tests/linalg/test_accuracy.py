from fractions import Fraction

import exact
import nist
import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("name", nist.DEGREES)
def test_nist_certified_values(reference_data, name):
    X, y, intercept, coef, se = nist.read(reference_data, name)
    fit = lw.ols(X, y, intercept=intercept)
    assert nist.digits(fit.coef, coef) >= (7.5 if name == "Filip" else 13)
    assert nist.digits(fit.se, se) >= (7 if name == "Filip" else 12)


def assert_promise_kept(fit, X, y, weights=None, intercept=True, se_digits=8):
    coef, rss, diagonal = exact.least_squares(X, y, weights, intercept)
    error = exact.error(fit.coef, coef, X, y)
    assert error <= 1e-12
    assert 11 <= fit.digits <= 1 - np.log10(max(error, 1e-17))
    assert_allclose(fit.rss, rss, rtol=1e-8)
    if se_digits:
        variance = 1 if fit.spec.known_noise else rss / fit.df_resid
        assert_allclose(fit.se, np.sqrt(diagonal * variance), rtol=10.0**-se_digits)


@pytest.mark.parametrize("weighting", ["none", "weights", "sigma", "counts"])
@pytest.mark.parametrize("shape", ["plain", "units", "offsets", "both"])
@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e6, 1e8, 1e10])
def test_promise_over_conditioning_units_offsets_and_weights(condition, shape, weighting):
    random = np.random.default_rng(1)
    X, y = exact.conditioned(int(np.log10(condition)), 120, 7, condition)
    sigma, counts = random.uniform(0.3, 3, len(y)), random.integers(1, 5, len(y))
    options, weights = {
        "none": ({}, None),
        "weights": ({"weights": sigma}, sigma),
        "sigma": ({"sigma": sigma}, [1 / Fraction(s) ** 2 for s in sigma]),
        "counts": ({"counts": counts}, counts),
    }[weighting]
    if weights is not None:  # Keeps the residual orthogonal to X, where errors are largest.
        fitted = X @ np.linalg.lstsq(X, y)[0]
        y = fitted + (y - fitted) / np.array(weights, float)
    if shape in ("offsets", "both"):
        X = X + random.uniform(-1, 1, 7) * np.geomspace(1, min(1e9, 1e13 / condition), 7)
    if shape in ("units", "both"):
        X = X * np.geomspace(1e-9, 1e9, 7)
    assert_promise_kept(lw.ols(X, y, **options), X, y, weights, se_digits=8 * (condition <= 1e6))


@pytest.mark.parametrize("noise", [1, 1e-3, 1e-9])
@pytest.mark.parametrize("condition", [1, 30, 300, 1e5, 1e9])
def test_promise_on_data_too_large_to_be_refined_by_default(condition, noise):
    X, y = exact.conditioned(2, 20_000, 4, condition, noise)
    X = X + np.array([0, 3, -50, 1000])
    assert_promise_kept(lw.ols(X, y), X, y, se_digits=8 * (condition <= 1e6))


@pytest.mark.parametrize("condition", [1, 1e5, 1e9])
def test_promise_without_an_intercept(condition):
    X, y = exact.conditioned(3, 100, 5, condition)
    fit = lw.ols(X, y + 100, intercept=False)
    assert_promise_kept(fit, X, y + 100, intercept=False, se_digits=8 * (condition <= 1e6))


def test_a_true_intercept_of_zero_survives_a_large_offset():
    x = 1.7e9 + np.arange(100_000.0)
    fit = lw.ols(x, 3 * x)
    assert fit.coef.tolist() == [0, 3]


@pytest.mark.parametrize("unit", [1e-250, 1e-120, 1e120, 1e250])
def test_units_at_the_limits_of_float64(unit):
    X, y = exact.ordinary()
    plain, scaled = lw.ols(X, y), lw.ols(X * [unit, 1, 1, 1], y)
    assert_allclose(scaled.coef * [1, unit, 1, 1, 1], plain.coef, rtol=1e-12)
    assert_allclose(scaled.se * [1, unit, 1, 1, 1], plain.se, rtol=1e-10)
    both = lw.ols(X * unit, y * unit)
    assert_allclose(
        [*both.slopes, both.r2, both.scale / unit], [*plain.slopes, plain.r2, plain.scale]
    )


def test_weights_of_very_different_sizes():
    X, y = exact.ordinary(rows=3000)
    weights = np.r_[np.ones(2998), 1e12, 1e12]
    assert_promise_kept(lw.ols(X, y, weights=weights), X, y, weights)


def test_first_rows_far_from_the_rest():
    X, y = exact.ordinary(rows=30_000, columns=2)
    X[:600] += 1e6
    assert_promise_kept(lw.ols(X, y), X, y)


def test_gapminder_population_and_year(dataset):
    fit = lw.ols("lifeExp ~ pop + year", dataset("gapminder", "gapminder"))
    assert fit["year"] == pytest.approx(0.32409959, abs=5e-9)


@pytest.mark.parametrize("span", [10**6, 10**17])
def test_nanoseconds_are_exact(span):
    random = np.random.default_rng(4)
    start = 1_700_000_000_123_456_789 + random.integers(0, span, 80)
    end = start + random.integers(0, min(span, 10**9), 80)
    X, y = np.c_[start, end], random.normal(size=80) + (end - start) / min(span, 10**9)
    assert_promise_kept(lw.ols(X, y), X, y, se_digits=0)
    assert_promise_kept(lw.ols(y, start), y, start)


def test_cubic_in_the_calendar_year_has_full_rank():
    year = np.arange(1990.0, 2025)
    X, y = np.c_[year, year**2, year**3], np.sin(year)
    assert_promise_kept(lw.ols(X, y), X, y)


@pytest.mark.parametrize("x", [np.arange(1990, 2025), np.linspace(100, 110, 50)])
def test_quadratic_in_float32_has_full_rank(x):
    x = x.astype(np.float32)
    X, y = np.c_[x, x**2], np.sin(x)
    assert_promise_kept(lw.ols(X, y), X, y)


def test_nearly_exact_line_has_its_tiny_true_error():
    x = np.linspace(0, 1, 50)
    y = 1 + 2 * x + 1e-14 * np.cos(40 * x)
    assert_promise_kept(lw.ols(x, y), x, y)


def test_exact_fit_has_no_error_and_no_spurious_term():
    X = np.random.default_rng(0).integers(-9, 9, (30, 3)) * 3.0
    fit = lw.ols(X, X[:, 0] / 3 + 2)
    assert fit.coef.tolist() == [2, 1 / 3, 0, 0]
    assert fit.rss == 0 and fit.r2 == 1 and not fit.se.any()


def test_constant_response_has_no_r2():
    fit = lw.ols(exact.ordinary()[0], np.full(200, 0.1))
    assert fit.coef.tolist() == [0.1, 0, 0, 0, 0]
    assert np.isnan(fit.r2) and np.isnan(fit.loglik)


def test_nearly_dependent_columns_are_named():
    X, y = exact.ordinary()
    X[:, 3] = X[:, 1] + 1e-8 * X[:, 3]
    (note,) = lw.ols(X, y).notes
    assert "'x1', 'x3'" in note and "x0" not in note


@pytest.mark.parametrize("condition", [1, 100, 1e4, 1e7])
def test_update_is_as_good_as_qr_and_says_how_good(condition):
    X, y = exact.conditioned(5, 300, 6, condition, noise=1 / condition)
    X += 1000
    fit = lw.ols(X[:100], y[:100]).update(X[100:101], y[100:101]).update(X[101:], y[101:])
    coef, rss, _ = exact.least_squares(X, y)
    error = exact.error(fit.coef, coef, X, y)
    assert error <= max(1e-11, 1e-14 * condition)
    assert fit.digits <= 1 - np.log10(max(error, 1e-17))
    assert_allclose(fit.rss, rss, rtol=1e-7)


def test_few_digits_warn():
    X, y = exact.conditioned(6, 200, 5, 1e9)
    with pytest.warns(lw.FitWarning, match="digits"):
        fit = lw.ols(X[:100], y[:100]).update(X[100:], y[100:])
    assert fit.digits < 6
