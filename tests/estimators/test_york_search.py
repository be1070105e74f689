import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import leastwise as lw
from leastwise.data.sources import MemorySource

DECADES = [(-1.5, 0.5), (-1.5, 0.5), (-1, 0), (-3, 1), (-2, 0), (-0.5, 0.5)]


def problem(seed, rows=None):
    """[X y], its errors and whether to fit an intercept: pure noise, a true plane, or a wrong model."""
    random = np.random.default_rng(seed)
    count, intercept = int(random.integers(2, 6)), bool(random.random() < 0.7)
    rows = rows or count + 2 + int(10 ** random.uniform(0, 1.9))
    sizes = 10 ** random.uniform(*DECADES[random.integers(6)], (rows, count + 1))
    if random.random() < 0.3:
        sizes[:, random.choice(count + 1, random.integers(1, count), replace=False)] = 0
    Z, kind = random.normal(size=sizes.shape), random.integers(3)
    if kind:
        Z[:, -1] = Z[:, :-1] @ random.normal(size=count) + intercept
    if kind == 1:
        Z += sizes * random.normal(size=Z.shape)
    if kind == 2:
        Z[:, -1] += random.normal(size=rows) * 10 ** random.uniform(-1.5, 0)
    return Z, sizes, intercept


def fit_of(Z, sizes, intercept):
    return lw.tls(
        Z[:, :-1], Z[:, -1], sigma_x=sizes[:, :-1], sigma_y=sizes[:, -1], intercept=intercept
    )


def lowest_by_minpack(Z, sizes, intercept, starts):
    """The least sum from many starts: half at random, and half the best of many more."""
    if intercept:
        Z, sizes = np.c_[np.ones(len(Z)), Z], np.c_[np.zeros(len(Z)), sizes]
    random, variances, shape = np.random.default_rng(0), sizes**2, (50 * starts, Z.shape[1])
    planes = random.normal(size=shape) * 10 ** random.uniform(-1.5, 0, shape)
    order = ((planes @ Z.T) ** 2 / (planes**2 @ variances.T)).sum(axis=1).argsort()

    def distances(plane):
        return np.append(Z @ plane / np.sqrt(variances @ plane**2), plane @ plane - 1)

    def jacobian(plane):
        v = (variances @ plane**2)[:, None]
        return np.vstack([(Z - (Z @ plane)[:, None] * variances * plane / v) / v**0.5, 2 * plane])

    found = (
        optimize.leastsq(distances, start, Dfun=jacobian, ftol=1e-12, full_output=True)[0]
        for start in np.vstack([planes[: starts // 2], planes[order[: starts // 2]]])
    )
    return min((distances(plane)[:-1] ** 2).sum() for plane in found)


# The first ten each have a local minimum that catches a descent from the fit with typical errors.
@pytest.mark.parametrize("seed", [6, 11, 45, 59, 61, 62, 64, 71, 86, 117, *range(20, 40)])
def test_many_starts_find_no_lower_sum(seed):
    Z, sizes, intercept = problem(seed)
    lowest = lowest_by_minpack(Z, sizes, intercept, 30)
    assert fit_of(Z, sizes, intercept).chi2 <= lowest * (1 + 1e-9)


@pytest.mark.parametrize("seed", [6, 11, 45, 59])
def test_a_sample_leads_to_the_lowest_minimum_of_all_the_rows(seed):
    Z, sizes, intercept = problem(seed)
    repeated = fit_of(np.tile(Z, (300, 1)), np.tile(sizes, (300, 1)), intercept)
    assert_allclose(repeated.coef, fit_of(Z, sizes, intercept).coef, rtol=1e-8)


def test_mirrored_minima_are_not_unique():
    Z, sizes, intercept = problem(11)
    mirrored = np.vstack([Z, Z * np.r_[-1, np.ones(Z.shape[1] - 1)]])
    with pytest.raises(lw.InputError, match="not unique"):
        fit_of(mirrored, np.vstack([sizes, sizes]), intercept)


@pytest.mark.parametrize(("size", "most"), [(0.1, 7), (1.0, 11)])
def test_large_data_with_one_minimum_takes_one_descent(monkeypatch, size, most):
    random, passes, run = np.random.default_rng(0), [], MemorySource.run
    X, sizes = random.normal(size=(20_000, 3)), size * random.uniform(0.5, 1.5, (20_000, 4))
    Z = random.normal(np.c_[X, X @ [1, 2, 3]], sizes)
    monkeypatch.setattr(MemorySource, "run", lambda self, task: passes.append(1) or run(self, task))
    assert_allclose(fit_of(Z, sizes, True).slopes, [1, 2, 3], atol=0.2 * size)
    assert 3 < len(passes) <= most
