"""Columns of a frame or a file by name, where no formula says which are wanted."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from leastwise.data.batches import as_stream
from leastwise.data.frames import as_frame, computed, is_dask
from leastwise.data.streams import Request, read_tables, table_of
from leastwise.data.table import Table
from leastwise.support.errors import InputError


def named_tables(data: Any, names: Sequence[str], labels: Collection[str] = ()) -> Iterator[Table]:
    """Some columns of the data, in batches. Those among `labels` need not be numbers."""
    request = Request(names, frozenset(labels))
    if is_dask(data) and hasattr(data, "columns"):
        (data,) = computed(data[[name for name in names if name in data.columns]])
    if (frame := as_frame(data)) is not None:
        yield table_of(frame, request, {})
    elif (stream := as_stream(data, names)) is not None:
        tables = read_tables(stream, request._replace(where=stream.where), {})
        yield from (table for table, _ in tables)
    else:
        raise InputError(
            f"{names[0]!r} would be a column, but the data is a {type(data).__name__}, whose "
            "columns have no names. Give a frame or a file."
        )


def texts_of(table: Table, name: str, rows: Sequence[int] | range) -> list[str]:
    """Some cells of a column as a user would write them. A gap is empty."""
    column = table.columns[name]
    values, gaps = column.values, column.missing()
    if column.kind == "label":
        return ["" if gaps[row] else str(column.labels[values[row]]) for row in rows]
    if column.kind == "time":
        seconds = (column.floats()[list(rows)] * 86_400).round().astype("datetime64[s]")
        return [str(time).replace("NaT", "").removesuffix("T00:00:00") for time in seconds]
    return ["" if gaps[row] else str(values[row]).removesuffix(".0") for row in rows]
