"""What a fit says about each of a block's rows: predictions and their intervals."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.formula.design import OFFSET
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.span import Span
from leastwise.results.distributions import critical_from, critical_table, critical_value
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block
from leastwise.rows.inplace import PackedPlane
from leastwise.support.errors import InputError, require_choice
lazy from leastwise.covariance.rowerrors import RowErrors

type Reader = Callable[..., Floats]  # Of a block. Some also take the array to write, as `out`.

_NOTHING, _NO_TABLE = np.empty(0), np.empty((0, 0))
ROW_WORK = 30  # A row's divisions and roots take as long as reading this many values.


class _NewNoise(NamedTuple):
    size: Floats
    df: float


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


def new_noise(fit: Statistics, options: dict[str, Any]) -> tuple[dict[str, Any], Floats]:
    """The weighting of new readings, and the standard deviation of one of weight one."""
    if fit.spec.no_prediction_interval:
        raise InputError(fit.spec.no_prediction_interval)
    noise = np.ones(len(fit.targets)) if "sigma" in options else fit._unit_noise
    return fit.usage.for_readings(options, in_rows=True), noise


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
    critical_value(level, 1.0)  # A bad level is refused now, even if the rows are lazy.
    middles = partial(read_predictions, plane=fit._packed_plane, base=fit.encoder.schema.base)
    df = math.inf if fit.spec.known_noise else float(fit.df_resid)
    new = _NewNoise(_NOTHING if noise is None else np.array(noise), df)
    return partial(_read_intervals, middles=middles, errors=fit._row_errors, noise=new, level=level)


def _read_intervals(
    block: Block, middles: Reader, errors: RowErrors | None, noise: _NewNoise, level: float
) -> Floats:
    """ŷ ∓ t·(its standard error)."""
    middle = middles(block)
    if errors is None:
        return np.full((*middle.shape, 2), np.nan)
    (se, df), whole = errors(block), errors.whole
    # Welch's rule: few clusters make only the mean's part of the variance uncertain.
    blended = noise.size.size > 0 and whole.middle is not None and 1 <= whole.df < noise.df
    if isinstance(df, np.ndarray):
        t = df, critical_table(level), 1.0
    elif blended:
        t = np.full(block.rows, float(df)), critical_table(level), 1.0
    else:
        t = _NOTHING, _NO_TABLE, critical_value(level, df)
    weights = _NOTHING if block.weighting is None else one_copy_weights(block)
    room, intervals = np.empty((2, block.rows)), np.empty((*middle.shape, 2))
    _write_intervals(middle, se, *t, weights, *noise, blended, room, intervals)
    return intervals


@kernel
def _write_intervals(
    middle: Floats,
    se: Floats,
    degrees: Floats,
    table: Floats,
    factor: float,
    weights: Floats,
    sizes: Floats,
    noise_df: float,
    blended: bool,
    room: Floats,
    out: Floats,
) -> None:
    """t is the `factor` or, where each row has `degrees` of freedom, comes from the `table`. Without
    the `sizes` of their noise, there are no new readings."""
    half, share, least = room[0], room[1], 1 / noise_df if blended else 0.0
    for t in range(middle.shape[1]):
        size, of_means = sizes[t] if sizes.shape[0] else 0.0, se[t]
        for i in range(middle.shape[0]):
            mean, own = of_means[i], size / math.sqrt(weights[i]) if weights.shape[0] else size
            # Only a ratio is squared, as the errors themselves may be too large or small for that.
            larger, smaller = (own, mean) if own > mean else (mean, own)
            ratio = (0.0 if smaller == 0 else smaller / larger) ** 2
            half[i] = factor * larger * math.sqrt(1 + ratio)
            share[i] = (ratio if own > mean else 1.0) / (1 + ratio)
        for i in range(degrees.shape[0]):
            part = share[i] if blended else 1.0
            blend = part**2 / degrees[i] + (1 - part) ** 2 * least
            share[i] = least if blended and not blend > least else blend
        for i in range(degrees.shape[0]):
            half[i] *= critical_from(table, share[i])
        for i in range(middle.shape[0]):
            out[i, t, 0], out[i, t, 1] = middle[i, t] - half[i], middle[i, t] + half[i]
