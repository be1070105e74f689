import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

LABELS = ["-1 day", "0 days", "00:00:01.500", "09:30", "2 days", "2 days 03:00", "10 days"]
WAITS = pd.to_timedelta([-86_400, 0, 1.5, 34_200, 172_800, 183_600, 864_000], "s")
PLACES = np.arange(70)[::-1] % 7
DATA = pd.DataFrame({"wait": WAITS[PLACES], "x": np.arange(70.0) ** 2})
DATA["y"] = 10 * PLACES + 2 * DATA.x


@pytest.mark.parametrize(
    "form", [pd.DataFrame.copy, pl.from_pandas, lambda d: iter([d[:3], d[3:]])]
)
def test_levels_are_written_and_sorted_as_durations(form):
    fit = lw.ols("y ~ 0 + C(wait) + x", form(DATA))
    assert list(fit.names) == [*(f"C(wait)[{label}]" for label in LABELS), "x"]
    assert_allclose(fit.coef, [0, 10, 20, 30, 40, 50, 60, 2], atol=1e-9)
    assert_allclose(fit.predict(DATA.astype({"wait": "m8[ms]"})), DATA.y)


def test_a_text_file_holds_durations_as_pandas_writes_them(tmp_path):
    data = DATA.assign(wait=(DATA.wait + pd.Timedelta(3601, "s")).mask(DATA.x == 4))
    data.to_csv(path := tmp_path / "data.csv", index=False)
    for formula in ("y ~ x + wait", "y ~ x + C(wait)"):
        fit, expected = lw.ols(formula, path), lw.ols(formula, data)
        assert fit.names == expected.names
        assert_allclose(fit.coef, expected.coef, atol=1e-9)


def test_levels_that_were_saved_as_dates_are_still_found():
    fit = lw.ols("y ~ C(wait) + x", DATA.assign(wait=DATA.wait + pd.Timestamp(0)))
    assert_allclose(fit.predict(DATA), DATA.y)


def test_effects_are_named_by_their_durations():
    assert list(lw.ols("y ~ x | wait", DATA).effects["wait"].index) == LABELS


def test_keys_are_durations_and_are_saved(tmp_path):
    lw.ols("y ~ x", DATA, by="wait").save(tmp_path / "fits.json")
    fits = lw.load(tmp_path / "fits.json")
    assert (fits.keys == WAITS.to_numpy()).all()
    assert_allclose(fits[pd.Timedelta("2D")].coef, [40, 2])
    assert_allclose(fits.predict(DATA), DATA.y)
    assert "2 days 03:00" in repr(fits)
    assert fits.table().index[-1][0] == pd.Timedelta("10D")


def test_times_of_day_in_a_file_are_not_dates():
    content = "at,y\n" + "09:30,1\n14:00,3\n" * 3
    fits = lw.ols("y ~ 0 + at", io.StringIO(content), by="at")
    assert_allclose(fits.coef.ravel(), [24 / 9.5, 3 * 24 / 14])
    assert "14:00" in repr(fits)


def test_a_sample_called_na_keeps_its_name(tmp_path):
    standards = {"conc": [0, 1, 2, 3], "signal": [0.0, 2.01, 3.99, 6.0]}
    (path := tmp_path / "new.csv").write_text(
        "name,mass,signal\nAB,1.5,1\nNA,NA,2\nNA,2,4\nCD,3,5\n"
    )
    found = lw.calibrate(lw.ols("signal ~ conc", standards), standards, path, sample="name").results
    assert list(found["name"]) == ["AB", "NA", "NA", "CD"]
    assert_allclose(found["mass"], [1.5, np.nan, 2, 3])


def test_durations_are_compared_with_their_text():
    for text, place in (("09:30", 3), ("2 days 03:00", 5), ("-1 day", 0)):
        assert lw.ols("y ~ x", DATA, weights=f"wait <= '{text}'").nobs == 10 * (place + 1)
        assert lw.ols("y ~ x", DATA, weights=f"wait == '{text}'").nobs == 10
    with pytest.raises(lw.InputError, match="'noon' is not a duration"):
        lw.ols("y ~ I(wait > 'noon')", DATA)
    with pytest.raises(lw.InputError, match="'wait' holds text, which has no order"):
        lw.ols("y ~ I(wait > 'a')", DATA.assign(wait=["a", "b"] * 35))
