"""How a file is written, and how its column names are matched to a formula's."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

NA_LABELS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
TRUTHS = {"true": 1.0, "false": 0.0}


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


class Verbatim(NamedTuple):
    """Rows as the file had them, in a Polars frame, with its header and its way of writing."""

    header: Sequence[str]
    rows: Any
    separator: str = ","
    decimal: str = "."


def tidy(text: str) -> str:
    """Text without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip())


def folded(name: str) -> str:
    """A column's name as it is compared."""
    return tidy(name).casefold()


def respelt(header: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The header's names, spelt as they are wanted where only case or spacing differs."""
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
