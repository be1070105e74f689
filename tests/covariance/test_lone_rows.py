"""A term that one row decides has no robust standard error, and the other terms keep theirs."""

import dask
import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from containers import in_pieces
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw

TYPES = ["hc0", "hc1", "hc2", "hc3"]


def with_a_lone_row(rows, noise=1.0):
    random = np.random.default_rng(rows)
    x = random.normal(size=rows)
    data = pd.DataFrame({"x": x, "lone": np.arange(rows) == rows - 3}, dtype=float)
    data["y"] = 1 + 2 * x + noise * (1 + np.abs(x)) * random.normal(size=rows)
    return data.assign(w=random.lognormal(size=rows), n=random.integers(1, 4, rows))


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("rows", [12, 300, 200_000])
@pytest.mark.parametrize("weights", [None, "w"])
def test_only_the_lone_rows_term_loses_its_error(kind, rows, weights):
    data = with_a_lone_row(rows)
    fit = lw.ols("y ~ x + lone", data, cov_type=kind, weights=weights)
    rest = data[data.lone == 0]
    expected = smf.wls("y ~ x", rest, weights=rest.w if weights else 1.0).fit(cov_type=kind).bse
    if kind == "hc1":  # The row and its term still count in n / (n - p).
        expected *= np.sqrt(rows / (rows - 1))
    assert_allclose(fit.se, [*expected, np.nan], rtol=1e-9)
    assert any("a row of leverage 1" in note for note in fit.notes)


@pytest.mark.parametrize("kind", ["hc0", "hc1"])
@pytest.mark.parametrize(
    ("noise", "unit", "offset"), [(1e-10, 1, 0), (1, 1e-30, 0), (1, 1e30, 0), (1, 1, 1.7e9)]
)
def test_the_row_is_found_in_any_units_and_beside_any_noise(kind, noise, unit, offset):
    data = with_a_lone_row(500, noise)[["x", "lone", "y"]] * unit + offset
    fit = lw.ols("y ~ x + lone", data, cov_type=kind)
    assert np.isnan(fit.se).tolist() == [bool(offset), False, True]


@pytest.mark.parametrize("kind", ["hc0", "hc1"])
def test_the_row_is_found_with_counts_gaps_targets_and_sparse_columns(kind):
    data = with_a_lone_row(300)
    data.loc[data.lone == 1, "n"] = 1
    gappy = data.assign(x=data.x.mask(data.index % 7 == 0))
    fits = [
        lw.ols("y ~ x + lone", gappy, cov_type=kind, counts="n"),
        lw.ols("y + w ~ x + lone", data, cov_type=kind),
        lw.ols(sparse.csr_array(data[["x", "lone"]].to_numpy()), data.y, cov_type=kind),
    ]
    for fit in fits:
        assert np.isfinite(fit.se[:2]).all() and np.isnan(fit.se[2]).all()


@pytest.mark.parametrize("kind", ["hc0", "hc1"])
def test_a_row_that_merely_lies_on_the_line_changes_nothing(kind):
    data = with_a_lone_row(50)
    data.loc[50] = {"x": 30.0, "y": lw.ols("y ~ x", data).predict({"x": [30.0]})[0]}
    fit = lw.ols("y ~ x", data, cov_type=kind)
    assert_allclose(fit.se, smf.ols("y ~ x", data).fit(cov_type=kind).bse, rtol=1e-10)


@pytest.mark.parametrize("rows", [40, 20_000])
@pytest.mark.parametrize("lags", [0, 3])
@pytest.mark.parametrize("time", [None, "t"])
def test_newey_west_gives_the_lone_rows_term_no_error(rows, lags, time):
    data = with_a_lone_row(rows).assign(t=np.arange(rows))
    fit = lw.ols("y ~ x + lone", data, cov_type="hac", lags=lags, time=time, weights="w")
    model = smf.wls("y ~ x + lone", data, weights=data.w)
    expected = model.fit(cov_type="HAC", cov_kwds={"maxlags": lags}).bse
    assert_allclose(fit.se, [*expected[:2], np.nan], rtol=1e-8)
    assert any("no standard error" in note for note in fit.notes)


@pytest.mark.parametrize(("rows", "far"), [(30, 1e4), (30, 3e6), (2500, 3e7)])
def test_a_leverage_of_very_nearly_one_costs_no_digits(rows, far):
    random = np.random.default_rng(rows)
    X, w = random.normal(size=(rows, 2)), random.uniform(1, 2, rows)
    X[3, 0], X[7, 1] = far, -far / 7
    Y = random.normal(size=(rows, 2)) + X * [0, 1]
    A, WA = exact.matrix(exact.with_ones(X)), exact.matrix(exact.with_ones(X))
    for i, j in np.ndindex(rows, 3):
        WA[i, j] *= exact.rational(w[i])
    Z, b = WA * (A.transpose() * WA).inv(), exact.matrix(Y)
    residuals, pulls = exact.floats(b - A * (Z.transpose() * b)), exact.floats(Z).T
    left = np.array([[float(1 - sum(A[i, j] * Z[i, j] for j in range(3)))] for i in range(rows)])
    for kind, power in (("hc2", 1), ("hc3", 2)):
        expected = np.sqrt(pulls**2 @ (residuals**2 / left**power))
        assert_allclose(lw.ols(X, Y, weights=w, cov_type=kind).se, expected, rtol=1e-9)
        assert_allclose(lw.ols(X, Y[:, 1], weights=w, cov_type=kind).se, expected[:, 1], rtol=1e-9)
    found = lw.ols(X, Y, weights=w).diagnose(X, Y, weights=w)
    squares = w[:, None] * residuals**2 / left / (w @ residuals**2 / (rows - 3))
    assert_allclose(found.cooks_distance, squares * (1 - left) / left / 3, rtol=1e-8)
    studentized = np.sign(residuals) * np.sqrt(squares * (rows - 4) / (rows - 3 - squares))
    assert_allclose(found.studentized, studentized, rtol=1e-8)


def test_far_rows_are_diagnosed_alike_from_every_source(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=[*"xzy"])
    data.loc[5, "x"], data.loc[47, "z"], data.loc[2, "y"] = 1e6, 3e6, np.nan
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=9)
    fit = lw.ols("y ~ x + z", data)
    expected = fit.diagnose(data)
    with in_pieces(), dask.config.set(scheduler="synchronous"):
        batches = (data[start : start + 7] for start in range(0, 60, 7))
        for rows in (batches, tmp_path / "rows.parquet", dd.from_pandas(data, npartitions=4)):
            assert_allclose(fit.diagnose(rows), expected, rtol=1e-9)
