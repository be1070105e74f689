"""Reading a delimited text file, a chunk on each thread."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from leastwise.data.columns import Column, Kind
from leastwise.data.files.body import Body, body_of, has_plain_ends
from leastwise.data.files.dialect import (
    FRACTION,
    CellError,
    Codes,
    Dialect,
    Meaning,
    Parsed,
    are_codes,
    respelt,
)
from leastwise.data.files.header import SPACES
from leastwise.data.files.heading import read_header
from leastwise.data.files.known import Known
from leastwise.data.files.plain import read_plain, repays_kernel
from leastwise.data.files.text import Chunk, read_head, record_chunks
from leastwise.data.frames import Frame
from leastwise.data.remarks import Remarks
from leastwise.data.streams import MOST_IN_FLIGHT, Batch, Request
from leastwise.support.errors import InputError, counted
from leastwise.support.forks import with_polars
from leastwise.support.threads import map_in_order
lazy from leastwise.data.files.parsing import Parser, Plan
lazy from leastwise.data.files.words import words_and_dates

_PLAIN_SEPARATORS = frozenset(",;\t| ")
_PLAIN = Meaning("number"), Meaning("number", ".")
_MEANINGS = {"number": _PLAIN[0], "label": Meaning("label"), "time": Meaning("date", "%Y-%m-%d")}
_NUMBER_OR_GAP = re.compile(rb'"?(-?[0-9.,]+([eE][-+]?[0-9]+)?|NA)?"?')
_DECIMAL_COMMA = re.compile(rb'"?-?[0-9]+,([0-9]{1,2}|[0-9]{4,})"?')  # It cannot mark thousands.

type _Planner = Callable[[], Plan]


class _Part(NamedTuple):
    """A chunk's rows, what they show of columns where `NA` could be a code, and as for a `Body`."""

    batch: Batch
    codes: dict[str, Codes]
    notes: tuple[str, ...] = ()
    end: str | None = None


class DelimitedFile:
    """A file whose header has been found. `name` is what messages call it. A workbook
    knows some columns' decimal `marks`, and which hold only `texts`."""

    cost = "parsing"
    sheet: str | None = None  # If the text was written from a workbook.

    def __init__(
        self,
        path: Path,
        name: str,
        wanted: Sequence[str],
        dialect: Dialect,
        marks: Sequence[str | None] = (),
        texts: frozenset[int] | None = None,
    ) -> None:
        self.path, self.name, self.dialect, self.marks = path, name, dialect, marks
        self.texts = texts
        self.header = read_header(read_head(path, name, dialect), name, wanted, dialect)
        self.names, self.notes = respelt(self.header.names, wanted), list(self.header.notes)

    def batches(self, request: Request, known: Known) -> Iterator[Batch]:
        """The file's rows. `known` gains what they show."""
        chunks, rows, remarks = self._chunks(), 0, request.remarks or Remarks([], {})
        order = {name: place for place, name in enumerate(self.names)}
        places = {order[name]: name for name in request.columns}
        remarks.tell(*self.notes)
        try:
            first = next(chunks)
            opening, read = self._start(first, places, request, known, remarks)
            # For a small file, even counting the cores would take longer than reading it.
            rest = () if first.last else map_in_order(read, chunks, MOST_IN_FLIGHT // 2)
            for batch, shown, notes, end in chain([opening], rest):
                for name, (coded, row) in shown.items():
                    gap = None if row is None else f"data row {rows + row + 1} of {self.name}"
                    known.codes[name] = known.codes.get(name, Codes()).then(Codes(coded, gap), name)
                before, rows = rows, rows + batch.frame.rows
                remarks.tell(*notes)
                if end:
                    remarks.tell(
                        f"The table in {self.name} ends after {counted(rows, 'row')}. "
                        f"Left out below it: {end}."
                    )
                yield batch._replace(rows_before=before)
                if end:
                    return
        except CellError as error:
            row, advice = rows + error.row + 1, error.advice
            if row == 1 and self.header.own and "`na`" in advice:
                count = len(self.header.own) + 1
                advice += (
                    f" If the row is part of the header, give header_rows={count} (--header-rows)."
                )
            raise InputError(
                f"In data row {row} of {self.name}, {error.problem}. {advice}"
            ) from None

    def _chunks(self) -> Iterator[Chunk]:
        return record_chunks(self.path, self.name, self.dialect.encoding, self.header)

    def body(self, chunk: Chunk) -> Body:
        """The rows of a chunk that belong to the table."""

        def earlier() -> Iterator[bytes]:
            chunks = islice(self._chunks(), chunk.number)
            return (body_of(own, self.header, self.dialect, tuple).data for own in chunks)

        return body_of(chunk, self.header, self.dialect, earlier)

    def _note_units(self, units: dict[str, str], known: Known, remarks: Remarks) -> None:
        for name, unit in units.items():
            if not unit:
                continue
            earlier = known.units.setdefault(name, remarks.units.get(name, unit))
            if earlier != unit:
                raise InputError(
                    f"{name!r} is in {unit!r} in {self.name}, and in {earlier!r} in the rows before. "
                    "Convert them to one unit."
                )
            remarks.units[name] = unit

    def _start(
        self, first: Chunk, places: dict[int, str], request: Request, known: Known, remarks: Remarks
    ) -> tuple[_Part, Callable[[Chunk], _Part]]:
        """The first chunk's rows, and the way to read the others, which that chunk decides."""
        earlier, asked = dict(known.meanings), request._replace(remarks=None)
        stated = {name: self.header.units.get(j, "") for j, name in places.items()}

        @cache  # Plain numbers need none, and so do not load Polars.
        def plan() -> Plan:
            parser = Parser(self.name, self.header, self.dialect, places, asked)
            return with_polars(parser.plan, body.data, earlier, self.marks)

        may_be_plain = (
            not (request.verbatim or request.compared)
            and self.dialect.na is None
            and self.header.width > 1
            and self.header.separator in _PLAIN_SEPARATORS.difference([self.dialect.decimal])
            and repays_kernel(first.data)
        )
        reader = _Reader(self, places, asked, plan)
        if may_be_plain:
            body, started = self.with_body(first, places, partial(reader.without_plan, earlier))
        else:
            body, started = self.body(first), None
        if started:
            found, reader = started
            self._note_units(stated, known, remarks)
            known.meanings = reader.meanings() | earlier
            return reader.part(first, body, found), reader.read
        known.meanings |= plan().learnt
        remarks.tell(*plan().notes, *(plan().conventions if request.explaining else ()))
        written, mark = plan().units, plan().mark
        stated |= {n: FRACTION for n in written if (stated[n], written[n]) == ("%", FRACTION)}
        for units in (stated, written):
            self._note_units(units, known, remarks)
        if may_be_plain and mark and mark != self.header.separator:
            reader = reader._replace(mark=mark, numbers=plan().plain)
        found = reader.plain(body.data, shared=True) or reader.parsed(body.data)
        return reader.part(first, body, found), reader.read

    def with_body[Result](
        self, chunk: Chunk, places: Container[int], read: Callable[[bytes], Result | None]
    ) -> tuple[Body, Result | None]:
        """A chunk's body, and what `read` makes of its columns at `places`. The kernel checks each
        record itself, which usually leaves only the ends of the table to be looked at."""
        kernel_checks = self.header.separator != SPACES and not self.header.looks_like_data(places)
        is_inner = chunk.number > 0 and not chunk.last
        as_it_is = kernel_checks and (
            is_inner or (not self.dialect.skip_footer and has_plain_ends(chunk, self.header))
        )
        if as_it_is and (found := read(chunk.data)):
            return Body(chunk.data), found
        body = self.body(chunk)
        return body, None if as_it_is and body.data == chunk.data else read(body.data)


class _Reader(NamedTuple):
    """Reads the columns at `places` from a file's chunks. Those among `numbers` may be plain, with a
    decimal `mark`. If the others began as plain words or dates, `kinds` says which. The `plan` is
    for Polars, which reads all else."""

    file: DelimitedFile
    places: dict[int, str]
    request: Request
    plan: _Planner
    mark: str = "."
    numbers: Sequence[int] = ()
    kinds: Mapping[str, Kind] = frozendict()

    def without_plan(
        self, earlier: Mapping[str, Meaning], data: bytes
    ) -> tuple[Parsed, _Reader] | None:
        """The first chunk's rows and a reader of the rest, if each column is as plain as it is in the
        first row, and means what it did in `earlier` files."""
        dialect, separator = self.file.dialect, self.file.header.separator
        cells = data[: data.find(b"\n")].split(separator.encode())
        if len(cells) != self.file.header.width:
            return None
        numbers, kinds = [], dict[str, Kind]()
        for j, name in self.places.items():
            if name not in self.request.labels and _NUMBER_OR_GAP.fullmatch(cells[j]):
                numbers.append(j)
            else:
                kinds[name] = "time" if cells[j].lstrip(b'"')[:1].isdigit() else "label"
        mark = dialect.decimal or (None if separator == ";" else ".")
        if not (dialect.decimal or self.request.explaining):
            mark = "," if any(_DECIMAL_COMMA.fullmatch(cells[j]) for j in numbers) else mark
        if not mark:
            return None
        reader = self._replace(mark=mark, numbers=numbers, kinds=kinds)
        for name, meaning in reader.meanings().items():
            if earlier.get(name, meaning) not in (_PLAIN if meaning in _PLAIN else [meaning]):
                return None
        if kinds and (dialect.dates or self.request.explaining):
            return None
        found = reader.plain(data, may_plan=False, shared=True)
        # A column with no value yet may turn out to be anything.
        if found is None or any(column.is_empty() for column in found.columns.values()):
            return None
        return found, reader

    def meanings(self) -> dict[str, Meaning]:
        """What the columns mean, if they were read without a plan."""
        return {name: _MEANINGS[self.kinds.get(name, "number")] for name in self.places.values()}

    def read(self, chunk: Chunk) -> _Part:
        body, found = self.file.with_body(chunk, self.places, self.plain)
        return self.part(chunk, body, found or self.parsed(body.data))

    def plain(self, data: bytes, may_plan: bool = True, shared: bool = False) -> Parsed | None:
        """The rows of some records, unless the kernel declines them."""
        header, others = self.file.header, sorted(self.places.keys() - self.numbers)
        marks = header.separator + self.mark
        found = self.numbers and read_plain(data, marks, header.width, self.numbers, others, shared)
        if not found:
            return None
        rows = found.numbers.shape[1]
        rest = self._words(found.others, others, rows) if others else Parsed({}, rows, {}, [])
        if rest is None and may_plan:
            plan = self.plan().only(others)
            # A row that cannot be read may be a summary or a note, which only the body tells.
            with suppress(CellError):
                rest = with_polars(plan.parser.read, found.others, plan)
        if rest is None:
            return None
        pairs = zip(self.numbers, found.numbers, strict=True)
        columns = {self.places[j]: Column("number", (values,)) for j, values in pairs}
        return rest._replace(columns=columns | rest.columns)

    def _words(self, records: bytes, places: list[int], rows: int) -> Parsed | None:
        """The other columns, if they are still of their `kinds`."""
        names, separator = [self.places[j] for j in places], self.file.header.separator
        columns = self.kinds and words_and_dates(records, separator, names, self.request.labels)
        if not columns or any(columns[name].kind != self.kinds[name] for name in names):
            return None
        codes = {name: Codes(are_codes(column.labels)) for name, column in columns.items()}
        return Parsed(columns, rows, codes if self.request.fitting else {}, [])

    def parsed(self, data: bytes) -> Parsed:
        plan = self.plan()
        return with_polars(plan.parser.read, data, plan)

    def part(self, chunk: Chunk, body: Body, found: Parsed) -> _Part:
        columns = found.columns
        frame = Frame(list(columns), found.rows, list(columns.values()).__getitem__)
        verbatim = found.verbatim and found.verbatim._replace(texts=self.file.texts)
        batch = Batch(frame, self.file.name, 0, chunk.share_done, verbatim, (), found.percentages)
        return _Part(batch, found.codes, (*body.notes, *found.notes), body.end)
