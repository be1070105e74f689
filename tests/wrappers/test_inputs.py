"""The wrappers take what scikit-learn's estimators take, and read it as they do."""

import inspect
import pickle
import re
import warnings

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone

import leastwise as lw
from leastwise import sklearn as ours
from leastwise.estimators.ols import LeastSquares
from leastwise.support import threads

X, Y = exact.ordinary()
SHARED = ["LinearRegression", "Ridge", "RidgeCV", "BayesianRidge", "QuantileRegressor"]
every_wrapper = pytest.mark.parametrize(
    "model", [getattr(ours, name)() for name in ours.__all__], ids=ours.__all__
)


def hidden(values):
    """The values, with -999 under a mask in row 3."""
    values = np.array(values)
    values.reshape(len(values), -1)[3, 0] = -999
    return np.ma.masked_equal(values, -999)


@every_wrapper
def test_a_masked_value_is_a_gap(model):
    fitted = clone(model).fit(X, Y)
    calls = [clone(model).fit, fitted.score]
    calls += [clone(model).partial_fit] if hasattr(model, "partial_fit") else []
    for rows in [
        (hidden(X), Y),
        (list(hidden(X)), Y),
        (hidden((100 * X).astype(int)), Y),
        (X, hidden(Y)),
        (X, Y, hidden(np.ones(len(Y)))),
    ]:
        for call in calls:
            with pytest.raises(ValueError, match=r"NaN|not finite") as refusal:
                call(*rows)
            assert "missing=" not in str(refusal.value)
    assert_allclose(clone(model).fit(np.ma.array(X), np.ma.array(Y)).coef_, fitted.coef_)


@every_wrapper
@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([1, 0], [0, 1]),
        ([0, 1], [1, 0]),
        (None, ["x1", "x0"]),
        (["1", "0"], [0, 1]),
        ([1, 0], None),
    ],
)
def test_columns_count_by_position_unless_both_have_names(model, fitted, given):
    def frame(names):
        return X[:, :2] if names is None else pd.DataFrame(X[:, :2], columns=names)

    expected, model = clone(model).fit(frame(None), Y), clone(model).fit(frame(fitted), Y)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(frame(given)), expected.predict(frame(None)))
    if isinstance(model, ours.LinearRegression):
        assert_allclose(model.partial_fit(frame(given), Y).coef_, expected.coef_)


@every_wrapper
@pytest.mark.parametrize("names", [["y", "Intercept"], ["a b", "log(x)"], ["x1", "x0"]])
def test_any_text_names_a_column(model, names):
    frame = pl.DataFrame(X[:, :2], schema=names)
    expected = clone(model).fit(X[:, :2], Y).predict(X[:, :2])
    assert_allclose(clone(model).fit(frame, Y).predict(frame), expected)


@every_wrapper
def test_edited_coefficients_are_used(model):
    model = clone(model).fit(frame := pd.DataFrame(X, columns=list("abcd")), Y)
    model.coef_[..., 0] = 0.0
    assert_allclose(model.predict(frame), X @ model.coef_.ravel() + model.intercept_)
    model.fit(frame, Y).intercept_ += 5
    copied = pickle.loads(pickle.dumps(model))
    assert_allclose(copied.predict(frame), model.result_.predict(frame) + 5)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_coefficients_may_be_set_without_a_fit(container):
    model = ours.LinearRegression()
    model.coef_, model.intercept_ = np.arange(8.0).reshape(2, 4), np.array([1.0, 2.0])
    assert_allclose(model.predict(container(X)), X @ model.coef_.T + [1, 2])


@pytest.mark.parametrize("name", SHARED)
def test_scikit_learns_parameters_are_accepted(name):
    parameters = getattr(linear_model, name)().get_params()
    parameters |= {"alpha": 0.01} if name == "QuantileRegressor" else {}
    parameters |= {"alphas": [0.01, 0.3, 1e4]} if name == "RidgeCV" else {}
    for option, value in {"n_jobs": -1, "copy_X": False, "random_state": 3}.items():
        parameters |= {option: value} if option in parameters else {}
    peer = getattr(linear_model, name)(**parameters).fit(X.copy(), Y)
    with warnings.catch_warnings(action="ignore", category=lw.FitWarning):
        model = getattr(ours, name)(**parameters).fit(X, Y)
    assert_allclose(model.coef_, peer.coef_, rtol=1e-3 if name == "BayesianRidge" else 1e-8)


@pytest.mark.parametrize(
    "model",
    [
        ours.BayesianRidge(lambda_1=5.0),
    ],
)
def test_a_parameter_that_would_change_the_answer_is_never_ignored(model):
    with pytest.raises(lw.InputError, match="is not supported"):
        model.fit(X, Y)


def test_n_jobs_limits_the_threads(monkeypatch):
    seen, solve, usual = [], LeastSquares.solve, threads.thread_count()
    monkeypatch.setattr(
        LeastSquares, "solve", lambda *both: seen.append(threads.thread_count()) or solve(*both)
    )
    ours.LinearRegression(n_jobs=1).fit(X, Y)
    assert seen == [1] and threads.thread_count() == usual


@every_wrapper
def test_warnings_name_only_options_that_the_wrapper_has(model):
    model = ours.RidgeCV([1e5, 1e6]) if isinstance(model, ours.RidgeCV) else clone(model)
    noise, messages = np.random.default_rng(2).normal(size=len(Y)), []
    for rows in [(np.c_[X, X[:, 0]], Y), (X, X[:, 0]), (X, noise)]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                model.fit(*rows)
            except lw.InputError as error:
                messages.append(str(error))
        messages += [str(warning.message) for warning in caught]
    for message in messages:
        named = set(re.findall(r"\w+(?==|`)", message.partition("lw.")[0]))
        assert named <= inspect.signature(type(model)).parameters.keys(), message


@pytest.mark.parametrize("wrapper", [ours.LinearRegression, ours.QuantileRegressor])
def test_the_advice_on_collinear_columns_works(wrapper):
    doubled = np.c_[X, X[:, 0]]
    with pytest.warns(lw.FitWarning, match="collinear='drop'"):
        wrapper().fit(doubled, Y)
    model, expected = wrapper(collinear="drop").fit(doubled, Y), wrapper().fit(X, Y)
    assert_allclose(model.coef_, [*expected.coef_, 0])
    assert_allclose(model.predict(doubled), expected.predict(X))


@pytest.mark.parametrize("total", [1e-6, 1, 2, 5])
@pytest.mark.parametrize("intercept", [True, False])
def test_bayes_takes_shares_relative_to_their_mean(total, intercept):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    weights /= weights.mean()
    shares = weights * (0.99 * total if total > 1 else total) / len(Y)
    peer = linear_model.BayesianRidge(fit_intercept=intercept).fit(X, Y, weights)
    model = ours.BayesianRidge(fit_intercept=intercept).fit(X, Y, shares)
    expected = peer.predict(X, return_std=True)
    assert_allclose(model.predict(X, return_std=True), expected, rtol=0.02, atol=1e-2)
    assert_allclose(model.alpha_, peer.alpha_, rtol=0.01)
    batched = clone(model).partial_fit(X[:50], Y[:50], shares[:50])
    assert_allclose(batched.partial_fit(X[50:], Y[50:], shares[50:]).coef_, model.coef_)
