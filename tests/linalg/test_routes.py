"""Cases on which a second route to an answer once differed from the first."""

import tracemalloc

import numpy as np
import problems
import pytest
import references
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw
from leastwise.linalg.factor import WideFactor

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")


def assert_exact(fit, X, y, alpha=0, weights=None, standardize=False, within=1e-12):
    problem = problems.Problem(np.asarray(X, float), np.asarray(y, float), weights, None, True, ())
    exact = references.penalised(problem, alpha, standardize)
    assert references.error(fit.coef, exact.coef, problem) <= min(within, 10 ** (1 - fit.digits))


def test_sparse_ridge_with_fewer_rows_than_columns():
    X, y = [[1, 1, 1, 2, 1], [0, 2, 2, 0, 1], [0, 1, 1, 1, 2]], [1, 2, 4]
    assert lw.ridge(sparse.csr_array(X), y, alpha=1).intercept == pytest.approx(70 / 29, rel=1e-14)


@pytest.mark.parametrize("seed", range(20))
def test_sparse_counts_short_of_full_rank(seed):
    random = np.random.default_rng(seed)
    X, y = random.poisson(1, (4, 40)), random.normal(size=4)
    assert_exact(lw.ridge(sparse.csr_array(X), y, alpha=1), X, y, alpha=1)
    X, y = random.normal(size=(5, 12))[random.integers(5, size=60)], random.normal(size=60)
    assert_exact(lw.ols(sparse.csr_array(X), y), X, y)


def _with_twin(gap):
    random = np.random.default_rng(0)
    X = sparse.random_array((20_000, 4_200), density=2e-3, rng=random).tocsc()
    twin = X[:, [0]].copy()
    twin.data *= 1 + gap * random.normal(size=twin.nnz)
    return sparse.hstack([X, twin]).tocsr(), random.normal(size=4_201)


def test_iteration_finds_a_direction_that_its_residual_hides():
    X, slopes = _with_twin(1e-7)
    fit = lw.ols(X, X @ slopes)
    assert_allclose(fit.slopes, slopes, atol=1e-7)
    assert not any("collinear" in note for note in fit.notes)


def test_iteration_shares_a_slope_between_equal_columns():
    X, slopes = _with_twin(0)
    fit = lw.ols(X, X @ slopes)
    slopes[[0, -1]] = slopes[[0, -1]].mean()
    assert_allclose(fit.slopes, slopes, atol=1e-7)
    assert any("collinear" in note for note in fit.notes)


@pytest.mark.parametrize("shape", [(12, 5), (40, 30), (10, 50)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(4))
def test_ridge_with_weights_over_sixteen_decades(shape, convert, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=shape), random.normal(size=shape[0])
    weights = 10 ** random.uniform(-8, 8, shape[0])
    assert_exact(lw.ridge(convert(X), y, weights=weights, alpha=1e-3), X, y, 1e-3, weights)


@pytest.mark.parametrize("alpha", [0, 1])
def test_the_intercept_of_wide_data_far_from_zero(alpha):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12, 50)), random.normal(size=12)
    slopes = lw.ridge(X, y, alpha=alpha).slopes
    X[:, :2] += 1e6 * np.array([slopes[1], -slopes[0]])  # These offsets all but cancel.
    fit = lw.ridge(X, y, alpha=alpha) if alpha else lw.ols(X, y)
    assert_exact(fit, X, y, alpha)


@pytest.mark.parametrize("unit", [2.0**-140, 2.0**140])
def test_wide_data_whose_fourth_powers_are_out_of_range(unit):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12, 50)), random.normal(size=12)
    assert_allclose(lw.ols(unit * X, y).slopes * unit, np.linalg.pinv(X - X.mean(0), 1e-9) @ y)


@pytest.mark.parametrize("span", [20, 70, 140])
def test_digits_allow_for_collinear_columns_of_any_sizes(span):
    random = np.random.default_rng(0)
    X, y = random.integers(-99, 99, (30, 3)).astype(float), random.normal(size=30)
    X = np.c_[X, X[:, 0] + X[:, 1], X[:, 2]] * 2.0 ** (span * np.array([1, 0, -1, 0.5, -1]))
    fit = lw.ridge(X, y, alpha=1)
    assert_exact(fit, X, y, alpha=1, within=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_many_targets_take_memory_in_proportion(convert):
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(200, 5)), random.normal(size=(200, 5_000))
    lw.ols(convert(X), Y[:, :2])
    tracemalloc.start()
    fit = lw.ols(convert(X), Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * Y.nbytes
    assert_allclose(fit.coef, np.linalg.lstsq(np.c_[np.ones(200), X], Y)[0], atol=1e-13)


@pytest.mark.parametrize("seed", range(8))
def test_smooth_wide_rows_give_the_same_by_cholesky_twice_as_by_qr(seed, monkeypatch):
    random = np.random.default_rng(seed)
    rows = int(random.integers(6, 25))
    X = random.normal(size=(rows, 3)) @ random.normal(size=(3, 40)) + random.normal(size=40)
    X += 10 ** random.uniform(-4.7, -3) * random.normal(size=X.shape)
    y, common = random.normal(size=rows), {"weights": random.uniform(0.5, 2, rows)}
    common["intercept"], scaled = seed % 2 > 0, {"standardize": seed % 4 > 1}

    def fits():
        return (
            lw.pcr(X, y, k=rows - 2, **common, **scaled),
            lw.bayes(X, y, **common),
            lw.ridge(X, y, alpha=[1e-12, 1e-6, 1], **common, **scaled),
        )

    quick = fits()
    monkeypatch.setattr(WideFactor, "row_spaces", lambda factor: ())
    sure = fits()
    assert quick[0].digits != sure[0].digits
    for found, wanted in zip(quick, sure, strict=True):
        within = min(10 ** (1 - found.digits), 1e-8) * abs(wanted.coef).max()
        assert_allclose(found.coef, wanted.coef, rtol=0, atol=within)
        assert found.rank == wanted.rank
    assert_allclose(quick[0].components, sure[0].components, atol=1e-7)
    assert_allclose(quick[1].se, sure[1].se, rtol=1e-7)
    assert_allclose(quick[2].path.scores, sure[2].path.scores, rtol=1e-7)
