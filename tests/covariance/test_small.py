"""The routes for small fits and small clusters agree with the general ones."""

import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.covariance import clusterleverage, cosines, leveraged, scoring, small
from leastwise.linalg import uncertainty

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")


def errors(seed):
    random = np.random.default_rng(seed)
    rows = int(random.integers(12, 700))
    X, y = exact.ordinary(seed, rows, int(random.integers(1, 9)))
    X, place = (X + 1e4 * (seed % 2)) * 10.0 ** random.integers(-9, 9, X.shape[1]), np.arange(rows)
    weights = np.where((place % 7 == 2) | (place >= 500), 0.0, random.random(rows))
    fits = [lw.tls(X / X.std(axis=0), y), lw.ols(X, np.c_[y, y * y], cluster=place % 6)]
    for kind in "hc0", "hc1", "hc2", "hc3":
        fits += [
            lw.ols(X, y, cov_type=kind, weights=weights),
            lw.ols(X, y, cov_type=kind, intercept=False, counts=1 + place % 2 * (seed > 3)),
            lw.ols(X, np.where(place == 1, np.nan, y), cov_type=kind, missing="drop"),
            lw.ols(np.c_[X, X[:, 0], np.ones(rows)], y, cov_type=kind, intercept=seed < 3),
            lw.ols(np.c_[X, place == 3], y, cov_type=kind),
        ]
    groupings = [place % 6, place // 5]
    for options in (
        {"cluster": place // 2},
        {"cluster": place % 6, "cov_type": "cr2"},
        {"cluster": groupings, "cov_type": "cr1"},
        {"cov_type": "hac"},
        {"cov_type": "hac", "lags": 3},
    ):
        fits.append(lw.ols(X, y, weights=weights, **options))
    return np.concatenate([fit.se.ravel() for fit in fits])


@pytest.mark.parametrize("seed", range(6))
def test_standard_errors_are_those_of_the_general_route(seed, monkeypatch):
    quick = errors(seed)
    monkeypatch.setattr(small, "_MOST_PRODUCTS", 0)
    assert_allclose(quick, errors(seed), rtol=1e-9)
    monkeypatch.setattr(leveraged, "MOST_INPUTS", 0)
    monkeypatch.setattr(scoring, "_FEW_PRODUCTS", 0)
    monkeypatch.setattr(cosines, "_FEW_TIMES", 0)
    monkeypatch.setattr(uncertainty, "_FEW_TERMS", -1)
    assert_allclose(quick, errors(seed), rtol=1e-9)


@pytest.mark.parametrize("kind", ["cr2", "cr3"])
@pytest.mark.parametrize("seed", range(3))
def test_clusters_of_few_rows_are_solved_by_their_rows(kind, seed, monkeypatch):
    X, y = exact.ordinary(seed, 600, 30)
    random, place = np.random.default_rng(seed), np.arange(600)
    cluster = random.integers(0, [60, 150, 900][seed], 600)
    X[5], cluster[5] = X[4], cluster[4]
    X = np.c_[X + 1e3, cluster == cluster[0], X[:, 0] + 10.0 ** -(3 * seed) * np.sin(place)]
    weights = np.where(place % 9 == 1, 0.0, random.random(600))
    y = np.c_[np.where(place == 7, np.nan, y), np.cos(place)]

    def intervals():
        options = {"weights": weights, "missing": "drop", "cov_type": kind}
        return lw.ols(X, y, cluster=cluster, **options).confint()

    with monkeypatch.context() as patch:
        patch.delattr(clusterleverage, "cluster_squares")
        quick = intervals()
    monkeypatch.setattr(clusterleverage, "_FEW_ROWS", 0)
    monkeypatch.setattr(clusterleverage, "_CACHED_CELLS", seed * 2**18)
    assert_allclose(quick, intervals(), rtol=1e-7)
