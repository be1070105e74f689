"""Solving every window of rows: the choice of route, and the shares of threads and targets."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.wide import WIDE
from leastwise.linalg.many.outcome import FITTED, IN_DOUBT, Outcome
from leastwise.linalg.many.planes import plane_length, plane_parts
from leastwise.linalg.many.runs import blank_room, solve_runs
from leastwise.linalg.many.sweeping import Windows, blank_space, sweep
from leastwise.linalg.many.tile import RANK, WHOLE, Problem, blank_tile, positions
from leastwise.rows.products import Rows, record_length
from leastwise.support.tasks import run_all

_STRETCH_CELLS = 2**15  # A stretch's sums take about this many values, to stay in the cache.
# A task's first window is summed afresh, so it takes several times as many as they are long, unless
# that would leave too few tasks to share.
_TASK_WINDOWS, _LENGTHS_PER_TASK, _FEWEST_TASKS = 2**15, 4, 4
_LEAST_TASK_WORK = 2**16  # In squared columns.
_MOST_QUARTIC_COLUMNS = 12  # Their fourth moments grow as the fourth power of this.
_LEAST_BATCH = 8  # Targets that share the work on X.
_RUNS = 16, 8, 4  # Windows that share a factor. A longer run saves factors, and costs more updates.
_FEWEST_SHARED_TERMS = 12  # With fewer, a factor costs little more than an update.
_NO_PLANES = np.empty((0, 0))
_NO_OUTCOME = Outcome(
    coef=np.empty((0, 0, 0)),
    se=np.empty((0, 0, 0)),
    r2=np.empty((0, 0)),
    nobs=np.empty(0, np.int64),
    df=np.empty((0, 0)),
    verdicts=np.empty(0, np.int32),
)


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


def _task_size(problem: Problem, windows: Windows) -> int:
    """How many windows a thread takes at a time."""
    most = max(_TASK_WINDOWS, _LENGTHS_PER_TASK * windows.longest)
    if rereads(problem, windows.longest):
        most = _TASK_WINDOWS // 8
    share = -(-len(windows.starts) // _FEWEST_TASKS)
    return min(most, max(share, _LEAST_TASK_WORK // len(problem.order) ** 2, 1))


def _sweep_in_tasks(
    problem: Problem, rows: Rows, windows: Windows, out: Outcome, planes: Floats
) -> None:
    """Factor every window. If `planes` has any rows, they are written in place of the outcome."""
    longest, step = windows.longest, _task_size(problem, windows)
    cached = _STRETCH_CELLS // record_length(len(problem.order), 1)
    stretch = 1 + min(max(cached, math.isqrt(longest)), longest)
    quartic = problem.robust and not rereads(problem, longest)

    def run(first: int) -> None:
        space = blank_space(problem, longest, stretch, 1, quartic)
        some = windows.take(slice(first, first + step))
        sweep(problem, blank_tile(problem), rows, some, space, out, planes)

    run_all(run, range(0, len(windows.starts), step))


def _run_length(problem: Problem, longest: int) -> int:
    """How many neighbouring windows can gain by sharing a factor, if any can."""
    is_plain = not (problem.robust or (problem.alpha and problem.standardize))
    if not is_plain or problem.terms < _FEWEST_SHARED_TERMS:
        return 0
    return next((length for length in _RUNS if longest >= problem.terms + 2 * length), 0)


def _firsts_of_runs(windows: Windows, terms: int, length: int) -> Array:
    """The first window of each run whose ends move by a row at most, and whose core has rows to
    spare."""
    count = len(windows.starts) // length * length
    starts, stops = (own[:count].reshape(-1, length) for own in (windows.starts, windows.stops))
    steps = np.hstack([np.diff(starts), np.diff(stops)])
    is_steady = ((steps == 0) | (steps == 1)).all(axis=1)
    return length * np.flatnonzero(is_steady & (stops[:, 0] - starts[:, -1] >= terms + length))


def _solve_runs(problem: Problem, rows: Rows, windows: Windows, length: int, out: Outcome) -> None:
    """Write the outcome of the windows that are in runs, where those end in one that is in doubt."""
    firsts, longest = _firsts_of_runs(windows, problem.terms, length), windows.longest
    firsts = firsts[out.verdicts[windows.places[firsts + length - 1]] == IN_DOUBT]
    step = -(-_task_size(problem, windows) // (length * WIDE)) * WIDE
    stretch = max(math.isqrt(longest) // length, 1) * length

    def run(first: int) -> None:
        tile, room = blank_tile(problem), blank_room(problem, length)
        space = blank_space(problem, longest, stretch, length, quartic=False)
        planes, lanes = np.empty((WIDE, plane_length(problem))), np.arange(WIDE)
        for n in range(first, min(first + step, len(firsts)), WIDE):
            some = firsts[n : n + WIDE]
            starts, stops = windows.starts[some + length - 1], windows.stops[some]
            cores = Windows(starts, stops, lanes[: len(some)], windows.nobs[:0], longest)
            sweep(problem, tile, rows, cores, space, out, planes)
            if problem.terms in tile.facts[WHOLE, RANK : RANK + len(some)]:  # Some has full rank.
                solve_runs(problem, tile, rows, windows, some, room, out)

    run_all(run, range(0, len(firsts), step))


def _solve_batch(
    problem: Problem, rows: Rows, windows: Windows, unwanted: Array, out: Outcome
) -> None:
    if length := _run_length(problem, windows.longest):
        out.verdicts[windows.places], out.verdicts[unwanted] = IN_DOUBT, FITTED
        _solve_runs(problem, rows, windows, length, out)
        out.verdicts[unwanted] = FITTED
        windows = windows.take(np.flatnonzero(out.verdicts[windows.places] != FITTED))
    _sweep_in_tasks(problem, rows, windows, out, _NO_PLANES)


def _batches(problem: Problem, rows: Rows) -> Iterator[tuple[slice, Problem, Rows]]:
    """A few targets at a time, with the problem and the rows that have only those."""
    step, before = _batch_size(problem), len(problem.order) - problem.targets
    by_column = problem.columns[:, np.argsort(problem.order)]
    for first in range(0, problem.targets, step):
        last = min(first + step, problem.targets)
        kept: Array = np.r_[:before, before + first : before + last]
        order, where = positions(len(kept), last - first, problem.intercept > 0)
        columns = by_column.take(kept[order], axis=1)
        own = problem._replace(targets=last - first, order=order, where=where, columns=columns)
        values = np.take(rows.values, kept, axis=1)
        remainders = (
            np.take(rows.remainders, kept, axis=1) if len(rows.remainders) else rows.remainders
        )
        yield slice(first, last), own, rows._replace(values=values, remainders=remainders)


def solve_windows(
    problem: Problem, rows: Rows, windows: Windows, unwanted: Array, out: Outcome
) -> None:
    """Write the outcome of every window. At the `unwanted` places it may be anything."""
    if problem.targets <= _batch_size(problem):
        _solve_batch(problem, rows, windows, unwanted, out)
        return
    count, out.verdicts[:] = len(out.verdicts), FITTED
    for some, own, own_rows in _batches(problem, rows):
        coef, se = np.empty((2, count, own.terms, own.targets))
        r2 = np.empty((count, own.targets))
        part = out._replace(coef=coef, se=se, r2=r2, verdicts=np.zeros_like(out.verdicts))
        _solve_batch(own, own_rows, windows, unwanted, part)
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
