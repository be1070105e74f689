"""How far from a model of components a new sample may lie, if it is like those that were fitted.

Both limits take the rows of X to be normal. `rows` counts them, and `freedom` is that less the one
that centring uses.
"""

import math

import numpy as np
from scipy import special

from leastwise.kernels.arrays import EPSILON, Floats


def _centring_cost(rows: int, freedom: int) -> float:
    """A new sample's variance about the fitted mean, over that about the true one."""
    return 1 + (rows - freedom) / rows


def t2_limit(count: int, rows: int, freedom: int, level: float) -> float:
    """Hotelling's limit for a sample that took no part in the fit."""
    if not count:
        return 0.0
    spare = freedom - count + 1
    size = _centring_cost(rows, freedom) * count * freedom / spare
    return float(size * special.fdtri(count, spare, level))


def q_limit(taken: Floats, left: Floats, rows: int, freedom: int, level: float) -> float:
    """The limit of Q, from the variance `taken` by each component and the eigenvalues of the
    covariance that they have `left`.

    Q is a sum of χ² variables, one for each eigenvalue. A shifted F with the same three cumulants
    stands in for it. Jackson and Mudholkar's limit takes those cumulants from the fitted residuals
    as they are. Here they are a new sample's, which differ much when rows are few.
    """
    whole = taken.sum() + left.sum()
    rounding, spare = EPSILON * whole, freedom - len(taken)
    if spare < 1:
        return math.nan  # The components pass through every row, so no residual was seen.
    if left.sum() <= rounding:
        return float(rounding)
    taken, left = taken / whole, left[:spare] / whole
    leverage = _centring_cost(rows, freedom) + len(taken) / max(spare - 1, 1)
    mean, variance, third = _cumulants(left * _selection(taken, left, freedom), spare)
    variance += mean**2 * len(taken) * freedom / spare**3 / leverage**2  # The leverage varies too.
    third = max(third, variance**2 / mean)
    shift, shape = mean - variance**2 / third, variance**3 / third**2
    quantile = shift + (mean - shift) * special.fdtri(shape, shape * spare, level)
    return float(whole * leverage * freedom / spare * quantile)


def _selection(taken: Floats, left: Floats, freedom: int) -> Floats:
    """A component that is hardly stronger than what is left was chosen partly by chance, and takes
    less from a new sample. This factor on each eigenvalue makes up for that, to first order."""
    gaps = taken[:, None] - left
    blur = left / freedom ** (2 / 3)  # Closer eigenvalues than this cannot be told apart.
    pulls = gaps * left / np.maximum(gaps**2 + blur**2, np.finfo(float).tiny)
    return 1 + 2 * pulls.sum(axis=0).clip(0) / freedom


def _cumulants(eigenvalues: Floats, n: int) -> tuple[float, float, float]:
    """Unbiased estimates of the traces of Σ, Σ² and Σ³, from the eigenvalues of a covariance with
    n degrees of freedom. Its own eigenvalues are spread more widely than Σ's."""
    first = float(eigenvalues.sum())
    if n < 3:
        return first, first**2, first**3
    mean, zeros = first / n, n - len(eigenvalues)
    second, third = (((eigenvalues - mean) ** m).sum() + zeros * (-mean) ** m for m in (2, 3))
    second *= n**2 / ((n - 1) * (n + 2))
    third *= n**4 / ((n - 1) * (n - 2) * (n + 2) * (n + 4))
    return first, float(second), float(third)
