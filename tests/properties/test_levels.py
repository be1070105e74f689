"""A large category is solved level by level, and gives all that the matrix of its dummies does."""

import pickle
import re
from functools import partial

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.covariance import jackknife
from leastwise.estimators import bylevel
from leastwise.linalg.bylevel import LevelErrors
from leastwise.rows import coded

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
close = partial(assert_allclose, rtol=1e-8, atol=1e-11)

FORMULAS = [
    "y ~ x + far + C(g)",
    "y + z ~ x + C(g) + C(b) + far",
    "y ~ C(g)",
    "y ~ C(g, Treatment(3)) + C(b):x",
]
OPTIONS = [
    {},
    {"sigma": "w", "counts": "n"},
    {"cov_type": "hc0"},
    {"cov_type": "hc1", "weights": "w", "counts": "n"},
    {"cov_type": "hc2", "counts": "n"},
    {"cov_type": "hc3", "sigma": "w"},
    {"cov_type": "cr1", "cluster": "c", "weights": "w", "counts": "n"},
    {"cov_type": "cr1", "cluster": "g"},
    {"cov_type": "cr1", "cluster": "region"},
    {"cluster": "c"},
    {"cluster": "region", "weights": "w"},
    {"cluster": "mixed", "counts": "n"},
]


def frame(seed, rows=300, levels=14):
    """Levels of very different sizes, one of which has a single row, and some gaps."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 4)), columns=["x", "y", "z", "far"])
    g = np.r_[np.arange(2 * levels) // 2, random.triangular(0, 0, levels, rows - 2 * levels)]
    g, alone = g.astype(int), seed % 5
    data = data.assign(
        g=np.where((g == alone) & (data.index != 2 * alone), levels - 1, g),
        b=random.integers(3, size=rows),
        c=random.integers(9, size=rows),
        w=0.1 + random.random(rows),
        n=np.where(data.index < 2 * levels, 1 + seed % 2, data.index % 3),
    )
    data = data.assign(x=data.x + data.g % 3, far=data.far + 1e3, region=data.g // 3)
    data = data.assign(y=data.y * data.w + data.x + data.g, mixed=data.c.where(data.g != 7, 0))
    for name in "g", "x", "y":
        data[name] = data[name].where((data.index < 2 * levels) | (random.random(rows) > 0.02))
    return data


@pytest.fixture
def both(monkeypatch):
    """What makes a fit by levels, and the same one with the square factor."""

    def fits(*arguments, **options):
        square = lw.ols(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(bylevel, "_FEWEST_CELLS", 0)
            patch.setattr(bylevel, "_FEWEST_LEVELS", 0)
            return lw.ols(*arguments, **options), square

    return fits


def is_put_off(fit):
    errors = fit.solution.stated
    return isinstance(errors, LevelErrors) and "whole" not in vars(errors.factor)


def assert_same_table(fit, square):
    close(fit.table(), square.table())
    assert fit.notes == square.notes
    assert re.findall("Standard errors.*", str(fit)) == re.findall("Standard errors.*", str(square))
    assert fit.solution.tally == square.solution.tally
    close([fit.r2, fit.scale, fit.loglik], [square.r2, square.scale, square.loglik])


@pytest.mark.parametrize("f", range(len(FORMULAS)))
@pytest.mark.parametrize("o", range(len(OPTIONS)))
def test_every_answer_is_that_of_the_square_factor(both, monkeypatch, f, o):
    if (f + o) % 2:  # Other categories are then read by their codes.
        for name in "_FEWEST_CELLS", "_FEWEST_COLUMNS", "_COLUMNS_PER_CATEGORY":
            monkeypatch.setattr(coded, name, 0)
    data = frame(3 * o + f)
    fit, square = both(FORMULAS[f], data, **OPTIONS[o])
    assert_same_table(fit, square)
    close(fit.predict(data), square.predict(data))
    assert is_put_off(fit)
    close(fit.cov, square.cov, atol=1e-10 * np.nanmax(square.se, initial=0) ** 2)
    close(fit.interval(data, "confidence"), square.interval(data, "confidence"))
    first, second = fit.names[1], fit.names[-2]
    for own, other in zip(
        *(f.test(f"{first} = 1, {second} = 0") for f in (fit, square)), strict=True
    ):
        close(own, other)
    close(fit.anova(), square.anova())
    close(pickle.loads(pickle.dumps(fit)).table(), square.table())


@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[5], OPTIONS[6], OPTIONS[11]])
def test_a_saved_fit_is_that_of_the_matrix_of_dummies(both, tmp_path, options):
    data = frame(1).dropna()
    fit, _ = both("y ~ x + C(g) + far", data, **options)
    X = np.c_[data.x, data.g.to_numpy()[:, None] == np.arange(1, 14), data.far]
    dense = lw.ols(X, data.y, **{name: data.get(value, value) for name, value in options.items()})
    fit.save(tmp_path / "fit.json")
    for own in fit, lw.load(tmp_path / "fit.json"):
        close(own.table(), dense.table())
        close(own.cov, dense.cov, atol=1e-9)
        close(own.estimate("x / far")[:4], dense.estimate("x0 / x14")[:4])


def test_an_update_is_the_fit_of_all_the_rows(both):
    data = frame(2)
    fit, _ = both(FORMULAS[1], data[:200], weights="w")
    assert is_put_off(fit)
    updated, whole = fit.update(data[200:]), lw.ols(FORMULAS[1], data, weights="w")
    close(updated.table(), whole.table())
    close(updated.diagnose(data).leverage, whole.diagnose(data).leverage)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + C(g, levels=[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14])", OPTIONS[3]),
        ("y ~ region + C(g)", OPTIONS[2]),
        ("y ~ x + C(g, Sum)", OPTIONS[2]),
        ("I(2 * x + region) ~ x + C(g)", OPTIONS[2]),
        ("y ~ x + I(1e120 * z) + C(g)", OPTIONS[5]),
        ("y ~ x + I(far > 1002.5) + C(g)", OPTIONS[2]),
        ("y ~ x + I(far > 1002.5) + C(g)", OPTIONS[5]),
        ("y ~ x + I(x * (c == 0)) + C(g)", {"cluster": "c"}),
        ("y ~ x + C(g)", {"cluster": ["c", "region"], "cov_type": "cr1"}),
    ],
)
def test_what_is_out_of_the_ordinary_is_left_to_the_square_factor(both, formula, options):
    data = frame(0)
    data["far"] = np.where(data.index == 20, 1003, data.far.clip(upper=1002))  # One row decides it.
    fit, square = both(formula, data, **options)
    assert not isinstance(fit.solution.stated, LevelErrors)
    assert_same_table(fit, square)


def test_clusters_too_large_to_leave_out_get_cr1(both, monkeypatch):
    monkeypatch.setattr(jackknife, "_MOST_CELLS", 1000)
    fit, square = both(FORMULAS[0], frame(0), cluster="c")
    assert is_put_off(fit) and "CR1" in str(fit)
    assert_same_table(fit, square)


@pytest.mark.parametrize(("gap", "noise"), [(1, 1), (0.03, 1), (1, 1e-5), (0.03, 1e-5)])
def test_digits_are_honest(both, gap, noise):
    data = frame(5).dropna()
    data = data.assign(near=data.x + gap * data.z, far=data.far + 1.7e9)
    data["y"] = 1e6 + data.near + data.g + noise * data.y
    fit, _ = both("y ~ x + near + far + C(g)", data, sigma=(sigma := 2.0 ** (data.b - data.c)))
    X = np.c_[data[["x", "near", "far"]], data.g.to_numpy()[:, None] == np.arange(1, 14)]
    coef, rss, diagonal = exact.least_squares(X, data.y, sigma**-2)
    assert is_put_off(fit)
    assert exact.error(fit.coef, coef, X, data.y) < min(1e-12, 10 ** (0.5 - fit.digits))
    assert_allclose([fit.rss, *fit.se**2], [rss, *diagonal], rtol=2e-9)


def test_thousands_of_levels_need_no_square_matrix():
    random, rows, levels = np.random.default_rng(0), 20_000, 3000
    data = {"g": np.arange(rows) % levels, "x": random.normal(size=rows), "y": random.random(rows)}
    for options in {"cov_type": "hc3"}, {"cov_type": "cr1", "cluster": "g"}:
        fit = lw.ols("y ~ x + C(g)", data, **options)
        close(fit.table().loc["x"], lw.ols("y ~ x | g", data, **options).table().loc["x"])
        assert "20,000 rows" in str(fit) and is_put_off(fit)
