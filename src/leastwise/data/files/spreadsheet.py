"""One sheet of a workbook, written out as text so that it is read as any other table is."""

import csv
from datetime import timedelta
from pathlib import Path
from typing import Any

from leastwise.support.errors import InputError, listing, suggestion

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _cell(value: Any, decimal: str) -> Any:
    value = value / timedelta(days=1) if isinstance(value, timedelta) else value
    if not isinstance(value, float):
        return value
    return (
        int(value)
        if value.is_integer() and abs(value) < 2**53
        else repr(value).replace(".", decimal)
    )


def write_sheet(
    workbook: Path, name: str, sheet: str | int | None, decimal: str, target: Path
) -> None:
    """Write a sheet, chosen by its name or its number from 1, or else the first that is shown."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(workbook)
        names = book.sheet_names
        if sheet is None:
            shown = [about.visible == SheetVisibleEnum.Visible for about in book.sheets_metadata]
            place = shown.index(True) if any(shown) else 0
        elif sheet in names:
            place = names.index(sheet)
        elif str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
            place = int(sheet) - 1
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
        csv.writer(file, lineterminator="\n").writerows(
            [_cell(value, decimal) for value in row] for row in rows
        )
