"""Parquet and Arrow files, through PyArrow: its memory stays flat whatever their row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from leastwise.data.files.dialect import Verbatim, respelt
from leastwise.data.frames import as_frame
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request, batch_rows
from leastwise.errors import InputError
from leastwise.threads import map_in_order

_BUFFER_BYTES, _GROUP_CELLS = 2**18, 2**22
# Up to this size, a Parquet file is decoded once for all passes; past it, the disk is spared.
_KEPT_BYTES = 2**31


class ColumnarFile:
    """A file of typed columns. `name` is what messages call it."""

    def __init__(self, path: Path, name: str, wanted: Sequence[str], parquet: bool) -> None:
        self.path, self.name, self._parquet = path, name, parquet
        with self._opened() as (reader, _):
            self._schema = reader.schema_arrow if parquet else reader.schema
        self.cost = "parsing" if parquet and path.stat().st_size < _KEPT_BYTES else "little"
        stored = ("" if name.startswith("__index_level_") else name for name in self._schema.names)
        self.names = respelt(stored, wanted)

    @contextmanager
    def _opened(self, metadata: Any = None) -> Iterator[tuple[Any, Any]]:
        try:
            with pa.OSFile(str(self.path)) as file:
                if self._parquet:
                    from pyarrow import parquet

                    yield (
                        parquet.ParquetFile(
                            file, metadata=metadata, pre_buffer=False, buffer_size=_BUFFER_BYTES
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

    def _parquet_parts(self, reader: Any, needed: list[str]) -> Iterator[Any]:
        """Small row groups are decoded one to a thread. Large ones are read a part at a time."""
        metadata = reader.metadata
        groups = range(metadata.num_row_groups)
        if (
            len(groups) < 2
            or max(metadata.row_group(n).num_rows for n in groups) * len(needed) > _GROUP_CELLS
        ):
            return reader.iter_batches(batch_rows(len(needed)), columns=needed)

        def read(group: int) -> Any:
            with self._opened(metadata) as (own, _):
                return own.read_row_group(group, needed, use_threads=False)

        return map_in_order(read, groups, MOST_IN_FLIGHT // 2)

    def _parts(self, needed: list[str]) -> Iterator[tuple[Any, float]]:
        with self._opened() as (reader, file):
            if self._parquet:
                rows = 0
                for part in self._parquet_parts(reader, needed):
                    rows += len(part)
                    yield part, rows / max(reader.metadata.num_rows, 1)
            elif isinstance(reader, pa.ipc.RecordBatchFileReader):
                for number in range(reader.num_record_batches):
                    yield reader.get_batch(number), (number + 1) / reader.num_record_batches
            else:
                yield from ((part, file.tell() / file.size()) for part in reader)

    def batches(self, request: Request, known: dict[str, Any]) -> Iterator[Batch]:
        """The rows, of only the columns that are needed."""
        stored, rows = [self._schema.names[self.names.index(name)] for name in request.columns], 0
        needed = self._schema.names if request.verbatim else stored or self._schema.names[:1]
        parts = self._parts(needed)
        for part, share in chain([next(parts, None) or (self._schema.empty_table(), 1.0)], parts):
            table = pa.table(part)
            frame = as_frame(table.select(stored).rename_columns(request.columns))
            assert frame is not None
            verbatim = Verbatim(needed, pl.from_arrow(table)) if request.verbatim else None
            yield Batch(frame._replace(rows=len(table)), self.name, rows, share, verbatim)
            rows += len(table)
