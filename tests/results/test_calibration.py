import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import leastwise as lw

C = np.geomspace(5, 1000, 12)
WOBBLE = np.sin(7 * np.arange(12))
STANDARDS = {"c": C, "s": 2 * C**0.99 * np.exp(0.01 * WOBBLE)}


def test_a_log_log_line_takes_a_signal_and_gives_a_concentration():
    found = lw.ols("log(s) ~ log(c)", STANDARDS).invert(500)
    by_hand = lw.ols(np.log(C), np.log(STANDARDS["s"])).invert(np.log(500))
    assert_allclose(found, np.exp(by_hand), rtol=1e-12)
    assert found.x == pytest.approx(250 ** (1 / 0.99), rel=0.01)


@pytest.mark.parametrize(
    "term",
    ["log10(c)", "log2(c + 1)", "log1p(c)", "exp(-c / 400)", "exp10(c / 1e3)", "expm1(c / 1e3)",
     "sqrt(c)", "cbrt(c - 100)", "I(c^2)", "square(c - 2000)", "I((c - 100)^3)", "I(c^-0.5)",
     "I(c^(1/3))", "I(1 / c)", "I(3 / (-9 - c))", "I((-c)^-1)", "I((-c)^-2)", "I(7 - 2 * c)",
     "I(0.999^c)", "center(log(c))", "sqrt(scale(c) + 5)", "scale(c, scale=-2)",
     "arcsin(sqrt(c / 1e3))", "arccos(c / 1e3)", "tanh(c / 500)", "arcsinh(c)"],
)  # fmt: skip
@pytest.mark.parametrize(("response", "forward"), [("s", np.positive), ("log(s)", np.log)])
def test_the_ends_are_where_the_prediction_interval_meets_the_reading(term, response, forward):
    shape = lw.ols(f"c ~ {term}", STANDARDS).predict(STANDARDS)
    fit = lw.ols(f"{response} ~ {term}", {"c": C, "s": 1e5 + shape + 0.01 * WOBBLE})
    level = fit.predict({"c": [200.0]})[0]
    reading = optimize.brentq(lambda s: forward(s) - level, 1, 1e6)
    x, low, high = fit.invert(reading)
    assert x == pytest.approx(200, rel=1e-7) and low < x < high
    bands = fit.interval({"c": [low, high]})
    assert_allclose(np.abs(bands - level).min(axis=1), 0, atol=1e-13 * level)


@pytest.mark.parametrize("response", ["scale(s)", "center(s)", "I(3 - s / 1000)"])
def test_a_linear_change_of_the_response_changes_nothing(response):
    readings = np.array([[100, np.nan], [500, 900]])
    expected = lw.ols("s ~ c", STANDARDS).invert(readings)
    assert_allclose(lw.ols(f"{response} ~ c", STANDARDS).invert(readings), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_even_power_gives_the_fitted_root_after_saving(sign, tmp_path):
    lw.ols("s ~ I(c^2)", {"c": sign * C, "s": C**2 + WOBBLE}).save(tmp_path / "fit.json")
    assert lw.load(tmp_path / "fit.json").invert(1e4).x == pytest.approx(sign * 100, rel=1e-4)


def test_intervals_stop_where_the_term_does():
    fit = lw.ols("s ~ sqrt(c)", {"c": C, "s": 10 + np.sqrt(C) + WOBBLE})
    with pytest.warns(lw.FitWarning, match="x is NaN"):
        x, low, high = fit.invert([10.5, 9.5, 0.0])
    assert low[0] == low[1] == 0 < x[0] < high[0]
    assert np.isnan([x[1], x[2], low[2], high[2]]).all()
    fit = lw.ols("s ~ I(1 / c)", {"c": C, "s": 100 / C + WOBBLE})
    x, low, high = fit.invert(0.5)
    assert 0 < low < x < high == np.inf


@pytest.mark.parametrize(
    "formula",
    ["s ~ sin(c)", "s ~ abs(c)", "s ~ I(center(c)^2)", "s ~ I((c - 100)^2)", "s ~ I(c + log(c))",
     "s ~ c + z", "s ~ g", "s ~ I(c > 50)", "s ~ minimum(c, 50)"],
)  # fmt: skip
def test_what_has_no_single_inverse_is_refused(formula):
    fit = lw.ols(formula, STANDARDS | {"z": 2 + WOBBLE, "g": list("ab") * 6})
    with pytest.raises(lw.InputError, match="cannot undo"):
        fit.invert(500)


@pytest.mark.parametrize(
    "formula",
    ["I(s / z) ~ x", "y ~ I(c / z)", "y ~ c:I(1 / z)", "y ~ scale(c / z)", "I(s / z) ~ I(c / z)"],
)
def test_a_term_of_several_columns_stands_for_itself(formula):
    z = 2 + WOBBLE / 5
    x, y = C / z, STANDARDS["s"] / z
    fit = lw.ols(formula, STANDARDS | {"z": z, "x": x, "y": y})
    assert_allclose(fit.invert([50, 500]), lw.ols(x, y).invert([50, 500]), rtol=1e-10)


def test_a_ratio_is_not_taken_for_the_column_that_weights_it():
    fit = lw.ols("I(s / z) ~ c", STANDARDS | {"z": 2 + WOBBLE / 5}, weights="1/s^2")
    with pytest.raises(lw.InputError, match="weights"):
        fit.invert(500)


def test_a_reading_without_a_logarithm_is_refused():
    with pytest.raises(lw.InputError, match="undefined for the reading -2"):
        lw.ols("log(s) ~ c", STANDARDS).invert([5, -2])


@pytest.mark.parametrize("formula", ["s ~ c", "log(s) ~ log(c)"])
@pytest.mark.parametrize(
    ("option", "term", "by_hand"),
    [
        ("weights", "1/c^2", lambda c, s: c**-2),
        ("weights", "1/s", lambda c, s: 1 / s),
        ("sigma", "0.01 + 1e-4*sqrt(c*s)", lambda c, s: 0.01 + 1e-4 * np.sqrt(c * s)),
    ],
)
def test_a_saved_term_weights_a_reading_at_its_x(formula, option, term, by_hand, tmp_path):
    lw.ols(formula, STANDARDS, **{option: term}).save(tmp_path / "fit.json")
    fit, readings = lw.load(tmp_path / "fit.json"), np.array([30.0, 500.0])
    found = fit.invert(readings)
    assert_allclose(found, fit.invert(readings, **{option: by_hand(found.x, readings)}))
    assert_allclose(fit.invert(500), np.array(found)[:, 1])


def test_a_term_that_gives_a_reading_no_weight_says_so():
    with pytest.warns(lw.FitWarning, match="not a positive number"):
        x, low, high = lw.ols("s ~ c", STANDARDS, weights="1/c").invert([-50, 50])
    assert np.isfinite([*x, low[1], high[1]]).all()
    assert np.isnan([low[0], high[0]]).all()
    with pytest.raises(lw.InputError, match="Give its weights="):
        lw.ols("s ~ c", STANDARDS | {"other": C}, weights="1/other").invert(50)


@pytest.mark.parametrize("formula", ["s ~ c", "s ~ 0 + c"])
@pytest.mark.parametrize("cov_type", ["classical", "hc3"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-200, 1), (1, 1e200), (1e-200, 1e-200)])
def test_intervals_are_the_same_in_any_units(formula, cov_type, x_unit, y_unit):
    scaled = {"c": C * x_unit, "s": STANDARDS["s"] * y_unit}
    found = lw.ols(formula, scaled, cov_type=cov_type).invert(500 * y_unit)
    expected = lw.ols(formula, STANDARDS, cov_type=cov_type).invert(500)
    assert_allclose(np.array(found) / x_unit, expected, rtol=1e-12)


# Carbon in water: the worked example of DIN 32645. Its readings are `din32645` in Johannes Ranke's
# R package chemCal. The figures are those of the standard, and those that chemCal's tests record.
DIN = {
    "x": np.arange(1, 11) / 20,
    "y": [3060, 3522, 3707, 4280, 5058, 5510, 5703, 6205, 7156, 7178],
}
BENT = {"c": np.repeat(np.arange(1.0, 7), 2)}
BENT["s"] = 1 + 10 * BENT["c"] - 0.5 * BENT["c"] ** 2 + 0.2 * WOBBLE


def test_limits_are_those_of_din_32645():
    fit = lw.ols("y ~ x", DIN)
    limits = fit.limits(alpha=0.01, beta=0.01)
    assert limits.decision == pytest.approx(0.0698127, abs=5e-8)
    assert fit.predict({"x": [limits.decision]})[0] == pytest.approx(3155.393, abs=5e-4)
    assert (round(limits.detection, 2), round(limits.quantification, 3)) == (0.14, 0.212)
    assert limits.detection == pytest.approx(2 * limits.decision, rel=1e-12)
    assert fit.invert(3500).x == pytest.approx(0.1054792, abs=5e-8)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e9), (1e6, -1e-6)])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ poly(x, 2)"])
def test_limits_and_roots_are_the_same_in_any_units_and_on_a_falling_curve(formula, x_unit, y_unit):
    fit = lw.ols(formula, DIN)
    scaled = lw.ols(formula, {"x": DIN["x"] * x_unit, "y": np.array(DIN["y"]) * y_unit})
    assert_allclose(np.array(scaled.limits()) / x_unit, fit.limits(), rtol=1e-9)
    assert_allclose(np.array(scaled.invert(5000 * y_unit)) / x_unit, fit.invert(5000), rtol=1e-11)


def test_limits_follow_noise_that_grows():
    fit = lw.ols("y ~ x", DIN, sigma="100 + 400*x")
    decision, detection, _ = fit.limits(replicates=4)
    spread = np.hypot(np.array([100, 100 + 400 * detection]) / 2, fit.se[0])
    assert_allclose([decision, detection], stats.norm.ppf(0.95) * spread.cumsum() / fit["x"])


def test_limits_say_what_they_assume_or_lack():
    fit = lw.ols("y ~ x", DIN, weights="1/x^2")
    assert fit.limits().decision == pytest.approx(fit.limits(weights=0.05**-2).decision)
    assert "lowest standard" in str(fit.limits())
    with pytest.warns(lw.FitWarning, match="no value at x = 0"):
        assert np.isnan(lw.ols("log(y) ~ log(x)", DIN).limits()).all()
    with pytest.raises(lw.InputError, match="alpha=95"):
        fit.limits(alpha=95)


@pytest.mark.parametrize("formula", ["s ~ c", "s ~ c + I(c^2)"])
def test_the_mean_of_replicates_has_less_noise(formula):
    fit = lw.ols(formula, BENT)
    expected = fit.invert([20, 30], sigma=fit.scale / np.sqrt([1, 3]))
    assert_allclose(fit.invert([20, 30], replicates=[1, 3]), expected)
    with pytest.raises(lw.InputError, match="replicates=0"):
        fit.invert(20, replicates=0)


@pytest.mark.parametrize(
    "terms",
    ["c + I(c^2)", "I(c^2) + c", "0 + c + I(c^2)", "poly(c, 1)", "poly(c, 3)", "bs(c, df=4)",
     "poly(c, 2, raw=True)", "poly(log(c), 2)", "log(c) + I(log(c)^2)", "cr(c, df=3)",
     "bs(log(c), df=4)"],
)  # fmt: skip
def test_a_bent_curve_is_read_back_to_its_prediction_band(terms, tmp_path):
    lw.ols(f"s ~ {terms}", BENT).save(tmp_path / "fit.json")
    fit, truth = lw.load(tmp_path / "fit.json"), [2.0, 3.3, 5.0]
    readings = fit.predict({"c": truth})
    x, low, high = fit.invert(readings)
    assert_allclose(x, truth, rtol=1e-13)
    assert_allclose(fit.interval({"c": low})[:, 1], readings, rtol=1e-12)
    assert_allclose(fit.interval({"c": high})[:, 0], readings, rtol=1e-12)


def test_readings_are_flagged_with_their_reasons():
    fit = lw.ols("s ~ c + I(c^2)", BENT)
    with pytest.warns(lw.FitWarning, match="beyond all.*outside the standards"):
        found = fit.invert([5, 30, 46, 80, np.nan])
    flags = ["below the standards", "", "above the standards", "no root", "no reading"]
    assert found.flags.tolist() == flags
    assert np.isnan(found).all(axis=0).tolist() == [False, False, False, True, True]
    arch = lw.ols("s ~ poly(c, 2)", {"c": BENT["c"], "s": -((BENT["c"] - 4) ** 2) + WOBBLE / 99})
    with pytest.warns(lw.FitWarning, match="more than once"):
        found = arch.invert([-1, -6.25])
    assert found.flags.tolist() == ["two roots", ""]
    assert_allclose(found.x, [np.nan, 1.5], rtol=0.01)


def test_the_range_is_that_of_the_rows_that_were_fitted():
    x, y = np.array([1.0, 2, 3, 4, 50, 60]), np.array([1.1, 1.9, 3, 4, np.nan, 60])
    fit = lw.ols(x, y, weights=[1, 1, 1, 1, 1, 0], missing="drop")
    with pytest.warns(lw.FitWarning, match="outside"):
        assert fit.invert(5, weights=1).flags == "above the standards"
    assert fit.update([9.0], [9.0], weights=[1]).invert(5, weights=1).flags == ""


@pytest.mark.parametrize(
    ("estimator", "formula", "options"),
    [
        (lw.ols, "y ~ x", {}),
        (lw.ols, "y ~ x + I(x^2)", {"weights": "1/x"}),
        (lw.ols, "y ~ x", {"ar": 1}),
        (lw.bayes, "y ~ x", {}),
        (lw.robust, "y ~ x", {}),
        (lw.tls, "y ~ x", {"sigma_x": "0.01*x", "sigma_y": 0.1}),
    ],
)
def test_the_range_is_known_however_many_rows_there_are(estimator, formula, options):
    x = np.linspace(1, 10, 120_000)
    fit = estimator(formula, {"x": x, "y": 2 * x + 0.1 * np.sin(np.arange(len(x)))}, **options)
    assert fit.usage.ranges[0] == (1, 10)
    with pytest.warns(lw.FitWarning, match="outside"):
        flags = fit.invert([1.9, 2.1, 19.9, 20.1]).flags
    assert flags.tolist() == ["below the standards", "", "", "above the standards"]


def test_errors_in_both_take_the_noise_of_y_alone():
    exact = lw.tls("y ~ x", DIN, sigma_x=1e-12, sigma_y=150)
    assert_allclose(exact.invert(5000), lw.ols("y ~ x", DIN, sigma=150).invert(5000), rtol=1e-9)
    york = lw.tls("y ~ x", DIN | {"sy": [150] * 10}, sigma_x=0.01, sigma_y="0.03*y")
    assert_allclose(york.invert(5000), york.invert(5000, sigma=150))
    with pytest.raises(lw.InputError, match="Give its sigma="):
        lw.tls("y ~ x", DIN, sigma_x=0.01, sigma_y=np.linspace(99, 200, 10)).invert(5000)


def test_bias_is_the_curve_less_the_reference():
    fit = lw.tls("s ~ c", STANDARDS, sigma_x=1, sigma_y=1, relative=True)
    expected = fit.estimate("Intercept + 100 * c - 100")
    row = fit.bias([100, 300]).loc[100]
    assert_allclose(row, [*expected[:4], expected.value, expected.pvalue], rtol=1e-9)
    logged = lw.ols("log(s) ~ log(c)", STANDARDS)
    ends = np.exp(logged.interval({"c": [100]}, "confidence")) - 100
    assert_allclose(logged.bias(100)[["low", "high"]], ends)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_intervals_cover_and_limits_have_their_chances():
    random, x = np.random.default_rng(1), np.repeat(np.arange(6.0), 2)
    covered, false_positives, draws = 0, 0, 400
    for _ in range(draws):
        y = 1 + x + random.normal(0, 0.1 + 0.05 * x)
        fit = lw.ols("y ~ x", {"x": x, "y": y}, weights="1/(2 + x)^2")
        found = fit.invert(random.normal([4, 1], np.array([0.25, 0.1]) / 2), replicates=4)
        covered += found.low[0] < 3 < found.high[0]
        false_positives += (
            found.x[1] > stats.t.ppf(0.95, 10) * np.hypot(fit.scale, fit.se[0]) / fit["x"]
        )
    assert 0.92 < covered / draws < 0.98 and 0.02 < false_positives / draws < 0.08
    assert fit.limits(replicates=4).decision == pytest.approx(
        stats.t.ppf(0.95, 10) * np.hypot(fit.scale, fit.se[0]) / fit["x"]
    )


@pytest.mark.parametrize(("x_offset", "y_offset"), [(1.7e9, 0), (0, 1e9), (-50, -1e6)])
def test_offsets_and_row_order_never_change_a_root(x_offset, y_offset):
    moved = {"c": BENT["c"][::-1] + x_offset, "s": BENT["s"][::-1] + y_offset}
    readings = np.array([-9.0, 30, 46, 80])
    with pytest.warns(lw.FitWarning):
        expected = lw.ols("s ~ poly(c, 2)", BENT).invert(readings)
        found = lw.ols("s ~ poly(c, 2)", moved).invert(readings + y_offset)
    assert_allclose(np.array(found) - x_offset, expected, atol=2e-6)
    assert found.flags.tolist() == expected.flags.tolist()
