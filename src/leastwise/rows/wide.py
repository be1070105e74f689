"""Moments of data with more columns than rows, where the centred rows are their own factor."""

from functools import partial, reduce
from operator import iadd

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine
from leastwise.kernels.memory import FLOAT64, copy_transposed
from leastwise.kernels.simd import LANES, Vector, floor, greater, lesser, load, splat, store
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.layout import layout_of
from leastwise.rows.moments import SAFE_NORM, Moments, Tally, column_norms, tally_block
from leastwise.rows.panel import SPARE, aligned, load_panel
from leastwise.rows.survey import (
    AVERAGE,
    BROKEN,
    COUNTERS,
    FRACTION,
    HIGH,
    KEPT,
    LOW,
    MEAN,
    ORIGIN,
    blank_survey,
    checksum_targets,
)
from leastwise.support.tasks import run_all
from leastwise.support.threads import map_in_order

_PANEL_ROWS = 8
# A thread takes about this many columns at a time, or this many for each row if that is more,
# since every strip's products make a square of their own. Fewer cells are not worth sharing out.
_STRIP, _COLUMNS_PER_ROW, _LEAST_CELLS = 2048, 5, 2**17
_BAND = 8  # Rows that share each load and store of their columns' sums.


@routine
def _turn_into_rows(panel: Floats, out: Floats, row: int) -> int:
    """Copy a full panel to `out` from `row`, in whole squares. Returns how many columns that did."""
    whole, step = out.shape[1] - out.shape[1] % LANES, panel.strides[0]
    for j in range(0, whole, LANES):
        for i in range(0, _PANEL_ROWS, LANES):
            square = np.intp(panel.ctypes.data) + (1 + j) * step + 8 * i
            copy_transposed(out, row + i, j, square, FLOAT64, step, LANES, LANES)
    return whole


@kernel
def _copy_kept_rows(
    table: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    targets: int,
    counters: Array,
    out: Floats,
    out_weights: Floats,
) -> None:
    for start in range(0, rows, _PANEL_ROWS):
        count = _PANEL_ROWS if start + _PANEL_ROWS < rows else rows - start
        kept, broken = load_panel(table, weights, start, count, panel)
        checksum_targets(panel, count, kept, 1 + out.shape[1] - targets, targets, counters)
        row = counters[KEPT]
        done = _turn_into_rows(panel, out, row) if kept == _PANEL_ROWS else 0
        for i in range(count):
            if panel[0, i] > 0:
                out_weights[row] = panel[0, i]
                for j in range(done, out.shape[1]):
                    out[row, j] = panel[1 + j, i]
                row += 1
        counters[KEPT] += kept
        counters[BROKEN] += broken


def _read_rows(block: Block, targets: int, rows: Floats, weights: Floats) -> Tally:
    layout, counters = layout_of(block), np.zeros(COUNTERS, np.int64)
    panel = aligned(1 + layout.width + SPARE, _PANEL_ROWS)
    place = slice(block.start, block.start + block.rows)
    weights[place] = 0.0  # Kept rows are packed, so an earlier reading may have left more.
    reading = layout.table, layout.weights, block.rows, panel, targets, counters
    _copy_kept_rows(*reading, rows[place], weights[place])
    return tally_block(block, counters)


@inline
def _widened(seen: tuple, x: Vector, share_of_x: Vector) -> tuple:
    """The least, the most, the largest fraction and the average, of vectors or of scalars."""
    low, high, fraction, average = seen
    return lesser(x, low), greater(x, high), greater(x - floor(x), fraction), average + share_of_x


@kernel
def _survey(rows: Floats, shares: Floats, first: int, end: int, mean: int, survey: Floats) -> None:
    """Survey the columns from `first` to `end`. Their averages go to the survey's row `mean`."""
    whole = end - (end - first) % LANES
    for top in range(0, rows.shape[0], _BAND):
        bottom = min(top + _BAND, rows.shape[0])
        for j in range(first, whole, LANES):
            low, high, origin = load(survey, LOW, j), load(survey, HIGH, j), load(survey, ORIGIN, j)
            seen = low, high, load(survey, FRACTION, j), load(survey, mean, j)
            for i in range(top, bottom):
                x = load(rows, i, j)
                seen = _widened(seen, x, splat(shares[np.uint64(i)]) * (x - origin))
            store(survey, LOW, j, seen[0])
            store(survey, HIGH, j, seen[1])
            store(survey, FRACTION, j, seen[2])
            store(survey, mean, j, seen[3])
    for j in range(whole, end):
        own = survey[LOW, j], survey[HIGH, j], survey[FRACTION, j], survey[mean, j]
        for i in range(rows.shape[0]):
            own = _widened(own, rows[i, j], shares[i] * (rows[i, j] - survey[ORIGIN, j]))
        survey[LOW, j], survey[HIGH, j], survey[FRACTION, j], survey[mean, j] = own


@kernel
def _centre(
    rows: Floats, roots: Floats, first: int, end: int, survey: Floats, squares: Floats
) -> None:
    """Replace those columns with √w·(x - mean), and sum their `squares` in its one row."""
    whole = end - (end - first) % LANES
    for top in range(0, rows.shape[0], _BAND):
        bottom = min(top + _BAND, rows.shape[0])
        for j in range(first, whole, LANES):
            origin, mean, sums = load(survey, ORIGIN, j), load(survey, MEAN, j), load(squares, 0, j)
            for i in range(top, bottom):
                x = ((load(rows, i, j) - origin) - mean) * splat(roots[np.uint64(i)])
                store(rows, i, j, x)
                sums = sums + x * x
            store(squares, 0, j, sums)
    for j in range(whole, end):
        for i in range(rows.shape[0]):
            rows[i, j] = ((rows[i, j] - survey[ORIGIN, j]) - survey[MEAN, j]) * roots[i]
            squares[0, j] += rows[i, j] * rows[i, j]


def _strips(rows: Floats) -> list[slice]:
    """An even number of them, which shares out between threads, unless there is little to do."""
    columns, width = rows.shape[1], max(_STRIP, _COLUMNS_PER_ROW * len(rows))
    count = 1 if rows.size < _LEAST_CELLS else 2 * max(round(columns / width / 2), 1)
    return [slice(columns * n // count, columns * (n + 1) // count) for n in range(count)]


def wide_moments(source: Source) -> tuple[Moments, Floats]:
    """Gather the rows of a source, which are fewer than its columns. Also gives their `norms`,
    which would otherwise take another reading."""
    schema = source.schema
    width, targets = len(schema.base), len(schema.targets)
    rows, weights = np.empty((source.rows, width)), np.zeros(source.rows)
    reader = partial(_read_rows, targets=targets, rows=rows, weights=weights)
    tally = source.run(Pass(reader, Tally.plus))
    if tally.rows < len(rows):
        rows, weights = rows[weights > 0], weights[weights > 0]
    survey, squares = blank_survey(width, schema.intercept).copy(), np.zeros((1, width))
    shares, roots = weights / weights.sum(), np.sqrt(weights)
    averages = MEAN if schema.intercept else AVERAGE

    def centre(strip: slice) -> None:
        _survey(rows, shares, strip.start, strip.stop, averages, survey)
        _centre(rows, roots, strip.start, strip.stop, survey, squares)

    if tally.rows:
        survey[ORIGIN] = rows[weights.argmax()] if schema.intercept else 0.0
        run_all(centre, _strips(rows))
    norms = np.sqrt(squares[0])
    risky = ~((norms > 1 / SAFE_NORM) & (norms < SAFE_NORM))
    norms[risky] = column_norms(rows[:, risky])
    return Moments(tally, survey, rows, np.zeros(targets), roots), norms


def row_products(rows: Floats) -> Floats:
    """rows @ rows.T, on every thread and with the same bits for any number of them."""
    quiet = np.errstate(over="ignore", invalid="ignore")
    parts = map_in_order(quiet(lambda own: own @ own.T), [rows[:, own] for own in _strips(rows)])
    return reduce(quiet(iadd), parts)


def combined_rows(multiples: Floats, rows: Floats) -> Floats:
    """multiples @ rows, likewise."""
    out = np.empty((len(multiples), rows.shape[1]))
    run_all(lambda own: np.matmul(multiples, rows[:, own], out=out[:, own]), _strips(rows))
    return out
