"""Errors that need the leverage of fixed effects, against the regression with a dummy for each level."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.covariance import crossing, jackknife


def panel(seed=0, states=12, firms=3, years=6, kept=0.85):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(states * firms * years), years)
    state = firm // firms
    data = pd.DataFrame({"firm": firm, "year": year, "state": state})
    data["x"] = random.normal(size=len(data)) + random.normal(size=(states, years))[state, year]
    data["treated"] = 1.0 * ((state < 3) & (year >= years // 2))
    data["lone"] = 1.0 * ((state == 5) & (year >= 2))
    data["shift"] = random.integers(0, 4, len(data))
    data["w"] = random.uniform(0.5, 2, len(data))
    data["n"] = random.integers(1, 4, len(data))
    noise = random.normal(size=(states, years)).cumsum(axis=1)[state, year]
    data["y"] = data.x + noise + random.normal(size=len(data)) * (1 + data.x.abs())
    return data[random.random(len(data)) < kept].reset_index(drop=True)


EFFECTS = {
    "firm": "C(firm)",
    "year": "C(year)",
    "firm + year": "C(firm) + C(year)",
    "state + year + shift": "C(state) + C(year) + C(shift)",
    "firm + year + state:shift": "C(firm) + C(year) + C(state):C(shift)",
    "state[w] + year": "C(state) + C(state):w + C(year)",
    "firm + year[w]": "C(firm) + C(year) + C(year):w",
}


def both(terms, effects, data, **options):
    fit = lw.ols(f"y ~ {terms} | {effects}", data, **options)
    dummies = lw.ols(f"y ~ {terms} + {EFFECTS[effects]}", data, collinear="drop", **options)
    assert fit.nobs == dummies.nobs
    return fit, dummies


@pytest.mark.parametrize("effects", EFFECTS)
@pytest.mark.parametrize(
    "options",
    [{"cov_type": "hc2"}, {"cov_type": "hc3", "weights": "w", "counts": "n"}, {"cluster": "state"},
     {"cluster": "state", "cov_type": "cr2", "weights": "w"}, {"cluster": "year", "counts": "n"}],
    ids=str,
)  # fmt: skip
def test_errors_and_degrees_are_those_of_the_dummy_regression(effects, options):
    data = panel(firms=5)
    fit, dummies = both("x + treated", effects, data, **options)
    assert_allclose(fit.table(), dummies.table().loc[fit.names], rtol=1e-7)
    assert_allclose(fit.test("x = 1, treated = 0"), dummies.test("x = 1, treated = 0"), rtol=1e-7)


def test_a_term_that_one_cluster_decides_has_no_error():
    fit, dummies = both("x + lone", "firm + year", panel(), cluster="state")
    assert_array_equal(np.isnan(fit.se), [False, True])
    assert_allclose(fit.se[0], dummies.se[1], rtol=1e-7)
    assert any("single cluster" in note for note in fit.notes)


@pytest.mark.parametrize("kind", ["hc0", "hc1", "hc2", "hc3"])
def test_a_term_that_one_row_decides_has_no_error(kind):
    data = panel()
    data["spike"] = 1.0 * (data.index == 7)
    fit, dummies = both("x + spike", "firm + year", data, cov_type=kind)
    assert_array_equal(np.isnan(fit.se), [False, True])
    assert_allclose(fit.se[0], dummies.se[1], rtol=1e-7)


def test_a_row_that_only_links_levels_costs_no_term_its_error():
    data = pd.concat(
        [panel(), panel(1).assign(firm=lambda d: d.firm + 99, year=lambda d: d.year + 9)]
    )
    bridged = pd.concat([data, data.iloc[:1].assign(year=9, x=3.0)], ignore_index=True)
    fits = [lw.ols("y ~ x | firm + year", rows, cov_type="hc3") for rows in (data, bridged)]
    assert_allclose(fits[1].se, fits[0].se, rtol=1e-8)


@pytest.fixture
def approximate(monkeypatch):
    def fit(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(crossing, "_MOST_JOINT_CELLS", 0)
            found = lw.ols(*arguments, **options)
        assert any("approximated" in note for note in found.notes)
        return found

    return fit


@pytest.mark.parametrize("kind", ["cr2", "cr3"])
@pytest.mark.parametrize("terms", ["x + treated", "x + lone"])
def test_the_route_for_large_data_is_close_to_the_exact_one(approximate, terms, kind):
    data, formula = panel(states=50, years=10), f"y ~ {terms} | firm + year"
    options = {"cluster": "state", "weights": "w", "cov_type": kind}
    rough, exact = approximate(formula, data, **options), lw.ols(formula, data, **options)
    assert_allclose(rough.se, exact.se, rtol=0.015)
    assert_allclose(rough.table()["df"], exact.table()["df"], rtol=0.08)


@pytest.mark.parametrize("rows_in_cell", [1, 5])
def test_that_route_makes_up_for_levels_that_two_clusters_share(approximate, rows_in_cell):
    """Each pair of neighbours has a level, which takes half of what a cluster's score could show."""
    random = np.random.default_rng(0)
    pairs = np.array([random.choice(40, 2, replace=False) for _ in range(150)])
    data = pd.DataFrame({"state": pairs.ravel(), "pair": np.arange(300) // 2})
    data[["x", "y"]] = random.normal(size=(300, 2))
    data = data.loc[data.index.repeat(rows_in_cell)]
    fits = [f("y ~ x | pair", data, cluster="state") for f in (approximate, lw.ols)]
    assert_allclose(fits[0].se, fits[1].se, rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "hc3"},
        {"cov_type": "hc1"},
        {"cluster": "state"},
        {"cluster": ["state", "year"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("most", [0, 2**21])
def test_order_units_gaps_and_containers_change_nothing(options, most, tmp_path, monkeypatch):
    monkeypatch.setattr(crossing, "_MOST_JOINT_CELLS", most)
    data, formula = panel(), "y + w ~ x + treated + lone | firm + year"
    fit = lw.ols(formula, data, **options)
    extra = data.iloc[:3].assign(x=[np.nan, 1, 2], firm=[0, 1000, 1001])
    mixed = pd.concat([data, extra], ignore_index=True).sample(frac=1, random_state=0)
    mixed = mixed.assign(x=mixed.x * 1e9)
    mixed.to_parquet(tmp_path / "rows.parquet")
    for source in (mixed, tmp_path / "rows.parquet", dd.from_pandas(mixed, 3, sort=False)):
        other = lw.ols(formula, source, **options)
        assert_allclose(other.confint() * [[[1e9]], [[1]], [[1]]], fit.confint(), rtol=1e-7)
    fit.save(tmp_path / "model.json")
    assert_array_equal(lw.load(tmp_path / "model.json").table(), fit.table())


def test_constraints_go_with_effects():
    data = panel()
    fit, dummies = both("x + treated", "firm + year", data, constraints="x + treated = 1")
    assert_allclose(fit.table(), dummies.table().loc[fit.names], rtol=1e-9)
    assert_allclose(fit.predict(data), dummies.predict(data), atol=1e-11)
    with pytest.raises(lw.InputError, match="absorb 'state'"):
        lw.ols("y ~ x + state | firm", data, constraints="x = state")


def test_an_absorbed_term_changes_no_error():
    data = panel()
    fit = lw.ols("y ~ x + I(state^2) + treated | firm + year", data, cluster="state")
    plain = lw.ols("y ~ x + treated | firm + year", data, cluster="state")
    assert_allclose(fit.table().dropna(), plain.table(), rtol=1e-9)


@pytest.mark.parametrize("effects", ["firm", "year", "firm + year"])
def test_two_groupings_give_the_errors_of_the_dummy_regression(effects):
    fit, dummies = both("x + treated", effects, panel(), cluster=["state", "year"])
    assert_allclose(fit.table(), dummies.table().loc[fit.names], rtol=1e-7)


@pytest.mark.parametrize("states", [3, 4, 8])
def test_few_clusters_are_left_out_in_earnest_however_large_the_effects(approximate, states):
    data = panel(states=states, firms=5).assign(treated=lambda d: d.treated * (d.state < 2))
    rough = approximate("y ~ x + treated | firm + year", data, cluster="state")
    _, dummies = both("x + treated", "firm + year", data, cluster="state")
    assert_allclose(rough.se, dummies.se[1:3], rtol=1e-7)


@pytest.mark.parametrize("kind", ["cr2", "cr3"])
@pytest.mark.parametrize("states", [5, 10, 30])
def test_a_few_treated_clusters_get_their_interval_however_large_the_effects(
    approximate, states, kind
):
    """With about two degrees of freedom, a tenth too many makes an interval a tenth too short."""
    data = panel(states=states, firms=2, years=12)
    data["w"] = np.exp(np.random.default_rng(0).normal(size=states))[data.state]
    options = {"cluster": "state", "weights": "w", "cov_type": kind}
    rough = approximate("y ~ x + treated | firm + year", data, **options)
    exact = lw.ols("y ~ x + treated | firm + year", data, **options)
    assert_allclose(rough.table()["df"], exact.table()["df"], rtol=0.03)
    assert_allclose(np.diff(rough.confint()), np.diff(exact.confint()), rtol=0.015)


@pytest.mark.parametrize("effects", [name for name in EFFECTS if "year" in name])
def test_any_effects_can_be_fitted_again_without_a_cluster(approximate, effects):
    data, options = panel(states=5, firms=5), {"cluster": "state", "counts": "n"}
    rough = approximate(f"y ~ x + treated + lone | {effects}", data, **options)
    exact, _ = both("x + treated + lone", effects, data, **options)
    assert_allclose(rough.se, exact.se, rtol=1e-7)
    assert_allclose(rough.table()["df"], exact.table()["df"], rtol=0.06)


@pytest.mark.parametrize("most_factored", [0, 2048])
@pytest.mark.parametrize("cluster", ["state", "shift"])
@pytest.mark.parametrize("effects", ["firm + year", "firm + year + state:shift"])
def test_links_that_one_cluster_makes_go_with_it(
    approximate, monkeypatch, effects, cluster, most_factored
):
    """One state has years of its own, and one has nearly all the weight. Firms cross the shifts."""
    data = panel(states=5, firms=4, years=12, kept=1)
    data["year"] += 20 * ((data.state == 2) & (data.year > 8))
    data["w"] *= np.where(data.state == 4, 1e3, 1.0)
    data.loc[3, "x"] = np.nan
    _, dummies = both("x + treated", effects, data, cluster=cluster, weights="w")
    monkeypatch.setattr("leastwise.linalg.effects.dummies.MOST_FACTORED", most_factored)
    monkeypatch.setattr(crossing, "_LARGE_SHARE", 0.0)
    rough = approximate(f"y ~ x + treated | {effects}", data, cluster=cluster, weights="w")
    assert_allclose(rough.se, dummies.se[1:3], rtol=1e-7)


@pytest.mark.parametrize("most", [0, 3])
def test_the_jackknife_stays_exact_with_few_combinations_of_dummies(approximate, monkeypatch, most):
    monkeypatch.setattr(jackknife, "_JOINED_DIRECTIONS", (most, most))
    data, formula = panel(states=6), "y + w ~ x + treated + lone | firm + year"
    rough, exact = (fit(formula, data, cluster="state") for fit in (approximate, lw.ols))
    assert_allclose(rough.se, exact.se, rtol=1e-7)


def test_many_rows_do_not_make_the_leverage_of_effects_approximate():
    data = panel(states=8, years=20)
    formula, copies = "y ~ x + treated | firm + year", data.loc[data.index.repeat(250)]
    _, dummies = both("x + treated", "firm + year", data, cluster="state")
    fit = lw.ols(formula, copies, cluster="state")
    assert_allclose(fit.table(), dummies.table().loc[fit.names], rtol=1e-7)


def test_more_levels_may_cross_the_clusters_than_lie_within_them():
    data = panel(states=5, firms=2, years=15)
    for effects in "firm + year", "state[w] + year":
        fit, dummies = both("x + treated", effects, data, cluster="state", weights="n")
        assert_allclose(fit.table(), dummies.table().loc[fit.names], rtol=1e-7)
