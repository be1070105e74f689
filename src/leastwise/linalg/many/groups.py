"""Solving each group from its record of sums, a tile at a time and across threads."""

from collections.abc import Callable

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.wide import WIDE
from leastwise.linalg.many.outcome import Outcome, write
from leastwise.linalg.many.planes import write_planes
from leastwise.linalg.many.revisit import forget, revisit
from leastwise.linalg.many.solving import solve
from leastwise.linalg.many.tile import Problem, Tile, blank_tile, seen_length
from leastwise.rows.gathered import Gathered
from leastwise.rows.products import Rows, tasks
from leastwise.support.tasks import run_all

NOT_SEEN = np.empty((0, 0))
_TASK_WORK = 2**22  # In cubed columns.


@routine
def _load(records: Floats, places: Array, lanes: Floats) -> int:
    """Put the first few records in the lanes, and return how many there were."""
    count = min(WIDE, places.shape[0])
    for f in range(WIDE if records.shape[0] else 0):
        row = np.uint64(places[min(f, count - 1)])
        for n in range(records.shape[1]):
            lanes[np.uint64(n), np.uint64(f)] = records[row, np.uint64(n)]
    return count


@kernel
def solve_groups(
    problem: Problem, tile: Tile, records: Floats, seen: Floats, places: Array, out: Outcome
) -> bool:
    """Write the outcome of the groups at some places, and say if any has residuals too small for
    its sums to show. The last of them stay in the tile."""
    too_exact = False
    for first in range(0, places.shape[0], WIDE):
        count = _load(records, places[first:], tile.sums)
        _load(seen, places[first:], tile.seen)
        solve(problem, tile)
        write(problem, tile, places[first:], count, out)
        for f in range(count):
            too_exact |= tile.row[0, f] > 0
    return too_exact


@kernel
def plane_groups(
    problem: Problem, tile: Tile, records: Floats, places: Array, table: Floats
) -> None:
    """Write the planes of the groups at some places."""
    for first in range(0, places.shape[0], WIDE):
        count = _load(records, places[first:], tile.sums)
        solve(problem, tile)
        write_planes(problem, tile, places[first:], count, table)


def in_turns[Result](
    problem: Problem, count: int, run: Callable[[Tile, Array], Result]
) -> list[Result]:
    """Call `run` with a tile and some places, until all `count` have had their turn."""
    step = max(_TASK_WORK // len(problem.order) ** 3 // WIDE, 1) * WIDE
    turns = [np.arange(first, min(first + step, count)) for first in range(0, count, step)]
    return run_all(lambda places: run(blank_tile(problem), places), turns)


@kernel
def _revisit_groups(
    problem: Problem,
    tile: Tile,
    records: Floats,
    places: Array,
    rows: Rows,
    starts: Array,
    stops: Array,
    spans: Array,
    seen: Floats,
) -> None:
    for first in range(0, places.shape[0], WIDE):
        count = _load(records, places[first:], tile.sums)
        for f in range(WIDE):
            spans[0, f], spans[1, f] = (
                (starts[first + f], stops[first + f]) if f < count else (0, 0)
            )
        solve(problem, tile)
        forget(tile)
        revisit(problem, tile, rows, spans)
        for f in range(count):
            for n in range(seen.shape[1]):
                seen[places[first + f], n] = tile.seen[n, f]


def revisited(problem: Problem, records: Floats, rows: Gathered) -> Floats:
    """What a second look at some rows finds for each of their groups, whose sums are `records`."""
    seen = np.zeros((len(records), seen_length(problem.terms, problem.targets)))
    plain = Rows.of(rows)
    places = np.flatnonzero(np.diff(rows.starts))
    starts, stops = rows.starts[places], rows.starts[places + 1]

    def run(some: slice) -> None:
        tile, spans = blank_tile(problem), np.zeros((2, WIDE), np.int64)
        _revisit_groups(
            problem, tile, records, places[some], plain, starts[some], stops[some], spans, seen
        )

    run_all(run, tasks(np.append(starts, rows.rows), len(problem.order)))
    return seen
