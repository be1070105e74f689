"""Clustered errors against refits, against their definitions in n × n matrices, and against R."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import leastwise as lw
from leastwise.covariance import groups, jackknife, small


def panel(clusters=12, rows=90, seed=0):
    random = np.random.default_rng(seed)
    g = np.r_[np.arange(clusters), random.zipf(1.6, rows - clusters) % clusters]
    X = random.normal(size=(rows, 2)) + random.normal(size=(clusters, 2))[g] + [0, 50]
    return X, X @ [1, 2] + random.normal(size=clusters)[g] + random.normal(size=rows), g


def by_definition(X, y, g, contrast, power):
    """The standard error and degrees of freedom of a contrast."""
    X = np.c_[np.ones(len(y)), X]
    pinv = np.linalg.pinv(X)
    leaves = np.eye(len(y)) - X @ pinv
    parts = []
    for label in np.unique(g):
        rows = np.flatnonzero(g == label)
        values, axes = np.linalg.eigh(leaves[np.ix_(rows, rows)])
        stretch = (axes * np.where(values > 1e-9, np.abs(values), np.inf) ** -power) @ axes.T
        parts.append(contrast @ pinv[:, rows] @ stretch @ leaves[rows])
    parts = np.array(parts)
    products = parts @ parts.T
    bias = np.trace(products) / np.sum((contrast @ pinv) ** 2)
    return np.linalg.norm(parts @ y) / np.sqrt(bias), np.trace(products) ** 2 / np.sum(products**2)


@pytest.mark.parametrize(("kind", "power"), [(None, 1), ("cr3", 1), ("cr2", 0.5)])
@pytest.mark.parametrize("clusters", [3, 12, 70])
def test_errors_and_degrees_of_freedom_follow_their_definition(kind, power, clusters):
    X, y, g = panel(clusters)
    fit = lw.ols(X, y, cluster=g, cov_type=kind)
    expected = np.array([by_definition(X, y, g, c, power) for c in np.eye(3)])
    assert_allclose(fit.table()[["se", "df"]], expected, rtol=1e-8)
    assert_allclose(np.sqrt(fit.cov.diagonal()), fit.se)
    se, df = by_definition(X, y, g, np.array([0, 1, -1.0]), power)
    test = fit.test("x0 = x1")
    assert_allclose([test.statistic, test.df_resid], [((fit["x0"] - fit["x1"]) / se) ** 2, df])
    se, df = by_definition(X, y, g, np.r_[1, X[0]], power)
    assert_allclose(np.diff(fit.interval(X[:1], "confidence")), 2 * se * stats.t.ppf(0.975, df))


@pytest.mark.parametrize(("columns", "clusters"), [(3, 30), (9, 7)])
@pytest.mark.parametrize("wild", [3e3, 8e4])
def test_one_wild_value_leaves_the_degrees_of_freedom_right(columns, clusters, wild):
    random = np.random.default_rng(0)
    X, y, g = random.normal(size=(150, columns)), random.normal(size=150), np.arange(150) % clusters
    X[5, 0] = wild
    fit, rows = lw.ols(X, y, cluster=g), np.c_[np.ones(9), X[:9]]
    expected = [by_definition(X, y, g, c, 1) for c in np.eye(1 + columns)]
    assert_allclose(fit.table()[["se", "df"]], expected, rtol=1e-6)
    se, df = np.transpose([by_definition(X, y, g, c, 1) for c in rows])
    widths = np.diff(fit.interval(X[:9], "confidence"))[:, 0]
    assert_allclose(widths, 2 * se * stats.t.ppf(0.975, df), rtol=1e-6)


def test_the_jackknife_is_the_change_as_each_cluster_is_left_out():
    X, y, g = panel()
    fit = lw.ols(X, y, cluster=g)
    changes = [lw.ols(X[g != n], y[g != n]).coef - fit.coef for n in range(12)]
    other = lw.ols(X, y**2, cluster=g)
    others = [lw.ols(X[g != n], y[g != n] ** 2).coef - other.coef for n in range(12)]
    scales = fit.se / np.linalg.norm(changes, axis=0)  # They depend on X alone.
    assert_allclose(other.se / np.linalg.norm(others, axis=0), scales, rtol=1e-9)
    assert ((scales > 0.3) & (scales < 1)).all()


@pytest.mark.parametrize("kind", ["cr2", "cr3"])
def test_the_series_for_many_clusters_agrees_with_solving_each(kind, monkeypatch):
    random = np.random.default_rng(1)
    g = np.where(random.random(9000) < 0.1, 0, random.integers(1, 1500, 9000))
    X = random.normal(size=(9000, 3)) + random.normal(size=(1500, 3))[g]
    Y = np.c_[X.sum(axis=1), g % 7] + random.normal(size=(9000, 2))
    solved = lw.ols(X, Y, cluster=g, cov_type=kind).table()
    monkeypatch.setattr(jackknife, "_EXACT_CELLS", 256 * 16)
    series = lw.ols(X, Y, cluster=g, cov_type=kind).table()
    assert_allclose(series.se, solved.se, rtol=2e-4)
    assert_allclose(series.df, solved.df, rtol=0.15)


@pytest.mark.parametrize("kind", ["cr1", "cr2", "cr3"])
def test_weights_counts_units_and_containers_change_nothing(kind):
    X, y, g = panel()
    counts, weights = np.arange(90) % 3, 1.0 + np.arange(90) % 4

    def table(X, y, g, **options):
        return lw.ols(X, y, cluster=g, cov_type=kind, **options).table()[["se", "p"]].to_numpy()

    rows, roots = np.repeat(np.arange(90), counts), np.sqrt(weights)
    assert_allclose(table(X, y, g, counts=counts), table(X[rows], y[rows], g[rows]), rtol=1e-8)
    scaled = table(np.c_[np.ones(90), X] * roots[:, None], y * roots, g, intercept=False)
    assert_allclose(table(X, y, g, weights=weights), scaled, rtol=1e-8)
    assert_allclose(table(sparse.csr_array(X), y, g.astype(str)), table(X, y, g), rtol=1e-8)
    assert_allclose(table(X * 1e80, y, g + 0.5)[:, 1], table(X, y, g)[:, 1], rtol=1e-8)


def test_a_term_that_one_cluster_decides_has_no_error():
    X, y, g = panel()
    fit = lw.ols(np.c_[X, g == 3], y, cluster=g)
    assert (
        np.isnan(fit.table().loc["x2", ["se", "df", "p"]]).all() and np.isfinite(fit.se[:3]).all()
    )
    assert any("single cluster" in note for note in fit.notes)


def test_a_prediction_interval_does_not_take_the_few_clusters_t():
    random = np.random.default_rng(0)
    x, g = random.normal(size=300), np.arange(300) % 3
    y = x + random.normal(size=300)
    widths = [np.diff(lw.ols(x, y, cluster=given).interval([0.0])) for given in (g, None)]
    assert_allclose(*widths, rtol=0.02)


def test_a_negative_variance_from_two_groupings_is_repaired_in_any_units():
    a, b = np.divmod(np.arange(16), 4)
    x, y = np.cos(np.arange(16)), (-1.0) ** (a + b)
    fit, other = (lw.ols(x * unit, y, cluster=[a, b], cov_type="cr1") for unit in (1, 1e9))
    assert any("negative variance" in note for note in fit.notes)
    assert_allclose(other.se * [1, 1e9], fit.se)


def test_the_default_says_when_it_must_settle_for_cr1(monkeypatch):
    X, y, g = panel()
    monkeypatch.setattr(jackknife, "_MOST_CELLS", 10)
    monkeypatch.setattr(small, "_MOST_PRODUCTS", 0)
    with pytest.warns(lw.FitWarning, match="CR1"):
        assert_allclose(lw.ols(X, y, cluster=g).se, lw.ols(X, y, cluster=g, cov_type="cr1").se)
    with pytest.raises(lw.InputError, match="cr1"):
        lw.ols(X, y, cluster=g, cov_type="cr3")


def test_groupings_come_as_names_vectors_or_a_table():
    X, y, g = panel()
    data = pd.DataFrame(
        {"x": X[:, 0], "y": y, "g": g, "h": np.array(list("abcde"))[np.arange(90) % 5]}
    )
    expected = lw.ols("y ~ x", data, cluster=["g", "h"]).se
    for given in ([g, data.h], ("h", "g"), data[["g", "h"]], np.c_[g, np.arange(90) % 5]):
        assert_allclose(lw.ols("y ~ x", data, cluster=given).se, expected)
    assert_allclose(lw.ols("y ~ x", data, cluster=["g"]).se, lw.ols("y ~ x", data, cluster="g").se)


def test_cr1_is_fixests_and_cr2_is_clubsandwichs(dataset):
    """From fixest 0.14.2 and clubSandwich 0.5.8, with `Chick` as plain labels."""
    data, formula = dataset("ChickWeight"), "weight ~ Time + C(Diet)"

    def cr1(formula, **options):
        return lw.ols(formula, data, cov_type="cr1", **options).se

    one_way = [5.40873800978, 0.527007006588, 10.9448692725, 9.88940199167, 6.69334240648]
    two_way = [8.84382960714, 0.584511949707, 10.92424514, 13.1335214265, 8.5138559059]
    weighted = [8.76665583523, 0.63347527698, 16.455409257, 14.888415752, 10.3164490434]
    assert_allclose(cr1(formula, cluster="Chick"), one_way, rtol=1e-10)
    assert_allclose(cr1(formula, cluster=["Chick", "Time"]), two_way, rtol=1e-10)
    assert_allclose(cr1(formula, cluster="Chick", weights=data.Time + 1), weighted, rtol=1e-10)
    for nested in ("weight ~ Time + C(Chick)", "weight ~ 0 + Time + C(Chick)"):
        fit = lw.ols(nested, data, cluster="Chick", cov_type="cr1")
        assert_allclose(fit.table().se["Time"], 0.527808672623, rtol=1e-10)  # As `Time | Chick`.
    fit = lw.ols(formula, data, cluster="Chick", cov_type="cr2")
    errors = [5.43618645345, 0.525665271926, 11.3156334093, 10.2098996973, 6.84788051705]
    degrees = [34.3753132559, 47.8518925046, 18.7235709956, 18.7235709956, 18.5341272234]
    assert_allclose(fit.table()[["se", "df"]].T, [errors, degrees], rtol=1e-9)
    test = fit.test("C(Diet)")
    expected = [7.11547416086, 23.9299308567, 0.00139846474112]
    assert_allclose([test.statistic, test.df_resid, test.pvalue], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("sizes", "treated"), [([10] * 50, 2), ([10] * 50, 5), ([245] + [5] * 49, None)]
)
def test_the_default_covers_where_cr1_does_not(sizes, treated):
    random, g = np.random.default_rng(0), np.repeat(np.arange(50), sizes)
    misses = {None: 0, "cr1": 0}
    for _ in range(300):
        x, y = random.normal(size=(2, 50))[:, g] + random.normal(size=(2, len(g)))
        x = x if treated is None else g < treated
        for kind in misses:
            misses[kind] += lw.ols(x, y, cluster=g, cov_type=kind).test("x").pvalue < 0.05
    assert misses[None] <= 0.08 * 300 < misses["cr1"]


def test_a_made_up_law_in_one_state_is_never_significant(dataset):
    data = dataset("causaldata", "castle")
    for state in data.sid.unique()[::7]:
        data["law"] = 1.0 * ((data.sid == state) & (data.year > 2005))
        fit = lw.ols("l_homicide ~ law + C(sid) + C(year)", data, cluster="sid")
        assert np.isnan(fit.table().loc["law", "p"]) and "single cluster" in fit.notes[-1]


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z", "y ~ x + z + firm + year"])
@pytest.mark.parametrize("unit", [1.0, 1e6])
@pytest.mark.filterwarnings("ignore:The design has rank")
def test_two_way_cr1_with_both_sets_of_dummies_equals_fixest(formula, unit):
    row = np.arange(3, 120)
    data = {"firm": row // 10, "year": row % 10, "z": np.cos(row**2), "w": 1.0 + row % 3}
    x = np.sin(row**2 / 7)
    data |= {"x": x * unit, "y": x * (np.sin(row // 10) + np.cos(row % 10)) + np.sin(row**3 % 101)}
    fit = lw.ols(
        f"{formula} + C(firm) + C(year)",
        data,
        cluster=["firm", "year"],
        weights="w",
        cov_type="cr1",
    )
    # feols(y ~ x + z | firm + year, cluster = ~firm + year, weights = ~w, fixef.tol = 1e-11)
    assert_allclose(fit.table().se[["x", "z"]] * [unit, 1], [0.303210134936, 0.218020372426], 1e-9)


@pytest.mark.parametrize("terms", [5, 20])
def test_clusters_of_any_mix_of_sizes_follow_the_definition(terms):
    random = np.random.default_rng(terms)
    g = random.permutation(np.repeat(np.arange(24), [1, 2, 3, 7, 12, 30] * 4))
    X, y = random.normal(size=(len(g), terms)), random.normal(size=len(g))
    X = np.c_[X, g == 2]  # That cluster alone decides this term.
    fit = lw.ols(X, y, cluster=g)
    expected = [by_definition(X, y, g, c, 1) for c in np.eye(terms + 2)[:3]]
    for own in pickle.loads(pickle.dumps(fit)), fit:
        assert_allclose(own.table()[["se", "df"]][:3], expected, rtol=1e-8)
        assert np.isnan(own.se[-1])


@pytest.mark.parametrize("formula", ["y + z ~ x", "y ~ x | year"])
@pytest.mark.parametrize(
    "options", [{"cluster": "firm", "cov_type": "cr1"}, {"cluster": ["firm", "year"]}], ids=str
)
def test_many_scattered_clusters_have_the_errors_of_sorted_ones(formula, options):
    random, rows = np.random.default_rng(0), 2 * groups._MANY_ROWS
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "y", "z"])
    data = data.assign(firm=random.integers(30_000, size=rows), year=random.integers(20, size=rows))
    data = data.assign(x=data.x.where(data.index % 97 > 0), w=1.0 * (data.firm % 11 > 0))
    scattered, ordered = (
        lw.ols(formula, own, weights="w", **options)
        for own in (data, data.sort_values(["firm", "year"]))
    )
    assert scattered.solution.uncertainty.clusters == ordered.solution.uncertainty.clusters
    assert_allclose(scattered.se, ordered.se, rtol=1e-9)


@pytest.mark.parametrize("wild", [999_999, 3e6, 1e7, 1e9])
def test_a_wild_value_leaves_the_other_slopes_their_errors(wild):
    random = np.random.default_rng(0)
    X, clusters = random.normal(size=(1000, 3)), np.arange(1000) % 40
    y = X.sum(axis=1) + random.normal(size=1000)
    X[5, 0] = 1e5  # The other clusters still tell enough of this slope to leave each one out.
    expected = lw.ols(X, y, cluster=clusters).se[2:]
    X[5, 0] = wild
    se = lw.ols(X, y, cluster=clusters).se
    assert np.isnan(se[1])
    assert_allclose(se[2:], expected, rtol=0.02)


@pytest.mark.parametrize("clusters", [9, 14])  # Fewer than the terms, and more.
def test_a_joint_test_taken_in_parts_has_pustejovsky_and_tiptons_degrees(clusters, monkeypatch):
    monkeypatch.setattr("leastwise.linalg.degrees._BATCH_CELLS", 200)
    random, g = np.random.default_rng(0), np.arange(150) % clusters
    X = np.c_[np.ones(150), random.normal(size=(150, 10))]
    pinv = np.linalg.pinv(X)
    leaves, contrasts = np.eye(150) - X @ pinv, np.linalg.qr(pinv[1:4].T).Q
    parts = []
    for rows in (g == label for label in range(clusters)):
        values, axes = np.linalg.eigh(leaves[np.ix_(rows, rows)])
        parts.append(leaves[:, rows] @ (axes / np.sqrt(values)) @ axes.T @ contrasts[rows])
    S = np.einsum("gis,hit->ghst", parts, parts)
    variance = np.einsum("ghss,ghtt", S, S) + np.einsum("ghst,ghts", S, S)
    fit = lw.ols(X[:, 1:], random.normal(size=150), cluster=g, cov_type="cr2")
    assert_allclose(fit.test("x0, x1, x2")[3], 3 * 4 / variance - 2, rtol=1e-10)
