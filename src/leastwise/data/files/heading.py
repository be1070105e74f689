"""What stands between a table's header row and its data: units, further names, or nothing at all.

A row is left out only if it has no value where the data has them, and a note always says so.
"""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from leastwise.data.files import looks
from leastwise.data.files.dialect import Dialect, folded, respelt
from leastwise.data.files.header import UNIT_IN_NAME, Line, Match, find_header, uncommented
from leastwise.data.files.looks import Profile, Row
from leastwise.support.errors import InputError, counted, listing
from leastwise.support.names import flat_names

_MOST_HEADINGS, _ROWS_JUDGED = 12, 16
_RULE = re.compile(r"[-=_+:| ]*(--|==|__)[-=_+:| ]*")
_FIELD_FORMAT = re.compile(r"[0-9]*[sdnSDN]")  # As river gauges write them: 5s, 14n.
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_POSITION = re.compile(r"x[0-9]+")
_IDENTIFIER = re.compile(
    r"(?i)(sample|probe|subject|patient|vial|well|tube|run|lot|batch)?[ _]?(id|name|no\.?|nr\.?|#)?"
)
_LEAST_UNITS = 1 / 3  # The share of a row's words that are surely units, if all are.


class Header(NamedTuple):
    """`lines` counts those above the data, of which `own` are the header's, from line `first`.
    `units` are by column."""

    separator: str
    names: list[str]
    lines: int
    profile: Profile
    first: int
    own: Sequence[Row] = ()
    units: Mapping[int, str] = frozendict()
    notes: Sequence[str] = ()

    @property
    def width(self) -> int:
        """The fields in a row: one more than the names, if rows end in a separator."""
        return self.profile.width

    def looks_like_data(self, places: Container[int]) -> bool:
        """Whether the names of the columns at some places could pass for their values, as years do."""
        names = self.own[0] if self.own else ()
        read = [j for j in self.profile.typed if j in places]
        return self.profile.has_value(names) and all(
            map(looks.is_value, self.profile.filled(names, read))
        )


def read_header(text: str, name: str, wanted: Sequence[str], dialect: Dialect) -> Header:
    """The header of a file that starts with `text`."""
    match = find_header(text, name, wanted, dialect)
    below = match.lines[match.place + 1 :]
    profile, data = looks.profile_of(_first_block(below), match.width, dialect)
    if not data and not match.found:  # The only row may be data.
        profile = looks.profile_of([match.names], match.width, dialect)[0]
    if match.names[0] and _IDENTIFIER.fullmatch(match.names[0]) and len(profile.typed) > 1:
        # Among samples that are numbered, `QC` or `#4` is one more, and no note or comment.
        profile = profile._replace(typed=[j for j in profile.typed if j])
    if dialect.header_rows is not None:
        if not dialect.header_rows:
            return _without_header(match, profile)
        return _with_headings(match, below[: dialect.header_rows - 1], profile, wanted)
    by_position = bool(wanted) and all(map(_POSITION.fullmatch, wanted)) and not match.found
    top = match.lines[match.place].cells
    if not match.found and (profile.is_data(top) or (by_position and profile.has_value(top))):
        if not _is_numbered(match.names, profile, data):
            return _without_header(match, profile)
        if by_position:
            raise InputError(
                f"The first row of {name} is {listing(match.names)}, which could be names or data. "
                "Give header_rows=0 (--header-rows 0) if it is data, or else use those names, in "
                "`backticks`."
            )
    elif by_position and below and top[0].startswith("#"):
        return _without_header(match._replace(place=match.place + 1), profile)
    return _with_headings(match, _headings(match, below, profile, data), profile, wanted)


def _first_block(lines: Sequence[Line]) -> list[Row]:
    """The rows from the first that has a value, as far as a break that might start another table."""
    rows: list[Row] = []
    for n, line in enumerate(lines):
        has_value = any(map(looks.is_value, line.cells[:_ROWS_JUDGED] + line.cells[-1:]))
        is_break = line.start > lines[n - 1].end and not has_value
        if len(rows) == _ROWS_JUDGED or (rows and is_break):
            break
        if rows or (has_value and not _are_formats(line.cells)):
            rows.append(line.cells)
    return rows


def _are_formats(row: Row) -> bool:
    return all(map(_FIELD_FORMAT.fullmatch, row)) and not all(cell.endswith("s") for cell in row)


def _is_numbered(row: Row, profile: Profile, data: Sequence[Row]) -> bool:
    """Whether a row counts in even steps as no other does: years, or wavelengths or pandas's default
    names above columns of fractions."""
    cells = profile.filled(row, profile.typed[:_ROWS_JUDGED])
    if not data or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    if len(steps) == 1 and min(steps) > 0 and all(map(_YEAR.fullmatch, cells)):
        return not any(all(map(_YEAR.fullmatch, profile.filled(r, profile.typed))) for r in data)
    counts = len(steps) == 1 and steps != {0} and (len(cells) > 2 or cells == ["0", "1"])
    places = [j for j in profile.typed if row[j] not in profile.gaps]
    whole = (sum(other[j].lstrip("-").isdecimal() for other in data) for j in places)
    return counts and all(4 * count <= len(data) for count in whole)


def _without_header(match: Match, profile: Profile) -> Header:
    place, lines = match.place, match.lines
    while place and len(lines[place - 1].cells) == match.width:
        if not profile.has_value(lines[place - 1].cells):
            break
        place -= 1  # Its gaps made it a poorer match.
    names, start = [f"x{j}" for j in range(match.width)], lines[place].start
    notes = [f"The file has no header, so its columns were named {listing(names, 3)}."]
    if place:
        notes.append(f"{counted(place, 'line')} above the data left out.")
    return Header(match.separator, names, start, profile, start + 1, notes=notes)


def _headings(match: Match, below: Sequence[Line], profile: Profile, data: list[Row]) -> list[Line]:
    """The lines below the header row that are not data."""
    repeats, firsts = _has_repeats(match.names), [own[0] for own in data[1:]]
    above_dates = 0 in profile.typed and not any(map(looks.figures_of, firsts))
    found: list[Line] = []
    for line, following in pairwise(below[: _MOST_HEADINGS + 1]):
        row = line.cells
        if _RULE.fullmatch(" ".join(row)) or _are_formats(row):
            is_heading = not all(cell in profile.gaps for cell in row)
        elif row[0].startswith("#") and row[0] not in profile.gaps and not _is_item(row, firsts):
            is_heading = not profile.has_value(row) or 0 in profile.typed
        elif repeats or _names_index(following.cells, profile, data):
            # A ticker such as 7203.T looks like a value, but a date is never called Ticker.
            is_heading = profile.is_wordy(row, data) or (
                above_dates and _is_level(row, following.cells)
            )
        else:
            is_heading = profile.is_heading(row, data)
        # pandas writes the name of its index below all the levels of the columns.
        after_level = bool(found) and not _unit_share(found[-1].cells, profile)
        if not is_heading and not (
            (after_level or above_dates) and _names_index(row, profile, data)
        ):
            break
        found.append(line)
    return found


def _is_item(row: Row, labels: Sequence[str]) -> bool:
    """Whether a row starts as `#1` does, above `#2` and `#3`."""
    return row[0][1:].isdecimal() and any(label.startswith("#") for label in labels)


def _is_level(row: Row, following: Row) -> bool:
    return row[0].isalpha() and _is_first_alone(following) and following[0].isalpha()


def _has_repeats(names: Row) -> bool:
    return len({*names} - {""}) < sum(map(bool, names))


def _is_first_alone(row: Row) -> bool:
    return len(row) > 1 and bool(row[0]) and not any(row[1:])


def _names_index(row: Row, profile: Profile, data: Sequence[Row]) -> bool:
    if not _is_first_alone(row) or len(row) != profile.width:
        return False
    return profile._replace(typed=[0]).is_wordy(row, data)


def _unit_share(row: Row, profile: Profile) -> float:
    words = profile.filled(row, profile.typed)
    share = sum(map(looks.is_unit, words)) / max(len(words), 1)
    return share if share >= _LEAST_UNITS and not _are_formats(row) else 0.0


def _with_headings(
    match: Match, headings: Sequence[Line], profile: Profile, wanted: Sequence[str]
) -> Header:
    top, width, notes = match.lines[match.place], len(match.names), []
    units: dict[int, str] = {}
    rows = [uncommented(line.cells, match.separator) for line in headings]
    # Spaces cannot mark an empty cell, so a shorter row's cells could belong to any column.
    aligned = [row if len(row) in (width, match.width) else [] for row in rows]
    unit_row = max(aligned, key=lambda row: _unit_share(row, profile), default=[])
    if len(aligned) > 1 and _is_first_alone(aligned[-1]):  # Above pandas's index are only names.
        unit_row = []
    levels: list[Row] = []
    for line, row in zip(headings, aligned, strict=True):
        if row is unit_row and _unit_share(row, profile):
            units = {j: looks.unbracketed(u) for j, u in enumerate(row) if u not in profile.gaps}
            notes.append(f"Line {line.end} holds units, and is not data: {_shown(row)}.")
            levels += [row[:width]] if _has_repeats(match.names) else []
            continue
        notes.append(f"Line {line.end} was taken as part of the header: {_shown(line.cells)}.")
        if row and not _RULE.fullmatch(" ".join(row)) and not _are_formats(row):
            levels.append(row[:width])
    names = _names(match, levels, wanted)
    if changed := [new for new, old in zip(names, match.names, strict=True) if new != old]:
        notes.append(f"The header has several rows, which gave the names {listing(changed, 4)}.")
    for j, (short, unit) in _units_in(names, wanted).items():
        notes.append(f"The column {names[j]!r} was taken for {short!r}.")
        names[j], units = short, units | {j: unit}
    own = [line.cells for line in (top, *headings)]
    end = (headings[-1] if headings else top).end
    return Header(match.separator, names, end, profile, top.start + 1, own, units, notes)


def _shown(row: Row) -> str:
    return listing((cell[:30] for cell in row if cell), 4)


def _names(match: Match, below: list[Row], wanted: Sequence[str]) -> list[str]:
    """The header row's names, and where they do not tell columns apart, those of other rows too."""
    names = list(match.names)
    if below and _is_first_alone(below[-1]):
        index = below.pop()[0]
        names[0] = names[0] if folded(names[0]) in map(folded, wanted) else index
        below = [["", *row[1:]] for row in below]
    above = match.lines[match.place - 1].cells if match.place else []
    counts = Counter(names)
    lacking = match.found < len(set(wanted)) or _has_repeats(names)
    grouped = lacking and len(above) == len(names) and sum(map(bool, above)) > 1
    if not below and not grouped:
        return names
    *upper, lowest = [above, names, *below] if grouped else [names, *below]
    # A merged cell is written once, above the first of its columns.
    spread = [[*accumulate(row, _own_or_left)] for row in upper]
    columns = [
        levels if any(written) else written
        for levels, written in zip(zip(*spread, lowest), zip(*upper, lowest), strict=True)  # noqa: B905
    ]
    flat, sought = flat_names(columns, wanted), set(wanted)
    return [
        own if own and counts[own] == 1 and (own in sought or new not in sought) else new
        for own, new in zip(names, flat, strict=True)
    ]


def _own_or_left(left: str, cell: str) -> str:
    return cell or left


def _units_in(names: Sequence[str], wanted: Sequence[str]) -> dict[int, tuple[str, str]]:
    """The columns such as `conc (mg/L)` that are wanted without their units."""
    if not (absent := set(wanted).difference(respelt(names, wanted))):
        return {}
    parts = {j: found for j, name in enumerate(names) if (found := UNIT_IN_NAME.search(name))}
    short = respelt([names[j][: found.start()] for j, found in parts.items()], sorted(absent))
    counts = Counter(short)
    return {
        j: (name, looks.unbracketed(found[1]))
        for (j, found), name in zip(parts.items(), short, strict=True)
        if name in absent and counts[name] == 1
    }
