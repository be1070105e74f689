"""Finding a table's separator and header row. The formula says which names to look for."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leastwise.data.files.dialect import Dialect, folded
from leastwise.support.errors import InputError

SPACES = " "  # As a separator, any run of spaces and tabs.
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_DEEPEST_HEADER, _ROWS_JUDGED = 200, 12


class Header(NamedTuple):
    """`lines` counts those above the data. `width` exceeds the names if rows end in a separator."""

    separator: str
    names: list[str]
    lines: int
    width: int


def _rows(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row that is not blank, and the number of lines up to its end."""
    if separator == SPACES:
        lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield row, reader.line_num
    except csv.Error:  # Under the wrong separator a quote may swallow the file.
        return


def find_header(text: str, name: str, wanted: Sequence[str], dialect: Dialect) -> Header:
    """The row with the most wanted names and, among equals, the first that is as wide as the data."""
    skipped = dialect.skip_rows or 0
    lines = [line + "\n" for line in text.split("\n", skipped + 2 * _DEEPEST_HEADER)[skipped:-1]]
    sought, best = {folded(column) for column in wanted}, None
    best_score: tuple[int, ...] = ()
    separators = [dialect.separator] if dialect.separator else _SEPARATORS
    deepest = _DEEPEST_HEADER if dialect.skip_rows is None else 1
    for preference, separator in enumerate(separators):
        rows = list(_rows(lines, separator))
        for place, (row, end) in enumerate(rows[:deepest]):
            below = [cells for cells, _ in rows[place + 1 : place + 1 + _ROWS_JUDGED]] or [row]
            width = Counter(map(len, below)).most_common(1)[0][0]
            trailing = width == len(row) + 1 and not any(
                cells[-1].strip() for cells in below if len(cells) == width
            )
            # As NumPy writes it.
            if row[0].startswith("#") and len(row) >= width and separator == SPACES:
                row = " ".join(row).lstrip("# ").split() or row
            elif (
                width == len(row) + 1
                and not trailing
                and all(len(cells) == width and cells[0].isdecimal() for cells in below)
                and below[0][0] == "1"
            ):
                row = ["", *row]  # R numbers the rows, and gives that column no heading.
            fits, named = width == len(row) or trailing, sum(map(bool, map(str.strip, row)))
            # Folded together, since a row may have 100,000 cells.
            found = len(sought.intersection(map(str.strip, folded("\0".join(row)).split("\0"))))
            score = found, fits, named > 1 and separator != SPACES, named > 1, -end, -preference
            if score > best_score:
                columns = len(row) + 1 if trailing else len(row)
                best, best_score = Header(separator, row, skipped + end, columns), score
    if best is None:
        raise InputError(f"{name} is empty. Check the export, or the command that feeds it.")
    return best
