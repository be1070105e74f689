"""A chunk of delimited text as columns, through Polars.

It parses the numbers of a clean chunk directly. If it objects to any, the chunk is read as text,
and `cells` finds what was meant or says what is wrong.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from leastwise.data.columns import Column
from leastwise.data.files import cells
from leastwise.data.files.dialect import FRACTION, SHEET_ERRORS, Dialect, Meaning, Parsed, Verbatim
from leastwise.data.files.heading import Header
from leastwise.data.series import as_column
from leastwise.data.streams import Request
from leastwise.support.errors import InputError, listing
lazy from leastwise.data.files.categories import codes_in, labels

_SAMPLE_ROWS = 2000
_TYPES = {"number": pl.Float64, "integer": pl.Int64}
_UNMARKED = Meaning("number"), Meaning("integer")
_SHEET_ERROR = re.compile("|".join(map(re.escape, SHEET_ERRORS)).encode())


def _are_padded(values: pl.Series, earlier: Meaning | None) -> bool:
    """Whether a column holds codes such as 06 or 1.10, which would lose their zeros as numbers."""
    if earlier is not None:
        return earlier.kind == "label"
    are_codes = values.str.contains(r"^[0-9]+(\.[0-9]{1,2})?$").all()
    return are_codes and values.str.contains(r"^0[0-9]|\.[0-9]0$").any()


class Plan(NamedTuple):
    """How each wanted column, by its place, is to be read."""

    parser: Parser
    meanings: dict[int, Meaning]
    mark: str | None
    direct: dict[int, Any]  # The columns that Polars may parse by itself, and their types.
    gaps: list[str] | dict[str, str] | None  # What it is then to take as a gap.
    learnt: dict[str, Meaning]  # What later files are to follow.

    @property
    def plain(self) -> list[int]:
        """The columns of floats that need no look at each value."""
        return [j for j, dtype in self.direct.items() if dtype == pl.Float64]

    def only(self, places: Sequence[int]) -> Plan:
        """The plan for a text of just these columns, whose records end in a separator."""
        parser, header = self.parser, self.parser.header
        header = header._replace(profile=header.profile._replace(width=len(places) + 1))
        names = dict(enumerate(parser.places[j] for j in places))
        meanings = dict(enumerate(self.meanings[j] for j in places))
        return Plan(parser._replace(header=header, places=names), meanings, self.mark, {}, None, {})

    @property
    def units(self) -> dict[str, str]:
        """The units of columns that have one on each value. Percentages have become fractions."""
        places, meanings = self.parser.places, self.meanings.items()
        return {places[j]: FRACTION if m.unit == "%" else m.unit for j, m in meanings if m.unit}

    @property
    def conventions(self) -> list[str]:
        """What was worked out that a fit does not mention."""
        places, meanings = self.parser.places, self.meanings.items()
        found = [
            f"{places[j]!r} has dates like {m.style}." for j, m in meanings if m.kind == "date"
        ]
        commas = [places[j] for j, m in meanings if m.kind == "number" and m.style == ","]
        return [*found, f"The decimal mark is a comma in {listing(commas)}."] if commas else found

    @property
    def notes(self) -> list[str]:
        """What a fit says of how its columns were read."""
        notes = []
        for j, meaning in self.meanings.items():
            name, unit = self.parser.places[j], meaning.unit
            if unit == "%":
                notes.append(f"{name!r} holds percentages, so 2% was read as 0.02.")
            elif unit:
                notes.append(f"{name!r} has {unit!r} on each value, and was read as numbers.")
            elif meaning.bracketed:
                notes.append(f"In {name!r}, numbers such as (5) or 5- were read as negative.")
        return notes


class Parser(NamedTuple):
    """Reads the columns at `places` from the chunks of the file that messages call `name`."""

    name: str
    header: Header
    dialect: Dialect
    places: dict[int, str]
    request: Request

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
            cause = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{self.name} cannot be read as a table: {cause}. Check its quotes."
            ) from None

    def plan(self, data: bytes, known: dict[str, Meaning], marks: Sequence[str | None]) -> Plan:
        """How to read a file that starts with these rows, given what is `known` from earlier ones,
        and any `marks` that a workbook's columns are sure to have."""
        dialect, only_labels = self.dialect, self.request.labels
        sample = self._text(data, self.places, n_rows=_SAMPLE_ROWS)
        meanings, learnt, gaps, unmarked = {}, {}, {}, set()
        for (j, name), text in zip(self.places.items(), sample.get_columns(), strict=False):
            earlier, plain = known.get(name), None
            if name in self.request.compared and _are_padded(cells.cleaned(text, dialect), earlier):
                only_labels |= {name}
            if name not in only_labels and (earlier is None or earlier.kind == "number"):
                plain = cells.plain_numbers(text, dialect)
            if plain is None:
                if len(text) == _SAMPLE_ROWS and not cells.cleaned(text, dialect).count():
                    text = self._text(data, [j])[f"c{j}"]
                values = cells.cleaned(text, dialect)
                meanings[j] = cells.infer(name, text, dialect, name in only_labels, earlier)
                if name in only_labels and meanings[j].kind == "date" and earlier is None:
                    as_written = not self.request.levels.get(name, frozenset()).isdisjoint(values)
                    meanings[j] = Meaning("label") if as_written else meanings[j]
                gaps[j] = set(text.filter(values.is_null()).drop_nulls())
            else:
                (meanings[j], gaps[j]), values = plain, text
            if earlier is None and values.count():
                learnt[name] = meanings[j]
            if meanings[j] in _UNMARKED and not re.search("[.,]", "".join(values.drop_nulls())):
                unmarked.add(j)
            elif marks and marks[j] and meanings[j].kind == "number":
                meanings[j] = meanings[j]._replace(style=marks[j])
        mark = dialect.decimal or cells.file_mark(meanings.values(), self.header.separator)
        if mark and Meaning("number", mark) in meanings.values():
            for j in [j for j in meanings if meanings[j] == _UNMARKED[0] and j not in unmarked]:
                if cells.has_thousands(cells.cleaned(sample[f"c{j}"], dialect), mark, sample):
                    meanings[j] = Meaning("number", mark)
        # Where 1.234 may be a thousand, or a number marks a gap, each value must be looked at.
        direct = {
            j: _TYPES[kind]
            for j, (kind, style, unit, bracketed) in meanings.items()
            if kind in _TYPES
            and not (dialect.na or unit or bracketed)
            and (dialect.decimal or style or mark or ".") == (mark or ".")
            and (mark or style or j in unmarked)
        }
        spellings = sorted({gap for j in direct for gap in gaps[j]})
        if spellings and len(direct) < len(meanings):  # In text, the same spelling may be a label.
            own = {f"c{j}": max(gaps[j], default=spellings[-1]) for j in direct}
            return Plan(self, meanings, mark, direct, own, learnt)
        return Plan(self, meanings, mark, direct, spellings or None, learnt)

    def read(self, data: bytes, plan: Plan) -> Parsed:
        """A chunk's columns, and its rows as written if they are wanted."""
        parsed, request = None, self.request
        # Asked for decimal commas, Polars still takes a point as one, though it marks thousands.
        if plan.direct and (plan.mark == "." or b"." not in data):
            types = dict.fromkeys(plan.meanings, pl.String) | plan.direct
            with suppress(pl.exceptions.PolarsError):
                commas = plan.mark == ","
                parsed = self._parse(data, types, null_values=plan.gaps, decimal_comma=commas)
        parsed = self._text(data, plan.meanings) if parsed is None else parsed
        columns, shown, notes = {}, {}, []
        for (j, meaning), values in zip(plan.meanings.items(), parsed.get_columns(), strict=False):
            name = self.places[j]
            column = columns[name] = self._column(name, values, meaning, plan.mark)
            if meaning.kind in ("label", "unknown") and self.dialect.na is None and request.fitting:
                shown[name] = codes_in(values, column, data)
        has_gaps = b"#" in data and any(column.missing().any() for column in columns.values())
        if has_gaps and (error := _SHEET_ERROR.search(data)):
            notes.append(f"A spreadsheet's error, {error[0].decode()}, was read as a gap.")
        verbatim = None
        if request.verbatim:
            text = self._text(data, range(len(self.header.names)))
            coded = frozenset(j for j, name in self.places.items() if name in request.labels)
            style = self.header.separator, plan.mark or "."
            verbatim = Verbatim(self.header.names, text, *style, is_text=True, labels=coded)
        percentages = [name for name, unit in plan.units.items() if unit == FRACTION]
        return Parsed(columns, len(parsed), shown, notes, verbatim, percentages)

    def _column(self, name: str, values: pl.Series, meaning: Meaning, mark: str | None) -> Column:
        if values.dtype == pl.Float64:
            return Column("number", (values.to_numpy(),))
        if values.dtype != pl.String:
            return as_column(name, values)
        if meaning.kind == "unknown":
            # The unit of a column that starts this late could differ from chunk to chunk.
            meaning = cells.infer(name, values, self.dialect, False, None)._replace(unit="")
        if meaning.kind == "label":
            known = self.request.levels.get(name, ())
            return labels(name, values, self.dialect, meaning.style, known)
        return cells.convert(name, values, meaning, mark, self.dialect)
