import exact
import flint
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

import leastwise as lw


@pytest.mark.parametrize("shape", [(200, 8), (20, 60), (80, 3000)])
def test_matches_a_pca_and_a_regression(shape):
    X, y = exact.ordinary(0, *shape)
    pca = PCA(3, svd_solver="full").fit(X)
    fit = lw.pcr(X, y, k=3)
    assert_allclose(
        fit.slopes, LinearRegression().fit(pca.transform(X), y).coef_ @ pca.components_, atol=1e-11
    )
    assert_allclose(fit.components, pca.components_, atol=1e-11)
    assert_allclose(fit.explained_variance, pca.explained_variance_)
    assert_allclose(fit.explained_variance_ratio, pca.explained_variance_ratio_)
    assert_allclose(fit.rss, np.sum(fit.residuals(X, y) ** 2))
    assert fit.df_model == fit.filter_factors.sum() == 3
    assert lw.pcr(X, y, variance=0.9).k == PCA(0.9, svd_solver="full").fit(X).n_components_


def test_offset_changes_nothing():
    X, y = exact.ordinary()
    X = np.round(X * 1000)
    assert_allclose(lw.pcr(X + 1e12, y, k=2).slopes, lw.pcr(X, y, k=2).slopes, rtol=1e-12)


def test_all_components_in_mixed_units_are_least_squares():
    X, y = exact.ordinary()
    X *= [1e-9, 1e9, 1, 1e-3]
    assert_allclose(lw.pcr(X, y, k=4).coef, exact.least_squares(X, y)[0], rtol=1e-11)


def test_update_keeps_k_and_equals_one_fit():
    X, y = exact.ordinary(columns=6)
    assert_allclose(lw.pcr(X[:2], y[:2], k=3).update(X[2:], y[2:]).coef, lw.pcr(X, y, k=3).coef)


def test_tied_components_warn():
    with pytest.warns(lw.FitWarning, match="same variance"):
        assert lw.pcr([[1, 0], [-1, 0], [0, 1], [0, -1]], [1, 2, 3, 5], k=1).digits < 1


def test_real_spectra(dataset):
    meats = dataset("modeldata", "meats")
    X, fat = meats.filter(like="x_"), meats.fat
    folds = np.arange(172) * 10 // 172  # In runs, as some neighbouring spectra are duplicates.
    best, simple = (lw.pcr(X[:172], fat[:172], folds=folds, rule=rule) for rule in ("min", "1se"))
    ridge = lw.ridge(X[:172], fat[:172], folds=folds)
    assert 5 < simple.k < best.k < 60
    peer = make_pipeline(PCA(best.k, svd_solver="full"), LinearRegression())
    held_out = cross_val_predict(peer, X[:172], fat[:172], cv=PredefinedSplit(folds))
    assert_allclose(best.path.scores.min(), np.mean((held_out - fat[:172]) ** 2), rtol=1e-8)
    for fit in (best, simple, ridge):
        assert np.sqrt(np.mean(fit.residuals(X[172:], fat[172:]) ** 2)) < 3 < fat.std() / 4
    coef = exact.least_squares(X[:172].to_numpy(), fat[:172].to_numpy(), alpha=ridge.alpha)[0]
    assert exact.error(ridge.coef, coef, X[:172], fat[:172]) < 1e-12


@pytest.mark.parametrize("seed", [0, 1, 16, 19])
def test_a_chance_dip_among_many_components_does_not_decide(dataset, seed):
    meats = dataset("modeldata", "meats")
    X, fat = meats.filter(like="x_").to_numpy(), meats.fat.to_numpy()
    fit, lowest = (lw.pcr(X[:172], fat[:172], seed=seed, **rule) for rule in ({}, {"rule": "min"}))
    assert fit.k < 30 and np.sqrt(np.mean(fit.residuals(X[172:], fat[172:]) ** 2)) < 2.3
    assert lowest.k == lowest.path.candidates[lowest.path.scores.argmin()]
    assert (lowest.k > 70) == (seed != 1) == ("chance" in " ".join(fit.notes))


def test_a_real_signal_beyond_many_useless_components_is_found():
    random = np.random.default_rng(0)
    X = random.normal(size=(80, 45)) * np.r_[np.full(44, 10.0), 1.0]
    fit = lw.pcr(X, X[:, -1] + 0.1 * random.normal(size=80))
    assert np.count_nonzero(fit.path.scores > 1.25 * fit.path.scores[0]) > 10
    assert fit.k == 45


@pytest.mark.parametrize(
    "options",
    [{"k": 9}, {"k": 0.5}, {"k": 2, "variance": 0.5}, {"variance": 95}, {"k": 2, "rule": "1se"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(lw.InputError):
        lw.pcr(*exact.ordinary(), **options)


@pytest.mark.parametrize("factors", [0, 3])
def test_a_few_of_many_components_equal_the_whole_svd(factors, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 120))
    X += random.normal(size=(900, factors)) @ random.normal(size=(factors, 120))
    y, pca = X @ random.normal(size=120), PCA(5, svd_solver="full").fit(X)
    lw.pcr(X, y, k=5).save(tmp_path / "fit.json")
    slopes = LinearRegression().fit(pca.transform(X), y).coef_ @ pca.components_
    updated = lw.pcr(X[:500], y[:500], k=5).update(X[500:], y[500:])
    for fit in (lw.pcr(X, y, k=5), lw.load(tmp_path / "fit.json"), updated):
        assert_allclose(fit.slopes, slopes, atol=1e-12)
        assert_allclose(fit.explained_variance_ratio, pca.explained_variance_ratio_)
        assert_allclose(fit.singular_values, np.linalg.svdvals(X - X.mean(axis=0)))
        assert_allclose([fit.rank, fit.rss], [121, np.sum(fit.residuals(X, y) ** 2)])


def test_a_huge_common_unit_changes_nothing():
    X, y = exact.ordinary()
    assert_allclose(lw.pcr(X * 1e160, y, k=2).slopes * 1e160, lw.pcr(X, y, k=2).slopes)


def test_folds_never_choose_more_components_than_they_could_test():
    random = np.random.default_rng(7)
    for rows in [*range(11, 40)] * 2:
        X = random.standard_normal((rows, 45)) * np.geomspace(1, 1e-2, 45)
        fit = lw.pcr(X, X.sum(axis=1), folds=5)
        assert fit.k <= rows - rows // 5 - 1  # The rank of the largest training set.


@pytest.mark.parametrize("spread", [1, 1e6])
def test_held_out_errors_of_many_columns_equal_those_of_refits(spread):
    """Large folds are merged as triangles and, if their units allow, scored through RᵀR."""
    random = np.random.default_rng(0)
    X = (random.normal(size=(400, 70)).cumsum(axis=1) + 50) * np.geomspace(1, spread, 70)
    y, folds, counts = random.normal(size=400) + X[:, 0], np.arange(400) % 4, [1, 20, 70]
    errors = np.zeros(3)
    for held in (folds == n for n in range(4)):
        centre, level = X[~held].mean(axis=0), y[~held].mean()
        left, values, right = np.linalg.svd(X[~held] - centre, full_matrices=False)
        steps = (X[held] - centre) @ right.T / values * ((y[~held] - level) @ left)
        missed = level + steps.cumsum(axis=1)[:, np.subtract(counts, 1)] - y[held, None]
        errors += np.square(missed).sum(axis=0) / 400
    assert_allclose(lw.pcr(X, y, k=counts, folds=folds).path.scores, errors, rtol=1e-9)


@pytest.mark.parametrize("k", [2, 4, 7])
def test_a_few_components_of_many_weak_columns(k):
    random = np.random.default_rng(0)
    amounts, peaks = random.random((150, 4)), np.linspace(0, 1, 90) - random.random((4, 1))
    X = amounts @ np.exp(-30 * peaks**2) + 1e-4 * random.normal(size=(150, 90))
    y = amounts[:, 0] + 0.01 * random.normal(size=150)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    wanted = (y - y.mean()) @ left[:, :k] / values[:k] @ right[:k]
    fit = lw.pcr(X, y, k=k)
    assert_allclose(fit.slopes, wanted, atol=1e-9 * abs(wanted).max())
    assert_allclose(fit.singular_values, values, rtol=1e-9)
    assert fit.rank == 91


@pytest.mark.filterwarnings("ignore:Only about")
@pytest.mark.parametrize("seed", range(3))
def test_digits_are_honest_for_a_cut_among_weak_components_of_like_size(seed):
    random = np.random.default_rng(seed)
    strong, weak = random.normal(size=(500, 2)), random.normal(size=(500, 14))
    weak = np.linalg.qr(np.c_[strong, weak]).Q[:, 2:] * np.linspace(1, 0.99, 14)
    X = strong @ random.normal(size=(2, 14)) + 1e-5 * weak
    y = strong[:, 0] + weak.sum(axis=1)
    rows = exact.matrix(X)
    with flint.ctx.workprec(300):
        values, axes = flint.acb_mat(rows.transpose() * rows).eig(right=True, algorithm="approx")
        pulls = flint.acb_mat(rows.transpose() * exact.matrix(y[:, None]))
        parts = axes.solve(pulls, algorithm="approx")
        order = np.argsort([-float(value.real) for value in values]).tolist()
        for k in range(3, 14):
            kept = [[parts[j, 0] / values[j] if j in order[:k] else 0] for j in range(14)]
            slopes = [float(own.real) for own in (axes * flint.acb_mat(kept)).entries()]
            fit = lw.pcr(X, y, k=k, intercept=False)
            assert exact.error(fit.coef, slopes, X, y) < 10**-fit.digits < 1e-3
