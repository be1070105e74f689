"""Numbering levels, and counting their rows. `codes[i, e]` is row i's place in a table of all the
levels, and a row counts only if its weight is positive or there are no weights."""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.memory import prefetch

UNSEEN = np.iinfo(np.int64).min
# In a table too large for the cache, a level is fetched this many rows before it is needed.
_CACHED_CELLS, _AHEAD = 2**16, 32


@kernel
def mark_keys(keys: Array, low: int, seen: Array) -> None:
    """seen[key - low] = True."""
    for i in range(keys.shape[0]):
        seen[np.uint64(keys[i] - low)] = True


@kernel
def look_up(keys: Array, low: int, table: Array, places: Array) -> None:
    """places = table[key - low], or -1 for a key that is outside the table."""
    for i in range(np.uint64(keys.shape[0])):
        at = np.uint64(keys[i]) - np.uint64(low)
        places[i] = table[at] if at < np.uint64(table.shape[0]) else -1


@kernel
def write_codes(places: Array, start: int, entry: int, codes: Array) -> None:
    """codes[:, entry] = start + places, where a negative place counts as zero."""
    for i in range(np.uint64(places.shape[0])):
        codes[i, np.uint64(entry)] = start + max(places[i], 0)


@kernel
def count_rows(codes: Array, entries: Array, weights: Floats, copies: Floats, table: Array) -> None:
    """For each level of effect k, add up its rows in column k of the table, and their codes for each
    other effect in that effect's column. A level with one row then knows that row's other levels."""
    effects, last, is_large = entries.shape[0], codes.shape[0] - 1, table.size > _CACHED_CELLS
    for k in range(effects):
        # The next effect shares a pass with this one, so that two effects need only two passes.
        own, beside = np.uint64(k), np.uint64((k + 1) % effects)
        entry, next_entry = np.uint64(entries[own]), np.uint64(entries[beside])
        for i in range(np.uint64(codes.shape[0])):
            if is_large and entry == 0:
                later = np.int64(codes[np.uint64(min(np.int64(i) + _AHEAD, last)), entry])
                prefetch(np.int64(table.ctypes.data) + later * table.strides[0])
            if weights.shape[0] == 0 or weights[i] > 0:
                level = np.uint64(codes[i, entry])
                table[level, own] += int(copies[i]) if copies.shape[0] else 1
                if effects > 1:
                    table[level, beside] += codes[i, next_entry]
        for step in range(2, effects):
            other = np.uint64((k + step) % effects)
            other_entry = np.uint64(entries[other])
            for i in range(np.uint64(codes.shape[0])):
                if weights.shape[0] == 0 or weights[i] > 0:
                    table[np.uint64(codes[i, entry]), other] += codes[i, other_entry]


@kernel
def peel_singletons(table: Array, owners: Array, waiting: Array, count: int) -> int:
    """Take from the table the row of each level that has only one, until there is no such level.

    `waiting` starts with `count` of them, and has room for every level. Returns the rows taken.
    """
    effects, taken = table.shape[1], 0
    while count:
        count -= 1
        level = waiting[count]
        own = owners[level]
        if table[level, own] != 1:
            continue
        taken += 1
        for k in range(effects):
            if k == own:
                continue
            linked = table[level, k]
            for other in range(effects):
                if other != k:
                    table[linked, other] -= level if other == own else table[level, other]
            table[linked, k] -= 1
            if table[linked, k] == 1:
                waiting[count] = linked
                count += 1
        table[level, own] = 0
    return taken


@kernel
def leave_out(codes: Array, entries: Array, alive: Array, weights: Floats) -> int:
    """Give weight zero to the rows with a level that is not alive. Returns how many they are."""
    count = 0
    for k in range(entries.shape[0]):
        entry = np.uint64(entries[k])
        for i in range(np.uint64(codes.shape[0])):
            if not alive[np.uint64(codes[i, entry])] and weights[i] > 0:
                weights[i] = 0.0
                count += 1
    return count


@kernel
def note_homes(
    codes: Array, entry: int, start: int, weights: Floats, labels: Array, homes: Array
) -> bool:
    """Write each level's label in `homes`. False as soon as a level shows two."""
    for i in range(codes.shape[0]):
        if weights.shape[0] and not weights[i] > 0:
            continue
        level = np.uint64(codes[i, entry] - start)
        if homes[level] != labels[i]:
            if homes[level] != UNSEEN:
                return False
            homes[level] = labels[i]
    return True
