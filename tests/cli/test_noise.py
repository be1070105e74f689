import json

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from problems import firm_years

import leastwise as lw


def test_robust_names_its_rows_and_diagnose_gives_their_weights(shell):
    data = firm_years().reset_index(drop=True)
    data.loc[4, "y"] = 9999
    data.to_csv("rows.csv", index=False)
    flags = "--json --save m.json --plot w.png --plot-kind weights"
    record, fit = (
        json.loads(shell("robust", "y ~ x", "rows.csv", *flags.split())),
        lw.robust("y ~ x", data),
    )
    assert_allclose(record["coef"], fit.coef)
    assert "(counting from 0): 4" in record["notes"][-1]
    shell("diagnose", "m.json", "rows.csv", "-o", "out.csv")
    assert_allclose(pd.read_csv("out.csv").row_weight, fit.row_weights(data), atol=1e-12)


def test_correlated_noise(shell):
    data = firm_years()
    data.to_csv("rows.csv", index=False)
    found = shell(
        "ols", "y ~ x", "rows.csv", *["--ar", "1", "--time", "year", "--panel", "firm", "--json"]
    )
    assert_allclose(
        json.loads(found)["rho"], lw.ols("y ~ x", data, ar=1, time="year", panel="firm").rho
    )
    matrix = np.eye(len(data)) + 0.5
    np.savetxt("noise.csv", matrix, delimiter=",")
    np.save("noise.npy", matrix)
    for file in ("noise.csv", "noise.npy"):
        found = shell("ols", "y ~ x", "rows.csv", "--noise-cov", file, "--json")
        assert_allclose(json.loads(found)["se"], lw.ols("y ~ x", data, noise_cov=matrix).se)
    assert "no header" in shell("ols", "y ~ x", "rows.csv", "--noise-cov", "rows.csv", status=2)
