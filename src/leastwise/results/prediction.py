"""What a fit says about each of a block's rows: predictions and their intervals."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from leastwise.data.formula.design import OFFSET
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.span import Span
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import (
    critical_from,
    critical_table,
    critical_value,
    require_level,
)
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block
from leastwise.rows.inplace import PackedPlane
from leastwise.support.errors import InputError, require_choice
lazy from leastwise.covariance.rowerrors import SLIGHT_WIDENING, RowErrors

type Reader = Callable[..., Floats]  # Of a block. Some also take the array to write, as `out`.

_NOTHING = np.empty(0)
ROW_WORK = 30  # A row's divisions and roots take as long as reading this many values.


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


def for_readings(fit: Statistics, options: dict[str, Any]) -> dict[str, Any]:
    """The weighting of new readings."""
    if fit.spec.no_prediction_interval:
        raise InputError(fit.spec.no_prediction_interval)
    return fit.usage.for_readings(options, in_rows=True)


def _noise_reach(fit: Statistics, errors: Uncertainty, is_given: bool, level: float) -> Floats:
    """Half the interval of a new reading of weight one, were the plane known."""
    noise = np.ones(len(fit.targets)) if is_given else fit._unit_noise
    if not (errors.leverages or errors.wishart):  # CR1 and Newey-West keep the textbook's.
        return critical_value(level, fit._df if is_given else fit._noise_df) * noise
    if is_given or fit.spec.known_noise:
        return critical_value(level, math.inf) * noise
    own, shared, df = fit._shared_noise
    of_own, of_shared = critical_value(level, float(fit.df_resid)), critical_value(level, df)
    return noise * np.sqrt(of_own**2 * own + of_shared**2 * shared)


def interval_request(fit: Statistics, kind: str, options: dict[str, Any]) -> dict[str, Any] | None:
    """The weighting of new readings, or None if the intervals are for the mean."""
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
        return for_readings(fit, options)
    if options:
        raise InputError(
            "An interval for the mean has no use for `sigma` or `weights`. Leave it out."
        )
    return None


class Intervals:
    """Gives a block's intervals, shape (rows, targets, 2), for new readings with this `weighting`
    or, if that is None, for the mean."""

    def __init__(self, fit: Statistics, weighting: Mapping[str, Any] | None, level: float) -> None:
        require_level(level)  # A bad level is refused now, even if the rows are lazy.
        self._plane, self._base, self._level = fit._packed_plane, fit.encoder.schema.base, level
        self._errors, self._noise, self._slight = fit._row_errors, _NOTHING, _NOTHING
        self.work: float | None = None  # Of a row, unless BLAS does it.
        if (errors := self._errors) is None:
            return
        self._factor, with_degrees = critical_value(level, errors.fewest), errors.has_degrees
        if weighting is not None:
            self._noise = _noise_reach(fit, errors.whole, "sigma" in weighting, level)
            if with_degrees:
                excess = self._factor**2 - critical_value(level, errors.whole.df + 1) ** 2
                share = math.sqrt(2 * SLIGHT_WIDENING / max(excess, EPSILON))
                self._slight = share * self._noise
                with_degrees = fit.rank / fit.nobs > (share * self._factor) ** 2  # Of most rows.
        if work := errors.work(with_degrees):
            self.work = work + self._plane.work + ROW_WORK

    def _own_factors(self, block: Block, errors: RowErrors) -> Floats:
        _write_critical(degrees := errors.degrees(block), critical_table(self._level))
        return degrees

    def _factors(self, block: Block, errors: RowErrors, se: Floats, weights: Floats) -> Floats:
        """The t of each mean. Beside a reading's noise most means are so well known that the fewest
        degrees of freedom serve as well as their own, which cost far more than all the rest."""
        if not self._slight.size:
            return self._own_factors(block, errors)
        matters = (se * np.sqrt(weights) if weights.size else se) > self._slight[:, None]
        factors = np.full(se.shape, self._factor)
        if len(rows := np.flatnonzero(matters.any(axis=0))):
            own = self._own_factors(block if len(rows) == block.rows else block.take(rows), errors)
            factors[:, rows] = np.where(matters[:, rows], own, self._factor)
        return factors

    def __call__(self, block: Block) -> Floats:
        middle = read_predictions(block, self._plane, self._base)
        if (errors := self._errors) is None:
            return np.full((*middle.shape, 2), np.nan)
        se, intervals = errors(block), np.empty((*middle.shape, 2))
        weights = _NOTHING if block.weighting is None else one_copy_weights(block)
        se *= self._factors(block, errors, se, weights) if errors.has_degrees else self._factor
        _write_intervals(middle, se, weights, self._noise, intervals)
        return intervals


@kernel
def _write_critical(degrees: Floats, table: Floats) -> None:
    """Replace degrees of freedom by their t."""
    for i in range(degrees.shape[0]):
        degrees[i] = 1 / degrees[i]
    for i in range(degrees.shape[0]):
        degrees[i] = critical_from(table, degrees[i])


@kernel
def _write_intervals(
    middle: Floats, of_means: Floats, weights: Floats, of_noise: Floats, out: Floats
) -> None:
    """Join the half-widths that the means need, which are used up, with any that noise needs."""
    for t in range(middle.shape[1]):
        half, size = of_means[t], of_noise[t] if of_noise.shape[0] else 0.0
        for i in range(middle.shape[0] if of_noise.shape[0] else 0):
            mean, own = half[i], size / math.sqrt(weights[i]) if weights.shape[0] else size
            # Only a ratio is squared, as the errors themselves may be too large or small for that.
            larger, smaller = (own, mean) if own > mean else (mean, own)
            half[i] = larger * math.sqrt(1 + (0.0 if smaller == 0 else smaller / larger) ** 2)
        for i in range(middle.shape[0]):
            out[i, t, 0], out[i, t, 1] = middle[i, t] - half[i], middle[i, t] + half[i]
