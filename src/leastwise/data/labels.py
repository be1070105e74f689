"""Labels that are numbers written as text: their order, and which level each one means.

`1.1` and `1.10` may be two versions, so text equals only the same text. A number has no spelling,
and equals any text with its value.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from leastwise.data.columns import Level
from leastwise.data.timetext import Duration, usual_start, usual_time
from leastwise.kernels.arrays import Floats

NUMERAL = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# Also with a decimal comma, unless that could mark thousands.
NUMBER_LABEL = re.compile(
    r"[-+]?(?:[0-9]{1,30}(\.[0-9]+|,[0-9]{1,2}|,[0-9]{4,})?|0(,[0-9]{3}))([eE][-+]?[0-9]+)?"
)
PAIR_MARK = "\x1f"  # What stands between the parts of a label of `a:b`.
_AMOUNT = re.compile(r"\s*[-+]?[0-9]+(?:[.,][0-9]+)*\s*([^\W\d]*|%)\s*")
_MULTIPLES = {"k", "K", "M", "bn"}
_LONGEST_INTEGER = len(str(-(2**63)))
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_FINEST_FRACTION = 1 / 64  # A multiple of this may have been typed, and not rounded to a float32.


class Numeral(str):
    """A label from a text file, which cannot say whether `10` is a number or a word."""

    __slots__ = ()


class ValueLabel(str):
    """A label of Stata, SPSS or SAS in new rows. It also matches its code, if that was fitted."""

    code: Level

    @classmethod
    def of(cls, text: str, code: Level) -> Self:
        label = cls(text)
        label.code = code
        return label


def integer_of(text: str) -> int | None:
    """The 64-bit integer that is written so, if there is one."""
    if len(text) <= _LONGEST_INTEGER and text.removeprefix("-").isdecimal():
        value = int(text)
        if abs(value) < 2**63 and str(value) == text:
            return value
    return None


def value_of(label: Level) -> Level:
    """The number that a label spells, or else the label."""
    if not isinstance(label, str) or not (match := NUMBER_LABEL.fullmatch(label)):
        return label
    return float(label.replace(",", ".")) if any(match.groups()) else int(label)


def as_stored(value: Any) -> Any:
    """The float32 that a text file writes as this float, such as 0.10000000149 for 0.1. Anything
    else is left as it is."""
    if not isinstance(value, float) or abs(value) > _LARGEST_FLOAT32:
        return value
    single = np.float32(value)
    return float(single) if float(str(single)) == value else value


def twins(values: Floats) -> dict[float, float]:
    """The values that are float32s of others, as where files of both types were joined. Each gives
    its decimal."""
    values = values[np.abs(values) < _LARGEST_FLOAT32]
    singles = values.astype(np.float32)
    paired = (singles != values) & (singles % _FINEST_FRACTION > 0) & np.isin(singles, values)
    return {stored: own for own in values[paired].tolist() if (stored := as_stored(own)) != own}


def _other_forms(text: str) -> tuple[Level, ...]:
    """Other spellings of a label. A whole number gains or loses `.0` with the dtype that wrote it."""
    if isinstance(text, Duration):
        return (text.as_date,)
    codes = (text.code, str(text.code)) if isinstance(text, ValueLabel) else ()
    if not NUMBER_LABEL.fullmatch(text):
        return *codes, text.replace(",", ".")
    value = value_of(text)
    pointed = str(value) if "e-" in text else text.replace(",", ".")
    texts = pointed, pointed.removesuffix(".0"), f"{pointed}.0"
    return value, *texts, *(own.replace(".", ",") for own in texts), as_stored(value), *codes


def _lengths(labels: Sequence[Level]) -> list[float]:
    """Each label in days, if they all spell durations such as `10 days` or `9:30`."""
    lengths = []
    for text in map(str, labels):
        if not isinstance(time := usual_time(text), Duration):
            return []
        lengths.append(time.days)
    return lengths


def in_natural_order(labels: Sequence[Level]) -> list[Level]:
    """Numbers, numerals and durations by their values, and then text."""
    if lengths := _lengths(labels):
        return [label for _, label in sorted(zip(lengths, map(str, labels), strict=True))]
    if {*map(type, labels)} in ({int}, {str}):
        return sorted(labels)

    def key(label: Level) -> tuple[bool, Level, str]:
        value = value_of(label) if isinstance(label, Numeral) else label
        return isinstance(value, str), value, str(label)

    return [str(v) if isinstance(v, str) else v for v in sorted(labels, key=key)]


def level_finder(levels: Sequence[Level]) -> Callable[[Level], int | None]:
    """A function that gives a label's place among the levels, if it has one."""
    places: dict[Level, int] = {str(level): place for place, level in enumerate(levels)}
    places |= {level: place for place, level in enumerate(levels)}
    spelt: dict[Level, list[int]] = {}
    times: dict[str | None, int] = {}

    def find(label: Level) -> int | None:
        if (place := places.get(label, places.get(str(label)))) is not None:
            return place
        if isinstance(label, str):
            if (time := usual_start(label)) is not None:
                if not times:
                    times.update((usual_start(str(own)), n) for n, own in enumerate(levels))
                if time in times:
                    return times[time]
            return next((places[form] for form in _other_forms(label) if form in places), None)
        # A level that is a float stands for every number that rounds to it. A model in format 1
        # may have a stored decimal's level a step away, as 0.7000000000000001.
        steps = (math.nextafter(label, end) for end in (-math.inf, math.inf) if label % 1)
        for rounded in (float(label), as_stored(label), *steps):
            if (place := places.get(rounded)) is not None and isinstance(levels[place], float):
                return place
        if not spelt:
            for place, value in enumerate(map(value_of, levels)):
                for form in {value, as_stored(value)}:
                    spelt.setdefault(form, []).append(place)
        matches = spelt.get(label, [])
        return matches[0] if len(matches) == 1 else None

    return find


def lookalikes(levels: Sequence[Level]) -> list[str]:
    """The words that differ from another only in case, width, spaces around them or a full stop."""
    spellings: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str) and len(level) > 1:  # Single letters are codes.
            plain = unicodedata.normalize("NFKC", level).casefold().strip().removesuffix(".")
            spellings.setdefault(plain, []).append(level)
    return [level for alike in spellings.values() if len(alike) > 1 for level in alike]


def are_amounts(labels: Sequence[Level]) -> bool:
    """Whether labels are quantities, as in `500, 1K, 2M` or `0, 5kg, 10kg`, and not codes like `2b`."""
    units: Counter[str] = Counter()
    for label in labels:
        if not (match := _AMOUNT.fullmatch(str(label))):
            return False
        units[match[1]] += 1
    bare = units.pop("", 0)
    if units.keys() & _MULTIPLES:
        return units.keys() <= {*_MULTIPLES, "B"}
    return bool(bare) and len(units) == 1
