"""Solving each window of rows from merged sums, in a time that does not depend on its length.

A window is cut at a boundary. The sums from each earlier row up to the boundary are found backwards,
and those after it forwards, so that a window is one merge of two. Nothing is ever subtracted, and
the origin is the row before the boundary, which is in every such window. So a row that has left
leaves no trace. When that row leaves too, the boundary moves to the window's end.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import greater
from leastwise.kernels.wide import WIDE, splat, store
from leastwise.linalg.many.outcome import Outcome, is_too_exact, write
from leastwise.linalg.many.planes import write_planes
from leastwise.linalg.many.revisit import forget, revisit
from leastwise.linalg.many.spread import blank_work, from_quartics
from leastwise.linalg.many.tile import DOUBT, WHOLE, Problem, Tile, blank_tile, solve
from leastwise.rows.products import NOBS, ROWS, Rows, tally_at
from leastwise.rows.quartics import (
    NO_QUARTICS,
    Quartics,
    add_quartics,
    blank_quartics,
    clear_quartics,
    merge_quartics,
    transpose_quartics,
)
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
# Slots in the stack. There are merged sums for each lane of a tile.
_MERGED, _FORWARD, _BACKWARD = 0, WIDE, WIDE + 1
_MARKS = _BACKWARD + _STRETCH
# A task's first window is summed afresh, so it takes several times as many as they are long, unless
# that would leave too few tasks to share.
_TASK_WINDOWS, _LENGTHS_PER_TASK, _FEWEST_TASKS = 2**15, 4, 4
# Longer windows are not looked at again, unless that is the only way to their robust errors.
_LONGEST_REVISITED = 10_000
_MOST_QUARTIC_COLUMNS = 12  # Their fourth moments grow as the fourth power of this.


class Windows(NamedTuple):
    """Rows `starts[n]` up to `stops[n]`, whose results go in row `places[n]`. The stops ascend, and
    so do nearly all the starts. Every row has a weight. `nobs` is empty if rows count once each."""

    starts: Array
    stops: Array
    places: Array
    nobs: Floats
    longest: int


class _Space(NamedTuple):
    stack: Floats
    row: Floats
    spans: Array
    quartics: Quartics
    work: Floats


@inline
def _clear(space: _Space, slot: int, size: int) -> None:
    clear(space.stack, slot * height_of(size), size)
    clear_quartics(space.quartics, slot)


@inline
def _extend(rows: Rows, space: _Space, to: int, before: int, i: int) -> None:
    """Make the sums in one slot from those in another and row i."""
    height = height_of(rows.values.shape[1])
    add_row(space.stack, to * height, before * height, rows, i, space.row)
    if space.quartics.where.size:
        count = rows.counts[i] if rows.counts.shape[0] else 1.0
        add_quartics(space.quartics, to, before, space.row, count)


@inline
def _merge(space: _Space, to: int, backward: int, size: int) -> None:
    height = height_of(size)
    merge_sums(space.stack, to * height, _FORWARD * height, backward * height, size, space.row)
    if space.quartics.where.size:
        merge_quartics(space.quartics, to, _FORWARD, backward)


@routine
def _sum_backwards(
    rows: Rows, space: _Space, stretch: int, boundary: int, start: int, keep: bool
) -> None:
    """Go back through one stretch before the boundary. `keep` the sums from each of its rows, or else
    only those from its first, which mark where the next stretch begins."""
    before, end = _MARKS + stretch, boundary - stretch * _STRETCH
    for n in range(min(_STRETCH, end - start)):
        to = _BACKWARD + n if keep else _MARKS + stretch + 1
        _extend(rows, space, to, before, end - 1 - n)
        before = to


@routine
def _choose_revisits(problem: Problem, tile: Tile, space: _Space, count: int) -> bool:
    """Empty the spans of the lanes that need no look at their rows, and say if any is left."""
    spans, needed = space.spans, splat(1.0 if problem.robust else 0.0)
    has_quartics, any_left = space.quartics.where.size > 0, False
    if has_quartics:
        transpose_quartics(space.quartics)
        needed = splat(1.0) - from_quartics(problem, tile, space.quartics, space.work)
    for t in range(problem.targets):
        needed = greater(needed, is_too_exact(problem, tile, t))
    store(tile.row, 0, 0, needed)
    for f in range(WIDE):
        wanted = f < count and tile.row[0, f] > 0
        if wanted and spans[1, f] - spans[0, f] > _LONGEST_REVISITED:
            wanted = problem.robust and not has_quartics
            if has_quartics:  # The ordinary solver's share is counted before it is begun.
                tile.facts[WHOLE, DOUBT + f] = 1.0
        if not wanted:
            spans[1, f] = spans[0, f]
        any_left |= wanted
    return any_left


@routine
def _conclude(
    problem: Problem,
    tile: Tile,
    rows: Rows,
    space: _Space,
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
    revisits = _choose_revisits(problem, tile, space, count)
    if revisits:
        revisit(problem, tile, rows, space.spans)
    write(problem, tile, places, count, out)
    if revisits:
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
    size, count = rows.values.shape[1], windows.starts.shape[0]
    earliest = boundary = reached = 0
    held, forward = -1, variable(_FORWARD)  # `held` is the stretch whose backward sums are kept.
    _clear(space, variable(_MARKS), size)
    for n in range(count):
        start, stop, f = windows.starts[n], windows.stops[n], n % WIDE
        if start < stop:
            if not earliest <= start < boundary:
                boundary, reached, held = stop, stop, -1
                set_origin(space.row, rows.values, stop - 1, problem.intercept > 0)
                _clear(space, forward, size)
                for stretch in range((stop - start - 1) // _STRETCH):
                    _sum_backwards(rows, space, stretch, boundary, start, held >= 0)
            stretch, behind = divmod(boundary - start - 1, _STRETCH)
            if stretch != held:
                held = stretch
                _sum_backwards(rows, space, stretch, boundary, start, held >= 0)
            for i in range(reached, stop):
                _extend(rows, space, forward, forward, i)
            earliest, reached = start, stop
            _merge(space, _MERGED + f, _BACKWARD + behind, size)
        space.spans[0, f], space.spans[1, f] = start, stop
        if f == WIDE - 1 or n == count - 1:
            transpose(space.stack, size, tile.sums)
            for lane in range(f + 1):
                length = space.spans[1, lane] - space.spans[0, lane]
                nobs = windows.nobs[n - f + lane] if windows.nobs.shape[0] else length
                tile.sums[tally_at(size, ROWS), lane] = length
                tile.sums[tally_at(size, NOBS), lane] = nobs
            _conclude(problem, tile, rows, space, windows.places[n - f :], out, planes)


def rereads(problem: Problem, longest: int) -> bool:
    """Whether each window must read its own rows. Errors that use leverage have no other way, and
    for the others it is the quicker while a window has under half as many rows as fourth moments."""
    size = len(problem.order)
    is_short = 2 * longest < math.comb(size + 3, 4)
    return problem.robust and (is_short or problem.power > 0 or size > _MOST_QUARTIC_COLUMNS)


def sweep(problem: Problem, rows: Rows, windows: Windows, out: Outcome, planes: Floats) -> None:
    """Solve every window. If `planes` has any rows, they are written in place of the outcome."""
    size, count, longest = len(problem.order), len(windows.starts), windows.longest
    problem = problem._replace(robust=False) if len(planes) else problem
    step = max(_TASK_WINDOWS, min(_LENGTHS_PER_TASK * longest, -(-count // _FEWEST_TASKS)))
    slots, quartic = _MARKS + longest // _STRETCH + 1, problem.robust
    if rereads(problem, longest):
        step, quartic = _TASK_WINDOWS // 8, False

    def run(first: int) -> None:
        quartics = blank_quartics(problem.order, slots) if quartic else NO_QUARTICS
        spans = np.zeros((2, WIDE), np.int64)
        space = _Space(*blank_stack(size, slots), spans, quartics, blank_work(problem))
        some = Windows._make([*(own[first : first + step] for own in windows[:-1]), longest])
        _sweep(problem, blank_tile(problem), rows, some, space, out, planes)

    for _ in map_in_order(run, range(0, count, step)):
        pass
