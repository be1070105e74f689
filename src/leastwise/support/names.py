"""Finding a term by its name, however the user spaces or quotes it."""

import re
from collections.abc import Mapping


def squeezed(name: str) -> str:
    """A term's name as it is compared: spacing, quoting and the sign for a power do not matter."""
    return re.sub(r"[\s`]", "", name).replace("^", "**").replace('"', "'")


def find_name[Value](name: object, known: Mapping[str, Value]) -> Value | None:
    """What `known` holds under this name, or under another spelling of it."""
    if isinstance(name, str) and name in known:
        return known[name]
    wanted = squeezed(str(name))
    return next((value for other, value in known.items() if squeezed(other) == wanted), None)
