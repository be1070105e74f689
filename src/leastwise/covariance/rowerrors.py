"""The standard error of the plane's height at each row, and its degrees of freedom."""

import math
from functools import cached_property, reduce

import numpy as np

from leastwise.covariance.leverage import WhitenedSquares, lengths_after
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.conditioning import invert_triangle
from leastwise.linalg.uncertainty import LowRankUncertainty, Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.multiply import Lengths
from leastwise.rows.panel import chunks
from leastwise.rows.transform import Products, squared_lengths
from leastwise.support.threads import serial_blas
lazy from leastwise.covariance.rowdegrees import RowDegrees

# A row takes the fewest degrees of freedom that any can have, if that widens its interval by less
# than this share. With so many, it always does.
SLIGHT_WIDENING, _PLENTY_OF_DEGREES = 0.007, 200
# `RowDegrees` cancels as the square of 1 / (1 - leverage), and would keep under eight digits.
_MOST_LEVERAGE = 1 - 1e-4


def _always_resolved(lower: Floats, resolution: float) -> bool:
    """Whether no z has an image that is only rounding."""
    inverse = invert_triangle(np.ascontiguousarray(lower.T))
    with np.errstate(over="ignore", invalid="ignore"):
        return inverse is not None and bool(np.linalg.norm(inverse) * resolution < 1)


def _lengths_for(errors: Uncertainty, squares: WhitenedSquares, probed: bool) -> Lengths | None:
    """What gives each target's ‖middle z‖², and then ‖z‖² and ‖bias z‖² where they are needed.
    None if those have no such matrices."""
    middle = errors.middle
    if isinstance(errors, LowRankUncertainty) or not (middle is None or np.isfinite(middle).all()):
        return None
    if middle is None:
        return squares.lengths
    matrices = [*middle, np.eye(middle.shape[2]), *([] if errors.bias is None else [errors.bias])]
    with serial_blas:
        # A lower triangle gives the same lengths with half the products.
        lower = np.linalg.qr(np.array(matrices)[:, :, ::-1], mode="r")[:, ::-1, ::-1]
        own, needs_norm = lower[: len(middle)], probed or errors.bias is not None
        if not needs_norm and all(_always_resolved(t, errors.resolution) for t in own):
            lower = own
        return lengths_after(errors, lower)


class RowErrors:
    """A fit's uncertainty, made ready for any number of blocks and threads."""

    def __init__(self, errors: Uncertainty) -> None:
        with serial_blas:
            probes, limits = errors.probes()
        probed, centre = len(probes) > 0, (errors.origin, errors.mean)
        self._probes = Products(*centre, probes[:, 1:].T) if probed else None
        self._limits = np.column_stack([probes[:, 0], limits])
        self.whole, self._scale = errors, errors.scale.copy()
        self._squares = WhitenedSquares(errors)
        self._lengths = _lengths_for(errors, self._squares, probed)
        self.by_codes = errors.middle is None and self._squares.by_codes
        fewest = min([errors.df, *(own.fewest for own in errors.leverages)])
        self.has_degrees = bool(errors.leverages) and fewest < _PLENTY_OF_DEGREES
        self.fewest = max(fewest, 1.0) if self.has_degrees else fewest  # No row has fewer.

    @cached_property
    def _degrees(self) -> list[RowDegrees] | None:
        found = [own.leverages() for own in self.whole.leverages]
        if any(own.values.max() > _MOST_LEVERAGE for own in found):
            return None
        return [RowDegrees(self.whole, own) for own in found]

    def work(self, with_degrees: bool) -> float | None:
        """What a row costs, in values that are only read. None if BLAS does the work."""
        degrees = self._degrees if with_degrees else []
        if self._lengths is None or degrees is None:
            return None
        return sum(own.work for own in (self._lengths, self._probes, *degrees) if own)

    def degrees(self, block: Block) -> Floats:
        """Each row's degrees of freedom."""
        errors, degrees = self.whole, np.full(block.rows, float(self.fewest))
        if not self.has_degrees:
            return degrees
        if self._degrees is not None:
            return reduce(np.minimum, [own(block) for own in self._degrees])
        with serial_blas:
            for rows, _, points in chunks(block, centre=(errors.origin, errors.mean)):
                degrees[rows] = errors.degrees(errors.whiten(1.0, np.nan_to_num(points)))
        return degrees

    def __call__(self, block: Block) -> Floats:
        """The errors, shape (targets, rows)."""
        errors, found = self.whole, np.empty((len(self._scale), block.rows))
        if self._lengths is None:
            whiten, lengths = errors.whitener(), np.full(block.rows, np.inf)
            for rows, _, points in chunks(block, centre=(errors.origin, errors.mean)):
                found.T[rows] = errors.errors(1.0, points, whiten)
        else:
            if errors.middle is None:
                squares, middles = self._squares(block)[None], 1
            else:
                squares, middles = squared_lengths(block, self._lengths).copy(), len(errors.middle)
            _write_errors(squares, middles, float(errors.resolution), self._scale, found)
            lengths = squares[min(middles, len(squares) - 1)]
        if self._probes is not None:
            _mark_undefined(self._probes(block), self._limits, lengths, found)
        return found


@kernel
def _mark_undefined(probes: Floats, limits: Floats, squares: Floats, errors: Floats) -> None:
    """Make NaN the `errors` of rows that fail a probe. Each row of `limits` has the probe's constant
    term, and then its two limits from `Uncertainty.probes`."""
    for i in range(probes.shape[0]):
        length, missed = math.sqrt(squares[i]), False
        for k in range(probes.shape[1]):
            allowed = limits[k, 1] + (limits[k, 2] * length if limits[k, 2] else 0.0)
            missed |= abs(probes[i, k] + limits[k, 0]) > allowed
        if missed:
            for t in range(errors.shape[0]):
                errors[t, i] = np.nan


@kernel
def _write_errors(
    squares: Floats, middles: int, resolution: float, scale: Floats, out: Floats
) -> None:
    """`Uncertainty.errors`. The `squares` are those of the `middles`, then any ‖z‖² and ‖bias z‖²."""
    extra = squares.shape[0] - middles
    for t in range(out.shape[0]):
        own, size = squares[min(t, middles - 1)], scale[t]
        lengths, expected = squares[middles if extra else 0], squares[-1]
        least = resolution**2 if extra and size > 0 else 0.0
        for i in range(out.shape[1]):
            is_biased = extra > 1 and expected[i] > 0
            square = own[i] * (lengths[i] / expected[i]) if is_biased else own[i]
            out[t, i] = np.nan if square < least * lengths[i] else size * math.sqrt(square)
