"""A sheet as an Excel workbook. Names are cells of text, and never formulas or links."""

import io
import re
from typing import Any

import xlsxwriter

from leastwise.results.layout import Numeric, Sheet, printable

_MARGIN = 3  # In characters, since Excel shows #### for a number that only just fits.


def _number_format(shown: str) -> str:
    """What makes Excel show a number as it is written here: "(0.000)" for (1.234)."""
    mantissa, exponent, _ = shown.replace("-", "").partition("e")
    pattern = re.sub(r"\d", "0", re.sub(r"[\d,]+", "0", mantissa, count=1))
    if "," in shown:
        pattern = f"#,##{pattern}"
    return pattern + ("E+00" + ")" * shown.endswith(")") if exponent else "")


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
        text, look = printable(cell), book.add_format(style | {"num_format": "@"})
        if text.startswith("<r>"):  # XlsxWriter would take this for its own XML.
            page.write_rich_string(row, column, *text.partition("r"), look)
        elif text:
            page.write_string(row, column, text, look)
        else:
            page.write_blank(row, column, None, look)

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
