"""Moments of data with more columns than rows, where the centred rows are their own factor."""

from functools import partial

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.moments import Moments, Tally, tally_block
from leastwise.rows.panel import SPARE, aligned, layout_of, load_panel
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
from leastwise.support.threads import map_in_order

_PANEL_ROWS = 8
# Columns that one thread centres or multiplies at a time.
_STRIP = 2048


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
        for i in range(count):
            if panel[0, i] > 0:
                out_weights[row] = panel[0, i]
                for j in range(out.shape[1]):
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


@kernel
def _centre(
    rows: Floats, weights: Floats, first: int, end: int, centred: bool, survey: Floats
) -> None:
    """Survey the columns from `first` to `end`, and replace them with √w·(x - mean)."""
    low = survey[LOW, first:end]
    high = survey[HIGH, first:end]
    fraction = survey[FRACTION, first:end]
    origin, mean = survey[ORIGIN, first:end], survey[MEAN, first:end]
    average = mean if centred else survey[AVERAGE, first:end]
    heaviest, weight = 0, 0.0
    for i in range(rows.shape[0]):
        weight += weights[i]
        heaviest = i if weights[i] > weights[heaviest] else heaviest
    for j in range(end - first):
        origin[j] = rows[heaviest, first + j] if centred else 0.0
    for i in range(rows.shape[0]):
        row, share = rows[i, first:end], weights[i] / weight
        for j in range(end - first):
            x = row[j]
            low[j], high[j] = x if x < low[j] else low[j], x if x > high[j] else high[j]
            part = x - np.floor(x)
            fraction[j] = part if part > fraction[j] else fraction[j]
        for j in range(end - first):
            average[j] += share * (row[j] - origin[j])
    for i in range(rows.shape[0]):
        row, root = rows[i, first:end], np.sqrt(weights[i])
        for j in range(end - first):
            row[j] = ((row[j] - origin[j]) - mean[j]) * root


def _strips(columns: int) -> list[slice]:
    count = -(-columns // _STRIP)
    count += count % 2 if count > 1 else 0  # An even number shares out between threads.
    return [slice(columns * n // count, columns * (n + 1) // count) for n in range(count)]


def wide_moments(source: Source) -> Moments:
    """Gather the rows of a source, which are fewer than its columns."""
    schema = source.schema
    width, targets = len(schema.base), len(schema.targets)
    rows, weights = np.empty((source.rows, width)), np.zeros(source.rows)
    reader = partial(_read_rows, targets=targets, rows=rows, weights=weights)
    tally = source.run(Pass(reader, Tally.plus))
    if tally.rows < len(rows):
        rows, weights = rows[weights > 0], weights[weights > 0]
    survey = blank_survey(width, schema.intercept).copy()

    def centre(strip: slice) -> None:
        _centre(rows, weights, strip.start, strip.stop, schema.intercept, survey)

    if tally.rows:
        list(map_in_order(centre, _strips(width)))
    return Moments(tally, survey, rows, np.zeros(targets), np.sqrt(weights))


def row_products(rows: Floats) -> Floats:
    """rows @ rows.T, on every thread and with the same bits for any number of them."""
    with np.errstate(over="ignore", invalid="ignore"):
        return sum(map_in_order(partial(_strip_products, rows), _strips(rows.shape[1])))  # type: ignore


def _strip_products(rows: Floats, strip: slice) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return rows[:, strip] @ rows[:, strip].T


def combined_rows(multiples: Floats, rows: Floats) -> Floats:
    """multiples @ rows, likewise."""
    out = np.empty((len(multiples), rows.shape[1]))

    def combine(strip: slice) -> None:
        np.matmul(multiples, rows[:, strip], out=out[:, strip])

    list(map_in_order(combine, _strips(rows.shape[1])))
    return out
