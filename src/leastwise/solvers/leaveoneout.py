"""Ridge's exact leave-one-out error for many α and targets, in one pass and with no n × α array.

A row's held-out residual is r / (1 - h). With u its row of U and g = α / (s² + α) = 1 - f,

    r(α) = r(0) + Σ u·g·Uᵀy        1 - h(α) = 1 - h(0) + Σ u²·g

Written from α = 0 like this, nothing cancels, even for a row of leverage one.
"""

from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from leastwise.passes.block import Block, Floats, Pass, Source
from leastwise.passes.jit import kernel
from leastwise.passes.moments import Moments
from leastwise.passes.panel import chunks, kept_rows
from leastwise.solvers.spectrum import Spectrum

_CHUNK_ROWS, _GROUP_COLUMNS = 384, 256
# α = 0 is read as the limit, which is defined even where 1 - h(0) is zero.
_ALMOST_ZERO = 1e-20
_LEVERAGE_ROUNDINGS = 32


class _Problem(NamedTuple):
    image: Floats  # Uᵀy in units of each target's size, (rank, targets).
    shrinkage: Floats  # g, (rank, alphas).
    groups: list[Floats]  # g·Uᵀy for a few α at a time, (rank, alphas · targets).
    level: float  # The leverage that the intercept gives a row of weight one.
    tolerance: float  # 1 - h(0) below this is zero.


@kernel
def _add_squares(start: Floats, change: Floats, weights: Floats, first: int, sums: Floats) -> None:
    """sums[first + a, t] += Σ weights[i, first + a] · (start[i, t] + change[i, a·targets + t])²."""
    targets = start.shape[1]
    alphas = change.shape[1] // targets
    for i in range(start.shape[0]):
        if targets == 1:
            for a in range(alphas):
                sums[first + a, 0] += weights[i, first + a] * (start[i, 0] + change[i, a]) ** 2
            continue
        for a in range(alphas):
            weight, row, own, out = (
                weights[i, first + a],
                change[i, a * targets :],
                start[i],
                sums[first + a],
            )
            for t in range(targets):
                out[t] += weight * (own[t] + row[t]) ** 2


def _held_out(problem: _Problem, u: Floats, y: Floats, one_copy: Floats, loss: Floats) -> Floats:
    """Σ loss · (r / (1 - h))², shape (alphas, targets), for unweighted rows of U and centred y."""
    squares, start = u * u, y - u @ problem.image
    slack = 1 - one_copy * (problem.level + squares.sum(axis=1))
    alone = slack < problem.tolerance
    slack[alone], start[alone] = 0.0, 0.0
    weights = squares @ problem.shrinkage
    weights *= one_copy[:, None]
    weights += slack[:, None]
    with np.errstate(divide="ignore"):
        np.divide(loss[:, None], np.square(weights, out=weights), out=weights)
    sums, first = np.zeros((weights.shape[1], y.shape[1])), 0
    for group in problem.groups:
        _add_squares(start, u @ group, weights, first, sums)
        first += group.shape[1] // y.shape[1]
    return sums


def _counts(block: Block) -> Floats:
    counts = None if block.weighting is None else block.weighting.counts
    return np.ones(block.rows) if counts is None else np.where(counts > 0, counts, 1.0)


def _read_block(
    block: Block, problem: _Problem, origin: Floats, mean: Floats, to_u: Floats, units: Floats
) -> Floats:
    total: Any = 0.0
    counts, predictors = _counts(block), len(to_u)
    for rows, loss, columns in chunks(block, _CHUNK_ROWS * max(1, 64 // len(origin))):
        columns -= origin[:, None]
        columns -= mean[:, None]
        u, y = columns[:predictors].T @ to_u, np.multiply(columns[predictors:].T, units, order="C")
        total = total + _held_out(problem, u, y, loss / counts[rows], loss)
    return np.asarray(total)


def _read_kept_counts(block: Block) -> Floats:
    return np.where(kept_rows(block), _counts(block), 0.0)


def leave_one_out(spectrum: Spectrum, moments: Moments, source: Source, alphas: Floats) -> Floats:
    """The weighted mean squared held-out error over each target's own variance: (alphas, targets)."""
    values, variation = spectrum.values, moments.variation
    units = 1 / np.where(variation > 0, variation, 1.0)
    roots = np.maximum(np.sqrt(alphas), _ALMOST_ZERO * values.min(initial=np.inf))
    ratios = (roots / values[:, None]) ** 2
    shrinkage, image = 1 / (1 + 1 / ratios), spectrum.image * units
    step = max(1, _GROUP_COLUMNS // len(units))
    groups = [
        (shrinkage[:, a : a + step, None] * image[:, None]).reshape(len(values), -1)
        for a in range(0, len(alphas), step)
    ]
    level = source.schema.intercept / moments.tally.weight
    problem = _Problem(image, shrinkage, groups, level, _LEVERAGE_ROUNDINGS * spectrum.rounding)
    if spectrum.left is None or moments.row_roots is None:
        to_u = spectrum.directions() / spectrum.scales[:, None] / values
        place: dict[str, Any] = {
            "origin": moments.origin,
            "mean": moments.mean,
            "to_u": to_u,
            "units": units,
        }
        return source.run(Pass(partial(_read_block, problem=problem, **place), add))
    counts, roots = np.asarray(source.per_row(_read_kept_counts)), moments.row_roots[:, None]
    y, loss = np.ascontiguousarray(moments.projection / roots * units), moments.row_roots**2
    problem = problem._replace(tolerance=1e-10)  # Here U is orthogonal by construction.
    return _held_out(problem, spectrum.left / roots, y, loss / counts[counts > 0], loss)
