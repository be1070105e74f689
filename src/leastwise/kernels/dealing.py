"""Numbering small whole numbers, and dealing rows into their groups: a counting sort."""

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.grouping import Numbering
from leastwise.kernels.jit import kernel

# Values that span no more than this many for each row are numbered through a table of them all.
_SLOTS_PER_ROW = 4


@kernel
def _number(values: Array, low: int, slots: Array, places: Array, firsts: Array) -> int:
    count = 0
    for i in range(values.shape[0]):
        slot = np.uint64(values[i] - low)
        if not slots[slot]:
            firsts[count] = i
            count += 1
            slots[slot] = count
        places[i] = slots[slot] - 1
    return count


def numbered(values: Array) -> tuple[Array, Array]:
    """Number the distinct int64 values as they come: each value's number, and the first row of each."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if high - low > _SLOTS_PER_ROW * len(values):
        values = Numbering(values).places
        low, high = 0, int(values.max())
    places, firsts = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    count = _number(values, low, np.zeros(high - low + 1, np.int32), places, firsts)
    return places, firsts[:count].copy()


@kernel
def _count(places: Array, sizes: Array) -> None:
    for i in range(places.shape[0]):
        sizes[np.uint64(places[i] + 1)] += 1


def sizes_of(places: Array, groups: int) -> Array:
    """How many rows each group has. A row whose place is -1 is in none."""
    sizes = np.zeros(groups + 1, np.int64)
    _count(places, sizes)
    return sizes[1:]


@kernel
def seat(places: Array, free: Array, seats: Array) -> None:
    """Give each row the next `free` seat of its group, or -1 if its place or that seat is -1."""
    for i in range(places.shape[0]):
        seats[i] = -1
        if places[i] >= 0 and free[np.uint64(places[i])] >= 0:
            seats[i] = free[np.uint64(places[i])]
            free[np.uint64(places[i])] += 1


def starts_of(sizes: Array) -> Array:
    """Where each of some runs starts if they lie end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)])


def dealt(places: Array, groups: int) -> tuple[Array, Array]:
    """Where each row goes if rows are sorted by their `places`, keeping their order otherwise, and
    where each group then starts. A row whose place is -1 goes nowhere, which is -1 too."""
    starts, seats = starts_of(sizes_of(places, groups)), np.empty(len(places), np.int64)
    seat(places, starts[:-1].copy(), seats)
    return seats, starts
