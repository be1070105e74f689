import inspect
import io
import json
import subprocess
import sys
from pathlib import Path

import exact
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet

import leastwise as lw
from leastwise.cli import app
from leastwise.support.registry import ESTIMATORS

X, Y = exact.ordinary(rows=50, columns=2)
DATA = pd.DataFrame(
    {"id": [f"{n:03d}" for n in range(50)], "x": X[:, 0], "z": X[:, 1], "y": Y, "sd": 1 + Y**2 / 50}
)


@pytest.fixture
def run(run):
    DATA.to_csv("data.csv", index=False)
    return run


@pytest.mark.parametrize(
    ("estimator", "flags", "options"),
    [
        (
            "ols",
            "--cov-type hac --lags 2 --weights sd",
            {"cov_type": "hac", "lags": 2, "weights": "sd"},
        ),
        ("ols", "--sigma 0.5 --no-intercept", {"sigma": 0.5, "intercept": False}),
        (
            "ridge",
            "--alpha 0,1,1e9 --folds 5 --seed 3 --standardize",
            {"alpha": [0, 1, 1e9], "folds": 5, "seed": 3, "standardize": True},
        ),
        ("pcr", "--k 1-2 --rule 1se", {"k": [1, 2], "rule": "1se"}),
        (
            "bayes",
            "--prior-mean x=2 --prior-sd x=0.1,z=3",
            {"prior": lw.Prior({"x": 2}, sd={"x": 0.1, "z": 3})},
        ),
        (
            "tls",
            "--sigma-x x=sd,z=0.1 --sigma-y 1",
            {"sigma_x": {"x": "sd", "z": 0.1}, "sigma_y": 1},
        ),
        ("lad", "", {}),
        ("quantile", "-q 0.9", {"q": 0.9}),
    ],
)
def test_json_holds_the_librarys_fit(run, estimator, flags, options):
    status, out, _ = run(estimator, "y ~ x + z", "data.csv", "--json", *flags.split())
    record, fit = (
        json.loads(out, parse_constant=pytest.fail),
        getattr(lw, estimator)("y ~ x + z", DATA, **options),
    )
    assert status == 0 and record["names"] == fit.names
    assert_allclose(
        np.array([*record["coef"], *record["se"], record["r2"]], float),
        [*fit.coef, *fit.se, fit.r2],
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_library_option_is_offered(estimator):
    offered = {p.name for p in app.build().commands[estimator].params}
    # At the shell, these are said by the files, --no-intercept, and the formula's parts after |.
    said_otherwise = {"X", "y", "data", "intercept", "absorb", "endogenous", "instruments"}
    assert set(inspect.signature(getattr(lw, estimator)).parameters) - offered <= said_otherwise


def test_every_command_has_an_example(run):
    for command in app.build().commands:
        assert f"Example: leastwise {command}" in run(command, "--help").out


def test_predict_keeps_rows_and_columns_and_text_stays_text(run):
    run("ols", "y ~ x", "data.csv", "--save", "m.json")
    Path("new.csv").write_text("id;X\n007;-1,5\n=SUM(A1);\n")
    out = run("predict", "m.json", "new.csv", "--interval", "confidence").out
    table = pd.read_csv(io.StringIO(out), sep=";", decimal=",", dtype={"id": str})
    fit, new = lw.load("m.json"), {"x": [-1.5, np.nan]}
    assert table.id.tolist() == ["007", "'=SUM(A1)"]
    assert_allclose(
        table[["X", "prediction", "low", "high"]],
        np.c_[new["x"], fit.predict(new), fit.interval(new, "confidence")],
    )
    run("predict", "m.json", "data.csv", "data.csv", "-o", "out.parquet")
    assert_allclose(pd.read_parquet("out.parquet").prediction, np.tile(fit.predict(DATA), 2))


def test_update_show_invert_and_compare(run):
    DATA.assign(y=Y + 9 * DATA.x).to_csv("data.csv", index=False)
    run("ols", "y ~ x", "data.csv", "--save", "a_1.json")
    assert run("update", "a_1.json", "data.csv", "--save", "b&c.json").status == 0
    assert json.loads(run("show", "b&c.json", "--json").out)["nobs"] == 100
    inverted = json.loads(run("invert", "a_1.json", "-2", "3", "--json").out)
    assert_allclose(
        [inverted[name] for name in ("x", "low", "high")], lw.load("a_1.json").invert([-2, 3])
    )
    assert r"a\_1 & b\&c" in run("compare", "a_1.json", "b&c.json", "--format", "latex").out
    assert r"| a\_1 | b\&c |" in run("compare", "a_1.json", "b&c.json", "--format", "markdown").out


def test_invert_works_in_the_columns_own_units(run):
    c = np.geomspace(5, 1000, 12)
    pd.DataFrame({"c": c, "s": 2 * c**0.99 + np.sin(c) / 99}).to_csv("data.csv", index=False)
    run("ols", "log(s) ~ log(c)", "data.csv", "--save", "line.json")
    found = json.loads(run("invert", "line.json", "500", "--json").out)
    assert_allclose([found["low"], found["x"], found["high"]], 250 ** (1 / 0.99), rtol=0.01)
    assert "log" not in run("invert", "line.json", "500").out
    run("ols", "s ~ sqrt(c)", "data.csv", "--save", "line.json")
    assert "x is NaN" in run("invert", "line.json", "-9000").err


def test_posterior_plot_and_report(run):
    run("bayes", "y ~ x", "data.csv", "--sigma", "1", "--prior-sd", "inf", "--save", "m.json")
    outcome = run(
        "bayes",
        "y ~ x",
        "data.csv",
        "--sigma",
        "1",
        "--prior",
        "m.json",
        "--json",
        "--plot",
        "p.png",
        "--report",
        "r.html",
    )
    assert_allclose(json.loads(outcome.out)["se"], lw.load("m.json").se / np.sqrt(2))
    assert (
        Path("p.png").read_bytes().startswith(b"\x89PNG")
        and "Intercept" in Path("r.html").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ols", "y ~ sdd", "data.csv"], "Did you mean 'sd'"),
        (["ols", "y ~ x", "absent.csv"], "No file matches"),
        (["ols", "data.csv", "y ~ x"], "formula comes first"),
        (["ols", "y ~ x", "data.csv", "--save", "data.csv"], "overwrite"),
        (["ols", "y ~ x", "data.csv", "--save", "no/m.json"], "folder"),
        (["ols", "y ~ x", "data.csv", "--plot", "p.doc"], "suffix"),
        (["ridge", "y ~ x", "data.csv", "--alpha", "big"], "alpha"),
        (["show", "data.csv"], "data.csv"),
    ],
)
def test_bad_input_exits_with_one_message(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_predictions_do_not_replace_their_input(run):
    run("ols", "y ~ x", "data.csv", "--save", "m.json")
    before = Path("data.csv").read_bytes()
    assert "overwrite an input" in run("predict", "m.json", "data.csv", "-o", "data.csv").err
    assert Path("data.csv").read_bytes() == before


def test_no_output_overwrites_the_model(run):
    run("ols", "y ~ x", "data.csv", "--save", "m.json")
    assert run("show", "m.json", "--report", "m.json").status == 2 and lw.load("m.json").nobs == 50


def test_failed_run_leaves_the_output_as_it_was(run):
    run("ols", "y ~ x", "data.csv", "--save", "m.json")
    Path("out.csv").write_text("earlier")
    Path("bad.csv").write_text("id,x,z,y,sd\n1,oops,1,1,1\n")
    assert run("predict", "m.json", "data.csv", "bad.csv", "-o", "out.csv").status == 2
    assert Path("out.csv").read_text() == "earlier" and len(list(Path().iterdir())) == 4


def test_installed_command_reads_a_pipe_and_keeps_notes_apart():
    command = [Path(sys.executable).with_name("leastwise"), "ols", "y ~ x"]
    result = subprocess.run(
        command, input="x,y\n1,3\n2,5\n3,7\n4,\n", capture_output=True, text=True
    )
    assert "Least squares" in result.stdout and "dropped" not in result.stdout
    assert "1 row dropped" in result.stderr


def test_help_loads_no_numerical_library():
    code = "import sys, leastwise.cli.app; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_repeated_option_is_refused(run):
    outcome = run("bayes", "y ~ x + z", "data.csv", "--prior-sd", "x=1", "--prior-sd", "z=2")
    assert outcome.status == 2
    assert "--prior-sd is given 2 times. Join the values with commas." in outcome.err


def test_hypotheses_are_tested(run):
    expected, arguments = lw.ols("y ~ x + z", DATA).test("x = 1"), ("ols", "y ~ x + z", "data.csv")
    assert f"Test of x = 1: {expected}" in run(*arguments, "--test", "x = 1", "--test", "z").out
    tests = json.loads(run(*arguments, "--test", "x = 1", "--json").out)["tests"]
    assert_allclose(tests["x = 1"]["pvalue"], expected.pvalue)


def test_predict_from_one_category_whose_level_is_na(run):
    Path("regions.csv").write_text("g,y\nEU,1\nNA,4\nEU,3\nNA,6\n")
    run("ols", "y ~ g", "regions.csv", "--na", "", "--save", "model.json")
    rows = pd.read_csv(io.StringIO(run("predict", "model.json", "regions.csv").out))
    assert_allclose(rows.prediction, [2, 5, 2, 5])


def test_predict_copies_columns_that_share_a_name(run):
    run("ols", "y ~ x", "data.csv", "--save", "model.json")
    parquet.write_table(pa.table([[1.0], [2], [3]], names=["x", "a", "a"]), "twice.parquet")
    assert run("predict", "model.json", "twice.parquet").out.startswith(
        "x,a,a,prediction\n1.0,2,3,"
    )
