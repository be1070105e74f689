import exact
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw

X, Y = exact.ordinary(rows=60, columns=2)
DATA = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": Y})
LIBRARIES = [lambda frame: frame, pl.from_pandas, pa.table]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["f8", "f4", "f2", ">f8", "i8", "i2", "u4"]), min_size=1, max_size=5),
    st.sampled_from([1, 2, -1]),
    st.sampled_from([50, 140_000]),
)
def test_dtypes_and_strides_of_columns_change_nothing(dtypes, step, rows):
    random = np.random.default_rng(0)
    whole = random.integers(0, 100, (rows * abs(step), len(dtypes)))
    matrix, y = whole[::step], random.normal(size=rows)
    columns = {f"x{j}": whole.astype(dtype)[::step, j] for j, dtype in enumerate(dtypes)}
    views = {name: matrix[:, j] for j, name in enumerate(columns)}
    expected = lw.ols(matrix, y)
    for data in (columns, views):
        fit = lw.ols("y ~ .", data | {"y": y})
        assert_array_equal(fit.coef, expected.coef)
        assert_array_equal(fit.predict(data), expected.predict(matrix))


def test_one_formula_on_other_levels_and_types_is_learnt_afresh():
    flags = np.arange(60) % 2
    names = [lw.ols("y ~ C(g)", DATA.assign(g=g)).names[1] for g in (flags, flags > 0, flags + 1)]
    assert names == ["C(g)[T.1]", "C(g)[T.True]", "C(g)[T.2]"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_gap_among_the_largest_integers(library):
    a = pd.array([2**63 + 10**17 * n for n in range(5)] + [None], "UInt64")
    data = library(pd.DataFrame({"a": a, "y": np.arange(6.0)}))
    assert_allclose(lw.ols("y ~ a", data).predict(data), [0, 1, 2, 3, 4, np.nan], atol=1e-12)


def test_a_bare_categorical_keeps_its_levels():
    data = {"y": Y, "g": pd.Categorical([1, 0, 5] * 20, [5, 1, 0])}
    assert lw.ols("y ~ g", data).names == ["Intercept", "g[T.1]", "g[T.0]"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_dates_written_as_text_mean_what_they_do_in_a_file(library, tmp_path):
    days = pd.date_range("2025-03-01", periods=20).repeat(3).strftime("%Y-%m-%d")
    data = DATA.assign(t=[None, *days[1:]])
    data.to_csv(tmp_path / "days.csv", index=False)
    for formula in ("y ~ t", "y ~ C(t)"):
        fit, read = lw.ols(formula, library(data)), lw.ols(formula, tmp_path / "days.csv")
        assert fit.names == read.names
        assert_allclose(read.predict(library(data)), fit.predict(tmp_path / "days.csv"))
    with pytest.raises(lw.InputError, match="fitted as dates"):
        lw.ols("y ~ t", library(data)).predict({"t": [2025]})


def test_amounts_written_as_text_get_a_note():
    assert "written as text" in lw.ols("y ~ g", DATA.assign(g=["5%", "10%", "20%"] * 20)).notes[0]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z"])
def test_one_row_of_a_frame_and_a_list_of_records(formula):
    fit = lw.ols(formula, DATA)
    assert_array_equal(fit.predict(DATA.iloc[4]), fit.predict(DATA)[4:5])
    assert_array_equal(fit.predict(DATA.to_dict("records")), fit.predict(DATA))
    with pytest.raises(lw.InputError, match="is the response"):
        fit.predict(DATA.y)


def test_the_response_never_takes_the_place_of_a_predictor():
    X = np.random.default_rng(0).normal(size=(9, 2))
    fit = lw.ols(pd.DataFrame(X, columns=["y", "y (response)"]), X @ [1, 2])
    assert fit.slopes == pytest.approx([1, 2])
