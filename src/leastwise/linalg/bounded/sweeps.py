"""Coordinate descent, for where very many slopes are free: of sparse columns, or nearly orthogonal ones.

A sweep costs only as much as the columns' stored values. It may crawl, though, so there is a budget.
"""

import math

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, variable
from leastwise.kernels.simd import greater, lesser
from leastwise.kernels.vectors import dot, subtract_row
from leastwise.linalg.bounded.forms import DenseRows, SparseRows
from leastwise.linalg.bounded.penalty import Rates
from leastwise.linalg.bounded.tracing import Trace

# Scores need few digits, and the fit itself is solved exactly afterwards.
_SETTLED = 1e-9
_MOST_SWEEPS, _MOST_ROUNDS = 2000, 20
# A triangle is swept only while its steps shrink to this share, on average, from sweep to sweep.
_QUICKLY = 0.6


@inline
def _best_slope(pull: float, rates: Floats, j: int, alpha: float) -> float:
    """For a unit column whose pull would be this if its slope were zero."""
    size = greater(abs(pull) - alpha * rates[2, j], 0.0) / (1 + alpha * rates[3, j])
    return lesser(greater(math.copysign(size, pull), rates[0, j]), rates[1, j]) + 0.0


@kernel
def _sweep(
    starts: Array,
    rows: Array,
    values: Floats,
    means: Floats,
    weight: float,
    rates: Floats,
    alpha: float,
    columns: Array,
    most: int,
    slopes: Floats,
    residuals: Floats,
) -> bool:
    """Minimise over each of some slopes in turn, up to `most` times or until none moves. Returns
    whether none did. `residuals` end with the level that their centring takes from them."""
    level = residuals.shape[0] - 1
    for _ in range(most):
        largest = 0.0
        for j in columns:
            first, end = np.uint64(starts[j]), np.uint64(starts[j + 1])
            pull = slopes[j] - residuals[level] * weight * means[j]
            for n in range(first, end):
                pull += values[n] * residuals[np.uint64(rows[n])]
            slope = _best_slope(pull, rates, j, alpha)
            step, slopes[j] = slope - slopes[j], slope
            if step != 0:
                for n in range(first, end):
                    residuals[np.uint64(rows[n])] -= step * values[n]
                residuals[level] -= step * means[j]
                largest = greater(abs(step), largest)
        if largest <= _SETTLED:
            return True
    return False


def by_sweeps(
    form: SparseRows, rates: Rates, target: int, alpha: float, start: Floats
) -> Trace | None:
    """The optimum at α, unless it takes too many sweeps."""
    slopes, used, matrix = start.copy(), np.flatnonzero(start), form.columns
    residuals = np.append(form.residuals(target, used, slopes[None, used]), 0.0)
    problem = matrix.indptr, matrix.indices, matrix.data, form.means, form.weight, np.array(rates)
    for _ in range(_MOST_ROUNDS):
        settled = _sweep(*problem, alpha, np.arange(len(slopes)), 1, slopes, residuals)
        used = np.flatnonzero(slopes)
        if settled:
            return Trace(used, slopes[None, used])
        if not _sweep(*problem, alpha, used, _MOST_SWEEPS, slopes, residuals):
            break
    return None


@kernel
def _sweep_triangle(
    columns: Floats, rates: Floats, alpha: float, slopes: Floats, residuals: Floats
) -> bool:
    """Sweep until no slope moves, or until that is slow to come. Returns whether none did."""
    row, allowed = variable(0), np.inf
    while True:
        largest = 0.0
        for j in range(slopes.shape[0]):
            pull = slopes[j] + dot(columns, j, residuals, row, row, j + 1)
            slope = _best_slope(pull, rates, j, alpha)
            step, slopes[j] = slope - slopes[j], slope
            if step != 0:
                subtract_row(residuals, row, columns, j, row, j + 1, step)
                largest = greater(abs(step), largest)
        if not _SETTLED < largest < allowed:
            return largest <= _SETTLED
        allowed = largest if allowed == np.inf else allowed * _QUICKLY


def by_sweeping_triangle(form: DenseRows, rates: Rates, target: int, alpha: float) -> Floats | None:
    """The slopes at α for a factor that is a triangle, unless the sweeps settle slowly."""
    slopes, residuals = np.zeros(form.predictors), form.columns[[form.predictors + target]]
    settled = _sweep_triangle(form.columns, np.array(rates), alpha, slopes, residuals)
    return slopes if settled else None
