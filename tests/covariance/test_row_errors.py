"""Intervals of many rows at once agree with those of each row, as a function of the coefficients."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import leastwise as lw
from leastwise.kernels.interpreter import interpret
from leastwise.results.distributions import critical_from, critical_table


def jackknife_intervals(X, y, groups, new, power):
    """Intervals for the mean, from the definitions and the matrix that makes residuals."""
    X, new = (np.column_stack([np.ones(len(own)), own]) for own in (X, new))
    solver = np.linalg.pinv(X)
    maker, weights = np.eye(len(X)) - X @ solver, new @ solver
    pulls = []
    for rows in groups == np.unique(groups)[:, None]:
        values, axes = np.linalg.eigh(maker[np.ix_(rows, rows)])
        pulls.append(weights[:, rows] @ (axes * values**-power) @ axes.T @ maker[rows])
    pulls = np.stack(pulls, axis=1)
    products = pulls @ pulls.mT
    traces = np.einsum("igg->i", products)
    df = traces**2 / np.square(products).sum(axis=(1, 2))
    variances = np.square(pulls @ y).sum(axis=1) * np.square(weights).sum(axis=1) / traces
    return (weights @ y)[:, None] + np.outer(stats.t.ppf(0.975, df) * np.sqrt(variances), [-1, 1])


@pytest.mark.parametrize(("kind", "power"), [("cr3", 1), ("cr2", 0.5)])
@pytest.mark.parametrize(
    ("columns", "clusters", "lopsided"),
    [(1, 9, 1), (6, 30, 1), (13, 60, 1), (22, 5, 1), (66, 40, 1), (2, 50, 150), (9, 14, 150)],
)
def test_clustered_intervals_follow_their_definition(kind, power, columns, clusters, lopsided):
    random = np.random.default_rng(columns)
    X, groups = random.normal(size=(200, columns)), np.arange(200) % clusters
    X[groups == 0, 0] *= lopsided  # One cluster then has nearly all of a leverage.
    y, new = X.sum(axis=1) + random.normal(size=200), 3 * random.normal(size=(101, columns))
    fit = lw.ols(X + 50, y, cluster=groups, cov_type=kind)
    expected = jackknife_intervals(X, y, groups, new, power)
    new[7, 0], expected[7] = np.nan, np.nan
    assert_allclose(fit.interval(new + 50, "confidence"), expected, 1e-8 if lopsided > 1 else 1e-10)


@pytest.mark.parametrize("options", [{}, {"cov_type": "hc1"}, {"cluster": np.arange(60) // 6}])
def test_only_rows_that_keep_the_fitted_relations_have_intervals(options):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 2)) + 1e3, random.normal(size=60)
    wider = np.column_stack([X, X @ [1.0, -2.0], np.full(60, 7.0)])
    with warnings.catch_warnings(action="ignore"):
        fit = lw.ols(wider, y, **options)
    expected = lw.ols(X, y, **options).interval(X)
    wider[3, 2] += 1e-3
    wider[4, 3], expected[3:5] = 7.1, np.nan
    assert_allclose(fit.interval(wider), expected, 1e-9)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999999, 1 - 1e-15])
def test_many_quantiles_of_t_keep_their_digits(level):
    df = np.r_[np.geomspace(1, 1e9, 499), np.inf]
    found = [interpret(critical_from, critical_table(level), 1 / own) for own in df]
    assert_allclose(found, -special.stdtrit(df, (1 - level) / 2), 1e-13)
