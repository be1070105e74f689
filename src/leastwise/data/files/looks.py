"""What one cell looks like. That is enough to tell a row of data from the rows around a table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from leastwise.data.files.dialect import Dialect, gap_spellings

MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
NUMBER = r"(?:[0-9](?:[.,]?[0-9]|['’ \xa0\u202f][0-9]{3})*\.?|[.,][0-9]+)(?:[eEdD][-+]?[0-9]+)?"
_AMOUNT = re.compile(
    rf"(?!\(.*[a-z])\(?[-+−]?(?:[A-Z]{{0,2}}[$€£¥₹]\s*|[A-Z]{{3}} )?[-+−(]?({NUMBER})\s?"
    r"(?:(?:[%‰°$€£¥]|[^\W\d_])[^\d\s]{0,7}|(?<=\s)[^\W\d_]\S{0,7})?\)?"
)
_OTHER_VALUE = re.compile(
    rf"([0-9]{{1,4}}[-/. ]([0-9]{{1,2}}|{MONTH})[-/. ]|{MONTH}\.? [0-9]{{1,2}},? |[0-9]{{1,2}}:)[0-9].*"
    r"|(?i:true|false|[-+]?inf(inity)?)"
)
_LONGEST_VALUE = 48
# What people and instruments write in place of a measurement.
_FLAG = re.compile(
    r"(?i)[<>≤≥].*|n\.?[dq]\.?|b\.?d\.?l\.?|b[lq][lq]|lo[dq]|trace|blank|missing|absent|unknown|refused"
    r"|err(or)?|invalid|fail(ed)?|over(flow|load|range)?|ovr|pending|tbd|(not?|below|above) .*|[#*?]+"
)
_SYMBOL = (
    r"[kMGTcdhmnpuµμ]?([mgslLAVWJNKMFSTCHΩ]|Hz|Pa|mol|bar|eV|Wh|Ah|Da|Bq|Gy|Sv|[oO]hms?|AU|rad|cal|B)"
    r"|(?i:sec|min|hr?|d|wk|mo|yr|deg ?[CFKT]?|ppm|ppb|ppt|psi|psu|atm|torr|mmhg|rpm|dbm?|ft|in|mi|lb|oz"
    r"|t|ha|mph|kt|cfs|ntu|a\.?u\.?|abs|od|rfu|rlu|cps|cpm|lux|pct|percent|usd|eur|gbp|chf|jpy|count"
    r"|second|minute|hour|day|week|month|year|degree|volt|amp|watt|gram|met(er|re)|inch(es)?|feet|mile"
    r"|knot|unit|dollar|euro|celsius|kelvin|arb\.?( ?units?)?)s?"
)
_UNIT = re.compile(rf"({_SYMBOL})(-?[1-3])?([ .*]({_SYMBOL})(-?[1-3])?)*|.*[/%‰°^²³·$€£¥].*")
_BRACKETED = re.compile(r"[(\[](.*)[)\]]")
_LONGEST_UNIT = 24
_DIGITS = re.compile(r"[0-9]+")
_JUDGED_AT_EACH_END = 12  # A row may have 100,000 cells.

type Row = Sequence[str]


def figures_of(cell: str) -> str | None:
    """The number in a cell, as it is written, if the cell is a number with or without a unit."""
    found = _AMOUNT.fullmatch(cell) if len(cell) <= _LONGEST_VALUE else None
    return found[1] if found else None


def is_value(cell: str) -> bool:
    """Whether a cell is a number, an amount, a date, a time or a truth value."""
    is_plain = cell.lstrip("-").replace(".", "", 1).isdecimal()  # The usual cell, and much quicker.
    return is_plain or bool(figures_of(cell) or _OTHER_VALUE.fullmatch(cell))


def is_flag(cell: str) -> bool:
    """Whether a cell, such as `<LOD`, stands for a measurement."""
    return bool(_FLAG.fullmatch(cell))


def is_unit(cell: str) -> bool:
    """Whether a cell is surely a unit. Others may be too."""
    return len(cell) <= _LONGEST_UNIT and bool(_BRACKETED.fullmatch(cell) or _UNIT.fullmatch(cell))


def unbracketed(unit: str) -> str:
    """`mg/L` for `[mg/L]`."""
    return found[1].strip() if (found := _BRACKETED.fullmatch(unit)) else unit


class Profile(NamedTuple):
    """What a table's rows look like: their `width`, which of the `judged` columns are `typed`, by
    holding values and not words, and how gaps are spelt."""

    width: int
    judged: Sequence[int]
    typed: Sequence[int]
    gaps: frozenset[str]

    def filled(self, row: Row, places: Sequence[int] | None = None) -> list[str]:
        """The row's cells that are not gaps, in some columns or else in all that are judged."""
        places = self.judged if places is None else places
        return [row[j] for j in places if j < len(row) and row[j] not in self.gaps]

    def has_value(self, row: Row) -> bool:
        """Whether there is a value in any column that should have one."""
        return any(map(is_value, self.filled(row, self.typed)))

    def is_foreign(self, row: Row) -> bool:
        """Whether a row cannot be read as one of the table's."""
        return len(row) != self.width or not all(map(is_value, self.filled(row, self.typed)))

    def is_data(self, row: Row) -> bool:
        """Whether a row is like the table's, and has something in it to fit."""
        return not self.is_foreign(row) and self.has_value(row)

    def is_named_data(self, row: Row) -> bool:
        """Whether a row is data but for a name such as `QC` in a first column of numbered IDs."""
        others = [j for j in self.typed if j]
        is_whole = len(row) == self.width and len(others) > 1
        return is_whole and all(is_value(row[j]) for j in others)

    def is_wordy(self, row: Row, data: Sequence[Row]) -> bool:
        """Whether a row has only words where the `data` has values, and nothing that recurs there."""
        words = self.filled(row, self.typed)
        if not words or any(is_value(word) or is_flag(word) for word in words):
            return False
        shapes = {j: _shape(cell) for j in self.judged for cell in self.filled(row, [j])}
        return not any(_shape(other[j]) == shapes[j] for j in shapes for other in data)

    def is_heading(self, row: Row, data: Sequence[Row]) -> bool:
        """Whether a row is wordy, and unlike `Bob,sick`, which is data with stray text."""
        words = self.filled(row, self.typed)
        unnamed = len(self.filled(row)) == len(words) > 1
        telling = unnamed or len(set(words)) > 1 or any(map(is_unit, words))
        return telling and self.is_wordy(row, data)


def _shape(cell: str) -> str:
    """What `S1` and `S12` have in common."""
    return _DIGITS.sub("0", cell)


def breaks_pattern(cell: str, labels: Sequence[str]) -> bool:
    """Whether some labels are numbered alike, as `S1`, `S2` and `S3` are, and a cell is not."""
    shapes = {*map(_shape, labels)}
    is_series = len(shapes) == 1 and len(set(labels)) > 2
    return is_series and _shape(cell) not in shapes


def profile_of(rows: Sequence[Row], width: int, dialect: Dialect) -> tuple[Profile, list[Row]]:
    """The profile of a table's first rows, and those of them that have a value."""
    ends = [*range(width)[:_JUDGED_AT_EACH_END], *range(width)[-_JUDGED_AT_EACH_END:]]
    judged = sorted(set(ends))
    profile = Profile(width, judged, judged, frozenset(gap_spellings(dialect)))
    rows = [row for row in rows if len(row) == width]
    typed = []
    for j in judged:
        cells = [row[j] for row in rows if row[j] not in profile.gaps]
        if cells and 2 * sum(map(is_value, cells)) >= len(cells):
            typed.append(j)
    return profile._replace(typed=typed), [*filter(profile.has_value, rows)]
