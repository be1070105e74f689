import pytest

import leastwise as lw
from leastwise.support.errors import suggestion


@pytest.mark.parametrize(
    ("typed", "known", "meant"),
    [
        ("Wage ", ["wage", "wages"], "wage"),
        ("body mass", ["Body_Mass", "body_fat"], "Body_Mass"),
        ("covtype", ["cov_type", "counts"], "cov_type"),
        ("lgo", ["log", "exp"], "log"),
        ("standardise", ["standardize", "sigma"], "standardize"),
        ("weight", ["weights", "sigma"], "weights"),
        ("price", ["log(price)", "prime_rate"], "log(price)"),
        ("dosse2", ["dose1", "dose2"], "dose2"),
    ],
)
def test_a_slip_gets_the_name_that_was_meant(typed, known, meant):
    assert suggestion(typed, known) == f"Did you mean {meant!r}?"


@pytest.mark.parametrize(
    ("typed", "known"),
    [
        ("x12", ["x1", "x2"]),
        ("2021", ["2020", "2019"]),
        ("-1", ["1", "2"]),
        ("1.5", ["15", "2"]),
        ("lag", ["log", "exp"]),
        ("male", ["female", "unknown"]),
        ("north", ["south", "east"]),
        ("age", ["usage", "rate"]),
        ("income", ["outcome", "x"]),
        ("z", ["x", "y"]),
        ("%", ["$", "x"]),
    ],
)
def test_another_name_gets_the_choices(typed, known):
    assert suggestion(typed, known) == f"Choose from {known[0]!r}, {known[1]!r}."


def test_names_that_are_equally_near_are_all_offered():
    assert suggestion("sigma", ["sigma_x", "sigma_y", "rho"]).endswith("'sigma_x', 'sigma_y'?")


@pytest.mark.parametrize(
    ("estimator", "option"),
    [(lw.ridge, "cluster"), (lw.ols, "sigma_x"), (lw.lad, "lags"), (lw.ols, "seed")],
)
def test_another_estimators_option_is_not_taken_for_a_slip(estimator, option):
    with pytest.raises(lw.InputError, match="Choose from"):
        estimator([1, 2, 3], [1, 2, 4], **{option: 1})
