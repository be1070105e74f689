"""Correlated noise against statsmodels. Each contender also works out its standard errors."""

import numpy as np
import statsmodels.api as sm
from scipy import linalg, signal

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case

_RHO = 0.6


def _problem(rows, columns):
    X, _ = problems.noise(rows, columns)
    noise = signal.lfilter([1], [1, -_RHO], np.random.default_rng(1).standard_normal(rows))
    return X, X.sum(axis=1) + noise, np.c_[np.ones(rows), X]


def _ours(X, y, **options):
    fit = lw.ols(X, y, **options)
    return (fit.coef, fit.se)[0]


def _theirs(fit):
    return (fit.params, fit.bse)[0]


@case("AR(1) noise, 1e5 x 2", 1, 10**5, 2)
@case("AR(1) noise, 1e4 x 33", 1, 10**4, 33)
@case("AR(1) noise, 1e4 x 7", 1, 10**4, 7)
@case("AR(1) noise, 1e4 x 1", 1, 10**4, 1)
def autoregressive(rows, columns):
    """GLSAR drops the first row and stops after three rounds, so few of its digits are the same."""
    X, y, design = _problem(rows, columns)
    rho, whole = lw.ols(X, y, ar=1).rho, np.c_[design, y]
    white = np.vstack([np.sqrt(1 - rho**2) * whole[0], whole[1:] - rho * whole[:-1]])
    check = against(np.linalg.lstsq(white[:, :-1], white[:, -1])[0])
    peers = {"statsmodels": lambda: _theirs(sm.GLSAR(y, design, rho=1).iterative_fit())}
    return Race(lambda: _ours(X, y, ar=1), peers, check, needed_of_peers=2)


@case("known covariance of the noise, 2000 x 7", 1, 2000, 7)
@case("known covariance of the noise, 900 x 30", 1, 900, 30)
def known(rows, columns):
    X, y, design = _problem(rows, columns)
    covariance = linalg.toeplitz(_RHO ** np.arange(len(y))) + 0.1
    peers = {"statsmodels": lambda: _theirs(sm.GLS(y, design, sigma=covariance).fit())}
    check = against(peers["statsmodels"]())
    return Race(lambda: _ours(X, y, noise_cov=covariance), peers, check)
