"""Where to look for ridge's α, and the minimum between the values that were tried."""

import math

import numpy as np
from numpy.polynomial import Chebyshev

from leastwise.errors import InputError
from leastwise.passes.block import Floats
from leastwise.passes.moments import Moments, column_norms
from leastwise.solvers.spectrum import Spectrum

# The default range runs this far past the squared singular values, where filters stop changing.
_MARGIN = 1e4
# A very clean signal wants less still, down to this share of the smallest square.
_LEAST_SHARE = 1e-12
# Scores are analytic in log α, so a polynomial through this many points, this close, finds their
# minimum to about four digits.
_POINTS_PER_DECADE, _STENCIL = 5, 11


def default_range(spectrum: Spectrum, moments: Moments, intercept: bool) -> Floats:
    """Evenly spaced in log α, over all the range in which α makes a difference."""
    values = spectrum.values
    if not len(values):
        return np.ones(1)
    low, high = 2 * np.log10([values[-1], values[0]]) + np.log10([1 / _MARGIN, _MARGIN])
    # The best α is near σ²/w², which many rows put far below every s². Only spare rows show σ.
    slopes = column_norms(spectrum.image * (values[-1] / values[:, None]))
    if (informative := slopes > 0).any() and moments.tally.nobs > len(values) + intercept:
        ratio = (
            spectrum.leftover[informative] / slopes[informative]
        ).min() ** 2 / moments.tally.nobs
        low = min(low, 2 * math.log10(values[-1]) + math.log10(max(ratio / 100, _LEAST_SHARE)))
    if low < -300 or high > 300:
        raise InputError(
            "In these units the best alpha may lie beyond the range of float64. Rescale X, or "
            "pass standardize=True."
        )
    return np.logspace(low, high, max(math.ceil((high - low) * _POINTS_PER_DECADE), _STENCIL))


def smallest_square(values: Floats, alpha: float) -> float:
    """The least s² + α that a fit divides by."""
    return min(float(values.min(initial=np.inf)), 1e150) ** 2 + alpha


def interpolated_minimum(candidates: Floats, scores: Floats) -> float:
    best = int(scores.argmin())
    if best in (0, len(scores) - 1):
        return float(candidates[best])
    # A coarse grid supports a parabola.
    count = _STENCIL if candidates[1] / candidates[0] < 2 else 3
    first = min(max(best - count // 2, 0), len(scores) - count)
    near = np.arange(first, first + count)
    curve = Chebyshev.fit(near - best, scores[near] - scores[best], count - 1)
    turns = curve.deriv().roots()
    steps = np.append(turns.real[(turns.imag == 0) & (np.abs(turns) < 1)], 0.0)
    return float(candidates[best] * (candidates[1] / candidates[0]) ** steps[curve(steps).argmin()])
