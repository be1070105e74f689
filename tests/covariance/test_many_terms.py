"""Robust errors with hundreds of levels among the terms, whose products pass over zeros."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.covariance import independent
from leastwise.linalg.staircase import sparing_product

LEVELS = 270


def frame(rows=3000):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "y", "z"])
    data["g"], data["h"] = np.arange(rows) % LEVELS, random.integers(3, size=rows)
    return data.assign(c=random.integers(8, size=rows), w=random.uniform(1, 2, rows), flat=1.0)


def design(data, intercept):
    levels = data.g.to_numpy()[:, None] == np.arange(intercept, LEVELS)
    others = data.h.to_numpy()[:, None] == [1, 2]
    return np.column_stack([np.ones((len(data), intercept)), data.x, levels, others])


@pytest.mark.parametrize("intercept", [0, 1])
@pytest.mark.parametrize("kind", ["hc0", "hc3", "cr1"])
def test_every_levels_error_follows_its_definition(kind, intercept):
    data = frame()
    roots = np.sqrt(data.w.to_numpy())[:, None]
    X, Y = design(data, intercept) * roots, data[["y", "z"]].to_numpy() * roots
    images = np.linalg.pinv(X).T
    residuals, (n, terms) = Y - X @ (images.T @ Y), X.shape
    if kind == "hc3":
        residuals /= 1 - (images * X).sum(axis=1, keepdims=True)
    scores = images[:, :, None] * residuals[:, None]
    if kind == "cr1":
        scores = np.array([scores[data.c == c].sum(axis=0) for c in range(8)])
        scores *= np.sqrt(8 / 7 * (n - 1) / (n - terms))
    options = {"cov_type": kind, "weights": "w", "cluster": "c" if kind == "cr1" else None}
    fit = lw.ols(f"y + z ~ {intercept} + x + C(g) + C(h)", data, **options)
    assert_allclose(fit.se, np.linalg.norm(scores, axis=0), rtol=1e-10)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("more", ["flat", "I(2 * x)"])
@pytest.mark.parametrize("quiet", [1.0, 1e-5, 0.0])
def test_idle_columns_and_quiet_levels_keep_their_digits(more, quiet, monkeypatch):
    data = frame()
    data.loc[data.g == 7, ["x", "y"]] *= quiet
    fit = lw.ols(f"y ~ {more} + x + C(g)", data, cov_type="hc1")
    monkeypatch.setattr(independent, "_SQUARABLE_CONDITION", 0.0)
    assert_allclose(fit.se, lw.ols(f"y ~ {more} + x + C(g)", data, cov_type="hc1").se, rtol=1e-9)
    level = lw.ols("y ~ 0 + x + C(g)", data, cov_type="hc1").se[8]
    monkeypatch.undo()
    assert_allclose(lw.ols("y ~ 0 + x + C(g)", data, cov_type="hc1").se[8], level, rtol=1e-8)


@pytest.mark.parametrize("shape", [np.triu, np.tril, np.zeros_like, np.asarray])
def test_a_sparing_product_is_the_product(shape):
    random = np.random.default_rng(0)
    left, right = shape(random.normal(size=(2, 300, 410))), random.normal(size=(410, 290))
    for other in np.triu(right), np.tril(right, -150):
        assert_allclose(sparing_product(left, other), left @ other, atol=1e-12)
