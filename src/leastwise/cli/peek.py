"""`leastwise peek`: a file's columns, their types and gaps, and how it was read."""

import json
from typing import Any

import numpy as np

from leastwise.cli import console
from leastwise.data.files.outline import MOST_LEVELS, Contents, Outline, outline_of
from leastwise.data.files.scan import Scan
from leastwise.data.timetext import time_texts
from leastwise.results import layout
from leastwise.support.errors import counted, listing

_TYPES = {"number": "number", "time": "time", "label": "category", None: "empty"}
_SECONDS_PER_DAY, _LEVELS_SHOWN, _LONGEST_LEVEL = 86_400, 3, 16


def _type(column: Contents) -> str:
    return "unreadable" if column.problem else _TYPES[column.kind]


def _ends(column: Contents) -> list[str]:
    """The least and the greatest value."""
    ends = column.low, column.high
    if column.kind != "time":
        return [*map(layout.number, ends)]
    seconds = [round(days * _SECONDS_PER_DAY) for days in ends]
    return time_texts(np.array(seconds, "m8[s]" if column.is_duration else "M8[s]"))


def _values(column: Contents) -> str:
    if column.kind != "label":
        return " to ".join(_ends(column)) if column.kind else ""
    if len(column.levels) == MOST_LEVELS:
        return f"{MOST_LEVELS:,} levels or more"
    return listing((str(level)[:_LONGEST_LEVEL] for level in column.levels), _LEVELS_SHOWN)


def _as_text(found: Outline, name: str) -> str:
    rows = []
    for own, column in found.columns.items():
        gaps = "" if column.problem else f"{column.gaps:,}"
        rows.append([own, _type(column), found.remarks.units.get(own, ""), gaps, _values(column)])
    problems = [column.problem for column in found.columns.values() if column.problem]
    title = f"{name}: {counted(found.rows, 'row')}, {counted(len(rows), 'column')}"
    header = ["column", "type", "unit", "gaps", "values"]
    footer = [*found.layout, *found.remarks.notes, *problems]
    return layout.as_text(layout.Sheet(title, header, rows, footer))


def _as_record(found: Outline) -> dict[str, Any]:
    columns = []
    for name, column in found.columns.items():
        own: dict[str, Any] = {"name": name, "type": _type(column)}
        own["unit"] = found.remarks.units.get(name)
        own |= {"problem": column.problem} if column.problem else {"gaps": column.gaps}
        if column.kind == "label":
            own["levels"] = column.levels
        elif column.kind:
            is_plain = column.kind == "number" and np.isfinite([column.low, column.high]).all()
            own["range"] = [column.low, column.high] if is_plain else _ends(column)
        columns.append(own)
    return {
        "rows": found.rows,
        "columns": columns,
        "layout": found.layout,
        "notes": found.remarks.notes,
    }


def show_files(data: Scan, as_json: bool) -> None:
    """Print what the files hold."""
    found, (_, name), others = outline_of(data), data.files[0], len(data.files) - 1
    name += f" and {counted(others, 'other file')}" if others else ""
    console.show(json.dumps(_as_record(found)) if as_json else _as_text(found, name))
