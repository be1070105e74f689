"""The first reading of partitions, which counts their rows and finds what each column holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.columns import Column, Kinds, label_column
from leastwise.data.distributed.partitions import Partitions, Place, inline
from leastwise.data.labels import twins
from leastwise.data.remarks import Remarks
from leastwise.data.streams import given_kinds, joined_tables, same_groups, same_kinds, shared_kinds
from leastwise.data.table import Table
from leastwise.kernels.arrays import Floats

# Enough rows to tell a category from numbers with stray text.
_HEAD_ROWS = 2048


@dataclass
class Remarked:
    """A partition's tables, and the remarks that reading them fills in."""

    tables: Iterator[Table]
    remarks: Remarks

    def __iter__(self) -> Iterator[Table]:
        return self.tables


class _Survey(NamedTuple):
    """The lengths of some partitions, their first rows, each column's first value, what their groupings
    were `given`, their fractional `groups`, and what their readers had to say."""

    lengths: list[int]
    head: Table | None
    examples: dict[str, Column]
    given: dict[Any, Kinds]
    groups: dict[str, Floats]
    remarks: tuple[Remarks, ...] = ()


def _sample(column: Column, start: int, stop: int) -> Column:
    """Some rows, without the labels that only other rows have, which could be millions."""
    column = column.cut(start, stop)
    if column.kind != "label" or column.declared:
        return column
    used, codes = np.unique(np.r_[-1, column.values], return_inverse=True)
    return label_column(codes[1:] - 1, [column.labels[n] for n in used[1:]])


def _survey_table(table: Table) -> _Survey:
    rows = min(table.rows, _HEAD_ROWS)
    head = {name: _sample(column, 0, rows) for name, column in table.columns.items()}
    examples = {}
    for name, column in table.columns.items():
        if not (gaps := column.missing()).all():
            examples[name] = _sample(column, row := int(gaps.argmin()), row + 1)
    first = table._replace(columns=head, options={}, rows=rows)
    groups: dict[str, Floats] = {}
    same_groups(table, groups)
    return _Survey([table.rows], first, examples, given_kinds(table), groups)


def _merge_surveys(first: _Survey, second: _Survey) -> _Survey:
    head, examples = first.head or second.head, second.examples | first.examples
    if first.head and second.head and first.head.rows < _HEAD_ROWS:
        head = joined_tables([first.head, second.head._replace(file=None)])._replace(later_files=())
    given = dict(second.given)
    for key, kinds in first.given.items():  # A clash is refused later, when its row is known.
        given[key] = shared_kinds(kinds, given.get(key, kinds)) or kinds
    lengths, groups = first.lengths + second.lengths, first.groups | second.groups
    groups |= {o: np.union1d(own, groups[o]) for o, own in first.groups.items()}
    return _Survey(lengths, head, examples, given, groups, first.remarks + second.remarks)


def _opened(batches: Callable, number: int, held: Any) -> Iterable[Table]:
    return batches(held, Place(number, 0, 0))


def _survey(tables: Iterable[Table]) -> _Survey:
    surveys = (_survey_table(table) for table in tables if table.rows)
    found = reduce(_merge_surveys, surveys, _Survey([], None, {}, {}, {}))
    remarks = (tables.remarks,) if isinstance(tables, Remarked) else ()
    return found._replace(lengths=[sum(found.lengths)], remarks=remarks)


def _alike(batches: Callable, kinds: dict, groups: dict, *partition: Any) -> Iterator[Table]:
    tables = (table for table in batches(*partition) if table.rows)
    return (same_groups(same_kinds(table, dict(kinds)), dict(groups)) for table in tables)


class DaskTables(Partitions):
    """Partitions as `Tables`. Reading the `first` rows gathers every reader's `remarks`."""

    remarks: tuple[Remarks, ...] = ()

    @cached_property
    def first(self) -> Table:
        tables = (inline(partial(_opened, self.batches, n), k) for n, k in enumerate(self.keys))
        found = self.graph.reduce(_survey, _merge_surveys, tables)
        self.lengths, self.remarks = found.lengths, found.remarks
        if found.head is None:
            return Table({}, {}, 0)
        columns = dict(found.head.columns)
        for name, example in found.examples.items():
            if columns[name].is_empty():
                columns[name] = example.holding(example.values.repeat(found.head.rows))
        kinds = {name: (column.kind,) for name, column in columns.items()} | found.given
        groups = {o: np.array([*twins(own).values()]) for o, own in found.groups.items()}
        self.batches = partial(_alike, self.batches, kinds, groups)
        return found.head._replace(columns=columns)
