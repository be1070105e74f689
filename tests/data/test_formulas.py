import datetime as dt
from fractions import Fraction

import exact
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    columns = {name: random.uniform(1, 5, 300) for name in ("x", "z", "y")}
    groups = {"g": random.choice(list("cab"), 300), "h": random.choice(["u", "v"], 300)}
    return pd.DataFrame(
        columns | groups | {"n": random.integers(0, 4, 300), "flag": columns["z"] > 2}
    )


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "log(y) ~ x*g + I(z**2) + {x / z}",
        "y ~ 0 + g + h + x:g",
        "y ~ g:h + x:z:h",
        "y ~ (x + z + g)**2 - x:z",
        "y ~ g/x + C(n) - 1",
        "y ~ C(g, Treatment('b')) * C(h, Sum) + C(n, contr.helmert)",
        "y ~ C(n, Poly) + C(g, Diff) + C(h, levels=['v', 'u'])",
        "y ~ poly(x, 3)*g + scale(z) + center(np.sqrt(x)):h",
        "y ~ bs(x, df=5) + cr(z, df=4, constraints='center')",
        "y ~ bs(x, knots=[2, 3], degree=2):h + standardize(z) + I(center(z)**2)",
    ],
)
def test_terms_are_formulaics(data, formula):
    response, design = formulaic.model_matrix(formula, data)
    fit = lw.ols(formula, data)
    assert fit.names == list(design.columns)
    expected = np.linalg.lstsq(design.to_numpy(float), response.to_numpy()[:, 0])[0]
    assert_allclose(fit.coef, expected, rtol=1e-8)
    assert_allclose(fit.predict(data[:3]), design[:3].to_numpy(float) @ expected)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(x^2 + 1)", lambda d: d.x**2 + 1),
        ("I(x^(1/2))", lambda d: d.x**0.5),
        ("I(-x^2)", lambda d: -(d.x**2)),
        ("exp10(x)", lambda d: 10**d.x),
        ("I(2 < x <= 4)", lambda d: (d.x > 2) & (d.x <= 4)),
        ("I((g == 'a') | (x > 4))", lambda d: (d.g == "a") | (d.x > 4)),
        ("I(g in ['a', 'c'] and not flag)", lambda d: (d.g != "b") & ~d.flag),
        ("np.where(x > 2, x, np.pi)", lambda d: d.x.where(d.x > 2, np.pi)),
        ("maximum(x - 3, 0)", lambda d: (d.x - 3).clip(0)),
    ],
)
def test_expressions(data, term, column):
    assert_allclose(lw.ols(f"y ~ {term}", data).coef, lw.ols(column(data).to_numpy(), data.y).coef)


@pytest.mark.parametrize(
    ("codes", "test"), [(["07", "8", "A9"], "code == 7"), ([7, 8, 9], "code == '7'")]
)
def test_a_code_matches_whether_it_is_written_as_text_or_as_a_number(data, codes, test):
    place = np.arange(len(data)) % 3
    coded = data.assign(code=pd.Categorical.from_codes(place, codes))
    expected = lw.ols(np.where(place == 0, data.x, 1), data.y).coef
    assert_allclose(lw.ols(f"y ~ where({test}, x, 1)", coded).coef, expected)


@pytest.mark.parametrize(
    "name", ["Sepal.Length", "yield", "µg", "log", "C", "`a b^c (%)`", "`2020`"]
)
def test_any_column_name_can_be_used(data, name):
    renamed = data.rename(columns={"x": name.strip("`")})
    assert_array_equal(
        lw.ols(f"y ~ {name} + log({name})", renamed).coef, lw.ols("y ~ x + log(x)", data).coef
    )


def test_integers_do_not_overflow():
    x = np.arange(1, 30) * 10**9
    assert_allclose(lw.ols("y ~ I(x**2)", {"x": x, "y": (x / 1e9) ** 2}).slopes, [1e-18])


FRAMES = {
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "polars": pl.from_pandas,
    "polars-categorical": lambda d: pl.from_pandas(d).cast({"g": pl.Categorical}),
    "polars-chunks": lambda d: pl.concat(
        [pl.from_pandas(d[:9001]), pl.from_pandas(d[9001:])], rechunk=False
    ),
    "arrow": pa.table,
    "arrow-chunks": lambda d: pa.concat_tables([pa.table(d[:9001]), pa.table(d[9001:])]),
    "dict": lambda d: {name: d[name].tolist() for name in d},
}


@pytest.mark.parametrize("library", FRAMES)
def test_every_library_gives_the_same_fit(data, library):
    data = pd.concat([data] * 70, ignore_index=True).astype({"n": "Int64", "flag": "boolean"})
    data["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(data)) % 97, "h")
    for row, name in enumerate(["x", "g", "n", "flag", "t", "y", "h", "z"]):
        data.loc[row * 1000, name] = None
    formula, options = "y ~ x*g + C(n) + I(x > 3) + flag + t", {"weights": "z", "cluster": "h"}
    frame = FRAMES[library](data)
    fit, clean = lw.ols(formula, frame, **options), lw.ols(formula, data.dropna(), **options)
    assert fit.names == clean.names and fit.nobs == len(data) - 8
    assert_allclose([fit.coef, fit.se], [clean.coef, clean.se], rtol=1e-7)
    assert np.isnan(fit.predict(frame)).nonzero()[0].tolist() == [0, 1000, 2000, 3000, 4000]


def test_levels_come_from_all_the_fitted_rows():
    rows = 400_000
    data = pd.DataFrame({"g": ["a", "b"] * (rows // 2), "y": np.arange(rows) % 2.0, "w": 1.0})
    data.loc[rows - 3 :, ["g", "y", "w"]] = [
        ["late", 5.0, 1.0],
        ["gap", np.nan, 1.0],
        ["unused", 1.0, 0.0],
    ]
    fit = lw.ols("y ~ g", data, weights="w")
    assert dict(zip(fit.names, fit.coef, strict=True)) == {
        "Intercept": 0,
        "g[T.b]": 1,
        "g[T.late]": 5,
    }
    with pytest.raises(lw.InputError, match=r"'lat' in row 1.*Did you mean 'late'"):
        fit.predict({"g": ["a", "lat"]})


def test_declared_order_sets_the_reference(data):
    expected = ["Intercept", "g[T.a]", "g[T.b]"]
    order = ["c", "never", "a", "b"]
    assert lw.ols("y ~ g", data.astype({"g": pd.CategoricalDtype(order)})).names == expected
    assert lw.ols("y ~ g", pl.from_pandas(data).cast({"g": pl.Enum(order)})).names == expected


def test_transforms_learn_from_rows_as_if_repeated(data):
    formula = "y ~ scale(x) + poly(z, 2) + bs(x, df=4):flag"
    repeated = data.loc[data.index.repeat(data.n)]
    assert_allclose(
        lw.ols(formula, data, counts="n").table(), lw.ols(formula, repeated).table(), rtol=1e-8
    )


def test_dot_leaves_out_columns_used_otherwise(data):
    fit = lw.ols(
        "log(y) ~ . + C(n) + I(x^2)", data[["y", "x", "z", "n", "g"]], weights="z", cluster="g"
    )
    assert fit.names == ["Intercept", "x", "C(n)[T.1]", "C(n)[T.2]", "C(n)[T.3]", "I(x ** 2)"]


def test_times_count_days_exactly():
    ticks = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(0, 10**6, 50)
    y = np.sin(ticks % 1000) + ticks % 10**6 / 1e5
    days = [Fraction(int(tick), 86_400 * 10**9) for tick in ticks]
    fit = lw.ols("y ~ t", pl.DataFrame({"t": ticks.view("M8[ns]"), "y": y}))
    assert_allclose(fit.coef, exact.least_squares(np.array(days), y)[0], rtol=1e-14)
    assert "1970-01-01" in fit.notes[0]
    dated = lw.ols("y ~ t", {"t": [dt.date(1970, 1, day) for day in (1, 2, 4)], "y": [5, 7, 11]})
    assert dated.coef.tolist() == [5, 2]
    assert dated.predict(pd.DataFrame({"t": [pd.Timestamp("1970-01-03 13:00+01:00")]})) == [10]


def test_periods_and_times_of_day_count_days():
    months = pd.period_range("1970-01", periods=3, freq="M")
    assert lw.ols("y ~ t", pd.DataFrame({"t": months, "y": [0, 31, 59]})).coef.tolist() == [0, 1]
    assert lw.ols(
        "y ~ t", {"t": [dt.time(h) for h in (0, 6, 12)], "y": [0, 1, 2]}
    ).coef.tolist() == [0, 4]


def test_columns_are_matched_by_name(data):
    for fit in (lw.ols("y ~ x + z", data), lw.ols(data[["x", "z"]], data.y)):
        assert fit.names == ["Intercept", "x", "z"]
        assert_array_equal(fit.predict(data[["z", "g", "x"]]), fit.predict(data))
        with pytest.raises(lw.InputError, match="no column 'z'"):
            fit.predict(data[["x", "y"]])


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os').system('true')",
        "I(x.__class__())",
        "I([v for v in x])",
        "I((lambda: 1)())",
        "np.load('f')",
        "I(x[0])",
        "lag(x)",
        "center(open('f', 'w'))",
        "poly(x, degree=print(1))",
        "I(f'{x}')",
    ],
)
def test_code_in_a_formula_is_refused(data, term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for formula in (f"y ~ {term}", f"{term} ~ x"):
        with pytest.raises(lw.InputError):
            lw.ols(formula, data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ flags", "Did you mean 'flag'"),
        ("y ~ scale(X)", "Did you mean 'x'"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y x", "no `~`"),
        ("y ~ x +", "cannot be parsed"),
        ("y ~ z * (x > 1)", r"I\(...\) around"),
        ("y ~ (x | g)", "cannot be parsed"),
        ("y ~ x + (1 | g)", "no random effects"),
        ("y - z ~ x", "left of"),
        ("y ~ x + x^2", "Write I"),
        ("y ~ 0", "no terms"),
        ("g ~ x", "'g' must hold numbers"),
        ("y ~ log(n)", r"'log\(n\)' is infinite or undefined in row"),
        ("y ~ I(sqrt(x - 2) > 1)", "undefined in row"),
        ("y ~ poly(n, 4)", "has 4"),
        ("y ~ C(g, Treatment('q'))", "not a level"),
        ("y ~ (x + z + g + h + n)**30", "expands"),
    ],
)
def test_bad_formula_names_its_cause(data, formula, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(formula, data)


@pytest.mark.parametrize(("name", "function"), [("asinh", np.arcsinh), ("ln", np.log)])
def test_functions_go_by_their_names_in_stata_too(data, name, function):
    assert_allclose(lw.ols(f"y ~ {name}(x)", data).coef, lw.ols(function(data.x), data.y).coef)


def test_stray_text_never_makes_numbers_a_category(data):
    data["x"] = data.x.astype(str).where(data.index != 17, "see note")
    with pytest.raises(lw.InputError, match=r"row 17 .*'see note'"):
        lw.ols("y ~ x", data)


def test_an_id_taken_as_a_category_is_refused_by_name():
    rows = np.arange(200_000)
    with pytest.raises(lw.InputError, match=r"'id'.*looks like an ID"):
        lw.ols("y ~ id", {"id": np.char.add("u", rows.astype(str)), "y": rows})
    with pytest.raises(lw.InputError, match=r"GB.*'C\(a\):C\(b\)'"):
        lw.ols("y ~ C(a):C(b)", {"a": rows % 3000, "b": rows % 2999, "y": rows})


@pytest.mark.parametrize("usable", [1100, 2200])
def test_an_id_is_judged_by_the_usable_rows_wherever_they_lie(usable):
    rows = np.arange(10_000)
    data = {"id": rows % 1100, "y": np.where(rows < len(rows) - usable, np.nan, np.sin(rows))}
    if usable > 1100:
        assert lw.ols("y ~ C(id)", data).nobs == usable
    else:
        with pytest.raises(lw.InputError, match="1,100 levels in 1,100 rows"):
            lw.ols("y ~ C(id)", data)


ATOMS = st.sampled_from(
    [
        "x",
        "g",
        "t",
        "n",
        "`x`",
        "0",
        "1",
        "2",
        "-1",
        "1e400",
        "'a'",
        "[1, 2]",
        "None",
        "True",
        ".",
        "np.pi",
        "Sum",
        "",
    ]
)
OPERATORS = st.sampled_from(
    [*"+-*/:^|&<,=~%", "**", "==", " in ", " and ", "\\", "\n", "(", "'"]
) | st.sampled_from([", df=", ", levels=", ", degree=", ", knots="])
CALLS = [
    "I",
    "log",
    "C",
    "scale",
    "center",
    "poly",
    "bs",
    "cr",
    "cc",
    "Q",
    "where",
    "Treatment",
    "exec",
    "x.y",
]
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from([*CALLS, ""]), inner)
        | st.builds("{}{}{}".format, inner, OPERATORS, inner)
    ),
    max_leaves=6,
)


@settings(max_examples=1500)
@given(st.just("y") | EXPRESSIONS, EXPRESSIONS)
@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_any_formula_gives_a_fit_or_an_input_error(left, right):
    n = np.arange(12)
    data = {
        "y": np.sin(n),
        "x": np.cos(n) + 2,
        "n": n % 3,
        "g": list("abc") * 4,
        "t": n.astype("M8[D]"),
    }
    try:
        fit = lw.ols(f"{left} ~ {right}", data)
    except lw.InputError:
        return
    assert np.isfinite(fit.predict(data)).all()


@pytest.mark.parametrize(
    "test", ["x > 2 & x < 4", "n == 1 | n == 2", "g == 'a' | g == 'b' & z > 3"]
)
def test_and_and_or_bind_less_tightly_than_comparisons(test, data):
    assert_allclose(lw.ols(f"y ~ I({test})", data).coef, lw.ols(1.0 * data.eval(test), data.y).coef)


def test_a_column_that_is_taken_out_must_exist(data, tmp_path):
    with pytest.raises(lw.InputError, match="Did you mean 'flag'"):
        lw.ols("y ~ . - flga", data)
    data[["x", "z", "y"]].to_csv(tmp_path / "data.csv", index=False)
    assert lw.ols("y ~ . - Z", tmp_path / "data.csv").names == ["Intercept", "x"]


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("term", ["poly(x, 3)", "scale(x)", "scale(x, center=False)"])
def test_learnt_transforms_are_the_same_in_extreme_units(term, unit):
    x, y = np.random.default_rng(0).normal(3, 1, (2, 40))
    expected = lw.ols(f"y ~ {term}", {"x": x, "y": y})
    fit = lw.ols(f"y ~ {term}", {"x": x * unit, "y": y})
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-11)
