"""Dates and durations in Stata, SPSS and SAS files, which are numbers that a format marks as such.

ReadStat knows only some of the formats, and wraps a duration round at 24 hours.
"""

import re

import numpy as np

from leastwise.kernels.arrays import Array, Floats

_DAY = 86_400  # In seconds.
# A format that shows only a clock may hide a date. No duration is longer than these seconds.
_LONGEST = 3650 * _DAY
_LATEST = 10_000 * 365 * _DAY  # Beyond this, a value is a code for a gap and not a date.
# The origin; the formats of dates, and their unit in seconds; those of times and clocks, and theirs.
_SAS = (
    "1960-01-01",
    r"(NL)?DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]"
    r"|YEAR|QTRR?|MONTH|MONNAME|WEEKDAY|DOWNAME|DAY|JULIAN|([EB]|IS)8601DA",
    _DAY,
    r"DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT(DATE|MONYY|WKDATX|YEAR)|([EB]|IS)8601D[TNXZ]",
    r"TIME(AMPM)?|TOD|HHMM|MMSS|HOUR|([EB]|IS)8601T[MZ]",
    1,
)
_FORMATS: dict[str, tuple[str, str, float, str, str, float]] = {
    "Stata": ("1960-01-01", r"%-?t?d.*", _DAY, r"%-?t[cC].*", r"%-?t[cC][Hh][^YyDdN]*", 1e-3),
    "SPSS": ("1582-10-14", r"[AEJS]?DATE|(Q|MO|WK)YR", 1, "DATETIME|YMDHMS", "[DM]?TIME", 1),
    "SAS": _SAS,
    "SAS transport": _SAS,
}


def as_times(values: Floats, kind: str, written: str) -> Array:
    """Numbers as dates or durations, if that is what their format, such as `DATE9.`, says."""
    origin, dates, date_unit, times, clocks, time_unit = _FORMATS[kind]
    if not re.fullmatch(f"{dates}|{times}|{clocks}", name := written.rstrip("0123456789.")):
        return values
    unit = date_unit if re.fullmatch(dates, name) else time_unit
    counts = np.where(np.abs(values) < _LATEST / unit, values, np.nan).astype(np.float64)
    wholes = np.floor(counts)  # Apart from their fractions, they are multiplied exactly.
    tick = round(unit * 1e6)
    spans = wholes.astype("m8[us]") * tick + np.rint((counts - wholes) * tick).astype("m8[us]")
    if re.fullmatch(clocks, name) and not (np.abs(counts) > _LONGEST / unit).any():
        return spans
    return np.datetime64(origin, "us") + spans
