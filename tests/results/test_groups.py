"""`by` gives `Fits`, each of which is the fit that its group gives alone."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.data import grouped, streams
from leastwise.fitting import many
from leastwise.results.storage.files import checksum

RANDOM = np.random.default_rng(0)
ROWS = 240
DATA = pd.DataFrame(RANDOM.normal(size=(ROWS, 3)), columns=["x", "z", "y"]).assign(
    g=RANDOM.choice(["b", "a", "c"], ROWS),
    k=RANDOM.choice([10, 2], ROWS),
    w=RANDOM.integers(0, 4, ROWS),
    firm=RANDOM.integers(0, 12, ROWS),
    y=lambda frame: frame.x + frame.y,
)
DATA.loc[[3, 50], "x"] = np.nan
CALLS = [
    ("ols", {}),
    ("ols", {"weights": "w", "cov_type": "hc3"}),
    ("ols", {"counts": "w", "cluster": "firm"}),
    ("ols", {"cov_type": "hac", "lags": 2}),
    ("ols", {"constraints": "x + z = 1"}),
    ("ridge", {"alpha": 3}),
    ("ridge", {"folds": 4}),
    ("bayes", {}),
    ("pcr", {"k": 1}),
    ("tls", {"sigma_x": 0.5, "sigma_y": "1 + w"}),
    ("quantile", {"q": 0.3}),
]


@pytest.fixture(autouse=True)
def compiled_even_for_few_groups(monkeypatch):
    monkeypatch.setattr(many, "_FEW_GROUPS", 0)


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_each_group_is_fitted_as_if_alone(name, options, tmp_path):
    call = getattr(lw, name)
    fits = call("y ~ x + z", DATA, by="g", **options)
    assert fits.keys.tolist() == ["a", "b", "c"] and fits.by == "g"
    fits.save(tmp_path / "fits.json")
    loaded, predicted = lw.load(tmp_path / "fits.json"), fits.predict(DATA)
    for place, (key, rows) in enumerate(DATA.groupby("g")):
        alone, own = call("y ~ x + z", rows, **options), fits[key]
        assert type(own) is type(alone) and own.nobs == alone.nobs == fits.nobs[place]
        assert_allclose([fits.coef[place], own.coef], [alone.coef] * 2, rtol=1e-9)
        assert_allclose([fits.r2[place], own.r2], alone.r2, rtol=1e-9)
        for table in (fits.table().loc[key], own.table()):
            pd.testing.assert_frame_equal(table, alone.table(), rtol=1e-7)
        assert_allclose(predicted[rows.index], alone.predict(rows), rtol=1e-9)
        assert_allclose(fits.residuals(rows), alone.residuals(rows), atol=1e-9)
    for copy in (loaded, pickle.loads(pickle.dumps(fits))):
        assert str(copy) == str(fits) and str(copy["b"]) == str(fits["b"])
        assert_array_equal(copy.predict(DATA), predicted)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lad", "y ~ x + z", {}),
        ("ridge", "y + z ~ x", {"intercept": False}),
        ("ols", "y ~ x + C(k) + offset(z)", {"cluster": "firm"}),
        ("ols", "y ~ x | k", {}),
        ("iv", "y ~ 1 | x ~ z", {}),
    ],
)
def test_many_separate_fits_predict_as_each_does(name, formula, options):
    data = DATA.assign(g=np.arange(ROWS) % 20)
    seen = data.assign(x=data.x.mask(data.g == 4), k=data.k.mask(data.g == 5, 2))
    fits = getattr(lw, name)(formula, seen, by="g", **options)
    predicted, residuals = fits.predict(data), fits.residuals(data)
    assert np.isnan(predicted[data.g == 4]).all()
    for key, rows in data[data.g != 4].groupby("g"):
        assert_allclose(predicted[rows.index], fits[key].predict(rows), rtol=1e-12)
        assert_allclose(residuals[rows.index], fits[key].residuals(rows), atol=1e-12)


@pytest.mark.parametrize(("name", "options"), [CALLS[0], CALLS[1], CALLS[2], CALLS[-1]])
def test_the_container_does_not_matter(name, options, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_CELLS", 100)
    monkeypatch.setattr(streams, "_LEAST_ROWS", 10)
    monkeypatch.setattr(grouped, "_SHARE_CELLS", 400)
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    call = getattr(lw, name)
    expected = call("y ~ x + z", DATA, by=["k", "g"], **options)
    assert expected.keys.tolist() == [(k, g) for k in (2, 10) for g in "abc"]
    batches = (DATA[n : n + 35] for n in range(0, ROWS, 35))
    on_dask = dd.from_pandas(DATA, npartitions=3)
    for data in (pl.from_pandas(DATA), tmp_path / "rows.csv", batches, on_dask):
        fits = call("y ~ x + z", data, by=["k", "g"], **options)
        assert fits.keys.tolist() == expected.keys.tolist()
        assert_allclose([fits.coef, fits.se], [expected.coef, expected.se], rtol=1e-9)
        assert fits[10, "b"].notes == expected[10, "b"].notes
    for data in (tmp_path / "rows.csv", on_dask):
        assert_allclose(np.asarray(expected.predict(data)), expected.predict(DATA), rtol=1e-12)


@pytest.mark.parametrize(
    ("labels", "key"),
    [
        (np.array([0.5, -2.25, np.inf]), -2.25),
        (np.array([2**62 + 1, 2**62, 3]), 2**62),
        (np.array([True, False, True]), False),
        (np.array(["2025-03-04", "2024-01-01", "2025-03-05"], "M8[ns]"), "2024-01-01"),
        (
            np.array(["2025-03-04", "2024-01-01T03:00", "2025"], "M8[s]"),
            pd.Timestamp("2024-01-01 03:00"),
        ),
        (pd.Categorical(["u", "007", "v"], ["v", "unused", "u", "007"]), "007"),
    ],
)
def test_keys_of_any_type(labels, key, tmp_path):
    X, y, by = DATA.z.to_numpy(), DATA.y.to_numpy(), labels[np.arange(ROWS) % 3]
    lw.ols(X, y, by=by).save(tmp_path / "fits.json")
    fits = lw.load(tmp_path / "fits.json")
    order = ["v", "u", "007"] if key == "007" else sorted(set(fits.keys.tolist()))
    assert fits.keys.tolist() == order and "other" not in fits
    assert all(own in fits for own in fits.keys)
    alone = lw.ols(X[1::3], y[1::3])
    assert_allclose(fits[key].coef, alone.coef, rtol=1e-12)
    assert_allclose(fits.predict(X, by=by)[1::3], alone.predict(X[1::3]), atol=1e-12)
    with pytest.raises(lw.InputError, match="Give by="):
        fits.predict(X)


@pytest.mark.parametrize("labels", [[(1, "a"), (2, "b")], [b"a", b"b"]])
def test_objects_find_the_groups_that_they_labelled(labels):
    fits = lw.ols("y ~ z", DATA.assign(g=[labels[k == 2] for k in DATA.k.tolist()]), by="g")
    assert fits[labels[1]].nobs == (DATA.k == 2).sum()
    assert (3, "c") not in fits and b"c" not in fits


@pytest.mark.parametrize("call", [lw.ols, lw.lad])
def test_a_bad_group_is_nan_alone_with_its_reason(call):
    data = DATA.dropna().assign(w=1.0)
    bad = [
        data[:1].assign(g="small"),
        data[:20].assign(g="collinear", z=lambda frame: 2 * frame.x),
        data[:20].assign(g="gaps", y=np.nan),
        data[:20].assign(g="weightless", w=0.0),
        data[:5].assign(g=None),
    ]
    with pytest.warns(lw.FitWarning, match="4 of 7 groups") as caught:
        fits = call("y ~ x + z", pd.concat([data, *bad]), by="g", weights="w")
    assert [warning.filename for warning in caught] == [__file__]
    reasons, coef = (dict(zip(fits.keys, own, strict=True)) for own in (fits.reasons, fits.coef))
    assert "too few" in reasons["small"] and "collinear" in reasons["collinear"]
    assert "No rows" in reasons["gaps"] == reasons["weightless"] and not reasons["a"]
    assert np.isnan([coef["small"], coef["gaps"], fits["weightless"].coef]).all()
    assert np.isnan(coef["collinear"]).tolist() == [False, True, True]
    assert fits["collinear"].aliased == ["x", "z"] and "No rows" in str(fits["gaps"])
    assert_allclose(coef["a"], call("y ~ x + z", data[data.g == "a"]).coef, rtol=1e-12)
    assert "5 rows with a gap in `by` left out." in fits.notes
    new = pd.DataFrame(
        {"x": 1.0, "z": [2, 3, 2, 2, 2], "g": ["collinear"] * 2 + ["gaps", "new", None]}
    )
    assert np.isnan(fits.predict(new)).tolist() == [False, True, True, True, True]


def test_a_solver_that_gives_up_on_one_group_does_not_stop_the_others(monkeypatch):
    spec = type(lw.ols("y ~ x", DATA, cluster="firm").spec)
    solve, fewest = spec.solve, DATA.g.value_counts().min()

    def giving_up(self, source):
        if source.rows == fewest:
            raise ArithmeticError("No optimum was proven.")
        return solve(self, source)

    expected = lw.ols("y ~ x", DATA, by="g", cluster="firm").coef
    monkeypatch.setattr(spec, "solve", giving_up)
    with pytest.warns(lw.FitWarning, match="1 of 3 groups.*No optimum"):
        fits = lw.ols("y ~ x", DATA, by="g", cluster="firm")
    failed = DATA.groupby("g").size().to_numpy() == fewest
    assert_array_equal(fits.coef, np.where(failed[:, None], np.nan, expected))


def test_a_collinear_group_of_arrays_predicts_as_its_own_fit_does():
    X, by = DATA[["z", "firm", "w"]].to_numpy(), DATA.g.to_numpy()
    fitted = np.column_stack(
        [X[:, 0], np.where(by == "a", 2 * X[:, 0], X[:, 1]), X[:, 2] * (by != "b")]
    )
    y = DATA.y.to_numpy()
    with pytest.warns(lw.FitWarning):
        found = lw.ols(fitted, y, by=by).predict(X, by=by)
        for own in (by == "a", by == "b"):
            assert_allclose(found[own], lw.ols(fitted[own], y[own]).predict(X[own]), rtol=1e-9)


def test_fixed_effects_within_groups():
    fits = lw.ols("y ~ x | k", DATA, by="g", cluster="firm")
    alone = lw.ols("y ~ x | k", rows := DATA[DATA.g == "b"], cluster="firm")
    pd.testing.assert_frame_equal(fits.table().loc["b"], alone.table())
    assert_allclose(fits.predict(DATA)[rows.index], alone.predict(rows))


@pytest.mark.parametrize(("call", "options"), [(lw.ridge, {"alpha": 1}), (lw.bayes, {})])
def test_a_term_that_the_effects_absorb_in_one_group_has_a_reason(call, options):
    data = DATA.assign(z=DATA.z.where(DATA.g != "b", DATA.firm / 3))
    fits = call("y ~ x + z | firm", data, by="g", **options)
    assert np.isnan(fits.coef[:, -1]).tolist() == [False, True, False]
    assert ["dropped" in reason for reason in fits.reasons] == [False, True, False]


@pytest.mark.parametrize(("rows", "count"), [(30, 3), (9000, 3), (200, 20)])
def test_no_fit_at_all_is_an_error_for_groups_of_any_size_and_number(rows, count):
    x, groups = np.arange(rows) % 7.0, np.arange(rows) % count
    X, y = np.c_[x, 2 * x], np.sin(np.arange(rows))
    with pytest.raises(lw.InputError, match=r"No group can be fitted.*collinear"):
        lw.ols(X, y, by=groups, collinear="raise")
    for weight, cause in (0.0, "row"), (1e-170, "limits of float64"):
        with pytest.raises(lw.InputError, match=f"No group can be fitted.*{cause}"):
            lw.ols(x, y, by=groups, weights=np.full(rows, weight))


def test_levels_come_from_all_rows_and_lags_from_the_group():
    data = DATA.dropna().assign(t=lambda frame: frame.groupby("g").cumcount())
    fits = lw.ols("y ~ lag(x) + C(k)", data, by="g", time="t")
    alone = lw.ols("y ~ lag(x) + C(k)", data[data.g == "b"], time="t")
    assert_allclose(fits["b"].coef, alone.coef, rtol=1e-12)
    assert "come from all the rows" in str(fits)


def test_a_curve_for_each_group_can_be_inverted():
    with pytest.warns(lw.FitWarning, match="outside the standards"):
        found = lw.ols("y ~ x", DATA, by="g")["a"].invert([0.5, 90.0])
        expected = lw.ols("y ~ x", DATA[DATA.g == "a"]).invert([0.5, 90.0])
    assert_allclose([found.low, found.high], [expected.low, expected.high], rtol=1e-10)
    assert_array_equal(found.flags, expected.flags)


def test_several_targets_and_plots():
    fits = lw.ols("y + z ~ x", DATA, by="g")
    assert fits.coef.shape == (3, 2, 2) and fits.predict(DATA).shape == (ROWS, 2)
    pd.testing.assert_frame_equal(fits.table().loc["c"], fits["c"].table())
    assert_allclose(fits.confint(0.9)[2], fits["c"].confint(0.9))
    axes = fits.plot(terms="x", keys=["c", "a"]).axes
    assert [ax.get_xlabel() for ax in axes] == ["y: x", "z: x"]
    assert [label.get_text() for label in axes[0].get_yticklabels()] == ["c", "a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.ols("y ~ x", DATA, by="gg"), "gg"),
        (lambda: lw.ols("y ~ x", DATA, by=[1, 2]), "2 values"),
        (lambda: lw.ols("y ~ x", DATA, by=np.full(ROWS, np.nan)), "no groups"),
        (lambda: lw.ols("y ~ x", DATA, by="g", missing="raise"), "row 3"),
        (lambda: lw.ols("y ~ log(z)", DATA, by="g"), "undefined"),
        (lambda: lw.pcr("y ~ x", DATA, by="g", k=5), "No group can be fitted"),
        (lambda: lw.quantile("y ~ x", DATA, by="g", q=[0.1, 0.9]), "one q"),
        (lambda: lw.ols("y ~ x", DATA, by="g")["d"], "g=a"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lw.InputError, match=message):
        call()


def test_a_damaged_file_is_refused(tmp_path):
    lw.ols("y ~ x", DATA, by="g").save(path := tmp_path / "fits.json")
    document = json.loads(path.read_text())
    document["keys"][0]["values"].pop()
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(lw.InputError, match="bad key"):
        lw.load(path)


def test_keys_that_differ_in_their_last_digits_have_labels_of_their_own():
    fits = lw.ols("y ~ z", DATA, by=np.where(DATA.k == 2, 0.3, 0.1 + 0.2))
    assert [*fits.labelled()] == ["group=0.3", "group=0.30000000000000004"]


def test_a_term_that_constraints_fix_has_no_test():
    fits = lw.ols("y ~ x + z", DATA, by="g", constraints="x = 1")
    pd.testing.assert_frame_equal(fits.table().loc["c"], fits["c"].table())


def test_each_group_is_drawn_with_its_own_rows():
    data = DATA.assign(y=DATA.y.mask(DATA.g == "b"))
    with pytest.warns(lw.FitWarning, match="No rows"):
        fits = lw.ols("y ~ x + I(x^2)", data, by="g")
    first, unfitted, last = fits.plot(data).axes
    assert [ax.get_title("left") for ax in (first, unfitted, last)] == ["g=a", "g=b", "g=c"]
    assert_allclose(last.collections[0].get_offsets(), data[data.g == "c"][["x", "y"]].dropna())
    x, heights = last.lines[0].get_data()
    assert_allclose(heights, fits["c"].predict({"x": x}))
    with pytest.raises(lw.InputError, match="did not name columns"):
        lw.ols("y ~ x", DATA, by=DATA.g).plot(DATA)


@pytest.mark.parametrize("start", [-3, 2**16 - 9, 2**62])
@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint32])
def test_rows_find_the_fits_of_whole_numbers_and_no_others(start, dtype):
    keys = start + np.array([4, 0, 9, 1])
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    fits = lw.ols(x, y, by=np.tile(keys, 5))
    asked = np.r_[start - 2 + np.arange(14), -(2**63), 2**63 - 1, -128, 127].astype(dtype)
    known = {key: fits[key].predict([0.5])[0] for key in keys.tolist()}
    expected = [known.get(key, np.nan) for key in asked.tolist()]
    assert_allclose(fits.predict(np.full(len(asked), 0.5), by=asked), expected, 1e-13)


@pytest.mark.parametrize("intercept", [True, False])
def test_numbers_too_long_for_a_float_are_predicted_exactly(intercept):
    x, z = (np.random.default_rng(0).integers(1, 2**61, (2, 30)) | 1).tolist()
    y = [3 * a - b for a, b in zip(x, z, strict=True)]
    data = {"x": np.array(x), "z": np.array(z), "y": np.array(y), "g": np.arange(30) % 2}
    fits = lw.ols("y ~ x + z" if intercept else "y ~ 0 + x + z", data, by="g")
    assert_allclose(fits.residuals(data | {"y": data["y"] + 5}), 5, atol=1e-6)
