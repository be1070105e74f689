"""Choosing a penalty by folds where there are fixed effects."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panels import dummies, panel

import leastwise as lw

ALPHAS = [0.01, 3.0, 100.0]
# The scores are what is tested here, wherever the best of them lies.
pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


def balanced(firms, years, columns=2, seed=0):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    data = pd.DataFrame(random.normal(size=(len(firm), columns))).add_prefix("x")
    noise = random.normal(size=len(firm))
    return data.assign(firm=firm, year=year, y=np.sin(firm) + noise)


@pytest.mark.parametrize("effects", ["firm", "firm + year", "firm[t] + year"])
def test_folds_that_split_levels_score_as_the_dummy_regression_does(effects):
    data, random = balanced(20, 9), np.random.default_rng(1)
    data = data.assign(fold=(data.firm + data.year) % 4, w=random.uniform(0.5, 2, len(data)))
    data = data.assign(t=random.normal(size=len(data)), y=data.y + data.x0)
    fit = lw.ridge(f"y ~ x0 + x1 | {effects}", data, alpha=ALPHAS, folds="fold", weights="w")
    roots = np.sqrt(data[["w"]].to_numpy())
    X, y = np.c_[data[["x0", "x1"]], dummies(data, effects)] * roots, data.y * roots[:, 0]
    scores = np.zeros(len(ALPHAS))
    for n, alpha in enumerate(ALPHAS):
        penalty = np.sqrt(alpha) * np.eye(2, X.shape[1])
        for held in (data.fold == fold for fold in range(4)):
            coef = np.linalg.lstsq(np.r_[X[~held], penalty], np.r_[y[~held], 0, 0], rcond=1e-11)[0]
            scores[n] += np.square(y[held] - X[held] @ coef).sum() / data.w.sum()
    assert_allclose(fit.path.scores, scores, rtol=1e-5)


@pytest.mark.parametrize(
    ("first", "standardize"), [(1, True), (50, True), (1e9, True), (1e9, False)]
)
@pytest.mark.parametrize("effects", ["firm", "firm + year"])
def test_leaving_one_out_equals_refitting_the_effects_and_the_scales(effects, first, standardize):
    data = balanced(8, 4)
    data = data.assign(y=data.y + data.x0, x0=np.r_[first, data.x0[1:]])
    fit = lw.ridge(f"y ~ x0 + x1 | {effects}", data, alpha=ALPHAS, standardize=standardize)
    Z, D = data[["x0", "x1", "y"]].to_numpy(), dummies(data, effects)
    scores = np.zeros(len(ALPHAS))
    for held in np.eye(len(data), dtype=bool):
        within = Z - D @ np.linalg.lstsq(D[~held], Z[~held], rcond=1e-11)[0]
        X, y = within[~held, :2], within[~held, 2]
        penalty = np.diag(X.var(axis=0)) if standardize else np.eye(2)
        for n, alpha in enumerate(ALPHAS):
            slopes = np.linalg.solve(X.T @ X + alpha * penalty, X.T @ y)
            scores[n] += (within[held][0] @ np.r_[-slopes, 1]) ** 2 / len(data)
    assert_allclose(fit.path.scores, scores, rtol=1e-5)


def test_an_outlier_is_refitted_among_many_columns_that_are_seen_once():
    data, options = balanced(12, 5), {"alpha": ALPHAS, "standardize": True}
    X = np.c_[np.eye(60)[:, :50:5], np.r_[data.x0[:-1], 1e9]]
    y = (data.y + data.x0).to_numpy()
    fit = lw.ridge(X, y, absorb=data.firm, **options)
    for alpha, score in zip(ALPHAS, fit.path.scores, strict=True):
        rest = lw.ridge(X[:-1], y[:-1], absorb=data.firm[:-1], alpha=alpha, standardize=True)
        assert_allclose(score, (1e9 * rest.slopes[-1]) ** 2 / 60, rtol=1e-5)


def test_a_panel_that_has_no_row_to_spare_still_gets_an_alpha():
    assert lw.ridge("y ~ x0 | firm + year", balanced(2, 2), standardize=True).alpha > 0


@pytest.mark.parametrize("estimator", [lw.ridge, lw.lasso])
def test_noise_does_not_seem_to_predict_when_years_are_held_out(estimator):
    fit = estimator("y ~ . - year | firm", balanced(60, 3, columns=40), folds="year")
    assert fit.r2_within < 0.15  # Least squares gets a third.


def test_folds_that_leave_only_singletons_are_refused():
    with pytest.raises(lw.InputError, match="without one of the folds"):
        lw.ridge("y ~ x0 | firm", balanced(30, 2), folds="year")


@pytest.mark.parametrize("effects", ["name + year", "name:year"])
@pytest.mark.parametrize("estimator", [lw.ridge, lw.lasso])
def test_the_container_does_not_change_the_folds(estimator, effects):
    data, formula = panel(), f"y ~ x + z + t | {effects}"
    first, *others = (
        estimator(formula, rows, folds=3, alpha=ALPHAS)
        for rows in (data, data[::-1], pl.from_pandas(data), dd.from_pandas(data, npartitions=2))
    )
    for other in others:
        assert_allclose(other.path.scores, first.path.scores, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"alpha": 1.0}, {"folds": 3}])
def test_an_absorbed_column_is_not_called_constant(options):
    fit = lw.ridge("y ~ x + state | firm", panel(), **options)
    assert [note[:8] for note in fit.notes if "'state'" in note] == ["Absorbed"]
