"""A list of quantiles gives `Fits`, each of which is the fit that its quantile gives alone."""

import json
import pickle

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.estimators.quantile import search
from leastwise.results.storage.files import checksum

X, Y = exact.ordinary(rows=200, columns=2)
ROW = np.arange(200)
DATA = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": Y, "g": ROW % 20, "w": 1 + ROW % 3})
SHARES = [0.9, 0.1, 0.5]


def assert_as_alone(fits, call):
    for q, fit in zip(fits.keys, fits, strict=True):
        alone = call(q)
        assert (fit.q, fit.spec, fit.notes) == (alone.q, alone.spec, alone.notes)
        assert_allclose([fit.r2, *fit.se], [alone.r2, *alone.se], rtol=1e-8)
        assert_allclose(fit.coef, alone.coef, rtol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"counts": "w"}, {"cluster": "g"}, {"cov_type": "bootstrap", "seed": 3}],
)
def test_each_is_the_fit_alone(options):
    fits = lw.quantile("y ~ x + z", DATA, q=SHARES, **options)
    assert fits.keys.tolist() == SHARES
    assert_as_alone(fits, lambda q: lw.quantile("y ~ x + z", DATA, q=q, **options))


@pytest.mark.parametrize("kind", ["plain", "two humps", "ties", "rare dummy"])
def test_large_data_gives_the_same_optima_from_its_neighbours(kind, monkeypatch):
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(100_001, 4)), random.standard_t(3, 100_001)
    if kind == "rare dummy":
        X[:, 0] = np.arange(len(X)) < 51
    y = X.sum(axis=1) + noise + (kind == "two humps") * 100 * (random.random(len(X)) < 0.33)
    X, y = (np.round(X), np.round(y)) if kind == "ties" else (X, y)
    scans, thinned = [], search.thinned
    monkeypatch.setattr(search, "thinned", lambda *given: scans.append(1) or thinned(*given))
    fits = lw.quantile(X, y, q=np.arange(1, 20) / 20)
    together = len(scans)
    assert_as_alone(fits, lambda q: lw.quantile(X, y, q=q))
    assert kind != "plain" or together < 0.8 * (len(scans) - together)


def test_rows_that_can_be_read_only_once_and_dask():
    expected = lw.quantile("y ~ x", DATA, q=SHARES)
    for data in (iter([DATA[:90], DATA[90:]]), dd.from_pandas(DATA, npartitions=3)):
        assert_allclose(lw.quantile("y ~ x", data, q=SHARES).se, expected.se, rtol=1e-9)


def test_arrays_table_and_predictions():
    fits = lw.quantile("y ~ x", DATA, q=np.arange(0.05, 0.2, 0.05)[:3])
    one = fits[0.15]
    assert len(fits) == 3 and 0.1 in fits and fits.names == one.names
    assert_array_equal([fits.coef[2], fits.se[2]], [one.coef, one.se])
    assert_array_equal(fits.confint(0.9)[2], one.confint(0.9))
    assert_array_equal(fits.predict(DATA)[:, 2], one.predict(DATA))
    assert_array_equal(fits.residuals(DATA)[:, 2], one.residuals(DATA))
    assert fits.table().index.names == ["q", "term"]
    assert_array_equal(fits.table().loc[one.q], one.table())
    assert [ax.get_ylabel() for ax in fits.plot().axes] == ["Intercept", "x"]
    with pytest.raises(AttributeError, match="immutable"):
        fits.keys = []


def test_the_printout_says_which_fit_a_note_concerns():
    text = str(lw.quantile("y ~ x", DATA, q=[0.001, 0.5]))
    assert "2 fits by q: y ~ x" in text and "At q = 0.001: Too few rows" in text


def test_a_warning_is_given_once():
    with pytest.warns(lw.FitWarning, match="rank") as caught:
        lw.quantile("y ~ x + I(2 * x)", DATA, q=SHARES)
    assert [warning.filename for warning in caught] == [__file__]


def test_saving_and_pickling(tmp_path):
    fits, path = lw.quantile("y ~ x", DATA, q=SHARES, cluster="g"), tmp_path / "fits.json"
    fits.save(path)
    for copy in (lw.load(path), pickle.loads(pickle.dumps(fits))):
        assert copy.table().equals(fits.table()) and str(copy) == str(fits)
    document = json.loads(path.read_text()) | {"keys": [0.5]}
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(lw.InputError, match="a key of its own"):
        lw.load(path)


@pytest.mark.parametrize("q", [[], [0.5, 0.5], [0.1, 90], [[0.1, 0.2]], ["a"], "0.5", {"a": 0.5}])
def test_bad_lists_are_refused(q):
    with pytest.raises(lw.InputError, match="q="):
        lw.quantile(X, Y, q=q)


def test_an_unknown_key_lists_the_known():
    with pytest.raises(KeyError, match=r"0\.9"):
        lw.quantile(X, Y, q=SHARES)[0]


def test_quantiles_predict_from_rows_that_can_be_read_only_once():
    fits = lw.quantile("y ~ x", DATA, q=SHARES)
    expected = [fit.intercept + fit["x"] * DATA.x for fit in fits]
    assert_allclose(fits.predict(iter([DATA[:70], DATA[70:]])).T, expected)
    with pytest.raises(lw.InputError, match="`absorb`"):
        fits.predict(DATA, absorb="g")
