"""Blocks that are mostly zeros, as compressed rows: sparse matrices, and large categories."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, add_product, two_sum
from leastwise.kernels.jit import kernel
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
        for n in range(starts[i], starts[i + 1]):
            out_columns[ends[i]], out_values[ends[i]] = first + columns[n], values[n]
            ends[i] += 1
            if values[n] * 0 != 0 and loss[i] != 0:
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


def _joined(block: Block, width: int) -> SparseRows:
    with np.errstate(invalid="ignore"):
        parts = [_compressed(piece, block.rows) for piece in block.pieces]
    starts: Any = sum(part.starts - part.starts[0] for part in parts)
    columns, values, ends = np.empty(starts[-1], np.int32), np.empty(starts[-1]), starts[:-1].copy()
    loss, first = np.ones(block.rows) if block.weighting is None else block.weighting.loss.copy(), 0
    for part in parts:
        _append(part.starts, part.columns, part.values, first, ends, columns, values, loss)
        first += part.width
    counters, broken = np.zeros(COUNTERS, np.int64), np.isnan(loss)
    loss[broken] = 0.0
    counters[KEPT], counters[BROKEN] = np.count_nonzero(loss), broken.sum()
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
        if loss[i] > 0:  # Every target is stored, so the row ends with the last.
            own = row_fingerprint(values[starts[i + 1] - 1], loss[i])
            order = (order * ORDER_BASE + own) % ORDER_PRIME
        for n in range(starts[i], starts[i + 1] if loss[i] > 0 else starts[i]):
            j, x = columns[n], values[n]
            stored[j] += 1
            survey[LOW, j] = x if x < survey[LOW, j] else survey[LOW, j]
            survey[HIGH, j] = x if x > survey[HIGH, j] else survey[HIGH, j]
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
        for j in range(0 if fitted else predictors):
            level, level_low = add_product(
                level, level_low, origin[j], terms[0, t, 1 + j], terms[1, t, 1 + j]
            )
        for i in range(loss.shape[0]):
            if not loss[i] > 0:
                continue
            high, low = level, level_low
            for n in range(starts[i], starts[i + 1]):
                j = columns[n]
                if j >= predictors:  # The targets come last, and all are stored.
                    if n + chosen[t] < starts[i + 1]:
                        y = values[n + chosen[t]] - origin[predictors + t]
                        high, low = add(high, low, y, 0.0 * low)
                    break
                x = values[n] - origin[j] if fitted else values[n]
                high, low = add_product(high, low, -x, terms[0, t, 1 + j], terms[1, t, 1 + j])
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
            for n in range(starts[i], starts[i + 1]):
                j = columns[n]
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
            first, end, even, odd = np.uint64(starts[i]), np.uint64(starts[i + 1]), -level, 0.0
            for n in range(first, end):  # Unsigned places need no test for wrapping round.
                even, odd = odd, even + values[n] * vector[np.uint32(columns[n])]
            pull = loss[i] * (even + odd)
            pulls += pull
            for n in range(first, end):
                out[np.uint32(columns[n])] += pull * values[n]
    return pulls
