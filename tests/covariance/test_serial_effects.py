import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("options", [{}, {"lags": 2}, {"lags": 2, "time": "year", "panel": "firm"}])
def test_hac_with_fixed_effects_equals_that_with_dummies(options):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["y", "a", "b"])
    data["year"], data["firm"] = np.divmod(np.arange(200), 10)
    absorbed, dummies = (
        lw.ols(f"y ~ a + b {effect}", data, cov_type="hac", **options)
        for effect in ("| firm", "+ C(firm)")
    )
    assert_allclose(absorbed.se, dummies.table().se[["a", "b"]], rtol=1e-9)


@pytest.mark.parametrize(
    ("effects", "terms"),
    [("firm + year", "C(firm) + C(year)"), ("firm[year]", "C(firm) * year")],
)
def test_cosines_allow_for_the_effects_as_for_dummies(effects, terms):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 2)), columns=["y", "w"])
    data["firm"], data["year"] = np.divmod(np.arange(240), 40)
    data = data.assign(law=(data.firm < 3) & (data.year >= 30)).sample(225, random_state=0)
    options = {"cov_type": "hac", "time": "year", "weights": "exp(w / 3)"}
    absorbed, dummies = (
        lw.ols(f"y ~ law {rest}", data, **options).table().loc["law"]
        for rest in (f"| {effects}", f"+ {terms}")
    )
    assert_allclose(absorbed.se, dummies.se, rtol=1e-9)
    assert 0.7 < absorbed.df / dummies.df < 1.1  # The levels are taken to be spread evenly in time.
