"""Solving each group from its record of sums, a tile at a time and across threads."""

from collections.abc import Callable

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import starts_of
from leastwise.kernels.grouping import add_rows
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.wide import WIDE
from leastwise.linalg.many.holding import Holding, hold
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
_SPAN_ROWS = 16  # For each column. Solving a span's group again then costs little beside its rows.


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
    problem: Problem,
    tile: Tile,
    holding: Holding | None,
    records: Floats,
    seen: Floats,
    places: Array,
    out: Outcome,
) -> bool:
    """Write the outcome of the groups at some places, and say if any has residuals too small for
    its sums to show. The last of them stay in the tile."""
    too_exact = False
    for first in range(0, places.shape[0], WIDE):
        count = _load(records, places[first:], tile.sums)
        _load(seen, places[first:], tile.seen)
        solve(problem, tile)
        if holding is not None:  # Without one, this is not even compiled.
            hold(problem, tile, count, holding)
        write(problem, tile, places[first:], count, out)
        for f in range(count):
            too_exact |= tile.row[0, f] > 0
    return too_exact


@kernel
def plane_groups(
    problem: Problem,
    tile: Tile,
    holding: Holding | None,
    records: Floats,
    places: Array,
    table: Floats,
) -> None:
    """Write the planes of the groups at some places."""
    for first in range(0, places.shape[0], WIDE):
        count = _load(records, places[first:], tile.sums)
        solve(problem, tile)
        if holding is not None:
            hold(problem, tile, count, holding)
        write_planes(problem, tile, places[first:], count, table)


def in_turns[Result](
    problem: Problem, count: int, run: Callable[[Tile, Array], Result]
) -> list[Result]:
    """Call `run` with a tile and some places, until all `count` have had their turn."""
    work = len(problem.order) * (problem.terms + 1) ** 2
    step = max(_TASK_WORK // work // WIDE, 1) * WIDE
    turns = [np.arange(first, min(first + step, count)) for first in range(0, count, step)]
    return run_all(lambda places: run(blank_tile(problem), places), turns)


@kernel
def _revisit_spans(
    problem: Problem,
    tile: Tile,
    records: Floats,
    places: Array,
    rows: Rows,
    ends: Array,
    spans: Array,
    seen: Floats,
) -> None:
    """Span n has the rows from `ends[n, 0]` up to `ends[n, 1]`, of the group at `places[n]`."""
    for first in range(0, places.shape[0], WIDE):
        count = _load(records, places[first:], tile.sums)
        for f in range(WIDE):
            spans[0, f], spans[1, f] = (
                (ends[first + f, 0], ends[first + f, 1]) if f < count else (0, 0)
            )
        solve(problem, tile)
        forget(tile)
        revisit(problem, tile, rows, spans)
        for f in range(count):
            for n in range(seen.shape[1]):
                seen[first + f, n] = tile.seen[n, f]


def _spans(starts: Array, longest: int) -> tuple[Array, Array]:
    """Groups cut into even spans of rows: the place of each span's group, and its two ends."""
    sizes = np.diff(starts)
    cuts = -(-sizes // longest)
    places = np.arange(len(sizes)).repeat(cuts)
    turns = (np.arange(len(places)) - starts_of(cuts)[places])[:, None] + [0, 1]
    return places, starts[places, None] + turns * sizes[places, None] // cuts[places, None]


def revisited(problem: Problem, records: Floats, rows: Gathered) -> Floats:
    """What a second look at some rows finds for each of their groups, whose sums are `records`.

    A tile takes as long as its longest span, so large groups are cut up, and like goes with like.
    """
    size, plain = len(problem.order), Rows.of(rows)
    places, ends = _spans(rows.starts, _SPAN_ROWS * size)
    lengths = ends[:, 1] - ends[:, 0]
    order = np.argsort(lengths, kind="stable")
    places, ends = places[order], ends[order]
    found = np.empty((len(places), seen_length(problem.terms, problem.targets)))

    def run(tiles: slice) -> None:
        some, spans = slice(WIDE * tiles.start, WIDE * tiles.stop), np.zeros((2, WIDE), np.int64)
        own = places[some], plain, ends[some], spans, found[some]
        _revisit_spans(problem, blank_tile(problem), records, *own)

    run_all(run, tasks(np.append(starts_of(lengths[order])[:-1:WIDE], rows.rows), size))
    seen = np.zeros((len(records), found.shape[1]))
    add_rows(seen, places, found)
    return seen
