"""Finding a table's separator and header row. The formula says which names to look for."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leastwise.data.files.dialect import Dialect, folded
from leastwise.data.files.looks import is_value
from leastwise.support.errors import InputError

SPACES = " "  # As a separator, any run of spaces and tabs.
UNIT_IN_NAME = re.compile(r" ?(\([^()\0]+\)|\[[^\[\]\0]+\])(?=\0|$)")
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_DEEPEST_HEADER, _ROWS_JUDGED, _CELLS_JUDGED = 200, 12, 8
_FIRST_LINES = 32  # Enough to judge a table that starts the file.


class Line(NamedTuple):
    """A row that is not blank, and the number of lines before its start and up to its end."""

    cells: list[str]
    start: int
    end: int


class Match(NamedTuple):
    """The file's first `lines`, and the `place` of the one most like a header, where so many wanted
    names were `found`. `width` exceeds the names if rows end in a separator."""

    separator: str
    lines: list[Line]
    place: int
    names: list[str]
    width: int
    found: int


def _split(lines: Sequence[str], separator: str, skipped: int) -> Iterator[Line]:
    if separator == SPACES:
        lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), skipped
    try:
        for row in reader:
            if any(cells := [*map(str.strip, row)]):
                yield Line(cells, start, skipped + reader.line_num)
            start = skipped + reader.line_num
    except csv.Error:  # Under the wrong separator a quote may swallow the file.
        return


def uncommented(row: list[str], separator: str) -> list[str]:
    """A row without the mark that makes it a comment, as NumPy, MATLAB and loggers write headers."""
    marks = "#%" if separator == SPACES else "#"
    first = row[0].lstrip(marks).strip()
    if first == row[0] or " " in first:  # "# of rooms" is a name.
        return row
    if first:
        return [first, *row[1:]]
    return row[1:] if separator == SPACES and len(row) > 1 else row


def _below(lines: Sequence[Line], place: int) -> list[list[str]]:
    """The rows that follow one, as far as a blank line that might end its table."""
    following = lines[place + 1 : place + 1 + _ROWS_JUDGED]
    breaks = (n for n in range(2, len(following)) if following[n].start > following[n - 1].end)
    return [line.cells for line in following[: next(breaks, None)] or [lines[place]]]


def _as_header(
    row: list[str], below: list[list[str]], separator: str, sought: set[str], is_split: bool
) -> tuple[list[str], int, bool]:
    """A row's names, the table's width, and whether that suits the rows `below`. R's quotes, or
    the user, may show that `1,5` `is_split` at its comma."""
    width = Counter(map(len, below)).most_common(1)[0][0]
    if folded(row[0]) not in sought and len(bare := uncommented(row, separator)) >= width:
        row = bare
    if width != len(row) + 1:
        if width == len(row) - 1 and not row[-1]:  # Only the header ends in a separator.
            row = row[:-1]
        return row, len(row), width == len(row)
    if not any(cells[-1] for cells in below if len(cells) == width):
        return row, width, True
    if separator == "," and width == 2 and not is_split and all(c[-1].isdecimal() for c in below):
        return row, len(row), False  # One column, with decimal commas.
    if below[0][0] == "1" and all(len(cells) == width and cells[0].isdecimal() for cells in below):
        return ["", *row], width, True  # R numbers the rows, and gives that column no heading.
    return row, len(row), False


def _count_found(row: list[str], sought: set[str]) -> int:
    """How many of the names are in a row, with or without a unit after them."""
    text = "\0".join(row)  # Folded together, since a row may have 100,000 cells.
    if "(" in text or "[" in text:
        text += "\0" + UNIT_IN_NAME.sub("", text)
    return len(sought.intersection(folded(text).split("\0")))


def _value_share(rows: list[list[str]]) -> float:
    """With no names to go by, this tells that `1,5;2,5` is two numbers."""
    cells = [cell for row in rows[-3:] for cell in row[:_CELLS_JUDGED]]
    return sum(map(is_value, cells)) / len(cells)


def find_header(text: str, name: str, wanted: Sequence[str], dialect: Dialect) -> Match:
    """The row with the most wanted names and, among equals, the first that is as wide as the data."""
    best, is_sure = _best_match(text, _FIRST_LINES, wanted, dialect)
    if not (best and is_sure and any(map(is_value, _below(best.lines, 0)[0]))):
        best = _best_match(text, 2 * _DEEPEST_HEADER, wanted, dialect)[0]
    if best is None:
        raise InputError(f"{name} is empty. Check the export, or the command that feeds it.")
    if best.width == 1 and not (dialect.separator or dialect.decimal) and _may_be_numbered(best):
        raise InputError(
            f"The rows of {name} start with 1, 2 and so on before a comma, which may follow their "
            "numbers or mark decimals. Give separator=',' (--separator) or decimal=',' (--decimal)."
        )
    return best


def _may_be_numbered(match: Match) -> bool:
    rows = [",".join(cells) for cells in _below(match.lines, match.place)]
    return all(re.fullmatch(f"{n},[0-9]+", row) for n, row in enumerate(rows, start=1))


def _best_match(
    text: str, count: int, wanted: Sequence[str], dialect: Dialect
) -> tuple[Match | None, bool]:
    """The best of the first `count` lines, and whether no later one could do better."""
    skipped = dialect.skip_rows or 0
    texts = [line + "\n" for line in text.split("\n", skipped + count)[skipped:-1]]
    sought, best = {folded(column) for column in wanted}, None
    is_split = dialect.separator == "," or any(line.startswith('"1",') for line in texts)
    best_score: tuple[float, ...] = ()
    separators = [dialect.separator] if dialect.separator else _SEPARATORS
    deepest = _DEEPEST_HEADER if dialect.skip_rows is None else 1
    for preference, separator in enumerate(separators):
        lines, share = list(_split(texts, separator, skipped)), None
        for place, line in enumerate(lines[:deepest]):
            below = _below(lines, place)
            row, width, fits = _as_header(line.cells, below, separator, sought, is_split)
            found = _count_found(row, sought)
            several = sum(map(bool, row)) > 1
            if share is None and fits and several and not found:
                share = _value_share(below)
                share = 0 if separator == SPACES and share < 1 else share  # Labels have spaces too.
            evident = share if share and fits and several and not found else 0
            plainly = several and separator != SPACES
            score = found, fits, several, evident, plainly, -line.end, -preference
            if score > best_score:
                best, best_score = Match(separator, lines, place, row, width, found), score
                if sought and found == len(sought) and fits and plainly and not place:
                    return best, 2 * len(lines) > len(texts)  # Unless most were blank.
    return best, False
