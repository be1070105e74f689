"""Linear equations among the coefficients, against exact solutions and substituted models."""

import pickle
import warnings

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import leastwise as lw


def exactly_constrained(X, y, rows, values, weights=None, intercept=True):
    """The solution of the Lagrange system, in rationals."""
    design = exact.with_ones(X, intercept)
    weights = np.ones(len(y)) if weights is None else weights
    rational = np.vectorize(exact.rational, otypes=[object])
    design, rows = rational(design), rational(np.array(rows, float))
    weighted = design.T * rational(weights)
    zeros = rational(np.zeros((len(rows), len(rows))))
    system = np.block([[weighted @ design, rows.T], [rows, zeros]])
    right = np.r_[weighted @ rational(y), rational(np.array(values, float))]
    solved = exact.fmpq_mat(system.tolist()).solve(exact.fmpq_mat(right[:, None].tolist()))
    return exact.floats(solved)[: design.shape[1], 0]


def as_text(rows, values):
    names = ["Intercept", *(f"x{j}" for j in range(len(rows[0]) - 1))]
    sides = (
        " + ".join(f"{float(a)!r} * {name}" for a, name in zip(row, names, strict=True) if a)
        for row in rows
    )
    return [f"{side} = {float(value)!r}" for side, value in zip(sides, values, strict=True)]


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal([0, 3, -2], size=(120, 3)), columns=["a", "b", "c"])
    data["g"], data["w"] = np.arange(120) % 12, random.uniform(0.5, 2, 120)
    noise = random.normal(size=120) * (1 + data.a.abs())
    return data.assign(y=1 + 0.3 * data.a + 0.7 * data.b + data.c + noise)


@given(st.integers(0, 999), st.integers(1, 3), st.booleans(), st.sampled_from([1, 1e4, 1e9]))
def test_the_answer_is_exact_in_any_units_and_offsets(seed, count, pinned, condition):
    random = np.random.default_rng(seed)
    X, y = exact.conditioned(seed, 40, 5, condition)[:2]
    units = 2.0 ** random.integers(-30, 30, 5)
    X = (X + (condition == 1) * 1e6 * random.integers(0, 2, 5)) * units
    rows = random.integers(1, 50, (count, 6)) * np.r_[pinned, units] / 7
    rows[:, 1:] *= np.eye(count, 5) + np.triu(random.integers(0, 2, (count, 5)), 1)
    values, weights = random.normal(size=count), random.uniform(0.1, 3, 40)
    fit = lw.ols(X, y, weights=weights, constraints=as_text(rows, values))
    error = exact.error(fit.coef, exactly_constrained(X, y, rows, values, weights), X, y)
    assert error < 1e-12
    assert error < 10 ** (1 - fit.digits)
    assert fit.df_resid == 40 - 6 + count


@pytest.mark.parametrize(
    "options",
    [{}, {"sigma": "w"}, {"cov_type": "hc1"}, {"cov_type": "hc3", "weights": "w"},
     {"cov_type": "hac"}, {"cluster": "g"}, {"cluster": "g", "cov_type": "cr1"}],
)  # fmt: skip
def test_errors_are_those_of_the_substituted_model(frame, options):
    fit = lw.ols("y ~ a + b + c", frame, constraints="a + b = 1", **options)
    plain = lw.ols("I(y - b) ~ I(a - b) + c", frame, **options)
    assert_allclose(fit.table().iloc[[0, 1, 3]], plain.table(), rtol=1e-9)
    assert_allclose([fit.se[2], fit["a"] + fit["b"]], [fit.se[1], 1], rtol=1e-12)
    assert_allclose([fit.df_resid, fit.rss, fit.aic], [plain.df_resid, plain.rss, plain.aic])
    moved = plain.interval(frame, "confidence") + frame[["b"]].to_numpy()
    assert_allclose(fit.interval(frame, "confidence"), moved, rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc2"}, {"cluster": "g"}])
def test_an_equation_with_the_intercept_pins_the_plane_to_a_point(frame, options):
    fit = lw.ols("y ~ a + b", frame, constraints="Intercept + 2 * a = 5", **options)
    plain = lw.ols("I(y - 5) ~ 0 + I(a - 2) + b", frame, **options)
    assert_allclose(fit.table().iloc[1:], plain.table(), rtol=1e-9)
    assert_allclose([fit.intercept, fit.se[0]], [5 - 2 * fit["a"], 2 * fit.se[1]])


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_what_is_fixed_has_no_error_and_no_test(frame, options):
    fit = lw.ols(
        "y ~ a + b + c", frame, constraints="Intercept = 0.1, c = 0.7, a + b = 1", **options
    )
    table = fit.table().loc[["Intercept", "c"]]
    assert_array_equal(table[["coef", "se", "low"]], [[0.1, 0, 0.1], [0.7, 0, 0.7]])
    assert table["p"].isna().all()
    total = fit.estimate("a + b")
    assert (total.value, total.se) == (1, 0)
    for hypothesis in ("a + b = 1", "a + b = 2", "a = 0, b = 0", "Intercept = 0"):
        assert np.isnan(fit.test(hypothesis).pvalue)
    assert_allclose(fit.test("a = 0.25, b = 0.75"), fit.test("a = 0.25"))


def test_every_coefficient_can_be_fixed(frame):
    fit = lw.ols("y ~ a", frame, constraints=["Intercept = 1", "a = 2"])
    assert_allclose([fit.rss, fit.df_resid], [((frame.y - 1 - 2 * frame.a) ** 2).sum(), 120])


def test_an_exact_fit_has_no_residual():
    X = np.random.default_rng(1).integers(-9, 9, (30, 3))
    fit = lw.ols(X, X @ [0.25, 0.75, 3] + 2, constraints="x0 + x1 = 1")
    assert_array_equal([*fit.coef, fit.rss], [2, 0.25, 0.75, 3, 0])


def test_equations_that_repeat_count_once_and_those_that_conflict_are_refused(frame):
    once = lw.ols("y ~ a + b + c", frame, constraints="a + 2 * b = 3")
    twice = lw.ols("y ~ a + b + c", frame, constraints="a + 2 * b = 3, 0.1 * a + 0.2 * b = 0.3")
    assert_allclose(twice.table(), once.table())
    assert twice.df_resid == once.df_resid == 117
    with pytest.raises(lw.InputError, match="Constraint 3 conflicts"):
        lw.ols("y ~ a + b + c", frame, constraints="a = b, b = c, a - c = 1e-20")


def test_equations_can_settle_collinear_columns(frame):
    dummies = np.eye(3)[frame.g % 3]
    fit = lw.ols(dummies, frame.y, constraints="x0 + x1 + x2 = 0")
    means = frame.y.groupby(frame.g % 3).mean()
    assert_allclose(fit.coef, [means.mean(), *(means - means.mean())])
    assert_allclose(fit.se[0], fit.scale / np.sqrt(120))
    assert not fit.aliased


def test_collinear_columns_that_remain_are_named(frame):
    frame = frame.assign(copy=frame.c * 2, flat=0.1)
    with pytest.warns(lw.FitWarning, match="'c', 'copy', 'flat'"):
        fit = lw.ols("y ~ a + b + c + copy + flat", frame, constraints="a + b = 1")
    plain = lw.ols("y ~ a + b + c", frame, constraints="a + b = 1")
    assert_allclose(fit.coef, [*plain.coef[:3], plain["c"] / 5, 2 * plain["c"] / 5, 0])
    assert_allclose(fit.se, [*plain.se[:3], np.nan, np.nan, np.nan])
    assert_allclose(fit.estimate("c + 2 * copy").se, plain.se[3])
    assert_allclose(fit.predict(frame), plain.predict(frame))


def test_columns_that_an_equation_makes_cancel_are_named(frame):
    frame = frame.assign(b=frame.a * 0.1 * 10)
    with pytest.warns(lw.FitWarning, match="'a', 'b'"):
        fit = lw.ols("y ~ a + b + c", frame, constraints="a + b = 1")
    plain = lw.ols("I(y - a) ~ c", frame)
    assert_allclose(fit.coef, [plain.intercept, 0.5, 0.5, plain["c"]])
    assert_allclose(fit.se, [plain.se[0], np.nan, np.nan, plain.se[1]])


def test_wide_data_gets_the_shortest_plane_that_obeys():
    random = np.random.default_rng(2)
    X, y = random.normal(size=(10, 40)), random.normal(size=10)
    with pytest.warns(lw.FitWarning, match="minimum-norm"):
        fit = lw.ols(X, y, intercept=False, constraints="x0 + x1 = 1")
    assert_allclose(fit.coef, np.linalg.pinv(np.vstack([X, np.arange(40) < 2])) @ np.r_[y, 1])


def test_each_target_obeys(frame):
    both = lw.ols("y + w ~ a + b", frame, constraints="a = b")
    for t, name in enumerate(both.targets):
        alone = lw.ols(f"{name} ~ a + b", frame, constraints="a = b")
        assert_allclose([both.coef[:, t], both.se[:, t]], [alone.coef, alone.se])


def test_anova_tests_the_equations(frame):
    free = lw.ols("y ~ a + b + c", frame)
    held = lw.ols("y ~ a + b + c", frame, constraints="a + b = 1, c = 1")
    assert_allclose(lw.anova(held, free).statistic, (held.rss - free.rss) / 2 / free.scale**2)
    with pytest.raises(lw.InputError, match="same model without them"):
        lw.anova(lw.ols("y ~ a", frame), held)


def test_files_dask_and_saved_models_give_the_same_fit(frame, tmp_path):
    options = {"constraints": "a + b = 1, Intercept = c", "cluster": "g"}
    fit = lw.ols("y ~ a + b + c", frame, **options)
    frame.to_parquet(tmp_path / "rows.parquet")
    fit.save(tmp_path / "model.json")
    sources = tmp_path / "rows.parquet", dd.from_pandas(frame, npartitions=3)
    others = [lw.ols("y ~ a + b + c", source, **options) for source in sources]
    for other in (*others, lw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(other.table(), fit.table(), rtol=1e-10)
        assert "obey a + b = 1, Intercept = c" in repr(other)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [("a >= 0", "use `bounds`"), ("a", "Write equations"), (np.eye(2), "Write equations"),
     ("a * b = 1", "not a set of linear"), ("d = 1", "no term 'd'"), ([], "Write equations")],
)  # fmt: skip
def test_what_is_no_linear_equation_is_refused(frame, constraints, message):
    with pytest.raises(lw.InputError, match=message):
        lw.ols("y ~ a + b", frame, constraints=constraints)


def assert_optimal(fit, X, y, rows, low, high):
    """Some multipliers of the equations leave no slope urged to move within its bounds."""
    slopes, norms = fit.slopes, np.linalg.norm(X - X.mean(axis=0), axis=0)
    assert ((low <= slopes) & (slopes <= high)).all()
    pulls = (X - X.mean(axis=0)).T @ fit.residuals(X, y) / norms / np.linalg.norm(y - y.mean())
    unit = rows / norms / np.linalg.norm(rows / norms, axis=1, keepdims=True)
    sides = np.vstack([np.eye(len(slopes))[slopes < high], -np.eye(len(slopes))[slopes > low]])
    urges = np.column_stack([sides @ unit.T, -np.ones(len(sides))])
    ends = [(None, None)] * len(rows) + [(0, None)]
    assert linprog(np.eye(len(rows) + 1)[-1], urges, -sides @ pulls, bounds=ends).fun < 1e-9


@pytest.mark.filterwarnings("ignore:Collinear and tied")
@given(st.integers(0, 9999), st.sampled_from([(60, 6), (12, 40), (30, 12)]), st.booleans())
def test_shares_within_bounds_are_optimal_in_any_units(seed, shape, second):
    random = np.random.default_rng(seed)
    units = 10.0 ** random.integers(-6, 6, shape[1])
    X = random.normal(size=shape) + random.normal(size=(shape[0], 1)) * 3
    y = X @ random.normal(size=shape[1]) * 0.4 + random.normal(size=shape[0])
    rows = np.vstack([np.ones(shape[1]), np.eye(shape[1])[0] - np.eye(shape[1])[1]])[: 1 + second]
    X, rows, values, high = X * units, rows * units, [1, 0][: 1 + second], 0.45 / units
    fit = lw.ols(
        X, y, bounds=(0, high), constraints=as_text(np.pad(rows, ((0, 0), (1, 0))), values)
    )
    assert_allclose(rows @ fit.slopes, values, atol=1e-14)
    assert_optimal(fit, X, y, rows, 0, high)


def test_with_bounds_the_errors_do_not_take_those_reached_as_known(frame, tmp_path):
    frame = frame.assign(y=frame.y - 2 * frame.c)
    fit = lw.ols("y ~ a + b + c", frame, bounds=(0, 1), constraints="a + b + c = 1", cluster="g")
    plain = lw.ols("y ~ a + b", frame, constraints="a + b = 1", cluster="g")
    assert_allclose(fit.coef[:3], plain.coef)
    options = {"constraints": "a + b + c = 1", "cluster": "g"}
    free = lw.ols("y ~ a + b + c", frame, **options)
    barely = lw.ols("y ~ a + b + c", frame, bounds={"c": (free["c"] + 1e-10, None)}, **options)
    assert barely.at_bounds == ["c"]
    assert_allclose(barely.table().iloc[:3], free.table().iloc[:3], rtol=1e-6)
    assert (fit["c"], fit.at_bounds, np.isnan(fit.se[3])) == (0, ["c"], True)
    fit.save(tmp_path / "model.json")
    assert_array_equal(lw.load(tmp_path / "model.json").table(), fit.table())


@pytest.mark.parametrize("level", [1e7, 1e9])
@pytest.mark.parametrize("pinned", [False, True])
def test_shares_of_columns_far_from_zero_are_those_of_their_differences(level, pinned):
    random = np.random.default_rng(3)
    X = random.integers(-50, 50, (20, 5)) / 32
    y = np.round(32 * (X @ [0.4, 0.3, 0.2, 0.1, 0] + random.normal(size=20) / 4)) / 32
    total = "x0 + x1 + x2 + x3 + x4 = 1"
    near = lw.ols(X, y, bounds=(0, None), constraints=total, intercept=False)
    equations = [total, "Intercept = 0"][: 1 + pinned]
    far = lw.ols(X + level, y + level, bounds=(0, None), constraints=equations, intercept=pinned)
    assert_allclose(far.slopes, near.slopes, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-40, 1e-20, 1e20])
@pytest.mark.parametrize("constraints", [None, "x0 + x1 + x2 + x3 = 1"])
def test_a_blank_component_leaves_bounded_shares_the_same_in_any_units(unit, constraints):
    random = np.random.default_rng(4)
    X = random.normal(size=(20, 4)) * [0, 1, 1, 1]
    y = X @ [0, 0.3, 0.4, -0.2] + random.normal(size=20) / 4
    options = {"bounds": (0.01, 0.5), "constraints": constraints}
    with warnings.catch_warnings(action="ignore"):
        plain, scaled = (lw.ols(X * own, y * own, **options) for own in (1, unit))
    assert_allclose([*scaled.slopes, scaled.r2], [*plain.slopes, plain.r2], rtol=1e-12)
    assert scaled.digits > 12


def test_bounds_go_with_an_equation_of_the_intercept(frame):
    fit = lw.ols("y ~ a + c", frame, bounds={"a": (None, 0)}, constraints="Intercept = 1")
    assert_allclose(fit.coef, [1, 0, lw.ols("I(y - 1) ~ 0 + c", frame)["c"]])


def test_bounds_that_conflict_with_the_equations_are_refused(frame):
    with pytest.raises(lw.InputError, match="Widen the bounds"):
        lw.ols("y ~ a + b", frame, bounds=(0, 0.49), constraints="a + b = 1")
    corner = lw.ols("y ~ a + b", frame, bounds=(0, 0.5), constraints="a + b = 1")
    assert_array_equal(corner.slopes, 0.5)
