"""How near the calls that miss their targets come to what the machine can do.

The "peer" is the work that a call cannot avoid, so a ratio of one is the machine's limit. Most often
that is its multiplications, at the rate of BLAS's product of two large matrices on every core.
"""

import math
import subprocess
import sys
from functools import partial

import numpy as np

import leastwise as lw
from benchmarks import files, lasso, latent, problems
from benchmarks.harness import Race, SelfTimed, best_time, case
from benchmarks.sweep import inputs

_SIDE = 2000  # Of matrices large enough for BLAS to reach its best rate.
# With the settings that the command uses to load them.
_IMPORTS = """
import gc, os
gc.disable()
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
import numba, scipy.linalg, scipy.special
os._exit(0)
"""


def _best(function):
    return lambda: SelfTimed(None, best_time(function)[0])


def _beside(ours, peers):
    """Each limit is a best time, so ours is one too. The races with real peers check our answers."""
    return Race(_best(ours), peers, lambda _: np.inf)


def _at_peak(products):
    square = np.random.default_rng(0).random((_SIDE, _SIDE))
    multiply = partial(np.matmul, square, square, out=np.empty_like(square))
    return lambda: SelfTimed(None, best_time(multiply)[0] * products / _SIDE**3)


def _race(ours, rows, columns, factors=True):
    """Each call needs a triangle of products for each row, or for each column of wide data. A fit
    also factors their sum, which alone shows its rank and whether squaring has cost it digits."""
    short, long = sorted((rows, columns + 1))
    products = long * short * (short + 1) / 2 + (short**3 / 6 if factors else 0)
    peers = {"the products at BLAS's peak": _at_peak(products)}
    return _beside(ours, peers)


@case("limit of pls, 300 x 5000", 0, partial(lw.pls, k=20), 300, 5000)
@case("limit of pls, 2e5 x 100", 0, partial(lw.pls, k=20), 2 * 10**5, 100)
@case("limit of pls, 2e4 x 1000", 0, partial(lw.pls, k=20), 20_000, 1000)
@case("limit of pls, 1e4 x 600", 0, partial(lw.pls, k=5), 10**4, 600)
@case("limit of pls, 1e4 x 150", 0, partial(lw.pls, k=5), 10**4, 150)
@case("limit of ridge, 1000 x 20000", 0, partial(lw.ridge, alpha=10.0), 1000, 20_000)
@case("limit of ridge, 1e4 x 600", 0, partial(lw.ridge, alpha=1.0), 10**4, 600)
@case("limit of ols, 5e4 x 1000", 0, lw.ols, 50_000, 1000)
@case("limit of ols, 1e6 x 100", 0, lw.ols, 10**6, 100)
def fitting(estimator, rows, columns):
    """A few components of PLS could do without the triangle. Its rank, `update` and the limits of
    its distances could not, and they cannot wait, as a fit keeps no rows."""
    return _race(partial(estimator, *problems.noise(rows, columns)), rows, columns)


@case("limit of pls, smooth spectra 1e4 x 600", 0, 10**4, 600)
def of_spectra(rows, columns):
    """These need the same triangle, once their strong directions have been taken out."""
    return _race(partial(lw.pls, *latent.spectra(rows, columns), k=8), rows, columns)


@case("limit of ols, 1e7 x 10", 0)
def reading():
    """With few columns the products are few, but every value must still come from memory."""
    X, y = problems.noise(10**7, 10)
    peers = {"the bare reading by BLAS": _best(lambda: [own @ own for own in (X.ravel(), y)])}
    return _beside(partial(lw.ols, X, y), peers)


@case("limit of the lasso, 2e4 x 1000", 0, 20_000, 1000, 100)
def paths(rows, columns, count):
    """Nearly every slope is freed, so each path factors XᵀX, checks every α, and is scored there."""
    X, y = lasso.problem(rows, columns, 0.0)
    alphas = np.abs((y - y.mean()) @ X).max() / rows * np.geomspace(1, 1e-3, count)
    each_path = columns**3 / 6 + count * columns**2
    products = rows * columns**2 / 2 + (1 + lasso.FOLDS) * each_path
    ours = partial(lw.lasso, X, y, alpha=alphas, folds=np.arange(rows) % lasso.FOLDS)
    return _beside(ours, {"the products at BLAS's peak": _at_peak(products)})


@case("limit of diagnose, 1e4 x 600", 0, 600)
@case("limit of diagnose, 1e4 x 150", 0, 150)
def leverages(columns):
    X, y = problems.noise(10**4, columns)
    return _race(partial(lw.ols(X, y).diagnose, X, y), *X.shape, factors=False)


@case("limit of predict, independent 1e4 x 150, 300 targets", 0, 150, 300, False)
@case("limit of predict, 1e4 x 600, 100 targets", 0, 600, 100)
@case("limit of predict, 1e4 x 150, 300 targets", 0, 150, 300)
@case("limit of predict, 1e4 x 33, 30 targets", 0, 33, 30)
def compensating(columns, targets, correlated=True):
    """A product takes three multiplications: one for the sum, one for what rounding took from that,
    and one for the coefficient's own low part, unless the fit needed no refinement and has none. A
    plain sum is off by several roundings of its terms, which costs most results their last place,
    and a bound excuses hardly any of them. The additions go to other units."""
    X, random = inputs.problem(10**4, columns, correlated)[0], np.random.default_rng(1)
    fit = lw.ols(X, random.standard_normal((len(X), targets)))
    each = 3 if fit.solution.plane.terms[1, :, 1:].any() else 2
    peers = {"the products at BLAS's peak": _at_peak(each * X.size * targets)}
    return _beside(partial(fit.predict, X), peers)


@case("limit of the mean's interval, 1e4 x 100 in 12 clusters", 0, 100, 12)
@case("limit of the mean's interval, 1e4 x 45 in 200 clusters", 0, 45, 200)
@case("limit of the mean's interval, 1e4 x 33 in 50 clusters", 0, 33, 50)
def own_degrees(columns, clusters):
    """A row's degrees of freedom need a quartic in its terms. That takes a product for each of its
    coefficients, or else a matrix for each cluster and the products among their results. With the
    same degrees for every row, intervals far from the data would cover too seldom."""
    (X, y), terms = problems.noise(10**4, columns), columns + 1
    fit = lw.ols(X, y, cluster=np.arange(len(y)) % clusters)
    by_clusters = clusters * terms * (terms + min(clusters, terms) / 2)
    products = len(y) * (min(math.comb(terms + 3, 4), by_clusters) + 2 * terms**2)
    peers = {"the products at BLAS's peak": _at_peak(products)}
    return _beside(partial(fit.interval, X, "confidence"), peers)


@case("limit of a Parquet file, 2e6 x 20", 0, 2 * 10**6, 20, False)
@case("limit of a Parquet file, 1e6 x 7", 0, 10**6, 7, False)
@case("limit of a Parquet file, 2e5 x 3", 0, 2 * 10**5, 3, False)
@case("limit of a Parquet file, 1e4 x 150", 0, 10**4, 150, False)
@case("limit of a Parquet file, 1e4 x 7, by pandas", 0, 10**4, 7, True)
def decoding(rows, columns, by_pandas):
    """Every value must be decompressed, whoever fits it, and that keeps both cores busy."""
    import polars as pl

    path = files.written(*problems.noise(rows, columns), "parquet", by_pandas)
    multiply = _at_peak(rows * (columns + 1) * (columns + 2) / 2)

    def least():
        return SelfTimed(None, best_time(partial(pl.read_parquet, path))[0] + multiply().seconds)

    peers = {"the bare read by Polars, and the products at BLAS's peak": least}
    return _beside(partial(lw.ols, "y ~ .", path), peers)


@case("limit of the command, 40 MB of CSV", 0, 2 * 10**5)
@case("limit of the command, a small CSV", 0, 100)
def starting(rows):
    """The kernels need Numba, the factors LAPACK, and the p-values SciPy's special functions."""
    path = files.written(*(own.round(6) for own in problems.noise(rows, 20)), "csv")
    peers = {"the bare imports": partial(subprocess.check_output, [sys.executable, "-c", _IMPORTS])}
    ours = partial(subprocess.check_output, [files.COMMAND, "ols", "y ~ .", path])
    return Race(ours, peers, lambda _: np.inf)
