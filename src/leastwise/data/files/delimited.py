"""Reading a delimited text file, a chunk on each thread.

Polars parses the numbers of a clean chunk directly. If it objects to any, the chunk is read as
text, and `cells` finds what was meant or says what is wrong.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from leastwise.data.columns import Column
from leastwise.data.files import cells
from leastwise.data.files.cells import Meaning
from leastwise.data.files.dialect import CellError, Dialect, Verbatim, respelt
from leastwise.data.files.header import SPACES, find_header
from leastwise.data.files.records import find_records, requoted, split_rows
from leastwise.data.files.text import Chunk, read_head, record_chunks
from leastwise.data.frames import Frame
from leastwise.data.series import as_column
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request
from leastwise.support.errors import InputError, counted
from leastwise.support.forks import with_polars
from leastwise.support.threads import map_in_order
lazy from leastwise.data.files.categories import Codes, codes_in, labels

_SAMPLE_ROWS = 2000
_TYPES = {"number": pl.Float64, "integer": pl.Int64}
_UNMARKED = Meaning("number"), Meaning("integer")
_SUMMARY, _LAST_ROWS = re.compile(r"(?i)((grand )?totals?|sum|average|avg|mean):?"), 6
_FIELD_AND_GAP = re.compile(rb'("[^"]*")|[ \t]+')


class Known:
    """What each column was found to be in earlier files and chunks, which later ones follow."""

    def __init__(self) -> None:
        self.meanings: dict[str, Meaning] = {}
        self.codes: dict[str, Codes] = {}


class _Plan(NamedTuple):
    """How each wanted column, by its place, is to be read."""

    meanings: dict[int, Meaning]
    mark: str | None
    direct: dict[int, Any]  # The columns that Polars may parse by itself, and their types.
    gaps: list[str] | dict[str, str] | None  # What it is then to take as a gap.


class DelimitedFile:
    """A file whose header has been found. `name` is what messages call it."""

    cost = "parsing"

    def __init__(self, path: Path, name: str, wanted: Sequence[str], dialect: Dialect) -> None:
        self.path, self.name, self.dialect = path, name, dialect
        self.header = find_header(read_head(path, name, dialect), name, wanted, dialect)
        self.names = respelt(self.header.names, wanted)
        self._separator = self.header.separator.encode()

    def batches(self, request: Request, known: Known) -> Iterator[Batch]:
        """The file's rows. `known` gains what they show."""
        chunks = record_chunks(self.path, self.name, self.dialect.encoding, self.header)
        rows = 0
        try:
            first = next(chunks)
            plan, learnt = with_polars(self._plan, first, request, known.meanings)
            known.meanings |= learnt
            read = partial(with_polars, partial(self._read, plan=plan, request=request))
            parts = map_in_order(read, chain([first], chunks), MOST_IN_FLIGHT // 2)
            # For a small file, even counting the cores would take longer than reading it.
            for batch, shown in [read(first)] if first.last else parts:
                for name, (coded, row) in shown.items():
                    gap = None if row is None else f"data row {rows + row + 1} of {self.name}"
                    known.codes[name] = known.codes.get(name, Codes()).then(Codes(coded, gap), name)
                yield batch._replace(rows_before=rows)
                rows += batch.frame.rows
        except CellError as error:
            raise InputError(
                f"In data row {rows + error.row + 1} of {self.name}, {error.problem}. {error.advice}"
            ) from None

    def _parse(self, data: bytes, types: dict[int, Any], **options: Any) -> pl.DataFrame:
        names = [f"c{j}" for j in range(self.header.width)]
        schema = {name: types.get(j, pl.String) for j, name in enumerate(names)}
        # Polars takes the width from the first line, which here may be blank or absent.
        headed = self.header.width == 1 or not data
        if headed:
            data = self.header.separator.join(names).encode() + b"\n" + data
        columns = [names[j] for j in types] or names[:1]
        rows = pl.scan_csv(
            data, has_header=headed, separator=self.header.separator, schema=schema, **options
        )
        return rows.select(columns).collect()

    def _text(self, data: bytes, places: Iterable[int], **options: Any) -> pl.DataFrame:
        try:
            return self._parse(data, dict.fromkeys(places, pl.String), **options)
        except pl.exceptions.PolarsError as error:
            raise self._not_a_table(error) from None

    def _not_a_table(self, error: Exception) -> InputError:
        cause = str(error).partition("\n")[0][:200]
        return InputError(f"{self.name} cannot be read as a table: {cause}. Check its quotes.")

    def _records(self, chunk: Chunk) -> bytes:
        """The chunk without blank rows or a footer, and with every row as wide as the header."""
        data, width = chunk.data, self.header.width
        if self.header.separator == SPACES:
            data = _FIELD_AND_GAP.sub(lambda match: match[1] or b" ", data)
            data = data.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")
        footer = self.dialect.skip_footer if chunk.last else 0
        ends, fields, blank, loose = find_records(data, self._separator)
        if width == 1:  # A blank line is then a gap, unless nothing follows it.
            blank = np.logical_and.accumulate(blank[::-1])[::-1] & chunk.last
        if footer:
            blank[np.flatnonzero(~blank)[-footer:]] = True
        if (wrong := fields[~blank] != width).any():
            row = int(wrong.argmax())
            raise CellError(
                row,
                f"the row has {counted(fields[~blank][row], 'field')} for {counted(width, 'column')}",
                "The file may be truncated, or a value may hold the separator without quotes. "
                "For notes below the table, give `skip_footer` (--skip-footer).",
            )
        if blank.any():
            kept = np.repeat(~blank, np.diff(ends, prepend=0))
            data = np.frombuffer(data, np.uint8)[kept].tobytes()
        try:
            if footer is None:
                _refuse_summary(data, self._separator)
            return requoted(data, self._separator) if loose else data
        except csv.Error as error:
            raise self._not_a_table(error) from None

    def _plan(
        self, first: Chunk, request: Request, known: dict[str, Meaning]
    ) -> tuple[_Plan, dict[str, Meaning]]:
        """How to read the file, and the meanings that later files are to follow."""
        order = {name: place for place, name in enumerate(self.names)}
        places = {order[name]: name for name in request.columns}
        data, rows = self._records(first), _SAMPLE_ROWS
        sample = self._text(data, places, n_rows=rows)
        meanings, learnt, gaps, unmarked = {}, {}, {}, set()
        for (j, name), text in zip(places.items(), sample.get_columns(), strict=False):
            earlier, plain = known.get(name), None
            if name not in request.labels and (earlier is None or earlier.kind == "number"):
                plain = cells.plain_numbers(text, self.dialect)
            if plain is None:
                if len(text) == rows and not cells.cleaned(text, self.dialect).count():
                    text = self._text(data, [j])[f"c{j}"]
                meanings[j] = cells.infer(name, text, self.dialect, name in request.labels, earlier)
                values = cells.cleaned(text, self.dialect)
                gaps[j] = set(text.filter(values.is_null()).drop_nulls())
            else:
                (meanings[j], gaps[j]), values = plain, text
            if earlier is None and values.count():
                learnt[name] = meanings[j]
            if meanings[j] in _UNMARKED and not re.search("[.,]", "".join(values.drop_nulls())):
                unmarked.add(j)
        mark = self.dialect.decimal or cells.file_mark(meanings.values(), self.header.separator)
        # Where 1.234 may be a thousand, or a number marks a gap, each value must be looked at.
        direct = {
            j: _TYPES[kind]
            for j, (kind, style) in meanings.items()
            if kind in _TYPES
            and not self.dialect.na
            and (self.dialect.decimal or style or mark or ".") == (mark or ".")
            and (mark or style or j in unmarked)
        }
        spellings = sorted({gap for j in direct for gap in gaps[j]})
        if spellings and len(direct) < len(meanings):  # In text, the same spelling may be a label.
            own = {f"c{j}": max(gaps[j], default=spellings[-1]) for j in direct}
            return _Plan(meanings, mark, direct, own), learnt
        return _Plan(meanings, mark, direct, spellings or None), learnt

    def _read(self, chunk: Chunk, plan: _Plan, request: Request) -> tuple[Batch, dict[str, Codes]]:
        """A chunk's rows, and what it shows of the columns where `NA` could be a code."""
        data, parsed = self._records(chunk), None
        # Asked for decimal commas, Polars still takes a point as one, though it marks thousands.
        if plan.direct and (plan.mark == "." or b"." not in data):
            types = dict.fromkeys(plan.meanings, pl.String) | plan.direct
            with suppress(pl.exceptions.PolarsError):
                commas = plan.mark == ","
                parsed = self._parse(data, types, null_values=plan.gaps, decimal_comma=commas)
        parsed = self._text(data, plan.meanings) if parsed is None else parsed
        columns, shown = {}, {}
        for (j, meaning), values in zip(plan.meanings.items(), parsed.get_columns(), strict=False):
            name = self.names[j]
            column = columns[name] = self._column(name, values, meaning, plan.mark, request)
            if meaning.kind in ("label", "unknown") and self.dialect.na is None and request.fitting:
                shown[name] = codes_in(values, column, data)
        frame = Frame(list(columns), len(parsed), list(columns.values()).__getitem__)
        verbatim = None
        if request.verbatim:
            text = self._text(data, range(len(self.names)))
            verbatim = Verbatim(self.header.names, text, self.header.separator, plan.mark or ".")
        return Batch(frame, self.name, 0, chunk.share_done, verbatim), shown

    def _column(
        self, name: str, values: pl.Series, meaning: Meaning, mark: str | None, request: Request
    ) -> Column:
        if values.dtype == pl.Float64:
            return Column("number", (values.to_numpy(),))
        if values.dtype != pl.String:
            return as_column(name, values)
        if meaning.kind == "unknown":
            meaning = cells.infer(name, values, self.dialect, False, None)
        if meaning.kind == "label":
            known = request.levels.get(name, ())
            return labels(name, values, self.dialect, meaning.style, known)
        return cells.convert(name, values, meaning, mark, self.dialect)


def _refuse_summary(data: bytes, separator: bytes) -> None:
    """A row called Total near the end, where no other is, would be fitted as if it were data."""
    ends = find_records(data, separator).ends
    starts, gap = np.r_[0, ends[:-1]], re.escape(separator)
    for row in range(max(len(starts) - _LAST_ROWS, 1), len(starts)):
        fields = map(str.strip, split_rows(data[starts[row] : ends[row]], separator)[0])
        for cell in filter(_SUMMARY.fullmatch, fields):
            alike = rb'(?m)(^|%b)[ "]*%b[ "]*(%b|$)' % (gap, re.escape(cell.encode()), gap)
            if not re.search(alike, data[: starts[row]]):
                count = len(starts) - row
                raise CellError(
                    row,
                    f"{cell!r} suggests a summary of the other rows",
                    f"Give skip_footer={count} (--skip-footer {count}) to stop before it, or 0 to "
                    "keep it.",
                )
