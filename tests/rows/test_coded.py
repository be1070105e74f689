"""Categories that are read by their codes give the fit that their dense columns do."""

from fractions import Fraction

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.rows import coded

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")

FORMULAS = [
    "y ~ x + C(a) + C(b)",
    "y + z ~ C(a) * x + far",
    "y ~ 0 + C(a):far + C(b)",
    "y ~ C(a) * C(b)",
    "y ~ I(1e120 * x):C(a) + C(most)",
]
OPTIONS = [
    {},
    {"cov_type": "hc1", "weights": "w", "counts": "n"},
    {"cov_type": "cr1", "cluster": ["g", "b"]},
    {"cluster": "g", "weights": "w"},
    {"cov_type": "hc3", "sigma": "s"},
]


def frame(seed, rows=1500):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "y", "z"])
    data = data.assign(
        a=np.sort(random.integers(9, size=rows)),
        b=random.integers(4, size=rows),
        g=random.integers(40, size=rows),
        most=data.index > 2,
        far=1e3 + random.normal(size=rows),
        w=random.random(rows) * (data.index % 50 > 0),
        s=0.1 + random.random(rows),
        n=1 + data.index % 3,
    )
    data["y"] += data.a + data.x
    for name in "a", "x", "y":
        data[name] = data[name].where(random.random(rows) > 0.01)
    return data


@pytest.fixture
def by_codes(monkeypatch):
    def call(function):
        with monkeypatch.context() as patch:
            for name in "_FEWEST_CELLS", "_FEWEST_COLUMNS", "_COLUMNS_PER_CATEGORY":
                patch.setattr(coded, name, 0)
            return function()

    return call


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_fits_are_those_of_dense_columns(by_codes, formula, seed):
    data = frame(seed)

    def results():
        fit = lw.ols(formula, data, **OPTIONS[seed])
        return fit.solution.tally, fit.coef, fit.se, fit.r2, fit.residuals(data), fit.predict(data)

    (tally, *quick), (expected, *dense) = by_codes(results), results()
    assert tally == expected
    for own, other in zip(quick, dense, strict=True):
        assert_allclose(own, other, rtol=1e-9, atol=1e-11 * np.nanmax(np.abs(other)))


def test_levels_that_fill_whole_blocks_and_a_far_origin_lose_no_digit():
    rows = 300_000
    level = np.arange(rows) * 15 // rows
    x = 2.0**30 + np.arange(rows) % 7
    y = level + 3 * (x - 2.0**30) + np.resize([1.0, -1.0], rows // 7 + 1).repeat(7)[:rows]
    data = pd.DataFrame({"level": level, "x": x, "y": y, "w": 0.1})
    fit = lw.ols("y ~ x + C(level)", data, weights="w", cov_type="hc0")
    cells = data.groupby(["level", "x", "y"]).size().rename("n").reset_index()
    X = np.c_[cells.x, cells.level.to_numpy()[:, None] == np.arange(1, 15)]
    coef = exact.least_squares(X, cells.y, cells.n)[0]
    assert exact.error(fit.coef, coef, X, cells.y) < min(1e-12, 10 ** (1 - fit.digits))
    few = lw.ols(X, cells.y, counts=cells.n, cov_type="hc0")
    assert_allclose(fit.se, few.se, rtol=1e-11)


@pytest.mark.parametrize("gap", [1e-3, 1e-9])
def test_nearly_collinear_columns_keep_the_promise(by_codes, gap):
    data = frame(0, 200).dropna().assign(near=lambda d: d.a + gap * d.z)
    fit = by_codes(lambda: lw.ols("y ~ near + C(a)", data, sigma="s"))
    X = np.c_[data.near, data.a.to_numpy()[:, None] == np.arange(1, 9)]
    coef = exact.least_squares(X, data.y, [1 / Fraction(s) ** 2 for s in data.s])[0]
    assert exact.error(fit.coef, coef, X, data.y) < min(1e-12, 10 ** (1 - fit.digits))


@pytest.mark.parametrize("options", [{"cov_type": "hc3"}, {"cluster": np.arange(600) % 40}, {}])
@pytest.mark.parametrize(("unit", "heavy"), [(1e170, 1.0), (1e-170, 1.0), (1.0, 1e12)])
def test_errors_keep_their_digits_in_any_units_and_weights(by_codes, options, unit, heavy):
    random = np.random.default_rng(0)
    a, (x, y) = random.integers(4, size=600), random.normal(size=(2, 600))
    data, dummies = {"a": a, "x": x * unit, "y": y}, a[:, None] == np.arange(4)
    options = options | {"weights": np.where(a == 2, heavy, 1.0)}
    X = np.column_stack([dummies[:, 1:], dummies * x[:, None]])
    dense = lw.ols(X, y, **options)
    fit = by_codes(lambda: lw.ols("y ~ C(a) + C(a):x", data, **options))
    assert_allclose(fit.se * np.repeat([1, unit], 4), dense.se, rtol=1e-9)
    ends = by_codes(lambda: fit.interval(data, "confidence"))
    assert_allclose(np.diff(ends), np.diff(dense.interval(X, "confidence")), rtol=1e-8)


def test_a_category_of_enough_levels_to_be_sparse_predicts_its_means():
    level, y = np.arange(1200) % 400, np.random.default_rng(0).normal(size=1200)
    data = {"level": level, "y": y}
    means = np.bincount(level, y)[level] / 3
    assert_allclose(lw.ols("y ~ C(level)", data).predict(data), means, atol=1e-13)
