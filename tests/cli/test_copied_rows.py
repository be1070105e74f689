"""Values keep their meaning on their way in from a file, and out to another."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

import leastwise as lw

LINE = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [2.0, 5, 5, 9, 11, 11]})


@pytest.fixture
def copied(shell):
    """The columns that `predict` writes for a file."""

    def columns(source, suffix, fit=None):
        (fit or lw.ols("y ~ x", LINE)).save("model.json")
        shell("predict", "model.json", source, "-o", f"out.{suffix}")
        if suffix == "parquet":
            return pq.read_table("out.parquet").to_pydict()
        book = CalamineWorkbook.from_path("out.xlsx")
        rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
        return {name: values for name, *values in zip(*rows, strict=True)}

    return columns


def test_a_workbook_loses_no_early_date_or_long_text(copied, shell):
    LINE.assign(day=[date(1850, 3, 4), date(1950, 3, 4)] * 3).to_parquet("old.parquet")
    assert copied("old.parquet", "xlsx")["day"][:2] == ["1850-03-04", date(1950, 3, 4)]
    LINE.assign(text="a" * 40_000).to_parquet("long.parquet")
    error = shell("predict", "model.json", "long.parquet", "-o", "out.xlsx", status=2)
    assert "row 2, column 3 is too long" in error


def test_columns_of_one_name_are_all_copied(copied):
    Path("1.csv").write_text("x,a,a\n1,2,3\n")
    Path("2.csv").write_text("a,x,a\n5,6,7\n")
    found = copied("?.csv", "parquet")
    assert (found["x"], found["a_2"], found["a_3"]) == ([1, 6], [2, 5], [3, 7])


def test_the_keys_of_folders_keep_their_spelling(copied):
    coded = LINE.assign(zip=["01234", "02110"] * 3)
    coded.to_parquet("zips", partition_cols=["zip"])
    assert copied("zips", "parquet")["zip"] == sorted(coded.zip)
    assert list(lw.ols("y ~ x", "zips", by="zip").keys) == ["01234", "02110"]
    assert_allclose(
        lw.ols("y ~ x | zip", "zips").predict(coded), lw.ols("y ~ x + zip", coded).predict(coded)
    )
    for values in (["01", "12"], ["1e-9", "2.50"]):
        numbers = np.array(values * 3, float)
        LINE.assign(k=values * 3).to_parquet(values[0], partition_cols=["k"])
        assert_allclose(lw.ols("y ~ k", values[0]).coef, np.polyfit(numbers, LINE.y, 1)[::-1])


def test_linked_folders_are_read_once(tmp_path):
    LINE.assign(k=[1, 2] * 3).to_parquet(tmp_path / "all", partition_cols=["k"])
    (tmp_path / "all/k=2").rename(tmp_path / "moved")
    (tmp_path / "all/k=2").symlink_to(tmp_path / "moved")
    (tmp_path / "all/k=1/up").symlink_to(tmp_path / "all")
    fit = lw.ols("y ~ x", tmp_path / "all")
    assert fit.nobs == 6
    assert_allclose(fit.coef, np.polyfit(LINE.x, LINE.y, 1)[::-1])


def test_a_condition_that_could_never_match_is_refused(shell):
    coded = LINE.assign(g=[1, 2] * 3)
    coded.to_stata("cars.dta", value_labels={"g": {1: "home", 2: "abroad"}})
    assert "'home', 'abroad'" in shell("ols", "y ~ x", "cars.dta", "--where", "g != 1", status=2)
    coded.to_csv("cars.csv")
    error = shell("ols", "y ~ x", "cars.csv", "--where", "g == '01'", status=2)
    assert "'g' holds numbers" in error
