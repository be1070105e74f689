"""Fits and joint tests of columns whose squares are out of range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 60))


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a * b"])
@pytest.mark.parametrize("options", [{}, {"cov_type": "hc3"}, {"cluster": np.arange(60) % 12}])
@pytest.mark.parametrize(("a_unit", "b_unit"), [(1e-200, 1e120), (1e200, 1e-120)])
def test_tests_are_the_same_in_any_units(formula, options, a_unit, b_unit):
    y = A + B + NOISE
    plain = lw.ols(formula, {"a": A, "b": B, "y": y}, **options)
    scaled = lw.ols(formula, {"a": A * a_unit, "b": B * b_unit, "y": y}, **options)
    assert_allclose(scaled.test("a = 0, b = 0"), plain.test("a = 0, b = 0"), rtol=1e-9)
    assert_allclose(scaled.anova(), plain.anova(), rtol=1e-9)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-170, 1e-180), (1e170, 1e180)])
def test_autoregressive_noise_is_allowed_for_in_any_units(x_unit, y_unit):
    y = A + np.convolve(NOISE, [1, 0.6, 0.3], "same")
    fit = lw.ols(A * x_unit, y * y_unit, ar=1)
    rows = np.arange(60)
    root = np.linalg.cholesky(fit.rho ** np.abs(rows[:, None] - rows))
    whitened = np.linalg.solve(root, np.column_stack([np.ones(60), A, y]))
    expected = np.linalg.lstsq(whitened[:, :2], whitened[:, 2])[0]
    assert_allclose(fit.coef / [y_unit, y_unit / x_unit], expected, rtol=1e-10)


def test_total_least_squares_refuses_errors_that_its_slope_takes_out_of_range():
    x, y = A * 1e-80, (A + NOISE) * 1e80
    with pytest.raises(lw.InputError, match="give `sigma_x` and `sigma_y` in their units"):
        lw.tls(x, y)
    normal = np.linalg.eigh(np.cov(A, A + NOISE))[1][:, 0]
    fit = lw.tls(x, y, sigma_x=1e-80, sigma_y=1e80)
    assert_allclose(fit.slopes, -normal[0] / normal[1] * 1e160)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}, {"window": 15}])
def test_groups_in_which_a_column_is_constant_are_the_same_in_any_units(unit, options):
    by = np.arange(60) % 3
    X, y = np.column_stack([A, np.where(by == 1, 3.0, B)]), A + B + NOISE
    with pytest.warns(lw.FitWarning, match="constant or collinear"):
        plain = lw.ols(X, y, by=by, **options)
    with pytest.warns(lw.FitWarning, match="constant or collinear") as said:
        scaled = lw.ols(X * unit, y, by=by, **options)
    assert [warning.category for warning in said] == [lw.FitWarning]
    assert_allclose(scaled.coef * [1, unit, unit], plain.coef, rtol=1e-10)
    assert_allclose(scaled.se * [1, unit, unit], plain.se, rtol=1e-9)


def test_a_huge_constant_does_not_hide_a_column_that_is_only_rounding():
    X = np.column_stack([A, 1 + 2.0**-50 * np.round(B), np.full(60, 1e170)])
    with pytest.warns(lw.FitWarning) as said:
        lw.ols(X, A + NOISE)
    assert any("last few bits" in str(warning.message) for warning in said)
