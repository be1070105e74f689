"""Tables as instruments and people write them: what stands above, below and around the values."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import leastwise as lw
from leastwise.data.files import delimited, text
from leastwise.data.streams import Request

X, Y = [1.5, 2.25, 3.0, 4.5, 5.0, 7.25], [2.1, 3.9, 6.2, 8.8, 10.3, 14.1]
CLEAN = lw.ols("y ~ x", {"x": X, "y": Y})


def rows(pattern="{x},{y}"):
    return "".join(pattern.format(x=X[n], y=Y[n], n=n, g="ab"[n % 2]) + "\n" for n in range(6))


def fitted(content, formula="y ~ x", **settings):
    return lw.ols(formula, lw.scan(io.StringIO(content), **settings))


PLAIN, NAMED = "x,y\n" + rows(), "id,x,y\n" + rows("s{n},{x},{y}")
FIRMS = "firm,x,y\n" + "".join(map("{},{},{}\n".format, "ABCDEF", X, Y, strict=True))
UNDERSTOOD = {
    "units": ("x,y\nmg/L,mV\n" + rows(), "holds units"),
    "bracketed units": ("id;x;y\n;[mg/L];[-]\n\n" + rows("s{n};{x};{y}"), "holds units"),
    "commented units": ("#x y\n#yr m/s\n" + rows("{x}  {y}"), "holds units"),
    "spaced comments": ("# Run 4\n# x,y\n# s,V\n" + rows(), "holds units"),
    "field formats": ("# Gauge\nid\tx\ty\n5s\t14n\t14n\n" + rows("USGS\t{x}\t{y}"), "header"),
    "logger": (
        '"TOA5","CR1000","7"\n"t","x","y"\n"TS","V","Deg C"\n"","Avg","Smp"\n'
        + rows("2025-01-01 0{n}:00,{x},{y}"),
        "units",
    ),
    "ticker": ("Price,x,y\nTicker,ACME,ACME\nDate,,\n" + rows("2025-01-1{n},{x},{y}"), "'Date'"),
    "ticker and labels": ("Price,x,y\nTicker,ACME,ACME\nfirm,,\n" + rows("{g},{x},{y}"), "'firm'"),
    "rule": ("x    y\n---- ----\n" + rows("{x} {y}"), "header"),
    "markdown": ("| x | y |\n|---|---|\n" + rows("| {x} | {y} |"), "header"),
    "units in names": ("x (mg/L),y [mV]\n" + rows(), "taken for 'x'"),
    "total": (NAMED + "Total,23.5,45.4\n", "summary"),
    "total of one column": (NAMED + "TOTAL:,,45.4\n", "summary"),
    "total among numbers": (PLAIN + "Total,45.4\n", "summary"),
    "total set apart": (NAMED + ",,\nTotal,1,2\n", "summary"),
    "total and notes": (NAMED + "Total,23.5,45.4\n\nSource: our own\n", "summary"),
    "total by another name": (NAMED + "World,23.5,45.4\n", "summary"),
    "total with no name": (PLAIN + "23.5,45.4\n", "summary"),
    "total first": (NAMED.replace("s0", "Total,23.5,45.4\ns0"), "first row"),
    "total under a rule": (NAMED + "---,---,---\nTotal,23.5,45.4\n", "summary"),
    "total of averages": (FIRMS + "Total,3.92,7.57\n", "summary"),
    "total of unrounded rows": (FIRMS + "Total,23.8,45.9\n", "summary"),
    "total below a series": (NAMED + "Total,6,12\n", "summary"),
    "total below numbers": ("id,x,y\n" + rows("{n},{x},{y}") + "Total,6,12\n", "summary"),
    "total below groups": ("g,x,y\n" + rows("{g},{x},{y}") + "Total,6,12\n", "summary"),
    "mean with its error": (NAMED + "Mean ± SD,3.9 ± 2.1,7.6 ± 4.4\n", "Left out"),
    "same table under a title": (PLAIN + "Run 2\nx,y\n9,1\n8,3\n", "another table"),
    "same table under a padded title": (
        NAMED + "Run 2,,\nid,x,y\n" + "a,9,1\n" * 20,
        "another table",
    ),
    "same table set apart": (FIRMS + ",,\nRun 2,,\nfirm,x,y\na,9,1\n", "another table"),
    "same table after a total": (FIRMS + "Total,23.5,45.4\nfirm,x,y\na,9,1\n", "summary"),
    "same table in other units": ("x,y\ns,V\n" + rows() + "x,y\ns,mV\n9,1\n", "another table"),
    "table with the same first name": (NAMED + "id,x,z\n" + "a,9,1\n" * 20, "another table"),
    "joined files, spelt otherwise": (PLAIN.replace("\n3.0", '\n\ufeff"X", Y\n3.0'), "repeated"),
    "joined frames": (",x,y\n" + rows("{n},{x},{y}").replace("\n2,", "\n,x,y\n2,"), "repeated"),
    "joined files with a gap": (FIRMS.replace("\nC", "\nZ,,\nfirm,x,y\nC"), "repeated"),
    "captioned table": (NAMED + "\nTable 2,,\nsite,2020,2021\nA,3,4\n", "another table"),
    "narrower table": (NAMED + ",,\nname,low,\na,1,\n", "another table"),
    "named results": (NAMED + "\nSlope,2.0,0.1\nIntercept,0.5,0.2\n", "summary"),
    "numbered ticker": (
        "Price,x,y\nTicker,7203.T,7203.T\nDate,,\n" + rows("2025-01-1{n},{x},{y}"),
        "'Date'",
    ),
    "mean": (NAMED + "Average,3.92,7.57\n", "summary"),
    "statistics": (NAMED + "n,6,6\nMean,3.9,7.6\nSD,2.1,4.4\n", "summary"),
    "same table again": (PLAIN + "\n" + "x,y\n" + "9,1\n8,3\n" * 9, "another table"),
    "wider table": (PLAIN + "\nRun 2\nx,y,z\n" + "9,1,1\n" * 20, "another table"),
    "padded table": (NAMED + ",,\nLimits,,\nname,low,high\na,1,2\n", "another table"),
    "adjacent table": (PLAIN + "a,b,c\n1,2,3\n", "another table"),
    "results": (PLAIN + "\nSlope,2.01\nR2,0.99\n", "notes"),
    "source": (PLAIN + "Source: us\n", "notes"),
    "row count": (" x | y\n---+---\n" + rows(" {x} | {y}") + "(6 rows)\n", "notes"),
    "comments": (PLAIN.replace("\n3.0", "\n# paused, briefly\n#9,9\n3.0") + "# end\n", "comments"),
    "joined files": ("x,y\ns,V\n" + rows().replace("\n3.0", "\nx,y\ns,V\n3.0"), "repeated"),
    "errors": (PLAIN + "8,#DIV/0!\n#VALUE!,3\n", "#DIV/0!"),
    "dollars": ("x,y\n" + rows("${x},{y}"), "'$' on each"),
    "euros": ("x;y\n" + rows("{x} €;{y}").replace(".", ","), "'€' on each"),
    "kilograms": ("x,y\n" + rows("{x} kg,{y}m/s"), "'kg' on each"),
}


@pytest.mark.parametrize("form", UNDERSTOOD)
def test_the_clean_result_with_a_note(form):
    content, note = UNDERSTOOD[form]
    fit = fitted(content)
    assert_array_equal(fit.coef, CLEAN.coef)
    assert note in " ".join(fit.notes)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\n\n"),
        NAMED.replace("s5", "Total phosphorus"),
        NAMED.replace("s0", "Total"),
        NAMED.replace("s4", "Min").replace("s5", "Max"),
        NAMED.replace("s0", "#1").replace("s3", "\ns3"),
        NAMED.replace("s1", "average").replace("s5", "average"),
        NAMED.replace("s0", "").replace("s5", "\nid5"),
        FIRMS.replace("E,", "Total,"),
        FIRMS.replace("E,", "\nTotal N,").replace("F,", "Total P,"),
        FIRMS.replace("E,", "\nN,").replace("F,", "Se,"),
        "id,x,y\n" + rows("{n},{x},{y}").replace("\n5,", "\n\nQC,"),
        "id,grade,x,y\n" + rows("s{n},Good,{x},{y}").replace("s5,Good", "s5,Average"),
        NAMED.replace("id", "PAR1"),
        NAMED.replace("id", "ARROW1"),
    ],
)
def test_data_that_resembles_something_else_is_kept(content):
    fit = fitted(content)
    assert fit.notes == [] and fit.coef.tolist() == CLEAN.coef.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n<LOD,ND\n" + rows(), "row 1 .*ND.*header_rows=2"),
        ("x,y\n1,mV\n" + rows(), "row 1 .*'mV'"),
        ("id,x,y\ns9,lost,broken\n" + rows("s{n},{x},{y}"), "row 1 .*'broken'"),
        (PLAIN + "lost,broken\n" + rows(), "row 7 .*'broken'"),
        (PLAIN + "lost,broken\ngone,bad\n8,9\n", "row 7 .*'broken'"),
        (PLAIN + "\n<LOD,3\n", "row 7 .*'<LOD'"),
        (NAMED + "\ns6,lost,3\n", "row 7 .*'lost'"),
        ("x,y,note\n" + rows("{x},{y},") + "8,9,total\n", "'total' could be data"),
        (FIRMS + "Total,6,12\n", "'Total' could be data.*skip_footer=1"),
        ("firm,x,y\nA,0,1\nB,1,5\nC,0,2\nTotal,1,4\n", "'Total' could be data"),
        (FIRMS + "Total,23.5,45.4\nG,1,2\n", "'Total' could be data.*skip_footer=2"),
        (NAMED + "Total,23.5,45.4\n" + rows("t{n},{x},{y}") * 2 + "Total,47,90.8\n", "--where"),
        (PLAIN + "\n8", "1 field for 2"),
        ("x,y\n1%,1\n2%,2\n3,3\n", "row 3 .*numbers in '%'"),
        ("x,y\n$1,1\n$2,2\n€3,3\n", "row 3 .*'€3'"),
        ("x,y\n1.000 €,1\n2.000 €,2\n", "decimals or thousands"),
        ("x,y\n1.5k,1\n2.5k,2\n", "row 1 .*'1.5k'"),
        ("x,y\n-1,1\n2,2\n(3),3\n", r"row 3 .*'\(3\)'"),
        ("x,y\n5 mg,1\n7 mg,2\n<LOD,3\n", "row 3 .*'<LOD'"),
        ("x,y\nK1A,\n" + rows(), "row 1 .*'K1A'"),
        ("<html><table>", "HTML"),
        ('[\n  {"x": 1, "y": 2}]', "is JSON"),
        ('{"x": 1, "y": 2}\n', "is JSON"),
    ],
)
def test_what_is_doubtful_is_refused(content, message):
    with pytest.raises(lw.InputError, match=message):
        fitted(content)


@pytest.mark.parametrize(
    "content",
    [
        rows(),
        rows("{x};{y}").replace(".", ","),
        rows("{x} {y}").replace(".", ","),
        "# time signal\n" + rows("  {x}\t{y}"),
        rows("{x},{y},{g}"),
        "0.5,\n" + rows(),
    ],
)
def test_columns_without_a_header_are_named_by_position(content):
    fit = fitted(content, "x1 ~ x0")
    assert "no header" in fit.notes[0] and fit.coef.tolist() == CLEAN.coef.tolist()


@pytest.mark.parametrize("label", ["", "S{n},"])
@pytest.mark.parametrize(
    "standards", [(0, 10, 20, 30, 40, 100), (0.5, 1, 2, 4, 8, 16), (1, 2, 3, 4, 5, 15)]
)
def test_a_top_standard_that_equals_the_sum_of_the_others_is_kept(standards, label):
    lines = (f"{label.format(n=n)}{x},{x / 50}\n" for n, x in enumerate(standards))
    assert fitted(("id," if label else "") + "x,y\n" + "".join(lines)).nobs == 6


def test_a_kept_row_that_adds_up_the_others_is_pointed_out():
    content = "x,y\n0,0.001\n10,0.101\n20,0.199\n30,0.302\n40,0.398\n100,1.002\n"
    assert "skip_footer=1" in fitted(content).notes[0]


def test_a_footer_that_is_skipped_is_quoted():
    assert "from '7.25,14.1'" in fitted(PLAIN, skip_footer=1).notes[0]


@pytest.mark.parametrize("last", ["\nQC1,9\nQC2,10", "#4,9\n#5,10", "SE,9\n5,10"])
def test_named_samples_among_numbered_ones_are_kept(last):
    assert fitted(f"Sample ID,y\n1,5\n2,7\n3,8\n{last}\n", "y ~ 1").nobs == 5


def test_one_sum_of_two_rows_is_no_total():
    assert fitted("id,y\nA,5\nB,7\n\nC,12\n", "y ~ 1").nobs == 3


def test_percent_signs_on_values_and_in_a_header_are_not_mixed():
    with pytest.raises(lw.InputError, match="one unit"):
        fitted("x,y\n%,mV\n" + rows()).predict(io.StringIO("x\n2%\n"))
    assert fitted("x,y\n%,mV\n" + rows("{x}%,{y}")).usage.with_unit("x") == "x (fraction)"


def test_tables_under_one_header_are_joined_on_request():
    assert fitted(PLAIN + "\n" + PLAIN, skip_footer=0).nobs == 12


def test_a_header_of_numbers_is_not_taken_for_data():
    assert fitted("land,1999,2000\na,1,2\nb,3,5\n", "`2000` ~ `1999`").nobs == 2
    assert lw.scan(io.StringIO("land,1999,2000\na,1,2\nb,3,5\n")).stream(()).names[0] == "land"
    content = "0,1\n" + rows()
    assert fitted(content, "`1` ~ `0`").nobs == 6
    with pytest.raises(lw.InputError, match="header_rows=0"):
        fitted(content, "x1 ~ x0")
    assert fitted(content, "x1 ~ x0", header_rows=0).nobs == 7
    assert fitted("x,y\n1,mV\n" + rows(), header_rows=2).usage.with_unit("y") == "y (mV)"


def test_names_that_repeat_are_joined_with_their_groups():
    content = ",A,,B,\nx,mean,sd,mean,sd\n" + rows("{x},0,1,{y},1")
    assert_array_equal(fitted(content, "B_mean ~ x").coef, CLEAN.coef)
    content = "Price,Close,Close\nTicker,A,B\nDate,,\n" + rows("2025-01-1{n},{x},{y}")
    assert_array_equal(fitted(content, "Close_B ~ Close_A").coef, CLEAN.coef)
    assert fitted(content, "B ~ Date").nobs == 6


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["2%", "0.7%", "-1.1 %", "0"], [0.02, 0.007, -0.011, 0]),
        (["$2,000", "($1,500)", "-$3", " $-  "], [2000, -1500, -3, 0]),
        (["3,50 €", "1.200,00 €", "-2,25 €"], [3.5, 1200, -2.25]),
        (["USD 1.5", "USD 2.5", "USD 4"], [1.5, 2.5, 4]),
        (["1.5", "(2,000.5)", "3-"], [1.5, -2000.5, -3]),
        (["5mg", "10mg", "20mg"], [5, 10, 20]),
        (["1.0D+02", "2.5D-01", "3.0d+00"], [100, 0.25, 3]),
        (["30 May 2025", "1 June 2025", "2 Sept 2025"], [20238, 20240, 20333]),
        (["01jun2025", "30may2025", "02SEP2025"], [20240, 20238, 20333]),
        (["1 June 2025", "30 May 2025", "2 SEP 2025"], [20240, 20238, 20333]),
        (["May 30, 2025", "June 1 2025", "Sep. 2, 2025"], [20238, 20240, 20333]),
    ],
)
def test_values_are_exactly_what_was_meant(written, meant):
    content = pd.DataFrame({"x": written, "y": 1}).to_csv(index=False)
    stream = lw.scan(io.StringIO(content)).stream(["x"])
    column = next(stream.batches(Request(["x"]))).frame.read(0)
    assert column.floats().tolist() == meant


def test_other_columns_can_show_that_a_comma_marks_thousands():
    assert fitted('x,y\n500,0.5\n"1,500",1.5\n')["x"] == pytest.approx(1e-3)
    assert fitted("x;y\n500;0,5\n1.500;1,5\n")["x"] == pytest.approx(1e-3)


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_a_column_with_both_marks_settles_the_thousands_of_another(marks):
    content = "x;y\n1,000;2,000.5\n2,500;5,000.5\n4,000;8,000.5\n"
    fit = fitted(content.translate(str.maketrans(",.", marks)))
    assert_array_equal(fit.coef, [0.5, 2])


def test_a_code_fence_and_invisible_marks_are_no_part_of_the_table():
    fit = fitted("```csv\n\u200bg,y\nab,1\nab\0,1\ncd\u200e,4\ncd,4\n```\n", "y ~ 0 + g")
    assert (list(fit.names), fit.coef.tolist()) == (["g[ab]", "g[cd]"], [1, 4])


def test_a_table_of_words_is_read_to_its_end():
    content = "code,name\n9E,First\n" + "".join(f"A{c},Airline {c}\n" for c in "ABCDEFG")
    batches = lw.scan(io.StringIO(content)).stream(()).batches(Request(["code"]))
    assert next(batches).frame.rows == 8


@pytest.mark.parametrize(
    "labels",
    [
        ("1A", "2A", "3A"),
        ("1980s", "1990s", "2000s"),
        ("10mg", "20mg", "placebo"),
        ("(1)", "(2)", "(3)"),
    ],
)
def test_labels_that_resemble_amounts_stay_labels(labels):
    assert len(fitted("x,y\n{0},1\n{1},2\n{2},4\n{0},2\n".format(*labels)).names) == 3


def test_units_are_saved_and_must_agree(tmp_path):
    fit = fitted("x,y\nmg/L,mV\n" + rows())
    fit.save(tmp_path / "model.json")
    loaded = lw.load(tmp_path / "model.json")
    assert loaded.usage.with_unit("x") == "x (mg/L)" and loaded.notes == fit.notes
    with pytest.raises(lw.InputError, match=r"'x' is in 'g/L'.*'mg/L'"):
        loaded.predict(io.StringIO("x\ng/L\n1\n"))
    with pytest.raises(lw.InputError, match="one unit"):
        loaded.update(io.StringIO("x,y\ng/L,mV\n" + rows()))


@pytest.mark.parametrize("below", ["", "\nid,a,b\n" + "q,1,2\n" * 900], ids=["end", "table"])
@pytest.mark.parametrize("count", range(1528, 1546, 2))
def test_the_end_is_found_wherever_the_chunks_break(monkeypatch, below, count):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**12)
    monkeypatch.setattr(text, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(text, "_SEAM_SHARE", 2**4)
    monkeypatch.setattr(delimited, "repays_kernel", lambda _: True)
    x, y = np.random.default_rng(count).integers(1, 10, (2, count))
    content = "id,x,y\n" + "".join(f"abc,{a},{b}\n" for a, b in zip(x, y, strict=True))
    fit = fitted(f"{content}Total,{x.sum()},{y.sum()}\n{below}")
    assert fit.nobs == count and f"after {count:,} rows" in fit.notes[0]


@pytest.mark.parametrize("header", ["1100;1100,5", "1100.00;1100.50", "1100.0 (nm);1100.5 (nm)"])
def test_wavelengths_match_however_a_spreadsheet_spells_them(header):
    fit = lw.ols("y ~ .", {"y": Y, "1100.0": X, "1100.5": np.square(X)})
    found = fit.predict(lw.scan(io.StringIO(f"ID;{header}\na;1,5;2,25\nb;3;9\n")))
    assert_array_equal(found, fit.predict({"1100.0": [1.5, 3], "1100.5": [2.25, 9]}))
    with pytest.raises(lw.InputError, match="has no column"):
        fitted("1.10,y\n" + rows(), "y ~ `1.1`")
