"""The sources that solvers run on: plain arrays, and tables seen through a design."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.blocking import SPARSE, block_bounds, map_blocks, run_blocks
from leastwise.data.columns import Column, epsilon_of
from leastwise.data.formula.design import Design
from leastwise.data.sparse import SparseX, broken_columns
from leastwise.data.table import MemoryTables, Table, Tables, count_gaps
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Block, Compressed, Pass, Schema, Source
from leastwise.rows.sparse import is_sparse
from leastwise.rows.views import View


class ArrayDesign(NamedTuple):
    """Columns of numbers that are known by their position."""

    schema: Schema

    @property
    def notes(self) -> list[str]:
        return []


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
        return run_blocks(task, self._cut, self._bounds)

    def keeping(self) -> Source:
        return (
            self
            if self._blocks is not None
            else MemorySource(self.schema, self._make, self._bounds, True)
        )

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return map_blocks(function, self._cut, self._bounds)


def kept_view(source: Source, change: Callable[[Block], Block]) -> Source:
    """A view for a solver that makes many passes: rows in memory are changed only once."""
    if not isinstance(source, MemorySource):
        return View(source, change)
    return MemorySource(
        source.schema, lambda start, stop: change(source._cut(start, stop)), source._bounds, True
    )


class Arrays(NamedTuple):
    """X and y, or X alone, read where they lie, and a table of their per-row options."""

    schema: Schema
    arrays: tuple[Any, ...]
    table: Table
    missing: str

    @property
    def rows(self) -> int:
        return self.table.rows

    def cut(self, start: int, stop: int) -> Block:
        """Some of the rows."""
        arrays = tuple(
            a.cut(start, stop) if isinstance(a, SparseX) else a[start:stop] for a in self.arrays
        )
        table = self.table if stop - start == self.rows else self.table.cut(start, stop)
        audit = partial(_audit_arrays, self.schema, arrays, table, self.missing)
        return Block(
            arrays,
            table.rows,
            table.start,
            table.weighting(),
            table.groups(),
            audit,
            table.extras(),
        )

    def each_column(self) -> Iterator[Column]:
        """The columns of dense arrays, y first, and those of the options."""
        for array in reversed(self.arrays):
            yield from (Column("number", (column,)) for column in np.atleast_2d(array.T))
        yield from self.table.each_column()

    def source(self) -> Source:
        """The rows, for passes on this machine."""
        width = SPARSE if isinstance(self.arrays[0], SparseX) else len(self.schema.base)
        return MemorySource(
            self.schema, self.cut, block_bounds(self.rows, width), keep=width == SPARSE
        )


def _audit_arrays(
    schema: Schema, arrays: tuple[Any, ...], table: Table, missing: str
) -> dict[str, int]:
    suspects = []
    for names, array in zip((schema.predictors, schema.targets), arrays, strict=False):
        if isinstance(array, Compressed):
            suspects += [
                (names[j], Column("number", (column,))) for j, column in broken_columns(array)
            ]
            continue
        matrix = array.reshape(len(array), -1)
        for j in np.flatnonzero(~np.isfinite(matrix).all(axis=0)).tolist():
            suspects.append((names[j], Column("number", (matrix[:, j],))))
    return count_gaps(table, [*suspects, *table.options.values()], missing)


def _on_encoded[Partial](
    function: Callable[[Block], Partial], encode: Callable, table: Table
) -> Partial:
    return function(encode(table))


class TableSource(NamedTuple):
    """Tables, each encoded where and when a pass reads it."""

    tables: Tables
    design: Design
    missing: str
    responses: bool = True

    @property
    def schema(self) -> Schema:
        return self.design.schema

    @property
    def rows(self) -> int:
        return self.tables.rows

    @property
    def _width(self) -> int:
        schema = self.schema
        filled = len(schema.base) - len(schema.coded) + len(self.design.levels)
        return SPARSE if schema.coded and is_sparse(len(schema.base), filled) else len(schema.base)

    def _encoded[Partial](self, function: Callable[[Block], Partial]) -> Callable[..., Partial]:
        encode = partial(self.design.encode, missing=self.missing, responses=self.responses)
        return partial(_on_encoded, function, encode)

    def run[Partial](self, task: Pass[Partial]) -> Partial:
        return self.tables.run(task._replace(read=self._encoded(task.read)), self._width)

    def is_one_block(self) -> bool:
        """Whether all the rows are encoded at once in any case."""
        in_memory = isinstance(self.tables, MemoryTables)
        return in_memory and len(block_bounds(self.rows, self._width)) == 1

    def keeping(self) -> Source:
        tables = self.tables
        if not isinstance(tables, MemoryTables):
            tables.expect_passes()
            return self

        def cut(start: int, stop: int) -> Block:
            return self.design.encode(tables.first.cut(start, stop), self.missing, self.responses)

        return MemorySource(self.schema, cut, block_bounds(self.rows, self._width), keep=True)

    def per_row(self, function: Callable[[Block], Floats]) -> Floats:
        return self.tables.per_row(self._encoded(function), self._width)
