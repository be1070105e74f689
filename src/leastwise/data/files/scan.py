"""Paths, globs and open files as one stream."""

import codecs
import glob
import os
import shutil
import signal
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from leastwise.data.files.delimited import DelimitedFile, Known
from leastwise.data.files.dialect import Dialect, folded, respelt
from leastwise.data.frames import require_column, require_columns
from leastwise.data.rowoptions import Term
from leastwise.data.streams import COSTS, Batch, Files, Request, Stream
from leastwise.support.errors import InputError, listing, require_choice
lazy from leastwise.data.files.columnar import ArrowFile, ParquetFile
lazy from leastwise.data.files.spreadsheet import write_sheet

type File = DelimitedFile | ArrowFile

_SIGNATURES = {
    b"PAR1": ".parquet",
    b"ARRO": ".arrow",
    b"\xff\xff\xff\xff": ".arrow",
    b"PK\x03\x04": ".xlsx",
}
_PARQUET, _ARROW = (".parquet", ".pq"), (".arrow", ".arrows", ".feather", ".ipc")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_COPY_BYTES = 2**20

# Importing Polars makes system calls resume after Ctrl-C, so a wait on a pipe would never end.
if sys.platform != "win32":
    signal.siginterrupt(signal.SIGINT, True)


class Scan(Files):
    """Files to be read when they are needed, as often as they are needed. See `lw.scan`."""

    def __init__(self, sources: Sequence[Any], dialect: Dialect) -> None:
        self.sources, self.dialect = sources, dialect
        self.where: Term | None = None  # If given, only the rows that meet it are used.
        self._sheets: dict[Path, Path] = {}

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
                stdin = getattr(sys.stdin, "buffer", sys.stdin)
                found.append((self._copy(stdin, number), "standard input"))
            elif hasattr(source, "read"):
                found.append((self._copy(source, number), "the open file"))
            elif _is_pipe(path := Path(source).expanduser()):
                with path.open("rb") as pipe:
                    found.append((self._copy(pipe, number), str(source)))
            else:
                found += [(Path(match), match) for match in _matches(path)]
        return found

    def _open(self, path: Path, name: str, wanted: Sequence[str]) -> File:
        with path.open("rb") as file:
            suffix = _SIGNATURES.get(file.read(4), path.suffix.lower())
        dialect = self.dialect
        if suffix in _WORKBOOKS:
            _refuse_unused(dialect, name, ("separator", "encoding"))
            if path not in self._sheets:
                write_sheet(path, name, dialect, text := self._folder / f"sheet{len(self._sheets)}")
                self._sheets[path] = text
            as_written = dialect._replace(separator=",", encoding="utf_8")
            return DelimitedFile(self._sheets[path], name, wanted, as_written)
        if suffix in _PARQUET + _ARROW:
            _refuse_unused(dialect, name, dialect._fields)
            return (ParquetFile if suffix in _PARQUET else ArrowFile)(path, name, wanted)
        _refuse_unused(dialect, name, ("sheet",))
        return DelimitedFile(path, name, wanted, dialect)

    def stream(self, wanted: Sequence[str]) -> Stream:
        """The files end to end. `wanted` helps to find their headers, and must be among the columns."""
        wanted = [*wanted, *self.where.columns] if self.where else wanted
        try:
            files = [self._open(path, name, wanted) for path, name in self.files]
        except OSError as error:
            raise InputError(
                f"{error.filename or 'The input'} cannot be read: {error.strerror}."
            ) from None
        for file in files[1:]:
            if different := ({*map(folded, files[0].names)} ^ {*map(folded, file.names)}) - {""}:
                raise InputError(
                    f"The columns of {file.name} differ from those of {files[0].name} in "
                    f"{listing(sorted(different))}. Give files with the same columns."
                )
        known = dict.fromkeys(files[0].names)
        for name in wanted:
            require_column(name, known, str(files[0].name))
        sizes = [path.stat().st_size or 1 for path, _ in self.files]
        cost = max((file.cost for file in files), key=COSTS.index)
        names = [name for name in files[0].names if name]
        return Stream(names, partial(self._batches, files, sizes), cost, where=self.where)

    def _batches(self, files: list[File], sizes: list[int], request: Request) -> Iterator[Batch]:
        # As a method this keeps the scan alive, and with it any temporary copies.
        known, done, total = Known(), 0, sum(sizes)
        for file, size in zip(files, sizes, strict=True):
            file.names = respelt(file.names, request.columns)
            require_columns(request.columns, file.names, file.name)
            for batch in file.batches(request._replace(share=size / total), known):
                yield batch._replace(share_done=(done + size * (batch.share_done or 0)) / total)
            done += size


def _is_pipe(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _matches(path: Path) -> list[str]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the files in it, as in '{path / '*.csv'}'.")
    found = [str(path)] if path.exists() else sorted(glob.glob(str(path), recursive=True))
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
) -> Scan:
    """Files as data, with settings for what cannot be worked out. A plain path needs none of this.

    Parameters
    ----------
    files
        A path, a glob, an open file, "-" for standard input, or a list of these.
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
        A workbook's sheet, by name or by number from 1. The default is the first.
    """
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and not (len(separator.encode()) == 1 and separator not in '"\r\n'):
        raise InputError(
            f"separator={separator!r} cannot be used. Give one character, such as ';'."
        )
    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    for option, count in (("skip_rows", skip_rows), ("skip_footer", skip_footer)):
        if count is not None and not (isinstance(count, int) and 0 <= count < 2**31):
            raise InputError(f"{option}={count!r} cannot be used. Give a count of zero or more.")
    try:
        "".encode(codecs.lookup(encoding or "utf_8").name)
    except LookupError:
        raise InputError(f"encoding={encoding!r} is not known. Try 'utf-8' or 'cp1252'.") from None
    if na is not None:
        na = tuple(map(str, na)) if isinstance(na, list | tuple | set) else (str(na),)
    sources = list(files) if isinstance(files, list | tuple) else [files]
    usable = [isinstance(s, str | os.PathLike) or hasattr(s, "read") for s in sources]
    if not sources or not all(usable):
        raise InputError("Give a path, a glob, an open file, or a list of these.")
    dialect = Dialect(separator, decimal, dates, encoding, na, skip_rows, skip_footer, sheet=sheet)
    return Scan(sources, dialect)
