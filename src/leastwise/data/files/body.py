"""The rows of a chunk that belong to the table: no comments, totals, notes or second table.

Only rows that stand out are looked at, so a clean chunk costs nothing but its count of fields.
"""

import csv
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from leastwise.data.files import looks, totals
from leastwise.data.files.dialect import CellError, Dialect, folded
from leastwise.data.files.header import SPACES
from leastwise.data.files.heading import Header
from leastwise.data.files.looks import Row
from leastwise.data.files.records import find_records, requoted, split_rows
from leastwise.data.files.text import Chunk
from leastwise.kernels.arrays import Array
from leastwise.support.errors import counted

_FIELD_AND_GAP = re.compile(rb'("[^"]*")|[ \t]+')
_SENTENCE = re.compile(r".*(:|\S+ \S+ \S)|[(*]|[-=_+]{3}")
_LAST_ROWS, _LONGEST_TITLE, _LONGEST_NOTES = 12, 12, 200
_BYTE_ORDER_MARK = "\ufeff"  # Each of several files that were joined may have started with one.
_CAPTION = re.compile(r"(?i)(table|tabelle|tableau|tabla) [0-9]|(summary|statistics)\b")


class Body(NamedTuple):
    """Rows as wide as the header, and notes of any left out among them. If the table ends here,
    `end` says at what."""

    data: bytes
    notes: tuple[str, ...] = ()
    end: str | None = None


class _Rows:
    """A chunk's records. `kept` holds the places of those that are not blank or left out."""

    def __init__(self, data: bytes, header: Header, last: bool) -> None:
        self.data, self.header, self.profile, self.last = data, header, header.profile, last
        self.separator = header.separator.encode()
        self.ends, self.fields, blank, self.loose = find_records(data, self.separator)
        self.starts = np.append(0, self.ends[:-1])
        if header.width == 1:  # A blank line is then a gap, unless nothing follows it.
            blank = np.logical_and.accumulate(blank[::-1])[::-1] & last
        self.kept = np.flatnonzero(~blank)
        self._cells: dict[int, Row] = {}
        self._by_start: dict[bytes, Array] = {}
        self._firsts = np.frombuffer(data, np.uint8).take(self.starts[: len(self.ends)])

    def cells(self, row: int) -> Row:
        """The cells of a row, counted among those that are kept."""
        if (record := int(self.kept[row])) not in self._cells:
            line = self.data[self.starts[record] : self.ends[record]]
            fields = split_rows(line.removeprefix(_BYTE_ORDER_MARK.encode()), self.separator)
            self._cells[record] = [*map(str.strip, fields[0])] or [""]
        return self._cells[record]

    def of_kept(self, values: Array) -> Array:
        """Of a value for each record, those of the rows that are kept."""
        return values if len(self.kept) == len(values) else values[self.kept]

    def span(self, start: int, stop: int) -> list[Row]:
        return [self.cells(row) for row in range(max(start, 0), min(stop, len(self.kept)))]

    def apart(self) -> Array:
        """Which rows have more blank lines above them than the row before has."""
        if len(self.kept) == len(self.ends):
            return np.zeros(len(self.kept), bool)
        steps = np.diff(self.kept, prepend=self.kept[:1])
        return np.append([False, False], steps[2:] > steps[1:-1])[: len(steps)]

    def starting_with(self, *starts: bytes) -> Array:
        """Which rows have one of these starts."""
        found = np.zeros(len(self.ends), bool)
        for start in starts:
            found[self._records_with(start)] = True
        return self.of_kept(found)

    def _records_with(self, start: bytes) -> Array:
        """Narrowed a byte at a time. Starts that share their first bytes share that work."""
        codes, known = np.frombuffer(self.data, np.uint8), self._by_start
        if start[:1] not in known:
            known[start[:1]] = np.flatnonzero(self._firsts == start[0])
        records = known[start[:1]]
        for n in range(1, len(start)):
            if len(records) and start[: n + 1] not in known:
                is_same = codes.take(self.starts[records] + n, mode="clip") == start[n]
                known[start[: n + 1]] = records[is_same]
            records = known.get(start[: n + 1], records)
        return records

    def leave_out(self, rows: list[int]) -> bool:
        self.kept = np.delete(self.kept, rows) if rows else self.kept
        return bool(rows)

    def text(self, stop: int | None = None, start: int = 0) -> bytes:
        """Some of the kept rows, as any reader of CSV would take them."""
        data, kept = self.data, self.kept[start:stop]
        if len(kept) < len(self.ends):
            chosen = np.zeros(len(self.ends), bool)
            chosen[kept] = True
            data = np.frombuffer(data, np.uint8)[chosen.repeat(self.ends - self.starts)].tobytes()
        return requoted(data, self.separator) if self.loose else data


def _comments(rows: _Rows) -> list[int]:
    """The rows that start with # and could not be data, and those that only draw a line."""
    marked, profile = rows.starting_with(b"#"), rows.profile
    if 0 not in profile.typed:  # Labels such as #12 are many, and need no look.
        marked &= rows.starting_with(b"# ") | (rows.of_kept(rows.fields) != profile.width)
    ruled = np.flatnonzero(rows.starting_with(b"---", b"===", b"```"))
    found = [row for row in ruled.tolist() if not "".join(rows.cells(row)).strip("-=+` ")]
    for row in np.flatnonzero(marked).tolist():
        cells = rows.cells(row)
        is_cell = cells[0] in profile.gaps or (looks.is_flag(cells[0]) and profile.has_value(cells))
        if profile.is_foreign(cells) and not (is_cell and len(cells) == profile.width):
            found.append(row)
    return found


def _is_echo(cells: Row, header: Header) -> bool:
    """Whether a row starts as the header does, and has words where the table has values."""
    if not header.own or folded(cells[0]) != folded(header.own[0][0]):
        return False
    words = header.profile.filled(cells, header.profile.typed)
    return bool(words) and not any(looks.is_value(word) or looks.is_flag(word) for word in words)


def _echoes(rows: _Rows) -> list[int]:
    """The rows that may be the header again, or that of a table like this one."""
    header = rows.header
    if not header.own or not header.profile.typed:
        return []
    first, gap = header.own[0], header.separator
    name = first[0] or gap.join(first[:2])  # A frame's index has no name.
    spellings = {name, name.lower(), name.upper()}
    # One space is not enough: below `sample`, every row may start with `sample 12`.
    starts = {own + end for own in spellings for end in (gap, f" {gap}", "  ", "\n")}
    starts |= {f'"{first[0]}"', _BYTE_ORDER_MARK}
    found = rows.starting_with(*map(str.encode, starts))
    return [
        row
        for row in np.flatnonzero(found).tolist()
        if rows.cells(row) == header.own[0] or _is_echo(rows.cells(row), header)
    ]


def _is_title(rows: _Rows, row: int) -> bool:
    """Whether a row without values is more than a label with gaps beside it."""
    cells = rows.cells(row)
    labels = [above[0] for above in rows.span(row - _LAST_ROWS, row)]
    return rows.profile.is_foreign(cells) or looks.breaks_pattern(cells[0], labels)


def _is_set_off(rows: _Rows, row: int, apart: Array) -> bool:
    """Whether a blank line, a title or a total comes between the data and a row."""
    for above in range(row - 1, max(row - _LONGEST_TITLE, -1), -1):
        cells = rows.cells(above)
        if apart[above + 1] or any(map(totals.is_total, rows.profile.filled(cells))):
            return True
        if rows.profile.has_value(cells):
            break
        if _is_title(rows, above):
            return True
    return False


def _repeated_headers(rows: _Rows, anywhere: bool) -> list[int]:
    """The header's rows, where files were joined end to end. Unless they are to be found
    `anywhere`, those that are set off from the data are left to start another table."""
    own = [[*map(folded, row)] for row in rows.header.own]
    if not (echoes := _echoes(rows)) or all(map(looks.is_value, rows.header.own[0])):
        return []
    found, apart = list[int](), rows.apart()
    for row in echoes:
        is_same = [[*map(folded, cells)] for cells in rows.span(row, row + len(own))] == own
        if is_same and (anywhere or not _is_set_off(rows, row, apart)):
            found += range(row, row + len(own))
    return found


def _is_header(rows: _Rows, row: int) -> bool:
    """Whether a row names the columns of another table."""
    cells, profile, names = rows.cells(row), rows.profile, rows.header.names
    words = profile.filled(cells)
    if len(set(words)) < 2 or any(map(looks.is_value, words)):
        return False
    if len(cells) != profile.width:
        return any(len(below) == len(cells) for below in rows.span(row + 1, row + 2))
    data = [above for above in rows.span(row - _LAST_ROWS, row) if profile.is_data(above)]
    shares_name = not {*map(folded, words)}.isdisjoint(map(folded, names))
    if shares_name or profile.is_heading(cells, data):
        return True
    # A narrower table leaves the same columns empty in its header and its rows.
    pair = rows.span(row, row + 2)
    is_narrower = any(not any(profile.filled(own, [j]) for own in pair) for j in profile.typed)
    is_telling = is_narrower or any(map(totals.is_summary, words))
    return len(pair) == 2 and is_telling and profile.is_wordy(cells, data)


def _starts_table(rows: _Rows, row: int, apart: bool) -> bool:
    """Whether another table starts here, with its header or with lines above that."""
    cells, profile = rows.cells(row), rows.profile
    words = profile.filled(cells)
    if _is_echo(cells, rows.header) or (apart and cells[0] and cells[0] == rows.header.names[0]):
        return True
    if apart and len(words) == 1 and _CAPTION.match(words[0]):
        return True
    if profile.has_value(cells) and not (apart and _is_note(cells, profile)):
        return False
    # Among the rows, with nothing to set it off, `lost,broken` is a row with stray text.
    if not apart and len(cells) == profile.width and len(words) > 1:
        return False
    for later, own in enumerate(rows.span(row, row + _LONGEST_TITLE), start=row):
        if profile.is_data(own):
            break
        if _is_header(rows, later):
            return apart or _is_title(rows, row)
    return False


def _is_note(cells: Row, profile: looks.Profile) -> bool:
    """Whether a row starts with words where no row of the table could."""
    place = next((j for j, cell in enumerate(cells) if cell), 0)
    if looks.is_value(cells[place]) or cells[place][:1].isdecimal() or looks.is_flag(cells[place]):
        return False
    if len(cells) != profile.width or totals.is_statistic(cells[place]):
        return True
    if profile.is_named_data(cells):
        return False
    if place in profile.typed:
        return cells[place] not in profile.gaps
    return not profile.filled(cells, profile.typed)


def _starts_notes(rows: _Rows, row: int, apart: bool) -> bool:
    """Whether there is nothing but notes from here to the end of the file."""
    cells, profile = rows.cells(row), rows.profile
    if not rows.last or len(rows.kept) - row > _LONGEST_NOTES or not profile.is_foreign(cells):
        return False
    rest = rows.span(row, len(rows.kept))
    if not row or not all(_is_note(own, profile) for own in rest):
        return False
    if apart:
        return True
    # Directly below the data, a word alone may be what is left of a row.
    is_prose = _SENTENCE.match(cells[0]) or (len(cells) != profile.width and 0 in profile.typed)
    return bool(is_prose) and not profile.has_value(cells)


def _end_of_table(rows: _Rows) -> tuple[int, str | None]:
    """How many rows come before a second table or notes, and which of the two it is."""
    count, apart = len(rows.kept), rows.apart()
    misshapen = rows.of_kept(rows.fields) != rows.profile.width
    suspects = apart | misshapen
    suspects[-_LAST_ROWS:] |= rows.last
    for row in _echoes(rows):
        suspects[max(row - _LONGEST_TITLE, 0) : row + 1] = True
    for row in np.flatnonzero(suspects).tolist() if rows.profile.typed else ():
        if not apart[row] and rows.profile.is_data(rows.cells(row)):
            continue
        if _starts_table(rows, row, apart[row]):
            return row, "another table"
        if _starts_notes(rows, row, apart[row]):
            return row, "notes"
        if misshapen[row] and not any(map(totals.is_summary, rows.cells(row))):
            break
    return count, None


def _opens_with_total(rows: _Rows, is_whole: bool) -> bool:
    if not any(map(totals.is_total, rows.profile.filled((rows.span(0, 1) or [[]])[0]))):
        return False
    head = totals.Tail(len(rows.kept), rows.span(0, _LAST_ROWS)[::-1], np.zeros(_LAST_ROWS, bool))
    return totals.is_leading_total(head, rows.header, rows.text(start=1) if is_whole else None)


def _require_width(rows: _Rows) -> None:
    fields, width = rows.of_kept(rows.fields), rows.profile.width
    if (wrong := fields != width).any():
        row = int(wrong.argmax())
        raise CellError(
            row,
            f"the row has {counted(fields[row], 'field')} for {counted(width, 'column')}",
            "The file may be truncated, or a value may hold the separator without quotes. "
            "For notes below the table, give `skip_footer` (--skip-footer).",
        )


def _shown(rows: _Rows, row: int) -> str:
    return repr(rows.header.separator.join(filter(None, rows.cells(row)))[:40])


def _cut_to_table(
    rows: _Rows, chunk: Chunk, earlier: Callable[[], Iterable[bytes]]
) -> tuple[list[str], str | None]:
    """Leave out totals, and all that follows the table. Gives any notes, and what it ends at."""
    (stop, cause), notes, end = _end_of_table(rows), list[str](), None
    if cause or chunk.last:
        start = max(stop - _LAST_ROWS, 0)
        tail = totals.Tail(start, rows.span(start, stop), rows.apart()[start:stop])
        verdict = totals.first_summary(tail, rows.header, rows.text, earlier)
        notes += verdict.notes
        if verdict.row is not None:
            stop, cause = verdict.row, "a summary"
    if cause:
        end = f"{cause}, from {_shown(rows, stop)}"
        rows.kept = rows.kept[:stop]
    if not chunk.number and _opens_with_total(rows, is_whole=bool(cause or chunk.last)):
        notes.append("The first row is the total of the others, and was left out.")
        rows.leave_out([0])
    return notes, end


def has_plain_ends(chunk: Chunk, header: Header) -> bool:
    """Whether a chunk is all body, provided that each of its records proves to be whole and to have
    numbers where they are read. That rules out all but totals."""
    data, start = chunk.data, len(chunk.data) - 1
    for _ in range(_LAST_ROWS):
        start = data.rfind(b"\n", 0, max(start, 0))
    try:
        lines = split_rows(
            data[: data.find(b"\n") + 1] + data[start + 1 :], header.separator.encode()
        )
    except csv.Error:
        return False
    rows = [[*map(str.strip, line)] for line in lines]
    if len(rows) <= _LAST_ROWS or any(len(row) != header.width for row in rows):
        return False
    tail = totals.Tail(0, rows[1:], np.zeros(_LAST_ROWS, bool))
    return not totals.may_be_among(rows[0], tail, header.profile)


def body_of(
    chunk: Chunk, header: Header, dialect: Dialect, earlier: Callable[[], Iterable[bytes]]
) -> Body:
    """The table's rows in a chunk. `earlier` reads those above it again, to check a total."""
    data = chunk.data
    if header.separator == SPACES:
        data = _FIELD_AND_GAP.sub(lambda match: match[1] or b" ", data)
        data = data.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")
    rows, notes, end = _Rows(data, header, chunk.last), [], None
    try:
        if dialect.skip_footer and chunk.last:
            if len(rows.kept):  # One setting may serve several files, and suit only some.
                first = _shown(rows, max(len(rows.kept) - dialect.skip_footer, 0))
                notes.append(f"skip_footer left out the end of the table, from {first}.")
            rows.kept = rows.kept[: -dialect.skip_footer]
        if comments := _comments(rows):
            example = f", such as {_shown(rows, comments[0])}" if not chunk.number else ""
            notes.append(f"Lines among the rows were left out as comments or rules{example}.")
            rows.leave_out(comments)
        if rows.leave_out(_repeated_headers(rows, anywhere=dialect.skip_footer is not None)):
            notes.append("The header is repeated among the rows, and was left out there.")
        if dialect.skip_footer is None:
            more, end = _cut_to_table(rows, chunk, earlier)
            notes += more
        _require_width(rows)
        return Body(rows.text(), tuple(notes), end)
    except csv.Error as error:
        raise CellError(
            0, f"or below it, the text is no table ({error})", "Check its quotes."
        ) from None
