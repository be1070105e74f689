"""A sheet as an Excel workbook. Names are cells of text, and never formulas or links."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import xlsxwriter

from leastwise.results.layout import Numeric, Sheet, printable
from leastwise.support.errors import InputError

_MARGIN = 3  # In characters, since Excel shows #### for a number that only just fits.
_NARROWEST, _WIDEST = 9, 100
_EPOCH = 1900  # Excel has no earlier dates, and miscounts the days of this year.
_LONGEST_TEXT = 32_767  # In a cell. XlsxWriter would cut off the rest.


def _number_format(shown: str) -> str:
    """What makes Excel show a number as it is written here: "(0.000)" for (1.234)."""
    mantissa, exponent, _ = shown.replace("-", "").partition("e")
    pattern = re.sub(r"\d", "0", re.sub(r"[\d,]+", "0", mantissa, count=1))
    if "," in shown:
        pattern = f"#,##{pattern}"
    return pattern + ("E+00" + ")" * shown.endswith(")") if exponent else "")


def _write_text(page: Any, row: int, column: int, cell: str, look: Any) -> None:
    if len(text := printable(cell)) > _LONGEST_TEXT:
        raise InputError(
            f"The text in row {row + 1}, column {column + 1} is too long for a worksheet, whose "
            f"cells hold {_LONGEST_TEXT:,} characters. Write the table as .csv or .parquet."
        )
    if text.startswith("<r>"):  # XlsxWriter would take this for its own XML.
        page.write_rich_string(row, column, *text.partition("r"), look)
    elif text:
        page.write_string(row, column, text, look)
    else:
        page.write_blank(row, column, None, look)


def rows_as_workbook(tables: Mapping[str, tuple[Sequence[str], Any]]) -> bytes:
    """The .xlsx file, with a worksheet for each header and its Polars frame."""
    options = {"in_memory": True, "remove_timezone": True}
    book = xlsxwriter.Workbook(file := io.BytesIO(), options)
    text, bold = (book.add_format({"num_format": "@", "bold": heavy}) for heavy in (False, True))
    day, time = (book.add_format({"num_format": f"yyyy-mm-dd{t}"}) for t in ("", " hh:mm:ss"))
    for name, (header, rows) in tables.items():
        page = book.add_worksheet(name)
        page.freeze_panes(1, 0)
        for column, (title, cells) in enumerate(zip(header, rows.get_columns(), strict=True)):
            _write_text(page, 0, column, title, bold)
            widest = max(len(title), _NARROWEST)
            for row, cell in enumerate(cells.to_list(), start=1):
                if isinstance(cell, bool):
                    page.write_boolean(row, column, cell)
                elif isinstance(cell, int | float) and abs(cell) < _exact_below(cell):
                    page.write_number(row, column, cell)
                elif isinstance(cell, date) and cell.year > _EPOCH:
                    page.write_datetime(row, column, cell, time if hasattr(cell, "hour") else day)
                    widest = max(widest, len(str(cell)))
                elif cell is not None:
                    _write_text(page, row, column, str(cell), text)
                    widest = max(widest, len(str(cell)))
            page.set_column(column, column, min(widest, _WIDEST) + _MARGIN)
    book.close()
    return file.getvalue()


def _exact_below(cell: float) -> float:
    """Excel has no infinity, and would round an ID of over 15 digits."""
    return 10**15 if isinstance(cell, int) else math.inf


def as_workbook(sheet: Sheet) -> bytes:
    """The .xlsx file. A cell that shows one plain number holds it, to all its digits."""
    book = xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True})
    page = book.add_worksheet(sheet.title)
    page.hide_gridlines(2)

    def write(row: int, column: int, cell: str, **style: Any) -> None:
        if isinstance(cell, Numeric) and cell.value is not None:
            look = book.add_format(style | {"num_format": _number_format(cell)})
            page.write_number(row, column, cell.value, look)
            return
        # In the format "@", a cell stays text even after it is edited.
        _write_text(page, row, column, cell, book.add_format(style | {"num_format": "@"}))

    table = [sheet.header, *sheet.rows]
    for row, cells in enumerate(table):
        ruled = {"top": row <= 1 or row - 1 in sheet.rules, "bottom": row == len(sheet.rows)}
        borders = {side: 1 for side, drawn in ruled.items() if drawn}
        for column, cell in enumerate(cells):
            write(row, column, cell, align="center" if column else "left", bold=not row, **borders)
    for column, cells in enumerate(zip(*table, strict=True)):
        page.set_column(column, column, max(map(len, cells)) + _MARGIN)
    page.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for row, note in enumerate(sheet.footer, start=len(table)):
        write(row, 0, note, font_size=9)
    book.close()
    return file.getvalue()
