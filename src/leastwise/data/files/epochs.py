"""Dates and durations in Stata, SPSS and SAS files, which are numbers that a format marks as such.

ReadStat knows only some of the formats, and wraps a duration round at 24 hours.
"""

import re
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats

_DAY = 86_400  # In seconds.
# A format that shows only a clock may hide a date. No duration is longer than these seconds.
_LONGEST = 3650 * _DAY
_LATEST = 10_000 * 365 * _DAY  # Beyond this, a value is a code for a gap and not a date.


class _Formats(NamedTuple):
    """Patterns for the names of formats. Dates and times count so many seconds from the `origin`."""

    origin: str
    dates: str
    date_unit: float
    times: str
    clocks: str
    time_unit: float = 1.0


_SAS = _Formats(
    "1960-01-01",
    r"(NL)?DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]"
    r"|YEAR|QTRR?|MONTH|MONNAME|WEEKDAY|DOWNAME|DAY|JULIAN|([EB]|IS)8601DA",
    _DAY,
    r"DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT(DATE|MONYY|WKDATX|YEAR)|([EB]|IS)8601D[TNXZ]",
    r"TIME(AMPM)?|TOD|HHMM|MMSS|HOUR|([EB]|IS)8601T[MZ]",
)
_FORMATS = {
    "Stata": _Formats(
        "1960-01-01", r"%-?t?d.*", _DAY, r"%-?t[cC].*", r"%-?t[cC][Hh][^YyDdN]*", 1e-3
    ),
    "SPSS": _Formats("1582-10-14", r"[AEJS]?DATE|(Q|MO|WK)YR", 1, "DATETIME|YMDHMS", "[DM]?TIME"),
    "SAS": _SAS,
    "SAS transport": _SAS,
}


def as_times(values: Floats, kind: str, written: str) -> Array:
    """Numbers as dates or durations, if that is what their format, such as `DATE9.`, says."""
    formats, name = _FORMATS[kind], written.rstrip("0123456789.")
    is_date, is_clock = re.fullmatch(formats.dates, name), re.fullmatch(formats.clocks, name)
    if not (is_date or is_clock or re.fullmatch(formats.times, name)):
        return values
    unit = formats.date_unit if is_date else formats.time_unit
    counts = np.where(np.abs(values) < _LATEST / unit, values, np.nan).astype(np.float64)
    wholes = np.floor(counts)  # Apart from their fractions, they are multiplied exactly.
    tick = round(unit * 1e6)
    spans = wholes.astype("m8[us]") * tick + np.rint((counts - wholes) * tick).astype("m8[us]")
    if is_clock and not (np.abs(counts) > _LONGEST / unit).any():
        return spans
    return np.datetime64(formats.origin, "us") + spans
