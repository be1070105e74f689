"""Functions that learn from all the rows: centring, scaling, polynomials and splines.

They learn from the rows that are fitted, each as often as its `counts` says, so that dropping or
repeating rows beforehand gives the same fit.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import add
from typing import Any

import numpy as np

from leastwise.data.formula.evaluation import SCALINGS, States, numbers
from leastwise.data.formula.syntax import SPLINES, Node, column
from leastwise.data.table import Table, Tables
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Pass
from leastwise.support.errors import InputError
lazy from leastwise.data.formula.splines import learn_spline, spline_columns

_HIGHEST_DEGREE, _LARGEST_SPLINE = 100, 1000
_NO_NEW_POWER = 1e-10  # A polynomial this much smaller than the one before is only rounding.


def _read(summary: Callable, node: Node, states: States, table: Table) -> Any:
    values, weighting = numbers(node, table, states), table.weighting()
    used = table.usable() & np.isfinite(values)
    if weighting is None or weighting.counts is None:
        return summary(values[used], np.ones(used.sum()))
    return summary(values[used], weighting.counts[used])


def _total(node: Node, tables: Tables, states: States, summary: Callable) -> Any:
    """The sum over all blocks of `summary(values, counts)`, for an expression's fitted values."""
    return tables.run(Pass(partial(_read, summary, node, states), add), 1)


def _ends(values: Floats, counts: Floats) -> list[float]:
    return [float(values.min()), float(values.max())] if len(values) else []


def _repeated(values: Floats, counts: Floats) -> list[Floats]:
    return [np.repeat(values, counts.astype(np.intp))]


def _about(centre: float, unit: float, values: Floats, counts: Floats) -> Floats:
    offsets = (values - centre) / unit
    return np.array([(counts * power).sum() for power in (1.0, offsets, offsets**2)])


def _sizes(values: Floats, counts: Floats) -> Floats:
    return np.array([counts.sum(), (counts * values).sum(), np.abs(values).sum()])


def learn_extent(name: str, tables: Tables) -> tuple[float, float]:
    """The least and the greatest of a column's fitted values."""
    ends = _total(column(name), tables, {}, _ends)
    return min(ends, default=0.0), max(ends, default=0.0)


def _polynomials(values: Floats, state: Mapping[str, Any]) -> list[Floats]:
    """Orthonormal polynomials by their three-term recurrence; the last is not yet scaled."""
    x, columns = values - state["centre"], [np.zeros_like(values), np.ones_like(values)]
    previous = 0.0
    for shift, norm in zip(state["shifts"], state["norms"], strict=True):
        columns[-1] = columns[-1] / norm
        columns.append((x - shift) * columns[-1] - (norm if previous else 0.0) * columns[-2])
        previous = norm
    return columns[1:]


def _recurrence_sums(
    state: Mapping[str, Any], unit: float, values: Floats, counts: Floats
) -> Floats:
    squares = (_polynomials(values, state)[-1] / unit) ** 2
    moments = squares * (values - state["centre"])
    return np.array([(counts * squares).sum(), (counts * moments).sum()])


def _whole_setting(node: Node, name: str, default: int, lowest: int, highest: int) -> int:
    value = node.settings.get(name, default)
    if not isinstance(value, int) or not lowest <= value <= highest:
        raise InputError(
            f"{node.operation}() has {name}={value!r}. Give a whole number from {lowest} to {highest}."
        )
    return value


def learn_state(node: Node, tables: Tables, states: States) -> dict[str, Any]:
    """What one transform needs to know. Those inside it are already in `states`."""
    sums = partial(_total, node.arguments[0], tables, states)
    if node.operation in SPLINES:
        _whole_setting(node, "df", 1, 1, _LARGEST_SPLINE)
        _whole_setting(node, "degree", 3, 0, _HIGHEST_DEGREE)
        return learn_spline(node, np.concatenate(sums(_repeated)))
    degree = _whole_setting(node, "degree", 1, 1, _HIGHEST_DEGREE)
    if node.settings.get("raw"):
        return {}
    count, total, size = sums(_sizes)
    rough = total / (count or 1)
    # Squares in this unit neither overflow nor vanish. As a power of two, it changes no digit.
    unit = math.ldexp(1.0, math.frexp(size)[1] - 1)
    _, total, squares = sums(partial(_about, rough, unit))
    mean = float(rough + unit * total / (count or 1))
    if node.operation in SCALINGS:
        return _scaling(node, count, mean, max(squares - total**2 / (count or 1), 0.0), unit)
    state: dict[str, Any] = {"centre": mean, "shifts": [], "norms": []}
    for power in range(degree + 1):
        own = unit if power else 1.0
        squares, moment = sums(partial(_recurrence_sums, state, own))
        norm = own * math.sqrt(squares)
        if not norm > (_NO_NEW_POWER * state["norms"][-1] if power > 1 else 0.0):
            raise InputError(
                f"poly() of degree {degree} needs over {degree} distinct values, and "
                f"{node.columns()} has {power}. Lower the degree."
            )
        state["shifts"].append(float(moment / squares))
        # The first norm is that of the constant; later columns start from a unit-length one.
        state["norms"].append(norm)
    return state


def _scaling(
    node: Node, count: float, mean: float, squares: float, unit: float
) -> dict[str, float]:
    settings = node.settings
    centre = settings.get("center", True)
    scale = settings.get("scale", settings.get("rescale", node.operation != "center"))
    ddof = settings.get("ddof", 1 if node.operation == "scale" else 0)
    if not all(isinstance(setting, int | float) for setting in (centre, scale, ddof)):
        raise InputError(f"The settings of {node.operation}() must be numbers, True or False.")
    centre = mean if centre is True else float(centre)
    if scale is True and count > ddof:
        about = math.hypot(unit * math.sqrt(squares), math.sqrt(count) * (mean - centre))
        scale = about / math.sqrt(count - ddof)
    # A constant stays a column of zeros, which the fit then names.
    return {"centre": centre, "scale": float(scale) or 1.0}


def basis_columns(node: Node, values: Floats, state: Mapping[str, Any]) -> dict[int, Floats]:
    """The numbered columns of a polynomial or a spline. `values` must be finite."""
    if node.operation in SPLINES:
        return spline_columns(node, values, state)
    if state:
        return dict(enumerate(_polynomials(values, state)[1:-1], start=1))
    with np.errstate(over="ignore"):
        return {power: values**power for power in range(1, node.settings.get("degree", 1) + 1)}


def safe_value(state: Mapping[str, Any]) -> float:
    """A value that the basis accepts, to stand in for gaps."""
    return state.get("lower_bound", 0.0)
