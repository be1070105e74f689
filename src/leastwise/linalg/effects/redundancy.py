"""Checking on the rows that the combinations of dummies which were set aside do vanish.

A factor of DᵀWD squares each length, so it takes one under about 1e-5 for zero. Leaving such a
direction in the columns would change the slopes, and nothing else would show it.
"""

from functools import partial
from operator import add

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.leverage import dummy_rows
from leastwise.linalg.effects.schur import unsolved
from leastwise.rows.block import Block, Pass

# A combination this short, next to its parts, is zero but for the rounding of the solve.
_VANISHING = 1e-7


def _read_squares(block: Block, probe: Floats) -> float:
    return float(np.square(dummy_rows(block, len(probe)) @ probe) @ block.copies())


def require_true_redundancy(dummies: Dummies) -> None:
    """Refuse effects that repeat each other nearly, but not exactly."""
    if dummies.is_simple or not dummies.has_exact_rank or dummies.sets_show_all_redundancy:
        return
    probe = dummies.null_probe()
    squares = dummies.rows.run(Pass(partial(_read_squares, probe=probe), add))
    if squares > _VANISHING**2 * (dummies.links.diagonal @ probe**2):
        raise unsolved()
