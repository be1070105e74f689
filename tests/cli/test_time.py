import json

import pandas as pd
from numpy.testing import assert_allclose
from problems import firm_years

import leastwise as lw


def test_lags_reach_across_files(run):
    data, formula = firm_years().sample(frac=1, random_state=0), "y ~ lag(x) + diff(z)"
    data[:70].to_csv("a.csv", index=False)
    data[70:].to_csv("b.csv", index=False)
    expected = lw.ols(formula, data, time="year", panel="firm", cov_type="hac")
    flags = "--time year --panel firm --cov-type hac --json --save m.json --report m.html"
    status, out, _ = run("ols", formula, "a.csv", "b.csv", *flags.split())
    assert status == 0 and "Driscoll-Kraay" in json.loads(out)["covariance"]
    assert_allclose(lw.load("m.json").se, expected.se)
    run("predict", "m.json", "a.csv", "b.csv", "--interval", "prediction", "-o", "out.csv")
    assert_allclose(pd.read_csv("out.csv")[["low", "high"]], expected.interval(data))
