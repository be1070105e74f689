import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.data import streams
from leastwise.data.files import delimited, text
from leastwise.linalg import refinement

FORMULA = "signal ~ conc + price + région + day + flag"


def frame(rows=60):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D"),
            "région": random.choice(["Nord", "Süd", "far, west"], rows),
            "conc": random.uniform(-5, 9, rows).round(2),
            "price": random.uniform(900, 90_000, rows).round(2),
            "flag": random.random(rows) < 0.5,
            "signal": random.normal(size=rows).round(4),
        }
    )


DATA = frame()
CSV = DATA.to_csv(index=False)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def in_small_batches(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**14)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(streams, "_SMALL_CELLS", 2**11)
    monkeypatch.setattr(streams, "_HELD_BYTES", 0)
    monkeypatch.setattr(streams, "_LEAST_ROWS", 64)


def styled(column, style, **options):
    return DATA.assign(**{column: DATA[column].map(style)}).to_csv(index=False, **options)


AS_SAVED = {
    "clean": CSV,
    "bare quotes": "\n".join(
        f"{line},{n or 'note'}{chr(34) * (n % 3 == 1)} pipe"
        for n, line in enumerate(CSV.splitlines())
    ),
    "R's row numbers": DATA.set_axis(range(1, 61)).to_csv(sep=" ", index_label=False),
    "semicolons and decimal commas": DATA.to_csv(index=False, sep=";", decimal=","),
    "tabs": DATA.to_csv(index=False, sep="\t"),
    "spaces": DATA.to_csv(index=False, sep=" ").replace(" -", "   -"),
    "quoted": DATA.to_csv(index=False, quoting=1),
    "index column": DATA.to_csv(),
    "BOM": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": CSV.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CSV),
    "CR": CSV.replace("\n", "\r"),
    "gzip": gzip.compress(CSV.encode()),
    "no last newline": CSV.rstrip(),
    "title rows": 'Assay "7", signal\nsignal\n,,,,,\n\n' + CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,,,\n  \n", 5) + "\n\n",
    "header case and spaces": CSV.replace("conc,price", " CONC , Price", 1),
    "padded values": styled("conc", " {} ".format),
    "trailing separator": CSV.replace("\n", ",\n").replace("signal,", "signal", 1),
    "thousands": styled("price", "{:,.2f}".format),
    "thousands points": styled(
        "price", lambda v: f"{v:_.2f}".replace(".", ",").replace("_", "."), sep=";", decimal=","
    ),
    "day first": DATA.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": DATA.to_csv(index=False, date_format="%m/%d/%Y %H:%M"),
    "time zone": DATA.to_csv(index=False, date_format="%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them_give_the_clean_fit(saved, form):
    fit, clean = lw.ols(FORMULA, saved(AS_SAVED[form])), lw.ols(FORMULA, DATA)
    assert (fit.names, fit.notes) == (clean.names, clean.notes)
    assert_allclose([fit.coef, fit.se], [clean.coef, clean.se], rtol=1e-13)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "#N/A", "NaN", ".", " null "])
def test_spellings_of_a_gap(saved, gap):
    content = (
        DATA.astype({"conc": object})
        .assign(conc=lambda d: d.conc.mask(d.index == 7, gap))
        .to_csv(index=False)
    )
    assert_allclose(lw.ols(FORMULA, saved(content)).coef, lw.ols(FORMULA, DATA.drop(index=7)).coef)


@pytest.mark.parametrize(
    ("content", "message", "settings", "slope"),
    [
        ('x,y\n"1,234",1\n"2,234",2\n', "'1,234'.*--decimal", {"decimal": "."}, 1e-3),
        ("x;y\n1,234;1\n2,234;2\n", "'1,234'.*--decimal", {"decimal": ","}, 1),
        ("x;y\n1.234;1,5\n2.234;2,5\n", "'1.234'.*--decimal", {"decimal": ","}, 1e-3),
        ("x,y\n03/04/2025,1\n04/04/2025,2\n", "'03/04/2025'.*--dates", {"dates": "%d/%m/%Y"}, 1),
        (
            "id,x,y\na,1,1\nb,2,2\nTotal,3,9\n",
            "row 3.*'Total'.*--skip-footer",
            {"skip_footer": 1},
            1,
        ),
        (
            "id,x,y\nMeans,1,1\nb,2,2\nMean,3,9\nc,1,1\n",
            "'Mean'.*--skip-footer 2",
            {"skip_footer": 2},
            1,
        ),
        (
            "x,y\n1,1\n-999.0,5\n2,2\nND,1\nND,1\nND,1\nND,1\n",
            "'ND'.*--na",
            {"na": ["ND", -999]},
            1,
        ),
        ("id,x,y\na,1,1\nb,2,2\nEnd\n", "row 3.*--skip-footer", {"skip_footer": 1}, 1),
        ("x,y\n1,1\n<LOD,5\n2,2\n", "row 2 .*'<LOD'.*--na", {"na": "<LOD"}, 1),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(
    saved, content, message, settings, slope
):
    with pytest.raises(lw.InputError, match=message):
        lw.ols("y ~ x", saved(content))
    assert lw.ols("y ~ x", lw.scan(saved(content), **settings))["x"] == pytest.approx(slope)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV[:-30], "data.csv.*truncated"),
        (gzip.compress(CSV.encode())[:-40], "data.csv is truncated"),
        (CSV + '2025-01-01,"far', "data.csv is truncated"),
        (CSV.replace("Nord", "No,rd", 1).rpartition(",")[0], "7 fields"),
        (styled("price", lambda v: f"{v // 30_000:.0f}%").replace("%", "", 1), "row 1 .*%"),
        (CSV.replace("Nord", "No,rd", 1), "7 fields for 6 columns"),
        (styled("price", "{} kg".format).replace("kg", "g", 1), "row 1 .*kg"),
        (CSV.replace("conc", "konc"), "data.csv has no column 'conc'. Did you mean 'konc'"),
        (CSV.partition("\n")[0], "no rows"),
        ("", "is empty"),
        (b"PAR1" + bytes(100), "data.csv cannot be read"),
        (b"PK\x03\x04" + bytes(100), "data.csv cannot be read"),
    ],
)
def test_bad_file_is_named_with_its_fault(saved, content, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(FORMULA, saved(content))


def test_late_decimal_category_encoding_and_stray_text(saved):
    rows = "".join(f"{n % 7};{'ab'[n % 2]};{n % 5}\n" for n in range(1_500_000))
    fit = lw.ols("y ~ x + g", saved(f"x;g;y\n{rows}2,7;é;9\n2,5;a;0\n".encode("cp1252")))
    assert fit.names[-1] == "g[T.é]" and fit.predict({"x": 2.7, "g": "é"}) == pytest.approx(
        9, abs=1e-9
    )
    with pytest.raises(lw.InputError, match=r"data row 1500001 .*'oops'"):
        lw.ols("y ~ x", saved(f"x;g;y\n{rows}oops;a;9\n"))


def test_several_files_in_any_format_and_column_order(tmp_path):
    DATA[:20].to_csv(tmp_path / "1.csv", index=False)
    DATA[20:30].iloc[:, ::-1].to_parquet(tmp_path / "2.parquet", index=False)
    DATA[30:45].reset_index(drop=True).to_feather(tmp_path / "3.arrow")
    DATA[45:].to_excel(tmp_path / "4.xlsx", index=False, startrow=2, startcol=1)
    assert_allclose(lw.ols(FORMULA, tmp_path / "*").coef, lw.ols(FORMULA, DATA).coef, rtol=1e-13)
    DATA.assign(more=1).to_csv(tmp_path / "5.csv", index=False)
    with pytest.raises(lw.InputError, match=r"5\.csv differ.*'more'"):
        lw.ols(FORMULA, tmp_path / "*")


def test_sheets_are_chosen_by_name(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        DATA[:9].to_excel(book, sheet_name="Old")
        DATA.to_excel(book, sheet_name="New")
    assert lw.ols(FORMULA, lw.scan(tmp_path / "book.xlsx", sheet="New")).nobs == 60
    with pytest.raises(lw.InputError, match="Did you mean 'New'"):
        lw.ols(FORMULA, lw.scan(tmp_path / "book.xlsx", sheet="new"))


def test_a_workbooks_numbers_ignore_the_decimal_mark(tmp_path):
    pd.DataFrame({"x": [1.125, 2.125], "y": [1, 2]}).to_excel(tmp_path / "book.xlsx")
    assert lw.ols("y ~ x", lw.scan(tmp_path / "book.xlsx", decimal=","))["x"] == 1


def test_codes_used_as_categories_need_not_all_be_numbers(saved):
    path = saved("zip,y\n10,1\n9,2\n10,1\n9,2\nK1A,5\n")
    fit = lw.ols("y ~ C(zip)", path)
    assert_allclose(fit.predict(saved("zip\n9\n\n10\n", "new.csv")), [2, np.nan, 1])
    assert_allclose(fit.predict(["K1A"]), [5])


LARGE = frame(6000)
FORMS = {
    "csv": lambda save: save(LARGE.to_csv(index=False)),
    "parquet": lambda save: save(LARGE.to_parquet(row_group_size=500), "data.parquet"),
    "open file": lambda save: io.StringIO(LARGE.to_csv(index=False)),
    "lazy frame": lambda save: pl.from_pandas(LARGE).lazy(),
    "iterator": lambda save: (LARGE[n : n + 37] for n in range(0, 6000, 37)),
    "record batches": lambda save: pa.table(LARGE).to_reader(500),
    "list": lambda save: [LARGE[:0], LARGE[:1000], pl.from_pandas(LARGE[1000:])],
}


@pytest.mark.parametrize("form", FORMS)
def test_streams_learn_from_all_rows_and_take_arrays_as_options(saved, in_small_batches, form):
    formula, options = (
        "signal ~ poly(conc, 2) * région + scale(price) + day",
        {"weights": LARGE.price.to_numpy(), "cluster": "conc"},
    )
    fit, whole = lw.ols(formula, FORMS[form](saved), **options), lw.ols(formula, LARGE, **options)
    assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-10)
    assert_array_equal(whole.predict(FORMS[form](saved)), whole.predict(LARGE))


@pytest.mark.parametrize("has_room", [False, True])
def test_text_is_parsed_once_if_that_is_enough_and_never_more_than_twice(
    saved, in_small_batches, monkeypatch, has_room
):
    monkeypatch.setattr(streams, "_HELD_BYTES", 2**29 if has_room else 0)
    path, readings, chunks = FORMS["csv"](saved), [], delimited.record_chunks
    monkeypatch.setattr(
        delimited, "record_chunks", lambda *given: readings.append(1) or chunks(*given)
    )
    monkeypatch.setattr(refinement, "_SMALL_CELLS", 0)  # Treats these rows as many.
    for call, most in [
        (lambda: lw.ols("signal ~ conc + log(price)", path), 1),
        (lambda: lw.lad("signal ~ conc + région", path), 1),
        (lambda: lw.ols("conc ~ I(conc + 1e-9 * signal) + price", path), 1 if has_room else 2),
    ]:
        readings.clear()
        call()
        assert len(readings) == most


def test_a_column_that_changes_its_type_is_refused():
    with pytest.raises(lw.InputError, match="'x' holds text from row 2"):
        lw.ols("y ~ x", iter([{"x": [1, 2], "y": [1, 2]}, {"x": ["a"], "y": [3]}]))


PIECES = [
    *'xy,;\t"\n\n\r 1.-',
    "x,y\n",
    "1,2\n",
    "3;4\n",
    "NA",
    "é",
    "\0",
    "1/2/2020",
    "Total",
    "1,234",
    "true",
    "12:30",
]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(PIECES), max_size=25),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_any_text_gives_a_fit_or_an_input_error(pieces, encoding, with_header):
    try:
        fit = lw.ols(
            "y ~ x", io.BytesIO(("x,y\n" * with_header + "".join(pieces)).encode(encoding))
        )
    except lw.InputError:
        return
    assert 1 <= fit.nobs <= len(pieces) and np.isfinite(fit.coef).all()


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_holding_the_batches_changes_no_bit(saved, in_small_batches, monkeypatch, form):
    path, formula = FORMS[form](saved), "signal ~ conc + région"
    streamed = lw.ols(formula, path, cov_type="hc1")
    monkeypatch.setattr(streams, "_HELD_BYTES", 2**29)
    held = lw.ols(formula, path, cov_type="hc1")
    assert_array_equal([held.coef, held.se], [streamed.coef, streamed.se])
