"""Numbering labels in the order that they first appear, and adding up rows by their numbers."""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import scattered
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.memory import prefetch
from leastwise.kernels.simd import LANES, fma, load, splat, store

# Labels seldom collide in a table that is mostly empty, which up to this size stays in the cache.
_ROOMY_SLOTS = 2**15
# Among many groups, a row's sums are fetched this many rows before they are needed.
_AHEAD, _LINE = 12, 64
_CACHED_CELLS = 2**16  # A table up to this size needs no such help.


@inline
def _slot(label: int, mask: np.uint64) -> np.uint64:
    return (scattered(np.uint64(label)) >> np.uint64(32)) & mask


@kernel
def _look_up(labels: Array, slots: Array, known: Array, count: int, places: Array) -> int:
    """Write each label's place among the first `count` of `known`, adding those that are new while
    there is room. `slots` is a hash table of places plus one. Returns the new count."""
    mask, is_large = np.uint64(slots.shape[0] - 1), slots.shape[0] > 2 * _CACHED_CELLS
    for i in range(labels.shape[0]):
        if is_large and i + 2 * _AHEAD < labels.shape[0]:
            prefetch(slots.ctypes.data + 4 * np.int64(_slot(labels[i + 2 * _AHEAD], mask)))
            prefetch(known.ctypes.data + 8 * (slots[_slot(labels[i + _AHEAD], mask)] - 1))
        slot = _slot(labels[i], mask)
        while slots[slot] and known[slots[slot] - 1] != labels[i]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot] and count < known.shape[0]:
            known[count] = labels[i]
            count += 1
            slots[slot] = count
        places[i] = slots[slot] - 1
    return count


def whole_labels(labels: Array) -> Array:
    """Labels as int64. A whole number is the same label whether or not it was stored as a float."""
    if labels.dtype.kind != "f":
        return np.require(labels, np.int64, ["C", "W"])
    labels = labels.astype(np.float64)
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    return np.where(whole == labels, whole, labels.view(np.int64))


class Numbering:
    """The distinct `labels` among some int64 values, and each value's place among them."""

    def __init__(self, values: Array) -> None:
        room = max(2 * len(values), min(16 * len(values), _ROOMY_SLOTS))
        self._slots = np.zeros(2 ** room.bit_length(), np.int32)
        known, self.places = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
        self.labels = known[: _look_up(values, self._slots, known, 0, self.places)].copy()

    def find(self, values: Array) -> Array:
        """The places of other values, and -1 for those that are not among the labels."""
        places = np.empty(len(values), np.int64)
        _look_up(values, self._slots, self.labels, len(self.labels), places)
        return places


@kernel
def add_rows(sums: Floats, places: Array, rows: Floats) -> None:
    """sums[places[i]] += rows[i]."""
    for i in range(places.shape[0]):
        for j in range(rows.shape[1]):
            sums[places[i], j] += rows[i, j]


@kernel
def add_multiples(
    sums: Floats, first: int, places: Array, factors: Floats, columns: Floats
) -> None:
    """From column `first`, sums[places[i]] += factors[i]·(1, x) for x in column i. A negative place
    is passed over, here and below."""
    is_large = sums.size > _CACHED_CELLS
    for i in range(places.shape[0]):
        if is_large:
            ahead = max(places[min(i + 2 * _AHEAD, places.shape[0] - 1)], 0)
            start = sums.ctypes.data + ahead * sums.strides[0] + 8 * first
            prefetch(start)
            prefetch(start + 8 * columns.shape[0])
        place = places[i]
        if place >= 0:
            sums[place, first] += factors[i]
            for j in range(columns.shape[0]):
                sums[place, first + 1 + j] += factors[i] * columns[j, i]


@kernel
def add_images(
    sums: Floats, first: int, places: Array, weights: Floats, columns: Floats, planes: Floats
) -> None:
    """`add_multiples`, where a row's factor is its weight times planes[places[i]]·(1, x)."""
    for i in range(places.shape[0]):
        ahead = max(places[min(i + _AHEAD, places.shape[0] - 1)], 0)
        for offset in range(0, 8 * planes.shape[1] + _LINE, _LINE):
            prefetch(planes.ctypes.data + ahead * planes.strides[0] + offset)
            prefetch(sums.ctypes.data + ahead * sums.strides[0] + 8 * first + offset)
        place = places[i]
        if place < 0:
            continue
        height = planes[place, 0]
        for j in range(columns.shape[0]):
            height += planes[place, 1 + j] * columns[j, i]
        factor = height * weights[i]
        sums[place, first] += factor
        for j in range(columns.shape[0]):
            sums[place, first + 1 + j] += factor * columns[j, i]


@kernel
def add_squares(
    sums: Floats, places: Array, weights: Floats, columns: Floats, tile: Floats
) -> None:
    """Add weights[i]·(1, x)(1, x)ᵀ to the lower triangle of a place's rows of `sums`. `tile` is a few
    rows of zeros, as wide as they are, which is a whole number of vectors."""
    size = 1 + columns.shape[0]
    for i in range(tile.shape[0]):
        tile[i, 0] = 1.0
    for start in range(0, places.shape[0], tile.shape[0]):
        count = min(tile.shape[0], places.shape[0] - start)
        # The tile is filled first: a vector is slow to load from values just stored. Unsigned
        # indices spare each access the test for a negative one.
        for j in range(columns.shape[0]):
            for i in range(count):
                tile[np.uint64(i), np.uint64(1 + j)] = columns[np.uint64(j), np.uint64(start + i)]
        for i in range(count):
            first, weight = places[start + i] * size, splat(weights[start + i])
            if first < 0:
                continue
            for b in range(0, size, LANES):
                part = load(tile, i, b) * weight
                for a in range(b, size):
                    entry = splat(tile[np.uint64(i), np.uint64(a)])
                    store(sums, first + a, b, fma(entry, part, load(sums, first + a, b)))
