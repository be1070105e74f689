"""What a column of text means: numbers in some style, dates, truth values or labels."""

import re
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from leastwise.data.columns import HUGE, Column
from leastwise.data.files.dialect import TRUTHS, CellError, Dialect, Meaning, gap_spellings
from leastwise.data.series import as_column
lazy from leastwise.data.files import amounts, dates
lazy from leastwise.data.files.categories import label_style

_SPACERS = "[ \u00a0\u202f\u2009'’]"
_THOUSANDS = {".": f"({_SPACERS}|,)", ",": f"({_SPACERS}|[.])"}  # Beside each decimal mark.
_PLAIN = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]+)?")  # No integer is HUGE.
_SPECIAL = r"(?i)^[-+]?(inf|infinity|nan)$"
_TORN = r"^[-+]?[1-9][0-9]{{0,2}}{}[0-9]{{3}}$"  # 1,234: a thousand, or one and a bit.
_TORN_BY_POINT = re.compile(_TORN.format("[.]"))
# An amount with a unit, a currency or brackets: numbers to be cleaned, and never a category.
_DECORATED = r"^([^\w]{0,3}|[A-Z]{3} )\d[\d.,\s]*([dD][-+]?\d+|[^\d]{0,6})$"
_FIGURES = r"^(\W{0,4}|[A-Z]{1,3}\W{1,2})\d"
_FEW_LABELS = 20


def _number_pattern(mark: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({_THOUSANDS[mark]}[0-9]{{3}})+)"
    return f"^[-+]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+|[dD][-+][0-9]+)?$"


def cleaned(text: pl.Series, dialect: Dialect) -> pl.Series:
    """Values without spaces or quotes around them, and null where they spell a gap."""
    bare = pl.first().str.strip_chars().str.strip_chars('"').str.replace("−", "-", literal=True)
    values = text.to_frame().select_seq(bare).to_series()
    is_gap = values.is_in(list(gap_spellings(dialect)))
    return values.set(is_gap, None) if is_gap.any() else values


def shown_mark(values: pl.Series | list[str]) -> str | None:
    """The decimal mark that values rule in, by being numbers in one style only."""
    point, comma = (pl.Series(values).str.contains(_number_pattern(mark)) for mark in ".,")
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    if not points and not commas:
        return None
    return "." if points >= commas else ","


def _shows_point(values: Iterable[str | None]) -> bool:
    """Whether some point can only be a decimal one."""
    return any(v and "." in v and not _TORN_BY_POINT.fullmatch(v) for v in values)


def plain_numbers(text: pl.Series, dialect: Dialect) -> tuple[Meaning, set[str]] | None:
    """The meaning and the gaps of a column of numbers as programs write them, if this is one.

    It is the usual column, and `infer` would take fifty times as long over it.
    """
    shown = _shows_point(text.head(20).to_list())
    if shown and text.cast(pl.Float64, strict=False).null_count() == text.null_count():
        return Meaning("number", "."), set()
    values = set(text.to_list()) - {None}
    gaps = values.intersection(gap_spellings(dialect))
    if not (numbers := values - gaps) or not all(map(_PLAIN.fullmatch, numbers)):
        return None
    return Meaning("number", "." if _shows_point(numbers) else None), gaps


def infer(
    name: str, text: pl.Series, dialect: Dialect, categorical: bool, earlier: Meaning | None
) -> Meaning:
    """What a column means, given that it is only used as a category, or meant in an `earlier` file."""
    values = cleaned(text, dialect).drop_nulls()
    if earlier is None and len(values) and values.str.contains(dates.DURATION).all():
        return Meaning("clock")
    if categorical and earlier is None:
        style = label_style(values)
        if dialect.dates and not style and not dates.parsed(values, dialect.dates).has_nulls():
            return Meaning("date", dialect.dates)
        return Meaning("label", style)
    if categorical and earlier and earlier.kind == "label" and earlier.style:
        # One file may hold as floats what another does not.
        return Meaning("label", label_style(values) or "numbers")
    if earlier is not None and earlier.kind not in ("number", "integer"):
        return earlier
    found = _by_majority(name, text, values, dialect)
    return found if earlier is None or found.kind in ("number", "integer") else Meaning("number")


def _by_majority(name: str, text: pl.Series, values: pl.Series, dialect: Dialect) -> Meaning:
    """What most of a column's first values are. The others will be errors."""
    if values.is_empty():
        return Meaning("unknown")

    def share(pattern: str) -> float:
        return float(values.str.contains(pattern).sum()) / len(values)

    if share(r"^[-+]?[0-9]{1,19}$") == 1:
        return Meaning("integer" if (values.cast(pl.Float64).abs() > HUGE).any() else "number")
    bracketed = values.str.contains("[)-]$").any() and amounts.has_bracketed_negatives(values)
    signed = amounts.with_leading_minus(values) if bracketed else values
    numeric = signed.str.contains(f"{_number_pattern('.')}|{_number_pattern(',')}|{_SPECIAL}")
    # Many different numbers among a few words are measurements, however often the words occur.
    varied = values.filter(numeric).n_unique() > values.filter(~numeric).n_unique()
    if varied or numeric.sum() >= len(values) / 2:
        return Meaning("number", shown_mark(signed), bracketed=bracketed)
    if share("(?i)^(true|false)$") >= 0.8:
        return Meaning("truth")
    if dialect.dates and dates.parsed(values, dialect.dates).count() >= len(values) / 2:
        return Meaning("date", dialect.dates)
    if share(dates.DATE) >= 0.5:
        return Meaning("date", dates.date_format(name, text, values))
    if share(dates.TIME) >= 0.5 or (
        values.n_unique() > _FEW_LABELS and share(dates.ELAPSED) >= 0.5
    ):
        return Meaning("clock")
    if share(_FIGURES) < 0.5:
        return Meaning("label")
    measured = share(r"\d[.,]\d|[%\p{Sc}]") >= 0.5 or values.n_unique() > _FEW_LABELS
    are_amounts = measured and share(_DECORATED) >= 0.5
    if unit := amounts.shared_unit(values, are_amounts):
        return Meaning("number", shown_mark(amounts.without_unit(values, unit)), unit)
    return Meaning("number" if are_amounts else "label")


def file_mark(meanings: Iterable[Meaning], separator: str) -> str | None:
    """The decimal mark of columns that do not show their own, if the file leaves no doubt."""
    marks = {meaning.style for meaning in meanings if meaning.kind == "number"} - {None}
    if len(marks) == 1:
        return marks.pop()
    return None if marks or separator == ";" else "."


def has_thousands(values: pl.Series, mark: str, rows: pl.DataFrame) -> bool:
    """Whether a column has values like `1,234` that are thousands, in a file where others show the
    decimal `mark`. They are if it also has some like `950`, or if the `rows` have `1,234.5`."""
    thousands = "," if mark == "." else "[.]"
    if not values.str.contains(_TORN.format(thousands)).any():
        return False
    both_marks = f"[0-9]{thousands}[0-9]{{3}}[{mark}][0-9]"
    is_shown = any(column.str.contains(both_marks).any() for column in rows)
    return is_shown or values.str.contains("^-?[1-9][0-9]{2}$").any()


def _numbers(
    name: str, text: pl.Series, own: str | None, shared: str | None, unit: str
) -> pl.Series:
    """The numbers, by the column's `own` decimal mark, or else by that which the file's others show."""
    values = amounts.without_unit(text, unit) if unit else text
    mark = own or shown_mark(values)
    if unit and not mark and amounts.is_money(unit):
        mark, shared = amounts.money_marks(text, unit, shared)
    for torn in () if mark else {".", ","} - {shared}:
        if (doubtful := values.str.contains(_TORN.format(f"[{torn}]"))).any():
            row = doubtful.arg_max() or 0
            raise CellError(
                row,
                f"{name!r} is {text[row]!r}, where {torn!r} could mark decimals or thousands",
                "Give decimal='.' or decimal=',' (--decimal).",
            )
    mark = mark or shared or "."
    valid = values.str.contains(f"{_number_pattern(mark)}|{_SPECIAL}")
    plain = values.str.replace_all(_THOUSANDS[mark], "").str.replace_many([*",dD"], [*".ee"])
    plain = plain.set(~valid.fill_null(True), None)
    return amounts.hundredths(plain) if unit == "%" else plain.cast(pl.Float64, strict=False)


def convert(
    name: str, text: pl.Series, meaning: Meaning, mark: str | None, dialect: Dialect
) -> Column:
    """A column of text as what it means. `mark` is the file's decimal mark."""
    values, wanted = cleaned(text, dialect), "numbers"
    if meaning.kind == "truth":
        result = values.str.to_lowercase().replace_strict(TRUTHS, default=None)
        wanted = "true or false"
    elif meaning.kind == "date":
        result = dates.read_dates(name, values, meaning.style or "")
        wanted = f"dates like {meaning.style}"
    elif meaning.kind == "clock":
        result, wanted = dates.durations(values), "durations or times of day"
    else:
        values = amounts.with_leading_minus(values) if meaning.bracketed else values
        result = values.cast(pl.Int64, strict=False)
        if meaning.kind != "integer" or result.count() < values.count():
            result = _numbers(name, values, dialect.decimal or meaning.style, mark, meaning.unit)
        wanted = f"numbers in {meaning.unit!r}" if meaning.unit else wanted
    if result.count() < values.count():
        row = (result.is_null() & values.is_not_null()).arg_max() or 0
        raise CellError(
            row,
            f"{name!r} holds {wanted}, but has {text[row][:80]!r}",
            f"Correct or delete it, list it in `na` (--na) if it marks a gap, or write C({name}) if "
            "the column is a category.",
        )
    if meaning.kind in ("date", "clock"):
        return replace(dates.time_column(result, values), is_duration=meaning.kind == "clock")
    if dialect.na and result.dtype.is_numeric():  # -999 may be written -999.0.
        codes = pl.Series(dialect.na).str.replace(",", ".").cast(pl.Float64, strict=False)
        is_gap = result.cast(pl.Float64).is_in(codes.drop_nulls().to_list())
        result = result.set(is_gap.fill_null(False), None)
    return as_column(name, result)
