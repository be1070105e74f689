"""How far each row pulls the plane to itself: h = w·‖z‖², for its whitened terms z."""

from functools import cached_property

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Indicators
from leastwise.rows.coded import Coded, coded_parts
from leastwise.rows.multiply import Lengths
from leastwise.rows.survey import SAFE_SIZE
from leastwise.rows.transform import squared_lengths
from leastwise.support.threads import serial_blas
lazy from leastwise.covariance.codedleverage import CodedForm

_SQUARABLE = 100.0  # Up to this amplification, a quadratic form keeps twelve digits.
_ROWS_PER_TERM = 8
_FARTHEST_CENTRE = 100.0  # From zero, in standard deviations. It too is squared.


def _is_safe(parts: Coded, errors: Uncertainty) -> bool:
    """Coded columns are centred only afterwards, which costs digits if one level has nearly all
    the weight."""
    coded = np.flatnonzero(parts.is_coded[: len(errors.inverse.root)])
    coded = coded[errors.inverse.reach[coded] > 0]
    norms, centre = errors.inverse.norms[coded], np.abs(errors.origin + errors.mean)[coded]
    in_range = (norms > 1 / SAFE_SIZE) & (norms < SAFE_SIZE)
    is_near = centre <= _FARTHEST_CENTRE * errors.level_root * norms
    return bool((in_range & is_near).all())


def safely_coded(block: Block, errors: Uncertainty) -> Coded | None:
    """The `coded_parts`, unless their products would be out of range, or would cancel."""
    parts = coded_parts(block)
    return parts if parts and _is_safe(parts, errors) else None


def lengths_after(errors: Uncertainty, triangles: Floats | None = None) -> Lengths:
    """What `squared_lengths` needs to give ‖z‖², or ‖triangle z‖² for each of some lower triangles."""
    whitening = errors.whitening()[None]
    maps = whitening if triangles is None else whitening @ triangles.mT
    return Lengths(errors.origin, errors.mean, maps[:, 1:], maps[:, 0])


class WhitenedSquares:
    """‖z‖² for each row of a block, and NaN where it is left out. What that needs of the fit is made
    once, for any number of blocks and threads."""

    def __init__(self, errors: Uncertainty) -> None:
        self._errors, self._forms = errors, dict[bytes, CodedForm | None]()
        self.by_codes = errors.inverse.amplification < _SQUARABLE  # Categories may be read so.

    @cached_property
    def lengths(self) -> Lengths:
        return lengths_after(self._errors)

    def _form(self, parts: Coded) -> CodedForm | None:
        if (key := parts.is_coded.tobytes() + parts.slots.tobytes()) not in self._forms:
            with serial_blas:
                is_safe = _is_safe(parts, self._errors)
                self._forms[key] = CodedForm(parts, self._errors) if is_safe else None
        return self._forms[key]

    def __call__(self, block: Block) -> Floats:
        # Setting up the form costs as much as whitening a few rows for each term. It saves only the
        # categories' share of each row.
        coded = sum(piece.width for piece in block.pieces if isinstance(piece, Indicators))
        worthwhile = block.rows * coded > _ROWS_PER_TERM * len(self._errors.inverse.root) ** 2
        parts = coded_parts(block) if self.by_codes and worthwhile else None
        if parts and (form := self._form(parts)):
            return form(parts)
        return squared_lengths(block, self.lengths)[0]


def whitened_squares(block: Block, errors: Uncertainty) -> Floats:
    """`WhitenedSquares` of one block."""
    return WhitenedSquares(errors)(block)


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
