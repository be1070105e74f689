"""Recognising data that comes in batches: files, lazy frames and iterators of frames."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import narwhals as nw

from leastwise.data.frames import Frame, as_frame, require_column
from leastwise.data.streams import Batch, Request, Stream
from leastwise.errors import InputError


def _is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or (
        hasattr(data, "read") and hasattr(data, "seekable")
    )


def as_stream(data: Any, wanted: Sequence[str]) -> Stream | None:
    """The data as a stream that should have the `wanted` columns, or None if it is not one."""
    several = isinstance(data, list | tuple) and len(data) > 0
    if _is_file(data[0] if several else data):
        from leastwise.data.files.scan import scan

        return scan(data).stream(wanted)
    if isinstance(data, Stream):
        return data
    if type(data).__module__ == "leastwise.data.files.scan":  # Importing it would load Polars.
        return data.stream(wanted)
    if nw.dependencies.is_polars_lazyframe(data):
        from leastwise.data.files.columnar import ColumnarFile

        lazy = ColumnarFile(lambda: data, None, wanted)
        for name in wanted:
            require_column(name, lazy.names)
        return Stream(lazy.names, partial(lazy.batches, known={}), lazy.cost)
    if several and not isinstance(data[0], dict) and as_frame(data[0]) is not None:
        return Stream(_frame(data[0]).names, lambda _: map(Batch, map(_frame, data)), "little")
    if hasattr(data, "__next__") or hasattr(data, "read_next_batch"):
        return _from_iterator(iter(data))
    return None


def _frame(item: Any) -> Frame:
    if type(item).__name__ == "RecordBatch":
        item = nw.dependencies.get_pyarrow().table(item)
    if (frame := as_frame(item)) is None:
        raise InputError(
            f"The data gave a {type(item).__name__}. Each batch must be a frame with named columns."
        )
    return frame


def _from_iterator(items: Iterator[Any]) -> Stream:
    first = next(items, None)
    if first is None:
        raise InputError("The iterator gave no frames. It may have been used up: give a new one.")

    def batches(request: Request) -> Iterator[Batch]:
        return map(Batch, map(_frame, chain([first], items)))

    return Stream(_frame(first).names, batches, "impossible")
