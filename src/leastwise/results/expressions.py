"""A function g of the coefficients, written as text, with Var g = ∇gᵀ·cov·∇g: the delta method.

That is exact if g is linear. The text is never run: its syntax tree is walked, with the chain rule.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.results import functions
from leastwise.results.hypotheses import NUMBER, with_stand_ins
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError, listing
from leastwise.support.threads import serial_blas

# Each function's value and derivative.
_FUNCTIONS: dict[str, Callable[[Decimal], tuple[Decimal, Decimal]]] = {
    "abs": lambda x: (abs(x), x / abs(x)),
    "exp": lambda x: (x.exp(), x.exp()),
    "expm1": lambda x: (x.exp() - 1, x.exp()),
    "log": lambda x: (x.ln(), 1 / x),
    "log1p": lambda x: ((1 + x).ln(), 1 / (1 + x)),
    "log2": lambda x: (x.ln() / Decimal(2).ln(), 1 / (x * Decimal(2).ln())),
    "log10": lambda x: (x.log10(), 1 / (x * Decimal(10).ln())),
    "sqrt": lambda x: (x.sqrt(), 1 / (2 * x.sqrt())),
}
_SYMBOL = re.compile(rf"{NUMBER}|\*\*|[-+*/^(),=]|(?:np\.)?(?:{'|'.join(_FUNCTIONS)})\s*\(")
_ADVICE = f"Use terms' names, numbers, + - * / ^ and the functions {', '.join(_FUNCTIONS)}."


class _Dual(NamedTuple):
    """A value, and its derivative by each name in the expression."""

    value: Decimal
    gradient: Array


def _evaluate(node: ast.expr, values: Array) -> _Dual:
    match node:
        case ast.Name(id=name):
            place = int(name.removeprefix("v"))
            return _Dual(values[place], np.eye(1, len(values), place, dtype=object)[0])
        case ast.Constant(value=int() | float() as value):
            return _Dual(Decimal(value), np.zeros(len(values), object))
        case ast.UnaryOp(sign, operand):
            inner = _evaluate(operand, values)
            return _Dual(-inner.value, -inner.gradient) if isinstance(sign, ast.USub) else inner
        case ast.BinOp(left, operator, right):
            return _combine(operator, _evaluate(left, values), _evaluate(right, values))
        case ast.Call(ast.Name(id=name) | ast.Attribute(attr=name), [argument], []):
            inner = _evaluate(argument, values)
            result, slope = _FUNCTIONS[name](inner.value)
            return _Dual(result, _chained(slope, inner.gradient))
    raise ValueError


def _chained(slope: Decimal, gradient: Array) -> Array:
    """Where a part is constant, it does not matter that the slope by it is undefined."""
    return gradient * slope if gradient.any() else gradient


def _combine(operator: ast.operator, left: _Dual, right: _Dual) -> _Dual:
    a, b, one = left.value, right.value, Decimal(1)
    match operator:
        case ast.Add():
            value, by_left, by_right = a + b, one, one
        case ast.Sub():
            value, by_left, by_right = a - b, one, -one
        case ast.Mult():
            value, by_left, by_right = a * b, b, a
        case ast.Div():
            value, by_left, by_right = a / b, 1 / b, -a / b / b
        case ast.Pow():
            value, by_left, by_right = a**b, b * a ** (b - 1), a**b * a.ln()
        case _:
            raise ValueError
    return _Dual(value, _chained(by_left, left.gradient) + _chained(by_right, right.gradient))


def _one_column_each(fit: Statistics, used: Sequence[Sequence[int]]) -> list[int]:
    if not used:
        raise InputError(f"The expression names no coefficient. Choose from {listing(fit.names)}.")
    for columns in used:
        if len(columns) > 1:
            names = listing(fit.encoder.schema.predictors[j - 1] for j in columns)
            raise InputError(f"The expression has a term of several columns. Name one: {names}.")
    return [columns[0] for columns in used]


def _linearised(fit: Statistics, tree: ast.expr, columns: list[int], target: int) -> list[Array]:
    """The value, the gradient, and the gradient by the slopes once the level is held at the centre."""
    coef, errors = functions.precise_coefficients(fit, target), fit.solution.uncertainty
    value, by_name = _evaluate(tree, coef[columns])
    row = np.zeros(len(coef), object)
    np.add.at(row, columns, by_name)
    point = row[1:]
    if errors is not None:
        centre = functions.exactly(fit.encoder.schema.base, errors.origin, errors.mean)
        point = point - centre[: len(point)] * row[0]
    return [np.array(value), row, point]


def estimate(
    fit: Statistics, expression: str, places: Mapping[str, range], level: float
) -> functions.Estimated:
    """The expression for each target. It is NaN where the data cannot determine it."""
    fit._errors("estimate")
    if not isinstance(expression, str):
        raise InputError("Write the expression as text, such as 'a - b' or 'a / b'.")
    code, used = with_stand_ins(expression, places, _SYMBOL, _ADVICE)
    columns = _one_column_each(fit, used)
    try:
        tree = ast.parse(code.replace("^", "**"), mode="eval").body
        with localcontext(functions.PRECISE):
            found = [_linearised(fit, tree, columns, t) for t in range(len(fit.targets))]
    except SyntaxError, ValueError, KeyError, RecursionError, MemoryError:
        raise InputError(
            f"{expression!r} is not one expression of the coefficients. {_ADVICE}"
        ) from None
    value, rows, points = map(functions.rounded, zip(*found, strict=True))
    with serial_blas, np.errstate(invalid="ignore"):
        value[functions.undetermined(fit, rows, points.T)] = np.nan
        se, df = functions.standard_errors(fit, rows, points.T)
    if functions.unknown_coefficients(fit)[columns].any():  # Even if its derivative is zero.
        value[:] = np.nan
    result = functions.estimated(fit, value, se.diagonal(), df, level)
    result = fit._function_tests(result, rows, points.T, level)
    return functions.Estimated(*map(fit._by_target, result))
