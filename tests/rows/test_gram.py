import exact
import numpy as np
import pytest
from containers import in_pieces
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize("unit", [1, 1e200])
@pytest.mark.parametrize("constant", [False, True])
def test_a_column_that_varies_only_between_blocks_is_not_constant(constant, unit):
    X, y = exact.ordinary(rows=32, columns=2)
    X = np.c_[np.arange(32) // 8 * unit, X]
    with in_pieces(8):
        fit = lw.pcr(np.c_[X, np.ones((32, int(constant)))], y, k=3, standardize=True)
        plain = lw.ols(np.c_[X, np.ones((32, int(constant)))], y)
    expected = exact.least_squares(X, y)[0]
    assert_allclose([fit.coef[:4], plain.coef[:4]], [expected, expected], rtol=1e-10)
