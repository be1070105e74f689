import pickle

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import leastwise as lw
from leastwise import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
every_wrapper = pytest.mark.parametrize(
    "model",
    [
        ours.LinearRegression(),
        ours.LinearRegression(fit_intercept=False),
        ours.LinearRegression(positive=True),
        ours.Ridge(3),
        ours.Lasso(0.05),
        ours.ElasticNet(0.05),
        ours.BayesianRidge(),
        ours.PCR(5),
        ours.TotalLeastSquares(),
        ours.TotalLeastSquares(sigma_x=np.linspace(0.1, 0.2, 40), sigma_y=1.0, relative=True),
    ],
    ids=lambda model: type(model).__name__,
)
X, Y = exact.ordinary(rows=400, columns=40)
WEIGHTS = np.where(np.arange(400) % 11 == 3, 0.0, np.linspace(0.5, 2, 400))


def in_batches(model, size, X, *others):
    for start in range(0, len(others[0]), size):
        model.partial_fit(*(part[start : start + size] for part in (X, *others)))
    return model


@every_wrapper
@pytest.mark.parametrize("size", [7, 40, 130])
def test_batches_of_any_size_equal_one_fit(model, size):
    batched = in_batches(clone(model), size, X[:200], Y[:200], WEIGHTS[:200])
    batched = pickle.loads(pickle.dumps(batched))
    half = clone(model).fit(X[:200], Y[:200], WEIGHTS[:200])
    assert_allclose(batched.predict(X), half.predict(X), rtol=1e-9)
    in_batches(batched, size, X[200:], Y[200:], WEIGHTS[200:])
    whole = clone(model).fit(X, Y, WEIGHTS)
    assert_allclose(batched.coef_, whole.coef_, rtol=1e-9, atol=1e-12)
    assert vars(batched).keys() == vars(whole).keys()
    assert batched.result_.nobs == pytest.approx(whole.result_.nobs)


@every_wrapper
def test_a_bad_batch_is_refused_at_once_and_leaves_no_trace(model):
    batched, buffer = clone(model), np.empty((25, 40))
    for start in range(0, 100, 25):
        buffer[:], y = X[start : start + 25], Y[start : start + 25]
        gap = np.where(np.arange(25) == 9, np.nan, 1.0)
        for bad in [(buffer * gap[:, None], y), (buffer, y * gap), (buffer, y, -np.ones(25))]:
            with pytest.raises(ValueError, match=r"NaN|missing|negative"):
                batched.partial_fit(*bad)
        batched.partial_fit(buffer, y)
    with pytest.raises(ValueError, match="39 features"):
        batched.partial_fit(buffer[:, 1:], y)
    with pytest.raises(lw.InputError, match="limits of float64"):
        batched.partial_fit(buffer, y, np.full(25, 1e200))
    assert_array_equal(batched.coef_, in_batches(clone(model), 25, X[:100], Y[:100]).coef_)


def test_a_bad_parameter_is_refused_with_the_first_batch():
    for model in ours.Ridge(-1), ours.PCR(41), ours.TotalLeastSquares(sigma_x=1.0):
        with pytest.raises(lw.InputError):
            model.partial_fit(X[:5], Y[:5])


@pytest.mark.parametrize("unit", [1e-170, 1.0, 1e170])
def test_batches_keep_their_digits_in_any_units_and_offsets(unit):
    near = np.c_[X[:, :-2] + 1e9, X[:, -2], X[:, -2] + 1e-4 * X[:, -1]]
    near *= np.where(np.arange(40) % 2, unit, 1.0)
    targets = np.c_[Y, np.sin(Y)]
    batched = in_batches(ours.LinearRegression(), 9, near, targets).result_
    whole = lw.ols(near, targets)
    assert_allclose(batched.coef / whole.se, whole.coef / whole.se, rtol=1e-10, atol=1e-9)
    assert_allclose(batched.se, whole.se, rtol=1e-9)


@pytest.mark.parametrize("container", [sparse.csr_array, lambda X: pd.DataFrame(X).add_prefix("c")])
def test_batches_may_be_frames_or_sparse_and_collinear(container):
    table = container(np.c_[X, X[:, 0], np.ones(400)])
    batched, whole = in_batches(ours.LinearRegression(), 30, table, Y), ours.LinearRegression()
    assert_allclose(batched.coef_, whole.fit(table, Y).coef_, atol=1e-10)
    assert (batched.rank_, batched.result_.names) == (40, whole.result_.names)


def test_what_is_kept_does_not_grow_with_the_batches():
    model = ours.Ridge()
    for start in range(0, 400, 4):
        model.partial_fit(X[start : start + 4], Y[start : start + 4])
        assert sum(map(len, model._unsolved.stack.waiting)) < 40


def test_fit_forgets_the_batches_and_an_edit_outlasts_the_solve():
    model = in_batches(ours.Ridge(), 50, X, -Y).fit(X[:200], Y[:200]).partial_fit(X[200:], Y[200:])
    model.intercept_ = 7.0
    assert_allclose(model.predict(X), X @ ours.Ridge().fit(X, Y).coef_ + 7)
