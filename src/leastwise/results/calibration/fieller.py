"""Reading a straight line backwards, with Fieller's interval."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import critical_value
from leastwise.results.hypotheses import column_sizes
from leastwise.results.statistics import Statistics


def line_at(fit: Statistics, errors: Uncertainty, readings: Floats) -> tuple[Floats, Floats]:
    """The x at which the line meets each reading, and its distance from x̄."""
    plane, base = fit.solution.plane, fit.encoder.schema.base
    height, slope = plane.terms[0, 0]
    centre = (errors.origin[0] - plane.origin[0]) + errors.mean[0]
    rise = ((readings - base[1]) - plane.origin[1]) - (height + slope * centre)
    distance = rise / (slope or np.nan)
    return (base[0] + plane.origin[0]) + (centre + distance), distance


def fieller(
    fit: Statistics, errors: Uncertainty, readings: Floats, noise: Floats, level: float
) -> tuple[Floats, Floats, Floats]:
    """x, and the ends of all the x at which the line is within `reach` errors of a reading.

    With u = x - x̄ and d = y - ȳ these satisfy (d - slope·u)² ≤ reach²·(noise² + Var ŷ(u)).
    """
    x, best = line_at(fit, errors, readings)
    slope = fit.solution.plane.terms[0, 0, 1]
    whitened = errors.whiten(np.array([1.0, 0.0]), np.eye(1, 2, 1))
    sizes = column_sizes(whitened)
    whitened = whitened / sizes
    # In the line's own units, the squares below stay in range.
    x_unit = sizes[0] / sizes[1]
    y_unit = np.hypot(slope * x_unit, errors.scale[0] * sizes[0]) or 1.0
    best, slope, noise = best / x_unit, slope * x_unit / y_unit, noise / y_unit
    reach = critical_value(level, errors.degrees(whitened).min())
    spread = reach**2 * errors.covariance(whitened, y_unit / sizes[0])[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        # The quadratic is written about the estimate, where its terms do not cancel.
        curvature = slope**2 - spread[1, 1]
        drift = spread[0, 1] + best * spread[1, 1]
        variance = (reach * noise) ** 2 + spread[0, 0] + best * (spread[0, 1] + drift)
        half = np.sqrt(drift**2 + curvature * variance) / curvature
        low, high = (x + x_unit * (drift / curvature + side) for side in (-half, half))
    if curvature <= 0:
        low, high = (np.where(np.isnan(x), np.nan, end) for end in (-np.inf, np.inf))
    return x, low, high
