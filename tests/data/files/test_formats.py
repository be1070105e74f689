import bz2
import lzma

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.data.distributed.files import WorkerFiles
from leastwise.data.files.dialect import Dialect

random = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "year": np.repeat([9, 10, 11], 8),
        "site": ["a/b", "c"] * 12,
        "x": random.random(24),
        "y": random.random(24),
    }
)
LINE = [["x", "y"], [1, 2], [2, 4], [4, 8]]


def workbook(path, *sheets, chart=False):
    with xlsxwriter.Workbook(path) as book:
        if chart:
            drawing = book.add_chart({"type": "line"})
            drawing.add_series({"values": "=Sheet1!$A$2:$A$4"})
            book.add_chartsheet().set_chart(drawing)
        for rows in sheets:
            sheet = book.add_worksheet()
            for n, row in enumerate(rows):
                sheet.write_row(n, 0, row)
    return path


def test_a_workbooks_true_numbers_are_never_guessed_again(tmp_path):
    rows = [["x", "y"], [1.125, 2.125], ["1,5", 2.5], ["2,25", 3.25], [3.375, 4.375], ["4,5", 5.5]]
    assert_allclose(lw.ols("y ~ x", workbook(tmp_path / "a.xlsx", rows)).coef, [1, 1])
    rows = [["x", "y"], ["1,5", 1.125], ["2,5", 2.125], ["3,5", 3.125]]
    assert_allclose(lw.ols("y ~ x", workbook(tmp_path / "b.xlsx", rows)).coef, [-0.375, 1])
    with pytest.raises(lw.InputError, match=r"'1,234'.*decimal"):
        lw.ols("y ~ x", workbook(tmp_path / "c.xlsx", [["x", "y"], [1.5, 1], ["1,234", 2]]))


@pytest.mark.parametrize(("texts", "mark"), [(["2.5", "1.10"], "."), (["2,5", "1,10"], ",")])
def test_a_workbooks_numbers_are_spelt_as_the_text_beside_them(tmp_path, texts, mark):
    cells = [1.125, 2.5, *texts, 1.125]
    path = workbook(tmp_path / "a.xlsx", [["g", "y"], *zip(cells, [3, 6, 8, 1, 5], strict=True)])
    fit = lw.ols("y ~ 0 + C(g)", path)
    assert fit.names == [f"C(g)[{v.replace('.', mark)}]" for v in ("1.10", "1.125", "2.5")]
    assert_allclose(fit.coef, [1, 4, 7])
    expected = np.polyfit([1.125, 2.5, 2.5, 1.1, 1.125], [3, 6, 8, 1, 5], 1)
    assert_allclose(lw.ols("y ~ g", path).coef, expected[::-1])


@pytest.mark.parametrize(
    ("write", "origin", "seconds", "formats"),
    [
        (pyreadstat.write_dta, "1960-01-01", 86_400, ["%td", "%tdnn/dd/CCYY", "%-tdMon_CCYY"]),
        (pyreadstat.write_dta, "1960-01-01", 1e-3, ["%tc", "%tcHH:MM", "%tcDDmonCCYY_HH:MM:SS"]),
        (pyreadstat.write_dta, None, 1e-3, ["%tcHH:MM:SS"]),
        (pyreadstat.write_sav, "1582-10-14", 1, ["ADATE10", "MOYR8", "DATETIME23.2"]),
        (pyreadstat.write_sav, None, 1, ["TIME8", "DTIME12", "MTIME5"]),
        (pyreadstat.write_xport, "1960-01-01", 86_400, ["DATE9.", "MONYY7.", "WORDDATE18."]),
        (pyreadstat.write_xport, "1960-01-01", 1, ["DATETIME20.", "DTDATE9.", "TOD8."]),
        (pyreadstat.write_xport, None, 1, ["TIME8.", "MMSS5."]),
    ],
)
def test_a_time_is_the_same_however_it_is_displayed(tmp_path, write, origin, seconds, formats):
    times = pd.to_timedelta([-3, 0, 9, None, 27, 48, 150], "h")
    times = times + pd.Timestamp("2020-01-01") if origin else times
    data = pd.DataFrame({"t": times, "y": DATA.y[:7]})
    counts = (data.t - pd.Timestamp(origin) if origin else data.t).dt.total_seconds() / seconds
    for written in formats:
        write(data.assign(t=counts), tmp_path / "file", variable_format={"t": written})
        assert_allclose(lw.ols("y ~ t", tmp_path / "file").coef, lw.ols("y ~ t", data).coef)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g"])
def test_a_code_keeps_its_label_in_files_that_lack_it(tmp_path, formula):
    data, labels = DATA.assign(g=[1, 2, 3] * 8), {1: "low", 2: "mid", 3: "high"}
    for n, own in enumerate([{1: "low"}, labels, {}]):
        rows = data[8 * n : 8 * n + 8]
        pyreadstat.write_dta(rows, tmp_path / f"{n}.dta", variable_value_labels={"g": own})
    expected = lw.ols(formula, data.assign(g=data.g.map(labels))).predict(tmp_path / "*.dta")
    assert_allclose(lw.ols(formula, tmp_path / "*.dta").predict(tmp_path / "*.dta"), expected)
    assert_allclose(expected, lw.ols("y ~ x + C(g)", data).predict(data))


def on_workers(paths):
    return WorkerFiles(paths, Dialect())


def written(rows, path):
    getattr(rows, f"to_{path.suffix[1:]}")(path, index=False)
    return path


@pytest.fixture(params=[list, on_workers])
def opened_together(request):
    with dask.config.set(scheduler="synchronous"):
        yield request.param


@pytest.mark.parametrize("other", ["b.csv", "b.parquet"])
@pytest.mark.parametrize("step", [1, -1])
def test_codes_in_other_kinds_of_file_take_their_labels(tmp_path, opened_together, other, step):
    data, labels = DATA.assign(g=[1, 2, 3] * 8), {1: "low", 2: "mid", 3: "high"}
    pyreadstat.write_dta(data[:12], tmp_path / "a.dta", variable_value_labels={"g": labels})
    paths = [tmp_path / "a.dta", written(data[12:], tmp_path / other)][::step]
    data["g"] = pd.Categorical(data.g.map(labels), labels.values())
    for formula, options in [("y ~ C(g)", {}), ("y ~ g", {}), ("y ~ x", {"cluster": "g"})]:
        fit, whole = (lw.ols(formula, own, **options) for own in (opened_together(paths), data))
        assert fit.names == whole.names
        assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-9)


def test_codes_that_files_label_differently_are_refused_where_they_are_bare(tmp_path):
    data = DATA.assign(g=[1, 2] * 12)
    for n, labels in enumerate([{1: "low", 2: "high"}, {1: "high", 2: "low"}]):
        pyreadstat.write_dta(data, tmp_path / f"{n}.dta", variable_value_labels={"g": labels})
    written(data.assign(g="low"), tmp_path / "2.csv")
    high = lw.ols("y ~ C(g) - 1", tmp_path / "*")["C(g)[high]"]
    assert high == pytest.approx(data.y.mean())
    written(data, tmp_path / "2.csv")
    with pytest.raises(lw.InputError, match=r"bare codes in .*2\.csv"):
        lw.ols("y ~ C(g)", tmp_path / "*")
    assert_allclose(lw.ols("y ~ x | I(g)", tmp_path / "*").slopes, lw.ols("y ~ x | g", data).slopes)


@pytest.mark.parametrize("other", ["b.csv", "b.parquet"])
@pytest.mark.parametrize("step", [1, -1])
def test_percentages_are_never_joined_to_bare_numbers(tmp_path, opened_together, other, step):
    marked = written(DATA.assign(year=DATA.year.astype(str) + "%"), tmp_path / "a.csv")
    paths = [marked, written(DATA, tmp_path / other)][::step]
    for formula, weights in [("y ~ year", None), ("y ~ x", "1 / year")]:
        with pytest.raises(lw.InputError, match="5 could mean 5% or 500%"):
            lw.ols(formula, opened_together(paths), weights=weights)
    written(DATA.assign(year=0), tmp_path / other)
    expected = np.polyfit(np.r_[DATA.year / 100, np.zeros(24)], np.tile(DATA.y, 2), 1)
    assert_allclose(lw.ols("y ~ year", opened_together(paths)).coef, expected[::-1])


@pytest.mark.parametrize(
    "levels",
    [
        pd.cut(DATA.year, [8, 9, 10, 20]),
        pd.cut(DATA.x, 3, right=False),
        pd.Categorical(pd.period_range("2020-01", periods=3, freq="M").repeat(8), ordered=True),
    ],
)
def test_categories_of_intervals_and_periods_keep_their_names(tmp_path, levels):
    data = DATA.assign(g=levels)
    data.to_feather(tmp_path / "a.feather", chunksize=10)
    for source in (tmp_path / "a.feather", pa.table(data)):
        fit = lw.ols("y ~ 0 + g", source)
        assert fit.names == [f"g[{level}]" for level in data.g.cat.categories]
        assert_allclose(fit.coef, data.groupby("g").y.mean())


def test_labels_that_are_numbers_match_levels_and_not_their_codes(tmp_path):
    data = DATA.assign(g=pd.Categorical([0, 1, 2] * 8, [2, 1, 0]))
    data.assign(g=data.g.cat.rename_categories(str)).to_stata(tmp_path / "a.dta")
    fit = lw.ols("y ~ C(g)", data)
    assert_allclose(fit.predict(tmp_path / "a.dta"), data.groupby("g").y.transform("mean"))


def test_a_workbook_is_known_by_its_content(tmp_path):
    assert lw.ols("y ~ x", workbook(tmp_path / "a.xls", LINE))["x"] == 2
    (tmp_path / "b.xls").write_text("x\ty\n1\t2\n2\t4\n4\t8\n")
    assert lw.ols("y ~ x", tmp_path / "b.xls")["x"] == 2


def test_the_sheet_with_the_table_is_found(tmp_path):
    for fit in (
        lw.ols("y ~ x", workbook(tmp_path / "a.xlsx", LINE, LINE[:3], chart=True)),
        lw.ols("y ~ x", workbook(tmp_path / "b.xlsx", [], [["Read me"]], LINE)),
    ):
        assert fit.nobs == 3 and "The sheet 'Sheet" in fit.notes[0]
    with pytest.raises(lw.InputError, match=r"'Sheet2', 'Sheet3'.*--sheet"):
        lw.ols("y ~ x", workbook(tmp_path / "c.xlsx", [["Read me"]], LINE, LINE))


@pytest.mark.parametrize("opened", [str, lambda path: WorkerFiles([path], Dialect())])
def test_the_keys_of_a_folder_are_columns(tmp_path, opened):
    DATA.to_parquet(tmp_path, partition_cols=["year", "site"], index=False)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("About")
    for formula in ("y ~ x + year + site", "y ~ C(year)"):
        fit, clean = lw.ols(formula, opened(tmp_path)), lw.ols(formula, DATA)
        assert fit.names == clean.names and "'year', 'site'" in fit.notes[0]
        assert_allclose(fit.coef, clean.coef)
    (tmp_path / "year=9").rename(tmp_path / "year=__HIVE_DEFAULT_PARTITION__")
    fit = lw.ols("y ~ x + year", opened(tmp_path))
    assert_allclose(fit.coef, lw.ols("y ~ x + year", DATA[8:]).coef)
    (tmp_path / "year=__HIVE_DEFAULT_PARTITION__").rename(tmp_path / "year=9")
    every = str(tmp_path / "**" / "*.parquet")
    assert lw.ols("y ~ .", opened(every)).names == ["Intercept", "x"]
    assert_allclose(lw.ols("y ~ year", opened(every)).coef, lw.ols("y ~ year", DATA).coef)


@pytest.mark.parametrize(
    "change",
    [
        lambda part: part,
        lambda part: part[part.columns[::-1]],
        lambda part: part.rename(columns=str.upper),
        lambda part: part.astype({"year": float, "site": "category"}),
    ],
)
def test_short_files_are_one_table_whether_or_not_they_are_alike(tmp_path, change):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 7))
    for number in range(8):
        part = data[3 * number : 3 * number + 3]
        (change(part) if number == 1 else part).to_parquet(tmp_path / f"{number}.parquet")
    formula = "y ~ x + year + site"
    assert_allclose(lw.ols(formula, tmp_path).coef, lw.ols(formula, data).coef)
    with pytest.raises(lw.InputError, match=r"data row 2 of .*2\.parquet"):
        lw.ols(formula, tmp_path, missing="raise")
    data[:3].rename(columns={"year": "month"}).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(lw.InputError, match=r"columns of .*1\.parquet differ"):
        lw.ols("y ~ x", tmp_path)
    (tmp_path / "1.parquet").write_bytes((tmp_path / "2.parquet").read_bytes()[:-9])
    with pytest.raises(lw.InputError, match=r"1\.parquet cannot be read"):
        lw.ols("y ~ x", tmp_path)


def test_notes_come_back_from_workers(tmp_path):
    (tmp_path / "1.csv").write_text("x,y\ns,V\n1,2\n2,4\n")
    (tmp_path / "2.csv").write_text("x,y\ns,V\n3,6\n4,9\nTotal,15\n")
    fit = lw.ols("y ~ x", WorkerFiles([tmp_path / "*"], Dialect()))
    assert fit.notes == lw.ols("y ~ x", tmp_path / "*").notes and "2.csv ends" in fit.notes[1]
    assert fit.usage.with_unit("y") == "y (V)"


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_are_levels_and_coded_gaps_are_gaps(tmp_path, suffix):
    coded = pd.DataFrame({"g": [2.0, 1, 3] * 8, "x": DATA.x, "y": [0.0, 1, 1, 1] * 6})
    labels = {"g": {1: "low", 2: "mid", 3: "high", 4: "unused"}, "y": {0: "no", 1: "yes"}}
    path = str(tmp_path / f"survey.{suffix}")
    if suffix == "sav":
        written = coded.assign(x=coded.x.mask(coded.index == 5, -9))
        pyreadstat.write_sav(
            written, path, variable_value_labels=labels, missing_ranges={"x": [-9]}
        )
    else:
        written = coded.assign(x=coded.x.astype(object).mask(coded.index == 5, "a"))
        pyreadstat.write_dta(
            written, path, variable_value_labels=labels, missing_user_values={"x": ["a"]}
        )
    fit, clean = lw.ols("y ~ g + x", path), lw.ols("y ~ C(g) + x", coded.drop(index=5))
    assert fit.names == ["Intercept", "g[T.mid]", "g[T.high]", "x"]
    assert_allclose(fit.coef, clean.coef)
    assert_allclose(fit.predict(path)[6:], clean.predict(coded)[6:])


@pytest.mark.parametrize("labels", [{1: "low", 2: "mid", 3: "high"}, {1: "low", 2: "mid"}])
@pytest.mark.parametrize(
    ("formula", "by_codes"),
    [
        ("y ~ I(g == 1 | x > 0.7)", None),
        ("y ~ C(g) + I(x * g)", None),
        ("y ~ I(g != 'mid')", "y ~ I(g != 2)"),
        ("I(g >= 'mid') ~ x", "I(g >= 2) ~ x"),
    ],
)
def test_terms_work_with_the_codes_behind_value_labels(tmp_path, labels, formula, by_codes):
    coded = DATA.assign(g=[2, 1, 3] * 8)
    for name, rows in (("a", coded[:3]), ("b", coded[3:])):
        rows.to_stata(tmp_path / f"{name}.dta", value_labels={"g": labels})
    fit, expected = lw.ols(formula, tmp_path / "*.dta"), lw.ols(by_codes or formula, coded)
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(fit.predict(tmp_path / "b.dta"), expected.predict(coded[3:]))


@pytest.mark.parametrize("labels", [{1: "low", 2: "mid", 3: "high"}, {1: "low"}])
@pytest.mark.parametrize(
    ("formula", "by"), [("y ~ x | g", None), ("y ~ x:I(g == 1) | g", None), ("y ~ x", "g")]
)
def test_effects_and_groups_are_found_by_value_labels_or_their_codes(tmp_path, labels, formula, by):
    coded, path = DATA.assign(g=[2, 1, 3] * 8), tmp_path / "a.dta"
    coded.to_stata(path, value_labels={"g": labels})
    expected = lw.ols(formula, coded, by=by)
    lw.ols(formula, path, by=by).save(tmp_path / "model.json")
    for fit in (expected, lw.load(tmp_path / "model.json")):
        assert_allclose(fit.predict(path), expected.predict(coded), equal_nan=False)


def test_options_that_need_numbers_take_the_codes(tmp_path):
    coded = DATA.assign(wave=[2, 1, 3] * 8, unit=np.arange(24) // 3)
    labels = {"wave": {1: "first", 2: "second", 3: "last"}}
    coded.to_stata(path := tmp_path / "a.dta", value_labels=labels)
    options = {"weights": "wave", "time": "wave", "panel": "unit"}
    fit, expected = (lw.ols("y ~ lag(x)", rows, **options) for rows in (path, coded))
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(fit.predict(path), expected.predict(coded))


def test_a_code_is_not_taken_for_another_codes_label(tmp_path):
    coded, path = DATA.assign(g=[2, 1, 3] * 8), tmp_path / "a.dta"
    coded.to_stata(path, value_labels={"g": {1: "none", 2: "1", 3: "2"}})
    fit = lw.ols("y ~ x | g", pd.read_stata(path).query("g != 'none'"))
    assert (np.isnan(fit.predict(path)) == (coded.g == 1)).all()


def test_a_stored_float32_equals_its_decimal(tmp_path):
    data = DATA.assign(dose=np.float32([0.1, 0.2, 0.3] * 8))
    data.to_stata(tmp_path / "a.dta")
    (folder := tmp_path / "parts").mkdir()
    data.to_parquet(folder / "1.parquet")
    data.assign(dose=None).to_parquet(folder / "2.parquet")
    means = data.y.groupby([True, False, False] * 8).mean()
    for source in (tmp_path / "a.dta", folder):
        fit = lw.ols("y ~ I(dose <= 0.1)", source)
        assert_allclose(fit.coef, [means[False], means[True] - means[False]])


def test_a_code_or_label_that_cannot_match_is_refused(tmp_path):
    labels = {"year": {9: "early", 10: "mid", 11: "late"}}
    DATA.to_stata(path := tmp_path / "a.dta", value_labels=labels)
    with pytest.raises(lw.InputError, match="Did you mean 'late'"):
        lw.ols("y ~ I(year == 'Late')", path)
    with pytest.raises(lw.InputError, match=r"the number 9\. Name one of its levels"):
        lw.ols("y ~ I(year == 9 | x > 0.5)", pd.read_stata(path))


def test_sas_transport_and_damaged_files(tmp_path):
    pyreadstat.write_xport(DATA, str(tmp_path / "data.xpt"))
    assert_allclose(
        lw.ols("y ~ x + site", tmp_path / "data.xpt").coef, lw.ols("y ~ x + site", DATA).coef
    )
    (tmp_path / "data.sas7bdat").write_bytes(bytes(100))
    with pytest.raises(lw.InputError, match=r"data\.sas7bdat cannot be read as a SAS file"):
        lw.ols("y ~ x", tmp_path / "data.sas7bdat")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"row_group_size": 70},
        {"use_dictionary": False, "column_encoding": {"site": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_text_in_parquet_is_the_same_however_it_is_stored(tmp_path, options):
    sites = ["west"] * 100 + ["east", None, "north"] * 100
    effects = np.array([{"west": 3.0, "north": 1.0}.get(site, 0.0) for site in sites])
    x = np.arange(400) % 17
    rows = {"pair": [{"a": 1, "b": "c"}] * 400, "site": sites, "x": x, "y": 5 + 2 * x + effects}
    pq.write_table(pa.table(rows), tmp_path / "data.parquet", **options)
    fit = lw.ols("y ~ site + x", tmp_path / "data.parquet")
    assert (list(fit.names[1:]), fit.nobs) == (["site[T.north]", "site[T.west]", "x"], 300)
    assert_allclose(fit.coef, [5, 1, 3, 2])


@pytest.mark.parametrize(
    ("compress", "name"),
    [
        (bz2.compress, "bzip2"),
        (lzma.compress, "xz"),
        (lambda data: pa.compress(data, "zstd"), "Zstandard"),
    ],
)
def test_other_compressions_are_named(tmp_path, compress, name):
    (path := tmp_path / "data.csv").write_bytes(compress(b"x,y\n1,2\n"))
    with pytest.raises(lw.InputError, match=f"compressed with {name}"):
        lw.ols("y ~ x", path)


@pytest.mark.parametrize(
    "labels", [[1, 2, 3], [0.5, 1, 2], pd.to_datetime(["2020-01-01 12:00", "2020-01-02 12:00"] * 3)]
)
@pytest.mark.parametrize("option", ["by", "absorb", "cluster"])
def test_no_rows_or_groups_are_lost_where_labels_change_type(tmp_path, labels, option):
    data = DATA.assign(g=np.resize(labels, 24))
    data[:12].to_csv(tmp_path / "a.csv", index=False)
    data[12:].to_parquet(tmp_path / "b.parquet")
    for files in (tmp_path / "*", WorkerFiles([tmp_path / "*"], Dialect())):
        if option == "cluster" and data.g.dtype == int:
            fit = lw.ols("y ~ x", files, cluster="g")
            assert_allclose(fit.se, lw.ols("y ~ x", data, cluster="g").se)
        else:
            with pytest.raises(lw.InputError, match=r"'g' holds .* 1 of .*b\.parquet, and text"):
                lw.ols("y ~ x", files, **{option: "g"})
    with pytest.raises(lw.InputError, match="'g' holds text from row 12"):
        lw.ols("y ~ x", iter([data[:12], data[12:].astype({"g": str})]), **{option: "g"})


@pytest.mark.parametrize(
    ("labels", "stored"),
    [([1, 2, -3], str), ([1, 2, 3], "category"), (pd.to_timedelta([1, 2, 30], "h"), "m8[ms]")],
)
def test_a_cluster_is_the_same_however_each_file_stores_it(tmp_path, labels, stored):
    data = DATA.assign(g=np.resize(labels, 24))
    data[:12].to_csv(tmp_path / "a.csv", index=False)
    data[12:].astype({"g": stored}).to_feather(tmp_path / "b.feather")
    for files in (tmp_path / "*", WorkerFiles([tmp_path / "*"], Dialect())):
        fit = lw.ols("y ~ x", files, cluster="g")
        assert_allclose(fit.se, lw.ols("y ~ x", data, cluster=np.arange(24) % 3).se)


def test_times_that_change_type_are_refused():
    days = DATA.assign(t=pd.date_range("2020-01-01", periods=24))
    with pytest.raises(lw.InputError, match="'t' holds numbers from row 24"):
        lw.ols("y ~ lag(x)", iter([days, DATA.assign(t=range(24))]), time="t")


@pytest.mark.parametrize(
    ("formula", "by"), [("y ~ C(t)", None), ("y ~ x | t", None), ("y ~ x", "t")]
)
def test_a_time_as_a_label_is_the_same_in_a_file_and_a_frame(tmp_path, formula, by):
    times = pd.to_datetime(["2020-01-10 00:00", "2020-01-10 10:00", "2020-01-10 01:00"] * 8)
    data = DATA.assign(t=times, y=[4.0, 5, 7] * 8)
    data.to_csv(path := tmp_path / "times.csv")
    for fitted, new in ((data, path), (path, data)):
        assert_allclose(lw.ols(formula, fitted, by=by).predict(new), data.y)


def test_workers_refuse_clusters_that_change_type(tmp_path):
    data = DATA.assign(g=np.arange(24) % 4)
    data[:12].to_parquet(tmp_path / "a.parquet")
    data[12:].astype({"g": str}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(lw.InputError, match=r"'g' holds text .* 1 of .*b\.parquet, and num"):
        lw.ols("y ~ x", WorkerFiles([tmp_path / "*.parquet"], Dialect()), cluster="g")
    data[:12].to_csv(tmp_path / "a.csv", index=False)
    data[12:].replace({"g": {3: "other"}}).to_csv(tmp_path / "b.csv", index=False)
    fit = lw.ols("y ~ x", WorkerFiles([tmp_path / "*.csv"], Dialect()), cluster="g")
    assert_allclose(fit.se, lw.ols("y ~ x", tmp_path / "*.csv", cluster="g").se)


@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_stata_numbers_of_every_type_are_those_that_readstat_gives(version, tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.data.files.statistical._STATA_CELLS", 50)
    values, path = np.random.default_rng(0).uniform(-90, 90, (23, 5)), tmp_path / "a.dta"
    types = {"a": "Int8", "b": "Int16", "c": "Int32", "d": "float32", "y": "float64"}
    data = pd.DataFrame(np.c_[values[:, :3].round(), values[:, 3:]], columns=[*types]).astype(types)
    data = data.mask(np.eye(23, 5, dtype=bool)).assign(g=["é", "b"] * 11 + ["b"])
    data.to_stata(path, version=version, write_index=False)
    formula, rows = "y ~ a + I(b * b) + c + d + g", pyreadstat.read_dta(str(path))[0]
    fit, expected = lw.ols(formula, path), lw.ols(formula, rows.astype(types))
    assert (fit.nobs, fit.names) == (18, expected.names)
    assert_allclose(fit.coef, expected.coef, rtol=1e-13)
    data[:0].to_stata(path, version=version, write_index=False)
    with pytest.raises(lw.InputError, match="no rows"):
        lw.ols("y ~ a", path)
    data.to_stata(path, version=version, write_index=False)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(lw.InputError, match="cannot be read as a Stata file"):
        lw.ols("y ~ a", path)
