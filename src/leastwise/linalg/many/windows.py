"""Solving each window of rows from merged sums, in a time that does not depend on its length.

A window is cut at a boundary. The sums from each earlier row up to the boundary are found backwards,
and those after it forwards, so that a window is one merge of two. Nothing is ever subtracted, and
the origin is the row before the boundary, which is in every such window. So a row that has left
leaves no trace. When that row leaves too, the boundary moves to the window's end.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.wide import WIDE, store
from leastwise.linalg.many.outcome import Outcome, is_too_exact, write
from leastwise.linalg.many.planes import write_planes
from leastwise.linalg.many.revisit import forget, revisit
from leastwise.linalg.many.tile import Problem, Tile, blank_tile, solve
from leastwise.rows.products import NOBS, ROWS, Rows, tally_at
from leastwise.rows.sliding import (
    add_row,
    blank_stack,
    clear,
    height_of,
    merge_sums,
    set_origin,
    transpose,
)
from leastwise.support.threads import map_in_order

# Backward sums are held for a stretch of this many rows, and at the start of every other stretch.
_STRETCH = 256
# Places in the stack. There are merged sums for each lane of a tile.
_MERGED, _FORWARD, _BACKWARD = 0, WIDE, WIDE + 1
_MARKS = _BACKWARD + _STRETCH
# A task's first window is summed afresh, so it takes several times as many as they are long.
_TASK_WINDOWS, _LENGTHS_PER_TASK = 2**15, 4
# Longer windows are not looked at again just because their residuals are within rounding of zero.
_LONGEST_REVISITED = 10_000


class Windows(NamedTuple):
    """Rows `starts[n]` up to `stops[n]`, whose results go in row `places[n]`. Both ends ascend, but
    for those of empty windows. Every row has a weight. `nobs` is empty if rows count once each."""

    starts: Array
    stops: Array
    places: Array
    nobs: Floats


class _Space(NamedTuple):
    stack: Floats
    row: Floats
    spans: Array


@routine
def _sum_backwards(
    rows: Rows, space: _Space, stretch: int, boundary: int, start: int, keep: bool
) -> None:
    """Go back through one stretch before the boundary. `keep` the sums from each of its rows, or else
    only those from its first, which mark where the next stretch begins."""
    height = height_of(rows.values.shape[1])
    before, end = (_MARKS + stretch) * height, boundary - stretch * _STRETCH
    for n in range(min(_STRETCH, end - start)):
        to = (_BACKWARD + n if keep else _MARKS + stretch + 1) * height
        add_row(space.stack, to, before, rows, end - 1 - n, space.row)
        before = to


@routine
def _conclude(
    problem: Problem,
    tile: Tile,
    rows: Rows,
    spans: Array,
    places: Array,
    out: Outcome,
    planes: Floats,
) -> None:
    """Solve the tile, and write its planes if those are wanted, and otherwise its outcome."""
    count = min(WIDE, places.shape[0])
    solve(problem, tile)
    if planes.shape[0]:
        write_planes(problem, tile, places, count, planes)
        return
    wanted = problem.robust
    for t in range(problem.targets):
        store(tile.row, 0, 0, is_too_exact(problem, tile, t))
        for f in range(count):
            wanted |= tile.row[0, f] > 0
    for f in range(WIDE):
        if f >= count or (not problem.robust and spans[1, f] - spans[0, f] > _LONGEST_REVISITED):
            spans[1, f] = spans[0, f]
    if wanted:
        revisit(problem, tile, rows, spans)
    write(problem, tile, places, count, out)
    if wanted:
        forget(tile)


@kernel
def _sweep(
    problem: Problem,
    tile: Tile,
    rows: Rows,
    windows: Windows,
    space: _Space,
    out: Outcome,
    planes: Floats,
) -> None:
    size, stack, count = rows.values.shape[1], space.stack, windows.starts.shape[0]
    height, boundary, reached, held = height_of(size), 0, 0, -1
    forward = _FORWARD * height
    clear(stack, _MARKS * height, size)
    for n in range(count):
        start, stop, f = windows.starts[n], windows.stops[n], n % WIDE
        if start < stop:
            if start >= boundary:
                boundary, reached, held = stop, stop, -1
                set_origin(space.row, rows.values, stop - 1, problem.intercept > 0)
                clear(stack, forward, size)
                for stretch in range((stop - start - 1) // _STRETCH):
                    _sum_backwards(rows, space, stretch, boundary, start, held >= 0)
            stretch, behind = divmod(boundary - start - 1, _STRETCH)
            if stretch != held:
                held = stretch
                _sum_backwards(rows, space, stretch, boundary, start, held >= 0)
            for i in range(reached, stop):
                add_row(stack, forward, forward, rows, i, space.row)
            reached = stop
            backward = (_BACKWARD + behind) * height
            merge_sums(stack, (_MERGED + f) * height, forward, backward, size, space.row)
        space.spans[0, f], space.spans[1, f] = start, stop
        if f == WIDE - 1 or n == count - 1:
            transpose(stack, size, tile.sums)
            for lane in range(f + 1):
                length = space.spans[1, lane] - space.spans[0, lane]
                nobs = windows.nobs[n - f + lane] if windows.nobs.shape[0] else length
                tile.sums[tally_at(size, ROWS), lane], tile.sums[tally_at(size, NOBS), lane] = (
                    length,
                    nobs,
                )
            _conclude(problem, tile, rows, space.spans, windows.places[n - f :], out, planes)


def sweep(problem: Problem, rows: Rows, windows: Windows, out: Outcome, planes: Floats) -> None:
    """Solve every window. If `planes` has any rows, they are written in place of the outcome."""
    size, longest = len(problem.order), int((windows.stops - windows.starts).max())
    step = _TASK_WINDOWS // 8 if problem.robust else max(_TASK_WINDOWS, _LENGTHS_PER_TASK * longest)

    def run(first: int) -> None:
        stack = blank_stack(size, _MARKS + longest // _STRETCH + 1)
        space = _Space(*stack, np.zeros((2, WIDE), np.int64))
        some = Windows(*(own[first : first + step] for own in windows))
        _sweep(problem, blank_tile(problem), rows, some, space, out, planes)

    for _ in map_in_order(run, range(0, len(windows.starts), step)):
        pass
