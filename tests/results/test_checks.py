"""`check` against statsmodels, from every kind of source."""

import pickle

import containers
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.outliers_influence import variance_inflation_factor

import leastwise as lw

random = np.random.default_rng(5)
ROWS = 120
DATA = pd.DataFrame({"x": random.integers(0, 6, ROWS) * 1.0, "g": np.arange(ROWS) % 12})
DATA["z"] = random.integers(0, 3, ROWS) + DATA.x // 2
DATA["y"] = DATA.x + 0.1 * DATA.x**2 + DATA.z + random.normal(size=ROWS) * (1 + DATA.x / 4)
DATA["y"] += np.sin(DATA.index / 9)
DATA = DATA.assign(w=random.uniform(0.5, 3, ROWS), n=random.integers(0, 4, ROWS))
X, Y = DATA[["x", "z"]].to_numpy(), DATA.y.to_numpy()


def reference(data, weights=None, **covariance):
    """Weighted rows are first made into rows of equal noise."""
    weights = np.ones(len(data)) if weights is None else weights.to_numpy()
    design, y, roots = sm.add_constant(data[["x", "z"]].to_numpy()), data.y.to_numpy(), weights**0.5
    fit = sm.WLS(y, design, weights).fit()
    wider = sm.WLS(y, np.c_[design, fit.fittedvalues**2, fit.fittedvalues**3], weights)
    reset = wider.fit(use_t=True, **covariance).f_test(np.eye(5)[3:])
    before = np.c_[design * roots[:, None], np.r_[0, fit.wresid[:-1]]]
    godfrey = sm.OLS(fit.wresid, before, hasconst=False).fit().rsquared * len(y)
    cells = pd.get_dummies(data.groupby(["x", "z"]).ngroup(), dtype=float)
    return [
        diagnostic.het_breuschpagan(fit.wresid, design)[:2],
        (reset.fvalue, reset.pvalue),
        stattools.jarque_bera(fit.wresid)[:2],
        (stattools.durbin_watson(fit.wresid), np.nan),
        (godfrey, stats.chi2.sf(godfrey, 1)),
        (1 / (1 - sm.WLS(design[:, 1], design[:, ::2], weights).fit().rsquared), np.nan),
        sm.WLS(y, cells.to_numpy(), weights).fit().compare_f_test(fit)[:2],
    ]


def checked(formula, data, **options):
    return lw.ols(formula, data, **options).check(data)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_equals_the_named_tests_of_statsmodels():
    found, fit = checked("y ~ x + z", DATA), sm.OLS(Y, sm.add_constant(X)).fit()
    assert [*found.columns] == ["statistic", "pvalue"]
    assert_allclose(found, reference(DATA), rtol=1e-8)
    reset = diagnostic.linear_reset(fit, power=3, use_f=True)
    assert_allclose(found.loc["reset"], [reset.fvalue, reset.pvalue], rtol=1e-8)
    godfrey = diagnostic.acorr_breusch_godfrey(fit, nlags=1)[:2]
    assert_allclose(found.loc["breusch_godfrey"], godfrey, rtol=1e-8)
    assert_allclose(found.statistic["max_vif"], variance_inflation_factor(fit.model.exog, 1))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"cov_type": "hc3"}, {"cov_type": "HC3"}),
        ({"cov_type": "hac", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        (
            {"cov_type": "cr1", "cluster": "g"},
            {"cov_type": "cluster", "cov_kwds": {"groups": DATA.g}},
        ),
    ],
)
def test_weighted_fits_in_their_own_covariance(ours, theirs):
    found = checked("y ~ x + z", DATA, weights="w", **ours)
    assert_allclose(found, reference(DATA, DATA.w, **theirs), rtol=1e-8)


def test_reset_is_the_fits_own_test_under_the_jackknife():
    fit = lw.ols("y ~ x + z", DATA, cluster="g")
    wider = lw.ols("y ~ x + z + I(f^2) + I(f^3)", DATA.assign(f=fit.predict(DATA)), cluster="g")
    assert_allclose(fit.check(DATA).loc["reset"], wider.test("I(f^2), I(f^3)")[:2], rtol=1e-8)


@pytest.mark.parametrize(
    "restriction",
    [{"bounds": (0, None)}, {"bounds": ([0, 0, 0], None)}, {"constraints": "x0 + x1 = 1"}],
)
def test_reset_does_not_hold_the_residuals_to_the_fits_restrictions(restriction):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3))
    y = X @ [0.6, 0.4, -0.1] + 0.3 * random.normal(size=200)
    fit = lw.ols(X, y, **restriction)
    fitted = fit.predict(X)
    wider = sm.OLS(y, sm.add_constant(np.c_[X, fitted**2, fitted**3])).fit()
    expected, found = wider.f_test(np.eye(6)[4:]), fit.check(X, y).loc["reset"]
    assert_allclose(found[["statistic", "pvalue"]], [expected.fvalue, expected.pvalue], rtol=1e-9)


def test_shuffled_rows_are_put_in_order_of_time(tmp_path):
    dated = DATA.assign(day=pd.date_range("2024-02-01", periods=ROWS))
    shuffled = dated.sample(frac=1, random_state=0)
    shuffled.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = reference(DATA, DATA.w, cov_type="HAC", cov_kwds={"maxlags": 3})
    fit = lw.ols("y ~ x + z", shuffled, weights="w", time="day", cov_type="hac", lags=3)
    with containers.in_pieces():
        for data in (shuffled, path, dd.from_pandas(shuffled, npartitions=3, sort=False)):
            assert_allclose(fit.check(data), expected, rtol=1e-8)


def test_rows_with_no_neighbour_in_time_have_no_serial_checks():
    found = checked("y ~ x", DATA.assign(unit=DATA.index), time="g", panel="unit")
    assert found.statistic[["durbin_watson", "breusch_godfrey"]].isna().all()
    assert "one step" in found.advice["durbin_watson"]


def test_lagged_terms_are_checked_as_columns_are():
    data = DATA.assign(t=DATA.index, y=DATA.y.round())
    expected = reference(data.assign(z=data.y.shift())[1:])
    assert_allclose(checked("y ~ x + lag(y)", data[::-1], time="t"), expected, rtol=1e-8)


def test_counts_are_copies_and_gaps_are_absent():
    data = DATA.assign(x=DATA.x.mask(DATA.index % 17 == 0))
    copies = data.loc[data.index.repeat(data.n)].dropna()
    with containers.in_pieces():
        found = checked("y ~ x + z", data, weights="w", counts="n")
    assert_allclose(found, reference(copies, copies.w), rtol=1e-8)


def test_the_container_changes_nothing(tmp_path):
    expected = reference(DATA, DATA.w)
    DATA.to_csv(path := tmp_path / "rows.csv", index=False)
    lw.ols("y ~ x + z", DATA, weights="w").save(tmp_path / "model.json")
    batches = (DATA[n : n + 7] for n in range(0, ROWS, 7))
    with containers.in_pieces():
        for data in (path, dd.from_pandas(DATA, npartitions=4), batches):
            assert_allclose(lw.load(tmp_path / "model.json").check(data), expected, rtol=1e-8)
        for matrix in (X, sparse.csr_array(X)):
            fit = lw.ols(matrix, Y, weights=DATA.w)
            assert_allclose(fit.check(matrix, Y, weights=DATA.w), expected, rtol=1e-8)


@pytest.mark.parametrize("unit", [2.0**-200, 1, 2.0**200])
def test_units_and_offsets_change_nothing(unit):
    data = DATA.assign(y=np.round(DATA.y * 1024) / 1024)
    moved = data.assign(x=data.x + 1.7e9, z=data.z / unit, y=(data.y + 2**35) * unit)
    assert_allclose(checked("y ~ x + z", moved), reference(data), rtol=1e-8)


def test_a_column_of_ones_is_an_intercept():
    design = sm.add_constant(X)
    assert_allclose(lw.ols(design, Y, intercept=False).check(design, Y), reference(DATA), rtol=1e-8)


def test_a_line_through_the_origin_is_not_centred():
    found, fit = checked("y ~ 0 + x + z", DATA), sm.OLS(Y, X).fit()
    wider = sm.OLS(Y, np.c_[X, fit.fittedvalues**2, fit.fittedvalues**3]).fit()
    assert_allclose(found.loc["reset"], wider.compare_f_test(fit)[:2], rtol=1e-8)
    assert_allclose(found.loc["jarque_bera"], stattools.jarque_bera(fit.resid)[:2], rtol=1e-8)


def test_each_target_has_its_rows():
    both = np.c_[Y**2, Y]
    assert_allclose(lw.ols(X, both).check(X, both).loc["y1"], reference(DATA), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_collinear_terms_change_only_the_inflation():
    expected = np.array(reference(DATA))
    assert_allclose(checked("y ~ x + z + I(x + z)", DATA, collinear="drop"), expected, rtol=1e-8)
    expected[5, 0] = np.inf
    assert_allclose(checked("y ~ x + z + I(x + z)", DATA), expected, rtol=1e-8)


def test_three_settings_leave_room_for_one_power():
    found = checked("y ~ x", DATA[DATA.x < 3])
    assert_allclose(found.loc["reset"], found.loc["lack_of_fit"], rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "undefined"),
    [
        ("y ~ C(g)", ["reset", "lack_of_fit"]),
        ("y ~ 1", ["breusch_pagan", "reset", "max_vif", "lack_of_fit"]),
        ("I(1e6 + 0.1*w) ~ w", ["breusch_pagan", "reset", "jarque_bera", "durbin_watson", "breusch_godfrey"]),
    ],
)  # fmt: skip
def test_what_the_data_cannot_answer_is_nan_with_a_reason(formula, undefined):
    found = checked(formula, DATA)
    assert [*found.index[found.statistic.isna()]] == undefined
    assert all("Not defined, since" in found.advice[name] for name in undefined)


def test_only_what_fails_gets_advice():
    x = np.linspace(1, 9, 400)
    noise = np.random.default_rng(2).normal(size=400)
    sound, fanned = (checked("y ~ x", {"x": x, "y": x + e}) for e in (noise, noise * x))
    assert not sound.advice and "No test fails" in str(sound) and "lack_of_fit" not in sound.index
    assert "cov_type='hc3'" in fanned.advice["breusch_pagan"]
    assert "hc3" in str(pickle.loads(pickle.dumps(fanned))) and "hc3" in fanned._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.ols(X, Y).check(X[1:], Y[1:]), "120 rows that were fitted.*same --where"),
        (lambda: lw.ols(X, Y).check(X, Y[::-1]), "120 rows that were fitted"),
        (lambda: lw.ols(X, Y, cluster=DATA.g).check(X, Y), "Give the same cluster="),
        (lambda: lw.ols(X, Y).check(X, Y, weights=DATA.w), "not `weights`"),
        (lambda: lw.ridge(X, Y, alpha=1).check(X, Y), "needs a least-squares fit"),
        (lambda: lw.ols(X, Y, ar=1).check(X, Y), r"AR\(1\) noise has no check"),
        (lambda: lw.ols(X, Y, ar=1).diagnose(X, Y), r"AR\(1\) noise has no diagnose"),
    ],
)
def test_other_rows_and_other_fits_are_refused(call, message):
    with pytest.raises(lw.InputError, match=message):
        call()


def test_dummies_that_are_made_by_hand_are_checked_as_those_of_a_formula():
    (x, y), block = np.random.default_rng(0).normal(size=(2, 90)), np.arange(90) // 3
    data, X = {"x": x, "y": y, "block": block}, np.c_[x, np.eye(30)[block, 1:]]
    expected = lw.ols("y ~ x + C(block)", data).check(data).statistic
    for rows in X, sparse.csr_array(X):
        assert_allclose(lw.ols(rows, y).check(rows, y).statistic, expected, rtol=1e-9)


def test_a_dummy_for_each_small_block_fails_no_test_of_sound_noise():
    random, block = np.random.default_rng(0), np.arange(90) // 3
    data = {"x": random.normal(size=90), "block": block}
    data |= {f"y{n}": random.normal(size=90) for n in range(60)}
    sound = lw.ols(f"{' + '.join(f'y{n}' for n in range(60))} ~ x + C(block)", data).check(data)
    failed = (sound.pvalue < 0.05).groupby("check").mean()
    assert failed[["breusch_pagan", "breusch_godfrey"]].max() < 0.1
    data["y"] = np.sin(np.arange(90) / 2) * np.exp(random.normal(size=30) * 2)[block]
    assert lw.ols("y ~ x + C(block // 2)", data).check(data).pvalue["breusch_pagan"] < 0.05
    data["pair"] = np.arange(90) // 2
    assert "two residuals" in lw.ols("y ~ x + C(pair)", data).check(data).advice["breusch_pagan"]
    data["y"] = np.sin(np.arange(90) / 2)
    assert lw.ols("y ~ x + C(block // 2)", data).check(data).pvalue["breusch_godfrey"] < 0.05
