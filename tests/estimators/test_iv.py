"""Two-stage least squares against linearmodels, fixest and exact arithmetic."""

import pickle

import dask.array as da
import exact
import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose

import leastwise as lw

FORMULA = "y ~ x | d + e ~ z0 + z1 + z2"
MROZ = "lwage ~ exper + expersq | educ ~ motheduc + fatheduc"


def problem(seed=0, rows=300):
    random = np.random.default_rng(seed)
    Z, (x, u, v, w) = random.normal(size=(rows, 3)), random.normal(size=(4, rows))
    d, e = Z @ [2, 2, 0] + x + v + u, Z @ [0, -2, 3] + w - u
    data = (
        pd.DataFrame(Z)
        .add_prefix("z")
        .assign(x=x, d=d, e=e, y=1 + x + 2 * d - e + u * np.exp(x / 2))
    )
    return data.assign(
        g=np.arange(rows) % 25, h=random.integers(8, size=rows), w=random.uniform(1, 3, rows)
    )


DATA = problem()


def exactly(W, D, Z, y, weights):
    """The exact coefficients."""
    X, A = (exact.matrix(exact.with_ones(np.c_[W, own])) for own in (D, Z))
    weighted = A.transpose() * exact.matrix(np.diag(weights))
    projected = (weighted * X).transpose() * (weighted * A).inv() * weighted
    return exact.floats((projected * X).solve(projected * exact.matrix(y[:, None])))[:, 0]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"cov_type": "unadjusted", "debiased": True}),
        ({"cov_type": "hc0"}, {"cov_type": "robust"}),
        ({"cov_type": "hc1"}, {"cov_type": "robust", "debiased": True}),
        ({"cov_type": "hac", "lags": 3}, {"cov_type": "kernel", "bandwidth": 3}),
        (
            {"cluster": "g", "cov_type": "cr1"},
            {"cov_type": "clustered", "clusters": DATA.g, "debiased": True},
        ),
    ],
)
def test_against_linearmodels(ours, theirs, weights):
    fit = lw.iv(FORMULA, DATA, weights=weights, **ours)
    text = "y ~ 1 + x + [d + e ~ z0 + z1 + z2]"
    other = IV2SLS.from_formula(text, DATA, weights=weights and DATA.w).fit(**theirs)
    assert fit.names == ["Intercept", "x", "d", "e"] and not fit.weak
    assert_allclose([fit.coef, fit.se], [other.params, other.std_errors], rtol=1e-10)
    assert_allclose(fit.r2, other.rsquared, rtol=1e-10)
    assert_allclose(fit.residuals(DATA[["x", "d", "e", "y"]]), other.resids, atol=1e-12)


def test_public_data_against_linearmodels_and_fixest(dataset):
    women = dataset("wooldridge", "mroz")
    fit, checks = (fit := lw.iv(MROZ, women)), fit.check(women)
    text = "lwage ~ 1 + exper + expersq + [educ ~ motheduc + fatheduc]"
    other = IV2SLS.from_formula(text, women.dropna()).fit(cov_type="unadjusted", debiased=True)
    assert_allclose([fit.coef, fit.se], [other.params, other.std_errors], rtol=1e-10)
    assert_allclose(fit.confint(), other.conf_int(), rtol=1e-9)
    assert "325 rows dropped for missing values (lwage: 325)." in fit.first_stage["educ"].notes
    # fitstat(feols(...), ~ ivf + wh + sargan), in fixest 0.14.
    rows = ["weak_instruments", "wu_hausman", "overidentification"]
    assert_allclose(
        checks.statistic[rows], [55.40030042778, 2.792591958909, 0.3780713419635], 1e-10
    )
    assert_allclose(
        checks.pvalue[rows], [4.268908724632e-22, 0.09544055090311, 0.5386372330716], 1e-9
    )
    robust = lw.iv(MROZ, women, cov_type="hc0").check(women).statistic
    assert_allclose(robust["overidentification"], other.wooldridge_overid.stat, rtol=1e-9)


CIGARETTES = (
    "log(packs) ~ log(income / population / cpi) | state + year"
    " | log(price / cpi) ~ I((taxs - tax) / cpi) + I(tax / cpi)"
)


# From fixest 0.14: the errors of income and price, and the first stage's Wald F.
@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ({}, [0.3081013163936, 0.171192853911, 75.65258296562]),
        ({"weights": "population"}, [0.2484871324929, 0.147705226339, 102.8378008646]),
        ({"cov_type": "hc1"}, [0.3093405898115, 0.1969433324665, 88.61618083159]),
        (
            {"cluster": "state", "cov_type": "cr1"},
            [0.3075828566869, 0.1958242623201, 90.67258502792],
        ),
    ],
)
def test_fixed_effects_against_fixest(options, figures, dataset):
    states = dataset("AER", "CigarettesSW")
    fit = lw.iv(CIGARETTES, states, **options)
    assert_allclose([*fit.se, fit.check(states).statistic["weak_instruments"]], figures, rtol=1e-10)
    weighted = [1.014330710741, -1.260654323216]
    assert_allclose(
        fit.coef, weighted if "weights" in options else [0.4620301083309, -1.202403372955], 1e-11
    )


@pytest.mark.parametrize("instruments", ["z0 + z1", "z2"])
@pytest.mark.parametrize("options", [{}, {"cov_type": "hc3"}, {"cluster": "g"}, {"cluster": "k"}])
def test_fixed_effects_are_their_dummies(options, instruments, tmp_path):
    data = DATA.assign(flat=DATA.g**2, k=DATA.index // 10, y=DATA.y.mask(DATA.index == 5))
    fit = lw.iv(f"y ~ x + flat | g + h | d ~ {instruments} + I(h^2)", data, weights="w", **options)
    other = lw.iv(f"y ~ C(g) + C(h) + x | d ~ {instruments}", data, weights="w", **options)
    assert fit.aliased == ["flat"] and fit.weak == other.weak == (instruments == "z2")
    assert_allclose(fit.table().drop("flat"), other.table()[-2:], rtol=1e-8)
    assert_allclose([fit.r2, fit.df_resid], [other.r2, other.df_resid], rtol=1e-10)
    assert_allclose(fit.check(data)[:2], other.check(data)[:2], rtol=1e-8)
    fit.save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json")
    assert_allclose(fit.predict(data), other.predict(data), atol=1e-8)
    assert_allclose(*(own.first_stage["d"].predict(data) for own in (fit, other)), atol=1e-9)
    given = {"endogenous": data.d, "instruments": data[instruments.split(" + ")], "weights": data.w}
    given["absorb"] = [data.g, data.h]
    given |= {"cluster": data[options["cluster"]]} if "cluster" in options else {}
    arrays = lw.iv(data.x, data.y, missing="drop", **options | given)
    assert_allclose(arrays.check(data.x, data.y, **given)[:2], fit.check(data)[:2], rtol=1e-8)


def test_a_fit_for_each_group(tmp_path):
    data = DATA.assign(half=DATA.g % 2, z0=DATA.z0.where(DATA.g % 2 == 0, DATA.z2))
    lw.iv("y ~ x | d ~ z0", data, by="half").save(tmp_path / "fits.json")
    fits = lw.load(tmp_path / "fits.json")
    for half, rows in data.groupby("half"):
        alone = lw.iv("y ~ x | d ~ z0", rows)
        assert fits[half].weak == bool(half)
        assert_allclose(fits.table().loc[half], alone.table(), rtol=1e-8)
        assert_allclose(fits.predict(rows), alone.predict(rows), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"cov_type": "hc2"}, {"cov_type": "hc3"}, {"cov_type": "hac"}, {"cluster": "g"},
     {"cluster": "g", "cov_type": "cr2"}, {"cluster": ["g", "h"]}],
)  # fmt: skip
def test_errors_are_those_of_the_second_stage_with_the_true_residuals(options):
    fit = lw.iv(FORMULA, DATA, weights="w", **options)
    second = DATA.assign(**{name: own.predict(DATA) for name, own in fit.first_stage.items()})
    second["y"] = fit.predict(second) + fit.residuals(DATA)
    other = lw.ols("y ~ x + d + e", second, weights="w", **options)
    assert_allclose(fit.table(), other.table(), rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc3"}, {"cluster": "g"}])
def test_first_stage_and_checks_are_regressions_in_the_fits_covariance(options):
    data = DATA.assign(y=DATA.y.mask(DATA.index == 5))
    fit, rows = lw.iv("y ~ x | d ~ z0 + z1", data, **options), data.dropna()
    first, checks = lw.ols("d ~ x + z0 + z1", rows, **options), fit.check(data)
    assert_allclose(fit.first_stage["d"].table(), first.table(), rtol=1e-9)
    assert_allclose(checks.loc["weak_instruments"], first.test("z0, z1")[:2], rtol=1e-9)
    control = lw.ols("y ~ x + d + v", rows.assign(v=first.residuals(rows)), **options)
    assert_allclose(checks.loc["wu_hausman"], control.test("v")[:2], rtol=1e-8)
    with pytest.raises(lw.InputError, match="that were fitted"):
        fit.check(data[10:])


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}])
def test_first_stage_f_is_conditional_on_the_other_endogenous_term(options):
    data = DATA.assign(e=DATA.d + np.random.default_rng(1).normal(size=300))
    fit = lw.iv(FORMULA, data, **options)
    left = lw.iv("d ~ x | e ~ z0 + z1 + z2", data).residuals(data)
    test = lw.ols("r ~ x + z0 + z1 + z2", data.assign(r=left), **options).test("z0, z1, z2")
    found = fit.check(data).statistic
    assert_allclose(found["weak_instruments[d]"], test.statistic * 3 / 2, rtol=1e-8)
    assert found["weak_instruments"] == fit.first_stage_f < 5 and fit.weak
    assert fit.first_stage["d"].test("z0, z1, z2").statistic > 100


@pytest.mark.parametrize("condition", [1, 1e4, 1e7, 1e10])
@pytest.mark.parametrize("hard", ["exogenous", "instruments"])
def test_digits_on_nearly_dependent_columns(hard, condition):
    random = np.random.default_rng(0)
    W, Z = exact.conditioned(1, 60, 3, condition)[0], random.normal(size=(60, 3))
    W, Z = (W, Z) if hard == "exogenous" else (Z, W)
    u, weights = random.normal(size=60), random.integers(1, 9, 60)
    D = (
        np.linalg.qr(Z)[0] @ random.normal(size=(3, 2)) * 8
        + random.normal(size=(60, 2))
        + u[:, None]
    )
    y = W.sum(axis=1) + D.sum(axis=1) + u
    fit = lw.iv(W, y, endogenous=D, instruments=Z, weights=weights.astype(float))
    error = exact.error(fit.coef, exactly(W, D, Z, y, weights), np.c_[W, D], y)
    assert error < 1e-12 and 11 < fit.digits <= 1 - np.log10(error + 1e-17)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_units_and_offsets_never_change_a_fit(options):
    data = (DATA * 1024).round()
    moved = data.assign(
        x=data.x + 2**40, d=(data.d + 2**31) * 2.0**-30, e=data.e * 2.0**30, y=data.y * 2.0**-20,
        z0=data.z0.astype(int) + 2**60, z1=data.z1 * 2.0**-40,
    )  # fmt: skip
    fit, other = lw.iv(FORMULA, data, **options), lw.iv(FORMULA, moved, **options)
    units = 2.0 ** np.array([20, -10, 50])
    assert_allclose(
        [other.slopes * units, other.se[1:] * units], [fit.slopes, fit.se[1:]], rtol=1e-11
    )
    assert_allclose(other.check(moved), fit.check(data), rtol=1e-7)


def test_an_exact_fit_has_errors_of_zero():
    data = (DATA * 8).round()
    fit = lw.iv(FORMULA, data.assign(y=3 + 2 * data.d))
    assert fit.coef.tolist() == [3, 0, 2, 0] and not fit.se.any()


@pytest.mark.parametrize(
    "kind", [np.ascontiguousarray, np.asfortranarray, da.from_array, pd.DataFrame]
)
def test_arrays(kind):
    X, D, Z = DATA[["x"]], DATA[["d", "e"]], DATA[["z0", "z1", "z2"]]
    X, D, Z = (own if kind is pd.DataFrame else kind(own.to_numpy()) for own in (X, D, Z))
    given = {"endogenous": D, "instruments": Z, "cluster": DATA.g.to_numpy()}
    fit, other = lw.iv(X, DATA.y.to_numpy(), **given), lw.iv(FORMULA, DATA, cluster="g")
    assert_allclose(fit.table(), other.table(), rtol=1e-9)
    assert_allclose(fit.check(X, DATA.y.to_numpy(), **given), other.check(DATA), rtol=1e-8)
    assert_allclose(fit.predict(DATA[["x", "d", "e"]].to_numpy()), other.predict(DATA), atol=1e-12)


def test_no_exogenous_terms_and_no_intercept():
    fit = lw.iv(None, DATA.y, endogenous=DATA.d, instruments=DATA.z0, intercept=False)
    assert_allclose(fit.coef, DATA.z0 @ DATA.y / (DATA.z0 @ DATA.d), rtol=1e-13)
    assert_allclose(lw.iv("y ~ 0 | d ~ z0", DATA).table(), fit.table(), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc3"}, {"cluster": "g"}])
def test_several_targets(options):
    fit = lw.iv("y + e ~ x | d ~ z0 + z1", DATA, **options)
    alone = lw.iv("e ~ x | d ~ z0 + z1", DATA, **options)
    assert_allclose([fit.coef[:, 1], fit.se[:, 1]], [alone.coef, alone.se], rtol=1e-10)
    assert_allclose(fit.check(DATA).loc["e"], alone.check(DATA), rtol=1e-8)


def test_categories_and_products_in_every_role(tmp_path):
    data = DATA.assign(level=pd.cut(DATA.d, [-99, -2, 2, 99], labels=[*"abc"]))
    fit = lw.iv("y ~ x + C(h) + offset(w) | level + e:x ~ poly(z0, 2) + z1 + z2:x + C(g)", data)
    W, D = pd.get_dummies(data.h, drop_first=True), pd.get_dummies(data.level, drop_first=True)
    Z = np.c_[
        data.z0, data.z0**2, data.z1, data.z2 * data.x, pd.get_dummies(data.g, drop_first=True)
    ]
    given = {"endogenous": np.c_[D, data.e * data.x], "instruments": Z}
    other = lw.iv(np.c_[data.x, W], data.y - data.w, **given)
    assert_allclose([fit.coef, fit.se], [other.coef, other.se], rtol=1e-9)
    fit.save(tmp_path / "model.json")
    for copy in (lw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert list(copy.first_stage) == ["level[T.b]", "level[T.c]", "e:x"]
        assert np.array_equal(copy.predict(data), fit.predict(data))
        assert np.array_equal(*(own.first_stage["e:x"].predict(data) for own in (copy, fit)))


def test_collinear_columns_are_dropped_by_name():
    data = DATA.assign(twice=2 * DATA.z0 - DATA.x, same=DATA.x / 3, both=DATA.d + DATA.x)
    fit = lw.iv("y ~ x + same | d + both ~ z0 + twice + z1", data, cov_type="hc1")
    plain = lw.iv("y ~ x | d ~ z0 + z1", data, cov_type="hc1")
    assert fit.aliased == ["same", "both"] and "earlier instruments: 'twice'." in " ".join(
        fit.notes
    )
    assert_allclose(fit.table().dropna(), plain.table(), rtol=1e-9)
    assert_allclose(fit.check(data), plain.check(data), rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | d + e ~ z0", "too few instruments: 1, for 2"),
        ("y ~ x | d + e ~ z0 + I(2 * z0)", r"after dropping 'I\(2 \* z0\)'"),
        ("y ~ x | d ~ z0 + x", "instrument and a regressor: 'x'"),
        ("y ~ x | d ~ d", "instrument and a regressor: 'd'"),
        ("y ~ x + d | d ~ z0", "exogenous and endogenous: 'd'"),
        ("y ~ x | d ~ y", "is the response"),
        ("y ~ x | I(2 * x) ~ z0", "nothing to instrument"),
        ("y ~ 1 | I(g % 5) ~ I(g // 5)", "not identified"),
        ("y ~ x + d", "does not name endogenous terms"),
        ("y ~ x | d ~ z0 - 1", "sum of named terms"),
        ("y ~ . | log(d) ~ z0", "Name the exogenous terms"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(lw.InputError, match=message):
        lw.iv(formula, DATA)


def test_mistakes_with_arrays_are_named():
    X, y, d = DATA[["x", "e"]].to_numpy(), DATA.y.to_numpy(), DATA.d.to_numpy()
    with pytest.raises(lw.InputError, match="'instrument1' is also a regressor, 'x0'"):
        lw.iv(X, y, endogenous=d, instruments=DATA[["z0", "x"]].to_numpy())
    with pytest.raises(lw.InputError, match="needs both"):
        lw.iv(X, y, endogenous=d)
    with pytest.raises(lw.InputError, match="differ in length"):
        lw.iv(X, y, endogenous=d, instruments=d[1:])


def test_effects_are_not_tested_by_sums_of_squares():
    small, large = (lw.iv(f"y ~ x | {effects} | d ~ z0", DATA) for effects in ("g", "g + h"))
    with pytest.raises(lw.InputError, match="only for least squares"):
        lw.anova(small, large)


def test_a_term_made_from_an_endogenous_column_is_not_taken_for_exogenous():
    data = dict(zip("ypzx", np.random.default_rng(0).normal(size=(4, 60)), strict=True))
    data |= {"p": data["p"] + 9 * data["z"], "t": np.arange(60)}
    for term in ("p:x", "I(p^2)"):
        with pytest.raises(lw.InputError, match="made from the endogenous 'p'"):
            lw.iv(f"y ~ x + {term} | p ~ z", data)
    fit = lw.iv("y ~ x + lag(p) | p + p:x ~ z + z:x", data, time="t")
    assert fit.names == ["Intercept", "x", "lag(p)", "p", "p:x"]


def test_dummies_within_clusters_are_checked_as_effects_are():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 4)), columns=[*"ydab"])
    rows = rows.assign(g=np.arange(90) % 30, d=rows.d + rows.a)
    absorbed, dummies = (
        lw.iv(f"y ~ {terms} | d ~ a + b", rows, cluster="g", cov_type="cr1").check(rows)[:3]
        for terms in ("1 | g", "C(g)")
    )
    assert_allclose(dummies, absorbed)


@pytest.mark.parametrize("units", ["| unit", "+ C(unit)"])
def test_sargans_test_on_two_times_is_that_of_the_changes(units):
    data = problem(rows=80).assign(unit=np.arange(80) // 2)
    found = lw.iv(f"y ~ x {units} | d ~ z0 + z1", data).check(data).statistic["overidentification"]
    other = IV2SLS.from_formula("y ~ 0 + x + [d ~ z0 + z1]", data.diff()[1::2]).fit()
    left, explaining = other.resids.to_numpy(), data.diff()[1::2][["x", "z0", "z1"]].to_numpy()
    explained = explaining @ np.linalg.lstsq(explaining, left)[0]
    assert_allclose(found, 39 * (explained @ explained) / (left @ left), rtol=1e-9)
