"""The values of a checked expression on a table. All arithmetic is in float64."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import Column, as_labels, label_column
from leastwise.data.formula.syntax import Node
from leastwise.data.table import Table
from leastwise.data.timetext import Duration, usual_time
from leastwise.kernels.arrays import Array, Floats
from leastwise.support.errors import InputError, listing, suggestion
lazy from leastwise.data.labels import as_stored, twins

# What each transform has learnt from the data: plain numbers and lists, so that it can be saved.
type States = Mapping[Node, Mapping[str, Any]]

_OWN: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "offset": lambda x: x,
    "exp10": lambda x: 10.0**x,
    "power": operator.pow,
    "where": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
}
_TESTS = (
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "logical_and", "logical_or", "logical_not",
)  # fmt: skip
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_FEW_INTEGERS = 128
SCALINGS = ("center", "scale", "standardize")


def numbers(node: Node, table: Table, states: States) -> Floats:
    """An expression's value in each row: NaN where a column that it reads is not finite."""
    with np.errstate(all="ignore"):
        values = np.broadcast_to(_evaluate(node, table, states), table.rows)
    for name in node.columns() if node.operation != "column" else ():
        if (bad := _undefined(table.columns[name])).any():
            values = np.where(bad & reads(node, name, table), np.nan, values)
    return values


def reads(node: Node, name: str, table: Table) -> Any:
    """Which rows of a column an expression needs. where() needs only the branch that it takes, unless
    its test is learnt from the rows, since that depends on which of them are kept."""
    if node.operation == "column":
        return np.bool(node.value == name)
    needs = [reads(argument, name, table) for argument in node.arguments]
    in_branch = node.operation == "where" and (needs[1].any() or needs[2].any())
    if in_branch and not any(part.operation in SCALINGS for part in node.arguments[0].walk()):
        with np.errstate(all="ignore"):
            test = _evaluate(node.arguments[0], table, {})
        needs[1:] = needs[1] & (test != 0), needs[2] & ~(np.abs(test) > 0)  # NaN takes both.
    return reduce(operator.or_, needs, np.False_)


def _undefined(column: Column) -> Array:
    return ~np.isfinite(column.values) if column.values.dtype.kind == "f" else column.missing()


def _evaluate(node: Node, table: Table, states: States) -> Any:
    operation, arguments, value = node
    if operation == "constant":
        if isinstance(value, str):
            raise InputError(
                f"The text {value!r} can only be compared with a column of text or dates."
            )
        return np.float64(value)
    if operation == "column":
        return _floats(value, table)
    if operation in SCALINGS:
        state, source = states[node], _bare(arguments[0], table)
        if source is not None and source.divisor:
            return source.piece(state["centre"])[0] / state["scale"]
        return (_evaluate(arguments[0], table, states) - state["centre"]) / state["scale"]
    if operation in _TESTS:
        return _test(node, table, states)
    function = _OWN.get(operation) or getattr(np, operation)
    return function(*(_evaluate(argument, table, states) for argument in arguments))


def _floats(name: str, table: Table) -> Floats:
    column = table.columns[name]
    if column.kind != "label":
        return column.floats()
    if not column.codes and not column.is_empty():
        raise not_numbers(name, table)
    return column.as_codes().values


def _bare(node: Node, table: Table) -> Column | None:
    return table.columns[node.value] if node.operation == "column" else None


def _test(node: Node, table: Table, states: States) -> Floats:
    """A comparison, as 0 or 1, and NaN where either side is."""
    test, sides = getattr(np, node.operation), node.arguments
    constants = [side.value for side in sides if side.operation == "constant"]
    columns = [column for side in sides if (column := _bare(side, table)) is not None]
    held = columns[0].kind if columns and constants else None
    name = node.columns()[0] if held else ""
    if held and (codes := columns[0].codes):
        if isinstance(constants[0], str) and constants[0] not in codes:
            hint = suggestion(constants[0], codes)
            raise InputError(f"{name!r} has no value label {constants[0]!r}. {hint}")
        sides = tuple(
            side._replace(value=codes.get(side.value, side.value))
            if side.operation == "constant"
            else side
            for side in sides
        )
    elif held == "label" and node.operation in ("equal", "not_equal"):
        return test(_matches(name, columns[0], constants[0]), True).astype(np.float64)
    elif held and isinstance(constants[0], str) and columns[0].is_empty():
        return np.full(table.rows, np.nan)  # Its kind is unknown.
    elif held == "label" and isinstance(constants[0], str):
        raise InputError(f"{name!r} holds text, which has no order. Compare it by ==, != or in.")
    elif held == "number" and isinstance(constants[0], str):
        raise InputError(
            f"{name!r} holds numbers, and cannot be compared with the text {constants[0]!r}. "
            "Give a number, with no quotes or leading zeros."
        )
    if held == "time" and isinstance(constants[0], str):
        days, limit = columns[0].floats(), _days(constants[0], columns[0].is_duration)
        values = [limit if side.operation == "constant" else days for side in sides]
    else:
        values = [_evaluate(side, table, states) for side in sides]
        if any(column.chunks[0].dtype == np.float32 for column in columns):  # Its 0.1 equals 0.1.
            values = [*map(as_stored, values)]
        elif held == "number" and (stored := as_stored(decimal := constants[0])) != decimal:
            widened = twins(np.array([stored, decimal]))  # As joining files may have left it.
            values = [np.where(own == stored, widened.get(stored, stored), own) for own in values]
    return np.where(np.isnan(values[0]) | np.isnan(values[-1]), np.nan, test(*values))


def _matches(name: str, column: Column, constant: str | float) -> Array:
    """Which rows have this label."""
    matches = [_is_same(label, constant) for label in column.labels]
    # A Stata user would mean the code behind a value label, which pandas has not kept.
    is_lost = column.declared and matches and not any(matches) and not isinstance(constant, str)
    if is_lost and stray_text(column).all():
        raise InputError(
            f"{name!r} is a category, and is compared with the number {constant:g}. Name one of "
            f"its levels, which are {listing(column.labels)}."
        )
    return np.array([*matches, False])[column.values]


def _is_same(label: Any, constant: str | float) -> bool:
    """A code such as "07" is the number 7, as it would be if it were read from a text file."""
    if isinstance(label, str) == isinstance(constant, str):
        return bool(label == constant)
    text, other = (label, constant) if isinstance(label, str) else (constant, label)
    return _NUMBER.fullmatch(str(text)) is not None and float(text) == other


def _days(text: str, is_duration: bool) -> float:
    usual = usual_time(text)
    if is_duration and isinstance(usual, Duration):
        return usual.days
    if is_duration and not text.startswith("1970"):  # Saved formulas may have it as a date.
        raise InputError(f"{text!r} is not a duration. Write it as '09:30' or '2 days 03:00'.")
    try:
        time = np.datetime64(usual or text)
        return float((time - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as '2025-03-04'.") from None


def stray_text(column: Column) -> Array:
    """For each label, whether it cannot be read as a number."""
    return np.array([not _NUMBER.fullmatch(str(label)) for label in column.labels], bool)


def not_numbers(name: str, table: Table) -> InputError:
    """The error for a column of text where numbers are needed."""
    column = table.columns[name]
    stray = np.append(stray_text(column), False)[column.values]
    if not stray.any():
        return InputError(
            f"{name!r} holds text or categories where numbers are needed. Convert it or, to use a "
            f"predictor as a category, write C({name})."
        )
    row = int(stray.argmax())
    label = column.labels[column.values[row]]
    return InputError(
        f"{name!r} must hold numbers, but {table.place(row)} holds {label!r}. Correct the value, "
        f"or mark it as missing. To use a predictor as a category, write C({name}); to use a "
        f"response as 0 or 1, I({name} == {label!r})."
    )


def _few_integers(column: Column) -> Column | None:
    """Whole numbers such as months or years, which are their own codes. Not all need occur."""
    values = column.values
    if values.dtype.kind != "i" or column.divisor or not len(values):
        return None
    low, high = int(values.min()), int(values.max())
    if high - low >= _FEW_INTEGERS or max(-low, high) >= 2**31:
        return None
    return Column("label", (values.astype(np.int32) - low,), labels=list(range(low, high + 1)))


def categories(node: Node, table: Table, states: States) -> Column:
    """An expression's values as labels."""
    node = node.uncoded
    column = _bare(node, table)
    if column is not None and column.kind == "label":
        return column
    if column is None:
        codes, values = pd.factorize(numbers(node, table, states))
        while node.operation == "I":
            node = node.arguments[0]
        return label_column(codes, values.astype(bool) if node.operation in _TESTS else values)
    if (few := _few_integers(column)) is not None:
        return few
    return as_labels(column, _undefined(column))
