"""What a solver needs to know if fixed effects have been taken out of its rows."""

from typing import Any, NamedTuple

from leastwise.rows.block import Source
from leastwise.rows.views import View


class Absorbed(NamedTuple):
    """The degrees of freedom that the effects used, and the predictors that they left nothing of."""

    rank: int = 0
    columns: tuple[int, ...] = ()
    dummies: Any = None  # The effects' `linalg.effects.dummies.Dummies`.


_NOTHING = Absorbed()


def absorbed_by(source: Source | None) -> Absorbed:
    """What was taken out of a source, or out of the one that it is a view of."""
    while isinstance(source, View):
        source = source.source
    return getattr(source, "absorbed", _NOTHING)
