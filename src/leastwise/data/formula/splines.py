"""Where a spline's knots go. formulaic evaluates the bases."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from formulaic.transforms import TRANSFORMS

from leastwise.data.formula.syntax import Node
from leastwise.kernels.arrays import Floats
from leastwise.support.errors import InputError, listing

# With fewer pieces than this, formulaic's cyclic basis is not smooth.
_FEWEST_CYCLIC_PIECES = 3
# Columns that add up to one do so far more closely than this, and others miss by far more.
_SUM_ROUNDING = 1e-6


def learn_spline(node: Node, values: Floats) -> dict[str, Any]:
    """The bounds and knots for these values, and whether the columns add up to one."""
    state: dict[str, Any] = {}
    try:
        settings = _with_knots(node.operation, node.settings, values)
    except (ValueError, TypeError) as error:
        raise _failure(node, error) from None
    columns = _evaluate(node, values, settings, state)
    if node.operation == "cc" and len(state["knots"]) <= _FEWEST_CYCLIC_PIECES:
        raise _failure(node, "A cycle needs at least two inner knots. Raise df, or add knots.")
    state["spans_constant"] = np.abs(sum(columns.values()) - 1.0).max() < _SUM_ROUNDING
    return {name: np.asarray(value).tolist() for name, value in state.items()}


def spline_columns(node: Node, values: Floats, state: Mapping[str, Any]) -> dict[int, Floats]:
    """The numbered columns of a spline that has been learnt."""
    arrays = {name: np.array(v) if name == "constraints" and v else v for name, v in state.items()}
    return _evaluate(node, values, node.settings, arrays)


def _with_knots(kind: str, settings: dict[str, Any], values: Floats) -> dict[str, Any]:
    """The settings, with knots that are in order and strictly between the bounds."""
    low, high = settings.get("lower_bound"), settings.get("upper_bound")
    low, high = values.min() if low is None else low, values.max() if high is None else high
    if not low < high:
        raise ValueError(f"Its range, {low:g} to {high:g}, is empty. Check the column and bounds.")
    degree = settings.get("degree", 3)
    if settings.get("knots") is not None:
        knots = _given_knots(settings["knots"], low, high)
        if kind == "bs" and _most_repeats(knots) > degree + 1:
            raise ValueError(f"A knot is given over {degree + 1} times. Remove the extra ones.")
        return settings | {"knots": knots}
    count = settings.get("df", 0) - degree - (1 if settings.get("include_intercept") else 0)
    if kind == "bs" and count > 0:
        return settings | {"df": None, "knots": _quantile_knots(values, count, degree, low, high)}
    return settings


def _given_knots(given: Any, low: float, high: float) -> Floats:
    knots = np.sort(np.array(given, np.float64), axis=None)
    outside = knots[(knots < low) | (knots > high)]
    if len(outside):
        raise ValueError(
            f"The knot {outside[0]:g} is outside its range, {low:g} to {high:g}. Remove that knot, "
            "or widen the range with lower_bound and upper_bound."
        )
    return knots[(low < knots) & (knots < high)]  # The bounds are knots already.


def _quantile_knots(values: Floats, count: int, degree: int, low: float, high: float) -> Floats:
    inside = values[(low <= values) & (values <= high)]
    if not len(inside):
        raise ValueError(f"No value is in its range, {low:g} to {high:g}. Widen the bounds.")
    shares = np.linspace(0, 1, count + 2)[1:-1]
    knots = np.quantile(inside, shares)
    # Tied values can pile knots on a bound or on each other, which would leave a column empty.
    if knots[0] == low or knots[-1] == high or _most_repeats(knots) > max(degree, 1):
        return np.quantile(np.union1d(inside, [low, high]), shares)
    return knots


def _most_repeats(knots: Floats) -> int:
    return int(np.unique_counts(knots).counts.max(initial=0))


def _evaluate(
    node: Node, values: Floats, settings: Mapping[str, Any], state: dict[str, Any]
) -> dict[int, Floats]:
    try:
        spline: Any = TRANSFORMS[node.operation]
        return dict(spline(values, **settings, _state=state))
    except (ValueError, TypeError, IndexError) as error:
        raise _failure(node, error) from None


def _failure(node: Node, cause: object) -> InputError:
    if "extend beyond" in str(cause):  # formulaic's own advice names no value.
        cause = (
            "some values lie outside its bounds, which by default are the range that was fitted. Add "
            "extrapolation='extend' to the term to continue the curve, or 'clip' to hold it level."
        )
    return InputError(f"{node.operation}() of {listing(node.columns())} failed: {cause}")
