"""Solving each window of rows from merged sums, in a time that does not depend on its length.

A window is cut at a boundary. The sums from each earlier row up to the boundary are found backwards,
and those after it forwards, so that a window is one merge of two. Nothing is ever subtracted, and
the origin is the row before the boundary, which is in every such window. So a row that has left
leaves no trace. When that row leaves too, the boundary moves to the window's end.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import greater
from leastwise.kernels.wide import WIDE, splat, store
from leastwise.linalg.many.outcome import FITTED, Outcome, is_too_exact, write
from leastwise.linalg.many.planes import plane_length, plane_parts, write_planes
from leastwise.linalg.many.revisit import forget, revisit
from leastwise.linalg.many.solving import solve
from leastwise.linalg.many.spread import blank_work, from_quartics
from leastwise.linalg.many.tile import DOUBT, WHOLE, Problem, Tile, blank_tile, positions
from leastwise.rows.products import NOBS, ROWS, Rows, record_length, tally_at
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
    merge_sums,
    moves_of,
    set_origin,
    transpose,
)
from leastwise.support.tasks import run_all

# Backward sums are held for each row of one stretch, and at the start of every other stretch. A
# stretch's sums take about this many values, so that they stay in the cache.
_STRETCH_CELLS = 2**15
# Slots in the stack. There are merged sums for each lane of a tile, and the marks come last.
_MERGED, _FORWARD, _BACKWARD = 0, WIDE, WIDE + 1
# A task's first window is summed afresh, so it takes several times as many as they are long, unless
# that would leave too few tasks to share.
_TASK_WINDOWS, _LENGTHS_PER_TASK, _FEWEST_TASKS = 2**15, 4, 4
_LEAST_TASK_WORK = 2**16  # In squared columns.
# Longer windows are not looked at again, unless that is the only way to their robust errors.
_LONGEST_REVISITED = 10_000
_MOST_QUARTIC_COLUMNS = 12  # Their fourth moments grow as the fourth power of this.
_LEAST_BATCH = 8  # Targets that share the work on X.
_NO_PLANES = np.empty((0, 0))
_NO_OUTCOME = Outcome(
    coef=np.empty((0, 0, 0)),
    se=np.empty((0, 0, 0)),
    r2=np.empty((0, 0)),
    nobs=np.empty(0, np.int64),
    df=np.empty((0, 0)),
    verdicts=np.empty(0, np.int32),
)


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
    moves: Array
    stretch: int


@inline
def _marks(space: _Space) -> int:
    return _BACKWARD + space.stretch


@inline
def _clear(space: _Space, slot: int, size: int) -> None:
    clear(space.stack, slot, size)
    clear_quartics(space.quartics, slot)


@inline
def _extend(rows: Rows, space: _Space, to: int, before: int, i: int) -> None:
    """Make the sums in one slot from those in another and row i."""
    add_row(space.stack, to, before, rows, i, space.row)
    if space.quartics.where.size:
        count = rows.counts[i] if rows.counts.shape[0] else 1.0
        add_quartics(space.quartics, to, before, space.row, count)


@inline
def _merge(space: _Space, to: int, backward: int, size: int) -> None:
    merge_sums(space.stack, to, _FORWARD, backward, size, space.row)
    if space.quartics.where.size:
        merge_quartics(space.quartics, to, _FORWARD, backward)


@routine
def _sum_backwards(
    rows: Rows, space: _Space, stretch: int, boundary: int, start: int, keep: bool
) -> None:
    """Go back through one stretch before the boundary. `keep` the sums from each of its rows, or else
    only those from its first, which mark where the next stretch begins."""
    before, end = _marks(space) + stretch, boundary - stretch * space.stretch
    for n in range(min(space.stretch, end - start)):
        to = _BACKWARD + n if keep else _marks(space) + stretch + 1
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
    _clear(space, _marks(space), size)
    for n in range(count):
        start, stop, f = windows.starts[n], windows.stops[n], n % WIDE
        if start < stop:
            if not earliest <= start < boundary:
                boundary, reached, held = stop, stop, -1
                set_origin(space.row, rows.values, stop - 1, problem.intercept > 0)
                _clear(space, forward, size)
                for stretch in range((stop - start - 1) // space.stretch):
                    _sum_backwards(rows, space, stretch, boundary, start, held >= 0)
            stretch, behind = divmod(boundary - start - 1, space.stretch)
            if stretch != held:
                held = stretch
                _sum_backwards(rows, space, stretch, boundary, start, held >= 0)
            for i in range(reached, stop):
                _extend(rows, space, forward, forward, i)
            earliest, reached = start, stop
            _merge(space, _MERGED + f, _BACKWARD + behind, size)
        space.spans[0, f], space.spans[1, f] = start, stop
        if f == WIDE - 1 or n == count - 1:
            transpose(space.stack, space.moves, tile.sums)
            for lane in range(f + 1):
                length = space.spans[1, lane] - space.spans[0, lane]
                nobs = windows.nobs[n - f + lane] if windows.nobs.shape[0] else length
                tile.sums[tally_at(size, ROWS), lane] = length
                tile.sums[tally_at(size, NOBS), lane] = nobs
            _conclude(problem, tile, rows, space, windows.places[n - f :], out, planes)


def _batch_size(problem: Problem) -> int:
    """How many targets are solved together. Their sums grow as the square of that, and their fourth
    moments as its fourth power."""
    return 1 if problem.robust and not problem.power else max(problem.terms, _LEAST_BATCH)


def rereads(problem: Problem, longest: int) -> bool:
    """Whether each window must read its own rows. Errors that use leverage have no other way, and
    for the others it is the quicker while a window has under half as many rows as fourth moments."""
    size = len(problem.order) - problem.targets + 1
    is_short = 2 * longest < math.comb(size + 3, 4)
    return problem.robust and (is_short or problem.power > 0 or size > _MOST_QUARTIC_COLUMNS)


def _sweep_in_tasks(
    problem: Problem, rows: Rows, windows: Windows, out: Outcome, planes: Floats
) -> None:
    """Solve every window. If `planes` has any rows, they are written in place of the outcome."""
    size, count, longest = len(problem.order), len(windows.starts), windows.longest
    stretch = 1 + min(max(_STRETCH_CELLS // record_length(size), math.isqrt(longest)), longest)
    slots, quartic = _BACKWARD + stretch + longest // stretch + 1, problem.robust
    step = max(_TASK_WINDOWS, _LENGTHS_PER_TASK * longest)
    if rereads(problem, longest):
        step, quartic = _TASK_WINDOWS // 8, False
    step = min(step, max(-(-count // _FEWEST_TASKS), _LEAST_TASK_WORK // size**2))

    def run(first: int) -> None:
        quartics = blank_quartics(problem.order, slots) if quartic else NO_QUARTICS
        (stack, row), spans = blank_stack(size, slots), np.zeros((2, WIDE), np.int64)
        space = _Space(stack, row, spans, quartics, blank_work(problem), moves_of(size), stretch)
        some = Windows._make([*(own[first : first + step] for own in windows[:-1]), longest])
        _sweep(problem, blank_tile(problem), rows, some, space, out, planes)

    run_all(run, range(0, count, step))


def _batches(problem: Problem, rows: Rows) -> Iterator[tuple[slice, Problem, Rows]]:
    """A few targets at a time, with the problem and the rows that have only those."""
    step, before = _batch_size(problem), len(problem.order) - problem.targets
    by_column = problem.columns[:, np.argsort(problem.order)]
    for first in range(0, problem.targets, step):
        last = min(first + step, problem.targets)
        kept: Array = np.r_[:before, before + first : before + last]
        order, where = positions(len(kept), problem.intercept > 0)
        columns = by_column.take(kept[order], axis=1)
        own = problem._replace(targets=last - first, order=order, where=where, columns=columns)
        values = np.take(rows.values, kept, axis=1)
        remainders = (
            np.take(rows.remainders, kept, axis=1) if len(rows.remainders) else rows.remainders
        )
        yield slice(first, last), own, rows._replace(values=values, remainders=remainders)


def solve_windows(problem: Problem, rows: Rows, windows: Windows, out: Outcome) -> None:
    """Write the outcome of every window."""
    if problem.targets <= _batch_size(problem):
        _sweep_in_tasks(problem, rows, windows, out, _NO_PLANES)
        return
    count, out.verdicts[:] = len(out.verdicts), FITTED
    for some, own, own_rows in _batches(problem, rows):
        (coef, se), r2 = (
            np.empty((2, count, own.terms, own.targets)),
            np.empty((count, own.targets)),
        )
        part = out._replace(coef=coef, se=se, r2=r2, verdicts=np.zeros_like(out.verdicts))
        _sweep_in_tasks(own, own_rows, windows, part, _NO_PLANES)
        out.coef[..., some], out.se[..., some], out.r2[:, some] = coef, se, r2
        np.maximum(out.verdicts, part.verdicts, out=out.verdicts)


def plane_windows(problem: Problem, rows: Rows, windows: Windows, table: Floats) -> None:
    """Write the plane of every window."""
    problem, terms = problem._replace(robust=False), problem.terms
    if problem.targets <= _batch_size(problem):
        _sweep_in_tasks(problem, rows, windows, _NO_OUTCOME, table)
        return
    origins, probes, pairs = plane_parts(problem, table)
    for some, own, own_rows in _batches(problem, rows):
        part = np.empty((len(table), plane_length(own)))
        _sweep_in_tasks(own, own_rows, windows, _NO_OUTCOME, part)
        own_origins, probes[:], pairs[:, some] = plane_parts(own, part)
        origins[:, :terms], origins[:, terms:][:, some] = np.split(own_origins, [terms], axis=1)
