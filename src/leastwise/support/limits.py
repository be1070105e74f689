"""Refusing a design that is too large, before anything is allocated for it."""

import math
from collections.abc import Mapping

lazy import proclimits

from leastwise.support.errors import InputError

# At its peak a fit holds about this many float64 matrices of min(rows, columns) × columns.
_COPIES_IF_TALL, _COPIES_IF_WIDE = 10, 5
_ALWAYS_FITS = 2**28
# A category with this many levels, and a level for nearly every row, is an identifier.
_MANY_LEVELS, _IDENTIFIER_SHARE = 1000, 0.9


def require_memory(needed: float, job: str, advice: str) -> None:
    """Refuse a job that needs more bytes than the machine has, or its container allows."""
    if needed <= _ALWAYS_FITS:
        return
    memory: float
    if budget := proclimits.get_memory_budget():
        memory, limit = budget.limit, "this process is limited to"
    else:
        memory, limit = proclimits.get_machine_memory_bytes() or math.inf, "this machine has"
    if needed > memory:
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB, and {limit} {memory / 1e9:,.1f} GB. {advice}"
        )


def require_room(rows: int, columns: int, terms: Mapping[str, range] | None = None) -> None:
    """Refuse a design whose factor would not fit in memory, naming the widest of its terms."""
    copies = _COPIES_IF_WIDE if rows < columns else _COPIES_IF_TALL
    if (needed := 8 * min(rows, columns) * columns * copies) <= _ALWAYS_FITS:
        return
    advice = "Use fewer columns."
    widths = {term: len(made) for term, made in (terms or {}).items()}
    if max(widths.values(), default=0) > 1:
        widest = max(widths, key=widths.__getitem__)
        advice = (
            f"The term {widest!r} alone makes {widths[widest]:,} columns. If it is an ID or a "
            "measurement taken as a category, leave it out or convert it to numbers."
        )
    require_memory(needed, f"A design of {rows:,} rows and {columns:,} columns", advice)


def is_identifier(levels: int, rows: int) -> bool:
    """Whether a category is large, and has a level for nearly every row."""
    return levels > max(_MANY_LEVELS, _IDENTIFIER_SHARE * rows)


def refuse_identifier(name: str, levels: int, rows: int) -> None:
    """Refuse a category that `is_identifier`."""
    if is_identifier(levels, rows):
        raise InputError(
            f"{name!r} is taken as a category and has {levels:,} levels in {rows:,} rows, so it "
            "looks like an ID and would explain every row. Leave it out, or convert it to numbers."
        )
