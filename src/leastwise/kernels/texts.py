"""Numbering texts in the order that they first appear, straight from Arrow's buffers.

`words[p]` is the eight bytes from byte p. A text of up to seven bytes is its own key. A longer one
has a negative hash for its key, and is compared in full.
"""

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.hashing import scattered
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.memory import prefetch

_LONG = np.uint64(2**63)
# Keys are made for this many rows at once, so that their slots arrive before they are needed.
_BATCH = 64
_FIRST_SLOTS, _GROWTH = 2**13, 4


@inline
def _word(words: Array, at: int, length: int) -> np.uint64:
    """Up to eight of the `length` bytes from `at`, and zeros."""
    start = min(at, words.shape[0] - 1)
    word = words[np.uint64(start)] >> np.uint64(8 * min(at - start, 7))
    return word if length >= 8 else word & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1))


@inline
def _key(words: Array, at: int, length: int) -> np.uint64:
    if length < 8:
        return _word(words, at, length) | (np.uint64(length) << np.uint64(56))
    key = np.uint64(length)
    for done in range(0, length, 8):
        key = scattered(key) + _word(words, at + done, length - done)
    return scattered(key) | _LONG


@inline
def _same(words: Array, offsets: Array, one: int, other: int) -> bool:
    a, b, length = offsets[one], offsets[other], offsets[one + 1] - offsets[one]
    same = length == offsets[other + 1] - b
    for done in range(0, length if same else 0, 8):
        same &= _word(words, a + done, length - done) == _word(words, b + done, length - done)
    return same


@inline
def _home(key: np.uint64, slots: Array) -> np.uint64:
    return (scattered(key) >> np.uint64(32)) & np.uint64(slots.shape[0] - 1)


@kernel
def _number(
    words: Array,
    offsets: Array,
    start: int,
    count: int,
    slots: Array,
    keys: Array,
    firsts: Array,
    places: Array,
) -> tuple[int, int]:
    """Go on from row `start` until the slots, each a key and its place plus one, are half full.
    Rows whose place is negative are gaps. Returns the next row, and the count of texts."""
    rows, mask = places.shape[0], np.uint64(slots.shape[0] - 1)
    while start < rows and 2 * count < slots.shape[0]:
        stop = min(start + _BATCH, rows)
        for i in range(np.uint64(start), np.uint64(stop)):
            key = _key(words, offsets[i], offsets[i + np.uint64(1)] - offsets[i])
            keys[i - np.uint64(start)] = key
            prefetch(np.int64(slots.ctypes.data) + 16 * np.int64(_home(key, slots)))
        for i in range(start, stop):
            if places[np.uint64(i)] < 0:
                continue
            key = keys[np.uint64(i - start)]
            slot = _home(key, slots)
            while slots[slot, 1] and not (
                slots[slot, 0] == key
                and (key < _LONG or _same(words, offsets, firsts[np.int64(slots[slot, 1]) - 1], i))
            ):
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot, 1]:
                firsts[count] = i
                count += 1
                slots[slot, 0], slots[slot, 1] = key, count
            places[np.uint64(i)] = np.int64(slots[slot, 1]) - 1
        start = stop
    return start, count


@kernel
def _move(old: Array, slots: Array) -> None:
    for n in range(old.shape[0]):
        if old[n, 1]:
            slot = _home(old[n, 0], slots)
            while slots[slot, 1]:
                slot = (slot + np.uint64(1)) & np.uint64(slots.shape[0] - 1)
            slots[slot, 0], slots[slot, 1] = old[n, 0], old[n, 1]


def number_texts(data: Array, offsets: Array, places: Array) -> Array:
    """Write each row's number in `places`, unless that is negative, and return the first row with
    each. Row i is the bytes of `data`, which has at least eight, between two int64 `offsets`."""
    words = np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))
    keys, firsts = np.empty(_BATCH, np.uint64), np.empty(len(places), np.int64)
    slots, start, count = np.zeros((_FIRST_SLOTS, 2), np.uint64), 0, 0
    while True:
        start, count = _number(words, offsets, start, count, slots, keys, firsts, places)
        if start == len(places):
            return firsts[:count]
        old, slots = slots, np.zeros((_GROWTH * len(slots), 2), np.uint64)
        _move(old, slots)
