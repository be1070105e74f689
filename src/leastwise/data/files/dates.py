"""Dates and times written as text."""

import re

import numpy as np
import polars as pl

from leastwise.data.columns import Column
from leastwise.data.files.dialect import CellError
from leastwise.data.files.looks import MONTH
from leastwise.kernels.ticks import NO_TICKS

_RUN_TOGETHER = rf"[0-9]{{2}}{MONTH}[0-9]{{4}}"  # As Stata and SAS write 01jan2020.
_DAYS = (
    _RUN_TOGETHER,
    rf"[0-9]{{1,4}}[-/.]([0-9]{{1,2}}|{MONTH})[-/.][0-9]{{1,4}}",
    rf"[0-9]{{1,2}} {MONTH} ([0-9]{{2}}){{1,2}}",
    rf"{MONTH}\.? [0-9]{{1,2}},? ([0-9]{{2}}){{1,2}}",
)
DATE = rf"^({'|'.join(_DAYS)})([T ][0-9]{{1,2}}:.*)?$"
TIME = r"^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?$|^[0-9]{3,6}:[0-5][0-9]:00$"
ELAPSED = r"^[0-9]{1,6}(:[0-5][0-9]){2}(\.[0-9]+)?$"  # A few of these may be ratios, as 100:50:50.
_HOURS = r"^([0-9]{1,6})(:[0-9]{2}:)"  # With no seconds, 45:30 may be minutes, and is refused.
_WHOLE_DAYS = r"^(-?[0-9]{1,7}) days( \+?|$)"
DURATION = r"^-?[0-9]{1,7} days \+?[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?$"  # As pandas writes one.
_MONTH_IN_FULL = (
    r"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b"
)
_CLOCKS = (
    "",
    " %H:%M:%S%.f",
    "T%H:%M:%S%.f",
    " %H:%M",
    "T%H:%M",
    "T%H:%M:%S%.f%#z",
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f %#z",
    "T%H:%M%#z",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
)
_PAST_MICROSECONDS = r":[0-9]{2}\.[0-9]{6}([0-9]{1,3})"
_MICROSECONDS_PER_DAY = 86_400 * 10**6
_YEAR_100 = int(np.datetime64("0100", "us").view(np.int64))
_CENTURY = re.compile(r"([0-9]{2})%y")
# Programs agree on the century of other two-digit years. Excel reads 30 as 1930, and Polars 69 as 2069.
_DISPUTED_YEARS = 2030, 2069


def parsed(values: pl.Series, day: str) -> pl.Series:
    """Dates in the format `day`, each with or without a time, to the microsecond."""
    day = _CENTURY.sub("%y", day)
    if re.search("%[bB]", day):  # "May" does not show whether the other months are written in full.
        day, values = day.replace("%B", "%b"), values.str.replace(_MONTH_IN_FULL, "${1}")
        if day.startswith("%b "):
            day, values = day.replace("%d,", "%d"), values.str.replace(r"\.? ([0-9]+),?", " ${1}")
    result = pl.repeat(None, len(values), dtype=pl.Datetime("us"), eager=True)
    for clock in [""] if re.search("%[HIT]", day) else _CLOCKS:
        if result.count() < values.count():
            found = values.str.to_datetime(day + clock, time_unit="us", strict=False)
            result = result.fill_null(found.dt.replace_time_zone(None))
    return result


def durations(values: pl.Series) -> pl.Series:
    """Clocks, which may pass 24 hours or follow a count of days, as times from the start of 1970."""
    days = values.str.extract(_WHOLE_DAYS).cast(pl.Int64).fill_null(0)
    clocks = values.str.replace(_WHOLE_DAYS, "")
    hours = clocks.str.extract(f"{_HOURS}[0-9.]+$").cast(pl.Int64).fill_null(0)
    clocks = clocks.str.replace(f"{_HOURS}([0-9.]+)$", "00${2}${3}")
    times = parsed(("1970-01-01 " + clocks).str.strip_chars_end(), "%Y-%m-%d")
    return times + ((24 * days + hours) * (_MICROSECONDS_PER_DAY // 24)).cast(pl.Duration("us"))


def date_format(name: str, text: pl.Series, values: pl.Series) -> str:
    """The format of a column that is mostly dates."""
    first = values.filter(values.str.contains(DATE))[0]
    if re.match(_RUN_TOGETHER, first):
        return "%d%b%Y"
    parts, mark = re.split(r"[-/. ,]+|(?<=\d)T", first)[:3], re.findall(r"[-/. ]", first)[0]
    year = "%Y" if len(parts[2]) >= 4 else "%y"
    month = "%B" if len(parts[1]) > 3 else "%b"
    if parts[0].isalpha():
        return f"%B %d, {year}"
    if len(parts[0]) == 4:
        return mark.join(("%Y", month if parts[1].isalpha() else "%m", "%d"))
    if parts[1].isalpha():
        return mark.join(("%d", month, year))
    formats = [mark.join(order) for order in (("%d", "%m", year), ("%m", "%d", year))]
    counts = [parsed(values, day).count() for day in formats]
    if counts[0] == counts[1] or year == "%y":
        raise CellError(
            text.str.contains(first, literal=True).arg_max() or 0,
            f"{name!r} is {first!r}, and the order of its day, month and year is ambiguous",
            f"Give dates={formats[0]!r} or {formats[1]!r} (--dates).",
        )
    return formats[counts.index(max(counts))]


def read_dates(name: str, values: pl.Series, day: str) -> pl.Series:
    """Dates as `parsed` gives them, in a century that is stated or leaves no doubt."""
    times = parsed(values, day)
    if stated := _CENTURY.search(day):
        shifts = (int(stated[1]) - times.dt.year() // 100) * 100
        moved = times.dt.offset_by(shifts.cast(pl.String) + "y")
        return moved.set(moved.dt.day() != times.dt.day(), None)  # 1900 had no 29 February.
    day = day.replace("%D", "%m/%d/%y").replace("%F", "%Y-%m-%d")
    if "%y" in day:
        doubtful = times.dt.year().is_between(*_DISPUTED_YEARS)
    elif (times.to_physical() < _YEAR_100).any():
        doubtful = (times.dt.year() < 100) & ~values.str.contains("00[0-9]{2}")
    else:
        return times
    if doubtful.any():
        row = doubtful.arg_max() or 0
        early, late = (re.sub("%[yY]", f"{century}%y", day) for century in (19, 20))
        raise CellError(
            row,
            f"{name!r} is {values[row]!r}, whose century is not known",
            f"Give dates={early!r} or {late!r} (--dates). If the dates span centuries, write the "
            "years in full.",
        )
    return times


def time_column(times: pl.Series, values: pl.Series) -> Column:
    """The times, with the nanoseconds that their text, `values`, has beyond them."""
    ticks = times.to_numpy().view(np.int64)
    if not values.str.contains(_PAST_MICROSECONDS).any():
        return Column("time", (ticks,), _MICROSECONDS_PER_DAY)
    gaps = ticks == NO_TICKS
    ticks = np.where(gaps, 0, ticks)
    if np.abs(ticks).max() >= 2**63 // 1000:  # Nanoseconds fit 64 bits only from 1678 to 2261.
        ticks = ticks.astype(object)
    digits = values.str.extract(_PAST_MICROSECONDS).str.pad_end(3, "0")
    ticks = ticks * 1000 + digits.cast(pl.Int64).fill_null(0).to_numpy()
    ticks[gaps] = int(NO_TICKS)
    return Column("time", (ticks,), _MICROSECONDS_PER_DAY * 1000)
