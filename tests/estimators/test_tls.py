import pickle

import exact
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from odrpack import odr_fit

import leastwise as lw


def problem(rows=40, columns=1, seed=0):
    random = np.random.default_rng(seed)
    true = random.uniform(0, 10, (rows, columns))
    sx, sy = random.uniform(0.1, 0.4, true.shape), random.uniform(0.1, 0.4, rows)
    y = random.normal(1 + true @ np.arange(2.0, 2 + columns), sy)
    return random.normal(true, sx).squeeze(), y, sx.squeeze(), sy


def sigmas(y, by_row, sx=1.0, sy=1.0):
    """The same errors, by either solver."""
    return {"sigma_x": sx, "sigma_y": np.full(len(y), sy) if by_row else sy}


def assert_same(fit, other, rtol=1e-11):
    for name in ("coef", "se", "rss", "r2", "df_resid"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol, err_msg=name)


both_solvers = pytest.mark.parametrize("by_row", [False, True])


def test_pearson_york(reference_data):
    d = pd.read_csv(reference_data / "york/pearson_york.csv")
    errors = {"sigma_x": d.w_x**-0.5, "sigma_y": d.w_y**-0.5}
    fit = lw.tls("y ~ x", d, **errors)
    assert_allclose(fit.coef, [5.479910224, -0.480533407], 2e-9)
    assert_allclose(fit.se, [0.294970735, 0.0579850090], 2e-9)
    assert_allclose([fit.chi2 / 8, fit.scale**2], 1.483294149, 1e-9)
    scaled = lw.tls("y ~ x", d, **errors, relative=True)
    assert_allclose(scaled.se, [0.359246522551112, 0.070620269528771], 1e-9)
    assert 0.15 < fit.chi2_p < 0.16 and np.isnan(scaled.chi2_p)


@pytest.mark.parametrize("number", range(1, 6))
def test_published_correlated_lines(reference_data, number):
    d = pd.read_csv(reference_data / f"york/ceresfit_set{number}.csv")
    rtol = 1e-7 if number == 2 else 1e-10  # The errors of set 2 are rounded in its file.
    for row, rho in enumerate(["rho", None]):
        fit = lw.tls("y ~ x", d, sigma_x="err_x", sigma_y="err_y", rho=rho)
        assert_allclose([*fit.coef, fit.scale**2], d.loc[row, ["intercept", "slope", "mswd"]], rtol)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_matches_odrpack(columns, intercept):
    X, y, sx, sy = problem(60, columns)
    fit = lw.tls(X, y, sigma_x=sx, sigma_y=sy, relative=True, intercept=intercept)
    peer = odr_fit(
        lambda x, b: intercept * b[0] + b[-columns:] @ np.atleast_2d(x),
        X.T.copy(),
        y,
        np.ones(columns + intercept),
        weight_x=sx.T.copy() ** -2,
        weight_y=sy**-2,
        diff_scheme="central",
        sstol=1e-15,
        partol=1e-15,
    )
    assert_allclose([fit.coef, fit.se], [peer.beta, peer.sd_beta], 1e-5)
    assert_allclose(fit.rss, peer.sum_square, 1e-10)


@pytest.mark.parametrize("closeness", [1.0, 1e-2, 1e-4])
@pytest.mark.parametrize("seed", range(3))
@both_solvers
def test_digits_against_mpmath_in_any_units(closeness, seed, by_row):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30, 1)) + closeness * random.normal(size=(30, 3))
    y = X @ [1, 2, 3] + 0.3 * closeness * random.normal(size=30)
    units = np.array([1e-9, 1.0, 1e9])
    X, sizes = (X + np.array([0, 1e6, 5])) * units, np.r_[units, 1.0]
    with mpmath.workdps(60):
        Z = mpmath.matrix(np.c_[X, y].tolist())
        means = mpmath.ones(1, 30) * Z / 30
        undo = mpmath.diag(sizes.tolist()) ** -1
        normal = mpmath.svd_r((Z - mpmath.ones(30, 1) * means) * undo)[2][3, :] * undo
        exact = np.array([(normal * means.T)[0], *-normal[0, :3]]) / normal[3]
    exact = exact.astype(float)
    fit = lw.tls(X, y, **sigmas(y, by_row, units))
    error = np.max(abs(fit.coef - exact) / np.maximum(abs(exact), y.std() / np.r_[1, X.std(0)]))
    assert error < 1e-11 and error < 10 ** (1 - fit.digits)


@both_solvers
def test_demings_closed_form(by_row):
    x, y, *_ = problem()
    (xx, xy), (_, yy) = np.cov(x, y)
    slope = (yy - 9 * xx + np.sqrt((yy - 9 * xx) ** 2 + 36 * xy**2)) / (2 * xy)
    fit = lw.tls(x, y, **sigmas(y, by_row, 2.0, 6.0), relative=True)
    assert_allclose(fit.coef, [y.mean() - slope * x.mean(), slope], 1e-12)


@pytest.mark.parametrize(
    ("columns", "options"),
    [(1, {"rho": -0.6}), (3, {"sx": [0.2, 0, 0.4]}), (2, {"sy": 0}), (2, {"intercept": False})],
)
def test_the_two_solvers_agree(columns, options):
    X, y, *_ = problem(50, columns)
    options = dict(options)
    sizes = options.pop("sx", 0.3), options.pop("sy", 0.2)
    assert_same(*(lw.tls(X, y, **sigmas(y, by, *sizes), **options) for by in (False, True)))


def test_exact_columns_give_least_squares():
    x, y, _, sy = problem()
    for sigma in (0.3, sy):
        assert_same(lw.tls(x, y, sigma_x=0, sigma_y=sigma), lw.ols(x, y, sigma=sigma))
        reverse = lw.ols(y, x, sigma=sigma)
        assert_allclose(lw.tls(x, y, sigma_x=sigma, sigma_y=0).slopes, 1 / reverse.slopes, 1e-12)


@both_solvers
def test_intervals_cover(by_row):
    random, true, hits = np.random.default_rng(1), np.linspace(0, 10, 25), []
    sx, sy = random.uniform(0.1, 0.5, (2, 25)) if by_row else (0.3, 0.2)
    for n in range(600):
        x, y = random.normal(true, sx), random.normal(1 + 2 * true, sy)
        fit = lw.tls(x, y, sigma_x=sx, sigma_y=sy, relative=bool(n % 2))
        low, high = np.vstack([fit.confint(), fit.interval([8.0], kind="confidence")]).T
        hits.append((low < [1, 2, 17]) & (high > [1, 2, 17]))
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / 600))


def test_global_minimum_and_the_same_line_when_swapped():
    slopes, several = np.tan(np.linspace(-1.57, 1.57, 4000))[:, None], 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        (x, y), (sx, sy) = random.normal(size=(2, 7)), np.exp(random.normal(0, 1.5, (2, 7)))
        rho = random.uniform(-0.95, 0.95, 7) * (seed % 2)
        w, r = 1 / (sy**2 + slopes**2 * sx**2 - 2 * slopes * rho * sx * sy), y - slopes * x
        values = (w * r * r).sum(1) - (w * r).sum(1) ** 2 / w.sum(1)
        several += ((values < np.roll(values, 1)) & (values < np.roll(values, -1))).sum() > 1
        fit = lw.tls(x, y, sigma_x=sx, sigma_y=sy, rho=rho)
        assert fit.chi2 <= values.min() * (1 + 1e-10)
        swapped = lw.tls(y, x, sigma_x=sy, sigma_y=sx, rho=rho)
        assert_allclose(swapped.coef, np.array([-fit.intercept, 1]) / fit.slopes, 1e-10)
    assert several > 20


@both_solvers
def test_vertical_and_non_unique_lines_are_errors(by_row):
    for x, y, message in [
        ([0.1] * 4, [1, 2, 3, 4], "vertical"),
        ([-0.1, 0.1, -0.1, 0.1], [-3, -3, 3, 3], "vertical"),
        (np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4), "not unique"),
    ]:
        with pytest.raises(lw.InputError, match=message):
            lw.tls(x, y, **sigmas(y, by_row))


def test_many_columns_give_the_plane_of_an_svd_unless_it_is_not_unique():
    points = np.random.default_rng(0).normal(size=(200, 41)) * np.linspace(3, 1, 41)
    normal = np.linalg.svd(points - points.mean(axis=0)).Vh[-1]
    assert_allclose(lw.tls(points[:, :-1], points[:, -1]).slopes, -normal[:-1] / normal[-1], 1e-9)
    corners = np.r_[np.eye(41), -np.eye(41)]
    with pytest.raises(lw.InputError, match="not unique"):
        lw.tls(corners[:, :-1], corners[:, -1])


@both_solvers
def test_steep_flat_and_offset_lines(by_row):
    x, y, *_ = problem()
    errors = sigmas(y, by_row)
    steep, flat = lw.tls(x * 1e-9, y, **errors), lw.tls(y, x * 1e-9, **errors)
    assert_allclose(steep.slopes * flat.slopes, 1, 1e-12)
    assert_allclose(lw.tls(x, np.full(40, 3.0), **errors).coef, [3, 0], atol=1e-14)
    assert_allclose(lw.tls(x, 1 + 2 * x, **errors).coef, [1, 2], 1e-13)
    ticks, errors = (x * 1000).astype(np.int64), sigmas(y, by_row, 300.0)
    for offset in (1_700_000_000, 1_700_000_000 * 10**9):
        far, near = lw.tls(ticks + offset, y, **errors), lw.tls(ticks, y, **errors)
        assert_allclose([far.slopes[0], far.se[1]], [near.slopes[0], near.se[1]], 1e-12)


@both_solvers
def test_extreme_units(by_row):
    x, y, *_ = problem()
    plain = lw.tls(x, y, **sigmas(y, by_row))
    fit = lw.tls(x * 1e100, y * 1e-100, **sigmas(y, by_row, 1e100, 1e-100))
    assert_allclose(np.array([fit.coef, fit.se]) * [1e100, 1e200], [plain.coef, plain.se], 1e-12)


def test_a_very_precise_row_pins_the_line():
    x, y, sx, sy = problem()
    sx[0] = sy[0] = 1e-10
    pinned = lw.tls(x[1:] - x[0], y[1:] - y[0], sigma_x=sx[1:], sigma_y=sy[1:], intercept=False)
    assert_allclose(lw.tls(x, y, sigma_x=sx, sigma_y=sy).slopes, pinned.slopes, 1e-11)


@pytest.mark.parametrize("rows", [40, 140_000])
def test_counts_are_repeats_and_gaps_are_dropped(rows):
    d = pd.DataFrame(np.transpose(problem(rows)), columns=["x", "y", "sx", "sy"])
    d["n"] = np.arange(rows) % 3
    d.loc[1, "sx"] = d.loc[rows - 2, "x"] = np.nan
    repeated = d.loc[d.index.repeat(d.n)].dropna()
    fit = lw.tls("y ~ .", d, sigma_x={"x": "sx"}, sigma_y="sy", counts="n")
    x, y, sx, sy, _ = repeated.to_numpy().T
    assert_same(fit, lw.tls(x, y, sigma_x=sx, sigma_y=sy))
    assert "sx: 1" in fit.notes[0]
    assert_same(lw.tls("y ~ x", d, counts="n"), lw.tls("y ~ x", d.loc[d.index.repeat(d.n)]))


def test_every_form_of_sigma_x():
    X, y, *_ = problem(30, 2)
    d = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "s": 0.3})
    expected = lw.tls(X, y, sigma_x=[0, 0.3], sigma_y=0.2)
    for form in ({"b": 0.3}, {"b": "s"}, {"b": d.s}, pd.Series({"b": 0.3}), [[0, 0.3]] * 30):
        assert_same(lw.tls("y ~ a + b", d, sigma_x=form, sigma_y=0.2), expected)


def test_large_errors_in_x_widen_yorks_errors():
    random = np.random.default_rng(0)
    true = random.normal(size=(400, 2)) @ [[1, 0.5], [0, 1]]
    X, y = true + random.normal(size=(400, 2)) * [0.9, 0.6], true @ [1, 2] + random.normal(size=400)
    errors = {"sigma_x": [0.9, 0.6], "sigma_y": 1.0}
    fit, centred = lw.tls(X, y, **errors), X - X.mean(axis=0)
    # The sandwich whose bread leaves out the noise in the adjusted points, at its estimated size.
    variances, share = np.diag([0.81, 0.36]), fit.chi2 / fit.df_resid
    pull, variance = variances @ fit.slopes, 1 + fit.slopes @ variances @ fit.slopes
    adjusted = centred + np.outer(fit.residuals(X, y), pull / variance)
    noise = 400 * share * (variances - np.outer(pull, pull) / variance)
    bread = np.linalg.inv(adjusted.T @ adjusted - noise)
    assert_allclose(fit.cov[1:, 1:], variance * bread @ adjusted.T @ adjusted @ bread, 1e-9)
    assert "widened" in str(fit)
    assert_same(lw.tls(X, y, sigma_x=[0.9, 0.6], sigma_y=np.ones(400)), fit)
    assert_same(lw.tls(X[:50], y[:50], **errors).update(X[50:], y[50:]), fit)
    york = lw.tls(X, y, **errors, cov_type="classical")
    assert_allclose(york.cov[1:, 1:], variance * np.linalg.inv(adjusted.T @ adjusted), 1e-9)
    assert "too small" in str(york)


def test_update_predictions_and_notes():
    X, y, sx, sy = problem(50, 2)
    for errors in ({"cov_type": "classical"}, {"sigma_x": [0.2, 0.3], "sigma_y": 0.1}):
        fit = lw.tls(X[:20], y[:20], **errors).update(X[20:], y[20:])
        assert_same(fit, lw.tls(X, y, **errors))
        assert ("equal errors" in str(fit)) == ("sigma_x" not in errors)
    with pytest.raises(lw.InputError, match="cannot be mixed"):
        fit.update(X, y, weights=sy)
    york = pickle.loads(pickle.dumps(lw.tls(X, y, sigma_x=sx, sigma_y=sy)))
    assert_allclose(york.predict(X), york.intercept + X @ york.slopes, 1e-13)
    assert not york.notes and "χ²" in str(york)
    with pytest.raises(lw.InputError, match="cannot be updated"):
        york.update(X, y)
    with pytest.raises(lw.InputError, match="confidence"):
        york.interval(X)


def test_non_convergence_raises(monkeypatch):
    monkeypatch.setattr("leastwise.estimators.tls.york._MOST_PASSES", 1)
    x, y, sx, sy = problem()
    with pytest.raises(lw.InputError, match="did not converge"):
        lw.tls(x, y, sigma_x=sx, sigma_y=sy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma_y": None}, "Give both"),
        ({"sigma_x": None, "sigma_y": None, "relative": True}, "not given"),
        ({"sigma_x": -1}, "positive and finite"),
        ({"sigma_x": [1, 2, 3]}, "3 sizes for 2 predictors"),
        ({"sigma_x": np.ones(10)}, "2 predictors"),
        ({"sigma_x": {"x2": 1}}, "no predictor"),
        ({"sigma_x": "s"}, "names a column"),
        ({"sigma_x": 0, "sigma_y": 0}, "all zero"),
        ({"sigma_x": 0, "sigma_y": np.arange(10)}, "zero in row 0"),
        ({"sigma_y": np.r_[np.ones(9), np.nan]}, "missing.*row 9"),
        ({"sigma_y": np.r_[np.ones(9), np.inf]}, "inf in row 9"),
        ({"rho": 0.5}, "only to a line"),
        ({"rho": 1}, "between -1 and 1"),
        ({"weights": np.ones(10)}, "relative=True"),
        ({"y": np.ones((10, 2))}, "one response"),
        ({"X": np.outer(np.arange(10), [1, 2])}, "collinear: 'x0', 'x1'"),
    ],
)
def test_bad_input(options, message):
    X, y, *_ = problem(10, 2)
    with pytest.raises(lw.InputError, match=message):
        lw.tls(**({"X": X, "y": y, "sigma_x": 1, "sigma_y": 1} | options))


def test_categories_are_exact_unless_named():
    X, y = exact.ordinary(columns=1)
    data = {"x": X[:, 0], "g": list("abcd") * 50, "y": y}
    named = lw.tls("y ~ x + g", data, sigma_x={"x": 1}, sigma_y=1)
    assert_allclose(lw.tls("y ~ x + g", data).coef, named.coef)


@both_solvers
@pytest.mark.parametrize("unit", [1e-3, 1, 100])
def test_r2_is_the_squared_correlation_in_any_units(by_row, unit):
    X, y = exact.ordinary(columns=2)
    errors, y = sigmas(y, by_row), (y + X[:, 0]) * unit
    assert_allclose(lw.tls(X[:, 0], y, **errors).r2, np.corrcoef(X[:, 0], y)[0, 1] ** 2)
    expected = lw.ols(X, y).r2
    assert_allclose(lw.tls(X, y, **errors).r2, expected)
    errors["sigma_x"], with_ones = [0, 1, 1], np.c_[np.ones(len(y)), X]
    assert_allclose(lw.tls(with_ones, y, **errors, intercept=False).r2, expected)


def test_yorks_r2_weights_rows_as_the_fit_does():
    x, y, sx, sy = problem()
    fit = lw.tls(x, y, sigma_x=sx, sigma_y=sy)
    (xx, xy), (_, yy) = np.cov(x, y, aweights=1 / (sy**2 + (fit.slopes * sx) ** 2))
    assert_allclose(fit.r2, xy**2 / (xx * yy))


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_widened_errors_take_a_weight_as_a_divisor_of_its_rows_variances(unit):
    random = np.random.default_rng(1)
    true, sizes = random.normal(size=100), random.uniform(1, 2, (2, 100))
    x, y = [true, 2 * true] + sizes * random.normal(size=(2, 100))
    weights, counts = unit * random.uniform(0.5, 2, 100), random.integers(1, 3, 100)
    fit = lw.tls(
        x, y, sigma_x=sizes[0], sigma_y=sizes[1], weights=weights, counts=counts, relative=True
    )
    x, y, sigma_x, sigma_y = np.repeat([x, y, *(sizes / np.sqrt(weights))], counts, axis=1)
    plain = lw.tls(x, y, sigma_x=sigma_x, sigma_y=sigma_y, relative=True)
    assert "widened" in str(plain)
    assert_allclose(fit.cov, plain.cov, 1e-9)
    equal = {"sigma_x": 1, "sigma_y": 1, "relative": True}
    updated = lw.tls(x[:50], y[:50], weights=unit, **equal).update(x[50:], y[50:], weights=unit)
    assert_allclose(updated.cov, lw.tls(x[:50], y[:50], **equal).update(x[50:], y[50:]).cov, 1e-9)


def test_a_sigma_for_each_column_of_a_square_design_is_not_taken_for_the_rows():
    X = np.random.default_rng(2).normal(size=(3, 3))
    fit = lw.tls(X, X @ [1, 2, 3], sigma_x=[0.1, 0.2, 0.3], sigma_y=1, intercept=False)
    assert_allclose(fit.coef, [1, 2, 3])
