"""Errors that allow for ρ being estimated.

The textbook's take ρ for known. In a short series it is both noisy and too low, and their intervals
are then far too narrow. Here ρ has the restricted likelihood, which is free of that bias, times Jeffreys's
prior 1/√(1 - ρ²). Each ρ gives a plane and its covariance, and along each axis of that mixture the
error is the one whose 95% interval holds 95% of it. In a long series this is the textbook's.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.estimators.correlated.autoregression import Products
from leastwise.kernels.arrays import Floats

_NODES, _FEWEST_USED, _MOST_ZOOMS = 48, 16, 20
_NEGLIGIBLE = 12.0  # In the logarithm of a density.
_TAIL = 0.025
_MOST_STEPS, _CONVERGED = 100, 1e-12


class _Nodes(NamedTuple):
    rhos: Floats
    shares: Floats


def _log_density(products: Products, rho: float, df: int) -> float:
    logs = np.log(np.linalg.cholesky(products.at(rho)).diagonal())
    spread = products.pairs @ np.log1p(-(rho ** (2 * products.gaps)))
    return -spread / 2 - logs[:-1].sum() - df * logs[-1]


def _posterior(products: Products, df: int) -> _Nodes:
    """Even in arcsin ρ, where the prior is flat, over the range that has any weight."""
    low, high = -math.pi / 2, math.pi / 2
    for _ in range(_MOST_ZOOMS):
        edges = np.linspace(low, high, _NODES + 1)
        rhos = np.sin((edges[1:] + edges[:-1]) / 2)
        logs = np.array([_log_density(products, rho, df) for rho in rhos])
        used = np.flatnonzero(logs > logs.max() - _NEGLIGIBLE)
        if used[-1] - used[0] >= _FEWEST_USED:
            break
        low, high = edges[max(used[0] - 1, 0)], edges[min(used[-1] + 2, _NODES)]
    return _Nodes(rhos[used], special.softmax(logs[used]))


def _equivalent_deviations(deviations: Floats, shares: Floats) -> Floats:
    """For each column, the deviation of the normal that has the same 95% interval as their mixture."""
    normal = -special.ndtri(_TAIL)
    reach = normal * np.exp(shares @ np.log(deviations))
    for _ in range(_MOST_STEPS):
        z = reach / deviations
        slope = shares @ (z * np.exp(-z * z / 2)) / math.sqrt(2 * math.pi)
        step = np.clip((shares @ special.ndtr(-z) - _TAIL) / slope, -0.5, 0.5)
        reach *= np.exp(step)
        if np.abs(step).max() < _CONVERGED:
            break
    return reach / normal


def adjusted_covariance(products: Products, rho: float, triangle: Floats, df: int) -> Floats:
    """Of `triangle @ point`, as a multiple of the textbook's, which is the identity."""

    def fit(rho: float) -> tuple[Floats, Floats]:
        gram = products.at(rho)
        inverse = np.linalg.inv(gram[:-1, :-1])
        point = inverse @ gram[:-1, -1]
        variance = (gram[-1, -1] - point @ gram[:-1, -1]) / df
        return triangle @ point, variance * triangle @ inverse @ triangle.T

    (rhos, shares), (own, textbook) = _posterior(products, df), fit(rho)
    points, covariances = map(np.array, zip(*map(fit, rhos), strict=True))
    _, axes = np.linalg.eigh(np.tensordot(shares, covariances, 1))
    variances = ((covariances @ axes) * axes).sum(axis=1)
    root = axes * _equivalent_deviations(np.sqrt(variances), shares)
    shifts = (points - own) * np.sqrt(shares)[:, None]
    return (root @ root.T + shifts.T @ shifts) / textbook.diagonal().mean()
