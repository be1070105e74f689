"""A per-row option that is a term gives what the same values give as a column."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw

RANDOM = np.random.default_rng(0)
CONC = RANDOM.uniform(0.5, 20, 240)
DATA = pd.DataFrame(
    {
        "conc": CONC,
        "signal": 1 + 2 * CONC + 0.1 * CONC * RANDOM.normal(size=240),
        "n": RANDOM.integers(1, 4, 240),
        "lab": RANDOM.choice(list("abcde"), 240),
        "day": RANDOM.integers(30, size=240),
        "run time": RANDOM.uniform(1, 2, 240),
    }
)
FORMULA = "signal ~ conc"
CASES = [
    ("ols", "weights", "1/conc^2", 1 / CONC**2),
    ("ols", "weights", "conc:n", CONC * DATA.n),
    (
        "ols",
        "weights",
        "where(lab == 'a', 2, `run time`)",
        DATA["run time"].mask(DATA.lab == "a", 2),
    ),
    ("ols", "sigma", "sqrt(0.1 + signal^2/400)", np.sqrt(0.1 + DATA.signal**2 / 400)),
    ("ols", "counts", "2*n - 2", 2 * DATA.n - 2),
    ("ols", "cluster", "floor(day/3)", DATA.day // 3),
    ("ols", "cluster", "lab:n", DATA.lab + DATA.n.astype(str)),
    ("ols", "cluster", "C(lab)", DATA.lab),
    ("ridge", "folds", "day % 4", DATA.day % 4),
    ("lad", "weights", "1/conc", 1 / CONC),
]


@pytest.fixture(params=["pandas", "polars", "csv", "streamed", "dask"])
def holding(request, tmp_path, monkeypatch):
    def holding(frame):
        if request.param == "csv":
            frame.to_csv(tmp_path / "data.csv", index=False)
            return tmp_path / "data.csv"
        if request.param == "streamed":
            monkeypatch.setattr("leastwise.data.streams._SMALL_CELLS", 0)
            return [frame[start : start + 50] for start in range(0, len(frame), 50)]
        if request.param == "dask":
            return dd.from_pandas(frame, npartitions=5)
        return pl.from_pandas(frame) if request.param == "polars" else frame

    with dask.config.set(scheduler="synchronous"):
        yield holding


@pytest.mark.parametrize(
    ("estimator", "option", "term", "values"), CASES, ids=[c[2] for c in CASES]
)
def test_a_term_equals_its_column(holding, estimator, option, term, values):
    call = getattr(lw, estimator)
    expected = call(FORMULA, DATA.assign(own=values), **{option: "own"})
    assert_allclose(call(FORMULA, holding(DATA), **{option: term}).table(), expected.table(), 1e-9)


def test_sizes_of_errors_may_be_terms(holding):
    expected = lw.tls(FORMULA, DATA, sigma_x=0.01 * CONC, sigma_y=0.05 * DATA.signal)
    fit = lw.tls(FORMULA, holding(DATA), sigma_x={"conc": "0.01*conc"}, sigma_y="0.05*signal")
    assert_allclose(fit.table(), expected.table(), 1e-9)


def test_a_column_with_the_name_wins(holding):
    fit = lw.ols(FORMULA, holding(DATA.assign(**{"1/conc": DATA.n})), weights="1/conc")
    assert_allclose(fit.coef, lw.ols(FORMULA, DATA, weights="n").coef, 1e-12)


def test_a_gap_in_a_terms_column_drops_the_row(holding):
    gappy = DATA.assign(lab=DATA.lab.where(DATA.index >= 60))
    for options in ({"weights": "1 + (lab == 'a')"}, {"cluster": "lab:n"}):
        fit, expected = (lw.ols(FORMULA, d, **options) for d in (holding(gappy), DATA[60:]))
        assert fit.nobs == 180
        assert_allclose(fit.table(), expected.table(), 1e-9)


@pytest.mark.parametrize("options", [{"weights": "1/conc^2"}, {"cluster": "sqrt(conc - 0.1) > 2"}])
def test_an_undefined_term_is_refused_with_its_row(holding, options):
    blank = DATA.assign(conc=DATA.conc.mask(DATA.index == 170, 0))
    with pytest.raises(lw.InputError, match=r"undefined in (row 170 |data row 171 )"):
        lw.ols(FORMULA, holding(blank), **options)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("1/conx^2", "no column 'conx'. Did you mean 'conc'"),
        ("1/conc^", "cannot be read as a term"),
        ("run tme", "Did you mean 'run time'"),
        ("open('x')", "not one of the known functions"),
        ("conc[0]", "not allowed"),
        ("1/scale(conc)", "depends on other rows"),
        ("1/4", "reads no column"),
        ("1/lab", "'lab' must hold numbers"),
        ("-conc", "must be finite and not negative"),
        ("conc * 0 + 1e308", "under 1e150"),
    ],
)
def test_bad_terms_are_refused(term, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(FORMULA, DATA, weights=term)


def test_a_dot_keeps_the_columns_that_a_term_reads():
    fit = lw.ols("signal ~ .", DATA[["signal", "conc"]], weights="1/conc^2")
    assert fit.names == ["Intercept", "conc"]


def test_a_saved_term_is_used_on_more_rows(holding, tmp_path):
    lw.ols(FORMULA, DATA[:100], weights="1/conc^2").save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json").update(holding(DATA[100:]))
    expected = lw.ols(FORMULA, DATA, weights=1 / CONC**2)
    assert "weights = '1/conc^2'" in repr(fit)
    assert_allclose(fit.table(), expected.table(), 1e-9)
    leverage = expected.diagnose(DATA, weights=1 / CONC**2).leverage
    assert_allclose(fit.diagnose(holding(DATA)).leverage, leverage, 1e-9)
    intervals = expected.interval(DATA, weights=1 / CONC**2)
    assert_allclose(fit.interval(holding(DATA[["conc"]])), intervals, 1e-9)


def test_a_prediction_interval_takes_other_weights_and_asks_for_what_it_lacks():
    fit, new = lw.ols(FORMULA, DATA, weights="1/signal^2"), {"conc": [1.0, 4.0]}
    assert_array_equal(fit.interval(new, weights="1/conc"), fit.interval(new, weights=[1, 0.25]))
    with pytest.raises(lw.InputError, match=r"weights='1/signal\^2'.* no column 'signal'"):
        fit.interval(new)


def test_groups_are_not_worked_out_from_rounded_ids():
    data = DATA.assign(id=10**17 + DATA.day)
    paired = lw.ols(FORMULA, data, cluster="id:lab")
    assert_allclose(paired.se, lw.ols(FORMULA, data, cluster="day:lab").se, 1e-9)
    with pytest.raises(lw.InputError, match="too long for a term"):
        lw.ols(FORMULA, data, cluster="id % 5")


def test_a_term_reads_columns_that_come_by_position_or_as_x():
    fit = lw.ols(FORMULA, DATA, weights="1/conc^2")
    assert_array_equal(fit.interval([1.0, 4.0]), fit.interval({"conc": [1.0, 4.0]}))
    assert_allclose(lw.ols(DATA[["conc"]], DATA.signal, weights="1/conc^2").se, fit.se, 1e-12)


@pytest.mark.parametrize(
    "text", ["day + n", "day*n", "day^n", "day/n", "day#n", "C(day)+`n`", "lab:n+day"]
)
def test_groupings_joined_as_in_r_are_not_taken_for_arithmetic(text):
    with pytest.raises(lw.InputError, match=r"joins labels.*cluster=\['a', 'b'\]"):
        lw.ols(FORMULA, DATA, cluster=text)
    with pytest.raises(lw.InputError, match=r"joins labels.*Write 'a:b'"):
        lw.ols(FORMULA, DATA, panel=text, time="day", cov_type="hac")


@pytest.mark.parametrize("option", ["cluster", "weights", "time"])
def test_a_one_sided_formula_is_not_taken_for_a_negation(option):
    with pytest.raises(lw.InputError, match="~ means 'not'"):
        lw.ols(FORMULA, DATA, **{option: "~day"})


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("I(day + n)", DATA.day + DATA.n),
        ("day - n", DATA.day - DATA.n),
        ("100*day + n", 100 * DATA.day + DATA.n),
        ("I(~(day > 3))", DATA.day <= 3),
    ],
)
def test_arithmetic_that_is_plainly_meant_makes_groups(text, labels):
    expected = lw.ols(FORMULA, DATA, cluster=labels).se
    assert_allclose(lw.ols(FORMULA, DATA, cluster=text).se, expected, 1e-9)


def test_a_gap_in_one_batch_does_not_split_pairs_with_a_truth_value():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=40), "y": random.normal(size=40)})
    data = data.assign(site=[*"aabb"] * 10, flag=pd.array([True, False] * 20, "boolean"))
    data.loc[0, "flag"] = None
    fit = lw.ols("y ~ x", iter([data[:20], data[20:]]), cluster="site:flag")
    assert_allclose(fit.se, lw.ols("y ~ x", data[1:], cluster=np.arange(1, 40) % 4).se)
