"""Reading a calibration line backwards, with Fieller's interval."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from leastwise.data.columns import Column, as_array
from leastwise.data.formula.design import Design
from leastwise.data.formula.inverse import Step, inverse_steps, undo, values_at
from leastwise.data.frames import as_column
from leastwise.data.opening import Encoder
from leastwise.data.rowoptions import Term, resolve
from leastwise.data.table import Table, count_gaps
from leastwise.data.terms import is_term, term_column, term_of
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import critical_value
from leastwise.results.prediction import new_noise
from leastwise.results.statistics import Statistics
from leastwise.rows.moments import column_norms
from leastwise.support.errors import FitWarning, InputError


class Inversion(NamedTuple):
    """The x that would give a reading, and the ends of its interval."""

    x: float | Floats
    low: float | Floats
    high: float | Floats


def inversion(fit: Statistics, y: ArrayLike, options: dict[str, Any], level: float) -> Inversion:
    """The x for each reading, in the units of the predictor's column."""
    errors, schema = fit._errors("invert"), fit.encoder.schema
    if errors is None or len(schema.base) != 2:
        raise InputError(
            f"invert needs one predictor and one response, and the fit has {len(schema.predictors)} "
            f"and {len(schema.targets)}. Fit a straight line."
        )
    if fit.spec.no_prediction_interval:
        raise InputError(f"invert needs a model of a new reading's noise. {fit.spec.instead}")
    saved = {} if options else _terms_of_line(fit)
    options, noise = new_noise(fit, options, in_rows=bool(saved))
    steps = _steps_to_column(fit.encoder)
    readings, weights = _readings_and_weights(y, {} if saved else options)
    responses = _as_response(readings, fit.encoder)
    if saved:
        best = _line_at(fit, errors, responses)[0]
        weights = _weights_by_term(fit, saved, undo(steps, best, best, best)[0], readings)
    found = _fieller(fit, errors, responses, noise[0] / np.sqrt(weights), level)
    x, low, high = undo(steps, *found)
    if (np.isnan(x) & ~np.isnan(found[0])).any():
        text = "Some readings are beyond all that the fitted curve can give, so their x is NaN."
        warnings.warn(text, FitWarning, stacklevel=3)
    return Inversion(x[()], low[()], high[()])


def _terms_of_line(fit: Statistics) -> dict[str, Term]:
    """The fit's `sigma` or `weights`, if that is a term that reads only the line's own columns."""
    if not isinstance(fit.encoder, Design):
        return {}
    return {
        option: term_of(str(text))
        for option in ("sigma", "weights")
        if is_term(text := fit.usage.options.get(option))
        and {*term_of(str(text)).columns} <= {*fit.encoder.formula.columns()}
    }


def _weights_by_term(
    fit: Statistics, saved: dict[str, Term], x: Floats, readings: Floats
) -> Floats:
    """Each reading's weight, were it a row at its estimated x. NaN if the term gives it none."""
    assert isinstance(fit.encoder, Design)
    [(option, term)] = saved.items()
    response = fit.encoder.formula.responses[0][1].columns()
    columns = {
        name: Column("number", (np.ravel(readings if name in response else x),))
        for name in term.columns
    }
    values = term_column(option, term, Table(columns, {}, x.size)).floats().reshape(x.shape)
    usable = np.isfinite(values) & (values > 0)
    if (~usable & np.isfinite(x)).any():
        text = (
            f"{option}={term!r} is not a positive number at the x of some readings, so they have "
            f"no interval. Give their {option}= (--{option})."
        )
        warnings.warn(text, FitWarning, stacklevel=4)
    return np.where(usable, values, np.nan) ** (-2 if option == "sigma" else 1)


def _readings_and_weights(y: ArrayLike, options: dict[str, Any]) -> tuple[Floats, Floats | float]:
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


def _as_response(readings: Floats, encoder: Encoder) -> Floats:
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


def _steps_to_column(encoder: Encoder) -> list[Step]:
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


def _line_at(fit: Statistics, errors: Uncertainty, readings: Floats) -> tuple[Floats, Floats]:
    """The x at which the line meets each reading, and its distance from x̄."""
    plane, base = fit.solution.plane, fit.encoder.schema.base
    height, slope = plane.terms[0, 0]
    centre = (errors.origin[0] - plane.origin[0]) + errors.mean[0]
    rise = ((readings - base[1]) - plane.origin[1]) - (height + slope * centre)
    distance = rise / (slope or np.nan)
    return (base[0] + plane.origin[0]) + (centre + distance), distance


def _fieller(
    fit: Statistics, errors: Uncertainty, readings: Floats, noise: Floats, level: float
) -> tuple[Floats, Floats, Floats]:
    """x, and the ends of all the x at which the line is within `reach` errors of a reading.

    With u = x - x̄ and d = y - ȳ these satisfy (d - slope·u)² ≤ reach²·(noise² + Var ŷ(u)).
    """
    x, best = _line_at(fit, errors, readings)
    slope = fit.solution.plane.terms[0, 0, 1]
    whitened = errors.whiten(np.array([1.0, 0.0]), np.eye(1, 2, 1))
    sizes = column_norms(whitened)
    sizes[sizes == 0] = 1.0
    whitened = whitened / sizes
    # In the line's own units, the squares below stay in range.
    x_unit = sizes[0] / sizes[1]
    y_unit = np.hypot(slope * x_unit, errors.scale[0] * sizes[0]) or 1.0
    best, slope, noise = best / x_unit, slope * x_unit / y_unit, noise / y_unit
    reach = critical_value(level, errors.degrees(whitened).min())
    spread = reach**2 * errors.covariance(whitened, y_unit / sizes[0])[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        # The quadratic is written about the estimate, where its terms do not cancel.
        curvature = slope**2 - spread[1, 1]
        drift = spread[0, 1] + best * spread[1, 1]
        variance = (reach * noise) ** 2 + spread[0, 0] + best * (spread[0, 1] + drift)
        half = np.sqrt(drift**2 + curvature * variance) / curvature
        low, high = (x + x_unit * (drift / curvature + side) for side in (-half, half))
    if curvature <= 0:
        text = "The slope is not distinguishable from zero at this level, so x is not bounded."
        warnings.warn(text, FitWarning, stacklevel=4)
        low, high = np.full_like(x, -np.inf), np.full_like(x, np.inf)
    return x[()], low[()], high[()]
