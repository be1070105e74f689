"""How far each row pulls the plane to itself: h = w·‖z‖², for its whitened terms z."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Indicators
from leastwise.rows.coded import Coded, coded_parts
from leastwise.rows.multiply import Lengths
from leastwise.rows.survey import SAFE_SIZE
from leastwise.rows.transform import squared_lengths
from leastwise.support.threads import serial_blas
lazy from leastwise.covariance.codedleverage import coded_squares

_SQUARABLE = 100.0  # Up to this amplification, a quadratic form keeps twelve digits.
_ROWS_PER_TERM = 8
_FARTHEST_CENTRE = 100.0  # From zero, in standard deviations. It too is squared.


def safely_coded(block: Block, errors: Uncertainty) -> Coded | None:
    """The `coded_parts`, unless their products would be out of range, or would cancel. Coded columns
    are centred only afterwards, which costs digits if one level has nearly all the weight."""
    if (parts := coded_parts(block)) is None:
        return None
    coded = np.flatnonzero(parts.is_coded[: len(errors.inverse.root)])
    coded = coded[errors.inverse.reach[coded] > 0]
    norms, centre = errors.inverse.norms[coded], np.abs(errors.origin + errors.mean)[coded]
    in_range = (norms > 1 / SAFE_SIZE) & (norms < SAFE_SIZE)
    is_near = centre <= _FARTHEST_CENTRE * errors.level_root * norms
    return parts if (in_range & is_near).all() else None


def lengths_after(errors: Uncertainty, triangles: Floats | None = None) -> Lengths:
    """What `squared_lengths` needs to give ‖z‖², or ‖triangle z‖² for each of some lower triangles."""
    whitening = errors.whitening()[None]
    maps = whitening if triangles is None else whitening @ triangles.mT
    return Lengths(errors.origin, errors.mean, maps[:, 1:], maps[:, 0])


def may_use_codes(errors: Uncertainty) -> bool:
    """Whether `whitened_squares` may read categories by their codes."""
    return errors.inverse.amplification < _SQUARABLE


def whitened_squares(block: Block, errors: Uncertainty, lengths: Lengths | None = None) -> Floats:
    """‖z‖² for each row, and NaN where it is left out. The `lengths` may be made beforehand."""
    root = errors.inverse.root
    # Setting up the form costs as much as whitening a few rows for each term. It saves only the
    # categories' share of each row.
    coded = sum(piece.width for piece in block.pieces if isinstance(piece, Indicators))
    worthwhile = may_use_codes(errors) and block.rows * coded > _ROWS_PER_TERM * len(root) ** 2
    if worthwhile and (parts := safely_coded(block, errors)):
        with serial_blas:
            return coded_squares(parts, errors) + errors.level_root**2
    return squared_lengths(block, lengths or lengths_after(errors))[0]


def read_leverage(block: Block, errors: Uncertainty) -> Floats:
    """The leverage of one copy of each row: one if it is within rounding of that, and NaN where
    the row is left out."""
    leverage = whitened_squares(block, errors)
    if block.weighting is not None:
        leverage *= block.weighting.loss
    if block.counts is not None:
        leverage /= block.copies()
    leverage[leverage > errors.full_leverage] = 1.0
    return leverage
