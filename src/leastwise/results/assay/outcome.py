"""A finished calibration: its tables, and their printout, files and page."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from leastwise.results.assay.standards import Panel
from leastwise.results.layout import Sheet, as_html, as_text, number, probability
from leastwise.results.summary import sheets
lazy from leastwise.data.files.dialect import Verbatim
lazy from leastwise.results.assay.plots import draw_calibration, is_wide
lazy from leastwise.results.export import as_rows, table_suffix, write_rows, write_workbook
lazy from leastwise.results.figure import Plot
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.report import picture, write_page

MOST_PRINTED, _MOST_PICTURES = 60, 100
_HEADINGS = {"recovery": "recovery %", "r2": "R²", "lack_of_fit_p": "lack of fit p"}


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """What `lw.calibrate` gives. The three tables are pandas frames."""

    results: pd.DataFrame  # A row for each unknown: its concentration, `low`, `high` and `flag`.
    standards: pd.DataFrame  # What the curve has `found` for each, and its `recovery` in percent.
    curves: pd.DataFrame  # Coefficients, the p-value of lack of fit, and the three limits.
    notes: list[str]
    level: float  # Of the intervals.
    _title: str
    _panels: Sequence[Panel]
    _dialect: tuple[str, str]  # The separator and the decimal mark of the unknowns' file.

    def sheets(self, most: int | None = None) -> list[Sheet]:
        """The tables as they are shown, with at `most` so many rows of each."""
        tables = {"Results": self.results, "Standards": self.standards, self._title: self.curves}
        shown = [_sheet(title, table, most) for title, table in tables.items() if len(table)]
        return [*shown[:-1], shown[-1]._replace(footer=[*shown[-1].footer, *self.notes])]

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self.sheets(MOST_PRINTED)))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.sheets(MOST_PRINTED)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the results as .csv, .tsv or .parquet, or every table and the notes as .xlsx."""
        if table_suffix(path) != ".xlsx":
            write_rows(iter([Verbatim(*as_rows(self.results)[:2], *self._dialect)]), path)
            return
        notes = pd.DataFrame({self._title: self.notes})
        tables = [self.results, self.standards, self.curves, notes]
        named = zip(("Results", "Standards", "Curves", "Notes"), tables, strict=True)
        write_workbook({name: as_rows(table) for name, table in named if len(table)}, path)

    def plot(self, *, ax: Any = None, log: bool | str | None = None) -> Plot:
        """Each curve with its standards and unknowns, beside the standards' recovery. Unless `log`
        says otherwise, the axes are logarithmic if the standards span two decades."""
        return self._drawn(self._panels, ax, log)

    def _drawn(self, panels: Sequence[Panel], ax: Any, log: bool | str | None) -> Plot:
        log = is_wide(panels) if log is None else log
        return draw_calibration(panels, Page(ax, self.level, log))

    def report(self, path: str | os.PathLike[str], *, log: bool | str | None = None) -> None:
        """Write one self-contained HTML page with the tables, and each curve's fit and plot."""
        parts = [*map(as_html, self.sheets())]
        for panel in self._panels[:_MOST_PICTURES]:
            figure = self._drawn([panel._replace(label="")], None, log)
            parts += [
                picture(panel.label or "The curve", figure),
                *map(as_html, sheets(panel.fit, level=self.level)),
            ]
        write_page(path, self._title, "Calibration", parts)


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if column == "recovery":
        return "" if math.isnan(value) else f"{value:.1f}"
    if 1e4 <= abs(value) < 1e12:  # Peak areas are read more easily without an exponent.
        return f"{value:.0f}"
    return probability(value) if column == "lack_of_fit_p" else number(value, 5)


def _sheet(title: str, table: pd.DataFrame, most: int | None) -> Sheet:
    rows = [
        [*map(_cell, table.columns, row, strict=True)]
        for row in table[:most].itertuples(index=False)
    ]
    if table.columns[-1] == "flag":  # Words are set flush left.
        widest = max(len(row[-1]) for row in [["flag"], *rows])
        rows = [[*row[:-1], row[-1].ljust(widest)] for row in rows]
    cut = [f"Only the first {len(rows)} of {len(table):,} rows are shown."]
    header = [_HEADINGS.get(name, name) for name in table.columns]
    header[-1] = header[-1].ljust(len(rows[0][-1])) if header[-1] == "flag" else header[-1]
    return Sheet(title, header, rows, cut if len(rows) < len(table) else [])
