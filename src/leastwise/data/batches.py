"""Recognising data that comes in batches: files, lazy frames and iterators of frames."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

lazy import narwhals as nw
lazy import polars as pl

from leastwise.data.frames import Frame, as_frame, require_columns
from leastwise.data.indexed import with_plain_columns
from leastwise.data.streams import Batch, Files, Request, Stream, batch_rows
from leastwise.support.errors import InputError
from leastwise.support.forks import polars_may_hang
lazy from leastwise.data.files.scan import scan


def _is_file(data: Any) -> bool:
    is_open = hasattr(data, "read") and hasattr(data, "seekable")
    return is_open or isinstance(data, str | os.PathLike)


def as_files(data: Any, wanted: Sequence[str]) -> Stream | None:
    """What `lw.scan` gave, as a stream. Asking this first spares the command loading narwhals."""
    return data.stream(wanted) if isinstance(data, Files) else None


def as_stream(data: Any, wanted: Sequence[str]) -> Stream | None:
    """The data as a stream that should have the `wanted` columns, or None if it is not one."""
    if isinstance(data, Stream):
        return data
    if stream := as_files(data, wanted):
        return stream
    several = isinstance(data, list | tuple) and len(data) > 0
    if _is_file(data[0] if several else data):
        return scan(data).stream(wanted)
    if nw.dependencies.is_polars_lazyframe(data):
        if polars_may_hang():
            raise InputError(
                "Polars cannot run a lazy frame in a process that was forked after it was used. "
                "Give the file's path, collect the frame before forking, or start processes with "
                "multiprocessing.get_context('spawn')."
            )
        return Stream(data.collect_schema().names(), partial(_lazy_batches, data), "parsing")
    if several and not isinstance(data[0], dict) and as_frame(data[0]) is not None:
        frames = [_frame(item, wanted) for item in data]
        return _stream_like(frames[0], lambda _: map(Batch, frames), "little")
    if hasattr(data, "__next__") or hasattr(data, "read_next_batch"):
        return _from_iterator(_frame(item, wanted) for item in data)
    return None


def _lazy_batches(data: pl.LazyFrame, request: Request) -> Iterator[Batch]:
    names = data.collect_schema().names()
    require_columns(request.columns, names)
    query = data.select(pl.nth([names.index(name) for name in request.columns] or [0]))
    try:
        parts = query.collect_batches(chunk_size=batch_rows(len(request.columns)))
        yield from (Batch(_frame(part)) for part in chain(parts, [query.clear().collect()]))
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The lazy frame cannot be read ({cause}). Check its query.") from None


def _frame(item: Any, wanted: Sequence[str] = ()) -> Frame:
    item, row_names = with_plain_columns(item, wanted, None)
    if (frame := as_frame(item)) is None:
        raise InputError(
            f"The data gave a {type(item).__name__}. Each batch must be a frame with named columns."
        )
    return frame._replace(row_names=row_names) if row_names else frame


def _stream_like(first: Frame, batches: Callable[[Request], Iterator[Batch]], cost: str) -> Stream:
    return Stream(first.names, batches, cost, row_names=first.row_names)


def _copied(frame: Frame) -> Frame:
    """An iterator may refill one buffer for each batch, while earlier batches are still in use."""
    return frame._replace(read=lambda place: frame.read(place).copy())


def _from_iterator(frames: Iterator[Frame]) -> Stream:
    first = next(frames, None)
    if first is None:
        raise InputError("The iterator gave no frames. It may have been used up: give a new one.")

    def batches(request: Request) -> Iterator[Batch]:
        return (Batch(_copied(frame)) for frame in chain([first], frames))

    return _stream_like(first, batches, "impossible")
