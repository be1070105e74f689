"""`lag`, `lead` and `diff`: columns that hold the values of other rows.

The rows that they need may be in any batch. So one pass gathers each row's panel, its time and the
columns that are shifted, and every table then looks its own rows up there.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.formula.syntax import Shifted
from leastwise.data.streams import joined_tables
from leastwise.data.table import PASSED_OVER, MemoryTables, Table, Tables
from leastwise.data.times import instants_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering, whole_labels
from leastwise.kernels.ticks import NO_TICKS
from leastwise.rows.block import Pass
from leastwise.rows.clock import Clock, clock_of
from leastwise.support.errors import InputError

_KEYS = ("time", "panel")


class _Keys(NamedTuple):
    """The `rows` of a table that have a time and a panel, and those two as whole numbers."""

    rows: Array
    steps: Array
    panels: Array


def _keyed_rows(table: Table) -> Array:
    gaps = [table.options[option].column.missing() for option in _KEYS if option in table.options]
    return np.flatnonzero(~np.logical_or.reduce(gaps))


def _keys(table: Table, clock: Clock) -> _Keys:
    rows, (name, times) = _keyed_rows(table), table.options["time"]
    if len(rows) and (times.kind == "time") != clock.dated:
        held, fitted = ("numbers", "dates")[:: 1 if clock.dated else -1]
        raise InputError(f"{name!r} holds {held}, but was fitted as {fitted}. Convert it.")
    steps = clock.steps(instants_of(times)[rows])
    if (between := np.isnan(steps)).any():
        raise InputError(
            f"{name!r} in {table.place(int(rows[between.argmax()]))} lies between the fit's steps "
            f"of {clock}. Correct it, or leave out the row."
        )
    panels = np.zeros(len(rows), np.int64)
    if "panel" in table.options:
        panels = whole_labels(table.options["panel"].column.values[rows])
    return _Keys(rows, steps.astype(np.int64), panels)


def _learn_clock(table: Table) -> Clock:
    name, times = table.options["time"]
    instants = instants_of(times)[_keyed_rows(table)]
    clock = clock_of(np.unique(instants[np.isfinite(instants)], sorted=True), times.kind == "time")
    if clock is None:
        raise InputError(
            f"lag, lead and diff count steps of time, and {name!r} is not evenly spaced. Give "
            "`time` as whole numbers, such as the number of each visit."
        )
    return clock


def _taken(column: Column, rows: Array) -> Column:
    """Some rows of a column, with a gap for each that is negative."""
    gap = -1 if column.kind == "label" else NO_TICKS if column.divisor else np.nan
    values = column.values
    if values.dtype.kind in "biu" and column.kind == "number" and not column.divisor:
        values = column.floats()
    values = values[rows]
    values[rows < 0] = gap
    return column.holding(values)


class _Index:
    """Finds rows by their panel and time, and gives a table the `wanted` columns."""

    def __init__(self, whole: Table, clock: Clock, wanted: Sequence[str]) -> None:
        keys = _keys(whole, clock)
        self.clock, self.wanted = clock, wanted
        shifted = {n.column: whole.columns[n.column] for n in wanted if isinstance(n, Shifted)}
        self.columns = {name: column.holding(column.values) for name, column in shifted.items()}
        self.steps, self.panels = Numbering(keys.steps), Numbering(keys.panels)
        self.pairs = Numbering(self._pairs(self.steps.places, self.panels.places))
        if len(self.pairs.labels) < len(keys.rows):
            # Until the first repeat, each row's pair is new and is numbered as the row is.
            second = int((self.pairs.places != np.arange(len(keys.rows))).argmax())
            raise _repeated(whole, *keys.rows[[self.pairs.places[second], second]].tolist())
        self.rows = np.append(keys.rows, -1)

    def _pairs(self, steps: Array, panels: Array) -> Array:
        return np.where((steps < 0) | (panels < 0), -1, panels * len(self.steps.labels) + steps)

    def shift(self, table: Table, keyed: Table | None = None) -> Table:
        """The table with its shifted columns. `keyed` has its time and panel, if it does not."""
        if "time" not in (keyed := keyed or table).options:  # A blank row has them already.
            return table
        keys, sources = _keys(keyed, self.clock), {}
        panels = self.panels.find(keys.panels)
        for back in {name.steps for name in self.wanted if isinstance(name, Shifted)}:
            pairs = self._pairs(self.steps.find(keys.steps - back), panels)
            sources[back] = np.full(table.rows, -1)
            sources[back][keys.rows] = self.rows[self.pairs.find(pairs)]
        columns = {
            name: _taken(self.columns[name.column], sources[name.steps])
            if isinstance(name, Shifted)
            else table.columns[name]
            for name in self.wanted
        }
        return table._replace(columns=columns)


def _repeated(whole: Table, first: int, second: int) -> InputError:
    same = " and ".join(repr(whole.options[o].name) for o in _KEYS if o in whole.options)
    return InputError(
        f"lag, lead and diff need one row for each time, but {whole.place(second)} has the same "
        f"{same} as {whole.place(first)}. Give `panel` (--panel), the column of units, or remove or "
        "combine any duplicates."
    )


def _shifted_then(index: _Index, read: Callable, table: Any) -> Any:
    return read(index.shift(table))


class _ShiftedTables(NamedTuple):
    """Tables that get their shifted columns where and when they are read."""

    tables: Tables
    lookup: _Index
    first: Table

    @property
    def rows(self) -> int:
        return self.tables.rows

    def expect_passes(self) -> None:
        self.tables.expect_passes()

    def encoded_as(self, predictors: int, blank: Callable[[], Table]) -> Tables:
        return self._replace(tables=self.tables.encoded_as(predictors, blank))

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        read: Any = task.read
        return self.tables.run(task._replace(read=partial(_shifted_then, self.lookup, read)), width)

    def per_row(self, function: Callable[[Table], Floats], width: int) -> Floats:
        return self.tables.per_row(partial(_shifted_then, self.lookup, function), width)


def _read_keyed(table: Table, names: Sequence[str]) -> list[Table]:
    """Copies, since views would keep the whole of each batch alive."""
    columns = {name: table.columns[name].copy() for name in names}
    options = {o: table.options[o] for o in (*_KEYS, PASSED_OVER) if o in table.options}
    options = {o: own._replace(column=own.column.copy()) for o, own in options.items()}
    return [table._replace(columns=columns, options=options)]


def with_shifts(tables: Tables, wanted: Sequence[str], clock: Clock | None) -> tuple[Tables, Clock]:
    """Tables with just the `wanted` columns, and the clock that they were shifted by. That is learnt
    from their times unless it is given."""
    first = whole = tables.first
    if not (in_memory := isinstance(tables, MemoryTables)):
        tables.expect_passes()
        names = [name.column for name in wanted if isinstance(name, Shifted)]
        read: Any = partial(_read_keyed, names=names)
        whole = joined_tables(tables.run(Pass(read, add), len(names)))
    index = _Index(whole, clock or _learn_clock(whole), wanted)
    if in_memory:
        return MemoryTables(index.shift(whole)), index.clock
    return _ShiftedTables(tables, index, index.shift(first, whole.cut(0, first.rows))), index.clock
