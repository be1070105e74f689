"""Each row's density at the plane, where too few rows lie near it for a kernel alone.

A model of the noise's size s(x) is fitted to all the rows, near or far. The residuals over s are
pooled, and their density at zero is read off their normal quantile plot. A row's density is then that
over s, moved towards what a kernel says of the row itself as far as rows like it are plentiful.
"""

import math

import numpy as np
from scipy import special

from leastwise.estimators.quantile.pinball import typical
from leastwise.kernels.arrays import Floats

# Added to each residual's size, next to the usual size, so that its logarithm is never wild.
_CUSHION = 0.5
# A difference in that logarithm is half believed if its square is this over its number of rows.
_DOUBT = 0.6
# Weights need this much more proof, as a row that weighs more is fitted closer and seems quieter still.
_FEEDBACK = 20.0
_SETTLED, _MOST_STEPS = 0.1, 20  # A change in it that is too small to matter.
# The window reaches this many normal scores each way, over the cube root of the number of rows.
_WINDOW = 4.0
# The model of the noise counts as this many rows in the window for each term.
_MODEL_ROWS = 4.0
_LEAST_LEFT = 0.25  # A row pulls the plane to itself, but keeps this share of its residual or so.
_QUIETEST = (
    0.003  # Weighing a row as quieter than this, next to the noisiest, would only cost digits.
)
_RIDGE = 1e-9


def _fitted(features: Floats, weights: Floats, values: Floats) -> Floats:
    """Weighted least squares. Directions that the rows do not span are left at zero."""
    weighted = features * weights
    square = weighted @ features.T
    square.flat[:: len(square) + 1] += _RIDGE * square.diagonal() + 1e-14 * square.trace()
    return np.linalg.solve(square, weighted @ values) @ features


def _believed(sizes: Floats, doubt: Floats) -> Floats:
    """A difference from the usual size is believed as far as it stands out of its own error."""
    logs = np.log(sizes)
    usual = logs.sum() / len(logs)
    logs -= usual
    return np.exp(logs - logs * doubt / (logs * logs + doubt) + usual)


def _noise_sizes(terms: Floats, residuals: Floats, weights: Floats, leverages: Floats) -> Floats:
    """s, up to a factor. Its logarithm is linear in the terms, the row's distance from the centre
    and its weight. It is measured about the middle of the rows, which is steadier than a tail."""
    free, count = residuals != 0, len(residuals)
    logs = np.log([1 + np.einsum("ij,ij->j", terms, terms), weights / weights.max()])
    features = np.vstack([np.ones(count), terms, logs])
    axes, values, _ = np.linalg.svd((features * free) @ features.T, hermitian=True)
    kept = values > _RIDGE * values[0]
    features = (axes[:, kept] / np.sqrt(values[kept])).T @ features
    gaps = residuals = residuals / typical(residuals)
    sizes, shrinkage = np.ones(count), np.maximum(1 - leverages, _LEAST_LEFT)
    doubt = _DOUBT * np.einsum("ij,ij->j", features, features)
    for _ in range(_MOST_STEPS):
        sure = _believed(sizes, _FEEDBACK * doubt)
        sure = np.maximum(sure, _QUIETEST * sure.max())
        huber = 1 / (sure * np.maximum(np.abs(gaps), sure))
        gaps = (residuals - _fitted(terms, huber, residuals)) / shrinkage
        seen = np.log(np.abs(gaps) / sizes + _CUSHION) - math.log(1 + _CUSHION)
        step = (features @ (seen * free)) @ features
        step = np.clip(step, step[free].min(), step[free].max())
        sizes *= np.exp(step)
        if np.ptp(step) < _SETTLED:
            break
    return _believed(sizes, doubt)


def _plot_slope(values: Floats, centre: float, window: float) -> float:
    """The slope of the sorted values against their normal scores, near the score `centre`."""
    count = len(values)
    scores = special.ndtri((np.arange(count) + 0.625) / (count + 0.25))
    near = np.maximum(1 - ((scores[1:] + scores[:-1] - 2 * centre) / (2 * window)) ** 2, 0.0)
    return float(near @ np.diff(np.sort(values)) / (near @ np.diff(scores) or math.nan))


def scarce_densities(
    terms: Floats, residuals: Floats, weights: Floats, leverages: Floats, q: float
) -> Floats | None:
    """The density of each residual at zero, or None if the rows do not show it."""
    tied, count = residuals == 0, len(residuals)
    if count - tied.sum() < 2:
        return None
    sizes = _noise_sizes(terms, residuals, weights, leverages)
    standard = residuals / sizes
    # The plane was drawn through a row for each term. Chance would have put only one there.
    drawn = np.flatnonzero(tied)[1 : len(terms)]
    # Among some of the rows, or where the quantile is curved, the share below need not be q.
    below = np.count_nonzero(residuals < 0)
    place = np.clip(np.clip(q * count, below, below + tied.sum()), 0.5, count - 0.5)
    centre, window = special.ndtri(place / count), _WINDOW / math.cbrt(count - len(drawn))
    slope = _plot_slope(np.delete(standard, drawn), centre, window)
    if not slope > 0:
        return None
    pooled = math.exp(-(centre**2) / 2) / math.sqrt(2 * math.pi) / slope
    kernel = np.maximum(1 - (standard / (slope * window)) ** 2, 0.0)
    share = kernel[~tied].mean()
    excess = np.where(tied, 0.0, kernel - share) / (share + _MODEL_ROWS * leverages)
    return pooled * (1 + excess) / sizes
