"""Σ w·ddᵀ in double-double, for the rows d of [1 X y] less an origin: the moments of many fits.

Squaring a problem squares its condition, but these sums have 32 digits to lose. They need one pass
and no second look, and they merge. The origin is one of the rows, so an offset costs nothing.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, two_sum
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.memory import prefetch
from leastwise.kernels.pairs import HEADROOM, Pair, plus_product, plus_small_product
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
# every column, and last the tallies. All but the origin are maxima, so the least is negated.
LEAST, MOST, FRACTION, ORIGIN = range(4)
ROWS, NOBS, LOG_WEIGHT, WEIGHTLESS, INCOMPLETE = range(5)
# A panel has these rows for each column: its values less the origin, and those times the weight,
# each as a pair. The constant's first row holds the weights until they are used.
_SHIFTED, _WEIGHTED, PARTS = 0, 2, 4
PANEL_ROWS = 128
_LENGTH = PANEL_ROWS  # After a column's values comes the root of Σ w·d² in each lane.
_AHEAD = 16  # Rows are fetched this long before they are needed.
_TASK_WORK = 2**22  # Products that are worth a hand-over to a thread.
_NOTHING = np.empty(0)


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


def record_length(size: int) -> int:
    """The length of a record of `size` columns, the constant's included."""
    return size * (size + 1) + 4 * size + 5


@inline
def column_at(size: int, kind: int) -> int:
    """Where a record's LEAST, MOST, FRACTION or ORIGIN of the first column is."""
    return size * (size + 1 + kind)


@inline
def tally_at(size: int, kind: int) -> int:
    """Where one of a record's tallies is."""
    return size * (size + 5) + kind


@inline
def _is_used(rows: Rows, i: int) -> bool:
    return not rows.weights.shape[0] or rows.weights[np.uint64(i)] > 0


@routine
def _tally(rows: Rows, runs: Array, group: int, tallies: Floats) -> int:
    """Count a group's rows, and return the heaviest, or -1 if none has a weight."""
    heaviest = -1
    for run in range(runs.shape[0]):
        start, stop = runs[run, group], runs[run, group + 1]
        if not rows.weights.shape[0]:
            heaviest = start if heaviest < 0 and start < stop else heaviest
            tallies[ROWS] = tallies[NOBS] = tallies[ROWS] + (stop - start)
            continue
        for i in range(start, stop):
            weight, count = rows.weights[i], rows.counts[i] if rows.counts.shape[0] else 1.0
            if weight > 0:
                heaviest = i if heaviest < 0 or weight > rows.weights[heaviest] else heaviest
                tallies[ROWS] += 1
                tallies[NOBS] += count
                tallies[LOG_WEIGHT] += count * math.log(weight / count)
            else:
                tallies[WEIGHTLESS if weight == 0 else INCOMPLETE] += 1
    return heaviest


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
def _prepare(panel: Floats, length: int, size: int, rounded: bool, record: Floats) -> None:
    """Survey each column of the panel, take the origin from it, and weight it."""
    zero = splat(0.0)
    for j in range(size - 1, -1, -1):
        at, shift = PARTS * j, splat(-record[column_at(size, ORIGIN) + j])
        least = most = fraction = splat(-math.inf)
        squares = zero
        for i in range(0, length, LANES):
            x, weight = load(panel, at, i) if j else splat(1.0), load(panel, 0, i)
            least, most = greater(least, -x), greater(most, x)
            fraction = greater(fraction, x - floor(x))
            high, low = two_sum(x, shift)
            if rounded:
                high, low = two_sum(high, low + (load(panel, at + 1, i) if j else zero))
            heavy = high * weight
            squares = fma(heavy, high, squares)
            store(panel, at + _SHIFTED, i, high)
            store(panel, at + _SHIFTED + 1, i, low)
            store(panel, at + _WEIGHTED, i, heavy)
            store(panel, at + _WEIGHTED + 1, i, fma(low, weight, fma(high, weight, -heavy)))
        store(panel, at, _LENGTH, root(squares))
        _raise_to(record, column_at(size, LEAST) + j, least)
        _raise_to(record, column_at(size, MOST) + j, most)
        _raise_to(record, column_at(size, FRACTION) + j, fraction)


@inline
def _pair(panel: Floats, j: int, part: int, i: int) -> Pair:
    return load(panel, PARTS * j + part, i), load(panel, PARTS * j + part + 1, i)


@inline
def _offset(panel: Floats, a: int, b: int) -> Vector:
    return splat(HEADROOM) * load(panel, PARTS * a, _LENGTH) * load(panel, PARTS * b, _LENGTH)


@inline
def _add_lanes(record: Floats, size: int, a: int, b: int, high: Vector, low: Vector) -> None:
    n = np.uint64(a * (a + 1) // 2 + b)
    n_low = n + np.uint64(size * (size + 1) // 2)
    whole, rest = record[n], record[n_low] + total(low)
    for f in range(LANES):
        whole, spill = two_sum(whole, lane(high, f))
        rest += spill
    record[n], record[n_low] = two_sum(whole, rest)


@routine
def _add_panel(panel: Floats, length: int, size: int, targets: int, record: Floats) -> None:
    """Sums are made two at a time, so that neither waits for its last step. No fit needs the
    product of two different targets, so those are left out."""
    for a in range(size):
        others = min(a, size - targets)
        for turn in range(0, others + 1, 2):
            b, c = turn if turn < others else a, turn + 1 if turn + 1 < others else a
            first, second = (_offset(panel, a, b), splat(0.0)), (_offset(panel, a, c), splat(0.0))
            for i in range(0, length, LANES):
                x = _pair(panel, a, _WEIGHTED, i)
                first = plus_small_product(first, x, _pair(panel, b, _SHIFTED, i))
                second = plus_small_product(second, x, _pair(panel, c, _SHIFTED, i))
            _add_lanes(record, size, a, b, first[0] - _offset(panel, a, b), first[1])
            if c != b:
                _add_lanes(record, size, a, c, second[0] - _offset(panel, a, c), second[1])


@routine
def flush(panel: Floats, filled: int, targets: int, record: Floats, remainders: int) -> int:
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
    _prepare(panel, length, size, remainders > 0, record)
    _add_panel(panel, length, size, targets, record)
    return checksum


@inline
def begin_record(record: Floats, size: int) -> None:
    """Make a record of zeros ready for its first rows."""
    for n in range(column_at(size, LEAST), column_at(size, ORIGIN)):
        record[n] = -math.inf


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
        heaviest = _tally(rows, runs, group, record[tally_at(size, 0) :])
        if heaviest < 0:
            continue
        begin_record(record, size)
        for j in range(1, size if centred else 0):
            record[column_at(size, ORIGIN) + j] = rows.values[heaviest, j]
        for run in range(runs.shape[0]):
            for i in range(runs[run, group], runs[run, group + 1]):
                prefetch(rows.values.ctypes.data + 8 * size * min(i + _AHEAD, end))
                if not _is_used(rows, i):
                    continue
                if filled == PANEL_ROWS:
                    out.checksums[group] += flush(panel, filled, targets, record, remainders)
                    filled = 0
                _copy_row(rows, i, rows.weights[i] if rows.weights.shape[0] else 1.0, panel, filled)
                filled += 1
        out.checksums[group] += flush(panel, filled, targets, record, remainders)


def tasks(starts: Array, size: int) -> list[slice]:
    """Runs of groups that are each worth a hand-over to a thread."""
    turns = (starts[:-1] + np.arange(len(starts) - 1) * size) * size**2 // _TASK_WORK
    edges = [0, *(1 + np.flatnonzero(np.diff(turns))).tolist(), len(turns)]
    return [slice(*ends) for ends in pairwise(edges)]


def blank_panel(size: int) -> Floats:
    return aligned(PARTS * size, PANEL_ROWS + SKEW)


def blank_sums(count: int, size: int) -> Sums:
    return Sums(np.zeros((count, record_length(size))), np.zeros(count, np.int64))


def sums_of(rows: Gathered, targets: int, centred: bool, runs: Array | None = None) -> Sums:
    """The sums of each group. Unless they are to be `centred`, the origin is zero. If a group's
    rows lie in several `runs`, each row of that matrix stands in for `rows.starts`."""
    starts = rows.starts[None] if runs is None else runs
    size, count, plain = rows.values.shape[1], starts.shape[1] - 1, Rows.of(rows)
    sums = blank_sums(count, size)

    def run(some: slice) -> None:
        panel = blank_panel(size)
        _sum_groups(plain, starts, some.start, some.stop, targets, centred, panel, sums)

    run_all(run, tasks(starts.sum(axis=0), size))
    return sums


@routine
def _add_record(into: Floats, other: Floats, size: int) -> None:
    """With δ between the origins, Σ w·(d + δ)(d + δ)ᵀ = Σ w·ddᵀ + δ·Σ w·dᵀ + Σ w·(d + δ)·δᵀ."""
    entries, origin = size * (size + 1) // 2, column_at(size, ORIGIN)
    for a in range(size):
        first = a * (a + 1) // 2
        shift = two_sum(other[origin + a], -into[origin + a])
        moved = plus_product(
            (other[first], other[entries + first]), shift, (other[0], other[entries])
        )
        for b in range(a + 1):
            n, mean = first + b, b * (b + 1) // 2
            pair = plus_product(
                (other[n], other[entries + n]), shift, (other[mean], other[entries + mean])
            )
            high, low = plus_product(pair, two_sum(other[origin + b], -into[origin + b]), moved)
            into[n], into[entries + n] = add(into[n], into[entries + n], high, low)
    for n in range(column_at(size, LEAST), origin):
        into[n] = max(into[n], other[n])


@kernel
def _merge_into(out: Sums, places: Array, sums: Sums, size: int) -> None:
    tallies = tally_at(size, 0)
    for n in range(places.shape[0]):
        into, other = out.records[places[n]], sums.records[n]
        if into[tallies + ROWS] == 0:
            for j in range(tallies):
                into[j] = other[j]
        elif other[tallies + ROWS] > 0:
            _add_record(into, other, size)
        for j in range(tallies, into.shape[0]):
            into[j] += other[j]
        out.checksums[places[n]] += sums.checksums[n]


def merged_sums(size: int, first: Sums, second: Sums, places: Array, count: int) -> Sums:
    """The sums of `count` groups, among which those of `first` and then `second` have `places`."""
    out, split = blank_sums(count, size), len(first.records)
    for own, sums in ((places[:split], first), (places[split:], second)):
        _merge_into(out, own, Sums(*(np.require(part, None, ["C", "W"]) for part in sums)), size)
    return out
