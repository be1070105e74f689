"""What the package raises and warns with, and the phrases its messages share."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The data or options cannot be used. The message gives the cause, the place and the fix."""


class FitWarning(UserWarning):
    """A fit was made, but something about it should be looked at. Also listed in `Fit.notes`."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, and a count of the rest."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: float, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def suggestion(name: object, known: Iterable[object], most: int = 8) -> str:
    """A sentence that offers the nearest known name or, if none is near, the choices."""
    known = list(known)
    folded = {str(option).casefold().strip(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold().strip(), folded, n=1)
    return (
        f"Did you mean {folded[nearest[0]]!r}?"
        if nearest
        else f"Choose from {listing(known, most)}."
    )


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value of `option` that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option}={value!r} is not known. Choose from {listing(choices)}.")
