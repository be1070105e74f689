"""A column of text as the labels of a category."""

import re
from collections.abc import Container
from typing import Any

import polars as pl

from leastwise.data.columns import Column, Level, recoded
from leastwise.data.files.dialect import (
    NA_LABELS,
    SHEET_ERRORS,
    TRUTHS,
    Codes,
    Dialect,
    are_codes,
    is_code,
    tidy,
)
from leastwise.data.labels import NUMBER_LABEL, Numeral
from leastwise.data.series import as_column

_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0")
# As programs write one. Rows that were appended to a file may have `4` where others have `4.0`.
_FLOAT = r"^-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9]|(\.[0-9]+)?e[-+][0-9]+)?$"


def label_style(values: pl.Series) -> str | None:
    """Whether labels are all "floats" as a program wrote them, or other "numbers" and truth values."""
    if not values.str.contains(rf"(?i)^({NUMBER_LABEL.pattern}|true|false)$").all():
        return None
    return "floats" if values.str.contains(_FLOAT).all() else "numbers"


def _level(text: str, style: str | None, known: Container[Level]) -> Level:
    """The text as written, except that a column of floats writes 4 as `4.0`."""
    if style is None:
        return text
    if style == "floats" and text not in known and _WHOLE_FLOAT.fullmatch(text):
        return Numeral(text.removesuffix(".0"))
    if NUMBER_LABEL.fullmatch(text):
        return Numeral(text)
    return bool(TRUTHS[text.lower()]) if text.lower() in TRUTHS and text not in known else text


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def labels(
    name: str, text: pl.Series, dialect: Dialect, style: str | None, known: Container[Level]
) -> Column:
    """Labels, tidied one distinct value at a time. `known` are the levels of a fitted model."""
    gaps = {"", *SHEET_ERRORS, *(dialect.na or ())}
    if dialect.na is None:
        gaps.update(gap for gap in NA_LABELS if gap not in known)
    column = as_column(name, text)
    tidied = (_unquoted(tidy(str(label))) for label in column.labels)
    levels = [None if label in gaps else _level(label, style, known) for label in tidied]
    distinct = dict.fromkeys(level for level in levels if level is not None)
    places: dict[Any, int] = {level: place for place, level in enumerate(distinct)}
    codes = recoded(column.values, [places.get(level, -1) for level in levels])
    return Column("label", (codes,), labels=list(places))


def codes_in(text: pl.Series, column: Column, data: bytes) -> Codes:
    """What a chunk shows of a column. `data` is the chunk, and the gap's place is its row."""
    coded = are_codes(column.labels)
    if coded is False or not column.missing().any():
        return Codes(coded)
    # R quotes all text, and so shows that its bare NA is none.
    if (
        coded
        and f'"{next(filter(is_code, column.labels))}"'.encode() in data
        and b'"NA"' not in data
    ):
        return Codes(coded)
    is_na = text.str.strip_chars(' \t"') == "NA"
    return Codes(coded, is_na.arg_max() if "NA" not in column.labels and is_na.any() else None)
