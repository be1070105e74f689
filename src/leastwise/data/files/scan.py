"""Paths, globs and open files as one stream."""

import glob
import os
import shutil
import signal
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from leastwise.data.files.delimited import DelimitedFile
from leastwise.data.files.dialect import Dialect
from leastwise.data.files.folders import KeyedFile, files_in, keys_of
from leastwise.data.files.formats import format_of, unreadable
from leastwise.data.files.known import Known
from leastwise.data.files.runs import Run, batches_of, require_same_columns, rough_size, runs_of
from leastwise.data.frames import require_column
from leastwise.data.rowoptions import Term
from leastwise.data.streams import COSTS, MOST_IN_FLIGHT, Batch, Files, Request, Stream
from leastwise.support.errors import InputError, require_choice
from leastwise.support.threads import map_in_order
lazy from leastwise.data.files.columnar import ArrowFile, ParquetFile
lazy from leastwise.data.files.spreadsheet import Workbook
lazy from leastwise.data.files.statistical import StatisticalFile

type File = DelimitedFile | ArrowFile | StatisticalFile | KeyedFile | Run

_COPY_BYTES = 2**20
_MOST_OPEN = 32  # Far below any system's limit on open files.


class Scan(Files):
    """Files to be read when they are needed, as often as they are needed. See `lw.scan`."""

    def __init__(self, sources: Sequence[Any], dialect: Dialect) -> None:
        self.sources, self.dialect = sources, dialect
        self.where: Term | None = None  # If given, only the rows that meet it are used.
        self.workbooks: dict[Path, Workbook] = {}
        self._folders: list[Path] = []  # Those that were given whole.

    @cached_property
    def _folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="leastwise-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _copy(self, file: Any, number: int) -> Path:
        """What can be read only once is kept on disk, since a fit may need more than one pass."""
        path = self._folder / f"input{number}"
        with path.open("wb") as copy:
            while data := file.read(_COPY_BYTES):
                copy.write(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
        return path

    @cached_property
    def files(self) -> list[tuple[Path, str]]:
        """Each file's path, and its name in messages."""
        found = []
        for number, source in enumerate(self.sources):
            if source is sys.stdin or source == "-":
                _allow_interrupts()
                stdin = getattr(sys.stdin, "buffer", sys.stdin)
                found.append((self._copy(stdin, number), "standard input"))
            elif hasattr(source, "read"):
                _allow_interrupts()
                found.append((self._copy(source, number), "the open file"))
            elif (path := Path(os.path.expanduser(source))).is_file():
                found.append((path, str(path)))
            elif path.exists() and not path.is_dir():
                _allow_interrupts()
                with path.open("rb") as pipe:
                    found.append((self._copy(pipe, number), str(source)))
            elif path.is_dir():
                self._folders.append(path)
                found += [(file, str(file)) for file in files_in(path)]
            else:
                found += [(Path(match), match) for match in _matches(path)]
        return found

    def _open(self, path: Path, name: str, wanted: Sequence[str]) -> File:
        kind, dialect = format_of(path, name), self.dialect
        if kind == "text":
            _refuse_unused(dialect, name, ("sheet",))
            return DelimitedFile(path, name, wanted, dialect)
        if kind == "workbook":
            _refuse_unused(dialect, name, ("separator", "encoding"))
            if path not in self.workbooks:
                stem = self._folder / f"workbook{len(self.workbooks)}"
                self.workbooks[path] = Workbook(path, name, dialect, stem)
            return self.workbooks[path].table(wanted)
        if kind in ("Parquet", "Arrow"):
            _refuse_unused(dialect, name, dialect._fields)
            if kind == "Arrow":
                return ArrowFile(path, name, wanted)
            return ParquetFile(path, name, wanted, stays_open=len(self.files) <= _MOST_OPEN)
        _refuse_unused(dialect._replace(encoding=None), name, dialect._fields)
        return StatisticalFile(path, name, wanted, kind, dialect.encoding)

    def opened(self, wanted: Sequence[str], resolved: bool = False) -> list[File]:
        """Each file or run of them, with its header read. Paths that are `resolved` hold in any
        working folder, for workers, which read each file apart."""
        try:
            keys = keys_of(self.files, self._folders, wanted)
            runs = [[file] for file in self.files] if resolved else runs_of(self.files)

            def opener(path: Path, name: str) -> File:
                file = self._open(path.resolve() if resolved else path, name, wanted)
                return KeyedFile(file, keys, wanted) if keys.get(name) else file

            return [Run(run, opener) if run[1:] else opener(*run[0]) for run in runs]
        except OSError as error:
            raise unreadable(error) from None

    def stream(self, wanted: Sequence[str]) -> Stream:
        """The files end to end. `wanted` helps to find their headers, and must be among the columns."""
        wanted = [*wanted, *self.where.columns] if self.where else wanted
        files = self.opened(wanted)
        for file in files[1:]:
            require_same_columns(files[0], file)
        known = dict.fromkeys(files[0].names)
        is_bare = isinstance(files[0], DelimitedFile) and not files[0].header.own
        for name in wanted:
            require_column(
                name, known, files[0].name + (", which has no header," if is_bare else "")
            )
        sizes = [*map(rough_size, files)] if len(files) > 1 else [1]
        cost = max((file.cost for file in files), key=COSTS.index)
        names = [name for name in files[0].names if name]
        batches = partial(self._batches, files, sizes)
        row_names = getattr(files[0], "row_names", ())
        return Stream(names, batches, cost, where=self.where, row_names=row_names)

    def _batches(self, files: list[File], sizes: list[int], request: Request) -> Iterator[Batch]:
        # As a method this keeps the scan alive, and with it any temporary copies.
        known, done, total = Known(files), 0, sum(sizes)

        def read(file: File, size: int) -> Iterator[Batch]:
            return batches_of(file, request._replace(share=size / total), known)

        readings: Iterable[Iterable[Batch]] = map(read, files, sizes, strict=True)
        if len(files) > 1 and all(getattr(file, "is_light", False) for file in files):
            readings = map_in_order(list, readings, MOST_IN_FLIGHT // 2)
        for batches, size in zip(readings, sizes, strict=True):
            for batch in batches:
                yield batch._replace(share_done=(done + size * (batch.share_done or 0)) / total)
            done += size


def _allow_interrupts() -> None:
    """Importing Polars makes system calls resume after Ctrl-C, so a wait on a pipe would never end."""
    if sys.platform != "win32":
        signal.siginterrupt(signal.SIGINT, True)


def _matches(path: Path) -> list[str]:
    found = sorted(glob.glob(str(path), recursive=True))
    if not (found := [match for match in found if os.path.isfile(match)]):
        raise InputError(f"No file matches {str(path)!r}. Check the path.")
    return found


def _refuse_unused(dialect: Dialect, name: str, settings: Sequence[str]) -> None:
    for setting in settings:
        if getattr(dialect, setting) is not None:
            raise InputError(f"`{setting}` does not apply to a file like {name}. Leave it out.")


def scan(
    files: Any,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    na: str | Sequence[str] | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    sheet: str | int | None = None,
    header_rows: int | None = None,
) -> Scan:
    """Files as data, with settings for what cannot be worked out. A plain path needs none of this.

    Parameters
    ----------
    files
        A path, a glob, a folder of Parquet files, an open file, "-" for standard input, or a list
        of these.
    separator
        One character; " " means any run of spaces.
    decimal
        "." or ",". The other may then mark thousands.
    dates
        The format of dates, such as "%d/%m/%Y". A time may follow it.
    encoding
        Needed only if the text is not UTF-8, UTF-16 or cp1252.
    na
        What marks a gap, in place of the usual spellings. An empty cell always does.
    skip_rows, skip_footer
        Lines above the header, and rows below the data, to leave out.
    sheet
        A workbook's sheet, by name or by number from 1. The default is the first, or
        else the one that has the model's columns.
    header_rows
        How many rows the header has, with any units. With 0, the columns are x0, x1 and so on.
    """
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and not (len(separator.encode()) == 1 and separator not in '"\r\n'):
        raise InputError(
            f"separator={separator!r} cannot be used. Give one character, such as ';'."
        )
    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    counts = {"skip_rows": skip_rows, "skip_footer": skip_footer, "header_rows": header_rows}
    for option, count in counts.items():
        if count is not None and not (isinstance(count, int) and 0 <= count < 2**31):
            raise InputError(f"{option}={count!r} cannot be used. Give a count of zero or more.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"encoding={encoding!r} is not known. Try 'utf-8' or 'cp1252'.") from None
    if na is not None:
        na = tuple(map(str, na)) if isinstance(na, list | tuple | set) else (str(na),)
    sources = list(files) if isinstance(files, list | tuple) else [files]
    usable = [isinstance(s, str | os.PathLike) or hasattr(s, "read") for s in sources]
    if not sources or not all(usable):
        raise InputError("Give a path, a glob, an open file, or a list of these.")
    dialect = Dialect(
        separator, decimal, dates, encoding, na, skip_rows, skip_footer, sheet, header_rows
    )
    return Scan(sources, dialect)
