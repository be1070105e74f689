"""Σ w·ddᵀ in double-double, for the rows d of [1 X y] less an origin: the moments of many fits.

Squaring a problem squares its condition, but these sums have 32 digits to lose. They need one pass
and no second look, and they merge. The origin is one of the rows, so an offset costs nothing.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, add_product, two_sum
from leastwise.kernels.jit import inline, kernel, routine
from leastwise.kernels.pairs import load_pair, plus_product, store_pair
from leastwise.kernels.simd import LANES, floor, fma, greater, load, splat, store, whole_vectors
from leastwise.rows.gathered import Gathered
from leastwise.rows.panel import aligned
from leastwise.rows.survey import fingerprint
from leastwise.support.threads import map_in_order

# A record of sums holds a lower triangle's high parts, then its low parts, then each of these for
# every column, and last the tallies. All but the origin are maxima, so the least is negated.
LEAST, MOST, FRACTION, ORIGIN = range(4)
ROWS, NOBS, LOG_WEIGHT, WEIGHTLESS, INCOMPLETE = range(5)
# Rows of `space`: the origin, and the pairs of one row less that, before and after its weight.
_SHIFTED, _WEIGHTED, _SPACE = 1, 3, 5
_TASK_WORK = 4e6  # Products that are worth a hand-over to a thread.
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
def height_of(size: int) -> int:
    """Sums that are being added to lie in a stack, each as this many rows: a pair for each row of
    the triangle, and then the maxima."""
    return 2 * size + 3


def blank_stack(size: int, count: int) -> tuple[Floats, Floats]:
    """A stack with room for `count` sums, and the `space` that adding to them needs."""
    width = whole_vectors(size)
    return aligned(count * (2 * size + 3), width), aligned(_SPACE, width)


@routine
def clear(stack: Floats, at: int, size: int) -> None:
    """Make the sums of no rows."""
    for b in range(0, size, LANES):
        for a in range(2 * size + 3):
            store(stack, at + a, b, splat(0.0 if a < 2 * size else -math.inf))


@inline
def set_origin(space: Floats, values: Floats, row: int, centred: bool) -> None:
    for j in range(1, values.shape[1]):
        space[0, j] = values[row, j] if centred else 0.0


@inline
def add_row(stack: Floats, to: int, before: int, rows: Rows, i: int, space: Floats) -> None:
    """Make the sums at `to` from those `before` and row i."""
    size, weight = rows.values.shape[1], splat(rows.weights[i] if rows.weights.shape[0] else 1.0)
    for b in range(0, size, LANES):
        x = load(rows.values, i, b)
        high, low = two_sum(x, -load(space, 0, b))
        if rows.remainders.shape[0]:
            high, low = two_sum(high, low + load(rows.remainders, i, b))
        store_pair(space, _SHIFTED, b, (high, low))
        heavy = high * weight
        store_pair(space, _WEIGHTED, b, (heavy, fma(low, weight, fma(high, weight, -heavy))))
        new, old = to + 2 * size, before + 2 * size
        store(stack, new + LEAST, b, greater(load(stack, old + LEAST, b), -x))
        store(stack, new + MOST, b, greater(load(stack, old + MOST, b), x))
        store(stack, new + FRACTION, b, greater(load(stack, old + FRACTION, b), x - floor(x)))
    for b in range(0, size, LANES):
        x, x_low = load_pair(space, _SHIFTED, b)
        for a in range(b, size):
            high, low = load_pair(stack, before + 2 * a, b)
            high, low = add_product(high, low, splat(space[_WEIGHTED, np.uint64(a)]), x, x_low)
            low = fma(splat(space[_WEIGHTED + 1, np.uint64(a)]), x, low)
            rounded = high + low
            store_pair(stack, to + 2 * a, b, (rounded, low - (rounded - high)))


@inline
def merge_sums(stack: Floats, to: int, first: int, second: int, size: int) -> None:
    """Make the sums at `to` from two others about the same origin."""
    for b in range(0, size, LANES):
        for a in range(b, size):
            high, low = load_pair(stack, first + 2 * a, b)
            other, other_low = load_pair(stack, second + 2 * a, b)
            store_pair(stack, to + 2 * a, b, add(high, low, other, other_low))
        for a in range(2 * size, 2 * size + 3):
            store(stack, to + a, b, greater(load(stack, first + a, b), load(stack, second + a, b)))


@inline
def pack(stack: Floats, at: int, space: Floats, size: int, record: Floats) -> None:
    """Write sums as a record, but for its tallies."""
    entries, n = size * (size + 1) // 2, 0
    for a in range(size):
        for b in range(a + 1):
            record[np.uint64(n)] = stack[np.uint64(at + 2 * a), np.uint64(b)]
            record[np.uint64(entries + n)] = stack[np.uint64(at + 2 * a + 1), np.uint64(b)]
            n += 1
    for a in range(size):
        for kind in range(ORIGIN):
            value = stack[np.uint64(at + 2 * size + kind), np.uint64(a)]
            record[np.uint64(column_at(size, kind) + a)] = value
        record[np.uint64(column_at(size, ORIGIN) + a)] = space[0, np.uint64(a)]


@routine
def _tally(rows: Rows, start: int, stop: int, tallies: Floats) -> int:
    """Count some rows, and return the heaviest."""
    heaviest = start
    if not rows.weights.shape[0]:
        tallies[ROWS] = tallies[NOBS] = stop - start
        return heaviest
    for i in range(start, stop):
        weight, count = rows.weights[i], rows.counts[i] if rows.counts.shape[0] else 1.0
        if weight > 0:
            heaviest = heaviest if rows.weights[heaviest] >= weight else i
            tallies[ROWS] += 1
            tallies[NOBS] += count
            tallies[LOG_WEIGHT] += count * math.log(weight / count)
        else:
            tallies[WEIGHTLESS if weight == 0 else INCOMPLETE] += 1
    return heaviest


@kernel
def _sum_groups(
    rows: Rows, starts: Array, targets: int, centred: bool, stack: Floats, space: Floats, out: Sums
) -> None:
    size = rows.values.shape[1]
    for group in range(starts.shape[0] - 1):
        start, stop, record, checksum = starts[group], starts[group + 1], out.records[group], 0
        set_origin(
            space, rows.values, _tally(rows, start, stop, record[tally_at(size, 0) :]), centred
        )
        clear(stack, 0, size)
        for i in range(start, stop):
            if not rows.weights.shape[0] or rows.weights[i] > 0:
                add_row(stack, 0, 0, rows, i, space)
                for j in range(size - targets, size):
                    checksum += fingerprint(rows.values[np.uint64(i), np.uint64(j)])
        pack(stack, 0, space, size, record)
        out.checksums[group] = checksum


def tasks(starts: Array, size: int) -> list[slice]:
    """Runs of groups that are each worth a hand-over to a thread."""
    turns = (starts[:-1] + np.arange(len(starts) - 1) * size) * size**2 // _TASK_WORK
    edges = [0, *(1 + np.flatnonzero(np.diff(turns))).tolist(), len(turns)]
    return [slice(*ends) for ends in pairwise(edges)]


def sums_of(rows: Gathered, targets: int, centred: bool) -> Sums:
    """The sums of each group. Unless they are to be `centred`, the origin is zero."""
    size, count, plain = rows.values.shape[1], len(rows.starts) - 1, Rows.of(rows)
    sums = Sums(np.zeros((count, record_length(size))), np.empty(count, np.int64))

    def run(some: slice) -> None:
        starts, out = rows.starts[some.start : some.stop + 1], Sums(*(own[some] for own in sums))
        _sum_groups(plain, starts, targets, centred, *blank_stack(size, 1), out)

    for _ in map_in_order(run, tasks(rows.starts, size)):
        pass
    return sums


@routine
def _add_record(total: Floats, other: Floats, size: int) -> None:
    """With δ between the origins, Σ w·(d + δ)(d + δ)ᵀ = Σ w·ddᵀ + δ·Σ w·dᵀ + Σ w·(d + δ)·δᵀ."""
    entries, origin = size * (size + 1) // 2, column_at(size, ORIGIN)
    for a in range(size):
        first = a * (a + 1) // 2
        shift = two_sum(other[origin + a], -total[origin + a])
        moved = plus_product(
            (other[first], other[entries + first]), shift, (other[0], other[entries])
        )
        for b in range(a + 1):
            n, mean = first + b, b * (b + 1) // 2
            pair = plus_product(
                (other[n], other[entries + n]), shift, (other[mean], other[entries + mean])
            )
            high, low = plus_product(pair, two_sum(other[origin + b], -total[origin + b]), moved)
            total[n], total[entries + n] = add(total[n], total[entries + n], high, low)
    for n in range(column_at(size, LEAST), origin):
        total[n] = max(total[n], other[n])


@kernel
def _merge_into(out: Sums, places: Array, sums: Sums, size: int) -> None:
    tallies = tally_at(size, 0)
    for n in range(places.shape[0]):
        total, other = out.records[places[n]], sums.records[n]
        if total[tallies + ROWS] == 0:
            for j in range(tallies):
                total[j] = other[j]
        elif other[tallies + ROWS] > 0:
            _add_record(total, other, size)
        for j in range(tallies, total.shape[0]):
            total[j] += other[j]
        out.checksums[places[n]] += sums.checksums[n]


def merged_sums(size: int, first: Sums, second: Sums, places: Array, count: int) -> Sums:
    """The sums of `count` groups, among which those of `first` and then `second` have `places`."""
    out, split = (
        Sums(np.zeros((count, record_length(size))), np.zeros(count, np.int64)),
        len(first[0]),
    )
    for own, sums in ((places[:split], first), (places[split:], second)):
        _merge_into(out, own, Sums(*(np.require(part, None, "CW") for part in sums)), size)
    return out
