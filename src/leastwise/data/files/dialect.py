"""How a file is written, and how its column names are matched to a formula's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from leastwise.data.columns import Column, Level
from leastwise.support.errors import InputError

# A spreadsheet saves 1100.0 as 1100, and 1100.50 as 1100,5. Smaller numbers may be labels such as 1.10.
_WAVELENGTH = re.compile(r"(?<![^\0])\d{3,}[.,]\d+(?![^\0])")
NA_LABELS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These could be a category's name, but in a column of numbers they can only mean a gap.
_NA_NUMBERS = ("na", "Na", "N/a", "n.a.", "NAN", "NaT", "None", "none", "Null", *".-–—?")
# What a spreadsheet writes where a formula fails, in English, German, French and Spanish.
SHEET_ERRORS = (
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#WERT!", "#BEZUG!", "#ZAHL!", "#NV", "#VALEUR!", "#NOM?", "#NOMBRE!", "#NUL!"),
    *("#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¡NUM!", "#¿NOMBRE?", "#N/D"),
)
FRACTION = "fraction"  # The unit of 2% once it is read as 0.02. Under a header of %, it stays 2.
TRUTHS = {"true": 1.0, "false": 0.0}
# Among these, NA may be Namibia or North America. NO is more often an answer than Norway.
_CODE = re.compile(r"(?!NO)[A-Z]{2}|EMEA|APAC|LATAM")
_MOST_CODES = 26**2
# What fixed-width exports and copying from web pages leave beside a text.
_INVISIBLE = " \0\u200b\u200e\u200f\ufeff"


class CellError(Exception):
    """A row that cannot be read. Its reader knows where the chunk lies, and says so."""

    def __init__(self, row: int, problem: str, advice: str) -> None:
        super().__init__(row, problem, advice)
        self.row, self.problem, self.advice = row, problem, advice


class Dialect(NamedTuple):
    """Each setting is worked out from the file unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    na: tuple[str, ...] | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    sheet: str | int | None = None
    header_rows: int | None = None


class Meaning(NamedTuple):
    """`kind` is "number", "integer" (too large for floats), "truth", "date", "clock", "label", or "unknown".

    For numbers `style` is the decimal mark if the column's own values show it; for dates, the format;
    for labels, their `label_style`. A `unit` is written on each number, and negative ones may be
    `bracketed`.
    """

    kind: str
    style: str | None = None
    unit: str = ""
    bracketed: bool = False


class Codes(NamedTuple):
    """Whether a column's labels are two-letter codes, and where an `NA` was first taken as a gap.

    Either may be unknown so far, since in sorted data the two can lie in different chunks or files.
    """

    coded: bool | None = None
    gap: Any = None

    def then(self, later: Codes, name: str) -> Codes:
        """What is known once later rows are added, unless that makes `NA` ambiguous."""
        both = Codes(later.coded if self.coded is None else self.coded, self.gap or later.gap)
        if both.coded and both.gap:
            raise InputError(
                f"In {both.gap}, {name!r} is 'NA', which among two-letter codes could be one of "
                "them or a gap. Give na='' (--na '') if it is a code, or na='NA' if it is a gap."
            )
        return both


def is_code(label: Level) -> bool:
    """Whether a label is like a code of which `NA` could be another."""
    return bool(_CODE.fullmatch(str(label)))


def are_codes(labels: Sequence[Level]) -> bool | None:
    """Whether most labels are such codes, if there are any labels."""
    return 2 * sum(map(is_code, labels[:_MOST_CODES])) >= len(labels) if labels else None


class Verbatim(NamedTuple):
    """Rows as the file had them, in a Polars frame, with its header and its way of writing."""

    header: Sequence[str]
    rows: Any
    separator: str = ","
    decimal: str = "."
    is_text: bool = False  # Whether the file had no types, so that its text may be numbers.
    labels: frozenset[int] = frozenset()  # The places of the columns that a model takes as labels.
    texts: frozenset[int] | None = None  # For a workbook, those of the columns that hold only text.


class Parsed(NamedTuple):
    """A chunk's columns, what it shows of those where `NA` could be a code, and any notes."""

    columns: dict[str, Column]
    rows: int
    codes: dict[str, Codes]
    notes: list[str]
    verbatim: Verbatim | None = None
    percentages: Sequence[str] = ()


def gap_spellings(dialect: Dialect) -> tuple[str, ...]:
    """What marks a gap among numbers."""
    own = (*NA_LABELS, *_NA_NUMBERS) if dialect.na is None else ("", *dialect.na)
    return *own, *SHEET_ERRORS


def tidy(text: str) -> str:
    """Text without the spaces and invisible marks around it, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip().strip(_INVISIBLE))


def _shortest(number: re.Match[str]) -> str:
    return number[0].replace(",", ".").rstrip("0").rstrip(".")


def folded(name: str) -> str:
    """A column's name as it is compared. Several may be joined by null characters."""
    return _WAVELENGTH.sub(_shortest, tidy(name).casefold())


def respelt(header: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The header's names, spelt as they are wanted where they differ only as `folded` allows."""
    exact = set(wanted)
    names = [name if name in exact else tidy(name) for name in header]
    if (present := set(names)) >= exact:
        return names
    counts = Counter(map(folded, names))
    spellings = {folded(name): name for name in wanted if name not in present}
    return [
        spellings.get(folded(n), n) if counts[folded(n)] == 1 and n not in exact else n
        for n in names
    ]
