"""Parquet and Arrow files, through PyArrow: its memory stays flat whatever their row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from leastwise.data.columns import Column
from leastwise.data.files.dialect import Verbatim, respelt
from leastwise.data.frames import Frame, from_arrow
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request, batch_rows, is_small
from leastwise.errors import InputError
from leastwise.threads import map_in_order

_BUFFER_BYTES, _GROUP_CELLS = 2**18, 2**22
# Past this size a Parquet file is decoded again for every pass, to spare the disk.
_KEPT_BYTES = 2**31
_THREADED_CELLS = 2**16  # Fewer are decoded before another thread would wake.


class ColumnarFile:
    """A file of typed columns. `name` is what messages call it."""

    def __init__(self, path: Path, name: str, wanted: Sequence[str], parquet: bool) -> None:
        self.path, self.name, self._parquet = path, name, parquet
        self._metadata: Any = None
        self._read_schema()
        self.cost = "decoding" if parquet and path.stat().st_size < _KEPT_BYTES else "little"
        self._groups = range(self._metadata.num_row_groups if self._metadata else 0)
        self._stored = self._schema.names
        self.names = respelt(
            ("" if n.startswith("__index_level_") else n for n in self._stored), wanted
        )

    def _read_schema(self) -> None:
        with self._opened() as (reader, _):
            self._schema = reader.schema_arrow if self._parquet else reader.schema
            self._metadata = reader.metadata if self._parquet else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_metadata": None}  # It describes every row group, and may be large.

    @contextmanager
    def _opened(self, buffered: bool = False) -> Iterator[tuple[Any, Any]]:
        try:
            with pa.OSFile(str(self.path)) as file:
                if self._parquet:
                    from pyarrow import parquet

                    yield (
                        parquet.ParquetFile(
                            file,
                            metadata=self._metadata,
                            pre_buffer=False,
                            buffer_size=_BUFFER_BYTES * buffered,
                        ),
                        file,
                    )
                else:
                    seekable = file.read(6) == b"ARROW1"
                    file.seek(0)
                    yield (pa.ipc.open_file if seekable else pa.ipc.open_stream)(file), file
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{self.name} cannot be read ({cause}). It may be truncated: copy it again."
            ) from None

    def _parquet_parts(self, needed: list[str], share: float | None) -> Iterator[Any]:
        """Small data is decoded at once, small row groups one to a thread, large ones in parts."""
        groups = self._groups
        wanted = None if needed is self._stored else needed

        def read(groups: Sequence[int], threads: bool = False) -> Any:
            with self._opened() as (reader, _):
                return reader.read_row_groups(groups, wanted, use_threads=threads)

        cells = [self._metadata.row_group(n).num_rows * (len(needed) + 1) for n in groups]
        if is_small(sum(cells), share):
            yield read(groups, threads=sum(cells) > _THREADED_CELLS)
        elif max(cells) <= _GROUP_CELLS:
            yield from map_in_order(read, ([n] for n in groups), MOST_IN_FLIGHT // 2)
        else:
            with self._opened(buffered=True) as (reader, _):
                yield from reader.iter_batches(batch_rows(len(needed)), groups, wanted)

    def _parts(self, needed: list[str], share: float | None) -> Iterator[tuple[Any, float]]:
        if self._parquet:
            if self._metadata is None:
                self._read_schema()
            rows = 0
            for part in self._parquet_parts(needed, share):
                rows += len(part)
                yield part, rows / max(self._metadata.num_rows, 1)
            return
        with self._opened() as (reader, file):
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                for number in range(reader.num_record_batches):
                    yield reader.get_batch(number), (number + 1) / reader.num_record_batches
            else:
                yield from ((part, file.tell() / file.size()) for part in reader)

    def shares(self, least_rows: int) -> Iterator[tuple[ColumnarFile, int]]:
        """Stretches of row groups to be read apart, and how many rows come before each."""
        first = before = rows = 0
        for end, group in enumerate(self._groups, start=1):
            rows += self._metadata.row_group(group).num_rows
            if rows >= least_rows or end == len(self._groups):
                share = copy(self)
                share._groups = self._groups[first:end]
                yield share, before
                first, before, rows = end, before + rows, 0
        if not self._groups:
            yield self, 0

    def batches(self, request: Request, known: dict[str, Any]) -> Iterator[Batch]:
        """The rows, of only the columns that are needed."""
        spellings = dict(zip(self.names, self._stored, strict=True))
        stored, rows = [spellings[name] for name in request.columns], 0
        needed = self._stored if request.verbatim else stored or self._stored[:1]
        parts = self._parts(needed, request.share)
        for part, share in chain([next(parts, None) or (self._schema.empty_table(), 1.0)], parts):
            table = part if isinstance(part, pa.Table) else pa.table(part)
            frame = Frame(
                list(request.columns), len(table), partial(_column, table, stored, request)
            )
            verbatim = None
            if request.verbatim:  # Polars allows no name twice.
                numbered = table.rename_columns([f"c{j}" for j in range(table.num_columns)])
                verbatim = Verbatim(self._stored, pl.from_arrow(numbered))
            yield Batch(frame, self.name, rows, share, verbatim)
            rows += len(table)


def _column(table: Any, stored: Sequence[str], request: Request, place: int) -> Column:
    return from_arrow(request.columns[place], table.column(stored[place]))
