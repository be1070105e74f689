"""The sums of a few large groups, straight from a block: sorting it would take as long again.

Each row is dealt onto its group's pile, and a pile is added to the group's sums when it is full.
"""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import dealt
from leastwise.kernels.jit import kernel, routine, variable
from leastwise.kernels.simd import LANES, load, splat, store
from leastwise.rows.block import Block
from leastwise.rows.gathered import gather
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel
from leastwise.rows.products import (
    INCOMPLETE,
    NOBS,
    ORIGIN,
    PANEL_ROWS,
    PARTS,
    ROWS,
    Sums,
    begin_record,
    blank_panel,
    blank_sums,
    column_at,
    flush,
    sums_of,
    tally_at,
)


@routine
def _add_pile(
    piles: Floats, group: int, count: int, targets: int, centred: bool, panel: Floats, out: Sums
) -> None:
    size, record = panel.shape[0] // PARTS, out.records[group]
    for i in range(0, count, LANES):
        store(panel, 0, i, splat(1.0))
        for j in range(1, size):
            store(panel, PARTS * j, i, load(piles, group * size + j, i))
    if not record[tally_at(size, ROWS)]:
        begin_record(record, size)
        for j in range(1, size if centred else 0):
            record[column_at(size, ORIGIN) + j] = panel[PARTS * j, 0]
    record[tally_at(size, ROWS)] += count
    record[tally_at(size, NOBS)] += count
    out.checksums[group] += flush(panel, count, targets, record, variable(0))


@kernel
def _deal_and_sum(
    table: Array,
    weights: Floats,
    places: Array,
    targets: int,
    centred: bool,
    space: tuple[Floats, Floats, Floats],
    heights: Array,
    out: Sums,
) -> int:
    """Returns how many rows have a gap."""
    columns, piles, panel = space
    size, step, broken = panel.shape[0] // PARTS, columns.shape[1] - SKEW, 0
    for start in range(0, places.shape[0], step):
        count = min(step, places.shape[0] - start)
        broken += load_panel(table, weights, start, count, columns)[1]
        for i in range(count):
            group = places[np.uint64(start + i)]
            if group < 0:
                continue
            if not columns[0, np.uint64(i)] > 0:
                out.records[group, tally_at(size, INCOMPLETE)] += 1
                continue
            height = heights[np.uint64(group)]
            for j in range(1, size):
                value = columns[np.uint64(j), np.uint64(i)]
                piles[np.uint64(group * size + j), np.uint64(height)] = value
            heights[np.uint64(group)] = height + 1
            if height + 1 == PANEL_ROWS:
                heights[np.uint64(group)] = 0
                _add_pile(piles, group, height + 1, targets, centred, panel, out)
    for group in range(heights.shape[0]):
        if heights[group]:
            _add_pile(piles, group, heights[group], targets, centred, panel, out)
    return broken


def sums_of_block(
    block: Block, places: Array, count: int, targets: int, centred: bool
) -> tuple[tuple[str, ...], Sums]:
    """The columns that have gaps, and the sums of `count` groups, among which rows have `places`.
    A block with weights or remainders is sorted after all, which gives the same sums."""
    layout = layout_of(block)
    if block.weighting is not None or len(layout.twins):
        rows = gather([block], *dealt(places, count))
        return rows.gaps, sums_of(rows, targets, centred)
    size, heights = 1 + layout.width, np.zeros(count, np.int64)
    piles, sums = aligned(count * size, PANEL_ROWS + SKEW), blank_sums(count, size)
    space = scratch_panel(layout.width), piles, blank_panel(size)
    reading = layout.table, layout.weights, places
    broken = _deal_and_sum(*reading, targets, centred, space, heights, sums)
    return tuple(block.audit() if broken else ()), sums
