"""`estimate`, against R's car 3.1 and clubSandwich, and against the same fit without an offset."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")


@pytest.fixture
def cars(dataset):
    return dataset("mtcars")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [  # deltaMethod(lm(mpg ~ hp + I(hp^2) + wt, mtcars), ...)
        ("-hp / (2 * `I(hp^2)`)", [262.4096405930, 34.4245907538]),
        ("-hp/2/I(hp ** 2)", [262.4096405930, 34.4245907538]),
        ("exp(wt)^2 - np.sqrt(Intercept) * log(-hp)", [13.81749530340, 1.68455939925]),
    ],
)
def test_delta_method_equals_car(cars, expression, expected, tmp_path):
    fit = lw.ols("mpg ~ hp + I(hp^2) + wt", cars)
    fit.save(tmp_path / "model.json")
    assert_allclose(fit.estimate(expression)[:2], expected, rtol=1e-10)
    assert lw.load(tmp_path / "model.json").estimate(expression) == fit.estimate(expression)


@pytest.mark.parametrize(
    "function", ["abs", "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt"]
)
def test_each_function_has_its_derivative(cars, function):
    fit, g = lw.ols("mpg ~ qsec", cars), getattr(np, function)
    slope = (g(fit["qsec"] + 1e-5) - g(fit["qsec"] - 1e-5)) / 2e-5
    found = fit.estimate(f"{function}(qsec)")
    assert_allclose(found[:2], [g(fit["qsec"]), slope * fit.se[1]], rtol=1e-9)


def test_a_contrast_has_its_own_degrees_of_freedom(dataset):
    fit = lw.ols("weight ~ Time*C(Diet)", dataset("ChickWeight"), cluster="Chick", cov_type="cr2")
    found = fit.estimate("Time + Time:C(Diet)[T.3]")
    expected = [11.42287097262, 1.11765919655, 8.89455021558, 13.95119172966, 9]  # linear_contrast
    assert_allclose([*found[:4], found.df], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        ("ols", {"sigma": 2.0}),
        ("ols", {"cov_type": "hc3", "weights": "carb", "intercept": False}),
        ("ols", {"cluster": "carb"}),
        ("lad", {}),
        ("tls", {}),
        ("bayes", {}),
    ],
)
def test_one_coefficient_is_its_row_of_the_table(cars, estimator, options):
    fit = getattr(lw, estimator)("mpg ~ wt + hp", cars, **options)
    table = fit.table(0.9).reindex(columns=["coef", "se", "low", "high", "p"])
    assert_allclose([fit.estimate(name, 0.9)[:5] for name in fit.names], table, rtol=1e-9)


def test_each_target_has_its_own_gradient(cars):
    both = lw.ols("mpg + qsec ~ wt + hp", cars, cov_type="hc1").estimate("wt / hp")
    each = [lw.ols(f"{y} ~ wt + hp", cars, cov_type="hc1") for y in ("mpg", "qsec")]
    assert_allclose(np.transpose(both), [fit.estimate("wt / hp") for fit in each], rtol=1e-10)


@pytest.mark.parametrize("offset", [1_700_000_000, 1_700_000_000_000_000_000])
def test_an_offset_costs_no_digits(cars, offset):
    near = lw.ols("mpg ~ hp", cars)
    far = lw.ols("mpg ~ hp", cars.assign(hp=cars.hp + offset))
    expected = near.estimate("Intercept + 100 * hp")
    assert_allclose(far.estimate(f"Intercept + {offset + 100} * hp"), expected, rtol=1e-11)
    expected = near.estimate("-Intercept / hp")
    assert_allclose(far.estimate(f"-Intercept / hp - {offset}"), expected, rtol=1e-11)


def test_what_the_data_cannot_determine_is_nan(cars):
    data = cars.assign(twice=2 * cars.wt, still=3.0)
    fit = lw.ols("mpg ~ wt + twice + still + hp", data)
    expected = lw.ols("mpg ~ wt + hp", data).estimate("wt / hp")
    assert_allclose(fit.estimate("(wt + 2 * twice) / hp"), expected, rtol=1e-9)
    dropped = lw.ols("mpg ~ wt + twice", data, collinear="drop").estimate("wt + twice^2")
    undefined = [fit.estimate(text) for text in ("wt", "hp + still", "log(hp)", "hp / 0")]
    assert np.isnan([dropped, *undefined]).all()


def test_a_term_that_one_cluster_decides_has_a_value_and_no_error(cars):
    fit = lw.ols("mpg ~ I(carb == 4)", cars, cluster="carb")
    found = fit.estimate("2 * I(carb == 4)")
    assert found.value == pytest.approx(2 * fit.slopes[0]) and np.isnan(found[1:]).all()


def test_a_name_that_is_also_a_function_means_the_term(cars):
    fit = lw.ols("mpg ~ exp + log(exp)", pd.DataFrame({"mpg": cars.mpg, "exp": cars.wt}))
    assert fit.estimate("exp(exp) + log(exp)").value == pytest.approx(
        np.exp(fit.slopes[0]) + fit.slopes[1]
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("wtt + 1", "no term 'wtt'"),
        ("print(wt)", "no term .* functions abs, exp"),
        ("wt.real", "no term"),
        ("wt = 0", "not one expression"),
        ("wt, wt", "not one expression"),
        ("wt(2)", "not one expression"),
        ("(" * 500 + "wt" + ")" * 500, "not one expression"),
        ("2 * C(cyl)", r"several columns. Name one: 'C\(cyl\)\[T.6\]'"),
        ("", "names no coefficient"),
        (3, "as text"),
    ],
    ids=range(10),
)
def test_bad_expressions_name_the_fix(cars, expression, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols("mpg ~ wt + C(cyl)", cars).estimate(expression)


def test_biased_estimators_refuse(cars):
    with pytest.raises(lw.InputError, match="not offered"):
        lw.ridge("mpg ~ wt", cars).estimate("wt")
