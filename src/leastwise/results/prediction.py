"""What a fit says about each of a block's rows: predictions and their intervals."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.covariance.leverage import whitened_squares
from leastwise.data.formula.design import OFFSET
from leastwise.kernels.arrays import Floats
from leastwise.linalg.span import Span
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import critical_value
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block
from leastwise.rows.inplace import PackedPlane
from leastwise.rows.multiply import Lengths
from leastwise.rows.panel import chunks
from leastwise.rows.transform import squared_lengths
from leastwise.support.errors import InputError, require_choice

type Reader = Callable[..., Floats]  # Of a block. Some also take the array to write, as `out`.

# If no row can have fewer, all take that bound. It widens an interval by under 0.7%.
_PLENTY_OF_DEGREES = 200
ROW_WORK = 30  # A row's divisions and roots take as long as reading this many values.


class _NewNoise(NamedTuple):
    size: Floats
    df: Any


def read_predictions(
    block: Block, plane: PackedPlane, base: Floats, out: Floats | None = None
) -> Floats:
    """ŷ, shape (rows, targets), for a block of predictors."""
    predictions = plane.heights(block, out)
    if (own := base[-predictions.shape[1] :]).any():
        predictions += own
    if OFFSET in block.extras:
        predictions += block.extras[OFFSET][:, None]
    return predictions


def read_within(block: Block, span: Span, read: Reader, **into: Floats) -> Floats:
    """What `read` gives for each row, or NaN where the row is outside the span."""
    values = read(block, **into)
    values[span.excludes(block)] = np.nan
    return values


def one_copy_weights(block: Block) -> Floats:
    """The weight of each row, were it seen once."""
    return np.ones(block.rows) if block.weighting is None else block.weighting.loss / block.copies()


def new_noise(
    fit: Statistics, options: dict[str, Any], in_rows: bool = True
) -> tuple[dict[str, Any], Floats]:
    """The weighting of new readings, and the standard deviation of one of weight one."""
    if fit.spec.no_prediction_interval:
        raise InputError(fit.spec.no_prediction_interval)
    noise = np.ones(len(fit.targets)) if "sigma" in options else fit._unit_noise
    return fit.usage.for_readings(options, in_rows), noise


def interval_request(
    fit: Statistics, kind: str, level: float, options: dict[str, Any]
) -> tuple[dict[str, Any], Reader]:
    """The options that new rows are opened with, and what gives their intervals."""
    require_choice("kind", kind, ("prediction", "confidence"))
    errors = fit._errors("interval")
    fit._refuse_effects(
        "interval",
        "it keeps no standard errors of the effects",
        "If the levels are few, put them among the terms, as in C(firm). Otherwise use predict(), "
        "or estimate() for the interval of a change in the terms.",
    )
    if errors is None and math.isnan(fit.rank):
        raise InputError(
            "Intervals need a factor, and this fit had too many sparse columns for one. Use "
            "predict(), or fit fewer columns."
        )
    if kind == "prediction":
        options, noise = new_noise(fit, options)
        return options, interval_reader(fit, noise, level)
    if options:
        raise InputError(
            "An interval for the mean has no use for `sigma` or `weights`. Leave it out."
        )
    return options, interval_reader(fit, None, level)


def interval_reader(fit: Statistics, noise: Floats | None, level: float) -> Reader:
    """What gives a block's intervals, shape (rows, targets, 2).

    `noise` is the standard deviation of a new row of weight one, or None for the mean's interval.
    """
    plane, errors, base = fit._packed_plane, fit.solution.uncertainty, fit.encoder.schema.base
    critical_value(level, 1.0)  # A bad level is refused now, even if the rows are lazy.
    new = (
        None
        if noise is None
        else _NewNoise(noise, math.inf if fit.spec.known_noise else fit.df_resid)
    )
    return partial(
        _read_intervals,
        plane=plane,
        base=base,
        errors=errors,
        lengths=fit._error_lengths,
        noise=new,
        level=level,
    )


def _read_intervals(
    block: Block,
    plane: PackedPlane,
    base: Floats,
    errors: Uncertainty | None,
    lengths: Lengths | None,
    noise: _NewNoise | None,
    level: float,
) -> Floats:
    """ŷ ∓ t·(its standard error)."""
    middle = read_predictions(block, plane, base)
    if errors is None:
        return np.full((*middle.shape, 2), np.nan)
    (half, df), intervals = mean_errors(block, errors, lengths), np.empty((*middle.shape, 2))
    if noise is not None:
        own = noise.size
        with np.errstate(divide="ignore", invalid="ignore"):
            if block.weighting is not None:
                own = own / np.sqrt(one_copy_weights(block))[:, None]
            mean_error = half
            half = (
                own * np.sqrt(1 + np.square(half / own))
                if noise.size.all()
                else np.hypot(half, own)
            )
            if errors.middle is not None and errors.df < noise.df:
                # Welch's rule: few clusters make only the mean's part of the variance uncertain.
                share = np.nan_to_num(np.square(mean_error / half))
                df = np.fmin(1 / (share**2 / df + (1 - share) ** 2 / noise.df), noise.df)
    half *= critical_value(level, df)
    np.subtract(middle, half, out=intervals[..., 0])
    np.add(middle, half, out=intervals[..., 1])
    return intervals


def mean_errors(
    block: Block, errors: Uncertainty, lengths: Lengths | None = None
) -> tuple[Floats, Floats | float]:
    """The standard error of each ŷ, shape (rows, targets), and its degrees of freedom."""
    if errors.is_plain():
        return np.sqrt(whitened_squares(block, errors, lengths))[:, None] * errors.scale, errors.df
    if lengths is not None:
        return np.sqrt(squared_lengths(block, lengths))[:, None] * errors.scale, errors.df
    found, whiten = np.empty((block.rows, len(errors.scale))), errors.whitener()
    fewest = min([errors.df, *(own.fewest for own in errors.leverages)])
    degrees = (
        np.empty((block.rows, 1)) if errors.leverages and fewest < _PLENTY_OF_DEGREES else None
    )
    for rows, _, points in chunks(block, centre=(errors.origin, errors.mean)):
        found[rows] = errors.errors(1.0, points, whiten)
        found[rows][errors.unseen(points)] = np.nan
        if degrees is not None:
            degrees[rows, 0] = errors.degrees(whiten(1.0, points))
    return found, fewest if degrees is None else degrees
