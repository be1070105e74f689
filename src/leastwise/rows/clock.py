"""Times as whole steps: how long a step is, and which times are neighbours.

An *instant* is a number, or a date in days. Where float64 would round some, as it does nanoseconds,
they are complex, with what was rounded off as the imaginary part. NumPy sorts those rightly.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Block
from leastwise.rows.fields import Finite, Positive, must
from leastwise.support.errors import counted

_MONTH = 365.2425 / 12
# How many days a date may lie from its step. Months differ in length, and may end on a weekend.
_MONTH_SLACK = 7.0
# The same as a share of a step, for clocks that change in summer, and for years written as 2020.083.
_SLACK = 0.1
# Two weeks without a weekend are no accident.
_LEAST_WEEKDAYS = 10
_LONGEST = 2.0**53
_UNITS = {"day": 1.0, "hour": 1 / 24, "minute": 1 / 1440}


class Clock(NamedTuple):
    """Step k is within `slack` of origin + k·step. If there is a `weekday`, it is the origin's, from 0
    for the first of a week's five working days, and only those days count."""

    origin: Finite
    remainder: Finite
    step: Positive
    slack: Finite
    dated: bool
    weekday: Annotated[int, must(range(5).__contains__, "is not from 0 to 4")] | None = None

    def steps(self, instants: Array) -> Floats:
        """The number of each instant's step, or NaN if it lies between steps."""
        elapsed = _since(instants, complex(self.origin, self.remainder))
        steps = np.rint(elapsed / self.step)
        on_step = (np.abs(elapsed - steps * self.step) <= self.slack) & (np.abs(steps) < _LONGEST)
        if self.weekday is not None:
            weeks, days = np.divmod(steps + self.weekday, 7)
            steps, on_step = 5 * weeks + days - self.weekday, on_step & (days < 5)
        return np.where(on_step, steps, np.nan)

    def __str__(self) -> str:
        """One step, in words."""
        if not self.dated:
            return f"{self.step:.6g}"
        if self.weekday is not None:
            return "1 working day"
        for unit, days in ({"year": 12 * _MONTH, "month": _MONTH} | _UNITS).items():
            if (count := round(self.step / days)) and abs(self.step / days / count - 1) < 1e-6:
                return counted(count, unit)
        return f"{self.step * 86_400:.6g} s"


def _since(instants: Array, origin: complex) -> Floats:
    return (instants.real - origin.real) + (instants.imag - origin.imag)


def _smallest_interval(elapsed: Floats) -> float:
    """The least time between neighbours, averaged over the whole span to be rid of their rounding."""
    intervals = np.diff(elapsed)
    rough = intervals[intervals < 1.5 * intervals.min()].mean()
    return float(elapsed[-1] / np.rint(intervals / rough).sum())


def _weekday(days: Array) -> int | None:
    """The first day's place in the working week, if the same two days of each week are absent."""
    seen = np.bincount(days % 7, minlength=7) > 0
    if len(days) >= _LEAST_WEEKDAYS:
        for weekday in range(5):
            if np.roll(seen, weekday).tolist() == [True] * 5 + [False] * 2:
                return weekday
    return None


def clock_of(instants: Array, dated: bool) -> Clock | None:
    """The clock with the longest step that has each of some distinct, sorted instants on a step of
    its own. None if they are irregular."""
    first = complex(instants[0] if len(instants) else 0)
    if len(instants) < 2:
        return Clock(first.real, first.imag, 1.0, 0.0, dated)
    smallest = _smallest_interval(_since(instants, first))
    by_interval = smallest, _SLACK * smallest
    calendar = [(_MONTH, _MONTH_SLACK), (1.0, _SLACK), by_interval, (1 / 86_400, _SLACK / 86_400)]
    for unit, slack in calendar if dated else [(1.0, 0.0), by_interval]:
        clock = Clock(first.real, first.imag, unit, slack, dated)
        steps = clock.steps(instants)
        if (np.diff(steps) > 0).all():
            whole = steps.astype(np.int64)
            step = unit * int(np.gcd.reduce(whole))
            return clock._replace(
                step=step, weekday=_weekday(whole) if dated and step == 1 else None
            )
    return None


def time_kind(groupings: Mapping[str, Array]) -> str:
    """The name that the instants have among some groupings, which says what they were: "dates",
    "durations", or "time" for numbers."""
    if "dates" in groupings:
        return "dates"
    return "durations" if "durations" in groupings else "time"


def is_dated(groupings: Mapping[str, Array]) -> bool:
    """Whether the instants count days."""
    return time_kind(groupings) != "time"


def instants_in(block: Block) -> Array | None:
    """The time of each row, if the fit has one."""
    return block.groupings.get(time_kind(block.groupings))
