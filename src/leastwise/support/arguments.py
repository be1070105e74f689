"""An option of the command line, and ways to turn its text into what the library takes."""

import re
from typing import Any, NamedTuple

from leastwise.support.brackets import split_at
from leastwise.support.errors import InputError

MOST_GROUPINGS = 4  # Of clusters. Each doubles the work.

type Scalar = int | float | str
type Values = Scalar | list[Scalar] | dict[str, Scalar]


class Option(NamedTuple):
    """`--name`. Its `kind` is a type, or a function that parses its text. A bool is a flag."""

    name: str
    help: str
    metavar: str = ""
    kind: Any = str
    short: str = ""


def scalar(text: str) -> Scalar:
    """A whole number, a number, or else a column's name or a term."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def groupings(text: str) -> str | list[str]:
    """`firm`, or `firm,year`."""
    names = split_at(",", text)
    if not all(names) or len(set(names)) < len(names) or len(names) > MOST_GROUPINGS:
        raise InputError(
            f"The grouping {text!r} cannot be used. Give up to {MOST_GROUPINGS} different columns, "
            "with commas between them."
        )
    return names if len(names) > 1 else names[0]


def values(text: str) -> Values:
    """`2`, `1,10,100`, or `a=1,b=2`."""
    items = split_at(",", text)
    pairs = [split_at("=", item) for item in items]
    if all(len(pair) > 1 for pair in pairs):
        return {"=".join(name): scalar(value) for *name, value in pairs}
    return [*map(scalar, items)] if len(items) > 1 else scalar(text)


def values_or_range(text: str) -> Values:
    """`values`, or `1-20`."""
    if span := re.fullmatch(r"(\d{1,6})-(\d{1,6})", text):
        return list(range(int(span[1]), int(span[2]) + 1))
    return values(text)


def _ends(text: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise InputError(
            f"--bounds has {text!r}, which is not LOW:HIGH. Give 0: for slopes that are not "
            "negative, or name the terms, as in x=0:1,z=:5."
        ) from None
    return low, high


def ranges(text: str) -> Any:
    """`0:`, or `x=0:1,z=:5`."""
    pairs = [split_at("=", item) for item in split_at(",", text)]
    if all(len(pair) > 1 for pair in pairs):
        return {"=".join(name): _ends(ends) for *name, ends in pairs}
    return _ends(text)
