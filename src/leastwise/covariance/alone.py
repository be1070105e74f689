"""Rows of leverage one: each decides some combination of the terms, whose noise is then unknown."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import vstack

from leastwise.covariance.farrows import far_leverage
from leastwise.covariance.leverage import read_leverage
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.panel import chunks
lazy from leastwise.linalg.effects.dummies import Dummies
lazy from leastwise.linalg.effects.leverage import Whitening, dummy_rows, leverage_of_few

# A row of leverage one has no residual, so only rows under this share of the typical residual need
# be looked at. It is far above rounding, and leaves one row in a thousand.
_NO_RESIDUAL = 1e-3
# With fixed effects, only a row that has this much leverage from the terms is worth a solve.
_LEAST_OWN_LEVERAGE = 1e-3
_EFFECTS_ROUNDING = 1e-8  # Of a leverage that comes through the effects.


def directions_of(alone: Block, bread: Uncertainty) -> list[Floats]:
    """The whitened direction of each of some rows."""
    found = []
    for _, _, columns in chunks(alone, centre=(bread.origin, bread.mean)):
        directions = bread.whiten(1.0, columns[: len(bread.inverse.root)])
        found += list((directions / np.linalg.norm(directions, axis=0)).T)
    return found


class Alone(NamedTuple):
    """A row's whitened direction. Its leverage is one if fixed effects supply what is `missing`, which
    its row of their `dummies` will show."""

    direction: Floats
    missing: float = 0.0
    dummies: Any = None
    is_far: bool = False  # Whether its leverage is only very nearly one.


def rows_alone(
    block: Block, bread: Uncertainty, squared_pulls: Floats, typical: float, levels: int
) -> list[Alone]:
    """The rows of leverage one, without the cost of every row's leverage. `typical` is the mean of
    weight · residual², and fixed effects have this many `levels`."""
    limit = _NO_RESIDUAL**2 * typical * (1.0 if block.weighting is None else block.weighting.loss)
    near = np.flatnonzero((squared_pulls < limit).all(axis=0))
    if not len(near):
        return []
    leverage = read_leverage(block.take(near), bread)
    suspect = leverage > _LEAST_OWN_LEVERAGE if levels else leverage == 1
    if not len(near := near[suspect]):
        return []
    directions = directions_of(block.take(near), bread)
    if not levels:
        return [*map(Alone, directions)]
    rows = dummy_rows(block, levels)
    return [*map(Alone, directions, 1 - leverage[suspect], (rows[[n]] for n in near), strict=True)]


def with_effects_leverage(own: Floats, block: Block, effects: Whitening) -> Floats:
    """The terms' `own` leverage and the fixed effects' together."""
    leverage = own + effects.leverage(block)
    leverage[leverage > 1 - _EFFECTS_ROUNDING] = 1.0
    return leverage


def all_leverage(
    block: Block, bread: Uncertainty, effects: Whitening | None
) -> tuple[Floats, list[Alone]]:
    """Each row's leverage, and the rows that decide some combination of the terms, or very nearly.
    The leverage of those is given as one."""
    leverage = own = read_leverage(block, bread)
    if effects is None:
        alone = np.flatnonzero(own > far_leverage(bread))
    else:
        leverage = with_effects_leverage(own, block, effects)
        alone = np.flatnonzero((leverage == 1) & (own > _EFFECTS_ROUNDING))
    directions = directions_of(block.take(alone), bread) if len(alone) else []
    found = [Alone(d, is_far=leverage[n] < 1) for n, d in zip(alone, directions, strict=True)]
    leverage[alone] = 1.0
    return leverage, found


def confirmed(suspects: list[Alone], dummies: Dummies | None) -> list[Floats]:
    """The directions of the rows whose leverage is indeed one."""
    suspects = [row for row in suspects if not row.is_far]
    missing = np.array([row.missing for row in suspects])
    if dummies is not None and missing.any():
        missing -= leverage_of_few(dummies, vstack([row.dummies for row in suspects], "csr"))
    return [suspects[n].direction for n in np.flatnonzero(missing < _EFFECTS_ROUNDING)]
