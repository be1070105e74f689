"""Several quantiles, and their errors, at the shell."""

import io
import json
from pathlib import Path

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

X, Y = exact.ordinary(rows=80, columns=1)
DATA = pd.DataFrame({"x": X[:, 0], "y": Y, "g": np.arange(80) % 10})
FIT = "quantile y~x data.csv --q 0.1,0.5,0.9"


@pytest.fixture
def run(run):
    DATA.to_csv("data.csv", index=False)
    return lambda command: run(*command.split())


def test_several_quantiles_are_printed_saved_drawn_and_used(run):
    fits = lw.quantile("y ~ x", DATA, q=[0.1, 0.5, 0.9])
    printed = run(f"{FIT} --save m.json --plot m.png --test x=0").out
    assert "Quantile 0.9" in printed and printed.count("Test of") == 3 and Path("m.png").exists()
    record = json.loads(run("show m.json --json").out)
    assert record["keys"] == [0.1, 0.5, 0.9]
    assert_allclose([own["se"] for own in record["fits"]], fits.se, rtol=1e-9)
    predicted = pd.read_csv(io.StringIO(run("predict m.json data.csv").out))
    assert_allclose(predicted["prediction_q0.9"], fits[0.9].predict(DATA), rtol=1e-9)
    assert "m, q=0.5" in run("compare m.json").out


def test_the_bootstrap_takes_a_seed_and_clusters(run):
    record = json.loads(
        run("lad y~x data.csv --cov-type bootstrap --seed 2 --cluster g --json").out
    )
    expected = lw.lad("y ~ x", DATA, cov_type="bootstrap", seed=2, cluster="g")
    assert_allclose(record["se"], expected.se, rtol=1e-9)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("update m.json data.csv", "holds several fits"),
        ("anova m.json", "holds several fits"),
        ("show m.json --report m.html", "for one fit"),
        ("quantile y~x data.csv -q 0.1,high", "between 0 and 1"),
    ],
)
def test_what_needs_one_fit_says_so(run, command, message):
    run(f"{FIT} --save m.json")
    status, out, err = run(command)
    assert (status, out) == (2, "") and message in err
