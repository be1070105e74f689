"""The lasso's wrappers, and `positive`, beside scikit-learn's own."""

import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from leastwise import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
X, Y = exact.ordinary(rows=63, columns=8)
WIDE = exact.ordinary(rows=23, columns=40)
TIGHT = {"tol": 1e-14, "max_iter": 10**6}
CHOSEN = ["alpha_", "alphas_", "mse_path_"]


@pytest.mark.parametrize(
    ("name", "options", "rows", "attributes"),
    [
        ("Lasso", {"alpha": 0.2, **TIGHT}, (X, np.c_[Y, -Y]), []),
        ("Lasso", {"alpha": 0.2, **TIGHT}, (sparse.csc_array(X), Y), []),
        ("ElasticNet", {"alpha": 0.2, "positive": True, **TIGHT}, WIDE, []),
        ("LassoCV", TIGHT, (X, Y), CHOSEN),
        ("LassoCV", {"alphas": 9, "eps": 0.05, "cv": TimeSeriesSplit(3), **TIGHT}, WIDE, CHOSEN),
        ("LassoCV", {"alphas": 9, "cv": TimeSeriesSplit(3), "positive": True, **TIGHT}, (X, Y), CHOSEN),
        ("ElasticNetCV", {"l1_ratio": [0.2, 1], "alphas": 9, **TIGHT}, (X, Y), [*CHOSEN, "l1_ratio_"]),
        ("ElasticNetCV", {"alphas": [0.1, 1, 0.01], "fit_intercept": False, **TIGHT}, (X, Y), CHOSEN),
        ("LinearRegression", {"positive": True}, (X, np.c_[Y, -Y]), []),
        ("Ridge", {"positive": True, "alpha": np.array([1, 30]), "tol": 1e-12}, (X, np.c_[Y, -Y]), []),
    ],
)  # fmt: skip
def test_same_meaning_as_scikit_learn(name, options, rows, attributes):
    weights = np.linspace(0.5, 2, len(rows[1]))
    fit, peer = (getattr(m, name)(**options).fit(*rows, weights) for m in (ours, linear_model))
    tolerance = 1e-3 if name == "Ridge" else 1e-8  # Its L-BFGS stops early.
    for attribute in ["coef_", "intercept_", *attributes]:
        found, expected = getattr(fit, attribute), getattr(peer, attribute)
        assert_allclose(found, expected, rtol=1e-8, atol=tolerance, strict=np.ndim(expected) > 0)
    assert fit.predict(rows[0]).shape == peer.predict(rows[0]).shape


@parametrize_with_checks([ours.LinearRegression(positive=True), ours.Ridge(positive=True)])
def test_scikit_learns_own_checks_with_positive(estimator, check):
    check(estimator)
