import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

random = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": np.arange(12.0), "g": list("abc") * 4, "z": random.random(12), "y": random.random(12)}
)


@pytest.mark.parametrize("index", [["x"], ["g", "x"]])
def test_a_formula_may_name_the_index(index, tmp_path):
    indexed, clean = DATA.set_index(index), lw.ols("y ~ x + z", DATA)
    lw.ols("y ~ x + z", indexed, weights=indexed.z * 0 + 1).save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json")
    assert fit.notes == ["The frame's index gave 'x'."]
    assert_allclose(fit.predict(indexed), clean.predict(DATA))


def test_the_index_of_a_dask_frame_and_one_without_a_name():
    clean = lw.ols("y ~ x", DATA).coef
    assert_allclose(lw.ols("y ~ x", dd.from_pandas(DATA.set_index("x"), 2)).coef, clean)
    assert_allclose(lw.ols("y ~ index", DATA).coef, clean)


def test_the_index_is_not_among_all_other_columns(tmp_path):
    indexed = DATA.set_index(["x", "g"])
    indexed.to_parquet(tmp_path / "data.parquet")
    indexed.to_feather(tmp_path / "data.feather")
    for data in (indexed, pa.table(indexed), [pa.table(indexed)], *tmp_path.iterdir()):
        assert lw.ols("y ~ .", data).names == ["Intercept", "z"]
        assert lw.ols("y ~ . + I(x^2)", data).names[1:-1] == ["z"]
    unnamed = pa.table(DATA[["z", "y"]].iloc[[3, 1, 7, 8]])
    assert lw.ols("y ~ .", unnamed).names == ["Intercept", "z"]


@pytest.mark.parametrize(
    ("columns", "formula"),
    [
        ([("x", "ACME"), ("y", "ACME")], "y ~ x"),
        ([("x", "ACME"), ("y", "ACME")], "y_ACME ~ x_ACME"),
        ([("Close", "x"), ("Close", "y")], "y ~ ."),
        ([("x", ""), ("y", "mean")], "y_mean ~ x"),
    ],
)
def test_columns_with_two_levels(columns, formula):
    frame = DATA[["x", "y"]].set_axis(pd.MultiIndex.from_tuples(columns), axis=1)
    fit = lw.ols(formula, frame)
    assert "several levels" in fit.notes[0] and frame.columns.nlevels == 2
    assert_allclose(fit.predict(frame), lw.ols("y ~ x", DATA).predict(DATA))


@pytest.mark.parametrize("form", [list, iter])
def test_batches_may_have_an_index_too(form):
    rows = DATA.set_index(["g", "x"])
    fit = lw.ols("y ~ g + x", form([rows[:5], rows[5:]]))
    assert_allclose(fit.coef, lw.ols("y ~ g + x", DATA).coef)
