"""The parts of a formula: `y ~ x | effects | endogenous ~ instruments`."""

import re
from functools import lru_cache
from typing import NamedTuple

from leastwise.support.errors import InputError

# Quoted text and names are taken whole, so that the symbols inside them mean nothing.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|[^\w\s]""")


class Parts(NamedTuple):
    """The text of each part. One that is absent is empty."""

    main: str
    effects: str = ""
    instruments: str = ""


def split_at(symbol: str, text: str) -> list[str]:
    """The pieces of text between the symbols that no bracket or quote encloses."""
    pieces, start, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        if match[0] in "([{":
            depth += 1
        elif match[0] in ")]}":
            depth -= 1
        elif match[0] == symbol and not depth:
            pieces.append(text[start : match.start()].strip())
            start = match.end()
    return [*pieces, text[start:].strip()]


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
