import pickle

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw


def test_fit_is_immutable():
    fit = lw.ols(*exact.ordinary())
    with pytest.raises(AttributeError):
        fit.coef = 1
    for array in (fit.coef, fit.slopes, fit.se, fit.cov):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_fit_keeps_no_rows_and_can_be_pickled():
    X, y = exact.ordinary(rows=50_000)
    data = pd.DataFrame({"x": X[:, 0], "g": np.where(X[:, 1] > 1, "a", "b"), "y": y})
    fit = lw.ols("y ~ g * poly(x, 2)", data, weights=np.abs(y), cov_type="hc1")
    stored = pickle.dumps(fit)
    assert len(stored) < 10_000
    assert_array_equal(pickle.loads(stored).predict(data), fit.predict(data))


def test_table_states_its_conventions():
    data = {"x": [1, 2, 3, 4, np.nan, 6], "y": [1, 3, 2, 5, 4, 7]}
    text = str(lw.ols("y ~ 0 + x", data, cov_type="hc1"))
    for phrase in ("HC1", "t(4)", "uncentred", "1 row dropped", "x: 1"):
        assert phrase in text


def test_names_stay_text_in_a_terminal_and_a_page():
    name = "<script>\x1b[2J$a$"
    fit = lw.ols(pd.DataFrame({name: [1.0, 2, 4]}), [1, 3, 2])
    for shown in (fit, lw.compare(fit)):
        assert "\x1b" not in str(shown) and "<script>\\x1b" in str(shown)
        assert "<script>" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()


def test_terms_are_found_by_name():
    fit = lw.ols("y ~ x + I(x^2)", {"x": [0, 1, 2, 3], "y": [1, 2, 5, 10]})
    assert (fit["Intercept"], fit["x"], fit["I(x**2)"]) == (1, 0, 1)
    with pytest.raises(KeyError, match="Did you mean 'Intercept'"):
        fit["intercept"]


def test_update_reuses_the_named_options_and_leaves_the_old_fit():
    X, y = exact.ordinary()
    data = pd.DataFrame({"x": X[:, 0], "g": np.arange(200) % 3, "y": y, "sd": np.abs(X[:, 1]) + 1})
    first = lw.ols("y ~ x + C(g)", data[:50], sigma="sd")
    before = first.coef.copy()
    updated, whole = first.update(data[50:]), lw.ols("y ~ x + C(g)", data, sigma="sd")
    assert_allclose(
        [*updated.coef, *updated.se, updated.loglik], [*whole.coef, *whole.se, whole.loglik]
    )
    assert_array_equal(first.coef, before)
    assert_allclose(first.update(data[:0]).coef, before)


def test_update_refuses_what_it_cannot_do():
    X, y = exact.ordinary()
    for options, more, message in [
        ({"cov_type": "hc1"}, {}, "robust"),
        ({"weights": y**2}, {}, "weights="),
        ({}, {"sigma": 1.0}, "cannot be mixed"),
    ]:
        with pytest.raises(lw.InputError, match=message):
            lw.ols(X, y, **options).update(X, y, **more)


def test_predictions_keep_every_row():
    X, y = exact.ordinary()
    fit, new = lw.ols(X, y), X.copy()
    new[3, 1] = np.nan
    assert_allclose(fit.predict(new), fit.intercept + new @ fit.slopes)
    assert_allclose(fit.residuals(new, y), y - fit.predict(new))
    assert np.isnan(fit.interval(new)).any(axis=1).nonzero()[0].tolist() == [3]
    assert_array_equal(fit.predict(X[0]), fit.predict(X[:1]))
    assert fit.predict(X[:0]).shape == (0,) and fit.interval(X[:0]).shape == (0, 2)


def test_intercept_alone():
    y = np.array([1.0, 2, 6])
    for fit in (lw.ols("y ~ 1", {"y": y}), lw.ols(np.empty((3, 0)), y)):
        assert_allclose([*fit.coef, *fit.se, fit.r2], [3, np.sqrt(7 / 3), 0], atol=1e-15)
    assert lw.ols("y ~ 1", {"y": y}).predict({"z": [5, 6]}).tolist() == [3, 3]
