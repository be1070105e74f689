"""Batches of rows, before they are encoded as [X y]."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from leastwise.data.blocking import SPARSE, block_bounds, map_blocks, run_blocks
from leastwise.data.columns import Column
from leastwise.data.rowoptions import (
    RowOption,
    is_by,
    is_effect,
    is_extra,
    is_grouping,
    weighting_of,
)
from leastwise.data.window import window_onto
from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Block, Compressed, Pass, Piece, Weighting
from leastwise.support.errors import InputError
lazy from leastwise.data.levelkeys import level_values
lazy from leastwise.data.times import instants_of, kind_of

MISSING_CHOICES = ("drop", "raise")
# Where a condition chose the rows, this option counts those of the file that were passed over before
# each. As an option it follows its row through every cut and join.
PASSED_OVER = "passed over"
_LONG_CHUNK_CELLS = 10**5  # Copying so many takes as long as a block's fixed cost.


class Table(NamedTuple):
    """Neighbouring rows of what a model uses: named `columns` or else `arrays`, and options."""

    columns: Mapping[str, Column]
    options: Mapping[str, RowOption]
    rows: int
    start: int = 0
    file: str | None = None
    file_start: int = 0  # The position in the whole source of the file's first row.
    later_files: tuple[tuple[int, str | None], ...] = ()  # The same, for any that follow.
    arrays: tuple[Array | Compressed, ...] = ()  # X and y, or X alone, of ordinary numbers.
    unread: Mapping[str, Array] = {}  # For some columns, the rows in which a gap does not matter.

    def cut(self, start: int, stop: int) -> Table:
        """Some of the rows."""
        if self.arrays and stop - start == self.rows:
            return self
        columns = window_onto(self.columns).cut(start, stop)
        options = {o: RowOption(n, c.cut(start, stop)) for o, (n, c) in self.options.items()}
        arrays = [
            a.cut(start, stop) if isinstance(a, Compressed) else a[start:stop] for a in self.arrays
        ]
        place = self.start + start, self.file, self.file_start, self.later_files
        return Table(columns, options, stop - start, *place, arrays=tuple(arrays))

    def place(self, row: int) -> str:
        """Where a row is, as its user would count."""
        position = self.start + row
        files = [(self.file_start, self.file), *self.later_files]
        start, file = [entry for entry in files if entry[0] <= position][-1]
        if PASSED_OVER in self.options:
            position += int(self.options[PASSED_OVER].column.values[row])
        if file is None:
            return f"row {position} (counting from 0)"
        return f"data row {position - start + 1} of {file}"

    def weighting(self, gaps: Array | None = None) -> Weighting | None:
        """The rows' weights, NaN at `gaps` and where an option has a gap."""
        if not self.options and gaps is None:
            return None
        return weighting_of(self.options, self.rows, self.place, gaps)

    def block(self, pieces: Sequence[Piece], audit: Callable, gaps: Array | None = None) -> Block:
        """The rows as these pieces of [X y], with their options."""
        if not self.options and gaps is None:
            return Block(pieces, self.rows, self.start, audit=audit)
        weighting = self.weighting(gaps)  # This checks the extras too, and marks their gaps.
        extras = {o: column.floats() for o, (_, column) in self.options.items() if is_extra(o)}
        groupings: dict[str, Any] = {
            option: column if is_by(option) else column.values  # Keys need the labels themselves.
            for option, (_, column) in self.options.items()
            if is_grouping(option)
        }
        for option in filter(is_effect, groupings):
            groupings[option] = level_values(self.options[option].column)
        if "time" in groupings:
            times = self.options["time"].column
            del groupings["time"]
            groupings[kind_of(times)] = instants_of(times)
        return Block(pieces, self.rows, self.start, weighting, groupings, audit, extras)

    def named_columns(self) -> Iterator[tuple[str, Column]]:
        """Every column, the options' included, once."""
        yield from self.columns.items()
        yield from (option for option in self.options.values() if option.name not in self.columns)

    def present(self) -> Array:
        """Which rows have a weight other than zero."""
        weighting = self.weighting()
        return np.ones(self.rows, bool) if weighting is None else weighting.loss != 0

    def usable(self, rows: Array | slice = slice(None)) -> Array:
        """Which of some rows are present and have no gap."""
        gaps = ~self.present()[rows]
        for name, column in self.named_columns():
            missing = column.missing(rows)
            gaps |= missing & ~self.unread[name][rows] if name in self.unread else missing
        return ~gaps


class Audit:
    """A block's audit, which is made once however many passes ask for it."""

    __slots__ = ("_count", "_gaps")

    def __init__(self, count: Callable[[], dict[str, int]]) -> None:
        self._count = count
        self._gaps: dict[str, int] | None = None

    def __call__(self) -> dict[str, int]:
        if self._gaps is None:
            self._gaps = self._count()
        return dict(self._gaps)


def count_gaps(table: Table, columns: Iterable[tuple[str, Column]], missing: str) -> dict[str, int]:
    """The number of gaps in each column that has any. Raises for infinities, and if `missing` asks."""
    present, gaps = table.present(), {}
    for name, column in columns:
        values = column.values
        are_floats = values.dtype.kind == "f"
        if not (are_floats or column.divisor or column.kind == "label"):
            continue
        broken = present & (~np.isfinite(values) if are_floats else column.missing())
        if name in table.unread:
            broken &= ~table.unread[name]
        if not (count := int(np.count_nonzero(broken))):
            continue
        if are_floats and (infinite := broken & np.isinf(values)).any():
            raise InputError(
                f"{name!r} is infinite in {table.place(int(infinite.argmax()))}. Correct "
                "the value, or mark it as missing (NaN)."
            )
        if missing == "raise":
            raise InputError(
                f"{name!r} is missing (NaN) in {table.place(int(broken.argmax()))}. Fill it in, or pass "
                "missing='drop' to leave out such rows."
            )
        gaps[str(name)] = count
    return gaps


class Tables(Protocol):
    """Rows that arrive as tables. `width` is the number of columns they will be encoded as."""

    @property
    def first(self) -> Table:
        """The first rows, which show what kind each column is."""

    @property
    def rows(self) -> int: ...

    def expect_passes(self) -> None:
        """Say that the rows will be read more than once."""

    def encoded_as(self, predictors: int, blank: Callable[[], Table]) -> Tables:
        """The same rows, to be read as so many predictors. `blank` makes a row that can be encoded
        in their place, which shows the shape of a result without a reading."""

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        """Run a pass whose `read` takes a table."""

    def per_row(self, function: Callable[[Table], Floats], width: int) -> Floats:
        """The results of `function`, end to end."""


class MemoryTables:
    """One table in memory, cut into blocks for the threads."""

    def __init__(self, table: Table) -> None:
        self.first, self.rows = Table(window_onto(table.columns), *table[1:]), table.rows

    def expect_passes(self) -> None:
        pass

    def encoded_as(self, predictors: int, blank: Callable[[], Table]) -> Tables:
        return self

    def bounds(self, width: int, targets: int = 1) -> list[tuple[int, int]]:
        """Where blocks start and stop. Those that keep within long chunks need no copy."""
        bounds = block_bounds(self.rows, width, targets)
        if len(bounds) == 1 or width == SPARSE:
            return bounds
        columns = window_onto(self.first.columns).whole
        chunks = max((column.chunks for column in columns.values()), key=len, default=())
        if len(chunks) < 2 or self.rows * len(columns) < _LONG_CHUNK_CELLS * len(chunks):
            return bounds
        sizes = [len(chunk) for chunk in chunks if len(chunk)]
        return [
            (end - size + start, end - size + stop)
            for size, end in zip(sizes, accumulate(sizes), strict=True)
            for start, stop in block_bounds(size, width, targets)
        ]

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        return run_blocks(task, self.first.cut, self.bounds(width))

    def per_row(self, function: Callable[[Table], Floats], width: int) -> Floats:
        return map_blocks(function, self.first.cut, self.bounds(width))
