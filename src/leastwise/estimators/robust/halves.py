"""Halves of the rows that may be free of junk in X.

With many columns, hardly any random set of rows is clean. But junk that can pull a plane lies far out
or in a clump, so it shows along some column, principal component or direction of unusual kurtosis.
"""

import numpy as np

from leastwise.kernels.arrays import Floats

_COLUMNS, _COMPONENTS, _KURTOSES = 4, 3, 2  # How many directions of each kind.
# In robust spreads. Rows are drawn in to here, so that squares keep their digits.
_FARTHEST = 100.0
_NO_VARIANCE = 1e-10


def _clumped_columns(standard: Floats) -> Floats:
    """The columns whose spread is largest beside that of their tightest half."""
    ordered, half = np.sort(standard, axis=1), standard.shape[1] // 2
    tightest = (ordered[:, half:] - ordered[:, : standard.shape[1] - half]).min(axis=1)
    tightness = np.where(tightest > 0, tightest, np.inf) / (standard.std(axis=1) + _NO_VARIANCE)
    return standard[np.argsort(tightness.round(9), kind="stable")[:_COLUMNS]]


def _clumped_directions(standard: Floats) -> Floats:
    """The first principal components, and the directions of extreme kurtosis and of skewness."""
    centred = standard - standard.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    used = variances > _NO_VARIANCE * variances[-1]
    white = (axes[:, used] / np.sqrt(variances[used])).T @ centred
    squares = np.square(white).sum(axis=0)
    turned = np.linalg.eigh((white * squares) @ white.T)[1].T @ white
    skewed = (white @ squares) @ white
    return np.vstack([white[-_COMPONENTS:], turned[:_KURTOSES], turned[-_KURTOSES:], skewed])


def likely_halves(standard: Floats) -> Floats:
    """A row of zeros and ones for each half. `standard` is [X y] less its medians, over its spreads."""
    standard = standard / np.maximum(np.abs(standard).max(axis=0) / _FARTHEST, 1.0)
    along = np.vstack([_clumped_columns(standard), _clumped_directions(standard)])
    in_x = np.square(standard[:-1]).sum(axis=0)
    scores = np.vstack([in_x, in_x + np.square(standard[-1]), along, -along])
    return (scores <= np.median(scores, axis=1, keepdims=True)).astype(np.float64)
