"""`margins`, against statsmodels' tests of gradients made by hand, and differences of predictions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from leastwise.data.formula.syntax import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
random = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": random.integers(10, 90, 200) / 128 + 1 / 512,
        "z": random.normal(size=200),
        "g": random.choice(["a", "b", "c"], 200),
        "n": random.integers(0, 4, 200),
    }
)
DATA["y"] = np.sin(6 * DATA.x) * (1 + (DATA.g == "b")) + DATA.z + random.normal(size=200)


def test_slopes_and_contrasts_equal_statsmodels():
    x, z, b, c = DATA.x, DATA.z, 1.0 * (DATA.g == "b"), 1.0 * (DATA.g == "c")
    X = np.c_[np.ones(200), np.log(x), z, b, c, x * z, x**2 * b, x**2 * c, x**2]
    theirs = sm.OLS(DATA.y, X).fit(cov_type="HC3", use_t=True)
    fit = lw.ols("y ~ log(x) + z + x:z + I(x^2)*g", DATA, cov_type="hc3")

    def expected(rows):
        found = theirs.t_test(np.array(rows)).summary_frame(alpha=0.1)
        return found.iloc[:, [0, 1, 4, 5, 3]]

    means = [2 * (x * b).mean(), 2 * (x * c).mean(), 2 * x.mean()]
    rows = [[0, (1 / x).mean(), 0, 0, 0, held, *means] for held in (z.mean(), -1, 2)]
    assert_allclose(fit.margins("x", DATA, level=0.9), expected(rows[:1]), rtol=1e-9)
    found = fit.margins("x", DATA, at={"z": [-1, 2]}, level=0.9)
    assert_allclose(found.loc[[-1, 2]], expected(rows[1:]), rtol=1e-9)
    square = (x**2).mean()
    found = fit.margins("g", DATA, level=0.9).loc[["b - a", "c - a"]]
    rows = [[0, 0, 0, 1, 0, 0, square, 0, 0], [0, 0, 0, 0, 1, 0, 0, square, 0]]
    assert_allclose(found, expected(rows), rtol=1e-9)
    assert list(found) == ["value", "se", "low", "high", "pvalue"]


def by_differences(fit, data, step=1e-6):
    up, down = (fit.predict(data.assign(x=data.x + h)).mean() for h in (step, -step))
    return (up - down) / (2 * step)


SMOOTH = [f for f, n in FUNCTIONS.items() if n == 1 and f not in ("sign", "floor", "ceil")]
BOUNDS = "lower_bound=0, upper_bound=1"


@pytest.mark.parametrize(
    "terms",
    [
        *(f"{f}(x + {int(f == 'arccosh')})" for f in SMOOTH),
        "I(-x^z / (1 + x) - 2^x * x + x % 0.25)",
        "maximum(x, 0.5) + minimum(0.3, x)",
        "abs(x - 0.501953125) + maximum(x, 0.251953125)",
        "where(x > 0.3, sqrt(x - 0.3), x)",
        "x*I(x > 0.5)",
        "scale(log(x)):z + center(x):x",
        "poly(x, 4)*g",
        "poly(sqrt(x), 3, raw=True):poly(z, 2)",
        f"bs(x, df=6, {BOUNDS})*C(g, Sum)",
        f"bs(x, df=4, degree=1, {BOUNDS})",
        "bs(x, df=5, lower_bound=0.2, upper_bound=0.6, extrapolation='extend')",
        "bs(x, df=5, lower_bound=0.2, upper_bound=0.6, extrapolation='clip')",
        "cr(x, df=5)*z",
        "cr(log(x), df=4, constraints='center')",
        "cc(x, df=4, lower_bound=0.2, upper_bound=0.6)",
    ],
)
def test_slopes_are_those_of_the_predictions(terms):
    fit = lw.ols(f"y ~ {terms}", DATA)
    assert_allclose(fit.margins("x", DATA).value, by_differences(fit, DATA), rtol=1e-7)


@pytest.mark.parametrize("terms", ["poly(x, 3)*g", "bs(x, df=5)", "cr(x, df=4)", "x*z"])
def test_an_offset_changes_nothing(terms):
    near, far = (d := DATA.assign(x=DATA.x * 512, z=DATA.n)), d.assign(x=d.x + 1.7e9)
    found, expected = (lw.ols(f"y ~ {terms}", d).margins("x", d) for d in (far, near))
    assert_allclose(found, expected, rtol=1e-6)


def test_a_contrast_is_from_the_baseline_at_each_value():
    fit = lw.ols("y ~ x*C(n, Treatment(2))*g", DATA)
    found = fit.margins("n", DATA, at={"x": [0.1, 0.4], "g": "c"})
    high, low = (fit.predict(DATA.assign(x=0.4, g="c", n=n)).mean() for n in (3, 2))
    assert found.shape == (6, 5)
    assert found.value[0.4, "c", "3 - 2"] == pytest.approx(high - low, rel=1e-10)


def test_clusters_give_each_effect_its_degrees_of_freedom():
    fit = lw.ols("y ~ x*z", DATA, cluster=np.arange(200) // 15)
    assert_allclose(fit.margins("x", DATA, at={"z": 2}), [fit.estimate("x + 2*x:z")], rtol=1e-12)


def test_counts_weights_and_gaps_are_as_in_the_fit():
    formula, repeated = "y ~ poly(x, 2)*z", DATA.loc[DATA.index.repeat(DATA.n)]
    expected = lw.ols(formula, repeated).margins("x", repeated)
    assert_allclose(lw.ols(formula, DATA, counts="n").margins("x", DATA), expected, rtol=1e-10)
    weighted = lw.ols(formula, DATA, weights="2*n")
    assert_allclose(weighted.margins("x", DATA).value, expected.value, rtol=1e-10)
    plain = weighted.margins("x", DATA, weights=1).value
    assert_allclose(plain, by_differences(weighted, DATA), rtol=1e-7)
    with pytest.raises(lw.InputError, match="weights=1 to count all rows alike"):
        weighted.margins("x", DATA[["x", "z"]])
    gappy = DATA.assign(y=DATA.y.where(DATA.n > 0), z=DATA.z.where(DATA.g != "a"))
    fit = lw.ols(formula, gappy)
    assert_allclose(fit.margins("x", gappy), fit.margins("x", gappy.dropna()), rtol=1e-12)


@pytest.mark.parametrize("variable", ["x", "g"])
def test_every_source_and_a_loaded_model_agree(variable, tmp_path):
    data = DATA.assign(y=DATA.y.where(DATA.z < 1))
    fit, at = lw.ols("y ~ cr(x, df=4)*g + x:z", data, weights="n"), {"z": [0, 1]}
    expected = fit.margins(variable, data, at=at)
    fit.save(tmp_path / "model.json")
    data.to_csv(tmp_path / "data.csv", index=False)
    batches = (data[start : start + 30] for start in range(0, 200, 30))
    sources = pl.from_pandas(data), tmp_path / "data.csv", dd.from_pandas(data, 7), batches
    for rows in (*sources, data[::-1]):
        found = lw.load(tmp_path / "model.json").margins(variable, rows, at=at)
        assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_effect_of_an_array_column_is_its_coefficient(kind):
    X = kind(DATA[["x", "z"]].to_numpy())
    fit = lw.ols(X, DATA[["y", "n"]].to_numpy())
    assert_allclose(fit.margins("x1", X)[["value", "se"]], np.c_[fit.coef[2], fit.se[2]])


def test_a_date_has_a_slope_for_each_day():
    data = DATA.assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(DATA.n, "D"))
    found = lw.ols("y ~ poly(day, 2)", data).margins("day", data, at={"day": "2025-01-03"})
    assert_allclose(found, lw.ols("y ~ poly(n, 2)", data).margins("n", data, at={"n": 2}))


@pytest.mark.parametrize("collinear", ["min_norm", "drop"])
def test_what_the_data_cannot_determine_is_nan(collinear):
    data = DATA[(DATA.g != "b") | (DATA.n != 1)].assign(twice=2 * DATA.z)
    fit = lw.ols("y ~ g*C(n)", data, collinear=collinear)
    found = fit.margins("g", data)
    assert found.loc["b - a"].isna().all() and found.loc["c - a"].notna().all()
    cells = data[data.n == 2].groupby("g").y.mean()
    found = fit.margins("g", data, at={"n": 2})
    assert_allclose(found.value, cells[1:] - cells["a"])
    assert found.notna().all(axis=None)
    fit = lw.ols("y ~ x + z + twice", data, collinear=collinear)
    assert fit.margins("z", data).isna().all(axis=None)
    assert_allclose(fit.margins("x", data), lw.ols("y ~ x + z", data).margins("x", data))


@pytest.mark.parametrize(
    ("variable", "at", "message"),
    [
        ("y", None, "not a column that the model predicts from"),
        ("x", {"G": "a"}, "Did you mean 'g'"),
        ("x", {"g": "d"}, "not a level"),
        ("x", {"z": "high"}, "Give a number"),
        ("x", {"z": np.nan}, "Give a number"),
        ("x", {"z": []}, "one value"),
        ("x", [1], "as a dict"),
        ("x", {"x": -1}, "undefined at a value in `at`"),
        ("g", {"g": "a"}, "Leave it out of `at`"),
        ("z", None, "has no slope"),
        ("n", None, r"slope of 'sqrt\(n\)' is infinite or undefined in row"),
    ],
)
def test_bad_questions_name_the_fix(variable, at, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols("y ~ log(x)*g + I(z > 0) + sqrt(n)", DATA).margins(variable, DATA, at=at)


def test_units_change_nothing():
    tiny = DATA.assign(x=DATA.x * 1e-200)
    found = lw.ols("y ~ x*z", tiny).margins("x", tiny) * [1e-200, 1e-200, 1e-200, 1e-200, 1]
    assert_allclose(found, lw.ols("y ~ x*z", DATA).margins("x", DATA), rtol=1e-10)


def test_a_lag_is_a_column_of_its_own():
    data = DATA.assign(t=range(200), before=DATA.x.shift())
    fit = lw.ols("y ~ diff(x) + lag(x):z + x:z", data, time="t")
    by_hand = lw.ols("y ~ I(x - before) + before:z + x:z", data)
    for name, other in (("x", "x"), ("lag(x)", "before")):
        assert_allclose(fit.margins(name, data[::-1]), by_hand.margins(other, data), rtol=1e-10)


def test_a_dropped_row_may_lie_beyond_a_spline():
    data = pd.concat([DATA, DATA[:1].assign(x=9.0, g=None)])
    fit = lw.ols("y ~ bs(x, df=4)*g", data)
    assert_allclose(fit.margins("g", data), fit.margins("g", DATA), rtol=1e-12)


@pytest.mark.parametrize("instrument", ["w", "lag(w)", "poly(w, 2)", "h"])
def test_rows_that_lack_an_instrument_are_left_out(instrument):
    data = DATA.assign(w=(DATA.z + DATA.n).where(DATA.x < 0.5), t=range(200))
    data["h"] = DATA.g.where(DATA.x < 0.5)
    fit = lw.iv(f"y ~ x + I(x^2) | z ~ {instrument}", data, time="t")
    used = data.w.shift(1 if "lag" in instrument else 0).notna()
    for rows, mean in ((data, data.x[used].mean()), (data[["x", "z"]], data.x.mean())):
        assert_allclose(fit.margins("x", rows).value, fit["x"] + 2 * mean * fit["I(x^2)"])


def test_swapped_arguments_are_refused_without_printing_the_data():
    data = {"x": [1.0, 2, 3, 4], "y": [2.0, 4, 5, 9]}
    with pytest.raises(lw.InputError, match=r"^Give one column's name and then the data"):
        lw.ols("y ~ x", data).margins(data, "x")
