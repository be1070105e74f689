"""Which rows a window holds, and that it predicts only later ones."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.results.many import windows

RANDOM = np.random.default_rng(1)
ROWS = 160
DATA = pd.DataFrame(
    {
        "x": RANDOM.normal(size=ROWS),
        "y": RANDOM.normal(size=ROWS),
        "g": RANDOM.choice(["a", "b"], ROWS),
        "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 600, ROWS) * 8, "h"),
        "firm": RANDOM.integers(0, 6, ROWS),
    }
)
DATA.loc[7, "x"] = np.nan
DATA["tenths"] = (DATA.t - pd.Timestamp("2024-01-01")).dt.days / 10


def assert_fresh(fits, row, rows, call=lw.ols, **options):
    alone = call("y ~ x", rows, **options)
    assert fits.nobs[row] == alone.nobs == fits[row].nobs
    assert_allclose([fits.coef[row], fits[row].coef], [alone.coef] * 2, rtol=1e-10)
    assert_allclose(fits.se[row], alone.se, rtol=1e-8)


@pytest.mark.parametrize(
    ("window", "reach"),
    [
        ("20d", pd.Timedelta(days=20)),
        ("488 hours", pd.Timedelta(hours=488)),
        (datetime.timedelta(weeks=3), pd.Timedelta(weeks=3)),
        ("1mo", pd.DateOffset(months=1)),
        ("expanding", pd.Timedelta(days=999)),
    ],
)
def test_a_duration_holds_the_times_after_its_start_and_up_to_its_end(window, reach):
    fits = lw.ols("y ~ x", DATA, by="g", time="t", window=window, min_rows=4)
    for row, (g, t) in enumerate(zip(DATA.g, DATA.t, strict=True)):
        rows = DATA[(DATA.g == g) & (DATA.t <= t) & (DATA.t > t - reach)].dropna()
        assert fits.nobs[row] == len(rows) and np.isnan(fits.coef[row, 0]) == (len(rows) < 4)
        if row % 20 == 0 and len(rows) >= 4:
            assert_fresh(fits, row, rows)


def test_times_that_are_numbers():
    fits = lw.ols("y ~ x", DATA, time="tenths", window="1.3 units", min_rows=3)
    assert_array_equal(
        fits.nobs, lw.ols("y ~ x", DATA, time=DATA.t.dt.floor("D"), window="13d", min_rows=3).nobs
    )


def test_a_count_waits_until_it_is_full_and_a_gap_takes_a_place():
    fits = lw.ols("y ~ x", DATA, window=10)
    assert np.isnan(fits.coef[:9]).all() and "not yet" in fits.reasons[8] and not fits.reasons[9]
    assert fits.nobs[[8, 9, 16, 17]].tolist() == [8, 9, 9, 10] and np.isnan(fits[3].coef).all()
    assert_fresh(fits, 12, DATA[3:13])
    assert_array_equal(fits[-1].coef, fits[ROWS - 1].coef)
    assert np.isnan(lw.ols("y ~ x", DATA, window=10, min_rows=10).r2[:17]).all()


def test_an_outlier_that_has_left_leaves_no_trace():
    spoilt = DATA.assign(
        y=DATA.y.mask(DATA.index == 40, 1e12), x=DATA.x.mask(DATA.index == 41, 1e12)
    )
    clean, fits = (lw.ols("y ~ x", data, window=10) for data in (DATA, spoilt))
    assert_array_equal([fits.coef[51:], fits.se[51:]], [clean.coef[51:], clean.se[51:]])


@pytest.mark.parametrize(
    ("call", "options"),
    [(lw.ols, {"cov_type": "hac", "lags": 2}), (lw.ols, {"cluster": "firm"}), (lw.ridge, {})],
)
def test_windows_that_the_ordinary_solver_must_fit(call, options):
    fits = call("y ~ x", DATA[:40], window=35, **options)
    assert_fresh(fits, 38, DATA[4:39], call, **options)
    assert_allclose(fits.predict(DATA[:40])[39], fits[38].predict(DATA[39:40])[0])
    assert_allclose(fits.table().loc[38], fits[38].table())


def test_a_window_with_default_hac_errors_has_each_terms_degrees_of_freedom():
    data = DATA[:62].assign(late=np.arange(62) > 55)
    fits, alone = (
        lw.ols("y ~ x + late", rows, cov_type="hac", **options)
        for rows, options in ((data, {"window": 60}), (data[2:], {}))
    )
    assert_allclose(fits.confint()[-1], alone.confint(), rtol=1e-8)
    assert_allclose(fits.table().loc[61], alone.table(), rtol=1e-8)


def test_a_prediction_uses_only_earlier_rows():
    fits = lw.ols("y ~ x", DATA, by="g", time="t", window=12)
    later = DATA[:3].assign(t=pd.Timestamp("2030-01-01"), g=["a", "b", "c"])
    rows = pd.concat([DATA, later], ignore_index=True)
    predicted = fits.predict(rows)
    for row in [*range(0, ROWS, 9), ROWS, ROWS + 1, ROWS + 2]:
        earlier = DATA[(DATA.g == rows.g[row]) & (DATA.t < rows.t[row])].sort_values(
            "t", kind="stable"
        )
        expected = np.nan
        if len(earlier) >= 12:
            expected = lw.ols("y ~ x", earlier[-12:]).predict(rows[row : row + 1])[0]
        assert_allclose(predicted[row], expected, rtol=1e-10)
    assert_allclose(fits.residuals(rows), rows.y - predicted, atol=1e-12)


def test_without_time_only_the_fitted_rows_can_be_predicted():
    fits = lw.ols("y ~ x", DATA, by="g", window=12)
    before = DATA[:100][DATA.g[:100] == DATA.g[100]][-12:]
    assert_allclose(fits.predict(DATA)[100], lw.ols("y ~ x", before).predict(DATA[100:101])[0])
    for rows in (DATA[:50], DATA[::-1], pd.concat([DATA, DATA])):
        with pytest.raises(lw.InputError, match="must be the fitted rows"):
            fits.predict(rows)


@pytest.mark.parametrize("options", [{"window": 9}, {"window": "30d", "time": "t", "min_rows": 4}])
def test_files_dask_saving_and_pickling(options, tmp_path):
    data = DATA.assign(g=DATA.g.mask(DATA.index == 30))
    data.to_csv(tmp_path / "rows.csv", index=False)
    on_dask = dd.from_pandas(data, npartitions=3)
    fits, *others = (
        lw.ols("y ~ x", rows, by="g", weights="1 + firm", **options)
        for rows in (data, tmp_path / "rows.csv", on_dask)
    )
    assert "gap in `by`" in fits.reasons[30]
    fits.save(tmp_path / "fits.json")
    for copy in (*others, lw.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits))):
        assert_allclose(copy.table(), fits.table(), rtol=1e-9)
        assert_allclose(np.asarray(copy.predict(on_dask)), fits.predict(data), rtol=1e-9)
        assert str(copy) == str(fits)


def test_the_table_and_the_plot_know_the_groups_and_times():
    fits = lw.ols("y ~ x", DATA, by="g", time="t", window=12)
    assert fits.table().index[5] == (DATA.g[2], DATA.t[2], 2, "x")
    (ax,) = fits.plot(terms="x", keys=["b"]).axes
    assert_array_equal(ax.lines[0].get_xdata(), np.sort(DATA.t[DATA.g == "b"]))
    assert "160 fits in windows of 12 rows by g" in str(fits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"window": bad}, "cannot be used")
            for bad in (0, -3, 2.5, True, "3m", "3MS", "0d", [5])
        ),
        ({"min_rows": 5}, "only to a `window`"),
        ({"window": 5, "min_rows": 6}, "more than"),
        ({"window": 5, "min_rows": 0}, "not a count"),
        ({"window": "5d"}, "needs `time`"),
        ({"window": "5d", "time": "tenths"}, "holds numbers"),
        ({"window": "5 units", "time": "t"}, "holds dates"),
        ({"window": 5, "time": "t", "panel": "g"}, "as `by`"),
        ({"window": 5, "absorb": "firm"}, "fixed effects"),
        ({"window": "expanding", "cov_type": "hc3"}, "shorter"),
    ],
)
def test_refusals(options, message, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_READINGS", 1e4)
    with pytest.raises(lw.InputError, match=message):
        lw.ols("y ~ x", DATA, **options)


def test_a_month_before_the_last_days_of_march_is_the_same_day():
    data = DATA.assign(t=pd.date_range("2021-02-21", periods=ROWS, freq="6h"))
    fits = lw.ols("y ~ x", data, time="t", window=np.timedelta64(1, "M"))
    for row in range(140, ROWS):
        rows = data[: row + 1]
        assert_fresh(fits, row, rows[rows.t > data.t[row] - pd.DateOffset(months=1)])


def test_the_table_keeps_nanoseconds_and_its_names_apart():
    data = DATA.assign(t=pd.Timestamp("2024-05-05 13:00") + pd.to_timedelta(np.arange(ROWS), "ns"))
    table = lw.ols("y ~ x", data, time="t", window="9ns").table().reset_index()
    assert_array_equal(table.t_key[::2], data.t)
    assert_allclose(table.t, table.coef / table.se)


def test_groups_that_were_arrays_are_checked_if_they_are_given_again():
    fits = lw.ols(DATA.tenths, DATA.y, by=DATA.g, window=12)
    assert_array_equal(fits.predict(DATA.tenths, by=DATA.g), fits.predict(DATA.tenths))
    with pytest.raises(lw.InputError, match="another group"):
        fits.predict(DATA.tenths, by=DATA.g.to_numpy()[::-1])


def test_a_limit_holds_for_windows_that_compiled_code_passes_on(monkeypatch):
    monkeypatch.setattr(windows, "_MOST_READINGS", 1e3)
    assert lw.ols("y ~ x", DATA, window="expanding", cov_type="hc1").se[-1].all()
    with pytest.raises(lw.InputError, match="Nearly collinear"):
        lw.ols("y ~ x + I(x + 1e-12 * firm)", DATA, window="expanding")


def test_times_that_are_durations_stay_durations(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    data = pd.DataFrame({"x": x, "y": y, "t": pd.to_timedelta(np.arange(-3, 27), "h")})
    fits = lw.ols("y ~ x", data, time="t", window="10h")
    fits.save(tmp_path / "fits.json")
    for own in (fits, lw.load(tmp_path / "fits.json")):
        assert own.table().index.unique(0).tolist() == data.t.tolist()
        assert "1970" not in str(own)
    assert_allclose(fits.coef[-1], lw.ols("y ~ x", data[-10:]).coef)
    assert_allclose(fits.plot().axes[-1].lines[-1].get_xdata()[-1], 26 / 24)
    with pytest.raises(lw.InputError, match="needs a calendar"):
        lw.ols("y ~ x", data, time="t", window="1mo")
