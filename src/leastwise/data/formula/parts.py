"""The parts of a formula: `y ~ x | effects | endogenous ~ instruments`."""

from functools import lru_cache
from typing import NamedTuple

from leastwise.support.brackets import split_at
from leastwise.support.errors import InputError


class Parts(NamedTuple):
    """The text of each part. One that is absent is empty."""

    main: str
    effects: str = ""
    instruments: str = ""


@lru_cache(maxsize=128)
def parts_of(text: str) -> Parts:
    """A formula cut at each `|` outside brackets. Inside them, `|` means "or"."""
    if "|" not in text:
        return Parts(text)
    main, *later = pieces = split_at("|", text)
    instruments = later.pop() if later and len(split_at("~", later[-1])) > 1 else ""
    if not all(pieces) or len(later) > 1 or any(len(split_at("~", p)) > 1 for p in later):
        raise InputError(
            f"The parts of the formula {text!r} cannot be told apart. Write 'y ~ x | firm + year' "
            "for fixed effects, 'y ~ x | firm | price ~ tax' for instruments, or I(a | b) for 'or'."
        )
    effects = "".join(later)
    return Parts(main, "" if effects == "0" else effects, instruments)  # lfe writes 0 for none.
