"""The sources that solvers run on: tables seen through an encoder, which makes blocks of them."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from leastwise.data.blocking import (
    SPARSE,
    block_bounds,
    long_bounds,
    map_blocks,
    parted_bounds,
    run_blocks,
)
from leastwise.data.columns import Column, epsilon_of
from leastwise.data.formula.design import Design
from leastwise.data.sparse import broken_columns
from leastwise.data.table import MemoryTables, Table, Tables, count_gaps
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Block, Compressed, Pass, Schema, Source
from leastwise.rows.coded import codes_pay
from leastwise.rows.views import View
from leastwise.support.tasks import run_all

# A block with categories is set up in Python, so it must be this many times as long to be worth a thread.
_CODED_SETTING_UP = 4


class ArrayDesign(NamedTuple):
    """Columns of numbers that are known by their position."""

    schema: Schema

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def width(self) -> int:
        """The number of columns, which decides how long a block is."""
        return len(self.schema.base)

    def blank(self, responses: bool) -> Table:
        """A row that can be encoded."""
        x, y = (np.zeros((1, len(n))) for n in (self.schema.predictors, self.schema.targets))
        return Table({}, {}, 1, arrays=(x, y) if responses else (x,))

    def encode(self, table: Table, missing: str, responses: bool = True) -> Block:
        """The table's arrays as a block. They already show whether there are `responses`."""
        return table.block(table.arrays, partial(self._audit, table, missing))

    def _audit(self, table: Table, missing: str) -> dict[str, int]:
        sides = zip((self.schema.predictors, self.schema.targets), table.arrays, strict=False)
        suspects = [
            (names[j], Column("number", (values,)))
            for names, array in sides
            for j, values in broken_columns(array)
        ]
        return count_gaps(table, [*suspects, *table.options.values()], missing)


type Encoder = Design | ArrayDesign


def position_names(stem: str, shape: tuple[int, ...]) -> list[str]:
    """`x` for a vector, and `x0`, `x1`, ... for a matrix whose rows have this shape."""
    return [f"{stem}{j}" for j in range(shape[0])] if shape else [stem]


@lru_cache(maxsize=32)
def array_design(
    x_shape: tuple[int, ...],
    dtype: np.dtype,
    y_shape: tuple[int, ...],
    target: str | None,
    intercept: bool,
    sparse: bool = False,
) -> ArrayDesign:
    """The design of arrays whose rows have these shapes."""
    predictors, targets = position_names("x", x_shape), position_names(target or "y", y_shape)
    width = len(predictors) + len(targets)
    epsilon = np.full(width, epsilon_of(dtype))
    return ArrayDesign(
        Schema(predictors, targets, intercept, np.zeros(width), epsilon, not y_shape, sparse=sparse)
    )


class MemorySource:
    """Rows in memory, of which `cut(start, stop)` makes a block."""

    __slots__ = ("_blocks", "_bounds", "_make", "rows", "schema")

    def __init__(
        self,
        schema: Schema,
        cut: Callable[[int, int], Block],
        bounds: list[tuple[int, int]],
        keep: bool = False,
    ) -> None:
        self.schema, self.rows, self._make, self._bounds = schema, bounds[-1][1], cut, bounds
        self._blocks: dict[tuple[int, int], Block] | None = {} if keep or len(bounds) == 1 else None

    def _cut(self, start: int, stop: int) -> Block:
        if self._blocks is None:
            return self._make(start, stop)
        if (start, stop) not in self._blocks:
            self._blocks[start, stop] = self._make(start, stop)
        return self._blocks[start, stop]

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        if len(self._bounds) == 1:  # Spares a small fit the calls that share out blocks.
            return task.read(self._cut(*self._bounds[0]))
        return run_blocks(task, self._cut, self._bounds)

    def keeping(self) -> Source:
        if self._blocks is not None:
            return self
        return MemorySource(self.schema, self._make, self._bounds, keep=True)

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return map_blocks(function, self._cut, self._bounds)


def kept_view(source: Source, change: Callable[[Block], Block]) -> Source:
    """A view for a solver that makes many passes: rows in memory are changed only once."""
    if not isinstance(source, MemorySource):
        return View(source, change)
    return MemorySource(
        source.schema, lambda start, stop: change(source._cut(start, stop)), source._bounds, True
    )


def array_source(design: ArrayDesign, table: Table, missing: str) -> Source:
    """Arrays in memory, read where they lie."""
    width = SPARSE if isinstance(table.arrays[0], Compressed) else design.width

    def cut(start: int, stop: int) -> Block:
        return design.encode(table.cut(start, stop), missing)

    bounds = block_bounds(table.rows, width, len(design.schema.targets))
    return MemorySource(design.schema, cut, bounds, keep=width == SPARSE)


def _on_encoded[Result](function: Callable[..., Result], encode: Callable, table: Table) -> Result:
    return function(encode(table))


class TableSource(NamedTuple):
    """Tables, each encoded where and when a pass reads it."""

    tables: Tables
    design: Encoder
    missing: str
    responses: bool = True

    @property
    def schema(self) -> Schema:
        return self.design.schema

    @property
    def rows(self) -> int:
        return self.tables.rows

    def _encoded[Partial](self, function: Callable[[Block], Partial]) -> Callable[..., Partial]:
        encode = partial(self.design.encode, missing=self.missing, responses=self.responses)
        return partial(_on_encoded, function, encode)

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.tables.run(task._replace(read=self._encoded(task.read)), self.design.width)

    def is_one_block(self) -> bool:
        """Whether all the rows are encoded at once in any case."""
        in_memory = isinstance(self.tables, MemoryTables)
        return in_memory and len(block_bounds(self.rows, self.design.width)) == 1

    def keeping(self) -> Source:
        if not isinstance(self.tables, MemoryTables):
            self.tables.expect_passes()
            return self
        bounds = self.tables.bounds(self.design.width, len(self.schema.targets))
        return MemorySource(self.schema, self.cut, bounds, keep=True)

    def cut(self, start: int, stop: int) -> Block:
        return self.design.encode(self.tables.first.cut(start, stop), self.missing, self.responses)

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return self.tables.per_row(self._encoded(function), self.design.width)


def is_in_memory(source: Source) -> bool:
    """Whether any of the source's rows can be had at once, in this process."""
    if isinstance(source, View):
        return is_in_memory(source.source)
    if isinstance(source, TableSource):
        return isinstance(source.tables, MemoryTables)
    return isinstance(source, MemorySource)


def fill_rows(source: Source, read: Callable[..., Floats], columns: int) -> Floats:
    """`source.per_row` of a reader that takes the array to write as `out`, which spares a copy."""
    if not isinstance(source, MemorySource) or len(source._bounds) == 1:
        return source.per_row(read)
    out = np.empty((source.rows, columns))
    run_all(lambda bound: read(source._cut(*bound), out=out[slice(*bound)]), source._bounds)
    return out


def _recutting(source: Source) -> Callable[[int, int], Block] | None:
    """What makes a block of any of the rows, if they are dense, in memory, and not kept in blocks."""
    if isinstance(source, MemorySource):
        is_kept = source._blocks is not None and len(source._bounds) > 1
        return None if is_kept or source.schema.sparse else source._make
    return source.cut if isinstance(source, TableSource) and is_in_memory(source) else None


def in_blocks_to_part(source: Source, parts: int) -> Source:
    """The same rows, cut for a pass that splits each block into about this many `parts`."""
    if (cut := _recutting(source)) is None or source.schema.coded:
        return source
    bounds = parted_bounds(source.rows, len(source.schema.base), parts)
    return MemorySource(source.schema, cut, bounds)


def in_blocks_for(source: Source, work: float, by_codes: bool = False) -> Source:
    """The same rows, cut for a pass that merges nothing, and that spends as long on each row as it
    takes to read `work` values. One that reads categories `by_codes` spends little on their columns."""
    if (cut := _recutting(source)) is None:
        return source
    if by_codes and isinstance(source, TableSource) and (share := _coded_share(source.design)):
        work *= (1 - share) ** 2 / _CODED_SETTING_UP
        return MemorySource(source.schema, cut, long_bounds(source.rows, work))
    bounds = long_bounds(source.rows, work)
    if isinstance(source, TableSource) and not _is_plain(source.design):  # Encoding is work too.
        bounds = max(bounds, block_bounds(source.rows, source.design.width), key=len)
    return MemorySource(source.schema, cut, bounds)


def _coded_share(design: Encoder) -> float:
    """Roughly the share of the columns that are read by their codes, where the rest need no encoding."""
    if not isinstance(design, Design) or not design.levels.keys() >= {*design.formula.computed}:
        return 0.0
    columns = sum(len(levels) - 1 for levels in design.levels.values())
    by_codes = design.width != SPARSE and codes_pay(columns, len(design.levels))
    return min(columns / design.width, 1.0) if by_codes else 0.0


def _is_plain(design: Encoder) -> bool:
    return isinstance(design, Design) and not (design.levels or design.formula.computed)


def table_source(tables: Tables, encoder: Encoder, missing: str, responses: bool) -> TableSource:
    """The source of some tables, wherever they are."""
    tables = tables.encoded_as(len(encoder.schema.predictors), partial(encoder.blank, responses))
    return TableSource(tables, encoder, missing, responses)
