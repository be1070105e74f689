"""Σ w·ddᵀ in double-double, for the rows d of [1 X y] less an origin: the moments of many fits.

Squaring a problem squares its condition, but these sums have 32 digits to lose. They need one pass
and no second look, and they merge. The origin is near the rows, so an offset costs nothing. It is
chosen so that d is usually exact in float64, which halves the work of a product.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import starts_of
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.memory import prefetch
from leastwise.kernels.pairs import HEADROOM, Pair, plus_small_product
from leastwise.kernels.simd import (
    LANES,
    Vector,
    floor,
    fma,
    greater,
    lane,
    load,
    root,
    splat,
    store,
    total,
)
from leastwise.rows.gathered import Gathered
from leastwise.rows.panel import SKEW, aligned, padded
from leastwise.rows.survey import fingerprint
from leastwise.support.tasks import run_all

# A record of sums holds a lower triangle's high parts, then its low parts, then each of these for
# every column, and last the tallies. All but the origin are maxima, so the least is negated. The
# triangle lacks the products of two different targets, which no fit needs.
LEAST, MOST, FRACTION, ORIGIN = range(4)
ROWS, NOBS, LOG_WEIGHT, WEIGHTLESS, INCOMPLETE = range(TALLIES := 5)
# A panel has these rows for each column: its values less the origin, and those times the weight,
# each as a pair. The constant's first row holds the weights until they are used.
_SHIFTED, _WEIGHTED, PARTS = 0, 2, 4
PANEL_ROWS = 128
_LENGTH = PANEL_ROWS  # After a column's values comes the root of Σ w·d² in each lane.
_AHEAD = 16  # Rows are fetched this long before they are needed.
_TASK_WORK = 2**22  # Products that are worth a hand-over to a thread.
_NOTHING = np.empty(0)
# An origin keeps this share of the first rows' range away from them, as later rows may go further.
_MARGIN = 0.25
_COARSE = 2.0**30  # It then keeps only the bits that survive being added to this many ranges.


class Rows(NamedTuple):
    """Gathered rows as kernels take them. What they do not have is empty."""

    values: Floats
    remainders: Floats
    weights: Floats
    counts: Floats

    @staticmethod
    def of(rows: Gathered) -> Rows:
        own = rows.weighting
        counts = _NOTHING if own is None or own.counts is None else own.counts
        return Rows(rows.values, rows.remainders, _NOTHING if own is None else own.loss, counts)


class Sums(NamedTuple):
    """A record for each group, and the checksum of its responses."""

    records: Floats
    checksums: Array


@inline
def row_at(a: int, others: int) -> int:
    """Where column a's row of the triangle starts, if it has so many `others` before its square."""
    return others * (others + 1) // 2 + (a - others) * (others + 1)


@lru_cache(maxsize=16)
def row_starts(size: int, targets: int) -> Array:
    """`row_at` for each of `size` columns, the constant's included, and then the triangle's end."""
    return starts_of(1 + np.minimum(np.arange(size), size - targets))


def record_length(size: int, targets: int) -> int:
    return 2 * int(row_starts(size, targets)[-1]) + 4 * size + TALLIES


@inline
def column_at(record: Floats, size: int, kind: int) -> int:
    """Where a record's LEAST, MOST, FRACTION or ORIGIN of the first column is."""
    return record.shape[0] - TALLIES - (4 - kind) * size


@inline
def tally_at(record: Floats, kind: int) -> int:
    """Where one of a record's tallies is."""
    return record.shape[0] - TALLIES + kind


@inline
def _is_used(rows: Rows, i: int) -> bool:
    return not rows.weights.shape[0] or rows.weights[np.uint64(i)] > 0


@routine
def _tally(rows: Rows, start: int, stop: int, tallies: Floats) -> None:
    if not rows.weights.shape[0]:
        tallies[ROWS] = tallies[NOBS] = tallies[ROWS] + (stop - start)
    for i in range(start, stop if rows.weights.shape[0] else start):
        count_row(rows.weights[i], rows.counts[i] if rows.counts.shape[0] else 1.0, tallies)


@inline
def count_row(weight: float, count: float, tallies: Floats) -> None:
    """A row with a gap has a weight of NaN."""
    if weight > 0:
        tallies[ROWS] += 1
        tallies[NOBS] += count
        tallies[LOG_WEIGHT] += count * math.log(weight / count) if weight != count else 0.0
    else:
        tallies[WEIGHTLESS if weight == 0 else INCOMPLETE] += 1


@inline
def _copy_row(rows: Rows, row: int, weight: float, panel: Floats, place: int) -> None:
    size, i, n = rows.values.shape[1], np.uint64(row), np.uint64(place)
    panel[0, n] = weight
    for j in range(1, size):
        panel[np.uint64(PARTS * j), n] = rows.values[i, np.uint64(j)]
    for j in range(1, size if rows.remainders.shape[0] else 0):
        panel[np.uint64(PARTS * j + 1), n] = rows.remainders[i, np.uint64(j)]


@inline
def _raise_to(record: Floats, place: int, values: Vector) -> None:
    for n in range(LANES):
        record[np.uint64(place)] = greater(record[np.uint64(place)], lane(values, n))


@routine
def _survey(panel: Floats, length: int, size: int, record: Floats) -> None:
    """Enter each column's LEAST, MOST and FRACTION."""
    for j in range(size):
        least = most = fraction = splat(-math.inf)
        for i in range(0, length if j else 1, LANES):
            x = load(panel, PARTS * j, i) if j else splat(1.0)
            least, most = greater(least, -x), greater(most, x)
            fraction = greater(fraction, x - floor(x))
        _raise_to(record, column_at(record, size, LEAST) + j, least)
        _raise_to(record, column_at(record, size, MOST) + j, most)
        _raise_to(record, column_at(record, size, FRACTION) + j, fraction)


@routine
def _choose_origin(panel: Floats, filled: int, size: int, record: Floats) -> None:
    """The origin is the heaviest row. Taking that from the others is exact for whole numbers, and
    within a factor of two. Other columns get a round number that lies between their rows and zero,
    unless there are weights, whose products are inexact in any case."""
    heaviest, is_weighted = 0, False
    for n in range(filled):
        heaviest = n if panel[0, n] > panel[0, heaviest] else heaviest
        is_weighted |= panel[0, n] != 1
    for j in range(1, size):
        least = -record[column_at(record, size, LEAST) + j]
        most = record[column_at(record, size, MOST) + j]
        origin, reach = panel[PARTS * j, heaviest], most - least
        is_whole = not record[column_at(record, size, FRACTION) + j]
        is_exact = is_whole or reach < _MARGIN * abs(origin)
        if not (is_weighted or is_exact):
            origin = min(max(least - _MARGIN * reach, 0.0), most + _MARGIN * reach)
            origin = (origin + _COARSE * reach) - _COARSE * reach
        record[column_at(record, size, ORIGIN) + j] = origin


@routine
def _prepare(panel: Floats, length: int, size: int, rounded: bool, record: Floats) -> bool:
    """Take the origin from each column of the panel, and weight it. Says if that was exact."""
    zero = lost = splat(0.0)
    for j in range(size - 1, -1, -1):
        at, shift = PARTS * j, splat(-record[column_at(record, size, ORIGIN) + j])
        squares = lows = zero
        for i in range(0, length, LANES):
            x, weight = load(panel, at, i) if j else splat(1.0), load(panel, 0, i)
            high, low = two_sum(x, shift)
            if rounded:
                high, low = two_sum(high, low + (load(panel, at + 1, i) if j else zero))
            heavy = high * weight
            heavy_low = fma(low, weight, fma(high, weight, -heavy))
            squares, lows = fma(heavy, high, squares), lows + fma(low, low, heavy_low * heavy_low)
            store(panel, at + _SHIFTED, i, high)
            store(panel, at + _SHIFTED + 1, i, low)
            store(panel, at + _WEIGHTED, i, heavy)
            store(panel, at + _WEIGHTED + 1, i, heavy_low)
        store(panel, at, _LENGTH, root(squares))
        lost = lost + lows
    return total(lost) == 0


@inline
def _pair(panel: Floats, j: int, part: int, i: int) -> Pair:
    return load(panel, PARTS * j + part, i), load(panel, PARTS * j + part + 1, i)


@inline
def _offset(panel: Floats, a: int, b: int) -> Vector:
    return splat(HEADROOM) * load(panel, PARTS * a, _LENGTH) * load(panel, PARTS * b, _LENGTH)


@inline
def _add_lanes(panel: Floats, a: int, b: int, others: int, lanes: Pair, record: Floats) -> None:
    n, size = np.uint64(row_at(a, others) + min(b, others)), panel.shape[0] // PARTS
    n_low, high = n + np.uint64(column_at(record, size, 0) // 2), lanes[0] - _offset(panel, a, b)
    whole, rest = record[n], record[n_low] + total(lanes[1])
    for f in range(LANES):
        whole, spill = two_sum(whole, lane(high, f))
        rest += spill
    record[n], record[n_low] = two_sum(whole, rest)


@inline
def _plus(sums: Pair, x: Pair, y: Pair, exact: bool) -> Pair:
    """`plus_small_product`, which has less to do if x and y have no low parts."""
    if not exact:
        return plus_small_product(sums, x, y)
    high = fma(x[0], y[0], sums[0])
    return high, sums[1] + fma(x[0], y[0], sums[0] - high)


@inline
def _add_row(panel: Floats, length: int, a: int, others: int, exact: bool, record: Floats) -> None:
    """Add the products of column a with the first few `others`, and with itself. They are made four
    at a time, so that none waits for its last step."""
    zero = splat(0.0)
    for n in range(0, others + 1, 4):
        b, c = n if n < others else a, n + 1 if n + 1 < others else a
        d, e = n + 2 if n + 2 < others else a, n + 3 if n + 3 < others else a
        first, second = (_offset(panel, a, b), zero), (_offset(panel, a, c), zero)
        third, fourth = (_offset(panel, a, d), zero), (_offset(panel, a, e), zero)
        for i in range(0, length, LANES):
            x = _pair(panel, a, _WEIGHTED, i)
            first = _plus(first, x, _pair(panel, b, _SHIFTED, i), exact)
            second = _plus(second, x, _pair(panel, c, _SHIFTED, i), exact)
            third = _plus(third, x, _pair(panel, d, _SHIFTED, i), exact)
            fourth = _plus(fourth, x, _pair(panel, e, _SHIFTED, i), exact)
        _add_lanes(panel, a, b, others, first, record)
        if c != b:
            _add_lanes(panel, a, c, others, second, record)
        if d != c:
            _add_lanes(panel, a, d, others, third, record)
        if e != d:
            _add_lanes(panel, a, e, others, fourth, record)


@routine
def flush(
    panel: Floats, filled: int, targets: int, centred: bool, record: Floats, remainders: int
) -> int:
    """Add the panel's rows to a record, and return their checksum. If it has any `remainders`, they
    are in the row after each column's."""
    size, length, checksum = panel.shape[0] // PARTS, padded(filled), 0
    for j in range(size - targets, size):
        for n in range(filled):
            checksum += fingerprint(panel[np.uint64(PARTS * j), np.uint64(n)])
    for n in range(filled, length):  # Copies of the first row, with no weight.
        panel[0, n] = 0.0
        for j in range(PARTS, PARTS * size, PARTS):
            panel[j, n], panel[j + 1, n] = panel[j, 0], panel[j + 1, 0]
    is_new = record[0] == 0  # That is its weight so far.
    if is_new:
        for n in range(column_at(record, size, LEAST), column_at(record, size, ORIGIN)):
            record[n] = -math.inf
    _survey(panel, length, size, record)
    if is_new and centred:
        _choose_origin(panel, filled, size, record)
    exact = _prepare(panel, length, size, remainders > 0, record)
    for a in range(size):
        others = min(a, size - targets)
        if exact:  # Each call is compiled apart.
            _add_row(panel, length, a, others, True, record)
        else:
            _add_row(panel, length, a, others, False, record)
    return checksum


@kernel
def _sum_groups(
    rows: Rows,
    runs: Array,
    first: int,
    last: int,
    targets: int,
    centred: bool,
    panel: Floats,
    out: Sums,
) -> None:
    size, end = rows.values.shape[1], rows.values.shape[0] - 1
    remainders = rows.remainders.shape[0]
    for group in range(first, last):
        record, filled = out.records[group], variable(0)
        for run in range(runs.shape[0]):
            _tally(rows, runs[run, group], runs[run, group + 1], record[tally_at(record, 0) :])
            for i in range(runs[run, group], runs[run, group + 1]):
                prefetch(rows.values.ctypes.data + 8 * size * min(i + _AHEAD, end))
                if not _is_used(rows, i):
                    continue
                if filled == PANEL_ROWS:
                    out.checksums[group] += flush(
                        panel, filled, targets, centred, record, remainders
                    )
                    filled = 0
                _copy_row(rows, i, rows.weights[i] if rows.weights.shape[0] else 1.0, panel, filled)
                filled += 1
        if filled:
            out.checksums[group] += flush(panel, filled, targets, centred, record, remainders)


def tasks(starts: Array, size: int) -> list[slice]:
    """Runs of groups that are each worth a hand-over to a thread."""
    turns = (starts[:-1] + np.arange(len(starts) - 1) * size) * size**2 // _TASK_WORK
    edges = [0, *(1 + np.flatnonzero(np.diff(turns))).tolist(), len(turns)]
    return [slice(*ends) for ends in pairwise(edges)]


def blank_panel(size: int) -> Floats:
    return aligned(PARTS * size, PANEL_ROWS + SKEW)


def blank_sums(count: int, size: int, targets: int) -> Sums:
    return Sums(np.zeros((count, record_length(size, targets))), np.zeros(count, np.int64))


def sums_of(rows: Gathered, targets: int, centred: bool, runs: Array | None = None) -> Sums:
    """The sums of each group. Unless they are to be `centred`, the origin is zero. If a group's
    rows lie in several `runs`, each row of that matrix stands in for `rows.starts`."""
    starts = rows.starts[None] if runs is None else runs
    size, count, plain = rows.values.shape[1], starts.shape[1] - 1, Rows.of(rows)
    sums = blank_sums(count, size, targets)

    def run(some: slice) -> None:
        panel = blank_panel(size)
        _sum_groups(plain, starts, some.start, some.stop, targets, centred, panel, sums)

    run_all(run, tasks(starts.sum(axis=0), size))
    return sums
