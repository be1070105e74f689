import tracemalloc

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw

LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "sliced": lambda X: np.c_[X, X * np.nan][:, : X.shape[1]],
    "list": np.ndarray.tolist,
    "object": lambda X: X.astype(object),
    "masked": np.ma.masked_array,
}


@pytest.mark.parametrize("shape", [(9, 1), (517, 7), (1031, 19)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_never_changes_the_bits(layout, shape):
    X, y = exact.ordinary(0, *shape)
    assert_array_equal(lw.ols(LAYOUTS[layout](X), y).coef, lw.ols(X, y).coef)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["f2", "f4", ">f8", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_every_numeric_dtype(dtype, order):
    random = np.random.default_rng(0)
    low, high = {"u": (0, 200), "?": (0, 2)}.get(dtype[0], (-100, 100))
    X = np.array(random.integers(low, high, (301, 11)), dtype, order=order)
    assert_array_equal(
        lw.ols(X[:, 1:], X[:, 0]).coef, lw.ols(X[:, 1:].astype(float), X[:, 0].astype(float)).coef
    )


def test_read_only_memory_map(tmp_path):
    X, y = exact.ordinary(rows=4096)
    np.save(tmp_path / "x.npy", X)
    assert_array_equal(
        lw.ols(np.load(tmp_path / "x.npy", mmap_mode="r"), y).coef, lw.ols(X, y).coef
    )


def test_x_is_neither_copied_nor_changed():
    X, y = exact.ordinary(rows=400_000, columns=20)
    before, weights = X.copy(), y**2
    lw.ols(X, y, weights=weights)
    tracemalloc.start()
    lw.ols(X, y, weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10
    assert_array_equal(X, before)
    assert_array_equal(weights, y**2)


def test_missing_rows_are_dropped_on_request():
    X, y = exact.ordinary(rows=300_000)
    X[:150_000, 1], y[-1] = np.nan, np.nan
    fit = lw.ols(np.ma.masked_invalid(X), y, missing="drop")
    assert_allclose(fit.se, lw.ols(X[150_000:-1], y[150_000:-1]).se, rtol=1e-11)
    assert fit.notes == ["150,001 rows dropped for missing values (x1: 150,000, y: 1)."]


def changed(array, place, value):
    array = np.array(array, object if isinstance(value, str) else float)
    array[place] = value
    return array


X, Y = exact.ordinary(rows=20)
ONES = np.ones(20)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:5]), {}, "20 rows and y has 5"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ((X[None], Y), {}, "shape"),
        ((X,), {}, "y is missing"),
        (([[1, 2], [3]], [1, 2]), {}, "equal length"),
        ((X * 1j, Y), {}, "complex"),
        ((changed(X, (7, 2), np.nan), Y), {}, "'x2' is missing.* row 7"),
        ((X, changed(Y, 4, np.inf)), {"missing": "drop"}, "'y' is infinite in row 4"),
        ((changed(X, (7, 2), "n/a"), Y), {}, "'x2' mixes.*row 7.*'n/a'"),
        ((X, Y * np.nan), {"missing": "drop"}, "No rows are left"),
        ((X, Y), {"weights": changed(ONES, 3, -1)}, "-1 in row 3"),
        ((X, Y), {"weights": changed(ONES, 3, np.nan)}, "'weights' is missing"),
        ((X, Y), {"weights": 0 * ONES}, "weight zero"),
        ((X, Y), {"weights": ONES[:3]}, "3 values for 20 rows"),
        ((X, Y), {"weights": "w"}, "names a column"),
        ((X, Y), {"sigma": 0}, "positive"),
        ((X, Y), {"sigma": 1, "weights": ONES}, "both"),
        ((X, Y), {"counts": ONES / 2}, "whole"),
        ((X, Y), {"cluster": ONES}, "at least two"),
        ((X, Y), {"cluster": Y, "cov_type": "hc3"}, "cr1"),
        ((X, Y), {"cov_type": "hac", "lags": 1.5}, "lags"),
        ((X, Y), {"lags": 2}, "only"),
        ((X, Y), {"cov_type": "hc9"}, "hc3"),
        ((X, Y), {"missing": "skip"}, "drop"),
        ((X, Y), {"intercept": "no"}, "True or False"),
        ((pd.DataFrame(X), pd.Series(Y)[::-1]), {}, "different indexes"),
        ((np.broadcast_to(1.0, (10**6, 10**6)), np.ones(10**6)), {}, "GB"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(*arguments, **options)


def test_prediction_checks_its_columns():
    with pytest.raises(lw.InputError, match="3 columns, and the fit has 4"):
        lw.ols(X, Y).predict(X[:, :3])
    with pytest.raises(lw.InputError, match="infinite in row 1"):
        lw.ols(X, Y).predict(changed(X, (1, 1), np.inf))
