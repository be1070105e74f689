"""The sums of a few large groups, straight from a block: sorting it would take as long again.

Each row is dealt onto its group's pile, and a pile is added to the group's sums when it is full.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import dealt
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, load, store
from leastwise.rows.block import Block
from leastwise.rows.gathered import gather
from leastwise.rows.layout import layout_of
from leastwise.rows.merging import merged_sums
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel
from leastwise.rows.products import (
    NOBS,
    PANEL_ROWS,
    PARTS,
    ROWS,
    TALLIES,
    Sums,
    blank_panel,
    blank_sums,
    count_row,
    flush,
    sums_of,
    tally_at,
)
from leastwise.support.tasks import run_all

_PILE = PANEL_ROWS + SKEW  # The room for each group in a column's row of piles.
_SHARED_WORK = 2**21  # Rows times squared columns that are worth waking a second thread for.


class _Piles(NamedTuple):
    """Like a panel, `values` has a row for the weights and for each column."""

    values: Floats
    heights: Array
    seats: Array  # Where in those rows each of the latest few goes.


@routine
def _add_pile(
    piles: _Piles, group: int, targets: int, centred: bool, panel: Floats, out: Sums
) -> None:
    size, record, count = piles.values.shape[0], out.records[group], piles.heights[group]
    for j in range(size):
        for i in range(0, count, LANES):
            store(panel, PARTS * j, i, load(piles.values, j, group * _PILE + i))
    tallies, is_weighted = record[tally_at(record, 0) :], False
    for i in range(count):
        is_weighted |= panel[0, np.uint64(i)] != 1
    for i in range(count if is_weighted else 0):
        count_row(panel[0, i], 1.0, tallies)
    if not is_weighted:
        tallies[ROWS] = tallies[NOBS] = tallies[ROWS] + count
    out.checksums[group] += flush(panel, count, targets, centred, record, variable(0))
    piles.heights[group] = 0


@routine
def _deal(columns: Floats, places: Array, first: int, piles: _Piles) -> int:
    """Deal a panel's rows from the `first`, until they end or one fills its pile. Returns the next."""
    stop, is_full = first, False
    while stop < places.shape[0] and not is_full:
        row, seat = np.uint64(stop), PANEL_ROWS  # Rows that are left out go beside the first pile.
        if places[row] >= 0 and columns[0, row] > 0:
            height = piles.heights[np.uint64(places[row])]
            piles.heights[np.uint64(places[row])] = height + 1
            seat, is_full = places[row] * _PILE + height, height + 1 == PANEL_ROWS
        piles.seats[row] = seat
        stop += 1
    for j in range(piles.values.shape[0]):
        pile, column = piles.values[j], columns[j]
        for i in range(first, stop):
            pile[np.uint64(piles.seats[np.uint64(i)])] = column[np.uint64(i)]
    return stop


@kernel
def _deal_and_sum(
    table: Array,
    weights: Floats,
    places: Array,
    rows: tuple[int, int],
    targets: int,
    centred: bool,
    space: tuple[Floats, _Piles, Floats],
    out: Sums,
) -> int:
    """Returns how many rows have a gap."""
    columns, piles, panel = space
    tallies, step, all_broken = out.records.shape[1] - TALLIES, columns.shape[1] - SKEW, 0
    for start in range(rows[0], rows[1], step):
        count, done = min(step, rows[1] - start), variable(0)
        kept, broken = load_panel(table, weights, start, count, columns)
        own, all_broken = places[start : start + count], all_broken + broken
        for i in range(count if kept < count else 0):
            if own[i] >= 0 and not columns[0, i] > 0:
                is_weightless = weights.shape[0] > 0 and weights[start + i] == 0
                count_row(0.0 if is_weightless else np.nan, 1.0, out.records[own[i], tallies:])
        while done < count:
            done = _deal(columns, own, done, piles)
            if own[done - 1] >= 0 and piles.heights[own[done - 1]] == PANEL_ROWS:
                _add_pile(piles, own[done - 1], targets, centred, panel, out)
    for group in range(piles.heights.shape[0]):
        if piles.heights[group]:
            _add_pile(piles, group, targets, centred, panel, out)
    return all_broken


def sums_of_block(
    block: Block, places: Array, count: int, targets: int, centred: bool, is_lone: bool
) -> tuple[tuple[str, ...], Sums]:
    """The columns that have gaps, and the sums of `count` groups, among which rows have `places`.
    A block with counts or remainders is sorted after all. If it `is_lone`, threads may share it."""
    layout = layout_of(block)
    if block.counts is not None or len(layout.twins):
        rows = gather([block], *dealt(places, count))
        return rows.gaps, sums_of(rows, targets, centred)
    size, reading = 1 + layout.width, (layout.table, layout.weights, places)

    def read(rows: tuple[int, int]) -> tuple[int, Sums]:
        columns, sums = scratch_panel(layout.width), blank_sums(count, size, targets)
        counters = np.zeros(count, np.int64), np.empty(columns.shape[1], np.int64)
        space = columns, _Piles(aligned(size, count * _PILE), *counters), blank_panel(size)
        return _deal_and_sum(*reading, rows, targets, centred, space, sums), sums

    if is_lone and block.rows * size * (size - targets) > _SHARED_WORK:
        middle = block.rows // 16 * 8
        (early, first), (late, second) = run_all(read, [(0, middle), (middle, block.rows)])
        broken = early + late
        sums = merged_sums(size, targets, first, second, np.arange(2 * count) % count, count)
    else:
        broken, sums = read((0, block.rows))
    return tuple(block.audit() if broken else ()), sums
