"""The option `window`: what it may be, and the rows that it gives to each row's fit."""

import datetime
import math
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Annotated, Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leastwise.data.grouped import HeldGroups, blocks_of
from leastwise.data.keys import Keys
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.dealing import dealt
from leastwise.kernels.jit import inline, kernel
from leastwise.rows.block import Block, Source
from leastwise.rows.clock import is_dated, time_kind
from leastwise.rows.fields import Count, Magnitude, one_of
from leastwise.rows.gathered import Gathered, gather, order_of
from leastwise.support.errors import InputError, counted

_DURATION = re.compile(r"\s*(\d+\.?\d*)\s*([a-z]+)\s*")
_DAYS = {"ns": 1e-9 / 86400, "us": 1e-6 / 86400, "ms": 1e-3 / 86400, "s": 1 / 86400}
_DAYS |= {"min": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_SPELT = {"second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w", "month": "mo"}
_SPELT |= {"quarter": "q", "year": "y", "unit": "unit"}
_MOST_MONTHS = 12 * 10_000
_FORMS = (
    "Give a count of rows, 'expanding', or with `time` a duration such as '90d' (in ns, us, ms, s, "
    "min, h, d, w, mo, q or y), or '5 units' if the times are numbers."
)
_NO_TIMES = np.empty(0)


class Window(NamedTuple):
    """How far back a window reaches. `least` is the option `min_rows`."""

    unit: Annotated[str, one_of(("rows", "days", "months", "units", "expanding"))]
    length: Magnitude
    least: Count | None
    text: str

    @property
    def is_duration(self) -> bool:
        return self.unit not in ("rows", "expanding")


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and value is not True and 0 < int(value) < 2**53


def _reach(window: Any) -> tuple[str, float]:
    if isinstance(window, np.timedelta64) and np.datetime_data(window.dtype)[0] in ("M", "Y"):
        return "months", min(window / np.timedelta64(1, "M"), _MOST_MONTHS)
    if isinstance(window, datetime.timedelta | np.timedelta64):
        return "days", pd.Timedelta(window) / pd.Timedelta(days=1)
    if _is_count(window):
        return "rows", int(window)
    if isinstance(window, str) and window == "expanding":
        return window, math.inf
    # To pandas "MS" is the start of a month, so it must not pass for milliseconds.
    spelt = isinstance(window, str) and "MS" not in window
    if spelt and (match := _DURATION.fullmatch(window.lower())):
        number, unit = float(match[1]), _SPELT.get(match[2].removesuffix("s"), match[2])
        if unit in _MONTHS and (months := number * _MONTHS[unit]).is_integer():
            return "months", min(months, _MOST_MONTHS)
        if unit in _DAYS or unit == "unit":
            return ("days", number * _DAYS[unit]) if unit in _DAYS else ("units", number)
    return "", 0


def window_of(window: Any, min_rows: Any, timed: bool) -> Window | None:
    """The options, checked."""
    if window is None:
        if min_rows is not None:
            raise InputError("`min_rows` applies only to a `window`. Give one, or leave it out.")
        return None
    unit, length = _reach(window)
    if not length > 0:
        raise InputError(f"window={window!r} cannot be used. {_FORMS}")
    if min_rows is not None and not _is_count(min_rows):
        raise InputError(f"min_rows={min_rows!r} is not a count. Give a whole number, one or more.")
    if min_rows is not None and unit == "rows" and min_rows > length:
        raise InputError(
            f"min_rows={min_rows} is more than the window's {length} rows. Give fewer."
        )
    text = counted(length, "row") if unit == "rows" else str(window)
    found = Window(unit, float(length), min_rows and int(min_rows), text)
    if found.is_duration and not timed:
        raise InputError(f"window={window!r} is a duration, so it needs `time`. Give that column.")
    return found


def times_of(rows: Block | Gathered) -> Array:
    """Each row's instant, or none if there is no `time`."""
    return rows.groupings.get(time_kind(rows.groupings), _NO_TIMES)


class Series(NamedTuple):
    """Rows sorted by group and time. Input row i is the `seats[i]`th, unless that is -1."""

    rows: Gathered
    seats: Array
    groups: Keys | None


def _is_sorted(times: Array, starts: Array) -> bool:
    return bool(np.isin(1 + np.flatnonzero(times[1:] < times[:-1]), starts).all())


def series_of(source: Source, names: Sequence[str]) -> Series:
    """All the rows of a source, within the groups of `by` if that has any `names`."""
    held = HeldGroups(source, names) if names else None
    blocks = held.blocks if held else blocks_of(source)
    count, times = sum(block.rows for block in blocks), np.concatenate([*map(times_of, blocks)])
    if not names and not len(times):
        seats = np.arange(count)
        return Series(gather(blocks, seats, np.array([0, count])), seats, None)
    groups, places = None, np.zeros(count, np.int64)
    if held:
        groups, places = held.keys, held.places()
    places[np.flatnonzero(np.isnan(times))] = -1
    seats, starts = dealt(places, len(groups) if groups else 1)
    if not starts[-1]:
        raise InputError(
            "`time` is missing in every row, so there are no windows. Check that column."
        )
    if len(times) and not _is_sorted(times[order_of(seats, starts[-1])], starts):
        order = np.argsort(times, kind="stable")
        seats[order] = dealt(places[order], len(starts) - 1)[0]
    return Series(gather(blocks, seats, starts), seats, groups)


def require_suitable_times(window: Window, rows: Gathered) -> None:
    """Refuse a duration that the times are not measured in."""
    if window.is_duration and (window.unit == "units") == is_dated(rows.groupings):
        held, form = ("dates", "'90d'") if window.unit == "units" else ("numbers", "'90 units'")
        raise InputError(
            f"window={window.text!r} does not suit `time`, which holds {held}. Write it as {form}."
        )
    if window.unit == "months" and time_kind(rows.groupings) == "durations":
        raise InputError(
            f"window={window.text!r} needs a calendar, and `time` holds durations. Write it in days."
        )


@kernel
def _count_back(groups: Array, length: int, starts: Array, stops: Array) -> None:
    for group in range(groups.shape[0] - 1):
        first = groups[group]
        for i in range(first, groups[group + 1]):
            starts[i], stops[i] = max(first, i + 1 - length), i + 1


@inline
def _is_within(high: Floats, low: Floats, earlier: int, i: int, reach: float) -> bool:
    """Whether a row is less than `reach` before row i. One that is a whole reach before it is not,
    whichever way the two were rounded."""
    limit = reach * (1 - 4 * EPSILON) - abs(high[i]) * (EPSILON * 2.0**-22)
    gap = (high[i] - high[earlier]) + (low[i] - low[earlier])
    return gap < limit or gap == 0


@kernel
def _find_ends(
    groups: Array, high: Floats, low: Floats, reach: Floats, starts: Array, stops: Array
) -> None:
    """A window holds the times after t - reach and up to t, all the rows at t among them."""
    for group in range(groups.shape[0] - 1):
        start = stop = groups[group]
        for i in range(groups[group], groups[group + 1]):
            while stop < groups[group + 1] and high[stop] == high[i] and low[stop] == low[i]:
                stop += 1
            # A month before both 30 and 31 March is 28 February, so a start can go back.
            while start > groups[group] and _is_within(high, low, start - 1, i, reach[i]):
                start -= 1
            while not _is_within(high, low, start, i, reach[i]):
                start += 1
            starts[i], stops[i] = start, stop


def _reaches(window: Window, times: Array) -> Floats:
    """How far back each row's window goes. Months differ in length."""
    if window.unit == "units":  # 0.3 - 0.1 is a hair under 0.2.
        slack = 2 * EPSILON * np.abs(times.real) * (times.real != np.floor(times.real))
        return window.length - slack
    if window.unit != "months":
        return np.full(len(times), window.length)
    days, places = np.unique(np.floor(times.real).astype("M8[D]"), return_inverse=True)
    earlier = pd.DatetimeIndex(days) - pd.DateOffset(months=int(window.length))
    return (days - earlier.to_numpy("M8[D]")).astype(np.float64)[places]


def ends_of(window: Window, rows: Gathered) -> tuple[Array, Array]:
    """The first row of the window that ends at each row, and the row after its last."""
    times, (starts, stops) = times_of(rows), np.empty((2, rows.rows), np.int64)
    if window.unit == "rows" or not len(times):
        _count_back(rows.starts, int(min(window.length, rows.rows)), starts, stops)
        return starts, stops
    high, low = (np.array(part, np.float64) for part in (times.real, times.imag))
    _find_ends(rows.starts, high, low, _reaches(window, times), starts, stops)
    return starts, stops
