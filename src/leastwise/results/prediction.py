"""What a fit says about each of a block's rows: predictions, intervals and diagnostics."""

from typing import NamedTuple

import numpy as np

from leastwise.passes.block import Block, Floats
from leastwise.passes.panel import chunks
from leastwise.passes.residuals import Plane, read_residuals
from leastwise.solvers.uncertainty import Uncertainty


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
    intervals = np.full((*middle.shape, 2), np.nan)
    if errors is None:
        return intervals
    weights, whiten = (
        None if block.weighting is None else one_copy_weights(block),
        errors.whitener(),
    )
    for rows, _, points in chunks(block, centre=(errors.origin, errors.mean)):
        half = errors.errors(1.0, points, whiten)
        half[errors.unseen(points)] = np.nan
        if noise is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                own = noise if weights is None else noise / np.sqrt(weights[rows, None])
                half = (
                    own * np.sqrt(1 + np.square(half / own)) if noise.all() else np.hypot(half, own)
                )
        half *= reach
        np.subtract(middle[rows], half, out=intervals[rows, :, 0])
        np.add(middle[rows], half, out=intervals[rows, :, 1])
    return intervals


def read_influence(block: Block, plane: Plane, errors: Uncertainty) -> Floats:
    """Each row's count (NaN if it is left out), its leverage, and then √w·r for each target."""
    weights, residuals, whiten = (
        one_copy_weights(block),
        read_residuals(block, plane),
        errors.whitener(),
    )
    leverage = np.empty(block.rows)
    for rows, _, columns in chunks(block, centre=(errors.origin, errors.mean)):
        whitened = whiten(1.0, columns[: plane.slopes.shape[1]])
        leverage[rows] = np.einsum("ij,ij->j", whitened, whitened) * weights[rows]
    leverage[leverage > errors.full_leverage] = 1.0
    result = np.column_stack([block.copies(), leverage, residuals * np.sqrt(weights)[:, None]])
    result[np.isnan(residuals[:, 0])] = np.nan
    return result


def diagnostics(influence: Floats, noise: Floats, df: float, rank: int) -> Diagnostics:
    """Diagnostics from `read_influence`, with shape (rows, targets) for those that involve y."""
    leverage = influence[:, 1].copy()
    slack = np.where(leverage < 1, 1 - leverage, np.nan)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        internal = influence[:, 2:] / (np.where(noise > 0, noise, np.nan) * np.sqrt(slack))
        shrinkage = 1.0 if np.isinf(df) else np.maximum(df - internal**2, 0) / (df - 1 or np.nan)
        return Diagnostics(
            leverage, internal / np.sqrt(shrinkage), internal**2 * (1 - slack) / (slack * rank)
        )
