"""check and diagnose, for a fit with fixed effects."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import movers, panel, without_singletons

import leastwise as lw

DATA = panel().assign(z=lambda data: data.z.where(data.index % 41 > 0))
TIMED = {"panel": "firm", "time": "year"}


def short_panel(seed, firms=150, follows=0.0):
    """Firms of two to six years."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(firms, 6))
    for year in range(1, 6):
        noise[:, year] += follows * noise[:, year - 1]
    firm, year = np.divmod(np.arange(noise.size), 6)
    data = pd.DataFrame({"firm": firm, "year": year, "noise": noise.ravel()})
    data["x"] = random.normal(size=len(data)) + np.sin(firm)
    return data.assign(y=data.x + 3 * np.sin(firm) + data.noise)[year < 2 + firm % 5]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"sigma": "w", "cluster": "state"}])
def test_diagnostics_are_those_of_the_dummy_regression(options):
    kept = without_singletons(DATA.dropna(), "firm + year + worker")
    found = lw.ols("y ~ x + z + state | firm + year + worker[t]", DATA, **options).diagnose(DATA)
    formula = "y ~ x + z + C(firm) + C(year) + C(worker) + C(worker):t"
    expected = lw.ols(formula, kept, collinear="drop", **options).diagnose(kept)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours[kept.index], theirs, rtol=1e-7)
        assert np.isnan(np.delete(ours, kept.index)).all()


def test_arrays_files_and_dask_give_the_same(tmp_path):
    DATA.to_csv(path := tmp_path / "panel.csv", index=False)
    fit = lw.ols("y ~ x + z | name + year", DATA, counts="n")
    X, given = DATA[["x", "z"]], {"absorb": [DATA.firm, DATA.year], "counts": DATA.n}
    arrays = lw.ols(X, DATA.y, missing="drop", **given)
    assert_allclose(arrays.check(X, DATA.y, **given), fit.check(DATA), rtol=1e-8)
    assert_allclose(arrays.diagnose(X, DATA.y, **given), fit.diagnose(DATA), rtol=1e-8, atol=1e-12)
    for rows in (path, dd.from_pandas(DATA, npartitions=2)):
        assert_allclose(fit.check(rows), fit.check(DATA), rtol=1e-8)
        assert_allclose(fit.diagnose(rows), fit.diagnose(DATA), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("method", ["check", "diagnose"])
def test_other_rows_are_refused(method):
    with pytest.raises(lw.InputError, match="were fitted"):
        getattr(lw.ols("y ~ x | firm", DATA), method)(DATA.assign(y=DATA.y + DATA.t))


def test_reset_adds_powers_of_the_terms_part_alone():
    fit = lw.ols("y ~ x + t | firm + year", DATA, cluster="state")
    data = DATA.assign(part=DATA[["x", "t"]] @ fit.coef)
    data = data.assign(square=data.part**2, cube=data.part**3)
    wider = lw.ols("y ~ x + t + square + cube | firm + year", data, cluster="state")
    assert_allclose(fit.check(DATA).loc["reset"], wider.test("square, cube")[:2], rtol=1e-7)


def test_short_uneven_panels_pass_when_the_model_holds():
    panels = map(short_panel, range(60))
    found = [lw.ols("y ~ x | firm + year", own, **TIMED).check(own).pvalue for own in panels]
    pvalues = pd.DataFrame(found)[["breusch_pagan", "reset", "jarque_bera", "wooldridge"]]
    assert pvalues.notna().all(axis=None) and ((pvalues < 0.05).mean() < 0.15).all()


def test_each_fault_is_found():
    def fails(data, row):
        return lw.ols("y ~ x | firm", data, **TIMED).check(data).pvalue[row] < 1e-3

    data = short_panel(0, firms=400)
    assert fails(short_panel(0, firms=400, follows=0.5), "wooldridge")
    assert fails(data.assign(y=data.y + data.x**2 / 3), "reset")
    assert fails(data.assign(y=data.x + data.noise * np.exp(data.x / 2)), "breusch_pagan")
    assert fails(data.assign(y=data.x + data.noise**3), "jarque_bera")


def test_wooldridges_test_says_what_it_needs():
    assert "`panel`" in lw.ols("y ~ x | firm", DATA).check(DATA).advice["wooldridge"]


@pytest.mark.parametrize("effects", ["", "| firm"])
def test_a_fit_that_raises_on_collinear_terms_can_be_checked(effects):
    checks = lw.ols(f"y ~ C(n) {effects}", DATA, collinear="raise").check(DATA)
    assert "too few" in checks.advice["reset"]


def test_leverage_that_is_not_known_is_not_taken_for_heavy_tails():
    data = movers(6000, 2500)
    assert "too many" in lw.ols("y ~ x | worker + firm", data).check(data).advice["jarque_bera"]


def test_a_dummy_for_each_unit_gets_the_serial_test_of_fixed_effects():
    x, y = np.random.default_rng(0).normal(size=(2, 120))
    data = {"x": x, "y": y, "firm": np.arange(120) // 4, "year": np.arange(120) % 4}
    absorbed, dummies, pooled = (
        lw.ols(f"y ~ x {rest}", data, panel="firm", time="year").check(data)
        for rest in ("| firm", "+ C(firm)", "+ C(year)")
    )
    assert_allclose(dummies.loc["wooldridge"], absorbed.loc["wooldridge"])
    assert "breusch_godfrey" not in dummies.index and "breusch_godfrey" in pooled.index


def test_effects_that_are_not_the_units_leave_their_persistence_to_be_found():
    random, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(1200), 4)
    rows = pd.DataFrame(random.normal(size=(1200, 2)), columns=["x", "noise"])
    rows = rows.assign(firm=firm, year=year, y=rows.noise + random.normal(size=300)[firm])

    def checked(formula):
        return lw.ols(formula, rows, panel="firm", time="year").check(rows).loc["breusch_godfrey"]

    assert_allclose(checked("y ~ x | year").statistic, checked("y ~ x + C(year)").statistic, 0.01)
    assert checked("y ~ x | year").pvalue < 1e-9
    assert checked("noise ~ x | I(firm // 2)").pvalue > 0.05
