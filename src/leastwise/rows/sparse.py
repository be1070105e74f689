"""Blocks that are mostly zeros, as compressed rows: sparse matrices, and large categories."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numba import uintp
lazy from scipy import sparse

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, add_product, two_sum
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.simd import greater, lesser
from leastwise.rows.block import Block, Bundle, Compressed, Indicators, Piece, Rounded, width_of
from leastwise.rows.survey import (
    BROKEN,
    CHECKSUM,
    COUNTERS,
    FRACTION,
    HIGH,
    KEPT,
    LOW,
    ORDER,
    ORDER_BASE,
    ORDER_PRIME,
    ORIGIN,
    blank_survey,
    fingerprint,
    row_fingerprint,
)

# Categories are read as sparse from this many columns, if each row fills few enough of them.
_FEWEST_COLUMNS, _FULLEST = 300, 0.03


class SparseRows(NamedTuple):
    """[X y] by rows. `loss` is zero in the rows that are left out, which `counters` tallies."""

    starts: Array
    columns: Array
    values: Floats
    loss: Floats
    width: int
    counters: Array


def is_sparse(width: int, filled: int) -> bool:
    """Whether rows of `width` columns, with `filled` of them not zero, are read as sparse."""
    return width >= _FEWEST_COLUMNS and filled <= _FULLEST * width


def _filled(piece: Piece) -> int:
    """How many of a piece's columns a row can fill."""
    if isinstance(piece, Compressed):
        return 0
    return 1 if isinstance(piece, Indicators) else width_of(piece)


def leading(pieces: Sequence[Piece], columns: int) -> Sequence[Piece]:
    """The pieces that hold the first `columns`. Only a matrix can have both predictors and targets."""
    found: list[Piece] = []
    for piece in pieces:
        if (width := width_of(piece)) > columns:
            return [*found, np.asarray(piece)[:, :columns]] if columns else found
        found.append(piece)
        columns -= width
    return found


def _compressed(piece: Piece, rows: int) -> Compressed:
    if isinstance(piece, Compressed):
        return piece
    if isinstance(piece, Indicators):  # A row with no column of its own must still show a gap.
        values = np.where(piece.codes >= 0, piece.values, 0 * piece.values)
        return Compressed(np.arange(rows + 1), np.maximum(piece.codes, 0), values, piece.width)
    piece = piece.matrix() if isinstance(piece, Bundle) else piece
    dense = np.array(piece.values if isinstance(piece, Rounded) else piece, np.float64, order="C")
    width = width_of(piece)
    return Compressed(
        np.arange(rows + 1) * width,
        np.tile(np.arange(width, dtype=np.int32), rows),
        dense.ravel(),
        width,
    )


@inline
def entries_of(starts: Array, i: int) -> range:
    """The places of row i's entries. Being unsigned, they need no test for wrapping round."""
    return range(uintp(starts[i]), uintp(starts[i + 1]))


@kernel
def _append(
    starts: Array,
    columns: Array,
    values: Floats,
    first: int,
    ends: Array,
    out_columns: Array,
    out_values: Floats,
    loss: Floats,
) -> None:
    for i in range(ends.shape[0]):
        place, poison = uintp(ends[i]), 0.0
        for n in entries_of(starts, i):
            out_columns[place], out_values[place] = first + columns[n], values[n]
            place, poison = place + uintp(1), poison + values[n] * 0
        ends[i] = place
        if poison != 0 and loss[i] != 0:
            loss[i] = np.nan


def sparse_rows(block: Block) -> SparseRows | None:
    """The block as sparse rows, made once, or None if it is better read as dense."""
    if block.sparse is None:
        block.sparse = False
        if not {Compressed, Indicators}.isdisjoint(map(type, block.pieces)):
            width, filled = sum(map(width_of, block.pieces)), sum(map(_filled, block.pieces))
            if isinstance(block.pieces[0], Compressed) or is_sparse(width, filled):
                block.sparse = _joined(block, width)
    return block.sparse or None


def _side_by_side(parts: Sequence[Compressed], loss: Floats) -> tuple[Array, Array, Floats]:
    """The parts as one. The `loss` of a row with a gap becomes NaN."""
    starts: Any = reduce(np.add, (part.starts - part.starts[0] for part in parts))
    if len(parts) == 1:  # As in predicting, where a copy would take longer than all the rest.
        own = slice(parts[0].starts[0], parts[0].starts[-1])
        if np.isfinite(parts[0].values[own]).all():
            return starts, parts[0].columns[own], parts[0].values[own]
    columns, values = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    ends, first = starts[:-1].copy(), 0
    for part in parts:
        _append(part.starts, part.columns, part.values, first, ends, columns, values, loss)
        first += part.width
    return starts, columns, values


def _joined(block: Block, width: int) -> SparseRows:
    with np.errstate(invalid="ignore"):
        parts = [_compressed(piece, block.rows) for piece in block.pieces]
    loss = np.ones(block.rows) if block.weighting is None else block.weighting.loss.copy()
    starts, columns, values = _side_by_side(parts, loss)
    counters, broken = np.zeros(COUNTERS, np.int64), np.isnan(loss)
    loss[broken] = 0.0
    counters[KEPT], counters[BROKEN] = np.count_nonzero(loss > 0), np.count_nonzero(broken)
    return SparseRows(starts, columns, values, loss, width, counters)


@kernel
def _survey(
    starts: Array,
    columns: Array,
    values: Floats,
    loss: Floats,
    first_target: int,
    survey: Floats,
    stored: Array,
    counters: Array,
) -> None:
    checksum = order = 0
    for i in range(loss.shape[0]):
        if not loss[i] > 0:
            continue
        # Every target is stored, so the row ends with the last.
        own = row_fingerprint(values[starts[i + 1] - 1], loss[i])
        order = (order * ORDER_BASE + own) % ORDER_PRIME
        for n in entries_of(starts, i):
            j, x = np.uint32(columns[n]), values[n]
            stored[j] += 1
            survey[LOW, j], survey[HIGH, j] = lesser(x, survey[LOW, j]), greater(x, survey[HIGH, j])
            if x != np.floor(x):
                survey[FRACTION, j] = 1.0
            if j >= first_target:
                checksum += fingerprint(x)
    counters[CHECKSUM], counters[ORDER] = checksum, order


def sparse_origin(survey: Floats) -> Floats:
    """A shift for each column that has no zeros and lies so far from zero that shifting is exact."""
    low, high = survey[LOW], survey[HIGH]
    return np.where(high - low <= np.minimum(np.abs(low), np.abs(high)), low, 0.0)


def survey_rows(rows: SparseRows, targets: int, centred: bool) -> tuple[Floats, Array]:
    """A survey, and the counters."""
    survey, stored = blank_survey(rows.width, centred=False).copy(), np.zeros(rows.width, np.int64)
    counters = rows.counters.copy()
    _survey(*rows[:4], rows.width - targets, survey, stored, counters)
    low, high, zeros = survey[LOW], survey[HIGH], stored < counters[KEPT]
    low[zeros], high[zeros] = np.minimum(low[zeros], 0.0), np.maximum(high[zeros], 0.0)
    if centred and counters[KEPT]:
        survey[ORIGIN] = sparse_origin(survey)
    return survey, counters


@kernel
def accumulate_residuals(
    starts: Array,
    columns: Array,
    values: Floats,
    loss: Floats,
    loss_low: Floats,
    origin: Floats,
    terms: Floats,
    units: Floats,
    chosen: Array,
    residuals: Floats,
    sums: Floats,
) -> None:
    """Fill `residuals` if it has rows, and otherwise `sums`, as the dense passes do.

    `sums` is for the fitted rows, where a column with an origin has no zeros and is shifted exactly.
    """
    predictors, fitted = terms.shape[2] - 1, residuals.shape[0] == 0
    for t in range(terms.shape[1]):
        level, level_low = -terms[0, t, 0], -terms[1, t, 0]
        slopes, slopes_low = terms[0, t, 1:], terms[1, t, 1:]
        for k in range(0 if fitted else predictors):
            level, level_low = add_product(level, level_low, origin[k], slopes[k], slopes_low[k])
        for i in range(loss.shape[0]):
            if not loss[i] > 0:
                continue
            high, low = level, level_low
            for n in entries_of(starts, i):
                j = np.uint32(columns[n])
                if j >= predictors:  # The targets come last, and all are stored.
                    at = np.int64(n) + chosen[t]
                    if at < starts[i + 1]:
                        y = values[at] - origin[predictors + t]
                        high, low = add(high, low, y, 0.0 * low)
                    break
                x = values[n] - origin[j] if fitted else values[n]
                high, low = add_product(high, low, -x, slopes[j], slopes_low[j])
            if not fitted:
                residuals[i, t] = high + low
                continue
            high, low = two_sum(high * units[t], low * units[t])
            cross = high * loss_low[i] if loss_low.shape[0] else 0.0
            pull, pull_low = add_product(0.0 * high, cross, loss[i], high, low)
            sums[0, t, 0], sums[1, t, 0] = add(sums[0, t, 0], sums[1, t, 0], pull, pull_low)
            last = 1 + predictors
            sums[0, t, last], sums[1, t, last] = add(
                sums[0, t, last], sums[1, t, last], pull * high, 0.0 * high
            )
            for n in entries_of(starts, i):
                j = np.uint32(columns[n])
                if j >= predictors:
                    break
                high, low = add_product(
                    sums[0, t, 1 + j], sums[1, t, 1 + j], values[n] - origin[j], pull, pull_low
                )
                sums[0, t, 1 + j], sums[1, t, 1 + j] = two_sum(high, low)


def as_matrix(rows: SparseRows, origin: Floats) -> Any:
    """[X y] - origin as a SciPy matrix, with zeros in the rows that are left out."""
    values = rows.values - origin[rows.columns] if origin.any() else rows.values
    if not rows.loss.all():
        values = np.where(np.repeat(rows.loss > 0, np.diff(rows.starts)), values, 0.0)
    starts = rows.starts.astype(np.int32) if len(values) < 2**31 else rows.starts
    return sparse.csr_array((values, rows.columns, starts), shape=(len(rows.loss), rows.width))


@kernel
def add_normal_product(
    starts: Array,
    columns: Array,
    values: Floats,
    loss: Floats,
    vector: Floats,
    level: float,
    out: Floats,
) -> float:
    """out += Xᵀ·loss·(X @ vector - level), in one reading. Returns Σ loss·(X @ vector - level)."""
    pulls = 0.0
    for i in range(loss.shape[0]):
        if loss[i] > 0:
            even, odd = -level, 0.0
            for n in entries_of(starts, i):
                even, odd = odd, even + values[n] * vector[np.uint32(columns[n])]
            pull = loss[i] * (even + odd)
            pulls += pull
            for n in entries_of(starts, i):
                out[np.uint32(columns[n])] += pull * values[n]
    return pulls
