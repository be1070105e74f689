"""Placing new samples among components, and showing hundreds of ordered coefficients."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA

import leastwise as lw
from leastwise.results.ordered import ordered_predictors


def mixture(seed, rows, channels):
    """Spectra of three overlapping bands, and the amount of the first."""
    random = np.random.default_rng(seed)
    bands = np.exp(-(((np.linspace(0, 1, channels) - np.c_[[0.2, 0.5, 0.8]]) / 0.12) ** 2))
    amounts = random.normal(size=(rows, 3))
    X = amounts @ bands + 0.02 * random.normal(size=(rows, channels))
    return X, amounts[:, 0] + 0.05 * random.normal(size=rows)


X, Y = mixture(0, 130, 80)
WAVELENGTHS = 1100 + 2.5 * np.arange(80)
SPECTRA = pd.DataFrame(X, columns=[f"{n:g}" for n in WAVELENGTHS]).assign(fat=Y)


@pytest.mark.parametrize("rows", [40, 100])
@pytest.mark.parametrize("call", [lw.pcr, lw.pls])
def test_scores_and_distances_follow_their_definitions(call, rows):
    fit, new = call(X[:rows] + 1e6, Y[:rows], k=3), X[100:] + 1e6
    peer = PCA(3, svd_solver="full") if call is lw.pcr else PLSRegression(3, scale=False)
    scores = peer.fit(X[:rows], Y[:rows]).transform(X[100:])
    assert_allclose(fit.scores(new), scores, atol=1e-7)
    found = fit.distances(new, level=0.99)
    spreads = peer.transform(X[:rows]).std(axis=0, ddof=1)
    assert_allclose(found.t2, np.square(scores / spreads).sum(axis=1), rtol=1e-6)
    missed = X[100:] - peer.inverse_transform(scores)
    assert_allclose(found.q, np.square(missed).sum(axis=1), rtol=1e-6)
    textbook = 3 * (rows**2 - 1) / (rows * (rows - 3)) * stats.f.ppf(0.99, 3, rows - 3)
    assert_allclose(found.t2_limit, textbook)


@pytest.mark.parametrize("call", [lw.pcr, lw.pls])
@pytest.mark.parametrize(("rows", "channels", "k"), [(60, 100, 3), (200, 30, 12)])
def test_the_limits_hold_for_new_samples(call, rows, channels, k):
    shares = []
    for seed in range(8):
        X, y = mixture(seed, rows + 500, channels)
        found = call(X[:rows], y[:rows], k=k).distances(X[rows:])
        shares.append([(found.t2 <= found.t2_limit).mean(), (found.q <= found.q_limit).mean()])
    t2, q = np.mean(shares, axis=0)
    assert t2 > 0.92 and 0.92 < q < 0.985


def test_a_foreign_band_passes_the_limit_of_q_and_a_strong_sample_that_of_t2():
    fit = lw.pls(X[:100], Y[:100], k=3)
    found = fit.distances(np.array([0.2 * (np.arange(80) < 6), 6 * X[np.abs(Y).argmax()]]))
    assert found.q[0] > found.q_limit[0] and found.t2[0] < found.t2_limit[0]
    assert found.t2[1] > found.t2_limit[1]


def test_gaps_containers_counts_and_units():
    fit = lw.pls("fat ~ .", SPECTRA, k=3, standardize=True)
    new = SPECTRA.iloc[5:9, ::-1].copy()
    new.iloc[1, 4] = np.nan
    found = fit.distances(new)
    assert found.index.tolist() == [5, 6, 7, 8] and found.t2.isna().tolist() == [0, 1, 0, 0]
    arrays = lw.pls(X * 1e9, Y, k=3, standardize=True)
    assert_allclose(arrays.distances(X[5:6] * 1e9), found[:1], rtol=1e-8)
    assert_allclose(arrays.scores(da.from_array(X * 1e9, (50, 80))).compute(), fit.scores(SPECTRA))
    counts = np.arange(130) % 3 + 1
    counted = lw.pcr(X, Y, k=3, counts=counts)
    repeated = lw.pcr(X.repeat(counts, axis=0), Y.repeat(counts), k=3)
    assert_allclose(counted.distances(X), repeated.distances(X), rtol=1e-8)
    with pytest.raises(lw.InputError, match="For 90%"):
        fit.distances(new, level=95)


def test_q_has_no_limit_without_residuals_and_rounding_is_no_misfit():
    assert np.isnan(lw.pcr(X[:5], Y[:5], k=4).distance_limits()[1])
    found = lw.pls(X[:, :3], Y, k=3).distances(X[:, :3])
    assert (found.q <= found.q_limit).all()


@pytest.mark.parametrize("pattern", ["{:g}", "nm{:g}", "NIR.{:g} nm", "{:g} cm-1", "x_{:06.1f}"])
def test_names_give_the_positions(pattern):
    data = pd.DataFrame(X, columns=[pattern.format(n) for n in WAVELENGTHS[::-1]])
    fit = lw.ridge("y ~ .", data.assign(y=Y, heat=Y**2), alpha=1)
    assert_allclose(ordered_predictors(fit.encoder.schema).positions, WAVELENGTHS[::-1])


def test_levels_and_unordered_names_are_no_curve():
    shuffled = SPECTRA.sample(frac=1, axis=1, random_state=0)
    assert ordered_predictors(lw.ols("fat ~ .", shuffled).encoder.schema) is None
    assert "g[T.50]" in repr(lw.ols("y ~ g", {"y": Y, "g": pd.Categorical(np.arange(130) % 70)}))


@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.pls])
def test_ordered_coefficients_are_a_curve_and_not_a_list(call):
    fit = call("fat ~ .", SPECTRA.assign(heat=np.cos(Y)))
    assert len(repr(fit).splitlines()) < 30 and "heat" in repr(fit)
    assert "Not shown: 72 terms" in repr(fit) and len(fit.table()) == 82
    curve = fit.plot(kind="coefficients").axes[0].lines[0]
    assert_allclose(curve.get_data(), [WAVELENGTHS, fit.slopes[:80]])


def test_a_sparse_run_lists_the_terms_that_were_kept():
    fit = lw.lasso(X, Y, alpha=0.05)
    listed = {line.split()[0] for line in repr(fit).splitlines() if line}
    assert {name for name in fit.names if fit[name]} == listed & set(fit.names)


@pytest.mark.parametrize(("call", "k"), [(lw.pls, 3), (lw.pcr, 1)])
def test_plots_of_samples_need_no_response(call, k):
    fit, new = call("fat ~ .", SPECTRA, k=k), SPECTRA.drop(columns="fat")[:20].copy()
    new.iloc[7] += 40
    ax = fit.plot(new, kind="distances", outliers=1).axes[0]
    assert_allclose(ax.collections[0].get_offsets(), fit.distances(new)[["t2", "q"]])
    assert [text.get_text() for text in ax.texts] == ["7"]
    points = fit.plot(new, kind="scores").axes[0].collections[-1].get_offsets()
    assert_allclose(points[:, -1], fit.scores(new)[:, min(k, 2) - 1])
    assert_allclose(fit.plot().axes[1].lines[0].get_ydata(), fit.loadings[0])
