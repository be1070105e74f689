import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression

import leastwise as lw
from leastwise.linalg.substitution import gauged, substituted


@pytest.mark.parametrize("transposed", [False, True])
def test_a_constant_column_is_left_out_of_a_solve(transposed):
    random = np.random.default_rng(0)
    factor, used = np.linalg.qr(random.normal(size=(40, 21)), mode="r")[:19], np.arange(19) != 4
    factor[4] = factor[:, 4] = 0.0
    vectors, triangle = random.normal(size=(2, 3, 19)), factor[used][:, :19][:, used]
    wanted, inverse = np.zeros(vectors.shape), np.linalg.inv(triangle)
    wanted[..., used] = vectors[..., used] @ (inverse if transposed else inverse.T)
    assert_allclose(substituted(factor, vectors, transposed), wanted, atol=1e-14)


@pytest.mark.parametrize("seed", range(12))
def test_the_gauge_is_near_the_norm_of_the_inverse(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(200, 70)) if seed % 2 else exact.conditioned(seed, 200, 70, 1e3)[0]
    involved = random.permutation(70)[: (2, 5, 70)[seed % 3]]  # In one more weak direction.
    X[:, involved] -= (1 - 10 ** -random.uniform(0, 4)) * X[:, involved].mean(axis=1)[:, None]
    triangle = np.ascontiguousarray(np.linalg.qr(X * 10 ** random.uniform(-9, 9, 70), mode="r"))
    norms = np.linalg.norm(triangle, axis=0)
    least = np.linalg.svd(triangle / norms, compute_uv=False)[-1]
    assert 0.8 < gauged(triangle, norms).amplification * least < 1.26


@pytest.mark.parametrize("kind", ["constant", "weak", "a copy", "a copy but for rounding"])
def test_a_gauged_factor_gives_the_rank_and_takes_more_rows(kind):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 70)), random.normal(size=400)
    X[:, 9] = 0.1 if kind == "constant" else X[:, 0] + (kind == "weak") * 1e-5 * X[:, 9]
    if kind == "a copy but for rounding":  # An ulp is then a hundredth of the spread.
        X[:, 0] += 1e14
    fit = lw.pls(X[:300], y[:300], k=3)
    assert fit.rank == 70 + (kind == "weak")
    if kind != "a copy but for rounding":
        wanted = PLSRegression(3, scale=False).fit(X, y).coef_[0]
        assert_allclose(fit.update(X[300:], y[300:]).slopes, wanted, atol=1e-13)


@pytest.mark.parametrize("seed", range(6))
def test_a_copy_of_a_pivot_column_is_not_taken_for_a_constant(seed):
    """Deflation leaves nothing of it, so its diagonal entry can be exactly zero."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(400, 4)) @ random.normal(size=(4, 40))
    X += 1e-4 * random.normal(size=X.shape)
    X[:, 0] *= 20
    X[:, -1], y = X[:, 0], X[:, 1] + random.normal(size=400)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    assert_allclose(lw.pcr(X, y, k=3).slopes, (y @ left / values)[:3] @ right[:3], rtol=1e-8)
    fit = lw.pls(X, y, k=3)
    assert fit.rank == 40
    assert_allclose(fit.slopes[-1], fit.slopes[0], rtol=1e-8)
