import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.data.files import delimited, parsing, plain, text
from leastwise.data.files.plain import read_plain
from leastwise.data.files.records import find_records
from leastwise.data.files.words import words_and_dates
from leastwise.data.named import named_tables


@pytest.mark.parametrize("style", ["{!r}", "{:.6f}", "{:.18e}", "{:.3E}", "{:.15g}", "{:.0f}"])
def test_each_number_is_the_nearest_float(style):
    random = np.random.default_rng(0)
    largest = 8 if "f" in style else 14
    values = random.normal(size=20_000) * 10.0 ** random.integers(-30, largest, 20_000)
    texts = [*map(style.format, values.tolist())]
    data = "".join(f'"a,""b",{own}\n' for own in texts).encode()
    found = read_plain(data, ",.", 2, [1]).numbers
    assert found.tobytes() == np.array([*map(float, texts)]).tobytes()


@pytest.mark.parametrize(
    "row",
    [
        *(
            "1",
            "1,2,3",
            "",
            ",",
            "#1,2",
            '1,"2',
            '1,"2"3',
            '1,"2,5"',
            '1,2"',
            '12" pipe,2',
            "1,-",
            "1,1e",
            "1,1.2.3",
            "1,2 ",
        ),
        *("1,1e400", "1,12345678901234567", "1,0.12345678901234567890123", "1,NAN"),
        "1,9.007199254740993e15",  # Halfway between two floats.
    ],
)
def test_anything_else_is_declined(row):
    assert read_plain(f"1,2\n{row}\n3,4\n".encode(), ",.", 2, [1]) is None


def outcome(content, formula="y ~ x"):
    try:
        fit = lw.ols(formula, io.StringIO(content))
    except lw.InputError as error:
        return str(error)
    return fit.coef.tolist(), fit.nobs, fit.notes


@pytest.mark.parametrize("marks", [",.", ";,", "\t.", " ."])
@pytest.mark.parametrize(("place", "quote"), [(3, ""), (400, ""), (799, ""), (400, '"')])
def test_both_routes_agree(monkeypatch, marks, place, quote):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**12)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    values = np.random.default_rng(0).normal(size=(800, 2)).round(4).tolist()
    odds = ["a,NA,1", "a,,1", "a,n/a,1", "", "a,oops,1", "a,1", '"a,b",1,2', "a,1e-3,+2"]
    for odd in [*odds, 'a,"",1', 'a,"NA",1', 'a,"1.234",2', 'a,"1,234.5",2']:
        lines = ["id,x,y", *(f"a,{quote}{x}{quote},{quote}{y}{quote}" for x, y in values)]
        content = "\n".join([*lines[:place], odd, *lines[place:]])
        content = content.translate(str.maketrans(",.", marks))
        monkeypatch.setattr(delimited, "repays_kernel", lambda _: False)
        expected = outcome(content)
        monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
        assert outcome(content) == expected


@pytest.mark.parametrize("place", [3, 150, 299])
def test_both_routes_agree_beside_text_and_dates(monkeypatch, place):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**12)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    values = np.random.default_rng(0).normal(size=(300, 2)).round(4).tolist()
    sites = ["UK", '"FR"', "DE"]
    lines = [f"{sites[n % 3]},{x},2025-03-{n % 28 + 1:02},{y}" for n, (x, y) in enumerate(values)]
    for odd in [
        '"a,""\nb",1,2025-01-01,2',
        ",1,,2",
        "NA,1,2025-01-01,2",
        "UK,1,soon,2",
        "UK,1,#REF!,2",
    ]:
        content = "\r\n".join(["site,x,day,y", *lines[:place], odd, *lines[place:]])
        monkeypatch.setattr(delimited, "repays_kernel", lambda _: False)
        expected = outcome(content, "y ~ day + x + site")
        monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
        assert outcome(content, "y ~ day + x + site") == expected


ODD_CELLS = [
    *("", '""', "NA", "None", "true", "Inf", "#REF!", " UK", "St. John's", "e\u0301", "7", "$5"),
    *('"UK"', '"a,b"', "Jan 3 2020", "2025-02-30", "0099-01-01", "2025-03-04 09:30", "2025-3-4"),
]


@pytest.mark.parametrize("cell", ODD_CELLS)
def test_words_and_dates_are_declined_or_read_as_polars_reads_them(cell):
    for usual in ("UK", '"firm_1"', "2025-03-04"):
        found = words_and_dates(f"{usual},\n{cell},\n{usual},\n".encode(), ",", ["g"], ())
        if found is not None:
            content = io.StringIO(f"g,y\n{usual},1\n{cell},2\n{usual},3\n")
            expected = next(named_tables(content, ["g"])).columns["g"]
            assert (found["g"].kind, found["g"].divisor) == (expected.kind, expected.divisor)
            assert found["g"].labels == expected.labels
            assert_array_equal(found["g"].values, expected.values)
        assert found is not None or cell not in ("", '""')


def test_words_and_dates_need_no_plan(monkeypatch):
    monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
    monkeypatch.setattr(parsing.Parser, "plan", None)
    days = [1, 4, 2, 9, 7, 3]
    rows = [f"{'ab'[n % 2]},2025-03-0{day},{2 * day + 5 * (n % 2)}\n" for n, day in enumerate(days)]
    fit = lw.ols("y ~ day + C(g)", io.StringIO("g,day,y\n" + "".join(rows)))
    assert_allclose(fit.slopes, [2, 5])


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_comma_that_can_only_be_decimal_needs_no_plan(monkeypatch, quote):
    monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
    rows = "y;x\n<1,25>;<1,000>\n<2,5>;<2,000>\n<5>;<4,000>\n".translate({60: quote, 62: quote})
    assert "decimals or thousands" in outcome("y;x\n1,250;1\n2,500;2\n5;4\n")
    monkeypatch.setattr(parsing.Parser, "plan", None)
    assert_allclose(outcome(rows)[0], [0, 1.25], atol=1e-15)


def test_other_fields_are_copied_as_written():
    found = read_plain(b'a,1,"b,""c",z\n,2,,z\n', ",.", 4, [1], [0, 2])
    assert (found.numbers.tolist(), found.others) == ([[1, 2]], b'a,"b,""c",\n,,\n')


def test_shortcuts_find_the_ends_that_a_full_scan_does():
    random = np.random.default_rng(0)
    for _ in range(3000):
        data = bytes(random.choice(list(b'a, "\n\r'), random.integers(1, 10)).tolist())
        assert text._with_newlines(data) == data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data = data.replace(b"\r", b"b")
        assert text._whole_records(data, b",") == find_records(data, b",").ends.max(initial=0)


def test_gaps_and_decimal_commas():
    found = read_plain(b"1,5;NA\n;-,25\n", ";,", 2, [1, 0]).numbers
    assert_array_equal(found, [[np.nan, -0.25], [1.5, np.nan]])


@pytest.mark.parametrize("label", ["a", '"a,b"', '"a\n1,2,"'])
def test_threads_that_share_a_text_never_misread_it(monkeypatch, label):
    monkeypatch.setattr(plain, "_LEAST_SHARE", 16)
    for count in range(5, 30):
        data = "".join(f"{n},{n}.5,{label}\n" for n in range(count)).encode()
        found = read_plain(data, ",.", 3, [0, 1], [2], shared=True)
        if found is not None or "\n" not in label:
            assert_array_equal(found.numbers, [range(count), np.arange(count) + 0.5])
            assert found.others == f"{label},\n".encode() * count


@pytest.mark.parametrize(
    ("above", "below"),
    [("", ""), ("Total,465,930\n", ""), ("", "Total,465,930\n"), ("", "Zed,465,930\n")],
)
def test_totals_are_found_beside_rows_that_the_kernel_reads(monkeypatch, above, below):
    monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
    rows = "".join(f"s{n},{n},{2 * n}\n" for n in range(1, 31))
    assert lw.ols("y ~ x", io.StringIO(f"id,x,y\n{above}{rows}{below}")).nobs == 30


@pytest.mark.parametrize("chunk_bytes", [2**8, 2**20])
def test_a_repeated_header_of_numbers_is_not_data(monkeypatch, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
    table = "id,2024,2025\n" + "".join(f"{n},{n}.5,{n * n}\n" for n in range(20))
    assert lw.ols("`2025` ~ `2024`", io.StringIO(5 * table)).nobs == 100
