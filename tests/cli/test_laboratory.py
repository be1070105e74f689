"""From a lab's files to its results, with no Python."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

import leastwise as lw

EXAMPLES = Path(__file__).parents[2] / "examples"
CURVE = "signal ~ conc", "standards.csv"
JOB = "calibrate", *CURVE, "unknowns.csv", "--by", "analyte", "--weights", "1/conc^2"


@pytest.fixture(autouse=True)
def files(outcome_of):
    for name in ("standards.csv", "unknowns.csv", "methods.csv"):
        shutil.copy(EXAMPLES / name, name)


def test_calibrate_writes_what_the_library_finds_and_a_saved_curve_finds_it_again(shell):
    fits = lw.ols(*CURVE, by="analyte", weights="1/conc^2")
    expected = lw.calibrate(fits, "standards.csv", "unknowns.csv", sample="sample", dilution=2)
    options = "--sample", "sample", "--dilution", "2"
    printed = shell(*JOB, *options, "-o", "results.csv", "--save", "m.json")
    assert "recovery %" in printed and "quantification" in printed
    shell("invert", "m.json", "unknowns.csv", *options, "-o", "again.csv")
    for name in ("results.csv", "again.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(name).fillna({"flag": ""}), expected.results)
    limits = json.loads(shell("limits", "m.json", "--json"))
    assert_allclose([row["detection"] for row in limits], expected.curves.detection)


def test_errors_in_both_choose_total_least_squares(shell):
    errors = "--sigma-x", "0.1", "--sigma-y", "0.2", "--relative"
    Path("new.csv").write_text("new\n5\n")
    found = json.loads(shell("calibrate", "new ~ ref", "methods.csv", "new.csv", *errors, "--json"))
    fit = lw.tls("new ~ ref", "methods.csv", sigma_x=0.1, sigma_y=0.2, relative=True)
    assert_allclose([found["results"][0][name] for name in ("ref", "low", "high")], fit.invert(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "unknowns.csv"], "overwrite"),
        (["--report", "unknowns.csv"], "overwrite"),
        (["-o", "kept.doc"], ".xlsx"),
        (["-o", "kept.csv", "--dilution", "0"], "not a positive"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(shell, options, message):
    Path("kept.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in shell(*JOB, *options, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_typed_readings_are_flagged_and_bias_has_its_interval(shell):
    shell("tls", "new ~ ref", "methods.csv", "--save", "m.json")
    found = json.loads(shell("invert", "m.json", "5", "-50", "--replicates", "3", "--json"))
    assert found["flags"] == ["", "below the standards"]
    assert found["high"][0] == lw.load("m.json").invert(5, replicates=3).high
    (row,) = json.loads(shell("bias", "m.json", "5", "--level", "0.9", "--json"))
    assert row == lw.load("m.json").bias(5, 0.9).reset_index().iloc[0].to_dict()


def test_diagnose_copies_the_fitted_rows_with_their_influence(shell):
    where = "--where", "analyte == 'Cd'"
    shell("ols", *CURVE, *where, "--save", "m.json")
    written = pd.read_csv(io.StringIO(shell("diagnose", "m.json", "standards.csv", *where)))
    rows = pd.read_csv("standards.csv").query("analyte == 'Cd'")
    expected = lw.ols("signal ~ conc", rows).diagnose(rows)
    assert written.signal.tolist() == rows.signal.tolist()
    assert_allclose(written[[*expected._fields]].T, expected)
    shell("diagnose", "m.json", "standards.csv", *where, "-o", "rows.xlsx")
    header, *cells = (
        CalamineWorkbook.from_path("rows.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert header == [*written] and cells[0][:2] == ["Cd", 0.5]
    assert_allclose(np.array([row[1:] for row in cells]), written.iloc[:, 1:])
    assert "that were fitted" in shell("diagnose", "m.json", "standards.csv", status=2)


def test_plots_take_their_options(shell):
    shell("ols", "new ~ ref", "methods.csv", "--save", "first.json")
    options = "--plot-log", "xy", "--plot-outliers", "24", "--plot-labels", "sx"
    shell("lad", "new ~ ref", "methods.csv", "--save", "second.json", "--plot", "a.svg", *options)
    assert f"<!-- {pd.read_csv('methods.csv').sx[0]} -->" in Path("a.svg").read_text()
    shell("compare", "first.json", "second.json", "--plot", "b.svg", "--data", "methods.csv")
    assert "<!-- second -->" in Path("b.svg").read_text()
    assert "needs --plot" in shell("show", "first.json", "--plot-log", "x", status=2)


def test_leaving_out_the_blank_keeps_the_unknowns_of_the_same_file(shell):
    Path("run.csv").write_text("c,s\n0,0.1\n1e-15,2.1\n2e-15,3.9\n4e-15,8.2\n,5\n")
    job = "calibrate", "s ~ c", "run.csv", "--weights", "1/c^2", "--json"
    assert "--where" in shell(*job, status=2)
    (row,) = json.loads(shell(*job, "--where", "c > 0"))["results"]
    rows = pd.read_csv("run.csv")[1:4]
    assert_allclose(row["c"], lw.ols("s ~ c", rows, weights="1/c^2").invert(5).x, rtol=1e-12)
    assert "no unknowns" in shell("calibrate", *CURVE, "-o", "none.csv")


def test_readings_in_another_unit_are_refused(shell):
    Path("known.csv").write_text("c,s\nmg/L,mAU\n1,2.1\n2,3.9\n4,8.2\n")
    Path("new.csv").write_text("c,s\nmg/L,AU\n1,0.005\n2,0.006\n3,0.007\n")
    assert "one unit" in shell("calibrate", "s ~ c", "known.csv", "new.csv", status=2)
