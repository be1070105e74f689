"""Each row's density at the plane, where too few rows lie near it for a kernel alone.

A model of the noise's size s(x) is fitted to all the rows, near or far. The residuals over s are
pooled, and their density at zero is read off their normal quantile plot. A row's density is then that
over s, moved towards what a kernel says of the row itself as far as rows like it are plentiful.
"""

import math

import numpy as np
from scipy import special
from scipy.linalg import lapack

from leastwise.estimators.quantile.pinball import typical
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel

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


@inline
def _believed(difference: float, doubt: float) -> float:
    """A difference from the usual size is believed as far as it stands out of its own error."""
    return difference - difference * doubt / (difference * difference + doubt)


@kernel
def _write_sizes(logs: Floats, doubt: Floats, sizes: Floats) -> None:
    """The sizes that these logarithms give, as far as they are believed."""
    usual = 0.0
    for i in range(logs.shape[0]):
        usual += logs[i] / logs.shape[0]
    for i in range(logs.shape[0]):
        sizes[i] = math.exp(_believed(logs[i] - usual, doubt[i]) + usual)


@kernel
def _write_huber_roots(sizes: Floats, gaps: Floats, roots: Floats) -> None:
    """The roots of Huber's weights, for noise of these sizes."""
    least = 0.0
    for i in range(sizes.shape[0]):
        least = max(least, _QUIETEST * sizes[i])
    for i in range(sizes.shape[0]):
        size = max(sizes[i], least)
        roots[i] = 1 / math.sqrt(size * max(abs(gaps[i]), size))


@kernel
def _add_ridge(square: Floats) -> None:
    trace = 0.0
    for j in range(square.shape[0]):
        trace += square[j, j]
    for j in range(square.shape[0]):
        square[j, j] += _RIDGE * square[j, j] + 1e-14 * trace


@kernel
def _write_surprises(gaps: Floats, logs: Floats, free: Array, surprises: Floats) -> None:
    """How much larger each gap is than its size, as a logarithm."""
    for i in range(gaps.shape[0]):
        ratio = (abs(gaps[i]) * math.exp(-logs[i]) + _CUSHION) / (1 + _CUSHION)
        surprises[i] = math.log(ratio) if free[i] else 0.0


@kernel
def _take_step(step: Floats, free: Array, logs: Floats) -> float:
    """Move the logarithms, but none further than those of the `free` rows. Returns their range."""
    low, high = math.inf, -math.inf
    for i in range(step.shape[0]):
        if free[i]:
            low, high = min(low, step[i]), max(high, step[i])
    for i in range(step.shape[0]):
        logs[i] += min(max(step[i], low), high)
    return high - low


def _fitted(features: Floats, roots: Floats, values: Floats) -> Floats:
    """Least squares with weights `roots`². Directions that the rows do not span are left at zero."""
    weighted = features * roots
    square = weighted.dot(weighted.T)
    _add_ridge(square)
    return lapack.dgesv(square, weighted.dot(roots * values))[2].dot(features)


def _noise_features(terms: Floats, weights: Floats, free: Array) -> Floats:
    """The terms, and the logarithms of each row's distance from the centre and of its weight, made
    orthonormal over the `free` rows."""
    features = np.ones((len(terms) + 3, len(weights)))
    features[1:-2] = terms
    np.log(1 + np.einsum("ij,ij->j", terms, terms), out=features[-2])
    np.log(weights / weights.max(), out=features[-1])
    seen = features * free
    values, axes, _ = lapack.dsyevd(seen.dot(seen.T))
    first = values.searchsorted(_RIDGE * values[-1], side="right")
    return (axes[:, first:] / np.sqrt(values[first:])).T.dot(features)


def _noise_sizes(terms: Floats, residuals: Floats, weights: Floats, leverages: Floats) -> Floats:
    """s, up to a factor. Its logarithm is linear in the features. It is measured about the middle of
    the rows, which is steadier than a tail."""
    free = residuals != 0
    features, shrinkage = (
        _noise_features(terms, weights, free),
        np.maximum(1 - leverages, _LEAST_LEFT),
    )
    gaps = residuals = residuals / typical(residuals)
    logs, sizes, roots, surprises = np.zeros((4, len(residuals)))
    doubt = _DOUBT * np.einsum("ij,ij->j", features, features)
    more_doubt = _FEEDBACK * doubt
    for _ in range(_MOST_STEPS):
        _write_sizes(logs, more_doubt, sizes)
        _write_huber_roots(sizes, gaps, roots)
        gaps = (residuals - _fitted(terms, roots, residuals)) / shrinkage
        _write_surprises(gaps, logs, free, surprises)
        if _take_step(features.dot(surprises).dot(features), free, logs) < _SETTLED:
            break
    _write_sizes(logs, doubt, sizes)
    return sizes


def _plot_slope(values: Floats, centre: float, window: float) -> float:
    """The slope of the sorted values against their normal scores, near the score `centre`."""
    scores = special.ndtri(np.arange(0.625, len(values)) / (len(values) + 0.25))
    near = np.maximum(1 - ((scores[1:] + scores[:-1] - 2 * centre) / (2 * window)) ** 2, 0.0)
    return float(
        near.dot(values[1:] - values[:-1]) / (near.dot(scores[1:] - scores[:-1]) or math.nan)
    )


def scarce_densities(
    terms: Floats, residuals: Floats, weights: Floats, leverages: Floats, q: float
) -> Floats | None:
    """The density of each residual at zero, or None if the rows do not show it."""
    tied, count = residuals == 0, len(residuals)
    if count - (ties := int(np.count_nonzero(tied))) < 2:
        return None
    sizes = _noise_sizes(terms, residuals, weights, leverages)
    standard, below = residuals / sizes, int(np.count_nonzero(residuals < 0))
    # The plane was drawn through a row for each term. Chance would have put only one there.
    drawn, ordered = max(min(ties, len(terms)) - 1, 0), np.sort(standard)
    ordered = np.concatenate([ordered[:below], ordered[below + drawn :]])
    # Among some of the rows, or where the quantile is curved, the share below need not be q.
    place = min(max(min(max(q * count, below), below + ties), 0.5), count - 0.5)
    centre, window = special.ndtri(place / count), _WINDOW / math.cbrt(count - drawn)
    slope = _plot_slope(ordered, centre, window)
    if not slope > 0:
        return None
    pooled = math.exp(-(centre**2) / 2) / math.sqrt(2 * math.pi) / slope
    nearness = np.maximum(1 - (standard / (slope * window)) ** 2, 0.0)
    share = nearness[~tied].sum() / (count - ties)
    excess = np.where(tied, 0.0, nearness - share) / (share + _MODEL_ROWS * leverages)
    return pooled * (1 + excess) / sizes
