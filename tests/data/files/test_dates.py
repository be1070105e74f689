import io

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet

import leastwise as lw
from leastwise.data import streams
from leastwise.data.files import columnar


def csv(times, y):
    return io.StringIO("t,y\n" + "".join(f'"{t}",{v}\n' for t, v in zip(times, y, strict=True)))


def days(*dates):
    return np.array(dates, "M8[D]").astype(int)


@pytest.mark.parametrize(
    ("style", "given", "century"),
    [
        ("15-Mar-{}", None, "%d-%b-19%y"),
        ("15 Mar {}", None, "%d %b 19%y"),
        ("March 15, {}", None, "%B %d, 19%y"),
        ("15/03/{}", "%d/%m/%y", "%d/%m/19%y"),
        ("15/03/{}", "%d/%m/%Y", "%d/%m/19%y"),
    ],
)
def test_a_century_in_doubt_must_be_given(style, given, century):
    times, y = [style.format(n) for n in (60, 75)], days("1960-03-15", "1975-03-15")
    with pytest.raises(lw.InputError, match=f"data row 1 .*century.*dates='{century}'"):
        lw.ols("y ~ t", lw.scan(csv(times, y), dates=given))
    assert_allclose(lw.ols("y ~ t", lw.scan(csv(times, y), dates=century)).coef, [0, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("times", "meant"),
    [
        (["15-Mar-99", "15-Mar-25"], ["1999-03-15", "2025-03-15"]),
        (["0060-03-15", "1975-03-15"], ["0060-03-15", "1975-03-15"]),
    ],
)
def test_years_that_leave_no_doubt_are_read(times, meant):
    assert_allclose(lw.ols("y ~ t", csv(times, days(*meant))).coef, [0, 1], atol=1e-9)


def test_a_short_year_among_full_ones_is_refused():
    with pytest.raises(lw.InputError, match=r"data row 3 .*'15/03/25', whose century"):
        lw.ols("y ~ t", csv(["15/03/2023", "15/03/2024", "15/03/25"], [1, 2, 3]))


@pytest.mark.parametrize("year", [1500, 1960, 2025, 9999])
@pytest.mark.parametrize("digits", [7, 9])
def test_every_digit_of_a_time_counts_in_any_year(year, digits):
    steps = [1, 2, 5, 1001]
    times = [f"{year}-03-15 10:00:00.{n:0{digits}}" for n in steps]
    fit = lw.ols("y ~ t", csv([*times, ""], [*steps, 0]))
    assert fit["t"] == pytest.approx(86_400 * 10**digits, rel=1e-12)
    ends = [f"{n}-03-15 00:00:00.{1:0{digits}}" for n in (year, 2000)]
    fit = lw.ols("y ~ t", csv(ends, days(f"{year}-03-15", "2000-03-15")))
    assert_allclose(fit.coef, [0, 1], atol=1e-8)


@pytest.mark.parametrize("reading", ["whole", "by row group", "in parts"])
@pytest.mark.parametrize(
    ("first", "step"),
    [("1500-03-15T10:00:00.000001", 10**15 * 3), ("1960-03-15T10:00:00.000000001", 7)],
)
def test_int96_times_keep_their_range_and_digits(tmp_path, monkeypatch, reading, first, step):
    if reading != "whole":
        monkeypatch.setattr(streams, "_SMALL_CELLS", 4)
    if reading == "in parts":
        monkeypatch.setattr(columnar, "_GROUP_CELLS", 4)
    y = np.arange(12)
    table = pa.table({"t": pa.array(np.datetime64(first) + step * y, mask=y == 3), "y": y})
    path = tmp_path / "data.parquet"
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, row_group_size=5)
    assert_allclose(lw.ols("y ~ t", path).coef, lw.ols("y ~ t", table).coef, rtol=1e-12)


def test_elapsed_time_may_pass_a_day(tmp_path):
    path, hours = tmp_path / "runs.csv", [0.5, 9.25, 25.5, 130 + 4.5 / 3600]
    clocks = ["0:30:00", "9:15:00", "25:30:00", "130:00:04.5"]
    path.write_text("t,y\n" + "".join(f"{t},{y}\n" for t, y in zip(clocks, hours, strict=True)))
    assert_allclose(lw.ols("y ~ t", path).coef, [0, 24], atol=1e-12)
    assert lw.ols("I(t > '9:15') ~ 1", path).intercept == 0.5


def test_a_few_ratios_are_levels_and_many_clocks_are_times(tmp_path):
    path, ratios = tmp_path / "plots.csv", ["100:50:50", "120:40:40", "150:30:30"]
    path.write_text("g,y\n" + "".join(f"{g},{y}\n" for y, g in enumerate(ratios * 2)))
    assert_allclose(lw.ols("y ~ g", path).coef, [1.5, 1, 2])
    path.write_text("t,y\n" + "".join(f"{100 + n}:00:36,{n}\n" for n in range(30)))
    assert_allclose(lw.ols("y ~ t", path).coef, [-100.01, 24])
