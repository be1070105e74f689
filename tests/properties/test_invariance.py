"""Units, offsets, row order, chunking and the way rows are weighted never change a fit."""

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.data import streams
from leastwise.results.solution import Spec
from leastwise.support import registry

problems = st.builds(exact.ordinary, st.integers(0, 999), st.integers(30, 1500), st.integers(1, 12))
COVARIANCES = [
    {},
    {"cov_type": "hc1"},
    {"cov_type": "hc3"},
    {"cov_type": "hac", "lags": 3},
    {"cluster": 1},
]


def assert_same(fit, other):
    for name in ("coef", "se", "nobs", "df_resid", "rss", "r2", "loglik"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-9, err_msg=name)


@given(problems, st.data())
def test_units_and_offsets(problem, data):
    X, y = np.round(problem[0] * 1024), problem[1]
    draw = st.lists(st.integers(-40, 40), min_size=X.shape[1], max_size=X.shape[1])
    units, offsets = 2.0 ** np.array(data.draw(draw)), 2.0 ** np.abs(data.draw(draw))
    fit, moved = lw.ols(X, y), lw.ols((X + offsets) * units, y)
    assert_allclose(
        [moved.slopes * units, moved.se[1:] * units], [fit.slopes, fit.se[1:]], rtol=1e-11
    )
    assert_allclose(moved.predict((X + offsets) * units), fit.predict(X), atol=1e-11)


@given(problems, st.randoms())
def test_row_order(problem, random):
    X, y = problem
    order = np.random.default_rng(random.getrandbits(32)).permutation(len(y))
    assert_same(lw.ols(X[order], y[order]), lw.ols(X, y))


@given(problems, st.lists(st.floats(0.5, 1), max_size=4))
def test_chunking(problem, cuts):
    X, y = problem
    first, *others = np.split(np.arange(len(y)), sorted(int(cut * len(y)) for cut in cuts))
    fit = lw.ols(X[first], y[first])
    for rows in others:
        fit = fit.update(X[rows], y[rows])
    assert_same(fit, lw.ols(X, y))


@pytest.mark.parametrize("options", COVARIANCES)
@pytest.mark.parametrize("rows", [60, 200_000])
def test_counts_repeat_rows_and_zero_weights_remove_them(options, rows):
    X, y = exact.ordinary(rows=rows)
    random = np.random.default_rng(0)
    counts, weights = random.integers(0, 4, rows), random.integers(0, 5, rows) / 3
    X[weights == 0, 0] = 1e300
    y[counts == 0] = np.nan

    def fit(index, **more):
        groups = {"cluster": index % 11} if "cluster" in options else options
        return lw.ols(X[index], y[index], weights=weights[index], **groups, **more)

    assert_same(
        fit(np.arange(rows), counts=counts), fit(np.repeat(np.arange(rows), counts * (weights > 0)))
    )


# Each estimator, with options under which the columns' units do not matter.
ESTIMATORS = {
    "ols": {},
    "ridge": {"alpha": 30.0, "standardize": True},
    "lasso": {"alpha": 0.2, "standardize": True},
    "pcr": {"k": 2, "standardize": True},
    "pls": {"k": 2, "standardize": True},
    "bayes": {"prior": lw.Prior(1, sd={"x1": 0.05})},
    "tls": {"sigma_x": {"x1": 0.3}, "sigma_y": 1, "relative": True},
    "iv": {},
    "robust": {},
    "lad": {},
    "quantile": {"q": 0.8},
}


def test_every_registered_estimator_has_a_row():
    assert ESTIMATORS.keys() == registry.ESTIMATORS.keys()


def _instrumented(X, y, **options):
    """The last column is endogenous, and its powers are the instruments."""
    if isinstance(X, str):
        return lw.iv("y ~ x0 + x1 | x2 ~ I(x2^2) + I(x2^3)", y, **options)
    X = np.asarray(X)
    last = {"x2": X[:, 2]}
    return lw.iv(X[:, :2], y, endogenous=last, instruments=X[:, 2:] ** [2, 3], **options)


def _written(data, path):
    (data.to_parquet if path.suffix == ".parquet" else data.to_csv)(path, index=False)
    return (path,)


# Each source, as the arguments that stand for the rows of a frame. All but arrays go with a formula.
SOURCES = {
    "arrays": lambda data, _: (data[["x0", "x1", "x2"]].to_numpy(), data.y.to_numpy()),
    "pandas": lambda data, _: (data,),
    "polars": lambda data, _: (pl.from_pandas(data),),
    "lazy": lambda data, _: (pl.from_pandas(data).lazy(),),
    "iterator": lambda data, _: ((data[n : n + 70] for n in range(0, len(data), 70)),),
    "csv": lambda data, folder: _written(data, folder / "data.csv"),
    "parquet": lambda data, folder: _written(data, folder / "data.parquet"),
    "dask": lambda data, _: (dd.from_pandas(data.reset_index(drop=True), npartitions=3),),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_on_every_source(estimator, source, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_CELLS", 500)
    monkeypatch.setattr(streams, "_LEAST_ROWS", 100)
    call = _instrumented if estimator == "iv" else getattr(lw, estimator)
    options = ESTIMATORS[estimator]
    X, y = exact.ordinary(rows=401, columns=3)
    data = pd.DataFrame(np.round(X * 2**20) / 2**20).add_prefix("x").assign(y=y)
    formula = () if source == "arrays" else ("y ~ x0 + x1 + x2",)

    def fit(rows, **more):
        return call(*formula, *SOURCES[source](rows, tmp_path), **options, **more)

    def assert_equal(found, expected, factors=1.0):
        assert_allclose(
            [found.slopes * factors, found.se[1:] * factors],
            [expected.slopes, expected.se[1:]],
            rtol=1e-9,
        )
        assert_allclose([found.r2, found.scale], [expected.r2, expected.scale], rtol=1e-9)

    plain, counts = call(data.drop(columns="y"), y, **options), np.arange(401) % 3
    assert_allclose((whole := fit(data)).coef, plain.coef, rtol=1e-11)
    assert_equal(fit(data.sample(frac=1, random_state=0)), plain)
    assert_equal(fit(data.assign(x0=data.x0 * 1e-9, x2=data.x2 * 1e9)), plain, [1e-9, 1, 1e9])
    assert_equal(fit(data.assign(x0=data.x0 + 2**31, x1=data.x1 - 2**20)), plain)
    assert_equal(fit(data, counts=counts), fit(data.loc[data.index.repeat(counts)]))
    assert_equal(
        fit(data, weights=counts / 2), fit(data[counts > 0], weights=counts[counts > 0] / 2)
    )
    whole.save(tmp_path / "model.json")
    loaded, new = lw.load(tmp_path / "model.json"), SOURCES[source](data, tmp_path)[0]
    assert np.array_equal(np.asarray(loaded.predict(new)), whole.predict(data[["x0", "x1", "x2"]]))
    if estimator == "tls":  # Robust errors would need the earlier rows.
        plain = call(data.drop(columns="y"), y, **options, cov_type="classical")
    if estimator not in ("lad", "quantile") and type(whole.spec).update is not Spec.update:
        assert_equal(fit(data[:150]).update(*SOURCES[source](data[150:], tmp_path)), plain)
