"""Columns of plain words or of ISO dates, which leave nothing to work out, and so need no Polars.

Loading that takes as long as reading 100 MB. Anything else is declined, and is left to it.
"""

import re
from collections.abc import Container, Sequence

import numpy as np

from leastwise.data.columns import Column, label_column
from leastwise.data.files.dialect import TRUTHS, Dialect, gap_spellings, tidy
from leastwise.data.timetext import TICKS_PER_DAY
from leastwise.kernels.arrays import Array
from leastwise.kernels.texts import number_texts
from leastwise.kernels.ticks import NO_TICKS

# Such as `firm_12` or `St. John's`. With both digits and marks, it could be an amount or a date.
_WORD = re.compile(r"[^\W\d_](\w*|([^\W\d]|[ .&'-])*)")
_NOT_WORDS = {*map(str.lower, gap_spellings(Dialect())), *TRUTHS, "inf", "infinity"}
_FIRST_DAY, _LAST_DAY = (np.frombuffer(day, np.uint8) for day in (b"1000-00-00", b"9999-99-99"))
_QUOTE, _NEWLINE = b'"\n'
_PADDING = bytes(8)  # `number_texts` reads eight bytes at a time.


def _words(text: bytes, starts: Array, stops: Array) -> list[str] | None:
    words = [text[a:b].decode() for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    plain = (_WORD.fullmatch(w) and w.lower() not in _NOT_WORDS and tidy(w) == w for w in words)
    # A word may be there both with and without quotes.
    return words if all(plain) and len(set(words)) == len(words) else None


def _days(codes: Array, starts: Array, stops: Array) -> Array | None:
    if not len(starts) or (stops - starts != len(_FIRST_DAY)).any():
        return None
    letters = np.lib.stride_tricks.sliding_window_view(codes, len(_FIRST_DAY))[starts]
    if ((letters < _FIRST_DAY) | (letters > _LAST_DAY)).any():
        return None
    try:
        return letters.view(f"S{len(_FIRST_DAY)}").ravel().astype("M8[D]").view(np.int64)
    except ValueError:  # There is no such day.
        return None


def words_and_dates(
    records: bytes, separator: str, names: Sequence[str], labels: Container[str]
) -> dict[str, Column] | None:
    """The columns of records that each end in a separator, or None. No dates are among `labels`."""
    text = b"\n" + records + _PADDING
    codes = np.frombuffer(text, np.uint8)
    # Each field is numbered with the separator after it, and any newline before it.
    offsets = np.append(0, np.flatnonzero(codes == ord(separator)) + 1)
    if len(offsets) - 1 != len(names) * np.count_nonzero(codes[1:] == _NEWLINE):
        return None  # Some are within quotes.
    places = np.zeros(len(offsets) - 1, np.int32)
    firsts = number_texts(codes, offsets, places)
    starts, stops = offsets[firsts], offsets[firsts + 1] - 1
    starts += codes[starts] == _NEWLINE
    quoted = (stops - starts > 1) & (codes[starts] == _QUOTE) & (codes[stops - 1] == _QUOTE)
    starts, stops = starts + quoted, stops - quoted
    columns = {}
    for j, name in enumerate(names):
        own = places[j :: len(names)]
        used = np.flatnonzero((np.bincount(own, minlength=len(firsts)) > 0) & (starts < stops))
        days = None if name in labels else _days(codes, starts[used], stops[used])
        if days is not None:
            ticks = np.full(len(firsts), NO_TICKS)
            ticks[used] = days * TICKS_PER_DAY["us"]
            columns[name] = Column("time", (ticks.take(own),), TICKS_PER_DAY["us"])
        elif (words := _words(text, starts[used], stops[used])) is not None:
            numbers = np.full(len(firsts), -1, np.int32)
            numbers[used] = np.arange(len(used))
            columns[name] = label_column(numbers.take(own), words)
        else:
            return None
    return columns
