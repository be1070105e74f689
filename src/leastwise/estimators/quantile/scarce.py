"""Each row's density at the plane, where too few rows lie near it for a kernel alone.

A model of the noise's size s(x) is fitted to all the rows, near or far. The residuals over s are
pooled, and their density at zero is read off their normal quantile plot. A row's density is then that
over s, moved towards what a kernel says of the row itself as far as rows like it are plentiful.

With few rows for each term, a plane in the tail rests on the outermost ones, and its residuals crowd
against it. The gaps from the middle do not, so their plot is read too, and the steeper one counts.
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from scipy import special

from leastwise.estimators.quantile.noisemodel import GAP, LEVERAGE, MARGIN, PULL, SIZE, noise_of
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, kernel, routine, variable

# The window reaches this many normal scores each way, over the cube root of the number of rows.
_WINDOW = 4.0
# The model of the noise counts as this many rows in the window for each term.
_MODEL_ROWS = 4.0
# A density that rests on m rows is lowered by this over m, and more in the tails, as t would widen
# an interval.
_CAUTION = 1.5
# A far row's noise is taken to be this share of what the other rows miss it by. That one reading may be
# small by chance though the tail is far, so the share grows by the second for each normal score.
_OF_MISS, _OF_MISS_PER_SCORE = 0.8, 3.5
_FAR = 0.2  # Up to this leverage, a row has enough others like it to show its noise.
_ROUNDING_OF_LEVERAGE = 1e-6  # Those of the model are surely as exact as this.
_NORMAL = NormalDist()


@lru_cache(maxsize=2)  # Several quantiles, or groups of one size, ask for the same.
def _normal_scores(count: int) -> Floats:
    """Blom's."""
    return special.ndtri(np.arange(0.625, count) / (count + 0.25))


@inline
def _normal_density(score: float) -> float:
    return math.exp(-score * score / 2) / math.sqrt(2 * math.pi)


@inline
def _nearness(distance: float) -> float:
    return 1 - distance * distance if abs(distance) < 1 else 0.0


@kernel
def _count_sides(residuals: Floats) -> tuple[int, int]:
    below = ties = 0
    for i in range(residuals.shape[0]):
        below, ties = below + (residuals[i] < 0), ties + (residuals[i] == 0)
    return below, ties


@routine
def _plot_slope(values: Floats, below: int, scores: Floats, centre: float) -> float:
    """The slope of the sorted values against their normal scores, near the score `centre`. The values
    that have no score follow the first `below`."""
    rise, run, skipped = 0.0, 0.0, values.shape[0] - scores.shape[0]
    window = _WINDOW / scores.shape[0] ** (1 / 3)
    for n in range(1, scores.shape[0]):
        near = _nearness((scores[n] + scores[n - 1] - 2 * centre) / (2 * window))
        upper = values[n if n < below else n + skipped]
        lower = values[n - 1 if n <= below else n - 1 + skipped]
        rise, run = rise + near * (upper - lower), run + near * (scores[n] - scores[n - 1])
    return rise / run


@kernel
def _write_densities(
    rows: tuple[Floats, Floats, Floats],
    plots: tuple[Floats, Floats, Floats, Floats],
    below: int,
    centre: float,
    out: Floats,
) -> bool:
    """Returns whether the residuals' plot rises, without which they show no density."""
    (residuals, sizes, leverages), (ordered, scores, gaps, every_score) = rows, plots
    slope = _plot_slope(ordered, below, scores, centre)
    if not slope > 0:
        return False
    slope = max(slope, _plot_slope(gaps, variable(0), every_score, centre))
    pooled = _normal_density(centre) / slope
    width, share, free = slope * _WINDOW / scores.shape[0] ** (1 / 3), 0.0, 0
    for i in range(out.shape[0]):
        out[i] = _nearness(residuals[i] / (sizes[i] * width))
        if residuals[i]:
            share, free = share + out[i], free + 1
    share /= free
    for i in range(out.shape[0]):
        excess = out[i] - share if residuals[i] else 0.0
        out[i] = pooled * (1 + excess / (share + _MODEL_ROWS * leverages[i])) / sizes[i]
    return True


@kernel
def _allow_for_doubt(
    noise: Floats, leverages: Floats, fit: tuple[float, float, int, int, float], out: Floats
) -> bool:
    """Lower the densities in out[0], and write what `scarce_densities` adds to their reciprocals in
    out[1]. Returns whether it adds any.

    A plane through the others misses a row of leverage h by √(h / (1 - h)) times their noise, so a
    noise of that size would go unseen in it. What it does miss it by is its pull times h / (1 - h).
    """
    q, centre, n, rank, full = fit
    tail, usual, has_far_rows = 1 / (4 * q * (1 - q)), rank / n, False
    common, far = max((tail - 1) / n, (math.sqrt(tail) - 1) * usual), max(usual, _FAR)
    sparsity = (_OF_MISS + _OF_MISS_PER_SCORE * abs(centre)) / _normal_density(centre)
    for i in range(leverages.shape[0]):
        rarity = common + _CAUTION * math.sqrt(tail) * max(leverages[i] - usual, 0.0)
        density, own = out[0, i], min(leverages[i], noise[LEVERAGE, i] + _ROUNDING_OF_LEVERAGE)
        out[0, i] /= noise[MARGIN, i] * (1 + rarity)
        # A row that is alone in its direction bears on no error that is given.
        if far < own <= full:
            odds, has_far_rows = ((own - far) / (1 - far)) ** 2 / (1 - own), True
            hidden = math.hypot(math.sqrt(odds) / density, sparsity * odds * noise[PULL, i])
            out[1, i] = math.hypot(1 / out[0, i], hidden) - 1 / out[0, i]
    return has_far_rows


def scarce_densities(
    rows: tuple[Floats, Floats, Floats], residuals: Floats, q: float, n: int, full_leverage: float
) -> tuple[Floats, Floats | None] | None:
    """A cautious density at zero for some of n rows, or None if they do not show it. With it comes
    what to add to its reciprocal, if any row is too far out for the others to check its noise.
    The `rows` are their padded terms, weights and leverages."""
    (terms, weights, leverages), count = rows, len(residuals)
    below, ties = _count_sides(residuals)
    if count - ties < 2:
        return None
    noise = noise_of(terms, residuals, weights)
    sizes = noise[SIZE]
    ordered, gaps = residuals / sizes, noise[GAP] / sizes
    ordered.sort()
    gaps.sort()
    # The plane was drawn through a row for each term. Chance would have put only one there.
    drawn = max(min(ties, len(terms)) - 1, 0)
    # Among some of the rows, or where the quantile is curved, the share below need not be q.
    place = min(max(min(max(q * count, below), below + ties), 0.5), count - 0.5)
    plots = ordered, _normal_scores(count - drawn), gaps, _normal_scores(count)
    centre, out = _NORMAL.inv_cdf(place / count), np.zeros((2, count))
    if not _write_densities((residuals, sizes, leverages), plots, below, centre, out[0]):
        return None
    if count < n:  # Intervals take their t from all the rows.
        out[0] /= 1 + _CAUTION / (count - ties)
    fit = q, centre, n, len(terms), full_leverage
    return out[0], out[1] if _allow_for_doubt(noise, leverages, fit, out) else None
