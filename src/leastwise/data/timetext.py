"""Dates and durations as text, which is the same whichever unit counted them."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.ticks import NO_TICKS

# NumPy's units of time from the second down, and how many of them make a day.
TICKS_PER_DAY = {
    unit: 86_400 * 1000**n for n, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
_CLOCK = r"(?P<hours>\d\d?):(?P<minutes>[0-5]\d)(:(?P<seconds>[0-5]\d)(\.(?P<fraction>\d{1,18}))?)?"
# A date or a count of days, a clock, or both. As pandas writes them, -1 days +23:00 is -01:00.
_TIME = re.compile(
    r"((?P<date>\d{4}-\d\d-\d\d)[T ]?|(?P<minus>-)?((?P<days>\d{1,9}) days? ?(?P<plus>\+)?)?)"
    rf"({_CLOCK})?"
)
_ZONED = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d)([\d:.]*) ?(Z|[-+]\d\d(:?\d\d)?)")
# Periods as pandas, Stata and R write them, by the months in each.
PERIODS = {
    1: re.compile(r"(\d{4})(?:-(?=\d\d)|[Mm])(0?[1-9]|1[0-2])"),
    3: re.compile(r"(\d{4})[- ]?[Qq]([1-4])"),
}


class Duration(str):
    """A label such as `2 days 09:30`, which knows its length so that it can be sorted."""

    days: float
    as_date: str  # How the levels of a model in format 1 spell it.

    @classmethod
    def of(cls, ticks: int, divisor: int) -> Self:
        """The label of so many ticks, of which `divisor` make a day."""
        days, rest = divmod(abs(ticks), divisor)
        clock = _date_label(rest, divisor).partition("T")[2]
        count = f"{days} day{'' if days == 1 else 's'}" if days or not clock else ""
        label = cls(("-" if ticks < 0 else "") + f"{count} {clock}".strip())
        label.days, label.as_date = ticks / divisor, _date_label(ticks, divisor)
        return label


def usual_time(text: str) -> str | None:
    """A time or a duration as `time_labels` writes it. Each writer has its own number of zeros."""
    if zoned := _ZONED.fullmatch(text):
        with suppress(ValueError, OverflowError):
            minute = datetime.fromisoformat(zoned[1] + zoned[3]).astimezone(UTC)
            text = f"{minute:%Y-%m-%dT%H:%M}{zoned[2]}"
    if not (match := _TIME.fullmatch(text)) or not text.strip("-"):
        return None
    part = match.groupdict("0")
    seconds = 3600 * int(part["hours"]) + 60 * int(part["minutes"]) + int(part["seconds"])
    digits = part["fraction"].rstrip("0")
    scale = 1000 ** -(-len(digits) // 3)
    clock, divisor = seconds * scale + int(digits or 0) * scale // 10 ** len(digits), 86_400 * scale
    if clock >= min(divisor, 2**63):
        return None
    if match["date"]:
        return f"{match['date']}T{Duration.of(clock, divisor)}" if clock else match["date"]
    days, sign = int(part["days"]) * divisor, -1 if match["minus"] else 1
    return Duration.of(sign * days + (clock if match["plus"] else sign * clock), divisor)


def usual_start(text: str) -> str | None:
    """The same, except that a period such as `2025Q2` gives its first day, as pandas' periods do."""
    for months, pattern in PERIODS.items():
        if match := pattern.fullmatch(text):
            return f"{match[1]}-{months * (int(match[2]) - 1) + 1:02}-01"
    return usual_time(text)


def time_labels(ticks: Array, divisor: int, is_duration: bool = False) -> Array:
    """Dates as ISO text, or else each as a `Duration`."""
    if is_duration:
        labels = ("NaT" if n == NO_TICKS else Duration.of(n, divisor) for n in ticks.tolist())
        return np.fromiter(labels, object, len(ticks))
    if ticks.dtype == object:  # No one unit holds them all.
        return np.array([_date_label(tick, divisor) for tick in ticks])
    unit = {per_day: unit for unit, per_day in TICKS_PER_DAY.items()}[divisor]
    return np.datetime_as_string(ticks.view(f"M8[{unit}]"), "auto")


def _date_label(tick: int, divisor: int) -> str:
    if tick == NO_TICKS:
        return "NaT"
    coarsest = next(per_day for per_day in TICKS_PER_DAY.values() if tick * per_day % divisor == 0)
    return time_labels(np.array([tick * coarsest // divisor]), coarsest)[0]


def time_texts(times: Array) -> list[str]:
    """NumPy's dates or durations, as `time_labels` writes them."""
    if times.dtype.kind == "M":
        return np.datetime_as_string(times, "auto").tolist()
    times = times + np.timedelta64(0, "s")  # Coarser units become seconds.
    divisor = TICKS_PER_DAY[np.datetime_data(times.dtype)[0]]
    return [*map(str, time_labels(times.view(np.int64), divisor, is_duration=True))]
