"""Rows whose leverage h is so nearly one that 1 - h would be lost in rounding.

Let p be each row's whitened terms along such a row's direction. Then Σ p² = 1 and, for least squares,
Σ p·r = 0. The row's own p² is h, so the other rows give its 1 - h and its residual with nothing to cancel.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import chunks
from leastwise.support.threads import serial_blas

# This many times as far from one as `full_leverage`, a leverage leaves 1 - h nine digits.
_ROUNDINGS = 1e7
_MOST_GAP = 0.1  # No other row's p² is then near the row's own.


def far_leverage(errors: Uncertainty) -> float:
    """A leverage above this needs care."""
    return min(1 - min(_ROUNDINGS * (1 - errors.full_leverage), _MOST_GAP), errors.full_leverage)


def _read_others(
    block: Block, errors: Uncertainty, directions: Floats, residuals: Callable[[Block], Floats]
) -> Floats:
    """For each direction: the other rows' Σ p², their Σ p·r, and the row's own p·r."""
    count, misses = len(errors.inverse.root), residuals(block)
    along, sums = errors.whitening() @ directions.T, np.zeros((3, len(directions), misses.shape[1]))
    for rows, weights, columns in chunks(block, centre=(errors.origin, errors.mean)):
        roots = np.sqrt(weights)
        p = (along[0, :, None] + along[1:].T @ columns[:count]) * roots
        r = np.where(roots[:, None] > 0, misses[rows], 0.0) * roots[:, None]
        others = np.where(p * p > 0.5, 0.0, p)
        sums[0] += np.vecdot(others, others)[:, None]
        sums[1:] += others @ r, (p - others) @ r
    return sums


def from_other_rows(
    source: Source,
    errors: Uncertainty,
    directions: Floats,
    residuals: Callable[[Block], Floats],
    is_least_squares: bool,
) -> tuple[Floats, Floats]:
    """1 - h and √(h·w)·r for the rows in these whitened `directions`, each of shape (rows, targets)."""
    read = partial(_read_others, errors=errors, directions=directions, residuals=residuals)
    with serial_blas:
        left, others, own = source.run(Pass(read, np.add))
    return left, -others if is_least_squares else own
