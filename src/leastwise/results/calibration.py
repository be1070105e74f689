"""Reading a calibration line backwards, with Fieller's interval."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.columns import as_array
from leastwise.data.formula.design import Design
from leastwise.data.formula.inverse import Step, inverse_steps, undo, values_at
from leastwise.data.frames import as_column
from leastwise.data.opening import Encoder
from leastwise.data.rowoptions import resolve
from leastwise.data.table import Table, count_gaps
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.solution import Solution
from leastwise.support.errors import FitWarning, InputError


class Inversion(NamedTuple):
    """The x that would give a reading, and the ends of its interval."""

    x: Any
    low: Any
    high: Any


def readings_and_weights(y: Any, options: Mapping[str, Any]) -> tuple[Floats, Floats | float]:
    """Readings in the shape that they were given, and the weight of each."""
    readings = as_array("y", y)
    column = as_column("y", readings.reshape(-1))
    if column.kind == "label":
        raise InputError("y must hold numbers: the readings to turn into x.")
    table = Table({"y": column}, resolve(options, {}, readings.size), readings.size)
    count_gaps(table, table.named_columns(), "drop")
    weighting = table.weighting()
    loss = 1.0 if weighting is None else weighting.loss.reshape(readings.shape)
    return column.floats().reshape(readings.shape), loss


def as_response(readings: Floats, encoder: Encoder) -> Floats:
    """Readings of the response's column, as values of the term that was fitted."""
    if not isinstance(encoder, Design):
        return readings
    name, node = encoder.formula.responses[0]
    if len(node.columns()) != 1:
        raise InputError(
            f"invert takes readings of one column, and cannot undo {name!r}. Compute the response "
            "as a column of its own, and fit that."
        )
    values = values_at(node, readings.reshape(-1), encoder.states).reshape(readings.shape)
    undefined = readings[np.isfinite(readings) & ~np.isfinite(values)]
    if len(undefined):
        raise InputError(
            f"{name!r} is infinite or undefined for the reading {undefined[0]:g}. Give readings in "
            f"the units of {node.columns()[0]!r}, and leave out this one."
        )
    return values


def steps_to_column(encoder: Encoder) -> list[Step]:
    """The way from the line's one term back to the predictor's column."""
    if not isinstance(encoder, Design):
        return []
    factors = encoder.formula.factors
    if encoder.levels or len(factors) != 1:
        raise InputError(
            f"invert cannot undo {encoder.schema.predictors[0]!r}, which comes from a category or "
            "an interaction. Fit a line in one column of numbers."
        )
    return inverse_steps(factors[0], encoder.states, encoder.extent)


def in_column_units(found: Inversion, steps: list[Step]) -> Inversion:
    """Values of the line's term, as values of the predictor's column."""
    x, low, high = undo(steps, *found)
    if (np.isnan(x) & ~np.isnan(found.x)).any():
        warnings.warn(
            "Some readings are beyond all that the fitted curve can give, so their x is NaN.",
            FitWarning,
            stacklevel=3,
        )
    return Inversion(x[()], low[()], high[()])


def invert_line(
    readings: Floats,
    noise: Floats,
    solution: Solution,
    errors: Uncertainty,
    base: Floats,
    reach: float,
) -> Inversion:
    """All x at which the line is within `reach` standard errors of a reading of that `noise`.

    With u = x - x̄ and d = y - ȳ these satisfy (d - slope·u)² ≤ reach²·(noise² + Var ŷ(u)).
    """
    plane = solution.plane
    level, slope = plane.terms[0, 0]
    centre = (errors.origin[0] - plane.origin[0]) + errors.mean[0]
    rise = ((readings - base[1]) - plane.origin[1]) - (level + slope * centre)
    spread = reach**2 * errors.covariance(errors.whiten(np.array([1.0, 0.0]), np.eye(1, 2, 1)))[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        best = rise / (slope or np.nan)
        # The quadratic is written about the estimate, where its terms do not cancel.
        curvature = slope**2 - spread[1, 1]
        drift = spread[0, 1] + best * spread[1, 1]
        variance = (reach * noise) ** 2 + spread[0, 0] + best * (spread[0, 1] + drift)
        half = np.sqrt(drift**2 + curvature * variance) / curvature
        x = (base[0] + plane.origin[0]) + (centre + best)
        low, high = x + (drift / curvature - half), x + (drift / curvature + half)
    if curvature <= 0:
        warnings.warn(
            "The slope is not distinguishable from zero at this level, so x is not bounded.",
            FitWarning,
            stacklevel=3,
        )
        low, high = np.full_like(x, -np.inf), np.full_like(x, np.inf)
    return Inversion(x[()], low[()], high[()])
