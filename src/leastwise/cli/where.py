"""--where: choosing the rows of files, and saying how many were kept."""

from functools import partial
from operator import add

import numpy as np

from leastwise.data.conditions import verdicts
from leastwise.data.files.scan import Scan
from leastwise.data.rowoptions import Term
from leastwise.data.streams import Request, tables_of
from leastwise.data.table import Table
from leastwise.data.terms import term_of
from leastwise.kernels.arrays import Array
from leastwise.rows.block import Pass
from leastwise.support.errors import InputError, counted


def _count_verdicts(condition: Term, table: Table) -> Array:
    """How many rows there are, how many meet the condition, and in how many a gap leaves that open."""
    found = verdicts(condition, table)
    return np.array([table.rows, (found == 1).sum(), np.isnan(found).sum()])


def choose_rows(data: Scan, text: str, missing: str | None) -> str:
    """Hold `data` to the rows that meet a condition, and give a note of their number. That takes a
    reading of the condition's columns."""
    try:
        condition = term_of(text)
        stream = data.stream(condition.columns)
    except InputError as error:
        raise InputError(
            f"--where {text!r} cannot be used. {error} In a condition, put text in quotes, as in "
            "\"year > 2010 & sex == 'f'\"."
        ) from None
    tables = tables_of(stream, Request(condition.columns), {})
    counting = Pass(partial(_count_verdicts, condition), add)
    rows, kept, undecided = tables.run(counting, 1) if tables.first.rows else (0, 0, 0)
    if undecided and missing == "raise":
        raise InputError(
            f"--where {text!r} cannot be decided in {counted(undecided, 'row')} with gaps. Fill "
            "them in, or give --missing drop to leave out such rows."
        )
    if not kept:
        raise InputError(f"--where {text!r} keeps none of the {counted(rows, 'row')}. Check it.")
    data.where = condition
    gaps = f" Gaps left it undecided in {undecided:,} of the others." if undecided else ""
    return f"Kept {kept:,} of {counted(rows, 'row')}, where {text}.{gaps}"
