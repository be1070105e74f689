"""Data that is computed afresh for each pass is paired rightly, and refused if it then differs."""

from functools import partial
from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.data import streams

SEEDS = count()


@pytest.fixture(autouse=True)
def _synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def large(monkeypatch):
    """Treats all data as too large to hold."""
    monkeypatch.setattr("leastwise.data.distributed.partitions._HELD_CELLS", 0)


def draw(seed, rows):
    """Columns x, y and w, where y is 2x and noise wherever w is not zero."""
    x, noise, coin = np.random.default_rng(seed).normal(size=(3, rows))
    return np.c_[x, np.where(coin > -1, 2 * x + 0.2 * noise, -50 * x), coin > -1]


def afresh(_, make, rows):
    return make(next(SEEDS), rows)


def restless(make, rows=500):
    """Three chunks that are `make(seed, rows)`, with a new seed each time they are computed."""
    blank = da.zeros((3 * rows, 3), chunks=(rows, 3))
    return blank.map_blocks(afresh, make, rows, meta=np.empty((0, 3)))


def shuffled(seed, rows):
    return np.random.default_rng(seed).permutation(draw(0, rows))


def as_frame(array):
    return dd.from_dask_array(array, columns=["x", "y", "w"])


CALLS = {
    "arrays": lambda a, fit: fit(a[:, :1], a[:, 1], weights=a[:, 2]),
    "arithmetic": lambda a, fit: fit(a[:, 0] * 3, a[:, 1] * 3, weights=a[:, 2] * 2),
    "columns": lambda a, fit: fit((f := as_frame(a))[["x"]], f.y, weights=f.w),
    "formula": lambda a, fit: fit("y ~ x", as_frame(a), weights="w"),
    "formula and series": lambda a, fit: fit("y ~ x", f := as_frame(a), weights=f.w),
    "converted once": lambda a, fit: fit((b := as_frame(a).values)[:, 0], b[:, 1], weights=b[:, 2]),
}


@pytest.mark.parametrize("call", CALLS)
def test_one_graph_gives_all_the_inputs(call, large):
    assert_allclose(CALLS[call](restless(draw, 20_000), lw.ols).slopes, [2], atol=0.01)


@pytest.mark.parametrize("estimator", [lw.ols, lw.ridge, lw.lad])
@pytest.mark.parametrize("call", CALLS)
def test_small_data_is_computed_once_for_all_passes(call, estimator):
    assert_allclose(CALLS[call](restless(draw), estimator).slopes, [2], atol=0.04)


def redrawn(part):
    return pd.DataFrame(draw(next(SEEDS), len(part)), columns=part.columns, index=part.index)


@pytest.mark.parametrize("rows", [500, 100_000])
def test_inputs_that_dask_converts_apart_are_refused_if_they_change(rows):
    steady = dd.from_pandas(pd.DataFrame(draw(0, 3 * rows), columns=[*"xyw"]), 3)
    array, frame = restless(draw, rows), steady.map_partitions(redrawn)
    for sides in [(frame.x.values, frame.y.values), (as_frame(array).x, array[:, 1])]:
        with pytest.raises(lw.InputError, match="computes these inputs apart"):
            lw.ols(*sides)
    fit = lw.ols(steady.x.values, steady.y.values, weights=steady.w)
    assert_allclose(fit.slopes, [2], atol=0.03)


def test_a_dict_of_dask_columns_is_computed_once():
    data = dict(zip("xyw", restless(draw).T, strict=True))
    assert_allclose(lw.ols("y ~ x", data, weights="w").slopes, [2], atol=0.03)


def test_residuals_pair_their_inputs():
    array = restless(draw)
    fit = lw.ols([0, 1, 2], [0, 2, 4])
    assert_allclose(fit.residuals(array[:, 0], 2 * array[:, 0]).compute(), 0, atol=1e-12)


def robust(*arguments, **options):
    return lw.ols(*arguments, **options, cov_type="hc1")


@pytest.mark.parametrize("call", CALLS)
def test_rows_that_change_between_passes_are_refused(call, large):
    with pytest.raises(lw.InputError, match=r"rows differ.*persist"):
        CALLS[call](restless(draw), robust)


@pytest.mark.parametrize("y", ["normal", "binary"])
def test_a_change_in_x_alone_shows_in_large_partitions(y, large):
    values = np.random.default_rng(0).normal(size=60_000)
    with pytest.raises(lw.InputError, match="rows differ"):
        robust(restless(draw, 20_000)[:, 0], values if y == "normal" else values > 0)


@pytest.mark.parametrize("rows", [500, 20_000])
@pytest.mark.parametrize("call", ["arrays", "formula"])
def test_the_order_of_rows_may_change_where_it_does_not_matter(call, rows, large):
    fit = CALLS[call](restless(shuffled, rows), robust)
    expected = CALLS["arrays"](np.tile(draw(0, rows), (3, 1)), robust)
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-9)


@pytest.mark.parametrize("fit", [lw.lad, partial(lw.ols, cov_type="hac", lags=2)])
def test_the_order_of_rows_may_not_change_where_it_matters(fit, large):
    with pytest.raises(lw.InputError, match="order of the rows"):
        CALLS["arrays"](restless(shuffled, 60_000), fit)


def test_a_filter_that_keeps_other_rows_each_time_is_refused():
    array = restless(draw)
    kept = array[array[:, 2] > 0]
    with pytest.raises(lw.InputError, match="data changed"):
        lw.ols(kept[:, 0], kept[:, 1])


def test_a_lazy_frame_that_changes_between_passes_is_refused(monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_CELLS", 50)

    def noise(x):
        return pl.Series(np.random.default_rng(next(SEEDS)).normal(size=len(x)))

    x = pl.col("x")
    frame = pl.LazyFrame({"x": np.arange(999.0)}).with_columns(y=x.map_batches(noise, pl.Float64))
    with pytest.raises(lw.InputError, match="data changed"):
        lw.ridge("y ~ x", frame)


LEVELS = ["none", "low", "mid", "high"]


@pytest.mark.parametrize("source", ["dask", "small stream", "large stream"])
def test_batches_that_each_know_some_levels_keep_the_order_of_all(source, monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_CELLS", 1 if source == "large stream" else 999)
    monkeypatch.setattr(streams, "_LEAST_ROWS", 1)
    parts = [
        pd.DataFrame({"g": pd.Categorical(own * 3, own, ordered=True), "y": range(3 * len(own))})
        for own in (["high"], ["low"], ["mid", "high"], ["none", "low", "mid"])
    ]
    data = dd.from_map(parts.__getitem__, range(4)) if source == "dask" else iter(parts)
    assert lw.ols("y ~ 0 + g", data).names == [f"g[{level}]" for level in LEVELS]
