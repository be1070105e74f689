"""Finding a term by its name, however the user spaces or quotes it."""

import re
from collections.abc import Mapping, Sequence


def squeezed(name: str) -> str:
    """A term's name as it is compared: spacing, quoting and the sign for a power do not matter."""
    return re.sub(r"[\s`]", "", name).replace("^", "**").replace('"', "'")


def find_name[Value](name: object, known: Mapping[str, Value]) -> Value | None:
    """What `known` holds under this name, or under another spelling of it."""
    if isinstance(name, str) and name in known:
        return known[name]
    wanted = squeezed(str(name))
    return next((value for other, value in known.items() if squeezed(other) == wanted), None)


def flat_names(columns: Sequence[tuple[str, ...]], wanted: Sequence[str]) -> list[str]:
    """One name for each column of a header with several levels: that of the one level which tells
    them apart, or else those of all the levels, joined by underscores."""
    joined = ["_".join(filter(None, levels)) for levels in columns]
    choices = [
        [own or whole for own, whole in zip(level, joined, strict=True)]
        for level in zip(*columns, strict=True)
    ]
    distinct = [names for names in choices if len(set(names)) == len(names)]
    return max([*distinct, joined], key=lambda names: len(set(names).intersection(wanted)))
