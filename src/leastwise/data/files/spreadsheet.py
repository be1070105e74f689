"""One sheet of a workbook, written out as text so that it is read as any other table is."""

import csv
from pathlib import Path
from typing import Any

from leastwise.errors import InputError, listing, suggestion

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _cell(value: Any) -> Any:
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        else value
    )


def write_sheet(workbook: Path, name: str, sheet: str | int | None, target: Path) -> None:
    """Write a sheet, chosen by its name or its number from 1, or else the first."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(workbook)
        names = book.sheet_names
        if sheet in names:
            place = names.index(sheet)
        elif sheet is None or (str(sheet).isdecimal() and 1 <= int(sheet) <= len(names)):
            place = int(sheet or 1) - 1
        else:
            hint = (
                suggestion(sheet, names) if isinstance(sheet, str) else f"It has {listing(names)}."
            )
            raise InputError(f"{name} has no sheet {sheet!r}. {hint}")
        rows = book.get_sheet_by_index(place, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
    except (CalamineError, OSError) as error:
        raise InputError(
            f"{name} cannot be read as a workbook ({error}). Save or copy it again."
        ) from None
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)
