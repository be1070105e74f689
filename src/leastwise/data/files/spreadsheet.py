"""One sheet of a workbook, written out as text so that it is read as any other table is."""

import csv
from datetime import timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from leastwise.data.files.dialect import Dialect
from leastwise.support.errors import InputError, listing, suggestion


def _cell(value: Any, decimal: str) -> Any:
    value = value / timedelta(days=1) if isinstance(value, timedelta) else value
    if not isinstance(value, float):
        return value
    is_whole = value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else repr(value).replace(".", decimal)


def _place(book: CalamineWorkbook, name: str, sheet: str | int | None) -> int:
    names = book.sheet_names
    if sheet is None:
        shown = [about.visible == SheetVisibleEnum.Visible for about in book.sheets_metadata]
        return shown.index(True) if any(shown) else 0
    if sheet in names:
        return names.index(sheet)
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return int(sheet) - 1
    hint = suggestion(sheet, names) if isinstance(sheet, str) else f"It has {listing(names)}."
    raise InputError(f"{name} has no sheet {sheet!r}. {hint}")


def write_sheet(workbook: Path, name: str, dialect: Dialect, target: Path) -> None:
    """Write a sheet, chosen by its name or its number from 1, or else the first that is shown."""
    try:
        book = CalamineWorkbook.from_path(workbook)
        sheet = book.get_sheet_by_index(_place(book, name, dialect.sheet), load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, OSError) as error:
        raise InputError(
            f"{name} cannot be read as a workbook ({error}). Save or copy it again."
        ) from None
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([_cell(value, dialect.decimal or ".") for value in row] for row in rows)
