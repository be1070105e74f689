"""Both kinds of `anova`, against R's car 3.1, clubSandwich and residual sums of squares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
CROSSED = "mpg ~ wt*C(cyl) + hp*C(am)"


@pytest.fixture
def cars(dataset):
    cars = dataset("mtcars")
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(cars.hp, "D")
    cars = cars.assign(box=cars.am.map({0: "auto", 1: "manual"}))
    return cars.assign(day=days, far=cars.hp + 1.7e9, ticks=cars.hp + 1_700_000_000_000_000_000)


@pytest.mark.parametrize(
    ("options", "expected"),
    [  # Anova(lm(...)), then with white.adjust = "hc3", then with weights.
        ({}, [8.301467496027, 2.353611207739, 3.529200215130, 0.346789632075, 1.471673366367,
              0.176045648807]),
        ({"cov_type": "hc3"}, [5.955059519394, 3.781146968547, 4.314201126755, 0.703651174218,
                               1.666988421111, 0.139590246514]),
        ({"weights": "carb"}, [13.075472015762, 5.483255280095, 2.793589261240, 0.240320625974,
                               2.035788738259, 0.932337084202]),
    ],
)  # fmt: skip
def test_type_two_equals_car(cars, options, expected, tmp_path):
    lw.ols(CROSSED, cars, **options).save(tmp_path / "model.json")
    table = lw.load(tmp_path / "model.json").anova()
    assert list(table.index) == ["wt", "C(cyl)", "hp", "C(am)", "wt:C(cyl)", "hp:C(am)"]
    assert list(table) == ["df", "statistic", "pvalue"] and list(table.df) == [1, 2, 1, 1, 2, 1]
    assert_allclose(table.statistic, expected, rtol=1e-10)
    if not options:
        assert_allclose(table.pvalue[:2], [0.00843126879836, 0.11750347710664], rtol=1e-10)


@pytest.mark.parametrize("collinear", ["min_norm", "drop"])
def test_an_empty_cell_costs_a_degree_of_freedom(cars, collinear):
    table = lw.ols("mpg ~ C(cyl)*C(gear)", cars, collinear=collinear).anova()
    assert list(table.df) == [2, 2, 3]
    assert_allclose(table.statistic, [15.597202314791, 0.367948334526, 0.710188547967], rtol=1e-10)


def test_a_term_that_others_span_has_no_test(cars):
    table = lw.ols("mpg ~ cyl + C(cyl) + wt", cars).anova()
    assert list(table.df) == [0, 1, 1] and np.isnan(table.statistic["cyl"])
    expected = lw.anova(lw.ols("mpg ~ cyl + wt", cars), lw.ols("mpg ~ C(cyl) + wt", cars))
    assert table.statistic["C(cyl)"] == pytest.approx(expected.statistic, rel=1e-10)


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}, {"cluster": np.arange(32) // 2}])
def test_offsets_and_codings_change_nothing(cars, options):
    expected = lw.ols("mpg ~ hp*C(am)", cars, **options).anova()
    assert_allclose(lw.ols("mpg ~ hp*C(am, Sum)", cars, **options).anova(), expected, rtol=1e-10)
    assert_allclose(lw.ols("mpg ~ far*C(am)", cars, **options).anova(), expected, rtol=1e-6)


def test_clusters_give_each_test_its_degrees_of_freedom(dataset):
    small, large = (
        lw.ols(formula, dataset("ChickWeight"), cluster="Chick", cov_type="cr2")
        for formula in ("weight ~ Time + C(Diet)", "weight ~ Time*C(Diet)")
    )
    expected = [4.3073486314545, 0.0145475249103, 3, 23.8599266418217]  # Wald_test
    assert_allclose(lw.anova(small, large), expected, rtol=1e-9)
    row = large.anova().loc["Time:C(Diet)", ["statistic", "pvalue", "df", "df_resid"]]
    assert_allclose(row, expected, rtol=1e-9)


def test_each_target_has_its_own_rows(cars):
    table = lw.ols("mpg + qsec ~ wt*hp", cars, cov_type="hc3").anova()
    assert_allclose(table.loc["qsec"], lw.ols("qsec ~ wt*hp", cars, cov_type="hc3").anova())


def by_sums_of_squares(small, large):
    return (small.rss - large.rss) / (large.rank - small.rank) / large.scale**2


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("1", "wt + hp"),
        ("wt", "hp + C(cyl) + wt"),
        ("wt:hp", "hp*wt"),
        ("0 + wt", "wt + hp"),
        ("0 + wt", "0 + wt + hp"),
        ("1", "0 + C(cyl)"),
        ("0 + C(cyl)", "C(cyl) + wt"),
        ("C(cyl, Sum)", "C(cyl)*wt"),
        ("cyl", "C(cyl)"),
        ("cyl", "cyl + C(cyl)"),
        ("poly(hp, 2)", "poly(hp, 3)"),
        ("hp + I(hp^2)", "bs(hp, df=5)"),
        ("log(hp)", "poly(log(hp), 2)"),
        ("log(hp)", "bs(log(hp), df=5)"),
        ("wt + I(box == 'auto')", "poly(wt, 2)*I(box == 'auto')"),
        ("hp*C(am)", "cr(hp, df=4)*C(am)"),
        ("I(wt + qsec)", "wt + qsec + hp"),
        ("C(cyl) + C(gear)", "C(cyl)*C(gear)"),
        ("far", "poly(far, 2)"),
        ("ticks", "ticks + wt"),
        ("day", "poly(day, 3)"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": "carb", "collinear": "drop"}])
def test_nested_models_give_the_f_of_their_sums_of_squares(cars, small, large, options):
    small, large = (lw.ols(f"mpg ~ {terms}", cars, **options) for terms in (small, large))
    found = lw.anova(small, large)
    assert (found.df, found.df_resid) == (large.rank - small.rank, large.df_resid)
    assert found.statistic == pytest.approx(by_sums_of_squares(small, large), rel=1e-7)


def test_columns_of_arrays_are_known_by_their_values(cars, tmp_path):
    X, y = cars[["wt", "hp", "qsec"]].to_numpy(), cars.mpg.to_numpy()
    small, large = lw.ols(X[:, [2, 0]], y), lw.ols(X, y)
    small.save(tmp_path / "small.json")
    found = lw.anova(lw.load(tmp_path / "small.json"), large)
    assert found.statistic == pytest.approx(by_sums_of_squares(small, large), rel=1e-10)
    assert found.pvalue == pytest.approx(large.anova().pvalue["x1"], rel=1e-10)
    with pytest.raises(lw.InputError, match="not nested"):
        lw.anova(lw.ols(X[:, 0] ** 2, y), large)


def test_quantile_fits_get_the_wald_test(cars):
    small, large = lw.lad("mpg ~ wt", cars), lw.lad("mpg ~ wt + hp + qsec", cars)
    assert_allclose(lw.anova(small, large), large.test("hp = 0, qsec = 0"), rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: lw.ols("mpg ~ qsec", d), "not found to span 'qsec'"),
        (lambda d: lw.ols("mpg ~ log(wt)", d), "not nested"),
        (lambda d: lw.ols("mpg ~ I(wt + (qsec > 20))", d), "not nested"),
        (lambda d: lw.ols("mpg ~ wt", d.assign(wt=d.wt.to_numpy()[::-1])), "not of the same data"),
        (lambda d: lw.ols("mpg ~ wt", d[1:]), "31 rows and the second 32"),
        (lambda d: lw.ols("qsec ~ wt", d), "differ in their response"),
        (lambda d: lw.ols("mpg ~ wt", d, weights="carb"), "or weights"),
        (lambda d: lw.ols("mpg ~ wt*hp", d), "smaller one first"),
        (lambda d: lw.ols("mpg ~ hp + wt", d), "Both models have rank 3"),
        (lambda d: lw.lad("mpg ~ wt", d), "differ in their estimator"),
        (lambda d: "mpg ~ wt", "takes two fits"),
    ],
)
def test_other_pairs_are_refused(cars, make, message):
    with pytest.raises(lw.InputError, match=message):
        lw.anova(make(cars), lw.ols("mpg ~ wt + hp", cars))


@pytest.mark.parametrize("estimator", [lw.ridge, lw.bayes])
def test_fits_without_p_values_refuse(cars, estimator):
    with pytest.raises(lw.InputError, match="not offered"):
        estimator("mpg ~ wt", cars).anova()


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}])
def test_an_absorbed_term_of_an_interaction_has_no_test(cars, options):
    table = lw.ols("mpg ~ wt*cyl + hp | cyl", cars, **options).anova()
    dummies = lw.ols("mpg ~ wt + hp + wt:cyl + C(cyl)", cars, **options).anova()
    assert table.df["cyl"] == 0 and np.isnan(table.pvalue["cyl"])
    assert_allclose(table.drop(index="cyl"), dummies.drop(index="C(cyl)"), rtol=1e-9)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("wt", "poly(wt, 2)"),
        ("carb", "C(carb)"),
        ("abs(hp - 150)", "hp + I((hp - 150) * (hp > 150))"),
    ],
)
def test_nested_terms_are_recognised_beside_fixed_effects(cars, small, large):
    first, second = (lw.ols(f"mpg ~ {terms} + C(cyl)", cars) for terms in (small, large))
    gain = (first.rss - second.rss) / (second.rank - first.rank)
    found = lw.anova(*(lw.ols(f"mpg ~ {terms} | cyl", cars) for terms in (small, large)))
    assert_allclose(found.statistic, gain / second.scale**2, rtol=1e-9)
