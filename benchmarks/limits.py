"""How near the calls that miss their targets come to what the machine can do.

The "peer" is the time that a call's unavoidable multiplications would take at the rate of BLAS's
product of two large matrices, on every core. So a ratio of one is the machine's limit.
"""

from functools import partial

import numpy as np

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, SelfTimed, best_time, case

_SIDE = 2000  # Of matrices large enough for BLAS to reach its best rate.


def _at_peak(products):
    square = np.random.default_rng(0).random((_SIDE, _SIDE))
    multiply = partial(np.matmul, square, square, out=np.empty_like(square))
    return lambda: SelfTimed(None, best_time(multiply)[0] * products / _SIDE**3)


def _race(ours, rows, columns):
    """Each call needs a triangle of products for each row, or for each column of wide data."""
    short, long = sorted((rows, columns + 1))
    peers = {"the products at BLAS's peak": _at_peak(long * short * (short + 1) / 2)}
    return Race(ours, peers, lambda _: np.inf)  # The races with real peers check these answers.


@case("limit of pls, 300 x 5000", 0, partial(lw.pls, k=20), 300, 5000)
@case("limit of pls, 1e4 x 600", 0, partial(lw.pls, k=5), 10**4, 600)
@case("limit of pls, 1e4 x 150", 0, partial(lw.pls, k=5), 10**4, 150)
@case("limit of ridge, 1e4 x 600", 0, partial(lw.ridge, alpha=1.0), 10**4, 600)
@case("limit of ols, 1e6 x 100", 0, lw.ols, 10**6, 100)
def fitting(estimator, rows, columns):
    return _race(partial(estimator, *problems.noise(rows, columns)), rows, columns)


@case("limit of diagnose, 1e4 x 600", 0, 600)
@case("limit of diagnose, 1e4 x 150", 0, 150)
def leverages(columns):
    X, y = problems.noise(10**4, columns)
    return _race(partial(lw.ols(X, y).diagnose, X, y), *X.shape)
