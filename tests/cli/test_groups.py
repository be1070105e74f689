"""--by and --window at the shell."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

RANDOM = np.random.default_rng(2)
DATA = pd.DataFrame(RANDOM.normal(size=(120, 2)).round(3), columns=["x", "y"]).assign(
    g=np.tile(["=a", "b", "c"], 40),
    k=np.arange(120) // 60,
    day=pd.date_range("2025-01-01", periods=120),
)
READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}


@pytest.fixture(autouse=True)
def rows(outcome_of):
    DATA.to_csv("rows.csv", index=False)


@pytest.mark.parametrize("suffix", READERS)
def test_groups_are_written_as_a_tidy_table(shell, suffix):
    printed = shell(
        "lad", "y ~ x", "rows.csv", "--by", "g,k", "-o", f"out.{suffix}", "--level", "0.9"
    )
    options = {"engine": "calamine"} if suffix == "xlsx" else {}
    table, fits = READERS[suffix](f"out.{suffix}", **options), lw.lad("y ~ x", DATA, by=["g", "k"])
    assert "6 fits by g, k" in printed and table.g[0] == ("'=a" if suffix == "csv" else "=a")
    expected = fits.table(0.9)
    assert list(table) == ["g", "k", "term", *expected, "r2", "nobs", "reason"]
    assert_allclose(table[expected.columns], expected, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"by": "g"}, {"window": 20}, {"by": "g", "window": "30d", "time": "day", "min_rows": 5}],
)
def test_json_files_plots_and_predictions(shell, options):
    fits = lw.ols("y ~ x", DATA, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    outputs = ["--save", "fits.json", "--plot", "fits.svg", "-o", "out.csv", "--json"]
    record = json.loads(shell("ols", "y ~ x", "rows.csv", *flags, *outputs))
    assert_allclose(np.array(record["se"], float), fits.se, rtol=1e-9)
    assert_allclose(pd.read_csv("out.csv").coef, fits.coef.ravel(), rtol=1e-9)
    shell("predict", "fits.json", "rows.csv", "-o", "new.csv")
    assert_allclose(pd.read_csv("new.csv").prediction, fits.predict(DATA), rtol=1e-9)


def test_one_fit_can_be_written_too(shell):
    shell("ols", "y ~ x", "rows.csv", "-o", "out.csv")
    assert_allclose(pd.read_csv("out.csv", index_col="term"), lw.ols("y ~ x", DATA).table())


def test_what_needs_one_fit_is_refused(shell):
    fit = "ols", "y ~ x", "rows.csv", "--by", "g"
    assert "one fit" in shell(*fit, "--test", "x = 0", status=2)
    assert "one fit" in shell(*fit, "--report", "page.html", status=2)
    shell(*fit, "--save", "fits.json")
    assert "one fit" in shell(
        "predict", "fits.json", "rows.csv", "--interval", "confidence", status=2
    )
    assert "several fits" in shell("check", "fits.json", "rows.csv", status=2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_time_called_t_is_not_the_statistic(shell, suffix):
    DATA.assign(t=np.arange(120)).to_csv("rows.csv", index=False)
    shell("ols", "y ~ x", "rows.csv", "--window=9", "--time=t", "-o", f"out.{suffix}")
    assert list(READERS[suffix](f"out.{suffix}"))[:6] == ["t_key", "row", "term", "coef", "se", "t"]
