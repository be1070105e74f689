"""The standards and the unknowns of a calibration, read whole: they are small."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.conditions import only_rows, verdicts
from leastwise.data.formula.evaluation import States, numbers
from leastwise.data.formula.syntax import Node
from leastwise.data.frames import Frame
from leastwise.data.named import named_tables, opened_rows, texts_of
from leastwise.data.remarks import Remarks
from leastwise.data.streams import Request, Stream, joined_tables, table_of
from leastwise.data.table import Table
from leastwise.data.terms import is_among, term_column, term_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.support.errors import InputError

# Rows are written out one by one, and a worksheet holds little more.
_MOST_ROWS = 1_000_000


class Rows(NamedTuple):
    """Some columns of a frame or of files, in memory."""

    frame: Frame
    name: str  # "standards" or "unknowns".
    remarks: Remarks

    def numbers(self, term: str | float) -> Floats:
        """The values of a column, of a term such as 1/x^2, or of a constant."""
        if not isinstance(term, str):
            return np.full(self.frame.rows, term)
        if term in self.frame.names or term.isidentifier():
            column = self.frame.columns([term])[term]
        else:
            checked = term_of(term)
            inputs = Table(self.frame.columns(checked.columns), {}, self.frame.rows)
            column = term_column("weights", checked, inputs)
        if column.kind == "label" and not column.is_empty():
            raise InputError(
                f"{term!r} holds text in the {self.name}, such as {column.labels[0]!r}. Give numbers, "
                "and leave the cell empty where there is none."
            )
        return np.full(self.frame.rows, np.nan) if column.is_empty() else column.floats()

    def with_term(self, name: str, node: Node, states: States) -> Rows:
        """With a column for a term that is made of several, as I(area / IS) is. It has gaps where
        that is undefined, so that one failed run does not stop the others."""
        if len(node.columns()) == 1:
            return self
        frame = self.frame
        inputs = {own: Column("number", (self.numbers(own),)) for own in node.columns()}
        values = numbers(node, Table(inputs, {}, frame.rows), states)
        term = Column("number", (np.where(np.isfinite(values), values, np.nan),))
        columns = {**frame.columns(frame.names), name: term}
        return self._replace(frame=Frame([*columns], frame.rows, [*columns.values()].__getitem__))

    def has(self, term: str | float) -> bool:
        """Whether `numbers` can work this out."""
        return all(name in self.frame.names for name in columns_of([term], self.frame.names))

    def texts(self, name: str) -> Array:
        """A column as it was written."""
        table = Table(self.frame.columns([name]), {}, self.frame.rows)
        return np.array(texts_of(table, name, range(table.rows)), object)

    def only(self, rows: Array) -> Rows:
        """Some rows, by their places."""
        return self._replace(frame=only_rows(self.frame, rows))


def columns_of(terms: Collection[Any], names: Sequence[str]) -> list[str]:
    """The columns that some options read."""
    texts = [term for term in terms if isinstance(term, str)]
    found = (
        [text] if text.isidentifier() or is_among(text, names) else term_of(text).columns
        for text in texts
    )
    return list(dict.fromkeys(name for own in found for name in own))


def read_rows(
    data: Any, name: str, needed: Sequence[str], terms: Collection[Any], labels: Sequence[str]
) -> Rows:
    """All the columns: those `needed` as numbers, as are any that `terms` read; the rest as text,
    of which the `labels` must be there."""
    opened, names = opened_rows(data, [*needed, *labels])
    numeric = [*needed, *(own for own in columns_of(terms, names) if is_among(own, names))]
    asked = list(dict.fromkeys([*labels, *numeric]))
    # A header may differ from the name that was asked for in case and spacing.
    spelt = [next((a for a in asked if a not in names and is_among(a, [n])), n) for n in names]
    wanted, tables, count = list(dict.fromkeys([*spelt, *asked])), [], 0
    remarks = Remarks([], {})
    for table in named_tables(opened, wanted, set(wanted) - set(numeric), remarks):
        tables.append(table)
        if (count := count + table.rows) > _MOST_ROWS:
            raise InputError(
                f"The {name} have over {_MOST_ROWS:,} rows. Split them, or use invert() on an array."
            )
    if not count:
        raise InputError(f"The {name} have no rows. Check what was read or filtered.")
    columns = joined_tables(tables).columns
    return Rows(Frame(wanted, count, lambda place: columns[wanted[place]]), name, remarks)


def read_together(
    data: Any, columns: Sequence[str], terms: Collection[Any], labels: Sequence[str]
) -> tuple[Rows, Rows]:
    """The standards, and as unknowns the rows among them that have no concentration.

    A file's condition, such as conc > 0, is undecided for an unknown, which it must not leave out.
    """
    opened, _ = opened_rows(data, [*columns, *labels])
    where = opened.where if isinstance(opened, Stream) else None
    opened = opened._replace(where=None) if isinstance(opened, Stream) else opened
    rows = read_rows(opened, "standards", columns, [*terms, where], labels)
    met = np.ones(rows.frame.rows)
    if where is not None:
        met = verdicts(where, table_of(rows.frame, Request(where.columns), {}))
    unknowns = rows.only(np.flatnonzero(np.isnan(rows.numbers(columns[0])) & (met != 0)))
    # A sample without a reading is to be flagged, but a blank row is none.
    written = np.any([unknowns.texts(name) != "" for name in rows.frame.names], axis=0)
    unknowns = unknowns.only(np.flatnonzero(written))._replace(name="unknowns")
    return rows.only(np.flatnonzero(met == 1)), unknowns
