"""A folder of Parquet files as one table, with the keys in its paths, as in `year=2025/`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import chain, pairwise
from pathlib import Path
from typing import Any
lazy from urllib.parse import unquote

import numpy as np
lazy import polars as pl

from leastwise.data.columns import Column, Level, all_missing
from leastwise.data.converting import from_arrays
from leastwise.data.files.dialect import TRUTHS, folded, respelt
from leastwise.data.files.formats import format_of, unreadable
from leastwise.data.frames import Frame
from leastwise.data.joining import concatenated
from leastwise.data.labels import NUMERAL, Numeral, value_of
from leastwise.data.streams import Batch, Request
from leastwise.support.errors import InputError, listing

_KEY = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__", "NULL")
_MOST_DIGITS = 18  # That 64 bits are sure to hold.

type Keys = dict[str, Level | None]


def _natural(path: Path) -> list[Any]:
    """An order in which `month=9` comes before `month=10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", str(path)))]


def _is_parquet(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in (".parquet", ".html", ".xml"):
        return suffix == ".parquet"
    return format_of(path, str(path)) == "Parquet"


def _refuse(error: OSError) -> None:
    raise unreadable(error)


def files_in(folder: Path) -> list[Path]:
    """The Parquet files at any depth. Writers start the names of their own records with _ or a dot."""
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A second link to it would repeat the rows.
            folders.clear()
            continue
        seen.add(real)
        folders.sort(key=lambda name: (os.path.islink(os.path.join(parent, name)), name))
        folders[:] = [name for name in folders if "=" in name or not name.startswith(("_", "."))]
        paths = [Path(parent, name) for name in names if not name.startswith(("_", "."))]
        # Text beside the data is taken to describe it, but within a key's folder it is data.
        is_keyed = paths and _keys_in(paths[0].parts[len(folder.parts) : -1])
        found += paths if is_keyed else filter(_is_parquet, paths)
    if not found:
        raise InputError(
            f"{folder} is a folder with no Parquet files. Name the files in it, as in "
            f"'{folder / '*.csv'}'."
        )
    return sorted(found, key=_natural)


def _keys_in(folders: Sequence[str]) -> dict[str, str]:
    pairs = filter(None, map(_KEY.fullmatch, folders))
    return {unquote(pair[1]): unquote(pair[2]) for pair in pairs}


def _typed(texts: set[str]) -> Mapping[str, Level]:
    """What each of a key's values means. As in a text file, `01` and `1.10` keep their spelling."""
    if all(map(NUMERAL.fullmatch, texts)):
        values = {text: value_of(text) for text in texts}
        is_plain = all(str(v) == text and len(text) <= _MOST_DIGITS for text, v in values.items())
        is_distinct = len(set(values.values())) == len(texts)
        return values if is_plain and is_distinct else {text: Numeral(text) for text in texts}
    if all(text.lower() in TRUTHS for text in texts):
        return {text: bool(TRUTHS[text.lower()]) for text in texts}
    return {text: text for text in texts}


def keys_of(
    files: Sequence[tuple[Path, str]], folders: Sequence[Path], wanted: Sequence[str]
) -> dict[str, Keys]:
    """Each file's keys, by its name: those below a folder that was given whole, and
    any others that are `wanted`."""
    if not any("=" in name for _, name in files):
        return {}
    found, sought = {}, set(map(folded, wanted))
    for path, name in files:
        parts = path.parts[:-1]
        below = (parts[len(f.parts) :] for f in folders if parts[: len(f.parts)] == f.parts)
        named = {key: text for key, text in _keys_in(parts).items() if folded(key) in sought}
        found[name] = named | _keys_in(next(below, ()))
    texts = {key: {own.get(key, "") for own in found.values()} for key in {*chain(*found.values())}}
    values = {key: _typed(own.difference(_NO_VALUE)) for key, own in texts.items()}
    return {
        n: {key: values[key].get(text) for key, text in own.items()} for n, own in found.items()
    }


def _constant(name: str, value: Level | None, rows: int, request: Request) -> Column:
    if value is None:
        return all_missing("number", rows)
    if isinstance(value, Numeral) and name not in request.labels:
        value = value_of(value)
    if isinstance(value, str):
        return Column("label", (np.zeros(rows, np.int32),), labels=[value])
    return from_arrays(name, [np.full(rows, value)])


class KeyedFile:
    """A file with a further column for each of its keys that it does not hold itself. `keys` has
    those of all the files, by their names."""

    def __init__(self, file: Any, keys: Mapping[str, Keys], wanted: Sequence[str]) -> None:
        self.file, self.path, self.name, self.cost = file, file.path, file.name, file.cost
        self.is_light = getattr(file, "is_light", False)
        self.row_names, self.labels = getattr(file, "row_names", ()), getattr(file, "labels", {})
        held = set(map(folded, file.names))
        self.keys, self.added = keys, [key for key in keys[file.name] if folded(key) not in held]
        self.names = [*file.names, *respelt(self.added, wanted)]

    def around(self, part: Any) -> KeyedFile:
        """The same keys, for a part of the file."""
        other = copy(self)
        other.file, other.keys = part, {self.name: self.keys[self.name]}
        return other

    def _of_file(self, request: Request) -> Request:
        """What is left to ask of the file itself."""
        own = len(self.file.names)
        self.file.names, added = self.names[:own], self.names[own:]
        if request.remarks and added:
            request.remarks.tell(f"The names of the folders gave the columns {listing(added)}.")
        return request._replace(columns=[name for name in request.columns if name not in added])

    def _with_keys(self, request: Request, batch: Batch) -> Batch:
        rows, columns = batch.frame.rows, batch.frame.columns(batch.frame.names)
        starts, files = zip((0, self.name), *batch.later_files, strict=True)
        sizes = [stop - start for start, stop in pairwise([*starts, rows])]
        for name, key in zip(self.names[len(self.file.names) :], self.added, strict=True):
            if name in request.columns:
                parts = zip((self.keys[file][key] for file in files), sizes, strict=True)
                columns[name] = concatenated([_constant(name, *part, request) for part in parts])
        frame = Frame(list(columns), rows, list(columns.values()).__getitem__)
        if (written := batch.verbatim) is not None:
            values = (self.keys[self.name][key] for key in self.added)
            added = [pl.Series(f"k{j}", [value] * rows) for j, value in enumerate(values)]
            header = [*written.header, *self.added]
            written = written._replace(header=header, rows=written.rows.hstack(added))
        return batch._replace(frame=frame, verbatim=written)

    def batches(self, request: Request, known: Any) -> Iterator[Batch]:
        """The file's rows, with the keys that are asked for."""
        batches = self.file.batches(self._of_file(request), known)
        return (self._with_keys(request, batch) for batch in batches)

    def joined_with(self, others: Sequence[tuple[Path, str]], request: Request) -> Batch | None:
        """The same for this file and `others` as one batch, if they are alike."""
        batch = self.file.joined_with(others, self._of_file(request))
        return batch and self._with_keys(request, batch)
