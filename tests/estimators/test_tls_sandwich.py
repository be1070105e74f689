"""Errors of Deming and orthogonal fits whose scale is estimated."""

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import leastwise as lw

DEMING = {"sigma_x": 0.5, "sigma_y": 1.0, "relative": True}


def problem(rows=30, columns=2, seed=0):
    random = np.random.default_rng(seed)
    true = random.uniform(1, 10, (rows, columns))
    y = 1 + true.sum(axis=1)
    return random.normal(true, 0.15 * true), random.normal(y, 0.1 * y)


@pytest.mark.parametrize(("columns", "rho", "intercept"), [(1, 0.4, 1), (2, 0, 1), (2, 0, 0)])
def test_it_is_the_sandwich_of_the_sum_that_is_minimised(columns, rho, intercept):
    (X, y), weights = problem(columns=columns), np.linspace(0.5, 2, 30)
    options = {"weights": weights, "rho": rho or None, "intercept": bool(intercept)}
    fit = lw.tls(X, y, **options, **DEMING)
    design, errors = np.c_[y**0, X][:, 1 - intercept :], np.diag([0.25] * columns + [1.0])
    errors[0, -1] = errors[-1, 0] = 0.5 * rho

    def losses(*coef):
        normal = np.r_[coef[intercept:], -1]
        return weights * (y - design @ coef) ** 2 / (normal @ errors @ normal)

    def derivative(function, orders):
        return float(mpmath.diff(function, fit.coef.tolist(), orders.tolist()))

    axes = np.eye(len(fit.coef), dtype=int)
    scores = [[derivative(lambda *c, i=i: losses(*c)[i], a) for a in axes] for i in range(30)]
    hessian = [[derivative(lambda *c: losses(*c).sum(), a + b) for a in axes] for b in axes]
    normal = np.r_[fit.slopes, -1]
    pull = (errors @ normal)[:-1] / (normal @ errors @ normal)
    adjusted = np.c_[y**0, X + np.outer(fit.residuals(X, y), pull)][:, 1 - intercept :]
    leverage = np.square(np.linalg.qr(adjusted * np.sqrt(weights)[:, None]).Q).sum(axis=1)
    changes = np.linalg.solve(hessian, np.transpose(scores)) / (1 - leverage)
    assert_allclose(fit.cov, changes @ changes.T, rtol=1e-10)


def test_it_is_close_to_the_jackknife():
    X, y = problem(300)
    refits = [lw.tls(np.delete(X, i, 0), np.delete(y, i), cov_type="classical") for i in range(300)]
    jackknife = np.sqrt(299) * np.std([fit.coef for fit in refits], axis=0)
    assert_allclose(lw.tls(X, y).se, jackknife, rtol=0.01)


def test_exact_predictors_give_hc3():
    X, y = problem()
    fit = lw.tls(X, y, sigma_x=0, sigma_y=3, relative=True, cov_type="HC3")
    assert_allclose(fit.cov, sm.OLS(y, sm.add_constant(X)).fit().cov_HC3, rtol=1e-11)


@pytest.mark.parametrize("unit", [1e-100, 1e6])
def test_units_offsets_and_order_change_nothing(unit):
    X, y = problem()
    fit, X = lw.tls(X, y, **DEMING), (X[::-1] + 1000) * [unit, 1]
    other = lw.tls(X, y[::-1] / unit, sigma_x=[0.5 * unit, 0.5], sigma_y=1 / unit, relative=True)
    assert_allclose(other.se[1:] * [unit**2, unit], fit.se[1:], rtol=1e-11)


def test_a_dummy_for_one_row_has_no_error():
    X, y = problem()
    fit = lw.tls(np.c_[X, np.eye(30, 1)], y, sigma_x=[0.5, 0.5, 0], sigma_y=1, relative=True)
    assert np.isnan(fit.se[-1]) and "leverage" in str(fit)
    assert_allclose(fit.se[:-1], lw.tls(X[1:], y[1:], **DEMING).se, rtol=1e-10)


def test_an_update_says_that_its_errors_are_classical():
    X, y = problem()
    fit = lw.tls(X[:15], y[:15]).update(X[15:], y[15:])
    york = lw.tls(X, y, sigma_x=1, sigma_y=np.ones(len(y)), relative=True)
    assert_allclose(fit.confint(), york.confint(), rtol=1e-11)
    assert "assume equal noise" in str(fit) and "HC3" not in str(fit)


@pytest.mark.parametrize("options", [{"relative": False}, {"sigma_y": np.arange(1, 31)}])
def test_stated_errors_stay_yorks(options):
    X, y = problem()
    assert "York's" in str(lw.tls(X, y, **DEMING | options))
    with pytest.raises(lw.InputError, match="relative=True"):
        lw.tls(X, y, **DEMING | options, cov_type="hc3")


@pytest.mark.parametrize(
    ("spread", "noise", "least", "widest"),
    [(0.7, lambda true: 0.05 * true, 0.87, 3), (0.2, lambda true: 0.03, 0.92, 1.15)],
)
def test_intervals_cover(spread, noise, least, widest):
    random, hits, widths = np.random.default_rng(0), [], []
    for _ in range(500):
        true = random.lognormal(0, spread, 50)
        x, y = random.normal(true, noise(true), (2, 50))
        ours, plain = (lw.tls(x, y, cov_type=kind).confint()[1] for kind in (None, "classical"))
        hits.append(ours[0] < 1 < ours[1])
        widths.append(np.diff(ours) / np.diff(plain))
    assert np.mean(hits) > least and np.mean(widths) < widest


def test_an_exact_line_has_errors_of_nothing():
    x = np.repeat([1.0, 2, 5, 10, 20, 50], 5)
    fit = lw.tls(x, 2 * x, sigma_x=1, sigma_y=1, relative=True)
    assert_allclose(fit.se, 0, atol=1e-13)
    assert not any("leverage" in note for note in fit.notes)
