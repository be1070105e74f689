"""The products of a block's coded columns, from sums over each level and each pair of levels.

The sums are compensated, as one level may have every row. Zeros cannot be shifted, so these columns
are centred afterwards.
"""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.simd import LANES, load, splat, store, whole_vectors
from leastwise.rows.coded import Coded, category_at, slot_of
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import Tally
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel
from leastwise.rows.survey import AVERAGE, FRACTION, HIGH, LOW, MEAN, ORIGIN, SQUARED, blank_survey

# Centring may cancel a column's square to this share. Past it the block is read as dense.
_LEAST_CENTRED_SHARE = 1e-4


@routine
def _add_levels(
    codes: Array, values: Floats, first: int, rows: int, tile: Floats, sums: Floats, extremes: Floats
) -> None:  # fmt: skip
    """Add each row of the `tile`, times its value, to its slot. A slot's low parts follow its high."""
    width = tile.shape[1]
    for i in range(rows):
        tile[i, width - 1] = tile[i, 0] * values[i]
    for i in range(rows):
        if tile[i, 0] > 0:
            slot, value = slot_of(codes[i], first), values[i]
            for j in range(0, width, LANES):
                high, lost = two_sum(load(sums, slot, j), splat(value) * load(tile, i, j))
                store(sums, slot, j, high)
                store(sums, slot, width + j, load(sums, slot, width + j) + lost)
            if not extremes[slot, LOW] == value == extremes[slot, HIGH]:
                extremes[slot, LOW] = min(extremes[slot, LOW], value)
                extremes[slot, HIGH] = max(extremes[slot, HIGH], value)
                extremes[slot, FRACTION] = max(extremes[slot, FRACTION], value - np.floor(value))


@kernel
def _accumulate(
    table: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    survey: Floats,
    categories: Array,
    tile: Floats,
    sums: Floats,
    extremes: Floats,
    pairs: Floats,
) -> None:
    """Sum each slot's products with the centred (1, x), with itself, and with later categories."""
    for start in range(0, rows, panel.shape[1] - SKEW):
        count = min(panel.shape[1] - SKEW, rows - start)
        if load_panel(table, weights, start, count, panel)[0] == 0:
            continue
        own = panel[0]
        for i in range(count):
            tile[i, 0] = own[i]
        for j in range(survey.shape[1]):
            column, origin, mean = panel[1 + j], survey[ORIGIN, j], survey[MEAN, j]
            for i in range(count):
                tile[i, np.uint64(1 + j)] = own[i] * ((column[i] - origin) - mean)
        for k in range(categories.shape[0]):
            codes, values, first = category_at(categories, k, start)
            _add_levels(codes, values, first, count, tile, sums, extremes)
            for later in range(k + 1, categories.shape[0]):
                others, sizes, its_first = category_at(categories, later, start)
                for i in range(count):
                    if own[i] > 0:
                        a, b = slot_of(codes[i], first), slot_of(others[i], its_first)
                        pairs[a, b, 0], lost = two_sum(
                            pairs[a, b, 0], own[i] * values[i] * sizes[i]
                        )
                        pairs[a, b, 1] += lost


def _with_zeros(extremes: Floats, categories: Array) -> Floats:
    """A column has a zero wherever another slot of its category has a row."""
    seen, starts = extremes[LOW] <= extremes[HIGH], categories[:, 2] - 1
    filled = np.repeat(np.add.reduceat(seen, starts), np.diff(starts, append=len(seen)))
    zeros = np.where(filled > seen, 0.0, np.nan)
    extremes[LOW], extremes[HIGH] = np.fmin(extremes[LOW], zeros), np.fmax(extremes[HIGH], zeros)
    return extremes


def _sums(parts: Coded, survey: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """For the coded columns: their products with (1, x), their squares, the products of all but the
    last category's with later ones, and their extremes."""
    dense, categories, _, slots = parts
    layout, size = layout_of(dense), len(slots) + len(categories)
    panel, width = scratch_panel(layout.width, dense.rows), whole_vectors(2 + layout.width)
    sums, pairs = aligned(size, 2 * width), np.zeros((categories[-1, 2] - 1, size, 2))
    extremes = np.tile([np.inf, -np.inf, 0.0], (size, 1))
    reading = layout.table, layout.weights, dense.rows, panel, survey, categories
    _accumulate(*reading, aligned(panel.shape[1], width), sums, extremes, pairs)
    sums = (sums[:, :width] + sums[:, width:])[slots]
    upper = (pairs[:, :, 0] + pairs[:, :, 1])[slots[slots < len(pairs)]][:, slots]
    extremes = _with_zeros(extremes.T, categories)[:, slots]
    return sums[:, : 1 + layout.width], sums[:, -1], upper, extremes


def with_coded(
    parts: Coded, tally: Tally, survey: Floats, products: Floats, centred: bool
) -> tuple[Floats, Floats] | None:
    """The whole block's survey and products, as `Gram` has them, from those of its dense part. None if
    centring would cancel too much."""
    across, squares, upper, extremes = _sums(parts, survey)
    own, totals = blank_survey(len(squares), False).copy(), across[:, 0]
    own[: FRACTION + 1] = extremes
    own[SQUARED], own[MEAN if centred else AVERAGE] = np.sqrt(squares), totals / tally.weight
    if centred:
        constant = own[LOW] == own[HIGH]
        if (squares - totals * own[MEAN] < _LEAST_CENTRED_SHARE * squares)[~constant].any():
            return None
        own[ORIGIN, constant] = own[LOW, constant]
        own[MEAN, constant] = own[SQUARED, constant] = squares[constant] = 0.0
        upper[constant[: len(upper)]] = upper[:, constant] = across[constant] = 0.0
    coded, plain = np.flatnonzero(parts.is_coded), np.flatnonzero(~parts.is_coded)
    whole = np.empty((len(survey), len(parts.is_coded)))
    whole[:, coded], whole[:, plain] = own, survey
    lead = len(products) - 1  # The dense predictors.
    coded, plain = 1 + coded, 1 + plain
    down, along = np.zeros(1 + len(coded) + lead), np.zeros(1 + len(parts.is_coded))
    down[coded], along[coded] = -totals, own[MEAN]
    joint = np.outer(down, along)  # The centring, which is all that one category's levels share.
    joint[coded, coded] += squares
    joint[coded[: len(upper), None], coded] += upper
    joint[coded[:, None], plain] = across[:, 1:]
    joint[plain[:lead, None], coded] = across[:, 1 : 1 + lead].T
    joint[plain[:lead, None], plain] = products[1:, 1 : 1 + len(plain)]
    return whole, joint
