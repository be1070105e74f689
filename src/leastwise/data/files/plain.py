"""Reading a chunk's columns of plain numbers, in one sweep that also checks each record.

Each number is the nearest float64, as any other reader gives. A chunk with anything else in those
columns is declined, and goes to Polars. So do the fields of other columns, copied into a narrower text.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from leastwise.data.files.records import count_lines
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, is_compiled, kernel
from leastwise.kernels.simd import fma
from leastwise.support.tasks import run_all
from leastwise.support.threads import thread_count

_QUOTE, _NEWLINE, _HASH, _MINUS, _PLUS, _ZERO, _E, _N, _A = b'"\n#-+0eNA'
_LOWER_CASE = 32
# Less text is left to Polars until the kernel is compiled, so that a first fit need not wait.
_WORTH_COMPILING = 2**18
_LEAST_SHARE = 2**17  # Less text is read before another thread would wake.
_SKIPPED, _COPIED = -1, -2  # In place of a column's slot.
# float64 holds these exactly, so one operation rounds rightly.
_EXACT_POWER, _EXACT_DIGITS = 22, 15
_MOST_DIGITS = 19  # What 64 bits hold.
_MOST_POWER = 64
_DOUBT = 2.0**-98  # Above the error of a product of double-doubles.
_ONE, _TEN = np.uint64(1), np.uint64(10)


@cache
def _powers() -> Floats:
    """10^n as double-doubles, with n = 0 in the middle."""
    exact = [Fraction(10) ** n for n in range(-_MOST_POWER, _MOST_POWER + 1)]
    return np.array([(float(power), float(power - Fraction(float(power)))) for power in exact])


@inline
def _digits(codes: Array, at: np.uint64, total: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The place after a run of digits, and `total` with them appended."""
    digit = np.uint64(codes[at]) - np.uint64(_ZERO)
    while digit < _TEN:
        total, at = total * _TEN + digit, at + _ONE
        digit = np.uint64(codes[at]) - np.uint64(_ZERO)
    return at, total


@inline
def _nearest(digits: np.uint64, power: np.int64, powers: Floats) -> float:
    """digits·10^power, or NaN if it is too near a tie between two floats to tell."""
    last = digits & np.uint64(2047)
    upper, lower = np.float64(digits - last), np.float64(last)
    high = upper + lower
    low = lower - (high - upper)
    scale, rest = powers[_MOST_POWER + power, 0], powers[_MOST_POWER + power, 1]
    product = high * scale
    lost = fma(high, scale, -product) + (high * rest + low * scale)
    value = product + (lost + _DOUBT * product)
    return value if value == product + (lost - _DOUBT * product) else np.nan


@inline
def _number(codes: Array, start: np.uint64, mark: int, powers: Floats) -> tuple[np.uint64, float]:
    """The place after a number, and its value. If there is none to be sure of, `start` and NaN."""
    negative = np.uint64(codes[start] == _MINUS)
    first = start + negative
    at, digits = _digits(codes, first, np.uint64(0))
    whole = count = np.int64(at - first)
    if codes[at] == mark:
        at, digits = _digits(codes, at + _ONE, digits)
        count = np.int64(at - first) - 1
    power = whole - count
    if codes[at] | _LOWER_CASE == _E:
        sign = codes[at + _ONE]
        after = at + _ONE + np.uint64((sign == _MINUS) | (sign == _PLUS))
        at, exponent = _digits(codes, after, np.uint64(0))
        if at == after or at - after > np.uint64(3):
            return start, np.nan
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    if 0 < count <= _EXACT_DIGITS and -_EXACT_POWER <= power <= 0:
        value = np.int64(digits) / powers[np.uint64(_MOST_POWER - power), 0]
    else:
        # Whole numbers longer than this may be IDs, which are kept exact.
        if not count or whole > _EXACT_DIGITS or abs(power) > _MOST_POWER:
            return start, np.nan
        while count > _MOST_DIGITS and (codes[first] == _ZERO or codes[first] == mark):
            count, first = count - (codes[first] == _ZERO), first + _ONE
        value = _nearest(digits, power, powers)
        if count > _MOST_DIGITS or value != value:
            return start, np.nan
    return at, value * (1 - 2 * np.int64(negative))


@inline
def _skip(codes: Array, at: np.uint64, separator: int) -> np.uint64:
    """The place after a field that is not read as a number, or that of a quote within it."""
    start, end = at, np.uint64(codes.shape[0] - 1)
    if codes[at] == _QUOTE:
        while codes[at] == _QUOTE:  # A doubled quote closes and opens again.
            at += _ONE
            while at < end and codes[at] != _QUOTE:
                at += _ONE
            if at == end:  # It is never closed.
                return start
            at += _ONE
        return at
    while codes[at] != separator and codes[at] != _NEWLINE and codes[at] != _QUOTE:
        at += _ONE
    return at


@kernel
def _parse(
    codes: Array, separator: int, mark: int, slots: Array, powers: Floats, out: Floats, copy: Array
) -> tuple[int, int]:
    """Put field j of each record in `out[slots[j]]`, or else in `copy`. Returns the count of records,
    which is -1 if the text is declined, and that of the bytes copied."""
    at, copied, row, last = np.uint64(0), np.uint64(0), 0, slots.shape[0] - 1
    while at < np.uint64(codes.shape[0]):
        if codes[at] == _HASH:
            return -1, 0
        filled = False
        for j in range(last + 1):
            slot, start = slots[np.uint64(j)], at
            if slot >= 0:
                quoted = np.uint64(codes[at] == _QUOTE)
                start += quoted
                at, value = _number(codes, start, mark, powers)
                out[np.uint64(slot), np.uint64(row)] = value
                if at != start:
                    filled = True
                elif codes[at] == _N and codes[at + _ONE] == _A:
                    at += np.uint64(2)
                if quoted and codes[at] != _QUOTE:
                    return -1, 0
                at += quoted
            else:
                at = _skip(codes, at, separator)
                if slot == _COPIED:
                    while start < at:
                        copy[copied] = codes[start]
                        start, copied = start + _ONE, copied + _ONE
                    copy[copied] = separator
                    copied += _ONE
            if codes[at] != (separator if j < last else _NEWLINE):
                return -1, 0
            at += _ONE
        if not filled:  # The row may be blank.
            return -1, 0
        if copied:
            copy[copied] = _NEWLINE
            copied += _ONE
        row += 1
    return row, int(np.int64(copied))


class Plain(NamedTuple):
    """A row of `numbers` for each column, and records of the `others`, each ending in a separator."""

    numbers: Floats
    others: bytes


def repays_kernel(data: bytes) -> bool:
    """Whether to try `read_plain` on a file that starts with this text."""
    return len(data) >= _WORTH_COMPILING or is_compiled(_parse)


def _read(codes: Array, marks: str, slots: Array) -> Plain | None:
    lines = count_lines(codes)
    out = np.empty((np.count_nonzero(slots >= 0), lines))
    copy = np.empty(len(codes) + lines if _COPIED in slots else 0, np.uint8)
    separator, mark = marks.encode()
    rows, copied = _parse(codes, separator, mark, slots, _powers(), out, copy)
    return None if rows < 0 else Plain(out[:, :rows], copy[:copied].tobytes())


def read_plain(
    data: bytes,
    marks: str,
    width: int,
    numbers: Sequence[int],
    others: Sequence[int] = (),
    shared: bool = False,
) -> Plain | None:
    """The columns at some places, or None. `data` is whole records of `width` fields, and `marks` are
    its separator and decimal mark. The `others` keep their order in the text. Text that is `shared`
    among the threads is declined if it happens to be cut within quotes."""
    codes, slots = np.frombuffer(data, np.uint8), np.full(width, _SKIPPED)
    slots[list(numbers)], slots[list(others)] = np.arange(len(numbers)), _COPIED
    if not shared or len(data) < 2 * _LEAST_SHARE:
        return _read(codes, marks, slots)
    count = min(len(data) // _LEAST_SHARE, thread_count())
    cuts = [data.index(b"\n", len(data) * n // count) + 1 for n in range(1, count)]
    parts = run_all(partial(_read, marks=marks, slots=slots), np.split(codes, cuts))
    if len(read := [part for part in parts if part]) < count:
        return None
    return Plain(np.hstack([part.numbers for part in read]), b"".join(p.others for p in read))
