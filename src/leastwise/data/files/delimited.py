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
from leastwise.data.files import cells
from leastwise.data.files.cells import CellError, Meaning
from leastwise.data.files.dialect import Dialect, Verbatim, respelt
from leastwise.data.files.header import SPACES, Header, find_header
from leastwise.data.files.records import find_records, requoted, split_rows
from leastwise.data.files.text import Chunk, plain_lines, record_chunks
from leastwise.data.frames import Frame, as_column
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request
from leastwise.errors import InputError, counted
from leastwise.threads import map_in_order

_HEAD_BYTES, _HEAD_LINES, _LONGEST_HEAD = 2**18, 20, 2**26
_SAMPLE_ROWS = 2000
_POINTED = Meaning("number", ".")
_SUMMARY, _LAST_ROWS = re.compile(r"(?i)((grand )?totals?|sum|average|avg|mean):?"), 6
_FIELD_AND_GAP = re.compile(rb'("[^"]*")|[ \t]+')


class _Plan(NamedTuple):
    """How each wanted column, by its place, is to be read."""

    meanings: dict[int, Meaning]
    mark: str | None
    gaps: list[str]  # The spellings of a gap that the first rows had.
    direct: list[int]  # The columns that Polars may parse by itself.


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

    def batches(self, request: Request, known: dict[str, Any]) -> Iterator[Batch]:
        """The file's rows. `known` holds the meanings found in earlier files, and gains this one's."""
        chunks = record_chunks(
            self.path, self.name, self.dialect.encoding, self.header.lines, self._separator
        )
        rows = 0
        try:
            first = next(chunks)
            plan = self._plan(first, request, known)
            read = partial(self._read, plan=plan, request=request)
            for batch in map_in_order(read, chain([first], chunks), MOST_IN_FLIGHT // 2):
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
        starts = np.r_[0, find_records(data, self._separator).ends[:-1]]
        gap = re.escape(self._separator)
        for row in range(max(len(starts) - _LAST_ROWS, 1), len(starts)):
            for cell in split_rows(data[starts[row] :], self._separator)[0]:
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

    def _plan(self, first: Chunk, request: Request, known: dict[str, Any]) -> _Plan:
        order = {name: place for place, name in enumerate(self.names)}
        places = {order[name]: name for name in request.columns}
        data, rows = self._records(first), _SAMPLE_ROWS
        sample = self._text(data, places, n_rows=rows)
        meanings, plain = {}, {}
        gaps: set[str] = set()
        for j, name in places.items():
            text, earlier = sample[f"c{j}"], known.get(name)
            if (
                name not in request.labels
                and earlier in (None, _POINTED)
                and cells.are_plain_decimals(text)
            ):
                meanings[j] = known[name] = _POINTED  # The usual column needs none of the rest.
                continue
            if len(text) == rows and not cells.cleaned(text, self.dialect).count():
                text = self._text(data, [j])[f"c{j}"]
            meanings[j] = cells.infer(name, text, self.dialect, name in request.labels, earlier)
            values = cells.cleaned(text, self.dialect)
            if values.count():
                known.setdefault(name, meanings[j])
            if meanings[j].kind in ("number", "integer"):
                gaps.update(text.filter(values.is_null()).drop_nulls().unique())
                plain[j] = not values.str.contains("[.,]").any()
        mark = self.dialect.decimal or cells.file_mark(
            list(meanings.values()), self.header.separator
        )
        # Where 1.234 may be a thousand, or a number marks a gap, each value must be looked at.
        direct = [
            j
            for j, (kind, style) in meanings.items()
            if kind in ("number", "integer")
            and not self.dialect.na
            and (self.dialect.decimal or style or mark or ".") == (mark or ".")
            and (mark or style or plain[j])
        ]
        return _Plan(meanings, mark, sorted(gaps), direct)

    def _read(self, chunk: Chunk, plan: _Plan, request: Request) -> Batch:
        data, parsed = self._records(chunk), None
        # Asked for decimal commas, Polars still takes a point as one, though it marks thousands.
        if plan.direct and (plan.mark == "." or b"." not in data):
            numbers = {"number": pl.Float64, "integer": pl.Int64}
            types = {
                j: numbers[m.kind] if j in plan.direct else pl.String
                for j, m in plan.meanings.items()
            }
            shared = all(gap in cells.NA_LABELS for gap in plan.gaps) or len(plan.direct) == len(
                types
            )
            with suppress(pl.exceptions.PolarsError):
                parsed = self._parse(
                    data,
                    types,
                    null_values=plan.gaps if shared and plan.gaps else None,
                    decimal_comma=plan.mark == ",",
                )
        parsed = self._text(data, plan.meanings) if parsed is None else parsed
        columns = [
            self._column(self.names[j], parsed[f"c{j}"], meaning, plan.mark)
            for j, meaning in plan.meanings.items()
        ]
        frame = Frame([self.names[j] for j in plan.meanings], len(parsed), columns.__getitem__)
        verbatim = None
        if request.verbatim:
            text = self._text(data, range(len(self.names)))
            verbatim = Verbatim(self.header.names, text, self.header.separator, plan.mark or ".")
        return Batch(frame, self.name, 0, chunk.share_done, verbatim)

    def _column(self, name: str, values: pl.Series, meaning: Meaning, mark: str | None) -> Column:
        if values.dtype == pl.Float64:
            return Column("number", (values.to_numpy(),))
        if values.dtype != pl.String:
            return as_column(name, values)
        if meaning.kind == "unknown":
            meaning = cells.infer(name, values, self.dialect, False, None)
        if meaning.kind == "label":
            return cells.labels(name, values, self.dialect, as_numbers=meaning.style is not None)
        return cells.convert(name, values, meaning, mark, self.dialect)
