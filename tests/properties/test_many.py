"""Compiled code and the ordinary solver agree on every group and window, however hard it is."""

import os
import warnings

import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.fitting import many
from leastwise.linalg.many import windows
from leastwise.results.many.members import NO_ROWS
from leastwise.results.many.summed import Summed
from leastwise.support.threads import most_threads

DRAWS = int(os.environ.get("LEASTWISE_DRAWS", 30))
HARDSHIPS = [
    "plain", "units", "timestamp", "dates", "near", "nearer", "sum", "dummies", "constant",
    "outlier", "exact", "float32", "gaps", "extreme", "whole",
]  # fmt: skip


def problem(seed, rows):
    """A frame, its formula, and an estimator with its options."""
    random, kind = np.random.default_rng(seed), HARDSHIPS[seed % len(HARDSHIPS)]
    a, b, c, noise = random.normal(size=(4, rows))
    y, intercept = a - b + noise, random.random() < 0.75
    match kind:
        case "units" | "extreme":
            power = 30 if kind == "units" else 120
            a, b, y = (v * 10.0 ** random.integers(-power, power) for v in (a, b + 5, y))
        case "timestamp":
            a, intercept = 1.7e9 + np.arange(rows) + a / 10, True
        case "dates":
            a = (1.7e18 + 1e9 * np.arange(rows)).astype(np.int64) + random.integers(999, size=rows)
            a, intercept = a.astype("M8[ns]"), True
        case "near" | "nearer":
            c = a + c * 10.0 ** -random.uniform(*(2, 5) if kind == "near" else (7, 9))
        case "sum":
            c = a + 3 * b + random.integers(2)
        case "dummies":
            b = (b > 1) * 1.0
            c = np.where(random.random(rows) < 0.9, 1 - b, 0.0)
        case "constant":
            b, y = np.where(b > 1.5, b, 0.1), np.where(y > 2.5, y, 0.3)
        case "outlier":
            (a if seed % 2 else y)[random.integers(rows)] = 1e12
        case "exact":
            y = 0.1 * a + 0.7 * b
        case "float32":
            a, b, c = (v.astype(np.float32) for v in (a + 100, b, c))
        case "gaps":
            a[random.random(rows) < 0.1] = y[random.random(rows) < 0.05] = np.nan
        case "whole":
            a, b, c, y = random.integers(-2, 3, (4, rows)) + np.array([[10**9], [0], [0], [0]])
            intercept = True
    data = pd.DataFrame({"a": a, "b": b, "c": c, "y": y, "v": noise})
    data["w"], data["n"] = np.exp(2 * random.normal(size=rows)), random.integers(0, 4, rows)
    options = {"intercept": intercept} | random.choice(
        [{}, {}, {"weights": "w"}, {"sigma": "w"}, {"counts": "n", "weights": "w"}]
    )
    formula = random.choice(["y", "y", "y + v"]) + " ~ a + b + c"
    if random.random() < 0.2:
        options |= {"alpha": 10.0 ** random.uniform(-3, 3), "standardize": random.random() < 0.5}
        return data, str(formula), lw.ridge, options
    options["cov_type"] = str(random.choice(["classical"] * 3 + ["hc0", "hc1", "hc2", "hc3"]))
    options["collinear"] = str(random.choice(["min_norm", "min_norm", "drop"]))
    return data, str(formula), lw.ols, options


def assert_same(fits, place, alone, rows, own=None):
    """A row of the arrays, and perhaps its `Fit`, against the fit of those rows alone."""
    used, terms = rows.dropna(), len(alone.names)
    spread = used[alone.targets].std(ddof=0).to_numpy()
    columns = used[["a", "b", "c"]].apply(
        lambda v: (v - v.min()) / pd.Timedelta(days=1) if v.dtype.kind == "M" else v
    )
    units = np.r_[1, columns.std(ddof=0)][-terms:, None]
    coef, se = alone.coef.reshape(terms, -1), alone.se.reshape(terms, -1)
    with np.errstate(all="ignore"):
        size = np.maximum(np.abs(coef), np.nan_to_num(spread / units, posinf=0))
    allowed = max(1e-12, 10 ** (1 - alone.digits)) * size + 1e-25 * np.nanmax(np.abs(used.y))
    unknown = np.isin(alone.names, alone.aliased if alone.spec.inference == "tests" else [])
    too_few = unknown.any() and alone.solution.tally.rows <= alone.rank
    unknown |= too_few and alone.spec.collinear != "drop"
    found = fits.coef[place].reshape(terms, -1)
    assert np.isnan(found).all(axis=1).tolist() == unknown.tolist()
    assert (np.abs(found - coef) <= allowed)[~unknown].all(), (found, coef)
    assert fits.nobs[place] == alone.nobs
    if unknown.all():
        return
    near = {"rtol": 1e-6 if any("Nearly" in note for note in alone.notes) else 1e-8}
    near["atol"] = 1e-22 * np.nanmax(size)
    assert_allclose(fits.se[place].reshape(terms, -1)[~unknown], se[~unknown], **near)
    assert_allclose(fits.r2[place], alone.r2, atol=1e-9)
    if own is not None:
        assert (own.aliased, own.rank, own.nobs) == (alone.aliased, alone.rank, alone.nobs)
        allowed = np.maximum(allowed, 10 ** (1 - own.digits) * size)
        assert not (np.abs(own.coef.reshape(terms, -1) - coef) > allowed).any()
        assert_allclose(own.se, alone.se, **near)
        if alone.spec.has_bounds and not unknown.any():  # Those at a bound use no freedom.
            assert_allclose(fits.confint()[place], alone.confint(), atol=1e-6 * np.nanmax(size))
        assert_allclose(own.r2, alone.r2, atol=1e-9)


def alone_or_none(call, formula, rows, options):
    try:
        return call(formula, rows, **options)
    except lw.InputError:
        return None


@pytest.fixture(autouse=True)
def quietly():
    with warnings.catch_warnings(action="ignore", category=lw.FitWarning):
        yield


@pytest.mark.parametrize("seed", range(DRAWS))
def test_each_group_equals_its_own_fit(seed, monkeypatch):
    assert_groups_equal_their_own_fits(seed, monkeypatch, *problem(seed, 130))


@pytest.mark.parametrize("seed", range(DRAWS))
def test_each_group_with_bounds_or_a_lasso_equals_its_own_fit(seed, monkeypatch):
    (data, _, _, given), random = problem(6000 + seed, 130), np.random.default_rng(seed)
    options = {o: given[o] for o in ("intercept", "weights", "sigma", "counts") if o in given}
    boxes = [(0, None), (-0.5, 0.1), {"a": (2, None), "b": (None, -3)}, {"c": (0.25, 0.25)}]
    is_extreme = HARDSHIPS[seed % len(HARDSHIPS)] == "extreme"  # The last two would be refused.
    call, options["bounds"] = lw.ols, boxes[random.integers(2 if is_extreme else 4)]
    if seed // len(HARDSHIPS) % 2:
        call, options["bounds"] = lw.lasso, [None, options["bounds"]][random.integers(2)]
        options |= {"alpha": 10 ** random.uniform(-3, 0), "l1_ratio": random.choice([1, 1, 0.4, 0])}
        options |= {"standardize": random.random() < 0.5, "unpenalized": random.choice([None, "b"])}
    assert_groups_equal_their_own_fits(seed, monkeypatch, data, "y ~ a + b + c", call, options)


def assert_groups_equal_their_own_fits(seed, monkeypatch, data, formula, call, options):
    sizes = [1, 2, 4, 5, 8, 30, 80]
    data["g"] = np.random.default_rng(seed).permutation(np.repeat(range(7), sizes))
    if seed % 2:  # As a stream, whose batches' sums must be merged.
        monkeypatch.setattr("leastwise.data.streams._SMALL_CELLS", 10)
        monkeypatch.setattr("leastwise.data.streams._LEAST_ROWS", 10)
    given = (data[n : n + 25] for n in range(0, 130, 25)) if seed % 2 else data
    monkeypatch.setattr(many, "_FEW_GROUPS", 0)
    fits = call(formula, given, by="g", **options)
    assert isinstance(fits.members, Summed)
    residuals = fits.residuals(data)
    for key, rows in data.groupby("g"):
        if (alone := alone_or_none(call, formula, rows, options)) is None:
            assert np.isnan(fits.coef[key]).all() and fits.reasons[key]
            continue
        assert_same(fits, key, alone, rows, fits[key])
        used = rows.index[rows.n > 0]
        if "too few" in fits.reasons[key]:
            assert np.isnan(residuals[used]).all()
            continue
        size = 1e-9 * np.nanmax(np.abs(rows[alone.targets]))
        assert_allclose(residuals[used], alone.residuals(data.loc[used]), atol=size)
    monkeypatch.setattr(many, "_LONGEST_RECORD", 0)
    one_by_one = call(formula, data, by="g", **options)
    assert_array_equal(np.isnan(one_by_one.coef), np.isnan(fits.coef))


@pytest.mark.parametrize("seed", range(DRAWS))
def test_each_window_equals_its_own_fit(seed):
    data, formula, call, options = problem(1005 + seed, 32)
    length = [3, 6, 11, 32][seed % 4]
    fits = call(formula, data, window=length if length < 32 else "expanding", min_rows=1, **options)
    predicted = fits.predict(data)
    for row in range(seed % 2, 32, 2):
        rows = data[max(row + 1 - length, 0) : row + 1]
        if (alone := alone_or_none(call, formula, rows, options)) is None:
            assert np.isnan(fits.coef[row]).all() and fits.reasons[row]
            continue
        assert_same(fits, row, alone, rows)
        if row < 31 and not alone.aliased:
            expected = alone.predict(data[row + 1 : row + 2])[0]
            assert_allclose(predicted[row + 1], expected, rtol=1e-7, atol=1e-9 * rows.y.abs().max())


@pytest.mark.parametrize(
    "kind", ["timestamp", "dates", "near", "sum", "outlier", "exact", "dummies"]
)
def test_hard_cases_that_are_common_stay_in_compiled_code(kind):
    data = problem(HARDSHIPS.index(kind), 2000)[0]
    assert not lw.ols("y ~ a + b + c", data, by=np.arange(2000) // 5).members.redone
    assert not len(lw.ols("y ~ a + b + c", data, window=20).members.ordinary)


@pytest.mark.parametrize("condition", [1, 1e4, 1e7, 1e10])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_promise_holds_against_exact_rationals(condition, offset):
    parts = [exact.conditioned(seed, 30, 3, condition) for seed in range(20)]
    X, y = (np.concatenate(own) for own in zip(*parts, strict=True))
    X = (X + offset / condition) * [1e-9, 1, 1e9]
    weights = np.exp(np.random.default_rng(0).normal(size=len(y)))
    groups = lw.ols(X, y, by=np.arange(len(y)) // 30, weights=weights)
    rolling = lw.ols(X, y, window=30, weights=weights)
    for key in range(0, 20, 5):
        rows = slice(30 * key, 30 * key + 30)
        expected = exact.least_squares(X[rows], y[rows], weights[rows])[0]
        for coef in (groups.coef[key], rolling.coef[rows.stop - 1], groups[key].coef):
            error = exact.error(coef, expected, X[rows], y[rows])
            assert error <= min(1e-12, 10 ** (1 - groups[key].digits))


@pytest.mark.parametrize("alpha", [0, 2.0**-7])
@pytest.mark.parametrize(("condition", "offset"), [(1, 0), (1, 1e9), (300, 1e3)])
def test_groups_with_stops_meet_the_conditions_in_exact_rationals(condition, offset, alpha):
    parts = [exact.conditioned(seed, 32, 6, condition) for seed in range(20)]
    X, y = (np.concatenate(own) for own in zip(*parts, strict=True))
    X, by = X / X.std() + offset, np.arange(len(y)) // 32
    fits = lw.lasso(X, y, alpha=alpha, by=by) if alpha else lw.ols(X, y, bounds=(0, None), by=by)
    assert not fits.members.redone and (fits.coef[:, 1:] == 0).any()
    for key in range(0, 20, 4):
        rows, signs = by == key, np.sign(fits.coef[key, 1:])
        free, target = np.r_[True, signs != 0], exact.matrix(y[rows, None])
        whole = exact.with_ones(X[rows])
        design = exact.matrix(whole[:, free])
        costs = exact.matrix(32 * alpha * np.r_[0, signs][free, None])
        coef = (design.transpose() * design).solve(design.transpose() * target - costs)
        expected = np.zeros(7)
        expected[free] = exact.floats(coef)[:, 0]
        pulls = exact.floats(exact.matrix(whole).transpose() * (target - design * coef))[~free]
        assert ((np.abs(pulls) if alpha else pulls) <= 32 * alpha).all()
        assert_array_equal(np.sign(expected[1:]), signs)
        assert_array_equal(fits[key].coef, fits.coef[key])
        assert exact.error(fits.coef[key], expected, X[rows], y[rows]) < 1e-15


def test_groups_with_stops_keep_their_numbers_and_notes_when_saved(tmp_path):
    data = problem(0, 600)[0].assign(g=np.arange(600) % 30)
    for fits, said in [
        (lw.ols("y ~ a + b + c", data, by="g", bounds=(0, None)), "no standard error"),
        (lw.lasso("y ~ a + b + c", data, by="g", alpha=0.3, unpenalized=1), "penalised: 'b'"),
    ]:
        fits.save(tmp_path / "fits.json")
        opened = lw.load(tmp_path / "fits.json")
        assert isinstance(opened.members, Summed) and said in str(opened)
        pd.testing.assert_frame_equal(opened.table(), fits.table())
        assert_array_equal(opened.predict(data), fits.predict(data))


def test_bounds_that_are_absurdly_far_from_the_response_are_refused():
    X, y = exact.ordinary()
    assert_array_equal(lw.ols(X, y * 1e-130, bounds=(1, None)).slopes, 1.0)
    for call in lw.ols, lw.ridge, lw.lasso:
        with pytest.raises(lw.InputError, match="bounds are in the data's units"):
            call(X, y * 1e-160, bounds=(1, None))


@pytest.mark.parametrize("noise", [2.0**-4, 2.0**-14, 2.0**-24])
def test_wide_fits_have_the_digits_that_they_claim(noise):
    """Each row occurs twice with opposite residuals, so the true slopes are known exactly."""
    random = np.random.default_rng(0)
    half = random.integers(-99, 99, (17 * 60, 1)) + noise * random.integers(-9, 9, (17 * 60, 40))
    X, slopes = half.repeat(2, axis=0), random.integers(1, 4, 40)
    y = X @ slopes + np.outer(random.integers(9, size=len(half)), [1, -1]).ravel()
    groups, rolling = (
        lw.ols(X, y, by=np.arange(len(y)) // 120),
        lw.ols(X[:140], y[:140], window=120),
    )
    if noise > 2.0**-20:
        assert not groups.members.redone and not len(rolling.members.ordinary)
    errors = np.abs(groups.coef[:, 1:] / slopes - 1).max(axis=1)
    assert all(errors[key] <= min(1e-12, 10 ** -groups[key].digits) for key in range(0, 17, 4))
    assert_allclose(rolling.coef[119::2, 1:] / slopes, 1, rtol=1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"cov_type": "hc1"}, {"cov_type": "hc3", "weights": "w"}]
)
def test_windows_of_many_targets_equal_those_of_each(options):
    data = problem(HARDSHIPS.index("timestamp"), 70)[0].assign(a=lambda frame: frame.a - 1.7e9)
    targets = [f"y{t}" for t in range(11)]
    data[targets] = np.random.default_rng(0).normal(size=(70, 11)) * np.arange(1, 12)
    data["y1"] *= 1e100  # Beyond compiled code, so that one batch sends windows back.
    data.loc[:55, "y1"] = data.v
    fits = lw.ols(" + ".join(targets) + " ~ a + b", data, window=40, **options)
    assert fits.members.ordinary.tolist() == [*range(56, 70)]
    predicted = fits.predict(data)
    for t in (1, 7, 10):
        alone = lw.ols(f"y{t} ~ a + b", data, window=40, **options)
        assert_allclose([fits.coef[..., t], fits.se[..., t]], [alone.coef, alone.se], rtol=1e-9)
        assert_allclose(fits.r2[:, t], alone.r2, rtol=1e-9)
        assert_allclose(predicted[:, t], alone.predict(data), rtol=1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "hc1"}, {"window": 20}, {"window": 40, "cov_type": "hc1"}]
)
@pytest.mark.parametrize("count", [50, 2000])
def test_many_blocks_give_the_same_bits_on_any_number_of_threads(options, count):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2, 140_000))
    by = np.where(random.random(len(y)) < 0.01, np.nan, random.integers(0, count, len(y)))
    options = options | {"missing": "drop", "weights": random.integers(0, 9, len(y))}
    fits = lw.ols(X, y, by=by, **options)
    with most_threads.set(1):
        serial = lw.ols(X, y, by=by, **options)
    assert_array_equal([fits.coef, fits.se], [serial.coef, serial.se])
    rows = np.flatnonzero(by == 7)[-options.pop("window", len(y)) :]
    alone = lw.ols(X[rows], y[rows], **options | {"weights": options["weights"][rows]})
    place = 7 if len(fits) == count else rows[-1]
    assert_allclose([fits.coef[place], fits.se[place]], [alone.coef, alone.se], rtol=1e-10)


def factored_windows(monkeypatch):
    """A list that is told how many windows have each had a factor of their own."""
    counts, factor = [], windows._sweep_in_tasks

    def counting(problem, rows, some, *results):
        counts.append(len(some.starts))
        factor(problem, rows, some, *results)

    monkeypatch.setattr(windows, "_sweep_in_tasks", counting)
    return counts


@pytest.mark.parametrize("seed", range(2 * DRAWS))
def test_windows_that_share_a_factor_equal_those_that_do_not(seed, monkeypatch):
    data, formula, call, options = problem(3000 + seed, 330)
    options.pop("cov_type", None)
    options["window"] = [41, 90, "expanding", "50 units"][seed % 4]
    if seed % 7 == 3:  # Too short for the longest runs.
        options["window"] = [13, 24][seed % 2]
    if options["window"] == "50 units":
        options["time"] = np.arange(330) + np.arange(330) // 97 * 5
    elif seed % 7 == 0:
        options["by"] = np.arange(330) % 3 == 0
    monkeypatch.setattr("leastwise.results.many.members.Model.attempts", no_fits)
    apart = call(formula, data, **options)
    monkeypatch.setattr(windows, "_FEWEST_SHARED_TERMS", 0)
    shared = call(formula, data, **options)
    kept = np.setdiff1d(np.arange(330), apart.members.ordinary)
    assert_array_equal(shared.reasons[kept], apart.reasons[kept])
    assert_array_equal(shared.nobs[kept], apart.nobs[kept])
    is_nearly_collinear = HARDSHIPS[(3000 + seed) % len(HARDSHIPS)] == "nearer"
    assert_allclose(shared.se[kept], apart.se[kept], rtol=1e-6 if is_nearly_collinear else 1e-9)
    assert_allclose(shared.r2[kept], apart.r2[kept], atol=1e-9)
    size = np.abs(apart.coef) + np.percentile(np.nan_to_num(np.abs(apart.coef)), 75, axis=0)
    assert not (np.abs(shared.coef - apart.coef) > 1e-12 * size)[kept].any()


@pytest.mark.parametrize(("columns", "targets"), [(12, 1), (12, 15), (50, 1)])
def test_wide_windows_share_factors_and_forget_outliers(columns, targets, monkeypatch):
    random, factored = np.random.default_rng(0), factored_windows(monkeypatch)
    X = random.normal(size=(640, columns)) + random.normal(size=(640, 1))
    y = X @ random.normal(size=(columns, targets)) + random.normal(size=(640, targets))
    fits = lw.ols(X, y, window=150)
    assert factored and not any(factored)
    X[70, 0] = y[75, 0] = 1e13
    spoilt = lw.ols(X, y, window=150)
    assert_array_equal([spoilt.coef[256:], spoilt.se[256:]], [fits.coef[256:], fits.se[256:]])
    for stop in (150, 219, 221, 226, 227, 461, 640):
        alone = lw.ols(X[stop - 150 : stop], y[stop - 150 : stop])
        assert_allclose(spoilt.coef[stop - 1], alone.coef, rtol=1e-11, atol=1e-12)
        assert_allclose(spoilt.se[stop - 1], alone.se, rtol=1e-8)


@pytest.mark.parametrize("length", [256, 257, 700])
def test_long_windows_across_stretches_and_tasks(length, monkeypatch):
    monkeypatch.setattr(windows, "_TASK_WINDOWS", 1000)
    data = problem(HARDSHIPS.index("gaps"), 4000)[0].assign(g=np.arange(4000) % 7 == 0)
    fits = lw.ols("y ~ a + b + c", data, by="g", window=length)
    main = data[~data.g]
    for stop in [*range(length, len(main), 171), len(main)]:
        rows = main[stop - length : stop]
        assert_same(fits, rows.index[-1], lw.ols("y ~ a + b + c", rows), rows)


@pytest.mark.parametrize("seed", range(DRAWS))
def test_robust_errors_from_fourth_moments_equal_those_from_the_rows(seed, monkeypatch):
    data, formula, _, options = problem(2010 + seed, 330)
    options = {o: v for o, v in options.items() if o not in ("alpha", "standardize")}
    options |= {"cov_type": f"hc{seed % 2}", "window": [90, 270, "expanding"][seed // 2 % 3]}
    monkeypatch.setattr("leastwise.results.many.members.Model.attempts", no_fits)
    monkeypatch.setattr(windows, "rereads", lambda *_: False)
    fits = lw.ols(formula, data, **options)
    monkeypatch.setattr(windows, "rereads", lambda *_: True)
    assert_allclose(fits.se, lw.ols(formula, data, **options).se, rtol=1e-9)


def no_fits(model, rows, starts, *_):
    """In place of the ordinary solver, which is slow and is the same on both routes."""
    return [model.no_fit(NO_ROWS, 0)] * len(starts)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "n"}, {"cov_type": "hc0"}])
def test_long_windows_need_no_second_look(options):
    data = problem(HARDSHIPS.index("timestamp"), 16_000)[0]
    options = {"cov_type": "hc1"} | options
    fits = lw.ols("y ~ a + b + c", data, window=15_800, **options)
    # Windows as long as these would go to the ordinary solver if their sums were not enough.
    assert not len(fits.members.ordinary)
    assert_same(fits, -1, lw.ols("y ~ a + b + c", data[200:], **options), data[200:])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("order", "weighted"), [("C", False), ("F", False), ("F", True)])
def test_large_groups_have_the_same_sums_whether_or_not_they_are_sorted(intercept, order, weighted):
    random = np.random.default_rng(0)
    values = np.asarray(random.normal([1e6, 3, 1e6, 0], size=(140_003, 4)), order=order)
    X, y, by = values[:, :2], values[:, 2:], random.integers(0, 7, len(values))
    by[-3:], by[:128], X[100_000, 0] = 7, 8, np.nan
    options = {"by": by, "intercept": intercept, "missing": "drop"}
    weights = random.integers(0, 9, len(y)) / 7 if weighted else None
    if weighted:
        weights[100_000], weights[-3:] = 1.0, [1, 2, 3]
    piled = lw.ols(X, y, weights=weights, **options)
    in_order = lw.ols(X, y, weights=weights, counts=np.ones(len(y)), **options)
    for found, expected in zip(piled.members.sums, in_order.members.sums, strict=True):
        assert_array_equal(found, expected)
    assert "missing values in x0: 1" in piled.notes[0]
    with pytest.raises(lw.InputError, match=r"row 100,?000"):
        lw.ols(X, y, by=by)
    own = None if weights is None else weights[by == 3]
    alone = lw.ols(X[by == 3], y[by == 3], weights=own, intercept=intercept, missing="drop")
    assert_allclose([piled.coef[3], piled.se[3]], [alone.coef, alone.se], rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}, {"cov_type": "hc3"}])
def test_very_uneven_groups_in_one_block_equal_their_own_fits(options):
    """The largest is summed by two threads, and looked at again in many spans."""
    random = np.random.default_rng(0)
    X = random.normal(size=(9001, 16)) + random.uniform(-9, 9, 16)
    y, by = X.sum(axis=1) + random.normal(size=9001), random.permutation(9001)
    by, X[77, 3] = np.searchsorted([20, 60, 400], by), np.nan
    fits = lw.ols(X, y, by=by, missing="drop", **options)
    assert isinstance(fits.members, Summed) and not fits.members.redone
    for key in range(4):
        alone = lw.ols(X[by == key], y[by == key], missing="drop", **options)
        assert_allclose([fits.coef[key], fits.se[key]], [alone.coef, alone.se], rtol=1e-10)
        assert fits.nobs[key] == alone.nobs


@pytest.mark.parametrize("offset", [0, 1, -4, 12, 1e5])
def test_the_promise_holds_wherever_the_origin_falls(offset):
    """Rows drift, so that later ones are not exact about the origin that the first ones chose."""
    X, y = exact.conditioned(0, 300, 3, 1e5)
    order = np.argsort(-X[:, 0])
    X, y = X[order] / X.std(axis=0) + offset, y[order]
    fits = lw.ols(np.tile(X, (17, 1)), np.tile(y, 17), by=np.arange(17).repeat(300))
    assert not fits.members.redone
    error = exact.error(fits.coef[3], exact.least_squares(X, y)[0], X, y)
    assert error <= min(1e-12, 10 ** -fits[3].digits)
