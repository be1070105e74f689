"""However rows are held and handed over, the fit is of the rows that were given."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import leastwise as lw
from leastwise.data import streams

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 5)) * (RANDOM.random((60, 5)) < 0.7)
Y = X @ np.arange(1.0, 6) + RANDOM.normal(size=60)
FRAME = pd.DataFrame({"x": X[:, 0], "y": Y})


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize("form", ["csr_array", "csr_matrix", "csc_array", "coo_array", "bsr_array"])
@pytest.mark.parametrize("stale", [False, True])
def test_sparse_indices_edited_in_place(stale, form, dtype):
    matrix = getattr(sparse, form)((10 * X).astype(dtype))
    indices = matrix.col if form == "coo_array" else matrix.indices
    indices[:] = np.resize([3, 0, 0, 4, 1, 2], 60)[indices] % (indices.max() + 1)
    matrix.has_canonical_format = stale
    before = indices.copy(), matrix.data.copy()
    fit, dense = lw.ridge(matrix, Y, alpha=1), matrix.toarray()
    assert_allclose(fit.coef, lw.ridge(dense, Y, alpha=1).coef, rtol=1e-6, atol=1e-12)
    assert_allclose(fit.predict(matrix), fit.predict(dense), rtol=1e-6)
    assert_array_equal(matrix.col if form == "coo_array" else matrix.indices, before[0])
    assert_array_equal(matrix.data, before[1])


@pytest.mark.parametrize(("part", "value"), [("indices", 5), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_sparse_matrix_is_refused(part, value):
    matrix = sparse.csr_array(X)
    getattr(matrix, part)[7] = value
    with pytest.raises(lw.InputError, match="damaged"):
        lw.ols(matrix, Y)


@pytest.mark.parametrize("small_cells", [10**6, 50])
@pytest.mark.parametrize(
    "view", [dict, pa.table, pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)]
)
def test_an_iterator_may_refill_one_buffer(view, small_cells, monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_CELLS", small_cells)

    def batches():
        buffer = {"x": np.empty(10), "y": np.empty(10), "w": np.empty(10)}
        for start in range(0, 60, 10):
            for name, values in zip(buffer, (X[:, 0], Y, np.abs(Y)), strict=True):
                buffer[name][:] = values[start : start + 10]
            yield view(buffer)

    fit = lw.ols("y ~ x", batches(), weights="w")
    assert_allclose(fit.coef[::-1], np.polyfit(X[:, 0], Y, 1, w=np.abs(Y) ** 0.5), rtol=1e-12)
    assert_allclose(fit.predict(batches()), fit.predict(FRAME), rtol=1e-12)


def test_series_in_a_dict_must_share_their_index():
    x, turned = FRAME.x, FRAME.y[::-1]
    calls = [
        lambda: lw.ols("y ~ x", {"x": x, "y": turned}),
        lambda: lw.ols("y ~ x", iter([{"x": x, "y": turned}])),
        lambda: lw.ols("y ~ x", {"x": x, "y": Y}, weights=turned.abs()),
        lambda: lw.ols({"x": x}, turned),
        lambda: lw.ols(x, {"y": turned}),
        lambda: lw.ols("y ~ x", FRAME).update({"x": x, "y": turned}),
    ]
    for call in calls:
        with pytest.raises(lw.InputError, match="different indexes"):
            call()


def test_a_lone_record_batch_is_a_frame():
    batch, expected = pa.record_batch(FRAME), lw.ols("y ~ x", FRAME)
    assert_array_equal(lw.ols("y ~ x", batch).predict(batch), expected.predict(FRAME))
    assert_array_equal(lw.ols(batch.select(["x"]), Y).coef, expected.coef)


@pytest.mark.parametrize("files", [[], ["train"], ["train", "test", "tset"]])
def test_levels_are_never_taken_for_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*files, "new.csv"]:
        (tmp_path / name).write_text("g\ntest\ntest\n")
    fit = lw.ols("y ~ g", {"g": ["train", "test"] * 2, "y": [1, 5, 3, 7]})
    assert_allclose(fit.predict(["train", "test"]), [2, 6])
    assert_allclose(fit.predict(["train", None]), [2, np.nan])
    assert_allclose(fit.predict("train"), [2])
    assert_allclose(fit.predict(["new.csv"]), [6, 6])
    with pytest.raises(lw.InputError, match="not one of the model's levels"):
        fit.predict(["tset"])


def pieces(kind, frame, folder):
    parts = [frame[:25], frame[25:]]
    if kind == "dask":
        return dd.from_pandas(frame, 2)
    if kind in ("files", "glob"):
        for number, part in enumerate(parts):
            part.to_csv(folder / f"{number}.csv", index=False)
        return sorted(folder.iterdir()) if kind == "files" else str(folder / "*.csv")
    return parts if kind == "frames" else iter(parts)


@pytest.mark.parametrize("kind", ["files", "glob", "frames", "iterator", "dask"])
@pytest.mark.parametrize(
    ("formula", "sigma_x"),
    [
        ("y ~ x + z", [0.1, 0.2]),
        ("y ~ poly(x, 2)", [0.001, 0.002]),
        ("y ~ x", np.linspace(0.1, 0.2, 60)),
        ("y ~ . - z", np.linspace(0.1, 0.2, 60)),
    ],
)
def test_tls_counts_rows_and_not_their_pieces(formula, sigma_x, kind, tmp_path):
    frame, errors = FRAME.assign(z=X[:, 1]), {"sigma_x": sigma_x, "sigma_y": 9}
    fit = lw.tls(formula, pieces(kind, frame, tmp_path), **errors)
    assert_allclose(fit.coef, lw.tls(formula, frame, **errors).coef, rtol=1e-9)


LEVELS = ["low", "mid", "high"]
GRADED = FRAME.assign(g=pd.Categorical(["mid", "high", "low"] * 20, LEVELS, ordered=True))


@pytest.mark.parametrize("rows", [1, 60])
@pytest.mark.parametrize("dictionary", [False, True])
def test_parquet_keeps_the_order_of_an_enum(dictionary, rows, tmp_path):
    frame = pl.from_pandas(GRADED).with_columns(pl.col("g").cast(pl.String).cast(pl.Enum(LEVELS)))
    pq.write_table(frame.to_arrow(), tmp_path / "a.pq", rows, use_dictionary=dictionary)
    frame.write_parquet(tmp_path / "b.pq", row_group_size=rows)
    for path in tmp_path.iterdir():
        assert lw.ols("y ~ g", path).names[1:] == ["g[T.mid]", "g[T.high]"]


def test_an_order_that_parquet_has_lost_must_be_stated(tmp_path):
    GRADED.to_parquet(path := tmp_path / "plain.parquet", use_dictionary=False)
    with pytest.raises(
        lw.InputError, match=r"lost the order.*C\(g, levels=\['high', 'low', 'mid'\]"
    ):
        lw.ols("y ~ g", path)
    expected = lw.ols("y ~ g", GRADED)
    assert_allclose(lw.ols(f"y ~ C(g, levels={LEVELS})", path).coef, expected.coef)
    assert_allclose(expected.predict(path), expected.predict(GRADED))


@pytest.mark.parametrize("gaps", [object, "str"])
@pytest.mark.parametrize(
    "values", [np.arange(60) % 3 + 2**60, [*"abc"] * 20, pd.date_range("2025", periods=60)]
)
def test_a_column_that_starts_late_in_large_data_is_what_its_values_show(monkeypatch, values, gaps):
    monkeypatch.setattr(streams, "_SMALL_CELLS", 20)
    data = FRAME.assign(g=values)
    blank = FRAME.assign(g=pd.Series([None] * 60, dtype=gaps))
    fit = lw.ols("y ~ x + g", iter([blank, blank, data[:30], data[30:]]))
    expected = lw.ols("y ~ x + g", data)
    assert fit.names == expected.names and "120 rows dropped" in fit.notes[0]
    assert_allclose(fit.coef, expected.coef)


def test_a_batch_of_gaps_among_dates_that_are_levels(monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_CELLS", 20)
    data = FRAME.assign(day=pd.date_range("2025", periods=3).repeat(20))
    fit = lw.ols("y ~ x + C(day)", [data, FRAME.assign(day=None)])
    assert_allclose(fit.coef, lw.ols("y ~ x + C(day)", data).coef)
