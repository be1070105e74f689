"""Two-stage least squares at the shell."""

import json
from pathlib import Path

from numpy.testing import assert_allclose

import leastwise as lw

FILE = str(Path(__file__).parents[2] / "examples" / "drinks.csv")
FORMULA = "log(sales) ~ log(income) | region + year | log(price) ~ tax + log(freight)"


def test_a_model_is_fitted_saved_checked_and_compared(shell):
    fit = lw.iv(FORMULA, FILE, cluster="region")
    found = json.loads(
        shell("iv", FORMULA, FILE, "--cluster", "region", "--json", "--save", "m.json")
    )
    assert_allclose([found["coef"], found["se"]], [fit.coef, fit.se], rtol=1e-12)
    assert_allclose(found["first_stage_f"], fit.first_stage_f, rtol=1e-12)
    assert found["formula"] == FORMULA
    assert shell("check", "m.json", FILE).strip() == str(fit.check(FILE))
    assert "First-stage F" in shell("compare", "m.json")
    assert len(shell("predict", "m.json", FILE).splitlines()) == 721
    assert "Use iv" in shell("ols", FORMULA, FILE, status=2)


def test_weak_instruments_are_said_to_be_so(run):
    outcome = run("iv", "sales ~ 1 | price ~ I(year % 2)", FILE, "--test", "price = 0")
    assert not outcome.status and "-inf" in outcome.out and "too weak" in outcome.err
