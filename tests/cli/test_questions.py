"""`estimate`, `margins` and `anova` at the shell give what the library does."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.fixture
def cars(dataset):
    cars = dataset("mtcars")
    return cars.assign(box=cars.am.map({0: "auto", 1: "=by hand, 01"}))


@pytest.fixture
def run(cars, shell):
    cars.to_csv("cars.csv", index=False)
    lw.ols("mpg ~ hp", cars).save("small.json")
    lw.ols("mpg ~ hp*box", cars, cov_type="hc3").save("large.json")
    return shell


@pytest.mark.parametrize("text", ["-Intercept / hp", "-hp", "- hp / 2", "-exp(hp)", "-log10(-hp)"])
def test_an_expression_may_start_with_a_minus(run, text):
    (found,) = json.loads(run("estimate", "small.json", text, "--level", "0.9", "--json"))
    assert found == {"expression": text, **lw.load("small.json").estimate(text, 0.9)._asdict()}


def test_estimates_are_printed_or_written(run):
    assert "with 95% intervals" in run("estimate", "small.json", "hp", "hp / 0")
    assert run("estimate", "small.json", "hp", "hp / 0", "-o", "found.parquet") == ""
    expected = [lw.load("small.json")["hp"], float("nan")]
    assert_allclose(pd.read_parquet("found.parquet").value, expected)


def test_margins(run, cars):
    fit, at = lw.load("large.json"), ["--at", "box==by hand, 01", "--at", "box=auto"]
    run("margins", "large.json", "hp", "cars.csv", *at, "--level", "0.8", "-o", "found.csv")
    found = pd.read_csv("found.csv", index_col="box")
    assert list(found.index) == ["'=by hand, 01", "auto"]  # A spreadsheet must not run it.
    assert_allclose(found, fit.margins("hp", cars, at={"box": ["=by hand, 01", "auto"]}, level=0.8))
    found = json.loads(
        run("margins", "large.json", "box", "cars.csv", "--at", "hp=99,150.5", "--json")
    )
    expected = fit.margins("box", cars, at={"hp": [99, 150.5]}).reset_index()
    pd.testing.assert_frame_equal(pd.DataFrame(found), expected)


def test_anova_of_one_model_and_of_two(run):
    small, large = lw.load("small.json"), lw.load("large.json")
    found = pd.DataFrame(json.loads(run("anova", "large.json", "--json")))
    pd.testing.assert_frame_equal(found, large.anova().reset_index())
    (found,) = json.loads(run("anova", "small.json", "large.json", "--json"))
    assert found == {"models": "large.json against small.json", **lw.anova(small, large)._asdict()}
    assert "Standard errors: HC3" in run("anova", "small.json", "large.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("estimate small.json hpp", "no term 'hpp'"),
        ("estimate small.json hp --level 95", "For 95%, give 0.95"),
        ("estimate small.json hp --levle 0.9", "No such option"),
        ("estimate small.json hp -o out.csv --json", "Give one of them"),
        ("margins large.json hp cars.csv --at box", "not NAME=VALUES"),
        ("margins large.json hp cars.csv -o cars.csv", "would overwrite an input"),
        ("anova large.json small.json", "smaller one first"),
    ],
)
def test_bad_input_names_the_fix(run, arguments, message):
    assert message in run(*arguments.split(), status=2)
