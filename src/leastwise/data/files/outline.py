"""What files hold, column by column, and what was decided about their layout."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from leastwise.data.columns import Column, Level
from leastwise.data.files.delimited import DelimitedFile
from leastwise.data.files.folders import KeyedFile
from leastwise.data.files.formats import format_of
from leastwise.data.files.scan import Scan
from leastwise.data.files.text import encoding_of_file
from leastwise.data.remarks import Remarks
from leastwise.data.streams import Request, Stream, read_tables
from leastwise.support.errors import InputError

MOST_LEVELS = 1000  # An ID has as many as there are rows.
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


class Contents(NamedTuple):
    """A column's `kind`, or the `problem` that keeps it from being read. Times are in days."""

    kind: str | None = None
    gaps: int = 0
    low: float = np.nan
    high: float = np.nan
    levels: tuple[Level, ...] = ()
    problem: str | None = None
    is_duration: bool = False

    def including(self, column: Column) -> Contents:
        """The same, with further rows."""
        missing = column.missing()
        more = self._replace(gaps=self.gaps + int(missing.sum()))
        if missing.all():
            return more
        if column.kind == "label":
            used = (column.labels[n] for n in np.unique(column.values[~missing])[:MOST_LEVELS])
            levels = tuple(dict.fromkeys([*self.levels, *used]))[:MOST_LEVELS]
            levels = levels if column.declared else tuple(sorted(levels, key=str))
            return more._replace(kind=column.kind, levels=levels)
        values = column.floats()[~missing]
        low, high = np.fmin(self.low, values.min()), np.fmax(self.high, values.max())
        return more._replace(
            kind=column.kind, low=float(low), high=float(high), is_duration=column.is_duration
        )


class Outline(NamedTuple):
    """`layout` has a sentence for each decision about the first file."""

    rows: int
    columns: dict[str, Contents]
    layout: list[str]
    remarks: Remarks


def _read(
    stream: Stream, names: Sequence[str], remarks: Remarks
) -> tuple[int, dict[str, Contents]]:
    rows, found = 0, dict.fromkeys(names, Contents())
    for table, _ in read_tables(stream, Request(names, remarks=remarks, explaining=True), {}):
        rows += table.rows
        found = {name: own.including(table.columns[name]) for name, own in found.items()}
    return rows, found


def _apart(stream: Stream, names: Sequence[str], remarks: Remarks) -> dict[str, Contents]:
    """Columns of which some cannot be read. Halving them finds which, and keeps the others."""
    try:
        return _read(stream, names, remarks)[1]
    except InputError as error:
        if len(names) == 1:
            return {names[0]: Contents(problem=str(error))}
    half = len(names) // 2
    return _apart(stream, names[:half], remarks) | _apart(stream, names[half:], remarks)


def _layout(data: Scan) -> Iterator[str]:
    file = data.opened(())[0]
    file = file.file if isinstance(file, KeyedFile) else file
    if not isinstance(file, DelimitedFile):
        yield f"The format is {format_of(*data.files[0])}."
        return
    header = file.header
    if file.sheet is None:
        separator = _SEPARATORS.get(header.separator, repr(header.separator))
        encoding = data.dialect.encoding or encoding_of_file(file.path, file.name)
        yield f"The text is {encoding}, with {separator} between fields."
    else:
        yield f"The table is on the sheet {file.sheet!r}."
    if header.own:
        yield f"The header is on line {header.first}, and the data is below line {header.lines}."
    else:
        yield f"The data starts on line {header.first}."


def outline_of(data: Scan) -> Outline:
    """Read every row. A fault in one column is reported with it, and any other is raised."""
    stream, remarks = data.stream(()), Remarks([], {})
    names = list(dict.fromkeys(stream.names))
    try:
        rows, columns = _read(stream, names, remarks)
    except InputError:
        rows, columns = _read(stream, (), remarks)[0], _apart(stream, names, remarks)
    return Outline(rows, columns, list(_layout(data)), remarks)
