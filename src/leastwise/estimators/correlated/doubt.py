"""Errors that allow for ρ being estimated.

The textbook's take ρ for known. In a short series it is both noisy and too low, and their intervals
are then far too narrow. Here ρ has the restricted likelihood, which is free of that bias, times Jeffreys's
prior 1/√(1 - ρ²). Each ρ gives a plane and its covariance, and along each axis of that mixture the
error is the one whose 95% interval holds 95% of it. In a long series this is the textbook's.
"""

import math

import numpy as np
from scipy import special

from leastwise.estimators.correlated.autoregression import Products
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel

_NODES, _FEWEST_USED, _MOST_ZOOMS = 48, 16, 20
_NEGLIGIBLE, _UNLIKELY = 12.0, 2.0  # How far the logarithm of a density is below its peak.
_TAIL = 0.025
_NORMAL_REACH = -float(special.ndtri(_TAIL))
_MOST_STEPS, _CONVERGED = 100, 1e-12


def _log_densities(products: Products, rhos: Floats, df: int) -> Floats:
    logs = np.log(np.linalg.cholesky(products.at(rhos)).diagonal(axis1=1, axis2=2))
    return -products.log_determinant(rhos) / 2 - logs[:, :-1].sum(axis=1) - df * logs[:, -1]


def _posterior(products: Products, df: int) -> tuple[Floats, Floats]:
    """Some ρ and their shares. They are even in arcsin ρ, where the prior is flat, over the range
    that has any weight."""
    low, high = -math.pi / 2, math.pi / 2
    for _ in range(_MOST_ZOOMS):
        step = (high - low) / _NODES
        rhos = np.sin(low + step * np.arange(0.5, _NODES))
        logs = _log_densities(products, rhos, df)
        used = np.flatnonzero(logs > logs.max() - _NEGLIGIBLE)
        likely = np.flatnonzero(logs > logs.max() - _UNLIKELY)
        if rhos[likely[0]] < 0 < rhos[likely[-1]] and (np.diff(likely) > 1).any():
            low = 0.0  # Gaps of even length cannot tell ρ from -ρ, which is far rarer.
        elif used[-1] - used[0] >= _FEWEST_USED:
            break
        else:
            low, high = low + step * max(used[0] - 1, 0), low + step * min(used[-1] + 2, _NODES)
    shares = np.exp(logs[used] - logs.max())
    return rhos[used], shares / shares.sum()


def mean_rho(products: Products, df: int) -> float:
    """The mean of ρ's posterior, which learns from rows any number of steps apart."""
    rhos, shares = _posterior(products, df)
    # Over long gaps all small ρ look alike, and they can draw the mean away from the peak.
    if np.interp(shares @ rhos, rhos, shares) < (least := shares.max() * math.exp(-_UNLIKELY)):
        shares = shares * (shares > least)
    return float(shares @ rhos / shares.sum())


@kernel
def _write_deviations(variances: Floats, shares: Floats, out: Floats) -> None:
    """For each column, the deviation of the normal that has the same 95% interval as the mixture.
    The end of that interval is found by Newton's method in its logarithm."""
    for j in range(out.shape[0]):
        logarithm = 0.0
        for n in range(shares.shape[0]):
            logarithm += shares[n] * math.log(variances[n, j]) / 2
        reach = _NORMAL_REACH * math.exp(logarithm)
        for _ in range(_MOST_STEPS):
            tail = slope = 0.0
            for n in range(shares.shape[0]):
                z = reach / math.sqrt(variances[n, j])
                tail += shares[n] * math.erfc(z / math.sqrt(2)) / 2
                slope += shares[n] * z * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            step = min(max((tail - _TAIL) / slope, -0.5), 0.5)
            reach *= math.exp(step)
            if abs(step) < _CONVERGED:
                break
        out[j] = reach / _NORMAL_REACH


def adjusted_covariance(products: Products, rho: float, triangle: Floats, df: int) -> Floats:
    """Of `triangle @ point`, as a multiple of the textbook's, which is the identity."""
    rhos, shares = _posterior(products, df)
    grams = products.at(np.append(rhos, rho))
    inverses, crossed = np.linalg.inv(grams[:, :-1, :-1]), grams[:, :-1, -1]
    points = np.matvec(inverses, crossed)
    noises = (grams[:, -1, -1] - np.vecdot(points, crossed)) / df
    points = points @ triangle.T
    covariances = noises[:, None, None] * (triangle @ inverses @ triangle.T)
    points, own, covariances, textbook = points[:-1], points[-1], covariances[:-1], covariances[-1]
    _, axes = np.linalg.eigh(np.einsum("n,nij->ij", shares, covariances))
    variances = ((covariances @ axes) * axes).sum(axis=1)
    _write_deviations(variances, shares, deviations := np.empty(len(axes)))
    root = axes * deviations
    shifts = (points - own) * np.sqrt(shares)[:, None]
    return (root @ root.T + shifts.T @ shifts) / textbook.diagonal().mean()
