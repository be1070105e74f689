from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, make_lsq_spline

import leastwise as lw

FIXTURES = Path(__file__).parents[1] / "fixtures"
WHOLE = ["cr(x, df=4)", "cc(x, df=4)", "bs(x, df=5, include_intercept=True)"]


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x = np.r_[0, 10, random.uniform(0, 10, 198)]
    columns = {"x": x, "z": random.normal(size=200), "g": random.choice(list("abc"), 200)}
    return pd.DataFrame(columns | {"y": 5 + np.sin(x) + 0.2 * random.normal(size=200)})


def projection(columns, y):
    return columns @ np.linalg.lstsq(columns, y, rcond=1e-10)[0]


@pytest.mark.parametrize("knots", [[7, 3], [5, 8, 2], [7, 3, 7], [10, 7, 0, 3]])
def test_knots_in_any_order_give_scipys_spline(data, knots):
    data = data.sort_values("x")
    inner = sorted(k for k in knots if 0 < k < 10)
    peer = make_lsq_spline(data.x, data.y, [0] * 4 + inner + [10] * 4)
    fit = lw.ols(f"y ~ bs(x, knots={knots})", data)
    assert_allclose(fit.predict(data), peer(data.x), rtol=1e-10)
    assert not fit.aliased


@pytest.mark.parametrize("knots", [[7, 3], [7, 3, 7], [10, 7, 0, 3]])
@pytest.mark.parametrize("start", ["", "0 + "])
@pytest.mark.parametrize(("kind", "ends"), [("cr", "natural"), ("cc", "periodic")])
def test_cubic_splines_are_scipys_and_of_full_rank(data, knots, start, kind, ends):
    heights = np.eye(4) if kind == "cr" else np.eye(3)[[0, 1, 2, 0]]
    basis = CubicSpline([0, 3, 7, 10], heights, bc_type=ends)(data.x)
    fit = lw.ols(f"y ~ {start}{kind}(x, knots={knots})", data)
    assert_allclose(fit.predict(data), projection(basis, data.y), rtol=1e-10)
    assert fit.rank == len(fit.names) == basis.shape[1]


@pytest.mark.parametrize("spline", WHOLE)
@pytest.mark.parametrize(
    "terms",
    ["S", "S + g", "0 + g + S", "0 + S + g", "S * g", "S:g", "0 + S:g", "g + S:g", "S * z", "S:z",
     "S + cr(z, df=3)", "0 + S + cr(z, df=3)", "S * cr(z, df=3)", "S * g * z"],
)  # fmt: skip
def test_whole_bases_lose_only_the_columns_that_are_redundant(data, spline, terms):
    import formulaic

    fit = lw.ols("y ~ " + terms.replace("S", spline), data)
    every = formulaic.model_matrix(terms.replace("S", spline), data, ensure_full_rank=False)
    assert fit.rank == len(fit.names) and np.isfinite(fit.se).all()
    assert_allclose(fit.predict(data), projection(every.to_numpy(float), data.y), rtol=1e-8)


@pytest.mark.parametrize("pile", [0.0, 5.0, 10.0])
def test_tied_values_leave_no_column_empty(data, pile):
    data.loc[2:160, "x"] = pile
    fit = lw.ols("y ~ bs(x, df=9)", data)
    assert fit.rank == len(fit.names) == 10


def test_knots_from_df_stay_within_the_bounds(data):
    term = "bs(x, df=7, lower_bound=4, upper_bound=7, extrapolation='extend')"
    knots = np.quantile(data.x[data.x.between(4, 7)], [0.2, 0.4, 0.6, 0.8]).tolist()
    assert_allclose(
        lw.ols(f"y ~ {term}", data).predict(data),
        lw.ols(f"y ~ bs(x, knots={knots})", data).predict(data),
    )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, knots=[3, 12])", "knot 12 is outside its range, 0 to 10"),
        ("cr(x, knots=[-1, 3])", "knot -1 is outside"),
        ("cc(x, knots=[3, 5, 12])", "knot 12 is outside"),
        ("bs(x, knots=[3, 3, 3], degree=1)", "over 2 times"),
        ("bs(x, df=4, lower_bound=11)", "is empty"),
        ("cc(x, df=2)", "two inner knots"),
    ],
)
def test_impossible_knots_are_refused(data, term, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols(f"y ~ {term}", data)


def test_a_reduced_spline_is_saved_and_updated(data, tmp_path):
    formula = "y ~ cr(x, knots=[7, 3]) * g"
    lw.ols(formula, data[:100]).save(tmp_path / "fit.json")
    assert_allclose(
        lw.load(tmp_path / "fit.json").update(data[100:]).coef, lw.ols(formula, data).coef
    )


def test_splines_saved_in_format_1_predict_as_they_did():
    fit = lw.load(FIXTURES / "v1-splines.json")  # y ~ bs(x, knots=[7, 3]) + cr(z, df=3)
    assert_allclose(
        fit.predict({"x": [1.0, 5.0, 9.0], "z": [0.5, 0.0, -0.5]}),
        [0.5662409942933756, -0.7543171272837466, 0.45784090051701054],
        rtol=1e-12,
    )


def test_a_value_past_the_bounds_names_the_ways_to_go_on():
    data = {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}
    with pytest.raises(lw.InputError, match="extrapolation='extend'"):
        lw.ols("y ~ bs(x, df=4)", data).predict({"x": [10]})
    for way, expected in [("extend", 100), ("clip", 64)]:
        fit = lw.ols(f"y ~ bs(x, df=4, extrapolation='{way}')", data)
        assert_allclose(fit.predict({"x": [10]}), expected)
