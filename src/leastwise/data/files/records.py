"""Where the records of delimited text end, and how many fields each has.

The reader would take a short row as gaps, and a long one as shifted values, without a word.
"""

import csv
import io
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.jit import inline, kernel

_QUOTE, _NEWLINE, _SPACE, _TAB = b'"\n \t'
# Bytes are counted in runs of this many, and looked at one by one only near a quote or a line's end.
_RUN = 32


class Records(NamedTuple):
    """For each whole record: its end, its fields, and whether they are all empty. `loose` says
    that some quote is not at the edge of its field, as in 12" pipe."""

    ends: Array
    fields: Array
    blank: Array
    loose: bool


@inline
def _is_blank(codes: Array, start: int, end: int, separator: int) -> bool:
    while start < end and (
        codes[start] <= _SPACE or codes[start] == separator or codes[start] == _QUOTE
    ):
        start += 1
    return start == end


@kernel
def _scan(
    codes: Array, separator: int, ends: Array, fields: Array, blank: Array
) -> tuple[int, bool]:
    records, start, count, inside, loose, closed = 0, 0, 1, False, False, -2
    for first in range(0, codes.shape[0], _RUN):
        if first + _RUN <= codes.shape[0]:
            breaks = special = np.uint8(0)
            for n in range(_RUN):
                code = codes[np.uint64(first + n)]
                breaks = np.uint8(breaks + (code == np.uint8(separator)))
                special = np.uint8(
                    special + ((code == np.uint8(_QUOTE)) | (code == np.uint8(_NEWLINE)))
                )
            if not special:
                count += 0 if inside else int(breaks)
                continue
        for i in range(first, first + _RUN if first + _RUN < codes.shape[0] else codes.shape[0]):
            code = codes[np.uint64(i)]
            count += (code == separator) & (not inside)
            if code == _QUOTE:
                if inside:
                    inside, closed = False, i
                    continue
                before = i - 1
                while (
                    before >= start
                    and codes[before] != separator
                    and (codes[before] == _SPACE or codes[before] == _TAB)
                ):
                    before -= 1
                at_edge = (
                    before < start
                    or codes[before] == separator
                    or (separator == _SPACE and before < i - 1)
                )
                inside = at_edge or closed == i - 1  # A doubled quote closes and opens again.
                loose |= not inside or before < i - 1
            elif code == _NEWLINE and not inside:
                ends[records] = i + 1
                fields[records] = count
                blank[records] = _is_blank(codes, start, i, separator)
                records, start, count = records + 1, i + 1, 1
    return records, loose


@kernel
def count_lines(codes: Array) -> int:
    """NumPy would first make a mask as large as the text."""
    count = np.uint32(0)
    for i in range(codes.shape[0]):
        count = np.uint32(count + (codes[i] == np.uint8(_NEWLINE)))
    return int(count)


def find_records(data: bytes, separator: bytes) -> Records:
    """The whole records at the start of `data`."""
    codes = np.frombuffer(data, np.uint8)
    most = count_lines(codes)
    ends, fields, blank = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, bool)
    count, loose = _scan(codes, separator[0], ends, fields, blank)
    return Records(ends[:count], fields[:count], blank[:count], loose)


def split_rows(data: bytes, separator: bytes) -> list[list[str]]:
    """The fields of each record."""
    text = io.StringIO(data.decode(), newline="")
    return list(csv.reader(text, delimiter=separator.decode(), skipinitialspace=True))


def requoted(data: bytes, separator: bytes) -> bytes:
    """Records with every quote where the standard wants it."""
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator.decode(), lineterminator="\n")
    writer.writerows(split_rows(data, separator))
    return out.getvalue().encode()
