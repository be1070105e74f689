"""Fixed effects at the shell."""

import io
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import panel

import leastwise as lw

FORMULA = "y ~ x | name + state:year + worker[t]"


@pytest.fixture
def data(tmp_path):
    (rows := panel()).to_csv(tmp_path / "panel.csv", index=False)
    return rows


def test_fit_save_predict_and_compare(shell, data):
    options = "--cluster", "state", "--cov-type", "cr1", "--save", "model.json"
    found = json.loads(shell("ols", FORMULA, "panel.csv", *options, "--json"))
    fit = lw.ols(FORMULA, data, cluster="state", cov_type="cr1")
    assert_allclose([*found["coef"], *found["se"]], [*fit.coef, *fit.se], rtol=1e-10)
    assert found["effects"]["state:year"] == 42 and found["r2_within"] == pytest.approx(
        fit.r2_within
    )
    predicted = pd.read_csv(io.StringIO(shell("predict", "model.json", "panel.csv")))
    assert_allclose(predicted.prediction, fit.predict(data), atol=1e-9)
    assert "worker[t] effects" in shell("compare", "model.json")
    assert "not offered" in shell("update", "model.json", "panel.csv", status=2)


def test_the_residuals_that_are_drawn_are_those_after_the_effects(shell, data, tmp_path):
    shell("ols", FORMULA, "panel.csv", "--report", "report.html")
    assert "Residual diagnostics" in (tmp_path / "report.html").read_text()
    fit = lw.ols(data[["x"]].to_numpy(), data.y, absorb=data.firm)
    rows = data[["x"]].to_numpy(), data.y
    drawn = fit.plot(*rows, absorb=data.firm, kind="residuals").axes[0].collections[0].get_offsets()
    residuals = pd.Series(fit.residuals(*rows, absorb=data.firm)).dropna()
    assert_allclose(sorted(drawn[:, 1]), sorted(residuals), atol=1e-12)
