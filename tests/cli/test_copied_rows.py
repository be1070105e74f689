"""Values keep their meaning on their way in from a file, and out to another."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_text_becomes_a_number_only_where_its_meaning_is_sure(copied, suffix):
    Path("commas.csv").write_text("x;price;share\n1,5;1.200;0.125\n2,25;950;0.250\n")
    found = copied("commas.csv", suffix)
    assert (found["x"], found["share"]) == ([1.5, 2.25], [0.125, 0.25])
    assert found["price"] == ["1.200", "950"]

    versions = LINE.assign(g=["1.1", "1.10"] * 3)
    versions.to_csv("versions.csv", index=False)
    versions.to_parquet("versions.parquet")
    assert copied("versions.parquet", suffix)["g"] == list(versions.g)
    assert copied("versions.csv", suffix, lw.ols("y ~ x + C(g)", versions))["g"] == list(versions.g)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_the_cells_of_a_workbook_keep_their_types(copied, suffix):
    cells = {
        "version": ["1.10", "1.1"],
        "well": ["1E5", "2E1"],
        "code": ["12", "13"],
        "written": ["2024-01-15", "2024-01-16"],
        "day": [date(2024, 1, 15), date(2024, 1, 16)],
        "stamp": [datetime(2024, 1, 15, 9, 30), datetime(2024, 1, 16, 1, 2, 3)],
        "done": [True, False],
        "1100,5": [1.125, 2.5],
    }
    LINE[:2].assign(**cells).to_excel("in.xlsx", index=False)
    found = copied("in.xlsx", suffix)
    assert {name: found[name] for name in cells} == cells


def test_a_workbooks_column_has_a_type_only_if_all_its_values_do(copied):
    first = {"day": [date(2024, 2, 1), "2024-02-30"], "stamp": [date(2024, 2, 1), None], "z": None}
    LINE[:2].assign(**first).to_excel("1.xlsx", index=False)
    LINE[:1].assign(day=None, stamp=datetime(2024, 2, 2, 9), z=1.5).to_excel("2.xlsx", index=False)
    found = copied("?.xlsx", "parquet")
    assert found["day"] == ["2024-02-01", "2024-02-30", None]
    assert found["stamp"] == [datetime(2024, 2, 1), None, datetime(2024, 2, 2, 9)]
    assert found["z"] == [None, None, 1.5]


def test_versions_stay_apart_under_a_condition(shell):
    LINE.assign(g=["1.1", "1.10", "2.0"] * 2).to_csv("a.csv", index=False)
    shell("ols", "y ~ 0 + C(g)", "a.csv", "--where", "g < 2", "--save", "model.json")
    assert_allclose(lw.load("model.json").coef, [5.5, 8])


@pytest.mark.parametrize("where", ["g != 11", "g < 11", "g in [1, 6]"])
def test_codes_keep_their_zeros_under_a_condition(shell, where):
    data = pd.concat(LINE.assign(g=g, y=LINE.y * n) for n, g in enumerate(["01", "06", "1", "11"]))
    data.to_csv("a.csv", index=False)
    shell("ols", "y ~ x", "a.csv", "--by", "g", "--where", where, "--save", "model.json")
    fits = lw.load("model.json")
    assert list(fits.keys) == ["01", "06", "1"]
    assert_allclose(fits.coef[:, 1], np.polyfit(LINE.x, LINE.y, 1)[0] * np.arange(3))


@pytest.mark.parametrize("where", ["day >= 2024-10-15", "2024 < day"])
def test_a_condition_never_takes_a_date_for_arithmetic(shell, where):
    LINE.assign(day=pd.date_range("2024-10-13", periods=6)).to_csv("a.csv", index=False)
    assert "a date in quotes" in shell("ols", "y ~ x", "a.csv", "--where", where, status=2)


def test_a_lone_column_with_decimal_commas_has_no_row_numbers(tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1,5\n2,25\n3,5\n")
    fit = lw.ols("y ~ x", LINE)
    with pytest.raises(lw.InputError, match="follow their numbers or mark decimals"):
        fit.predict(path)
    assert_allclose(fit.predict(lw.scan(path, decimal=",")), fit.predict({"x": [1.5, 2.25, 3.5]}))
    path.write_text("x\n1,5\n2,25\n4,5\n")
    assert_allclose(fit.predict(path), fit.predict({"x": [1.5, 2.25, 4.5]}))


def test_a_lone_column_of_whole_numbers_may_have_row_numbers(tmp_path):
    (quoted := tmp_path / "a.csv").write_text('"x"\n"1",5\n"2",25\n"3",6\n')
    (bare := tmp_path / "b.csv").write_text("x\n1,5\n2,25\n3,6\n")
    for source in (quoted, lw.scan(bare, separator=",")):
        assert lw.ols("x ~ 1", source).intercept == pytest.approx(12)


def test_a_first_sample_without_a_reading_is_no_comment(copied):
    Path("a.csv").write_text("name,x\n#1,\n#2,2\n#3,3\n#4,5\n")
    assert copied("a.csv", "parquet")["name"] == ["#1", "#2", "#3", "#4"]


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
    (tmp_path / "all/current").symlink_to(tmp_path / "all/k=1")
    fit = lw.ols("y ~ x", tmp_path / "all")
    assert fit.nobs == 6
    assert_allclose(fit.coef, np.polyfit(LINE.x, LINE.y, 1)[::-1])


@pytest.mark.parametrize("is_declared", [True, False])
def test_periods_are_dates_wherever_they_are_stored(copied, is_declared):
    starts = pd.to_datetime([None, *(f"2020-0{month}-01" for month in range(2, 7))])
    table = pa.table(LINE.assign(month=starts.to_period("M")))
    if not is_declared:  # As a process sees them in which pandas has written none.
        notes = {
            "ARROW:extension:name": "pandas.period",
            "ARROW:extension:metadata": '{"freq":"M"}',
        }
        field = pa.field("month", pa.int64(), metadata=notes)
        table = table.set_column(2, field, table["month"].cast(pa.int64()))
    pq.write_table(table, "months.parquet")
    days = (starts - pd.Timestamp(0)).days
    for data in ("months.parquet", table, pl.from_arrow(table)):
        assert_allclose(lw.ols("y ~ month", data).coef, np.polyfit(days[1:], LINE.y[1:], 1)[::-1])
    assert copied("months.parquet", "parquet")["month"] == [None, *starts[1:]]


def test_records_under_another_name_are_refused_as_records():
    spans = pl.from_pandas(LINE.assign(g=pd.interval_range(0, 6)))
    with pytest.raises(lw.InputError, match="'g' holds lists or records"):
        lw.ols("y ~ x", spans, by="g")


def test_a_condition_that_could_never_match_is_refused(shell):
    coded = LINE.assign(g=[1, 2] * 3)
    coded.to_stata("cars.dta", value_labels={"g": {1: "home", 2: "abroad"}})
    assert "'home', 'abroad'" in shell("ols", "y ~ x", "cars.dta", "--where", "g != 'h'", status=2)
    kept = [shell("ols", "y ~ x", "cars.dta", "--where", own) for own in ("g != 1", "g != 'home'")]
    assert kept[0] == kept[1] and "3 rows" in kept[0]
    coded.to_csv("cars.csv")
    error = shell("ols", "y ~ x", "cars.csv", "--where", "g == '01'", status=2)
    assert "'g' holds numbers" in error


def test_value_labels_are_copied(copied):
    labels = {"g": {1: "home", 2: "abroad"}, "x": {1: "least"}}
    LINE.assign(g=[1, 2] * 3).to_stata("cars.dta", value_labels=labels)
    found = copied("cars.dta", "parquet")
    assert (found["g"], found["x"]) == (["home", "abroad"] * 3, list(LINE.x))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_durations_are_copied_so_that_they_can_be_read_again(shell, suffix):
    data = LINE.assign(wait=pd.to_timedelta([-3600, 0, 1.5, None, 172_800, 183_600], "s"))
    data.to_parquet("waits.parquet")
    shell("ols", "y ~ wait", "waits.parquet", "--save", "model.json")
    shell("predict", "model.json", "waits.parquet", "-o", f"out.{suffix}")
    if suffix == "csv":
        assert pd.to_timedelta(pd.read_csv("out.csv").wait).equals(data.wait.astype("m8[us]"))
    assert_allclose(lw.ols("y ~ wait", f"out.{suffix}").coef, lw.load("model.json").coef)


def test_rows_without_a_prediction_are_counted(outcome_of):
    lw.ols("y ~ x | g", LINE.assign(g=[*"ababab"])).save("model.json")
    LINE.assign(g=[*"abAbAb"]).to_csv("new.csv")
    assert (
        "'prediction' is empty in 2 of 6 rows" in outcome_of("predict", "model.json", "new.csv").err
    )


def test_the_keys_of_groups_stay_text_in_a_workbook(shell):
    LINE.assign(g=["1.1", "1.10"] * 3).to_csv("versions.csv", index=False)
    shell("ols", "y ~ x", "versions.csv", "--by", "g", "-o", "out.xlsx")
    sheet = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert [row[0] for row in sheet.to_python()] == ["g", "1.1", "1.1", "1.10", "1.10"]


def test_a_time_without_seconds_may_have_a_zone(tmp_path):
    rows = "t,y\n1970-01-01T06:00+06:00,1\n1970-01-02T00:00Z,3\n1970-01-02 19:00-05:00,5\n"
    (tmp_path / "zones.csv").write_text(rows)
    assert_allclose(lw.ols("y ~ t", tmp_path / "zones.csv").coef, [1, 2])
