"""Columns of a frame or a file by name, where no formula says which are wanted."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from leastwise.data.batches import as_stream
from leastwise.data.columns import Level
from leastwise.data.files.dialect import NA_LABELS
from leastwise.data.frames import Frame, as_frame, computed, is_dask
from leastwise.data.remarks import Remarks
from leastwise.data.streams import Files, Request, Stream, read_tables, table_of
from leastwise.data.table import Table
from leastwise.data.timetext import time_labels
from leastwise.support.errors import InputError


def opened_rows(data: Any, wanted: Sequence[str]) -> tuple[Frame | Stream, list[str]]:
    """Data that should have the `wanted` columns, and the names of all that it has."""
    (data,) = computed(data)
    rows = as_frame(data) or as_stream(data, wanted)
    if rows is None:
        raise InputError(
            f"{wanted[0]!r} would be a column, but the data is a {type(data).__name__}, whose "
            "columns have no names. Give a frame or a file."
        )
    return rows, rows.names


def named_tables(
    data: Any, names: Sequence[str], labels: Collection[str] = (), remarks: Remarks | None = None
) -> Iterator[Table]:
    """Some columns of the data, in batches. Those among `labels` are as they were written: they
    need not be numbers, and `NA` may be a name."""
    as_written = dict.fromkeys(labels, frozenset[Level](NA_LABELS))
    request = Request(names, frozenset(labels), levels=as_written, remarks=remarks)
    if is_dask(data) and hasattr(data, "columns"):
        data = data[[name for name in names if name in data.columns]]
    rows, _ = opened_rows(data, names)
    if isinstance(rows, Frame):
        yield table_of(rows, request, {})
    else:
        yield from (table for table, _ in read_tables(rows, request._replace(where=rows.where), {}))


def texts_of(table: Table, name: str, rows: Sequence[int] | range) -> list[str]:
    """Some cells of a column as a user would write them. A gap is empty."""
    column = table.columns[name]
    values, gaps = column.values, column.missing()
    if column.kind == "label":
        return ["" if gaps[row] else str(column.labels[values[row]]) for row in rows]
    if column.is_duration:
        labels = time_labels(values[list(rows)], column.divisor, is_duration=True)
        return [label.replace("NaT", "") for label in labels]
    if column.kind == "time":
        seconds = (column.floats()[list(rows)] * 86_400).round().astype("datetime64[s]")
        return [str(time).replace("NaT", "").removesuffix("T00:00:00") for time in seconds]
    return ["" if gaps[row] else str(values[row]).removesuffix(".0") for row in rows]


def dialect_of(data: Any, column: str) -> tuple[str, str]:
    """The separator and the decimal mark of the files that hold a column. Frames have the usual."""
    if isinstance(data, str | os.PathLike | Files) and (stream := as_stream(data, [column])):
        for batch in stream.batches(Request([column], verbatim=True)):
            return batch.verbatim.separator, batch.verbatim.decimal
    return ",", "."
