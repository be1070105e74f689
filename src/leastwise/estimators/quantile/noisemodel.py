"""The size s(x) of each row's noise, up to a factor.

Its logarithm is linear in some features: a constant, the terms, and the logarithms of a row's distance
from the centre and of its weight. It is measured about the middle of the rows, which is steadier than a
tail. So each step fits that middle by Huber's loss, and then the logarithm to the gaps from it.

A row's gap counts as far as its leverage leaves it free. For the rest, the row holds its size up to
the usual one. Without that, a few rows that happen to line up would seem ever quieter.
"""

import math

import numpy as np

from leastwise.estimators.quantile.columns import (
    PANEL_ROWS,
    add_combination,
    add_dots,
    write_combination,
    write_products,
)
from leastwise.estimators.quantile.ranking import ITEM_FIELDS, typical_gap
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import greater, lesser
from leastwise.kernels.tiles import whole_tiles

# Added to each residual's size, next to the usual size, so that its logarithm is never wild.
_CUSHION = 0.5
# A difference in that logarithm is half believed if its square is this over its number of rows.
_DOUBT = 0.6
# Weights need this much more proof, as a row that weighs more is fitted closer and seems quieter still.
_FEEDBACK = 20.0
_HOLD = 0.5  # The usual size counts as so many rows, in a group that seems quieter.
# A size that rests on a few rows is raised by this many times its doubt, as t would widen an interval.
_CAUTION = 3.0
_SETTLED, _MOST_STEPS = 0.1, 20  # A change in the logarithms that is too small to matter.
_LEAST_FREE = 1e-3  # Added to each row's freedom, so that no gap is magnified from rounding.
# Weighing a row as quieter than this, next to the noisiest, would only cost digits.
_QUIETEST = 0.003
# Noise grows about as the first power of distance or weight at most. So those two slopes have a prior
# of this precision, and a feature that barely varies has no effect.
_PRECISION_OF_POWERS = 1.0
_RIDGE = 1e-12  # Of the trace. It leaves at zero the directions that no row has any part in.
_MORE_FEATURES = 3  # Than terms.
# Rows of `rows`. The GAP is from the middle, and the LEVERAGE is among these rows, unweighted. A SIZE
# is to be multiplied by its MARGIN for its own error. The PULL is what the middle leaves of a row,
# times its weight in that fit over the mean weight.
SIZE, GAP, LEVERAGE, MARGIN, PULL, _LOG, _OWN_DOUBT, _WORK, _ITEMS = range(9)
_ROW_FIELDS = _ITEMS + ITEM_FIELDS
# `rows`, and room for a panel and for a square matrix.
type _Space = tuple[Floats, Floats, Floats]


@routine
def _factor(square: Floats, terms: int) -> None:
    """Cholesky's factor of a lower triangle, in place. One more row is solved with it on the way."""
    trace = 0.0
    for a in range(terms):
        trace += square[a, a]
    for b in range(terms):
        square[b, b] += _RIDGE * trace
        for a in range(b, terms + 1):
            left = square[a, b]
            for j in range(b):
                left -= square[a, j] * square[b, j]
            square[a, b] = math.sqrt(left) if a == b else left / square[b, b]


@routine
def _write_sizes(rows: Floats, count: int, usual: float, proof: float) -> float:
    """A difference from the `usual` logarithm is believed as far as it stands out of its own error.
    Returns the largest size."""
    largest = 0.0
    for i in range(count):
        difference, doubt = rows[_LOG, i] - usual, rows[_OWN_DOUBT, i]
        belief = difference * difference / (difference * difference + proof * doubt)
        rows[SIZE, i] = math.exp(usual + belief * difference)
        rows[MARGIN, i] = 1 + _CAUTION * doubt * belief if difference > 0 else 1.0
        largest = greater(largest, rows[SIZE, i])
    return largest


@routine
def _write_features(terms: Floats, weights: Floats, features: Floats, space: _Space) -> None:
    """The features, made orthonormal, and the leverage and the doubt that they give each row."""
    (rows, panel, square), (width, size) = space, features.shape
    rank, count, heaviest = terms.shape[0], weights.shape[0], 0.0
    for i in range(count):
        heaviest = greater(heaviest, weights[i])
    for j in range(rank):
        for i in range(count):
            features[j, i] = terms[j, i]
            features[rank + 1, i] += terms[j, i] * terms[j, i]
    for i in range(count):
        features[rank, i] = rows[_WORK, i] = 1.0
        features[rank + 1, i] = math.log(1 + features[rank + 1, i])
        features[rank + 2, i] = math.log(weights[i] / heaviest) if weights[i] < heaviest else 0.0
    write_products(features, rows, variable(_WORK), panel, square)
    for j in range(rank + 1, width):
        square[j, j] += _PRECISION_OF_POWERS
    _factor(square, width)
    for a in range(width):
        for b in range(a):
            square[a, b] = -square[a, b]
    for start in range(0, size, PANEL_ROWS):
        stop = start + PANEL_ROWS if start + PANEL_ROWS < size else size
        leverages, doubt = rows[LEVERAGE, start:], rows[_OWN_DOUBT, start:]
        for j in range(width):
            add_combination(square[j, :j], features, start, stop, features, j)
            own, scale, is_term = features[j, start:], 1 / square[j, j], j < rank
            for i in range(stop - start):
                own[i] *= scale
                doubt[i] += _DOUBT * own[i] * own[i]
                leverages[i] += own[i] * own[i] if is_term else 0.0


@routine
def _fit_middle(design: Floats, count: int, usual: float, space: _Space) -> None:
    """A step towards Huber's fit. The last of `design` is what that leaves, and the rest are terms."""
    (rows, panel, square), rank, work = space, design.shape[0] - 1, variable(_WORK)
    least, whole = _QUIETEST * _write_sizes(rows, count, usual, _FEEDBACK), 0.0
    for i in range(count):
        size = greater(rows[SIZE, i], least)
        rows[PULL, i] = weight = 1 / (size * greater(abs(rows[GAP, i]), size))
        rows[_WORK, i], whole = math.sqrt(weight), whole + weight
    write_products(design, rows, work, panel, square)
    _factor(square, rank)
    point = square[rank, :rank]
    for a in range(rank - 1, -1, -1):
        point[a] /= square[a, a]
        for b in range(a):
            point[b] -= point[a] * square[a, b]
    write_combination(point, design, rows, work)
    for i in range(count):
        design[rank, i] -= rows[_WORK, i]
        rows[PULL, i] *= design[rank, i] * (count / whole)
        rows[GAP, i] = design[rank, i] / math.sqrt(1 + _LEAST_FREE - rows[LEVERAGE, i])


@routine
def _fit_logs(features: Floats, count: int, usual: float, space: _Space) -> tuple[float, float]:
    """Move the logarithms by how much larger the gaps are than their sizes. Returns their mean, and
    the range of the moves."""
    (rows, _, square), work = space, variable(_WORK)
    for i in range(count):
        own, leverage = rows[_LOG, i], rows[LEVERAGE, i]
        ratio = (abs(rows[GAP, i]) * math.exp(-own) + _CUSHION) / (1 + _CUSHION)
        held = _HOLD * leverage * greater(usual - own, 0.0)
        rows[_WORK, i] = own - usual + (1 - leverage) * math.log(ratio) + held
    for j in range(features.shape[0]):
        square[0, j] = 0.0
    add_dots(features, rows, work, square, variable(0))
    write_combination(square[0, : features.shape[0]], features, rows, work)
    low, high, whole = math.inf, -math.inf, 0.0
    for i in range(count):
        own = usual + rows[_WORK, i]
        low, high = lesser(low, own - rows[_LOG, i]), greater(high, own - rows[_LOG, i])
        rows[_LOG, i], whole = own, whole + own
    return whole / count, high - low


@kernel
def _fit_sizes(
    terms: Floats, residuals: Floats, weights: Floats, room: Floats, space: _Space
) -> None:
    rank, count, rows = terms.shape[0], residuals.shape[0], space[0]
    design, features, usual = room[: rank + 1], room[rank + 1 :], 0.0
    unit = typical_gap(residuals, variable(1), 0.0, rows[_ITEMS:])
    for j in range(rank):
        for i in range(count):
            design[j, i] = terms[j, i]
    for i in range(count):
        design[rank, i] = rows[GAP, i] = residuals[i] / unit
    _write_features(terms, weights, features, space)
    for _ in range(_MOST_STEPS):
        _fit_middle(design, count, usual, space)
        usual, moves = _fit_logs(features, count, usual, space)
        if moves < _SETTLED:
            break
    _write_sizes(rows, count, usual, 1.0)
    for i in range(count):
        rows[GAP, i] *= unit
        rows[PULL, i] *= unit


def noise_of(terms: Floats, residuals: Floats, weights: Floats) -> Floats:
    """The fields from SIZE to PULL, for rows whose `terms` are padded to whole vectors."""
    (rank, size), tiled = terms.shape, whole_tiles(len(terms) + _MORE_FEATURES + 1)
    rows, room = np.zeros((_ROW_FIELDS, size)), np.zeros((2 * rank + 1 + _MORE_FEATURES, size))
    space = rows, np.zeros((tiled, 2 * PANEL_ROWS)), np.zeros((tiled, tiled))
    _fit_sizes(terms, residuals, weights, room, space)
    return rows[:_LOG, : len(residuals)]
