from itertools import pairwise

import exact
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("lags", [0, 1, 4, 30, 150])
@pytest.mark.parametrize("most", [2, 4, 40])
def test_hac_with_counts_is_that_of_repeated_rows(most, lags):
    X, y = exact.ordinary(1, 400, 3)
    counts = np.random.default_rng(most).integers(0, most, 400)
    peer = sm.OLS(y.repeat(counts), sm.add_constant(X.repeat(counts, 0))).fit(
        cov_type="HAC", cov_kwds={"maxlags": lags}
    )
    assert_allclose(lw.ols(X, y, counts=counts, cov_type="hac", lags=lags).se, peer.bse, rtol=1e-10)


def shared_windows(first, second, window):
    """Σ max(window - |s - t|, 0) over s and t in two ranges, in exact integers."""

    def summed_twice(gap):
        # The triangle is a second difference of ramps, and a ramp summed twice is a cubic.
        ramps = (max(gap + shift, 0) for shift in (window, 0, -window))
        high, middle, low = ((n**3 - n) // 6 for n in ramps)
        return high - 2 * middle + low

    return sum(
        (-1) ** (i + j + 1) * summed_twice(s - t)
        for i, s in enumerate(first)
        for j, t in enumerate(second)
    )


@pytest.mark.parametrize("lags", [3, 10**6, 3 * 10**12])
def test_hac_takes_counts_and_lags_too_large_to_expand(lags):
    X, y = exact.ordinary(2, 30, 2)
    counts = np.random.default_rng(0).integers(1, 10**12, 30)
    counts[::4] = 1
    fit = lw.ols(X, y, counts=counts, cov_type="hac", lags=lags)
    ranges = list(pairwise([0, *np.cumsum(counts).tolist()]))
    kernel = np.array(
        [[shared_windows(a, b, lags + 1) / (lags + 1) for a in ranges] for b in ranges]
    )
    design = sm.add_constant(X)
    pulls = np.linalg.solve(design.T * counts @ design, design.T * (y - design @ fit.coef))
    assert_allclose(fit.se, np.sqrt(np.diag(pulls @ kernel @ pulls.T)), rtol=1e-9)


@pytest.mark.parametrize("lone", [False, True])
def test_among_many_terms_one_whose_scores_vanish_is_noted(lone):
    random, cluster = np.random.default_rng(0), np.arange(1200) % 150
    X, y = random.normal(size=(1200, 110)), random.normal(size=1200)
    X[:, 0] *= cluster == 0 if lone else 1
    X[cluster == 0, 1:] = 0.0
    fit = lw.ols(X, y, cluster=cluster, cov_type="cr1", intercept=False)
    assert np.isnan(fit.se).tolist() == [lone] + [False] * 109
    assert any("single cluster" in note for note in fit.notes) == lone


@pytest.mark.parametrize("errors", ["cov_type", "cluster"])
def test_hundreds_of_targets_with_effects_have_the_errors_of_the_dummy_regression(errors):
    random, firm = np.random.default_rng(0), np.arange(5000) % 20
    X, Y = random.normal(size=(5000, 2)), random.normal(size=(5000, 450)) + firm[:, None]
    options = {"cov_type": "hc3"} if errors == "cov_type" else {"cov_type": "cr1", "cluster": firm}
    fit, design = lw.ols(X, Y, absorb=firm, **options), np.c_[X, np.eye(20)[firm]]
    for t in (0, 449):
        model = sm.OLS(Y[:, t], design)
        if errors == "cov_type":
            peer, factor = model.fit(cov_type="hc3"), 1.0
        else:  # Nested levels cost no degrees of freedom.
            peer, factor = model.fit(cov_type="cluster", cov_kwds={"groups": firm}), 4978 / 4997
        assert_allclose(fit.se[-2:, t], peer.bse[:2] * factor**0.5, rtol=1e-9)
        assert_allclose(fit.predict(X, absorb=firm)[:, t], peer.fittedvalues, atol=1e-10)


@pytest.mark.parametrize("kind", ["hc0", "hc3", "cr1"])
@pytest.mark.parametrize("intercept", [True, False])
def test_errors_of_many_targets_are_those_of_each(kind, intercept):
    random = np.random.default_rng(0)
    X, weights = 3 + random.normal(size=(1300, 3)), random.integers(0, 5, 1300)
    Y = random.normal(size=(1300, 6)) * np.exp(X[:, :1] - 3) * 10.0 ** np.arange(6)
    X[7, 1] = Y[9, 2] = np.nan
    groups = np.arange(1300) % 60 if kind == "cr1" else None
    options = {"cov_type": kind, "cluster": groups, "intercept": intercept, "missing": "drop"}
    fit = lw.ols(X, Y, weights=weights, **options)
    used = np.isfinite(X + Y[:, 2:3]).all(axis=1) & (weights > 0)
    design = sm.add_constant(X[used]) if intercept else X[used]
    theirs = (kind, None) if groups is None else ("cluster", {"groups": groups[used]})
    for t in range(6):
        peer = sm.WLS(Y[used, t], design, weights[used]).fit("pinv", *theirs)
        assert_allclose(fit.cov[..., t], peer.cov_params(), rtol=1e-9)
