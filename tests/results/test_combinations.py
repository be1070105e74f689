"""Methods on fits with constraints, bounds or an offset: each is right, or names why it refuses."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw

POSITIVE = {"bounds": (0, None)}


@pytest.fixture(scope="module")
def frame():
    a, b, c, z, noise = np.random.default_rng(1).normal(size=(5, 60))
    firm, year = np.divmod(np.arange(60), 6)
    y = 1 + 0.6 * a + 0.4 * b - 0.8 * c + noise
    return pd.DataFrame({"a": a, "b": b, "c": c, "z": z, "firm": firm, "year": year, "y": y})


def squares(frame, columns, y):
    design = np.column_stack([np.ones(len(frame)), *columns])
    return np.linalg.lstsq(design, y)[1][0]


def test_constraints_are_tested_within_the_same_effects(frame):
    held = lw.ols("y ~ a + b | firm", frame, constraints="a = b")
    dummies = [frame.firm == firm for firm in range(1, 10)]
    small = squares(frame, [frame.a + frame.b, *dummies], frame.y)
    large = squares(frame, [frame.a, frame.b, *dummies], frame.y)
    test = lw.anova(held, lw.ols("y ~ a + b | firm", frame))
    assert_allclose(test.statistic, (small / large - 1) * 48)
    with pytest.raises(lw.InputError, match="same terms and fixed effects"):
        lw.anova(held, lw.ols("y ~ a + b | firm + year", frame))


@pytest.mark.parametrize("intercept", [True, False])
def test_constraints_are_not_tested_on_other_columns_of_the_same_names(frame, intercept):
    X, y = frame[["a", "b", "c"]].to_numpy(), frame.y
    held = lw.ols(X, y, constraints="x0 = x1", intercept=intercept)
    free = lw.ols(X, y, intercept=intercept)
    assert_allclose(lw.anova(held, free).statistic, (held.rss - free.rss) / free.scale**2)
    with pytest.raises(lw.InputError, match="differ in their predictors' values"):
        lw.anova(held, lw.ols(X[:, ::-1], y, intercept=intercept))


def test_constraints_are_tested_within_bounds(frame):
    held = lw.ols("y ~ a + b", frame, constraints="a = b", **POSITIVE)
    small = squares(frame, [frame.a + frame.b], frame.y)
    large = squares(frame, [frame.a, frame.b], frame.y)
    test = lw.anova(held, lw.ols("y ~ a + b", frame, **POSITIVE))
    assert_allclose(test.statistic, (small / large - 1) * 57)


def test_slopes_at_a_bound_do_not_hide_what_is_nested(frame):
    small, large = (lw.ols(text, frame, **POSITIVE) for text in ("y ~ a", "y ~ a + b + c"))
    assert large.at_bounds == ["c"]
    test = lw.anova(small, large)
    assert test.df == 2
    assert np.isnan(test.pvalue)
    # Here the larger model has the lower rank.
    mixed = frame.assign(y=frame.a * 0.1 + frame.b + frame.z * 0.1, b=frame.b + frame.a)
    small, large = (lw.ols(text, mixed, **POSITIVE) for text in ("y ~ a", "y ~ a + b"))
    assert (small.at_bounds, large.at_bounds) == ([], ["a"])
    ratio = large["b"] / large.se[2]
    assert_allclose(lw.anova(small, large).pvalue, stats.f.sf(ratio**2, 1, 58))
    with pytest.raises(lw.InputError, match="not nested"):
        lw.anova(large, small)
    with pytest.raises(lw.InputError, match="adds nothing"):
        lw.anova(small, small)


def test_effects_are_not_tested_by_sums_of_squares_within_bounds(frame):
    fits = (lw.ols(text, frame, **POSITIVE) for text in ("y ~ a + c", "y ~ a + c | firm"))
    with pytest.raises(lw.InputError, match="without bounds"):
        lw.anova(*fits)


@pytest.mark.parametrize(
    ("formula", "options", "plain"),
    [
        ("y ~ a + b + c", POSITIVE, "y ~ a + b"),
        ("y ~ a + b + c", POSITIVE | {"cov_type": "hc3"}, "y ~ a + b"),
        ("y ~ 0 + a + b + c", POSITIVE, "y ~ 0 + a + b"),
        ("y ~ a + b + c | firm", POSITIVE, "y ~ a + b + C(firm)"),
        ("y ~ a + b", POSITIVE, "y ~ a + b"),
        ("y ~ c", POSITIVE, "y ~ 1"),
        ("y ~ a + b", {"bounds": {"a": (2, 3)}}, "y ~ b + offset(2 * a)"),
        ("y ~ a + c + I(-c)", POSITIVE, "y ~ a + c"),
        ("y ~ a + I(-a) + c", POSITIVE, "y ~ a"),
        ("y ~ a + c + I(2 * c)", POSITIVE, "y ~ a"),
        ("y ~ a + b + c", POSITIVE | {"constraints": "a + b + c = 1"}, "y ~ I(a - b) + offset(b)"),
        ("y ~ a + c", POSITIVE | {"constraints": "a + c = 1"}, "y ~ offset(a)"),
    ],
)
@pytest.mark.filterwarnings("ignore:Collinear and tied")
def test_slopes_at_a_bound_give_rows_no_leverage(frame, formula, options, plain):
    fit = lw.ols(formula, frame, **options)
    assert_allclose(fit.diagnose(frame), lw.ols(plain, frame).diagnose(frame), rtol=1e-9)


def test_cooks_distance_within_bounds_is_that_of_leaving_a_row_out(frame):
    fit, without = (lw.ols("y ~ a + b + c", rows, **POSITIVE) for rows in (frame, frame[1:]))
    moved = np.square(fit.predict(frame) - without.predict(frame)).sum()
    assert_allclose(fit.diagnose(frame).cooks_distance[0], moved / 3 / fit.scale**2)


@pytest.mark.parametrize("method", ["diagnose", "check"])
def test_several_bounded_targets_are_named_as_the_cause(frame, method):
    with pytest.raises(lw.InputError, match=f"{method} is for one target at a time"):
        getattr(lw.ols("y + z ~ a + c", frame, **POSITIVE), method)(frame)


def test_an_offset_is_tested_as_the_refusal_advises(frame):
    known, free = lw.ols("y ~ a + offset(b)", frame), lw.ols("y ~ a + b", frame)
    with pytest.raises(lw.InputError, match="differ in their offset"):
        lw.anova(known, free)
    small = squares(frame, [frame.a], frame.y - frame.b)
    large = squares(frame, [frame.a, frame.b], frame.y)
    test = lw.anova(known, lw.ols("y ~ a + b + offset(b)", frame))
    assert_allclose(test.statistic, (small / large - 1) * 57)


def test_a_comparison_shows_offsets(frame):
    text = str(lw.compare(lw.ols("y ~ a + offset(b)", frame), lw.ols("y ~ a + b", frame)))
    assert ["Offset", "offset(b)"] in [line.split() for line in text.splitlines()]
    assert "R² is of the response less any offset" in text
    assert "differ in their offset" in text


def test_a_curve_with_an_offset_is_refused_by_name(frame):
    with pytest.raises(lw.InputError, match=r"invert cannot undo offset\(a\)"):
        lw.ols("y ~ a + offset(a)", frame).invert(2.0)


def test_a_bias_that_the_constraints_fix_has_no_test(frame):
    found = lw.ols("y ~ a", frame, constraints="Intercept = 1").bias([0.0])
    assert_allclose(found[["value", "se", "pvalue"]].iloc[0], [1, 0, np.nan])


def test_a_level_that_is_merged_with_the_baseline_leaves_the_others_to_test(frame):
    data = frame.assign(g=frame.firm % 3)
    held = lw.ols("y ~ a + C(g)", data, constraints="C(g)[T.1] = 0")
    small, large = squares(data, [data.a], data.y), squares(data, [data.a, data.g == 2], data.y)
    expected = [(small / large - 1) * 57, 1]
    assert_allclose(held.test("C(g)")[::2], expected)
    assert_allclose(held.anova().loc["C(g)", ["statistic", "df"]], expected)
    contradicted = lw.ols("y ~ a + C(g)", data, constraints="C(g)[T.1] = 1")
    assert np.isnan(contradicted.test("C(g)").statistic)


@pytest.mark.parametrize("ratio", [0.3, 1.7, 3.1, 7.3, 11.0])
def test_a_main_effect_is_tested_apart_from_interactions_that_are_tied(frame, ratio):
    a, b, c, z, y = (frame[name] for name in "abczy")
    ties = f"a:b = {ratio} * a:c, a:z = {1 / ratio!r} * a:c"
    held = lw.ols("y ~ a * (b + c + z)", frame, constraints=ties)
    whole = squares(frame, [a, b, c, z, a * (ratio * b + c + z / ratio)], y)
    gain = squares(frame, [b, c, z], y) - squares(frame, [a, b, c, z], y)
    assert_allclose(held.anova().statistic["a"], gain / whole * 54)


def test_an_inequality_or_a_second_response_is_named_as_the_cause(frame):
    with pytest.raises(lw.InputError, match=r"cannot be read at '>'\. Write equations"):
        lw.ols("y ~ a", frame).test("a > 0")
    with pytest.raises(lw.InputError, match="needs a fit of one response, and this has 'y'"):
        lw.ols("y + z ~ a", frame).invert([1.0])
    with pytest.raises(AttributeError, match=r"as in fits\[key\].margins"):
        lw.ols("y ~ a", frame, by="firm").margins("a", frame)


def test_every_use_of_new_rows_refuses_a_file_in_other_units(frame, tmp_path):
    fitted, other = tmp_path / "fitted.csv", tmp_path / "other.csv"
    rows = frame[["a", "y", "year"]].reset_index().to_csv(index=False, header=False)
    fitted.write_text(f"t,a,y,year\ns,mg/L,mV,\n{rows}")
    other.write_text(f"t,a,y,year\ns,g/L,mV,\n{rows}")
    fit, groups = lw.ols("y ~ a", fitted), lw.ols("y ~ a", fitted, by="year")
    lagged = lw.ols("y ~ lag(a)", fitted, time="t")
    uses = (
        fit.residuals,
        groups.predict,
        groups.residuals,
        lagged.predict,
        partial(fit.margins, "a"),
        fit.check,
        fit.plot,
    )
    for use in (*uses, lw.pcr("y ~ a", fitted, k=1).scores):
        use(fitted)
        with pytest.raises(lw.InputError, match="g/L"):
            use(other)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("offset", [0.0, 2.0**30])
def test_robust_intervals_are_those_of_the_sandwich(frame, intercept, offset):
    X, y = (frame[["a", "b", "c"]].to_numpy() * 64).round() * [1, 2.0**-20, 1], frame.y.to_numpy()
    design = np.c_[np.ones(60), X] if intercept else X
    X = X + np.array([0, 0, offset * intercept])
    weights = 1.0 + frame.year.to_numpy()
    bread = np.linalg.inv(design.T * weights @ design)
    pulls = design @ bread @ design.T * weights
    fitted = pulls @ y
    half = stats.t.isf(0.025, 60 - len(bread)) * np.sqrt(pulls**2 @ (y - fitted) ** 2)
    fit = lw.ols(X, y, weights=weights, cov_type="hc0", intercept=intercept)
    assert_allclose(fit.interval(X, "confidence").T, [fitted - half, fitted + half], 1e-10)
