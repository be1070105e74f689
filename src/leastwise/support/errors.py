"""What the package raises and warns with, and the phrases its messages share."""

import operator
import os
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

# Names this short are a letter away from many that are unrelated: log and lag.
_SHORT_NAME = 3
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_WORD = re.compile(rf"{_NUMBER.pattern}|[^\W\d_]+")


class InputError(ValueError):
    """The data or options cannot be used. The message gives the cause, the place and the fix."""


class FitWarning(UserWarning):
    """A fit was made, but something about it should be looked at. Also listed in `Fit.notes`."""


def warn(text: str) -> None:
    """Issue a `FitWarning` at the user's own line, however deep in the package it arose."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    warnings.warn(text, FitWarning, skip_file_prefixes=(package,))


class Note(NamedTuple):
    """Something a fit has to say about itself, and whether it also warns."""

    text: str
    warns: bool = False


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, and a count of the rest."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: float, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def _is_slip(typed: str, meant: str) -> bool:
    """Whether one letter was left out, added, changed, or swapped with the next."""
    if _NUMBER.findall(typed) != _NUMBER.findall(meant):  # x3 is not a slip for x2.
        return False
    length = max(len(typed), len(meant))
    while typed and meant and typed[0] == meant[0]:
        typed, meant = typed[1:], meant[1:]
    while typed and meant and typed[-1] == meant[-1]:
        typed, meant = typed[:-1], meant[:-1]
    if len(typed) == len(meant) == 1:
        return length > _SHORT_NAME
    swapped = len(typed) == 2 and typed == meant[::-1]
    return length >= _SHORT_NAME and (swapped or len(typed + meant) == 1)


def _is_part(typed: str, meant: str) -> bool:
    """Whether the words typed are among the others, as `price` is in `log(price)`."""
    return len(typed) >= _SHORT_NAME and f" {typed} " in f" {meant} "


def _words(name: object) -> str:
    return " ".join(_WORD.findall(str(name).casefold()))


def suggestion(name: object, known: Iterable[object], most: int = 8) -> str:
    """A sentence that offers the one known name that was probably meant, or else the choices."""
    words, typed = {option: _words(option) for option in known}, _words(name)
    for resembles in (operator.eq, _is_slip, _is_part):
        near = [option for option, meant in words.items() if typed and resembles(typed, meant)]
        if len(near) == 1:
            return f"Did you mean {near[0]!r}?"
        if near:
            return f"Did you mean one of {listing(near, most)}?"
    return f"Choose from {listing(words, most)}."


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value of `option` that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option}={value!r} is not known. Choose from {listing(choices)}.")
