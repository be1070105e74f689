"""Files as partitions, which workers read with the ordinary readers."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from leastwise.data.distributed.partitions import Graph, Place, inline
from leastwise.data.distributed.tables import DaskTables, Remarked
from leastwise.data.files.columnar import ParquetFile
from leastwise.data.files.folders import KeyedFile
from leastwise.data.files.known import Known
from leastwise.data.files.runs import batches_of
from leastwise.data.files.scan import File, Scan
from leastwise.data.frames import require_columns
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import Options
from leastwise.data.streams import Request, Stream, read_tables
from leastwise.data.table import Tables
from leastwise.support.errors import InputError

# Rows of Parquet in one task: enough to hide the scheduler's cost, few enough to share out.
_TASK_ROWS = 2**19


def _shares(file: File) -> Iterable[tuple[File, int]]:
    """What each of a file's tasks reads, and how many of its rows come before that."""
    if isinstance(file, KeyedFile):
        return [(file.around(part), before) for part, before in _shares(file.file)]
    return file.shares(_TASK_ROWS) if isinstance(file, ParquetFile) else [(file, 0)]


def _batches(
    request: Request, options: Options, known: Known, held: tuple[File, int], place: Place
) -> Remarked:
    file, before = held
    if not file.path.is_file():
        raise InputError(
            f"A worker cannot find {file.path}. Put the files where every worker sees them under "
            "the same path, or leave out --scheduler."
        )
    stream = Stream(file.names, partial(batches_of, file, known=deepcopy(known)), file.cost)
    remarks, start = Remarks([], {}), place.start
    read = read_tables(stream, request._replace(remarks=remarks), options)
    tables = (own._replace(start=start + own.start, file_start=start - before) for own, _ in read)
    return Remarked(tables, remarks)


def _count(batches: Any, held: Any) -> int:
    return sum(table.rows for table in batches(held, Place(0)))


class WorkerFiles(Scan):
    """Files that the workers can read under the same paths. Their headers are read here."""

    def stream(self, wanted: Sequence[str]) -> Stream:
        return super().stream(wanted)._replace(on_workers=self._tables)

    def _tables(self, request: Request, options: Options) -> Tables:
        """One partition for each file, or for each stretch of a large Parquet file."""
        wanted = request.including(options).columns
        files = self.opened(wanted, resolved=True)
        if self.workbooks:
            raise InputError(
                f"Workers cannot read the workbook {next(iter(self.workbooks))}. Save it as CSV or "
                "Parquet, or leave out --scheduler."
            )
        for file in files:
            require_columns(wanted, file.names)
        # The first file settles what is ambiguous in later ones, such as the order within dates.
        next(batches_of(files[0], request.including(options), known := Known(files)))
        batches = partial(_batches, request, options, known)
        keys = [inline(partial(tuple, share)) for file in files for share in _shares(file)]
        tables = DaskTables(Graph(), keys, batches, None, partial(_count, batches))
        if request.remarks and tables.first.rows:
            for notes, units in tables.remarks:
                request.remarks.tell(*notes)
                request.remarks.units.update(units)
        return tables
