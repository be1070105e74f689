"""The gaps that do not matter, because they lie in a branch of where() that their row does not take."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.formula.evaluation import reads
from leastwise.data.formula.parsing import Formula
from leastwise.data.table import Table, Tables
from leastwise.rows.block import Pass


def with_unread(formula: Formula, table: Table, responses: bool = True) -> Table:
    """The table, knowing which rows of each column neither the formula nor an option reads."""
    if not formula.branched:
        return table
    factors = [*formula.factors, *filter(None, [formula.offset])]
    factors += formula.responses if responses else ()
    named, unread = {option.name for option in table.options.values()}, {}
    for name in formula.branched.intersection(formula.columns(responses)) - named:
        unread[name] = np.ones(table.rows, bool)
        for factor in factors:
            unread[name] &= ~reads(factor.node, name, table)
    return table._replace(unread=unread)


def _unread_then(formula: Formula, read: Callable, table: Any) -> Any:
    return read(with_unread(formula, table))


class Branching(NamedTuple):
    """Tables for the passes that learn a design, each `with_unread`."""

    tables: Tables
    formula: Formula

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tables, name)

    def run[Partial](self, task: Pass[Partial], width: int) -> Partial:
        read = partial(_unread_then, self.formula, task.read)
        return self.tables.run(task._replace(read=read), width)
