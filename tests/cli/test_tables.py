"""`compare` and `check` at the shell give what the library gives."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

import leastwise as lw

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["x", "z", "y"])


@pytest.fixture
def run(shell):
    DATA.to_parquet("data.parquet")
    lw.ols("y ~ x", DATA).save("keep.json")
    lw.ols("y ~ poly(x, 2) + bs(z, df=4)", DATA, cov_type="hc1").save("full.json")
    return shell


@pytest.mark.parametrize("format", ["text", "markdown", "html", "latex"])
def test_compare_takes_the_tables_options(run, format):
    shown = run(
        *("compare", "keep.json", "full.json", "--keep", "bs(z, df=4),x", "--keep", "Intercept"),
        *(
            "--labels",
            "bs(z, df=4)=Age, in years",
            "--labels",
            "x=Dose,keep=Small",
            "--digits",
            "0",
        ),
        *("--stars", "--beneath", "interval", "--level", "0.9", "--format", format),
    )
    expected = lw.compare(
        Small=lw.load("keep.json"),
        full=lw.load("full.json"),
        keep=["bs(z, df=4)", "x", "Intercept"],
        labels={"bs(z, df=4)": "Age, in years", "x": "Dose"},
        digits=0,
        stars=True,
        beneath="interval",
        level=0.9,
    )
    assert shown == expected.text(format) + "\n" and "Age, in years" in shown


def test_compare_writes_files(run):
    assert not run("compare", "keep.json", "full.json", "-o", "table.xlsx")
    cells = (
        CalamineWorkbook.from_path("table.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert cells[0] == ["", "keep", "full"]
    run("compare", "keep.json", "--star-levels", "0.05,0.001", "-o", "table.md")
    assert "0.001." in Path("table.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "xlsx"], "-o table.xlsx"),
        (["--format", "latex", "-o", "table.xlsx"], "does not suit"),
        (["--format", "text", "-o", "keep.json"], "overwrite a model"),
        (["--labels", "Dose"], "NAME=TEXT"),
    ],
)
def test_compare_refuses(run, options, message):
    assert message in run("compare", "keep.json", *options, status=2)


def test_check_prints_the_table_or_json(run):
    expected = lw.load("full.json").check(DATA)
    assert run("check", "full.json", "data.parquet") == f"{expected}\n"
    found = json.loads(run("check", "full.json", "data.parquet", "--json"))
    assert [row["check"] for row in found] == [*expected.index]
    assert [row["statistic"] for row in found] == pytest.approx([*expected.statistic], rel=1e-12)
