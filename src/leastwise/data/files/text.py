"""A text file as chunks of whole records, in UTF-8 with plain line ends."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from leastwise.errors import InputError
from leastwise.passes.block import Array
from leastwise.passes.jit import kernel

CHUNK_BYTES = 2**22
_LONGEST_RECORD = 2**26
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_QUOTE, _NEWLINE = b'"\n'


class Chunk(NamedTuple):
    """Records that each end with a newline. `last` says that no others follow."""

    data: bytes
    share_done: float
    last: bool = False


def _encoding_of(data: bytes) -> str:
    import charset_normalizer

    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0).best()
    return "utf_8" if match is None else match.encoding


def _utf8(path: Path, name: str, encoding: str | None, size: int) -> Iterator[tuple[bytes, float]]:
    decoder, total = None, path.stat().st_size or 1
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            while data := file.read(size):
                data += file.readline(size)  # Ending on a line spares copies further on.
                # Plain ASCII says nothing about the encoding, and needs none.
                if decoder is None and (encoding or not data.isascii() or b"\0" in data[:4]):
                    encoding = encoding or _encoding_of(
                        data[: len(data) // 2 * 2] if b"\0" in data[:4] else data
                    )
                    decoder = codecs.getincrementaldecoder(encoding)()
                yield data if decoder is None else decoder.decode(data).encode(), raw.tell() / total
            yield b"" if decoder is None else decoder.decode(b"", final=True).encode(), 1.0
        except UnicodeError:
            raise InputError(
                f"{name} is not valid {encoding} text. If it is text and is whole, give its "
                "`encoding` (--encoding), such as cp1252."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{name} is truncated or damaged. Copy or export it again.") from None


def _whole_records(data: bytes) -> int:
    """The length of the records that are complete: a newline within quotes ends none."""
    end = data.rfind(b"\n") + 1
    if b'"' not in data:
        return end
    inside = np.count_nonzero(np.frombuffer(data, np.uint8, end) == _QUOTE) % 2
    while inside and end:
        start = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
        inside, end = (inside + data.count(b'"', start, end)) % 2, start
    return end


def plain_lines(
    path: Path, name: str, encoding: str | None, size: int
) -> Iterator[tuple[bytes, float]]:
    """The file's text in pieces, with no byte-order mark, and every line end a newline."""
    held, first = b"", True
    for data, share in _utf8(path, name, encoding, size):
        data, first = held + (data.removeprefix(codecs.BOM_UTF8) if first else data), False
        held = b""
        if b"\r" in data:
            held = b"\r" * data.endswith(b"\r")  # Its newline may start the next piece.
            data = data.removesuffix(b"\r").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield data, share
    yield b"\n" * bool(held), 1.0


def record_chunks(path: Path, name: str, encoding: str | None, skip_lines: int) -> Iterator[Chunk]:
    """The records after the first `skip_lines` lines."""
    rest, held = b"", None
    for data, share in plain_lines(path, name, encoding, CHUNK_BYTES):
        data = rest + data
        if skip_lines:
            *skipped, data = data.split(b"\n", skip_lines)
            skip_lines -= len(skipped)
        end = 0 if skip_lines else _whole_records(data)
        rest = data[end:]
        if len(rest) > _LONGEST_RECORD:
            break
        if end and held is not None and end < CHUNK_BYTES // 8:  # Keeps a footer in one chunk.
            held = Chunk(held.data + data[:end], share)
        elif end:
            yield from [held] if held is not None else []
            held = Chunk(data[:end], share)
    if rest.count(b'"') % 2 or len(rest) > _LONGEST_RECORD:
        start = rest[:60].decode(errors="replace").partition("\n")[0]
        raise InputError(
            f"{name} is truncated, or has a quote that is never closed, in the row that starts "
            f"{start!r}. Copy it again, or put that value in quotes and double the quote within it."
        )
    tail = rest + b"\n" if rest and not skip_lines else b""
    yield Chunk(tail if held is None else held.data + tail, 1.0, last=True)


class Records(NamedTuple):
    """Where each record of a chunk ends, how many fields it has, and whether they are all empty."""

    ends: Array
    fields: Array
    blank: Array


@kernel
def _count_marks(codes: Array, separator: int) -> tuple[int, int, int]:
    """Newlines, separators, and separators that follow a newline."""
    lines = separators = bare_starts = 0
    for start in range(0, codes.shape[0] - 1, 224):  # Counts that fit a byte fill the vector lanes.
        run = codes[start : start + 225]
        ends = breaks = both = np.uint8(0)
        for i in range(run.shape[0] - 1):
            end, gap = run[i] == np.uint8(_NEWLINE), run[i + 1] == np.uint8(separator)
            ends, breaks, both = (
                np.uint8(ends + end),
                np.uint8(breaks + gap),
                np.uint8(both + (end & gap)),
            )
        lines, separators, bare_starts = (
            lines + int(ends),
            separators + int(breaks),
            bare_starts + int(both),
        )
    return lines + (codes[-1] == _NEWLINE), separators + (codes[0] == separator), bare_starts


def is_regular(data: bytes, separator: bytes, width: int) -> bool:
    """A quick test that every record has `width` fields, and that none is blank."""
    lines, separators, bare_starts = _count_marks(
        np.frombuffer(data or b"\n", np.uint8), separator[0]
    )
    empty = separator * (width - 1) + b"\n"
    if width == 1 or separators != lines * (width - 1) or data.startswith(empty):
        return False
    return not bare_starts or b"\n" + empty not in data


def find_records(data: bytes, separator: bytes) -> Records:
    """The records of a chunk, with separators and newlines inside quotes left out."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    ends, breaks = (np.flatnonzero(codes == code) for code in (_NEWLINE, separator[0]))
    if len(quotes):
        ends, breaks = (
            places[np.searchsorted(quotes, places) % 2 == 0] for places in (ends, breaks)
        )
    content = (codes > ord(" ")) & (codes != separator[0]) & (codes != _QUOTE)
    blank = (
        ~np.logical_or.reduceat(content, np.r_[0, ends[:-1] + 1])
        if len(ends)
        else np.empty(0, bool)
    )
    return Records(ends + 1, np.diff(np.searchsorted(breaks, ends), prepend=0) + 1, blank)
