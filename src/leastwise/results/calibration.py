"""Reading a calibration line backwards, with Fieller's interval."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.columns import as_array
from leastwise.data.formula.design import Design
from leastwise.data.formula.evaluation import SCALINGS
from leastwise.data.formula.transforms import BASES
from leastwise.data.frames import as_column
from leastwise.data.opening import Encoder
from leastwise.data.rowoptions import resolve
from leastwise.data.table import Table, count_gaps
from leastwise.errors import FitWarning, InputError
from leastwise.passes.block import Floats
from leastwise.solvers.solution import Solution
from leastwise.solvers.uncertainty import Uncertainty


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


def unscaled(found: Inversion, encoder: Encoder) -> Inversion:
    """x without the centre and scale that were learnt for it, which the user never chose."""
    if not isinstance(encoder, Design):
        return found
    node = encoder.formula.factors[0].node
    if node.operation in BASES:
        raise InputError(f"invert cannot undo {node.operation}(). Fit the predictor as it is.")
    while node.operation in SCALINGS and len(encoder.formula.factors) == 1:
        state, node = encoder.states[node], node.arguments[0]
        x, *ends = (value * state["scale"] + state["centre"] for value in found)
        found = Inversion(x, np.minimum(*ends), np.maximum(*ends))
    return found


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
