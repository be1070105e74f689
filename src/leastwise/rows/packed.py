"""The Gram matrix of many plain columns, which go straight from memory into strips.

The *body* is the leading floats of X, in whole strips. The *rest*, with the ones and y, is prepared
as any panel is, and packed after the body. Rows with gaps are left to the panels of `gram.py`.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.memory import FLOAT32, FLOAT64, copy_transposed, read
from leastwise.kernels.simd import LANES, Vector, floor, greater, lesser, load, splat, store, total
from leastwise.kernels.strips import ROWS, SIDE_BY_SIDE, add_across, add_corner
from leastwise.kernels.tiles import TILE
from leastwise.rows.deflation import Deflation, deflate_strips
from leastwise.rows.layout import ADDRESS, COLUMN_STEP, COUNT, KIND, ROW_STEP, Layout
from leastwise.rows.panel import SKEW, SPARE, aligned
from leastwise.rows.survey import FRACTION, HIGH, KEPT, LOW, ORIGIN, prepare_panel

# With fewer columns, too much of the work lies under the diagonal.
_LEAST_COLUMNS = 64 if LANES == 4 else 200
# A smaller block, or a smaller share of it in the body, does not repay the setting up.
_LEAST_ROWS, _LEAST_VALUES, _LEAST_SHARE = 1024, 400_000, 0.75
# The sums of this many rows join the totals at once. A gap wastes no more work than theirs.
_BATCH = 32 * ROWS
_STRIP_ROWS = ROWS + 2  # Keeps strips out of each other's cache sets.
# An address, the kind of the values there, and the step to the next row.
type _Place = tuple[int | np.int64, int, int]


class Totals(NamedTuple):
    """What a block's rows have added up to so far."""

    survey: Floats
    counters: Array
    products: Floats
    squares: Floats  # Of the targets that have no row of products.


class Packing(NamedTuple):
    """A block's columns, divided into the body and the rest."""

    starts: Array  # The address of each column of the body.
    kind: int
    size: int
    row_step: int
    rest: Array  # A table, as in a layout.


class _Batch(NamedTuple):
    """The totals of rows that may yet turn out to have a gap, and room to find them."""

    body_survey: Floats
    rest_survey: Floats
    counters: Array
    sums: Floats
    panel: Floats  # Of the rest.
    stage: Floats  # A strip's columns, before they are turned.
    strips: Floats  # The first is blank, for when the others do not come out in threes.
    strip_rows: Floats  # The same memory, a row of a strip at a time.
    pivots: Array  # Those of any deflation, with its multiples and room for the pivots' values.
    multiples: Floats
    room: Floats


def packing_of(layout: Layout, rows: int, targets: int) -> Packing | None:
    """The division, if the body is large enough to gain by it."""
    table, predictors = layout.table, layout.width - targets
    if predictors < _LEAST_COLUMNS or rows < max(_LEAST_ROWS, _LEAST_VALUES / predictors):
        return None
    _, kind, size, row_step, column_step, plain = table[0].tolist()
    if row_step == size:
        is_like = (table[:, KIND] == kind) & (table[:, ROW_STEP] == size)
        plain = int(table[np.logical_and.accumulate(is_like), COUNT].sum())
    elif column_step != size:
        return None
    body = min(plain, predictors) // LANES * LANES
    if kind not in (FLOAT64, FLOAT32) or body < _LEAST_SHARE * layout.width:
        return None
    # The column after the body is found too, as the rest starts there.
    pieces = np.repeat(np.arange(len(table)), table[:, COUNT])[: body + 1]
    places = np.arange(body + 1) - pieces.searchsorted(pieces)
    starts = table[pieces, ADDRESS] + places * table[pieces, COLUMN_STEP]
    rest = table[pieces[-1] :].copy()
    rest[0, ADDRESS], rest[0, COUNT] = starts[-1], rest[0, COUNT] - places[-1]
    return Packing(starts[:-1], kind, size, row_step, rest)


@inline
def _pack_strip(place: _Place, weighted: bool, batch: _Batch, n: int) -> Vector:
    """Survey, shift and weight the body's nth strip. The result is finite if every value is."""
    (address, kind, row_step), survey, j = place, batch.body_survey, n * LANES
    shift, fraction = load(survey, ORIGIN, j), load(survey, FRACTION, j)
    low, high, poison = load(survey, LOW, j), load(survey, HIGH, j), splat(0.0)
    is_plain = not weighted
    for m in range(j, j + LANES):
        is_plain &= survey[FRACTION, m] > 0
    for i in range(0, ROWS, 2):
        a = read(address + i * row_step, kind, LANES)
        b = read(address + (i + 1) * row_step, kind, LANES)
        low, high = lesser(low, lesser(a, b)), greater(high, greater(a, b))
        first, second = a - shift, b - shift
        if not is_plain:
            fraction = greater(fraction, greater(a - floor(a), b - floor(b)))
            first, second = first * splat(batch.panel[0, i]), second * splat(batch.panel[0, i + 1])
        store(batch.strips, 1 + n, i * LANES, first)
        store(batch.strips, 1 + n, (i + 1) * LANES, second)
        poison = poison + (first + second)
    store(survey, LOW, j, low)
    store(survey, HIGH, j, high)
    store(survey, FRACTION, j, fraction)
    return poison


@inline
def _turn(panel: Floats, j: int, batch: _Batch, n: int) -> None:
    """Turn a panel's columns from j into the nth strip."""
    step, first = panel.strides[0], (1 + n) * _STRIP_ROWS
    for i in range(0, ROWS, LANES):
        address = np.int64(panel.ctypes.data) + j * step + 8 * i
        copy_transposed(batch.strip_rows, first + i, 0, address, FLOAT64, step, LANES, LANES)


@inline
def _pack_body(packing: Packing, kind: int, start: int, weighted: bool, batch: _Batch) -> bool:
    """Pack the rows from `start`. Returns whether every value was finite."""
    starts, _, size, row_step, _ = packing
    poison = splat(0.0)
    for n in range(starts.shape[0] // LANES):
        if row_step == size:
            for m in range(LANES):
                address = starts[n * LANES + m] + start * size
                for i in range(0, ROWS, LANES):
                    store(batch.stage, m, i, read(address + i * size, kind, LANES))
            _turn(batch.stage, variable(0), batch, n)
            address = np.int64(batch.strips.ctypes.data) + (1 + n) * batch.strips.strides[0]
            poison = poison + _pack_strip((address, FLOAT64, 8 * LANES), weighted, batch, n)
        else:
            address = starts[n * LANES] + start * row_step
            poison = poison + _pack_strip((address, kind, row_step), weighted, batch, n)
    return total(poison) * 0 == 0


@inline
def _run_to_fetch(packing: Packing, later: int, n: int) -> tuple[int, int]:
    """The address and length of the nth strip's share of the rows from `later`."""
    starts, _, size, row_step, _ = packing
    if row_step == size:  # The strip's columns take turns, so that each run is long.
        return starts[n * LANES + later // ROWS % LANES] + later * size, LANES * ROWS * size
    length = ROWS * min(abs(row_step), 2 * size * starts.shape[0]) // (starts.shape[0] // LANES)
    return starts[0] + later * row_step + n * length, length


@routine
def _add_strips(strips: Floats, sums: Floats, packing: Packing, later: int) -> None:
    """Add the strips' upper products, and fetch the rows from `later`."""
    count, runs = strips.shape[0] - 1, packing.starts.shape[0] // LANES
    turns = count * (count + 1) // (2 * SIDE_BY_SIDE) * (LANES // TILE) // runs  # For each run.
    address = stride = run = turns_left = 0
    for first in range((count + 2) % SIDE_BY_SIDE - 1, count + 1, SIDE_BY_SIDE):
        for row in range(LANES, (first + 1) * LANES, TILE):
            if not turns_left:
                address, length = _run_to_fetch(packing, later, run if run < runs else 0)
                stride = (length - 1) // (turns * ROWS) + 1 if run < runs else 0
                run, turns_left = run + 1, turns
            add_across(strips, row, first, sums, (address, stride))
            address, turns_left = address + stride * ROWS, turns_left - 1
        for place in range(0, LANES, TILE):
            add_corner(strips, first + 1, place, sums)


@inline
def _move(own: Floats, out: Floats) -> None:
    for j in range(own.shape[0]):
        out[j] += own[j]
        own[j] = 0.0


@routine
def _hand_over(batch: _Batch, totals: Totals) -> None:
    """Move a batch into the totals. It has the ones after the body, and they have them first."""
    survey, counters, products, squares = totals
    body, width = batch.body_survey.shape[1], survey.shape[1]
    for i in range(1 + width):
        own = batch.sums[LANES + i, LANES : LANES + 1 + width]
        row, start = 1 + i if i < body else 0 if i == body else i, max(i, body + 1)
        if i <= body:
            _move(own[i:body], products[row, row:])
            _move(own[body : body + 1], products[0, row:])
        if row < products.shape[0]:
            _move(own[start:], products[row, start:])
        else:
            _move(own[i : i + 1], squares[i:])
    for row in range(survey.shape[0]):
        for j in range(width):
            survey[row, j] = (
                batch.body_survey[row, j] if j < body else batch.rest_survey[row, j - body]
            )
    for n in range(counters.shape[0]):
        counters[n] = batch.counters[n]


@kernel
def _accumulate(
    packing: Packing,
    weights: Floats,
    begin: int,
    end: int,
    targets: int,
    batch: _Batch,
    totals: Totals,
) -> int:
    body, weighted, rows = packing.starts.shape[0], weights.shape[0] > 0, variable(ROWS)
    panel, survey, counters = batch.panel, batch.rest_survey, batch.counters
    for start in range(begin, end, rows):
        prepare_panel(packing.rest, weights, start, rows, panel, targets, survey, counters)
        if packing.kind == FLOAT64:  # Each call is compiled apart, and never looks at the dtype.
            is_finite = _pack_body(packing, variable(FLOAT64), start, weighted, batch)
        else:
            is_finite = _pack_body(packing, variable(FLOAT32), start, weighted, batch)
        if not is_finite or counters[KEPT] < start + rows:
            break
        for n in range(body // LANES, batch.strips.shape[0] - 1):
            _turn(panel, n * LANES - body, batch, n)
        deflate_strips(batch.strips[1:], batch.pivots, batch.multiples, batch.room)
        _add_strips(batch.strips, batch.sums, packing, start + rows)
        if start + rows == min(begin + _BATCH, end):
            _hand_over(batch, totals)
            begin = start + rows
    return begin


def add_packed(
    packing: Packing,
    weights: Floats,
    rows: int,
    targets: int,
    totals: Totals,
    deflation: Deflation | None,
) -> int:
    """Go on from the rows in the totals, which were all kept, until a gap or the end is near.
    Returns the first row that was not added."""
    survey, body, begin = totals.survey, len(packing.starts), int(totals.counters[KEPT])
    count = survey.shape[1] // LANES + 2
    strips = aligned(count, _STRIP_ROWS * LANES)
    pivots, multiples = np.empty(0, np.int64), np.empty((0, 0))
    if deflation:  # The ones come after the body.
        places = np.arange(survey.shape[1]) + (np.arange(survey.shape[1]) >= body)
        pivots = places[deflation.order[: len(deflation.multiples)]]
        multiples = np.zeros((len(pivots), count * LANES))
        multiples[:, places] = deflation.multiples
    batch = _Batch(
        survey[:, :body].copy(),
        survey[:, body:].copy(),
        totals.counters.copy(),
        aligned(count * LANES, (count | 1) * LANES),  # An odd length spreads over the cache's sets.
        aligned(1 + survey.shape[1] - body + SPARE, ROWS + SKEW),
        aligned(LANES, ROWS),
        strips,
        strips.reshape(-1, LANES),
        pivots,
        multiples,
        np.empty((len(pivots), ROWS)),
    )
    return _accumulate(
        packing, weights, begin, rows - (rows - begin) % ROWS, targets, batch, totals
    )
