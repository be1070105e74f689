"""Many descents of S = Σ w·r²/v at once, on rows that are in memory.

The sum is that of `adjustment`, for uncorrelated errors. These descents only find where its minima
are; the passes over all the rows then give the digits.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, kernel, routine

_MOST_STEPS, _MOST_HALVINGS = 100, 20
# A step that promises less than this share of S ends a descent.
_LAST_GAIN = 1e-9


class Cloud(NamedTuple):
    """Rows in C order. An intercept is a first column of ones, whose variance is zero."""

    points: Floats
    variances: Floats
    weights: Floats


@inline
def _miss(cloud: Cloud, i: int, plane: Floats) -> tuple[float, float]:
    """A row's r and v."""
    r = v = 0.0
    for j in range(plane.shape[0]):
        r += plane[j] * cloud.points[i, j]
        v += plane[j] * plane[j] * cloud.variances[i, j]
    return r, v


@kernel
def value_at(cloud: Cloud, plane: Floats) -> float:
    """S at one plane."""
    total = 0.0
    for i in range(cloud.weights.shape[0]):
        r, v = _miss(cloud, i, plane)
        total += cloud.weights[i] * r * r / v
    return total


@routine
def _write_system(cloud: Cloud, plane: Floats, newton: bool, system: Floats, row: Floats) -> None:
    """The lower triangle of Newton's matrix or Gauss-Newton's, and under it the gradient."""
    size = plane.shape[0]
    for j in range(size + 1):
        for k in range(size):
            system[j, k] = 0.0
    for i in range(cloud.weights.shape[0]):
        r, v = _miss(cloud, i, plane)
        reach, precision = r / v, cloud.weights[i] / v
        for j in range(size):
            pull = reach * cloud.variances[i, j] * plane[j]
            row[j] = cloud.points[i, j] - pull
            system[size, j] += precision * r * row[j]
            if newton:
                row[j] -= pull
                system[j, j] -= precision * r * reach * cloud.variances[i, j]
            for k in range(j + 1):
                system[j, k] += precision * row[j] * row[k]


@routine
def _solve(system: Floats, fixed: int, step: Floats) -> float:
    """The step that leaves one entry `fixed`, by Cholesky's method. Returns the gain that it
    promises, or NaN if the matrix is not positive."""
    size, gain = step.shape[0], 0.0
    for j in range(size):
        for i in range(j, size + 1):
            for k in range(j):
                system[i, j] -= system[i, k] * system[j, k]
        if j != fixed and not system[j, j] > 0:
            return math.nan
        scale = 0.0 if j == fixed else 1 / math.sqrt(system[j, j])
        for i in range(j, size + 1):
            system[i, j] *= scale
        gain += system[size, j] * system[size, j]
    for j in range(size - 1, -1, -1):
        rest = -system[size, j]
        for i in range(j + 1, size):
            rest -= system[i, j] * step[i]
        step[j] = 0.0 if j == fixed else rest / system[j, j]
    return gain


@routine
def _descend(cloud: Cloud, plane: Floats, lead: int, system: Floats, work: Floats) -> float:
    value, step, trial = value_at(cloud, plane), work[0], work[1]
    for _ in range(_MOST_STEPS):
        largest = lead
        for j in range(lead, plane.shape[0]):
            if abs(plane[j]) > abs(plane[largest]):
                largest = j
        for newton in (True, False):
            _write_system(cloud, plane, newton, system, trial)
            gain = _solve(system, largest, step)
            if gain >= 0:
                break
        if not gain > _LAST_GAIN * value:
            break
        lower, unit = value, plane[largest]
        for halvings in range(_MOST_HALVINGS):
            for j in range(plane.shape[0]):
                trial[j] = (plane[j] + step[j] * 0.5**halvings) / unit
            lower = value_at(cloud, trial)
            if lower < value:
                break
        if not lower < value:
            break
        value = lower
        for j in range(plane.shape[0]):
            plane[j] = trial[j]
    return value


@kernel
def _descend_each(
    cloud: Cloud, planes: Floats, lead: int, system: Floats, work: Floats, values: Floats
) -> None:
    for n in range(planes.shape[0]):
        values[n] = _descend(cloud, planes[n], lead, system, work)


def descend(cloud: Cloud, starts: Floats, intercept: bool) -> tuple[Floats, Floats]:
    """The plane that each start leads down to, and its S."""
    planes, values, size = starts.copy(), np.empty(len(starts)), starts.shape[1]
    work = np.empty((size + 1, size)), np.empty((2, size))
    _descend_each(cloud, planes, int(intercept), *work, values)
    return planes, values
