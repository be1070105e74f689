"""How fixed effects are given, where their rows may come from, and what a fit with them offers."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import panel
from scipy import sparse

import leastwise as lw
from leastwise.data import blocking, streams
from leastwise.data.distributed import partitions
from leastwise.linalg.effects import links, within
from leastwise.support.threads import most_threads

DATA = panel()
GAPPY = DATA.assign(x=DATA.x.where(DATA.index % 31 > 0), name=DATA.name.where(DATA.index % 37 > 0))
FORMULA, CR1 = "y ~ x + z | name + state:year + worker[t]", {"cluster": "state", "cov_type": "cr1"}


def assert_same(fit, other):
    assert (fit.nobs, fit.rank) == (other.nobs, other.rank)
    assert_allclose([fit.coef, fit.se], [other.coef, other.se], rtol=1e-10)
    assert_allclose([fit.r2, fit.r2_within], [other.r2, other.r2_within], rtol=1e-10)


def written(data, path):
    (data.to_parquet if path.suffix == ".parquet" else data.to_csv)(path, index=False)
    return path


SOURCES = {
    "shuffled": lambda data, _: data.sample(frac=1, random_state=0),
    "categories": lambda data, _: data.astype({"name": "category", "year": "category"}),
    "polars": lambda data, _: pl.from_pandas(data),
    "iterator": lambda data, _: (data[n : n + 70] for n in range(0, len(data), 70)),
    "csv": lambda data, folder: written(data, folder / "data.csv"),
    "parquet": lambda data, folder: written(data, folder / "data.parquet"),
    "dask": lambda data, _: dd.from_pandas(data, npartitions=3),
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_container_never_changes_the_answer(source, tmp_path, monkeypatch):
    expected = lw.ols(FORMULA, GAPPY, weights="w", **CR1)
    monkeypatch.setattr(streams, "_SMALL_CELLS", 500)
    monkeypatch.setattr(streams, "_LEAST_ROWS", 100)
    monkeypatch.setattr(partitions, "_HELD_CELLS", 0)
    monkeypatch.setattr(links, "_LEAST_WAITING", 0)
    monkeypatch.setattr(links, "_WAITING_ROWS", 0)
    fit = lw.ols(FORMULA, SOURCES[source](GAPPY, tmp_path), weights="w", **CR1)
    assert_same(fit, expected)
    assert fit.notes == expected.notes
    assert_allclose(fit.effects["name"], expected.effects["name"], atol=1e-8)
    assert_allclose(fit.predict(GAPPY), expected.predict(GAPPY), atol=1e-9)
    if source != "shuffled":
        new = SOURCES[source](GAPPY, tmp_path)
        assert_allclose(np.asarray(expected.residuals(new)), expected.residuals(GAPPY), atol=1e-12)


@pytest.mark.parametrize("kept", [0, 2**28])
def test_blocks_and_threads_change_nothing(kept, monkeypatch):
    expected = lw.ols(FORMULA, GAPPY, **CR1)
    monkeypatch.setattr(blocking, "_MOST_ROWS", 64)
    monkeypatch.setattr(within, "_MOST_KEPT_CELLS", kept)
    fit = lw.ols(FORMULA, GAPPY, **CR1)
    assert_same(fit, expected)
    with most_threads.set(1):
        assert_array_equal(lw.ols(FORMULA, GAPPY, **CR1).se, fit.se)


@pytest.mark.parametrize(
    "labels",
    [
        DATA.firm * 10**15 - 2**62,
        DATA.firm.astype(np.uint64) + np.uint64(2**63),
        DATA.firm / 8,
        DATA.firm.astype("Int16"),
        DATA.firm.astype(str),
        pd.Timestamp("2020") + pd.to_timedelta(DATA.firm, "D"),
    ],
)
def test_any_kind_of_label(labels, tmp_path):
    data = DATA.assign(g=labels)
    fit, expected = lw.ols("y ~ x | g + year", data), lw.ols("y ~ x | firm + year", DATA)
    assert_same(fit, expected)
    assert_allclose(np.sort(fit.effects["g"]), np.sort(expected.effects["firm"]), atol=1e-10)
    fit.save(tmp_path / "model.json")
    for new in (data, written(data, tmp_path / "data.csv")):
        found = lw.load(tmp_path / "model.json").predict(new)
        assert_allclose(found, expected.predict(DATA), atol=1e-10)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_arrays(form):
    X, absorb = form(DATA[["x", "z"]].to_numpy()), [DATA.name.to_numpy(), DATA.year.to_numpy()]
    fit, expected = lw.ols(X, DATA.y, absorb=absorb), lw.ols("y ~ x + z | name + year", DATA)
    assert_same(fit, expected)
    assert list(fit.effects) == ["effect0", "effect1"]
    assert_allclose(fit.predict(X, absorb=absorb), expected.predict(DATA), atol=1e-11)
    assert_allclose(fit.residuals(X, DATA.y, absorb=absorb), expected.residuals(DATA), atol=1e-11)
    with pytest.raises(lw.InputError, match="absorb="):
        fit.predict(X)


def test_other_ways_to_give_effects(tmp_path):
    data = DATA.assign(sector=np.array([*"abc"])[DATA.worker % 3])
    expected = lw.ols("y ~ x + sector | firm + year", data)
    for fit in [
        lw.ols("y ~ x + sector", data, absorb=["firm", "year"]),
        lw.ols(data[["x", "sector"]], data.y, absorb=data[["firm", "year"]]),
        lw.ols("y ~ . | firm + year", data[["y", "x", "sector", "firm", "year"]]),
        lw.ols("y ~ 0 + x + sector | C(firm) + `a year`", data.assign(**{"a year": data.year})),
        lw.ols("y ~ x + sector | firm + I(2 * year + 1) + firm", data),
    ]:
        fit.save(tmp_path / "model.json")
        assert_same(lw.load(tmp_path / "model.json"), expected)
    assert lw.ols("y ~ I(x > 0 | z > 0) | firm", data).names == ["I(x > 0 | z > 0)"]


def test_effects_add_up_to_the_predictions():
    data = DATA.assign(x=DATA.x + 1000)
    fit = lw.ols("y ~ x | worker[t] + state:year", data)
    effects = fit.effects
    assert list(effects) == ["worker", "worker[t]", "state:year"]
    assert list(effects["worker"].index) == list(range(25))
    cells = effects["state:year"].loc[list(zip(data.state, data.year, strict=True))].to_numpy()
    own = data.worker.map(effects["worker"]) + data.worker.map(effects["worker[t]"]) * data.t
    assert_allclose(fit["x"] * data.x + own + cells, fit.predict(data), atol=1e-10)
    assert abs(cells.mean()) < 1e-12
    assert list(lw.ols("y + z ~ x | year", data).effects["year"].columns) == ["y", "z"]
    assert_allclose(lw.ols("y ~ 1 | year", data).effects["year"], data.groupby("year").y.mean())


@pytest.mark.parametrize("more", ["", " + worker"])
def test_what_the_data_cannot_determine_is_not_predicted(more):
    data = DATA.assign(cell=DATA.year + 10 * (DATA.state > 3))
    fit = lw.ols(f"y ~ x | state + cell{more}", data)
    new = {"x": [0] * 5, "worker": [1] * 5, "state": [0, 5, 0, 99, None], "cell": [1, 11, 11, 1, 1]}
    assert np.isnan(fit.predict(new)).tolist() == [False, False, True, True, True]
    assert "no fitted row connects" in " ".join(fit.notes)


def test_a_slope_that_a_level_never_showed_is_not_used():
    data = DATA.assign(t=DATA.t.where(DATA.state > 0, 0.1))
    fit = lw.ols("y ~ x | state[t]", data)
    assert np.isnan(fit.effects["state[t]"]).tolist() == [True] + [False] * 6
    assert np.isnan(fit.predict({"x": [0, 0], "state": [0, 0], "t": [0.1, 1]})).tolist() == [
        False,
        True,
    ]


def test_margins_tests_and_nested_models_are_those_of_the_dummy_regression():
    terms, levels = "x*z + I(x^2)", "C(worker) + C(year)"
    fit, full = (
        lw.ols(f"y ~ {terms} | worker + year", DATA),
        lw.ols(f"y ~ {terms} + {levels}", DATA),
    )
    assert_allclose(fit.margins("x", DATA), full.margins("x", DATA), rtol=1e-9)
    assert_allclose(fit.test("x = z, x:z = 0"), full.test("x = z, x:z = 0"), rtol=1e-8)
    for small, same in [
        ("x | worker + year", f"x + {levels}"),
        ("x | year", "x + C(year)"),
        (terms, terms),
    ]:
        found = lw.anova(lw.ols(f"y ~ {small}", DATA), fit)
        assert_allclose(found, lw.anova(lw.ols(f"y ~ {same}", DATA), full), rtol=1e-8)
    with pytest.raises(lw.InputError, match="lacks 'state'"):
        lw.anova(lw.ols("y ~ x | state", DATA), fit)


def test_a_table_has_a_row_for_each_effect_and_ranks_across_them():
    fits = [lw.ols(f"y ~ x{effects}", DATA) for effects in ("", " | year", " | year + worker")]
    table = lw.compare(*fits, labels={"year": "Year"})
    rows = {row[0]: row[1:] for row in table.sheet().rows}
    assert rows["Year effects"] == ["No", "Yes", "Yes"] and rows["worker effects"] == [
        "No",
        "No",
        "Yes",
    ]
    assert rows["Within R²"][0] == "" and len(table.ranking) == 3


def test_a_fit_prints_saves_and_pickles(tmp_path):
    fit = lw.ols(FORMULA, GAPPY, **CR1)
    assert "state:year (42 levels), worker[t] (25 levels)." in " ".join(str(fit).split())
    fit.save(path := tmp_path / "model.json")
    assert "effects" in json.loads(path.read_text())
    for copy in (lw.load(path), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert_array_equal(copy.predict(GAPPY), fit.predict(GAPPY))


def test_each_group_has_effects_of_its_own():
    fits = lw.ols("y ~ x | name", DATA, by="state")
    own = lw.ols("y ~ x | name", rows := DATA[DATA.state == 2])
    assert_same(fits[2], own)
    assert_allclose(fits.predict(rows), own.predict(rows), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.ols("y ~ x | frim", DATA), "no column 'frim'"),
        (lambda: lw.ols("y ~ x | firm | year", DATA), "cannot be told apart"),
        (lambda: lw.ols("y ~ x |", DATA), "cannot be told apart"),
        (lambda: lw.ols("y ~ x | firm * year", DATA), "cannot be read"),
        (lambda: lw.ols("y ~ x | firm[[t]]", DATA), "cannot be read"),
        (lambda: lw.ols("y ~ x | year[name]", DATA), "must hold numbers"),
        (lambda: lw.ols("y ~ x | z ~ t", DATA), "Use iv"),
        (lambda: lw.ols("y ~ x | firm", DATA, absorb="year"), "Give all in one"),
        (lambda: lw.ols("y ~ x | t", DATA), "each of the 400 is alone"),
        (lambda: lw.ols("y ~ x | firm", DATA.assign(x=np.nan)), "missing values"),
        (lambda: lw.ols("y ~ x | firm", DATA.assign(firm=np.nan)), "missing values"),
        (lambda: lw.ols("y ~ x | name", GAPPY, missing="raise"), "is missing"),
        (lambda: lw.ols("y ~ state | firm", DATA, collinear="raise"), "'state'"),
        (lambda: lw.ols(DATA.x, DATA.y, absorb=DATA.firm[:9].to_numpy()), "absorb has 9 values"),
        (lambda: lw.pcr("y ~ x + z | firm", DATA), "cannot absorb"),
        (lambda: lw.quantile("y ~ x | firm", DATA, q=[0.2, 0.8]), "cannot absorb"),
        (lambda: lw.ols("y ~ x", DATA).predict(DATA, absorb="firm"), "have 0"),
        (lambda: lw.ols("y ~ x | firm", DATA).update(DATA), "change the effects.*at once"),
        (lambda: lw.ols("y ~ x | firm", DATA).interval(DATA), r"no standard errors.*C\(firm"),
        (lambda: lw.ols("y ~ x | firm", DATA).invert(1.0), "curve of its own.*by="),
        (lambda: lw.ols("y ~ x:t | year[t]", DATA).margins("t", DATA), "part of a fixed effect"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lw.InputError, match=message):
        call()


def test_a_plus_among_slopes_parts_two_of_them():
    assert_same(lw.ols("y ~ x | worker[t + z]", DATA), lw.ols("y ~ x | worker[t, z]", DATA))


def test_zero_stands_for_no_effects():
    assert_same(lw.ols("y ~ x | 0", DATA), lw.ols("y ~ x", DATA))
    assert_same(lw.iv("y ~ t | 0 | x ~ z", DATA), lw.iv("y ~ t | x ~ z", DATA))


def test_effects_of_dates_can_be_looked_up_by_the_column():
    data = DATA.assign(day=pd.Timestamp("2020-01-31") + pd.to_timedelta(36 * DATA.year, "h"))
    fit = lw.ols("y ~ x | day", data)
    assert_allclose(data.day.map(fit.effects["day"]) + fit["x"] * data.x, fit.predict(data))


@pytest.mark.parametrize(
    ("effects", "terms"), [("state[t]", "C(state) * t"), ("year:state", "C(state) * C(year)")]
)
def test_an_effect_is_nested_in_its_slopes_and_its_interactions(effects, terms):
    found = lw.anova(lw.ols("y ~ x | state", DATA), lw.ols(f"y ~ x | {effects}", DATA))
    expected = lw.anova(lw.ols("y ~ x + C(state)", DATA), lw.ols(f"y ~ x + {terms}", DATA))
    assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_a_number_matches_the_level_that_spells_it_with_a_leading_zero():
    x = np.arange(9.0)
    numbers = pd.DataFrame({"x": x, "g": [1, 2, 10] * 3, "y": 2 * x + [5, 7, 11] * 3})
    texts = numbers.assign(g=["01", "02", "10"] * 3)
    for fitted, new, expected in (
        (texts, [2, 10, 3, None], [7, 11, np.nan, np.nan]),
        (texts, pd.Categorical([2, 1]), [7, 5]),
        (texts, ["2", "002", "02"], [np.nan, np.nan, 7]),
        (numbers.assign(g=numbers.g / 3), [str(1 / 3), "0.3"], [5, np.nan]),
        (numbers, ["02", "10", "03", None], [7, 11, np.nan, np.nan]),
    ):
        fit = lw.ols("y ~ x | g", fitted)
        assert_allclose(fit.predict({"x": np.zeros(len(new)), "g": new}), expected)
