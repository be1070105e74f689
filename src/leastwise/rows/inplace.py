"""Residuals of one target, summed where the rows lie, and as accurate as `read_residuals`.

Each sum starts from an *anchor* that dwarfs its terms. Every step's change is then exact, so one
more operation finds what it lost to rounding: about half the work of double-double arithmetic.
A block in which the anchor could have cost some residual a digit is left to `rows/targets.py`.
"""

import math
from functools import cached_property

import numpy as np
from numba import uintp

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.memory import FLOAT32, FLOAT64, prefetch, read
from leastwise.kernels.simd import (
    LANES,
    Vector,
    add_totals,
    greater,
    lane,
    lesser,
    load,
    splat,
    store,
)
from leastwise.kernels.tiles import TILE
from leastwise.rows.block import Block, Bundle
from leastwise.rows.coded import coded_columns
from leastwise.rows.layout import layout_of
from leastwise.rows.narrow import MOST_COLUMNS, write_narrow
from leastwise.rows.panel import SKEW, aligned
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.sparse import sparse_rows
from leastwise.rows.targets import Targets, packed_targets, plus_multiple, write_targets

type Pair = tuple[Vector, Vector]  # A sum and what it has lost, or the least and greatest sums.
type Term = tuple[Vector, Vector, Vector]  # The origin, and both parts of the multiple.
type Piece = tuple[int, int, int, int, int]  # As in a layout's table, without the kind.

_STRIP = 1024  # Rows whose sums stay in the first-level cache.
_TRIAL = 16  # Rows that are summed plainly, to find a first anchor.
_HIGH, _LOW = range(2)
# An anchor is chosen this many times the largest sum, and is kept while it is this many times.
_ROOM, _LEAST_ROOM = 256.0, 32.0
_AHEAD_BYTES = 2**11
_TARGET_WORK = 0.5  # What each target adds for each value, once that is in a panel.


@inline
def _added(sums: Pair, x: Vector, term: Term) -> Pair:
    return plus_multiple(sums, x - term[0], term[1], term[2], True)


@inline
def _widened(span: Pair, high: Vector) -> Pair:
    return lesser(span[0], high), greater(span[1], high)


@inline
def _add_down(sums: Floats, i: int, x: Vector, term: Term, span: Pair) -> Pair:
    high, low = _added((load(sums, _HIGH, i), load(sums, _LOW, i)), x, term)
    store(sums, _HIGH, i, high)
    store(sums, _LOW, i, low)
    return _widened(span, high)


@inline
def _add_columns(
    sums: Floats, rows: int, piece: Piece, kind: int, terms: Floats, first: int, span: Pair
) -> Pair:
    """Add a piece whose columns are contiguous, with a lane for each row."""
    start, size, _, column_step, count = piece
    whole, ahead = rows - rows % LANES, column_step if count > 1 else _AHEAD_BYTES
    for j in range(first, first + count):
        address = start + (j - first) * column_step
        term = splat(terms[0, j]), splat(terms[1, j]), splat(terms[2, j])
        for i in range(0, whole, LANES):
            prefetch(address + i * size + ahead)
            span = _add_down(sums, i, read(address + i * size, kind, LANES), term, span)
        for i in range(whole, rows):  # One at a time, as lanes past the end must not widen `span`.
            x = splat(lane(read(address + i * size, kind, 1), 0))
            high, low = _added((splat(sums[_HIGH, i]), splat(sums[_LOW, i])), x, term)
            sums[_HIGH, i], sums[_LOW, i], span = lane(high, 0), lane(low, 0), _widened(span, high)
    return span


@inline
def _add_across(
    four: tuple, places: tuple, offset: int, kind: int, count: int, term: Term, span: Pair
) -> tuple[tuple, Pair]:
    a = _added(four[0], read(places[0] + offset, kind, count), term)
    b = _added(four[1], read(places[1] + offset, kind, count), term)
    c = _added(four[2], read(places[2] + offset, kind, count), term)
    d = _added(four[3], read(places[3] + offset, kind, count), term)
    return (a, b, c, d), _widened(_widened(_widened(_widened(span, a[0]), b[0]), c[0]), d[0])


@inline
def _term_across(terms: Floats, j: int, count: int) -> Term:
    at, step = np.intp(terms.ctypes.data) + 8 * j, terms.strides[0]
    kind = variable(FLOAT64)
    return read(at, kind, count), read(at + step, kind, count), read(at + 2 * step, kind, count)


@inline
def _add_rows(
    sums: Floats, rows: int, piece: Piece, kind: int, terms: Floats, first: int, anchor: float
) -> Pair:
    """Add a piece whose rows are contiguous, four at a time, with a lane for each column."""
    start, size, row_step, _, count = piece
    whole, last, base = count - count % LANES, start + (rows - 1) * row_step, splat(anchor)
    span, blank = (base, base), (base, splat(0.0))
    for i in range(0, rows, TILE):
        at, four = start + i * row_step, (blank, blank, blank, blank)
        places = (
            at,
            at + row_step if i + 1 < rows else last,
            at + 2 * row_step if i + 2 < rows else last,
            at + 3 * row_step if i + 3 < rows else last,
        )
        for j in range(0, whole, LANES):
            for n in range(0, TILE * LANES, 8):
                prefetch(at + TILE * row_step + (TILE * j + n) * size + _AHEAD_BYTES)
            term = _term_across(terms, first + j, variable(LANES))
            four, span = _add_across(four, places, j * size, kind, variable(LANES), term, span)
        if whole < count:
            term = _term_across(terms, first + whole, count - whole)
            four, span = _add_across(four, places, whole * size, kind, count - whole, term, span)
        a, b, c, d = four
        # All are multiples of the anchor's last place, so these totals are exact.
        add_totals(sums, _HIGH, i, (a[0] - base, b[0] - base, c[0] - base, d[0] - base))
        add_totals(sums, _LOW, i, (a[1], b[1], c[1], d[1]))
    return span


@inline
def _add_piece(
    sums: Floats, rows: int, piece: Piece, kind: int, terms: Floats, first: int, anchor: float
) -> float:
    """Returns how far any sum may have moved from the anchor, or NaN if the piece is strided."""
    _, size, row_step, column_step, count = piece
    span, lanes, farthest = (splat(anchor), splat(anchor)), 1, 0.0
    if row_step == size:
        span = _add_columns(sums, rows, piece, kind, terms, first, span)
    elif column_step == size or count == 1:
        span, lanes = _add_rows(sums, rows, piece, kind, terms, first, anchor), min(count, LANES)
    else:
        return math.nan
    for n in range(LANES):
        farthest = greater(farthest, greater(anchor - lane(span[0], n), lane(span[1], n) - anchor))
    return farthest * lanes


@routine
def _sum_strip(
    table: Array, start: int, rows: int, terms: Floats, anchor: float, sums: Floats
) -> float:
    """Sum some rows from the anchor. Returns a bound on how far any sum moved from it."""
    for i in range(0, rows, LANES):
        store(sums, _HIGH, i, splat(anchor))
        store(sums, _LOW, i, splat(0.0))
    first, farthest, across = variable(1), 0.0, 0.0
    for n in range(table.shape[0]):
        address, kind, size, row_step, column_step, count = (
            table[n, 0], table[n, 1], table[n, 2], table[n, 3], table[n, 4], table[n, 5]
        )  # fmt: skip
        piece = address + start * row_step, size, row_step, column_step, count
        # Each call is compiled apart, so that the loops for floats do not look at the dtype.
        if kind == FLOAT64:
            moved = _add_piece(sums, rows, piece, variable(FLOAT64), terms, first, anchor)
        elif kind == FLOAT32:
            moved = _add_piece(sums, rows, piece, variable(FLOAT32), terms, first, anchor)
        else:
            moved = _add_piece(sums, rows, piece, kind, terms, first, anchor)
        if row_step == size:  # Its span includes what the earlier pieces added.
            farthest = greater(farthest, moved)
        else:
            across += moved
        first += count
    return farthest + across


@inline
def _anchor_for(farthest: float) -> float:
    """In the middle of a binade, so that sums near it all have the same last place."""
    return math.ldexp(1.5, math.frexp(farthest * _ROOM)[1])


@kernel
def _write_anchored(
    table: Array, terms: Floats, top: float, responses: bool, sums: Floats, out: Floats
) -> bool:
    """As `write_narrow`. Returns whether every residual is finite, and far larger than the bound on
    its error."""
    level, level_low, total = terms[1, 0], terms[2, 0], out.shape[0]
    width = terms.shape[1] - 1
    anchor = _anchor_for(_sum_strip(table, variable(0), min(_TRIAL, total), terms, 0.0, sums))
    for start in range(0, total, _STRIP):
        rows = min(_STRIP, total - start)
        farthest = _sum_strip(table, start, rows, terms, anchor, sums)
        if farthest * _LEAST_ROOM > anchor:
            anchor = _anchor_for(farthest)
            farthest = _sum_strip(table, start, rows, terms, anchor, sums)
        # Each of `width` losses is under ε·anchor, and is added to a sum of as many.
        right, least = farthest * _LEAST_ROOM <= anchor, anchor * EPSILON * (width + 2) ** 2
        for i in range(rows):
            high, low = two_sum(sums[_HIGH, i] - anchor, level)
            residual = high + (low + (sums[_LOW, i] + level_low))
            out[uintp(start + i)] = residual if responses else top - residual
            right &= (least < abs(residual)) & (abs(residual) < math.inf)
        if not right:
            return False
    return True


def _residual_terms(plane: Plane) -> Floats:
    """The origin, and both parts of the multiple in a residual, of 1, of each predictor and of y."""
    terms = np.zeros((3, 1 + len(plane.origin)))
    terms[0, 1:], terms[1:, :-1], terms[1, -1] = plane.origin, -plane.terms[:, 0], 1.0
    return terms


def _write_in_place(block: Block, terms: Floats, responses: bool, out: Floats) -> bool:
    """Write y - ŷ or, for a block without `responses`, ŷ, in the shape (rows, 1). Returns False, and
    leaves the work to panels, if the block has gaps, absent rows or more than numbers."""
    if block.weighting is not None and not (block.weighting.loss > 0).all():
        return False
    if not all(isinstance(piece, (np.ndarray, Bundle)) for piece in block.pieces):
        return False
    layout, top = layout_of(block), terms[0, -1]
    if layout.width >= terms.shape[1]:  # It has more than the predictors and y.
        return False
    if layout.width <= MOST_COLUMNS and write_narrow(layout.table, terms, top, responses, out.T):
        return True
    sums = aligned(2, min(_STRIP, block.rows) // 8 * 8 + SKEW)
    return _write_anchored(layout.table, terms, top, responses, sums, out[:, 0])


def _is_dense(block: Block) -> bool:
    return not (coded_columns(block) or sparse_rows(block) or len(layout_of(block).twins))


class PackedPlane:
    """A plane that is ready for any number of blocks and threads."""

    def __init__(self, plane: Plane) -> None:
        self._plane, (self._targets, self._inputs) = plane, plane.slopes.shape
        self._terms = _residual_terms(plane) if self._targets == 1 else None

    @property
    def work(self) -> float:
        """What a row costs, in values that are only read."""
        return (self._inputs + 1) * (1 if self._targets == 1 else 1 + _TARGET_WORK * self._targets)

    def residuals(self, block: Block, out: Floats | None = None) -> Floats:
        """y - ŷ, shape (rows, targets), and NaN in rows that are left out."""
        return self._read(block, True, out)

    def heights(self, block: Block, out: Floats | None = None) -> Floats:
        """ŷ, likewise, for a block of predictors."""
        return self._read(block, False, out)

    @cached_property
    def _packed(self) -> Targets:
        return packed_targets(self._plane)

    def _read(self, block: Block, responses: bool, out: Floats | None) -> Floats:
        out = np.empty((block.rows, self._targets)) if out is None else out
        if self._terms is not None and _write_in_place(block, self._terms, responses, out):
            return out
        if _is_dense(block):
            write_targets(block, self._packed, responses, out)
        else:
            residuals = read_residuals(block, self._plane)
            out[:] = residuals if responses else self._plane.origin[self._inputs :] - residuals
        return out
