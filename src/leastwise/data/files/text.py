"""A text file as chunks of whole records, in UTF-8 with plain line ends."""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
lazy import chardet

from leastwise.data.files.dialect import Dialect
from leastwise.data.files.heading import Header
from leastwise.data.files.records import find_records
from leastwise.support.errors import InputError

CHUNK_BYTES = 2**21
_WHOLE_BYTES = 2**24  # A smaller file is one chunk, which spares joining its columns.
# Each column costs some time in each chunk, so a wide file's chunks keep about a hundred rows.
_BYTES_PER_COLUMN = 2**10
_HEAD_BYTES, _HEAD_LINES, _LONGEST_RECORD = 2**16, 20, 2**26
_JUDGED_BYTES = 2**15  # Judging a whole chunk would take as long as parsing it.
_BLANK_LINE, _SEAM_SHARE = re.compile(rb"\n[,;\t ]*\n"), 2**10
_CRLF = np.frombuffer(b"\r\n", np.uint16)[0]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]

type _Pieces = Iterator[tuple[bytes, float]]  # Text, and the share of the file that has been read.


class Chunk(NamedTuple):
    """Records that each end with a newline. `number` others come before, and none after the `last`."""

    data: bytes
    share_done: float
    number: int
    last: bool = False


def _needs_decoding(data: bytes) -> bool:
    """Plain ASCII says nothing about the encoding, and needs none. UTF-16 has zeros."""
    return not data.isascii() or b"\0" in data[:2]


def _encoding_of(data: bytes) -> str:
    """The encoding, judged where the text stops being plain ASCII."""
    starts = range(0, len(data), _JUDGED_BYTES)
    start = next((n for n in starts if not data[n : n + _JUDGED_BYTES].isascii()), 0)
    judged = data[start : start + 2 * _JUDGED_BYTES]
    return chardet.detect(judged, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _read_lines(file: BinaryIO | gzip.GzipFile, size: int) -> bytes:
    """About `size` bytes. Ending them on a line spares copies further on."""
    if isinstance(file, gzip.GzipFile):
        return file.read(size) + file.readline(size)
    # Looking ahead for the line's end is quicker than joining it on, which copies the chunk.
    start = file.tell()
    file.seek(size, os.SEEK_CUR)
    size += len(file.readline(size))
    size = min(size, file.seek(0, os.SEEK_END) - start)  # All that is asked for is allocated.
    file.seek(start)
    return file.read(max(size, 0))


def _utf8(path: Path, name: str, encoding: str | None, size: int) -> _Pieces:
    decoder, total = None, path.stat().st_size or 1
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            # A plain first line comes alone, so that dropping it as the header copies nothing.
            data = file.readline(size)
            data += _read_lines(file, size) if encoding or _needs_decoding(data) else b""
            while data:
                if decoder is None and (encoding or _needs_decoding(data)):
                    encoding = encoding or _encoding_of(data)
                    decoder = codecs.getincrementaldecoder(encoding)()
                yield data if decoder is None else decoder.decode(data).encode(), raw.tell() / total
                data = _read_lines(file, size)
            yield b"" if decoder is None else decoder.decode(b"", final=True).encode(), 1.0
        except UnicodeError:
            raise InputError(
                f"{name} is not valid {encoding} text. If it is text and is whole, give its "
                "`encoding` (--encoding), such as cp1252."
            ) from None
        except EOFError, zlib.error, gzip.BadGzipFile:
            raise InputError(f"{name} is truncated or damaged. Copy or export it again.") from None


def _whole_records(data: bytes, separator: bytes) -> int:
    """The length of the records that are complete: a newline within quotes ends none."""
    quote, end = data.rfind(b'"'), data.rfind(b"\n") + 1
    # A quote that follows other text opens no field, whatever came before.
    if quote < 0 or (0 < quote < end and data[quote - 1] not in b'"\n \t' + separator):
        return end
    return int(find_records(data, separator).ends.max(initial=0))


def _with_newlines(data: bytes) -> bytes:
    """Text whose lines all end in a newline alone. Single bytes are replaced five times as quickly."""
    pairs = (np.frombuffer(data, np.uint16, (len(data) - n) // 2, n) for n in (0, 1))
    bare = data.replace(b"\r", b"")
    if len(data) - len(bare) == sum(np.count_nonzero(own == _CRLF) for own in pairs):
        return bare
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _plain_lines(path: Path, name: str, encoding: str | None, size: int) -> _Pieces:
    """The file's text in pieces, with no byte-order mark, and every line end a newline."""
    held, first = b"", True
    for data, share in _utf8(path, name, encoding, size):
        data, first = held + (data.removeprefix(codecs.BOM_UTF8) if first else data), False
        held = b""
        if b"\r" in data:
            if data.endswith(b"\r"):  # Its newline may start the next piece.
                data, held = data[:-1], b"\r"
            data = data and _with_newlines(data)
        yield data, share
    yield b"\n" if held else b"", 1.0


def encoding_of_file(path: Path, name: str) -> str:
    """The encoding that reading the file would find."""
    for data, _ in _utf8(path, name, "latin_1", CHUNK_BYTES):  # This keeps every byte.
        if _needs_decoding(data):
            return _encoding_of(data.decode().encode("latin_1"))
    return "ASCII"


def read_head(path: Path, name: str, dialect: Dialect) -> str:
    """Enough of the file's start to find its header in."""
    head, lines = b"", _HEAD_LINES + (dialect.skip_rows or 0)
    for data, _ in _plain_lines(path, name, dialect.encoding, _HEAD_BYTES):
        head += data
        if len(head.split(b"\n", lines + 1)) > lines + 1 or len(head) > _LONGEST_RECORD:
            if len(head) >= _HEAD_BYTES // 4:
                return head.decode()
            break
    return head.decode() + "\n"  # This is the whole file, and its last line may have no end.


def _belong_together(first: bytes, second: bytes, size: int) -> bool:
    """Whether a table may end near the seam. Its last rows and what follows are judged together."""
    if len(second) < size // 8:
        return True
    near = size // _SEAM_SHARE
    return len(first) < 3 * size // 2 and bool(_BLANK_LINE.search(first[-near:] + second[:near]))


def record_chunks(path: Path, name: str, encoding: str | None, header: Header) -> Iterator[Chunk]:
    """The records below the header."""
    skip_lines, separator = header.lines, header.separator.encode()
    size = max(CHUNK_BYTES, _BYTES_PER_COLUMN * header.width)
    if size < (whole := path.stat().st_size) <= _WHOLE_BYTES:
        size = whole
    rest, held, number = b"", None, 0
    for data, share in _plain_lines(path, name, encoding, size):
        data = rest + data
        if skip_lines:
            *skipped, data = data.split(b"\n", skip_lines)
            skip_lines -= len(skipped)
        end = 0 if skip_lines else _whole_records(data, separator)
        rest = data[end:]
        if len(rest) > _LONGEST_RECORD:
            break
        if end and held is not None and _belong_together(held.data, data[:end], size):
            held = Chunk(held.data + data[:end], share, number)
        elif end:
            if held is not None:
                yield held
                number += 1
            held = Chunk(data[:end], share, number)
    unclosed = not skip_lines and _whole_records(rest + b"\n", separator) <= len(rest)
    if unclosed or len(rest) > _LONGEST_RECORD:
        start = rest[:60].decode(errors="replace").partition("\n")[0]
        raise InputError(
            f"{name} is truncated, or has a quote that is never closed, in the row that starts "
            f"{start!r}. Copy it again, or put that value in quotes and double the quote within it."
        )
    tail = rest + b"\n" if rest and not skip_lines else b""
    yield Chunk(tail if held is None else held.data + tail, 1.0, number, last=True)
