"""The leverage of fixed effects, which leave-one-out must count beside that of the terms."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.effects.dummies import MOST_FACTORED, Dummies
from leastwise.linalg.effects.leverage import Whitening, whitening_of
from leastwise.rows.block import Block
from leastwise.support.errors import Note

# Every row's exact leverage takes a product for each level beyond the largest effect's.
_MOST_PRODUCTS = 2e8


def _is_exact(dummies: Dummies) -> bool:
    others = dummies.links.others
    return others <= MOST_FACTORED and others * dummies.rows.rows <= _MOST_PRODUCTS


def may_be_uneven(dummies: Dummies, nobs: int) -> bool:
    """Whether enough leverage is shared evenly that a test on all the rows could show its true spread."""
    return not _is_exact(dummies) and dummies.links.others**2 > nobs


def _shared_evenly(first: Whitening, share: float, block: Block) -> Floats:
    leverage = first.leverage(block)
    return leverage + share * (1 - leverage)


def leverage_reader(dummies: Dummies, nobs: int) -> Callable[[Block], Floats]:
    """What gives the leverage that the effects give one copy of each row."""
    if _is_exact(dummies):
        return whitening_of(dummies).leverage
    scales = np.append(dummies.schur.scales, np.zeros(dummies.links.others))
    first = np.count_nonzero(scales)
    whitening = Whitening(scales, np.empty((len(scales), 0)))
    return partial(_shared_evenly, whitening, (dummies.rank - first) / (nobs - first))


def leverage_notes(dummies: Dummies) -> tuple[Note, ...]:
    """What to say where the held-out error is not exactly that of refitting the effects."""
    if _is_exact(dummies):
        return ()
    return (Note("In leaving rows out, all but the largest effect share their leverage evenly."),)
