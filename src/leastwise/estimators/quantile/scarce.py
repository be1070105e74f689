"""Each row's density at the plane, where too few rows lie near it for a kernel alone.

A model of the noise's size s(x) is fitted to all the rows, near or far. The residuals over s are
pooled, and their density at zero is read off their normal quantile plot. A row's density is then that
over s, moved towards what a kernel says of the row itself as far as rows like it are plentiful.
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from scipy import special

from leastwise.estimators.quantile.noisemodel import noise_sizes
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, kernel

# The window reaches this many normal scores each way, over the cube root of the number of rows.
_WINDOW = 4.0
# The model of the noise counts as this many rows in the window for each term.
_MODEL_ROWS = 4.0
_NORMAL = NormalDist()


@lru_cache(maxsize=1)  # Several quantiles, or groups of one size, ask for the same.
def _normal_scores(count: int) -> Floats:
    """Blom's."""
    return special.ndtri(np.arange(0.625, count) / (count + 0.25))


@inline
def _nearness(distance: float) -> float:
    return 1 - distance * distance if abs(distance) < 1 else 0.0


@kernel
def _count_sides(residuals: Floats) -> tuple[int, int]:
    below = ties = 0
    for i in range(residuals.shape[0]):
        below, ties = below + (residuals[i] < 0), ties + (residuals[i] == 0)
    return below, ties


@kernel
def _plot_slope(values: Floats, below: int, scores: Floats, centre: float, window: float) -> float:
    """The slope of the sorted values against their normal scores, near the score `centre`. The values
    that have no score follow the first `below`."""
    rise, run, skipped = 0.0, 0.0, values.shape[0] - scores.shape[0]
    for n in range(1, scores.shape[0]):
        near = _nearness((scores[n] + scores[n - 1] - 2 * centre) / (2 * window))
        upper = values[n if n < below else n + skipped]
        lower = values[n - 1 if n <= below else n - 1 + skipped]
        rise, run = rise + near * (upper - lower), run + near * (scores[n] - scores[n - 1])
    return rise / run


@kernel
def _write_densities(
    standard: Floats, sizes: Floats, leverages: Floats, pooled: float, width: float, out: Floats
) -> None:
    share, free = 0.0, 0
    for i in range(standard.shape[0]):
        if standard[i]:
            share, free = share + _nearness(standard[i] / width), free + 1
    share /= free
    for i in range(standard.shape[0]):
        excess = _nearness(standard[i] / width) - share if standard[i] else 0.0
        out[i] = pooled * (1 + excess / (share + _MODEL_ROWS * leverages[i])) / sizes[i]


def scarce_densities(
    terms: Floats, residuals: Floats, weights: Floats, leverages: Floats, q: float
) -> Floats | None:
    """The density of each residual at zero, or None if the rows do not show it."""
    count, (below, ties) = len(residuals), _count_sides(residuals)
    if count - ties < 2:
        return None
    sizes = noise_sizes(terms, residuals, weights, leverages)
    standard = residuals / sizes
    ordered = standard.copy()
    ordered.sort()
    # The plane was drawn through a row for each term. Chance would have put only one there.
    drawn = max(min(ties, len(terms)) - 1, 0)
    # Among some of the rows, or where the quantile is curved, the share below need not be q.
    place = min(max(min(max(q * count, below), below + ties), 0.5), count - 0.5)
    centre, window = _NORMAL.inv_cdf(place / count), _WINDOW / math.cbrt(count - drawn)
    slope = _plot_slope(ordered, below, _normal_scores(count - drawn), centre, window)
    if not slope > 0:
        return None
    densities = np.empty(count)
    _write_densities(
        standard, sizes, leverages, _NORMAL.pdf(centre) / slope, slope * window, densities
    )
    return densities
