from unittest.mock import patch

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import firm_years

import leastwise as lw
from leastwise.data import streams
from leastwise.data.distributed import partitions

DATA = firm_years().sample(frac=1, random_state=0).reset_index(drop=True)
DATA["g"] = np.array(["a", "b", "c"])[np.arange(len(DATA)) % 3]
KEYS = {"time": "year", "panel": "firm"}
FORMULA = "y ~ lag(x, 2) + diff(z) + lead(x)"


def earlier(name, steps=1, data=DATA):
    wanted = pd.MultiIndex.from_arrays([data.firm, data.year - steps])
    return data.set_index(["firm", "year"], drop=False)[name].reindex(wanted).to_numpy()


def test_shifts_equal_fixest():
    # feols(y ~ l(x, 2) + d(z) + f(x), panel.id = ~firm + year, vcov = "iid")
    fit = lw.ols(FORMULA, DATA, **KEYS)
    assert (fit.nobs, fit.names[1:]) == (128, ["lag(x, 2)", "diff(z)", "lead(x)"])
    coef = [0.21858905030053, 0.19260461939009, -0.00800844093531, 0.44283933010295]
    se = [0.12086055998924, 0.12333281652207, 0.12306785099474, 0.12876246579769]
    assert_allclose([fit.coef, fit.se], [coef, se], rtol=1e-10)
    assert "Lags count steps of 1 in 'year', within each 'firm'." in fit.notes


@pytest.mark.parametrize(
    ("term", "by_hand", "values"),
    [
        ("lag(x, 1)", "v", earlier("x")),
        ("lag(x, -3)", "v", earlier("x", -3)),
        ("lag(lead(x))", "v", DATA.x),
        ("diff(x, 2)", "v", DATA.x - earlier("x", 2)),
        ("diff(diff(x))", "v", DATA.x - 2 * earlier("x") + earlier("x", 2)),
        ("diff(exp(x))", "v", np.exp(DATA.x) - np.exp(earlier("x"))),
        ("lag(y):z", "v:z", earlier("y")),
        ("lag(g, 1)", "v", earlier("g")),
        ("C(lag(firm))", "C(v)", earlier("firm")),
        ("poly(lag(x), 2)", "poly(v, 2)", earlier("x")),
        ("lag(x) + C(year)", "v + C(year)", earlier("x")),
    ],
)
def test_a_shift_is_the_column_made_by_hand(term, by_hand, values, tmp_path):
    lw.ols(f"y ~ {term}", DATA, **KEYS).save(tmp_path / "m.json")
    fit, made = lw.load(tmp_path / "m.json"), DATA.assign(v=values)
    expected = lw.ols(f"y ~ {by_hand}", made)
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-9)
    assert_allclose(fit.residuals(DATA), expected.residuals(made), atol=1e-12)
    assert_allclose(fit.interval(DATA), expected.interval(made), atol=1e-12)
    assert_allclose(fit.diagnose(DATA).leverage, expected.diagnose(made).leverage)


def test_a_row_that_is_not_fitted_still_gives_lags():
    data = DATA.assign(y=DATA.y.mask(DATA.year == 9), x=DATA.x.mask(DATA.year == 20))
    data["w"] = 1.0 * (data.year != 30)
    fit = lw.ols("y ~ lag(x)", data, weights="w", **KEYS)
    assert_allclose(
        fit.coef, lw.ols("y ~ v", data.assign(v=earlier("x", 1, data)), weights="w").coef
    )


def test_a_row_with_no_time_or_panel_is_left_out():
    data = DATA.assign(year=DATA.year.mask(DATA.index < 9), firm=DATA.firm.mask(DATA.index > 170))
    fit, rest = (lw.ols(FORMULA, rows, **KEYS) for rows in (data, data.dropna()))
    assert_allclose(fit.coef, rest.coef)
    assert_array_equal(fit.predict(data)[9:171], fit.predict(data.dropna()))


def test_the_dot_leaves_out_time_and_panel(tmp_path):
    lw.ols("diff(y) ~ . + lag(x, 1) - g", DATA, **KEYS).save(tmp_path / "m.json")
    assert lw.load(tmp_path / "m.json").names == ["Intercept", "x", "z", "lag(x, 1)"]


def dates(start, frequency, **options):
    return pd.date_range(start, periods=41, freq=frequency, **options)


TIMES = {
    "every fifth year": 1900 + 5 * np.arange(41),
    "fractions of a year": np.round(2000 + np.arange(41) / 12, 3),
    "tiny units": 1e-9 * np.arange(41),
    "huge integers": 2**60 + np.arange(41),
    "days": dates("2020-02-20", "D"),
    "days across a change of clocks": dates("2021-03-10", "D", tz="Europe/Berlin"),
    "working days": dates("2020-02-20", "B"),
    "weeks": dates("2020-02-20", "W"),
    "ends of months": dates("2019-12-31", "ME"),
    "last working days": dates("2019-12-31", "BME"),
    "years": dates("1990-01-01", "YS"),
    "hours": dates("2020-02-20", "h"),
    "nanoseconds": dates("2020-02-20 11:00", "ns"),
    "durations": pd.to_timedelta(np.arange(41) * 20, "ms"),
    "periods": pd.period_range("2000Q1", periods=41, freq="Q"),
    "quarters as text": pd.period_range("2000Q1", periods=41, freq="Q").astype(str),
    "months as text": pd.period_range("2000-01", periods=41, freq="M").astype(str),
    "Stata's months": np.array([f"{2000 + n // 12}m{1 + n % 12}" for n in range(41)]),
    "R's quarters": np.array([f"{2000 + n // 4} Q{1 + n % 4}" for n in range(41)]),
    "dates as text": dates("2020-02-20", "D").astype(str),
    "a category of years": pd.Categorical(2000 + np.arange(41)),
}


@pytest.mark.parametrize("kind", TIMES)
def test_the_units_of_time_change_nothing(kind, tmp_path):
    data, options = DATA[DATA.year != 17], {"cov_type": "hac", "lags": 3, **KEYS}
    expected, timed = lw.ols(FORMULA, data, **options), data.assign(year=TIMES[kind][data.year])
    lw.ols(FORMULA, timed, **options).save(tmp_path / "m.json")
    fit = lw.load(tmp_path / "m.json")
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-12)
    late = (data.year > 6).to_numpy()
    assert_allclose(fit.predict(timed[late]), expected.predict(data[late]))
    timed.to_csv(tmp_path / "data.csv", index=False)
    if kind != "durations":
        assert_allclose(lw.ols(FORMULA, tmp_path / "data.csv", **options).se, fit.se, rtol=1e-12)


def test_new_rows_are_shifted_by_the_fits_own_step():
    fit = lw.ols("y ~ lag(x)", DATA, **KEYS)
    new = {"firm": ["new"] * 3, "year": [50, 52, 53], "x": [1.0, 2.0, np.nan]}
    assert_allclose(fit.predict(new), [np.nan, np.nan, fit.coef @ [1, 2]])
    assert np.isnan(fit.predict(DATA[DATA.year % 2 == 0])).all()


def test_a_shifted_response_needs_no_time_to_predict():
    fit = lw.ols("lead(y) ~ x", DATA, **KEYS)
    assert_allclose(fit.predict([0.0, 1.0]), np.cumsum(fit.coef))
    assert_allclose(fit.residuals(DATA), earlier("y", -1) - fit.predict(DATA))


def test_no_rows_give_no_predictions():
    assert lw.ols(FORMULA, DATA, **KEYS).predict(DATA[:0]).shape == (0,)
    for empty in (DATA[:0], dd.from_pandas(DATA[:0])):
        with pytest.raises(lw.InputError, match="no rows"):
            lw.ols(FORMULA, empty, **KEYS)


def in_batches(data):
    return [data[start : start + 23] for start in range(0, len(data), 23)]


CONTAINERS = {
    "polars": pl.from_pandas,
    "batches": in_batches,
    "iterator": lambda data: iter(in_batches(data)),
    "dask": lambda data: dd.from_pandas(data, npartitions=7),
}


@pytest.mark.parametrize("lags", [None, 2])
@pytest.mark.parametrize("container", CONTAINERS)
def test_chunking_changes_nothing(container, lags):
    data = DATA.assign(year=TIMES["ends of months"][DATA.year], firm="f" + DATA.firm.astype(str))
    formula, options = f"{FORMULA} + lag(g)", {"cov_type": "hac", "lags": lags, **KEYS}
    expected = lw.ols(formula, data, **options)
    with (
        patch.multiple(streams, _SMALL_CELLS=0, _LEAST_ROWS=1),
        patch.object(partitions, "_HELD_CELLS", 0),
    ):
        fit = lw.ols(formula, CONTAINERS[container](data), **options)
        residuals = np.asarray(fit.residuals(CONTAINERS[container](data)))
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-10)
    assert_allclose(residuals, expected.residuals(data), atol=1e-12)


@pytest.mark.parametrize("estimator", [lw.ridge, lw.pcr, lw.bayes, lw.tls, lw.lad, lw.quantile])
def test_other_estimators_take_lags(estimator):
    fit = estimator("y ~ x + lag(x)", DATA, **KEYS)
    assert_allclose(fit.coef, estimator("y ~ x + v", DATA.assign(v=earlier("x"))).coef)
    with pytest.raises(lw.InputError, match="uses `time` only for lag"):
        estimator("y ~ x", DATA, **KEYS)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "Give `time`"),
        ("y ~ lag(x)", {"time": "year"}, r"row \d+ .* same 'year' as row \d+ .* Give `panel`"),
        ("y ~ lag(x)", {"time": "year", "panel": "g"}, "same 'year' and 'g'"),
        ("y ~ lag(x)", {"time": "z"}, "'z' is not evenly spaced"),
        ("y ~ x", {"weights": "lag(x)", **KEYS}, "only in a formula"),
        ("y ~ lag(xx)", KEYS, "no column 'xx'"),
        ("y ~ lag(x, 1.5)", KEYS, r"Write lag\(x\)"),
        ("y ~ diff(scale(x))", KEYS, r"Write scale\(diff\(x\)\)"),
        ("y ~ lag(x, 99)", KEYS, r"lag\(x, 99\)"),
        (f"y ~ {'diff(' * 40}x{')' * 40}", KEYS, "nests too deeply"),
    ],
)
def test_shifts_that_cannot_be_made_are_refused(formula, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(formula, DATA, **options)


def test_new_rows_that_cannot_be_shifted_are_refused():
    fit = lw.ols(FORMULA, DATA, **KEYS)
    for data, message in [
        (DATA.drop(columns="year"), "no column 'year'"),
        (DATA.assign(year=DATA.year + 0.5), "between the fit's steps"),
        (DATA.assign(year=TIMES["days"][DATA.year]), "holds dates, but was fitted as numbers"),
    ]:
        with pytest.raises(lw.InputError, match=message):
            fit.predict(data)
    with pytest.raises(lw.InputError, match="cannot be updated"):
        fit.update(DATA)
    with pytest.raises(lw.InputError, match="name of a column"):
        lw.ols(FORMULA, DATA, time=DATA.year, panel="firm").predict(DATA)
