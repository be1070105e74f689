"""Fixed effects as per-row options: from the part after `|`, or from `absorb`.

The option "absorb[n]name" is column n of the effect with that name, and "slope[n]name" is a column
in which each of its levels has a slope.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.formula.syntax import Aliases
from leastwise.data.rowoptions import Options, groupings_in, is_effect
from leastwise.data.series import series_name
from leastwise.data.terms import factors_of
from leastwise.support.brackets import split_at
from leastwise.support.errors import InputError

# A longer list of text is a label for each row.
_MOST_EFFECTS = 32
_WITH_SLOPES = re.compile(r"((?:`[^`]*`|\([^()]*\)|[^`\[(])+)\[(.*)\]", re.DOTALL)
_HOW = "Write effects as 'firm + state:year + worker[trend]'."


class Effect(NamedTuple):
    """The options that hold one effect's labels, and those that hold its slopes' columns."""

    name: str
    factors: tuple[str, ...]
    slopes: tuple[str, ...]


def effects_in(options: Options) -> list[Effect]:
    """The effects among some options, in the order that they were given."""
    found: dict[str, tuple[list[str], list[str]]] = {}
    for option in filter(is_effect, options):
        factors, slopes = found.setdefault(option.partition("]")[2], ([], []))
        (factors if option.startswith("absorb") else slopes).append(option)
    return [Effect(name, tuple(own[0]), tuple(own[1])) for name, own in found.items()]


def _column(text: str, term: str) -> str:
    """What an option takes for one column of a term: a name without its quotes, or an expression."""
    outer = re.sub(r"\(.*\)", "()", Aliases().hide(text))
    if not text or text[0].isdigit() or re.search(r"[-*/#\[]|^\(", outer):
        raise InputError(
            f"The fixed effect {term!r} cannot be read. {_HOW} Put any arithmetic inside I(...)."
        )
    node, *_ = factors_of(text)
    return node.value if node.operation == "column" else text


def _split(symbols: str, text: str) -> list[str]:
    """The pieces of text between either of two symbols."""
    return [piece for part in split_at(symbols[0], text) for piece in split_at(symbols[1], part)]


def _options_of(terms: list[str]) -> dict[str, str]:
    slopes: dict[tuple[str, ...], list[str]] = {}
    for term in terms:
        labels, inside = match.groups() if (match := _WITH_SLOPES.fullmatch(term)) else (term, None)
        # fixest writes an interaction as state^year.
        factors = tuple(dict.fromkeys(_column(text, term) for text in _split(":^", labels)))
        factors = next((known for known in slopes if set(known) == set(factors)), factors)
        own = slopes.setdefault(factors, [])
        own += [] if inside is None else [_column(text, term) for text in _split(",+", inside)]
    return {
        f"{family}[{n}]{':'.join(factors)}": text
        for factors, own in slopes.items()
        for family, texts in (("absorb", factors), ("slope", dict.fromkeys(own)))
        for n, text in enumerate(texts)
    }


def _names(vectors: list[Any]) -> Iterator[str]:
    given = [series_name(values) for values in vectors]
    for place, name in enumerate(given):
        yield name if name and given.count(name) == 1 else f"effect{place}"


def effect_options(written: str, absorb: Any, by_formula: bool) -> dict[str, Any]:
    """The options for the effects that are `written` after a formula's bar, or are in `absorb`."""
    if written and absorb is not None:
        raise InputError("The formula has fixed effects, and `absorb` has more. Give all in one.")
    if written or isinstance(absorb, str):
        return _options_of(split_at("+", written or absorb))
    if isinstance(absorb, list | tuple) and not absorb:
        return {}
    vectors = groupings_in(absorb, "absorb", _MOST_EFFECTS)
    if all(isinstance(item, str) for item in vectors):
        if by_formula:
            return _options_of([term for text in vectors for term in split_at("+", text)])
        vectors = [vectors]
    if any(np.isscalar(values) for values in vectors):
        raise InputError("`absorb` takes a label for each row, a list of such vectors, or names.")
    return {f"absorb[0]{name}": v for name, v in zip(_names(vectors), vectors, strict=True)}
