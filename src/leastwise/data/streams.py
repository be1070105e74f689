"""Rows that arrive in batches: read once where that is enough, and never parsed more than twice.

Small data is gathered into one table. The batches of a larger file are held if there is room to spare.
Of other data, a second reading is kept in a temporary file in its converted form, and later passes
read that.
"""

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
lazy import proclimits

from leastwise.data.blocking import block_bounds
from leastwise.data.columns import Column, Kinds, Level, all_missing
from leastwise.data.converting import with_dates_read
from leastwise.data.fingerprints import Fingerprint, fingerprint
from leastwise.data.frames import Frame
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import Options, RowOption, Term, column_names, has_labels, resolve
from leastwise.data.spool import Reading, Spool, with_late_values
from leastwise.data.table import PASSED_OVER, MemoryTables, Table, Tables
from leastwise.data.terms import term_column
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Pass, merge_as_tree
from leastwise.support.errors import InputError, counted
from leastwise.support.progress import progress
from leastwise.support.threads import map_in_order
lazy from leastwise.data.conditions import only_rows, verdicts
lazy from leastwise.data.joining import as_first_seen, concatenated

# Data is held in memory up to this size or, if its size shows early, up to `_FORESEEN` times that.
_SMALL_CELLS, _FORESEEN, _BATCH_CELLS = 2**22, 4, 2**20
# Batches are held for further passes up to this size, or this share of the memory if that is less.
_HELD_BYTES, _HELD_SHARE = 2**28, 1 / 8
# Batches at work at once. More would add memory, and the reader could not keep them supplied.
MOST_IN_FLIGHT = 6
_LEAST_ROWS, _BLOCK_ROWS = 2**13, 2**17
# Two readings are compared in one column, and in this share of whole rows, which costs a few percent.
_CHECKED_SHARE = 1 / 2048
COSTS = ("little", "decoding", "parsing", "impossible")
_KINDS = {"number": "numbers", "time": "dates or times", "label": "text"}


class Request(NamedTuple):
    """What is asked of a reader."""

    columns: Sequence[str]
    labels: frozenset[str] = frozenset()  # The columns that are only ever used as labels.
    verbatim: bool = False  # Whether batches also carry their rows as they were written.
    share: float | None = None  # A file's share of all the data.
    levels: Mapping[str, frozenset[Level]] = frozendict()  # Those of an existing model.
    fitting: bool = True
    where: Term | None = None  # Only the rows that meet this become tables.
    whole: bool = False  # Whether one frame has all the rows, so that its codes can name clusters.
    remarks: Remarks | None = None  # The reader adds to these.
    explaining: bool = False  # Whether it also remarks on what a fit would not mention.
    as_codes: Sequence[str] = ()  # These have no use for value labels, unless they have `levels`.
    compared: frozenset[str] = frozenset()  # These would be `labels`, but for the condition.

    def including(self, options: Options) -> Request:
        """The same with the columns that options name, and those that the condition compares."""
        compared = self.where.columns if self.where else []
        columns = dict.fromkeys([*self.columns, *column_names(options), *compared])
        both = self.labels.intersection(compared)
        return self._replace(columns=list(columns), labels=self.labels - both, compared=both)


class Batch(NamedTuple):
    """Some rows, the file they came from, and how many of its rows came before them. They may run on
    into `later_files`, which are each given with the row at which they start."""

    frame: Frame
    file: str | None = None
    rows_before: int = 0
    share_done: float | None = None
    verbatim: Any = None
    later_files: Sequence[tuple[int, str | None]] = ()
    percentages: Sequence[str] = ()  # The columns that had % on each value.


class Stream(NamedTuple):
    """Named columns in batches. `cost` is what another reading takes, one of `COSTS`. If Dask's
    workers are to do the reading, `on_workers` gives their tables. Rows count only `where` a
    condition holds. `row_names` are as in a `Frame`."""

    names: list[str]
    batches: Callable[[Request], Iterator[Batch]]
    cost: str
    on_workers: Callable[[Request, Options], Tables] | None = None
    where: Term | None = None
    row_names: Sequence[str] = ()


class Files(ABC):
    """What `lw.scan` gives. This class lets it be recognised without loading the readers."""

    @abstractmethod
    def stream(self, wanted: Sequence[str]) -> Stream: ...


def is_small(cells: int, share: float | None) -> bool:
    """Whether data is to be held in memory, given that this `share` of it has so many cells."""
    return cells <= _SMALL_CELLS * max(_FORESEEN * (share or 0.0), 1)


def batch_rows(width: int) -> int:
    """How many rows to ask of a reader that lets us choose."""
    return min(max(_BATCH_CELLS // (width + 1), 256), _BLOCK_ROWS)


def as_requested(columns: Mapping[str, Column], labels: Container[str]) -> dict[str, Column]:
    """The columns, with dates that are written as text read, unless they are wanted as `labels`."""
    return {
        n: with_dates_read(n, c) if c.labels and n not in labels else c for n, c in columns.items()
    }


def table_of(frame: Frame, request: Request, options: Options) -> Table:
    """The wanted columns of a frame, with the per-row options."""
    columns = frame.columns(request.columns)
    others = [name for name in dict.fromkeys(column_names(options)) if name not in columns]
    named = columns | frame.columns(others) if others else columns
    for option, term in options.items():
        if isinstance(term, Term):
            inputs = as_requested({name: named[name] for name in term.columns}, request.labels)
            named = named | {term: term_column(option, term, Table(inputs, {}, frame.rows))}
    return Table(
        as_requested(columns, request.labels),
        resolve(options, named, frame.rows, request.whole),
        frame.rows,
    )


def _room() -> float:
    """How many values may be held for further passes."""
    budget = proclimits.get_memory_budget()
    memory = budget.limit if budget else proclimits.get_machine_memory_bytes() or 0
    return min(_HELD_BYTES, _HELD_SHARE * memory) / 8


def given_kinds(table: Table) -> dict[tuple[str, str], Kinds]:
    """What each grouping's columns could be taken for, by the option and the column's name."""
    given = ((option, own.column.given) for option, own in table.options.items())
    return {(option, name): kinds for option, own in given for name, kinds in own.items()}


def shared_kinds(earlier: Kinds, later: Kinds) -> Kinds:
    """The kinds that suit two batches."""
    return tuple(kind for kind in earlier if kind in later)


def same_kinds(table: Table, kinds: dict[Any, Kinds]) -> Table:
    """Hold each column to the `kinds` of its earlier values. A batch with none takes their kind."""
    for name, column in list(table.columns.items()):
        if (earlier := kinds.get(name)) != (column.kind,):
            if column.is_empty():
                empty = all_missing(earlier[0] if earlier else column.kind, table.rows)
                table = table._replace(columns={**table.columns, name: empty})
            elif kinds.setdefault(name, (column.kind,)) != (column.kind,):
                raise _changed(name, (column.kind,), kinds[name], table)
    for key, own in given_kinds(table).items():
        if not (shared := shared_kinds(kinds.get(key, own), own)):
            raise _changed(key[1], own, kinds[key], table)
        kinds[key] = shared
    return table


def same_groups(table: Table, groups: dict[str, Floats]) -> Table:
    """Hold each grouping's fractions to the floats of earlier `groups`, which gain the new ones."""
    for option in filter(has_labels, table.options):
        name, column = table.options[option]
        column, groups[option] = as_first_seen(column, groups.get(option, np.empty(0)))
        table = table._replace(options={**table.options, option: RowOption(name, column)})
    return table


def _changed(name: str, own: Kinds, earlier: Kinds, table: Table) -> InputError:
    return InputError(
        f"{name!r} holds {_KINDS[own[0]]} from {table.place(0)}, and {_KINDS[earlier[0]]} before "
        "that. Give it one type throughout."
    )


def _chosen(
    batches: Iterator[Batch], where: Term | None
) -> Iterator[tuple[Batch, dict[str, RowOption]]]:
    """Each batch's rows that meet a condition, with the option that tells where they were."""
    if where is None:
        yield from ((batch, {}) for batch in batches)
        return
    passed = 0
    for batch in batches:
        frame, passed = batch.frame, passed if batch.rows_before else 0
        table = table_of(frame, Request(where.columns), {})
        rows = np.flatnonzero(
            verdicts(where, table._replace(start=batch.rows_before, file=batch.file)) == 1
        )
        gaps = Column("number", (passed + rows - np.arange(len(rows)),))
        kept = batch._replace(frame=only_rows(frame, rows), rows_before=batch.rows_before - passed)
        yield kept, {PASSED_OVER: RowOption(PASSED_OVER, gaps)}
        passed += frame.rows - len(rows)


def read_tables(stream: Stream, request: Request, options: Options) -> Reading:
    """A stream's batches as tables. Options given as arrays are dealt out along the rows."""
    arrays = {o: v for o, v in options.items() if not isinstance(v, str) and np.ndim(v)}
    dealt = {o: resolve({o: values}, {}, len(values))[o] for o, values in arrays.items()}
    shared, start = {o: v for o, v in options.items() if o not in arrays}, 0
    kinds: dict[Any, Kinds] = {}
    groups: dict[str, Floats] = {}

    def require_length(rows: int, enough: Callable[[int, int], bool]) -> None:
        for option, (_, column) in dealt.items():
            if not enough(len(column), rows):
                raise InputError(
                    f"{option} has {counted(len(column), 'value')}, which is not one for each row "
                    "of the data. Give the name of a column instead."
                )

    for batch, origins in _chosen(stream.batches(request.including(options)), request.where):
        table, stop = table_of(batch.frame, request, shared), start + batch.frame.rows
        if not table.rows and start:
            continue
        require_length(stop, operator.ge)
        own = {o: RowOption(name, column.cut(start, stop)) for o, (name, column) in dealt.items()}
        later = tuple((start + row, file) for row, file in batch.later_files)
        place = start, batch.file, start - batch.rows_before, later
        table = Table(table.columns, {**table.options, **own, **origins}, table.rows, *place)
        yield same_groups(same_kinds(table, kinds), groups), batch.share_done
        start = stop
    require_length(start, operator.eq)


def joined_tables(tables: Sequence[Table]) -> Table:
    """Tables end to end."""
    first = tables[0]
    if len(tables) == 1:
        return first
    columns = {name: concatenated([t.columns[name] for t in tables]) for name in first.columns}
    options = {
        o: RowOption(n, concatenated([t.options[o].column for t in tables]))
        for o, (n, _) in first.options.items()
    }
    files = tuple(
        dict.fromkeys(f for t in tables for f in ((t.file_start, t.file), *t.later_files))
    )
    rows = sum(t.rows for t in tables)
    return first._replace(columns=columns, options=options, rows=rows, later_files=files[1:])


class StreamTables:
    """Tables that are too many to join. Up to `room` rows of them are held after their first pass."""

    def __init__(
        self, head: Table, rest: Reading, again: Callable[[], Reading], cost: str, room: float
    ) -> None:
        self.first, rest = with_late_values(head, rest)
        self._head, self.rows = head, sys.maxsize  # Until they have been counted.
        self._opened: Reading | None = rest
        self._again, self._cost, self._passes = again, cost, 0
        self._keep = cost == "impossible"
        self._spool: Iterable[tuple[Table, float | None]] | None = None
        self._room = room
        self._fingerprint: int | None = None

    def expect_passes(self) -> None:
        self._keep = self._cost != "little"

    def encoded_as(self, predictors: int, blank: Callable[[], Table]) -> Tables:
        return self

    def _fresh(self) -> Reading:
        room, self._room, held = self._room, 0, []
        spool, rows, seen = Spool() if self._keep and not room else None, 0, Fingerprint()
        opened, self._opened = self._opened, None
        if opened is None and self._cost == "impossible":
            raise InputError("The iterator of frames has been used up. Give a new one.")
        head = [] if opened is None else [(self._head, None)]
        for table, share in chain(head, _regrouped(opened or self._again())):
            if spool is not None:
                spool.add(table)
            # A lazy frame's query may be random. A first reading that is kept has no second.
            if self._cost == "parsing" and (spool is None or self._fingerprint is not None):
                seen = seen.plus(fingerprint(table, _CHECKED_SHARE))
            if (rows := rows + table.rows) <= room:
                held.append((table, share))
            else:
                held.clear()
            yield table, share
        if self.rows not in (rows, sys.maxsize) or self._fingerprint not in (None, seen.values):
            raise InputError(
                "The data changed while it was being read. Fit a copy that stays still."
            )
        self.rows, self._spool, self._fingerprint = rows, held or spool, seen.values
        # A second reading is usually the last, and decoding is quicker than writing a copy.
        self._keep |= self._cost == "parsing" or (self._cost == "decoding" and self._passes > 1)

    def _blocks(self, width: int) -> Iterable[Table]:
        self._passes += 1
        with progress(f"Pass {self._passes}") as report:
            for table, share in self._fresh() if self._spool is None else self._spool:
                report(table.start + table.rows, share)
                if table.rows <= _BLOCK_ROWS:
                    yield table
                else:
                    yield from (table.cut(*bounds) for bounds in block_bounds(table.rows, width))

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        read: Callable[..., Partial] = task.read
        return merge_as_tree(task.merge, map_in_order(read, self._blocks(width), MOST_IN_FLIGHT))

    def per_row(self, function: Callable[[Table], Floats], width: int) -> Floats:
        self._keep, self._room = False, 0
        return np.concatenate(list(map_in_order(function, self._blocks(width), MOST_IN_FLIGHT)))


def _regrouped(tables: Reading) -> Reading:
    """Tiny batches joined, so that the cost of each block is spread over enough rows."""
    held: list[Table] = []
    rows, share = 0, None
    for table, share in tables:
        held.append(table)
        if (rows := rows + table.rows) >= _LEAST_ROWS:
            yield joined_tables(held), share
            held, rows = [], 0
    if rows:
        yield joined_tables(held), share


def tables_of(data: Frame | Stream, request: Request, options: Options) -> Tables:
    """One table in memory, unless the data is a stream that is neither small nor wide."""
    if isinstance(data, Frame):
        return MemoryTables(table_of(data, request, options))
    request = request._replace(where=data.where)
    if data.on_workers is not None:
        return data.on_workers(request, options)
    read = partial(read_tables, data, request, options)
    opened, head, rows = read(), [], 0
    width = len(request.columns) + len(options) + 1
    for table, share in opened:
        head.append(table)
        rows += table.rows
        if rows > width and not is_small(rows * width, share):
            room = _room() / width
            if data.cost == "little" or rows > room * (share or 0):
                room = 0
            return StreamTables(joined_tables(head), opened, read, data.cost, room)
    return MemoryTables(joined_tables(head))
