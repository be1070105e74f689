"""From the value of a term back to the column that it is made of."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.data.columns import Column
from leastwise.data.formula.evaluation import SCALINGS, States, numbers
from leastwise.data.formula.parsing import Factor, Formula
from leastwise.data.formula.syntax import Node
from leastwise.data.table import Table
from leastwise.kernels.arrays import Floats
from leastwise.support.errors import InputError

# The least and the greatest of a column's fitted values.
type Extent = tuple[float, float]


class Step(NamedTuple):
    """The inverse of one function, whose values lie from `low` to `high`."""

    undo: Callable[[Floats], Floats]
    low: float = -math.inf
    high: float = math.inf
    pole: bool = False  # Whether `undo` jumps at zero, as 1/x does.


_STEPS = {
    "I": Step(np.positive),
    "negative": Step(np.negative),
    "log": Step(np.exp),
    "log2": Step(np.exp2),
    "log10": Step(partial(np.power, 10.0)),
    "log1p": Step(np.expm1),
    "exp": Step(np.log, 0.0),
    "exp2": Step(np.log2, 0.0),
    "exp10": Step(np.log10, 0.0),
    "expm1": Step(np.log1p, -1.0),
    "sqrt": Step(np.square, 0.0),
    "cbrt": Step(lambda value: value**3),
    "sinh": Step(np.arcsinh),
    "tanh": Step(np.arctanh, -1.0, 1.0),
    "arcsinh": Step(np.sinh),
    "arccosh": Step(np.cosh, 0.0),
    "arctanh": Step(np.tanh),
    "arcsin": Step(np.sin, -math.pi / 2, math.pi / 2),
    "arccos": Step(np.cos, 0.0, math.pi),
    "arctan": Step(np.tan, -math.pi / 2, math.pi / 2),
}


def values_at(node: Node, values: Floats, states: States) -> Floats:
    """An expression of at most one column, where that column has these values."""
    columns = dict.fromkeys(node.columns(), Column("number", (values,)))
    return numbers(node, Table(columns, {}, len(values)), states)


def _constant(node: Node) -> float:
    """The value of an expression, or NaN if it depends on the rows."""
    if isinstance(node.value, float):
        return node.value
    if any(part.operation in ("column", *SCALINGS) for part in node.walk()):
        return math.nan
    return float(values_at(node, np.zeros(1), {})[0])


def _exponent(node: Node) -> float:
    """The constant power that a node takes, or NaN."""
    if node.operation == "square":
        return 2.0
    return _constant(node.arguments[1]) if node.operation == "power" else math.nan


def needs_extent(formula: Formula) -> bool:
    """Whether the formula is a line in an even power, whose root only the fitted x can choose."""
    if len(formula.factors) != 1:
        return False
    node = formula.factors[0].node
    even = any(_exponent(part) % 2 == 0 for part in node.walk())
    return even and len(node.columns()) == 1 and node.operation != "C"


def inverse_steps(factor: Factor, states: States, extent: Extent | None) -> list[Step]:
    """The steps from a term's value to its column's, or an error if the way is not unique."""
    node, steps = factor.node, []
    try:
        if sum(part.operation == "column" for part in node.walk()) != 1:
            raise ValueError("it does not use exactly one column, once")
        while node.operation != "column":
            (inner,) = (argument for argument in node.arguments if argument.columns())
            steps.append(_step(node, inner, states, extent))
            node = inner
    except ValueError as reason:
        raise InputError(
            f"invert cannot undo {factor.name!r}: {str(reason).rstrip('.')}. Compute the term as a "
            "column of its own, and fit that."
        ) from None
    return steps


def unscaling(state: Mapping[str, float]) -> Step:
    """The inverse of a center() or scale() that learnt this."""
    return Step(lambda value: value * state["scale"] + state["centre"])


def _step(node: Node, inner: Node, states: States, extent: Extent | None) -> Step:
    if node.operation in _STEPS:
        return _STEPS[node.operation]
    if node.operation in SCALINGS:
        return unscaling(states[node])
    exponent = _exponent(node)
    if math.isfinite(exponent) and exponent:
        return _root(exponent, _side(inner, states, extent) if exponent % 2 == 0 else 1.0)
    leads = node.arguments[0] == inner
    other = _constant(node.arguments[-1 if leads else 0])
    match node.operation:
        case "add":
            return Step(lambda value: value - other)
        case "subtract":
            return Step(lambda value: value + other if leads else other - value)
        case "multiply" if other:
            return Step(lambda value: value / other)
        case "divide" if other and leads:
            return Step(lambda value: value * other)
        case "divide" if other:
            return Step(lambda value: other / value, pole=True)
        case "power" if not leads and other > 0 and other != 1:
            return Step(lambda value: np.log(value) / math.log(other), 0.0)
    raise ValueError(f"{node.operation}() has no single inverse")


def _root(exponent: float, side: float) -> Step:
    if exponent % 2 == 1:
        return Step(lambda v: np.copysign(np.abs(v) ** (1 / exponent), v), pole=exponent < 0)
    return Step(lambda value: side * np.abs(value) ** (1 / exponent), 0.0)


def _side(base: Node, states: States, extent: Extent | None) -> float:
    """The sign that the base of an even power had in every fitted row."""
    if extent is None:
        raise ValueError("the model does not record which root its rows lay on")
    ends = values_at(base, np.array(extent), states)
    if ends.min() < 0 < ends.max():
        raise ValueError("the fitted rows lie on both sides of an even power's turning point")
    return -1.0 if ends.min() < 0 else 1.0


def undo(steps: Sequence[Step], best: Floats, low: Floats, high: Floats) -> tuple[Floats, ...]:
    """An estimate and its interval, in the column's units.

    The interval is cut to the values that the term can take. An estimate beyond them is NaN.
    """
    with np.errstate(all="ignore"):
        for step in steps:
            ends = np.array([low, high])
            if step.pole:  # Of the two rays, keep the one with the estimate.
                rays = np.where(ends < 0, ends, -0.0), np.where(ends > 0, ends, 0.0)
                ends = np.where(np.isnan(ends), np.nan, np.where(best < 0, *rays))
            apart = (high < step.low) | (low > step.high)
            ends = step.undo(np.where(apart, np.nan, np.clip(ends, step.low, step.high)))
            best = step.undo(np.where((best < step.low) | (best > step.high), np.nan, best))
            low, high = ends.min(axis=0), ends.max(axis=0)
    return best, low, high


def undone(steps: Sequence[Step], values: Floats) -> Floats:
    """`undo`, for values that have no interval."""
    return undo(steps, values, values, values)[0]
