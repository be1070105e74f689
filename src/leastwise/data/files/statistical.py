"""Stata, SPSS and SAS files, through ReadStat and pandas. The columns that a model needs are read whole."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat
lazy import polars as pl

from leastwise.data.columns import Column, Level, as_level, label_column
from leastwise.data.files.dialect import Verbatim, folded, respelt
from leastwise.data.files.epochs import as_times
from leastwise.data.frames import Frame
from leastwise.data.labels import NUMERAL, Numeral, ValueLabel, level_finder, value_of
from leastwise.data.remarks import Remarks
from leastwise.data.series import as_column
from leastwise.data.streams import Batch, Request
from leastwise.support.errors import InputError, listing

_READERS: dict[str, Callable[..., Any]] = {
    "Stata": pyreadstat.read_dta,
    "SPSS": pyreadstat.read_sav,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
_FAILURES = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError
_STATA_CELLS = 2**22  # Read at a time, since pandas takes whole rows.


class StatisticalFile:
    """A file of one of the kinds in `_READERS`. `name` is what messages call it."""

    cost = "parsing"

    def __init__(
        self, path: Path, name: str, wanted: Sequence[str], kind: str, encoding: str | None
    ) -> None:
        self.path, self.name, self.kind, self._encoding = path, name, kind, encoding
        about = self._read(metadataonly=True)[1]
        self._stored: list[str] = about.column_names
        self._rows: int = about.number_rows
        self.names = respelt(self._stored, wanted)
        self.labels: dict[str, dict[Any, str]] = about.variable_value_labels
        types = about.readstat_variable_types if kind == "Stata" else {}
        self._stata_numbers = {name for name, own in types.items() if own != "string"}
        self._formats: dict[str, str | None] = about.original_variable_types
        if kind == "SAS":
            self.labels = self._labels_in_catalogue()

    @contextmanager
    def _faults_named(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise InputError(
                f"{self.name} cannot be read as a {self.kind} file ({error}). Copy it again or, if "
                "its text is at fault, give its `encoding` (--encoding)."
            ) from None

    def _read(self, **options: Any) -> tuple[pd.DataFrame, Any]:
        with self._faults_named():
            return _READERS[self.kind](str(self.path), encoding=self._encoding, **options)

    def _read_stata_numbers(self, names: list[str]) -> pd.DataFrame:
        """pandas reads these thirty times as quickly as ReadStat, but takes no encoding for text."""
        read = partial(pd.read_stata, convert_dates=False, convert_categoricals=False)
        with self._faults_named(), read(self.path, iterator=True, compression=None) as file:
            spelt = dict(zip(self._stored, file.variable_labels(), strict=True))
            columns, step = [spelt[name] for name in names], _STATA_CELLS // len(spelt) + 1
            steps = (min(step, self._rows - done) for done in range(0, self._rows or 1, step))
            rows = pd.concat([file.read(count, columns=columns) for count in steps])
        return rows.set_axis(names, axis=1)

    def _read_columns(self, names: list[str]) -> pd.DataFrame:
        parts = []
        if numbers := [name for name in names if name in self._stata_numbers]:
            parts.append(self._read_stata_numbers(numbers))
        if others := [name for name in names if name not in self._stata_numbers]:
            parts.append(self._read(usecols=others, disable_datetime_conversion=True)[0])
        return pd.concat(parts, axis=1)

    def _labels_in_catalogue(self) -> dict[str, dict[Any, str]]:
        """SAS keeps value labels in a file of their own, by the name of each column's format."""
        beside = self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat")
        if (path := next(filter(Path.is_file, beside), None)) is None:
            return {}
        try:
            labels = pyreadstat.read_sas7bcat(str(path), encoding=self._encoding)[1].value_labels
        except _FAILURES as error:
            raise InputError(
                f"{path} cannot be read ({error}). Copy it again, or move it."
            ) from None
        names = {name: (own or "").rstrip("0123456789.") for name, own in self._formats.items()}
        return {column: labels[name] for column, name in names.items() if name in labels}

    def batches(self, request: Request, known: Any) -> Iterator[Batch]:
        """All the rows. Every coded gap is a gap."""
        stored = dict(zip(self.names, self._stored, strict=True))
        needed = [stored[name] for name in request.columns] or self._stored[:1]
        rows = self._read_columns(self._stored if request.verbatim else needed)
        for name in rows.select_dtypes("number"):
            values = rows[name].to_numpy()
            if (times := as_times(values, self.kind, self._formats.get(name) or "")) is not values:
                rows[name] = times
        labels = {n: known.labels.get(folded(n)) or self.labels.get(n, {}) for n in rows}
        columns = [_column(n, rows[stored[n]], labels[stored[n]], request) for n in request.columns]
        verbatim = None
        if request.verbatim:
            shown = (_shown(rows[name], labels[name]) for name in self._stored)
            numbered = pd.DataFrame({f"c{j}": values for j, values in enumerate(shown)})
            verbatim = Verbatim(self._stored, pl.from_pandas(numbered))
        frame = Frame(list(request.columns), len(rows), columns.__getitem__)
        yield Batch(frame, self.name, 0, 1.0, verbatim)


def shared_labels(files: Sequence[Mapping[str, dict]]) -> dict[str, dict[Any, str]]:
    """The value labels of all the files, by each column's folded name. There are none for a column that
    they code differently."""
    pairs: defaultdict[str, dict] = defaultdict(dict)
    for name, labels in chain.from_iterable(file.items() for file in files):
        pairs[folded(name)] |= dict.fromkeys(labels.items())
    shared = {name: dict([*own]) for name, own in pairs.items()}
    disputed = (n for n, own in shared.items() if len({*own.values()}) < len(pairs[n]))
    return shared | {name: {} for name in disputed}


def with_labels(
    name: str, column: Column, labels: Mapping[Any, str], request: Request, file: str | None
) -> Column:
    """Another file's column with these `labels`, if it holds their codes."""
    if not labels and Numeral in map(type, column.labels):
        raise InputError(
            f"{name!r} holds bare codes in {file}, and the other files label them in different "
            f"ways. Label it alike in all the files, or write I({name}) for the codes."
        )
    values = pd.Series(column.floats() if column.kind == "number" else [], dtype=float)
    if column.labels and {*_levels(labels).values()}.isdisjoint(column.labels):
        codes = (own if own in labels else value_of(own) for own in column.labels)
        values = pd.Series([*codes, np.nan]).take(column.values)
    has_codes = values.isin(list(labels)).any()
    return _column(name, values, labels, request) if has_codes else column


def _levels(labels: Mapping[Any, str]) -> dict[Any, str]:
    """Each code's level. Codes that share a label are kept apart."""
    uses = Counter(labels.values())
    return {c: text if uses[text] == 1 else f"{text} ({as_level(c)})" for c, text in labels.items()}


def _shown(values: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """A column as it is copied: its labels if every value has one, and times at their plainest."""
    if values.dtype.kind == "M" and (values.dt.normalize() == values).sum() == values.count():
        return values.astype("date32[pyarrow]")
    if values.dtype.kind == "m" and (values.dropna().dt.days == 0).all():
        return (pd.Timestamp(0) + values).dt.time.astype("time64[us][pyarrow]")
    if not labels or not values.dropna().isin(list(labels)).all():
        return values
    return values.map(_levels(labels))


def _column(name: str, values: pd.Series, labels: Mapping[Any, str], request: Request) -> Column:
    """A column, as a category in the order of its codes if it has labels for them."""
    if pd.api.types.is_string_dtype(values):  # These programs write missing text as empty.
        values = values.mask(values == "")
    if not labels:
        return as_column(name, values)
    places, codes = pd.factorize(values, sort=True)
    labelled = [code for code in codes if code in labels]
    levels, remarks = _levels(labels), request.remarks or Remarks([], {})
    if name in request.levels:
        place_of = level_finder([*request.levels[name]])
        is_category = any(place_of(levels[code]) is not None for code in labelled)
    elif name in request.as_codes:
        is_category = False
    else:
        is_category = len(labelled) == len(codes) or name in request.labels
    numeric = {code: text for code, text in labels.items() if not isinstance(code, str)}
    # Where the code 1 is labelled 1980, a number is more likely to mean the label.
    hides_codes = any(NUMERAL.fullmatch(t) and float(t) != code for code, t in numeric.items())

    def level(code: Any) -> Level:
        text = levels.get(code, str(as_level(code)))
        return text if request.fitting or hides_codes else ValueLabel.of(text, as_level(code))

    if labelled and is_category:
        remarks.tell(f"The value labels of {name!r} are its levels.")
        column = label_column(np.asarray(places), [*map(level, codes)], declared=True)
    else:
        if labelled:
            shown = listing((f"{as_level(code)} = {labels[code]}" for code in labelled), 4)
            remarks.tell(f"{name!r} was read as its codes, of which these have labels: {shown}.")
        column = as_column(name, values)
    if values.dtype.kind not in "fiu" or hides_codes:
        return column
    known = [*numeric, *(codes if column.kind == "label" else ())]
    return replace(column, codes={level(code): float(code) for code in known})
