"""A text file as chunks of whole records, in UTF-8 with plain line ends."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from leastwise.data.files.records import find_records
from leastwise.errors import InputError

CHUNK_BYTES = 2**23
_LONGEST_RECORD = 2**26
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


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
        except EOFError, zlib.error, gzip.BadGzipFile:
            raise InputError(f"{name} is truncated or damaged. Copy or export it again.") from None


def _whole_records(data: bytes, separator: bytes) -> int:
    """The length of the records that are complete: a newline within quotes ends none."""
    if b'"' not in data:
        return data.rfind(b"\n") + 1
    return int(find_records(data, separator).ends.max(initial=0))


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


def record_chunks(
    path: Path, name: str, encoding: str | None, skip_lines: int, separator: bytes
) -> Iterator[Chunk]:
    """The records after the first `skip_lines` lines."""
    rest, held = b"", None
    for data, share in plain_lines(path, name, encoding, CHUNK_BYTES):
        data = rest + data
        if skip_lines:
            *skipped, data = data.split(b"\n", skip_lines)
            skip_lines -= len(skipped)
        end = 0 if skip_lines else _whole_records(data, separator)
        rest = data[end:]
        if len(rest) > _LONGEST_RECORD:
            break
        if end and held is not None and end < CHUNK_BYTES // 8:  # Keeps a footer in one chunk.
            held = Chunk(held.data + data[:end], share)
        elif end:
            yield from [held] if held is not None else []
            held = Chunk(data[:end], share)
    if len(rest) > _LONGEST_RECORD or (
        not skip_lines and _whole_records(rest + b"\n", separator) <= len(rest)
    ):
        start = rest[:60].decode(errors="replace").partition("\n")[0]
        raise InputError(
            f"{name} is truncated, or has a quote that is never closed, in the row that starts "
            f"{start!r}. Copy it again, or put that value in quotes and double the quote within it."
        )
    tail = rest + b"\n" if rest and not skip_lines else b""
    yield Chunk(tail if held is None else held.data + tail, 1.0, last=True)
