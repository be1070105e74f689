"""Quantile fits of rows that differ so much in size that float64 alone cannot prove them."""

import exact
import exact_quantile
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.estimators.quantile import baseline, pinball


@pytest.fixture(params=["directly", "by samples"])
def route(request, monkeypatch):
    if request.param == "by samples":
        monkeypatch.setattr(pinball, "_DIRECT_CELLS", 0)
        monkeypatch.setattr(pinball, "_DIRECT_ROWS_PER_TERM", 0)
        monkeypatch.setattr(baseline, "_SAMPLE_ROWS", 32)


def with_sentinel(rows, value):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    y = X @ [1, 2, 3] + random.normal(size=rows)
    X[0] = y[0] = value
    return X, y


def exact_lad(X, y):
    coef, loss = exact_quantile.optimum(exact.with_ones(X), y, np.ones(len(y)), 0.5)
    return exact.floats(coef)[:, 0], 2 * float(loss)


def test_a_sentinel_row_among_many_does_not_hide_the_optimum():
    X, y = with_sentinel(400_000, 99999999999)
    fit = lw.lad(X, y)
    # The plane must pass through the sentinel, so its slopes add up to one, less the intercept's
    # share. Substituting that leaves an ordinary problem.
    rest, shares = X[1:], 1 - X[1:, 2:] / y[0]
    reduced = lw.lad(np.c_[shares, rest[:, :2] - rest[:, 2:]], y[1:] - rest[:, 2], intercept=False)
    assert_allclose(fit.coef[:3], reduced.coef, rtol=1e-11)
    assert_allclose([fit.loss, np.abs(fit.residuals(X, y)).sum()], reduced.loss, rtol=1e-12)
    assert fit.loss == pytest.approx(9.75e5, rel=1e-3)


@pytest.mark.parametrize(
    "data", [with_sentinel(50, 999999999), exact.conditioned(0, 200, 4, 1e8, noise=1e-6)]
)
def test_loss_scale_and_aic_come_from_the_true_residuals(data):
    fit, (coef, loss), rows = lw.lad(*data), exact_lad(*data), len(data[1])
    aic = 2 * rows * (np.log(2 * loss / rows) + 1) + 2 * (len(coef) + 1)
    assert_allclose([fit.loss, fit.scale, fit.aic], [loss, loss / rows, aic], rtol=1e-12)
    assert_allclose(fit.coef, coef, rtol=1e-14)


@pytest.mark.parametrize(
    ("first", "second"), [(1, 1e10), (1, 1e16), (1, 1e100), (1e10, 1), (1e16, 1)]
)
def test_groups_of_any_size_are_fitted_as_they_would_be_apart(route, first, second):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=600), "g": random.integers(0, 2, 600)})
    data["y"] = (data.x + random.normal(size=600)) * np.where(data.g, second, first)
    fit = lw.lad("y ~ C(g) * x", data)
    for _, group in data.groupby("g"):
        (intercept, slope), _ = exact_lad(group.x.to_numpy(), group.y.to_numpy())
        expected = intercept + slope * group.x
        assert_allclose(fit.predict(group), expected, atol=1e-13 * np.abs(expected).max())


def test_nanoseconds_are_taken_exactly(route):
    random = np.random.default_rng(0)
    sent = 1_700_000_000 * 10**9 + random.integers(0, 10**17, 300)
    received = sent + random.integers(0, 50, 300)
    fit = lw.lad(sent, received)
    coef, loss = exact_lad(sent, received)
    assert_allclose([*fit.coef, fit.loss], [*coef, loss], rtol=1e-12)


@pytest.mark.parametrize("option", [None, "weights", "counts"])
@pytest.mark.parametrize("q", [0.5, 0.9, 0.002])
def test_r2_compares_the_loss_with_that_of_the_best_constant(route, q, option):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=4000), random.integers(1, 5, 4000) if option else np.ones(4000)
    y = x + 2 * random.normal(size=4000)
    fit = lw.quantile(x, y, q=q, **({option: weights} if option else {}))
    gaps = y - np.quantile(y, q, weights=weights, method="inverted_cdf")
    null, own = (weights @ (r * (q - (r < 0))) for r in (gaps, fit.residuals(x, y)))
    assert_allclose([fit.null_loss, fit.r2], [null, 1 - own / null], rtol=1e-11)


def test_r2_of_lad_is_zero_for_a_constant_and_undefined_for_a_constant_response():
    assert lw.lad("y ~ 1", {"y": [1, 2, 4, 9, 30]}).r2 == 0
    assert np.isnan(lw.lad([1, 2, 3], [5, 5, 5]).r2)
