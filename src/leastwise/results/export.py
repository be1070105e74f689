"""Rows written to a file, whole or not at all. Text stays text when a spreadsheet opens it."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import polars as pl
lazy import pandas as pd

from leastwise.data.files.dialect import NA_LABELS, Verbatim
from leastwise.support.errors import InputError, require_choice
from leastwise.support.output import replacing
lazy from leastwise.results.workbook import rows_as_workbook

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_MOST_ROWS, _MOST_COLUMNS = 2**20 - 1, 2**14  # Of a worksheet, below its header.
# A spreadsheet would run text that starts like this, unless it is only a number.
_FORMULA_START, _HARMLESS = r"^\s*[=+@-]", r"(?i)^\s*[-+]?([0-9.,' ]*(e[-+]?[0-9]+)?|inf|nan)\s*%?$"
_WHOLE = r"^-?(0|[1-9][0-9]{0,17})$"  # With no leading zero to lose.
_REAL = r"^-?(0|[1-9][0-9]{0,15})([MARK][0-9]*)?([eE][-+]?[0-9]+)?$"
_THOUSANDS = r"^-?([0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})$"  # Where 1.200 may be twelve hundred.
_TEXT = pl.col(pl.String).str.strip_chars()
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def _as_text(values: pl.Expr, terminal: bool) -> pl.Expr:
    values = values.cast(pl.String)
    values = values.str.replace_all(_CONTROL, "?") if terminal else values
    risky = values.str.contains(_FORMULA_START) & ~values.str.contains(_HARMLESS)
    return pl.when(risky).then("'" + values).otherwise(values).name.keep()


def _with_durations_written(rows: pl.DataFrame) -> pl.DataFrame:
    """Durations as pandas writes them, which can be read again. Polars has no such form."""
    for name, dtype in rows.schema.items():
        if isinstance(dtype, pl.Duration):
            times = pl.col(name).cast(pl.Int64).cast(pl.Datetime(dtype.time_unit))
            days, clock = times.dt.epoch("d"), times.dt.to_string("%H:%M:%S%.f")
            sign = pl.when(days < 0).then(pl.lit("+")).otherwise(pl.lit(""))
            rows = rows.with_columns(pl.format("{} days {}{}", days, sign, clock).alias(name))
    return rows


def write_text(batches: Iterator[Verbatim], file: IO[bytes], separator: str | None) -> None:
    for number, (header, rows, own, decimal, *_) in enumerate(batches):
        names = pl.DataFrame({f"c{j}": [name or None] for j, name in enumerate(header)})
        for frame in (names, rows) if number == 0 else (rows,):
            texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum)).columns
            frame = frame.with_columns(_as_text(pl.col(name), file.isatty()) for name in texts)
            try:
                text = _with_durations_written(frame).write_csv(
                    separator=separator or own, include_header=False, decimal_comma=decimal == ","
                )
            except pl.exceptions.PolarsError as error:
                cause = str(error).partition("\n")[0]
                raise InputError(
                    f"The rows cannot be written as text ({cause}). Use -o FILE.parquet."
                ) from None
            file.write(text.encode())


def _write_parquet(batches: Iterator[Verbatim], path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, batch in enumerate(batches):
            header, rows = batch.header, batch.rows
            parts.append(Path(folder, f"{number}.parquet"))
            names = [
                n if n and header.count(n) == 1 else f"{n}_{j + 1}" for j, n in enumerate(header)
            ]
            rows.rename(dict(zip(rows.columns, names, strict=True))).write_parquet(
                parts[-1], compression="lz4"
            )
        whole = pl.concat([pl.scan_parquet(part) for part in parts], how="vertical_relaxed")
        _with_numbers(whole, batch).sink_parquet(path)


def _matching(rows: pl.LazyFrame, form: str | pl.Expr) -> set[int]:
    """The places of the columns of text in which every value is a gap or has this form."""
    has_form = _TEXT.str.contains(form) if isinstance(form, str) else form.is_not_null()
    fits = (has_form | _TEXT.is_in(list(NA_LABELS))).all()
    found = {own.name for own in rows.select(fits).collect(engine="streaming") if own.item()}
    return {j for j, name in enumerate(rows.collect_schema()) if name in found}


def _cast(rows: pl.LazyFrame, places: set[int], dtype: type[pl.DataType]) -> pl.LazyFrame:
    texts = (pl.nth(j).str.strip_chars().str.replace(",", ".", literal=True) for j in places)
    return rows.with_columns(text.cast(dtype, strict=False) for text in texts)


def _with_numbers(rows: pl.LazyFrame, written: Verbatim) -> pl.LazyFrame:
    """A text file's columns as numbers, where every value is one and its meaning is beyond doubt."""
    if not written.is_text:
        return rows
    texts = written.texts or frozenset()
    rows = _cast(rows, _matching(rows, _WHOLE) - texts, pl.Int64)
    doubtful = written.labels | texts  # Among these, `1.10` is not `1.1`.
    if written.decimal == "," or written.separator == ";":
        doubtful |= _matching(rows, _THOUSANDS)
    for mark in {".", written.decimal}:
        rows = _cast(rows, _matching(rows, _REAL.replace("MARK", mark)) - doubtful, pl.Float64)
    for kind, form in enumerate(_as_cells(_TEXT)) if written.texts is not None else ():
        places = _matching(rows, form) - texts
        rows = rows.with_columns(_as_cells(pl.nth(j).str.strip_chars())[kind] for j in places)
    return rows


def _as_cells(text: pl.Expr) -> tuple[pl.Expr, ...]:
    """The truth values, dates and times of a workbook, which were written out as text to be read."""
    clocked = text.str.replace("^(.{10})$", "$1 00:00:00")
    return (
        text.replace_strict({"True": True, "False": False}, default=None),
        text.str.to_date("%F", strict=False),
        clocked.str.to_datetime("%F %T%.f", time_unit="us", strict=False),
    )


def _gathered(batches: Iterable[Verbatim]) -> Verbatim:
    """Batches as one, unless they would not fit a worksheet."""
    parts, count = [], 0
    for batch in batches:
        parts.append(_with_durations_written(batch.rows))
        if (count := count + len(batch.rows)) > _MOST_ROWS or len(batch.header) > _MOST_COLUMNS:
            raise InputError(
                f"A worksheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and this table "
                "is larger. Write it as .csv or .parquet."
            )
    return batch._replace(rows=pl.concat(parts, how="vertical_relaxed"))


def as_rows(table: pd.DataFrame) -> Verbatim:
    """A frame's columns, with NaN and empty text as gaps."""
    columns = {f"c{j}": table.iloc[:, j].tolist() for j in range(table.shape[1])}
    rows = pl.DataFrame(columns, strict=False).fill_nan(None)
    return Verbatim(
        [*map(str, table.columns)], rows.with_columns(pl.col(pl.String).replace("", None))
    )


def table_suffix(path: str | os.PathLike[str]) -> str:
    """The format that a path asks for."""
    suffix = Path(path).suffix.lower() or ".txt"
    require_choice("The table's suffix", suffix, TABLE_SUFFIXES)
    return suffix


def write_workbook(sheets: Mapping[str, Verbatim], path: str | os.PathLike[str]) -> None:
    """A worksheet for each table."""
    content = rows_as_workbook({name: _gathered([own])[:2] for name, own in sheets.items()})
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_rows(batches: Iterator[Verbatim], path: str | os.PathLike[str]) -> None:
    """Write in the format that the suffix names."""
    if (suffix := table_suffix(path)) == ".xlsx":
        whole = _gathered(batches)
        rows = _with_numbers(whole.rows.lazy(), whole).collect()
        write_workbook({"Rows": whole._replace(rows=rows)}, path)
        return
    with replacing(path) as temporary:
        if suffix == ".parquet":
            try:
                _write_parquet(batches, temporary)
            except pl.exceptions.ComputeError as error:  # How Polars reports a full disk.
                raise OSError(str(error)) from None
        else:
            with temporary.open("wb") as file:
                write_text(batches, file, "\t" if suffix == ".tsv" else None)
