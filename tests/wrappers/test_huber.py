"""HuberRegressor minimises scikit-learn's objective."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import leastwise as lw
from leastwise.sklearn import HuberRegressor


def objective(model, X, y, weights):
    sizes, cutoff = np.abs(y - model.predict(X)), model.epsilon * model.scale_
    near = np.minimum(sizes, cutoff)
    losses = model.scale_ + near**2 / (model.scale_ or 1) + 2 * model.epsilon * (sizes - near)
    return weights @ losses + model.alpha * model.coef_ @ model.coef_


@pytest.mark.parametrize("options", [{}, {"alpha": 30, "epsilon": 2}, {"fit_intercept": False}])
def test_same_attributes_as_scikit_learn(options):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(200, 4)), random.random(200)
    y = 1 + X.sum(axis=1) + random.standard_t(2, 200)
    ours = HuberRegressor(**options).fit(X, y, weights)
    peer = linear_model.HuberRegressor(**options).fit(X, y, weights)
    for name in ("coef_", "intercept_", "scale_"):
        assert_allclose(getattr(ours, name), getattr(peer, name), rtol=1e-4)
    assert_array_equal(ours.outliers_, peer.outliers_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(24))
def test_never_above_scikit_learn_on_wide_tied_or_exact_data(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.choice([5, 12, 60]), random.choice([1, 4, 20])
    X, weights = random.normal(size=(rows, columns)), random.random(rows)
    y = X[:, 0] + random.standard_t(2, rows)
    X, y = (np.round(X), np.round(y)) if seed % 2 else (X, y)
    options = {"alpha": random.choice([0, 1e-4, 100]), "epsilon": random.choice([1, 1.35, 3])}
    ours, peer = (
        objective(model(**options).fit(X, y, weights), X, y, weights)
        for model in (HuberRegressor, linear_model.HuberRegressor)
    )
    assert ours <= peer + 1e-9 * (1 + peer)


def test_bad_parameters_are_refused():
    for options in ({"epsilon": 0.5}, {"alpha": -1}, {"alpha": "small"}):
        with pytest.raises(lw.InputError, match=next(iter(options))):
            HuberRegressor(**options).fit(np.eye(3), np.arange(3.0))
