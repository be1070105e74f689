"""Choosing rows by a condition, such as `year >= 2010 & region != 'north'`."""

from functools import reduce

import numpy as np

from leastwise.data.columns import Column, as_level
from leastwise.data.converting import from_arrays
from leastwise.data.formula.syntax import Node
from leastwise.data.frames import Frame
from leastwise.data.labels import Numeral, level_finder, value_of
from leastwise.data.rowoptions import Term
from leastwise.data.table import Table
from leastwise.data.terms import LARGEST_EXACT, factors_of, require_exact, values_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.support.errors import InputError

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def _as_spelt(node: Node, table: Table) -> Node:
    """A comparison with its constant as a category spells it: among codes such as A1, 7 is text."""
    sides = {side.operation: side for side in node.arguments}
    if node.operation not in ("equal", "not_equal") or sides.keys() != {"column", "constant"}:
        return node
    name, constant = sides["column"].value, as_level(sides["constant"].value)
    labels = table.columns[name].labels
    if (place := level_finder(labels)(constant)) is None:
        return node
    return Node(node.operation, (sides["column"], Node("constant", (), labels[place])))


def _is_clear(node: Node, table: Table) -> bool:
    """Whether this compares a column with a constant in a way that rounding cannot decide."""
    sides = {side.operation: side.value for side in node.arguments}
    if node.operation not in _COMPARISONS or sides.keys() != {"column", "constant"}:
        return False
    column, limit = table.columns[sides["column"]], sides["constant"]
    if column.kind != "number" or isinstance(limit, str) or abs(limit) < LARGEST_EXACT:
        return True
    return not (column.floats() == limit).any()


def _refuse_bare_date(node: Node, condition: Term, table: Table) -> None:
    """Without quotes, 2024-10-15 is the number 1999, which as a day is in 1975."""
    columns = [table.columns[side.value] for side in node.arguments if side.operation == "column"]
    has_number = any(not (s.columns() or isinstance(s.value, str)) for s in node.arguments)
    if has_number and any(own.kind == "time" and not own.is_duration for own in columns):
        raise InputError(
            f"The condition {condition!r} compares dates with a number. Write a date in quotes, as "
            "in day >= '2025-03-04'."
        )


def _truth(node: Node, condition: Term, table: Table) -> Floats:
    """One or zero; NaN where a gap leaves that open, and infinite where it is undefined.

    As in R and SQL, one side can settle `&` or `|` whatever the other is.
    """
    if not node.operation.startswith("logical_"):
        _refuse_bare_date(node, condition, table)
        if not _is_clear(node, table):
            require_exact(node, table)
        values = values_of(_as_spelt(node, table), table)
        if (others := np.isfinite(values) & (values != 0) & (values != 1)).any():
            row = int(others.argmax())
            raise InputError(
                f"The condition {condition!r} gives {values[row]:g} in {table.place(row)}, and not "
                "true or false. Write a comparison, such as x > 0."
            )
        return np.abs(values)
    sides = np.array([_truth(side, condition, table) for side in node.arguments])
    if node.operation == "logical_not":
        return np.abs(1 - sides[0])
    settling = float(node.operation == "logical_or")
    return np.where((sides == settling).any(axis=0), settling, sides.max(axis=0))


def _as_numbers(name: str, column: Column) -> Column:
    """Codes such as 06 are compared by value, though they were read as labels to keep their zeros."""
    if Numeral not in map(type, column.labels):
        return column
    values = [value_of(label) if isinstance(label, Numeral) else None for label in column.labels]
    numbers = from_arrays(name, [np.array([*values, None], object)])
    return numbers.holding(numbers.values[column.values])


def verdicts(condition: Term, table: Table) -> Floats:
    """For each row, one if it meets the condition, zero if not, and NaN if a gap leaves that open."""
    whole = reduce(lambda left, right: Node("logical_and", (left, right)), factors_of(condition))
    columns = {name: _as_numbers(name, table.columns[name]) for name in condition.columns}
    found = _truth(whole, condition, table._replace(columns=columns))
    if (undefined := np.isinf(found)).any():
        raise InputError(
            f"The condition {condition!r} is undefined in {table.place(int(undefined.argmax()))}, "
            "as log(-1) and 0/0 are. Rule out such rows in it too, as in x > 0 & log(x) < 1."
        )
    return found


def only_rows(frame: Frame, rows: Array) -> Frame:
    """Some of a frame's rows, by their places."""

    def read(place: int) -> Column:
        column = frame.read(place)
        return column.holding(column.values[rows])

    return Frame(frame.names, len(rows), read)
