"""What a fit says about each of a block's rows: predictions, intervals and diagnostics."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.covariance.leverage import read_leverage, whitened_squares
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.span import Span
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals


class Diagnostics(NamedTuple):
    """One value for each row, NaN where the row was not fitted or the value is undefined.

    `studentized` residuals use the noise estimated without their own row, as R's `rstudent` does.
    """

    leverage: Floats
    studentized: Floats
    cooks_distance: Floats


def read_predictions(block: Block, plane: Plane, base: Floats) -> Floats:
    """ŷ, shape (rows, targets), for a block of predictors."""
    predictors = plane.slopes.shape[1]
    predictions = read_residuals(block, plane)
    np.subtract(plane.origin[predictors:], predictions, out=predictions)
    if base[predictors:].any():
        predictions += base[predictors:]
    return predictions


def read_within(block: Block, span: Span, read: Callable[[Block], Floats]) -> Floats:
    """What `read` gives for each row, or NaN where the row is outside the span."""
    values = read(block)
    values[span.excludes(block)] = np.nan
    return values


def one_copy_weights(block: Block) -> Floats:
    """The weight of each row, were it seen once."""
    return np.ones(block.rows) if block.weighting is None else block.weighting.loss / block.copies()


def read_intervals(
    block: Block,
    plane: Plane,
    base: Floats,
    errors: Uncertainty | None,
    noise: Floats | None,
    reach: float,
) -> Floats:
    """ŷ ∓ reach·(its standard error), shape (rows, targets, 2).

    `noise` is the standard deviation of a new row of weight one, or None to leave it out.
    """
    middle = read_predictions(block, plane, base)
    if errors is None:
        return np.full((*middle.shape, 2), np.nan)
    half, intervals = _mean_errors(block, errors), np.empty((*middle.shape, 2))
    if noise is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            own = (
                noise
                if block.weighting is None
                else noise / np.sqrt(one_copy_weights(block))[:, None]
            )
            half = own * np.sqrt(1 + np.square(half / own)) if noise.all() else np.hypot(half, own)
    half *= reach
    np.subtract(middle, half, out=intervals[..., 0])
    np.add(middle, half, out=intervals[..., 1])
    return intervals


def _mean_errors(block: Block, errors: Uncertainty) -> Floats:
    """The standard error of each ŷ, shape (rows, targets)."""
    if errors.is_plain():
        return np.sqrt(whitened_squares(block, errors))[:, None] * errors.scale
    found, whiten = np.empty((block.rows, len(errors.scale))), errors.whitener()
    for rows, _, points in chunks(block, centre=(errors.origin, errors.mean)):
        found[rows] = errors.errors(1.0, points, whiten)
        found[rows][errors.unseen(points)] = np.nan
    return found


# Columns of `read_diagnostics`. Two more follow for each target: studentised, and Cook's distance.
LEVERAGE, COPIES, UNEXPLAINED, BY_TARGET = range(4)


@kernel
def _write_diagnostics(
    leverage: Floats,
    residuals: Floats,
    copies: Floats,
    noise: Floats,
    sizes: Floats,
    df: float,
    rank: int,
    out: Floats,
) -> None:
    per_term = 1 / rank
    for i in range(leverage.shape[0]):
        stretch = 1 / (1 - leverage[i]) if leverage[i] < 1 else np.nan
        used, share = leverage[i] >= 0, 0.0
        for t in range(noise.shape[0]):
            share += (residuals[i, t] / sizes[t]) ** 2
            standard = residuals[i, t] / noise[t] if noise[t] > 0 else np.nan
            square = standard * standard * stretch
            rest = df - square if df > square else 0.0
            without = 1.0 if df == math.inf else (df - 1) / rest if df > 1 else np.nan
            out[i, BY_TARGET + 2 * t] = standard * math.sqrt(stretch * without)
            out[i, BY_TARGET + 2 * t + 1] = square * leverage[i] * stretch * per_term
        out[i, LEVERAGE], out[i, COPIES] = leverage[i], copies[i] if used else 0.0
        out[i, UNEXPLAINED] = copies[i] * share if used else 0.0


def read_diagnostics(
    block: Block,
    plane: Plane,
    errors: Uncertainty,
    noise: Floats,
    sizes: Floats,
    df: float,
    rank: int,
) -> Floats:
    """Each row's diagnostics, and its part in two sums that show whether these rows were fitted:
    its count, and its squared residuals over the targets' `sizes`."""
    residuals = read_residuals(block, plane)
    out = np.empty((block.rows, BY_TARGET + 2 * len(noise)))
    if block.weighting is not None:
        residuals *= np.sqrt(one_copy_weights(block))[:, None]
    _write_diagnostics(
        read_leverage(block, errors), residuals, block.copies(), noise, sizes, df, rank, out
    )
    return out
