"""How far each row pulls the plane to itself: h = w·‖z‖², for its whitened terms z."""

import numpy as np

from leastwise.passes.block import Block, Floats
from leastwise.passes.transform import transformed
from leastwise.solvers.uncertainty import Uncertainty


def read_leverage(block: Block, errors: Uncertainty) -> Floats:
    """The leverage of one copy of each row: one if it is within rounding of that, and NaN where
    the row is left out."""
    root, norms, _, _ = errors.inverse
    leverage, matrix = np.empty(block.rows), root / norms[: len(root), None]
    for rows, weights, whitened, _ in transformed(block, errors.origin, errors.mean, matrix):
        squares = np.einsum("ij,ij->j", whitened, whitened) + errors.level_root**2
        np.multiply(squares, np.where(weights > 0, weights, np.nan), out=leverage[rows])
    if block.counts is not None:
        leverage /= block.copies()
    leverage[leverage > errors.full_leverage] = 1.0
    return leverage
