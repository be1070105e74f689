"""Unusual types of column give the fit of the values that they stand for."""

from decimal import Decimal
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.data import arrow, series

STEPS = np.arange(24)
GROUP = STEPS % 4
Y = np.random.default_rng(0).normal(size=24) + GROUP
MEANS = np.array([Y[g == GROUP].mean() for g in range(4)])


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("sequence", [list, tuple])
def test_a_list_of_masked_rows_has_gaps(sequence, dtype):
    values = np.c_[STEPS, GROUP].astype(dtype)
    values[5, 1] = -999
    rows = sequence([values[0], *np.ma.masked_equal(values[1:], -999)])
    expected = lw.ols(np.delete(values, 5, axis=0), np.delete(Y, 5))
    assert_allclose(lw.ols(rows, Y, missing="drop").coef, expected.coef, rtol=1e-12)
    assert np.flatnonzero(np.isnan(expected.predict(rows))).tolist() == [5]


def test_masked_times_and_text_are_gaps():
    times = np.ma.array((STEPS * 86_400 * 10**9).astype("M8[ns]"), mask=STEPS == 3)
    text = list(np.ma.array(np.array(["a", "b"])[STEPS % 2], mask=STEPS == 4))
    fit = lw.ols("y ~ t + g", {"t": times, "g": text, "y": 2.0 * STEPS})
    assert fit.nobs == 22 and fit.names == ["Intercept", "t", "g[T.b]"]
    assert_allclose(fit.slopes, [2, 0], atol=1e-12)


@pytest.mark.parametrize("order", "CF")
def test_any_byte_but_zero_is_true(order):
    flags = np.array(np.random.default_rng(0).choice([0, 0, 1, 255], (24, 3)), "u1", order=order)
    odd, plain = flags.view(bool), 1.0 * (flags > 0)
    assert_array_equal(lw.ols(odd, odd[:, 0] + Y).coef, lw.ols(plain, plain[:, 0] + Y).coef)
    assert_allclose(lw.ols(Y, odd[:, 0]).coef, lw.ols(Y, plain[:, 0]).coef, rtol=1e-14)
    for formula in ("y ~ b", "y ~ C(b)"):
        found = lw.ols(formula, {"b": odd[:, 0], "y": plain[:, 0]})
        assert_allclose(found.coef, [0, 1], atol=1e-15)


PER_DAY = {"D": 1, "h": 24, "m": 1440, "s": 86_400, "250ms": 345_600, "10s": 8640, "W": 1 / 7}
PER_DAY |= {
    unit: 86_400 * 1000 ** (n + 1) for n, unit in enumerate(["ms", "us", "ns", "ps", "fs", "as"])
}


@pytest.mark.parametrize("kind", ["m8", "M8", ">m8"])
@pytest.mark.parametrize("unit", PER_DAY)
def test_every_unit_of_time_is_exact(unit, kind):
    data = {"t": GROUP.astype(f"{kind}[{unit}]"), "y": 1.0 * GROUP}
    assert_allclose(lw.ols("y ~ t", data).slopes, [float(PER_DAY[unit])], rtol=1e-14)
    assert_allclose(lw.ols("y ~ C(t)", data).slopes, [1, 2, 3], rtol=1e-14)


def test_batches_in_different_units_of_time_do_not_wrap_round():
    times = [np.array(["1500-01-01"] * 2, "M8[s]"), np.array(["2000-01-01"] * 2, "M8[ns]")]
    batches = [pd.DataFrame({"t": t, "y": t.astype("M8[D]").astype(int)}) for t in times]
    assert_allclose(lw.ols("y ~ t", batches).coef, [0, 1], atol=1e-10)
    assert lw.ols("y ~ C(t)", batches).names[1] == "C(t)[T.2000-01-01]"


def decimals(dtype):
    return lambda ids: pa.array([n if n is None else Decimal(n) for n in ids], dtype)


# Ways to hold integers, and the first of four neighbouring IDs.
IDS = {
    "decimal128": (decimals(pa.decimal128(38, 0)), 10**18),
    "decimal128 past int64": (decimals(pa.decimal128(38, 0)), 10**30),
    "decimal128 with places": (decimals(pa.decimal128(38, 10)), 10**18),
    "decimal64": (decimals(pa.decimal64(18, 0)), 10**17),
    "decimal32": (decimals(pa.decimal32(9, 0)), 10**8),
    "decimal256": (decimals(pa.decimal256(60, 0)), -(10**30)),
    "Polars decimal": (lambda ids: pl.Series(ids, dtype=pl.Decimal(38, 0)), 10**18),
    "Decimal": (lambda ids: pd.Series([n and Decimal(n) for n in ids]), 10**18),
    "ArrowDtype": (lambda ids: pd.Series(ids, dtype=pd.ArrowDtype(pa.decimal128(38, 0))), 10**18),
    "Int128": (lambda ids: pl.Series(ids, dtype=pl.Int128), 1),
    "Int128 past int64": (lambda ids: pl.Series(ids, dtype=pl.Int128), 2**100),
    "UInt128": (lambda ids: pl.Series(ids, dtype=pl.UInt128), 2**127),
    "UInt64": (lambda ids: pd.array(ids, "UInt64"), 2**63 - 2),
    "Arrow array": (pa.array, 10**18),
    "list": (lambda ids: [np.nan if n is None else n for n in ids], 10**18),
    "list past int64": (list, 2**63 - 2),
}


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("name", IDS)
def test_large_ids_stay_apart(name, gap):
    hold, first = IDS[name]
    ids = [first + int(g) for g in GROUP] + [None] * gap
    data = {"id": hold(ids), "y": np.r_[Y, [9.0] * gap], "x": np.arange(24 + gap)}
    fit = lw.ols("y ~ C(id)", data)
    assert fit.names[1:] == [f"C(id)[T.{first + g}]" for g in (1, 2, 3)]
    assert_allclose(fit.predict(data)[:24], MEANS[GROUP], rtol=1e-12)
    assert_allclose(lw.ols("y ~ id", data).slopes, np.polyfit(GROUP, Y, 1)[:1], rtol=1e-12)
    clustered = lw.ols("y ~ x", data, cluster="id")
    assert_allclose(clustered.se, lw.ols(STEPS, Y, cluster=GROUP).se, rtol=1e-12)
    folded = lw.ridge("y ~ x", data, folds="id")
    assert_allclose(folded.coef, lw.ridge(STEPS, Y, folds=GROUP).coef, rtol=1e-12)


def test_a_model_saved_with_rounded_ids_still_finds_its_levels(tmp_path):
    lw.load(Path(__file__).parents[1] / "fixtures/v1-decimal-ids.json").save(tmp_path / "v2.json")
    ids = decimals(pa.decimal128(38, 0))([10**18 + n for n in (1, 1001, 2001)])
    assert_allclose(lw.load(tmp_path / "v2.json").predict({"id": ids}), [2, 3, 5])


def test_batches_that_store_ids_in_different_types_agree():
    ids = [[1.0, 2.0], np.array([2**62, 2**62 + 1]), np.array([2**63, 1], np.uint64)]
    batches = [pd.DataFrame({"id": column, "y": [1.0, 2.0]}) for column in ids]
    levels = [2, 2**62, 2**62 + 1, 2**63]
    assert lw.ols("y ~ C(id)", batches).names[1:] == [f"C(id)[T.{n}]" for n in levels]


def test_decimals_with_fractions_are_floats():
    x = pa.array([Decimal(int(n)) / 10 for n in STEPS])
    assert_allclose(lw.ols(x, Y).coef, lw.ols(STEPS / 10, Y).coef, rtol=1e-14)


@pytest.mark.parametrize("dtype", [">i2", ">i8", ">u8", ">f8", "f2", "g"])
def test_categories_and_clusters_in_any_byte_order(dtype):
    data = {"g": GROUP.astype(dtype), "x": STEPS, "y": Y}
    assert_allclose(lw.ols("y ~ 0 + C(g)", data).coef, MEANS, rtol=1e-12)
    assert_allclose(lw.ols("y ~ x", data, cluster="g").se, lw.ols(STEPS, Y, cluster=GROUP).se)


ORDERED = pd.Categorical.from_codes(GROUP, ["none", "low", "mid", "high"], ordered=True)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
        pa.array(ORDERED),
        pd.CategoricalIndex(ORDERED),
        nw.from_native(pd.Series(ORDERED), series_only=True),
    ],
    ids=["ArrowDtype", "Arrow array", "index", "narwhals"],
)
def test_an_ordered_category_keeps_its_order(column):
    fit = lw.ols("y ~ g", {"g": column, "y": Y})
    assert fit.names[1:] == ["g[T.low]", "g[T.mid]", "g[T.high]"]
    assert_allclose(lw.ols(column, Y).slopes, MEANS[1:] - MEANS[0], rtol=1e-12)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("labels", [["a", None, "b", "c"], [1.0, np.nan, 2.0, 3.0]])
@pytest.mark.parametrize("chunks", [1, 2])
def test_a_null_among_the_values_of_a_dictionary_is_a_gap(chunks, labels, ordered):
    parts = np.split(GROUP, chunks)
    g = pa.chunked_array(
        [pa.DictionaryArray.from_arrays(p, labels, ordered=ordered) for p in parts]
    )
    table = pa.table({"g": g, "x": STEPS, "y": Y})
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        fit = lw.ols("y ~ 0 + g", data)
        assert fit.nobs == lw.ols("y ~ x", data, cluster="g").nobs == 18
        assert_allclose(fit.coef, MEANS[[0, 2, 3]], rtol=1e-12)


@pytest.mark.parametrize(
    "labels", [["north", None, "".join(["nor", "th"]), "south", np.nan], [1.5, None, 2, 3.0]]
)
def test_many_rows_that_share_objects_mean_what_a_few_do(labels):
    random = np.random.default_rng(0)
    places, y = random.integers(len(labels), size=30_000), random.normal(size=30_000)
    shared = np.array(labels, object)[places]
    typed = pd.Series(shared, dtype="str" if isinstance(labels[0], str) else float)
    fit, expected = (lw.ols("y ~ g", {"y": y, "g": g}) for g in (shared, typed))
    assert fit.nobs == expected.nobs < len(y)
    assert_array_equal(fit.coef, expected.coef)


SHORT_WORDS = ["", "a", "a\0", "€", None, "seven 7", "eight 88"]
# Of every length at which a text is stored or compared in another way, and differing at each place.
LIKE_WORDS = ["a" * n + "b" + "a" * (size - n) for size in range(6, 34) for n in range(size + 1)]


@pytest.mark.parametrize(
    "words",
    [SHORT_WORDS, SHORT_WORDS + LIKE_WORDS + [f"a longer name {n}" for n in range(9000)]],
    ids=["few", "many"],
)
def test_long_columns_of_text_are_numbered_as_short_ones_are(words, monkeypatch):
    texts = [words[n] for n in np.random.default_rng(0).integers(len(words), size=30_000)] + words
    monkeypatch.setattr(arrow, "_MANY_TEXTS", 10)
    monkeypatch.setattr(arrow, "_SHARED_TEXTS", 10)
    for given in (
        pa.chunked_array([texts]).slice(3),
        pa.chunked_array([texts[:999], texts[999:]], pa.string_view()).slice(3),
        pd.Series(texts[3:], dtype="str"),
        pl.Series(texts)[3:],
    ):
        column = series.as_column("g", given)
        assert [column.labels[n] if n >= 0 else None for n in column.values] == texts[3:]
        assert column.labels == [text for text in dict.fromkeys(texts[3:]) if text is not None]


@pytest.mark.parametrize("first", [0, 2**60])
@pytest.mark.parametrize("container", ["pandas", "Polars", "Arrow", "Parquet"])
def test_integers_with_gaps_keep_every_digit(container, first, tmp_path):
    table = pa.table({"x": pa.array(first + STEPS, mask=STEPS == 5), "y": Y})
    pl.from_arrow(table).write_parquet(path := tmp_path / "rows.parquet")
    data = {
        "pandas": table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
        "Polars": pl.from_arrow(table),
        "Arrow": table,
        "Parquet": path,
    }[container]
    expected = np.polyfit(np.delete(STEPS, 5), np.delete(Y, 5), 1)[:1]
    assert_allclose(lw.ols("y ~ x", data).slopes, expected, rtol=1e-12)


def test_what_lies_under_a_users_nulls_is_left_alone():
    values = STEPS.astype(float)
    fit = lw.ols("y ~ x", pa.table({"x": pa.array(values, mask=STEPS == 5), "y": Y}))
    assert fit.nobs == 23
    assert_array_equal(values, STEPS)


@pytest.mark.parametrize("container", ["Arrow", "folder"])
def test_long_chunks_of_uneven_sizes_give_the_fit_of_the_whole(container, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(150_000, 4)), random.normal(size=150_000)
    gaps = np.arange(len(y)) == 140_000  # Only the last chunk has one.
    counts = pa.array(random.integers(9, size=len(y)), mask=gaps)
    whole = pa.table({f"x{j}": X[:, j] for j in range(4)} | {"count": counts, "y": y})
    parts = [whole.slice(0, 9001), whole.slice(9001, 100_000), whole.slice(109_001)]
    for number, part in enumerate(parts):
        pl.from_arrow(part).write_parquet(tmp_path / f"part{number}.parquet")
    data = tmp_path if container == "folder" else pa.concat_tables(parts)
    design = np.c_[np.ones(len(y)), X, counts.to_numpy(zero_copy_only=False)]
    expected = np.linalg.lstsq(design[~gaps], y[~gaps])[0]
    fit = lw.ols("y ~ .", data)
    assert_allclose(fit.coef, expected, atol=1e-13)
    assert_allclose(fit.residuals(data), y - design @ expected, atol=1e-12)
