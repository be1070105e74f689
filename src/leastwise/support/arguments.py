"""An option of the command line, and ways to turn its text into what the library takes."""

import re
from typing import Any, NamedTuple

# A comma inside brackets belongs to a term's name, as in poly(x, 2).
_COMMA = re.compile(r",(?![^()\[\]]*[)\]])")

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
    """A whole number, a number, or else a column's name."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def split_list(text: str) -> list[str]:
    """The items between commas."""
    return _COMMA.split(text)


def values(text: str) -> Values:
    """`2`, `1,10,100`, or `a=1,b=2`."""
    items = split_list(text)
    if all("=" in item for item in items):
        return {
            name.strip(): scalar(value)
            for name, _, value in (item.rpartition("=") for item in items)
        }
    return [*map(scalar, items)] if len(items) > 1 else scalar(text)


def values_or_range(text: str) -> Values:
    """`values`, or `1-20`."""
    if span := re.fullmatch(r"(\d{1,6})-(\d{1,6})", text):
        return list(range(int(span[1]), int(span[2]) + 1))
    return values(text)
