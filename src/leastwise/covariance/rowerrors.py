"""The standard error of the plane's height at each row, and its degrees of freedom."""

import math
from functools import reduce

import numpy as np

from leastwise.covariance.leverage import lengths_after, may_use_codes, whitened_squares
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.conditioning import invert_triangle
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.multiply import Lengths
from leastwise.rows.panel import chunks
from leastwise.rows.transform import squared_lengths
from leastwise.support.threads import serial_blas
lazy from leastwise.covariance.rowdegrees import RowDegrees

# If no row can have fewer, all take that bound. It widens an interval by under 0.7%.
_PLENTY_OF_DEGREES = 200


def _always_resolved(lower: Floats, resolution: float) -> bool:
    """Whether no z has an image that is only rounding."""
    inverse = invert_triangle(np.ascontiguousarray(lower.T))
    with np.errstate(over="ignore", invalid="ignore"):
        return inverse is not None and bool(np.linalg.norm(inverse) * resolution < 1)


def _lengths_for(errors: Uncertainty) -> Lengths | None:
    """What gives each target's ‖middle z‖², and then ‖z‖² and ‖bias z‖² where they are needed.
    None if a standard error needs more than those."""
    if errors.is_plain():
        return lengths_after(errors)
    middle = errors.middle
    if middle is None or not errors._replace(middle=None).is_plain():
        return None
    if not np.isfinite(middle).all():
        return None
    matrices = [*middle, np.eye(middle.shape[2]), *([] if errors.bias is None else [errors.bias])]
    with serial_blas:
        # A lower triangle gives the same lengths with half the products.
        lower = np.linalg.qr(np.array(matrices)[:, :, ::-1], mode="r")[:, ::-1, ::-1]
        own = lower[: len(middle)]
        if errors.bias is None and all(_always_resolved(t, errors.resolution) for t in own):
            lower = own
        return lengths_after(errors, lower)


class RowErrors:
    """A fit's uncertainty, made ready for any number of blocks and threads."""

    def __init__(self, errors: Uncertainty) -> None:
        self.whole, self._scale, self._lengths = errors, errors.scale.copy(), _lengths_for(errors)
        self.by_codes = errors.middle is None and may_use_codes(errors)
        self._fewest = min([errors.df, *(own.fewest for own in errors.leverages)])
        groupings = errors.leverages if self._fewest < _PLENTY_OF_DEGREES else ()
        self._degrees = [RowDegrees(errors, own.leverages()) for own in groupings]

    @property
    def work(self) -> float | None:
        """What a row costs, in values that are only read. None if BLAS does the work."""
        if self._lengths is None:
            return None
        return self._lengths.work + sum(own.work for own in self._degrees)

    def __call__(self, block: Block) -> tuple[Floats, Floats | float]:
        """The errors, shape (targets, rows), and the degrees of freedom of each row or of all."""
        each = [own(block) for own in self._degrees]
        return self._errors(block), reduce(np.minimum, each) if each else self._fewest

    def _errors(self, block: Block) -> Floats:
        errors, found = self.whole, np.empty((len(self._scale), block.rows))
        if self._lengths is None:
            whiten = errors.whitener()
            for rows, _, points in chunks(block, centre=(errors.origin, errors.mean)):
                found.T[rows] = errors.errors(1.0, points, whiten)
                found.T[rows][errors.unseen(points)] = np.nan
            return found
        if errors.middle is None:
            squares = whitened_squares(block, errors, self._lengths)[None]
        else:
            squares = squared_lengths(block, self._lengths)
        middles = 1 if errors.middle is None else len(errors.middle)
        _write_errors(
            np.ascontiguousarray(squares), middles, float(errors.resolution), self._scale, found
        )
        return found


@kernel
def _write_errors(
    squares: Floats, middles: int, resolution: float, scale: Floats, out: Floats
) -> None:
    """`Uncertainty.errors`, from the `squares` of some `middles` and what `_lengths_for` adds."""
    extra = squares.shape[0] - middles
    for t in range(out.shape[0]):
        own, size = squares[min(t, middles - 1)], scale[t]
        lengths, expected = squares[middles if extra else 0], squares[-1]
        least = resolution**2 if extra and size > 0 else 0.0
        for i in range(out.shape[1]):
            square = (
                own[i] * (lengths[i] / expected[i]) if extra > 1 and expected[i] > 0 else own[i]
            )
            out[t, i] = np.nan if square < least * lengths[i] else size * math.sqrt(square)
