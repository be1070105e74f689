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
