"""What a column of text means: numbers in some style, dates, truth values or labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.data.columns import HUGE, Column, Level, as_level, label_column
from leastwise.data.files.dialect import Dialect, tidy
from leastwise.data.frames import as_column

NA_LABELS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These could be a category's name, but in a column of numbers they can only mean a gap.
_NA_NUMBERS = (
    *NA_LABELS,
    "na",
    "Na",
    "N/a",
    "n.a.",
    "NAN",
    "NaT",
    "None",
    "none",
    "Null",
    ".",
    "-",
    "–",
    "—",
    "?",
)
_TRUTHS = {"true": 1.0, "false": 0.0}

_SPACERS = "[ \u00a0\u202f\u2009'’]"
_PLAIN = r"[-+]?[0-9]{1,30}(\.[0-9]+)?"
_SPECIAL = r"(?i)^[-+]?(inf|infinity|nan)$"
_TORN = r"^[-+]?[1-9][0-9]{{0,2}}{}[0-9]{{3}}$"  # 1,234: a thousand, or one and a bit.
# An amount with a unit, a currency or brackets: numbers to be cleaned, and never a category.
_DECORATED = r"^([^\w]{0,3}|[A-Z]{3} )\d[\d.,\s]*([dD][-+]?\d+|[^\d]{0,6})$"
_FEW_LABELS = 20
_TIME = r"^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?$"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS = (
    rf"[0-9]{{1,4}}[-/.]([0-9]{{1,2}}|{_MONTH})[-/.][0-9]{{1,4}}",
    rf"[0-9]{{1,2}} {_MONTH} [0-9]{{4}}",
    rf"{_MONTH} [0-9]{{1,2}}, [0-9]{{4}}",
)
_DATE = rf"^({'|'.join(_DAYS)})([T ][0-9]{{1,2}}:.*)?$"
_CLOCKS = (
    "",
    " %H:%M:%S%.f",
    "T%H:%M:%S%.f",
    " %H:%M",
    "T%H:%M",
    "T%H:%M:%S%.f%#z",
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f %#z",
    " %I:%M:%S %p",
    " %I:%M %p",
)


class CellError(Exception):
    """A row that cannot be read. Its reader knows where the chunk lies, and says so."""

    def __init__(self, row: int, problem: str, advice: str) -> None:
        super().__init__(row, problem, advice)
        self.row, self.problem, self.advice = row, problem, advice


class Meaning(NamedTuple):
    """`kind` is "number", "integer" (too large for floats), "truth", "date", "clock", "label", or "unknown".

    For numbers `style` is the decimal mark if the column's own values show it; for dates, the format;
    for labels, it is set if they are numbers.
    """

    kind: str
    style: str | None = None


def _number_pattern(mark: str) -> str:
    group = f"({_SPACERS}|[{'.' if mark == ',' else ','}])"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    return f"^[-+]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


def cleaned(text: pl.Series, dialect: Dialect) -> pl.Series:
    """Values without spaces or quotes around them, and null where they spell a gap."""
    text = text.str.strip_chars().str.strip_chars('"').str.replace("−", "-", literal=True)
    return text.set(
        text.is_in(list(_NA_NUMBERS if dialect.na is None else ("", *dialect.na))), None
    )


def _shown_mark(values: pl.Series) -> str | None:
    """The decimal mark that values rule in, by being numbers in one style only."""
    point, comma = (values.str.contains(_number_pattern(mark)) for mark in ".,")
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return None if not points and not commas else "." if points >= commas else ","


def are_plain_decimals(text: pl.Series) -> bool:
    """Whether every value is a float as programs write them, and some point can only be a decimal one."""
    some = (value for value in text.head(20) if value and "." in value)
    shown = any(not re.fullmatch(_TORN.format("[.]"), value) for value in some)
    return shown and text.cast(pl.Float64, strict=False).null_count() == text.null_count()


def infer(
    name: str, text: pl.Series, dialect: Dialect, categorical: bool, earlier: Meaning | None
) -> Meaning:
    """What a column means, given that it is only used as a category, or meant in an `earlier` file."""
    if earlier is not None and earlier.kind not in ("number", "integer"):
        return earlier
    values = cleaned(text, dialect).drop_nulls()
    if categorical:
        return Meaning("label", None if _has_other_text(values) else "numbers")
    found = _by_majority(name, text, values, dialect)
    return found if earlier is None or found.kind in ("number", "integer") else Meaning("number")


def _has_other_text(values: pl.Series) -> bool:
    return not values.str.contains(rf"(?i)^({_PLAIN}|true|false)$").all()


def _by_majority(name: str, text: pl.Series, values: pl.Series, dialect: Dialect) -> Meaning:
    """What most of a column's first values are. The others will be errors."""
    if values.is_empty():
        return Meaning("unknown")

    def share(pattern: str) -> float:
        return float(values.str.contains(pattern).sum()) / len(values)

    if share(r"^[-+]?[0-9]{1,19}$") == 1:
        return Meaning("integer" if (values.cast(pl.Float64).abs() > HUGE).any() else "number")
    numeric = values.str.contains(f"{_number_pattern('.')}|{_number_pattern(',')}|{_SPECIAL}")
    # Many different numbers among a few words are measurements, however often the words occur.
    if (
        numeric.sum() >= len(values) / 2
        or values.filter(numeric).n_unique() > values.filter(~numeric).n_unique()
    ):
        return Meaning("number", _shown_mark(values))
    if share("(?i)^(true|false)$") >= 0.8:
        return Meaning("truth")
    if dialect.dates and _dates(values, dialect.dates).count() >= len(values) / 2:
        return Meaning("date", dialect.dates)
    if share(_DATE) >= 0.5:
        return Meaning("date", _date_format(name, text, values))
    if share(_TIME) >= 0.5:
        return Meaning("clock")
    amounts = share(_DECORATED) >= 0.5 and (
        share(r"\d[.,]\d|[%\p{Sc}]") >= 0.5 or values.n_unique() > _FEW_LABELS
    )
    return Meaning("number" if amounts else "label")


def _dates(values: pl.Series, day: str) -> pl.Series:
    """Dates in the format `day`, each with or without a time."""
    unit: pl._typing.TimeUnit = "ns" if values.str.contains(r":[0-9]{2}\.[0-9]{7}").any() else "us"
    result = pl.repeat(None, len(values), dtype=pl.Datetime(unit), eager=True)
    for clock in _CLOCKS[: 1 if re.search("%[HIT]", day) else None]:
        if result.count() < values.count():
            parsed = values.str.to_datetime(day + clock, time_unit=unit, strict=False)
            result = result.fill_null(parsed.dt.replace_time_zone(None))
    return result


def _date_format(name: str, text: pl.Series, values: pl.Series) -> str:
    first = values.filter(values.str.contains(_DATE))[0]
    parts, mark = re.split(r"[-/. ,]+|(?<=\d)T", first)[:3], re.findall(r"[-/. ]", first)[0]
    year = "%Y" if max(map(len, parts[::2])) >= 4 else "%y"
    month = "%B" if len(parts[1]) > 3 else "%b"
    if parts[0].isalpha():
        return "%B %d, %Y"
    if len(parts[0]) == 4:
        return mark.join(("%Y", month if parts[1].isalpha() else "%m", "%d"))
    if parts[1].isalpha():
        return mark.join(("%d", month, year))
    formats = [mark.join(order) for order in (("%d", "%m", year), ("%m", "%d", year))]
    readings = [_dates(values, day) for day in formats]
    counts = [reading.count() for reading in readings]
    if counts[0] == counts[1] or year == "%y":
        raise CellError(
            text.str.contains(first, literal=True).arg_max() or 0,
            f"{name!r} is {first!r}, and the order of its day, month and year is ambiguous",
            f"Give dates={formats[0]!r} or {formats[1]!r} (--dates).",
        )
    return formats[counts[1] > counts[0]]


def file_mark(meanings: Sequence[Meaning], separator: str) -> str | None:
    """The decimal mark of columns that do not show their own, if the file leaves no doubt."""
    marks = {meaning.style for meaning in meanings if meaning.kind == "number"} - {None}
    return marks.pop() if len(marks) == 1 else None if marks or separator == ";" else "."


def _numbers(name: str, values: pl.Series, own: str | None, shared: str | None) -> pl.Series:
    mark = own or _shown_mark(values)
    for torn in () if mark else {".", ","} - {shared}:
        if (doubtful := values.str.contains(_TORN.format(f"[{torn}]"))).any():
            row = doubtful.arg_max() or 0
            raise CellError(
                row,
                f"{name!r} is {values[row]!r}, where {torn!r} could mark decimals or thousands",
                "Give decimal='.' or decimal=',' (--decimal).",
            )
    mark = mark or shared or "."
    valid = values.str.contains(f"{_number_pattern(mark)}|{_SPECIAL}")
    plain = values.str.replace_all(f"{_SPACERS}|[{'.' if mark == ',' else ','}]", "").str.replace(
        ",", "."
    )
    return plain.set(~valid.fill_null(True), None).cast(pl.Float64, strict=False)


def _label(text: str, as_numbers: bool) -> Level:
    """In a column taken as a category, numbers and truth values are what a frame would hold."""
    if as_numbers and re.fullmatch(_PLAIN, text):
        return as_level(float(text)) if "." in text else int(text)
    return bool(_TRUTHS[text.lower()]) if as_numbers and text.lower() in _TRUTHS else text


def labels(name: str, text: pl.Series, dialect: Dialect, as_numbers: bool) -> Column:
    """Labels, tidied one distinct value at a time."""
    column, gaps = as_column(name, text), NA_LABELS if dialect.na is None else ("", *dialect.na)
    tidied = [tidy(str(label)) for label in column.labels]
    tidied = [
        label[1:-1] if len(label) > 1 and label[0] == label[-1] == '"' else label
        for label in tidied
    ]
    levels = [None if label in gaps else _label(label, as_numbers) for label in tidied]
    places: dict[Level | None, int] = {
        level: n for n, level in enumerate(dict.fromkeys(v for v in levels if v is not None))
    }
    return label_column(
        np.array([places.get(level, -1) for level in levels] + [-1])[column.values], list(places)
    )


def convert(
    name: str, text: pl.Series, meaning: Meaning, mark: str | None, dialect: Dialect
) -> Column:
    """A column of text as what it means. `mark` is the file's decimal mark."""
    values, wanted = cleaned(text, dialect), "numbers"
    if meaning.kind == "truth":
        result = values.str.to_lowercase().replace_strict(_TRUTHS, default=None)
        wanted = "true or false"
    elif meaning.kind == "date":
        result, wanted = _dates(values, meaning.style or ""), f"dates like {meaning.style}"
    elif meaning.kind == "clock":
        result, wanted = _dates("1970-01-01 " + values, "%Y-%m-%d"), "times of day"
    else:
        result = values.cast(pl.Int64, strict=False)
        if meaning.kind != "integer" or result.count() < values.count():
            result = _numbers(name, values, dialect.decimal or meaning.style, mark)
    if result.count() < values.count():
        row = (result.is_null() & values.is_not_null()).arg_max() or 0
        raise CellError(
            row,
            f"{name!r} holds {wanted}, but has {text[row][:80]!r}",
            f"Correct or delete it, list it in `na` (--na) if it marks a gap, or write C({name}) if "
            "the column is a category.",
        )
    if dialect.na and result.dtype.is_numeric():  # -999 may be written -999.0.
        codes = (
            pl.Series(dialect.na).str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
        )
        result = result.set(result.cast(pl.Float64).is_in(codes.to_list()).fill_null(False), None)
    return as_column(name, result)
