"""Parquet and Arrow files, through PyArrow: its memory stays flat whatever their row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from leastwise.data.files.dialect import Verbatim, respelt
from leastwise.data.frames import as_frame
from leastwise.data.streams import Batch, Request, batch_rows
from leastwise.errors import InputError

_BUFFER_BYTES = 2**18


class ColumnarFile:
    """A file of typed columns. `name` is what messages call it."""

    cost = "little"

    def __init__(self, path: Path, name: str, wanted: Sequence[str], parquet: bool) -> None:
        self.path, self.name, self._parquet = path, name, parquet
        with self._opened() as (reader, _):
            self._schema = reader.schema_arrow if parquet else reader.schema
        stored = ("" if name.startswith("__index_level_") else name for name in self._schema.names)
        self.names = respelt(stored, wanted)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        try:
            with pa.OSFile(str(self.path)) as file:
                if self._parquet:
                    from pyarrow import parquet

                    yield (
                        parquet.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES),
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

    def _parts(self, needed: list[str]) -> Iterator[tuple[Any, float]]:
        with self._opened() as (reader, file):
            if self._parquet:
                rows = 0
                for part in reader.iter_batches(batch_rows(len(needed)), columns=needed):
                    rows += len(part)
                    yield part, rows / reader.metadata.num_rows
            elif isinstance(reader, pa.ipc.RecordBatchFileReader):
                for number in range(reader.num_record_batches):
                    yield reader.get_batch(number), (number + 1) / reader.num_record_batches
            else:
                yield from ((part, file.tell() / file.size()) for part in reader)
        yield self._schema.empty_table(), 1.0

    def batches(self, request: Request, known: dict[str, Any]) -> Iterator[Batch]:
        """The rows, of only the columns that are needed."""
        stored, rows = [self._schema.names[self.names.index(name)] for name in request.columns], 0
        needed = self._schema.names if request.verbatim else stored or self._schema.names[:1]
        for part, share in self._parts(needed):
            table = pa.table(part)
            frame = as_frame(table.select(stored).rename_columns(request.columns))
            assert frame is not None
            verbatim = Verbatim(needed, pl.from_arrow(table)) if request.verbatim else None
            yield Batch(frame._replace(rows=len(table)), self.name, rows, share, verbatim)
            rows += len(table)
