"""Cutting rows in memory into blocks, and sharing those out between threads."""

import math
from collections.abc import Callable

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Pass, merge_as_tree
from leastwise.support.threads import map_in_order

# A block should be worth a hand-over to a thread (in multiply-adds, with a charge for reading),
# small enough that its temporary columns and its rounding stay small, and long next to its width.
_LEAST_WORK, _READING_WORK = 8e6, 40
_LEAST_READING = 7e5  # In values, for a pass that does little with each.
_HEAD_START = 3e5  # The values that the calling thread reads while a helper wakes.
_MOST_ROWS, _ROWS_PER_COLUMN, _ENOUGH_BLOCKS = 2**17, 6, 16
# Targets are never paired, so past this many columns, more of them call for no longer blocks.
_MOST_TARGETS = 200
_MANY_PARTS, WIDE_PART = 8, 200
_LEAST_SPARSE_ROWS, _MOST_SPARSE_ROWS = 2**13, 2**20
SPARSE = 0  # In place of a width: rows that are mostly zeros.


def block_bounds(rows: int, width: int, targets: int = 1) -> list[tuple[int, int]]:
    """Where blocks start and stop. This depends on the shape alone, never on the threads."""
    if width == SPARSE:  # Rows cost little and each block's result a great deal, so blocks are few.
        if rows < _LEAST_SPARSE_ROWS:
            return [(0, rows)]
        count = 2 ** max(int(np.log2(rows / _MOST_SPARSE_ROWS)) + 1, 1)
        return [(rows * n // count, rows * (n + 1) // count) for n in range(count)]
    worthwhile = rows * (width + 2) * (width / 2 + _READING_WORK) / _LEAST_WORK
    if worthwhile < 2 and rows <= _MOST_ROWS:
        return [(0, rows)]
    side = max(width - targets + 1, min(width, _MOST_TARGETS))
    long_enough = rows / (_ROWS_PER_COLUMN * side) if rows > side else rows / 64
    # Hand-overs are made one by one, so the best number of them is the root of the work.
    count = 2 ** int(math.log2(max(min(math.sqrt(2 * worthwhile), long_enough, _ENOUGH_BLOCKS), 1)))
    return _cut(rows, count)


def long_bounds(rows: int, width: float) -> list[tuple[int, int]]:
    """The same for a pass that only reads each value once, and so needs more rows for a hand-over."""
    worthwhile = rows * (width + 2) / _LEAST_READING
    if worthwhile < 2 and rows <= _MOST_ROWS:
        return [(0, rows)]
    bounds = _cut(rows, 2 ** int(math.log2(min(math.sqrt(2 * worthwhile + 1), _ENOUGH_BLOCKS))))
    if len(bounds) != 2:
        return bounds
    middle = int(rows + _HEAD_START / (width + 2)) // 16 * 8
    return [(0, middle), (middle, rows)]


def parted_bounds(rows: int, width: int, parts: int) -> list[tuple[int, int]]:
    """The same for a pass that splits each block into `parts`, and has a result to merge for each.
    Where those are many and large, threads can share the parts of a single block."""
    is_shared = parts >= _MANY_PARTS and width >= WIDE_PART
    least = 1 if is_shared else min(len(block_bounds(rows, width)), 2)
    return _cut(rows, max(len(block_bounds(rows // parts, width)), least))


def _cut(rows: int, count: int) -> list[tuple[int, int]]:
    if rows > _MOST_ROWS:  # An even number, so that two threads share them equally.
        count = max(count, 2 * math.ceil(rows / (2 * _MOST_ROWS)))
    edges = [rows * n // count // 8 * 8 for n in range(count)]
    return list(zip(edges, [*edges[1:], rows], strict=True))


def run_blocks[Partial](
    task: Pass[Partial], cut: Callable, bounds: list[tuple[int, int]]
) -> Partial:
    """Run a pass over rows in memory, where `cut(start, stop)` gives what the pass reads."""
    if len(bounds) == 1:
        return task.read(cut(*bounds[0]))
    return merge_as_tree(task.merge, map_in_order(lambda b: task.read(cut(*b)), bounds))


def map_blocks(function: Callable, cut: Callable, bounds: list[tuple[int, int]]) -> Floats:
    """The per-row results of `function`, which each thread writes straight into place."""
    if len(bounds) == 1:
        return function(cut(*bounds[0]))
    result: list[Floats] = []

    def write(bound: tuple[int, int]) -> None:
        values = function(cut(*bound))
        # Threads may race here: all then use the first, and the rest stay untouched.
        if not result:
            result.append(np.empty_like(values, float, shape=(bounds[-1][1], *values.shape[1:])))
        result[0][bound[0] : bound[1]] = values

    for _ in map_in_order(write, bounds):
        pass
    return result[0]
