"""Finding a term by its name, however the user spaces or quotes it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

# A colon inside brackets is part of a level or a call, and no interaction.
_INTERACTION = re.compile(r":(?![^()\[\]]*[)\]])")


def squeezed(name: str) -> str:
    """A term's name as it is compared: spacing, quoting and the sign for a power do not matter."""
    return re.sub(r"[\s`]", "", name).replace("^", "**").replace('"', "'")


def factors_in(name: str) -> list[str]:
    """The parts of an interaction's name."""
    return _INTERACTION.split(name)


def unordered(name: str) -> list[str]:
    """A name as it is compared where the order of an interaction's parts does not matter either."""
    return sorted(factors_in(squeezed(name)))


def spelt_alike(each: Iterable[Sequence[str]]) -> Iterator[list[str]]:
    """Lists of names, in which each interaction has its parts in the order that came first."""
    first: dict[frozenset[str], str] = {}
    for names in each:
        own, earlier = set(names), [first.setdefault(frozenset(factors_in(n)), n) for n in names]
        yield [name if met in own else met for name, met in zip(names, earlier, strict=True)]


def find_name[Value](name: object, known: Mapping[str, Value]) -> Value | None:
    """What `known` holds under this name, or under another spelling of it."""
    if isinstance(name, str) and name in known:
        return known[name]
    wanted = unordered(str(name))
    return next((value for other, value in known.items() if unordered(other) == wanted), None)


def flat_names(columns: Sequence[Sequence[str]], wanted: Sequence[str]) -> list[str]:
    """One name for each column of a header with several levels: that of a level where no other column
    has it, or else those of all its levels, joined by underscores. One that is `wanted` comes first."""
    uses, sought, names = [*map(Counter, zip(*columns, strict=True))], set(wanted), []
    for levels in columns:
        choices = [
            name for name, count in zip(levels, uses, strict=True) if name and count[name] == 1
        ]
        choices.append("_".join(filter(None, levels)))
        names.append(next((name for name in choices if name in sought), choices[0]))
    return names
