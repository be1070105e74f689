"""Reading a delimited text file, a chunk on each thread.

Polars parses the numbers of a clean chunk directly. If it objects to any, the chunk is read as
text, and `cells` finds what was meant or says what is wrong.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from leastwise.data.columns import Column
from leastwise.data.files import categories, cells
from leastwise.data.files.categories import Codes
from leastwise.data.files.cells import Meaning
from leastwise.data.files.dialect import CellError, Dialect, Verbatim, respelt
from leastwise.data.files.header import SPACES, Header, find_header
from leastwise.data.files.records import find_records, requoted, split_rows
from leastwise.data.files.text import Chunk, plain_lines, record_chunks
from leastwise.data.frames import Frame, as_column
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request
from leastwise.support.errors import InputError, counted
from leastwise.support.forks import with_polars
from leastwise.support.threads import map_in_order

_HEAD_BYTES, _HEAD_LINES, _LONGEST_HEAD = 2**18, 20, 2**26
_SAMPLE_ROWS = 2000
_UNMARKED = Meaning("number"), Meaning("integer")
_SUMMARY, _LAST_ROWS = re.compile(r"(?i)((grand )?totals?|sum|average|avg|mean):?"), 6
_FIELD_AND_GAP = re.compile(rb'("[^"]*")|[ \t]+')


class _Plan(NamedTuple):
    """How each wanted column, by its place, is to be read."""

    meanings: dict[int, Meaning]
    mark: str | None
    direct: set[int]  # The columns that Polars may parse by itself.
    gaps: list[str] | dict[str, str] | None  # What it is then to take as a gap.


class DelimitedFile:
    """A file whose header has been found. `name` is what messages call it."""

    cost = "parsing"

    def __init__(self, path: Path, name: str, wanted: Sequence[str], dialect: Dialect) -> None:
        self.path, self.name, self.dialect, head = path, name, dialect, b""
        with closing(plain_lines(path, name, dialect.encoding, _HEAD_BYTES)) as pieces:  # type: ignore[type-var]
            for data, _ in chain(pieces, [(b"\n", 1.0)]):
                head += data
                if (
                    head.count(b"\n") > _HEAD_LINES + (dialect.skip_rows or 0)
                    or len(head) > _LONGEST_HEAD
                ):
                    head += b"\n" * (len(head) < _HEAD_BYTES // 4)
                    break
        self.header: Header = find_header(head.decode(), name, wanted, dialect)
        self.names = respelt(self.header.names, wanted)
        self._separator = self.header.separator.encode()

    def batches(self, request: Request, known: dict[Any, Any]) -> Iterator[Batch]:
        """The file's rows. `known` holds what was found in earlier files, and gains this one's."""
        chunks = record_chunks(self.path, self.name, self.dialect.encoding, self.header)
        rows = 0
        try:
            first = next(chunks)
            plan, learnt = with_polars(self._plan, first, request, known)
            known.update(learnt)
            read = partial(with_polars, partial(self._read, plan=plan, request=request))
            for batch, shown in map_in_order(read, chain([first], chunks), MOST_IN_FLIGHT // 2):
                for name, (coded, row) in shown.items():
                    gap = None if row is None else f"data row {rows + row + 1} of {self.name}"
                    earlier = known.get((name, Codes), Codes())
                    known[name, Codes] = earlier.then(Codes(coded, gap), name)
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
        text = (
            self._separator.join(name.encode() for name in names) + b"\n" + data if headed else data
        )
        columns = [names[j] for j in types] or names[:1]
        rows = pl.scan_csv(
            text, has_header=headed, separator=self.header.separator, schema=schema, **options
        )
        return rows.select(columns).collect()

    def _text(self, data: bytes, places: Any, **options: Any) -> pl.DataFrame:
        try:
            return self._parse(data, dict.fromkeys(places, pl.String), **options)
        except pl.exceptions.PolarsError as error:
            cause = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{self.name} cannot be read as a table: {cause}. Check its quotes."
            ) from None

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
        blank[np.flatnonzero(~blank)[-footer:] if footer else []] = True
        if (wrong := fields[~blank] != width).any():
            row = int(wrong.argmax())
            raise CellError(
                row,
                f"the row has {counted(fields[~blank][row], 'field')} for {counted(width, 'column')}",
                "The file may be truncated, or a value may hold the separator without quotes. "
                "For notes below the table, give `skip_footer` (--skip-footer).",
            )
        if blank.any():
            data = np.frombuffer(data, np.uint8)[
                np.repeat(~blank, np.diff(ends, prepend=0))
            ].tobytes()
        try:
            if footer is None:
                self._refuse_summary(data)
            return requoted(data, self._separator) if loose else data
        except csv.Error as error:
            raise InputError(
                f"{self.name} cannot be read as a table: {error}. Check its quotes."
            ) from None

    def _refuse_summary(self, data: bytes) -> None:
        """A row called Total near the end, where no other is, would be fitted as if it were data."""
        ends = find_records(data, self._separator).ends
        starts = np.r_[0, ends[:-1]]
        gap = re.escape(self._separator)
        for row in range(max(len(starts) - _LAST_ROWS, 1), len(starts)):
            for cell in split_rows(data[starts[row] : ends[row]], self._separator)[0]:
                if not _SUMMARY.fullmatch(cell.strip()):
                    continue
                alike = rb'(?m)(^|%b)[ "]*%b[ "]*(%b|$)' % (
                    gap,
                    re.escape(cell.strip().encode()),
                    gap,
                )
                if not re.search(alike, data[: starts[row]]):
                    count = len(starts) - row
                    advice = (
                        f"Give skip_footer={count} (--skip-footer {count}) to stop before it, "
                        "or 0 to keep it."
                    )
                    raise CellError(
                        row, f"{cell.strip()!r} suggests a summary of the other rows", advice
                    )

    def _plan(
        self, first: Chunk, request: Request, known: dict[Any, Any]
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
        mark = self.dialect.decimal or cells.file_mark(
            list(meanings.values()), self.header.separator
        )
        # Where 1.234 may be a thousand, or a number marks a gap, each value must be looked at.
        direct = {
            j
            for j, (kind, style) in meanings.items()
            if kind in ("number", "integer")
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
            numbers = {"number": pl.Float64, "integer": pl.Int64}
            types = {
                j: numbers[m.kind] if j in plan.direct else pl.String
                for j, m in plan.meanings.items()
            }
            with suppress(pl.exceptions.PolarsError):
                parsed = self._parse(
                    data, types, null_values=plan.gaps, decimal_comma=plan.mark == ","
                )
        parsed = self._text(data, plan.meanings) if parsed is None else parsed
        columns, shown = {}, {}
        for (j, meaning), values in zip(plan.meanings.items(), parsed.get_columns(), strict=False):
            name = self.names[j]
            column = columns[name] = self._column(name, values, meaning, plan.mark, request)
            if meaning.kind in ("label", "unknown") and self.dialect.na is None and request.fitting:
                shown[name] = categories.codes_in(values, column, data)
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
            return categories.labels(name, values, self.dialect, meaning.style, known)
        return cells.convert(name, values, meaning, mark, self.dialect)
