"""Whether a minimum of York's S = Σ w·r²/v has rivals, with several predictors, and where they are.

Most minima are plain: a bound confines every better plane to a cone so narrow that the weights
hardly change across it. Otherwise descents start from many planes, on all the rows if they are
few and on a sample if not, until many starts have been tried for each minimum that was found.
"""

import math

import numpy as np

from leastwise.estimators.tls.adjustment import Adjusted
from leastwise.estimators.tls.descent import Cloud, descend, value_at
from leastwise.kernels.arrays import Floats

# In thousands of random problems, no minimum with a better rival had an `obscurity` under one.
PLAIN = 0.7
# The best minimum of a hard problem draws about one start in ten, and seldom under one in thirty.
_STARTS_PER_MINIMUM, _FEWEST_STARTS, _MOST_STARTS = 32, 4, 2048
# A cap on starts · rows · terms², which is about half a second.
_MOST_WORK = 3e7
# Starts weigh one column's errors against another's by up to this many decades.
_DECADES = 2.0
# Two descents reached one minimum if their S, and their normals' cosine, agree to these shares.
_SAME_VALUE, _SAME_DIRECTION = 1e-6, 1e-4
# A sample of m rows ranks minima correctly if their S differ by this many times S/√m.
_SAMPLING_MARGIN = 8.0
# A sample moves its minimum enough to gain about S/m for each term, and seldom this many times that.
_SAMPLING_GAIN = 8.0
_MOST_RIVALS = 32
_SEED, _RIDGE = 0xBA51, 1e-12


def obscurity(adjusted: Adjusted, normal: Floats) -> float:
    """About the squared relative change in a row's √v across the cone that holds all better planes.

    Let A be the rows' moments under this minimum's weights, and M hold each column's largest σ²/v.
    Then S(n) ≥ nᵀAn / nᵀMn for every n, and the second eigenvalue of that ratio sets the cone's width.
    """
    rows = adjusted.observed
    triangle = np.vstack([rows.factor, np.r_[np.zeros(rows.predictors), rows.leftover]])
    try:
        spread = np.linalg.solve(triangle.T, np.diag(np.sqrt(adjusted.largest)))
        second = np.linalg.svdvals(spread)[1]
    except np.linalg.LinAlgError:  # The rows lie exactly in a plane.
        return 0.0
    return float(adjusted.value * second**2 * (adjusted.largest @ normal**2))


def rivals(cloud: Cloud, known: Floats, intercept: bool, sampled: bool) -> Floats:
    """Planes near the minima that may be as low as the one at `known`."""
    rows, terms = cloud.points.shape
    random = np.random.default_rng(_SEED)
    most = min(max(int(_MOST_WORK / (rows * terms**2)), _FEWEST_STARTS), _MOST_STARTS)
    planes, values = descend(cloud, known[None], intercept)
    minima = [0]
    while (count := min(_STARTS_PER_MINIMUM * len(minima), most) - len(values) + 1) > 0:
        found, reached = descend(cloud, _starts(cloud, count, random), intercept)
        planes, values = np.vstack([planes, found]), np.r_[values, reached]
        minima = _distinct(planes[:, int(intercept) :], values)
    lowest = values[minima].min(initial=np.inf)
    slack = _SAMPLING_GAIN * terms / rows if sampled else _SAME_VALUE
    if len(minima) == 1 and value_at(cloud, known) <= lowest * (1 + slack):
        return planes[:0]
    margin = _SAMPLING_MARGIN / math.sqrt(rows) if sampled else _SAME_VALUE
    return planes[[k for k in minima[:_MOST_RIVALS] if values[k] <= lowest * (1 + margin)]]


def _starts(cloud: Cloud, count: int, random: np.random.Generator) -> Floats:
    """Half are planes through a few rows. Half regress some column on the others, with the weights
    that a random normal would give."""
    points, variances, weights = cloud
    rows, terms = points.shape
    chosen = points[random.integers(rows, size=(count // 2, terms - 1))]
    through = np.linalg.qr(chosen.mT, mode="complete").Q[..., -1]
    typical = (weights / variances.sum(axis=1)) @ variances
    shares = 10 ** random.uniform(-2 * _DECADES, 0, (count - count // 2, terms))
    shares[:, typical == 0] = 0.0
    precision = weights / (shares / np.where(typical > 0, typical, 1.0) @ variances.T)
    products = (points.T * precision[:, None]) @ points
    products += _RIDGE * np.eye(terms) * products.max(axis=(1, 2), keepdims=True)
    responses = np.eye(terms)[shares.argmax(axis=1), :, None]
    starts = np.vstack([through, np.linalg.solve(products, responses)[..., 0]])
    return starts / np.abs(starts).max(axis=1, keepdims=True)


def _distinct(normals: Floats, values: Floats) -> list[int]:
    """One descent for each minimum, the lowest first."""
    left, minima = np.flatnonzero(np.isfinite(values)), []
    lengths = np.linalg.norm(normals, axis=1)
    while len(left):
        best = int(left[values[left].argmin()])
        minima.append(best)
        cosines = np.abs(normals[left] @ normals[best]) / (lengths[left] * lengths[best])
        higher = values[left] > values[best] * (1 + _SAME_VALUE)
        left = left[higher | (cosines < 1 - _SAME_DIRECTION)]
    return minima
