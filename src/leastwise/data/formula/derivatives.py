"""The derivative of a formula's factors by one column, in each row, by the chain rule.

A step has no slope on either side of it, and a kink has the mean of the slopes on its two sides.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from leastwise.data.formula.evaluation import SCALINGS, States, numbers
from leastwise.data.formula.syntax import BASES, SPLINES, Node
from leastwise.data.formula.transforms import basis_columns, safe_value
from leastwise.data.table import Table
from leastwise.kernels.arrays import Floats

# A polynomial at x + ih has the imaginary part h·slope, with no difference to lose digits in.
_IMAGINARY_STEP = 2.0**-200
# Each function's derivative by each of its arguments. All others are steps.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "I": lambda x: (1.0,),
    "negative": lambda x: (-1.0,),
    "add": lambda a, b: (1.0, 1.0),
    "subtract": lambda a, b: (1.0, -1.0),
    "multiply": lambda a, b: (b, a),
    "divide": lambda a, b: (1 / b, -a / b / b),
    "mod": lambda a, b: (1.0, -(a // b)),
    "power": lambda a, b: (b * a ** (b - 1), a**b * np.log(a)),
    "maximum": lambda a, b: (np.heaviside(a - b, 0.5), np.heaviside(b - a, 0.5)),
    "minimum": lambda a, b: (np.heaviside(b - a, 0.5), np.heaviside(a - b, 0.5)),
    "where": lambda test, yes, no: (0.0, test != 0, test == 0),
    "abs": lambda x: (np.sign(x),),
    "square": lambda x: (2 * x,),
    "sqrt": lambda x: (0.5 / np.sqrt(x),),
    "cbrt": lambda x: (1 / (3 * np.cbrt(x) ** 2),),
    "exp": lambda x: (np.exp(x),),
    "expm1": lambda x: (np.exp(x),),
    "exp2": lambda x: (math.log(2) * np.exp2(x),),
    "exp10": lambda x: (math.log(10) * 10.0**x,),
    "log": lambda x: (1 / x,),
    "log1p": lambda x: (1 / (1 + x),),
    "log2": lambda x: (1 / (math.log(2) * x),),
    "log10": lambda x: (1 / (math.log(10) * x),),
    "sin": lambda x: (np.cos(x),),
    "cos": lambda x: (-np.sin(x),),
    "tan": lambda x: (np.cos(x) ** -2,),
    "arcsin": lambda x: (1 / np.sqrt((1 - x) * (1 + x)),),
    "arccos": lambda x: (-1 / np.sqrt((1 - x) * (1 + x)),),
    "arctan": lambda x: (1 / (1 + x * x),),
    "sinh": lambda x: (np.cosh(x),),
    "cosh": lambda x: (np.sinh(x),),
    "tanh": lambda x: (np.cosh(x) ** -2,),
    "arcsinh": lambda x: (1 / np.hypot(1, x),),
    "arccosh": lambda x: (1 / np.sqrt((x - 1) * (x + 1)),),
    "arctanh": lambda x: (1 / ((1 - x) * (1 + x)),),
}


def has_slope(node: Node, name: str) -> bool:
    """Whether an expression moves with a column other than by steps."""
    if node.operation == "column":
        return node.value == name
    moving = node.arguments[1:] if node.operation == "where" else node.arguments
    is_smooth = node.operation in (*_PARTIALS, *SCALINGS, *BASES)
    return is_smooth and any(has_slope(argument, name) for argument in moving)


def factor_slopes(node: Node, name: str, table: Table, states: States) -> Floats:
    """The slopes, shape (columns, rows), of a factor that `has_slope`. NaN where it has no value."""
    inner = node.arguments[0] if node.operation in BASES else node
    values = numbers(inner, table, states)
    slopes = np.where(np.isfinite(values), _slopes(inner, name, table, states), np.nan)
    if inner is node:
        return slopes[None]
    state = states[node]
    values = np.where(np.isfinite(values) & table.usable(), values, safe_value(state))
    if node.operation in SPLINES:
        return slopes * _spline_slopes(node, values, state)
    columns = basis_columns(node, values + 1j * _IMAGINARY_STEP, state)  # type: ignore[arg-type]
    return slopes * (np.imag(list(columns.values())) / _IMAGINARY_STEP)


def _slopes(node: Node, name: str, table: Table, states: States) -> Any:
    if node.operation == "column":
        return 1.0
    if node.operation in SCALINGS:
        return _slopes(node.arguments[0], name, table, states) / states[node]["scale"]
    partials = _PARTIALS[node.operation](*(numbers(a, table, states) for a in node.arguments))
    return sum(
        # A branch that is not taken may be undefined.
        np.where(partial == 0, 0.0, partial * _slopes(argument, name, table, states))
        for partial, argument in zip(partials, node.arguments, strict=True)
        if has_slope(argument, name)
    )


def _spline_slopes(node: Node, values: Floats, state: Mapping[str, Any]) -> Floats:
    """Between two knots, or beyond the last, a spline is a polynomial that a few values settle."""
    knots, degree = np.unique(state["knots"]), max(node.settings.get("degree", 3), 1)
    low, high = knots[0], knots[-1]
    slopes = 0 * np.array(list(basis_columns(node, values, state).values()))
    if node.operation == "cc" and node.settings.get("extrapolation", "extend") == "extend":
        values = np.where(
            (values < low) | (values > high), low + (values - low) % (high - low), values
        )
    pieces = [
        (start, stop, (start <= values) & (values <= stop)) for start, stop in pairwise(knots)
    ]
    pieces += [(2 * low - high, low, values < low), (high, 2 * high - low, values > high)]
    sides = np.sum([rows for _, _, rows in pieces], axis=0)
    for start, stop, rows in pieces:
        if rows.any():
            middle, half = (start + stop) / 2, (stop - start) / 2
            nodes = middle + half * chebyshev.chebpts1(degree + 1)
            heights = np.array(list(basis_columns(node, nodes, state).values()))
            series = np.linalg.solve(
                chebyshev.chebvander((nodes - middle) / half, degree), heights.T
            )
            own = chebyshev.chebval((values[rows] - middle) / half, chebyshev.chebder(series))
            slopes[:, rows] += own / half / sides[rows]
    return slopes
