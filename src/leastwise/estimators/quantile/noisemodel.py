"""The size s(x) of each row's noise, up to a factor.

Its logarithm is linear in some features: a constant, the terms, and the logarithms of a row's distance
from the centre and of its weight. It is measured about the middle of the rows, which is steadier than a
tail. So each step fits that middle by Huber's loss, and then the logarithm to the gaps from it.
"""

import math

import numpy as np

from leastwise.estimators.quantile.columns import (
    PANEL_ROWS,
    add_combination,
    add_dots,
    factor_with_ridge,
    write_combination,
    write_products,
)
from leastwise.estimators.quantile.ranking import ITEM_FIELDS, typical_gap
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import greater, lesser
from leastwise.kernels.tiles import whole_tiles

# Added to each residual's size, next to the usual size, so that its logarithm is never wild.
_CUSHION = 0.5
# A difference in that logarithm is half believed if its square is this over its number of rows.
_DOUBT = 0.6
# Weights need this much more proof, as a row that weighs more is fitted closer and seems quieter still.
_FEEDBACK = 20.0
_SETTLED, _MOST_STEPS = 0.1, 20  # A change in it that is too small to matter.
_LEAST_LEFT = 0.25  # A row pulls the plane to itself, but keeps this share of its residual or so.
# Weighing a row as quieter than this, next to the noisiest, would only cost digits.
_QUIETEST = 0.003
# These ridges leave at zero the directions that the rows do not span.
_RIDGE, _RIDGE_OF_TRACE = 1e-9, 1e-14
_MORE_FEATURES = 3  # Than terms.
# Rows of `rows`. _FREE is one where the residual is not zero.
_SIZE, _LOG, _GAP, _FREE, _OWN_DOUBT, _ROOT, _WORK, _ITEMS = range(8)
_ROW_FIELDS = _ITEMS + ITEM_FIELDS
# `rows`, and room for a panel and for a square matrix.
type _Space = tuple[Floats, Floats, Floats]


@inline
def _believed(difference: float, doubt: float) -> float:
    """A difference from the usual size is believed as far as it stands out of its own error."""
    return difference - difference * doubt / (difference * difference + doubt)


@routine
def _write_sizes(rows: Floats, count: int, caution: float) -> float:
    """The sizes that the logarithms give, as far as they are believed. Returns the largest."""
    usual = largest = 0.0
    for i in range(count):
        usual += rows[_LOG, i]
    usual /= count
    for i in range(count):
        difference = _believed(rows[_LOG, i] - usual, caution * rows[_OWN_DOUBT, i])
        rows[_SIZE, i] = math.exp(difference + usual)
        largest = greater(largest, rows[_SIZE, i])
    return largest


@routine
def _write_features(terms: Floats, weights: Floats, features: Floats, space: _Space) -> None:
    """The features, made orthonormal over the free rows, and the doubt that they leave in each row."""
    (rows, panel, square), (width, size) = space, features.shape
    rank, count, heaviest = terms.shape[0], weights.shape[0], 0.0
    for i in range(count):
        heaviest = greater(heaviest, weights[i])
    for j in range(rank):
        for i in range(count):
            features[j, i] = terms[j, i]
            features[rank + 1, i] += terms[j, i] * terms[j, i]
    for i in range(count):
        features[rank, i] = 1.0
        features[rank + 1, i] = math.log(1 + features[rank + 1, i])
        features[rank + 2, i] = math.log(weights[i] / heaviest)
    write_products(features, rows, variable(_FREE), panel, square)
    factor_with_ridge(square, width, 0.0, _RIDGE / width)
    for a in range(width):
        for b in range(a):
            square[a, b] = -square[a, b]
    for start in range(0, size, PANEL_ROWS):
        stop = start + PANEL_ROWS if start + PANEL_ROWS < size else size
        for j in range(width):
            add_combination(square[j, :j], features, start, stop, features, j)
            own, doubt, scale = features[j, start:], rows[_OWN_DOUBT, start:], 1 / square[j, j]
            for i in range(stop - start):
                own[i] *= scale
                doubt[i] += _DOUBT * own[i] * own[i]


@routine
def _fit_middle(design: Floats, leverages: Floats, space: _Space) -> None:
    """A step towards Huber's fit of the last of `design` to the others. It leaves the _GAP from it."""
    (rows, panel, square), rank, count = space, design.shape[0] - 1, leverages.shape[0]
    least = _QUIETEST * _write_sizes(rows, count, _FEEDBACK)
    for i in range(count):
        size = greater(rows[_SIZE, i], least)
        rows[_ROOT, i] = 1 / math.sqrt(size * greater(abs(rows[_GAP, i]), size))
    write_products(design, rows, variable(_ROOT), panel, square)
    factor_with_ridge(square, rank, _RIDGE, _RIDGE_OF_TRACE)
    point = square[rank, :rank]
    for a in range(rank - 1, -1, -1):
        point[a] /= square[a, a]
        for b in range(a):
            point[b] -= point[a] * square[a, b]
    write_combination(point, design, rows, variable(_GAP))
    for i in range(count):
        rows[_GAP, i] = (design[rank, i] - rows[_GAP, i]) / greater(1 - leverages[i], _LEAST_LEFT)


@routine
def _fit_logs(features: Floats, count: int, space: _Space) -> float:
    """Move the logarithms by how much larger the gaps are than their sizes, but none further than
    those of the free rows. Returns the range of the moves."""
    (rows, _, square), work = space, variable(_WORK)
    for i in range(count):
        ratio = (abs(rows[_GAP, i]) * math.exp(-rows[_LOG, i]) + _CUSHION) / (1 + _CUSHION)
        rows[_WORK, i] = math.log(ratio) * rows[_FREE, i]
    for j in range(features.shape[0]):
        square[0, j] = 0.0
    add_dots(features, rows, work, square, variable(0))
    write_combination(square[0, : features.shape[0]], features, rows, work)
    low, high = math.inf, -math.inf
    for i in range(count):
        if rows[_FREE, i]:
            low, high = lesser(low, rows[_WORK, i]), greater(high, rows[_WORK, i])
    for i in range(count):
        rows[_LOG, i] += lesser(greater(rows[_WORK, i], low), high)
    return high - low


@kernel
def _fit_sizes(
    terms: Floats,
    residuals: Floats,
    weights: Floats,
    leverages: Floats,
    room: Floats,
    space: _Space,
) -> None:
    rank, count, rows = terms.shape[0], residuals.shape[0], space[0]
    design, features = room[: rank + 1], room[rank + 1 :]
    unit = typical_gap(residuals, variable(1), 0.0, rows[_ITEMS:])
    for j in range(rank):
        for i in range(count):
            design[j, i] = terms[j, i]
    for i in range(count):
        design[rank, i] = rows[_GAP, i] = residuals[i] / unit
        rows[_FREE, i] = residuals[i] != 0
    _write_features(terms, weights, features, space)
    for _ in range(_MOST_STEPS):
        _fit_middle(design, leverages, space)
        if _fit_logs(features, count, space) < _SETTLED:
            break
    _write_sizes(rows, count, 1.0)


def noise_sizes(terms: Floats, residuals: Floats, weights: Floats, leverages: Floats) -> Floats:
    """s for each row. The `terms` are padded to whole vectors."""
    (rank, size), tiled = terms.shape, whole_tiles(len(terms) + _MORE_FEATURES + 1)
    rows, room = np.zeros((_ROW_FIELDS, size)), np.zeros((2 * rank + 1 + _MORE_FEATURES, size))
    space = rows, np.zeros((tiled, 2 * PANEL_ROWS)), np.zeros((tiled, tiled))
    _fit_sizes(terms, residuals, weights, leverages, room, space)
    return rows[_SIZE, : len(residuals)]
