"""One sheet of a workbook, written out as text so that it is read as any other table is."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from leastwise.data.files.delimited import DelimitedFile
from leastwise.data.files.dialect import NA_LABELS, Dialect
from leastwise.data.files.looks import figures_of
from leastwise.support.errors import InputError, listing, suggestion
from leastwise.support.forks import with_polars
lazy from leastwise.data.files.cells import shown_mark

_MARKED = re.compile(r"[0-9][.,][0-9]")


def _cell(value: Any, mark: str | None) -> Any:
    """A cell as it is to be written. With no `mark`, 1.234 is 1234e-3, which is the same number
    whatever the text beside it shows the decimal mark to be."""
    value = value / timedelta(days=1) if isinstance(value, timedelta) else value
    if not isinstance(value, float):
        return value
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    if mark:
        return repr(value).replace(".", mark)
    negative, digits, exponent = Decimal(repr(value)).as_tuple()
    return f"{'-' * negative}{''.join(map(str, digits))}e{exponent}"


def _mark_of(column: Sequence[Any]) -> str | None:
    """The decimal mark of any numbers that a column holds as text, or None if they leave it open."""
    cells = islice(filter(None, column), 1, None)  # The header may be a wavelength, as 1100,5.
    texts = (value.strip() for value in cells if isinstance(value, str))
    if not (written := {figures_of(text) for text in texts if _MARKED.search(text)} - {None}):
        return "."
    return with_polars(shown_mark, [*map(str, written)])


def _holds_only_text(column: Sequence[Any]) -> bool:
    """A column with nothing below its header may hold numbers in another file."""
    return {*map(type, column)} == {str} and len({*column}.difference(NA_LABELS)) > 1


class Workbook:
    """A workbook, whose sheets are written out under `stem` when they are first needed."""

    def __init__(self, path: Path, name: str, dialect: Dialect, stem: Path) -> None:
        self.path, self.name, self.dialect, self._stem = path, name, dialect, stem
        self._cells: dict[int, tuple[list[str | None], frozenset[int]]] = {}
        with self._opened() as book:
            self.sheets = book.sheet_names
            about = list(enumerate(book.sheets_metadata))
        self._grids = [n for n, sheet in about if sheet.typ == SheetTypeEnum.WorkSheet]
        shown = [n for n in self._grids if about[n][1].visible == SheetVisibleEnum.Visible]
        self._shown = shown or self._grids
        self._first = next((n for n, own in about if own.visible == SheetVisibleEnum.Visible), 0)

    @contextmanager
    def _opened(self) -> Iterator[CalamineWorkbook]:
        try:
            with self.path.open("rb") as file:  # Given a path, it would trust the suffix.
                yield CalamineWorkbook.from_filelike(file)
        except (CalamineError, OSError) as error:
            raise InputError(
                f"{self.name} cannot be read as a workbook ({error}). Save or copy it again. If it "
                "is a zip archive, unpack it."
            ) from None

    def _place(self, sheet: str | int) -> int:
        names = self.sheets
        if sheet in names:
            place = names.index(sheet)
        elif str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
            place = int(sheet) - 1
        else:
            hint = (
                suggestion(sheet, names) if isinstance(sheet, str) else f"It has {listing(names)}."
            )
            raise InputError(f"{self.name} has no sheet {sheet!r}. {hint}")
        if place not in self._grids:
            raise InputError(
                f"The sheet {names[place]!r} of {self.name} has no cells. Give another."
            )
        return place

    def _sheet(self, place: int, wanted: Sequence[str]) -> DelimitedFile:
        text, decimal = self._stem.with_suffix(f".{place}"), self.dialect.decimal
        if place not in self._cells:
            with self._opened() as book:
                sheet = book.get_sheet_by_index(place, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False)
            columns = [*zip(*rows, strict=True)]
            marks = [decimal or _mark_of(own) for own in columns]
            with text.open("w", encoding="utf-8", newline="") as out:
                csv.writer(out, lineterminator="\n").writerows(
                    map(_cell, r, marks, strict=True) for r in rows
                )
            texts = (j for j, own in enumerate(columns) if _holds_only_text(own))
            self._cells[place] = marks, frozenset(texts)
        as_written = self.dialect._replace(separator=",", encoding="utf_8")
        file = DelimitedFile(text, self.name, wanted, as_written, *self._cells[place])
        file.sheet = self.sheets[place]
        return file

    def table(self, wanted: Sequence[str]) -> DelimitedFile:
        """The sheet that was asked for, or the first that is shown, or else the only one that has the
        `wanted` columns."""
        if self.dialect.sheet is not None:
            return self._sheet(self._place(self.dialect.sheet), wanted)
        if not self._shown:
            raise InputError(f"{self.name} has no sheet with cells. Check the file.")
        filled, suitable = [], []
        for place in self._shown:
            with suppress(InputError):  # It is empty.
                filled.append(file := self._sheet(place, wanted))
                if set(wanted).issubset(file.names):
                    suitable.append(file)
                    if len(filled) == 1:
                        break
        if len(suitable) > 1:
            raise InputError(
                f"The sheets {listing(file.sheet for file in suitable)} of {self.name} all have the "
                "columns. Choose one with `sheet` (--sheet)."
            )
        file = (suitable or filled or [self._sheet(self._shown[0], wanted)])[0]
        if file.sheet != self.sheets[self._first]:
            file.notes.append(f"The sheet {file.sheet!r} was read, as the first has no such table.")
        return file
