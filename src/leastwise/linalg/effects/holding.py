"""Passes whose result has a row for each level, and so can be as large as a block.

Rows in memory are held as a list of blocks, so that many blocks can add to one result. Other rows
go through their source's ordinary passes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from operator import add, iadd

import numpy as np

from leastwise.data.grouped import blocks_of, holds_its_rows
from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Block, Pass, Schema, Source, merge_as_tree
from leastwise.rows.views import View
from leastwise.support.tasks import run_all, run_each

# A thread's own table is worth its making if it takes this many rows for each of its own.
_ROWS_PER_LEVEL, _MOST_TABLES = 16, 16


@dataclass(frozen=True)
class Held:
    """Blocks in memory, each of which goes through any `change` whenever it is read."""

    schema: Schema
    blocks: list[Block]
    change: Callable[[Block], Block] | None = None

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    def seen(self, block: Block) -> Block:
        return block if self.change is None else self.change(block)

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return merge_as_tree(task.merge, run_each(lambda b: task.read(self.seen(b)), self.blocks))

    def keeping(self) -> Source:
        return self

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return np.concatenate(run_all(lambda b: function(self.seen(b)), self.blocks))


def held(source: Source) -> Source:
    """The source as `Held` if its rows are in memory, and otherwise ready for many passes."""
    source = source.keeping()
    return Held(source.schema, blocks_of(source)) if holds_its_rows(source) else source


def changed(source: Source, change: Callable[[Block], Block], once: bool = True) -> Source:
    """A view. Blocks that are held are changed `once`, or else each time they are read."""
    if not isinstance(source, Held) or source.change is not None:
        return View(source, change)
    if not once:
        return replace(source, change=change)
    return Held(source.schema, run_all(change, source.blocks))


def _fresh(width: int, dtype: type, block: Block) -> Array:
    return np.empty(block.rows * width, dtype)


def rooms(source: Source, width: int, dtype: type = np.float64) -> Callable[[Block], Array]:
    """What gives each of the source's blocks memory for `width` values in each row. For held blocks
    that is cut from one large piece, which has large pages and so comes far sooner."""
    if not isinstance(source, Held) or source.change is not None or len(source.blocks) == 1:
        return partial(_fresh, width, dtype)
    ends = width * np.cumsum([block.rows for block in source.blocks])
    pieces = np.split(np.empty(ends[-1], dtype), ends[:-1])
    by_block = dict(zip(map(id, source.blocks), pieces, strict=True))
    return lambda block: by_block[id(block)]


def _both(first: Callable[[Block], Block], second: Callable[[Block], Block], block: Block) -> Block:
    return second(first(block))


def as_held(source: Source, hold: bool = False) -> Held | None:
    """The source as one `Held`, if that is what lies under its views or, given `hold`, if any rows
    in memory do. The views are still made as each block is read."""
    if isinstance(source, View):
        inner = as_held(source.source, hold)
        return inner and Held(
            source.schema, inner.blocks, partial(_both, inner.seen, source.change)
        )
    if hasattr(source, "inner"):
        return as_held(source.inner, hold)
    source = held(source) if hold and holds_its_rows(source) else source
    return source if isinstance(source, Held) else None


def _table_of(blank: Callable[[], Array], add_to: Callable, block: Block) -> Array:
    add_to(table := blank(), block)
    return table


def tabulated(
    source: Source, levels: int, blank: Callable[[], Array], add_to: Callable[[Array, Block], None]
) -> Array:
    """The table that results if each block is added to a `blank` one."""
    if (rows := as_held(source)) is None:
        return source.run(Pass(partial(_table_of, blank, add_to), add))
    blocks = rows.blocks
    if len(blocks) == 1:
        return _table_of(blank, add_to, rows.seen(blocks[0]))
    # As with blocks, the number of tables depends on the shape alone, never on the threads.
    tables = int(np.clip(source.rows // (_ROWS_PER_LEVEL * levels) // 2 * 2, 2, _MOST_TABLES))
    edges = sorted({len(blocks) * n // tables for n in range(tables + 1)})

    def table_of(bounds: tuple[int, int]) -> Array:
        table = blank()
        for block in blocks[slice(*bounds)]:
            add_to(table, rows.seen(block))
        return table

    return reduce(iadd, run_each(table_of, list(pairwise(edges))))
