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
def _deal(places: Array, starts: Array, free: Array, seats: Array) -> None:
    for i in range(places.shape[0]):
        starts[np.uint64(places[i] + 1)] += places[i] >= 0
    for group in range(free.shape[0]):
        free[group] = starts[group]
        starts[group + 1] += starts[group]
    for i in range(places.shape[0]):
        seats[i] = -1
        if places[i] >= 0:
            seats[i] = free[np.uint64(places[i])]
            free[np.uint64(places[i])] += 1


def dealt(places: Array, groups: int) -> tuple[Array, Array]:
    """Where each row goes if rows are sorted by their `places`, keeping their order otherwise, and
    where each group then starts. A row whose place is -1 goes nowhere, which is -1 too."""
    starts, seats = np.zeros(groups + 1, np.int64), np.empty(len(places), np.int64)
    _deal(places, starts, np.empty(groups, np.int64), seats)
    return seats, starts
