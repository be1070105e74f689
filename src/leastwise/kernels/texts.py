"""Numbering texts in the order that they first appear, straight from Arrow's buffers.

A text's key is its length and two words, its first and its last, which hold all of a text of up to
16 bytes. In a longer one a hash of the middle is added to the last, and middles are compared.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.hashing import scattered
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.memory import prefetch

_WORD = np.uint64(8)
_WITHIN_VIEW, _WITHIN_KEY = np.uint64(12), np.uint64(16)  # The longest texts that these hold whole.
_HALF, _LOWER = np.uint64(32), np.uint64(2**32 - 1)
_AHEAD = np.uint64(16)  # In a large table, a slot is fetched this many rows before it is needed.
_FIRST_SLOTS, _GROWTH = 2**9, 4
_CACHED_SLOTS = (
    2**15
)  # A table that stays in the cache is kept mostly empty, so keys seldom collide.
_NO_VIEWS = np.frombuffer(b"", np.uint64).reshape(0, 2)


class _Texts(NamedTuple):
    """The arguments of `number_texts`. `words[p]` is the eight bytes from byte p of its data."""

    words: Array
    offsets: Array
    views: Array


@inline
def _span(texts: _Texts, row: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Where a text starts, unless it lies within its view, and its length."""
    if not texts.views.shape[0]:
        start = texts.offsets[row]
        return np.uint64(start), np.uint64(texts.offsets[row + np.uint64(1)] - start)
    length, place = texts.views[row, 0] & _LOWER, texts.views[row, 1]
    if length <= _WITHIN_VIEW:
        return place, length
    return np.uint64(texts.offsets[place & _LOWER]) + (place >> _HALF), length


@inline
def _key(texts: _Texts, row: np.uint64) -> tuple[np.uint64, np.uint64, np.uint64]:
    at, length = _span(texts, row)
    if texts.views.shape[0] and length <= _WITHIN_VIEW:
        return texts.views[row, 0], texts.views[row, 1], length
    if length < _WORD:  # A whole word from here might run past the end of the data.
        start = min(at, np.uint64(texts.words.shape[0] - 1))
        word = texts.words[start] >> _WORD * min(at - start, np.uint64(7))
        return word & ((np.uint64(1) << _WORD * length) - np.uint64(1)), np.uint64(0), length
    middle, done = np.uint64(0), _WORD
    while done + _WORD < length:
        middle = scattered(middle + texts.words[at + done])
        done += _WORD
    return texts.words[at], texts.words[at + length - _WORD] + middle, length


@inline
def _same(texts: _Texts, row: int, other: int) -> bool:
    """Whether two texts with one key have the same middle."""
    at, length = _span(texts, np.uint64(row))
    other_at, done = _span(texts, np.uint64(other))[0], _WORD
    while done + _WORD < length and texts.words[at + done] == texts.words[other_at + done]:
        done += _WORD
    return bool(done + _WORD >= length)


@inline
def _place(slots: Array, slot: np.uint64) -> np.uint64:
    return (slots[slot, 2] & _LOWER) - np.uint64(1)


@inline
def _home(first: np.uint64, last: np.uint64, slots: Array) -> np.uint64:
    return (scattered(first + scattered(last)) >> _HALF) & np.uint64(slots.shape[0] - 1)


@kernel
def _number(
    texts: _Texts, start: int, count: int, slots: Array, firsts: Array, places: Array
) -> tuple[int, int]:
    """Go on from row `start` until the slots are crowded. Each has a key's two words, and then its
    length above its place plus one. Returns the next row, and the count of texts."""
    rows, mask = np.uint64(places.shape[0]), np.uint64(slots.shape[0] - 1)
    is_large = slots.shape[0] > _CACHED_SLOTS
    most = slots.shape[0] // (2 if is_large else 8)
    for number in range(start, places.shape[0]):
        row = np.uint64(number)
        if is_large and row + _AHEAD < rows and places[row + _AHEAD] >= 0:
            first, last, _ = _key(texts, row + _AHEAD)
            prefetch(np.int64(slots.ctypes.data) + 24 * np.int64(_home(first, last, slots)))
        if places[row] < 0:  # A gap's view may point anywhere.
            continue
        first, last, length = _key(texts, row)
        slot = _home(first, last, slots)
        while slots[slot, 2] and not (
            slots[slot, 0] == first
            and slots[slot, 1] == last
            and slots[slot, 2] >> _HALF == length & _LOWER
            and (length <= _WITHIN_KEY or _same(texts, number, firsts[_place(slots, slot)]))
        ):
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 2]:
            if count == most:
                return number, count
            firsts[count] = row
            count += 1
            slots[slot, 0], slots[slot, 1] = first, last
            slots[slot, 2] = length << _HALF | np.uint64(count)
        places[row] = _place(slots, slot)
    return places.shape[0], count


@kernel
def _move(old: Array, slots: Array) -> None:
    for n in range(old.shape[0]):
        if old[n, 2]:
            slot = _home(old[n, 0], old[n, 1], slots)
            while slots[slot, 2]:
                slot = (slot + np.uint64(1)) & np.uint64(slots.shape[0] - 1)
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = old[n, 0], old[n, 1], old[n, 2]


def _read_only(array: Array) -> Array:
    """So that the kernel is compiled once, whoever owns the memory."""
    view = array.view()
    view.flags.writeable = False
    return view


def number_texts(data: Array, offsets: Array, places: Array, views: Array = _NO_VIEWS) -> Array:
    """Write each row's number in `places`, unless that is negative, and return the first row with
    each. Row i is the bytes of `data`, which has at least eight, between two int64 `offsets`. Or
    else it is one of Arrow's `views`, of two uint64 each, whose buffers start at those offsets."""
    words = np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))
    texts = _Texts(*map(_read_only, (words, offsets, views)))
    firsts = np.empty(len(places), np.int64)
    slots, start, count = np.zeros((_FIRST_SLOTS, 3), np.uint64), 0, 0
    while True:
        start, count = _number(texts, start, count, slots, firsts, places)
        if start == len(places):
            return firsts[:count]
        old, slots = slots, np.zeros((_GROWTH * len(slots), 3), np.uint64)
        _move(old, slots)
