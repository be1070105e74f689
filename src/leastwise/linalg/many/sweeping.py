"""Solving each window of rows from merged sums, in a time that does not depend on its length.

A window is cut at a boundary. The sums from each earlier row up to the boundary are found backwards,
and those after it forwards, so that a window is one merge of two. Nothing is ever subtracted, and
the origin is the row before the boundary, which is in every such window. So a row that has left
leaves no trace. When that row leaves too, the boundary moves to the window's end.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import greater
from leastwise.kernels.wide import WIDE, splat, store
from leastwise.linalg.many.outcome import Outcome, is_too_exact, write
from leastwise.linalg.many.planes import write_planes
from leastwise.linalg.many.revisit import forget, revisit
from leastwise.linalg.many.solving import solve
from leastwise.linalg.many.spread import blank_work, from_quartics
from leastwise.linalg.many.tile import DOUBT, WHOLE, Problem, Tile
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
    MOST_ROWS,
    add_row,
    add_rows,
    blank_stack,
    clear,
    merge_sums,
    moves_of,
    set_origin,
    transpose,
)

# Slots in the stack. There are merged sums for each lane of a tile, and the marks come last.
_MERGED, _FORWARD, _BACKWARD = 0, WIDE, WIDE + 1
# Longer windows are not looked at again, unless that is the only way to their robust errors.
_LONGEST_REVISITED = 10_000
_FEWEST_TOGETHER = 4  # Fewer rows are quicker to add one by one.


class Windows(NamedTuple):
    """Rows `starts[n]` up to `stops[n]`, whose results go in row `places[n]`. The stops ascend, and
    so do nearly all the starts. Every row has a weight. `nobs` is empty if rows count once each."""

    starts: Array
    stops: Array
    places: Array
    nobs: Floats
    longest: int

    def take(self, some: slice | Array) -> Windows:
        nobs = self.nobs[some] if len(self.nobs) else self.nobs
        return Windows(self.starts[some], self.stops[some], self.places[some], nobs, self.longest)


class Space(NamedTuple):
    """Backward sums are held for each row of one stretch, and at the start of every other stretch,
    which is its mark. Windows are expected to start `stride` rows apart, and are no shorter."""

    stack: Floats
    row: Floats
    spans: Array
    quartics: Quartics
    work: Floats
    moves: Array
    stretch: int
    stride: int
    progress: Array  # Where the last sweep stopped, so that the next can go on from there.


def blank_space(problem: Problem, longest: int, stretch: int, stride: int, quartic: bool) -> Space:
    """With `quartic`, there is room for fourth moments too."""
    size, slots = len(problem.order), _BACKWARD + stretch + longest // stretch + 1
    quartics = blank_quartics(problem.order, slots) if quartic else NO_QUARTICS
    (stack, row), spans = blank_stack(size, slots), np.zeros((2, WIDE), np.int64)
    work, progress = blank_work(problem), np.zeros(4, np.int64)
    moves = moves_of(size, problem.targets)
    return Space(stack, row, spans, quartics, work, moves, stretch, stride, progress)


@inline
def _marks(space: Space) -> int:
    return _BACKWARD + space.stretch


@inline
def _clear(space: Space, slot: int, size: int) -> None:
    clear(space.stack, slot, size)
    clear_quartics(space.quartics, slot)


@inline
def _extend(rows: Rows, space: Space, to: int, before: int, i: int) -> None:
    """Make the sums in one slot from those in another and row i."""
    add_row(space.stack, to, before, rows, i, space.row)
    if space.quartics.where.size:
        count = rows.counts[i] if rows.counts.shape[0] else 1.0
        add_quartics(space.quartics, to, before, space.row, count)


@inline
def _extend_by_many(rows: Rows, space: Space, to: int, before: int, start: int, stop: int) -> None:
    """The same for the rows from `start` up to `stop`."""
    if stop - start < _FEWEST_TOGETHER or space.quartics.where.size:
        for i in range(start, stop):
            _extend(rows, space, to, before if i == start else to, i)
        return
    for i in range(start, stop, MOST_ROWS):
        end = min(i + MOST_ROWS, stop)
        add_rows(space.stack, to, before if i == start else to, rows, i, end, space.row)


@inline
def _merge(space: Space, to: int, backward: int, size: int) -> None:
    merge_sums(space.stack, to, _FORWARD, backward, size, space.row)
    if space.quartics.where.size:
        merge_quartics(space.quartics, to, _FORWARD, backward)


@routine
def _mark(rows: Rows, space: Space, stretch: int, boundary: int) -> None:
    """Sum back to the first row of a stretch before the boundary, where the next stretch begins."""
    before, end = _marks(space) + stretch, boundary - stretch * space.stretch
    _extend_by_many(rows, space, before + 1, before, end - space.stretch, end)


@routine
def _sum_backwards(rows: Rows, space: Space, stretch: int, boundary: int, start: int) -> None:
    """Go back through one stretch, and keep the sums from each of its rows."""
    before, end = _marks(space) + stretch, boundary - stretch * space.stretch
    for n in range(min(space.stretch, end - start)):
        _extend(rows, space, _BACKWARD + n, before, end - 1 - n)
        before = _BACKWARD + n


@routine
def _choose_revisits(problem: Problem, tile: Tile, space: Space, count: int) -> bool:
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
    space: Space,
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
def sweep(
    problem: Problem,
    tile: Tile,
    rows: Rows,
    windows: Windows,
    space: Space,
    out: Outcome,
    planes: Floats,
) -> None:
    """Solve the windows, of which the last few stay in the tile. If `planes` has any rows, they are
    written in place of the outcome."""
    size, count, forward = rows.values.shape[1], windows.starts.shape[0], variable(_FORWARD)
    progress = space.progress  # `held` is the stretch whose backward sums are kept.
    earliest, boundary, reached, held = progress[0], progress[1], progress[2], progress[3]
    _clear(space, _marks(space), size)
    for n in range(count):
        start, stop, f = windows.starts[n], windows.stops[n], n % WIDE
        if start < stop:
            if not earliest <= start < boundary:
                boundary = stop - (stop - start) % space.stride  # So that starts fall on marks.
                reached, held = boundary, -1
                set_origin(space.row, rows.values, boundary - 1, problem.intercept > 0)
                _clear(space, forward, size)
                for stretch in range((boundary - start) // space.stretch):
                    _mark(rows, space, stretch, boundary)
            stretch, behind = divmod(boundary - start - 1, space.stretch)
            backward = _BACKWARD + behind
            if behind == space.stretch - 1:
                backward = _marks(space) + stretch + 1
            elif stretch != held:
                held = stretch
                _sum_backwards(rows, space, stretch, boundary, start)
            _extend_by_many(rows, space, forward, forward, reached, stop)
            earliest, reached = start, stop
            _merge(space, _MERGED + f, backward, size)
        space.spans[0, f], space.spans[1, f] = start, stop
        if f == WIDE - 1 or n == count - 1:
            transpose(space.stack, space.moves, tile.sums)
            for lane in range(f + 1):
                length = space.spans[1, lane] - space.spans[0, lane]
                nobs = windows.nobs[n - f + lane] if windows.nobs.shape[0] else length
                tile.sums[tally_at(tile.sums, ROWS), lane] = length
                tile.sums[tally_at(tile.sums, NOBS), lane] = nobs
            _conclude(problem, tile, rows, space, windows.places[n - f :], out, planes)
    progress[0], progress[1], progress[2], progress[3] = earliest, boundary, reached, held
