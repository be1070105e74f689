"""A formula's prediction is NaN exactly where the row is no combination of the fitted rows."""

import sys
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")

CELLS = pd.DataFrame({"a": [*"uuvv"], "b": [*"pqpq"]})
ESTIMATORS = [lw.ols, lw.lad, partial(lw.quantile, q=0.45)]
COLLINEAR = ["min_norm", "drop"]


def without_cell(empty):
    """Five rows in each other cell, whose mean and median are both the square of its number."""
    cells = np.repeat(np.delete(np.arange(4), empty), 5)
    return CELLS.iloc[cells].assign(y=cells**2 + np.tile([-2, -1, 0, 1, 2], 3) / 8)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("collinear", COLLINEAR)
@pytest.mark.parametrize("terms", ["a*b", "0 + a:b", "C(a, Sum)*C(b, Helmert)"])
@pytest.mark.parametrize("empty", range(4))
def test_a_cell_with_no_rows_has_no_prediction(estimator, collinear, terms, empty):
    fit = estimator(f"y ~ {terms}", without_cell(empty), collinear=collinear)
    expected = np.where(np.arange(4) == empty, np.nan, np.arange(4) ** 2)
    assert_allclose(fit.predict(CELLS), expected, atol=1e-13)
    assert_allclose(fit.residuals(CELLS.assign(y=0)), -expected, atol=1e-13)
    assert np.isnan(fit.interval(CELLS, "confidence")[empty]).all()
    assert "prediction is NaN" in fit.notes[-1]


@pytest.mark.parametrize("collinear", COLLINEAR)
def test_an_empty_cell_stays_so_until_it_gets_rows(collinear, tmp_path):
    data = without_cell(3).assign(z=lambda d: -d.y)
    lw.ols("y + z ~ a*b", data, collinear=collinear).save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json").update(data)
    assert np.isnan(fit.predict(CELLS)).tolist() == [[False] * 2] * 3 + [[True] * 2]
    assert_array_equal(fit.predict(dd.from_pandas(CELLS, 2)).compute(), fit.predict(CELLS))
    assert np.isfinite(fit.interval(CELLS)[:3]).all()
    filled = fit.update(CELLS[3:].assign(y=9.0, z=-9.0))
    assert_allclose(filled.predict(CELLS)[3], [9, -9])
    assert not filled.notes


def test_the_shell_leaves_an_empty_cell_blank_and_says_why(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lw.lad("y ~ a*b", without_cell(3)).save("model.json")
    CELLS.to_csv("cells.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["leastwise", "predict", "model.json", "cells.csv"])
    with pytest.raises(SystemExit):
        app.main()
    out, err = capsys.readouterr()
    assert out.splitlines()[-2:] == ["v,p,4.0", "v,q,"] and "cannot determine" in err


def test_arrays_and_frames_keep_the_minimum_norm_prediction():
    data = without_cell(3)
    X = pd.DataFrame({"v": data.a == "v", "q": data.b == "q"}).assign(vq=lambda d: d.v & d.q)
    for given in (X, X.to_numpy(float)):
        assert_allclose(lw.ols(given, data.y).predict(np.ones((1, 3))), 5)


@pytest.mark.parametrize("collinear", COLLINEAR)
@pytest.mark.parametrize(
    ("dtype", "offset", "unit"),
    [("f8", 0, 1), ("f8", 1e9, 1), ("f8", 3, 1e-30), ("f8", 0, 1e30), ("f4", 0, 1), ("f4", 30, 1)],
)
def test_rows_are_predicted_if_they_keep_the_fitted_relation(collinear, dtype, offset, unit):
    random = np.random.default_rng(0)
    a, b, y = random.normal(size=(3, 2000))
    a[1000:] *= 1000  # Far outside the fitted rows, and still determined.
    data = pd.DataFrame({"a": (a + offset) * unit, "b": (b + offset) * unit}).astype(dtype)
    data = data.assign(s=data.a + data.b, c=np.array(0.1 * unit, dtype), zero=0.0, y=y)
    fit = lw.ols("y ~ .", data[:1000], collinear=collinear, weights=random.lognormal(0, 3, 1000))
    assert np.isfinite(fit.predict(data)).all()
    for column in ("s", "c", "zero"):
        moved = data[:1000].assign(**{column: data[column] + np.array(0.5 * unit, dtype)})
        assert np.isnan(fit.predict(moved)).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("collinear", COLLINEAR)
@pytest.mark.parametrize("shape", [(5, 9), (20, 60)])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_rows_determine_only_their_combinations(estimator, collinear, shape, intercept):
    random = np.random.default_rng(1)
    X, y = 5 + random.normal(size=shape), random.normal(size=shape[0])
    rows = np.vstack([X, 3 * X[0] - 2 * X[1], X.mean(axis=0), X[0] + 1e-4, X[0] + X[1]])
    new = pd.DataFrame(rows).add_prefix("x")
    fit = estimator("y ~ .", new[: len(y)].assign(y=y), collinear=collinear, intercept=intercept)
    expected = [*y, 3 * y[0] - 2 * y[1], y.mean(), np.nan, np.nan if intercept else y[0] + y[1]]
    assert_allclose(fit.predict(new), expected, atol=1e-9)


def test_many_sparse_cells_are_each_judged():
    random = np.random.default_rng(2)
    grid = pd.MultiIndex.from_product([range(15), range(15)], names=["a", "b"]).to_frame(False)
    seen = random.random(len(grid)) < 0.8
    data = pd.concat([grid[seen]] * 2).assign(y=random.normal(size=2 * seen.sum()))
    predictions = lw.ols("y ~ C(a)*C(b)", data).predict(grid)
    assert_array_equal(np.isfinite(predictions), seen)
    assert_allclose(predictions[seen], data.groupby(["a", "b"]).y.mean(), atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"sigma": 2.0}, {"cov_type": "hc1"}])
def test_a_term_is_tested_on_the_columns_that_were_not_dropped(options):
    c = np.repeat([1, 2, 3, 4], 3)
    data = {"c": c, "y": c**2 + np.random.default_rng(3).normal(size=12)}
    fit = lw.ols("y ~ c + C(c)", data, collinear="drop", **options)
    assert fit.test("C(c)") == fit.test(", ".join(fit.names[2:4]))
    assert fit.test("C(c)").df == 2 and np.isnan(fit.test(fit.names[4]).pvalue)
    if not options:
        line = lw.ols("y ~ c", data)
        assert_allclose(fit.test("C(c)").statistic, (line.rss - fit.rss) / 2 / (fit.rss / 8))
